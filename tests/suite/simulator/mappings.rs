//! Memory that a GPU may not use, and memory that the host may not.

use std::os::unix::process::ExitStatusExt;
use std::ptr::null;

use hsa::{LockedMemory, PoolKind, RawCopy};
use hsa_sys::HSA_STATUS_SUCCESS;
use hsa_tests::Rerun;
use hsa_tests::driver::Driver;

use super::rig::*;

#[test]
fn host_memory_needs_allow_access() {
    anywhere(&[], |rig| {
        let pool = rig.cpu.pool(PoolKind::Fine).unwrap();
        let (closed, out) = (pool.allocate(BYTES).unwrap(), rig.vram());
        rig.submit(rig.add_one(&closed, &out));
        let address = hex(closed.address());
        rig.assert_caught(&[
            "'mapping'",
            "kernel add_one",
            "reads",
            &address,
            "not been allowed",
        ]);
    });
}

#[test]
fn kernel_arguments_need_allow_access() {
    anywhere(&[], |rig| {
        let pool = rig.cpu.pool(PoolKind::Kernarg).unwrap();
        let closed = pool.allocate(4096).unwrap();
        rig.submit(rig.dispatch("set_byte", &[]).kernarg(closed.address()));
        rig.assert_caught(&[
            "kernel set_byte",
            &hex(closed.address()),
            "not been allowed",
        ]);
    });
}

#[test]
fn the_source_gpu_does_a_peer_copy_and_needs_access() {
    // ROCr 6.0 to 6.2 hear of no fault during a copy that they have split over engines.
    anywhere(&[("HSA_ENABLE_SDMA_GANG", "0")], |rig| {
        let pool = hsa_tests::gpu(1).pool(PoolKind::Coarse).unwrap();
        let (here, there) = (rig.vram(), pool.allocate(BYTES).unwrap());
        here.allow(pool.owner()).unwrap();
        let done = rig.signal();
        rig.start_copy(&here, &there, &[], &done);
        rig.assert_caught(&[
            "the copy of",
            "on GPU 0",
            "writes",
            &hex(there.address()),
            "GPU 1",
        ]);
    });
}

#[test]
fn a_copy_cannot_read_pageable_memory() {
    anywhere(&[], |rig| {
        let (pageable, to, done) = (vec![0u8; BYTES], rig.vram(), rig.signal());
        let from = pageable.as_ptr() as u64;
        let copy = RawCopy::new(to.address(), &rig.gpu, from, &rig.cpu, BYTES);
        // SAFETY: the GPU is simulated, and stops at a mistake.
        unsafe { copy.submit(&done) }.unwrap();
        rig.assert_caught(&["the copy of 256 bytes", "reads", &hex(from)]);
        assert_eq!(done.load(), 1);
    });
}

#[test]
fn locked_memory_has_another_address_on_the_gpu() {
    embedded(&[], |rig| {
        let mut bytes = vec![0u8; BYTES];
        let host = bytes.as_mut_ptr();
        // SAFETY: the vector outlives the lock.
        let locked = unsafe { LockedMemory::new(host, BYTES, &[&rig.gpu]) }.unwrap();
        rig.run(rig.dispatch("set_byte", &[locked.address(), 7]));
        assert_eq!(bytes[6..9], [0, 1, 0]);
        rig.submit(rig.dispatch("set_byte", &[host as u64, 7]));
        rig.assert_caught(&["kernel set_byte", &hex(host as u64 + 7)]);
    });
}

#[test]
fn the_host_reads_vram_only_through_a_large_bar() {
    if Rerun::role().is_some() {
        let pool = hsa_tests::gpu(0).pool(PoolKind::Coarse).unwrap();
        let vram = pool.allocate(BYTES).unwrap();
        let no_core = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the read is meant to end this process.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &no_core);
            (vram.address() as *const u8).read_volatile();
        }
        return;
    }
    let closed = Rerun::this_test().run("read", &[("HSA_RS_SIM_LARGE_BAR", "0")]);
    let signal = closed.status.and_then(|status| status.signal());
    assert_eq!(signal, Some(libc::SIGSEGV), "{closed}");
    if Driver::get().is_some() {
        let open = Rerun::this_test().run("read", &[]);
        assert!(open.succeeded(), "{open}");
    }
}

#[test]
fn an_overrun_is_caught_to_the_byte() {
    embedded(&[], |rig| {
        let odd = rig
            .gpu
            .pool(PoolKind::Coarse)
            .unwrap()
            .allocate(101)
            .unwrap();
        rig.run(rig.dispatch("set_byte", &[odd.address(), 100]));
        rig.submit(rig.dispatch("set_byte", &[odd.address(), 101]));
        let allocation = format!(
            "past the end of the 101-byte allocation at {:#x}",
            odd.address()
        );
        rig.assert_caught(&["kernel set_byte", &hex(odd.address() + 101), &allocation]);
    });
}

#[test]
fn a_use_after_free_names_the_allocation() {
    embedded(&[], |rig| {
        let address = rig.vram().address();
        let _newer = rig.vram();
        rig.submit(rig.dispatch("set_byte", &[address, 5]));
        rig.assert_caught(&[
            "byte 5 of the 256-byte allocation",
            &hex(address),
            "now freed",
        ]);
    });
}

#[test]
fn allow_access_replaces_the_set() {
    anywhere(&[], |rig| {
        // Large, since ROCr adds to the set instead for a fragment of a block.
        let pool = rig.cpu.pool(PoolKind::Fine).unwrap();
        let host = pool.allocate_for(4 << 20, &[&rig.gpu]).unwrap();
        rig.run(rig.dispatch("set_byte", &[host.address(), 0]));
        let (other, pointer) = (hsa_tests::gpu(1).raw(), host.address() as *const _);
        // SAFETY: one agent is passed, and a live allocation.
        let status = unsafe { (rig.api.hsa_amd_agents_allow_access)(1, &other, null(), pointer) };
        assert_eq!(status, HSA_STATUS_SUCCESS);
        rig.submit(rig.dispatch("set_byte", &[host.address(), 0]));
        rig.assert_caught(&["kernel set_byte", &hex(host.address()), "not been allowed"]);
    });
}

#[test]
fn new_memory_is_not_zero() {
    let poison = u32::from_ne_bytes([hsa_sim_runtime::testing::POISON; 4]);
    anywhere(&[], |rig| {
        let large = rig.gpu.pool(PoolKind::Coarse).unwrap().allocate(1 << 30);
        rig.assert_holds(&large.unwrap(), poison);
    });
    embedded(&[], |rig| {
        rig.assert_holds(&rig.vram(), poison);
        let host = rig.cpu.pool(PoolKind::Fine).unwrap().allocate(4).unwrap();
        assert_eq!(
            flag(&host).load(std::sync::atomic::Ordering::Relaxed),
            poison
        );
    });
}

#[test]
fn only_large_allocations_are_aligned_beyond_a_page() {
    embedded(&[], |rig| {
        let pool = rig.gpu.pool(PoolKind::Coarse).unwrap();
        let address = |bytes| pool.allocate(bytes).unwrap().address();
        assert_eq!(address(1 << 20).trailing_zeros(), 12);
        assert!(address(2 << 20).trailing_zeros() >= 21);
    });
}
