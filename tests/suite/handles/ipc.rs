//! Memory and signals between processes.

use std::time::Duration;
use std::{env, fs, thread};

use hsa::inject::{Injector, Resource, Rule};
use hsa::{Barrier, ErrorKind, ExportedMemory, ExportedSignal, ImportedMemory, ImportedSignal};
use hsa::{IpcHandle, PoolKind, Runtime};
use hsa_tests::{
    PATIENCE, Rerun, assert_error, gpu, isolated, rocr_serves_ipc, runtime, wait_until,
};

use crate::simulator::rig::*;

/// ROCr has two ways to share: by amdkfd's handles, and by dma-bufs sent over a socket.
const MODES: [[(&str, &str); 1]; 2] = [
    [("HSA_ENABLE_IPC_MODE_LEGACY", "1")],
    [("HSA_ENABLE_IPC_MODE_LEGACY", "0")],
];
const PEER: &str = "peer";
const HANDLES: &str = "HSA_RS_TEST_HANDLES";

fn is_peer() -> bool {
    Rerun::role().as_deref() == Some(PEER)
}

fn write_handles(path: &str, handles: &[IpcHandle]) {
    let bytes = Vec::from_iter(handles.iter().flat_map(|handle| handle.to_bytes()));
    fs::write(path, bytes).unwrap();
}

fn read_handles<const N: usize>(path: &str) -> [IpcHandle; N] {
    wait_until(|| fs::read(path).unwrap().len() == N * IpcHandle::BYTES);
    let bytes = fs::read(path).unwrap();
    std::array::from_fn(|index| {
        IpcHandle::from_bytes(&bytes[index * IpcHandle::BYTES..][..IpcHandle::BYTES]).unwrap()
    })
}

/// Runs `body` beside a peer process, and gives it the path of a file that the peer knows too.
fn beside_a_peer(body: impl FnOnce(&str)) -> hsa_tests::Outcome {
    let (file, rerun) = (tempfile::NamedTempFile::new().unwrap(), Rerun::this_test());
    let path = file.path().to_str().unwrap();
    thread::scope(|scope| {
        let peer = scope.spawn(|| rerun.limit(PATIENCE).run(PEER, &[(HANDLES, path)]));
        body(path);
        peer.join().unwrap()
    })
}

fn open_memory(handle: &IpcHandle) -> hsa::Result<ImportedMemory> {
    // SAFETY: these tests forge no handle.
    unsafe { ImportedMemory::open(handle, &[&gpu(0)]) }
}

fn open_signal(handle: &IpcHandle) -> hsa::Result<ImportedSignal> {
    // SAFETY: these tests forge no handle.
    unsafe { ImportedSignal::open(&runtime(), handle) }
}

#[test]
fn kernels_of_two_processes_take_turns_with_no_wait_on_the_host() {
    if is_peer() {
        let (rig, [memory, theirs, ours]) = (Rig::new(), read_handles(&env::var(HANDLES).unwrap()));
        let memory = open_memory(&memory).unwrap();
        let (theirs, ours) = (open_signal(&theirs).unwrap(), open_signal(&ours).unwrap());
        rig.submit(Barrier::all([theirs.signal()]).unwrap());
        let dispatch = rig.dispatch("add_one", &[memory.address(); 2]);
        rig.submit(dispatch.completion(ours.signal()));
        ours.wait_below(1, Some(PATIENCE)).unwrap();
        assert_eq!(rig.violations(), [""; 0]);
        return;
    }
    for mode in MODES {
        anywhere(&mode, |rig| {
            // Not the first in ROCr's block, and in use before it is exported.
            let (_neighbour, vram, gate) = (rig.vram(), rig.vram(), rig.signal());
            rig.fill(vram.address(), 10);
            let memory = ExportedMemory::new(vram).unwrap();
            let [ours, theirs] = [(); 2].map(|()| ExportedSignal::new(&rig.runtime, 1).unwrap());
            let add_one = || rig.add_one(memory.allocation(), memory.allocation());
            rig.submit(Barrier::all([&gate]).unwrap());
            rig.submit(add_one().completion(ours.signal()));
            rig.submit(Barrier::all([theirs.signal()]).unwrap());
            let peer = beside_a_peer(|path| {
                write_handles(path, &[memory.handle(), ours.handle(), theirs.handle()]);
                wait_until(|| theirs.is_imported());
                gate.store(0);
            });
            assert!(peer.succeeded(), "{peer}");
            rig.run(add_one());
            rig.assert_holds(memory.allocation(), 13);
            assert!(!memory.is_imported());
        });
    }
}

#[test]
fn an_exporter_that_dies_is_an_error_and_its_memory_stays() {
    if is_peer() {
        let rig = Rig::new();
        let memory = ExportedMemory::new(rig.vram()).unwrap();
        rig.fill(memory.allocation().address(), 5);
        let signal = ExportedSignal::new(&rig.runtime, 2).unwrap();
        write_handles(
            &env::var(HANDLES).unwrap(),
            &[memory.handle(), signal.handle()],
        );
        signal.signal().wait_below(2, Some(PATIENCE)).unwrap();
        // SAFETY: this ends the process.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    for mode in MODES {
        anywhere(&mode, |rig| {
            beside_a_peer(|path| {
                let handles: [_; 2] = read_handles(path);
                let (memory, signal) = (
                    open_memory(&handles[0]).unwrap(),
                    open_signal(&handles[1]).unwrap(),
                );
                signal.check().unwrap();
                signal.signal().store(1);
                assert_error(
                    signal.wait_below(1, None),
                    ErrorKind::Disconnected,
                    &["ended"],
                );
                assert_eq!(rig.read_plus_one(memory.address()), [6; 64]);
                assert_error(
                    open_memory(&handles[0]),
                    ErrorKind::Disconnected,
                    &["ended"],
                );
                assert_error(
                    open_signal(&handles[1]),
                    ErrorKind::Disconnected,
                    &["ended"],
                );
            });
        });
    }
}

#[test]
fn a_dropped_export_is_stale_and_what_is_open_goes_on_working() {
    for mode in MODES {
        anywhere(&mode, |rig| {
            let large = || {
                rig.gpu
                    .pool(PoolKind::Coarse)
                    .unwrap()
                    .allocate(4 << 20)
                    .unwrap()
            };
            let (memory, signal) = (
                ExportedMemory::new(large()).unwrap(),
                ExportedSignal::new(&rig.runtime, 3).unwrap(),
            );
            let handles = [memory.handle(), signal.handle()];
            let (opened, waiter) = (
                open_memory(&handles[0]).unwrap(),
                open_signal(&handles[1]).unwrap(),
            );
            rig.fill(memory.allocation().address(), 8);
            signal.signal().store(2);
            drop((memory, signal));

            // It may have the same address, which is all that some of ROCr's handles hold.
            let _successor = ExportedMemory::new(large()).unwrap();
            assert_error(
                open_memory(&handles[0]),
                ErrorKind::Disconnected,
                &["dropped"],
            );
            assert_error(
                open_signal(&handles[1]),
                ErrorKind::Disconnected,
                &["dropped"],
            );
            assert_eq!(rig.read_plus_one(opened.address()), [9; 64]);
            assert_eq!(waiter.wait_below(3, Some(Duration::ZERO)).unwrap(), 2);
            assert_error(waiter.wait_below(2, None), ErrorKind::Disconnected, &[]);
            assert_eq!(rig.violations(), [""; 0]);
        });
    }
}

#[test]
fn threads_export_open_and_drop_at_once() {
    for mode in MODES {
        isolated(&mode, || {
            let (runtime, pool) = (runtime(), gpu(0).pool(PoolKind::Coarse).unwrap());
            let take_turns = || {
                for value in 0..100 {
                    let signal = ExportedSignal::new(&runtime, value).unwrap();
                    let opened = open_signal(&signal.handle()).unwrap();
                    assert_eq!(opened.signal().load(), value);
                    let memory = ExportedMemory::new(pool.allocate(4096).unwrap()).unwrap();
                    assert_eq!(open_memory(&memory.handle()).unwrap().len(), 4096);
                }
            };
            thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(take_turns)));
        });
    }
}

#[test]
fn a_small_export_is_not_reused_while_it_is_open() {
    for mode in MODES {
        anywhere(&mode, |rig| {
            let (_neighbour, memory) = (rig.vram(), ExportedMemory::new(rig.vram()).unwrap());
            let opened = open_memory(&memory.handle().truncated(100)).unwrap();
            assert_eq!(opened.len(), 100);
            drop(memory);
            let successor = rig.vram();
            rig.fill(successor.address(), 1);
            rig.fill(opened.address(), 2);
            rig.assert_holds(&successor, 1);
        });
    }
}

#[test]
fn damaged_and_misplaced_handles_are_refused() {
    anywhere(&[], |rig| {
        use ErrorKind::*;
        let (memory, signal) = (
            ExportedMemory::new(rig.vram()).unwrap(),
            ExportedSignal::new(&rig.runtime, 1).unwrap(),
        );
        let bytes = memory.handle().to_bytes();
        for bit in 0..8 * bytes.len() {
            let mut damaged = bytes;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_error(
                IpcHandle::from_bytes(&damaged),
                InvalidArgument,
                &["damaged"],
            );
        }
        assert_error(
            IpcHandle::from_bytes(&bytes[1..]),
            InvalidArgument,
            &["63 bytes"],
        );
        assert_error(
            open_memory(&signal.handle()),
            InvalidArgument,
            &["a signal"],
        );
        assert_error(
            open_signal(&memory.handle()),
            InvalidArgument,
            &["of memory"],
        );
        assert_error(
            ExportedMemory::new(rig.host(PoolKind::Fine, 0)),
            Unsupported,
            &["only a GPU"],
        );
    });
}

#[test]
fn a_failure_at_any_step_releases_the_steps_before() {
    isolated(&[], || {
        let injector = Injector::install().unwrap();
        let all_steps = || {
            let memory = ExportedMemory::new(gpu(0).pool(PoolKind::Coarse)?.allocate(100)?)?;
            let signal = ExportedSignal::new(&runtime(), 1)?;
            let _waiter = open_signal(&signal.handle())?;
            open_memory(&memory.handle())?.close()
        };
        for step in [
            "memory_create",
            "signal_create",
            "signal_attach",
            "memory_attach",
        ] {
            injector.add(Rule::call(&format!("hsa_amd_ipc_{step}")).unwrap());
            assert_error(all_steps(), ErrorKind::OutOfResources, &[step]);
            all_steps().unwrap();
            assert_eq!(injector.ledger().unreleased(), [(Resource::Runtime, 0)]);
        }
        assert_eq!(injector.ledger().violations(), [""; 0]);

        // A signal that was open when it was dropped goes at the latest with the runtime.
        let signal = ExportedSignal::new(&runtime(), 1).unwrap();
        let waiter = open_signal(&signal.handle()).unwrap();
        drop((signal, waiter));
        Runtime::shutdown().unwrap();
        let left_running = rocr_serves_ipc().then_some((Resource::Runtime, 0));
        assert_eq!(injector.ledger().unreleased(), left_running.as_slice());
    });
}

#[test]
fn rocr_is_not_shut_down_under_its_server_thread() {
    let exports: [fn(); 2] = [
        || drop(ExportedSignal::new(&runtime(), 1).unwrap()),
        || {
            let memory = gpu(0).pool(PoolKind::Coarse).unwrap().allocate(64).unwrap();
            ExportedMemory::new(memory).unwrap();
        },
    ];
    for (mode, export) in MODES.iter().flat_map(|mode| exports.map(|it| (mode, it))) {
        isolated(mode, || {
            let injector = Injector::install().unwrap();
            for _ in 0..2 {
                export();
                let (has_server, before) = (rocr_serves_ipc(), injector.calls_to("hsa_shut_down"));
                Runtime::shutdown().unwrap();
                assert_eq!(injector.calls_to("hsa_shut_down") == before, has_server);
            }
        });
    }
}
