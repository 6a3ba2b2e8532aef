//! Buffers: allocated at an address that ROCr picks, then mapped for each GPU that may use them.
//!
//! `sharing` passes them between processes, `graphics` maps them through libdrm, which is how ROCr
//! does virtual memory, and `svm` has the process's own pages.

mod graphics;
mod object;
mod sharing;
pub mod svm;

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use hsa_sim_gpu::{Backing, Block, BlockSpec, Description, ExtentId, GpuSet, MAX_GPUS};
use hsa_sim_gpu::{Machine, PAGE, POISON, Place, is_mapped};

use crate::abi::{AllocMemory, EINVAL, ENOMEM, Errno, MemoryFlags, Result};
use crate::device_file::DeviceFile;
use crate::settings::{Fabric, Settings};
use object::{BufferObject, Vram};

/// The host's first store to a page cannot be seen, so VRAM is poisoned at once, and only this far.
/// That covers the blocks which ROCr cuts small allocations from.
const POISONED_BYTES: u64 = 2 << 20;

pub struct Memory {
    machine: Arc<Machine>,
    file: Arc<DeviceFile>,
    large_bar: bool,
    has_peers: bool,
    vram: Arc<Vram>,
    /// By handle.
    buffers: BTreeMap<u64, Buffer>,
    last_handle: u64,
    /// What has been exported or imported, so that each is opened once.
    shared: BTreeMap<ExtentId, Weak<BufferObject>>,
    graphics: graphics::Tables,
}

struct Buffer {
    /// `None` for the process's own pages.
    object: Option<Arc<BufferObject>>,
    /// `None` if it was given no address.
    block: Option<Arc<Block>>,
}

impl Memory {
    pub fn new(machine: Arc<Machine>, file: Arc<DeviceFile>, settings: &Settings) -> Self {
        Self {
            machine,
            file,
            large_bar: settings.large_bar,
            has_peers: settings.fabric != Fabric::None,
            vram: Arc::default(),
            buffers: BTreeMap::new(),
            last_handle: 0,
            shared: BTreeMap::new(),
            graphics: graphics::Tables::default(),
        }
    }

    pub fn buffer_count(&self) -> u64 {
        (self.buffers.len() + self.graphics.len()) as u64
    }

    pub fn vram_used(&self) -> u64 {
        (0..MAX_GPUS).map(|gpu| self.vram.used(gpu)).sum()
    }

    pub fn vram_free(&self, gpu: usize) -> u64 {
        self.machine.settings().vram - self.vram.used(gpu)
    }

    /// Where GPUs see a buffer, if it has an address.
    pub fn block(&self, handle: u64) -> Result<Option<Arc<Block>>> {
        Ok(self.buffers.get(&handle).ok_or(EINVAL)?.block.clone())
    }

    /// # Safety
    /// The host pages of a `USERPTR` buffer stay mapped while it is mapped for a GPU.
    pub unsafe fn allocate(&mut self, gpu: usize, args: &mut AllocMemory) -> Result {
        let (address, flags) = (args.address, args.flags);
        let len = args.size.checked_next_multiple_of(PAGE).ok_or(EINVAL)?;
        let fine = flags.intersects(MemoryFlags::COHERENT | MemoryFlags::UNCACHED);
        let (object, spec) = if flags.contains(MemoryFlags::USERPTR) {
            // SAFETY: the caller's promise.
            (
                None,
                Some(unsafe { user_pages(address, args.mmap_offset, len, fine) }?),
            )
        } else {
            let object = Arc::new(self.new_object(gpu, len, flags, fine)?);
            args.mmap_offset = self.mmap_offset(&object).unwrap_or(DeviceFile::NOWHERE);
            let spec = (address != 0).then(|| object.block(address, 0, len));
            (Some(object), spec.transpose()?)
        };
        let read_only = !flags.contains(MemoryFlags::WRITABLE);
        args.handle = self.add(object, spec.map(|spec| BlockSpec { read_only, ..spec }))?;
        if let (true, Some(block)) = (
            flags.contains(MemoryFlags::UNCACHED),
            self.block(args.handle)?,
        ) {
            block.set_uncached();
        }
        Ok(())
    }

    fn new_object(
        &self,
        gpu: usize,
        len: u64,
        flags: MemoryFlags,
        fine: bool,
    ) -> Result<BufferObject> {
        let (settings, is_vram) = (self.machine.settings(), flags.contains(MemoryFlags::VRAM));
        if len == 0 || is_vram && flags.contains(MemoryFlags::PUBLIC) && !self.large_bar {
            return Err(EINVAL);
        }
        let charge = is_vram.then(|| self.vram.charge(gpu, len, settings.vram));
        let charge = charge.transpose()?;
        let extent = if flags.contains(MemoryFlags::DOORBELL) {
            self.file.doorbell_page(gpu).map_err(|_| ENOMEM)?
        } else {
            self.file.allocate(len)?
        };
        if is_vram && settings.strict && settings.execute {
            let bytes = len.min(POISONED_BYTES) as usize;
            // SAFETY: the extent is new, and at least so long.
            unsafe { extent.as_ptr().write_bytes(POISON, bytes) };
        }
        let place = if is_vram {
            Place::Vram(gpu)
        } else {
            Place::Host
        };
        Ok(BufferObject {
            extent: Arc::new(extent),
            description: Description { place, fine },
            _charge: charge,
        })
    }

    /// Where the host maps an object from, if it can.
    fn mmap_offset(&self, object: &BufferObject) -> Option<u64> {
        (self.large_bar || !object.is_vram()).then(|| self.file.offset_of(&object.extent))
    }

    fn add(&mut self, object: Option<Arc<BufferObject>>, spec: Option<BlockSpec>) -> Result<u64> {
        let block = spec.map(|spec| self.machine.memory().insert(spec));
        let block = block.transpose().map_err(|_| EINVAL)?;
        self.last_handle += 1;
        self.buffers
            .insert(self.last_handle, Buffer { object, block });
        Ok(self.last_handle)
    }

    /// Maps a block for exactly these GPUs.
    pub fn set_gpus(&self, block: &Block, gpus: GpuSet) -> Result {
        if let (Place::Vram(owner), false) = (block.place(), self.has_peers)
            && gpus.without(owner) != GpuSet::NONE
        {
            return Err(EINVAL);
        }
        block.set_gpus(gpus);
        Ok(())
    }

    pub fn free(&mut self, handle: u64) -> Result {
        if let Some(block) = self.buffers.remove(&handle).ok_or(EINVAL)?.block {
            // A free in flight goes ahead, and is reported as a fault of the GPU.
            let _ = self.machine.free(&block);
        }
        Ok(())
    }
}

/// A block that shows the process's pages at `host` to GPUs at `address`.
///
/// # Safety
/// The pages stay mapped while the block is mapped for a GPU.
unsafe fn user_pages(address: u64, host: u64, len: u64, fine: bool) -> Result<BlockSpec> {
    check_pages(address, len)?;
    check_pages(host, len)?;
    let start = NonNull::new(host as *mut u8).filter(|_| is_mapped(&(host..host + len)));
    Ok(BlockSpec {
        address,
        len,
        place: Place::Host,
        fine,
        read_only: false,
        name: "driver allocation",
        // SAFETY: the caller's promise.
        backing: unsafe { Backing::host(start.ok_or(Errno(libc::EFAULT))?, ()) },
    })
}

fn check_pages(address: u64, len: u64) -> Result {
    let whole = (address | len).is_multiple_of(PAGE) && address.checked_add(len).is_some();
    (whole && address != 0 && len != 0)
        .then_some(())
        .ok_or(EINVAL)
}
