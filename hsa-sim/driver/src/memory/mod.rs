//! Buffers: allocated at an address that ROCr picks, then mapped for each GPU that may use them.

mod svm;

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;

use hsa_sim_gpu::{Backing, Block, BlockSpec, MAX_GPUS, Machine, POISON, Place};

use crate::abi::{AllocMemory, EINVAL, ENOMEM, Errno, MemoryFlags, Result};
use crate::device_file::{DeviceFile, Extent, PAGE};

/// The host's first store to a page cannot be seen, so VRAM that it can map is poisoned at once, and
/// only this far. That covers the blocks which ROCr cuts small allocations from.
const POISONED_BYTES: u64 = 2 << 20;

pub struct Memory {
    machine: Arc<Machine>,
    file: Arc<DeviceFile>,
    large_bar: bool,
    /// By handle.
    buffers: BTreeMap<u64, Arc<Block>>,
    last_handle: u64,
    /// By address.
    svm_ranges: BTreeMap<u64, svm::Range>,
    vram_used: [u64; MAX_GPUS],
}

impl Memory {
    pub fn new(machine: Arc<Machine>, file: Arc<DeviceFile>, large_bar: bool) -> Self {
        Self {
            machine,
            file,
            large_bar,
            buffers: BTreeMap::new(),
            last_handle: 0,
            svm_ranges: BTreeMap::new(),
            vram_used: [0; MAX_GPUS],
        }
    }

    pub fn buffer_count(&self) -> u64 {
        self.buffers.len() as u64
    }

    pub fn vram_used(&self) -> u64 {
        self.vram_used.iter().sum()
    }

    pub fn vram_free(&self, gpu: usize) -> u64 {
        self.machine.settings().vram - self.vram_used[gpu]
    }

    pub fn buffer(&self, handle: u64) -> Result<Arc<Block>> {
        self.buffers.get(&handle).cloned().ok_or(EINVAL)
    }

    /// # Safety
    /// The host pages of a `USERPTR` buffer stay mapped while it is mapped for a GPU.
    pub unsafe fn allocate(&mut self, gpu: usize, args: &mut AllocMemory) -> Result {
        let (address, flags) = (args.address, args.flags);
        let len = args.size.checked_next_multiple_of(PAGE).ok_or(EINVAL)?;
        check_pages(address, len)?;
        let is_vram = flags.contains(MemoryFlags::VRAM);
        if is_vram && len > self.vram_free(gpu) {
            return Err(ENOMEM);
        }
        // SAFETY: the caller's promise.
        let backing = unsafe { self.backing(gpu, len, args) }?;
        self.forget_svm(address, len);
        let spec = BlockSpec {
            address,
            len,
            place: if is_vram {
                Place::Vram(gpu)
            } else {
                Place::Host
            },
            fine: flags.intersects(MemoryFlags::COHERENT | MemoryFlags::UNCACHED),
            read_only: !flags.contains(MemoryFlags::WRITABLE),
            name: "driver allocation",
            backing,
        };
        let block = self.machine.memory().insert(spec).map_err(|_| EINVAL)?;
        if flags.contains(MemoryFlags::UNCACHED) {
            block.set_uncached();
        }
        if is_vram {
            self.vram_used[gpu] += len;
        }
        self.last_handle += 1;
        self.buffers.insert(self.last_handle, block);
        args.handle = self.last_handle;
        Ok(())
    }

    /// # Safety
    /// As for [`Self::allocate`].
    unsafe fn backing(&self, gpu: usize, len: u64, args: &mut AllocMemory) -> Result<Backing> {
        let extent = if args.flags.contains(MemoryFlags::USERPTR) {
            check_host_pages(args.mmap_offset, len)?;
            // SAFETY: the caller's promise.
            return unsafe { host_backing(args.mmap_offset) };
        } else if args.flags.contains(MemoryFlags::VRAM | MemoryFlags::PUBLIC) {
            if !self.large_bar {
                return Err(EINVAL);
            }
            let extent = self.file.allocate(len)?;
            let settings = self.machine.settings();
            if settings.strict && settings.execute {
                let bytes = len.min(POISONED_BYTES) as usize;
                // SAFETY: the extent is new, and at least so long.
                unsafe { extent.as_ptr().write_bytes(POISON, bytes) };
            }
            extent
        } else if args.flags.contains(MemoryFlags::VRAM) {
            args.mmap_offset = DeviceFile::NOWHERE;
            return Ok(Backing::private(self.machine.settings().strict));
        } else if args.flags.contains(MemoryFlags::DOORBELL) {
            let page = self.file.doorbell_page(gpu).map_err(|_| ENOMEM)?;
            (len <= page.len()).then_some(page).ok_or(EINVAL)?
        } else {
            self.file.allocate(len)?
        };
        args.mmap_offset = extent.offset();
        file_backing(extent)
    }

    pub fn free(&mut self, handle: u64) -> Result {
        let block = self.buffers.remove(&handle).ok_or(EINVAL)?;
        if let Place::Vram(gpu) = block.place() {
            self.vram_used[gpu] -= block.end() - block.address();
        }
        // A free in flight goes ahead, and is reported as a fault of the GPU.
        let _ = self.machine.free(&block);
        Ok(())
    }
}

fn file_backing(extent: Extent) -> Result<Backing> {
    let start = NonNull::new(extent.as_ptr()).ok_or(ENOMEM)?;
    // SAFETY: the extent is whole pages, at least as long as its block, and lives as long.
    Ok(unsafe { Backing::host(start, extent) })
}

/// # Safety
/// The pages at `address` stay mapped while the block is mapped for a GPU.
unsafe fn host_backing(address: u64) -> Result<Backing> {
    let start = NonNull::new(address as *mut u8).ok_or(EINVAL)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Backing::host(start, ()) })
}

fn check_pages(address: u64, len: u64) -> Result {
    let whole = (address | len).is_multiple_of(PAGE) && address.checked_add(len).is_some();
    (whole && address != 0 && len != 0)
        .then_some(())
        .ok_or(EINVAL)
}

/// Refuses a range that is not all mapped in the process, without touching it.
fn check_host_pages(address: u64, len: u64) -> Result {
    check_pages(address, len)?;
    // SAFETY: with MS_ASYNC, `msync` only looks the range up.
    match unsafe { libc::msync(address as *mut _, len as usize, libc::MS_ASYNC) } {
        0 => Ok(()),
        _ => Err(Errno(libc::EFAULT)),
    }
}
