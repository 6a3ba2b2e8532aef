//! Launches that a chip or a machine cannot do are refused, and estimates respect its limits.

use hsa::ErrorKind;
use hsa_runtime::{Device, DevicePtr, Grid, Groups};
use hsa_tests::{assert_error, isolated, kernel_file, rocr_before};

use super::driver;

#[test]
#[ignore = "needs the simulated driver"]
fn only_gfx12_limits_the_groups_along_y_and_z() {
    for (chip, since, is_limited) in [("gfx1100", 0, false), ("gfx1201", 3, true)] {
        isolated(&[("HSA_RS_SIM_CHIP", chip)], || {
            if rocr_before(6, since) {
                // These releases leave out a GPU that they do not know.
                assert_error(Device::open(0), ErrorKind::NoDevice, &[]);
                return;
            }
            let gpu = Device::open(0).unwrap();
            let module = gpu.load(&kernel_file("occupancy.ccob")).unwrap();
            let (kernel, stream) = (
                module.kernel::<()>("vgprs_64").unwrap(),
                gpu.stream().unwrap(),
            );
            // SAFETY: the kernel does nothing.
            let launch = |groups: [u32; 3]| unsafe {
                stream.launch(&kernel, Grid::new(Groups::new(groups), [2, 4, 8]), ())
            };
            launch([70_000, 65_535, 65_535]).unwrap();
            for (groups, axis) in [([1, 65_536, 1], "along y"), ([1, 1, 65_536], "along z")] {
                if is_limited {
                    let words = ["65536 groups", axis, "65535"];
                    assert_error(launch(groups), ErrorKind::InvalidArgument, &words);
                } else {
                    launch(groups).unwrap();
                }
            }
            stream.synchronize().unwrap();
        });
    }
}

#[test]
#[ignore = "needs the simulated driver"]
fn hostcall_is_refused_without_pcie_atomics() {
    let machine = [
        ("HSA_RS_SIM_LINK", "pcie"),
        ("HSA_RS_SIM_PCIE_ATOMICS", "off"),
    ];
    isolated(&machine, || {
        let gpu = Device::open(0).unwrap();
        let stream = gpu.stream().unwrap();
        let chatter = |file| {
            let kernel = gpu
                .load(&kernel_file(file))?
                .kernel::<(u32, u32)>("chatter")?;
            // SAFETY: the kernel takes no pointer, and is asked for no lines.
            unsafe { stream.launch(&kernel, Grid::exact(1, 1), (0, 0)) }?;
            stream.synchronize()
        };
        let words = ["chatter", "PCIe atomics", "-mprintf-kind=buffered"];
        assert_error(chatter("services.hsaco"), ErrorKind::Unsupported, &words);
        chatter("services_buffered.hsaco").unwrap();
    });
}

/// A stack of 100,000 bytes for every wave of every queue would be more than the GPU has.
#[test]
#[ignore = "needs the simulated driver"]
fn a_large_stack_does_not_empty_the_cache() {
    isolated(&[("HSA_RS_SIM_EXECUTE", "off")], || {
        let gpu = Device::open(0).unwrap();
        let (stream, module) = (
            gpu.stream().unwrap(),
            gpu.load(&kernel_file("recursion.hsaco")).unwrap(),
        );
        let kernel = module.kernel::<(DevicePtr, DevicePtr, DevicePtr, DevicePtr)>("recursion");
        let (kernel, null) = (
            kernel.unwrap().with_stack(100_000).unwrap(),
            DevicePtr::new(0),
        );
        let round = || {
            drop(stream.alloc::<u8>(4 << 20).unwrap());
            // SAFETY: nothing is executed.
            unsafe { stream.launch(&kernel, Grid::exact(1, 1), (null, null, null, null)) }.unwrap();
            stream.synchronize().unwrap();
            driver().counter("ioctl.free_memory")
        };
        round();
        assert_eq!(round(), round());
    });
}
