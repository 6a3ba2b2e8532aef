//! Launching kernels.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use hsa::{Error, Result};
use smallvec::SmallVec;

use super::{Command, Origin, Step, Stream};
use crate::device::Device;
use crate::kernel::{Args, Grid, Kernel, Plan, Resolve, SafeKernel, Sink, Visit, annotate};
use crate::memory::View;
use crate::order::{Access, Footprint};
use crate::queue::{self, Binder, Observer, SyncPoint, Work};
use crate::submit::{Submission, Use, Uses};
use crate::tool::{self, Submit};

type Views<'a> = SmallVec<[(View<'a>, Access); 8]>;

impl Stream {
    /// Launches a kernel after earlier work of this stream, and after work elsewhere that conflicts
    /// with its use of the buffers. The buffers and the module may be dropped straight away.
    ///
    /// An empty grid launches nothing.
    ///
    /// # Errors
    ///
    /// A grid or group that the kernel or the device does not allow is refused, and the stream goes
    /// on. So is a buffer that failed work has written.
    ///
    /// # Safety
    ///
    /// Nothing can check what a kernel does. With this grid and these arguments it must stay inside
    /// its buffers, LDS and stack, and write only buffers that are passed mutably. Memory that it
    /// reaches through an untracked pointer must stay valid, and free of conflicting use, until it
    /// has finished.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    #[doc(alias = "hipModuleLaunchKernel")]
    pub unsafe fn launch<P>(
        &self,
        kernel: &Kernel<P>,
        grid: Grid,
        args: impl Args<P>,
    ) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe {
            if self
                .try_launch(&kernel.plan, &grid, &args.resolve())
                .is_some()
            {
                return Ok(());
            }
            self.launch_plan(&kernel.plan, &grid.copied(), args, Location::caller())
        }
    }

    /// Like [`launch`](Self::launch), for a kernel that has been vouched for.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn run<P>(&self, kernel: &SafeKernel<P>, grid: Grid, args: impl Args<P>) -> Result<()> {
        // SAFETY: `Kernel::vouch` has promised this for every grid and all arguments.
        unsafe { self.launch(&kernel.0, grid, args) }
    }

    /// The short way, for a valid launch that needs nothing special and follows only this stream.
    /// It is inlined at each call, where most of the grid is constant, and leaves every error and all
    /// else to the full way.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch). `P` is the plan's signature.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn try_launch<P>(&self, plan: &Plan, grid: &Grid, args: &impl Visit<P>) -> Option<()> {
        let device = &self.device;
        if tool::active() || !plan.is_plain(device, grid, args) {
            return None;
        }
        // An empty buffer goes the full way. Asking first spares each later walk the question.
        let uses = UsesOf(args, PhantomData);
        uses.try_each(|_| Some(()))?;
        device.make_room_for_scratch(plan.scratch_bytes()).ok()?;
        let mut reach = Reach::new(device, self.submitter.context().exposure_fences());
        args.visit(&mut reach).ok()?;
        // SAFETY: the caller answers for the kernel, whose code the owner keeps loaded. The launch is
        // plain, and gets a block of the size that it asks for.
        let launched = unsafe {
            self.submitter.try_launch(
                &uses,
                queue::Kernel {
                    kernarg: (plan.entry.kernarg.0, queue::KERNARG_ALIGN),
                    footprint: reach.footprint,
                },
                Some(&plan.entry.owner),
                #[inline(always)]
                |block| plan.encode_unchecked(block, grid, args),
            )
        };
        launched.map(drop)
    }

    /// The short way for a kernel that needs the hostcall buffer, the heap or its queue's address,
    /// as every OpenMP region and every kernel with an `assert` does.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch). The launch has passed [`Plan::check`].
    unsafe fn try_bound_launch<P>(
        &self,
        plan: &Plan,
        grid: &Grid,
        args: &impl Visit<P>,
    ) -> Option<SyncPoint> {
        let entry = &*plan.entry;
        if !entry.binds_the_short_way || grid.is_cooperative() || tool::active() {
            return None;
        }
        let uses = UsesOf(args, PhantomData);
        uses.try_each(|_| Some(()))?;
        let fences = entry.footprint() | self.submitter.context().exposure_fences();
        let mut reach = Reach::new(&self.device, fences);
        args.visit(&mut reach).ok()?;
        let (kernel, code) = (plan.for_queue(reach.footprint), (&entry.owner, entry));
        let encode = |block: &mut [u8]| Some(plan.encode(block, grid, args).ok()?.0);
        // SAFETY: the caller answers for the kernel, whose code the owner keeps loaded.
        unsafe { self.submitter.try_bound_launch(&uses, kernel, code, encode) }
    }

    /// The full way.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn launch_plan<P>(
        &self,
        plan: &Plan,
        &grid: &Grid,
        args: impl Resolve<P>,
        location: &'static Location<'static>,
    ) -> Result<()> {
        let args = &args.resolve();
        if self.is_capturing() {
            return self.capture_step(plan.step(&self.device, grid, args, location)?);
        }
        let launch = |observer: Option<&Observer>| {
            plan.check(&self.device, &grid, args)?;
            if grid.is_empty() {
                return self.device.context().check();
            }
            // SAFETY: the caller makes the same promise, and the launch has been checked.
            unsafe { self.submit_launch(plan, &grid, args, observer, location) }
        };
        if !tool::active() {
            return launch(None);
        }
        let span = tool::submit(plan.describe(self, &grid, location));
        self.observed(span, launch)
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch). The launch has passed [`Plan::check`].
    unsafe fn submit_launch<P>(
        &self,
        plan: &Plan,
        grid: &Grid,
        args: &impl Visit<P>,
        observer: Option<&Observer>,
        location: &'static Location<'static>,
    ) -> Result<()> {
        let entry = &plan.entry;
        let named = |error| entry.refused(error);
        self.device.context().check().map_err(named)?;
        self.device.make_room_for_scratch(plan.scratch_bytes())?;
        // SAFETY: the caller makes the same promise.
        if unsafe { self.try_bound_launch(plan, grid, args) }.is_some() {
            return Ok(());
        }
        let (mut launch, views) = plan.prepare(&self.device, grid, args, location)?;
        launch.kernel.footprint |= self.device.context().exposure_fences();
        let uses = views.iter().filter_map(|(view, access)| view.used(*access));
        let submission = Submission {
            owners: std::slice::from_ref(&entry.owner),
            observer,
            ..Submission::new(Work::Launch(Box::new(launch)))
        };
        // SAFETY: the caller answers for the kernel, whose code the owner keeps loaded.
        let submitted = unsafe {
            self.submitter
                .submit(&SmallVec::<[_; 8]>::from_iter(uses), submission)
        };
        submitted.map(drop).map_err(named)
    }
}

impl Plan {
    /// A launch that has passed [`Plan::check`], and the memory that it uses.
    fn prepare<'a, P>(
        &self,
        device: &Device,
        grid: &Grid,
        args: &'a impl Visit<P>,
        location: &'static Location<'static>,
    ) -> Result<(queue::Launch, Views<'a>)> {
        let entry = &self.entry;
        let (mut reach, mut views) = (Reach::new(device, entry.footprint()), Views::new());
        (args.visit(&mut reach).and_then(|()| args.visit(&mut views)))
            .map_err(|it| entry.refused(it))?;
        let binder = (entry.needs_binding).then(|| entry.clone() as Arc<dyn Binder>);
        let kernel = self.for_queue(reach.footprint);
        let mut launch = if grid.is_cooperative() {
            self.cooperative_launch(kernel, grid, args)?
        } else {
            queue::Launch::encode(kernel, binder, |block| {
                Ok(self.encode(block, grid, args)?.0)
            })?
        };
        launch.uses = annotate::launch(device, args, location);
        Ok((launch, views))
    }

    /// Checks a launch, and makes it a step of a graph.
    pub(crate) fn step<P>(
        &self,
        device: &Device,
        grid: Grid,
        args: &impl Visit<P>,
        location: &'static Location<'static>,
    ) -> Result<Step> {
        device.context().check()?;
        self.check(device, &grid, args)?;
        let origin = Origin::Launch {
            plan: self.clone(),
            grid,
            location,
        };
        if grid.is_empty() {
            return Ok(Step::new(Command::Nothing, &[], origin));
        }
        let (launch, views) = self.prepare(device, &grid, args, location)?;
        Ok(Step::new(Command::Launch(launch), &views, origin))
    }

    /// What tools are told of a launch.
    pub(crate) fn describe(
        &self,
        stream: &Stream,
        grid: &Grid,
        location: &'static Location<'static>,
    ) -> Submit {
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        Submit {
            device: stream.device.index(),
            stream: stream.id(),
            kernel: self.entry.name.clone(),
            groups: grid.groups().map(narrow),
            group_size: grid.group_size().map(narrow),
            location,
        }
    }

    #[inline(always)]
    fn for_queue(&self, footprint: Footprint) -> queue::Kernel {
        queue::Kernel {
            kernarg: self.entry.kernarg,
            footprint,
        }
    }
}

/// Lets a kernel's GPU reach the memory that it uses, and works out its fences.
struct Reach<'d> {
    device: &'d Device,
    gpu: usize,
    footprint: Footprint,
}

impl<'d> Reach<'d> {
    #[inline(always)]
    fn new(device: &'d Device, footprint: Footprint) -> Self {
        Self {
            device,
            gpu: device.index(),
            footprint,
        }
    }
}

impl Sink<'_> for Reach<'_> {
    type Error = Error;

    #[inline(always)]
    fn uses(&mut self, view: &View<'_>, access: Access) -> Result<()> {
        self.footprint |= view.reach_from(self.device, self.gpu, access)?;
        Ok(())
    }

    #[inline(always)]
    fn untracked(&mut self) {
        self.footprint |= Footprint::UNTRACKED;
    }
}

impl<'a> Sink<'a> for Views<'a> {
    type Error = Error;

    fn uses(&mut self, view: &View<'a>, access: Access) -> Result<()> {
        self.push((view.clone(), access));
        Ok(())
    }
}

/// The uses among a launch's arguments. Each walk is unrolled for the signature.
struct UsesOf<'a, P, A>(&'a A, PhantomData<P>);

/// Passes each use to a function.
struct EachUse<F>(F);

impl<'a, P, A: Visit<P>> Uses<'a> for UsesOf<'a, P, A> {
    #[inline(always)]
    fn try_each(&self, visit: impl FnMut(Use<'a>) -> Option<()>) -> Option<()> {
        self.0.visit(&mut EachUse(visit)).ok()
    }
}

impl<'a, F: FnMut(Use<'a>) -> Option<()>> Sink<'a> for EachUse<F> {
    type Error = ();

    #[inline(always)]
    fn uses(&mut self, view: &View<'a>, access: Access) -> Result<(), ()> {
        self.0(view.used(access).ok_or(())?).ok_or(())
    }
}
