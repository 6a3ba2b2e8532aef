//! `hsa_runtime::tool`. A tool sees the whole process, so each test has a process of its own.

mod calls;
mod flushes;
mod guarantees;
mod recorder;
mod records;
mod summary;
mod trace_file;

use hsa_runtime::{DevicePtr, Grid, InOut, Stream};

use crate::runtime::rig::{Rig, one};

/// A name with everything that JSON, a table or a terminal could take for its own.
const ODD_NAME: &str = "q\"\\\né\t{}";

/// Allocates, uploads, launches, downloads and frees once.
fn round_trip(rig: &Rig) {
    let stream = rig.stream();
    let mut x = stream.upload(&[2; 100]).unwrap();
    rig.step(&stream, &mut x, 1).unwrap();
    assert_eq!(stream.download(&x).unwrap(), [7; 100]);
}

/// Launches a kernel that faults at address 0x7000.
fn launch_fault(rig: &Rig, stream: &Stream) {
    let kernel = rig.module.kernel::<(DevicePtr, i64)>("store_at").unwrap();
    // SAFETY: no GPU has a mapping there, so the store faults and changes nothing.
    unsafe { stream.launch(&kernel, one(), (DevicePtr::new(0x7000), 0)) }.unwrap();
}

/// Runs `increment`, renamed to [`ODD_NAME`], which is as long.
fn launch_odd_name(rig: &Rig) {
    let mut file = hsa_tests::kernel_file("streams/basics.hsaco");
    while let Some(at) = file.windows(9).position(|bytes| bytes == b"increment") {
        file[at..at + 9].copy_from_slice(ODD_NAME.as_bytes());
    }
    let module = rig.gpu.load(&file).unwrap();
    let kernel = module.kernel::<(InOut<u32>,)>(ODD_NAME).unwrap();
    let stream = rig.stream();
    let mut counter = rig.gpu.pinned(1).unwrap();
    // SAFETY: the kernel touches one element.
    unsafe { stream.launch(&kernel, Grid::exact(1, 1), (&mut counter,)) }.unwrap();
    stream.synchronize().unwrap();
}
