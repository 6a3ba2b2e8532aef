//! A graph's steps in stages, each of which is one submission.

use hsa::Result;

use super::batch::{Prebuilt, distinct_views};
use super::step::Step;
use crate::device::Device;
use crate::stream::Stream;
use crate::tool;

/// Half the smallest ring: a batch that size always fits beside its barriers.
const SMALLEST_BATCH: usize = 32;
const LARGEST_BATCH: usize = 256;

pub(super) struct Program {
    stages: Vec<Stage>,
    /// For each step, the stage that it is part of.
    stage_of: Vec<usize>,
}

enum Stage {
    Prebuilt(Box<Prebuilt>),
    /// The step with this index: a copy, a lone kernel, or one whose arguments depend on the queue.
    Ordinary(usize),
}

impl Program {
    pub(super) fn build(device: &Device, steps: &[Step]) -> Self {
        let half_queue = device.context().config.queue_size as usize / 2;
        let limit = half_queue.clamp(SMALLEST_BATCH, LARGEST_BATCH);
        let can_prebuild = |step: &Step| matches!(step, Step::Launch(it) if !it.plan.entry.needs_binding && !it.grid.is_empty());
        let (mut stages, mut stage_of) = (Vec::new(), Vec::with_capacity(steps.len()));
        let runs = steps.chunk_by(|one, next| can_prebuild(one) && can_prebuild(next));
        for run in runs.flat_map(|run| run.chunks(limit)) {
            let first = stage_of.len();
            stage_of.extend(run.iter().map(|_| stages.len()));
            stages.push(match run.len() {
                1 => Stage::Ordinary(first),
                len => Stage::Prebuilt(Box::new(Prebuilt::new(steps, first..first + len))),
            });
        }
        Self { stages, stage_of }
    }

    /// Notes that a launch has new arguments, for the same buffers or not.
    pub(super) fn update(&mut self, step: usize, same_buffers: bool) {
        if let Stage::Prebuilt(prebuilt) = &mut self.stages[self.stage_of[step]] {
            prebuilt.update(step, same_buffers);
        }
    }

    pub(super) fn enqueue(&mut self, stream: &Stream, steps: &[Step]) -> Result<()> {
        // Tools are told of each step, and each needs a signal of its own for its times.
        let is_observed = tool::active();
        if self.stages.len() > 1 || is_observed {
            self.check(stream, steps)?;
        }
        if is_observed {
            return steps.iter().try_for_each(|step| step.enqueue(stream));
        }
        self.stages.iter_mut().try_for_each(|stage| match stage {
            Stage::Prebuilt(prebuilt) => prebuilt.enqueue(stream, steps),
            Stage::Ordinary(index) => steps[*index].enqueue(stream),
        })
    }

    /// Fails if some stage would be refused, before the first is submitted.
    fn check(&mut self, stream: &Stream, steps: &[Step]) -> Result<()> {
        let mut uses = Vec::new();
        for stage in &mut self.stages {
            match stage {
                Stage::Prebuilt(prebuilt) => uses.extend(prebuilt.uses(steps)),
                Stage::Ordinary(index) => {
                    let views = steps[*index].views().into_iter();
                    uses.extend(views.filter_map(|(view, access)| view.view().used(access)));
                }
            }
        }
        stream.submitter().check(&mut uses).or_else(|_| {
            // An earlier stage may overwrite what failed work left, before a later one reads it.
            let views = distinct_views(steps);
            let uses = views.iter().filter_map(|(it, how)| it.view().used(*how));
            stream.submitter().check(&mut Vec::from_iter(uses))
        })
    }
}
