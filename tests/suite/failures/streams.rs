//! Resources run out or fail under `hsa-runtime`, one named way at a time.

use std::cell::RefCell;
use std::sync::OnceLock;

use hsa::inject::{Injector, Resource, Rule};
use hsa_runtime::{Buffer, Device, ErrorKind, InOut, Result, Settings, Stream};
use hsa_tests::{Rerun, assert_error, hold_work, isolated, kernel_file};

use super::rig::{add_one, affine, count, in_forked_child, one, works};

#[test]
fn a_load_that_runs_out_of_memory_can_be_tried_again() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        injector.add(Rule::call("hsa_executable_load_agent_code_object").unwrap());
        assert_error(
            gpu.load(&kernel_file("sweep.hsaco")),
            ErrorKind::OutOfMemory,
            &["load", "GPU 0"],
        );
        let mut unreleased = injector.ledger().unreleased();
        // On ROCr 7 a GPU's first load leaves a stopped queue.
        unreleased.retain(|(resource, _)| *resource != Resource::Queue);
        assert_eq!(unreleased, [(Resource::Runtime, 0)]);
        assert!(works());
    });
}

#[test]
fn every_step_of_a_first_stream_can_fail_and_gives_back_what_it_took() {
    for function in [
        "hsa_amd_memory_pool_allocate",
        "hsa_amd_agents_allow_access",
        "hsa_amd_signal_create",
        "hsa_queue_create",
    ] {
        // A ring of arguments in the GPU's own memory would need no access to be allowed.
        isolated(&[("HSA_RS_KERNARGS_IN_VRAM", "off")], || {
            let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
            let first_packet = || gpu.stream()?.record_timed()?.synchronize();
            injector.add(Rule::call(function).unwrap().times(u64::MAX));
            for _ in 0..3 {
                assert!(first_packet().unwrap_err().to_string().contains(function));
                assert_eq!(injector.ledger().unreleased(), [(Resource::Runtime, 0)]);
            }
            injector.clear();
            first_packet().unwrap();
        });
    }
}

#[test]
fn streams_share_the_hardware_queues_that_there_are() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        let affine = affine(&gpu);
        injector.limit(Resource::Queue, 0);
        let refused = count(&gpu.stream().unwrap(), &affine, 1);
        assert_error(
            refused,
            ErrorKind::OutOfResources,
            &["create a queue", "GPU 0"],
        );

        injector.limit(Resource::Queue, 2);
        let streams: Vec<_> = (0..8).map(|_| gpu.stream().unwrap()).collect();
        let mut counters = Vec::from_iter(streams.iter().map(|it| it.upload(&[4]).unwrap()));
        let hold = hold_work();
        for (stream, counter) in streams.iter().zip(&mut counters) {
            add_one(stream, &affine, counter).unwrap();
        }
        drop(hold);
        for (stream, counter) in streams.iter().zip(&counters) {
            assert_eq!(stream.download(counter).unwrap(), [5]);
        }
        assert_eq!(injector.ledger().held(Resource::Queue).len(), 2);
    });
}

#[test]
fn sixty_four_signals_are_enough_for_ten_thousand_launches() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        injector.limit(Resource::Signal, 64);
        let (affine, stream) = (affine(&gpu), gpu.stream().unwrap());
        // Their arguments also go round the kernarg ring several times, and fill the queue.
        assert_eq!(count(&stream, &affine, 10_000).unwrap(), 10_000);

        let mut counter = stream.upload(&[0]).unwrap();
        let record =
            |_| add_one(&stream, &affine, &mut counter).and_then(|()| stream.record_timed());
        let events: Vec<_> = (0..100).map(record).collect::<Result<_>>().unwrap();
        events.iter().for_each(|event| event.synchronize().unwrap());
        assert_eq!(stream.download(&counter).unwrap(), [100]);
    });
}

#[test]
fn with_no_signal_to_be_had_work_is_refused() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        let (affine, stream) = (affine(&gpu), gpu.stream().unwrap());
        injector.limit(Resource::Signal, 0);
        assert_error(
            count(&stream, &affine, 1),
            ErrorKind::OutOfResources,
            &["create a signal"],
        );
        injector.clear();
        assert_eq!(count(&stream, &affine, 1).unwrap(), 1);
    });
}

#[test]
fn a_queue_size_above_the_maximum_is_clamped() {
    isolated(&[], || {
        Settings::new().queue_size(1 << 30).apply().unwrap();
        assert!(works());
    });
}

#[test]
fn a_failed_synchronize_loses_nothing() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        let affine = affine(&gpu);
        let trap = gpu
            .load(&kernel_file("sweep.hsaco"))
            .unwrap()
            .kernel::<()>("trap")
            .unwrap();
        let mut held = Vec::new();
        // More failures than there are queues for a device, or than a GPU can have at once.
        for _ in 0..30 {
            let stream = gpu.stream().unwrap();
            // SAFETY: the kernel touches nothing.
            unsafe { stream.launch(&trap, one(), ()) }.unwrap();
            assert_error(stream.synchronize(), ErrorKind::Trap, &["`trap`"]);
            drop(stream);
            assert_eq!(count(&gpu.stream().unwrap(), &affine, 2).unwrap(), 2);
            held.push(
                [Resource::Signal, Resource::Memory].map(|kind| injector.ledger().held(kind).len()),
            );
        }
        assert!(
            (0..2).all(|kind| held[29][kind] <= held[4][kind] + 8),
            "{held:?}"
        );

        drop((affine, trap, gpu));
        hsa_runtime::shutdown().unwrap();
        let ledger = injector.ledger();
        assert!(
            ledger
                .unreleased()
                .iter()
                .all(|(kind, _)| *kind == Resource::Queue),
            "{ledger:?}"
        );
    });
}

#[test]
fn a_failed_queue_that_will_not_stop_ends_all_work_and_frees_nothing() {
    isolated(&[("HSA_RS_CACHE_LIMIT", "0")], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        let module = gpu.load(&kernel_file("streams/basics.hsaco")).unwrap();
        let give_up = module.kernel::<(InOut<u32>,)>("give_up").unwrap();
        let stream = gpu.stream().unwrap();
        let mut written = stream.alloc(1).unwrap();
        let address = written.as_ptr().address();
        injector.add(Rule::call("hsa_queue_inactivate").unwrap().times(u64::MAX));
        // SAFETY: the kernel touches one element.
        unsafe { stream.launch(&give_up, one(), (&mut written,)) }.unwrap();
        let words = ["stop a queue", "`give_up`", "restart the process"];
        assert_error(stream.synchronize(), ErrorKind::OutOfResources, &words);
        assert_error(gpu.stream(), ErrorKind::OutOfResources, &words);
        drop((written, stream, give_up, module));
        assert!(injector.ledger().held(Resource::Memory).contains(&address));
    });
}

#[test]
fn work_that_was_accepted_can_be_waited_for_with_no_new_signal() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        let (affine, stream) = (affine(&gpu), gpu.stream().unwrap());
        let mut counter = stream.upload(&[0]).unwrap();
        injector.add(Rule::call("hsa_amd_signal_create").unwrap().times(u64::MAX));
        for _ in 0..5 {
            add_one(&stream, &affine, &mut counter).unwrap();
            stream.record().unwrap();
        }
        stream.synchronize().unwrap();
        assert_eq!(stream.download(&counter).unwrap(), [5]);
    });
}

fn exit_with_buffers_alive(runs: usize) {
    static FOR_EVER: OnceLock<Buffer<i32>> = OnceLock::new();
    thread_local!(static UNTIL_EXIT: RefCell<Option<(Buffer<i32>, Stream)>> = const { RefCell::new(None) });
    if Rerun::role().is_some() {
        // Touched first, so that it is dropped after any thread-local of the runtime.
        UNTIL_EXIT.take();
        let gpu = Device::open(0).unwrap();
        let stream = gpu.stream().unwrap();
        let mut counter = stream.upload(&[0]).unwrap();
        FOR_EVER.set(stream.upload(&[1]).unwrap()).unwrap();
        add_one(&stream, &affine(&gpu), &mut counter).unwrap();
        UNTIL_EXIT.set(Some((counter, stream)));
        drop(gpu);
        std::process::exit(0);
    }
    for _ in 0..runs {
        let outcome = Rerun::this_test().run("exit", &[("HSA_RS_SIM_GPUS", "1")]);
        assert!(outcome.succeeded(), "{outcome}");
    }
}

#[test]
fn exit_with_buffers_in_statics_and_work_in_flight() {
    exit_with_buffers_alive(20);
}

#[test]
#[ignore = "long: `cargo xtask deep long-tests` runs it"]
fn exit_a_thousand_times() {
    exit_with_buffers_alive(1000);
}

#[test]
fn a_forked_child_has_the_gpu_only_before_first_use() {
    isolated(&[], || {
        in_forked_child(|| assert!(works()));

        let gpu = Device::open(0).unwrap();
        let (affine, stream) = (affine(&gpu), gpu.stream().unwrap());
        let mut counter = stream.upload(&[0]).unwrap();
        add_one(&stream, &affine, &mut counter).unwrap();
        let (pinned, event) = (gpu.pinned::<u8>(8).unwrap(), stream.record().unwrap());
        let mut inherited = Some((
            gpu.stream().unwrap(),
            stream.upload(&[1]).unwrap(),
            gpu.pin(vec![0; 8]).unwrap(),
        ));
        in_forked_child(|| {
            assert_error(Device::open(0), ErrorKind::Forked, &[]);
            assert_error(stream.alloc::<u8>(1), ErrorKind::Forked, &[]);
            assert_error(
                add_one(&stream, &affine, &mut counter),
                ErrorKind::Forked,
                &[],
            );
            assert_error(event.synchronize(), ErrorKind::Forked, &[]);
            assert_error(pinned.read(), ErrorKind::Forked, &[]);
            inherited = None;
        });
        assert_eq!(stream.download(&counter).unwrap(), [1]);
        assert!(
            inherited.is_some_and(|(stream, buffer, _)| stream.download(&buffer).unwrap() == [1])
        );
    });
}
