//! How the tests of somebody else's suite came out, on AMD's library and on ours.

use anyhow::{Result, ensure};

#[derive(Clone, PartialEq)]
pub enum Outcome {
    Passed,
    Skipped,
    /// With what it printed.
    Failed(String),
    /// Many of these tests are sized for a real GPU.
    TooSlow,
}

/// So many passed, were skipped, failed and were too slow.
type Counts = [usize; 4];

#[derive(Default)]
pub struct Comparison {
    amd: Counts,
    ours: Counts,
    /// The tests that pass only on AMD's library.
    lost: Vec<String>,
}

impl Comparison {
    pub fn add(&mut self, test: &str, amd: &Outcome, ours: &Outcome) {
        for (counts, outcome) in [(&mut self.amd, amd), (&mut self.ours, ours)] {
            counts[match outcome {
                Outcome::Passed => 0,
                Outcome::Skipped => 1,
                Outcome::Failed(_) => 2,
                Outcome::TooSlow => 3,
            }] += 1;
        }
        match (amd, ours) {
            (Outcome::Passed, Outcome::Failed(printed)) => {
                self.lost.push(format!("{test} failed:\n{printed}"));
            }
            (Outcome::Passed, Outcome::Skipped) => self.lost.push(format!("{test} was skipped")),
            (Outcome::Passed, Outcome::TooSlow) => self.lost.push(format!("{test} did not end")),
            _ => {}
        }
    }

    /// Prints the counts, and fails if a test that passes on AMD's library does not on ours.
    pub fn finish(self, suite: &str) -> Result<()> {
        for (library, [passed, skipped, failed, slow]) in [("HIP", self.amd), ("ours", self.ours)] {
            eprintln!(
                "{suite} on {library}: {passed} passed, {skipped} skipped, {failed} failed, {slow} too slow"
            );
        }
        ensure!(self.lost.is_empty(), "on ours, {}", self.lost.join("\n"));
        ensure!(self.amd[0] > 0, "no test passed");
        Ok(())
    }
}
