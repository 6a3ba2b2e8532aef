//! A driver that refuses queues, or that is too old to let a failed one be cleaned up.

use hsa::{ErrorKind, Executable, Queue};
use hsa_tests::{RawLaunch, assert_error, code_object, gpu, isolated, rocr_before};

use super::driver;

#[test]
#[ignore = "needs the simulated driver"]
fn refused_queues_are_errors_on_any_thread() {
    isolated(&[], || {
        let launch = RawLaunch::new(&gpu(0), "store", 3);
        driver().fail("create_queue", 0, 40);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..10 {
                        let refused = Queue::builder(&gpu(0)).build();
                        let words = ["create a queue", "fewer queues"];
                        assert_error(refused, ErrorKind::OutOfResources, &words);
                    }
                });
            }
        });
        let queue = Queue::builder(&gpu(0)).build().unwrap();
        assert_eq!(launch.run(&queue).unwrap(), 3);
    });
}

/// The first load has ROCr create a queue of its own.
#[test]
#[ignore = "needs the simulated driver"]
fn a_refusal_at_the_first_load_costs_at_most_that_gpu() {
    isolated(&[], || {
        let load = || Executable::load(&gpu(0), &code_object(&gpu(0), "handles.hsaco"));
        driver().fail("create_queue", 0, 1);
        if rocr_before(7, 0) {
            let refused = Queue::builder(&gpu(0)).build();
            assert_error(refused, ErrorKind::OutOfResources, &["create a queue"]);
            load().unwrap();
        } else {
            for _ in 0..2 {
                let words = ["first queue is refused", "start the program again"];
                assert_error(load(), ErrorKind::OutOfResources, &words);
            }
        }
        let queue = Queue::builder(&gpu(1)).build().unwrap();
        assert_eq!(RawLaunch::new(&gpu(1), "store", 3).run(&queue).unwrap(), 3);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn scratch_that_an_old_driver_strands_is_named() {
    isolated(&[("HSA_RS_SIM_QUEUE_EXCEPTIONS", "off")], || {
        let mut trap = RawLaunch::new(&gpu(0), "trap", 0);
        trap.dispatch = (trap.dispatch)
            .scratch(16 << 10)
            .group_size([64, 1, 1])
            .grid_items([1 << 17, 1, 1]);
        let failure = |_| trap.run(&Queue::builder(&gpu(0)).build().unwrap()).err();
        let other = (0..8)
            .filter_map(failure)
            .find(|it| it.kind() != ErrorKind::Trap);
        if rocr_before(6, 1) {
            // These releases destroy the queue, and its scratch with it.
            assert!(other.is_none(), "{other:?}");
        } else {
            let words = ["failed earlier hold", "start the program again"];
            assert_error(
                other.map_or(Ok(()), Err),
                ErrorKind::ScratchExhausted,
                &words,
            );
        }
    });
}
