//! Host memory that GPUs can reach.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::Pod;
use hsa::{Error, ErrorKind, LockedMemory, LockedVec, Result};

use super::slice::impl_views;
use super::{Lease, Slice, SliceMut, View, annotate, byte_size};
use crate::device::Device;
use crate::heap::{Backing, Block, Home, Requester};
use crate::queue::{Context, Deadline};

/// Elements in page-locked or [managed](Device::managed) host memory. Copies to and from it need no staging, and kernels can
/// take it like a [`Buffer`](crate::Buffer).
///
/// The host reaches the elements through [`read`](Self::read) and [`write`](Self::write), which
/// wait for the work on them.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let gpu = hsa_runtime::Device::open(0)?;
/// let stream = gpu.stream()?;
/// let mut host = gpu.pinned::<f32>(3)?;
/// host.write()?.copy_from_slice(&[1.0, 2.0, 3.0]);
/// let mut device = stream.alloc(3)?;
/// stream.copy(&host, &mut device)?; // returns at once
/// host.write()?[0] = 9.0; // waits for the copy
/// assert_eq!(stream.download(&device)?, [1.0, 2.0, 3.0]);
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[doc(alias = "PinnedHostSlice")]
pub struct HostBuffer<T> {
    lease: Lease,
    /// The host's address, which for locked memory differs from the GPUs'.
    host: usize,
    len: usize,
    element: PhantomData<T>,
}

impl_views!(HostBuffer);

impl Device {
    /// Allocates `len` zeroed elements of pinned memory on the NUMA node nearest this GPU. The
    /// GPU's writes are visible once its work has finished.
    #[track_caller]
    #[doc(alias = "hipHostMalloc")]
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        HostBuffer::zeroed(self, Home::Pinned, len)
    }

    /// Like [`pinned`](Self::pinned) with unspecified values, for memory that is about to be
    /// overwritten. From the cache, it takes the same time whatever its size.
    #[track_caller]
    pub fn pinned_unfilled<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        HostBuffer::unfilled(self, Home::Pinned, len)
    }

    /// Like [`pinned`](Self::pinned), but GPUs do not cache it, so the host and a running kernel
    /// can talk through its [atomics](HostBuffer::atomics).
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// let mut flags = hsa_runtime::Device::open(0)?.fine_grained::<u32>(2)?;
    /// flags.atomics()?[1].store(1, std::sync::atomic::Ordering::Release);
    /// assert_eq!(*flags.read()?, [0, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn fine_grained<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        HostBuffer::zeroed(self, Home::FineGrained, len)
    }

    /// Pins a vector where it is. [`HostBuffer::into_vec`] gives it back.
    ///
    /// Two pins of one page would not be coherent, so a vector that shares a page with another
    /// pin is moved to pages of its own.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// let gpu = hsa_runtime::Device::open(0)?;
    /// let mut pinned = gpu.pin(vec![0_u8; 10_000])?;
    /// gpu.stream()?.fill(&mut pinned, 7)?;
    /// assert_eq!(pinned.into_vec()?, [7; 10_000]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    #[doc(alias = "hipHostRegister")]
    pub fn pin<T: Pod + Send + Sync>(&self, elements: Vec<T>) -> Result<HostBuffer<T>> {
        self.context().check()?;
        let (len, size) = (elements.len(), size_of_val(&*elements));
        if size == 0 {
            return self.pinned(len);
        }
        let gpus = Device::agents()?;
        let locked = LockedVec::new(elements, &Vec::from_iter(&gpus))?;
        let (host, address) = (locked.memory().host_ptr(), locked.memory().address());
        let backing = Backing::Other {
            reachable_from: gpus,
            owner: Box::new(locked),
        };
        let block = Block::new(address, size, Home::Pinned, backing);
        if let Some(sanitizer) = self.context().sanitizer {
            annotate::allocated(sanitizer, &block, size, Some(Location::caller()));
        }
        self.context().note_external_write();
        // SAFETY: the block owns these `len` elements.
        Ok(unsafe { HostBuffer::new(Lease::new(self, Some(block)), host as usize, len) })
    }
}

impl<T: Pod> HostBuffer<T> {
    /// # Safety
    ///
    /// `host` must be the aligned host address of `len` elements that belong to `lease` alone.
    pub(crate) unsafe fn new(lease: Lease, host: usize, len: usize) -> Self {
        Self {
            lease,
            host,
            len,
            element: PhantomData,
        }
    }

    /// Takes over idle memory from a host pool, which the host reaches at the GPUs' address.
    pub(crate) fn pooled(device: &Device, home: Home, len: usize) -> Result<Self> {
        let lease = Lease::take(device, home, byte_size::<T>(len)?)?;
        Ok(Self::from_pool(lease, len))
    }

    fn from_pool(lease: Lease, len: usize) -> Self {
        let host = lease.address() as usize;
        // SAFETY: both callers allocated `len` elements of host memory, which starts on a page and
        // comes from the operating system, so that none of it is uninitialised.
        unsafe { Self::new(lease, host, len) }
    }

    #[track_caller]
    fn unfilled(device: &Device, home: Home, len: usize) -> Result<Self> {
        let lease = Lease::allocate(device, home, byte_size::<T>(len)?, Requester::Host, None)?;
        Ok(Self::from_pool(lease, len))
    }

    #[track_caller]
    fn zeroed(device: &Device, home: Home, len: usize) -> Result<Self> {
        let mut buffer = Self::unfilled(device, home, len)?;
        bytemuck::fill_zeroes(&mut buffer.write()?);
        Ok(buffer)
    }

    /// Waits for work that writes it, and lends the elements to the host.
    ///
    /// # Errors
    ///
    /// Fails if that work has failed, until a copy, a fill, an [`Out`](crate::Out) parameter or
    /// [`write`](Self::write) has overwritten what it wrote.
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        self.lend(Block::lend_for_reading)?;
        Ok(ReadGuard(self))
    }

    /// Waits for all work on it, and lends the elements to the host. Those that failed work wrote
    /// have unspecified values, and count as overwritten from now on.
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        self.lend(Block::lend_for_writing)?;
        Ok(WriteGuard(self))
    }

    fn lend(&self, how: fn(&Block, &Context) -> Result<()>) -> Result<()> {
        let context = self.device().context();
        context.check_process()?;
        self.lease.block().map_or(Ok(()), |it| how(it, context))
    }

    fn take_back(&self) {
        let context = self.device().context();
        if let (Ok(()), Some(block)) = (context.check_process(), self.lease.block()) {
            block.return_from_host(context);
        }
    }

    /// Waits for all work on it and returns the elements: the same vector, if it was pinned in
    /// place and no [`Graph`](crate::Graph) or [`SharedSlice`](crate::SharedSlice) holds it.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        // Asked first: while a graph shares the lease, it could start new work after the wait.
        let lease = &mut self.lease;
        let is_vec = |it: &Block| it.is_owned_by::<LockedVec<T>>() || it.is_owned_by::<Vec<T>>();
        if lease.is_unique()
            && lease.block().is_some_and(is_vec)
            && wait_until_unused(lease).is_ok()
            && let Some(owner) = lease.take_owner()
        {
            return match owner.downcast() {
                Ok(locked) => LockedVec::into_vec(*locked),
                Err(owner) => Ok(*owner.downcast().expect("it is one of the two")),
            };
        }
        // After a memory fault, work that only read it may never be known to have stopped.
        Ok(self.read()?.to_vec())
    }

    /// Waits for all work on it and gives it up. When this has succeeded, memory from
    /// [`Device::pin_raw`] is pinned no more and may be freed. A drop unpins it too, at some later
    /// time.
    ///
    /// # Errors
    ///
    /// `InUse` while a graph or a [`SharedSlice`](crate::SharedSlice) holds it. The last of those
    /// unpins it.
    #[doc(alias = "hipHostUnregister")]
    pub fn unpin(mut self) -> Result<()> {
        if self.lease.block().is_some() && !self.lease.is_unique() {
            let reason = "a graph or a shared slice still holds it";
            let error = Error::new(ErrorKind::InUse, "unpin host memory", reason);
            return Err(error.on(self.device().agent()).remedy("drop them first"));
        }
        // This also forgets what failed work wrote, which is no reason to stay pinned.
        drop(self.write()?);
        let lease = &mut self.lease;
        wait_until_unused(lease)?;
        if lease
            .block()
            .is_some_and(Block::is_owned_by::<LockedMemory>)
            && let Some(Ok(locked)) = lease.take_owner().map(|owner| owner.downcast())
        {
            return LockedMemory::close(*locked);
        }
        Ok(())
    }

    /// The same bytes as elements of another type, whose size and alignment they must suit. The
    /// buffer is gone after an error too: [`Slice::cast`] borrows it instead.
    pub fn cast<U: Pod>(self) -> Result<HostBuffer<U>> {
        let len = Slice::from(&self).cast::<U>()?.len();
        if !self.host.is_multiple_of(align_of::<U>()) {
            let operation = format!("view a host buffer as {}", std::any::type_name::<U>());
            let reason = format!("its address {:#x} is not aligned for that", self.host);
            return Err(Error::new(ErrorKind::InvalidArgument, operation, reason)
                .remedy("allocate it with that type"));
        }
        // SAFETY: the same bytes hold `len` elements, whose alignment has just been checked.
        Ok(unsafe { HostBuffer::new(self.lease, self.host, len) })
    }

    /// The host's address of the first element. What [`Buffer::as_ptr`](crate::Buffer::as_ptr)
    /// says holds here too.
    pub fn as_ptr(&self) -> *mut T {
        self.lease.expose();
        self.first()
    }

    fn first(&self) -> *mut T {
        self.host as *mut T
    }

    fn as_atomics<A>(&mut self) -> Result<&[A]> {
        const { assert!(size_of::<A>() == size_of::<T>() && align_of::<A>() == align_of::<T>()) };
        self.device().context().check_process()?;
        if (self.lease.block()).is_some_and(|block| block.home != Home::FineGrained) {
            let reason = "GPUs may cache it, so the host would not see a running kernel's writes";
            let error = Error::new(ErrorKind::InvalidArgument, "share a host buffer", reason);
            return Err((error.on(self.device().agent())).remedy("use `Device::fine_grained`"));
        }
        // SAFETY: `A` is the atomic type of `T`. The exclusive borrow rules out every other access
        // by the host, and atomics may change under a shared reference.
        Ok(unsafe { std::slice::from_raw_parts(self.host as *const A, self.len) })
    }
}

impl HostBuffer<u32> {
    /// The elements of a [fine-grained](Device::fine_grained) buffer, without waiting for work.
    pub fn atomics(&mut self) -> Result<&[AtomicU32]> {
        self.as_atomics()
    }
}

impl HostBuffer<u64> {
    /// The elements of a [fine-grained](Device::fine_grained) buffer, without waiting for work.
    pub fn atomics(&mut self) -> Result<&[AtomicU64]> {
        self.as_atomics()
    }
}

/// Waits for all work that may use the lease, through its address too.
fn wait_until_unused(lease: &Lease) -> Result<()> {
    lease.synchronize()?;
    let context = lease.device.context();
    if lease.block().is_some_and(Block::is_exposed) {
        context.wait_for_all(&context.tails(), Deadline::NEVER)?;
    }
    Ok(())
}

/// The elements of a [`HostBuffer`], to read. Work that would write them is refused meanwhile.
#[derive(Debug)]
pub struct ReadGuard<'a, T: Pod>(&'a HostBuffer<T>);

/// The elements of a [`HostBuffer`], to read and write. Work on them is refused meanwhile.
#[derive(Debug)]
pub struct WriteGuard<'a, T: Pod>(&'a mut HostBuffer<T>);

impl<T: Pod> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block is lent to the host, so no work writes it until the guard is dropped.
        unsafe { std::slice::from_raw_parts(self.0.first(), self.0.len) }
    }
}

impl<T: Pod> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: as in `deref_mut`.
        unsafe { std::slice::from_raw_parts(self.0.first(), self.0.len) }
    }
}

impl<T: Pod> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the block is lent to the host, so no work touches it until the guard is dropped,
        // and the guard borrows the buffer exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.0.first(), self.0.len) }
    }
}

impl<T: Pod> Drop for ReadGuard<'_, T> {
    fn drop(&mut self) {
        self.0.take_back();
    }
}

impl<T: Pod> Drop for WriteGuard<'_, T> {
    fn drop(&mut self) {
        self.0.take_back();
    }
}
