//! Consecutive steps of one lane that are submitted as one operation.

use std::sync::Arc;

use hsa::Result;

use super::batch::{Prebuilt, footprint, plain_launch};
use super::uses::UseTable;
use crate::device::Device;
use crate::order::Locality;
use crate::queue::{Observer, Owner, Work};
use crate::stream::{Command, Step, Steps};
use crate::submit::{Part, Submission, Use};

/// One step of any kind, or several plain launches.
pub(super) struct Segment {
    pub(super) lane: usize,
    pub(super) steps: Vec<usize>,
    /// The segments of other lanes that it waits for.
    pub(super) after: Steps,
    pub(super) table: UseTable,
    owners: Vec<Owner>,
    scratch_bytes: u64,
    /// Its steps are plain launches.
    is_plain: bool,
    /// Their packets, from the first replay on.
    prebuilt: Option<Prebuilt>,
    /// How many views were shared with others when the packets got their fences.
    shared_views: usize,
}

impl Segment {
    pub(super) fn new(lane: usize, after: Steps) -> Self {
        Self {
            lane,
            steps: Vec::new(),
            after,
            table: UseTable::default(),
            owners: Vec::new(),
            scratch_bytes: 0,
            is_plain: false,
            prebuilt: None,
            shared_views: 0,
        }
    }

    pub(super) fn push(&mut self, index: usize, step: &Step) {
        self.steps.push(index);
        self.table.add(step);
        self.is_plain = plain_launch(step).is_some();
        if let Some(plan) = step.plan() {
            let owner = &plan.entry.owner;
            if !self.owners.iter().any(|known| Arc::ptr_eq(known, owner)) {
                self.owners.push(owner.clone());
            }
            self.scratch_bytes = self.scratch_bytes.max(plan.scratch_bytes());
        }
    }

    /// Rewrites the packet of the step with this index, which has new arguments.
    pub(super) fn update(&mut self, device: &Device, index: usize, step: &Step) {
        let position = self.steps.partition_point(|&other| other < index);
        (self.prebuilt).take_if(|prebuilt| !prebuilt.place(device, position, step));
    }

    /// Does all that can fail before a replay.
    #[inline]
    pub(super) fn prepare(&mut self, device: &Device, steps: &[Step]) -> Result<()> {
        if self.is_plain {
            // It rises when a buffer's address is handed out. Counted before the packets get their
            // fences, so that a buffer exposed meanwhile is noticed at the next replay.
            let localities = self.table.views().map(|it| it.view().locality(device));
            let is_shared = |it: &Locality| !matches!(it, Locality::Local | Locality::Pinned);
            let shared_views = localities.filter(is_shared).count();
            if self.prebuilt.is_none() || shared_views != self.shared_views {
                let own = self.steps.iter().map(|&index| &steps[index]);
                self.prebuilt = Some(Prebuilt::new(device, own)?);
                self.shared_views = shared_views;
            }
        }
        device.make_room_for_scratch(self.scratch_bytes)
    }

    /// Passes on its uses of memory, that of its argument blocks included.
    #[inline]
    pub(super) fn each_use<'a>(&'a self, needs_are_known: bool, mut add: impl FnMut(Use<'a>)) {
        self.table.each_use(needs_are_known, &mut add);
        if let Some(used) = self.prebuilt.as_ref().and_then(Prebuilt::used) {
            add(used);
        }
    }

    /// Its packets as one operation, if they are prebuilt.
    #[inline]
    pub(super) fn as_one_batch(&self) -> Option<Submission<'_>> {
        Some(Submission {
            owners: &self.owners,
            ..Submission::new(Work::Batch(self.prebuilt.as_ref()?.batch.clone()))
        })
    }

    /// Appends its uses to `uses`, and its operations to `parts`.
    ///
    /// Each step whose times a trace wants needs a signal, which a prebuilt packet has no room for.
    /// The same packets then go out one by one.
    #[inline]
    pub(super) fn add_parts<'a>(
        &'a self,
        device: &Device,
        steps: &[Step],
        observers: &'a [Option<Observer>],
        needs_are_known: bool,
        (uses, parts): (&mut Vec<Use<'a>>, &mut Vec<Part<'a>>),
    ) {
        self.each_use(needs_are_known, |used| uses.push(used));
        let part = |work, observer, after, uses_end| Part {
            lane: self.lane,
            submission: Submission {
                owners: &self.owners,
                observer,
                ..Submission::new(work)
            },
            after,
            uses_end,
        };
        if let Some(prebuilt) = self.prebuilt.as_ref().filter(|_| observers.is_empty()) {
            let work = Work::Batch(prebuilt.batch.clone());
            return parts.push(part(work, None, &self.after, Some(uses.len())));
        }
        let mut after = &self.after[..];
        for (position, &index) in self.steps.iter().enumerate() {
            let (step, mut command) = (&steps[index], steps[index].command.clone());
            if let Command::Launch(launch) = &mut command {
                launch.kernel.footprint =
                    footprint(launch, step, device) | device.context().exposure_fences();
            }
            let observer = observers.get(index).and_then(Option::as_ref);
            let uses_end = (position + 1 == self.steps.len()).then_some(uses.len());
            let after = std::mem::take(&mut after);
            parts.push(part(command.into_work(), observer, after, uses_end));
        }
    }
}
