//! HIP's work as an operation of our streams.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::time::Duration;

use hsa_runtime::{Accesses, Buffer, DevicePtr, ErrorKind, HipStream, Result, Stream};
use hsa_tests::driver::Driver;
use hsa_tests::{PATIENCE, assert_error, assert_no_violations, isolated, kernel_file, rocr_before};

use super::Hip;
use crate::runtime::rig::{Rig, one, stepped};

type Handle = *mut c_void;
type Launch =
    extern "C" fn(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut Handle, Handle) -> c_int;

const TWO_GPUS: (&str, &str) = ("HSA_RS_SIM_GPUS", "2");

/// A kernel of `basics.hip` that HIP has loaded on a stream's GPU.
#[derive(Clone, Copy)]
struct HipKernel {
    function: usize,
    launch: Launch,
}

impl HipKernel {
    fn new(stream: &Stream, name: &CStr) -> Self {
        let code = kernel_file("streams/basics_v4.hsaco").leak();
        // SAFETY: the types are those of hip_runtime_api.h.
        let load = |_: &HipStream| unsafe {
            let hip = Hip::open();
            let load: extern "C" fn(*mut Handle, *const u8) -> c_int =
                hip.function(c"hipModuleLoadData");
            let find: extern "C" fn(*mut Handle, Handle, *const c_char) -> c_int =
                hip.function(c"hipModuleGetFunction");
            let (mut module, mut function) = (null_mut(), null_mut());
            assert_eq!(load(&mut module, code.as_ptr()), 0);
            assert_eq!(find(&mut function, module, name.as_ptr()), 0);
            Self {
                function: function.expose_provenance(),
                launch: hip.function(c"hipModuleLaunchKernel"),
            }
        };
        let kernel = stream.with_hip(&Accesses::new(), load).unwrap();
        stream.synchronize().unwrap();
        kernel
    }

    /// Runs it on one element.
    fn enqueue(self, hip: &HipStream, mut x: DevicePtr, mut k: u32) {
        let (function, mut len) = (self.function as Handle, 1_u32);
        let mut arguments: [Handle; 3] = [
            (&raw mut x).cast(),
            (&raw mut len).cast(),
            (&raw mut k).cast(),
        ];
        let (arguments, none) = (arguments.as_mut_ptr(), null_mut());
        let status = (self.launch)(function, 1, 1, 1, 1, 1, 1, 0, hip.raw(), arguments, none);
        assert_eq!(status, 0);
    }

    fn run(self, stream: &Stream, x: &mut Buffer<u32>, k: u32) -> Result<()> {
        let mut accesses = Accesses::new();
        let x = accesses.write(x);
        stream.with_hip(&accesses, |hip| self.enqueue(hip, x, k))
    }
}

fn hip_synchronize() -> c_int {
    // SAFETY: the type is that of hip_runtime_api.h.
    let synchronize: extern "C" fn() -> c_int =
        unsafe { Hip::open().function(c"hipDeviceSynchronize") };
    synchronize()
}

#[test]
#[ignore = "needs HIP"]
fn it_runs_in_order_with_every_stream_that_shares_a_buffer() {
    let machines = [
        ("GPU_STREAMOPS_CP_WAIT", "0"),
        ("GPU_STREAMOPS_CP_WAIT", "1"),
        ("GPU_MAX_HW_QUEUES", "1"),
    ];
    for machine in machines {
        isolated(&[TWO_GPUS, machine], || {
            let rig = Rig::new(1);
            let streams = [(); 3].map(|()| rig.stream());
            let step = streams.each_ref().map(|it| HipKernel::new(it, c"step"))[0];
            let mut x = streams[0].upload(&[1]).unwrap();
            let gate = rig.gate(&streams[0]);
            for k in 0..12 {
                let stream = &streams[k as usize / 2 % 3];
                match k % 3 {
                    0 => rig.step(stream, &mut x, k).unwrap(),
                    _ => step.run(stream, &mut x, k).unwrap(),
                }
            }
            drop(gate);
            assert_eq!(streams[0].download(&x).unwrap(), [(0..12).fold(1, stepped)]);
            assert_no_violations();
        });
    }
}

#[test]
#[ignore = "needs HIP"]
fn hips_fills_and_copies_take_our_memory() {
    const BY_ADDRESS: c_int = 4;
    isolated(&[TWO_GPUS], || {
        let (rig, hip) = (Rig::new(0), Hip::open());
        // SAFETY: the types are those of hip_runtime_api.h.
        let (fill, copy) = unsafe {
            (
                hip.function::<extern "C" fn(Handle, c_int, usize, Handle) -> c_int>(
                    c"hipMemsetAsync",
                ),
                hip.function::<extern "C" fn(Handle, Handle, usize, c_int, Handle) -> c_int>(
                    c"hipMemcpyAsync",
                ),
            )
        };
        let stream = rig.stream();
        let [mut x, mut y] = [(); 2].map(|()| stream.upload(&[1_u32, 2]).unwrap());
        rig.step(&stream, &mut x, 10).unwrap();
        let mut accesses = Accesses::new();
        let (from, to) = (accesses.write(&mut x), accesses.write(&mut y));
        let statuses = stream.with_hip(&accesses, |hip| {
            let copied = copy(to.as_raw(), from.as_raw(), 8, BY_ADDRESS, hip.raw());
            [copied, fill(from.as_raw(), 1, 4, hip.raw())]
        });
        drop(accesses);
        // HIP 5.2 fills only memory of its own, and says so.
        let (status, first) = if rocr_before(6, 0) {
            (1, 13)
        } else {
            (0, 0x0101_0101)
        };
        assert_eq!(statuses.unwrap(), [0, status]);
        assert_eq!(stream.download(&x).unwrap(), [first, 16]);
        assert_eq!(stream.download(&y).unwrap(), [13, 16]);
        assert_no_violations();
    });
}

#[test]
#[ignore = "needs HIP"]
fn consecutive_calls_wait_once_and_later_kernels_take_no_fences() {
    isolated(&[TWO_GPUS, ("GPU_STREAMOPS_CP_WAIT", "0")], || {
        let (rig, driver) = (Rig::new(0), Driver::get().unwrap());
        let stream = rig.stream();
        let step = HipKernel::new(&stream, c"step");
        let mut x = stream.upload(&[1]).unwrap();
        let mut count = |counter: &str, calls: u32, on_hip: bool| {
            rig.step(&stream, &mut x, 0).unwrap();
            stream.synchronize().unwrap();
            let before = driver.counter(counter);
            let gate = rig.gate(&stream);
            for k in 0..calls {
                if on_hip {
                    step.run(&stream, &mut x, k).unwrap();
                } else {
                    rig.step(&stream, &mut x, k).unwrap();
                }
            }
            drop(gate);
            stream.synchronize().unwrap();
            assert_eq!(hip_synchronize(), 0);
            driver.counter(counter) - before
        };
        // Each further call is its own kernel and HIP's store, with no kernel that waits.
        let (few, more) = (count("dispatches", 2, true), count("dispatches", 7, true));
        assert!((5..=10).contains(&(more - few)), "{few}, {more}");
        assert!(count("system_releases", 50, false) < 10);
    });
}

#[test]
#[ignore = "needs HIP"]
fn threads_that_share_a_buffer_and_hips_only_queue_do_not_deadlock() {
    isolated(&[TWO_GPUS, ("GPU_MAX_HW_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let (stream, rounds) = (rig.stream(), 10);
        let step = HipKernel::new(&stream, c"step");
        let x = std::sync::Mutex::new(stream.upload(&[1]).unwrap());
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for _ in 0..rounds {
                        let (stream, mut own) = (rig.stream(), stream.zeros(1).unwrap());
                        step.run(&stream, &mut own, 5).unwrap();
                        step.run(&stream, &mut x.lock().unwrap(), 5).unwrap();
                        assert_eq!(stream.download(&own).unwrap(), [5]);
                    }
                });
            }
        });
        let expected = (0..3 * rounds).fold(1, |x, _| stepped(x, 5));
        assert_eq!(stream.download(&*x.lock().unwrap()).unwrap(), [expected]);
    });
}

#[test]
#[ignore = "needs HIP"]
fn after_our_trap_hip_goes_on_in_memory_that_is_still_there() {
    isolated(&[TWO_GPUS], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let step = HipKernel::new(&stream, c"step");
        // Large enough for pages of its own, which `trim` would unmap.
        let mut x = stream.zeros::<u32>(1 << 20).unwrap();
        let gate = rig.gate(&stream);
        rig.trap(&stream, &mut x);
        for k in 0..2 {
            step.run(&stream, &mut x, k).unwrap();
            step.run(&stream, &mut x, k).unwrap();
            rig.step(&stream, &mut x, k).unwrap();
        }
        drop(x);
        rig.gpu.trim().unwrap();
        drop(gate);
        assert_error(stream.synchronize(), ErrorKind::Trap, &["give_up"]);
        rig.gpu.trim().unwrap();
        assert_eq!(hip_synchronize(), 0);

        let mut x = stream.upload(&[1]).unwrap();
        step.run(&stream, &mut x, 4).unwrap();
        assert_eq!(stream.download(&x).unwrap(), [7]);
    });
}

#[test]
#[ignore = "needs HIP"]
fn a_panic_a_wait_or_a_nested_call_inside_leaves_the_stream_working() {
    isolated(&[TWO_GPUS], || {
        let (rig, none) = (Rig::new(0), Accesses::new());
        let (stream, elsewhere) = (rig.stream(), Rig::new(1).stream());
        let step = HipKernel::new(&stream, c"step");
        let mut x = stream.upload(&[1]).unwrap();
        let mut accesses = Accesses::new();
        let address = accesses.write(&mut x);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            stream.with_hip(&accesses, |hip| {
                step.enqueue(hip, address, 4);
                std::panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(outcome.is_err());
        drop(accesses);
        let inside = |_: &HipStream| {
            let waited = stream.synchronize();
            assert_error(waited, ErrorKind::InvalidArgument, &["with_hip"]);
            let nested = rig.stream().with_hip(&none, |_| ());
            assert_error(nested, ErrorKind::InUse, &["same GPU"]);
            assert_eq!(elsewhere.with_hip(&none, HipStream::device).unwrap(), 1);
        };
        stream.with_hip(&none, inside).unwrap();
        assert_eq!(stream.download(&x).unwrap(), [7]);
        elsewhere.synchronize().unwrap();
    });
}

#[test]
#[ignore = "needs HIP"]
fn gpus_are_matched_by_address_when_hip_has_another_mask() {
    isolated(&[("HSA_RS_SIM_GPUS", "3")], || {
        let (hidden, rig) = (Rig::new(0), Rig::new(2));
        // SAFETY: no other thread reads the environment now.
        unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", "1,2") };
        let (stream, none) = (rig.stream(), Accesses::new());
        // SAFETY: the type is that of hip_runtime_api.h.
        let get: extern "C" fn(&mut c_int) -> c_int =
            unsafe { Hip::open().function(c"hipGetDevice") };
        let current = || {
            let mut index = -1;
            assert_eq!(get(&mut index), 0);
            index
        };
        let inside = stream.with_hip(&none, |hip| (hip.device(), current()));
        assert_eq!((inside.unwrap(), current()), ((1, 1), 0));

        let mut x = stream.upload(&[1]).unwrap();
        let step = HipKernel::new(&stream, c"step");
        step.run(&stream, &mut x, 4).unwrap();
        assert_eq!(stream.download(&x).unwrap(), [7]);
        let address = hidden.gpu.agent().pci_address().unwrap().to_string();
        let refused = hidden.stream().with_hip(&none, |_| unreachable!());
        assert_error(refused, ErrorKind::NoDevice, &[&address]);
    });
}

#[test]
#[ignore = "needs HIP"]
fn signals_and_streams_are_used_again_and_shutdown_works() {
    isolated(&[TWO_GPUS], || {
        let mut lent = std::collections::BTreeSet::new();
        for _ in 0..3 {
            let stream = Rig::new(0).stream();
            for _ in 0..10 {
                let raw = stream.with_hip(&Accesses::new(), HipStream::raw::<u8>);
                lent.insert(raw.unwrap());
            }
            stream.synchronize().unwrap();
            drop(stream);
            hsa_runtime::shutdown().unwrap();
        }
        assert_eq!(lent.len(), 1);
    });
}

/// Earlier HIPs end the process in both cases.
#[test]
#[ignore = "needs HIP"]
fn a_trap_in_hip_7_or_a_fault_of_ours_ends_the_waits_of_both() {
    let machine = [TWO_GPUS, ("HIP_SKIP_ABORT_ON_GPU_ERROR", "1")];
    for is_hips in [true, false].into_iter().filter(|_| !rocr_before(7, 0)) {
        isolated(&machine, || {
            let rig = Rig::new(0);
            let stream = rig.stream();
            let kernel = HipKernel::new(&stream, if is_hips { c"give_up" } else { c"step" });
            let (mut x, gate) = (stream.upload(&[1]).unwrap(), rig.gate(&stream));
            if !is_hips {
                let fault = rig.module.kernel::<(DevicePtr, i64)>("store_at").unwrap();
                // SAFETY: the store faults and changes nothing.
                unsafe { stream.launch(&fault, one(), (DevicePtr::new(0x7000), 0)) }.unwrap();
            }
            kernel.run(&stream, &mut x, 0).unwrap();
            std::thread::sleep(Duration::from_millis(600));
            drop(gate);
            let error = stream.synchronize_timeout(PATIENCE).unwrap_err();
            if is_hips {
                assert!(error.to_string().contains("HIP has failed"), "{error}");
            } else {
                assert_eq!(error.kind(), ErrorKind::MemoryFault, "{error}");
            }
            assert_ne!(hip_synchronize(), 0);
        });
    }
}
