//! Occupancy is what HIP says it is.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use hsa_runtime::{Device, Untyped};
use hsa_tests::{code_object, isolated, rocr_before};

use super::Hip;

type Handle = *mut c_void;

/// Compares every kernel in `file`, and returns how many there were.
fn compare(hip: &Hip, gpu: &Device, file: &str) -> usize {
    // SAFETY: the types are those of hip_runtime_api.h.
    let (load, find, active_blocks, potential_size) = unsafe {
        (
            hip.function::<extern "C" fn(*mut Handle, *const u8) -> c_int>(c"hipModuleLoadData"),
            hip.function::<extern "C" fn(*mut Handle, Handle, *const c_char) -> c_int>(
                c"hipModuleGetFunction",
            ),
            hip.function::<extern "C" fn(*mut u32, Handle, u32, usize) -> c_int>(
                c"hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
            ),
            hip.function::<extern "C" fn(*mut u32, *mut u32, Handle, usize, u32) -> c_int>(
                c"hipModuleOccupancyMaxPotentialBlockSize",
            ),
        )
    };
    // HIP reads the bytes for as long as its module lives.
    let bytes = code_object(gpu.agent(), file).bytes().to_vec().leak();
    let (ours, mut theirs) = (gpu.load(bytes).unwrap(), null_mut());
    assert_eq!(load(&mut theirs, bytes.as_ptr()), 0, "{file}");
    for metadata in ours.kernels() {
        let (name, mut function) = (metadata.name(), null_mut());
        let text = CString::new(name).unwrap();
        assert_eq!(find(&mut function, theirs, text.as_ptr()), 0);
        let kernel = ours.kernel::<Untyped>(name).unwrap();
        // HIP takes these chips' VGPRs to come in blocks of 8, and so counts too many waves. They
        // are compared with the compiler's figures instead, in hsa-object.
        if gpu.agent().wave_size().unwrap() == 32 && name.starts_with("vgprs_") {
            continue;
        }

        // HIP answers for sizes that cannot be launched too, where we say 0.
        let sizes = match metadata.required_group_size() {
            Some(size) => vec![size.iter().product()],
            None => vec![1, 32, 64, 65, 96, 192, 256, 320, 1000, 1024],
        };
        for size in sizes
            .into_iter()
            .filter(|&it| it <= metadata.max_group_size())
        {
            for lds in [0, 100, 5000, 20_000] {
                let mut expected = 0;
                assert_eq!(active_blocks(&mut expected, function, size, lds), 0);
                let groups = kernel
                    .with_lds(lds)
                    .map_or(0, |it| it.groups_per_compute_unit(size).unwrap());
                assert_eq!(
                    groups, expected,
                    "{name} in {file}, {size} items, {lds} bytes"
                );
            }
        }
        let (mut groups, mut size, limit) = (0, 0, metadata.max_group_size());
        assert_eq!(
            potential_size(&mut groups, &mut size, function, 0, limit),
            0
        );
        // HIP rounds up to whole waves, even past what the kernel allows.
        let best = kernel.best_group_size().unwrap();
        assert_eq!(
            (
                best.next_multiple_of(metadata.wave_size()),
                kernel.resident_groups(best).unwrap()
            ),
            (size, groups),
            "{name} in {file}"
        );
    }
    ours.kernels().count()
}

#[test]
#[ignore = "needs HIP"]
fn on_every_kernel_of_the_corpus() {
    const FILES: &str = "atomics_fp.hsaco atomics_int.hipfb bytes.hsaco collatz.hsaco dims_v4.hsaco \
        dims_v5.hipfb div64.hsaco fnptr.hsaco globals.hsaco half.hsaco math_f32.hsaco math_f64.ccob \
        matmul_lds.ccob mfma_f64.hsaco printf_cl.hsaco printf_hip.hsaco recursion.hsaco reduce.hsaco \
        saxpy.hsaco scan_dynlds.hsaco scratch_sort.hsaco stencil3d.hipfb tr_cumsum_bf16.hsaco \
        tr_matmul_f16.hsaco tr_softmax.hsaco triad.hsaco wave.hsaco";
    isolated(&[], || {
        let (hip, gpu) = (Hip::open(), Device::open(0).unwrap());
        for file in FILES.split_whitespace() {
            assert!(compare(&hip, &gpu, file) > 0, "{file}");
        }
    });
}

#[test]
#[ignore = "needs HIP"]
fn on_every_chip_of_the_driver() {
    // HIP 6.3 does not count by workgroup processors on Radeon GPUs, as HIP 7 does.
    let chips = ["gfx90a", "gfx942", "gfx1100", "gfx1201"];
    for &chip in &chips[..if rocr_before(7, 0) { 2 } else { 4 }] {
        isolated(
            &[("HSA_RS_SIM_CHIP", chip), ("HSA_RS_SIM_GPUS", "1")],
            || {
                let (hip, gpu) = (Hip::open(), Device::open(0).unwrap());
                assert_eq!(compare(&hip, &gpu, "occupancy.ccob"), 8);
                if gpu.agent().wave_size().unwrap() == 32 {
                    assert_eq!(compare(&hip, &gpu, "occupancy_wave64.ccob"), 8);
                }
            },
        );
    }
}
