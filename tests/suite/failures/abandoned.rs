//! Whatever is dropped, forgotten or cancelled while its work is in flight, the work stays sound.
//!
//! The cache is off, so that memory which is let go too early is really freed and the simulator
//! sees the work touch it.

use std::any::Any;
use std::pin::Pin;
use std::sync::mpsc::channel;
use std::task::{Context, Waker};
use std::time::Duration;

use fastrand::Rng;
use hsa::inject::{Injector, Resource, Rule};
use hsa::{LockedVec, PoolKind, Transfer};
use hsa_runtime::{Device, ErrorKind, HostBuffer, In, InOut, Out};
use hsa_tests::{PATIENCE, assert_error, assert_no_violations, hold_work, isolated, kernel_file};

use super::rig::{affine, one};

const NO_CACHE: [(&str, &str); 1] = [("HSA_RS_CACHE_LIMIT", "0")];

/// Lets go of everything that a pipeline over two GPUs uses, before any of it has run.
fn abandon_a_pipeline(rng: &mut Rng, let_go: impl Fn(&mut Rng, Box<dyn Any>)) {
    let gpus = [0, 1].map(|index| Device::open(index).unwrap());
    let [near, far] = gpus.each_ref().map(|gpu| gpu.stream().unwrap());
    let [double, add] = gpus.each_ref().map(affine);
    let input = rng.i32(0..1000);
    let source = gpus[0].pin(vec![input; 2000]).unwrap();
    let (mut here, mut there) = (near.alloc(2000).unwrap(), far.alloc(2000).unwrap());
    let mut result: HostBuffer<i32> = gpus[1].pinned(2000).unwrap();
    let (mut graph, (called, calls)) = (gpus[1].graph(), channel());
    graph.copy(&here, &mut there).unwrap();
    let node = graph.run(&add, one(), (there.slice_mut(..2).unwrap(), 1, 5));

    // The first fill or copy on a GPU loads the runtime's own kernels, which cannot be held.
    for stream in [&near, &far] {
        stream.zeros::<u8>(1).unwrap().synchronize().unwrap();
    }
    let hold = hold_work();
    near.copy(&source, &mut here).unwrap();
    near.run(&double, one(), (here.slice_mut(..1).unwrap(), 2, 0))
        .unwrap();
    far.replay(&graph).unwrap();
    far.callback(move || called.send(()).unwrap()).unwrap();
    far.copy(&there, &mut result).unwrap();
    let event = far.record_timed().unwrap();
    let mut future = event.clone().into_future();
    let polled = Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()));
    assert!(polled.is_pending());
    let waited = far.synchronize_timeout(Duration::from_millis(1));
    assert_error(waited, ErrorKind::Timeout, &[]);

    macro_rules! boxed {
        ($($handle:expr),*) => { [$(Box::new($handle) as Box<dyn Any>),*] };
    }
    let mut handles = boxed!(
        near, far, double, add, source, here, there, graph, node, event, future
    );
    rng.shuffle(&mut handles);
    for handle in handles {
        let_go(rng, handle);
        gpus.iter().for_each(|gpu| _ = gpu.trim().unwrap());
    }
    drop(hold);

    let mut expected = vec![input; 2000];
    expected[..2].copy_from_slice(&[2 * input + 5, input + 5]);
    assert_eq!(*result.read().unwrap(), expected);
    calls.recv_timeout(PATIENCE).unwrap();
    assert_no_violations();
}

#[test]
fn what_is_dropped_early_is_released_late_and_once() {
    isolated(&NO_CACHE, || {
        let (injector, mut rng) = (Injector::install().unwrap(), Rng::with_seed(1));
        for _ in 0..4 {
            abandon_a_pipeline(&mut rng, |_, handle| drop(handle));
        }
        hsa_runtime::shutdown().unwrap();
        let ledger = injector.ledger();
        assert_eq!(ledger.violations(), [""; 0]);
        let is_parked = |(kind, _): &(Resource, u64)| *kind == Resource::Queue;
        assert!(ledger.unreleased().iter().all(is_parked), "{ledger:?}");
    });
}

#[test]
fn what_is_forgotten_only_leaks() {
    isolated(&NO_CACHE, || {
        let mut rng = Rng::with_seed(2);
        abandon_a_pipeline(&mut rng, |_, handle| std::mem::forget(handle));
        for _ in 0..3 {
            abandon_a_pipeline(&mut rng, |rng, handle| match rng.bool() {
                true => std::mem::forget(handle),
                false => drop(handle),
            });
        }
        assert_error(hsa_runtime::shutdown(), ErrorKind::InUse, &["still alive"]);
    });
}

#[test]
fn a_transfer_that_times_out_keeps_its_buffers() {
    isolated(&[], || {
        let gpu = hsa_tests::gpu(0);
        let pool = gpu.pool(PoolKind::Coarse).unwrap();
        let locked = |value: u32| LockedVec::new(vec![value; 5000], &[&gpu]).unwrap();
        let (device, ones, zeros) = (pool.allocate(20_000).unwrap(), locked(1), locked(0));
        let hold = hold_work();
        let upload = Transfer::start(device, ones).unwrap();
        let waited = upload.wait_for(Duration::from_millis(1));
        assert_error(waited, ErrorKind::Timeout, &[]);
        drop(hold);
        let (device, _) = upload.wait().unwrap();
        let (host, _) = Transfer::start(zeros, device).unwrap().wait().unwrap();
        assert_eq!(host.into_vec().unwrap(), [1; 5000]);
        assert_no_violations();
    });
}

#[test]
fn dropping_a_global_frees_nothing() {
    isolated(&NO_CACHE, || {
        let gpu = Device::open(0).unwrap();
        let stream = gpu.stream().unwrap();
        let module = gpu.load(&kernel_file("globals.hsaco")).unwrap();
        let mut taps = module.global::<f32>("taps").unwrap();
        stream.fill(&mut taps, 3.5).unwrap();
        drop(taps);
        stream.synchronize().unwrap();
        gpu.trim().unwrap();

        let kernel = module.kernel::<(In<f32>, Out<f32>, InOut<i32>, i32)>("globals");
        let x = stream.zeros(1).unwrap();
        let (mut y, mut z) = (stream.zeros(1).unwrap(), stream.zeros(1).unwrap());
        // SAFETY: with no taps to sum, one work-item writes one element of y and z.
        unsafe { stream.launch(&kernel.unwrap(), one(), (&x, &mut y, &mut z, 0)) }.unwrap();
        assert_eq!(stream.download(&y).unwrap(), [3.5]);
        assert_no_violations();
    });
}

#[test]
fn a_vector_that_cannot_be_unpinned_stays_off_the_heap() {
    isolated(&[], || {
        let (injector, gpu) = (Injector::install().unwrap(), Device::open(0).unwrap());
        let mut values = vec![7_u64; 5000];
        let last = values.as_mut_ptr().wrapping_add(4999);
        let pinned = gpu.pin(values).unwrap();
        injector.add(Rule::call("hsa_amd_memory_unlock").unwrap());
        drop(pinned);
        let kept = hsa_tests::runtime().kept();
        assert!(
            kept.iter().any(|kept| kept.what().contains("Vec<u64>")),
            "{kept:?}"
        );
        // SAFETY: the vector has been kept for good.
        assert_eq!(unsafe { last.read() }, 7);
    });
}
