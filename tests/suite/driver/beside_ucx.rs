//! A memory fault ends a process that may be waiting inside UCX, where no error can reach it.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use hsa_runtime::{DevicePtr, ErrorKind};
use hsa_tests::{Rerun, assert_error};

use crate::runtime::rig::{Rig, one};

fn fault_and_wait() {
    let no_core_dump = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: this only keeps an abort from leaving a file.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core_dump) };
    let rig = Rig::new(0);
    let stream = rig.stream();
    let kernel = rig.module.kernel::<(DevicePtr, i64)>("store_at").unwrap();
    // SAFETY: no GPU has a mapping there, so the store faults and changes nothing.
    unsafe { stream.launch(&kernel, one(), (DevicePtr::new(0x7000), 0)) }.unwrap();
    assert_error(stream.synchronize(), ErrorKind::MemoryFault, &["store_at"]);
    println!("we were told");
    std::thread::sleep(Duration::MAX);
}

#[test]
#[ignore = "needs the simulated driver"]
fn our_waits_are_told_and_then_rocr_aborts() {
    if let Some(library) = Rerun::role() {
        let library = std::ffi::CString::new(library).unwrap();
        // SAFETY: it is a copy of a library that does nothing when it is loaded.
        assert!(!unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW) }.is_null());
        return fault_and_wait();
    }
    // Only the name of UCX's module matters, so any small library stands in for it.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let small = maps.split_whitespace().find(|it| it.contains("libgcc_s"));
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libuct_rocm.so.0");
    std::fs::copy(small.unwrap(), &library).unwrap();

    let rerun = Rerun::this_test().limit(hsa_tests::PATIENCE);
    let outcome = rerun.run(library.to_str().unwrap(), &[]);
    assert!(outcome.stdout.contains("we were told"), "{outcome}");
    let signal = outcome.status.and_then(|status| status.signal());
    assert_eq!(signal, Some(libc::SIGABRT), "{outcome}");
}
