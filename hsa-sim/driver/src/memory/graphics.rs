//! Buffers as libdrm holds them: imported from a dma-buf on one GPU, and mapped for that GPU at any
//! address. ROCr's virtual memory is made of these.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;

use hsa_sim_gpu::{Block, Extent, GpuSet};
use memmap2::{MmapOptions, MmapRaw};

use super::{BufferObject, Memory};
use crate::abi::{EINVAL, ENOMEM, Errno, Result};

#[derive(Default)]
pub(super) struct Tables {
    /// By id, from 1.
    imports: BTreeMap<u32, Import>,
    last_id: u32,
    /// By address. GPUs that map the same bytes at the same address share the block.
    mappings: BTreeMap<u64, Mapping>,
}

struct Import {
    gpu: usize,
    object: Arc<BufferObject>,
    /// Where it is mapped.
    addresses: Vec<u64>,
    on_host: Option<MmapRaw>,
}

struct Mapping {
    object: Arc<BufferObject>,
    offset: u64,
    block: Arc<Block>,
}

impl Tables {
    pub fn len(&self) -> usize {
        self.imports.len()
    }

    fn import(&mut self, id: u32) -> Result<&mut Import> {
        self.imports.get_mut(&id).ok_or(EINVAL)
    }
}

impl Memory {
    /// Returns its id and its size.
    pub fn import_on_gpu(&mut self, gpu: usize, fd: RawFd) -> Result<(u32, u64)> {
        let object = self.object_behind(fd)?;
        let (size, tables) = (object.extent.size(), &mut self.graphics);
        tables.last_id = tables.last_id.checked_add(1).ok_or(Errno(libc::ENOSPC))?;
        let import = Import {
            gpu,
            object,
            addresses: Vec::new(),
            on_host: None,
        };
        tables.imports.insert(tables.last_id, import);
        Ok((tables.last_id, size))
    }

    pub fn imported_extent(&mut self, id: u32) -> Result<Arc<Extent>> {
        Ok(self.graphics.import(id)?.object.extent.clone())
    }

    /// Where the host maps an import from, if it can.
    pub fn imported_mmap_offset(&mut self, id: u32) -> Result<Option<u64>> {
        let object = self.graphics.import(id)?.object.clone();
        Ok(self.mmap_offset(&object))
    }

    /// Maps it at an address of its own, which ROCr then uses on the GPU too.
    pub fn map_import_for_host(&mut self, id: u32) -> Result<*mut u8> {
        let import = self.graphics.import(id)?;
        if let Some(mapping) = &import.on_host {
            return Ok(mapping.as_mut_ptr());
        }
        let (extent, mut options) = (&import.object.extent, MmapOptions::new());
        options.offset(extent.offset()).len(extent.size() as usize);
        let mapping = options.map_raw(extent.as_fd().as_raw_fd());
        Ok(import
            .on_host
            .insert(mapping.map_err(|_| ENOMEM)?)
            .as_mut_ptr())
    }

    /// The GPU may read and write, whatever the caller asked for: `amdgpu_bo_va_op` does not pass
    /// its flags on.
    pub fn map_import(&mut self, id: u32, offset: u64, len: u64, address: u64) -> Result {
        let import = self.graphics.import(id)?;
        let (gpu, object) = (import.gpu, import.object.clone());
        self.vacate(address);
        let block = match self.graphics.mappings.get(&address) {
            Some(mapping) => {
                let is_same = Arc::ptr_eq(&mapping.object, &object)
                    && (mapping.offset, mapping.block.end()) == (offset, address + len);
                let is_new = !mapping.block.gpus().contains(gpu);
                (is_same && is_new).then(|| mapping.block.clone())
            }
            None => self
                .machine
                .memory()
                .insert(object.block(address, offset, len)?)
                .ok(),
        };
        let block = block.ok_or(EINVAL)?;
        if let Err(error) = self.set_gpus(&block, block.gpus().with(gpu)) {
            if block.gpus() == GpuSet::NONE {
                self.machine.memory().remove(&block);
            }
            return Err(error);
        }
        let mapping = Mapping {
            object,
            offset,
            block,
        };
        self.graphics.mappings.insert(address, mapping);
        self.graphics.import(id)?.addresses.push(address);
        Ok(())
    }

    /// A buffer takes up its addresses only in the GPUs that it is mapped for. Before 6.4, ROCr
    /// reserves addresses by allocating a buffer that it maps for none.
    fn vacate(&mut self, address: u64) {
        let block = self.machine.memory().find(address);
        let Some(block) = block.filter(|block| block.gpus() == GpuSet::NONE) else {
            return;
        };
        for buffer in self.buffers.values_mut() {
            if buffer.block.take_if(|it| Arc::ptr_eq(it, &block)).is_some() {
                self.machine.memory().remove(&block);
            }
        }
    }

    pub fn unmap_import(&mut self, id: u32, address: u64) -> Result {
        let import = self.graphics.import(id)?;
        let index = import.addresses.iter().position(|&it| it == address);
        import
            .addresses
            .swap_remove(index.ok_or(Errno(libc::ENOENT))?);
        let gpu = import.gpu;
        let block = self
            .graphics
            .mappings
            .get(&address)
            .ok_or(EINVAL)?
            .block
            .clone();
        match block.gpus().without(gpu) {
            GpuSet::NONE => {
                self.graphics.mappings.remove(&address);
                // As with a free, this goes ahead in flight, and is reported as a fault.
                let _ = self.machine.free(&block);
            }
            gpus => block.set_gpus(gpus),
        }
        Ok(())
    }

    pub fn free_import(&mut self, id: u32) -> Result {
        for address in self.graphics.import(id)?.addresses.clone() {
            self.unmap_import(id, address)?;
        }
        self.graphics.imports.remove(&id);
        Ok(())
    }
}
