//! Acquiring and releasing go wrong, one named way at a time, in the `hsa` crate.

use hsa::inject::{Injector, Resource, Rule};
use hsa::{Barrier, Error, ErrorKind, Executable, PoolKind, Queue, Signal};
use hsa_sim_runtime::testing::{self, Resource as Inner};
use hsa_tests::driver::Driver;
use hsa_tests::{
    Log, PATIENCE, RawLaunch, assert_error, code_object, gpu, isolated, rocr_before, runtime,
};

/// Makes glibc overwrite what is freed, so that a use after free crashes.
const PERTURB: [(&str, &str); 2] = [
    ("MALLOC_PERTURB_", "165"),
    ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"),
];

fn fail(injector: Injector, function: &str) {
    injector.add(Rule::call(function).unwrap());
}

#[test]
fn a_failed_queue_creation_is_explained_and_never_destroyed() {
    isolated(&[], || {
        let (injector, log, gpu) = (Injector::install().unwrap(), Log::capture(), gpu(1));
        fail(injector, "hsa_queue_create");
        let (node, status) = (gpu.node(), "HSA_STATUS_ERROR_OUT_OF_RESOURCES");
        let words = [
            "GPU 1",
            &format!("node {node}"),
            "256 packets",
            "16384 bytes",
            status,
        ];
        assert_error(
            Queue::builder(&gpu).size(256).build(),
            ErrorKind::OutOfResources,
            &words,
        );
        log.assert_has(&[
            &format!("node={node}"),
            "packets=256",
            "ring_bytes=16384",
            status,
        ]);
        assert_eq!(injector.calls_to("hsa_queue_destroy"), 0);

        let queue = Queue::builder(&gpu).size(256).build().unwrap();
        assert_eq!(RawLaunch::new(&gpu, "store", 3).run(&queue).unwrap(), 3);
    });
}

#[test]
fn a_failed_grant_frees_the_block() {
    isolated(&[], || {
        let injector = Injector::install().unwrap();
        let pool = gpu(0).pool(PoolKind::Coarse).unwrap();
        fail(injector, "hsa_amd_agents_allow_access");
        assert_error(
            pool.allocate_for(4096, &[&gpu(1)]),
            ErrorKind::OutOfResources,
            &["allow GPU 1"],
        );
        let ledger = injector.ledger();
        assert_eq!(
            (
                ledger.acquired(Resource::Memory),
                ledger.held(Resource::Memory)
            ),
            (1, vec![])
        );
    });
}

#[test]
fn executables_are_destroyed_past_failures_and_all_are_reported() {
    isolated(&[], || {
        let injector = Injector::install().unwrap();
        let code = code_object(&gpu(0), "handles.hsaco");
        let loaded: Vec<_> = (0..4)
            .map(|index| Executable::load(&gpu(index), &code).unwrap())
            .collect();
        let stuck = [0, 2].map(|index| loaded[index].raw().handle);
        for after in [0, 2] {
            injector.add(Rule::call("hsa_executable_destroy").unwrap().after(after));
        }
        let closed = Error::all(loaded.into_iter().map(Executable::close));
        let error = assert_error(closed, ErrorKind::OutOfResources, &["on GPU 0", "on GPU 2"]);
        assert!(!error.to_string().contains("GPU 1"));

        let held = injector.ledger().held(Resource::Executable);
        assert!(held.len() == 2 && stuck.iter().all(|handle| held.contains(handle)));
        // Their readers must outlive them, and each of the four has its reason.
        assert_eq!(injector.ledger().held(Resource::Reader).len(), 2);
        let mut kept = runtime().kept();
        kept.retain(|kept| !kept.what().starts_with("queue"));
        assert_eq!(kept.len(), 4);
    });
}

#[test]
fn queues_are_dropped_and_then_vram_runs_out() {
    isolated(&PERTURB, || {
        let (gpu, launch) = (gpu(0), RawLaunch::new(&gpu(0), "store", 2));
        let queues: Vec<_> = (0..3)
            .map(|_| Queue::builder(&gpu).build().unwrap())
            .collect();
        assert!(
            queues
                .into_iter()
                .all(|queue| launch.run(&queue).unwrap() == 2)
        );
        let pool = gpu.pool(PoolKind::Coarse).unwrap();
        let most = pool.size().unwrap() / 8 * 5;
        let _most = pool.allocate(most).unwrap();
        assert_error(
            pool.allocate(most),
            ErrorKind::OutOfMemory,
            &[&format!("{most} bytes"), "GPU 0"],
        );
        assert_eq!(
            launch.run(&Queue::builder(&gpu).build().unwrap()).unwrap(),
            2
        );
    });
}

#[test]
fn ten_thousand_dropped_queues_hold_bounded_memory() {
    fn resident_bytes() -> usize {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
    }
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), gpu(0));
        let done = Signal::new(gpu.runtime(), 1).unwrap();
        let mut after_warm_up = 0;
        let destroys = rocr_before(6, 1) && !rocr_before(6, 0);
        // Where queues are really destroyed, each takes the simulated driver milliseconds.
        let rounds = if destroys { 100 } else { 10_000 };
        for round in 0..rounds {
            let queue = Queue::builder(&gpu)
                .size(64 << (round % 2))
                .build()
                .unwrap();
            if round % 100 < 2 {
                done.reset(1);
                // SAFETY: the signal outlives the queue.
                unsafe { queue.submit(&[Barrier::new().completion(&done).into()]) }.unwrap();
                queue.wait(&done, Some(PATIENCE)).unwrap();
            }
            if round == rounds / 10 {
                after_warm_up = resident_bytes();
            }
        }
        let parked = if destroys { 0 } else { 2 };
        assert_eq!(injector.ledger().held(Resource::Queue).len(), parked);
        assert_eq!(runtime().kept().len(), parked);
        assert!(resident_bytes() < after_warm_up + (16 << 20));
        assert!(Driver::get().is_none_or(|driver| driver.counter("live_queues") <= 3));
    });
}

#[test]
fn scratch_that_cannot_grow_ends_only_its_queue() {
    isolated(&[("HSA_RS_SIM_VRAM", "256M")], || {
        let (log, gpu) = (Log::capture(), gpu(0));
        let (mut launch, queue) = (
            RawLaunch::new(&gpu, "spill", 4),
            Queue::builder(&gpu).build().unwrap(),
        );
        // Even for one group, this is more than the crumbs of VRAM that no allocation can take.
        launch.dispatch = launch.dispatch.scratch(8 << 10);
        let pool = gpu.pool(PoolKind::Coarse).unwrap();
        let mut everything = Vec::new();
        for size in [16 << 20, 2 << 20, 64 << 10, 4 << 10] {
            everything.extend(std::iter::from_fn(|| pool.allocate(size).ok()));
        }
        let (node, status) = (gpu.node(), "HSA_STATUS_ERROR_OUT_OF_RESOURCES");
        let words = [
            &format!("node {node}"),
            "bytes for each of 1x1x1 work-items",
            status,
        ];
        assert_error(launch.run(&queue), ErrorKind::ScratchExhausted, &words);
        log.assert_has(&words);
        assert_eq!(queue.scratch_bytes(), None);
        queue.close().unwrap();

        drop(everything);
        assert_eq!(
            launch.run(&Queue::builder(&gpu).build().unwrap()).unwrap(),
            6
        );
    });
}

#[test]
fn the_layer_comes_first_and_knows_its_functions() {
    isolated(&[], || {
        assert_error(
            Rule::call("hsa_queue_creat"),
            ErrorKind::NotFound,
            &["hsa_queue_create,"],
        );
        runtime();
        assert_error(Injector::install(), ErrorKind::InUse, &["already started"]);
    });
}

/// The steps inside `hsa_queue_create`, as the embedded runtime or the driver shows them.
#[test]
fn each_step_of_creating_a_queue_can_fail() {
    for step in 0..3 {
        isolated(&[], || {
            let (injector, gpu) = (Injector::install().unwrap(), gpu(0));
            // The first queue of a GPU brings one of ROCr's own.
            let (launch, _first) = (
                RawLaunch::new(&gpu, "spill", 4),
                Queue::builder(&gpu).build().unwrap(),
            );
            let steps = [
                Inner::QueueDescriptor,
                Inner::QueueRing,
                Inner::HardwareQueue,
            ];
            let held = || steps.map(|step| testing::ledger(step).held);
            let before = held();
            match Driver::get() {
                // ROCr 5.2.3 asserts when the ring cannot be mapped, so fail the queue itself.
                Some(driver) => driver.fail("create_queue", 0, step as u64 + 1),
                None => testing::fail(steps[step], 0, 1),
            }
            let failures = if Driver::get().is_some() { step + 1 } else { 1 };
            for _ in 0..failures {
                assert_error(
                    Queue::builder(&gpu).build(),
                    ErrorKind::OutOfResources,
                    &["create a queue"],
                );
            }
            let scratch = testing::ledger(Inner::Scratch);
            assert_eq!((held(), scratch.acquired, scratch.released), (before, 0, 0));
            assert_eq!(injector.calls_to("hsa_queue_destroy"), 0);
            assert_eq!(
                launch.run(&Queue::builder(&gpu).build().unwrap()).unwrap(),
                6
            );
        });
    }
}

/// On the embedded runtime under every back end, and as ROCr 6.0, which can destroy queues.
#[test]
fn scratch_is_released_only_where_it_was_acquired() {
    isolated(
        &[hsa_tests::KEEP_SCRATCH, ("HSA_RS_SIM_ROCR", "6.0")],
        || {
            let gpu = hsa::Runtime::start(hsa::Backend::Sim)
                .unwrap()
                .gpus()
                .unwrap()
                .remove(0);
            let mut launch = RawLaunch::new(&gpu, "spill", 4);
            let [refused, outgrown, unused] =
                [(); 3].map(|()| Queue::builder(&gpu).build().unwrap());
            let tally = || {
                let tally = testing::ledger(Inner::Scratch);
                (tally.acquired, tally.released)
            };

            testing::fail(Inner::Scratch, 0, 1);
            assert_error(launch.run(&refused), ErrorKind::ScratchExhausted, &[]);
            assert_eq!((launch.run(&outgrown).unwrap(), tally()), (6, (1, 0)));
            testing::fail(Inner::Scratch, 0, 1);
            launch.dispatch = launch.dispatch.scratch(4096);
            assert_error(
                launch.run(&outgrown),
                ErrorKind::ScratchExhausted,
                &["4096 bytes for each"],
            );

            Error::all([refused, outgrown, unused].map(Queue::close)).unwrap();
            assert_eq!(
                (tally(), testing::ledger(Inner::QueueRing).held),
                ((1, 1), 0)
            );
        },
    );
}
