//! Every buffer that has been told of, as each piece of work must see it.
//!
//! The host runs ahead of the GPU. By the time a kernel runs, its buffer may have been dropped and
//! its memory given to another, quite legally. So work looks buffers up by the *moment* of its
//! ticket, and a buffer whose memory is reused is kept while an earlier ticket lives.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::buffer::{Buffer, Label};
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
    /// How many tickets are alive, by their moment.
    tickets: Mutex<BTreeMap<u64, usize>>,
    /// Changes whenever an address may have got another buffer.
    generation: AtomicU64,
}

impl Buffers {
    /// The allocator has handed out `range`, and set aside the bytes up to `reserved_end` for it.
    /// If `is_unwritten`, it is a GPU's coarse-grained memory and holds nothing yet. Any other may
    /// get data in ways that are not seen.
    pub fn allocated(
        &self,
        range: Range<u64>,
        reserved_end: u64,
        is_unwritten: bool,
        site: Option<String>,
        now: u64,
    ) {
        let mut state = self.state.write();
        let previous = state.latest.get(&range.start);
        let buffer = Buffer {
            written: Written::new(range.end - range.start),
            reserved_end: reserved_end.max(range.end).max(range.start + 1),
            last_exposed: previous.and_then(|previous| previous.latest_exposed()),
            label: Arc::new(Label {
                range: range.clone(),
                site,
            }),
            range,
            is_coarse: is_unwritten,
            allocated: now,
            dropped: AtomicU64::new(u64::MAX),
            exposed: AtomicBool::new(false),
        };
        if !is_unwritten {
            buffer.written.give_up();
        }
        self.clear(&mut state, buffer.extent(), now);
        state.latest.insert(buffer.range.start, Arc::new(buffer));
        self.generation.fetch_add(1, SeqCst);
    }

    /// The buffer at this address has been dropped. Work with an earlier ticket may go on using it.
    pub fn dropped(&self, address: u64, now: u64) {
        if let (Some(buffer), _) = self.find(address, u64::MAX) {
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

    pub(super) fn hold(&self, moment: u64) {
        *self.tickets.lock().entry(moment).or_default() += 1;
    }

    pub(super) fn release(&self, moment: u64) {
        let mut tickets = self.tickets.lock();
        match tickets.get_mut(&moment) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = tickets.remove(&moment),
        }
    }

    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// The buffer that work of a moment finds at an address, and a range around the address for
    /// which the answer is the same.
    pub(super) fn find(&self, address: u64, moment: u64) -> (Option<Arc<Buffer>>, Range<u64>) {
        let state = self.state.read();
        let below = state.latest.range(..=address).next_back();
        if let Some((_, buffer)) = below
            && buffer.allocated < moment
            && address < buffer.reserved_end
        {
            return (Some(buffer.clone()), buffer.extent());
        }
        let first = state.replaced.partition_point(|&(when, _)| when < moment);
        let replaced = state.replaced.range(first..).map(|(_, buffer)| buffer);
        let above = state.latest.range(address.saturating_add(1)..).next();
        let latest = below.into_iter().chain(above).map(|(_, buffer)| buffer);

        // The first to be replaced after the moment is the one that was there at the time. If that
        // had been dropped, a running kernel may yet be sent the address of a later one.
        let (mut found, mut same) = (None, 0..u64::MAX);
        for buffer in replaced.chain(latest) {
            let extent = buffer.extent();
            if extent.end <= address {
                same.start = same.start.max(extent.end);
            } else if address < extent.start {
                same.end = same.end.min(extent.start);
            } else if found.is_none() || buffer.exposed.load(SeqCst) {
                same = same.start.max(extent.start)..same.end.min(extent.end);
                found = Some(buffer);
                if !buffer.was_dropped_before(moment) {
                    break;
                }
            }
        }
        (found.cloned(), same)
    }

    fn clear(&self, state: &mut State, range: Range<u64>, now: u64) {
        while let Some((&start, buffer)) = state.latest.range(..range.end).next_back()
            && buffer.reserved_end > range.start
        {
            state
                .replaced
                .extend(state.latest.remove(&start).map(|buffer| (now, buffer)));
        }
        let oldest = self.tickets.lock().keys().next().map_or(u64::MAX, |&it| it);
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
            .and_then(|buffer| buffer.label.site.clone())
    }

    #[test]
    fn work_sees_the_buffer_that_was_there_when_it_was_submitted() {
        let buffers = Arc::new(Buffers::default());
        buffers.allocated(100..150, 200, true, Some("first".into()), 1);
        let ticket = buffers.ticket(2, None);
        buffers.dropped(100, 3);
        buffers.allocated(100..110, 120, true, Some("second".into()), 4);
        assert_eq!(site(&buffers, 105, 2).as_deref(), Some("first"));
        assert_eq!(site(&buffers, 105, 5).as_deref(), Some("second"));
        assert_eq!(buffers.find(130, 5).1, 120..u64::MAX);

        drop(ticket);
        buffers.unmapped(0..4096, 6);
        let state = buffers.state.read();
        assert!(state.latest.is_empty() && state.replaced.is_empty());
    }
}
