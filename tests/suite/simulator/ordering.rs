//! Order that nothing promises, and waits that can never end.

use std::sync::atomic::Ordering::SeqCst;

use hsa::{Barrier, PoolKind};
use hsa_tests::wait_until;

use super::rig::*;

#[test]
fn packets_without_the_barrier_bit_race() {
    anywhere(&[], |rig| {
        let [a, b, c] = [(); 3].map(|()| rig.vram());
        rig.submit(rig.add_one(&a, &b));
        rig.submit(rig.add_one(&b, &c).ordered(false));
        let address = hex(b.address());
        rig.assert_caught(&["'race'", "add_one (packet 0", "add_one (packet 1", &address]);
    });
}

#[test]
fn packets_without_the_barrier_bit_may_share_what_they_only_read() {
    anywhere(&[], |rig| {
        let [a, b, c] = [(); 3].map(|()| rig.vram());
        rig.copy(&rig.host(PoolKind::Fine, 4), &a);
        rig.submit(rig.add_one(&a, &b));
        rig.submit(rig.add_one(&a, &c).ordered(false));
        rig.run(rig.add_one(&b, &a));
        rig.assert_holds(&a, 6);
        rig.assert_holds(&c, 5);
    });
}

#[test]
fn neighbouring_bytes_do_not_race() {
    anywhere(&[], |rig| {
        let memory = rig.vram();
        for index in 0..BYTES as u64 {
            let dispatch = rig.dispatch("set_byte", &[memory.address(), index]);
            match index % 64 {
                63 => rig.run(dispatch),
                _ => rig.submit(dispatch.ordered(false)),
            }
        }
        rig.assert_holds(&memory, 0x0101_0101);
    });
}

#[test]
fn queues_race_unless_a_barrier_joins_them() {
    for joined in [true, false] {
        anywhere(&[], |rig| {
            let (other, memory) = (rig.another_queue(), rig.vram());
            let (first, second) = (rig.signal(), rig.signal());
            rig.copy(&rig.host(PoolKind::Fine, 0), &memory);
            let hold = rig.hold();
            if joined {
                submit(&other, rig.add_one(&memory, &memory).completion(&first));
                rig.submit(Barrier::all([&first]).unwrap());
            } else {
                submit(&other, rig.add_one(&memory, &memory));
            }
            rig.submit(rig.add_one(&memory, &memory).completion(&second));
            // A driver that noticed the first doorbell late would take the host to have waited.
            wait_until(|| other.read_index() == 1);
            drop(hold);
            if joined {
                rig.wait(&second);
                rig.assert_holds(&memory, 2);
            } else {
                rig.assert_caught(&["'race'", "kernel add_one", &hex(memory.address())]);
            }
        });
    }
}

#[test]
fn a_completion_that_nobody_has_seen_orders_nothing() {
    embedded(&[], |rig| {
        let (host, memory) = (rig.host(PoolKind::Fine, 0), rig.vram());
        let (first, second) = (rig.signal(), rig.signal());
        rig.start_copy(&host, &memory, &[], &first);
        wait_until(|| hsa_sim_runtime::testing::counts().interrupts == 1);
        rig.start_copy(&host, &memory, &[], &second);
        rig.assert_caught(&["'race'", "the copy of 256 bytes", &hex(memory.address())]);
    });
}

#[test]
fn the_seed_decides_which_packet_finishes_first() {
    let overtakes = |rig: &Rig| {
        let (marks, out) = (rig.host(PoolKind::Fine, 0), rig.host(PoolKind::Fine, 0));
        let (first, second) = (rig.signal(), rig.signal());
        let hold = rig.hold();
        let next = rig.queue.read_index() + 2;
        rig.submit(
            rig.dispatch("set_byte", &[marks.address(), 0])
                .completion(&first),
        );
        rig.submit(rig.add_one(&marks, &out).ordered(false).completion(&second));
        wait_until(|| hsa_sim_runtime::testing::counts().dispatches == next);
        drop(hold);
        rig.wait(&first);
        rig.wait(&second);
        flag(&out).load(SeqCst) == 1
    };
    // The orders differ between seeds and repeat for one, so a child checks only that both occur.
    for seed in ["1", "2"] {
        embedded(&[("HSA_RS_SIM_SEED", seed)], |rig| {
            let overtaken = (0..64).filter(|_| overtakes(rig)).count();
            assert!((1..64).contains(&overtaken), "{overtaken} of 64");
        });
    }
}

#[test]
fn a_barrier_cannot_wait_for_a_later_packet() {
    anywhere(&[], |rig| {
        let (other, a, b) = (rig.another_queue(), rig.signal(), rig.signal());
        rig.submit(Barrier::all([&b]).unwrap());
        submit(&other, Barrier::all([&a]).unwrap().completion(&b));
        rig.submit(Barrier::new().completion(&a));
        rig.assert_caught(&["'deadlock'", "a barrier (packet 0", "queued behind"]);
    });
}

#[test]
fn a_copy_cannot_wait_for_a_later_copy() {
    embedded(&[], |rig| {
        let (host, a, b) = (rig.host(PoolKind::Fine, 0), rig.vram(), rig.vram());
        let (first, second) = (rig.signal(), rig.signal());
        rig.start_copy(&host, &a, &[&second], &first);
        rig.start_copy(&host, &b, &[], &second);
        rig.assert_caught(&["'deadlock'", &hex(a.address()), &hex(b.address())]);
    });
}

#[test]
fn a_blocked_copy_holds_up_its_engine_and_no_other() {
    anywhere(&[], |rig| {
        let (host, a, b) = (rig.host(PoolKind::Fine, 3), rig.vram(), rig.vram());
        let (gate, first, second) = (rig.signal(), rig.signal(), rig.signal());
        let other = rig.vram();
        rig.copy(&host, &other);
        rig.start_copy(&host, &a, &[&gate], &first);
        rig.start_copy(&host, &b, &[], &second);
        rig.assert_holds(&other, 3);
        assert_eq!(second.load(), 1);
        gate.store(0);
        rig.wait(&first);
        rig.wait(&second);
        rig.assert_holds(&b, 3);
    });
}
