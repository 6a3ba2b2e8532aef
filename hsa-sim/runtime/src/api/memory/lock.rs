//! Locked host memory, as without SVM: GPUs see it at another address.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use hsa_sim_gpu::{Backing, BlockSpec, GpuSet, PAGE, Place};
use hsa_sys::*;

use crate::ledger::{Entry, Resource};
use crate::memory::Lock;
use crate::runtime::{Runtime, call};
use crate::status::{Failure, Result, put, require};

impl Runtime {
    /// # Safety
    ///
    /// The range stays readable and writable until it is unlocked.
    unsafe fn lock(&self, start: NonNull<u8>, len: u64, gpus: GpuSet) -> Result<u64> {
        let host = start.as_ptr() as u64;
        let mut locks = self.memory.locks.lock();
        if let Some(lock) = locks.by_host.get_mut(&(host, len)) {
            lock.count += 1;
            let block = &lock.region.block;
            block.set_gpus(GpuSet(block.gpus().0 | gpus.0));
            return Ok(block.address());
        }
        let (page, span) = (host & !(PAGE - 1), len.saturating_add(host % PAGE));
        // SAFETY: an asynchronous `msync` does nothing but fail where no memory is mapped.
        if unsafe { libc::msync(page as *mut c_void, span as usize, libc::MS_ASYNC) } != 0 {
            let detail = format!("the {len} bytes at {host:#x} are not all host memory");
            return Err(Failure::new(HSA_STATUS_ERROR, detail));
        }
        let entry = Entry::new(Resource::Lock, len)?;
        let spec = BlockSpec {
            address: self.memory.device_address(span) + host % PAGE,
            len,
            place: Place::Host,
            fine: false,
            read_only: false,
            name: "locked range",
            // SAFETY: the caller vouches for the bytes, and their last line is in the same page.
            backing: unsafe { Backing::host(start, ()) },
        };
        let region = self.memory.insert(spec, gpus)?;
        let address = region.address();
        let lock = Lock {
            region,
            count: 1,
            _entry: entry,
        };
        locks.by_host.insert((host, len), lock);
        locks.by_gpu.insert(address, host);
        locks.longest = locks.longest.max(len);
        Ok(address)
    }
}

pub unsafe extern "C" fn hsa_amd_memory_lock(
    host: *mut c_void,
    size: usize,
    agents: *mut hsa_agent_t,
    count: c_int,
    out: *mut *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let start = NonNull::new(host.cast()).ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let valid = size != 0 && !out.is_null() && count >= 0 && agents.is_null() == (count == 0);
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        // SAFETY: the caller passes that many agents, memory that stays, and a place for a pointer.
        unsafe {
            let gpus = match count {
                0 => GpuSet::ALL,
                _ => runtime.gpu_set(std::slice::from_raw_parts(agents, count as usize))?,
            };
            put(out, runtime.lock(start, size as u64, gpus)? as *mut c_void)
        }
    })
}

pub extern "C" fn hsa_amd_memory_unlock(host: *mut c_void) -> hsa_status_t {
    call(|runtime| {
        if host.is_null() {
            return Ok(());
        }
        let host = host as u64;
        let mut locks = runtime.memory.locks.lock();
        let Some((&key, lock)) = locks.by_host.range_mut((host, 0)..=(host, u64::MAX)).next()
        else {
            let what = format!("{host:#x} was unlocked, but is not locked: ROCr asserts");
            return Err(runtime.crash(HSA_STATUS_ERROR, what));
        };
        lock.count -= 1;
        if lock.count > 0 {
            return Ok(());
        }
        let published = runtime.machine.host_takes_back(&lock.region.block);
        let (freed, address) = (lock.region.free(), lock.region.address());
        locks.by_host.remove(&key);
        locks.by_gpu.remove(&address);
        published.and(freed).map_err(|_| runtime.halted())
    })
}
