//! Faults come back as values, reach the work that depends on them, and no other.

use std::time::Duration;

use hsa_runtime::ErrorKind::{IllegalInstruction, MemoryFault, Timeout, Trap};
use hsa_runtime::{Arg, DevicePtr, InOut, Param, Stream};
use hsa_tests::{PATIENCE, assert_error, isolated, rocr_version, wait_until};

use super::rig::{Rig, device, one, stepped};

fn store_at<P: Param>(rig: &Rig, stream: &Stream, base: impl Arg<P>, index: i64) {
    let kernel = rig.module.kernel::<(P, i64)>("store_at").unwrap();
    // SAFETY: callers aim where no GPU has a mapping, so the store faults and changes nothing.
    unsafe { stream.launch(&kernel, one(), (base, index)) }.unwrap();
}

fn assert_works(rig: &Rig, stream: &Stream) {
    let mut x = stream.upload(&[2; 70]).unwrap();
    rig.step(stream, &mut x, 1).unwrap();
    assert_eq!(stream.download(&x).unwrap(), [7; 70]);
    stream.synchronize().unwrap();
}

#[test]
fn a_memory_fault_wakes_every_waiter_and_ends_all_work() {
    isolated(&[], || {
        let rig = Rig::new(1);
        let (stream, elsewhere) = (rig.stream(), device(0).stream().unwrap());
        let (mut x, finished) = (
            stream.zeros::<u32>(1).unwrap(),
            rig.gpu.pin(vec![5u8]).unwrap(),
        );
        let gate = rig.gate(&stream);
        store_at::<DevicePtr>(&rig, &stream, DevicePtr::new(0x7000), 0);
        rig.step(&stream, &mut x, 1).unwrap();
        let event = stream.record().unwrap();
        elsewhere.wait(&event).unwrap();
        let errors = std::thread::scope(|scope| {
            let waiters = [
                scope.spawn(|| stream.synchronize()),
                scope.spawn(|| elsewhere.synchronize()),
                scope.spawn(|| x.synchronize()),
                scope.spawn(|| pollster::block_on((&event).into_future())),
            ];
            drop(gate);
            waiters.map(|waiter| waiter.join().unwrap())
        });
        for error in errors {
            let error = assert_error(
                error,
                MemoryFault,
                &["0x7000", "store_at", &rig.gpu.to_string()],
            );
            assert_eq!(error.address(), Some(0x7000));
        }
        assert_error(elsewhere.alloc::<u8>(1), MemoryFault, &[]);
        assert_error(rig.gpu.stream(), MemoryFault, &[]);
        assert_error(hsa_runtime::shutdown(), MemoryFault, &[]);
        assert_eq!(*finished.read().unwrap(), [5]);
    });
}

#[test]
fn a_memory_fault_is_heard_while_copies_to_a_peer_wait_for_it() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, peer) = (rig.stream(), device(1).stream().unwrap());
        let (here, mut there) = (
            stream.zeros::<u8>(65536).unwrap(),
            peer.alloc(65536).unwrap(),
        );
        let gate = rig.gate(&stream);
        store_at::<DevicePtr>(&rig, &stream, DevicePtr::new(0x7000), 0);
        // More than there are engines.
        for _ in 0..10 {
            stream.copy(&here, &mut there).unwrap();
        }
        drop(gate);
        assert_error(
            stream.synchronize_timeout(PATIENCE),
            MemoryFault,
            &["0x7000"],
        );
    });
}

#[test]
fn a_fault_after_its_stream_was_dropped_names_the_freed_allocation() {
    isolated(&[("HSA_RS_CACHE_LIMIT", "0")], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        assert_works(&rig, &stream);
        let freed = stream.alloc::<u8>(8 << 20).unwrap().as_ptr();
        store_at::<DevicePtr>(&rig, &stream, freed, 1 << 20);
        drop(stream);
        let base = format!("{:#x}", freed.address());
        assert_error(
            rig.gpu.synchronize(),
            MemoryFault,
            &["freed", &base, "store_at"],
        );
    });
}

#[test]
fn the_simulator_catches_an_overrun_to_the_byte_with_or_without_the_cache() {
    for limit in ["0", ""] {
        isolated(&[("HSA_RS_CACHE_LIMIT", limit)], || {
            let rig = Rig::new(0);
            let stream = rig.stream();
            let mut bytes = stream.zeros::<u8>(403).unwrap();
            store_at::<InOut<u8>>(&rig, &stream, &mut bytes, 100);
            // Under ROCr, as on hardware, the rest of the page is mapped.
            if rocr_version().is_none() {
                assert_error(stream.synchronize(), MemoryFault, &["store_at", "403"]);
            } else {
                stream.synchronize().unwrap();
            }
        });
    }
}

#[test]
fn a_trap_fails_its_stream_once_and_the_program_goes_on() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, bystander) = (rig.stream(), rig.stream());
        let (input, mut waiting) = (
            stream.upload(&[4]).unwrap(),
            bystander.upload(&[1]).unwrap(),
        );
        let held_up = rig.gate(&bystander);
        rig.step(&bystander, &mut waiting, 1).unwrap();
        // More failures than a device has hardware queues.
        for _ in 0..30 {
            let mut x = stream.zeros(2).unwrap();
            stream.synchronize().unwrap();
            let gate = rig.gate(&stream);
            rig.trap(&stream, &mut x);
            rig.mix(&stream, &input, &mut x, 0).unwrap();
            let event = stream.record().unwrap();
            drop(gate);
            assert_error(
                event.synchronize(),
                Trap,
                &["give_up", &rig.gpu.to_string()],
            );
            assert_error(stream.record(), Trap, &["synchronize"]);
            assert_error(stream.synchronize(), Trap, &["give_up"]);
            stream.synchronize().unwrap();
            assert_error(event.is_done(), Trap, &[]);
            assert_error(bystander.wait(&event), Trap, &[]);

            assert_eq!(stream.download(&input).unwrap(), [4]);
            stream.fill(x.slice_mut(..1).unwrap(), 6).unwrap();
            assert_eq!(stream.download(x.slice(..1).unwrap()).unwrap(), [6]);
            assert_error(stream.download(&x), Trap, &["overwritten"]);
            assert_works(&rig, &stream);
        }
        drop(held_up);
        assert_eq!(bystander.download(&waiting).unwrap(), [stepped(1, 1)]);
        assert!(rig.gpu.memory_stats().unwrap().misses < 10);
        drop((stream, bystander, input, waiting, rig));
        hsa_runtime::shutdown().unwrap();
    });
}

#[test]
fn an_illegal_instruction_is_named() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch(&rig.module.kernel::<()>("bad_opcode").unwrap(), one(), ()) }
            .unwrap();
        assert_error(stream.synchronize(), IllegalInstruction, &["bad_opcode"]);
        assert_works(&rig, &rig.stream());
    });
}

#[test]
fn a_failure_reaches_dependent_kernels_and_copies_on_other_devices() {
    isolated(&[], || {
        let (near, far) = (Rig::new(0), Rig::new(1));
        let (failing, copying, computing) = (near.stream(), near.stream(), far.stream());
        let (mut x, mut moved) = (failing.zeros(1).unwrap(), computing.alloc(1).unwrap());
        let mut witness = far.gpu.fine_grained::<u32>(1).unwrap();
        let gate = near.gate(&failing);
        near.trap(&failing, &mut x);
        copying.copy(&x, &mut moved).unwrap();
        far.mix(&computing, &moved, &mut witness, 0xff).unwrap();
        drop(gate);

        assert_error(computing.synchronize(), Trap, &["give_up"]);
        assert_error(witness.read(), Trap, &[]);
        assert_error(copying.synchronize(), Trap, &["give_up"]);
        assert_error(near.gpu.synchronize(), Trap, &["give_up"]);
        // The copy engines are free again, and the dependent kernel never ran on the bad data.
        assert_works(&near, &copying);
        assert_works(&far, &computing);
        assert_eq!(
            witness.atomics().unwrap()[0].load(std::sync::atomic::Ordering::Acquire),
            0
        );
    });
}

#[test]
fn a_failed_copy_does_not_overtake_a_healthy_reader() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (reader, failing, writer) = (rig.stream(), rig.stream(), rig.stream());
        let (mut shared, mut read) = (reader.upload(&[3]).unwrap(), reader.zeros(1).unwrap());
        let mut bad = failing.zeros(1).unwrap();
        rig.gpu.synchronize().unwrap();
        let slow = rig.gate(&reader);
        rig.mix(&reader, &shared, &mut read, 0).unwrap();
        let gate = rig.gate(&failing);
        rig.trap(&failing, &mut bad);
        writer.wait(&failing.record().unwrap()).unwrap();
        writer.copy(&bad, &mut shared).unwrap();
        drop(gate);
        assert_error(failing.synchronize(), Trap, &[]);
        let waited = writer.synchronize_timeout(Duration::from_millis(100));
        assert_error(waited, Timeout, &[]);
        drop(slow);
        assert_error(writer.synchronize(), Trap, &[]);
        assert_eq!(reader.download(&read).unwrap(), [3]);
        assert_works(&rig, &writer);
    });
}

#[test]
fn on_a_shared_queue_only_unfinished_work_fails() {
    isolated(
        &[("HSA_RS_QUEUES", "1"), ("HSA_RS_QUEUE_SIZE", "64")],
        || {
            let rig = Rig::new(0);
            let (done, failing, queued) = (rig.stream(), rig.stream(), rig.stream());
            let [mut a, mut b, mut c] = [(); 3].map(|()| done.upload(&[1]).unwrap());
            done.synchronize().unwrap();
            rig.step(&done, &mut a, 1).unwrap();
            let unobserved = done.record().unwrap();
            let mut gate = Some(rig.gate(&failing).reached());
            rig.trap(&failing, &mut b);
            // This producer blocks on the full ring, and must be woken too.
            let launched = std::sync::atomic::AtomicUsize::new(0);
            std::thread::scope(|scope| {
                let producer = scope.spawn(|| -> hsa::Result<()> {
                    loop {
                        rig.step(&queued, &mut c, 1)?;
                        launched.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                    }
                });
                wait_until(|| launched.load(std::sync::atomic::Ordering::Relaxed) > 50);
                gate.take();
                assert_error(producer.join().unwrap(), Trap, &["give_up"]);
            });
            unobserved.synchronize().unwrap();
            assert_eq!(done.download(&a).unwrap(), [4]);
            assert_error(queued.synchronize(), Trap, &[]);
            assert_works(&rig, &queued);
        },
    );
}

#[test]
fn a_wait_gives_up_on_an_endless_kernel_and_the_process_ends() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        std::mem::forget(rig.gate(&stream).reached());
        let waited = stream.synchronize_timeout(Duration::from_millis(20));
        assert_error(waited, Timeout, &["gate", &rig.gpu.to_string()]);
        drop(stream);
        let next = rig.stream();
        assert_works(&rig, &next);
        next.synchronize_timeout(PATIENCE).unwrap();
    });
}
