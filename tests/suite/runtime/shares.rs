//! Streams with a priority, some compute units or a queue of their own.

use std::collections::BTreeSet;

use hsa_runtime::ErrorKind::{InvalidArgument, Trap};
use hsa_runtime::{Graph, Grid, Groups, InOut, Module, Out, Priority, Stream};
use hsa_tests::{PATIENCE, assert_error, isolated, kernel_file};

use super::rig::{Rig, stepped};

const GROUPS: usize = 200;

fn module(rig: &Rig) -> Module {
    (rig.gpu.load(&kernel_file("streams/cooperative.hsaco"))).unwrap()
}

/// How many compute units the groups of a launch land on, which `run` is to enqueue.
fn units_used(rig: &Rig, stream: &Stream, run: impl FnOnce(&mut dyn FnMut())) -> usize {
    let note = module(rig).kernel::<(Out<u32>,)>("note_unit").unwrap();
    let (mut out, grid) = (
        stream.alloc(GROUPS).unwrap(),
        Grid::new(Groups::new(GROUPS), 64),
    );
    // SAFETY: the kernel writes an element for each group.
    run(&mut || unsafe { stream.launch(&note, grid, (&mut out,)) }.unwrap());
    BTreeSet::from_iter(stream.download(&out).unwrap()).len()
}

#[test]
fn a_stream_keeps_to_its_compute_units_after_a_trap_and_in_a_graph() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let builder = rig.gpu.stream_builder();
        let (narrow, wide) = (
            builder.compute_units([2, 0, 2]).build().unwrap(),
            rig.stream(),
        );
        let used = |stream: &Stream| units_used(&rig, stream, |launch| launch());
        let (few, many) = (used(&narrow), used(&wide));
        assert!(few <= 2 && many > 8, "{few} and {many}");

        rig.trap(&narrow, &mut narrow.zeros(1).unwrap());
        assert_error(narrow.synchronize(), Trap, &[]);
        assert_eq!(used(&narrow), few);
        let replayed = units_used(&rig, &narrow, |launch| {
            let graph = Graph::capture([&wide, &narrow], || {
                launch();
                Ok(())
            });
            wide.replay(&graph.unwrap()).unwrap();
        });
        assert_eq!(replayed, few);
        // Its queue is released, and is as good as new for whoever gets it next.
        drop(narrow);
        let (_gate, fresh) = (rig.gate(&wide), rig.stream());
        assert_eq!(used(&fresh), many);

        let beyond = rig.gpu.stream_builder().compute_units(0..).build();
        assert_error(beyond, InvalidArgument, &["no unit"]);
    });
}

#[test]
fn the_groups_of_a_higher_priority_start_first() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let ticket = module(&rig).kernel::<(hsa_runtime::DevicePtr, InOut<u32>)>("take_ticket");
        let (ticket, grid) = (ticket.unwrap(), Grid::new(Groups::new(10 * GROUPS), 64));
        let next = rig.stream().zeros::<u32>(1).unwrap();
        next.synchronize().unwrap();
        let streams = [Priority::Low, Priority::High].map(|priority| {
            let stream = rig.gpu.stream_builder().priority(priority).build().unwrap();
            assert_eq!(stream.priority(), priority);
            stream
        });
        let hold = hsa_tests::hold_work();
        let started = streams.map(|stream| {
            let mut out = stream.alloc(10 * GROUPS).unwrap();
            // SAFETY: the kernel counts atomically, and writes an element for each group.
            unsafe { stream.launch(&ticket, grid, (next.as_ptr(), &mut out)) }.unwrap();
            (stream, out)
        });
        // A queue takes its packet while the work is held, so that both start together.
        std::thread::sleep(std::time::Duration::from_millis(200));
        drop(hold);
        let [_, high] = started.map(|(stream, out)| stream.download(&out).unwrap());
        // The last groups to start may still be overtaken.
        let late = high.iter().filter(|&&ticket| ticket as usize > 10 * GROUPS);
        assert!(late.count() < high.len() / 4);
    });
}

#[test]
fn a_queue_of_its_own_is_behind_no_other_stream_and_goes_with_it() {
    isolated(&[("HSA_RS_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let shared = rig.stream();
        let mut x = shared.upload(&[0]).unwrap();
        shared.synchronize().unwrap();
        let gate = rig.gate(&shared);
        // Far more than a driver would allow at once.
        for k in 0..300 {
            let own = rig.gpu.stream_builder().own_queue().build().unwrap();
            rig.step(&own, &mut x, k).unwrap();
            if k % 4 == 0 {
                own.synchronize_timeout(PATIENCE).unwrap();
            }
        }
        let own = rig.gpu.stream_builder().own_queue().build().unwrap();
        assert_eq!(own.download(&x).unwrap(), [(0..300).fold(0, stepped)]);
        drop((gate, own, shared, x, rig));
        hsa_runtime::shutdown().unwrap();
    });
}
