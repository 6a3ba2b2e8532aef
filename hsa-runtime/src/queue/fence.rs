//! Completion signals, pooled.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use hsa::{Agent, Result, Signal};
use triomphe::Arc;

use super::external::ForeignSignal;

/// The driver has 4,096 events to back a process's signals, so no pool keeps them all.
const MAX_SPARE: usize = 1024;
/// How many spare fences are tried before a new one is made.
const CANDIDATES: usize = 4;

/// A signal that goes from 1 to 0 once.
///
/// Barrier packets and ROCr's copies can wait only for zero, so a timeline cannot be one counting
/// signal. Whoever names a fence in a packet, or sleeps on it, holds a clone meanwhile, and the
/// pool reuses it only when there is no other.
#[derive(Clone)]
pub(super) struct Fence(Arc<Shared>);

struct Shared {
    source: Source,
    withdrawn: AtomicBool,
}

enum Source {
    Pool(Signal),
    User(ForeignSignal),
}

impl Fence {
    fn new(source: Source) -> Self {
        let withdrawn = AtomicBool::new(false);
        Self(Arc::new(Shared { source, withdrawn }))
    }

    /// A fence that belongs to no pool.
    pub(super) fn foreign(signal: ForeignSignal) -> Self {
        Self::new(Source::User(signal))
    }

    #[inline]
    pub(super) fn signal(&self) -> &Signal {
        match &self.0.source {
            Source::Pool(signal) => signal,
            Source::User(foreign) => foreign.signal(),
        }
    }

    #[inline]
    pub(super) fn has_fired(&self) -> bool {
        self.signal().load() == 0
    }

    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Notes that its packet will never run, so a barrier that waits for it will never pass.
    pub(super) fn withdraw(&self) {
        self.0.withdrawn.store(true, Ordering::Release);
    }

    #[inline]
    pub(super) fn is_withdrawn(&self) -> bool {
        self.0.withdrawn.load(Ordering::Acquire)
    }
}

/// Fences that have fired, oldest first. Its owner's lock guards it.
#[derive(Default)]
pub(super) struct FencePool(VecDeque<Fence>);

impl FencePool {
    pub(super) fn with_fences(count: usize, agent: &Agent) -> Result<Self> {
        let fences = (0..count).map(|_| Self::create(agent));
        fences.collect::<Result<_>>().map(Self)
    }

    #[inline]
    pub(super) fn has_spare(&self) -> bool {
        self.0.front().is_some_and(|fence| fence.0.is_unique())
    }

    /// A fence that needs no call of the driver.
    #[inline(always)]
    pub(super) fn reuse(&mut self) -> Option<Fence> {
        if !self.has_spare() {
            self.find_spare()?;
        }
        let fence = self.0.pop_front()?;
        fence.signal().reset(1);
        Some(fence)
    }

    /// Sends those that others still hold to the back.
    #[cold]
    fn find_spare(&mut self) -> Option<()> {
        for _ in 0..CANDIDATES.min(self.0.len()) {
            self.0.rotate_left(1);
            if self.has_spare() {
                return Some(());
            }
        }
        None
    }

    #[inline]
    pub(super) fn take(&mut self, agent: &Agent) -> Result<Fence> {
        self.reuse().map_or_else(|| Self::create(agent), Ok)
    }

    #[cold]
    fn create(agent: &Agent) -> Result<Fence> {
        let signal = Signal::new(agent.runtime(), 1).map_err(|error| error.on(agent))?;
        Ok(Fence::new(Source::Pool(signal)))
    }

    /// Takes back a fence that has fired, or that no packet has named.
    #[inline]
    pub(super) fn give_back(&mut self, fence: Fence) {
        debug_assert!(!fence.is_withdrawn());
        if self.0.len() < MAX_SPARE {
            self.0.push_back(fence);
        }
    }
}
