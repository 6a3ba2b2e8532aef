//! Every buffer that has been told of, as each piece of work must see it.
//!
//! The host runs ahead of the GPU. By the time a kernel runs, its buffer may have been dropped and
//! its memory given to another, quite legally. So work looks buffers up by the *moment* of its
//! submission, and a buffer whose memory is reused is kept while earlier work is unfinished.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::buffer::Buffer;
use super::written::Written;

#[derive(Default)]
struct State {
    /// The latest buffer at each place, dropped or not, by its address.
    latest: BTreeMap<u64, Arc<Buffer>>,
    /// Those that have made way for others, each with the moment when it did, oldest first.
    replaced: VecDeque<(u64, Arc<Buffer>)>,
}

/// The buffers of a machine. Moments come from the caller, and only ever grow.
#[derive(Default)]
pub struct Buffers {
    state: RwLock<State>,
    /// The moments at which unfinished work was submitted.
    unfinished: Mutex<BTreeSet<u64>>,
    /// Changes whenever an address may have got another buffer.
    generation: AtomicU64,
}

impl Buffers {
    /// The allocator has handed out `range`, and set aside the bytes up to `reserved_end` for it.
    /// Unless `is_unwritten`, it may hold data already, or get it in ways that are not seen.
    pub fn allocated(
        &self,
        range: Range<u64>,
        reserved_end: u64,
        is_unwritten: bool,
        site: String,
        now: u64,
    ) {
        let buffer = Buffer {
            written: Written::new(range.end - range.start),
            reserved_end: reserved_end.max(range.end).max(range.start + 1),
            range,
            site,
            dropped: AtomicU64::new(u64::MAX),
            exposed: AtomicBool::new(false),
        };
        if !is_unwritten {
            buffer.written.give_up();
        }
        let mut state = self.state.write();
        self.clear(&mut state, buffer.extent(), now);
        state.latest.insert(buffer.range.start, Arc::new(buffer));
        self.generation.fetch_add(1, SeqCst);
    }

    /// The buffer at this address has been dropped. Work submitted earlier may go on using it.
    pub fn dropped(&self, address: u64, now: u64) {
        if let (Some(buffer), _) = self.find(address, now) {
            buffer.dropped.fetch_min(now, SeqCst);
        }
    }

    /// The address of the buffer here has been handed out. If `is_shared`, it has gone to someone
    /// whose writes are not seen.
    pub fn exposed(&self, address: u64, is_shared: bool) {
        if let (Some(buffer), _) = self.find(address, u64::MAX) {
            if is_shared {
                buffer.written.give_up();
            }
            if !buffer.exposed.swap(true, SeqCst) {
                self.generation.fetch_add(1, SeqCst);
            }
        }
    }

    /// This memory has gone back to the system.
    pub fn unmapped(&self, range: Range<u64>, now: u64) {
        if self.generation() != 0 {
            self.clear(&mut self.state.write(), range, now);
            self.generation.fetch_add(1, SeqCst);
        }
    }

    /// Work has been submitted. Call [`work_ended`](Self::work_ended) with the same moment.
    pub fn work_submitted(&self, moment: u64) {
        self.unfinished.lock().insert(moment);
    }

    /// Work has ended, however it went.
    pub fn work_ended(&self, submitted: u64) {
        self.unfinished.lock().remove(&submitted);
    }

    /// A copy engine writes these bytes, for work submitted at that moment.
    pub fn written(&self, mut range: Range<u64>, submitted: u64) {
        while !range.is_empty() {
            let (buffer, extent) = self.find(range.start, submitted);
            if let Some(buffer) = buffer {
                let start = buffer.range.start;
                buffer
                    .written
                    .mark(range.start - start..range.end.min(extent.end) - start);
            }
            range.start = extent.end;
        }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// The buffer that work submitted at a moment finds at an address, and a range around the
    /// address for which the answer is the same.
    pub(super) fn find(&self, address: u64, submitted: u64) -> (Option<Arc<Buffer>>, Range<u64>) {
        let state = self.state.read();
        let mut same = 0..u64::MAX;
        // The first to be replaced after the submission is the one that was there at the time.
        let first = state
            .replaced
            .partition_point(|&(moment, _)| moment < submitted);
        let replaced = state.replaced.range(first..).map(|(_, buffer)| buffer);
        let below = state.latest.range(..=address).next_back();
        let above = state.latest.range(address.saturating_add(1)..).next();
        for buffer in replaced.chain(below.into_iter().chain(above).map(|(_, buffer)| buffer)) {
            let extent = buffer.extent();
            if extent.contains(&address) {
                let same = same.start.max(extent.start)..same.end.min(extent.end);
                return (Some(buffer.clone()), same);
            } else if extent.end <= address {
                same.start = same.start.max(extent.end);
            } else {
                same.end = same.end.min(extent.start);
            }
        }
        (None, same)
    }

    fn clear(&self, state: &mut State, range: Range<u64>, now: u64) {
        while let Some((&start, buffer)) = state.latest.range(..range.end).next_back()
            && buffer.reserved_end > range.start
        {
            state
                .replaced
                .extend(state.latest.remove(&start).map(|buffer| (now, buffer)));
        }
        let oldest = self.unfinished.lock().first().copied().unwrap_or(u64::MAX);
        while state
            .replaced
            .front()
            .is_some_and(|&(moment, _)| moment < oldest)
        {
            state.replaced.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(buffers: &Buffers, address: u64, submitted: u64) -> Option<String> {
        buffers
            .find(address, submitted)
            .0
            .map(|buffer| buffer.site.clone())
    }

    #[test]
    fn work_sees_the_buffer_that_was_there_when_it_was_submitted() {
        let buffers = Buffers::default();
        buffers.allocated(100..150, 200, true, "first".into(), 1);
        buffers.work_submitted(2);
        buffers.dropped(100, 3);
        buffers.allocated(100..110, 120, true, "second".into(), 4);
        assert_eq!(site(&buffers, 105, 2).as_deref(), Some("first"));
        assert_eq!(site(&buffers, 105, 5).as_deref(), Some("second"));
        assert_eq!(buffers.find(130, 5).1, 120..u64::MAX);

        buffers.work_ended(2);
        buffers.unmapped(0..4096, 6);
        let state = buffers.state.read();
        assert!(state.latest.is_empty() && state.replaced.is_empty());
    }
}
