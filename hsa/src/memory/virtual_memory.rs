//! Virtual memory: addresses and VRAM that are acquired apart, and joined by a mapping.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, Mutex};

use hsa_sys::*;

use crate::ffi::{self, call_optional};
use crate::runtime::health;
use crate::{Agent, Error, ErrorKind, MemoryPool, Result, Runtime, lock};

const PAGE: usize = 4096;

/// Held over each call that uses ROCr's table of physical memory, which it does not lock when it
/// imports or exports (`VMemoryImportShareableHandle` in runtime.cpp).
static HANDLES: Mutex<()> = Mutex::new(());

impl Runtime {
    /// Whether there are [`AddressRange`]s. They need ROCm 6.1, and amdkfd 1.15.
    #[doc(alias = "HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED")]
    pub fn has_virtual_memory(&self) -> Result<bool> {
        let attribute = HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED;
        let operation = "learn whether there is virtual memory";
        Ok(self.release().has_virtual_memory() && self.flag(attribute, operation)?)
    }
}

/// Checks what reserving and allocating have in common.
fn check_request(runtime: &Runtime, bytes: usize, operation: &str) -> Result<()> {
    health::check()?;
    if !runtime.has_virtual_memory()? {
        let reason =
            "virtual memory needs ROCm 6.1 or later, on a driver of that age (amdkfd 1.15)";
        return Err(Error::new(ErrorKind::Unsupported, operation, reason));
    }
    if bytes == 0 || !bytes.is_multiple_of(PAGE) || bytes > isize::MAX as usize {
        let reason = "the size must be a multiple of 4096, from 4096 to isize::MAX";
        return Err(Error::new(ErrorKind::InvalidArgument, operation, reason));
    }
    Ok(())
}

/// Addresses with no memory behind them. They are given back once this, its clones and its mappings
/// have been dropped.
///
/// ```
/// use hsa::{AddressRange, PoolKind, Runtime};
///
/// # hsa::Backend::Sim.set_default();
/// let runtime = Runtime::get()?;
/// let gpu = runtime.gpus()?.remove(0);
/// let range = AddressRange::reserve(&runtime, 1 << 30)?;
/// let memory = gpu.pool(PoolKind::Coarse)?.allocate_physical(2 << 20)?;
/// let mapping = range.map(4 << 20, &memory)?;
/// mapping.allow(&gpu)?;
/// assert_eq!(mapping.address(), range.address() + (4 << 20));
/// # Ok::<(), hsa::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AddressRange(Arc<Reserved>);

#[derive(Debug)]
struct Reserved {
    runtime: Runtime,
    address: u64,
    len: usize,
}

#[allow(clippy::len_without_is_empty, reason = "a range is never empty")]
impl AddressRange {
    /// Reserves `bytes`, a multiple of 4096.
    ///
    /// Before ROCm 6.4 that takes as much host memory, since ROCr allocates a buffer to hold the
    /// addresses (`hsaKmtAllocMemory` in libhsakmt).
    #[doc(alias = "hsa_amd_vmem_address_reserve")]
    pub fn reserve(runtime: &Runtime, bytes: usize) -> Result<Self> {
        let operation = format!("reserve {bytes} bytes of addresses");
        check_request(runtime, bytes, &operation)?;
        let (api, mut start) = (runtime.api(), ptr::null_mut());
        // SAFETY: the answer goes to a local, and no particular address is asked for.
        unsafe {
            call_optional!(
                api.hsa_amd_vmem_address_reserve(&mut start, bytes, 0, 0),
                operation
            )
        }?;
        Ok(Self(Arc::new(Reserved {
            runtime: runtime.clone(),
            address: start.expose_provenance() as u64,
            len: bytes,
        })))
    }

    /// Its first address.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Maps all of `memory`, `offset` bytes into the range. The offset is a multiple of 4096, and
    /// is best one of 2 MiB. No GPU reaches the mapping until it is [allowed](Mapping::allow) to.
    #[doc(alias = "hsa_amd_vmem_map")]
    pub fn map(&self, offset: usize, memory: &PhysicalMemory) -> Result<Mapping> {
        health::check()?;
        let (runtime, len) = (&self.0.runtime, memory.len());
        let operation = format!(
            "map {len} bytes at offset {offset} of the range at {:#x}",
            self.address()
        );
        if !offset.is_multiple_of(PAGE)
            || offset.checked_add(len).is_none_or(|end| end > self.len())
        {
            let reason = format!(
                "the offset must be a multiple of 4096, and the range has {} bytes",
                self.len()
            );
            return Err(Error::new(ErrorKind::InvalidArgument, operation, reason));
        }
        let (api, address) = (runtime.api(), self.address() + offset as u64);
        let (start, raw) = (ffi::pointer(address), memory.raw());
        let _alone = lock(&HANDLES);
        // SAFETY: the range and the memory are live. ROCr refuses addresses that are mapped.
        unsafe { call_optional!(api.hsa_amd_vmem_map(start, len, 0, raw, 0), operation) }.map_err(
            |error| match error.kind() {
                ErrorKind::InvalidArgument => error.remedy("drop the mapping that is there first"),
                _ => error,
            },
        )?;
        if let Some(pool) = &memory.0.pool {
            runtime.allocations().insert(address, len, pool.owner());
        }
        Ok(Mapping {
            address,
            allowed: Mutex::default(),
            range: self.clone(),
            memory: memory.clone(),
            owned: true,
        })
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if health::is_forked() {
            return;
        }
        let (api, start) = (self.runtime.api(), ffi::pointer(self.address));
        // SAFETY: the range is ours. ROCr refuses while something is mapped in it.
        let freed = unsafe {
            call_optional!(
                api.hsa_amd_vmem_address_free(start, self.len),
                "free a range of addresses"
            )
        };
        if let Err(error) = freed {
            self.runtime
                .not_released(format_args!("addresses {:#x}", self.address), error);
        }
    }
}

/// VRAM without an address. It is freed once this, its clones and its mappings have been dropped.
#[derive(Clone, Debug)]
#[doc(alias = "hsa_amd_vmem_alloc_handle_t")]
pub struct PhysicalMemory(Arc<Physical>);

#[derive(Debug)]
struct Physical {
    runtime: Runtime,
    raw: hsa_amd_vmem_alloc_handle_t,
    len: usize,
    /// `None` if it was imported.
    pool: Option<MemoryPool>,
}

impl MemoryPool {
    /// Allocates `bytes` of a GPU's memory, a multiple of 4096, to be [mapped](AddressRange::map).
    #[doc(alias = "hsa_amd_vmem_handle_create")]
    pub fn allocate_physical(&self, bytes: usize) -> Result<PhysicalMemory> {
        let (owner, runtime) = (self.owner(), self.owner().runtime());
        let operation = format!("allocate {bytes} bytes of physical memory");
        check_request(runtime, bytes, &operation).map_err(|error| error.on(owner))?;
        if !owner.is_gpu() {
            let reason = "only a GPU's memory can be mapped";
            return Err(Error::new(ErrorKind::Unsupported, operation, reason).on(owner));
        }
        let (api, mut raw) = (runtime.api(), hsa_amd_vmem_alloc_handle_t::default());
        let (_allocating, _alone) = (runtime.allocating(), lock(&HANDLES));
        // SAFETY: the pool is valid, and the answer goes to a local.
        unsafe {
            call_optional!(
                api.hsa_amd_vmem_handle_create(self.raw(), bytes, MEMORY_TYPE_PINNED, 0, &mut raw),
                &operation
            )
        }
        .map_err(|error| super::allocation::as_out_of_memory(error).on(owner))?;
        // ROCr 6.1 reports success when the driver has refused (`MemoryRegion::AllocateImpl`).
        if raw.handle == 0 {
            let error = Error::new(ErrorKind::OutOfMemory, operation, "the driver refused it");
            return Err(error.on(owner).remedy("free some memory, or ask for less"));
        }
        Ok(PhysicalMemory(Arc::new(Physical {
            runtime: runtime.clone(),
            raw,
            len: bytes,
            pool: Some(self.clone()),
        })))
    }
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl PhysicalMemory {
    /// Opens the first `bytes` of the VRAM behind a dma-buf, from [`export`](Self::export) or
    /// [`Allocation::export_dma_buf`](crate::Allocation::export_dma_buf) in any process. The
    /// descriptor may then be closed. If there are fewer bytes, mapping them fails.
    #[doc(alias = "hsa_amd_vmem_import_shareable_handle")]
    pub fn import(runtime: &Runtime, dma_buf: BorrowedFd<'_>, bytes: usize) -> Result<Self> {
        let operation = format!("import {bytes} bytes of a dma-buf");
        check_request(runtime, bytes, &operation)?;
        let (api, mut raw) = (runtime.api(), hsa_amd_vmem_alloc_handle_t::default());
        let _alone = lock(&HANDLES);
        // SAFETY: the descriptor is open, and the answer goes to a local.
        unsafe {
            call_optional!(
                api.hsa_amd_vmem_import_shareable_handle(dma_buf.as_raw_fd(), &mut raw),
                operation
            )
        }?;
        Ok(Self(Arc::new(Physical {
            runtime: runtime.clone(),
            raw,
            len: bytes,
            pool: None,
        })))
    }

    /// A dma-buf, which keeps the memory alive and can be sent over a Unix socket.
    #[doc(alias = "hsa_amd_vmem_export_shareable_handle")]
    pub fn export(&self) -> Result<OwnedFd> {
        health::check_not_forked()?;
        let (api, mut fd) = (self.0.runtime.api(), -1);
        let _alone = lock(&HANDLES);
        // SAFETY: the memory is live, and on success the descriptor is new and ours.
        unsafe {
            call_optional!(
                api.hsa_amd_vmem_export_shareable_handle(&mut fd, self.raw(), 0),
                "export physical memory"
            )?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }

    /// The C handle.
    pub fn raw(&self) -> hsa_amd_vmem_alloc_handle_t {
        self.0.raw
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.0.len
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        if health::is_forked() {
            return;
        }
        let api = self.runtime.api();
        let _alone = lock(&HANDLES);
        // SAFETY: the handle is ours.
        let freed = unsafe {
            call_optional!(
                api.hsa_amd_vmem_handle_release(self.raw),
                "free physical memory"
            )
        };
        if let Err(error) = freed {
            self.runtime.not_released(
                format_args!("physical memory {:#x}", self.raw.handle),
                error,
            );
        }
    }
}

/// [`PhysicalMemory`] at an address of an [`AddressRange`], unmapped on drop. It keeps both alive.
///
/// Unmapping does not wait for the GPU: whoever submits work on it keeps it alive until that ends.
#[derive(Debug)]
pub struct Mapping {
    address: u64,
    allowed: Mutex<Vec<hsa_agent_t>>,
    range: AddressRange,
    memory: PhysicalMemory,
    owned: bool,
}

#[allow(clippy::len_without_is_empty, reason = "a mapping is never empty")]
impl Mapping {
    /// Its first address.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// What is mapped.
    pub fn memory(&self) -> &PhysicalMemory {
        &self.memory
    }

    /// Lets `gpu` read and write it. Nobody loses access, and asking again costs no call.
    ///
    /// There is no lesser access, since a GPU would not be held to it: ROCr passes the permission
    /// to libdrm's `amdgpu_bo_va_op`, which always maps for reading and writing.
    #[doc(alias = "hsa_amd_vmem_set_access")]
    pub fn allow(&self, gpu: &Agent) -> Result<()> {
        health::check_not_forked()?;
        let mut allowed = lock(&self.allowed);
        if allowed.contains(&gpu.raw()) {
            return Ok(());
        }
        let operation = format!(
            "allow {gpu} to reach {} bytes at {:#x}",
            self.len(),
            self.address
        );
        let pool = self.memory.0.pool.as_ref();
        if !gpu.is_gpu() || !pool.map_or(Ok(true), |pool| pool.is_reachable_from(gpu))? {
            let error = Error::new(ErrorKind::Unsupported, operation, "there is no path");
            return Err(error.remedy("copy through host memory"));
        }
        let (api, start) = (gpu.runtime().api(), ffi::pointer(self.address));
        let access = hsa_amd_memory_access_desc_t {
            permissions: HSA_ACCESS_PERMISSION_RW,
            agent_handle: gpu.raw(),
        };
        // SAFETY: the range is exactly one live mapping, and one entry is passed.
        unsafe {
            call_optional!(
                api.hsa_amd_vmem_set_access(start, self.len(), &access, 1),
                operation
            )
        }?;
        allowed.push(gpu.raw());
        Ok(())
    }

    /// Unmaps it now, and reports a failure that `Drop` could only record.
    #[doc(alias = "hsa_amd_vmem_unmap")]
    pub fn close(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        health::check_not_forked()?;
        let (runtime, start) = (&self.range.0.runtime, ffi::pointer(self.address));
        runtime.allocations().mark_freed(self.address);
        let api = runtime.api();
        let _alone = lock(&HANDLES);
        // SAFETY: the mapping is ours, and `owned` lets this run once.
        unsafe {
            call_optional!(
                api.hsa_amd_vmem_unmap(start, self.len()),
                format_args!("unmap {} bytes", self.len())
            )
        }
        .map_err(|error| {
            // ROCr 6.4 crashes if it is shut down with something still mapped.
            runtime.forbid_shutdown();
            runtime.not_released(format_args!("mapping {:#x}", self.address), error)
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        _ = self.release();
    }
}
