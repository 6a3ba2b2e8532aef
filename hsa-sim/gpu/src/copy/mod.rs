//! Copy engines. They reach memory directly, past every GPU's L2.

mod backlog;
mod engine;
mod fifo;

pub use engine::Engine;
pub use fifo::{Copy, CopyQueue};

/// One side of a [`Rect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    /// The first byte copied.
    pub address: u64,
    /// Bytes from one row to the next.
    pub row_pitch: u64,
    /// Bytes from one slice to the next.
    pub slice_pitch: u64,
}

/// The bytes that a copy moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    /// The destination.
    pub to: Pitched,
    /// The source.
    pub from: Pitched,
    /// Bytes in a row.
    pub width: u64,
    /// Rows in a slice.
    pub rows: u64,
    /// Slices.
    pub slices: u64,
}

impl Pitched {
    fn row(&self, row: u64, slice: u64) -> u64 {
        let offset =
            (row.wrapping_mul(self.row_pitch)).wrapping_add(slice.wrapping_mul(self.slice_pitch));
        self.address.wrapping_add(offset)
    }
}

impl Rect {
    /// A single row.
    pub fn linear(to: u64, from: u64, bytes: u64) -> Self {
        let side = |address| Pitched {
            address,
            row_pitch: 0,
            slice_pitch: 0,
        };
        Self {
            to: side(to),
            from: side(from),
            width: bytes,
            rows: 1,
            slices: 1,
        }
    }

    fn task(&self) -> crate::lane::Task {
        crate::lane::Task::Copy {
            to: self.to.address,
            from: self.from.address,
            bytes: (self.width.saturating_mul(self.rows)).saturating_mul(self.slices),
        }
    }
}
