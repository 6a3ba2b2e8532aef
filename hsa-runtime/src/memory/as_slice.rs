//! The traits by which any type, a user's too, stands for elements of a buffer.

use bytemuck::Pod;

use super::{Slice, SliceMut};

/// A type that stands for elements of a buffer, such as a tensor. A reference to it is taken
/// wherever a [`Slice`] is: by launches, copies, downloads and graphs.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// use hsa_runtime::{AsSlice, AsSliceMut, Buffer, Device, Slice};
///
/// struct Matrix {
///     rows: usize,
///     cells: Buffer<f32>,
/// }
///
/// impl AsSlice for Matrix {
///     type Element = f32;
///
///     fn as_slice(&self) -> Slice<'_, f32> {
///         self.cells.as_slice()
///     }
/// }
///
/// impl AsSliceMut for Matrix {}
///
/// let stream = Device::open(0)?.stream()?;
/// let mut matrix = Matrix { rows: 2, cells: stream.alloc(6)? };
/// stream.fill(&mut matrix, 1.0)?;
/// assert_eq!(stream.download(&matrix)?, [1.0; 6]);
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[doc(alias = "DevicePtr", alias = "PushKernelArg")]
pub trait AsSlice {
    /// The type of the elements.
    type Element: Pod;

    /// All the elements.
    fn as_slice(&self) -> Slice<'_, Self::Element>;
}

/// Lets work write the elements of an [`AsSlice`]: a mutable reference to it is taken wherever a
/// [`SliceMut`] is.
pub trait AsSliceMut: AsSlice {}

impl<'a, T: Pod, V: AsSlice<Element = T> + ?Sized> From<&'a V> for Slice<'a, T> {
    #[inline]
    fn from(value: &'a V) -> Self {
        value.as_slice()
    }
}

impl<'a, T: Pod, V: AsSliceMut<Element = T> + ?Sized> From<&'a mut V> for SliceMut<'a, T> {
    #[inline]
    fn from(value: &'a mut V) -> Self {
        Self(V::as_slice(value))
    }
}

/// Names the elements of an [`AsSlice`], a [`Slice`] or a [`SliceMut`], for the code that
/// `hsa-build` generates. The two slices cannot be `AsSlice` themselves, because what is made from
/// a reference to a `Slice` may outlive that reference.
#[doc(hidden)]
pub trait HasElements {
    /// The type of the elements.
    type Element: Pod;
}

impl<V: AsSlice + ?Sized> HasElements for V {
    type Element = V::Element;
}

impl<T: Pod> HasElements for Slice<'_, T> {
    type Element = T;
}

impl<T: Pod> HasElements for SliceMut<'_, T> {
    type Element = T;
}
