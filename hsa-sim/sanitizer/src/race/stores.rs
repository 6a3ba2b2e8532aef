//! Holds back a race between two stores to global memory, in case they are atomic.
//!
//! Atomic stores may put different values in one place, as when several waves announce the progress
//! of a scan. On gfx90a they are the same instruction as plain ones, and the only sign is that the
//! kernel makes atomic loads from the same array. Those may come after the stores, so the dispatch
//! goes on for a while before the race is reported.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::page::PAGE;
use crate::finding::Finding;

/// A kernel may loop for ever on what a race has left, so its groups get only so many more turns in
/// which they do not end.
const MOST_TURNS: u32 = 1024;

/// Races in more pages than this are not looked at until the first have been decided.
const MOST_HELD: usize = 4096;

pub(crate) struct HeldRaces {
    groups_left: AtomicU64,
    holds_any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first in each page, in the order in which they were found.
    findings: Vec<Finding>,
    pages: FxHashSet<u64>,
    turns: u32,
}

impl HeldRaces {
    pub fn new(groups: u64) -> Self {
        Self {
            groups_left: AtomicU64::new(groups),
            holds_any: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    pub fn hold(&self, address: u64, finding: impl FnOnce() -> Finding) {
        let mut state = self.state.lock();
        if state.findings.len() < MOST_HELD && state.pages.insert(address / PAGE) {
            state.findings.push(finding());
            self.holds_any.store(true, Relaxed);
        }
    }

    /// Counts a group's turn. When the wait is over, returns the first race whose address has no
    /// atomic load near it.
    #[inline]
    pub fn end_turn(&self, is_done: bool, is_polled: impl Fn(u64) -> bool) -> Option<Finding> {
        // The last group to end sees all that the others have held.
        let is_last = is_done && self.groups_left.fetch_sub(1, SeqCst) == 1;
        if !self.holds_any.load(Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        state.turns += u32::from(!is_done);
        if !is_last && state.turns < MOST_TURNS {
            return None;
        }
        drop(state);
        self.decide(is_polled)
    }

    /// Ends the wait.
    pub fn decide(&self, is_polled: impl Fn(u64) -> bool) -> Option<Finding> {
        let mut state = self.state.lock();
        self.holds_any.store(false, Relaxed);
        let mut findings = std::mem::take(&mut *state).findings.into_iter();
        findings.find(|finding| !is_polled(finding.address))
    }
}
