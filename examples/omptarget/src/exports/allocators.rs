//! `omp_target_alloc`, and LLVM's allocators, which libomp's `omp_alloc` also calls.

use std::collections::BTreeMap;
use std::ffi::c_int;

use anyhow::{Context, Result};
use hsa_runtime::{Device, HostBuffer};
use parking_lot::Mutex;

use super::routines::{number, on};
use super::{checked, or_exit};
use crate::device::{self, Gpu};
use crate::memory::PINNED;
use crate::ompt;

static LOCKED: Mutex<BTreeMap<u64, HostBuffer<u8>>> = Mutex::new(BTreeMap::new());

/// Whether the bytes are in one allocation of pinned memory.
pub fn holds(address: u64, size: usize) -> bool {
    PINNED.get::<u8>(address, size.max(1)).is_ok()
}

fn malloc(size: usize) -> u64 {
    // SAFETY: malloc has no preconditions.
    unsafe { libc::malloc(size) as u64 }
}

fn allocate_on_device(size: usize, device: c_int, caller: usize) -> Result<u64> {
    let address = on(device, caller, |gpu| gpu.memory.allocate(size, 0))?;
    Ok(address.unwrap_or_else(|| malloc(size)))
}

/// # Safety
/// If the device is the host, the address is from `malloc`.
unsafe fn free_on_device(address: u64, device: c_int, caller: usize) -> Result<()> {
    if on(device, caller, |gpu: &mut Gpu| gpu.memory.free(address))?.is_none() {
        // SAFETY: the caller's promise.
        unsafe { libc::free(address as *mut _) };
    }
    Ok(())
}

/// Fine-grained, as in LLVM's library, so that atomics work between the host and a kernel.
fn allocate_pinned(size: usize, device: c_int, _caller: usize) -> Result<u64> {
    if number(device) as usize == device::count()? {
        return Ok(malloc(size));
    }
    let memory = Device::open(device as usize)?.fine_grained::<u8>(size)?;
    PINNED.insert(&memory)?;
    Ok(memory.as_ptr() as u64)
}

/// # Safety
/// If the device is the host, the address is pinned or from `malloc`.
unsafe fn free_pinned(address: u64, device: c_int, _caller: usize) -> Result<()> {
    if PINNED.remove(address).is_some() {
        return Ok(());
    }
    let on_host = number(device) as usize == device::count()?;
    anyhow::ensure!(on_host, "{address:#x} was not allocated as pinned memory");
    // SAFETY: the caller's promise.
    unsafe { libc::free(address as *mut _) };
    Ok(())
}

macro_rules! allocators {
    ($($alloc_name:ident, $free_name:ident = $allocate:ident, $free:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $alloc_name(size: usize, device: c_int) -> u64 {
            if size == 0 {
                return 0;
            }
            checked(stringify!($alloc_name), $allocate(size, device, ompt::caller())).unwrap_or(0)
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $free_name(address: u64, device: c_int) {
            if address != 0 {
                // SAFETY: the program has the address from the matching allocator.
                or_exit(stringify!($free_name), unsafe { $free(address, device, ompt::caller()) });
            }
        }
    )*};
}

allocators! {
    omp_target_alloc, omp_target_free = allocate_on_device, free_on_device;
    llvm_omp_target_alloc_device, llvm_omp_target_free_device = allocate_on_device, free_on_device;
    llvm_omp_target_alloc_host, llvm_omp_target_free_host = allocate_pinned, free_pinned;
    llvm_omp_target_alloc_shared, llvm_omp_target_free_shared = allocate_pinned, free_pinned;
}

/// Only a kernel has dynamic LDS.
#[unsafe(no_mangle)]
extern "C" fn llvm_omp_target_dynamic_shared_alloc() -> u64 {
    0
}

/// Returns the address by which kernels reach the memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn llvm_omp_target_lock_mem(host: *mut u8, size: usize, _device: c_int) -> u64 {
    let lock = || {
        if size == 0 || device::count()? == 0 {
            return Ok(0);
        }
        // SAFETY: the program keeps the memory until it unlocks it.
        let memory = unsafe { Device::open(0)?.pin_raw(host, size)? };
        let address = memory.share().address();
        LOCKED.lock().insert(host as u64, memory);
        Ok(address)
    };
    checked("llvm_omp_target_lock_mem", lock()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn llvm_omp_target_unlock_mem(host: u64, _device: c_int) {
    let memory = LOCKED.lock().remove(&host);
    let memory = memory.with_context(|| format!("{host:#x} is not locked"));
    checked(
        "llvm_omp_target_unlock_mem",
        memory.and_then(|memory| Ok(memory.unpin()?)),
    );
}
