//! The ownership of a block, and untyped views of it.

use std::ops::Range;
use std::panic::Location;

use hsa::{Error, ErrorKind, Result};

use super::annotate;
use crate::device::Device;
use crate::heap::{Backing, Block, Home, OwnedBlock, Requester};
use crate::order::{Access, Footprint, Locality};
use crate::queue::{Owner, SyncPoint};
use crate::submit::Use;
use crate::sync::into_last;
use crate::tool::{self, DataOp, DataOpKind, Place};

/// Every block starts on a page. Empty ones have this address, so that it is never null.
const PAGE: usize = 4096;

/// A block on loan from a device, until the last clone is dropped. That never waits: the cache sees
/// the block's work out.
#[derive(Clone)]
pub(crate) struct Lease {
    /// Absent when the lease is empty.
    block: Option<triomphe::Arc<Block>>,
    address: u64,
    pub(crate) device: Device,
    /// For a global variable, its module.
    parent: Option<Owner>,
}

/// A range of bytes of a lease.
#[derive(Clone)]
pub struct View<'a> {
    pub(crate) lease: &'a Lease,
    /// The lease's, read once so that a launch can keep it in a register.
    block: Option<&'a Block>,
    pub(crate) range: Range<usize>,
}

/// A [`View`] that keeps its lease alive.
#[derive(Clone)]
pub(crate) struct OwnedView {
    pub(crate) lease: Lease,
    pub(crate) range: Range<usize>,
}

/// The size of `len` elements.
#[inline]
pub(crate) fn byte_size<T>(len: usize) -> Result<usize> {
    let size = len.checked_mul(size_of::<T>());
    size.filter(|&size| size <= isize::MAX as usize && align_of::<T>() <= PAGE)
        .ok_or_else(|| {
            let operation = format!("allocate {len} elements of {}", std::any::type_name::<T>());
            let reason = "their size or alignment is beyond any memory";
            Error::new(ErrorKind::InvalidArgument, operation, reason).remedy("check the count")
        })
}

impl Lease {
    /// Allocates for the runtime's own use.
    pub(crate) fn take(device: &Device, home: Home, size: usize) -> Result<Self> {
        Self::take_for(None, device, home, size, Requester::Runtime)
    }

    #[inline(always)]
    fn take_for(
        user: Option<&'static Location<'static>>,
        device: &Device,
        home: Home,
        size: usize,
        requester: Requester,
    ) -> Result<Self> {
        device.context().check()?;
        if size == 0 {
            return Ok(Self::new(device, None));
        }
        let mut block = device.caches().of(home).take(size, requester)?;
        block.announced = user.map(|location| (location, size));
        if let Some(sanitizer) = device.context().sanitizer {
            annotate::allocated(sanitizer, &block, size, user);
        }
        Ok(Self::new(device, Some(block)))
    }

    /// Allocates for the user, and tells the tools, who know the `stream` by that number.
    #[inline]
    #[track_caller]
    pub(crate) fn allocate(
        device: &Device,
        home: Home,
        size: usize,
        requester: Requester,
        stream: Option<u64>,
    ) -> Result<Self> {
        let location = Location::caller();
        if tool::active() {
            let take = move || Self::take_for(Some(location), device, home, size, requester);
            return Self::allocate_observed(location, device, home, size, stream, take);
        }
        Self::take_for(Some(location), device, home, size, requester)
    }

    /// Like [`allocate`](Self::allocate), for a block that `create` makes and no cache keeps.
    #[track_caller]
    pub(crate) fn allocate_uncached(
        device: &Device,
        home: Home,
        size: usize,
        create: impl FnOnce() -> Result<OwnedBlock>,
    ) -> Result<Self> {
        let location = Location::caller();
        device.context().check()?;
        Self::allocate_observed(location, device, home, size, None, || {
            let mut block = create()?;
            block.announced = Some((location, size));
            Ok(Self::new(device, Some(block)))
        })
    }

    #[cold]
    fn allocate_observed(
        location: &'static Location<'static>,
        device: &Device,
        home: Home,
        size: usize,
        stream: Option<u64>,
        allocate: impl FnOnce() -> Result<Self>,
    ) -> Result<Self> {
        let place = place(device, home, 0);
        let op = data_op(DataOpKind::Allocate, device, stream, place, size, location);
        let mut span = tool::data_op(op);
        let outcome = allocate();
        if let Ok(lease) = &outcome {
            span.allocated(lease.address());
        }
        span.end(outcome.as_ref().map(drop));
        outcome
    }

    #[inline]
    pub(crate) fn new(device: &Device, block: Option<OwnedBlock>) -> Self {
        Self {
            address: block.as_ref().map_or(PAGE as u64, |block| block.address),
            block: block.map(OwnedBlock::shareable),
            device: device.clone(),
            parent: None,
        }
    }

    /// A clone that also keeps `parent` alive.
    pub(crate) fn with_parent(&self, parent: Owner) -> Self {
        let mut lease = self.clone();
        lease.parent = Some(parent);
        lease
    }

    #[inline]
    pub(crate) fn block(&self) -> Option<&Block> {
        self.block.as_deref()
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// Whether it has a block and no clone.
    pub(crate) fn is_unique(&mut self) -> bool {
        self.block.as_ref().is_some_and(triomphe::Arc::is_unique)
    }

    /// Notes that the address is known outside, so that any kernel on any GPU may use it.
    #[inline]
    pub(crate) fn expose(&self) {
        let context = self.device.context();
        if let Some(block) = self.block().filter(|block| !block.is_exposed())
            && context.check_process().is_ok()
        {
            self.note_handed_out();
            self.device.exposures().expose(block, context);
        }
    }

    /// Lets `device` reach all of it.
    pub(crate) fn allow(&self, device: &Device) -> Result<()> {
        self.device.context().check()?;
        View::new(self, 0).grant(device)
    }

    #[cold]
    #[inline(never)]
    fn reach_from(&self, device: &Device, access: Access) -> Result<Footprint> {
        let (view, mut footprint) = (View::new(self, 0), Footprint::empty());
        let locality = view.locality(device);
        if locality != Locality::Local {
            view.grant(device)?;
            footprint.add(locality, access);
        }
        Ok(footprint)
    }

    /// Waits for all work on it. Fails if failed work wrote it.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let context = self.device.context();
        context.check_process()?;
        self.block().map_or(Ok(()), |it| it.synchronize(context))
    }

    /// The work in flight that may use it, through its address too.
    pub(crate) fn possible_users(&self) -> Vec<SyncPoint> {
        match self.block() {
            Some(block) if block.is_exposed() => self.device.context().tails(),
            block => block.map_or(Vec::new(), |block| block.unfinished().into_vec()),
        }
    }

    /// Takes out the owner of memory that is not from a pool. The lease must be unique, and all work
    /// on it must have finished.
    pub(crate) fn take_owner(&mut self) -> Option<Box<dyn std::any::Any + Send + Sync>> {
        let mut block = into_last(self.block.take()?)?;
        self.conceal(&mut block);
        match Block::into_backing(block)? {
            Backing::Other { owner, .. } => Some(owner),
            _ => None,
        }
    }

    fn conceal(&self, block: &mut Block) {
        if block.is_exposed() {
            (self.device.exposures()).conceal(block, self.device.context());
        }
    }

    /// Ends the loan of an exposed block, while tools or a sanitizer listen, or after a fault or a fork.
    #[cold]
    fn end_with_care(&self, mut block: OwnedBlock) {
        let (device, context) = (&self.device, self.device.context());
        if context.check_process().is_err() {
            return std::mem::forget(block);
        }
        let announced = block.announced.filter(|_| tool::active());
        let _span = announced.map(|(location, size)| {
            let place = place(device, block.home, self.address);
            let op = data_op(DataOpKind::Free, device, None, place, size, location);
            tool::data_op(op)
        });
        annotate::dropped(context.sanitizer, &block);
        self.conceal(&mut block);
        match context.runtime.check() {
            Ok(()) if block.mapping.is_exported() => device.caches().of(block.home).retire(block),
            Ok(()) => device.caches().of(block.home).give_back(block),
            Err(_) => (context.runtime).keep(block, "a faulted GPU may still use it"),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(block) = self.block.take().and_then(into_last) else {
            return;
        };
        if tool::active() || block.is_exposed() || !self.device.context().allows_short_ways() {
            return self.end_with_care(block);
        }
        self.device.caches().of(block.home).give_back(block);
    }
}

fn place(device: &Device, home: Home, address: u64) -> Place {
    Place {
        device: (home == Home::Device).then(|| device.index()),
        address,
    }
}

fn data_op(
    kind: DataOpKind,
    device: &Device,
    stream: Option<u64>,
    place: Place,
    bytes: usize,
    location: &'static Location<'static>,
) -> DataOp {
    let nowhere = Place::default();
    let (source, destination) = match kind {
        DataOpKind::Free => (place, nowhere),
        _ => (nowhere, place),
    };
    DataOp {
        kind,
        device: device.index(),
        stream,
        source,
        destination,
        bytes,
        location,
    }
}

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn new(lease: &'a Lease, size: usize) -> Self {
        Self {
            lease,
            block: lease.block(),
            range: 0..size,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.range.end - self.range.start
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.lease.address() + self.range.start as u64
    }

    /// Part of it. The caller has checked that `part` lies inside.
    #[inline]
    pub(crate) fn part(&self, part: Range<usize>) -> Self {
        Self {
            range: self.range.start + part.start..self.range.start + part.end,
            ..*self
        }
    }

    /// The GPU whose memory it is, or none for the host's.
    #[inline]
    pub(crate) fn gpu(&self) -> Option<&'a Device> {
        let on_host = (self.lease.block()).is_some_and(|block| block.home != Home::Device);
        (!on_host).then_some(&self.lease.device)
    }

    pub(crate) fn place(&self) -> Place {
        Place {
            device: self.gpu().map(Device::index),
            address: self.address(),
        }
    }

    /// Lets `device` reach it.
    #[inline]
    pub(crate) fn grant(&self, device: &Device) -> Result<()> {
        let block = self.lease.block();
        block.map_or(Ok(()), |block| {
            block.mapping.grant(device.index(), device.agent())
        })
    }

    /// Lets `device`, whose index is `gpu`, reach it, and says which fences an access from there needs.
    #[inline(always)]
    pub(crate) fn reach_from(
        &self,
        device: &Device,
        gpu: usize,
        access: Access,
    ) -> Result<Footprint> {
        match self.block {
            Some(block) if !block.is_local_to(gpu) => self.lease.reach_from(device, access),
            _ => Ok(Footprint::empty()),
        }
    }

    /// Where it lies, as `device` sees it.
    #[inline(always)]
    pub(crate) fn locality(&self, device: &Device) -> Locality {
        let Some(block) = self.lease.block() else {
            return Locality::Local;
        };
        match (block.home, block.is_exposed()) {
            (Home::Device, false) if self.lease.device == *device => Locality::Local,
            (Home::Device, _) => Locality::SharedDevice,
            (Home::Pinned, false) => Locality::Pinned,
            _ => Locality::SharedHost,
        }
    }

    /// An operation's use of it, unless it is empty.
    #[inline(always)]
    pub(crate) fn used(&self, access: Access) -> Option<Use<'a>> {
        if self.range.start == self.range.end {
            return None;
        }
        Some(Use::new(&self.block?.tracker, self.range.clone(), access))
    }

    /// Whether the two share a byte.
    #[inline]
    pub(crate) fn overlaps(&self, other: &View<'_>) -> bool {
        let (start, other_start) = (self.address(), other.address());
        start < other_start + other.len() as u64 && other_start < start + self.len() as u64
    }

    pub(crate) fn to_owned(&self) -> OwnedView {
        OwnedView {
            lease: self.lease.clone(),
            range: self.range.clone(),
        }
    }
}

impl OwnedView {
    /// Equal for two views only if they are the same bytes of the same block.
    pub(crate) fn identity(&self) -> (usize, Range<usize>) {
        let block = self.lease.block().map(std::ptr::from_ref);
        (block.map_or(0, <*const Block>::addr), self.range.clone())
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        View {
            lease: &self.lease,
            block: self.lease.block(),
            range: self.range.clone(),
        }
    }
}
