//! The tools that a variable turns on.

use std::sync::{Arc, Once};

use hsa::Result;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::{ChromeTrace, Record, Summary, Tool, ToolDevice};
use crate::{settings, stdio};

static SUBSCRIBED: Mutex<bool> = Mutex::new(false);

/// Subscribes them, unless that is done.
pub(super) fn subscribe() -> Result<()> {
    // A second start goes on in the same file.
    static FILE: OnceCell<Arc<ChromeTrace>> = OnceCell::new();

    let mut subscribed = SUBSCRIBED.lock();
    if *subscribed {
        return Ok(());
    }
    let summary = settings::prints_summary()?;
    if let Some(path) = settings::trace_file() {
        let create = || ChromeTrace::unattended(&path).map(Arc::new);
        let file = FILE
            .get_or_try_init(create)
            .map_err(|e| e.context("HSA_RS_TRACE"))?;
        super::subscribe(file.clone()).keep();
    }
    if summary {
        super::subscribe(Arc::new(PrintedSummary::default())).keep();
    }
    *subscribed = true;
    Ok(())
}

/// Lets them see a region that begins before the runtime starts.
#[inline]
pub(super) fn subscribe_early() {
    static ONCE: Once = Once::new();
    // The start of the runtime tries again, and reports a failure.
    ONCE.call_once(|| drop(subscribe()));
}

/// They have been finalized, and the next start subscribes them again.
pub(super) fn forget() {
    *SUBSCRIBED.lock() = false;
}

#[derive(Default)]
struct PrintedSummary(Summary);

impl Tool for PrintedSummary {
    fn device_initialize(&self, device: &ToolDevice) {
        self.0.device_initialize(device);
    }

    fn complete_buffer(&self, device: usize, records: Vec<Record>) {
        self.0.complete_buffer(device, records);
    }

    fn device_finalize(&self, device: &ToolDevice) {
        self.0.device_finalize(device);
    }

    fn finalize(&self) {
        // One write, so that the tables of several ranks do not mix.
        let table = format!("GPU time of process {}:\n{}", std::process::id(), self.0);
        let _ = stdio::write_all(std::io::stderr(), table.as_bytes());
    }
}
