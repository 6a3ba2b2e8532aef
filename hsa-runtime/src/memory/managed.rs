//! The process's own pages, which the driver moves to whoever uses them.

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use hsa::{Advice, Error, ErrorKind, ManagedInfo, ManagedMemory, Result};

use super::{HostBuffer, Lease, Slice, View, byte_size};
use crate::device::Device;
use crate::heap::{Backing, Block, Home, OwnedBlock};

impl Device {
    /// Allocates `len` zeroed elements of managed memory, which the host and every GPU use at one
    /// address, and which may be more than a GPU holds.
    ///
    /// With `HSA_XNACK=1` a page moves to the GPU that touches it. Otherwise GPUs reach it where it
    /// is, until [`Stream::prefetch`](crate::Stream::prefetch) moves it. Either way it comes back
    /// when the host touches it. It is not cached, so each call goes to the driver.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// use hsa_runtime::{Advice, Device};
    ///
    /// let gpu = Device::open(0)?;
    /// let (stream, mut table) = (gpu.stream()?, gpu.managed::<u32>(1000)?);
    /// table.write()?[0] = 5;
    /// table.advise(Advice::PreferredLocation(Some(gpu.agent())))?;
    /// stream.prefetch(&table)?;
    /// stream.fill(table.slice_mut(1..)?, 6)?;
    /// assert_eq!(table.read()?[..3], [5, 6, 6]); // waits for the fill
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Unsupported` before gfx9 or Linux 5.14.
    #[track_caller]
    #[doc(alias = "hipMallocManaged", alias = "UnifiedSlice")]
    pub fn managed<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let size = byte_size::<T>(len)?;
        if size == 0 {
            return self.fine_grained(len);
        }
        let lease = Lease::allocate_uncached(self, Home::FineGrained, size, || {
            let memory = ManagedMemory::new(&self.context().runtime, size);
            let memory = Arc::new(memory.map_err(|error| error.on(self.agent()))?);
            self.host_block(memory.address(), size, memory)
        })?;
        let host = lease.address() as usize;
        // SAFETY: the block owns that many zeroed elements, from the start of a page.
        Ok(unsafe { HostBuffer::new(lease, host, len) })
    }

    /// Whether kernels reach all of the process's memory through plain pointers: the heap, stacks
    /// and statics. That needs `HSA_XNACK=1`, and a GPU such as gfx90a or gfx942.
    #[doc(alias = "xnack", alias = "hipDeviceAttributePageableMemoryAccess")]
    pub fn reaches_all_memory(&self) -> Result<bool> {
        self.context().runtime.gpus_reach_all_memory()
    }

    /// Lets work use a vector as it is, neither copied nor pinned: the driver brings in each page
    /// that a GPU touches. [`HostBuffer::into_vec`] gives it back.
    ///
    /// # Errors
    ///
    /// `Unsupported` unless the GPU [reaches all memory](Self::reaches_all_memory).
    pub fn pageable<T: Pod + Send + Sync>(&self, mut elements: Vec<T>) -> Result<HostBuffer<T>> {
        self.context().check()?;
        if !self.reaches_all_memory()? {
            let (operation, reason) = ("use ordinary host memory", "XNACK is off");
            let error = Error::new(ErrorKind::Unsupported, operation, reason).on(self.agent());
            return Err(error.remedy(
                "set HSA_XNACK=1, which gfx90a and gfx942 follow, or use `Device::pin` instead",
            ));
        }
        let (len, size) = (elements.len(), size_of_val(&*elements));
        if size == 0 {
            return self.fine_grained(len);
        }
        let host = elements.as_mut_ptr().expose_provenance();
        let block = self.host_block(host as u64, size, elements)?;
        // SAFETY: the block owns these `len` elements, and moving a vector does not move them.
        Ok(unsafe { HostBuffer::new(Lease::new(self, Some(block)), host, len) })
    }

    /// Pages that every GPU reaches at the host's address.
    fn host_block(
        &self,
        address: u64,
        size: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<OwnedBlock> {
        let backing = Backing::Other {
            reachable_from: Self::agents()?,
            owner: Box::new(owner),
        };
        // A GPU may have cached what was at these addresses before.
        self.context().note_external_write();
        Ok(Block::new(address, size, Home::FineGrained, backing))
    }
}

impl<T: Pod> HostBuffer<T> {
    /// [Gives advice](Slice::advise) on all of a [managed](Device::managed) buffer.
    pub fn advise(&self, advice: Advice<'_>) -> Result<()> {
        Slice::from(self).advise(advice)
    }
}

impl<T: Pod> Slice<'_, T> {
    /// Tells the driver how the pages of these [managed](Device::managed) elements will be used.
    /// It holds from now on, in no stream's order.
    #[doc(alias = "hipMemAdvise")]
    pub fn advise(&self, advice: Advice<'_>) -> Result<()> {
        if self.view.range.is_empty() {
            return Ok(());
        }
        let memory = self.view.managed_memory("give advice on a buffer")?;
        memory.advise(self.view.range.clone(), advice)
    }

    /// The advice and the last prefetch that all pages of these managed elements have in common.
    #[doc(alias = "hipMemRangeGetAttribute")]
    pub fn managed_info(&self) -> Result<ManagedInfo> {
        let memory = self.view.managed_memory("read the advice on a buffer")?;
        memory.info(self.view.range.clone())
    }
}

impl View<'_> {
    /// The managed memory of which it is the bytes `range`.
    pub(crate) fn managed_memory(&self, operation: &str) -> Result<&Arc<ManagedMemory>> {
        let device = &self.lease.device;
        device.context().check()?;
        self.lease.block().and_then(Block::owner).ok_or_else(|| {
            let reason = "it has no managed memory";
            let error = Error::new(ErrorKind::InvalidArgument, operation, reason);
            error
                .on(device.agent())
                .remedy("allocate it with `Device::managed`")
        })
    }
}
