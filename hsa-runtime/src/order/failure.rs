//! Which operations a failure takes, and the record of those that have failed.

use std::ops::RangeInclusive;

/// How many of the packets behind a queue's read index may still be running.
///
/// The read index says that a slot is free, not that its packet has finished. But every packet of
/// ours has the barrier bit, so none starts before all earlier ones have finished. The packet
/// processor may have taken the running packet and the one that waits behind it: HIP keeps one
/// slot free for that reason, and once kept two (clr, `dispatchGenericAqlPacket` in
/// rocvirtual.cpp).
const READ_AHEAD: u64 = 2;

/// The last packet that had surely finished when its queue stopped, given the last that the packet
/// processor had taken and the last that a signal proves. The failure takes all later ones.
pub(crate) fn finished_before(last_taken: u64, last_proven: u64) -> u64 {
    last_taken.saturating_sub(READ_AHEAD).max(last_proven)
}

/// The failed values of one timeline, each with its cause.
pub(crate) struct Failures<E> {
    /// Disjoint, and sorted.
    runs: Vec<(RangeInclusive<u64>, E)>,
}

impl<E: Clone> Failures<E> {
    pub(crate) const fn new() -> Self {
        Self { runs: Vec::new() }
    }

    pub(crate) fn cause_of(&self, value: u64) -> Option<&E> {
        let index = self.runs.partition_point(|(run, _)| *run.end() < value);
        let (run, cause) = self.runs.get(index)?;
        run.contains(&value).then_some(cause)
    }

    /// Records that `values` have failed. Those that had failed already keep their first cause.
    ///
    /// Buffers and events may ask at any later time, so nothing is ever forgotten. To keep that
    /// cheap, a cause that is the `same` as the one before it is shared with that one.
    pub(crate) fn record(
        &mut self,
        values: RangeInclusive<u64>,
        cause: &E,
        same: impl Fn(&E, &E) -> bool,
    ) {
        let (mut next, last) = values.into_inner();
        while next <= last {
            let index = self.runs.partition_point(|(run, _)| *run.end() < next);
            let end = match self.runs.get(index) {
                Some((run, _)) if run.contains(&next) => {
                    next = run.end() + 1;
                    continue;
                }
                Some((run, _)) => last.min(run.start() - 1),
                None => last,
            };
            let before = self.runs[..index].last_mut();
            match before.filter(|(_, earlier)| same(earlier, cause)) {
                Some((run, _)) if run.end() + 1 == next => *run = *run.start()..=end,
                Some((_, earlier)) => {
                    let shared = earlier.clone();
                    self.runs.insert(index, (next..=end, shared));
                }
                None => self.runs.insert(index, (next..=end, cause.clone())),
            }
            next = end + 1;
        }
    }
}
