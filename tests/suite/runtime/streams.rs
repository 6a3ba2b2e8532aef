//! Order, events, futures, callbacks and back-pressure.

use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;

use hsa_runtime::ErrorKind::{InvalidArgument, Panicked, Timeout};
use hsa_runtime::{InOut, Stream};
use hsa_tests::{PATIENCE, assert_error, isolated, wait_until};

use super::rig::{Rig, device, mixed, one, pattern, stepped};

const BRIEFLY: Duration = Duration::from_millis(30);

#[test]
fn kernels_copies_fills_and_callbacks_run_in_order() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (mut x, mut expected) = (stream.alloc(300).unwrap(), Vec::new());
    for round in 0..20 {
        stream.fill(&mut x, round).unwrap();
        rig.step(&stream, &mut x, 7).unwrap();
        let mut host = rig.gpu.pinned(300).unwrap();
        stream.copy(&x, &mut host).unwrap();
        let seen = seen.clone();
        stream
            .callback(move || seen.lock().unwrap().push(host.read().unwrap()[299]))
            .unwrap();
        expected.push(stepped(round, 7));
    }
    stream.synchronize().unwrap();
    assert_eq!(*seen.lock().unwrap(), expected);
}

#[test]
fn a_writer_waits_for_readers_on_every_stream() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let streams = [(); 3].map(|()| rig.stream());
        let mut shared = streams[0].upload(&pattern(64)).unwrap();
        let mut copies = [0, 1].map(|i| streams[i].zeros(64).unwrap());
        // The first reader is the slow one, so remembering only the last would not do.
        let gate = rig.gate(&streams[0]);
        for (stream, copy) in streams.iter().zip(&mut copies) {
            rig.mix(stream, &shared, copy, 0).unwrap();
        }
        rig.step(&streams[2], &mut shared, 1).unwrap();
        assert_error(streams[2].synchronize_timeout(BRIEFLY), Timeout, &["step"]);
        drop(gate);
        for copy in &copies {
            assert_eq!(streams[2].download(copy).unwrap(), pattern(64));
        }
    });
}

#[test]
fn disjoint_halves_do_not_wait_for_each_other() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (slow, fast) = (rig.stream(), rig.stream());
        let mut x = slow.upload(&[1; 128]).unwrap();
        slow.synchronize().unwrap();
        let gate = rig.gate(&slow);
        let (left, right) = x.split_at_mut(64).unwrap();
        rig.step(&slow, left, 1).unwrap();
        rig.step(&fast, right, 2).unwrap();
        fast.synchronize().unwrap();
        drop(gate);
        assert_eq!(fast.download(&x).unwrap(), [[4; 64], [5; 64]].concat());
    });
}

#[test]
fn an_event_stands_for_earlier_work_only() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, peer) = (rig.stream(), device(1).stream().unwrap());
        let first = rig.gate(&stream);
        let start = stream.record_timed().unwrap();
        let second = rig.gate(&stream);
        let end = stream.record_timed().unwrap();
        peer.wait(&end).unwrap();

        assert!(!start.is_done().unwrap());
        assert_error(start.synchronize_timeout(BRIEFLY), Timeout, &["gate"]);
        drop(first);
        start.synchronize().unwrap();
        let second = second.reached();
        assert_error(peer.synchronize_timeout(BRIEFLY), Timeout, &[]);
        drop(second);
        peer.synchronize().unwrap();
        assert!(end.is_done().unwrap());
        // The gate was shut for at least the failed wait.
        assert!(end.elapsed_since(&start).unwrap() >= BRIEFLY * 9 / 10);
        assert_eq!(start.elapsed_since(&end).unwrap(), Duration::ZERO);
        let untimed = stream.record().unwrap();
        assert_error(
            untimed.elapsed_since(&start),
            InvalidArgument,
            &["record_timed"],
        );
    });
}

#[test]
fn an_event_of_an_idle_stream_waits_for_nothing() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, follower) = (rig.stream(), rig.stream());
        stream.record().unwrap();
        stream.callback(|| ()).unwrap();
        stream.synchronize_timeout(PATIENCE).unwrap();

        let event = stream.record().unwrap();
        let _gate = rig.gate(&stream);
        follower.wait(&event).unwrap();
        follower.synchronize_timeout(PATIENCE).unwrap();
        assert!(event.is_done().unwrap());
    });
}

#[test]
fn a_future_wakes_its_task_and_may_be_cancelled() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.upload(&[2]).unwrap();
        let gate = rig.gate(&stream);
        rig.step(&stream, &mut x, 1).unwrap();
        let mut host = rig.gpu.pinned(1).unwrap();
        stream.copy(&x, &mut host).unwrap();
        let event = stream.record().unwrap();
        {
            let cancelled = pin!(event.clone().into_future());
            assert!(
                cancelled
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_pending()
            );
        }
        drop((x, stream));
        let opener = std::thread::spawn(move || {
            std::thread::sleep(BRIEFLY);
            drop(gate);
        });
        pollster::block_on(event.into_future()).unwrap();
        assert_eq!(*host.read().unwrap(), [7]);
        opener.join().unwrap();
    });
}

#[test]
fn later_work_waits_for_a_callback() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let (open, gate) = mpsc::channel();
        let mut x = stream.upload(&[1]).unwrap();
        stream.callback(move || gate.recv().unwrap()).unwrap();
        rig.step(&stream, &mut x, 1).unwrap();
        assert_error(stream.synchronize_timeout(BRIEFLY), Timeout, &[]);
        open.send(()).unwrap();
        assert_eq!(stream.download(&x).unwrap(), [4]);
    });
}

#[test]
fn a_callback_may_enqueue_but_not_wait() {
    let stream = Arc::new(device(0).stream().unwrap());
    let (inner, (report, outcome)) = (stream.clone(), mpsc::channel());
    let body = move || {
        report
            .send((inner.upload(&[3u8]).unwrap(), inner.synchronize()))
            .unwrap()
    };
    stream.callback(body).unwrap();
    let (uploaded, waited) = outcome.recv().unwrap();
    assert_error(waited, InvalidArgument, &["callback may not wait"]);
    assert_eq!(stream.download(&uploaded).unwrap(), [3]);
}

#[test]
fn a_panicking_callback_fails_what_follows_it() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let (open, gate) = mpsc::channel::<()>();
        let mut x = stream.upload(&[1]).unwrap();
        stream.callback(move || gate.recv().unwrap()).unwrap();
        rig.step(&stream, &mut x, 1).unwrap();
        let (called, calls) = mpsc::channel();
        stream.callback(move || called.send(()).unwrap()).unwrap();
        drop(open);
        assert_error(stream.synchronize(), Panicked, &["host callback"]);
        calls.recv().unwrap_err();
        assert_error(stream.download(&x), Panicked, &["overwritten"]);
        stream.fill(&mut x, 2).unwrap();
        rig.step(&stream, &mut x, 1).unwrap();
        assert_eq!(stream.download(&x).unwrap(), [7]);
    });
}

fn count_to(rig: &Rig, stream: &Stream, total: u32) {
    let increment = rig.module.kernel::<(InOut<u32>,)>("increment").unwrap();
    let mut counter = stream.zeros(1).unwrap();
    for _ in 0..total {
        // SAFETY: the kernel touches one element.
        unsafe { stream.launch(&increment, one(), (&mut counter,)) }.unwrap();
    }
    assert_eq!(stream.download(&counter).unwrap(), [total]);
}

#[test]
fn sixteen_threads_share_one_queue_of_64_slots() {
    isolated(
        &[("HSA_RS_QUEUES", "1"), ("HSA_RS_QUEUE_SIZE", "64")],
        || {
            let rig = Rig::new(0);
            std::thread::scope(|scope| {
                for _ in 0..16 {
                    scope.spawn(|| count_to(&rig, &rig.stream(), 10_000));
                }
            });
        },
    );
}

#[test]
fn kernargs_are_not_reused_while_their_kernels_wait() {
    isolated(&[("HSA_RS_QUEUE_SIZE", "16K")], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.zeros(1).unwrap();
        let (gate, launched) = (rig.gate(&stream), Mutex::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // More arguments than the ring holds, and fewer packets than the queue does.
                for k in 0..8000 {
                    rig.step(&stream, &mut x, k).unwrap();
                    *launched.lock().unwrap() += 1;
                }
            });
            wait_until(|| *launched.lock().unwrap() >= 2000);
            std::thread::sleep(BRIEFLY * 3);
            assert!(*launched.lock().unwrap() < 8000);
            drop(gate);
        });
        assert_eq!(stream.download(&x).unwrap(), [(0..8000).fold(0, stepped)]);
    });
}

#[test]
fn work_outlives_everything_it_was_given() {
    for limit in ["", "0"] {
        isolated(&[("HSA_RS_CACHE_LIMIT", limit)], || {
            let rig = Rig::new(0);
            let stream = rig.stream();
            let (input, mut output) = (
                stream.upload(&pattern(500)).unwrap(),
                stream.zeros(500).unwrap(),
            );
            let gate = rig.gate(&stream);
            rig.mix(&stream, &input, &mut output, 9).unwrap();
            std::mem::forget(stream.record().unwrap());
            drop((input, stream, rig));

            // Neither a trim nor a new owner may get the input's memory yet.
            let other = device(0).stream().unwrap();
            other.device().trim().unwrap();
            let scribbled = other.upload(&[0xdead_u32; 500]).unwrap();
            scribbled.synchronize().unwrap();
            drop(gate);
            let expected = pattern(500).into_iter().map(|x| mixed(x, 0, 9));
            assert!(other.download(&output).unwrap().into_iter().eq(expected));
        });
    }
}

#[test]
fn a_thousand_streams_share_a_table() {
    let rig = Rig::new(2);
    let streams: Vec<Stream> = (0..1000).map(|_| rig.stream()).collect();
    let mut table = streams[0].upload(&[8]).unwrap();
    let mut results = streams[0].zeros(1000).unwrap();
    for (i, stream) in streams.iter().enumerate() {
        rig.mix(stream, &table, results.slice_mut(i..=i).unwrap(), i as u32)
            .unwrap();
    }
    streams[1].fill(&mut table, 0).unwrap();
    let expected = (0..1000).map(|i| mixed(8, 0, i));
    assert!(
        streams[2]
            .download(&results)
            .unwrap()
            .into_iter()
            .eq(expected)
    );
}

/// What the process has resident, in bytes.
fn resident() -> usize {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
}

fn memory_stays_flat_over(launches: u32) {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, follower) = (rig.stream(), rig.stream());
        let mut x = stream.zeros(1).unwrap();
        let mut run = |count| {
            for k in 0..count {
                rig.step(&stream, &mut x, 0).unwrap();
                if k % 100 == 0 {
                    follower.wait(&stream.record().unwrap()).unwrap();
                    drop(follower.alloc::<u8>(5000).unwrap());
                }
            }
        };
        run(20_000);
        // A leak shows in every round. The host may run further ahead than before in any one.
        let growth = [(); 3].map(|()| {
            let before = resident();
            run(launches / 3);
            resident().saturating_sub(before)
        });
        assert!(growth.iter().any(|&bytes| bytes < 1 << 19), "{growth:?}");
        assert_eq!(follower.download(&x).unwrap(), [0]);
    });
}

#[test]
fn memory_stays_flat_without_any_wait() {
    memory_stays_flat_over(60_000);
}

#[test]
#[ignore = "slow: `cargo xtask deep long-tests` runs it"]
fn memory_stays_flat_over_a_million_launches() {
    memory_stays_flat_over(1_000_000);
}

#[test]
fn a_download_can_be_awaited_while_the_buffer_moves_on() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        // One is a kernel's copy, one an engine's, and one has nothing to copy.
        let values = [3, 1 << 19, 0].map(super::rig::pattern);
        let mut buffers = values.each_ref().map(|it| stream.upload(it).unwrap());
        let gate = rig.gate(&stream);
        let downloads = buffers
            .each_ref()
            .map(|it| stream.start_download(it).unwrap());
        drop(stream.start_download(&buffers[1]).unwrap());
        stream.fill(&mut buffers[1], 0).unwrap();
        rig.trap(&stream, &mut buffers[0]);
        let failed = stream.start_download(&buffers[0]).unwrap();
        assert!(!downloads[0].is_done().unwrap());
        drop((buffers, gate));
        for (download, values) in downloads.into_iter().zip(values) {
            assert!(pollster::block_on(download.into_future()).unwrap() == values);
        }
        assert_eq!(
            failed.wait().unwrap_err().kind(),
            hsa_runtime::ErrorKind::Trap
        );
    });
}
