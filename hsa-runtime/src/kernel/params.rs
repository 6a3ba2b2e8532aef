//! Kernel signatures, and the values that fit each parameter.

use std::marker::PhantomData;

use bytemuck::Pod;
use hsa::Result;

use super::types::Typed;
use super::visit::{Resolve, Sink, Visit};
use crate::memory::{AsSlice, AsSliceMut, DevicePtr, SharedSlice, Slice, SliceMut, View};
use crate::order::Access;

pub(super) use sealed::{Shape, Shapes};

pub(super) mod sealed {
    use super::{Result, Sink, Typed, View};

    /// What a parameter must be in the kernel's metadata.
    #[derive(Clone, Copy, Debug)]
    pub enum Shape {
        Value(usize, Typed),
        Pointer(Typed),
        /// A pointer and a 64-bit length.
        Slice(Typed),
        Local,
        /// Bytes for a parameter of any kind.
        Raw(usize),
    }

    pub trait Shaped {
        const SHAPE: Shape;
    }

    pub trait Shapes {
        /// Unknown until the launch, if none.
        const SHAPES: Option<&'static [Shape]>;
    }

    /// One argument's part of [`Resolve`](super::Resolve).
    pub trait Put<P> {
        fn resolve(&self) -> impl Resolved<P>;
    }

    pub trait Resolved<P> {
        fn put<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error>;
    }

    pub trait Readable<T> {
        fn view(&self) -> View<'_>;
    }

    pub trait Writable<T>: Readable<T> {}
}
use sealed::{Put, Readable, Resolved, Shaped, Writable};

/// The type of one kernel parameter: any [`Pod`] by value, [`In`], [`Out`], [`InOut`],
/// [`InSlice`], [`OutSlice`], [`InOutSlice`], [`DevicePtr`], [`Bool`], [`Local`] or
/// [`Reinterpret`].
pub trait Param: Shaped {}
impl<P: Shaped> Param for P {}

/// A kernel's parameters: a tuple of up to 32 [`Param`]s, or [`Untyped`](crate::Untyped).
pub trait Signature: Shapes {}
impl<S: Shapes> Signature for S {}

/// A value for the parameter `P`. To pass a type of your own for a pointer, implement [`AsSlice`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for a kernel parameter of type `{P}`",
    note = "`In<T>` takes `&buffer`, `Out<T>` and `InOut<T>` take `&mut buffer`, and a scalar takes its own type"
)]
pub trait Arg<P>: Put<P> {}
impl<P, A: Put<P>> Arg<P> for A {}

/// Values for the signature `S`: a tuple of [`Arg`]s, [`Arguments`](crate::Arguments) or
/// [`RawArguments`](crate::RawArguments), each by itself or in a [`Tracked`](crate::Tracked).
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not fit the kernel's parameters `{S}`",
    note = "pass a tuple with one value per parameter"
)]
pub trait Args<S>: Resolve<S> {}
impl<S, A: Resolve<S>> Args<S> for A {}

/// Passes values as they are.
macro_rules! by_value {
    ($([$($generics:tt)*] $value:ty => $param:ty;)*) => {$(
        impl<$($generics)*> Put<$param> for $value {
            #[inline(always)]
            fn resolve(&self) -> impl Resolved<$param> {
                *self
            }
        }
    )*};
}

by_value! {
    [T: Pod] T => T;
    [] DevicePtr => DevicePtr;
    [] bool => Bool;
    [] Local => Local;
}

impl<T: Pod> Shaped for T {
    const SHAPE: Shape = Shape::Value(size_of::<T>(), Typed::of::<T>());
}

impl<T: Pod> Resolved<T> for T {
    #[inline(always)]
    fn put<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        sink.value(bytemuck::bytes_of(self))
    }
}

impl Shaped for DevicePtr {
    const SHAPE: Shape = Shape::Pointer(Typed::ANY);
}

impl Resolved<DevicePtr> for DevicePtr {
    #[inline(always)]
    fn put<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        sink.untracked();
        sink.value(&self.address().to_le_bytes())
    }
}

/// A C++ or Rust `bool`, which is not [`Pod`]. It takes a `bool`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Bool;

impl Shaped for Bool {
    const SHAPE: Shape = Shape::Value(1, Typed::of::<bool>());
}

impl Resolved<Bool> for bool {
    #[inline(always)]
    fn put<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        sink.value(&[u8::from(*self)])
    }
}

/// An OpenCL `local` pointer, as a parameter and as its value: a block of LDS that each group gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local(pub(super) usize);

impl Local {
    /// A block of so many bytes.
    pub const fn bytes(size: usize) -> Self {
        Self(size)
    }
}

impl Shaped for Local {
    const SHAPE: Shape = Shape::Local;
}

impl Resolved<Local> for Local {
    fn put<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        sink.local(self.0)
    }
}

/// The parameter `P`, whatever type the kernel's source declares. Its kind and size are still
/// checked, and it takes the same values as `P`.
///
/// `Reinterpret<In<u8>>` passes bytes for a `float*`, and `Reinterpret<u32>` the bits of a `float`.
/// `Reinterpret<In<f32>>` fits a `float*` that lacks its `const`: the launch's promise then
/// includes that the kernel does not write through it.
#[derive(Debug)]
pub struct Reinterpret<P>(PhantomData<P>);

impl<P: Shaped> Shaped for Reinterpret<P> {
    const SHAPE: Shape = P::SHAPE.reinterpreted();
}

impl<P, A: Put<P>> Put<Reinterpret<P>> for A {
    #[inline(always)]
    fn resolve(&self) -> impl Resolved<Reinterpret<P>> {
        Put::<P>::resolve(self)
    }
}

impl<P, A: Resolved<P>> Resolved<Reinterpret<P>> for A {
    #[inline(always)]
    fn put<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        Resolved::<P>::put(self, sink)
    }
}

macro_rules! buffer_params {
    ($($(#[$doc:meta])* $param:ident: $shape:ident, $access:ident, $bound:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $param<T>(PhantomData<T>);

        impl<T: Pod> Shaped for $param<T> {
            const SHAPE: Shape =
                Shape::$shape(Typed::of::<T>().read_only(matches!(Access::$access, Access::Read)));
        }

        impl<T: Pod, V: $bound<T>> Put<$param<T>> for V {
            #[inline(always)]
            fn resolve(&self) -> impl Resolved<$param<T>> {
                self.view()
            }
        }

        impl<T: Pod> Resolved<$param<T>> for View<'_> {
            #[inline(always)]
            fn put<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
                sink.uses(self, Access::$access)?;
                sink.value(&self.address().to_le_bytes())?;
                if matches!(<$param<T>>::SHAPE, Shape::Slice(_)) {
                    let len = self.len().checked_div(size_of::<T>()).unwrap_or(0);
                    sink.value(&(len as u64).to_le_bytes())?;
                }
                Ok(())
            }
        }
    )*};
}

buffer_params! {
    /// A pointer to elements that the kernel only reads. It takes `&buffer` or a [`Slice`].
    In: Pointer, Read, Readable;
    /// A pointer to elements whose old values the kernel does not need. It takes `&mut buffer` or
    /// a [`SliceMut`], even one that failed work wrote.
    Out: Pointer, Overwrite, Writable;
    /// A pointer to elements that the kernel reads and writes. It takes `&mut buffer` or a
    /// [`SliceMut`].
    InOut: Pointer, Update, Writable;
    /// Like [`In`], followed by the number of elements as 64 bits: a Rust kernel's `&[T]`.
    InSlice: Slice, Read, Readable;
    /// Like [`Out`], followed by the number of elements as 64 bits.
    OutSlice: Slice, Overwrite, Writable;
    /// Like [`InOut`], followed by the number of elements as 64 bits.
    InOutSlice: Slice, Update, Writable;
}

macro_rules! readable {
    ($($value:ty: |$this:ident| $view:expr;)*) => {$(
        impl<T: Pod> Readable<T> for $value {
            #[inline]
            fn view(&self) -> View<'_> {
                let $this = self;
                $view
            }
        }
    )*};
}

readable! {
    Slice<'_, T>: |slice| slice.view.clone();
    &Slice<'_, T>: |slice| slice.view.clone();
    SliceMut<'_, T>: |slice| slice.0.view.clone();
    &SliceMut<'_, T>: |slice| slice.0.view.clone();
    &mut SliceMut<'_, T>: |slice| slice.0.view.clone();
}

impl<T: Pod, V: AsSlice<Element = T> + ?Sized> Readable<T> for &V {
    #[inline]
    fn view(&self) -> View<'_> {
        V::as_slice(self).view
    }
}

impl<T: Pod, V: AsSlice<Element = T> + ?Sized> Readable<T> for &mut V {
    #[inline]
    fn view(&self) -> View<'_> {
        V::as_slice(self).view
    }
}

impl<T: Pod, V: AsSliceMut<Element = T> + ?Sized> Writable<T> for &mut V {}
impl<T: Pod> Writable<T> for &SharedSlice<T> {}
impl<T: Pod> Writable<T> for SliceMut<'_, T> {}
impl<T: Pod> Writable<T> for &mut SliceMut<'_, T> {}

macro_rules! tuples {
    (@one $($param:ident $arg:ident)*) => {
        impl<$($param: Shaped),*> Shapes for ($($param,)*) {
            const SHAPES: Option<&'static [Shape]> = Some(&[$($param::SHAPE),*]);
        }

        impl<$($param, $arg: Put<$param>),*> Resolve<($($param,)*)> for ($($arg,)*) {
            #[inline(always)]
            #[allow(non_snake_case, clippy::unused_unit)]
            fn resolve(&self) -> impl Visit<($($param,)*)> {
                let ($($arg,)*) = self;
                ($(Put::<$param>::resolve($arg),)*)
            }
        }

        impl<$($param, $arg: Resolved<$param>),*> Visit<($($param,)*)> for ($($arg,)*) {
            #[inline(always)]
            #[allow(non_snake_case)]
            fn visit<'s, S: Sink<'s>>(&'s self, _sink: &mut S) -> Result<(), S::Error> {
                let ($($arg,)*) = self;
                $(Resolved::<$param>::put($arg, _sink)?;)*
                Ok(())
            }
        }
    };
    () => { tuples!(@one); };
    ($param:ident $arg:ident $($rest:ident)*) => {
        tuples!(@one $param $arg $($rest)*);
        tuples!($($rest)*);
    };
}

tuples! {
    P0 A0 P1 A1 P2 A2 P3 A3 P4 A4 P5 A5 P6 A6 P7 A7 P8 A8 P9 A9 P10 A10 P11 A11 P12 A12 P13 A13
    P14 A14 P15 A15 P16 A16 P17 A17 P18 A18 P19 A19 P20 A20 P21 A21 P22 A22 P23 A23 P24 A24
    P25 A25 P26 A26 P27 A27 P28 A28 P29 A29 P30 A30 P31 A31
}
