//! Fences that are too narrow for who reads next.

use std::sync::atomic::Ordering::SeqCst;

use hsa::{Allocation, Barrier, LockedMemory, PoolKind, Scope};
use hsa_tests::wait_until;

use super::rig::*;

#[test]
fn a_copy_needs_a_system_release() {
    anywhere(&[], |rig| {
        let (host, out) = (rig.host(PoolKind::Fine, 1), rig.vram());
        rig.run(rig.add_one(&host, &out).fences(Scope::System, Scope::Agent));
        let done = rig.signal();
        rig.start_copy(&out, &host, &[], &done);
        let words = [
            "'visibility'",
            "the copy of",
            "kernel add_one",
            "release of system scope",
        ];
        rig.assert_caught(&words);
        rig.assert_recorded(&[&hex(out.address())]);
    });
}

#[test]
fn a_kernel_needs_a_system_acquire_after_a_copy() {
    anywhere(&[], |rig| {
        let (input, out) = (rig.vram(), rig.vram());
        rig.copy(&rig.host(PoolKind::Fine, 1), &input);
        rig.submit(
            rig.add_one(&input, &out)
                .fences(Scope::Agent, Scope::System),
        );
        rig.assert_caught(&[
            "kernel add_one",
            &hex(input.address()),
            "acquire of system scope",
        ]);
    });
}

#[test]
fn a_peer_needs_a_system_release() {
    anywhere(&[], |rig| {
        let peer = hsa_tests::gpu(1);
        let program = Program::load(&peer, "mistakes.hsaco");
        let queue = hsa::Queue::builder(&peer).build().unwrap();
        let (shared, out) = (rig.vram(), rig.vram());
        for memory in [&shared, &out, &rig.kernargs] {
            memory.allow(&peer).unwrap();
        }
        rig.run(
            rig.add_one(&shared, &shared)
                .fences(Scope::System, Scope::Agent),
        );
        let args = [shared.address(), out.address()];
        submit(&queue, rig.dispatch_of(&program, "add_one", 1, &args));
        rig.assert_caught(&[
            "on GPU 1) reads",
            "on GPU 0) wrote",
            "release of system scope",
        ]);
    });
}

#[test]
fn overwriting_needs_a_release_only_where_a_gpu_has_several_l2s() {
    anywhere(&[], |rig| {
        let (input, out) = (rig.host(PoolKind::Fine, 1), rig.vram());
        rig.submit(rig.add_one(&input, &out).fences(Scope::System, Scope::None));
        if hsa_tests::chip() == "gfx942" {
            rig.submit(rig.add_one(&input, &out));
            rig.assert_caught(&["'visibility'", "writes", "no release between"]);
        } else {
            rig.run(rig.add_one(&input, &out));
            rig.assert_holds(&out, 2);
        }
    });
}

#[test]
fn kernels_of_one_gpu_need_agent_fences() {
    anywhere(&[], |rig| {
        let memory = rig.vram();
        rig.submit(rig.add_one(&memory, &memory));
        rig.submit(
            rig.add_one(&memory, &memory)
                .fences(Scope::None, Scope::System),
        );
        rig.assert_caught(&[
            "'visibility'",
            "(packet 1 of",
            "(packet 0 of",
            "no acquire between",
        ]);
    });
}

#[test]
fn agent_fences_suffice_with_a_system_fence_at_each_end() {
    anywhere(&[], |rig| {
        let (memory, done) = (rig.vram(), rig.signal());
        rig.copy(&rig.host(PoolKind::Fine, 10), &memory);
        rig.submit(Barrier::new().fences(Scope::System, Scope::None));
        for _ in 0..100 {
            rig.submit(
                rig.add_one(&memory, &memory)
                    .fences(Scope::Agent, Scope::Agent),
            );
        }
        rig.submit(
            Barrier::new()
                .fences(Scope::None, Scope::System)
                .completion(&done),
        );
        rig.wait(&done);
        rig.assert_holds(&memory, 110);
    });
}

#[test]
fn the_host_needs_a_system_release() {
    embedded(&[], |rig| {
        let mut bytes = vec![0u8; BYTES];
        // SAFETY: the vector outlives the lock.
        let locked = unsafe { LockedMemory::new(bytes.as_mut_ptr(), BYTES, &[&rig.gpu]) }.unwrap();
        let dispatch = rig.dispatch("set_byte", &[locked.address(), 3]);
        rig.run(dispatch.fences(Scope::System, Scope::Agent));
        let address = hex(locked.address() + 3);
        assert!(locked.close().is_err());
        rig.assert_caught(&["the host took back", "kernel set_byte", &address]);
    });
}

#[test]
fn only_fine_memory_can_be_polled() {
    for kind in [PoolKind::Fine, PoolKind::Coarse] {
        embedded(&[], |rig| {
            let (go, spinning) = (rig.host(kind, 0), rig.host(PoolKind::Fine, 0));
            let done = rig.signal();
            let dispatch = rig.dispatch("await_flag", &[go.address(), spinning.address()]);
            rig.submit(dispatch.completion(&done));
            wait_until(|| flag(&spinning).load(SeqCst) == 1);
            flag(&go).store(1, SeqCst);
            match kind {
                PoolKind::Fine => rig.wait(&done),
                _ => rig.assert_caught(&["kernel await_flag", "polls", &hex(go.address())]),
            }
        });
    }
}

#[test]
fn a_running_kernel_may_read_what_the_host_says_was_released() {
    for release in [Scope::Agent, Scope::None] {
        anywhere(&[], |rig| {
            let [go, spinning, input] = [0, 0, 4].map(|word| rig.host(PoolKind::Fine, word));
            let (shared, out, done) = (rig.vram(), rig.vram(), rig.signal());
            let args = [&go, &spinning, &shared, &out].map(Allocation::address);
            let other = rig.another_queue();
            submit(
                &other,
                rig.dispatch("copy_on_flag", &args).completion(&done),
            );
            wait_until(|| flag(&spinning).load(SeqCst) == 1);
            rig.run(rig.add_one(&input, &shared).fences(Scope::System, release));
            flag(&go).store(1, SeqCst);
            if release == Scope::None {
                rig.assert_caught(&["kernel copy_on_flag", "no release between"]);
            } else {
                rig.wait(&done);
                rig.assert_holds(&out, 5);
            }
        });
    }
}

#[test]
fn a_check_can_be_turned_off() {
    for setting in [
        ("HSA_RS_SIM_ALLOW", " Race, visibility "),
        ("HSA_RS_SIM_STRICT", "off"),
    ] {
        anywhere(&[setting], |rig| {
            let (host, out) = (rig.host(PoolKind::Fine, 1), rig.vram());
            rig.run(rig.add_one(&host, &out).fences(Scope::Agent, Scope::Agent));
            rig.assert_holds(&out, 2);
        });
    }
}

#[test]
fn a_kernel_needs_a_system_acquire_after_a_store_by_the_host() {
    for kind in [PoolKind::Coarse, PoolKind::Fine] {
        anywhere(&[], |rig| {
            let (mut host, out) = (rig.host(kind, 1), rig.vram());
            let read =
                |host: &Allocation, scope| rig.add_one(host, &out).fences(scope, Scope::System);
            rig.run(read(&host, Scope::System));
            rig.run(read(&host, Scope::Agent));
            host.write(8, &[5_u32]).unwrap();
            rig.run(read(&host, Scope::System));
            assert_eq!(rig.violations(), [""; 0]);

            host.write(12, &[6_u32]).unwrap();
            rig.submit(read(&host, Scope::Agent));
            let address = hex(host.address() + 12);
            rig.assert_caught(&["'visibility'", &address, "the host has changed"]);
        });
    }
}

#[test]
fn memory_for_kernel_arguments_is_never_stale() {
    anywhere(&[], |rig| {
        let (mut host, out) = (rig.host(PoolKind::Kernarg, 0), rig.vram());
        for word in 1..3 {
            host.write(0, &[word; ITEMS as usize]).unwrap();
            rig.run(rig.add_one(&host, &out).fences(Scope::Agent, Scope::System));
        }
        rig.assert_holds(&out, 3);
    });
}
