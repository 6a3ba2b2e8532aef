//! Buffers and events between processes.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use hsa_runtime::{Buffer, Device, ErrorKind, ExportedEvent, ImportedEvent, Result};
use hsa_tests::{PATIENCE, Rerun, assert_error, assert_no_violations, isolated};
use hsa_tests::{rocr_before, rocr_version, wait_until};

use super::rig::{Rig, device, stepped};

const PEER: &str = "peer";
const FOLDER: &str = "HSA_RS_TEST_MAILBOX";
/// More than an event has signals.
const ROUNDS: u32 = 30;

/// Messages between two processes, as files.
struct Mailbox(PathBuf);

impl Mailbox {
    /// In the peer, the one that it shares with its parent.
    fn of_the_peer() -> Option<Self> {
        (Rerun::role().as_deref() == Some(PEER)).then(|| Self(env::var(FOLDER).unwrap().into()))
    }

    fn send(&self, name: &str, bytes: &[u8]) {
        let draft = self.0.join(format!("{name}.draft"));
        fs::write(&draft, bytes).unwrap();
        fs::rename(draft, self.0.join(name)).unwrap();
    }

    fn receive(&self, name: &str) -> Vec<u8> {
        wait_until(|| Path::exists(&self.0.join(name)));
        fs::read(self.0.join(name)).unwrap()
    }
}

/// Runs `body` in a new process beside a peer, which `peer_succeeds` or is killed. On ROCr it does so
/// for both ways of sharing.
#[track_caller]
fn beside_a_peer(peer_succeeds: bool, body: impl Fn(&Mailbox)) {
    for mode in ["1"].into_iter().chain(rocr_version().map(|_| "0")) {
        isolated(&[("HSA_ENABLE_IPC_MODE_LEGACY", mode)], || {
            let (folder, rerun) = (tempfile::tempdir().unwrap(), Rerun::this_test());
            let env = [(FOLDER, folder.path().to_str().unwrap())];
            let outcome = thread::scope(|scope| {
                let peer = scope.spawn(|| rerun.limit(PATIENCE).run(PEER, &env));
                body(&Mailbox(folder.path().into()));
                peer.join().unwrap()
            });
            assert_eq!(outcome.succeeded(), peer_succeeds, "{outcome}");
            assert_no_violations();
        });
    }
}

fn open_buffer(gpu: &Device, bytes: &[u8]) -> Result<Buffer<u32>> {
    // SAFETY: these tests forge no handle.
    unsafe { Buffer::open(gpu, bytes) }
}

fn open_event(gpu: &Device, bytes: &[u8]) -> Result<ImportedEvent> {
    // SAFETY: these tests forge no handle.
    unsafe { ImportedEvent::open(gpu, bytes) }
}

/// Both ends of an event, in this process.
fn event(gpu: &Device) -> (ExportedEvent, ImportedEvent) {
    let exported = ExportedEvent::new(gpu).unwrap();
    let imported = open_event(gpu, &exported.to_bytes()).unwrap();
    (exported, imported)
}

fn die() {
    // SAFETY: this ends the process.
    unsafe { libc::raise(libc::SIGKILL) };
}

#[test]
fn two_processes_take_turns_on_their_gpus() {
    if let Some(mailbox) = Mailbox::of_the_peer() {
        let rig = Rig::new(1);
        let (stream, mut ours) = (rig.stream(), ExportedEvent::new(&rig.gpu).unwrap());
        let mut values = open_buffer(&rig.gpu, &mailbox.receive("values")).unwrap();
        let mut theirs = open_event(&rig.gpu, &mailbox.receive("first")).unwrap();
        mailbox.send("second", &ours.to_bytes());
        assert_eq!(values.len(), 100);
        for round in 0..ROUNDS {
            stream.wait_imported(&mut theirs).unwrap();
            rig.step(&stream, &mut values, 1000 + round).unwrap();
            stream.record_exported(&mut ours).unwrap();
            if round == 3 {
                mailbox.send("enqueued", &[]);
            }
        }
        drop((values, ours, theirs));
        stream.synchronize().unwrap();
        assert_no_violations();
        drop((stream, rig));
        return;
    }
    beside_a_peer(true, |mailbox| {
        let rig = Rig::new(0);
        let (stream, mut ours) = (rig.stream(), ExportedEvent::new(&rig.gpu).unwrap());
        let mut values = stream.zeros::<u32>(100).unwrap();
        mailbox.send("values", &values.export().unwrap());
        mailbox.send("first", &ours.to_bytes());
        let mut theirs = open_event(&rig.gpu, &mailbox.receive("second")).unwrap();
        let (mut gate, mut expected) = (Some(rig.gate(&stream)), 0);
        for round in 0..ROUNDS {
            rig.step(&stream, &mut values, round).unwrap();
            stream.record_exported(&mut ours).unwrap();
            stream.wait_imported(&mut theirs).unwrap();
            expected = stepped(stepped(expected, round), 1000 + round);
            if round == 3 {
                // Both hosts have come this far before any of the work has run.
                mailbox.receive("enqueued");
                drop(gate.take());
            }
        }
        assert_eq!(stream.download(&values).unwrap(), [expected; 100]);
    });
}

#[test]
fn an_exporter_that_dies_fails_the_wait_and_leaves_its_memory() {
    if let Some(mailbox) = Mailbox::of_the_peer() {
        let gpu = device(0);
        let (stream, mut event) = (gpu.stream().unwrap(), ExportedEvent::new(&gpu).unwrap());
        let values = stream.upload(&[5_u32; 4]).unwrap();
        stream.record_exported(&mut event).unwrap();
        stream.synchronize().unwrap();
        mailbox.send("values", &values.export().unwrap());
        mailbox.send("event", &event.to_bytes());
        mailbox.receive("waiting");
        die();
    }
    beside_a_peer(false, |mailbox| {
        let gpu = device(0);
        let [values, event] = ["values", "event"].map(|name| mailbox.receive(name));
        let buffer = open_buffer(&gpu, &values).unwrap();
        let (stream, mut opened) = (gpu.stream().unwrap(), open_event(&gpu, &event).unwrap());
        stream.wait_imported(&mut opened).unwrap();
        let first = stream.record().unwrap();
        stream.wait_imported(&mut opened).unwrap();
        first.synchronize().unwrap();
        mailbox.send("waiting", &[]);

        let gone = |result: Result<()>| assert_error(result, ErrorKind::Disconnected, &["ended"]);
        gone(stream.synchronize_timeout(PATIENCE));
        gone(stream.wait_imported(&mut opened));
        gone(open_buffer(&gpu, &values).map(drop));
        gone(open_event(&gpu, &event).map(drop));
        assert_eq!(stream.download(&buffer).unwrap(), [5; 4]);
    });
}

#[test]
fn an_importer_that_dies_fails_a_record_that_waits_for_it() {
    if let Some(mailbox) = Mailbox::of_the_peer() {
        let _opened = open_event(&device(0), &mailbox.receive("event")).unwrap();
        mailbox.receive("recorded");
        die();
    }
    beside_a_peer(false, |mailbox| {
        let gpu = device(0);
        let (stream, mut event) = (gpu.stream().unwrap(), ExportedEvent::new(&gpu).unwrap());
        mailbox.send("event", &event.to_bytes());
        (0..8).for_each(|_| stream.record_exported(&mut event).unwrap());
        mailbox.send("recorded", &[]);
        assert_error(
            stream.record_exported(&mut event),
            ErrorKind::Disconnected,
            &[],
        );
        stream.synchronize().unwrap();
    });
}

#[test]
fn failed_work_fails_the_other_sides_wait() {
    isolated(&[], || {
        let (rig, consumer) = (Rig::new(0), device(1).stream().unwrap());
        let (producer, (mut exported, mut imported)) = (rig.stream(), event(&rig.gpu));
        let gate = rig.gate(&producer);
        rig.trap(&producer, &mut producer.alloc(1).unwrap());
        producer.record_exported(&mut exported).unwrap();
        consumer.wait_imported(&mut imported).unwrap();
        drop(gate);
        let waited = consumer.synchronize_timeout(PATIENCE);
        assert_error(waited, ErrorKind::Disconnected, &["its work has failed"]);
        assert_error(producer.synchronize(), ErrorKind::Trap, &[]);
        let again = producer.record_exported(&mut exported);
        assert_error(again, ErrorKind::Trap, &["make a new one"]);
        assert_no_violations();
        drop((exported, imported, producer, consumer, rig));
        hsa_runtime::shutdown().unwrap();
    });
}

#[test]
fn a_wait_counts_if_it_was_accepted_whatever_becomes_of_its_stream() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (producer, consumer) = (device(1).stream().unwrap(), rig.stream());
        let (mut exported, mut imported) = event(&rig.gpu);
        let gate = rig.gate(&consumer);
        rig.trap(&consumer, &mut consumer.alloc(1).unwrap());
        consumer.wait_imported(&mut imported).unwrap();
        drop(gate);
        wait_until(|| consumer.is_done().is_err());
        assert_error(consumer.wait_imported(&mut imported), ErrorKind::Trap, &[]);
        assert_error(consumer.synchronize(), ErrorKind::Trap, &[]);
        producer.record_exported(&mut exported).unwrap();

        for _ in 0..10 {
            producer.synchronize().unwrap();
            consumer.wait_imported(&mut imported).unwrap();
            let early = consumer.synchronize_timeout(std::time::Duration::from_millis(5));
            assert_error(early, ErrorKind::Timeout, &[]);
            producer.record_exported(&mut exported).unwrap();
            consumer.synchronize_timeout(PATIENCE).unwrap();
        }

        // A record outlives its event, and a wait for one that was never made fails.
        producer.record_exported(&mut exported).unwrap();
        drop(exported);
        consumer.wait_imported(&mut imported).unwrap();
        consumer.synchronize().unwrap();
        assert_error(
            consumer.wait_imported(&mut imported),
            ErrorKind::Disconnected,
            &["dropped"],
        );
        assert_no_violations();
    });
}

#[test]
fn exported_memory_is_never_reused_while_it_is_open() {
    isolated(&[], || {
        let gpu = device(0);
        let stream = gpu.stream().unwrap();
        for len in [10, 1 << 20] {
            let exported = stream.alloc::<u32>(len).unwrap();
            let bytes = exported.export().unwrap();
            assert_eq!(exported.export().unwrap(), bytes);
            let mut opened = open_buffer(&gpu, &bytes).unwrap();
            stream.synchronize().unwrap();
            drop(exported);
            let stats = gpu.memory_stats().unwrap();
            assert_eq!((stats.in_use, stats.awaiting_release), (0, 0));
            assert_error(
                open_buffer(&gpu, &bytes),
                ErrorKind::Disconnected,
                &["dropped"],
            );

            let mut successor = stream.alloc::<u32>(len).unwrap();
            stream.fill(successor.slice_mut(..10).unwrap(), 1).unwrap();
            stream.fill(opened.slice_mut(..10).unwrap(), 2).unwrap();
            assert_eq!(
                stream.download(successor.slice(..10).unwrap()).unwrap(),
                [1; 10]
            );
            // Another GPU of the importer gets it through the host.
            let far = device(1).stream().unwrap();
            let mut copy = far.alloc(10).unwrap();
            far.copy(opened.slice(..10).unwrap(), &mut copy).unwrap();
            assert_eq!(far.download(&copy).unwrap(), [2; 10]);
            drop(copy);
        }
        drop((stream, gpu));
        hsa_runtime::shutdown().unwrap();
    });
}

#[test]
fn bad_requests_are_refused() {
    isolated(&[], || {
        use ErrorKind::*;
        let gpu = device(0);
        let stream = gpu.stream().unwrap();
        let odd = stream.alloc::<u8>(7).unwrap();
        let (mut bytes, exported) = (odd.export().unwrap(), ExportedEvent::new(&gpu).unwrap());
        assert_error(open_buffer(&gpu, &bytes), InvalidArgument, &["7 bytes"]);
        assert_error(open_event(&gpu, &bytes), InvalidArgument, &["64 bytes"]);
        bytes[20] ^= 4;
        assert_error(open_buffer(&gpu, &bytes), InvalidArgument, &["damaged"]);
        assert_error(
            stream.alloc::<u8>(0).unwrap().export(),
            InvalidArgument,
            &["empty"],
        );
        let module = gpu.load(&hsa_tests::kernel_file("globals.hsaco")).unwrap();
        assert_error(
            module.global::<u8>("primes").unwrap().export(),
            Unsupported,
            &["copy it"],
        );

        let mut bytes = exported.to_bytes();
        bytes[100] ^= 1;
        assert_error(open_event(&gpu, &bytes), InvalidArgument, &["damaged"]);
        let _first = open_event(&gpu, &exported.to_bytes()).unwrap();
        assert_error(
            open_event(&gpu, &exported.to_bytes()),
            InUse,
            &["each process"],
        );
    });
}

#[test]
fn a_dma_buf_shows_the_buffer_and_keeps_it_from_the_cache() {
    isolated(&[], || {
        let gpu = device(0);
        let stream = gpu.stream().unwrap();
        let (_neighbour, buffer) = (stream.alloc::<u8>(1), stream.upload(&[6_u32; 5]).unwrap());
        if rocr_before(5, 6) {
            assert_error(buffer.export_dma_buf(), ErrorKind::Unsupported, &["5.6"]);
            return;
        }
        let dma_buf = buffer.export_dma_buf().unwrap();
        assert_eq!(
            (dma_buf.len(), dma_buf.address()),
            (20, buffer.as_ptr().address())
        );
        drop(buffer);
        stream.zeros::<u32>(5).unwrap().synchronize().unwrap();

        // Virtual memory stands in for a network card.
        let (runtime, size) = (gpu.agent().runtime(), dma_buf.offset() as usize + 4096);
        let memory = hsa::PhysicalMemory::import(runtime, dma_buf.as_fd(), size);
        if rocr_before(6, 1) {
            assert_error(memory, ErrorKind::Unsupported, &["ROCm 6.1"]);
            return;
        }
        let range = hsa::AddressRange::reserve(runtime, size).unwrap();
        let mapping = range.map(0, &memory.unwrap()).unwrap();
        mapping.allow(gpu.agent()).unwrap();
        let rig = Rig::new(0);
        let mix = rig
            .module
            .kernel::<(hsa_runtime::DevicePtr, hsa_runtime::InOut<u32>, u32, u32)>("mix");
        let from = hsa_runtime::DevicePtr::new(mapping.address() + dma_buf.offset());
        let (mut seen, grid) = (stream.zeros(5).unwrap(), hsa_runtime::Grid::covering(5, 64));
        // SAFETY: the kernel touches five elements of each, and the download waits for it.
        unsafe { stream.launch(&mix.unwrap(), grid, (from, &mut seen, 5, 0)) }.unwrap();
        assert_eq!(stream.download(&seen).unwrap(), [6; 5]);

        let cached = gpu.memory_stats().unwrap().cached;
        drop(dma_buf);
        assert_eq!(gpu.memory_stats().unwrap().cached, cached);
    });
}
