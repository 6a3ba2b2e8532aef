//! Memory that a kernel reaches through pointers which are not its arguments.

use std::fmt;

use bytemuck::Pod;
use hsa::Result;
use smallvec::SmallVec;

use super::visit::{Resolve, Sink, Visit};
use crate::memory::{Slice, SliceMut, View};
use crate::order::Access;

/// A launch's arguments, with the buffers that the kernel reaches through a [`Ptr`](crate::Ptr) in
/// a structure or a table. Those are kept alive, ordered and fenced just as arguments are.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kernels"))?;
/// use hsa_runtime::{Device, Grid, In, Out, Ptr, Tracked};
///
/// let gpu = Device::open(0)?;
/// let (stream, module) = (gpu.stream()?, gpu.load(&std::fs::read("streams/basics.hsaco")?)?);
/// // out[i] = *table[i]
/// let gather = module.kernel::<(In<Ptr<u32>>, Out<u32>)>("gather")?;
///
/// let (a, b) = (stream.upload(&[7_u32])?, stream.upload(&[9_u32])?);
/// let table = stream.upload(&[b.tracked_ptr(), a.tracked_ptr()])?;
/// let mut out = stream.alloc(2)?;
/// let arguments = Tracked::new((&table, &mut out)).reads(&a).reads(&b);
/// // SAFETY: two work-items touch two elements of each argument, and one each of `a` and `b`.
/// unsafe { stream.launch(&gather, Grid::exact(2, 2), arguments)? };
/// assert_eq!(stream.download(&out)?, [9, 7]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Tracked<'a, A> {
    arguments: A,
    views: SmallVec<[(View<'a>, Access); 4]>,
}

impl<'a, A> Tracked<'a, A> {
    /// Starts from the kernel's own [arguments](crate::Args).
    #[inline]
    pub fn new(arguments: A) -> Self {
        Self {
            arguments,
            views: SmallVec::new(),
        }
    }

    /// Adds elements that the kernel only reads.
    #[inline]
    pub fn reads<T: Pod>(mut self, buffer: impl Into<Slice<'a, T>>) -> Self {
        self.views.push((buffer.into().view, Access::Read));
        self
    }

    /// Adds elements that the kernel may read and write.
    #[inline]
    pub fn writes<T: Pod>(mut self, buffer: impl Into<SliceMut<'a, T>>) -> Self {
        self.views.push((buffer.into().0.view, Access::Update));
        self
    }

    /// Adds elements whose old values the kernel does not need, as with [`Out`](crate::Out).
    #[inline]
    pub fn overwrites<T: Pod>(mut self, buffer: impl Into<SliceMut<'a, T>>) -> Self {
        self.views.push((buffer.into().0.view, Access::Overwrite));
        self
    }
}

impl<P, A: Resolve<P>> Resolve<P> for Tracked<'_, A> {
    #[inline(always)]
    fn resolve(&self) -> impl Visit<P> {
        Resolved {
            arguments: self.arguments.resolve(),
            views: &self.views,
        }
    }
}

struct Resolved<'a, V> {
    arguments: V,
    views: &'a [(View<'a>, Access)],
}

impl<P, V: Visit<P>> Visit<P> for Resolved<'_, V> {
    #[inline]
    fn check(&self, kernel: &hsa_object::Kernel) -> Result<(), String> {
        self.arguments.check(kernel)
    }

    #[inline(always)]
    fn visit<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        self.arguments.visit(sink)?;
        for (view, access) in self.views {
            sink.uses(view, *access)?;
        }
        Ok(())
    }
}

impl<A: fmt::Debug> fmt::Debug for Tracked<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (arguments, count) = (&self.arguments, self.views.len());
        write!(f, "Tracked({arguments:?} and {count} buffers)")
    }
}
