use std::thread;
use std::time::Duration;

use hsa::{Barrier, ErrorKind, Packet, Queue, Signal};
use hsa_tests::{PATIENCE, RawLaunch, assert_error, gpu, isolated, runtime, wait_until};

fn small_queue() -> Queue {
    Queue::builder(&gpu(0)).size(64).build().unwrap()
}

fn signal(value: i64) -> Signal {
    Signal::new(&runtime(), value).unwrap()
}

#[test]
fn sizes_are_rounded_and_clamped() {
    let gpu = gpu(1);
    for (asked, given) in [(0, 64), (65, 128), (131_073, 131_072), (u32::MAX, 131_072)] {
        let queue = Queue::builder(&gpu).size(asked).build().unwrap();
        assert_eq!(queue.size(), given);
        assert_eq!(RawLaunch::new(&gpu, "store", 5).run(&queue).unwrap(), 5);
    }
    let cpu = gpu.nearest_cpu().unwrap();
    assert_error(
        Queue::builder(&cpu).build(),
        ErrorKind::InvalidArgument,
        &["only a GPU"],
    );
}

#[test]
fn many_producers_share_a_small_ring() {
    let (launch, queue) = (RawLaunch::new(&gpu(0), "add_one", 0), small_queue());
    let packets = [Packet::from(launch.dispatch); 100];
    thread::scope(|scope| {
        // One batch is larger than the ring.
        for batch in [1, 1, 1, 3, 7, 20, 64, 100] {
            let queue = &queue;
            scope.spawn(move || {
                for packets in packets.chunks(batch) {
                    // SAFETY: `launch` outlives the packets, and the kernel is atomic.
                    unsafe { queue.submit(packets) }.unwrap();
                }
            });
        }
    });
    assert_eq!(launch.run(&queue).unwrap(), 801);
}

#[test]
fn a_full_ring_takes_all_of_a_batch_or_nothing() {
    let (gate, done, mut queue) = (signal(1), signal(1), small_queue());
    let (blocked, empty) = (Barrier::all([&gate]).unwrap().into(), Barrier::new().into());
    // SAFETY: the signals outlive the queue.
    unsafe {
        let first = queue.try_submit(&[blocked]).unwrap();
        assert_eq!(queue.try_submit(&[empty; 59]), Some(first + 1));
        // The blocked barrier may or may not have left its slot.
        assert!(queue.has_room(2) && !queue.has_room(4) && !queue.has_room(usize::MAX));
        assert_eq!(queue.try_submit(&[empty; 4]), None);
        assert_eq!(
            queue.try_submit(&[Barrier::new().completion(&done).into()]),
            Some(first + 60)
        );
    }
    assert_error(
        queue.wait(&done, Some(Duration::from_millis(20))),
        ErrorKind::Timeout,
        &["GPU 0"],
    );
    gate.store(0);
    queue.wait(&done, Some(PATIENCE)).unwrap();
    wait_until(|| queue.has_room(62));
    assert!(queue.capacity() == 62 && !queue.has_room(63));
}

#[test]
fn barriers_wait_for_all_or_any() {
    let ([a, b, any_done, all_done], queue) = ([1; 4].map(signal), small_queue());
    let any = Barrier::any([&a, &b]).unwrap().completion(&any_done);
    let all = Barrier::all([&a, &b]).unwrap().completion(&all_done);
    // SAFETY: the signals outlive the packets.
    unsafe { queue.submit(&[any.into(), all.into()]) }.unwrap();
    b.store(0);
    queue.wait(&any_done, Some(PATIENCE)).unwrap();
    assert_eq!(all_done.load(), 1);
    a.store(0);
    queue.wait(&all_done, Some(PATIENCE)).unwrap();
    assert_error(
        Barrier::all([&a; 6]),
        ErrorKind::InvalidArgument,
        &["at most 5"],
    );
    assert_error(Barrier::any([]), ErrorKind::InvalidArgument, &["never end"]);
}

#[test]
fn stopping_frees_a_producer_that_waits_for_room() {
    isolated(&[], || {
        let (gate, mut queue) = (signal(1), small_queue());
        let packets = [Barrier::all([&gate]).unwrap().into(); 200];
        thread::scope(|scope| {
            // SAFETY: the signal outlives the queue.
            let producer = scope.spawn(|| unsafe { queue.submit(&packets) });
            thread::sleep(Duration::from_millis(20));
            queue.stop().unwrap();
            assert_error(producer.join().unwrap(), ErrorKind::Other, &["stopped"]);
        });
        // SAFETY: nothing is submitted.
        assert_eq!(unsafe { queue.try_submit(&packets[..1]) }, None);
        let stopped = queue.raw();
        queue.close().unwrap();
        assert_ne!(small_queue().raw(), stopped);
    });
}

#[test]
fn a_dropped_queue_finishes_its_packets_or_is_stopped() {
    isolated(&[], || {
        let (launch, queue) = (RawLaunch::new(&gpu(0), "store", 9), small_queue());
        // SAFETY: `launch` outlives the queue.
        unsafe { queue.submit(&[launch.dispatch.completion(&launch.done).into()]) }.unwrap();
        match queue.close() {
            Ok(()) => assert_eq!((launch.done.load(), launch.output()), (0, 9)),
            // On a loaded machine.
            late => _ = assert_error(late, ErrorKind::Timeout, &[]),
        }

        let (gate, queue) = (signal(1), small_queue());
        // SAFETY: the signal outlives the queue.
        unsafe { queue.submit(&[Barrier::all([&gate]).unwrap().into()]) }.unwrap();
        let handle = format!("queue {:p}", queue.raw());
        assert_error(queue.close(), ErrorKind::Timeout, &["finish the packets"]);
        assert!(runtime().kept().iter().any(|kept| kept.what() == handle));
        assert_eq!(launch.run(&small_queue()).unwrap(), 9);
    });
}

#[test]
fn scratch_comes_with_the_first_kernel_that_needs_it() {
    // A reused queue would bring its scratch along.
    isolated(&[hsa_tests::KEEP_SCRATCH], || {
        let queue = small_queue();
        RawLaunch::new(&gpu(0), "store", 1).run(&queue).unwrap();
        assert_eq!(queue.scratch_bytes(), None);
        assert_eq!(
            RawLaunch::new(&gpu(0), "spill", 64).run(&queue).unwrap(),
            63 * 64 / 2
        );
        assert!(queue.scratch_bytes().unwrap() >= 64 * 256);
    });
}

#[test]
fn a_profiled_packet_ran_between_its_submission_and_its_end() {
    let (gpu, launch) = (gpu(2), RawLaunch::new(&gpu(2), "store", 1));
    let queue = Queue::builder(&gpu).profiling(true).build().unwrap();
    let before = runtime().now().unwrap();
    launch.run(&queue).unwrap();
    let (after, time) = (
        runtime().now().unwrap(),
        launch.done.dispatch_time(&gpu).unwrap(),
    );
    // ROCr fits one clock to the other.
    let slack = Duration::from_millis(50);
    assert!(
        before <= time.start + slack && time.end <= after + slack,
        "{before:?} {time:?} {after:?}"
    );
}

#[test]
fn a_raw_producer_and_the_handle_take_turns() {
    isolated(&[], || {
        let (launch, queue) = (RawLaunch::new(&gpu(0), "add_one", 0), small_queue());
        // SAFETY: `queue` outlives the borrowed handle, which is given up again.
        let borrowed = unsafe { Queue::from_raw(&gpu(0), queue.raw()) };
        for round in 0..50 {
            assert_eq!(launch.run(&queue).unwrap(), 2 * round + 1);
            assert_eq!(launch.run(&borrowed).unwrap(), 2 * round + 2);
        }
        assert_eq!(borrowed.into_raw(), queue.raw());
    });
}
