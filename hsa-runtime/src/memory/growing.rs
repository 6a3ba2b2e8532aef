//! Device memory that changes its size in place.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};

use super::slice::impl_views;
use super::{DevicePtr, Lease, Slice, SliceMut, View, byte_size};
use crate::device::Device;
use crate::heap::{Backing, Block, Growth, Home};

/// Elements in a GPU's memory that [grow and shrink](Self::resize) while work on them runs. The
/// address stays, and nothing is copied. In all else it is like a [`Buffer`](crate::Buffer).
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let gpu = hsa_runtime::Device::open(0)?;
/// let stream = gpu.stream()?;
/// let mut cache = gpu.growing_buffer::<u16>(1 << 30)?; // takes only addresses
/// for token in [7, 8, 9] {
///     stream.fill(cache.grow(2)?, token)?;
/// }
/// cache.resize(5)?;
/// assert_eq!(stream.download(&cache)?, [7, 7, 8, 8, 9]);
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
pub struct GrowingBuffer<T> {
    lease: Lease,
    len: usize,
    max_len: usize,
    growth: Arc<Growth>,
    element: PhantomData<T>,
}

// Failed work may have written elements that it no longer has.
impl_views!(GrowingBuffer, synchronize: |buffer| buffer.share().synchronize());

impl Device {
    /// An empty buffer that can grow to `max_len` elements, or until this GPU's memory is full.
    ///
    /// Before ROCm 6.4, ROCr holds host memory for all the addresses, so keep `max_len` modest there.
    ///
    /// # Errors
    ///
    /// `Unsupported` before ROCm 6.1.
    #[doc(alias = "hipMemAddressReserve")]
    pub fn growing_buffer<T: Pod>(&self, max_len: usize) -> Result<GrowingBuffer<T>> {
        self.context().check()?;
        // This refuses a type that is aligned beyond a page.
        byte_size::<T>(0)?;
        let size = (max_len.saturating_mul(size_of::<T>())).min(self.total_memory());
        let growth = Growth::reserve(self.caches().of(Home::Device).pool()?, size)?;
        let backing = Backing::Growing(growth.clone());
        let block = Block::new(growth.address(), size.max(1), Home::Device, backing);
        Ok(GrowingBuffer {
            lease: Lease::new(self, Some(block)),
            len: 0,
            max_len,
            growth,
            element: PhantomData,
        })
    }
}

impl<T: Pod> GrowingBuffer<T> {
    /// The most elements that it may have.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// The bytes of the GPU's memory that it holds. They come and go in multiples of 2 MiB.
    pub fn resident_bytes(&self) -> Result<usize> {
        self.device().context().check_process()?;
        Ok(self.growth.mapped())
    }

    /// Sets the number of elements. Those that it adds have unspecified values.
    ///
    /// It does not wait for work. Memory that is no longer needed goes back to the GPU when the work
    /// submitted so far has finished with the buffer. While a [`Graph`](crate::Graph) or a
    /// [`SharedSlice`](crate::SharedSlice) holds the buffer, the memory stays until a later call.
    ///
    /// # Errors
    ///
    /// Fails beyond [`max_len`](Self::max_len), and as [`Stream::alloc`](crate::Stream::alloc) does
    /// when memory runs out. The buffer is then as it was.
    #[doc(alias = "hipMemCreate", alias = "hipMemMap", alias = "hipMemUnmap")]
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let bytes = self.size_for(len)?;
        // Whoever else holds the lease can still submit work on any part that was ever there.
        let may_shrink = self.lease.is_unique();
        let (lease, device) = (&self.lease, &self.lease.device);
        let cache = device.caches().of(Home::Device);
        let grown = self.growth.grow(bytes, cache);
        grown.map_err(|error| error.context(format_args!("grow a buffer to {bytes} bytes")))?;
        if may_shrink {
            self.growth.shrink(bytes, cache, || lease.possible_users());
        }
        self.len = len;
        Ok(())
    }

    /// Adds `more` elements as [`resize`](Self::resize) does, and returns them to be written.
    pub fn grow(&mut self, more: usize) -> Result<SliceMut<'_, T>> {
        let start = self.len;
        self.resize(start.saturating_add(more))?;
        self.slice_mut(start..)
    }

    /// Its address, which never changes. What [`Buffer::as_ptr`](crate::Buffer::as_ptr) says of a
    /// drop also holds for the part that [`resize`](Self::resize) takes away.
    pub fn as_ptr(&self) -> DevicePtr {
        Slice::from(self).as_ptr()
    }

    fn size_for(&self, len: usize) -> Result<usize> {
        let device = self.device();
        device.context().check()?;
        let refuse = |kind, reason: String| {
            let operation = format!("grow a buffer to {len} elements");
            Error::new(kind, operation, reason).on(device.agent())
        };
        if len > self.max_len {
            let reason = format!("it was made for at most {}", self.max_len);
            return Err(refuse(ErrorKind::InvalidArgument, reason)
                .remedy("give `growing_buffer` a larger limit"));
        }
        let (bytes, total) = (len.saturating_mul(size_of::<T>()), device.total_memory());
        if bytes > total {
            let reason = format!("the GPU has only {total} bytes");
            return Err(refuse(ErrorKind::OutOfMemory, reason).remedy("use less memory"));
        }
        Ok(bytes)
    }
}
