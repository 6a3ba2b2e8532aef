//! VRAM for other processes, and for the drivers of other devices.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use hsa_sys::hsa_amd_ipc_memory_t;

use super::fragments::{BLOCK_SIZE, Token};
use super::handle::{IpcHandle, Kind};
use super::lease::{self, Lease};
use super::{opening, orphans};
use crate::ffi::{self, call_optional};
use crate::runtime::health;
use crate::{Agent, Allocation, Error, ErrorKind, Result, Runtime};

impl Allocation {
    /// A dma-buf of this VRAM, which network libraries register for RDMA. It keeps the memory alive.
    ///
    /// ROCr cuts allocations below 2 MiB from larger blocks, and the dma-buf is of the whole block.
    #[doc(alias = "hsa_amd_portable_export_dmabuf")]
    pub fn export_dma_buf(&self) -> Result<DmaBuf> {
        let operation = format!("export {} bytes as a dma-buf", self.len());
        let owner = self.check_exportable(&operation)?;
        let (api, start) = (owner.runtime().api(), ffi::pointer(self.address()));
        let (mut fd, mut offset) = (-1, 0);
        // SAFETY: the range is a live block, and on success the descriptor is new and ours.
        unsafe {
            call_optional!(
                api.hsa_amd_portable_export_dmabuf(start, self.len(), &mut fd, &mut offset),
                operation
            )
            .map_err(|error| error.on(owner))?;
            let fd = OwnedFd::from_raw_fd(fd);
            Ok(DmaBuf { fd, offset })
        }
    }

    /// Returns its owner.
    fn check_exportable(&self, operation: &str) -> Result<&Agent> {
        health::check()?;
        let owner = self.pool().owner();
        if !owner.is_gpu() {
            let error = Error::new(
                ErrorKind::Unsupported,
                operation,
                "only a GPU's memory can be exported",
            );
            return Err(error
                .on(owner)
                .remedy("share host memory by the system's own means"));
        }
        Ok(owner)
    }
}

/// A descriptor through which the kernel's other drivers reach VRAM.
#[derive(Debug)]
pub struct DmaBuf {
    fd: OwnedFd,
    offset: u64,
}

impl DmaBuf {
    /// Where the exported bytes start in it.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl AsFd for DmaBuf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl From<DmaBuf> for OwnedFd {
    fn from(dma_buf: DmaBuf) -> Self {
        dma_buf.fd
    }
}

/// VRAM that other processes can [open](ImportedMemory::open) for as long as this lives. Those that
/// have opened it keep the memory after that, and after this process has ended.
///
/// ```
/// use hsa::{ExportedMemory, ImportedMemory, IpcHandle, PoolKind, Runtime};
///
/// # hsa::Backend::Sim.set_default();
/// let gpu = Runtime::get()?.gpus()?.remove(0);
/// let exported = ExportedMemory::new(gpu.pool(PoolKind::Coarse)?.allocate(2 << 20)?)?;
/// let bytes = exported.handle().to_bytes();
///
/// // SAFETY: the bytes are those of an export. Usually this is another process.
/// let imported = unsafe { ImportedMemory::open(&IpcHandle::from_bytes(&bytes)?, &[&gpu])? };
/// assert_eq!(imported.len(), 2 << 20);
/// # Ok::<(), hsa::Error>(())
/// ```
#[derive(Debug)]
pub struct ExportedMemory {
    handle: IpcHandle,
    lease: Lease,
    _token: Token,
    allocation: Arc<Allocation>,
}

impl ExportedMemory {
    /// Exports an allocation. Below 2 MiB, importers can also reach its neighbours in ROCr's block.
    #[doc(alias = "hsa_amd_ipc_memory_create", alias = "hipIpcGetMemHandle")]
    pub fn new(allocation: impl Into<Arc<Allocation>>) -> Result<Self> {
        let allocation: Arc<Allocation> = allocation.into();
        let operation = format!("export {} bytes to other processes", allocation.len());
        let owner = allocation.check_exportable(&operation)?;
        let (runtime, lease) = (owner.runtime(), Lease::export(&operation)?);
        // ROCr wants the size as it reports it, which some releases round up.
        let info = runtime.raw_pointer_info(allocation.address(), None)?;
        let size = info.map_or(allocation.len(), |info| info.sizeInBytes);
        let (api, start) = (runtime.api(), ffi::pointer(allocation.address()));
        let mut raw = hsa_amd_ipc_memory_t::default();
        // SAFETY: the range is a live block, and the answer goes to a local.
        let export = || unsafe {
            call_optional!(
                api.hsa_amd_ipc_memory_create(start, size, &mut raw),
                operation
            )
        };
        let token = Token::take(allocation.address(), export)
            .map_err(|error| error.on(owner).remedy(super::REMEDY))?;
        super::note_server(runtime, &raw);
        allocation.note_export();
        Ok(Self {
            handle: IpcHandle::new(Kind::Memory, raw, allocation.len(), lease.number()),
            lease,
            _token: token,
            allocation,
        })
    }

    /// What other processes open it by.
    pub fn handle(&self) -> IpcHandle {
        self.handle
    }

    /// The memory.
    pub fn allocation(&self) -> &Arc<Allocation> {
        &self.allocation
    }

    /// Whether any process has it open.
    pub fn is_imported(&self) -> bool {
        lease::is_imported(self.handle.lease())
    }
}

impl Drop for ExportedMemory {
    fn drop(&mut self) {
        self.lease.release();
        if self.allocation.len() <= BLOCK_SIZE {
            orphans::drop_when_closed(self.handle.lease(), self.allocation.clone());
        }
    }
}

/// The VRAM of an [`ExportedMemory`], at an address of this process. It is closed on drop.
///
/// Closing does not wait for the GPU: whoever submits work on it keeps it alive until that ends.
#[derive(Debug)]
pub struct ImportedMemory {
    runtime: Runtime,
    address: u64,
    handle: IpcHandle,
    _lease: Lease,
    owned: bool,
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl ImportedMemory {
    /// Opens it for `gpus`, of which there must be one at least. If the exporter has dropped it or
    /// ended, the error is [`ErrorKind::Disconnected`].
    ///
    /// # Safety
    ///
    /// The handle's bytes came from [`ExportedMemory::handle`]. Damage is noticed, but forgery is
    /// not.
    #[doc(alias = "hsa_amd_ipc_memory_attach", alias = "hipIpcOpenMemHandle")]
    pub unsafe fn open(handle: &IpcHandle, gpus: &[&Agent]) -> Result<Self> {
        const OPERATION: &str = "open the memory of another process";
        health::check()?;
        let raw = handle.raw(Kind::Memory, OPERATION)?;
        let Some(first) = gpus.first().filter(|_| gpus.iter().all(|gpu| gpu.is_gpu())) else {
            let reason = "it can only be opened for GPUs, and for one at least";
            return Err(Error::new(ErrorKind::InvalidArgument, OPERATION, reason));
        };
        let lease = Lease::import(handle.lease(), OPERATION)?;
        let mut agents = Vec::from_iter(gpus.iter().map(|gpu| gpu.raw()));
        agents.sort_by_key(|agent| agent.handle);
        agents.dedup();
        let (runtime, handle) = (first.runtime().clone(), *handle);
        let opened = opening::open(handle.lease(), OPERATION, move || {
            let (api, mut start) = (runtime.api(), ptr::null_mut());
            let (count, list) = (agents.len() as u32, agents.as_ptr());
            // SAFETY: the caller vouches for the handle, and the list holds `count` valid agents.
            unsafe {
                call_optional!(
                    api.hsa_amd_ipc_memory_attach(&raw, handle.size(), count, list, &mut start),
                    OPERATION
                )
            }
            .map_err(|error| error.remedy(super::REMEDY))?;
            Ok(Self {
                runtime,
                address: start.expose_provenance() as u64,
                handle,
                _lease: lease,
                owned: true,
            })
        });
        opened.map_err(|error| error.on(first))
    }

    /// Its address here, which is not the exporter's.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.handle.len()
    }

    /// Closes it now, and reports a failure that `Drop` could only record.
    #[doc(alias = "hsa_amd_ipc_memory_detach")]
    pub fn close(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        health::check_not_forked()?;
        let (api, start) = (self.runtime.api(), ffi::pointer(self.address));
        // SAFETY: the mapping is ours, and `owned` lets this run once.
        unsafe {
            call_optional!(
                api.hsa_amd_ipc_memory_detach(start),
                "close the memory of another process"
            )
        }
        .map_err(|error| {
            self.runtime
                .not_released(format_args!("imported memory {:#x}", self.address), error)
        })
    }
}

impl Drop for ImportedMemory {
    fn drop(&mut self) {
        _ = self.release();
    }
}
