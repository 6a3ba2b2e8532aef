//! Allocations from pools, and access to them.

use std::ffi::c_void;

use hsa_sim_gpu::{Backing, BlockSpec, GpuSet, POISON, Place};
use hsa_sys::*;

use crate::ledger::{Entry, Resource};
use crate::memory::Allocation;
use crate::node::{Agent, Pool, PoolKind};
use crate::runtime::{Runtime, call};
use crate::status::{Result, put, require};

/// The host reaches its memory unseen, so poison cannot wait for the first touch. This much of an
/// allocation gets it at once.
const POISONED_HOST_BYTES: u64 = 1 << 20;

impl Runtime {
    fn allocate(&self, pool: Pool, len: u64) -> Result<Allocation> {
        let possible = pool.kind != PoolKind::Lds && len <= self.memory.size(pool.owner);
        require(possible, HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        let Some(charge) = self.memory.charge(pool.owner, len) else {
            if let Agent::Gpu(gpu) = pool.owner {
                self.check_queue_list(gpu)?;
            }
            return Err(HSA_STATUS_ERROR_OUT_OF_RESOURCES.into());
        };
        let resource = match (pool.owner, pool.kind) {
            (Agent::Gpu(_), _) => Resource::Vram,
            (_, PoolKind::Kernarg) => Resource::Kernarg,
            _ => Resource::HostMemory,
        };
        let entry = Entry::new(resource, len)?;
        let (fine, strict) = (
            pool.kind != PoolKind::Coarse,
            self.machine.settings().strict,
        );
        let region = match pool.owner {
            Agent::Gpu(gpu) => {
                let spec = BlockSpec {
                    address: self.memory.device_address(len),
                    len,
                    place: Place::Vram(gpu),
                    fine,
                    read_only: false,
                    name: "allocation",
                    backing: Backing::private(strict),
                };
                self.memory.insert(spec, GpuSet::NONE.with(gpu))?
            }
            Agent::Cpu(_) => {
                let region = (self.memory).host_region("allocation", len, fine, GpuSet::NONE)?;
                if pool.kind == PoolKind::Kernarg {
                    region.block.set_uncached();
                }
                if strict {
                    let poisoned = len.min(POISONED_HOST_BYTES) as usize;
                    // SAFETY: the region is host memory of at least that size, not yet shared.
                    unsafe { (region.address() as *mut u8).write_bytes(POISON, poisoned) };
                }
                region
            }
        };
        Ok(Allocation {
            region,
            pool,
            _charge: charge,
            _entry: entry,
        })
    }
}

pub unsafe extern "C" fn hsa_amd_memory_pool_allocate(
    pool: hsa_amd_memory_pool_t,
    size: usize,
    _flags: u32,
    out: *mut *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        require(
            size != 0 && !out.is_null(),
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        let allocation = runtime.allocate(runtime.pool(pool)?, size as u64)?;
        let address = allocation.region.address();
        runtime
            .memory
            .allocations
            .write()
            .insert(address, allocation);
        // SAFETY: the caller passes a place for a pointer.
        unsafe { put(out, address as *mut c_void) }
    })
}

pub extern "C" fn hsa_amd_memory_pool_free(pointer: *mut c_void) -> hsa_status_t {
    call(|runtime| {
        if pointer.is_null() {
            return Ok(());
        }
        let allocation = runtime.memory.allocations.write().remove(&(pointer as u64));
        let mut allocation = allocation.ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        allocation.region.free().map_err(|_| runtime.halted())
    })
}

pub unsafe extern "C" fn hsa_amd_agents_allow_access(
    count: u32,
    agents: *const hsa_agent_t,
    flags: *const u32,
    pointer: *const c_void,
) -> hsa_status_t {
    call(|runtime| {
        let valid = count != 0 && !agents.is_null() && flags.is_null() && !pointer.is_null();
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let (block, owner) = {
            let allocations = runtime.memory.allocations.read();
            let allocation = allocations.get(&(pointer as u64)).ok_or(HSA_STATUS_ERROR)?;
            (allocation.region.block.clone(), allocation.pool.owner)
        };
        // SAFETY: the caller passes that many agents.
        let gpus =
            runtime.gpu_set(unsafe { std::slice::from_raw_parts(agents, count as usize) })?;
        // The set is replaced. ROCr adds to it instead, but only for a fragment of a larger block.
        block.set_gpus(owner.gpu().map_or(gpus, |owner| gpus.with(owner)));
        Ok(())
    })
}
