//! The order between a graph's lanes, worked out once by the rules that streams follow.

use std::collections::HashMap;
use std::num::NonZeroU64;

use crate::order::{Dependencies, Hazards, Point, StreamId};
use crate::stream::{Step, Steps};

/// A step, as the hazard tracker sees it.
#[derive(Clone, Copy)]
struct StepPoint {
    lane: usize,
    index: usize,
}

impl Point for StepPoint {
    fn timeline(self) -> usize {
        self.lane
    }

    fn value(self) -> u64 {
        self.index as u64
    }

    fn has_stopped(self) -> bool {
        false
    }

    fn has_failed(self) -> bool {
        false
    }
}

/// For each step, those of other lanes that it has to wait for, because of an event or a buffer.
/// What its lane has waited for already is left out.
pub(super) fn waits(steps: &[Step]) -> Vec<Steps> {
    if steps.iter().all(|step| step.lane == 0) {
        return vec![Steps::new(); steps.len()];
    }
    let mut trackers = HashMap::<usize, Hazards<StepPoint>>::new();
    // For a lane and another, the latest step of the other that it has waited for.
    let mut awaited = HashMap::<(usize, usize), usize>::new();
    let waits = steps.iter().enumerate().map(|(index, step)| {
        let lane = step.lane;
        let stream = StreamId(NonZeroU64::MIN.saturating_add(lane as u64));
        let mut conflicts = Dependencies::new();
        for (view, access) in &step.views {
            let (block, range) = view.identity();
            let tracker = trackers.entry(block).or_insert_with(Hazards::new);
            let checked = tracker.check(stream, range, *access, 0, &mut conflicts);
            debug_assert!(checked.is_ok(), "nothing has failed or is borrowed");
        }
        for (view, access) in &step.views {
            let (block, range) = view.identity();
            let tracker = trackers.entry(block).or_insert_with(Hazards::new);
            tracker.commit(stream, range, *access, StepPoint { lane, index });
        }

        let mut waits = step.after.clone();
        waits.extend(conflicts.iter().map(|conflict| conflict.point.index));
        waits.sort_unstable_by(|one, other| other.cmp(one));
        waits.retain(|&mut other| {
            let pair = (lane, steps[other].lane);
            let is_new = pair.0 != pair.1 && awaited.get(&pair).is_none_or(|&last| last < other);
            awaited.extend(is_new.then_some((pair, other)));
            is_new
        });
        waits
    });
    waits.collect()
}
