//! The hazard tracker: which work uses each part of one allocation.
//!
//! An operation first [checks](Hazards::check) each of its accesses, which gives its dependencies
//! or a refusal, and changes no answer that the tracker gives to anybody. Only when the operation
//! has been accepted does it [commit](Hazards::commit) them. The caller keeps other threads away
//! in between.
//!
//! Most accesses conflict with nothing: all unfinished work on the allocation is of the same
//! stream, or only reads. A summary of who reads and who writes shows that at a glance, and the
//! access is then just appended to a log. When streams meet, a [short log](short_log) is searched as
//! it is. A long one is folded into an [interval map](Segments), which answers for each byte. Entries
//! whose work succeeds before that are dropped unread.

mod short_log;

use std::ops::Range;

use super::point::{Dependencies, Dependency, Point, StreamId};
use super::segments::{Segments, Stamp};

/// What an operation does to a range of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// It only reads.
    Read,
    /// It reads and writes.
    Update,
    /// It does not depend on the old contents, so it may replace what failed work left.
    Overwrite,
}

/// Why an access is not allowed.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal<P> {
    /// It needs bytes that this failed work wrote.
    Failed(P),
    /// The host has borrowed the memory.
    Borrowed,
    /// It writes a constant.
    ReadOnly,
}

/// The streams that may have unfinished work of one kind: none, one or many, in one word.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Users(u64);

/// What the host is doing with the memory.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Host {
    Away,
    /// With the number of guards.
    Reading(usize),
    Writing,
    /// Nobody may ever write it.
    ReadOnly,
}

#[derive(Clone)]
struct Entry<P> {
    range: Range<usize>,
    stamp: Stamp<P>,
}

#[repr(C)] // What a launch touches comes first, in few cache lines.
pub(crate) struct Hazards<P> {
    /// The process's count of failures when the summary was last worked out.
    failures_seen: u64,
    writers: Users,
    readers: Users,
    /// The end of the log, kept apart so that an access like the one before replaces it.
    last_write: Option<Entry<P>>,
    last_reads: [Option<Entry<P>>; 2],
    /// Accesses that are not yet in `segments`, oldest first, each with whether it writes.
    log: Vec<(Entry<P>, bool)>,
    segments: Segments<P>,
    /// The work spent on `segments` since they were pruned. It pays for the next pruning.
    effort: usize,
    host: Host,
}

impl Users {
    const NONE: Self = Self(0);
    /// Several streams, or something else that calls for the full check. No stream has this id.
    const MANY: Self = Self(u64::MAX - 1);

    #[inline(always)]
    fn one(stream: StreamId) -> Self {
        Self(stream.0.get())
    }

    #[inline(always)]
    fn are_only(self, stream: StreamId) -> bool {
        self == Self::one(stream) || self == Self::NONE
    }

    #[inline(always)]
    fn add(&mut self, stream: StreamId) {
        self.join(Self::one(stream));
    }

    /// Adds `others`, which are not none.
    #[inline(always)]
    fn join(&mut self, others: Self) {
        if *self != others {
            *self = if *self == Self::NONE {
                others
            } else {
                Self::MANY
            };
        }
    }
}

impl<P: Point> Hazards<P> {
    pub(crate) const fn new() -> Self {
        Self {
            failures_seen: 0,
            writers: Users::NONE,
            readers: Users::NONE,
            last_write: None,
            last_reads: [None, None],
            log: Vec::new(),
            segments: Segments::new(),
            effort: 0,
            host: Host::Away,
        }
    }

    /// Whether the summary shows that an access needs nothing but its stream's own order.
    /// `failures` is a count that rises after each failure is recorded.
    #[inline(always)]
    pub(crate) fn is_clear(&self, stream: StreamId, access: Access, failures: u64) -> bool {
        self.failures_seen == failures
            && self.writers.are_only(stream)
            && (access == Access::Read || self.readers.are_only(stream))
    }

    /// Adds the work of other streams that an access must follow.
    #[inline]
    pub(crate) fn check(
        &mut self,
        stream: StreamId,
        range: Range<usize>,
        access: Access,
        failures: u64,
        dependencies: &mut Dependencies<P>,
    ) -> Result<(), Refusal<P>> {
        if self.is_clear(stream, access, failures) {
            return Ok(());
        }
        self.check_in_full(stream, range, access, failures, dependencies)
    }

    fn check_in_full(
        &mut self,
        stream: StreamId,
        range: Range<usize>,
        access: Access,
        failures: u64,
        dependencies: &mut Dependencies<P>,
    ) -> Result<(), Refusal<P>> {
        match (self.host, access) {
            (Host::Away, _) | (Host::Reading(_) | Host::ReadOnly, Access::Read) => {}
            (Host::ReadOnly, _) => return Err(Refusal::ReadOnly),
            _ => return Err(Refusal::Borrowed),
        }
        if self.failures_seen == failures && self.has_only_a_short_log() {
            let known = dependencies.len();
            if self.check_log(stream, &range, access, dependencies) {
                return Ok(());
            }
            dependencies.truncate(known);
        }
        self.fold();
        self.effort += 1;
        if self.failures_seen != failures || self.effort >= self.segments.len() {
            self.failures_seen = failures;
            self.summarize();
        }
        let is_foreign = |stamp: &Stamp<P>| stamp.stream != stream && !stamp.point.has_stopped();
        for segment in self.segments.overlapping(range) {
            self.effort += 1;
            if let Some(write) = &segment.write {
                // Asked first, so that a write that is found stopped is also found failed.
                let must_wait = is_foreign(write);
                if access == Access::Overwrite {
                    dependencies.extend(must_wait.then(|| Dependency::order(write.point)));
                } else if write.point.has_failed() {
                    return Err(Refusal::Failed(write.point));
                } else if must_wait {
                    dependencies.push(Dependency::result(write.point));
                }
            }
            if access != Access::Read {
                let reads = segment.reads.iter().filter(|read| is_foreign(read));
                dependencies.extend(reads.map(|read| Dependency::order(read.point)));
            }
        }
        Ok(())
    }

    /// Like [`commit`](Self::commit), and a write also forgets what it supersedes. That keeps the log
    /// short while streams take turns.
    #[inline]
    pub(crate) fn commit_and_prune(
        &mut self,
        stream: StreamId,
        range: Range<usize>,
        access: Access,
        at: P,
    ) {
        if access != Access::Read && self.has_only_a_short_log() {
            self.forget_within(&range);
        }
        self.commit(stream, range, access, at);
    }

    /// Like [`commit`](Self::commit) for an access that [is clear](Self::is_clear), by the latest
    /// operation of its timeline.
    #[inline(always)]
    pub(crate) fn commit_clear(
        &mut self,
        stream: StreamId,
        range: Range<usize>,
        access: Access,
        at: P,
    ) {
        let stamp = Stamp { point: at, stream };
        if access != Access::Read {
            self.writers = Users::one(stream);
            return self.log_write(Entry { range, stamp });
        }
        self.readers.add(stream);
        for last in &mut self.last_reads {
            if let Some(last) = last
                && last.stamp.point.timeline() == at.timeline()
                && last.range == range
            {
                last.stamp = stamp;
                return;
            }
        }
        self.log_new_read(Entry { range, stamp });
    }

    /// Records an access of an operation that follows all that [`check`](Self::check) gave it.
    #[inline(always)]
    pub(crate) fn commit(&mut self, stream: StreamId, range: Range<usize>, access: Access, at: P) {
        debug_assert!(!range.is_empty());
        let stamp = Stamp { point: at, stream };
        if access == Access::Read {
            self.readers.add(stream);
            return self.log_read(Entry { range, stamp });
        }
        self.writers.add(stream);
        self.log_write(Entry { range, stamp });
    }

    #[inline(always)]
    fn log_write(&mut self, write: Entry<P>) {
        match &mut self.last_write {
            Some(last) if last.range == write.range => last.stamp = write.stamp,
            last => {
                if let Some(older) = last.replace(write) {
                    self.append(older, true);
                }
            }
        }
    }

    #[inline(always)]
    fn log_read(&mut self, read: Entry<P>) {
        let point = read.stamp.point;
        for last in self.last_reads.iter_mut().flatten() {
            if last.stamp.point.timeline() == point.timeline() && last.range == read.range {
                if last.stamp.point.value() < point.value() {
                    last.stamp = read.stamp;
                }
                return;
            }
        }
        self.log_new_read(read);
    }

    #[inline(always)]
    fn log_new_read(&mut self, read: Entry<P>) {
        // The second slot lets two streams take turns without filling the log.
        let slot = usize::from(self.last_reads[0].is_some());
        if let Some(older) = self.last_reads[slot].replace(read) {
            self.append(older, false);
        }
    }

    #[inline(always)]
    fn append(&mut self, entry: Entry<P>, writes: bool) {
        self.log.push((entry, writes));
        if self.log.len() == self.log.capacity() {
            self.shorten_log();
        }
    }

    #[cold]
    fn shorten_log(&mut self) {
        if self.segments.len() == 0 {
            // A write that has succeeded can be dropped only because there is no older, failed
            // write that it mends: a known failure makes `check` fold the log.
            self.log.retain(|(entry, writes)| {
                let point = entry.stamp.point;
                !point.has_stopped() || (*writes && point.has_failed())
            });
            self.log.reserve(self.log.len() + 1);
        } else {
            self.effort += self.log.len();
            self.fold();
            if self.effort >= self.segments.len() {
                self.effort = 0;
                self.segments.prune();
            }
        }
    }

    /// Moves every access into `segments`.
    ///
    /// The log keeps the order of the writes, but not that of a read against a write. A read that
    /// is folded after a write that followed it is remembered for longer than it need be, which
    /// does no harm. The other way round it would be forgotten, so the reads go last.
    fn fold(&mut self) {
        let logged = |wanted: bool| {
            let entries = self.log.iter().filter(move |(_, writes)| *writes == wanted);
            entries.map(|(entry, _)| entry)
        };
        for write in logged(true).chain(&self.last_write) {
            self.segments.write(write.range.clone(), write.stamp);
        }
        for read in logged(false).chain(self.last_reads.iter().flatten()) {
            if !read.stamp.point.has_stopped() {
                self.segments.read(read.range.clone(), read.stamp);
            }
        }
        self.log.clear();
        (self.last_write, self.last_reads) = (None, [None, None]);
    }

    /// Forgets the work that matters no more, and works the summary out anew.
    fn summarize(&mut self) {
        self.fold();
        self.segments.prune();
        self.effort = 0;
        (self.writers, self.readers) = match self.host {
            Host::Away => (Users::NONE, Users::NONE),
            Host::Reading(_) | Host::ReadOnly => (Users::NONE, Users::MANY),
            Host::Writing => (Users::MANY, Users::MANY),
        };
        for segment in self.segments.iter() {
            match &segment.write {
                Some(write) if write.point.has_failed() => self.writers = Users::MANY,
                Some(write) => self.writers.add(write.stream),
                None => {}
            }
            for read in &segment.reads {
                self.readers.add(read.stream);
            }
        }
    }

    /// Every access on record, with whether it writes. Some may have been superseded.
    fn accesses(&self) -> impl Iterator<Item = (P, bool)> {
        let last_reads = self.last_reads.iter().flatten().map(|read| (read, false));
        let last = last_reads.chain(self.last_write.iter().map(|write| (write, true)));
        let logged = last.chain(self.log.iter().map(|(entry, writes)| (entry, *writes)));
        let folded = self.segments.iter().flat_map(|segment| {
            let reads = segment.reads.iter().map(|read| (read.point, false));
            reads.chain(segment.write.map(|write| (write.point, true)))
        });
        (logged.map(|(entry, writes)| (entry.stamp.point, writes))).chain(folded)
    }

    /// The work that may still touch the memory, or with `writes_only` that may still write it.
    pub(crate) fn unfinished(&self, writes_only: bool) -> impl Iterator<Item = P> {
        self.accesses()
            .filter(move |&(point, writes)| (writes || !writes_only) && !point.has_stopped())
            .map(|(point, _)| point)
    }

    /// Failed work that wrote some part which has not been overwritten since.
    pub(crate) fn failed_write(&mut self) -> Option<P> {
        if !self
            .accesses()
            .any(|(at, writes)| writes && at.has_failed())
        {
            return None;
        }
        self.summarize();
        let mut writes = self.segments.iter().filter_map(|segment| segment.write);
        writes.find_map(|write| write.point.has_failed().then_some(write.point))
    }

    /// Refuses work that writes, from now on.
    pub(crate) fn make_read_only(&mut self) {
        (self.host, self.readers) = (Host::ReadOnly, Users::MANY);
    }

    /// Refuses work that writes until [`Self::return_from_host`]. No write may be unfinished.
    pub(crate) fn lend_for_reading(&mut self) {
        debug_assert!(self.unfinished(true).next().is_none());
        let guards = match self.host {
            Host::Reading(guards) => guards,
            // A shared borrow proves that the guard for writing was forgotten.
            _ => 0,
        };
        (self.host, self.readers) = (Host::Reading(guards + 1), Users::MANY);
    }

    /// Refuses all work until [`Self::return_from_host`], and mends what failed work wrote. No work
    /// may be unfinished.
    pub(crate) fn lend_for_writing(&mut self) {
        debug_assert!(self.unfinished(false).next().is_none());
        self.clear();
        (self.host, self.writers, self.readers) = (Host::Writing, Users::MANY, Users::MANY);
    }

    pub(crate) fn is_lent_for_writing(&self) -> bool {
        self.host == Host::Writing
    }

    pub(crate) fn return_from_host(&mut self) {
        match self.host {
            Host::Reading(guards @ 2..) => self.host = Host::Reading(guards - 1),
            Host::Writing => self.clear(),
            // The next full check finds that the summary is too cautious.
            _ => self.host = Host::Away,
        }
    }

    /// Whether all work on record is of `stream`, as far as the summary shows.
    #[inline]
    pub(crate) fn is_used_only_by(&self, stream: StreamId) -> bool {
        self.writers.are_only(stream) && self.readers.are_only(stream)
    }

    /// Prepares the memory for a new owner. Unfinished work stays on record as reads: the new
    /// owner's writes wait for it, but nothing inherits its failure.
    #[inline]
    pub(crate) fn hand_over(&mut self) {
        self.host = Host::Away;
        if self.writers != Users::NONE {
            (self.readers).join(std::mem::replace(&mut self.writers, Users::NONE));
        }
        if self.log.len() | self.segments.len() != 0 {
            self.demote_older_writes();
        }
        if let Some(write) = self.last_write.take() {
            self.log_read(write);
        }
    }

    #[cold]
    fn demote_older_writes(&mut self) {
        self.log.iter_mut().for_each(|(_, writes)| *writes = false);
        self.segments.demote_writes();
    }

    /// Forgets everything. No work may be unfinished.
    #[inline]
    pub(crate) fn clear(&mut self) {
        (self.host, self.writers, self.readers) = (Host::Away, Users::NONE, Users::NONE);
        (self.last_write, self.last_reads) = (None, [None, None]);
        self.log.clear();
        if self.segments.len() != 0 {
            self.segments = Segments::new();
        }
    }
}
