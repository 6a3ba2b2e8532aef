//! Checking an access against a log of a few entries, which is much cheaper than an interval map.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Access, Entry, Hazards, Host, Users};
use crate::order::{Dependencies, Dependency, Point, StreamId};

const SHORT: usize = 12;

fn overlap(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl<P: Point> Hazards<P> {
    #[inline]
    pub(super) fn has_only_a_short_log(&self) -> bool {
        self.segments.len() == 0 && self.log.len() <= SHORT && self.host == Host::Away
    }

    /// Adds what an access must follow, and brings the summary up to date. Returns false if the log
    /// does not settle it simply, or holds a failure that matters.
    pub(super) fn check_log(
        &mut self,
        stream: StreamId,
        range: &Range<usize>,
        access: Access,
        dependencies: &mut Dependencies<P>,
    ) -> bool {
        let (mut writers, mut readers) = (Users::NONE, Users::NONE);
        // The parts of the range that later writes have replaced.
        let mut replaced = ArrayVec::<Range<usize>, { SHORT + 1 }>::new();
        let mut visit = |Entry { range: used, stamp }: &Entry<P>, writes: bool| {
            // Asked first, so that a write that is found stopped is also found failed.
            let has_stopped = stamp.point.has_stopped();
            if writes && stamp.point.has_failed() {
                return false;
            }
            if !has_stopped {
                (if writes { &mut writers } else { &mut readers }).add(stamp.stream);
            }
            let (shared, is_foreign) =
                (overlap(used, range), !has_stopped && stamp.stream != stream);
            if shared.is_empty() {
                return true;
            }
            if !writes {
                if is_foreign && access != Access::Read {
                    dependencies.push(Dependency::order(stamp.point));
                }
                return true;
            }
            if is_foreign && !replaced.iter().any(|later| contains(later, &shared)) {
                let hidden = replaced.iter().map(|later| overlap(later, &shared).len());
                if hidden.sum::<usize>() >= shared.len() {
                    // Several later writes may hide it together.
                    return false;
                }
                dependencies.push(match access {
                    Access::Overwrite => Dependency::order(stamp.point),
                    _ => Dependency::result(stamp.point),
                });
            }
            replaced.push(shared);
            true
        };
        let is_settled = self.last_write.iter().all(|it| visit(it, true))
            && (self.log.iter().rev()).all(|(it, writes)| visit(it, *writes))
            && self.last_reads.iter().flatten().all(|it| visit(it, false));
        if is_settled {
            (self.writers, self.readers) = (writers, readers);
        }
        is_settled
    }

    /// Forgets the accesses that lie within `range`, which a write that follows them all replaces.
    pub(super) fn forget_within(&mut self, range: &Range<usize>) {
        self.log.retain(|(entry, _)| !contains(range, &entry.range));
        for read in &mut self.last_reads {
            read.take_if(|read| contains(range, &read.range));
        }
        (self.last_write).take_if(|write| contains(range, &write.range));
    }
}
