//! A device's streams, so that it can report their failures and those of dropped ones.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use hsa::{Error, Result};

use super::Submitter;
use crate::order::Point;
use crate::queue::{QueueClass, QueuePool, SyncPoint, failure_count};
use crate::sync::{Mutex, Rank};

/// How many failures of dropped streams are kept for `Device::synchronize`.
const MAX_UNREPORTED: usize = 16;

/// The numbers by which tools know streams. They are reused, lowest first, so that a trace has few
/// rows.
static NUMBERS: Mutex<Numbers> = Mutex::new(
    Rank::Leaf,
    Numbers {
        next: 0,
        free: BinaryHeap::new(),
    },
);

struct Numbers {
    next: u64,
    free: BinaryHeap<Reverse<u64>>,
}

#[derive(Default)]
pub(crate) struct Streams(Mutex<State>);

#[derive(Default)]
struct State {
    /// By number.
    live: HashMap<u64, Arc<Submitter>>,
    /// The last operation and the number of each stream that was dropped with work in flight.
    dropped: Vec<(SyncPoint, u64)>,
    /// What has become of some of those.
    unreported: Vec<Error>,
    /// The process's count of failures when the live streams were last found to have none.
    failures_seen: u64,
}

impl Streams {
    /// Adds a stream, and gives its number.
    pub(crate) fn open(
        &self,
        pool: &Arc<QueuePool>,
        class: QueueClass,
    ) -> Result<(Arc<Submitter>, u64)> {
        pool.add_stream(&class)?;
        let mut numbers = NUMBERS.lock();
        let number = numbers.free.pop().map_or(numbers.next, |free| free.0);
        numbers.next = numbers.next.max(number + 1);
        drop(numbers);
        let submitter = Arc::new(Submitter::new(pool, class));
        self.0.lock().live.insert(number, submitter.clone());
        Ok((submitter, number))
    }

    /// Removes a stream. Only its last operation is remembered, until that has stopped.
    pub(crate) fn close(&self, submitter: &Submitter, number: u64) {
        let tail = submitter.tail().filter(|tail| !tail.has_succeeded());
        if let Some(tail) = tail {
            // Otherwise its queue would look busy, and keep its modules, until somebody asks.
            _ = tail.checkpoint();
        }
        submitter.pool.remove_stream(&submitter.class);
        let mut state = self.0.lock();
        state.live.remove(&number);
        if state.live.capacity() > 8 * state.live.len().max(8) {
            state.live.shrink_to_fit();
        }
        let mut freed = Vec::new();
        match tail {
            Some(tail) => {
                if state.dropped.len() == state.dropped.capacity() {
                    freed = state.settle_dropped();
                }
                state.dropped.push((tail, number));
            }
            None => freed.push(number),
        }
        drop(state);
        release(freed);
    }

    /// Reports each failure that neither its stream nor this function has reported. The streams take
    /// work again, and their own `synchronize` still gets the error.
    pub(crate) fn report_failures(&self) -> Result<()> {
        let failures_now = failure_count();
        let mut state = self.0.lock();
        let freed = state.settle_dropped();
        let mut errors = std::mem::take(&mut state.unreported);
        let mut suspects = Vec::new();
        if state.failures_seen != failures_now {
            suspects.extend(state.live.values().cloned());
        }
        drop(state);
        release(freed);

        let mut is_settled = true;
        for submitter in suspects {
            let mut state = submitter.state.lock();
            let Some(tail) = state.tail else {
                continue;
            };
            // Asked first, since only the failure of work that has stopped is final.
            let has_stopped = tail.has_stopped();
            is_settled &= has_stopped;
            if let Some(failure) = tail.failure().filter(|_| has_stopped) {
                state.tail = None;
                state.owed.get_or_insert(tail);
                add_distinct(&mut errors, failure);
            }
        }
        if is_settled {
            self.0.lock().failures_seen = failures_now;
        }
        Error::all(errors.into_iter().map(Err))
    }
}

impl State {
    /// Forgets the dropped streams whose work has stopped, and returns their numbers.
    fn settle_dropped(&mut self) -> Vec<u64> {
        let stopped = self.dropped.extract_if(.., |(tail, _)| tail.has_stopped());
        let numbers = Vec::from_iter(stopped.map(|(tail, number)| {
            if let Some(failure) = tail.failure() {
                add_distinct(&mut self.unreported, failure);
            }
            number
        }));
        // Room for as many again, so that settling them costs each stream a constant time.
        let wanted = 2 * self.dropped.len();
        self.dropped.shrink_to(wanted);
        self.dropped.reserve(self.dropped.len());
        numbers
    }
}

fn add_distinct(errors: &mut Vec<Error>, error: Error) {
    let is_new = |text: String| errors.iter().all(|known| known.to_string() != text);
    if errors.len() < MAX_UNREPORTED && is_new(error.to_string()) {
        errors.push(error);
    }
}

fn release(numbers: Vec<u64>) {
    if !numbers.is_empty() {
        NUMBERS.lock().free.extend(numbers.into_iter().map(Reverse));
    }
}
