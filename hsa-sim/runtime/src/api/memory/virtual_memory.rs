//! Virtual memory: addresses and VRAM that are acquired apart, and then joined.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;

use hsa_sim_gpu::{BlockSpec, GpuSet, PAGE, POISON, Place};
use hsa_sys::*;

use crate::ledger::{Entry, Resource};
use crate::memory::Physical;
use crate::node::{Agent, PoolKind};
use crate::runtime::{Runtime, call};
use crate::status::{Failure, Result, put, require};

/// Above [`DEVICE_ADDRESSES`](super::DEVICE_ADDRESSES), and as closed to the host.
const RESERVED_ADDRESSES: Range<u64> = 0x4000_0000_0000..0x5000_0000_0000;
const ALIGNMENT: u64 = 2 << 20;
const POISONED_BYTES: u64 = 1 << 20;

impl Runtime {
    fn physical(&self, handle: hsa_amd_vmem_alloc_handle_t) -> Result<Arc<Physical>> {
        let tables = self.memory.virtual_memory.lock();
        let physical = tables.physical.get(&handle.handle).cloned();
        Ok(physical.ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?)
    }
}

pub unsafe extern "C" fn hsa_amd_vmem_address_reserve(
    out: *mut *mut c_void,
    size: usize,
    _wish: u64,
    _flags: u64,
) -> hsa_status_t {
    call(|runtime| {
        let len = size as u64;
        require(
            len != 0 && !out.is_null(),
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        let reserved = &mut runtime.memory.virtual_memory.lock().reserved;
        let mut address = RESERVED_ADDRESSES.start;
        for (&start, &taken) in reserved.iter() {
            if start - address > len {
                break;
            }
            address = (start + taken + 1).next_multiple_of(ALIGNMENT);
        }
        let fits = len.is_multiple_of(PAGE) && len < RESERVED_ADDRESSES.end.saturating_sub(address);
        require(fits, HSA_STATUS_ERROR_OUT_OF_RESOURCES)?;
        reserved.insert(address, len);
        // SAFETY: the caller passes a place for a pointer.
        unsafe { put(out, address as *mut c_void) }
    })
}

pub extern "C" fn hsa_amd_vmem_address_free(start: *mut c_void, size: usize) -> hsa_status_t {
    call(|runtime| {
        let (tables, address) = (&mut *runtime.memory.virtual_memory.lock(), start as u64);
        let len = *(tables.reserved.get(&address)).ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        require(len == size as u64, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let is_unused = !tables.has_mapping_in(address..address + len);
        require(is_unused, HSA_STATUS_ERROR_RESOURCE_FREE)?;
        tables.reserved.remove(&address);
        Ok(())
    })
}

pub unsafe extern "C" fn hsa_amd_vmem_handle_create(
    pool: hsa_amd_memory_pool_t,
    size: usize,
    _kind: hsa_amd_memory_type_t,
    _flags: u64,
    out: *mut hsa_amd_vmem_alloc_handle_t,
) -> hsa_status_t {
    call(|runtime| {
        let (pool, len) = (runtime.pool(pool)?, size as u64);
        let valid = len != 0 && len.is_multiple_of(PAGE) && pool.kind != PoolKind::Lds;
        let gpu = pool.owner.gpu().filter(|_| valid && !out.is_null());
        let gpu = gpu.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let possible = len <= runtime.memory.size(pool.owner);
        require(possible, HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        let Some(charge) = runtime.memory.charge(pool.owner, len) else {
            runtime.check_queue_list(gpu)?;
            return Err(HSA_STATUS_ERROR_OUT_OF_RESOURCES.into());
        };
        let entry = Entry::new(Resource::Vram, len)?;
        let extent = runtime.memory.shareable(len)?;
        if runtime.machine.settings().strict {
            let bytes = len.min(POISONED_BYTES) as usize;
            // SAFETY: the extent is new, and at least so long.
            unsafe { extent.as_ptr().write_bytes(POISON, bytes) };
        }
        let physical = Physical {
            extent,
            gpu,
            fine: pool.kind != PoolKind::Coarse,
            _charge: Some((charge, entry)),
        };
        // SAFETY: the caller passes a place for a handle.
        unsafe { put(out, runtime.memory.virtual_memory.lock().add(physical)) }
    })
}

pub extern "C" fn hsa_amd_vmem_handle_release(handle: hsa_amd_vmem_alloc_handle_t) -> hsa_status_t {
    call(|runtime| {
        let released = (runtime.memory.virtual_memory.lock().physical).remove(&handle.handle);
        require(released.is_some(), HSA_STATUS_ERROR_INVALID_ALLOCATION)
    })
}

pub extern "C" fn hsa_amd_vmem_map(
    start: *mut c_void,
    size: usize,
    offset: usize,
    handle: hsa_amd_vmem_alloc_handle_t,
    _flags: u64,
) -> hsa_status_t {
    call(|runtime| {
        let (address, len, physical) = (start as u64, size as u64, runtime.physical(handle)?);
        let tables = &mut *runtime.memory.virtual_memory.lock();
        let end = address.saturating_add(len);
        let reserved = tables.reserved.range(..=address).next_back();
        let valid = reserved.is_some_and(|(start, len)| end <= start + len)
            && !tables.has_mapping_in(address..end)
            && (address | len).is_multiple_of(PAGE)
            && len != 0
            && offset == 0;
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let backing = physical.extent.backing(0, len);
        let spec = BlockSpec {
            address,
            len,
            place: Place::Vram(physical.gpu),
            fine: physical.fine,
            read_only: false,
            name: "mapping",
            backing: backing.ok_or(HSA_STATUS_ERROR_OUT_OF_RESOURCES)?,
        };
        let region = runtime.memory.insert(spec, GpuSet::NONE)?;
        tables.mappings.insert(address, (region, physical));
        Ok(())
    })
}

pub extern "C" fn hsa_amd_vmem_unmap(start: *mut c_void, size: usize) -> hsa_status_t {
    call(|runtime| {
        let mut tables = runtime.memory.virtual_memory.lock();
        let mapping = tables.mappings.get(&(start as u64));
        let (region, _) = mapping.ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        require(
            region.size() == size as u64,
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        let mapping = tables.mappings.remove(&(start as u64));
        drop(tables);
        let freed = mapping.map_or(Ok(()), |(mut region, _)| region.free());
        freed.map_err(|_| runtime.halted())
    })
}

/// As under ROCr, a GPU that is named may read and write, whatever permission it is given: libdrm's
/// `amdgpu_bo_va_op` does not pass that on.
pub unsafe extern "C" fn hsa_amd_vmem_set_access(
    start: *mut c_void,
    size: usize,
    list: *const hsa_amd_memory_access_desc_t,
    count: usize,
) -> hsa_status_t {
    call(|runtime| {
        require(
            !list.is_null() && count != 0,
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        let mut gpus = GpuSet::NONE;
        // SAFETY: the caller passes that many entries.
        for entry in unsafe { std::slice::from_raw_parts(list, count) } {
            let Agent::Gpu(gpu) = runtime.node.agent(entry.agent_handle)? else {
                return Err(Failure::not_simulated("the host's access to VRAM"));
            };
            gpus = gpus.with(gpu);
        }
        let tables = runtime.memory.virtual_memory.lock();
        let (mut blocks, mut at) = (Vec::new(), start as u64);
        while at < (start as u64).saturating_add(size as u64) {
            let (region, _) = tables
                .mappings
                .get(&at)
                .ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
            blocks.push(&region.block);
            at = region.block.end();
        }
        for block in blocks {
            block.set_gpus(GpuSet(block.gpus().0 | gpus.0));
        }
        Ok(())
    })
}

pub unsafe extern "C" fn hsa_amd_vmem_export_shareable_handle(
    out: *mut c_int,
    handle: hsa_amd_vmem_alloc_handle_t,
    _flags: u64,
) -> hsa_status_t {
    call(|runtime| {
        let physical = runtime.physical(handle)?;
        let description = runtime.describe_vram(physical.gpu, physical.fine);
        // SAFETY: the caller passes a place for a descriptor.
        unsafe { super::sharing::put_descriptor(out, &physical.extent, description) }
    })
}

pub unsafe extern "C" fn hsa_amd_vmem_import_shareable_handle(
    fd: c_int,
    out: *mut hsa_amd_vmem_alloc_handle_t,
) -> hsa_status_t {
    call(|runtime| {
        require(fd >= 0 && !out.is_null(), HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        // SAFETY: the descriptor is only used during this call.
        let fd = unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) };
        let opened = hsa_sim_gpu::ExtentSource::behind(fd).and_then(|source| source.open());
        let (extent, description) =
            opened.map_err(|error| Failure::new(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS, error))?;
        let gpu = runtime.node.owner_of(description.place);
        let physical = Physical {
            extent: Arc::new(extent),
            gpu: gpu.ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?,
            fine: description.fine,
            _charge: None,
        };
        // SAFETY: the caller passes a place for a handle.
        unsafe { put(out, runtime.memory.virtual_memory.lock().add(physical)) }
    })
}
