//! Memory on a device.

use std::marker::PhantomData;

use bytemuck::Pod;
use hsa::Result;

use super::slice::impl_views;
use super::{DevicePtr, Lease, Slice, SliceMut, View};
use crate::device::Device;

/// Elements in a GPU's coarse-grained memory, made by [`Stream::upload`](crate::Stream::upload),
/// [`zeros`](crate::Stream::zeros) or [`alloc`](crate::Stream::alloc).
///
/// It remembers the work that uses it. Work on another stream or device is ordered after that
/// automatically, and dropping it at any time is safe and does not wait.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let gpu = hsa_runtime::Device::open(0)?;
/// let (one, other) = (gpu.stream()?, gpu.stream()?);
/// let mut buffer = one.alloc::<u16>(5)?;
/// let (left, right) = buffer.split_at_mut(2)?;
/// one.fill(left, 7)?;
/// other.fill(right, 9)?;
/// assert_eq!(one.download(&buffer)?, [7, 7, 9, 9, 9]);
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[doc(alias = "CudaSlice")]
pub struct Buffer<T> {
    lease: Lease,
    len: usize,
    element: PhantomData<T>,
}

impl_views!(Buffer);

impl<T: Pod> Buffer<T> {
    /// `lease` must hold `len` elements.
    #[inline]
    pub(crate) fn new(lease: Lease, len: usize) -> Self {
        Self {
            lease,
            len,
            element: PhantomData,
        }
    }

    /// The same bytes as elements of another type, whose size and alignment they must suit. The
    /// buffer is gone after an error too: [`Slice::cast`] borrows it instead.
    pub fn cast<U: Pod>(self) -> Result<Buffer<U>> {
        let len = Slice::from(&self).cast::<U>()?.len();
        Ok(Buffer::new(self.lease, len))
    }

    /// Its address, for MPI, HIP or a table of pointers. It is stable until the buffer is dropped.
    ///
    /// It works in a kernel on every open GPU that has a path to the memory. Uses through it are not
    /// tracked: order them with streams and events, call [`synchronize`](Self::synchronize) before
    /// another library uses it, and let that library finish before the next work or the drop. Our
    /// own kernels need no such care: after the drop the memory is not reused until all work that
    /// was submitted before it has stopped.
    ///
    /// While the buffer lives, every kernel acquires at system scope, since any may read it.
    /// [`tracked_ptr`](Self::tracked_ptr) has no such cost.
    pub fn as_ptr(&self) -> DevicePtr {
        Slice::from(self).as_ptr()
    }
}
