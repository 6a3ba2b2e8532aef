//! Breaches of the protocol of the ring and the doorbell.

use hsa::{Barrier, ErrorKind, Packet};
use hsa_tests::{PATIENCE, assert_error, wait_until};

use super::rig::*;

fn reserve(rig: &Rig, count: u64) -> u64 {
    // SAFETY: the queue is live.
    unsafe {
        let first = (rig.api.hsa_queue_load_write_index_relaxed)(rig.queue.raw());
        (rig.api.hsa_queue_cas_write_index_relaxed)(rig.queue.raw(), first, first + count)
    }
}

fn slot(rig: &Rig, index: u64) -> u64 {
    // SAFETY: the queue is live.
    unsafe { (*rig.queue.raw()).base_address as u64 + index % 64 * 64 }
}

fn publish(rig: &Rig, index: u64, packet: impl Into<Packet>) {
    let words: [u32; 16] = bytemuck::cast(packet.into().to_bytes());
    for word in (0..16).rev() {
        poke(slot(rig, index) + 4 * word as u64, words[word]);
    }
}

fn ring(rig: &Rig, value: u64) {
    // SAFETY: the queue is live.
    unsafe { (rig.api.hsa_signal_store_screlease)((*rig.queue.raw()).doorbell_signal, value as _) };
}

#[test]
fn the_header_must_be_written_last() {
    embedded(&[], |rig| {
        let (gate, done) = (rig.signal(), rig.signal());
        rig.submit(Barrier::all([&gate]).unwrap());
        let index = reserve(rig, 1);
        publish(rig, index, Barrier::new());
        ring(rig, index);
        poke(slot(rig, index) + 56, done.raw().handle);
        gate.store(0);
        rig.assert_caught(&["'packet'", "packet 1 of", "changed after it was published"]);
    });
}

#[test]
fn the_ring_must_not_be_overrun() {
    anywhere(&[], |rig| {
        let gate = rig.signal();
        rig.submit(Barrier::all([&gate]).unwrap());
        let first = reserve(rig, 64);
        for index in first..first + 63 {
            publish(rig, index, Barrier::new());
        }
        ring(rig, first + 63);
        rig.assert_caught(&["'packet'", "ring of 64 packets is overrun"]);
    });
}

#[test]
fn the_doorbell_takes_the_last_index_and_not_the_next() {
    anywhere(&[], |rig| {
        let index = reserve(rig, 1);
        publish(rig, index, Barrier::new());
        ring(rig, index + 1);
        rig.assert_caught(&["'packet'", "rung with 1, but the write index is 1"]);
    });
}

#[test]
fn the_doorbell_must_not_go_back() {
    embedded(&[], |rig| {
        let first = reserve(rig, 2);
        for index in [first + 1, first] {
            publish(rig, index, Barrier::new());
            ring(rig, index);
        }
        rig.assert_caught(&["'packet'", "rung with 0, after 1"]);
    });
}

#[test]
fn a_reserved_slot_must_be_published() {
    anywhere(&[], |rig| {
        let (first, done) = (reserve(rig, 2), rig.signal());
        // A slow producer is no mistake.
        publish(rig, first + 1, Barrier::new().completion(&done));
        ring(rig, first + 1);
        publish(rig, first, Barrier::new());
        rig.wait(&done);

        let first = reserve(rig, 2);
        publish(rig, first + 1, Barrier::new());
        ring(rig, first + 1);
        rig.assert_caught(&[
            "'packet'",
            "packet 2 was reserved and rung, but never published",
        ]);
    });
}

#[test]
fn a_packet_that_the_hardware_refuses_ends_only_its_queue() {
    anywhere(&[], |rig| {
        let (memory, done) = (rig.vram(), rig.signal());
        let dispatch = rig.add_one(&memory, &memory).completion(&done);
        let mut unknown = Packet::from(dispatch).to_bytes();
        unknown[0] = 77;
        let too_much_lds = dispatch.lds(65537).into();
        for packet in [Packet::from_bytes(unknown), too_much_lds] {
            let queue = rig.another_queue();
            submit(&queue, packet);
            assert_error(
                queue.wait(&done, Some(PATIENCE)),
                ErrorKind::InvalidPacket,
                &[],
            );
            wait_until(|| queue.error().is_some());
            queue.stop().unwrap();
        }
        rig.run(rig.add_one(&memory, &memory));
        assert_eq!((done.load(), rig.violations().len()), (1, 0));
    });
}

#[test]
fn a_kernel_reads_its_packet_from_the_ring() {
    for (later_packets, overwrites) in [(63, false), (64, true)] {
        anywhere(&[], |rig| {
            // Code object v4 takes the size of a group from the packet.
            let program = Program::load(&rig.gpu, "packet_reader.hsaco");
            let (out, done, hold) = (rig.vram(), rig.signal(), rig.hold());
            let dispatch = rig.dispatch_of(&program, "group_size", 1, &[out.address()]);
            rig.submit(dispatch.completion(&done));
            wait_until(|| rig.queue.read_index() == 1);
            let first = reserve(rig, later_packets);
            for index in first..first + later_packets {
                publish(rig, index, Barrier::new());
            }
            ring(rig, later_packets);
            drop(hold);
            if overwrites {
                rig.assert_caught(&["'packet'", "kernel group_size", "has overwritten"]);
            } else {
                rig.wait(&done);
                rig.assert_holds(&out, ITEMS);
            }
        });
    }
}
