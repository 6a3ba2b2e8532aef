//! A memory fault never leaves HIP waiting, whoever's kernel caused it.

use std::ffi::{c_char, c_int, c_void};
use std::os::unix::process::ExitStatusExt;
use std::ptr::null_mut;
use std::time::Duration;

use hsa_runtime::{DevicePtr, ErrorKind};
use hsa_tests::{Rerun, assert_error, kernel_file, rocr_before};

use super::Hip;
use crate::runtime::rig::{Rig, one};

type Handle = *mut c_void;
type Launch =
    extern "C" fn(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut Handle, Handle) -> c_int;

/// No GPU has a mapping here.
const UNMAPPED: u64 = 0x7000;

/// Has HIP launch `kernel`, which takes an address and perhaps an index.
fn launch_on_hip(hip: &Hip, kernel: &std::ffi::CStr, mut address: u64) {
    let code = kernel_file("streams/basics.hsaco").leak();
    // SAFETY: the types are those of hip_runtime_api.h. The kernels get a flag to wait on, or an
    // address at which the store faults and changes nothing.
    unsafe {
        let load: extern "C" fn(*mut Handle, *const u8) -> c_int =
            hip.function(c"hipModuleLoadData");
        let find: extern "C" fn(*mut Handle, Handle, *const c_char) -> c_int =
            hip.function(c"hipModuleGetFunction");
        let launch: Launch = hip.function(c"hipModuleLaunchKernel");
        let (mut module, mut function, mut index) = (null_mut(), null_mut(), 0_i64);
        assert_eq!(load(&mut module, code.as_ptr()), 0);
        assert_eq!(find(&mut function, module, kernel.as_ptr()), 0);
        let mut arguments: [Handle; 2] = [(&raw mut address).cast(), (&raw mut index).cast()];
        let (none, arguments) = (null_mut(), arguments.as_mut_ptr());
        assert_eq!(
            launch(function, 1, 1, 1, 1, 1, 1, 0, none, arguments, none),
            0
        );
    }
}

fn fault_and_wait_in_hip(culprit: &str) {
    let no_core_dump = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: this only keeps an abort from leaving a file.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core_dump) };
    let (rig, hip) = (Rig::new(0), Hip::open());
    if culprit == "hip" {
        launch_on_hip(&hip, c"store_at", UNMAPPED);
    } else {
        // SAFETY: the type is that of hip_runtime_api.h.
        let allocate: extern "C" fn(*mut *mut [u32; 2], usize, u32) -> c_int =
            unsafe { hip.function(c"hipHostMalloc") };
        let mut flags = null_mut();
        assert_eq!(allocate(&mut flags, 8, 0), 0);
        // SAFETY: HIP has just allocated these bytes.
        unsafe { flags.write([0; 2]) };
        launch_on_hip(&hip, c"gate", flags as u64);

        let stream = rig.stream();
        let kernel = rig.module.kernel::<(DevicePtr, i64)>("store_at").unwrap();
        // SAFETY: the store faults and changes nothing.
        unsafe { stream.launch(&kernel, one(), (DevicePtr::new(UNMAPPED), 0)) }.unwrap();
        assert_error(stream.synchronize(), ErrorKind::MemoryFault, &["store_at"]);
        println!("we were told");
    }
    // SAFETY: the type is that of hip_runtime_api.h.
    let synchronize: extern "C" fn() -> c_int = unsafe { hip.function(c"hipDeviceSynchronize") };
    println!("hipDeviceSynchronize returned {}", synchronize());
    // SAFETY: this ends the process. HIP's own exit handlers are not under test.
    unsafe { libc::_exit(0) };
}

#[test]
#[ignore = "needs HIP"]
fn hip_is_told_of_a_fault_or_else_rocr_aborts() {
    if let Some(culprit) = Rerun::role() {
        return fault_and_wait_in_hip(&culprit);
    }
    for (culprit, skip_abort) in [("hip", "1"), ("ours", "1"), ("hip", "0")] {
        let rerun = Rerun::this_test().limit(Duration::from_secs(120));
        let outcome = rerun.run(culprit, &[("HIP_SKIP_ABORT_ON_GPU_ERROR", skip_abort)]);
        let was_told = outcome.stdout.contains("we were told");
        assert_eq!(was_told, culprit == "ours", "{outcome}");
        if rocr_before(7, 0) || skip_abort == "0" {
            let signal = outcome.status.and_then(|status| status.signal());
            assert_eq!(signal, Some(libc::SIGABRT), "{culprit}: {outcome}");
            assert!(outcome.stderr.contains("Memory access fault"), "{outcome}");
        } else {
            assert!(outcome.succeeded(), "{culprit}: {outcome}");
            assert!(!outcome.stdout.contains("returned 0"), "{outcome}");
        }
    }
}
