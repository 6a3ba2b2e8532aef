//! Kernels: their signatures, grids and argument blocks.

pub(crate) mod annotate;
mod arguments;
mod cooperative;
mod grid;
mod hidden;
mod image;
mod occupancy;
mod params;
mod plan;
mod raw;
mod signature;
mod tracked;
mod types;
mod visit;

use std::fmt;
use std::marker::PhantomData;

pub use arguments::{Arguments, Untyped};
pub use grid::{Extent, Grid, Groups, Items};
use hsa::Result;
pub(crate) use image::Image;
pub use params::{
    Arg, Args, Bool, In, InOut, InOutSlice, InSlice, Local, Out, OutSlice, Param, Reinterpret,
    Signature,
};
pub(crate) use plan::{Plan, PlanId};
pub use raw::RawArguments;
pub use tracked::Tracked;
pub(crate) use visit::{Resolve, Sink, Visit};

use crate::device::Device;

/// A kernel whose parameters `P` have been checked against its metadata, from
/// [`Module::kernel`](crate::Module::kernel). It keeps its module loaded.
#[doc(alias = "hipFunction_t", alias = "CudaFunction")]
pub struct Kernel<P> {
    pub(crate) plan: Plan,
    signature: PhantomData<fn(P) -> P>,
}

/// A kernel that somebody has [vouched for](Kernel::vouch), so that
/// [`Stream::run`](crate::Stream::run) launches it from safe code.
pub struct SafeKernel<P>(pub(crate) Kernel<P>);

impl<P> Kernel<P> {
    pub(crate) fn new(plan: Plan) -> Self {
        Self {
            plan,
            signature: PhantomData,
        }
    }

    /// Its name, demangled.
    pub fn name(&self) -> &str {
        &self.plan.entry.name
    }

    /// What the compiler recorded: arguments, segment sizes and limits.
    pub fn metadata(&self) -> &hsa_object::Kernel {
        &self.plan.entry.metadata
    }

    /// The device it is loaded on.
    pub fn device(&self) -> &Device {
        &self.plan.entry.device
    }

    /// The same kernel with so many bytes of dynamic LDS (HIP's `extern __shared__`) per group.
    ///
    /// # Errors
    ///
    /// Fails if they do not fit beside its static LDS.
    #[doc(alias = "sharedMemBytes")]
    pub fn with_lds(&self, bytes: usize) -> Result<Self> {
        self.plan.clone().with_lds(bytes).map(Self::new)
    }

    /// The same kernel with so many bytes of stack per work-item on top of its fixed need. It
    /// matters only for a kernel that recurses or calls through pointers. GPUs do not detect an
    /// overflow.
    ///
    /// # Errors
    ///
    /// Fails beyond the hardware's limit, about 128 KiB in all.
    pub fn with_stack(&self, bytes: usize) -> Result<Self> {
        self.plan.clone().with_stack(bytes).map(Self::new)
    }

    /// Makes the promise of [`Stream::launch`](crate::Stream::launch) once, for all launches.
    ///
    /// # Safety
    ///
    /// With its present LDS and stack, the kernel must keep that promise for every grid, every
    /// argument that fits `P`, and any contents of buffers and globals. In practice it takes each
    /// length from an [`InSlice`], [`OutSlice`] or [`InOutSlice`] and checks every index.
    ///
    /// Safe code can change a global or a fine-grained buffer while the kernel runs, and can pass
    /// one global or [`SharedSlice`](crate::SharedSlice) for two parameters. So an index must be
    /// checked after it is read, not read twice.
    pub unsafe fn vouch(self) -> SafeKernel<P> {
        SafeKernel(self)
    }
}

impl<P> SafeKernel<P> {
    /// The kernel itself.
    pub fn kernel(&self) -> &Kernel<P> {
        &self.0
    }
}

impl<P> Clone for Kernel<P> {
    fn clone(&self) -> Self {
        Self::new(self.plan.clone())
    }
}

impl<P> Clone for SafeKernel<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().escape_debug();
        write!(f, "Kernel({name} on {})", self.device())
    }
}

impl<P> fmt::Debug for SafeKernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Safe{:?}", self.0)
    }
}
