//! Borrowed parts of buffers.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};

use super::{DevicePtr, Lease, Ptr, View};

/// Elements of a [`Buffer`](crate::Buffer) or [`HostBuffer`](crate::HostBuffer) that work may read.
///
/// Wherever one is expected, a reference to a whole buffer will do.
#[derive(Clone)]
#[doc(alias = "CudaView")]
pub struct Slice<'a, T> {
    pub(crate) view: View<'a>,
    len: usize,
    element: PhantomData<&'a [T]>,
}

/// Elements of a buffer that work may read and write.
///
/// Wherever one is expected, a mutable reference to a whole buffer or to a `SliceMut` will do.
/// Work on disjoint parts of one buffer can run at the same time on different streams.
#[doc(alias = "CudaViewMut")]
pub struct SliceMut<'a, T>(pub(crate) Slice<'a, T>);

impl<'a, T: Pod> Slice<'a, T> {
    /// `view` must hold `len` elements.
    #[inline]
    pub(crate) fn new(view: View<'a>, len: usize) -> Self {
        Self {
            view,
            len,
            element: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Part of it. A range that does not lie inside is an error.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'a, T>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(&start) => start.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(self.len),
        };
        match start.zip(end) {
            Some((start, end)) if start <= end && end <= self.len => {
                let bytes = start * size_of::<T>()..end * size_of::<T>();
                Ok(Self::new(self.view.part(bytes), end - start))
            }
            _ => Err(out_of_range(self.view.lease, [start, end], self.len)),
        }
    }

    /// The same bytes as elements of another type, whose size and alignment they must suit.
    pub fn cast<U: Pod>(&self) -> Result<Slice<'a, U>> {
        let (bytes, address) = (self.view.len(), self.view.address());
        if bytes.checked_rem(size_of::<U>()) == Some(0)
            && address.is_multiple_of(align_of::<U>() as u64)
        {
            return Ok(Slice::new(self.view.clone(), bytes / size_of::<U>()));
        }
        let operation = format!("view {bytes} bytes as {}", std::any::type_name::<U>());
        let reason = format!("from {address:#x} they are no whole number of aligned elements");
        Err(self
            .misuse(operation, reason)
            .remedy("choose another range"))
    }

    /// The address of the first element. See [`Buffer::as_ptr`](crate::Buffer::as_ptr).
    pub fn as_ptr(&self) -> DevicePtr {
        self.view.lease.expose();
        DevicePtr::new(self.view.address())
    }

    /// See [`Buffer::tracked_ptr`](crate::Buffer::tracked_ptr).
    #[inline]
    pub fn tracked_ptr(&self) -> Ptr<T> {
        Ptr::new(self.view.address())
    }

    #[cold]
    fn misuse(&self, operation: String, reason: impl fmt::Display) -> Error {
        Error::new(ErrorKind::InvalidArgument, operation, reason).on(self.view.lease.device.agent())
    }
}

#[cold]
fn out_of_range(lease: &Lease, bounds: [Option<usize>; 2], len: usize) -> Error {
    let [start, end] = bounds.map(|bound| bound.unwrap_or(usize::MAX));
    let operation = format!("take elements {start}..{end} of a buffer");
    let error = Error::new(
        ErrorKind::InvalidArgument,
        operation,
        format_args!("it has {len}"),
    );
    (error.on(lease.device.agent())).remedy("keep the range inside the buffer")
}

impl<'a, T: Pod> SliceMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Part of it, to read.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.0.slice(range)
    }

    /// Part of it, to read and write.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.0.slice(range).map(SliceMut)
    }

    /// The elements before `index`, and the rest.
    #[inline]
    pub fn split_at(self, index: usize) -> Result<(Self, Self)> {
        Ok((Self(self.0.slice(..index)?), Self(self.0.slice(index..)?)))
    }

    /// The same bytes as elements of another type, whose size and alignment they must suit.
    pub fn cast<U: Pod>(self) -> Result<SliceMut<'a, U>> {
        self.0.cast().map(SliceMut)
    }

    /// The address of the first element. See [`Buffer::as_ptr`](crate::Buffer::as_ptr).
    pub fn as_ptr(&self) -> DevicePtr {
        self.0.as_ptr()
    }

    /// See [`Buffer::tracked_ptr`](crate::Buffer::tracked_ptr).
    #[inline]
    pub fn tracked_ptr(&self) -> Ptr<T> {
        self.0.tracked_ptr()
    }
}

impl<'a, T: Pod> From<&Slice<'a, T>> for Slice<'a, T> {
    fn from(slice: &Slice<'a, T>) -> Self {
        slice.clone()
    }
}

impl<'a, T: Pod> From<&'a SliceMut<'_, T>> for Slice<'a, T> {
    fn from(slice: &'a SliceMut<'_, T>) -> Self {
        slice.0.clone()
    }
}

impl<'a, T: Pod> From<&'a mut SliceMut<'_, T>> for SliceMut<'a, T> {
    fn from(slice: &'a mut SliceMut<'_, T>) -> Self {
        Self(slice.0.clone())
    }
}

impl<T> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, address) = (std::any::type_name::<T>(), self.view.address());
        write!(f, "[{element}; {}] at {address:#x} ", self.len)?;
        match self.view.gpu() {
            Some(gpu) => write!(f, "on {gpu}"),
            None => write!(f, "on the host"),
        }
    }
}

impl<T> fmt::Debug for SliceMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Gives a buffer type with the fields `lease` and `len` its views.
macro_rules! impl_views {
    ($buffer:ident) => {
        impl_views!($buffer, synchronize: |buffer| buffer.lease.synchronize());
    };
    ($buffer:ident, synchronize: |$this:ident| $synchronize:expr) => {
        impl<T: Pod> $buffer<T> {
            /// The number of elements.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether it has no elements.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// The device that it was made for.
            pub fn device(&self) -> &Device {
                &self.lease.device
            }

            /// Part of it, to read. A range that does not lie inside is an error.
            pub fn slice(&self, range: impl std::ops::RangeBounds<usize>) -> Result<Slice<'_, T>> {
                Slice::from(self).slice(range)
            }

            /// Part of it, to read and write.
            pub fn slice_mut(
                &mut self,
                range: impl std::ops::RangeBounds<usize>,
            ) -> Result<SliceMut<'_, T>> {
                Slice::from(&*self).slice(range).map(SliceMut)
            }

            /// The elements before `index`, and the rest.
            pub fn split_at_mut(
                &mut self,
                index: usize,
            ) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
                SliceMut::from(self).split_at(index)
            }

            /// Its elements as an owned value, which can be cloned, cut up and written from any
            /// thread. The memory lives until the buffer and all such values have been dropped.
            pub fn share(&self) -> $crate::SharedSlice<T> {
                Slice::from(self).share()
            }

            /// Its address, for a structure or a table. A kernel may use it if the launch names
            /// these elements with [`Tracked`](crate::Tracked), and then it costs no more than an
            /// argument does.
            #[inline]
            pub fn tracked_ptr(&self) -> $crate::Ptr<T> {
                Slice::from(self).tracked_ptr()
            }

            /// Lets `device` reach the memory now. Work that names the buffer does so by itself, and
            /// so does [`as_ptr`](Self::as_ptr) for all open devices, but without a way to fail.
            ///
            /// # Errors
            ///
            /// `Unsupported` if the device has no path to it.
            #[doc(alias = "hipDeviceEnablePeerAccess")]
            pub fn allow(&self, device: &Device) -> Result<()> {
                self.lease.allow(device)
            }

            /// Waits for all work that reads or writes it, on any stream. Fails if work that wrote
            /// it has failed.
            pub fn synchronize(&self) -> Result<()> {
                let $this = self;
                $synchronize
            }
        }

        impl<T: Pod> $crate::AsSlice for $buffer<T> {
            type Element = T;

            #[inline]
            fn as_slice(&self) -> Slice<'_, T> {
                Slice::new(View::new(&self.lease, self.len * size_of::<T>()), self.len)
            }
        }

        impl<T: Pod> $crate::AsSliceMut for $buffer<T> {}

        impl<T: Pod> std::fmt::Debug for $buffer<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({:?})", stringify!($buffer), Slice::from(self))
            }
        }
    };
}
pub(super) use impl_views;
