//! Holds back a use of never-written LDS, in case it is only the first half of a race.
//!
//! Where a barrier is missing, the wave that reads may run before the one that writes. The group
//! therefore goes on until its next barrier, and if the write comes, the race is what is reported.

use crate::finding::{Finding, Mistake};

/// A wave may loop for ever on what it has read, so the group gets only so many more turns.
const MOST_TURNS: u32 = 64;

pub(crate) struct Postponed {
    pub finding: Box<Finding>,
    turns: u32,
    has_passed_barrier: bool,
}

impl Postponed {
    /// Whether a finding is one to hold back.
    pub fn suits(finding: &Finding) -> bool {
        finding.mistake == Some(Mistake::Unwritten) && finding.is_in_lds()
    }

    pub fn new(finding: Box<Finding>) -> Self {
        Self {
            finding,
            turns: 0,
            has_passed_barrier: false,
        }
    }

    pub fn pass_barrier(&mut self) {
        self.has_passed_barrier = true;
    }

    /// Counts a turn after which the group could go on, and returns whether it is worth another.
    pub fn may_go_on(&mut self) -> bool {
        self.turns += 1;
        !self.has_passed_barrier && self.turns < MOST_TURNS
    }

    /// Whether a later finding says more. Anything else may be a mere result of the garbage.
    pub fn gives_way_to(&self, later: &Finding) -> bool {
        !self.has_passed_barrier && later.mistake == Some(Mistake::Race) && later.is_in_lds()
    }
}
