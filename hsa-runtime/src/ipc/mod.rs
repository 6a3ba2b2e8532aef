//! Buffers and events that other processes of the same user on the same machine can open.
//!
//! An event is a ring of [`DEPTH`] shared signals, because a GPU can only wait for a signal to be 0.
//! Record number *n* and wait number *n* use signal *n* mod `DEPTH`, which goes round this cycle:
//!
//! 1. The exporter's GPU takes it from 1 to 0.
//! 2. The importer sets it back to 1, once it is 0 and none of its own work names it.
//! 3. The exporter uses it again, once it is 1 and none of its own work names it.
//!
//! The exporter withdraws a signal that it will never set again, and the kernel does that for it if
//! it dies. The importer watches for this, and fails the wait. One more signal holds the event's
//! state, so that only one process opens it and that one learns why it has ended.

mod buffer;
mod exported_event;
mod imported_event;

pub use buffer::DmaBuf;
pub use exported_event::ExportedEvent;
pub use imported_event::ImportedEvent;

/// How many records, or waits, of one event can be in flight.
const DEPTH: usize = 8;

/// The values of the signal that holds an event's state.
const UNOPENED: i64 = 1;
const OPENED: i64 = 2;
const FAILED: i64 = 3;

/// The results of `make` for each signal of a ring.
fn ring<T>(make: impl FnMut(usize) -> hsa::Result<T>) -> hsa::Result<Vec<T>> {
    (0..DEPTH).map(make).collect()
}

/// A point just behind the stream's latest operation, whose end is noticed even if later work waits
/// for another process.
fn checkpoint(stream: &crate::Stream) -> Option<crate::queue::SyncPoint> {
    let submitter = stream.submitter();
    submitter.record().unwrap_or_else(|_| submitter.tail())
}
