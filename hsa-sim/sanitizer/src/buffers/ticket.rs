//! The buffers as one piece of work must see them.

use std::ops::Range;
use std::sync::Arc;

use super::buffer::{Arguments, Buffer};
use super::registry::Buffers;

/// The moment at which a program asked for some work, and what it said of a kernel's arguments.
/// The buffers of that moment are remembered for as long as the ticket lives.
pub struct Ticket {
    pub(super) buffers: Arc<Buffers>,
    moment: u64,
    arguments: Option<Arc<Arguments>>,
}

impl Buffers {
    /// A ticket for the present moment, or for that of a ticket which is still alive.
    pub fn ticket(self: &Arc<Self>, moment: u64, arguments: Option<Arc<Arguments>>) -> Arc<Ticket> {
        self.hold(moment);
        Arc::new(Ticket {
            buffers: self.clone(),
            moment,
            arguments,
        })
    }
}

impl Ticket {
    /// When the work was asked for.
    #[inline]
    pub fn moment(&self) -> u64 {
        self.moment
    }

    /// All that its kernel may use besides exposed buffers, if that is known.
    #[inline]
    pub fn arguments(&self) -> Option<&Arguments> {
        self.arguments.as_deref()
    }

    /// A copy engine copies `len` bytes for the work. Those that were never written stay so.
    pub fn copied(&self, from: u64, to: u64, len: u64) {
        self.for_each_piece(to..to + len, |target, offsets| target.written.mark(offsets));
        self.for_each_piece(from..from + len, |source, offsets| {
            let moved = |offset| to + (source.range.start + offset - from);
            for gap in source.written.gap_ranges(offsets) {
                let gap = moved(gap.start)..moved(gap.end);
                self.for_each_piece(gap, |target, offsets| target.written.unmark(offsets));
            }
        });
    }

    /// Visits each buffer in a range, with the offsets of the range's bytes in it.
    fn for_each_piece(&self, mut range: Range<u64>, mut visit: impl FnMut(&Buffer, Range<u64>)) {
        while !range.is_empty() {
            let (buffer, same) = self.find(range.start);
            if let Some(buffer) = buffer {
                let (start, end) = (buffer.range.start, range.end.min(same.end));
                visit(&buffer, range.start - start..end - start);
            }
            range.start = same.end;
        }
    }

    /// The buffer at an address, and a range around the address for which the answer is the same.
    pub(super) fn find(&self, address: u64) -> (Option<Arc<Buffer>>, Range<u64>) {
        self.buffers.find(address, self.moment)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.buffers.release(self.moment);
    }
}
