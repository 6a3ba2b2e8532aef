//! Arguments that are known only at run time.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use hsa::Result;
use smallvec::SmallVec;

use super::params::{Shape, Shapes};
use super::types::Typed;
use super::visit::{Resolve, Sink, Visit};
use super::{Local, raw, signature};
use crate::memory::{DevicePtr, Slice, SliceMut, View};
use crate::order::Access;

/// The signature of a kernel that is launched with [`Arguments`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Untyped;

impl Shapes for Untyped {
    const SHAPES: Option<&'static [Shape]> = None;
}

/// A list of arguments built at run time, and checked against the kernel's metadata at the launch.
///
/// Types are checked as [`Module::kernel`](crate::Module::kernel) checks them, except that `u8`
/// stands for the bytes of any type.
///
/// ```
/// # use hsa_runtime::{Arguments, Buffer, Grid, Kernel, Result, Stream, Untyped};
/// fn scale(stream: &Stream, kernel: &Kernel<Untyped>, x: &mut Buffer<f32>) -> Result<()> {
///     let n = x.len() as u32;
///     let mut arguments = Arguments::new();
///     arguments.value(n).value(0.5f32).buffer_mut(x);
///     // SAFETY: the kernel touches the first n elements of x, which holds n.
///     unsafe { stream.launch(kernel, Grid::covering(n, 256), &arguments) }
/// }
/// ```
#[derive(Default)]
pub struct Arguments<'a> {
    slots: SmallVec<[(Shape, Value); 12]>,
    bytes: SmallVec<[u8; 128]>,
    views: SmallVec<[(View<'a>, Access); 4]>,
    /// The first so many of `bytes` are the whole block.
    packed: Option<usize>,
    /// Some argument may be an address for which no view stands.
    untracked: bool,
    /// The user says that none is.
    all_named: bool,
}

enum Value {
    Bytes(Range<usize>),
    Local(usize),
}

impl<'a> Arguments<'a> {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// All explicit arguments, laid out by the caller as the metadata says. Only their size is
    /// checked. Hidden arguments are still filled in.
    pub fn packed(block: &[u8]) -> Self {
        Self {
            bytes: block.into(),
            packed: Some(block.len()),
            untracked: true,
            ..Self::default()
        }
    }

    /// Adds a scalar or structure.
    pub fn value<T: Pod>(&mut self, value: T) -> &mut Self {
        let shape = Shape::Value(size_of::<T>(), Typed::or_bytes_of::<T>());
        self.push(shape, bytemuck::bytes_of(&value))
    }

    /// Adds the bytes of an argument of any kind. Only their size is checked.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.untracked = true;
        self.push(Shape::Raw(bytes.len()), bytes)
    }

    /// Adds a pointer that the runtime does not track.
    pub fn pointer(&mut self, pointer: DevicePtr) -> &mut Self {
        self.untracked = true;
        self.push(Shape::Pointer(Typed::ANY), &pointer.address().to_le_bytes())
    }

    /// Adds a pointer to elements that the kernel only reads.
    pub fn buffer<T: Pod>(&mut self, buffer: impl Into<Slice<'a, T>>) -> &mut Self {
        self.point_to::<T>(buffer.into().view, Access::Read)
    }

    /// Adds a pointer to elements that the kernel may write.
    pub fn buffer_mut<T: Pod>(&mut self, buffer: impl Into<SliceMut<'a, T>>) -> &mut Self {
        self.point_to::<T>(buffer.into().0.view, Access::Update)
    }

    /// Adds an OpenCL `local` pointer.
    pub fn local(&mut self, block: Local) -> &mut Self {
        self.slots.push((Shape::Local, Value::Local(block.0)));
        self
    }

    /// Lets the argument that was added last fit whatever type the kernel's source declares, as
    /// [`Reinterpret`](crate::Reinterpret) does.
    pub fn reinterpret(&mut self) -> &mut Self {
        if let Some((shape, _)) = self.slots.last_mut() {
            *shape = shape.reinterpreted();
        }
        self
    }

    /// Adds no argument, but has the runtime track elements that the kernel reads through a
    /// pointer stored elsewhere.
    pub fn reads<T: Pod>(&mut self, buffer: impl Into<Slice<'a, T>>) -> &mut Self {
        self.views.push((buffer.into().view, Access::Read));
        self
    }

    /// Like [`reads`](Self::reads), for elements that the kernel may write.
    pub fn writes<T: Pod>(&mut self, buffer: impl Into<SliceMut<'a, T>>) -> &mut Self {
        self.views.push((buffer.into().0.view, Access::Update));
        self
    }

    /// Says that the kernel touches no memory but the buffers in this list, whatever addresses the
    /// raw bytes and pointers hold. The launch then has only the fences that those buffers need.
    pub fn tracked(&mut self) -> &mut Self {
        self.all_named = true;
        self
    }

    fn point_to<T>(&mut self, view: View<'a>, access: Access) -> &mut Self {
        let address = view.address();
        self.views.push((view, access));
        let typed = Typed::or_bytes_of::<T>().read_only(matches!(access, Access::Read));
        self.push(Shape::Pointer(typed), &address.to_le_bytes())
    }

    fn push(&mut self, shape: Shape, bytes: &[u8]) -> &mut Self {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.slots
            .push((shape, Value::Bytes(start..self.bytes.len())));
        self
    }
}

impl Resolve<Untyped> for &Arguments<'_> {
    #[inline(always)]
    fn resolve(&self) -> impl Visit<Untyped> {
        *self
    }
}

impl Visit<Untyped> for &Arguments<'_> {
    fn check(&self, kernel: &hsa_object::Kernel) -> Result<(), String> {
        let Some(size) = self.packed else {
            return signature::fit(kernel, self.slots.iter().map(|(shape, _)| *shape), drop);
        };
        if !self.slots.is_empty() {
            return Err("single arguments were added to a packed block".into());
        }
        raw::check_packed(kernel, size)
    }

    fn visit<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        for (view, access) in &self.views {
            sink.uses(view, *access)?;
        }
        if self.untracked && !self.all_named {
            sink.untracked();
        }
        if let Some(size) = self.packed {
            sink.packed(&self.bytes[..size]);
        }
        self.slots.iter().try_for_each(|(_, value)| match value {
            Value::Bytes(range) => sink.value(&self.bytes[range.clone()]),
            Value::Local(size) => sink.local(*size),
        })
    }
}

impl fmt::Debug for Arguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.slots.iter().map(|(shape, _)| shape))
            .finish()
    }
}
