//! Points on timelines, and what one operation needs of another.

use std::num::NonZeroU64;

use smallvec::SmallVec;

/// One operation on a timeline. A timeline finishes its operations in the order of their values.
pub(crate) trait Point: Copy {
    /// A number that tells its timeline from all others.
    fn timeline(self) -> usize;

    fn value(self) -> u64;

    /// Whether it is known to touch memory no more, however it ended. All work that it was ordered
    /// after has then stopped too.
    fn has_stopped(self) -> bool;

    /// Whether it is known to have failed. Once it has stopped, the answer is final.
    fn has_failed(self) -> bool;

    #[inline]
    fn has_succeeded(self) -> bool {
        // In this order, because a failure is recorded before the work counts as stopped.
        self.has_stopped() && !self.has_failed()
    }
}

/// Tells a stream from all others that the process has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamId(pub(crate) NonZeroU64);

impl StreamId {
    /// Stands for work whose stream is not known, so that every stream is ordered after it.
    pub(crate) const UNKNOWN: Self = Self(NonZeroU64::MAX);
}

/// What an operation needs of earlier work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Its result: if it fails, so does the operation.
    Result,
    /// Only that it has stopped, as when the operation overwrites what it reads.
    Order,
}

/// Earlier work that an operation must follow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dependency<P> {
    pub(crate) point: P,
    pub(crate) need: Need,
}

pub(crate) type Dependencies<P> = SmallVec<[Dependency<P>; 3]>;

impl<P: Point> Dependency<P> {
    #[inline]
    pub(crate) fn result(point: P) -> Self {
        Self {
            point,
            need: Need::Result,
        }
    }

    #[inline]
    pub(crate) fn order(point: P) -> Self {
        Self {
            point,
            need: Need::Order,
        }
    }
}
