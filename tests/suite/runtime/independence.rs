//! Streams that share nothing do not wait for one another, and calls that say so do not wait.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hsa_runtime::ErrorKind::Timeout;
use hsa_runtime::Stream;
use hsa_tests::{PATIENCE, assert_error, isolated, kernel_file};

use super::rig::{Rig, pattern, stepped};

/// More than a copy engine is worth, in elements.
const LARGE: usize = 300_000;
const SETTINGS: [&[(&str, &str)]; 2] = [&[], &[("HSA_ENABLE_SDMA", "0")]];

/// Blocks the stream in a callback until the result is dropped.
fn block(stream: &Stream) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    stream.callback(move || _ = released.recv()).unwrap();
    release
}

/// Puts more of each kind of transfer on the stream than any ring of ROCr holds.
fn pile_up(rig: &Rig, stream: &Stream) {
    let [mut a, mut b] = [(); 2].map(|()| stream.alloc::<u32>(LARGE).unwrap());
    let mut host = rig.gpu.pinned::<u32>(LARGE).unwrap();
    stream.copy(&host, &mut a).unwrap();
    stream.copy(&a, &mut b).unwrap();
    for round in 0..70 {
        stream.fill(a.slice_mut(..64).unwrap(), round).unwrap();
        stream
            .upload_into(&[round; 500], b.slice_mut(..500).unwrap())
            .unwrap();
        stream.copy(&b, &mut host).unwrap();
    }
}

/// Every kind of operation, each waited for.
fn do_everything(rig: &Rig, stream: &Stream) {
    let values = pattern(LARGE);
    let uploaded = stream.upload(&values).unwrap();
    let mut copied = stream.zeros(LARGE).unwrap();
    stream.copy(&uploaded, &mut copied).unwrap();
    rig.step(stream, copied.slice_mut(..1).unwrap(), 9).unwrap();
    let (called, calls) = mpsc::channel();
    stream.callback(move || called.send(()).unwrap()).unwrap();
    stream.synchronize_timeout(PATIENCE).unwrap();
    calls.try_recv().unwrap();
    let result = stream.download(&copied).unwrap();
    assert!(result[0] == stepped(values[0], 9) && result[1..] == values[1..]);
    let module = rig.gpu.load(&kernel_file("streams/basics.hsaco")).unwrap();
    module.close().unwrap();
}

#[test]
fn transfers_behind_an_endless_kernel_hold_up_no_other_stream_or_gpu() {
    for settings in SETTINGS {
        isolated(settings, || {
            let (rig, far) = (Rig::new(0), Rig::new(1));
            let blocked = rig.stream();
            let gate = rig.gate(&blocked).reached();
            pile_up(&rig, &blocked);
            do_everything(&rig, &rig.stream());
            do_everything(&far, &far.stream());
            drop(gate);
            blocked.synchronize_timeout(PATIENCE).unwrap();
        });
    }
}

#[test]
fn blocked_callbacks_hold_up_only_their_own_streams_even_on_one_queue() {
    isolated(
        &[("HSA_RS_QUEUES", "1"), ("HSA_RS_QUEUE_SIZE", "64")],
        || {
            let rig = Rig::new(0);
            let streams = [(); 6].map(|()| rig.stream());
            let mut counters = streams.each_ref().map(|it| it.zeros::<u32>(1).unwrap());
            let releases = streams.each_ref().map(block);
            for (stream, counter) in streams.iter().zip(&mut counters) {
                (0..100).for_each(|_| rig.step(stream, &mut *counter, 1).unwrap());
            }
            pile_up(&rig, &streams[0]);
            do_everything(&rig, &rig.stream());
            assert!(!streams[0].is_done().unwrap());

            // The last is let go first.
            let expected = (0..100).fold(0, |x, _| stepped(x, 1));
            for (release, (stream, counter)) in releases
                .into_iter()
                .zip(streams.iter().zip(&counters))
                .rev()
            {
                drop(release);
                assert_eq!(stream.download(counter).unwrap(), [expected]);
            }
        },
    );
}

#[test]
fn idle_streams_move_away_from_a_busy_queue() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let streams = Vec::from_iter((0..12).map(|_| rig.stream()));
        let mut buffers = Vec::from_iter(streams.iter().map(|it| it.zeros::<u32>(1).unwrap()));
        rig.gpu.synchronize().unwrap();
        let gates = [0, 4, 8].map(|index| rig.gate(&streams[index]).reached());
        for index in (0..12).filter(|index| index % 4 != 0) {
            rig.step(&streams[index], &mut buffers[index], 5).unwrap();
            streams[index].synchronize_timeout(PATIENCE).unwrap();
        }
        drop(gates);
    });
}

#[test]
fn finished_work_can_be_waited_for_after_another_stream_has_blocked_its_queue() {
    isolated(&[("HSA_RS_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let (first, second) = (rig.stream(), rig.stream());
        let _result = first.zeros::<u32>(1).unwrap();
        let _gate = rig.gate(&second).reached();
        first.synchronize_timeout(PATIENCE).unwrap();
    });
}

#[test]
fn an_event_does_not_wait_for_later_work() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let release = block(&stream);
        let _result = stream.zeros::<u32>(1).unwrap();
        let event = stream.record().unwrap();
        let _gate = rig.gate(&stream);
        assert_error(
            event.synchronize_timeout(Duration::from_millis(20)),
            Timeout,
            &[],
        );
        drop(release);
        event.synchronize_timeout(PATIENCE).unwrap();
    });
}

#[test]
fn a_stream_that_is_far_behind_makes_its_producer_wait_and_nobody_else() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, calls) = (rig.stream(), Arc::new(AtomicUsize::new(0)));
        let (release, submitted) = (block(&stream), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..17_000 {
                    let calls = calls.clone();
                    let count = move || _ = calls.fetch_add(1, Ordering::Relaxed);
                    stream.callback(count).unwrap();
                    submitted.fetch_add(1, Ordering::Relaxed);
                }
            });
            hsa_tests::wait_until(|| submitted.load(Ordering::Relaxed) >= 16_384);
            let waited = stream.synchronize_timeout(Duration::from_millis(100));
            assert_error(waited, Timeout, &[]);
            assert_eq!(submitted.load(Ordering::Relaxed), 16_384);
            drop(release);
        });
        stream.synchronize().unwrap();
        assert_eq!(calls.load(Ordering::Relaxed), 17_000);
    });
}

#[test]
fn dropping_a_module_with_destructors_does_not_wait_for_a_queue() {
    isolated(&[("HSA_RS_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let (stream, file) = (rig.stream(), kernel_file("streams/lifecycle.hsaco"));
        let mut farewell = rig.gpu.fine_grained::<u32>(1).unwrap();
        // SAFETY: they touch the module's globals and `farewell`, which outlives the module.
        let module = unsafe { rig.gpu.load_with_constructors(&file) }.unwrap();
        let gate = rig.gate(&stream).reached();
        let address = [farewell.as_ptr() as u64];
        stream
            .upload_into(&address, &mut module.global("farewell").unwrap())
            .unwrap();
        drop(module);
        let farewell = &farewell.atomics().unwrap()[0];
        assert_eq!(farewell.load(Ordering::Acquire), 0);
        drop(gate);
        rig.gpu.synchronize().unwrap();
        assert_eq!(farewell.load(Ordering::Acquire), 41);
    });
}

#[test]
fn a_stream_finds_the_queues_that_only_look_busy() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let streams = [(); 5].map(|()| rig.stream());
        let mut buffers = streams.each_ref().map(|it| it.zeros::<u8>(1).unwrap());
        rig.gpu.synchronize().unwrap();
        let _gate = rig.gate(&streams[0]).reached();
        // Nobody waits for these, and each queue then has more packets in flight than the gate's.
        for (stream, buffer) in streams.iter().zip(&mut buffers).take(4).skip(1) {
            (0..9).for_each(|value| stream.fill(&mut *buffer, value).unwrap());
        }
        std::thread::sleep(std::time::Duration::from_millis(300));
        streams[4].fill(&mut buffers[4], 1).unwrap();
        streams[4].synchronize_timeout(hsa_tests::PATIENCE).unwrap();
    });
}

#[test]
fn a_long_replay_does_not_wait_behind_a_few_held_back_operations() {
    let rig = Rig::new(0);
    let (stream, (open, opened)) = (rig.stream(), std::sync::mpsc::channel::<()>());
    let mut x = stream.zeros::<u32>(1).unwrap();
    let steps = || (0..1000).try_for_each(|k| rig.step(&stream, &mut x, k));
    let graph = hsa_runtime::Graph::capture([&stream], steps).unwrap();
    (stream.callback(move || opened.recv_timeout(hsa_tests::PATIENCE).unwrap())).unwrap();
    (0..200).for_each(|value| stream.fill(&mut x, value).unwrap());
    (0..3).for_each(|_| stream.replay(&graph).unwrap());
    open.send(()).unwrap();
    let expected = (0..3000).fold(199, |x, k| super::rig::stepped(x, k % 1000));
    assert_eq!(stream.download(&x).unwrap(), [expected]);
}
