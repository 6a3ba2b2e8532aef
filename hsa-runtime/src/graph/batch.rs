//! Consecutive launches of a graph as finished packets and argument blocks.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use hsa::{Result, Scope};
use smallvec::SmallVec;

use super::step::{Launch, Step};
use crate::device::Device;
use crate::heap::Home;
use crate::memory::{Lease, OwnedView, View};
use crate::order::{Access, Footprint, Locality};
use crate::queue::{Batch, Owner, Work};
use crate::stream::Stream;
use crate::submit::{Submission, Use};

/// Launches that go out together.
pub(super) struct Prebuilt {
    /// Their steps' indices.
    steps: Range<usize>,
    /// Absent before the first replay.
    encoded: Option<Encoded>,
    /// The steps whose packets are out of date.
    updated: Vec<usize>,
    /// Each distinct use of a buffer. Absent once a step has other buffers.
    views: Option<Vec<(OwnedView, Access)>>,
    owners: Vec<Owner>,
    scratch_bytes: u64,
}

struct Encoded {
    batch: Arc<Batch>,
    /// Replays in flight read the blocks that are there, so an updated launch gets a new one after
    /// them. There is as much room for those as for the first, and then all are written anew.
    kernargs: Lease,
    used: usize,
    capacity: usize,
    /// How many views were shared with others when the packets got their fences.
    shared_views: usize,
}

impl Prebuilt {
    /// All the `steps` in `range` are launches.
    pub(super) fn new(steps: &[Step], range: Range<usize>) -> Self {
        let launches = || launches(&steps[range.clone()]);
        let mut owners = Vec::from_iter(launches().map(|launch| &launch.plan.entry.owner));
        owners.sort_by_key(|owner| Arc::as_ptr(owner).addr());
        owners.dedup_by(|one, other| Arc::ptr_eq(one, other));
        let scratch = launches().map(|launch| launch.plan.scratch_bytes());
        Self {
            encoded: None,
            updated: Vec::new(),
            views: None,
            owners: owners.into_iter().cloned().collect(),
            scratch_bytes: scratch.max().unwrap_or(0),
            steps: range,
        }
    }

    pub(super) fn update(&mut self, step: usize, same_buffers: bool) {
        if !same_buffers {
            self.views = None;
        }
        if self.updated.len() < self.steps.len() {
            self.updated.push(step);
        } else {
            self.encoded = None;
        }
    }

    /// Its uses of the user's buffers.
    pub(super) fn uses(&mut self, steps: &[Step]) -> impl Iterator<Item = Use<'_>> + use<'_> {
        let own = &steps[self.steps.clone()];
        let views = self.views.get_or_insert_with(|| distinct_views(own));
        views.iter().filter_map(|(it, how)| it.view().used(*how))
    }

    pub(super) fn enqueue(&mut self, stream: &Stream, steps: &[Step]) -> Result<()> {
        let (device, first) = (stream.device(), self.steps.start);
        let own = &steps[self.steps.clone()];
        let views = self.views.get_or_insert_with(|| distinct_views(own));
        // It rises when a buffer's address is handed out. Counted before the packets get their
        // fences, so that a buffer exposed meanwhile is noticed at the next replay.
        let localities = views.iter().map(|(view, _)| view.view().locality(device));
        let is_shared = |it: &Locality| !matches!(it, Locality::Local | Locality::Pinned);
        let shared_views = localities.filter(is_shared).count();
        let mut encoded = self.encoded.take_if(|it| it.shared_views == shared_views);
        for step in self.updated.drain(..) {
            if let Step::Launch(launch) = &steps[step] {
                encoded.take_if(|encoded| !encoded.place(device, step - first, launch));
            }
        }
        self.encoded = None;
        let encoded = match encoded {
            Some(encoded) => self.encoded.insert(encoded),
            None => self
                .encoded
                .insert(Encoded::new(device, own, shared_views)?),
        };

        device.make_room_for_scratch(self.scratch_bytes)?;
        let kernargs = View::new(&encoded.kernargs, encoded.capacity).used(Access::Read);
        let uses = views.iter().filter_map(|(it, how)| it.view().used(*how));
        let mut uses = SmallVec::<[Use<'_>; 8]>::from_iter(uses.chain(kernargs));
        let submission = Submission {
            owners: &self.owners,
            ..Submission::new(Work::Batch(encoded.batch.clone()))
        };
        // SAFETY: whoever recorded the launches has answered for every replay. Their code, buffers
        // and argument blocks are all named here.
        unsafe { stream.submitter().submit(&mut uses, submission) }.map(drop)
    }
}

impl Encoded {
    fn new(device: &Device, steps: &[Step], shared_views: usize) -> Result<Self> {
        let size = launches(steps).fold(0_usize, |size, launch| {
            let (len, align) = launch.plan.entry.kernarg;
            size.next_multiple_of(align) + len
        });
        let kernargs = Lease::take(device, Home::Kernarg, 2 * size)?;
        View::new(&kernargs, size).grant(device)?;
        let unplaced = hsa::Barrier::new().into();
        let mut encoded = Self {
            batch: Arc::new(Batch {
                packets: vec![unplaced; steps.len()],
                acquiring: unplaced,
                kernels: launches(steps).map(|it| it.plan.entry.object).collect(),
                footprint: Footprint::default(),
            }),
            kernargs,
            used: 0,
            capacity: 2 * size,
            shared_views,
        };
        for (index, launch) in launches(steps).enumerate() {
            let fits = encoded.place(device, index, launch);
            debug_assert!(fits);
        }
        Ok(encoded)
    }

    /// Writes a new block and packet for the launch with this index, if there is room.
    fn place(&mut self, device: &Device, index: usize, launch: &Launch) -> bool {
        let start = self.used.next_multiple_of(launch.plan.entry.kernarg.1);
        if start + launch.block.len() > self.capacity {
            return false;
        }
        self.used = start + launch.block.len();
        let address = self.kernargs.address() + start as u64;
        // SAFETY: the range lies in the lease, which is host memory that was idle when we got it,
        // and comes after every block that a packet names.
        unsafe {
            (address as *mut u8).copy_from_nonoverlapping(launch.block.as_ptr(), launch.block.len())
        };

        let mut footprint = launch.footprint(device);
        footprint.join(device.queues().least_fences());
        let scope = |system| if system { Scope::System } else { Scope::Agent };
        let (packet, release) = (
            launch.packet.kernarg(address),
            scope(footprint.must_release),
        );
        // A replay that is held back on the host keeps the packets that it was given.
        let batch = Arc::make_mut(&mut self.batch);
        batch.packets[index] = packet.fences(scope(footprint.must_acquire), release).into();
        if index == 0 {
            batch.acquiring = packet.fences(Scope::System, release).into();
        }
        batch.footprint.join(footprint);
        true
    }
}

fn launches(steps: &[Step]) -> impl Iterator<Item = &Launch> {
    steps.iter().filter_map(|step| match step {
        Step::Launch(launch) => Some(launch),
        Step::Copy { .. } => None,
    })
}

/// What the steps do to memory, as one operation would. A use of bytes that an earlier step has
/// overwritten does not depend on what was there before.
pub(super) fn distinct_views(steps: &[Step]) -> Vec<(OwnedView, Access)> {
    let (mut seen, mut views) = (HashMap::new(), Vec::<(OwnedView, Access)>::new());
    let mut overwritten = HashMap::<_, Ranges>::new();
    for (view, access) in steps.iter().flat_map(Step::views) {
        let (block, range) = view.identity();
        let overwritten = overwritten.entry(block).or_default();
        if overwritten.contains(&range) {
            continue;
        }
        if access == Access::Overwrite {
            overwritten.insert(range);
        }
        let index = *seen.entry(view.identity()).or_insert(views.len());
        match views.get_mut(index) {
            None => views.push((view.clone(), access)),
            // The first use decides whether the old contents matter.
            Some((_, first @ Access::Read)) if access != Access::Read => *first = Access::Update,
            Some(_) => {}
        }
    }
    views
}

/// A set of bytes, as the start and end of ranges that do not touch.
#[derive(Default)]
struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    fn contains(&self, range: &Range<usize>) -> bool {
        let before = self.0.range(..=range.start).next_back();
        before.is_some_and(|(_, &end)| range.end <= end)
    }

    fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back()
            && other_end >= start
        {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }
}
