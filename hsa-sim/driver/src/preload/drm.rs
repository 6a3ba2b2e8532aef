//! The part of libdrm that ROCr needs to start.

use std::ffi::{c_char, c_int, c_void};

use hsa_sim_gpu::MAX_GPUS;

use super::files::open_device;
use crate::process;
use crate::topology::GPU_CLOCK_HZ;

/// The start of `amdgpu_gpu_info`.
#[repr(C)]
struct GpuInfo {
    asic_id: u32,
    chip_revisions: [u32; 2],
    family_id: u32,
    flags_and_clocks: [u64; 3],
    shader_engines_to_pipes: [u32; 8],
    counter_khz: u32,
}

const GPU_INFO_BYTES: usize = 416;

/// The handle of each simulated device is the address of one of these.
static DEVICES: [u8; MAX_GPUS] = [0; MAX_GPUS];

/// The GPU for which a device handle stands, if it is one of ours.
pub(super) fn gpu_of(device: *const c_void) -> Option<usize> {
    Some(device.addr().wrapping_sub(DEVICES.as_ptr().addr())).filter(|&gpu| gpu < MAX_GPUS)
}

#[unsafe(export_name = "drmOpenRender")]
unsafe extern "C" fn open_render(minor: c_int) -> c_int {
    if process::running().is_some() {
        return open_device(Some(minor as usize));
    }
    // SAFETY: the caller keeps libdrm's contract.
    unsafe {
        next!(c"drmOpenRender": unsafe extern "C" fn(c_int) -> c_int).map_or(-1, |f| f(minor))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_device_initialize(
    fd: c_int,
    major: *mut u32,
    minor: *mut u32,
    handle: *mut *const c_void,
) -> c_int {
    type Next = unsafe extern "C" fn(c_int, *mut u32, *mut u32, *mut *const c_void) -> c_int;
    // SAFETY: the caller keeps libdrm's contract.
    unsafe {
        let Some(gpu) = process::running().and_then(|driver| driver.device_file.gpu_of(fd)) else {
            let next = next!(c"amdgpu_device_initialize": Next);
            return next.map_or(-libc::ENODEV, |next| next(fd, major, minor, handle));
        };
        (*major, *minor, *handle) = (3, 54, DEVICES.as_ptr().wrapping_add(gpu).cast());
    }
    0
}

/// Defines a function of a device handle that answers for our devices and passes on the others.
macro_rules! device_function {
    ($symbol:literal $name:ident($($argument:ident: $type:ty),*) -> $result:ty $ours:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(handle: *const c_void $(, $argument: $type)*) -> $result {
            type Next = unsafe extern "C" fn(*const c_void $(, $type)*) -> $result;
            // SAFETY: the caller keeps libdrm's contract.
            unsafe {
                if gpu_of(handle).is_none() && let Some(next) = next!($symbol: Next) {
                    return next(handle $(, $argument)*);
                }
            }
            $ours
        }
    };
}

device_function!(c"amdgpu_device_deinitialize" amdgpu_device_deinitialize() -> c_int { 0 });

device_function!(c"amdgpu_device_get_fd" amdgpu_device_get_fd() -> c_int {
    process::running().map_or(-1, |driver| driver.device_file.descriptor())
});

device_function!(c"amdgpu_get_marketing_name" amdgpu_get_marketing_name() -> *const c_char {
    process::running().map_or(c"", |driver| driver.topology.chip().product).as_ptr()
});

device_function!(c"amdgpu_query_gpu_info" amdgpu_query_gpu_info(info: *mut GpuInfo) -> c_int {
    let Some(driver) = process::running() else {
        return -libc::ENODEV;
    };
    // SAFETY: the caller passes a whole `amdgpu_gpu_info`.
    let info = unsafe {
        info.cast::<u8>().write_bytes(0, GPU_INFO_BYTES);
        &mut *info
    };
    info.asic_id = driver.topology.chip().device_id;
    info.family_id = driver.topology.chip().family_id;
    info.counter_khz = (GPU_CLOCK_HZ / 1000) as u32;
    0
});
