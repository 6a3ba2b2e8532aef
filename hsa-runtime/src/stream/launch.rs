//! Launching kernels.

use std::panic::Location;
use std::sync::Arc;

use arrayvec::ArrayVec;
use hsa::{Error, Result};
use smallvec::SmallVec;

use super::{Command, Origin, Step, Stream};
use crate::device::Device;
use crate::kernel::{Args, Grid, Kernel, Plan, SafeKernel, Sink, Visit, annotate};
use crate::memory::View;
use crate::order::{Access, Footprint, Locality};
use crate::queue::{self, Binder, Observer, Work};
use crate::submit::{Submission, Use};
use crate::tool::{self, Submit};

/// The most buffers that the short way takes.
const MAX_SHORT_USES: usize = 16;

type Views<'a> = SmallVec<[(View<'a>, Access); 8]>;
type Uses<'a> = SmallVec<[Use<'a>; 8]>;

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
    #[inline]
    #[track_caller]
    #[doc(alias = "hipModuleLaunchKernel")]
    pub unsafe fn launch<P>(
        &self,
        kernel: &Kernel<P>,
        grid: Grid,
        args: impl Args<P>,
    ) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.launch_plan(&kernel.plan, grid, &args, Location::caller()) }
    }

    /// Like [`launch`](Self::launch), for a kernel that has been vouched for.
    #[inline]
    #[track_caller]
    pub fn run<P>(&self, kernel: &SafeKernel<P>, grid: Grid, args: impl Args<P>) -> Result<()> {
        // SAFETY: `Kernel::vouch` has promised this for every grid and all arguments.
        unsafe { self.launch(&kernel.0, grid, args) }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[inline]
    pub(crate) unsafe fn launch_plan<P>(
        &self,
        plan: &Plan,
        grid: Grid,
        args: &impl Visit<P>,
        location: &'static Location<'static>,
    ) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe {
            if self.try_launch(plan, &grid, args).is_some() {
                return Ok(());
            }
            self.launch_in_full(plan, grid, args, location)
        }
    }

    /// The short way, for a valid launch that needs nothing special and follows only this stream.
    /// It is inlined for each signature, and leaves every error and all else to the full way.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[inline(always)]
    unsafe fn try_launch<P>(&self, plan: &Plan, grid: &Grid, args: &impl Visit<P>) -> Option<()> {
        let entry = &*plan.entry;
        if tool::active() || entry.needs_binding || grid.is_empty() || grid.is_cooperative() {
            return None;
        }
        plan.check(&self.device, grid, args).ok()?;
        self.device
            .make_room_for_scratch(plan.scratch_bytes())
            .ok()?;
        let mut collector = Collector::new(&self.device, ArrayVec::<_, MAX_SHORT_USES>::new());
        args.visit(&mut collector).ok()?;
        collector.footprint.must_acquire |= self.device.context().has_exposed_memory();
        let kernel = plan.for_queue(collector.footprint);
        // SAFETY: the caller answers for the kernel, whose code the owner keeps loaded.
        let launched = unsafe {
            self.submitter.try_launch(
                &collector.uses,
                kernel,
                Some(&entry.owner),
                #[inline(always)]
                |block| plan.encode(block, grid, args).ok(),
            )
        };
        launched.map(drop)
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[cold]
    #[inline(never)]
    unsafe fn launch_in_full<P>(
        &self,
        plan: &Plan,
        grid: Grid,
        args: &impl Visit<P>,
        location: &'static Location<'static>,
    ) -> Result<()> {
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
        let named = |error: Error| error.context(format_args!("launch kernel `{}`", entry.name));
        self.device.context().check().map_err(named)?;
        self.device.make_room_for_scratch(plan.scratch_bytes())?;
        let (mut launch, views) = plan.prepare(&self.device, grid, args, location)?;
        launch.kernel.footprint.must_acquire |= self.device.context().has_exposed_memory();
        let uses = views.iter().filter_map(|(view, access)| view.used(*access));
        let submission = Submission {
            owners: std::slice::from_ref(&entry.owner),
            observer,
            ..Submission::new(Work::Launch(launch))
        };
        // SAFETY: the caller answers for the kernel, whose code the owner keeps loaded.
        let submitted = unsafe { self.submitter.submit(&Uses::from_iter(uses), submission) };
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
        let mut collector = Collector::new(device, Views::new());
        args.visit(&mut collector)
            .map_err(|error| error.context(format_args!("launch kernel `{}`", entry.name)))?;
        if entry.needs_services {
            // It talks to the host, and its output is looked for as soon as it has finished.
            collector.footprint = Footprint {
                writes_host: true,
                ..Footprint::UNTRACKED
            };
        }
        let binder = (entry.needs_binding).then(|| entry.clone() as Arc<dyn Binder>);
        let kernel = self.for_queue(collector.footprint);
        let mut launch = if grid.is_cooperative() {
            self.cooperative_launch(kernel, grid, args)?
        } else {
            queue::Launch::new(kernel, binder, |block| self.encode(block, grid, args))?
        };
        launch.uses = annotate::launch(device, args, location);
        Ok((launch, collector.uses))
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
            object: self.entry.object,
            kernarg: self.entry.kernarg,
            footprint,
        }
    }
}

/// Lists a kernel's uses of memory, lets its GPU reach each, and works out its fences.
struct Collector<'d, L> {
    device: &'d Device,
    uses: L,
    footprint: Footprint,
}

impl<'d, L> Collector<'d, L> {
    #[inline(always)]
    fn new(device: &'d Device, uses: L) -> Self {
        Self {
            device,
            uses,
            footprint: Footprint::default(),
        }
    }

    #[inline(always)]
    fn reach(&mut self, view: &View<'_>, access: Access) -> Result<()> {
        let locality = view.locality(self.device);
        if locality != Locality::Local {
            view.grant(self.device)?;
            self.footprint.add(locality, access);
        }
        Ok(())
    }
}

/// For the short way, which gives up on an empty buffer so that the list has a fixed length.
impl<'a> Sink<'a> for Collector<'_, ArrayVec<Use<'a>, MAX_SHORT_USES>> {
    type Error = ();

    #[inline(always)]
    fn uses(&mut self, view: &View<'a>, access: Access) -> Result<(), ()> {
        self.uses
            .try_push(view.used(access).ok_or(())?)
            .map_err(drop)?;
        self.reach(view, access).map_err(drop)
    }

    #[inline(always)]
    fn untracked(&mut self) {
        self.footprint.join(Footprint::UNTRACKED);
    }
}

impl<'a> Sink<'a> for Collector<'_, Views<'a>> {
    type Error = Error;

    fn uses(&mut self, view: &View<'a>, access: Access) -> Result<()> {
        self.uses.push((view.clone(), access));
        self.reach(view, access)
    }

    fn untracked(&mut self) {
        self.footprint.join(Footprint::UNTRACKED);
    }
}
