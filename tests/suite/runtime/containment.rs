//! A failure takes only what it must, and reaches everybody whom it concerns.

use std::sync::mpsc;
use std::time::Duration;

use hsa_runtime::ErrorKind::{MemoryFault, Panicked, Timeout, Trap};
use hsa_runtime::{Buffer, DevicePtr, Grid, Stream};
use hsa_tests::{PATIENCE, assert_error, isolated, wait_until};

use super::rig::{Rig, mixed, one, stepped};

/// A buffer that a trap has written, on a stream that has reported it.
fn failed_buffer(rig: &Rig, stream: &Stream, len: usize) -> Buffer<u32> {
    let mut buffer = stream.zeros(len).unwrap();
    rig.trap(stream, &mut buffer);
    assert_error(stream.synchronize(), Trap, &[]);
    buffer
}

#[test]
fn work_around_a_dependent_kernel_on_another_queue_survives() {
    isolated(&[("HSA_RS_QUEUES", "2")], || {
        let rig = Rig::new(0);
        let [failing, dependent, neighbour] = [(); 3].map(|()| rig.stream());
        let [mut bad, mut before, mut spoilt, mut after] =
            [(); 4].map(|()| failing.upload(&[1]).unwrap());
        rig.gpu.synchronize().unwrap();

        let trap_gate = rig.gate(&failing).reached();
        rig.trap(&failing, &mut bad);
        // Makes that queue the busier, so that the third stream joins the other.
        (0..40).for_each(|_| rig.step(&failing, &mut bad, 0).unwrap());
        let slow = rig.gate(&dependent).reached();
        rig.step(&dependent, &mut before, 2).unwrap();
        rig.mix(&dependent, &bad, &mut spoilt, 0).unwrap();
        rig.step(&neighbour, &mut after, 3).unwrap();
        let event = neighbour.record().unwrap();
        // It first waits on the host, in case one of the two queues only looks busy.
        let waited = neighbour.synchronize_timeout(Duration::from_millis(500));
        assert_error(waited, Timeout, &[]);
        drop(trap_gate);
        assert_error(failing.synchronize(), Trap, &["give_up"]);
        // Its healthy kernel is still running.
        let waited = dependent.synchronize_timeout(Duration::from_millis(100));
        assert_error(waited, Timeout, &[]);
        drop(slow);

        assert_error(dependent.synchronize_timeout(PATIENCE), Trap, &["give_up"]);
        event.synchronize_timeout(PATIENCE).unwrap();
        assert_eq!(neighbour.download(&after).unwrap(), [stepped(1, 3)]);
        assert_eq!(neighbour.download(&before).unwrap(), [stepped(1, 2)]);
        assert_error(neighbour.download(&spoilt), Trap, &["overwritten"]);
    });
}

#[test]
fn overwriting_what_failed_work_read_or_wrote_does_not_fail() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (failing, writer) = (rig.stream(), rig.stream());
        let [mut written, mut read] = [(); 2].map(|()| failing.zeros(1).unwrap());
        failing.synchronize().unwrap();
        let gate = rig.gate(&failing);
        rig.trap(&failing, &mut written);
        rig.mix(&failing, &read, &mut written, 0).unwrap();
        writer.fill(&mut read, 4).unwrap();
        writer.fill(&mut written, 6).unwrap();
        rig.mix(&writer, &read, &mut written, 1).unwrap();
        drop(gate);
        assert_eq!(writer.download(&written).unwrap(), [mixed(4, 6, 1)]);
        assert_error(failing.synchronize(), Trap, &[]);
    });
}

#[test]
fn results_that_had_finished_on_the_failed_queue_stay_readable() {
    isolated(&[("HSA_RS_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let (bystander, failing) = (rig.stream(), rig.stream());
        let [mut theirs, mut earlier, mut filler] = [(); 3].map(|()| failing.zeros(1).unwrap());
        rig.step(&bystander, &mut theirs, 7).unwrap();
        rig.step(&failing, &mut earlier, 8).unwrap();
        // No signal proves the kernel before: the queue's read index does.
        rig.step(&failing, &mut filler, 0).unwrap();
        rig.trap(&failing, &mut filler);
        assert_error(failing.synchronize(), Trap, &[]);
        bystander.synchronize().unwrap();
        assert_eq!(bystander.download(&theirs).unwrap(), [7]);
        let far = Rig::new(1).stream();
        assert_eq!(far.download(&earlier).unwrap(), [8]);
    });
}

#[test]
fn what_reached_the_host_before_a_memory_fault_stays_readable() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let store_at = rig.module.kernel::<(DevicePtr, i64)>("store_at").unwrap();
        let (input, mut state) = (
            rig.gpu.pin(vec![5_u32; 4]).unwrap(),
            stream.alloc(4).unwrap(),
        );
        let mut saved = rig.gpu.pinned::<u32>(4).unwrap();
        let gate = rig.gate(&stream);
        stream.copy(&input, &mut state).unwrap();
        let event = stream.record().unwrap();
        stream.copy(&state, &mut saved).unwrap();
        // SAFETY: no GPU has a mapping there, so the store faults and changes nothing.
        unsafe { stream.launch(&store_at, one(), (DevicePtr::new(0x7000), 0)) }.unwrap();
        drop(gate);
        wait_until(|| hsa_tests::runtime().check().is_err());

        assert_error(stream.synchronize(), MemoryFault, &["store_at"]);
        assert!(event.is_done().unwrap());
        assert_eq!(*saved.read().unwrap(), [5; 4]);
        assert_eq!(input.into_vec().unwrap(), [5; 4]);
    });
}

#[test]
fn a_callbacks_panic_kills_no_kernel_on_its_queue() {
    isolated(&[("HSA_RS_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let (panicking, other) = (rig.stream(), rig.stream());
        let [mut skipped, mut healthy] = [(); 2].map(|()| other.upload(&[1]).unwrap());
        other.synchronize().unwrap();
        let (release, released) = mpsc::channel::<()>();
        panicking
            .callback(move || released.recv().expect("as planned"))
            .unwrap();
        rig.step(&panicking, &mut skipped, 1).unwrap();
        let gate = rig.gate(&other).reached();
        rig.step(&other, &mut healthy, 1).unwrap();
        drop(release);
        assert_error(panicking.synchronize(), Panicked, &["as planned"]);
        drop(gate);
        assert_eq!(other.download(&healthy).unwrap(), [stepped(1, 1)]);
        assert_error(other.download(&skipped), Panicked, &["overwritten"]);
    });
}

#[test]
fn the_owner_and_the_device_each_get_an_error_once() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (owned, dropped) = (rig.stream(), rig.stream());
        let mut x = owned.zeros(1).unwrap();
        rig.trap(&owned, &mut x);
        assert_error(rig.gpu.synchronize(), Trap, &[]);
        rig.gpu.synchronize().unwrap();
        owned.fill(&mut x, 3).unwrap();
        assert_error(owned.synchronize(), Trap, &[]);
        owned.synchronize().unwrap();

        rig.trap(&dropped, &mut x);
        drop(dropped);
        assert_error(x.synchronize(), Trap, &[]);
        (0..20).for_each(|_| drop(rig.stream().zeros::<u8>(1).unwrap()));
        assert_error(rig.gpu.synchronize(), Trap, &["give_up"]);
        rig.gpu.synchronize().unwrap();
    });
}

#[test]
fn a_refused_launch_or_replay_changes_nothing() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let [mut a, b] = [(); 2].map(|()| failed_buffer(&rig, &stream, 1));
        let mut good = stream.upload(&[1]).unwrap();
        assert_error(stream.copy(&b, &mut a), Trap, &["overwritten"]);

        let mut graph = rig.gpu.graph();
        graph.copy(&good, &mut a).unwrap();
        // SAFETY: the kernels touch one element of each buffer.
        unsafe {
            graph.launch(&rig.step, one(), (&mut good, 1, 1)).unwrap();
            graph
                .launch(&rig.mix, one(), (&b, &mut good, 1, 0))
                .unwrap();
        }
        assert_error(stream.replay(&graph), Trap, &["overwritten"]);
        stream.synchronize().unwrap();
        assert_eq!(stream.download(&good).unwrap(), [1]);
        assert_error(stream.download(&a), Trap, &["overwritten"]);
    });
}

#[test]
fn every_complete_overwrite_mends() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let source = stream.upload(&[1, 2, 3, 4]).unwrap();

        let mut by_columns = failed_buffer(&rig, &stream, 4);
        for column in 0..2 {
            assert_error(stream.download(&by_columns), Trap, &[]);
            let (from, to) = (source.slice(column..), by_columns.slice_mut(column..));
            stream
                .copy_2d(from.unwrap(), 2, to.unwrap(), 2, [1, 2])
                .unwrap();
        }
        assert_eq!(stream.download(&by_columns).unwrap(), [1, 2, 3, 4]);

        let (mut by_graph, mut graph) = (failed_buffer(&rig, &stream, 4), rig.gpu.graph());
        for half in [0..2, 2..4] {
            let (from, to) = (source.slice(half.clone()), by_graph.slice_mut(half));
            graph.copy(from.unwrap(), to.unwrap()).unwrap();
        }
        // SAFETY: the kernel touches four elements.
        unsafe { graph.launch(&rig.step, Grid::covering(4, 64), (&mut by_graph, 4, 0)) }.unwrap();
        stream.replay(&graph).unwrap();
        assert_eq!(stream.download(&by_graph).unwrap(), [3, 6, 9, 12]);

        let mut by_host = rig.gpu.pinned::<u32>(2).unwrap();
        rig.trap(&stream, &mut by_host);
        assert_error(by_host.read(), Trap, &[]);
        by_host.write().unwrap().fill(9);
        assert_eq!(*by_host.read().unwrap(), [9; 2]);
    });
}

#[test]
fn an_owner_gets_every_error_that_its_device_has_reported() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        rig.trap(&stream, &mut stream.zeros(1).unwrap());
        rig.gpu.synchronize().unwrap_err();
        assert!(stream.is_done().is_err());
        assert!(stream.record().unwrap().synchronize().is_err());
        let panics = || std::panic::resume_unwind(Box::new("the second"));
        stream.callback(panics).unwrap();
        let both = stream.synchronize().unwrap_err().to_string();
        assert!(
            both.contains("give_up") && both.contains("the second"),
            "{both}"
        );
        assert!(stream.is_done().unwrap());
    });
}

#[test]
fn a_queue_of_its_own_recovers_while_all_others_are_held_up() {
    isolated(&[("HSA_RS_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let own = rig.gpu.stream_builder().own_queue().build().unwrap();
        let mut x = own.zeros(1).unwrap();
        let _gate = rig.gate(&rig.stream());
        rig.trap(&own, &mut x);
        let error = own.synchronize_timeout(hsa_tests::PATIENCE).unwrap_err();
        assert_eq!(error.kind(), hsa_runtime::ErrorKind::Trap);
    });
}
