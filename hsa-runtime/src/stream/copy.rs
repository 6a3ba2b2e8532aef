//! Copies between buffers.

use std::panic::Location;

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::{Command, Origin, Step, Stream};
use crate::device::{Blit, BlitLaunch, Device};
use crate::memory::{Slice, SliceMut, View};
use crate::order::{Access, Footprint};
use crate::queue::{EngineCopy, Observer, Shape, SyncPoint};
use crate::submit::{Submission, Use, Uses};
use crate::tool::{self, DataOp, DataOpKind, Place};

/// From this size on, a transfer into or out of a GPU goes to a copy engine, which leaves the
/// compute units free. An engine is given a copy only when the kernels before it have finished,
/// which takes a turn through the host, so a smaller one is sooner done by a kernel.
const ENGINE_FROM: usize = 1 << 20;

impl Stream {
    /// Copies between buffers or slices of equal length, on the host or on any devices, without
    /// waiting. Between GPUs with no direct path, the data goes through the host.
    #[inline]
    #[track_caller]
    #[doc(alias = "hipMemcpyAsync", alias = "hipMemcpyPeerAsync")]
    pub fn copy<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        destination: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (source, destination) = (source.into(), destination.into().0);
        check_lengths(&self.device, source.len(), destination.len())?;
        self.copy_view(&source.view, &destination.view, Location::caller())
    }

    #[inline]
    pub(crate) fn copy_view(
        &self,
        source: &View<'_>,
        destination: &View<'_>,
        location: &'static Location<'static>,
    ) -> Result<()> {
        check_disjoint(&self.device, source, destination)?;
        let places = || (source.place(), destination.place());
        self.data_op(None, places, source.len(), location, |observer| {
            self.transfer(source, destination, observer).map(drop)
        })
    }

    /// Runs `operation` unless it has no bytes, which ROCr would never complete, and tells the
    /// tools. Without a `kind`, the places decide it.
    #[inline]
    pub(super) fn data_op(
        &self,
        kind: Option<DataOpKind>,
        places: impl FnOnce() -> (Place, Place),
        bytes: usize,
        location: &'static Location<'static>,
        operation: impl FnOnce(Option<&Observer>) -> Result<()>,
    ) -> Result<()> {
        if bytes == 0 {
            return self.device.context().check();
        }
        if tool::active() || self.is_capturing() {
            return self.observed_data_op(kind, places(), bytes, location, operation);
        }
        operation(None)
    }

    #[cold]
    fn observed_data_op(
        &self,
        kind: Option<DataOpKind>,
        (source, destination): (Place, Place),
        bytes: usize,
        location: &'static Location<'static>,
        operation: impl FnOnce(Option<&Observer>) -> Result<()>,
    ) -> Result<()> {
        let kind = kind.unwrap_or(match (source.device, destination.device) {
            (None, None) => DataOpKind::OnHost,
            (None, Some(_)) => DataOpKind::ToDevice,
            (Some(_), None) => DataOpKind::FromDevice,
            (Some(from), Some(to)) if from == to => DataOpKind::OnDevice,
            (Some(_), Some(_)) => DataOpKind::BetweenDevices,
        });
        let op = DataOp {
            kind,
            device: self.device.index(),
            stream: Some(self.id()),
            source,
            destination,
            bytes,
            location,
        };
        if self.is_capturing() {
            return self.capture_data_op(op).and_then(|()| operation(None));
        }
        self.observed(tool::data_op(op), operation)
    }

    /// Submits one copy between views of equal, nonzero length. No point comes back for work that is
    /// captured.
    #[inline]
    pub(super) fn transfer(
        &self,
        source: &View<'_>,
        destination: &View<'_>,
        observer: Option<&Observer>,
    ) -> Result<Option<SyncPoint>> {
        let views = [
            (source.clone(), Access::Read),
            (destination.clone(), Access::Overwrite),
        ];
        let is_here = |view: &View<'_>| view.gpu() == Some(&self.device);
        if (source.len() < ENGINE_FROM || (is_here(source) && is_here(destination)))
            && let Some((blit, footprint)) = self.blit_for(&views)?
        {
            let launch = blit.copy(source.address(), destination.address(), source.len());
            // SAFETY: the kernel reads exactly the source, and writes exactly the destination.
            return unsafe { self.launch_blit(&launch, &views, footprint, observer) };
        }
        match self.engine_copy(source, destination, Shape::Linear(source.len()))? {
            // SAFETY: the copy touches exactly the two views.
            Some(copy) => unsafe { self.submit_data_op(Command::Copy(copy), &views, observer) },
            None => self.relay(source, destination, observer),
        }
    }

    /// Our kernels and the fences that they need, if this GPU has them and can reach the views.
    #[inline(always)]
    pub(super) fn blit_for<const N: usize>(
        &self,
        views: &[(View<'_>, Access); N],
    ) -> Result<Option<(&Blit, Footprint)>> {
        let mut footprint = Footprint::default();
        for (view, access) in views {
            match view.reach_from(&self.device, self.device.index(), *access) {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
                outcome => footprint |= outcome?,
            }
        }
        Ok(self.device.blit()?.map(|blit| (blit, footprint)))
    }

    /// # Safety
    ///
    /// The kernel must touch only `views`, which are not empty and which this GPU can reach.
    #[inline(always)]
    pub(super) unsafe fn launch_blit<const N: usize>(
        &self,
        launch: &BlitLaunch<impl Fn(&mut [u8])>,
        views: &[(View<'_>, Access); N],
        footprint: Footprint,
        observer: Option<&Observer>,
    ) -> Result<Option<SyncPoint>> {
        let kernel = launch.kernel(footprint);
        if observer.is_none()
            // SAFETY: the caller makes the same promise, and the device keeps the code loaded.
            && let Some(point) = unsafe { self.submitter.try_launch(views, kernel, None, #[inline(always)] |block| Some(launch.encode(block))) }
        {
            return Ok(Some(point));
        }
        // SAFETY: as above.
        unsafe { self.submit_data_op(Command::Launch(launch.build(footprint)?), views, observer) }
    }

    /// Describes a copy for ROCr, and lets the GPU that will do it reach both views. Nothing comes
    /// back for two GPUs that have no path.
    pub(super) fn engine_copy(
        &self,
        source: &View<'_>,
        destination: &View<'_>,
        shape: Shape,
    ) -> Result<Option<EngineCopy>> {
        self.device.context().check()?;
        let (from, to) = (source.gpu(), destination.gpu());
        // ROCr has the source do the copy if that is a GPU. Between two CPUs it would start a
        // thread, so there we name our GPU as the destination.
        let mover = from.or(to).unwrap_or(&self.device);
        match source.grant(mover).and_then(|()| destination.grant(mover)) {
            Err(error) if error.kind() == ErrorKind::Unsupported && from.and(to).is_some() => {
                return Ok(None);
            }
            outcome => outcome?,
        }
        let source_owner = from.map_or(source.lease.device.cpu(), Device::agent);
        let destination_owner = match (from, to) {
            (Some(_), None) => destination.lease.device.cpu(),
            _ => to.unwrap_or(mover).agent(),
        };
        Ok(Some(EngineCopy {
            mover: mover.queues().clone(),
            from: (source_owner.clone(), source.address()),
            to: (destination_owner.clone(), destination.address()),
            shape,
        }))
    }

    /// Submits or captures one kernel or engine's copy of a data operation.
    ///
    /// # Safety
    ///
    /// The command must touch only `views`, and the two sides of a copy must not overlap.
    pub(super) unsafe fn submit_data_op(
        &self,
        command: Command,
        views: &[(View<'_>, Access)],
        observer: Option<&Observer>,
    ) -> Result<Option<SyncPoint>> {
        if self.is_capturing() {
            let step = Step::new(command, views, Origin::SameDataOp);
            return self.capture_step(step).map(|()| None);
        }
        let uses = views.iter().filter_map(|(view, access)| view.used(*access));
        let submission = Submission {
            observer,
            ..Submission::new(command.into_work())
        };
        // SAFETY: the caller makes the same promise.
        unsafe { (self.submitter).submit(&SmallVec::<[_; 2]>::from_iter(uses), submission) }
            .map(Some)
    }
}

impl<'a, const N: usize> Uses<'a> for [(View<'a>, Access); N] {
    #[inline(always)]
    fn try_each(&self, mut visit: impl FnMut(Use<'a>) -> Option<()>) -> Option<()> {
        for (view, access) in self {
            if let Some(used) = view.used(*access) {
                visit(used)?;
            }
        }
        Some(())
    }
}

/// Borrows keep two slices apart, except those of one global variable or of shared views.
#[inline]
pub(super) fn check_disjoint(device: &Device, source: &View<'_>, target: &View<'_>) -> Result<()> {
    if !source.overlaps(target) {
        return Ok(());
    }
    let reason = "the source and the destination overlap";
    let error = Error::new(ErrorKind::InvalidArgument, "copy memory", reason).on(device.agent());
    Err(error.remedy("copy through a buffer of their size"))
}

#[inline]
pub(crate) fn check_lengths(device: &Device, source: usize, destination: usize) -> Result<()> {
    if source == destination {
        return Ok(());
    }
    let reason = format!("the source has {source} elements and the destination {destination}");
    let error = Error::new(ErrorKind::InvalidArgument, "copy memory", reason).on(device.agent());
    Err(error.remedy("take a slice of the longer one"))
}
