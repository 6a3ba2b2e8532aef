//! What the driver does on request, and how it ends work.

use std::time::Duration;

use hsa::{Barrier, Dispatch, ErrorKind, Executable, PoolKind, Queue, Runtime, Scope, Signal};
use hsa_tests::{PATIENCE, Rerun, assert_error, code_object, gpu, isolated, runtime, wait_until};

use super::driver;

fn submit_barrier(queue: &Queue, barrier: Barrier) -> Signal {
    let done = Signal::new(&runtime(), 1).unwrap();
    // SAFETY: every caller waits for the signal before it drops it.
    unsafe { queue.submit(&[barrier.completion(&done).into()]) }.unwrap();
    done
}

#[test]
#[ignore = "needs the simulated driver"]
fn counters_count_packets_whether_or_not_they_execute() {
    for execute in ["on", "off"] {
        isolated(&[("HSA_RS_SIM_EXECUTE", execute)], || {
            let queue = Queue::builder(&gpu(0)).build().unwrap();
            let names = [
                "barriers",
                "completion_signals",
                "system_acquires",
                "system_releases",
            ];
            let before = names.map(|name| driver().counter(name));
            for _ in 0..5 {
                let done =
                    submit_barrier(&queue, Barrier::new().fences(Scope::Agent, Scope::System));
                queue.wait(&done, Some(PATIENCE)).unwrap();
            }
            let added: [u64; 4] = std::array::from_fn(|i| driver().counter(names[i]) - before[i]);
            assert_eq!(added, [5, 5, 0, 5]);
            wait_until(|| driver().counter("interrupts") == 5);
        });
    }
}

#[test]
#[ignore = "needs the simulated driver"]
fn held_work_waits() {
    isolated(&[], || {
        let queue = Queue::builder(&gpu(0)).build().unwrap();
        let hold = driver().hold();
        let done = submit_barrier(&queue, Barrier::new());
        let early = queue.wait(&done, Some(Duration::from_millis(50)));
        assert_error(early, ErrorKind::Timeout, &[]);
        drop(hold);
        queue.wait(&done, Some(PATIENCE)).unwrap();
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_failed_ioctl_is_an_error_that_leaks_nothing() {
    isolated(&[], || {
        let pool = gpu(0).pool(PoolKind::Coarse).unwrap();
        let buffers = driver().counter("live_buffers");
        driver().fail("alloc_memory", 0, u64::MAX);
        assert_error(pool.allocate(8 << 20), ErrorKind::OutOfMemory, &[]);
        assert!(driver().counter("injected_failures") > 0);
        assert_eq!(driver().counter("live_buffers"), buffers);
        driver().fail("any", 0, 0);
        let _allocation = pool.allocate(8 << 20).unwrap();
        assert_eq!(driver().counter("live_buffers"), buffers + 1);
    });
    isolated(&[("HSA_RS_SIM_FAIL_IOCTL", "get_apertures")], || {
        // ROCr 6 starts all the same, with no agents.
        assert!(hsa_runtime::Device::open(0).is_err());
        assert_eq!(driver().counter("injected_failures"), 1);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn queue_errors_arrive_by_either_protocol() {
    for exceptions in ["on", "off"] {
        isolated(&[("HSA_RS_SIM_QUEUE_EXCEPTIONS", exceptions)], || {
            let queue = Queue::builder(&gpu(0)).build().unwrap();
            let mut packet = hsa::Packet::from(Barrier::new()).to_bytes();
            packet[0] = 0x7f;
            // SAFETY: a packet of no known type does nothing but stop its queue.
            unsafe { queue.submit(&[hsa::Packet::from_bytes(packet)]) }.unwrap();
            wait_until(|| queue.error().is_some());
            assert_eq!(queue.error().unwrap().kind(), ErrorKind::InvalidPacket);
        });
    }
}

#[test]
#[ignore = "needs the simulated driver"]
fn stopping_a_queue_ends_a_kernel_that_never_would() {
    isolated(&[], || {
        let gpu = gpu(0);
        let code = Executable::load(&gpu, &code_object(&gpu, "forever.hsaco")).unwrap();
        let kernel = code.kernel("forever.kd").unwrap();
        let queue = Queue::builder(&gpu).build().unwrap();
        let done = Signal::new(&runtime(), 1).unwrap();
        let dispatch = Dispatch::new(kernel.object())
            .grid_items([64, 1, 1])
            .group_size([64, 1, 1]);
        // SAFETY: the kernel touches no memory, and its code and signal outlive the stop.
        unsafe { queue.submit(&[dispatch.completion(&done).into()]) }.unwrap();
        wait_until(|| queue.read_index() == 1);
        let queues = driver().counter("live_queues");
        queue.stop().unwrap();
        assert_eq!(
            (driver().counter("live_queues"), done.load()),
            (queues - 1, 1)
        );
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_forked_child_is_refused_and_the_parent_goes_on() {
    const GET_VERSION: libc::c_ulong = 0x8008_4b01;
    isolated(&[], || {
        let queue = Queue::builder(&gpu(0)).build().unwrap();
        let (mut version, mut status) = ([0u32; 2], -1);
        // SAFETY: the pointers are to locals, and the child only makes one call and exits.
        unsafe {
            let device = libc::open(c"/dev/kfd".as_ptr(), libc::O_RDWR);
            assert_eq!(libc::ioctl(device, GET_VERSION, &raw mut version), 0);
            match libc::fork() {
                0 if libc::ioctl(device, GET_VERSION, &raw mut version) == 0 => libc::_exit(0),
                0 => libc::_exit(*libc::__errno_location()),
                child => libc::waitpid(child, &raw mut status, 0),
            };
        }
        assert_eq!((version, libc::WEXITSTATUS(status)), ([1, 17], libc::EBADF));
        let done = submit_barrier(&queue, Barrier::new());
        queue.wait(&done, Some(PATIENCE)).unwrap();
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_bad_variable_is_named() {
    if Rerun::role().is_some() {
        return assert!(Runtime::get().is_err());
    }
    let outcome = Rerun::this_test().run("start", &[("HSA_RS_SIM_LINK", "nvlink")]);
    let message = r#"HSA_RS_SIM_LINK is "nvlink": expected xgmi or pcie or none"#;
    assert!(
        outcome.succeeded() && outcome.stderr.contains(message),
        "{outcome}"
    );
}
