//! The three address spaces.

mod global;
mod lds;
mod scratch;

pub(crate) use global::{Global, Policy};
pub(crate) use lds::{Lds, Local};
pub(crate) use scratch::{SCRATCH_BASE, SCRATCH_RESOURCE, Scratch};

use crate::row::Row;
use crate::{FaultKind, LANES};

pub(crate) type Addresses = [u64; LANES];
pub(crate) type Faulting<T = ()> = Result<T, FaultKind>;

/// Each lane of `mask` moves `size` bytes: 1, 2, or a word for each of up to four rows.
pub(crate) trait Space {
    /// Narrow values are extended with zeros.
    fn load(&mut self, at: &Addresses, mask: u64, size: usize, rows: &mut [Row]) -> Faulting;

    fn store(&mut self, at: &Addresses, mask: u64, size: usize, rows: &[Row]) -> Faulting;

    /// Each of these lanes is about to [`update`](Self::update).
    fn announce_updates(
        &mut self,
        _at: &Addresses,
        _mask: u64,
        _size: usize,
        _operands: &[Row],
    ) -> Faulting {
        Ok(())
    }

    /// Changes 4 or 8 bytes atomically, and returns what they were.
    fn update(
        &mut self,
        address: u64,
        lane: usize,
        size: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> Faulting<u64>;
}
