//! Initialize first and once, an end for every begin, finalize last and once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use hsa::inject::{Injector, Rule};
use hsa_runtime::ErrorKind::{InvalidArgument, MemoryFault, Other, OutOfMemory};
use hsa_runtime::{Device, Grid, tool};
use hsa_tests::{Rerun, assert_error, isolated, kernel_file};

use super::recorder::{Event, Recorder};
use super::{launch_fault, round_trip};
use crate::runtime::rig::{Rig, device};

fn initialized(recorder: &Recorder) -> Vec<usize> {
    recorder.collect(|event| match event {
        Event::Initialize(device) => Some(device.index()),
        _ => None,
    })
}

#[test]
fn early_and_late_tools_each_get_initialize_load_and_finalize() {
    isolated(&[], || {
        let early = Recorder::subscribe();
        let (rig, _again) = (Rig::new(2), device(2));
        let late = Recorder::subscribe();
        round_trip(&rig);
        drop((rig, device(5)));
        for (recorder, subscription) in [early, late] {
            drop(subscription);
            recorder.assert_contract();
            assert_eq!(initialized(&recorder), [2, 5]);
            assert_eq!(recorder.device(2).name(), hsa_tests::chip());
            assert_eq!(recorder.count(|e| matches!(e, Event::Load(_))), 1);
            assert_eq!(recorder.executions("step").len(), 1);
        }
    });
}

#[test]
fn tools_may_come_and_go_while_threads_open_devices_and_work() {
    isolated(&[], || {
        let (steady, subscription) = Recorder::subscribe();
        let start = Barrier::new(5);
        thread::scope(|scope| {
            let work = |index: usize| {
                start.wait();
                (0..10).for_each(|_| round_trip(&Rig::new(index / 2)));
            };
            let workers = [0, 1, 2, 3].map(|index| scope.spawn(move || work(index)));
            start.wait();
            while !workers.iter().all(|worker| worker.is_finished()) {
                let (passing, subscription) = Recorder::subscribe();
                thread::sleep(std::time::Duration::from_millis(2));
                drop(subscription);
                passing.assert_contract();
            }
        });
        drop(subscription);
        steady.assert_contract();
        assert_eq!(initialized(&steady).len(), 2);
        assert_eq!(steady.executions("step").len(), 40);
    });
}

#[test]
fn a_call_that_fails_ends_with_its_error() {
    isolated(&[], || {
        let injector = Injector::install().unwrap();
        let (recorder, subscription) = Recorder::subscribe();
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.alloc::<u32>(1).unwrap();
        assert_error(stream.alloc::<u8>(1 << 50), OutOfMemory, &[]);
        // SAFETY: the kernel touches no element.
        let too_wide = unsafe { stream.launch(&rig.step, Grid::exact(4096, 4096), (&mut x, 0, 0)) };
        assert_error(too_wide, InvalidArgument, &[]);
        injector.add(Rule::call("hsa_queue_create").unwrap());
        let refused = stream.upload_into(&[1], &mut x).unwrap_err();
        drop(subscription);

        recorder.assert_contract();
        let ended = recorder.ended();
        let outcomes = Vec::from_iter(ended.iter().map(|(call, failure)| (call.name(), *failure)));
        let expected = [
            ("allocate", None),
            ("allocate", Some(OutOfMemory)),
            ("step", Some(InvalidArgument)),
            ("copy to device", Some(refused.kind())),
        ];
        assert_eq!(outcomes, expected);
        let records = recorder.records();
        let failures = records
            .iter()
            .map(|record| record.error().map(|e| e.kind()));
        assert_eq!(Vec::from_iter(failures), expected.map(|(_, kind)| kind));
    });
}

#[test]
fn a_load_that_fails_is_not_announced_and_may_be_repeated() {
    isolated(&[], || {
        let injector = Injector::install().unwrap();
        let (recorder, subscription) = Recorder::subscribe();
        let (gpu, file) = (device(0), kernel_file("streams/basics.hsaco"));
        injector.add(Rule::call("hsa_executable_freeze").unwrap());
        gpu.load(&file).unwrap_err();
        let _module = gpu.load(&file).unwrap();
        drop(subscription);
        recorder.assert_contract();
        let loads = recorder.collect(|event| match event {
            Event::Load(module) => Some(module),
            _ => None,
        });
        assert_eq!(loads.len(), 1);
        assert_eq!(loads[0].code().bytes(), file);
        assert!(!loads[0].addresses().is_empty());
    });
}

#[test]
fn a_region_that_outlives_the_subscription_is_ended_once() {
    isolated(&[], || {
        let (recorder, subscription) = Recorder::subscribe();
        let region = tool::region("open");
        drop((subscription, region));
        recorder.assert_contract();
        assert_eq!(recorder.ended()[0].1, Some(Other));
    });
}

#[test]
fn shutting_down_finalizes_and_a_new_start_takes_new_tools() {
    isolated(&[], || {
        let tools = [(); 2].map(|()| {
            let (recorder, subscription) = Recorder::subscribe();
            round_trip(&Rig::new(0));
            hsa_runtime::shutdown().unwrap();
            recorder.assert_contract();
            (recorder, subscription)
        });
        for (recorder, subscription) in tools {
            drop(subscription);
            recorder.assert_contract();
            assert_eq!(recorder.executions("step").len(), 1);
            assert_error(
                recorder.device(0).start_trace(),
                InvalidArgument,
                &["finalized"],
            );
        }
    });
}

#[test]
fn exit_flushes_and_finalizes_however_the_work_stands() {
    let Some(role) = Rerun::role() else {
        for (role, tally) in [
            ("return", "1 steps, 0 failed, 0 dropped"),
            ("exit", "1 steps, 0 failed, 0 dropped"),
            ("_exit", "1 steps, 0 failed, 0 dropped"),
            ("fork", "1 steps, 0 failed, 0 dropped"),
            ("fault", "1 steps, 1 failed, 0 dropped"),
            ("stuck", "1 steps, 0 failed, 1 dropped"),
        ] {
            let outcome = Rerun::this_test().run(role, &[]);
            assert!(outcome.succeeded(), "{role}: {outcome}");
            let tallies = outcome
                .stderr
                .lines()
                .filter_map(|line| line.strip_prefix("kept: "));
            assert_eq!(Vec::from_iter(tallies), [tally], "{role}: {outcome}");
        }
        return;
    };
    let (_, subscription) = Recorder::with_hook(|recorder, event| {
        if let Event::Finalize = event {
            recorder.assert_contract();
            let records = recorder.records();
            eprintln!(
                "kept: {} steps, {} failed, {} dropped",
                recorder.executions("step").len(),
                records.iter().filter(|r| r.error().is_some()).count(),
                recorder.device(0).dropped_records(),
            );
        }
    });
    subscription.keep();
    let (rig, _region) = (Rig::new(0), tool::region("main"));
    let stream = rig.stream();
    let mut x = stream.zeros::<u32>(64).unwrap();
    rig.step(&stream, &mut x, 1).unwrap();
    match &*role {
        "return" => return,
        "_exit" => {
            tool::finalize_all();
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(0) }
        }
        // SAFETY: the child does nothing but exit, and the parent waits for it.
        "fork" => unsafe {
            match libc::fork() {
                0 => libc::exit(0),
                child => assert_eq!(libc::waitpid(child, &mut 0, 0), child),
            }
        },
        "fault" => {
            launch_fault(&rig, &stream);
            assert_error(stream.synchronize(), MemoryFault, &[]);
        }
        "stuck" => std::mem::forget(rig.gate(&stream)),
        _ => {}
    }
    std::process::exit(0);
}

#[test]
fn every_callback_may_use_the_runtime() {
    isolated(&[], || {
        thread_local!(static INSIDE: AtomicBool = const { AtomicBool::new(false) });
        static FINISHED: AtomicUsize = AtomicUsize::new(0);
        let (recorder, subscription) = Recorder::with_hook(|_, _| {
            // Its own module is announced too, and must not start another round.
            if !INSIDE.with(|inside| inside.swap(true, Relaxed)) {
                let _region = tool::region("in a callback");
                round_trip(&Rig::new(0));
                Device::open(0).unwrap().synchronize().unwrap();
                INSIDE.with(|inside| inside.store(false, Relaxed));
            }
            FINISHED.fetch_add(1, Relaxed);
        });
        recorder.room.store(1, Relaxed);
        round_trip(&Rig::new(0));
        drop(subscription);
        recorder.assert_contract();
        assert_eq!(FINISHED.load(Relaxed), recorder.count(|_| true));
        assert_eq!(recorder.ended().len(), 5, "the tool's own work is left out");
    });
}

#[test]
fn a_callback_may_end_its_own_subscription() {
    isolated(&[], || {
        let slot = Arc::new(Mutex::new(None));
        let held = slot.clone();
        let (recorder, subscription) = Recorder::with_hook(move |_, event| {
            if matches!(event, Event::Begin(call) if call.name() == "step") {
                let subscription = held.lock().unwrap().take();
                drop(subscription);
            }
        });
        *slot.lock().unwrap() = Some(subscription);
        round_trip(&Rig::new(0));
        recorder.assert_contract();
        assert_eq!(recorder.executions("copy to device").len(), 1);
    });
}

#[test]
fn a_panic_in_any_callback_harms_neither_the_program_nor_another_tool() {
    isolated(&[], || {
        let panicking = Recorder::with_hook(|_, event| {
            if !matches!(event, Event::Request(..)) {
                std::panic::resume_unwind(Box::new(()));
            }
        });
        let (bufferless, subscription) = Recorder::with_hook(|_, event| {
            if matches!(event, Event::Request(..)) {
                std::panic::resume_unwind(Box::new(()));
            }
        });
        let sound = Recorder::subscribe();
        round_trip(&Rig::new(0));
        drop(subscription);
        assert_eq!(bufferless.device(0).dropped_records(), 5);
        for (recorder, subscription) in [panicking, sound] {
            drop(subscription);
            recorder.assert_contract();
            assert_eq!((recorder.ended().len(), recorder.records().len()), (5, 5));
        }
    });
}
