//! The last write and the later reads of each byte of an allocation, as an interval map.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::point::{Point, StreamId};

/// An operation, and the stream that submitted it.
#[derive(Clone, Copy)]
pub(super) struct Stamp<P> {
    pub(super) point: P,
    pub(super) stream: StreamId,
}

/// Bytes with the same history.
#[derive(Clone)]
pub(super) struct Segment<P> {
    end: usize,
    pub(super) write: Option<Stamp<P>>,
    pub(super) reads: SmallVec<[Stamp<P>; 1]>,
}

/// Disjoint segments by their first byte. Bytes in no segment have no work that still matters.
pub(super) struct Segments<P>(BTreeMap<usize, Segment<P>>);

impl<P: Point> Segments<P> {
    pub(super) const fn new() -> Self {
        Self(BTreeMap::new())
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Segment<P>> {
        self.0.values()
    }

    pub(super) fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = &Segment<P>> {
        let before_end = self.0.range(..range.end).rev();
        before_end
            .map(|(_, segment)| segment)
            .take_while(move |segment| segment.end > range.start)
    }

    /// Replaces the history of `range`: whoever waits for the write also waits for all before it.
    pub(super) fn write(&mut self, range: Range<usize>, stamp: Stamp<P>) {
        let segment = Segment {
            end: range.end,
            write: Some(stamp),
            reads: SmallVec::new(),
        };
        if let Some(same) = self.exactly(&range) {
            *same = segment;
            return;
        }
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.0.range(range.clone()).next() {
            self.0.remove(&start);
        }
        self.0.insert(range.start, segment);
    }

    pub(super) fn read(&mut self, range: Range<usize>, stamp: Stamp<P>) {
        if let Some(same) = self.exactly(&range) {
            return same.add_read(stamp);
        }
        self.split(range.start);
        self.split(range.end);
        let mut start = range.start;
        while start < range.end {
            let next = self.0.range(start..range.end).next();
            let gap_end = next.map_or(range.end, |(&next, _)| next);
            let segment = self.0.entry(start).or_insert_with(|| Segment {
                end: gap_end,
                write: None,
                reads: SmallVec::new(),
            });
            segment.add_read(stamp);
            start = segment.end;
        }
    }

    /// Forgets reads that have stopped and writes that have succeeded.
    pub(super) fn prune(&mut self) {
        self.0.retain(|_, segment| {
            segment.write.take_if(|write| write.point.has_succeeded());
            segment.reads.retain(|read| !read.point.has_stopped());
            segment.write.is_some() || !segment.reads.is_empty()
        });
    }

    /// Keeps the writes only for their order, so that nobody inherits their failure.
    pub(super) fn demote_writes(&mut self) {
        for segment in self.0.values_mut() {
            if let Some(write) = segment.write.take() {
                segment.add_read(write);
            }
        }
    }

    fn exactly(&mut self, range: &Range<usize>) -> Option<&mut Segment<P>> {
        let segment = self.0.get_mut(&range.start)?;
        (segment.end == range.end).then_some(segment)
    }

    /// Makes sure that no segment crosses `offset`.
    fn split(&mut self, offset: usize) {
        if let Some((_, segment)) = self.0.range_mut(..offset).next_back()
            && segment.end > offset
        {
            let tail = segment.clone();
            segment.end = offset;
            self.0.insert(offset, tail);
        }
    }
}

impl<P: Point> Segment<P> {
    fn add_read(&mut self, stamp: Stamp<P>) {
        // Only the latest read of each timeline matters. Thinning the list only when it is full,
        // and then leaving as much room again, keeps a read cheap among thousands of readers.
        if self.reads.len() == self.reads.capacity() {
            let reads = &mut self.reads;
            reads.retain(|read| !read.point.has_stopped());
            reads.sort_unstable_by_key(|read| (read.point.timeline(), !read.point.value()));
            reads.dedup_by_key(|read| read.point.timeline());
            reads.reserve(reads.len());
        }
        self.reads.push(stamp);
    }
}
