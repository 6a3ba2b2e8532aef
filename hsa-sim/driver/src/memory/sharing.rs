//! Buffers between processes: as dma-bufs, and by the IPC handles of AMD's own build of amdkfd.

use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::sync::Arc;

use hsa_sim_gpu::{ExtentSource, Place};

use super::{BufferObject, Memory};
use crate::abi::{DmaBufInfo, EINVAL, Errno, ExportDmaBuf, ImportDmaBuf, IpcExport, IpcImport};
use crate::abi::{MemoryFlags, Result};
use crate::topology::gpu_id;

/// Where an extent's notes have the flags that the thunk gave with an IPC export.
const THUNK_FLAGS_NOTE: u64 = 0;

fn errno(error: io::Error) -> Errno {
    match error.raw_os_error() {
        Some(code @ (libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EBADF)) => Errno(code),
        _ => EINVAL,
    }
}

impl Memory {
    pub fn export_dma_buf(&mut self, args: &mut ExportDmaBuf) -> Result {
        let object = self.object_to_export(args.handle)?;
        let descriptor = object.extent.descriptor(object.description);
        args.fd = descriptor.map_err(errno)?.into_raw_fd();
        Ok(())
    }

    pub fn dma_buf_info(&mut self, args: &mut DmaBufInfo) -> Result {
        let object = self.object_behind(args.fd)?;
        (args.size, args.metadata_size) = (object.extent.size(), 0);
        (args.gpu_id, args.flags) = match object.description.place {
            Place::Vram(gpu) if self.large_bar => {
                (gpu_id(gpu), MemoryFlags::VRAM | MemoryFlags::PUBLIC)
            }
            Place::Vram(gpu) => (gpu_id(gpu), MemoryFlags::VRAM),
            // The thunk allocates all such memory through the first GPU.
            Place::Host => (gpu_id(0), MemoryFlags::GTT),
        };
        Ok(())
    }

    pub fn import_dma_buf(&mut self, args: &mut ImportDmaBuf) -> Result {
        let object = self.object_behind(args.fd)?;
        args.handle = self.import(object, args.address)?;
        Ok(())
    }

    pub fn ipc_export(&mut self, args: &mut IpcExport) -> Result {
        let object = self.object_to_export(args.handle)?;
        let (extent, flags) = (&object.extent, args.flags.to_le_bytes());
        extent.write_note(THUNK_FLAGS_NOTE, &flags).map_err(errno)?;
        args.name = extent.name(object.description).map_err(errno)?;
        Ok(())
    }

    pub fn ipc_import(&mut self, args: &mut IpcImport) -> Result {
        let object = self.open(&ExtentSource::named(args.name).map_err(errno)?)?;
        let flags = bytemuck::bytes_of_mut(&mut args.flags);
        object
            .extent
            .read_note(THUNK_FLAGS_NOTE, flags)
            .map_err(errno)?;
        args.mmap_offset = self.mmap_offset(&object).unwrap_or(0);
        args.handle = self.import(object, args.address)?;
        Ok(())
    }

    /// The process's own pages cannot be exported (`amdgpu_gem_prime_export`).
    fn object_to_export(&mut self, handle: u64) -> Result<Arc<BufferObject>> {
        let object = self.buffers.get(&handle).ok_or(EINVAL)?.object.clone();
        let object = object.ok_or(Errno(libc::EPERM))?;
        self.remember(&object);
        Ok(object)
    }

    pub(super) fn object_behind(&mut self, fd: RawFd) -> Result<Arc<BufferObject>> {
        if fd < 0 {
            return Err(Errno(libc::EBADF));
        }
        // SAFETY: the descriptor is only asked about, and only during this call.
        let source = ExtentSource::behind(unsafe { BorrowedFd::borrow_raw(fd) });
        self.open(&source.map_err(errno)?)
    }

    fn open(&mut self, source: &ExtentSource) -> Result<Arc<BufferObject>> {
        if let Some(object) = self.shared.get(&source.id).and_then(|it| it.upgrade()) {
            return Ok(object);
        }
        let (extent, description) = source.open().map_err(errno)?;
        if matches!(description.place, Place::Vram(gpu) if gpu >= self.machine.settings().gpus) {
            return Err(EINVAL);
        }
        let object = Arc::new(BufferObject {
            extent: Arc::new(extent),
            description,
            _charge: None,
        });
        self.remember(&object);
        Ok(object)
    }

    fn remember(&mut self, object: &Arc<BufferObject>) {
        if self.shared.len().is_power_of_two() {
            self.shared.retain(|_, object| object.strong_count() != 0);
        }
        self.shared
            .insert(object.extent.id(), Arc::downgrade(object));
    }

    fn import(&mut self, object: Arc<BufferObject>, address: u64) -> Result<u64> {
        let spec = (address != 0).then(|| object.block(address, 0, object.extent.size()));
        self.add(Some(object), spec.transpose()?)
    }
}
