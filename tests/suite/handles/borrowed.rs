//! Handles to what somebody else owns.

use hsa::inject::Injector;
use hsa::{Allocation, ErrorKind, PoolKind, Queue, Signal};
use hsa_tests::{RawLaunch, assert_error, gpu, isolated, runtime};

#[test]
fn a_borrowed_handle_works_and_releases_nothing() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), gpu(0));
        let pool = gpu.nearest_cpu().unwrap().pool(PoolKind::Fine).unwrap();
        let memory = pool.allocate_for(64, &[&gpu]).unwrap();
        let signal = Signal::new(&runtime(), 5).unwrap();
        let queue = Queue::builder(&gpu).build().unwrap();
        let launch = RawLaunch::new(&gpu, "add_one", 0);

        // SAFETY: each owner outlives its borrower, and is not used while that lives.
        let (mut their_memory, their_signal, their_queue) = unsafe {
            (
                Allocation::borrow_raw(&pool, memory.address(), 64).unwrap(),
                Signal::borrow_raw(&runtime(), signal.raw()),
                Queue::borrow_raw(&gpu, queue.raw()),
            )
        };
        their_memory.write(8, &[7_u32]).unwrap();
        their_signal.store(6);
        assert_eq!(launch.run(&their_queue).unwrap(), 1);
        assert_error(
            their_queue.stop(),
            ErrorKind::InvalidArgument,
            &["borrowed"],
        );

        let calls = injector.calls();
        their_queue.close().unwrap();
        drop((their_memory, their_signal));
        assert_eq!(injector.calls(), calls);

        let mut written = [0_u32];
        memory.read(8, &mut written).unwrap();
        assert_eq!((written, signal.load()), ([7], 6));
        assert_eq!(launch.run(&queue).unwrap(), 2);
        drop((memory, signal, queue));
        assert_eq!(injector.ledger().violations(), [""; 0]);
    });
}
