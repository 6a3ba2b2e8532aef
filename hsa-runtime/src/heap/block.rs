//! A range of memory that GPUs can reach.

use std::any::Any;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use hsa::{Agent, Allocation, DmaBuf, Error, ErrorKind, ExportedMemory, IpcHandle, Result};
use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use super::growth::{Growth, Surplus};
use crate::order::{Access, Dependencies, Hazards, Point, Refusal, StreamId};
use crate::queue::{Context, Deadline, SyncPoint, failure_count};
use crate::submit::{Tracker, explain};
use crate::sync::{Guard, Mutex, Rank};

pub(super) const NO_GPU: u32 = u32::MAX;

/// The kinds of memory, each with its own cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Home {
    Device,
    Pinned,
    FineGrained,
    Kernarg,
}

/// Who asks for memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Requester {
    /// A stream, which may have a block that its own earlier work is still using.
    Stream(StreamId),
    /// The user, for a block that the host touches at once.
    Host,
    /// The runtime itself, which limits what it takes, and so is never made to wait.
    Runtime,
}

/// What owns a block's memory.
pub(crate) enum Backing {
    /// Shared only with an export of it.
    Pool(Arc<Allocation>),
    Growing(Arc<Growth>),
    /// The end that a growing buffer has given up.
    Surplus(#[expect(dead_code, reason = "it is there to be dropped")] Surplus),
    /// Memory that we cannot grant access to, kept alive by `owner` or by the user.
    Other {
        reachable_from: Vec<Agent>,
        owner: Box<dyn Any + Send + Sync>,
    },
}

/// A block's memory, with the devices that can reach it.
pub(crate) struct Mapping {
    /// One bit for each device that is known to.
    reachable: AtomicU64,
    address: u64,
    pub(crate) backing: Backing,
    /// Another process or device may be using it, even after the buffer has been dropped.
    is_exported: AtomicBool,
    export: OnceCell<Box<ExportedMemory>>,
}

/// Dropping a block releases its memory, so only a cache does, once the block is idle.
#[repr(C, align(64))] // What a launch touches comes first.
pub(crate) struct Block {
    pub(crate) home: Home,
    /// Its address has been handed out, so things that we do not track may use it.
    pub(super) exposed: AtomicBool,
    /// Its memory is a pool's.
    pub(crate) is_pooled: bool,
    /// Other streams than its requester may have been using it when it was handed out.
    pub(crate) has_earlier_users: bool,
    /// The number of the GPU whose pool it is from, while it is not exposed. That one word spares a
    /// launch the rest of the question of fences.
    pub(super) local_to: AtomicU32,
    pub(crate) tracker: Tracker,
    /// The address for GPUs.
    pub(crate) address: u64,
    pub(crate) size: usize,
    pub(super) requester: Requester,
    /// When it last came back to its cache, by that cache's count.
    pub(super) returned: u64,
    /// Where the user allocated it and how many bytes, if tools are to hear of its release.
    pub(crate) announced: Option<(&'static Location<'static>, usize)>,
    /// Shared only while the block is exposed.
    pub(crate) mapping: Arc<Mapping>,
}

/// A block with one owner. It can be shared without an allocation.
pub(crate) type OwnedBlock = triomphe::UniqueArc<Block>;

impl Mapping {
    /// Lets device number `index` reach the memory. `Unsupported` means that there is no path.
    #[inline]
    pub(crate) fn grant(&self, index: usize, agent: &Agent) -> Result<()> {
        let bit = 1u64.checked_shl(index as u32).unwrap_or(0);
        if self.reachable.load(Ordering::Acquire) & bit == 0 {
            self.open_to(agent)?;
            self.reachable.fetch_or(bit, Ordering::Release);
        }
        Ok(())
    }

    #[cold]
    fn open_to(&self, agent: &Agent) -> Result<()> {
        match &self.backing {
            Backing::Pool(allocation) if allocation.pool().is_reachable_from(agent)? => {
                allocation.allow(agent)
            }
            Backing::Growing(growth) if growth.pool().is_reachable_from(agent)? => {
                growth.allow(agent)
            }
            Backing::Other { reachable_from, .. } if reachable_from.contains(agent) => Ok(()),
            _ => {
                let operation = format!("reach the memory at {:#x}", self.address);
                let reason = "this GPU has no path to it";
                let error = Error::new(ErrorKind::Unsupported, operation, reason).on(agent);
                Err(error.remedy("copy it to a buffer of this device first"))
            }
        }
    }

    /// What other processes open it by, until the block is freed.
    pub(crate) fn export(&self) -> Result<IpcHandle> {
        let export = || ExportedMemory::new(self.for_export()?.clone()).map(Box::new);
        Ok(self.export.get_or_try_init(export)?.handle())
    }

    pub(crate) fn export_dma_buf(&self) -> Result<DmaBuf> {
        self.for_export()?.export_dma_buf()
    }

    fn for_export(&self) -> Result<&Arc<Allocation>> {
        let Backing::Pool(allocation) = &self.backing else {
            let reason = "no stream of this process has allocated it";
            let error = Error::new(ErrorKind::Unsupported, "export a buffer", reason);
            return Err(error.remedy("copy it to a buffer from `Stream::alloc`"));
        };
        self.is_exported.store(true, Ordering::Relaxed);
        Ok(allocation)
    }

    pub(crate) fn is_exported(&self) -> bool {
        self.is_exported.load(Ordering::Relaxed)
    }
}

impl Block {
    pub(crate) fn new(address: u64, size: usize, home: Home, backing: Backing) -> OwnedBlock {
        OwnedBlock::new(Self {
            home,
            exposed: AtomicBool::new(false),
            has_earlier_users: false,
            local_to: AtomicU32::new(NO_GPU),
            is_pooled: matches!(backing, Backing::Pool(_)),
            tracker: Mutex::new(Rank::Hazards, Hazards::new()),
            address,
            size,
            requester: Requester::Runtime,
            returned: 0,
            announced: None,
            mapping: Arc::new(Mapping {
                reachable: AtomicU64::new(0),
                address,
                backing,
                is_exported: AtomicBool::new(false),
                export: OnceCell::new(),
            }),
        })
    }

    #[inline(always)]
    pub(crate) fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub(crate) fn is_local_to(&self, gpu: usize) -> bool {
        self.local_to.load(Ordering::Acquire) == gpu as u32
    }

    pub(crate) fn is_owned_by<T: Any>(&self) -> bool {
        self.owner::<T>().is_some()
    }

    /// What owns memory that is not from a pool, if that is a `T`.
    pub(crate) fn owner<T: Any>(&self) -> Option<&T> {
        match &self.mapping.backing {
            Backing::Other { owner, .. } => owner.downcast_ref(),
            _ => None,
        }
    }

    /// Whether freeing it gives memory back to its cache's pool.
    pub(super) fn takes_from_pool(&self) -> bool {
        !matches!(self.mapping.backing, Backing::Other { .. })
    }

    /// Takes out what owns the memory of a block that is idle, and exposed no more.
    pub(crate) fn into_backing(block: OwnedBlock) -> Option<Backing> {
        Arc::into_inner(OwnedBlock::into_inner(block).mapping).map(|it| it.backing)
    }

    /// The latest work of each timeline that may still touch the block.
    pub(crate) fn unfinished(&self) -> SmallVec<[SyncPoint; 2]> {
        latest_unfinished(&self.tracker.lock(), false)
    }

    /// Waits for all work on the block. Fails if failed work wrote it.
    pub(crate) fn synchronize(&self, context: &Context) -> Result<()> {
        check_written(&mut *self.when_quiet(context, false)?)
    }

    /// Like [`synchronize`](Self::synchronize) for the work so far on a range that is not empty.
    pub(crate) fn synchronize_range(&self, range: Range<usize>, context: &Context) -> Result<()> {
        let check = |access| {
            let (stream, mut after) = (StreamId::UNKNOWN, Dependencies::new());
            let mut hazards = self.tracker.lock();
            let checked = hazards.check(stream, range.clone(), access, failure_count(), &mut after);
            checked.map(|()| Vec::from_iter(after.iter().map(|it| it.point)))
        };
        // The work on the range is what a write to it would have to follow.
        let Ok(work) = check(Access::Overwrite) else {
            // It is a constant or the host has borrowed it, so there can only be reads.
            return self.synchronize(context);
        };
        context.wait_for_all(&work, Deadline::NEVER)?;
        match check(Access::Read) {
            Err(failed @ Refusal::Failed(_)) => Err(explain(failed)),
            _ => Ok(()),
        }
    }

    /// Waits for work that writes it, and keeps such work away until [`Self::return_from_host`].
    pub(crate) fn lend_for_reading(&self, context: &Context) -> Result<()> {
        let mut hazards = self.when_quiet(context, true)?;
        check_written(&mut hazards)?;
        if hazards.is_lent_for_writing() {
            // The guard was forgotten, so nothing has yet said that the host wrote.
            context.note_external_write();
        }
        hazards.lend_for_reading();
        Ok(())
    }

    /// Waits for all work, and keeps new work away until [`Self::return_from_host`].
    pub(crate) fn lend_for_writing(&self, context: &Context) -> Result<()> {
        self.when_quiet(context, false)?.lend_for_writing();
        Ok(())
    }

    pub(crate) fn return_from_host(&self, context: &Context) {
        let mut hazards = self.tracker.lock();
        if hazards.is_lent_for_writing() {
            context.note_external_write();
        }
        hazards.return_from_host();
    }

    /// Waits until no work touches the block, or with `writes_only` until none writes it.
    fn when_quiet(
        &self,
        context: &Context,
        writes_only: bool,
    ) -> Result<Guard<'_, Hazards<SyncPoint>>> {
        loop {
            let hazards = self.tracker.lock();
            let unfinished = latest_unfinished(&hazards, writes_only);
            if unfinished.is_empty() {
                return Ok(hazards);
            }
            drop(hazards);
            context.wait_for_all(&unfinished, Deadline::NEVER)?;
        }
    }
}

fn check_written(hazards: &mut Hazards<SyncPoint>) -> Result<()> {
    (hazards.failed_write()).map_or(Ok(()), |write| Err(explain(Refusal::Failed(write))))
}

pub(super) fn latest_unfinished(
    hazards: &Hazards<SyncPoint>,
    writes_only: bool,
) -> SmallVec<[SyncPoint; 2]> {
    let mut points = SmallVec::<[SyncPoint; 2]>::from_iter(hazards.unfinished(writes_only));
    points.sort_unstable_by_key(|point| (point.timeline(), !point.value()));
    points.dedup_by_key(|point| point.timeline());
    points
}
