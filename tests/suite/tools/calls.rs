//! What a call says: addresses, sizes, devices, regions and the place in the source.

use hsa_runtime::tool::{self, Activity, DataOpKind as Kind, Place, RecordKind, Region};
use hsa_runtime::{Grid, Groups};
use hsa_tests::isolated;

use super::recorder::Recorder;
use crate::runtime::rig::{Rig, device};

#[test]
fn data_operations_give_their_ends_sizes_and_lines() {
    isolated(&[], || {
        let (stream, elsewhere) = (device(3).stream().unwrap(), device(1).stream().unwrap());
        let (mut y, mut peer) = (stream.alloc(10).unwrap(), elsewhere.alloc(10).unwrap());
        let mut host = [1u32; 10];
        let (recorder, subscription) = Recorder::subscribe();
        let first_line = line!() + 1;
        let mut x = stream.alloc(10).unwrap();
        stream.upload_into(&host, &mut x).unwrap();
        stream.copy(&x, &mut y).unwrap();
        stream.copy(&x, &mut peer).unwrap();
        stream.fill(x.slice_mut(2..).unwrap(), 9).unwrap();
        stream.download_into(&x, &mut host).unwrap();
        let [at_x, at_y, at_peer] = [&x, &y, &peer].map(|buffer| buffer.as_ptr().address());
        drop((x, subscription));

        let (x, host, nowhere) = ((Some(3), at_x), (None, host.as_ptr() as u64), (None, 0));
        let expected = [
            (Kind::Allocate, nowhere, x, 40, 0),
            (Kind::ToDevice, host, x, 40, 1),
            (Kind::OnDevice, x, (Some(3), at_y), 40, 2),
            (Kind::BetweenDevices, x, (Some(1), at_peer), 40, 3),
            (Kind::Fill, nowhere, (Some(3), at_x + 8), 32, 4),
            (Kind::FromDevice, x, host, 40, 5),
            // A drop has no line of its own.
            (Kind::Free, x, nowhere, 40, 0),
        ];
        let found = recorder.ended().into_iter().map(|(call, _)| {
            let Activity::DataOp(op) = call.activity() else {
                panic!("{call:?}");
            };
            assert_eq!((call.device(), call.location().file()), (Some(3), file!()));
            let end = |place: Place| (place.device(), place.address());
            let line = call.location().line() - first_line;
            (
                op.kind(),
                end(op.source()),
                end(op.destination()),
                op.bytes(),
                line,
            )
        });
        assert_eq!(Vec::from_iter(found), expected);
    });
}

#[test]
fn a_submission_gives_its_region_and_the_groups_requested_and_granted() {
    isolated(&[], || {
        let rig = Rig::new(1);
        let stream = rig.stream();
        let mut x = stream.alloc::<u32>(1).unwrap();
        let (recorder, subscription) = Recorder::subscribe();
        let grid = Grid::new(Groups::new([3, 2]), 64);
        // SAFETY: the kernel touches no element.
        let mut launch = || unsafe { stream.launch(&rig.step, grid, (&mut x, 0, 0)) }.unwrap();
        let line = line!() - 1;
        let outer = tool::region("outer");
        let inner = Region::builder("inner").device(&rig.gpu).data(42u8);
        let inner = inner.requested_groups([100, 1, 1]).begin();
        launch();
        drop(inner);
        launch();
        drop(outer);
        launch();
        drop(subscription);

        recorder.assert_contract();
        let launches = recorder.executions("step");
        let found = launches.iter().map(|record| {
            let call = record.call();
            let Activity::Submit(submit) = call.activity() else {
                panic!("{call:?}");
            };
            assert_eq!(
                (submit.groups(), submit.group_size()),
                ([3, 2, 1], [64, 1, 1])
            );
            assert_eq!(
                (call.stream(), call.location().line()),
                (Some(stream.id()), line)
            );
            let region = call.region().map(|r| (r.name(), r.data::<u8>().copied()));
            (region, call.requested_groups().unwrap())
        });
        let expected = [
            (Some(("inner", Some(42))), [100, 1, 1]),
            (Some(("outer", None)), [3, 2, 1]),
            (None, [3, 2, 1]),
        ];
        assert_eq!(Vec::from_iter(found), expected);

        let inner = launches[0].call().region().unwrap().id();
        let mut marks = recorder.records();
        marks.retain(|record| record.kind() != RecordKind::Device);
        let marks = Vec::from_iter(marks.iter().map(|mark| (mark.kind(), mark.call().id())));
        assert_eq!(
            marks,
            [
                (RecordKind::RegionBegin, inner),
                (RecordKind::RegionEnd, inner)
            ]
        );
    });
}

#[test]
fn a_replayed_graph_reports_each_step() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, mut graph) = (rig.stream(), rig.gpu.graph());
        let mut x = stream.upload(&[1u32]).unwrap();
        for _ in 0..2 {
            // SAFETY: the kernel touches one element.
            unsafe { graph.launch(&rig.step, Grid::exact(1, 1), (&mut x, 1, 0)) }.unwrap();
        }
        let (recorder, subscription) = Recorder::subscribe();
        (0..2).for_each(|_| stream.replay(&graph).unwrap());
        drop(subscription);
        assert_eq!(recorder.executions("step").len(), 4);
        assert_eq!(stream.download(&x).unwrap(), [81]);
    });
}

#[test]
fn a_tool_sees_the_streams_of_a_graph_run_side_by_side() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let [first, second] = [(); 2].map(|()| rig.stream());
        let (mut x, mut gate) = (rig.gpu.pinned::<u32>(1).unwrap(), None);
        let (recorder, subscription) = Recorder::subscribe();
        let graph = hsa_runtime::Graph::capture([&first, &second], || {
            gate = Some(rig.gate(&first));
            second.fill(&mut x, 2)?;
            rig.step(&second, &mut x, 1)
        });
        first.replay(&graph.unwrap()).unwrap();
        assert_eq!(*x.read().unwrap(), [7]);
        drop(gate);
        first.synchronize().unwrap();
        drop(subscription);
        let counts = ["gate", "fill", "step"].map(|name| recorder.executions(name).len());
        assert_eq!(counts, [1; 3]);
    });
}
