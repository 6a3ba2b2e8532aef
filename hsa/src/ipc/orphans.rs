//! What an exporter has dropped, but cannot give back to ROCr while it is open elsewhere.

use std::any::Any;
use std::sync::Mutex;

use super::lease;
use crate::lock;
use crate::runtime::health;

/// Each with the number of its export.
static ORPHANS: Mutex<Vec<(u64, Box<dyn Any + Send>)>> = Mutex::new(Vec::new());

/// Drops `value` once nobody has the export open: now, or at a later call of either function. The
/// export must have been withdrawn, so that nobody can open it afterwards.
pub(super) fn drop_when_closed(export: u64, value: impl Any + Send) {
    if !health::is_forked() {
        lock(&ORPHANS).push((export, Box::new(value)));
        drop_closed_exports();
    }
}

/// Drops those that nobody has open any more.
pub(crate) fn drop_closed_exports() {
    lock(&ORPHANS).retain(|(export, _)| lease::is_imported(*export));
}
