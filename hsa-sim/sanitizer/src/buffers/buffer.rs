//! One buffer from its allocation to its drop, and the parts of buffers that a launch passes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::written::Written;

pub(crate) struct Buffer {
    /// The bytes that were asked for.
    pub range: Range<u64>,
    /// The end of those that the allocator set aside.
    pub reserved_end: u64,
    pub label: Arc<Label>,
    /// The latest earlier buffer at this address that was exposed, and so may still be pointed to.
    pub last_exposed: Option<Arc<Label>>,
    /// It is known to be a GPU's coarse-grained memory.
    pub is_coarse: bool,
    /// The moment of its allocation.
    pub allocated: u64,
    /// The moment of its drop, or `u64::MAX`.
    pub dropped: AtomicU64,
    /// Its address has been handed out, so a kernel may reach it without an argument.
    pub exposed: AtomicBool,
    pub written: Written,
}

/// What names a buffer in a report.
pub(crate) struct Label {
    pub range: Range<u64>,
    /// Where the program allocated it, unless its runtime did.
    pub site: Option<String>,
}

/// A part of a buffer that a launch passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The position of the argument that points to it, from 0.
    pub index: Option<u32>,
    /// Its bytes.
    pub range: Range<u64>,
    /// Whether the kernel may write to it.
    pub is_writable: bool,
}

/// What a program's runtime knows of one launch.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    /// Where the program launched it.
    pub site: String,
    /// Every buffer among the arguments.
    pub slices: Vec<Slice>,
}

impl Arguments {
    pub(crate) fn launch_note(&self) -> String {
        format!("The kernel was launched at {}.", self.site)
    }
}

impl Buffer {
    pub fn extent(&self) -> Range<u64> {
        self.range.start..self.reserved_end
    }

    pub fn was_dropped_before(&self, moment: u64) -> bool {
        self.dropped.load(SeqCst) < moment
    }

    /// The slices that lie in this buffer.
    pub fn slices<'a>(&self, arguments: &'a Arguments) -> impl Iterator<Item = &'a Slice> {
        let Range { start, end } = self.range;
        let slices = arguments.slices.iter();
        slices.filter(move |slice| start <= slice.range.start && slice.range.end <= end)
    }

    /// This buffer if it was exposed, or else the latest before it that was.
    pub fn latest_exposed(&self) -> Option<Arc<Label>> {
        if self.exposed.load(SeqCst) {
            return Some(self.label.clone());
        }
        self.last_exposed.clone()
    }

    /// Names an address in or near it, by the nearest argument if there is one.
    pub fn describe(&self, address: u64, arguments: Option<&Arguments>) -> String {
        let slices = arguments.into_iter().flat_map(|it| self.slices(it));
        match slices.min_by_key(|slice| slice.distance(address)) {
            Some(slice) => slice.describe(address),
            None => self.label.describe(address),
        }
    }

    pub fn allocation_note(&self) -> String {
        self.label.allocation_note()
    }
}

impl Label {
    pub fn describe(&self, address: u64) -> String {
        let Range { start, end } = self.range;
        let (offset, size) = (address.wrapping_sub(start).cast_signed(), end - start);
        format!("byte {offset} of the {size}-byte buffer at {start:#x}")
    }

    pub fn allocation_note(&self) -> String {
        let Range { start, end } = self.range;
        let buffer = format!("The {}-byte buffer at {start:#x}", end - start);
        match &self.site {
            Some(site) => format!("{buffer} was allocated at {site}."),
            None => format!("{buffer} belongs to the runtime."),
        }
    }
}

impl Slice {
    /// 0 for an address inside it.
    pub(crate) fn distance(&self, address: u64) -> u64 {
        let Range { start, end } = self.range;
        start
            .saturating_sub(address)
            .max((address + 1).saturating_sub(end))
    }

    pub(crate) fn describe(&self, address: u64) -> String {
        let Range { start, end } = self.range;
        let (offset, size) = (address.wrapping_sub(start).cast_signed(), end - start);
        match self.index {
            Some(index) => format!("byte {offset} of the {size}-byte argument {index}"),
            None => format!("byte {offset} of the {size}-byte slice at {start:#x}"),
        }
    }
}
