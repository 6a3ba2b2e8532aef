//! ROCr's copy queues are small, and loading code shares one. The embedded runtime's are the same.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use hsa::{Allocation, ErrorKind, Executable, PoolKind, RawCopy, Signal};
use hsa_tests::{assert_error, code_object, wait_until};

use super::rig::*;

/// From this size, ROCr copies within a GPU by a kernel.
const LARGE: usize = 1 << 20;
/// Long enough for a call that does not block to return, as a rule.
const A_WHILE: Duration = Duration::from_millis(300);

fn large(rig: &Rig) -> Allocation {
    let pool = rig.gpu.pool(PoolKind::Coarse).unwrap();
    pool.allocate(LARGE).unwrap()
}

fn copy(from: &Allocation, to: &Allocation, after: &Signal, done: &Signal) -> hsa::Result<()> {
    let (to_agent, from_agent) = (to.pool().owner(), from.pool().owner());
    let copy = RawCopy::new(to.address(), to_agent, from.address(), from_agent, to.len());
    // SAFETY: the GPU is simulated, and stops at a mistake.
    unsafe { copy.after(&[after]).submit(done) }
}

/// Each copy waits for the one before, and the first for a signal that the host holds back.
fn assert_room_for(expected: usize, rig: &Rig, from: &Allocation, to: &Allocation) {
    let signals = Vec::from_iter((0..expected + 2).map(|_| rig.signal()));
    let submitted = AtomicUsize::new(0);
    let seen = thread::scope(|scope| {
        scope.spawn(|| {
            for pair in signals.windows(2) {
                copy(from, to, &pair[0], &pair[1]).unwrap();
                submitted.fetch_add(1, SeqCst);
            }
        });
        wait_until(|| submitted.load(SeqCst) >= expected);
        thread::sleep(A_WHILE);
        let seen = submitted.load(SeqCst);
        signals[0].store(0);
        seen
    });
    rig.wait(&signals[expected + 1]);
    assert_eq!(seen, expected);
}

#[test]
fn the_thirty_third_copy_by_a_kernel_waits_in_the_call() {
    anywhere(&[], |rig| {
        assert_room_for(32, rig, &large(rig), &large(rig))
    });
    anywhere(&[("HSA_ENABLE_SDMA", "0")], |rig| {
        let (host, vram) = (rig.host(PoolKind::Fine, 0), rig.vram());
        assert_room_for(32, rig, &host, &vram);
        assert_room_for(32, rig, &vram, &host);
    });
}

#[test]
fn a_load_waits_for_the_copies_by_kernels() {
    anywhere(&[], |rig| {
        let (from, to, gate, done) = (large(rig), large(rig), rig.signal(), rig.signal());
        let (gpu, code) = (&rig.gpu, code_object(&rig.gpu, "saxpy.hsaco"));
        copy(&from, &to, &gate, &done).unwrap();
        let was_early = thread::scope(|scope| {
            let load = scope.spawn(|| Executable::load(gpu, &code).unwrap());
            thread::sleep(A_WHILE);
            let was_early = load.is_finished();
            gate.store(0);
            was_early
        });
        rig.wait(&done);
        assert!(!was_early);
    });
}

#[test]
fn a_call_in_which_rocr_would_hang_fails() {
    embedded(&[], |rig| {
        let (from, to) = (large(rig), large(rig));
        let signals = Vec::from_iter((0..34).map(|_| rig.signal()));
        let mut pairs = signals.windows(2);
        let result = pairs.try_for_each(|pair| copy(&from, &to, &pair[0], &pair[1]));
        assert_error(result, ErrorKind::MemoryFault, &["'deadlock'", "full ring"]);
        signals[0].store(0);
        rig.wait(&signals[32]);
    });
}
