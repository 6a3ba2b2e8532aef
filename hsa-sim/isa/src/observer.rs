//! The one way in which a checker sees a workgroup run.

use std::sync::atomic::AtomicU8;

use crate::row::Row;
use crate::{Access, AccessKind, FaultKind, LANES, Position};

/// Why an observer does not let an instruction go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// The group ends with [`FaultKind::Observed`].
    Halt,
    /// The instruction starts again, after [`Observer::restart`]. Only a load may be restarted, or
    /// an LDS atomic other than an exchange.
    Restart,
}

impl From<Objection> for FaultKind {
    fn from(objection: Objection) -> Self {
        Self::Observed(objection)
    }
}

/// An observer's answer.
pub type Verdict<T = ()> = Result<T, Objection>;

/// Watches one workgroup: see [`Executor::run_observed`](crate::Executor::run_observed).
///
/// Accesses belong to the instruction last shown to [`before`](Self::before). Scratch and
/// instruction fetches are not shown.
pub trait Observer {
    /// A wave is about to execute an instruction. Returns whether to call [`after`](Self::after).
    fn before(&mut self, position: &Position) -> Verdict<bool>;

    /// The wave is as it was before the instruction. [`after`](Self::after) will be called.
    fn restart(&mut self, position: &Position);

    /// The wave has executed the instruction.
    fn after(&mut self, position: &mut Position) -> Verdict;

    /// The wave is about to access LDS.
    fn lds(&mut self, access: &LdsAccess) -> Verdict;

    /// Adjacent lanes access global memory. Unless it objects, the observer must call `perform`,
    /// which makes the access and returns what an atomic found there. It can thus hold a lock
    /// meanwhile, and see the bytes before and after. A load may be performed again.
    fn global(&mut self, access: &GlobalAccess, perform: &mut dyn FnMut() -> u64) -> Verdict;

    /// All the waves that have not ended are at a barrier, and now go on.
    fn barrier_opens(&mut self);
}

/// What one instruction does to LDS, or one half of an instruction with two addresses.
pub struct LdsAccess<'a> {
    /// Each lane's offset is the low half of its entry. It may be out of range.
    pub addresses: &'a [u64; LANES],
    /// The lanes that take part.
    pub lanes: u64,
    /// Bytes for each lane.
    pub size: usize,
    /// A read, a write or an atomic.
    pub kind: AccessKind,
    /// All of LDS, before the access.
    pub contents: &'a [u8],
    pub(crate) data: &'a [Row],
}

impl LdsAccess<'_> {
    /// One of the bytes that a lane stores, or of its atomic's first operand.
    ///
    /// # Panics
    ///
    /// Unless this is a write or an atomic of more than `index` bytes.
    pub fn stored_byte(&self, lane: usize, index: usize) -> u8 {
        self.data[index / 4][lane].to_le_bytes()[index % 4]
    }
}

/// An access that [`Memory::resolve`](crate::Memory::resolve) has allowed.
pub struct GlobalAccess<'a> {
    /// As it was resolved.
    pub access: Access,
    /// Bytes for each lane.
    pub size: usize,
    /// The memory itself. Write nothing to it.
    pub bytes: &'a [AtomicU8],
}

/// The observer, if there is one.
pub(crate) struct Watch<'a>(pub Option<&'a mut dyn Observer>);

impl Watch<'_> {
    #[inline(always)]
    pub fn reborrow(&mut self) -> Watch<'_> {
        match &mut self.0 {
            Some(observer) => Watch(Some(&mut **observer)),
            None => Watch(None),
        }
    }
}
