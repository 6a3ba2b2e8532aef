//! The device queries and memory routines of `omp.h`. A device address is a `u64` here.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{ptr, slice};

use anyhow::{Context, Result, ensure};
use hsa_runtime::Device;
use once_cell::sync::OnceCell;

use super::{allocators, checked, or_exit};
use crate::abi::{self, Dependence};
use crate::device::{self, Gpu};
use crate::libraries;
use crate::ompt::{self, Kind};

/// The host's device number is the number of devices.
#[unsafe(no_mangle)]
extern "C" fn omp_get_num_devices() -> c_int {
    or_exit("count the devices", device::count()) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_initial_device() -> c_int {
    omp_get_num_devices()
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_device_num() -> c_int {
    omp_get_num_devices()
}

/// Since OpenMP 5.2 the host also has the number -1.
pub fn number(device: c_int) -> c_int {
    if device == -1 {
        omp_get_initial_device()
    } else {
        device
    }
}

/// By device number.
fn uids() -> &'static [CString] {
    static UIDS: OnceCell<Vec<CString>> = OnceCell::new();
    let uids = UIDS.get_or_try_init(|| {
        let uid = |index| Ok(CString::new(Device::open(index)?.agent().uuid()?)?);
        let host = Ok(c"HOST".into());
        (0..device::count()?)
            .map(uid)
            .chain([host])
            .collect::<Result<_>>()
    });
    or_exit("name the devices", uids).as_slice()
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_uid_from_device(device: c_int) -> *const c_char {
    let uid = uids().get(number(device) as usize);
    uid.map_or(ptr::null(), |uid| uid.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_get_device_from_uid(uid: *const c_char) -> c_int {
    const INVALID_DEVICE: c_int = -2;
    // SAFETY: the program gave a C string.
    let uid = (!uid.is_null()).then(|| unsafe { CStr::from_ptr(uid) });
    let found = uids().iter().position(|ours| Some(&**ours) == uid);
    found.map_or(INVALID_DEVICE, |index| index as c_int)
}

/// Runs `body` on a device. `None`, and `body` is not run, if the number is the host's.
pub fn on<T>(
    device: c_int,
    caller: usize,
    body: impl FnOnce(&mut Gpu) -> Result<T>,
) -> Result<Option<T>> {
    let Some(mut gpu) = device::lock(number(device).into())? else {
        return Ok(None);
    };
    device::construct(&mut gpu, Kind::Routine, 0, caller, |gpu| body(gpu)).map(Some)
}

fn status<T>(routine: &str, result: Result<T>) -> c_int {
    checked(routine, result).map_or(-1, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_mapped_ptr(host: usize, device: c_int) -> u64 {
    let found = device::lock(number(device).into()).map(|gpu| match gpu {
        Some(gpu) => {
            let shared = libraries::share_memory().then_some(host as u64);
            gpu.maps.lookup(host).or(shared).unwrap_or(0)
        }
        None => host as u64,
    });
    checked("look up a mapping", found).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn omp_target_is_present(host: usize, device: c_int) -> c_int {
    // As in LLVM's library, memory that is merely shared does not count as present.
    let found = device::lock(number(device).into())
        .map(|gpu| host != 0 && gpu.is_none_or(|gpu| gpu.maps.lookup(host).is_some()));
    checked("omp_target_is_present", found)
        .unwrap_or(false)
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn omp_target_is_accessible(address: u64, size: usize, device: c_int) -> c_int {
    let found = device::lock(number(device).into()).and_then(|gpu| match gpu {
        _ if address == 0 => Ok(false),
        Some(gpu) => Ok(gpu.memory.bytes(address, size).is_ok()
            || allocators::holds(address, size)
            || device::reaches_host_memory(&gpu.device)?),
        None => Ok(true),
    });
    checked("omp_target_is_accessible", found)
        .unwrap_or(false)
        .into()
}

/// The number of the device whose memory is at an address that the program ascribes to `device`.
/// That is the host for pinned memory, and for any of its memory that is shared.
fn owner(address: u64, size: usize, device: c_int) -> Result<c_int> {
    let is_shared = || {
        let gpu = device::lock(number(device).into())?;
        anyhow::Ok(gpu.is_some_and(|gpu| gpu.memory.bytes(address, 1).is_err()))
    };
    let on_host = allocators::holds(address, size) || libraries::share_memory() && is_shared()?;
    Ok(number(if on_host { -1 } else { device }))
}

#[unsafe(no_mangle)]
extern "C" fn omp_target_associate_ptr(
    host: usize,
    address: u64,
    size: usize,
    offset: u64,
    device: c_int,
) -> c_int {
    let (caller, address) = (ompt::caller(), address.wrapping_add(offset));
    let result = on(device, caller, |gpu| {
        ensure!(
            host != 0 && address != 0 && size != 0,
            "a pointer or the size is zero"
        );
        gpu.maps.associate(host, size, address)?;
        ompt::association(true, host, address, device, size, caller);
        Ok(())
    });
    status(
        "omp_target_associate_ptr",
        result.and_then(|done| done.context("the device is the host")),
    )
}

#[unsafe(no_mangle)]
extern "C" fn omp_target_disassociate_ptr(host: usize, device: c_int) -> c_int {
    let caller = ompt::caller();
    let result = on(device, caller, |gpu| {
        gpu.maps.disassociate(host)?;
        ompt::association(false, host, 0, device, 0, caller);
        Ok(())
    });
    status(
        "omp_target_disassociate_ptr",
        result.and_then(|done| done.context("the device is the host")),
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_memset(
    address: u64,
    value: c_int,
    size: usize,
    device: c_int,
) -> u64 {
    let fill = |gpu: &mut Gpu| gpu.memory.fill(address, size, value as u8);
    let caller = ompt::caller();
    let on_device = || on(owner(address, size, device)?, caller, fill);
    if address != 0 && or_exit("omp_target_memset", on_device()).is_none() {
        // SAFETY: the program gave `size` bytes of host memory.
        unsafe { ptr::write_bytes(address as *mut u8, value as u8, size) };
    }
    address
}

/// An address and its device number.
type Place = (u64, c_int);

/// # Safety
/// A place on the host has `size` bytes.
unsafe fn copy(
    (to, to_device): Place,
    (from, from_device): Place,
    size: usize,
    caller: usize,
) -> Result<()> {
    if size == 0 {
        return Ok(());
    }
    ensure!(to != 0 && from != 0, "a pointer is null");
    let (to_device, from_device) = (owner(to, size, to_device)?, owner(from, size, from_device)?);
    let host = omp_get_initial_device();
    // SAFETY: the caller's promise. Device addresses are checked by `Memory`.
    unsafe {
        match (to_device == host, from_device == host) {
            (true, true) => ptr::copy(from as *const u8, to as *mut u8, size),
            (false, true) => {
                let bytes = slice::from_raw_parts(from as *const u8, size);
                on(to_device, caller, |gpu| gpu.memory.write(to, bytes))?;
            }
            (true, false) => {
                let bytes = slice::from_raw_parts_mut(to as *mut u8, size);
                on(from_device, caller, |gpu| gpu.memory.read(from, bytes))?;
            }
            (false, false) => {
                // The source's lock is given up first, so that opposite copies cannot deadlock.
                let owner = device::lock(from_device.into())?.context("the source is the host")?;
                let source = owner.memory.bytes(from, size)?;
                drop(owner);
                on(to_device, caller, |gpu| {
                    if (to, to_device) != (from, from_device) {
                        return gpu.memory.copy(to, &source);
                    }
                    ompt::copy_onto_itself(to, to_device, size, caller);
                    Ok(())
                })?;
            }
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_memcpy(
    to: u64,
    from: u64,
    size: usize,
    to_offset: u64,
    from_offset: u64,
    to_device: c_int,
    from_device: c_int,
) -> c_int {
    let to = (to.wrapping_add(to_offset), to_device);
    let from = (from.wrapping_add(from_offset), from_device);
    // SAFETY: the program gave `size` bytes at each end.
    status("omp_target_memcpy", unsafe {
        copy(to, from, size, ompt::caller())
    })
}

/// With two null pointers, returns how many dimensions it can copy.
#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_memcpy_rect(
    to: u64,
    from: u64,
    element: u64,
    dimensions: c_int,
    volume: *const u64,
    to_offsets: *const u64,
    from_offsets: *const u64,
    to_shape: *const u64,
    from_shape: *const u64,
    to_device: c_int,
    from_device: c_int,
) -> c_int {
    let arrays = [volume, to_offsets, from_offsets, to_shape, from_shape];
    if to == 0 && from == 0 {
        return c_int::MAX;
    }
    let caller = ompt::caller();
    let copy_rows = || {
        ensure!(
            to != 0 && from != 0 && !arrays.contains(&ptr::null()),
            "a pointer is null"
        );
        ensure!(dimensions > 0, "there are {dimensions} dimensions");
        // SAFETY: each array has an item for each dimension.
        let arrays =
            arrays.map(|array| unsafe { slice::from_raw_parts(array, dimensions as usize) });
        let [volume, to_offsets, from_offsets, to_shape, from_shape] = arrays;
        let last = volume.len() - 1;
        let start_of = |mut row: u64, offsets: &[u64], shape: &[u64]| {
            let (mut index, mut stride) = (offsets[last], 1);
            for axis in (0..last).rev() {
                stride *= shape[axis + 1];
                index += (offsets[axis] + row % volume[axis]) * stride;
                row /= volume[axis];
            }
            index * element
        };
        (0..volume[..last].iter().product()).try_for_each(|row| {
            let to = (to + start_of(row, to_offsets, to_shape), to_device);
            let from = (from + start_of(row, from_offsets, from_shape), from_device);
            // SAFETY: the program gave arrays of these shapes.
            unsafe { copy(to, from, (volume[last] * element) as usize, caller) }
        })
    };
    status("omp_target_memcpy_rect", copy_rows())
}

/// OpenMP lets the task of an asynchronous routine run at once, after those it depends on.
macro_rules! asynchronous {
    ($($name:ident = $routine:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($arg: $type,)*
            count: c_int,
            objects: *const *const Dependence,
        ) -> $result {
            // SAFETY: the program gave `count` depend objects, and what the routine needs.
            unsafe {
                let mut list: Vec<_> = (0..count as isize).map(|i| **objects.offset(i)).collect();
                abi::wait_for(&mut list);
                $routine($($arg),*)
            }
        }
    )*};
}

asynchronous! {
    omp_target_memset_async = omp_target_memset(
        address: u64, value: c_int, size: usize, device: c_int
    ) -> u64;
    omp_target_memcpy_async = omp_target_memcpy(
        to: u64, from: u64, size: usize, to_offset: u64, from_offset: u64,
        to_device: c_int, from_device: c_int
    ) -> c_int;
    omp_target_memcpy_rect_async = omp_target_memcpy_rect(
        to: u64, from: u64, element: u64, dimensions: c_int, volume: *const u64,
        to_offsets: *const u64, from_offsets: *const u64,
        to_shape: *const u64, from_shape: *const u64, to_device: c_int, from_device: c_int
    ) -> c_int;
}
