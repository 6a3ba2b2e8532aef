//! The record of what is deliberately not released.

use std::any::{Any, type_name_of_val};
use std::fmt;

use super::{Runtime, health};
use crate::{Error, lock};

/// Something that was deliberately not released, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept {
    what: String,
    reason: String,
    /// Where the value is, so that a leak checker sees it as reachable.
    value: usize,
}

impl Kept {
    pub(crate) fn new(what: impl fmt::Display, reason: impl fmt::Display) -> Self {
        let (what, reason) = (what.to_string(), reason.to_string());
        Self {
            what,
            reason,
            value: 0,
        }
    }

    /// Whether it was given to [`Runtime::keep`], and so may hold handles.
    pub(super) fn is_value(&self) -> bool {
        self.value != 0
    }

    /// The resource with its handle or address, or the type of a value given to [`Runtime::keep`].
    pub fn what(&self) -> &str {
        &self.what
    }

    /// Why releasing it was unsafe or impossible.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.reason)
    }
}

impl Runtime {
    /// Leaks `what` on purpose and records why, for what the GPU may still be using.
    ///
    /// Handles inside it stay alive, so [`shutdown`](Self::shutdown) is refused from then on.
    pub fn keep(&self, what: impl Any, reason: &str) {
        let kept = Kept::new(type_name_of_val(&what), reason);
        let value = Box::into_raw(Box::new(what)).expose_provenance();
        self.record(Kept { value, ..kept });
    }

    /// Everything that is deliberately not released, parked queues included.
    pub fn kept(&self) -> Vec<Kept> {
        if health::is_forked() {
            return Vec::new();
        }
        let mut kept = lock(&self.0.kept).clone();
        kept.extend(self.0.parked.describe());
        kept
    }

    pub(crate) fn record(&self, kept: Kept) {
        if !health::is_forked() {
            tracing::warn!(what = kept.what, reason = kept.reason, "not released");
            self.record_quietly(kept);
        }
    }

    pub(crate) fn record_quietly(&self, kept: Kept) {
        lock(&self.0.kept).push(kept);
    }

    /// Records that releasing `what` failed, since `Drop` has no one to tell.
    pub(crate) fn not_released(&self, what: impl fmt::Display, error: Error) -> Error {
        self.record(Kept::new(what, &error));
        error
    }
}
