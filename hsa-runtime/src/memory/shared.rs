//! Owned parts of buffers, which any number of threads may hold and write.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;
use hsa::Result;

use super::{AsSlice, AsSliceMut, DevicePtr, OwnedView, Ptr, Slice, SliceMut};
use crate::device::Device;

/// Elements of a buffer, with a share in the ownership of its memory. It comes from
/// [`Buffer::share`](crate::Buffer::share), and clones are the same elements.
///
/// `&shared` is taken wherever a [`Slice`] or a [`SliceMut`] is. No borrow keeps two uses apart, so
/// the runtime does: work on the same bytes runs in the order in which it was submitted, and work
/// on disjoint bytes may overlap. A copy between overlapping slices is refused.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let gpu = hsa_runtime::Device::open(0)?;
/// let (one, other) = (gpu.stream()?, gpu.stream()?);
/// let arena = one.alloc::<u8>(1024)?.share();
/// let weights = arena.slice(..8)?.cast::<f32>()?;
/// let counts = arena.slice(256..262)?.cast::<u16>()?;
/// drop(arena); // the memory lives as long as any part of it
///
/// one.fill(&weights, 0.5)?;
/// other.fill(&counts, 3)?; // does not wait for the other fill
/// assert_eq!(other.download(&weights)?, [0.5; 2]);
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedSlice<T> {
    view: OwnedView,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Slice<'_, T> {
    /// The same elements as an owned value, which keeps the buffer's memory alive.
    pub fn share(&self) -> SharedSlice<T> {
        SharedSlice {
            view: self.view.to_owned(),
            len: self.len(),
            element: PhantomData,
        }
    }
}

impl<T: Pod> SharedSlice<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that its buffer was made for.
    pub fn device(&self) -> &Device {
        &self.view.lease.device
    }

    /// Whether it lies in the host's memory, as part of a [`HostBuffer`](crate::HostBuffer) does.
    pub fn is_on_host(&self) -> bool {
        self.view.view().gpu().is_none()
    }

    /// Part of it. A range that does not lie inside is an error.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(self.as_slice().slice(range)?.share())
    }

    /// The same bytes as elements of another type, whose size and alignment they must suit.
    pub fn cast<U: Pod>(&self) -> Result<SharedSlice<U>> {
        Ok(self.as_slice().cast()?.share())
    }

    /// The address of the first element, as a name for it. Kernels that are given this number may
    /// use it only as they may a [`tracked_ptr`](Self::tracked_ptr).
    pub fn address(&self) -> u64 {
        self.view.view().address()
    }

    /// See [`Buffer::tracked_ptr`](crate::Buffer::tracked_ptr).
    pub fn tracked_ptr(&self) -> Ptr<T> {
        self.as_slice().tracked_ptr()
    }

    /// See [`Buffer::as_ptr`](crate::Buffer::as_ptr), which then holds for the whole buffer.
    pub fn as_ptr(&self) -> DevicePtr {
        self.as_slice().as_ptr()
    }

    /// See [`Buffer::allow`](crate::Buffer::allow).
    pub fn allow(&self, device: &Device) -> Result<()> {
        self.view.lease.allow(device)
    }

    /// Waits for the work that reads or writes these elements, on any stream. Fails if work that
    /// wrote them has failed.
    pub fn synchronize(&self) -> Result<()> {
        let context = self.device().context();
        context.check_process()?;
        match self.view.lease.block() {
            Some(block) if !self.view.range.is_empty() => {
                block.synchronize_range(self.view.range.clone(), context)
            }
            _ => Ok(()),
        }
    }
}

impl<T: Pod> AsSlice for SharedSlice<T> {
    type Element = T;

    #[inline]
    fn as_slice(&self) -> Slice<'_, T> {
        Slice::new(self.view.view(), self.len)
    }
}

impl<T: Pod> AsSliceMut for SharedSlice<T> {}

impl<'a, T: Pod> From<&'a SharedSlice<T>> for SliceMut<'a, T> {
    #[inline]
    fn from(shared: &'a SharedSlice<T>) -> Self {
        Self(shared.as_slice())
    }
}

impl<T: Pod> fmt::Debug for SharedSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedSlice({:?})", self.as_slice())
    }
}
