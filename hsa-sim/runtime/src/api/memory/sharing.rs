//! VRAM for other processes, by an IPC handle or as a dma-buf.

use std::ffi::{c_int, c_void};
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use hsa_sim_gpu::{Block, BlockSpec, Description, Extent, ExtentSource, PAGE, Place};
use hsa_sys::*;

use crate::memory::exhausted;
use crate::runtime::{Runtime, call};
use crate::status::{Failure, Result, put, require};

impl Runtime {
    pub(super) fn describe_vram(&self, gpu: usize, fine: bool) -> Description {
        let place = Place::Vram(self.node.die(gpu));
        Description { place, fine }
    }

    /// The allocation that holds an address.
    fn allocation_at(&self, address: u64) -> Option<Arc<Block>> {
        let allocations = self.memory.allocations.read();
        let (_, allocation) = allocations.range(..=address).next_back()?;
        Some(allocation.region.block.clone()).filter(|block| address < block.end())
    }

    /// Fails with `refusal` for host memory, which is the process's own pages.
    fn share(&self, block: &Block, refusal: hsa_status_t) -> Result<(Arc<Extent>, Description)> {
        let Place::Vram(gpu) = block.place() else {
            return Err(refusal.into());
        };
        let extent = block.share(self.memory.file()?).map_err(exhausted)?;
        Ok((extent, self.describe_vram(gpu, block.is_fine())))
    }
}

/// The handle by which another process opens an extent.
pub fn ipc_handle(extent: &Extent, description: Description) -> Result<hsa_amd_ipc_memory_t> {
    let mut handle = [0; 8];
    handle[..4].copy_from_slice(&extent.name(description).map_err(exhausted)?);
    Ok(hsa_amd_ipc_memory_t { handle })
}

/// # Safety
///
/// `handle` is null, or points to a handle.
pub unsafe fn open_ipc_handle(
    handle: *const hsa_amd_ipc_memory_t,
) -> Result<(Arc<Extent>, Description)> {
    // SAFETY: the caller's promise.
    let handle = unsafe { handle.as_ref() }.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
    let name = std::array::from_fn(|index| handle.handle[index]);
    let opened = ExtentSource::named(name).and_then(|source| source.open());
    let (extent, description) =
        opened.map_err(|error| Failure::new(HSA_STATUS_ERROR_INVALID_ARGUMENT, error))?;
    Ok((Arc::new(extent), description))
}

/// # Safety
///
/// `out` is null, or a place for a descriptor.
pub(super) unsafe fn put_descriptor(
    out: *mut c_int,
    extent: &Extent,
    description: Description,
) -> Result {
    require(!out.is_null(), HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
    let descriptor = extent.descriptor(description).map_err(exhausted)?;
    // SAFETY: the caller's promise.
    unsafe { put(out, descriptor.into_raw_fd()) }
}

pub unsafe extern "C" fn hsa_amd_ipc_memory_create(
    start: *mut c_void,
    size: usize,
    out: *mut hsa_amd_ipc_memory_t,
) -> hsa_status_t {
    call(|runtime| {
        let is_whole = |block: &Arc<Block>| {
            let pages = |len: u64| len.div_ceil(PAGE);
            block.address() == start as u64
                && pages(size as u64) == pages(block.end() - block.address())
        };
        let block = runtime.allocation_at(start as u64).filter(is_whole);
        let block = block.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let (extent, description) = runtime.share(&block, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        // SAFETY: the caller passes a place for a handle.
        unsafe { put(out, ipc_handle(&extent, description)?) }
    })
}

pub unsafe extern "C" fn hsa_amd_ipc_memory_attach(
    handle: *const hsa_amd_ipc_memory_t,
    size: usize,
    count: u32,
    agents: *const hsa_agent_t,
    out: *mut *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let valid = !out.is_null() && (count == 0 || !agents.is_null());
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        // SAFETY: the caller passes a handle, and that many agents.
        let ((extent, description), gpus) = unsafe {
            let gpus = match count {
                0 => hsa_sim_gpu::GpuSet::ALL,
                _ => runtime.gpu_set(std::slice::from_raw_parts(agents, count as usize))?,
            };
            (open_ipc_handle(handle)?, gpus)
        };
        let len = size as u64;
        let backing = extent
            .backing(0, len)
            .ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let spec = BlockSpec {
            address: runtime.memory.device_address(len),
            len,
            // The memory of a GPU that is hidden here is as far away as the host's.
            place: (runtime.node.owner_of(description.place)).map_or(Place::Host, Place::Vram),
            fine: description.fine,
            read_only: false,
            name: "imported allocation",
            backing,
        };
        let region = runtime.memory.insert(spec, gpus)?;
        let address = region.address();
        runtime.memory.imports.lock().insert(address, region);
        // SAFETY: the caller passes a place for a pointer.
        unsafe { put(out, address as *mut c_void) }
    })
}

pub extern "C" fn hsa_amd_ipc_memory_detach(start: *mut c_void) -> hsa_status_t {
    call(|runtime| {
        let region = runtime.memory.imports.lock().remove(&(start as u64));
        let mut region = region.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        region.free().map_err(|_| runtime.halted())
    })
}

pub unsafe extern "C" fn hsa_amd_portable_export_dmabuf(
    start: *const c_void,
    size: usize,
    out: *mut c_int,
    out_offset: *mut u64,
) -> hsa_status_t {
    call(|runtime| {
        let address = start as u64;
        let block = runtime
            .allocation_at(address)
            .filter(|it| size as u64 <= it.end() - address);
        let block = block.ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        let (extent, description) = runtime.share(&block, HSA_STATUS_ERROR_INVALID_AGENT)?;
        // SAFETY: the caller passes places for both results.
        unsafe {
            put(out_offset, address - block.address())?;
            put_descriptor(out, &extent, description)
        }
    })
}
