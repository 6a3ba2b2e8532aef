//! What differs between releases of ROCr, and the faults that each must be kept from.

use hsa::{Barrier, ErrorKind, Packet, Queue, Release, Runtime, Signal};
use hsa_tests::driver::Driver;
use hsa_tests::{PATIENCE, RawLaunch, assert_error, gpu, isolated, rocr_version, runtime};

#[test]
fn the_release_is_recognised() {
    let expected = match rocr_version() {
        Some((5, _)) => Release::V5,
        Some((6, 0)) => Release::V6_0,
        Some((6, 1)) => Release::V6_1,
        Some((6, 3)) | None => Release::V6_3,
        Some((6, 4)) => Release::V6_4,
        Some((7, 2)) => Release::V7,
        Some(other) => panic!("the suite does not know ROCr {other:?}"),
    };
    assert_eq!(runtime().release(), expected);
}

/// Under a profiler, ROCr 7.2 overruns a buffer with a long batch that wraps round the ring.
#[test]
fn long_batches_wrap_round_the_ring() {
    let done = Signal::new(&runtime(), 1).unwrap();
    let queue = Queue::builder(&gpu(0)).size(1024).build().unwrap();
    let mut packets = vec![Packet::from(Barrier::new()); 700];
    packets.push(Barrier::new().completion(&done).into());
    for _ in 0..3 {
        done.reset(1);
        // SAFETY: the signal outlives the queue.
        unsafe { queue.submit(&packets) }.unwrap();
        queue.wait(&done, Some(PATIENCE)).unwrap();
    }
}

#[test]
fn a_ring_in_vram_takes_packets_until_it_is_stopped() {
    isolated(&[("HSA_ALLOCATE_QUEUE_DEV_MEM", "1")], || {
        let launch = RawLaunch::new(&gpu(0), "add_one", 0);
        let mut queue = Queue::builder(&gpu(0)).build().unwrap();
        let packets = [launch.dispatch.into(); 3];
        // SAFETY: `launch` outlives the packets, and the kernel is atomic.
        assert!(unsafe { queue.try_submit(&packets) }.is_some());
        assert_eq!(launch.run(&queue).unwrap(), 4);
        queue.stop().unwrap();
        // SAFETY: nothing is submitted.
        assert_eq!(unsafe { queue.try_submit(&packets) }, None);
    });
}

/// A launch of `kernel` with 16 KiB for each work-item, on enough of them to need 2 GiB of scratch.
fn with_large_stack(kernel: &str) -> RawLaunch {
    let mut launch = RawLaunch::new(&gpu(0), kernel, 8);
    launch.dispatch = (launch.dispatch)
        .scratch(16 << 10)
        .group_size([64, 1, 1])
        .grid_items([1 << 17, 1, 1]);
    launch
}

fn trap_on_a_new_queue(trap: &RawLaunch) {
    let queue = Queue::builder(&gpu(0)).size(16_384).build().unwrap();
    assert_error(trap.run(&queue), ErrorKind::Trap, &[]);
    queue.close().unwrap();
}

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

fn traps_cost_no_memory(traps: u64) {
    isolated(&[("HSA_RS_SIM_VRAM", "8G")], || {
        let trap = with_large_stack("trap");
        trap_on_a_new_queue(&trap);
        let before = resident_kib();
        for _ in 0..traps {
            trap_on_a_new_queue(&trap);
        }
        // The ring alone has 1,024 KiB. The embedded runtime's is not a block of a pool.
        let lost = resident_kib().saturating_sub(before) / traps;
        println!("{lost} KiB of host memory for each trap");
        assert!(lost < 200 || Driver::get().is_none(), "{lost} KiB a trap");

        let mut spill = RawLaunch::new(&gpu(0), "spill", 8);
        spill.dispatch = spill.dispatch.scratch(16 << 10);
        let queue = Queue::builder(&gpu(0)).build().unwrap();
        assert_eq!(spill.run(&queue).unwrap(), 28);
    });
}

#[test]
fn traps_give_their_scratch_and_rings_back() {
    traps_cost_no_memory(20);
}

#[test]
#[ignore = "long: `cargo xtask deep` runs it"]
fn a_thousand_traps_give_their_scratch_and_rings_back() {
    traps_cost_no_memory(1000);
}

/// ROCr asserts at its shutdown that no queue holds scratch.
#[test]
fn shutting_down_works_after_queues_have_had_scratch() {
    for exceptions in ["on", "off"] {
        isolated(&[("HSA_RS_SIM_QUEUE_EXCEPTIONS", exceptions)], || {
            for _ in 0..2 {
                trap_on_a_new_queue(&{
                    let mut trap = RawLaunch::new(&gpu(0), "trap", 0);
                    trap.dispatch = trap.dispatch.scratch(64);
                    trap
                });
                let parked = Queue::builder(&gpu(0)).build().unwrap();
                let sum = RawLaunch::new(&gpu(0), "spill", 8).run(&parked);
                assert_eq!(sum.unwrap(), 28);
                drop(parked);
                Runtime::shutdown().unwrap();
            }
        });
    }
}
