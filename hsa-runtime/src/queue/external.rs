//! Signals that somebody outside the runtime sets or waits for.
//!
//! A barrier for such a signal is the one exception to the rule that hardware waits only for work
//! that hardware has. Its queue is *blocked* meanwhile: other streams keep off it, because the
//! signal may be waiting for their work.

use std::borrow::Borrow;
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use hsa::{Error, Result, Signal};

use super::context::Context;
use super::fence::Fence;
use super::ring::Awaited;
use super::timeline::SyncPoint;
use crate::order::Dependency;
use crate::sync::Mutex;

type FailureHook = Arc<dyn Fn(&Error) + Send + Sync>;

/// An HSA signal that goes from 1 to 0 once, shared with another library, runtime or process.
///
/// A stream can [take it to 0](crate::Stream::signal) or
/// [wait for that](crate::Stream::wait_for_signal), both on the GPU. Clones are the same signal.
#[derive(Clone)]
pub struct ExternalSignal {
    pub(super) fence: Fence,
    state: Arc<State>,
}

/// A signal that is kept alive by a value of the user's.
pub(super) struct ForeignSignal {
    signal: NonNull<Signal>,
    owner: Option<Arc<dyn Send + Sync>>,
    state: Arc<State>,
}

// SAFETY: the pointer stands for a shared reference to a `Signal`, which is `Sync`.
unsafe impl Send for ForeignSignal {}
// SAFETY: as above.
unsafe impl Sync for ForeignSignal {}

#[derive(Default)]
struct State {
    /// Set when the signal is first given to a stream.
    context: OnceLock<Weak<Context>>,
    cause: OnceLock<Error>,
    on_failure: Mutex<Option<FailureHook>>,
    /// The latest operation that waits for it, and the epoch at that time.
    awaited_by: Mutex<Option<(SyncPoint, u64)>>,
}

/// One operation that takes a signal to 0, or waits for one, or does the one and then the other.
pub(crate) struct Handover {
    signal: Option<ExternalSignal>,
    wait: Option<ExternalSignal>,
    /// The other side is already ordered after this operation of ours.
    follows: Option<SyncPoint>,
    /// Nothing else comes before it, so the other side needs no signal.
    is_chained: AtomicBool,
    is_abandoned: AtomicBool,
}

impl ExternalSignal {
    /// Wraps a [`Signal`], or anything that holds one. Its value should be 1.
    ///
    /// `owner` is dropped, on a thread of the runtime, once no clone is left and no work names the
    /// signal. Only then may the signal be set to 1 again.
    pub fn new(owner: impl Borrow<Signal> + Send + Sync + 'static) -> Self {
        let (owner, state) = (Arc::new(owner), Arc::<State>::default());
        let fence = Fence::foreign(ForeignSignal {
            signal: NonNull::from((*owner).borrow()),
            owner: Some(owner),
            state: state.clone(),
        });
        Self { fence, state }
    }

    /// The signal itself.
    pub fn signal(&self) -> &Signal {
        self.fence.signal()
    }

    /// Says what to do when a stream was to take the signal to 0, and its earlier work has failed.
    ///
    /// By default the host stores 0, so that nobody is left waiting. `hook` runs instead, on a
    /// thread of the runtime, and can tell the other side why.
    #[must_use]
    pub fn on_failure(self, hook: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        let _old = self.state.on_failure.lock().replace(Arc::new(hook));
        self
    }

    /// Declares that the signal will never reach 0, as when the process that was to set it has
    /// died. Streams that wait for it fail with `cause`. It does nothing if the signal is 0 already.
    pub fn fail(&self, cause: Error) {
        if !self.fence.has_fired() && self.state.cause.set(cause).is_ok() {
            self.fence.withdraw();
            if let Some(context) = self.state.context().filter(|it| it.is_healthy()) {
                context.cut_dependent_queues();
            }
        }
    }

    fn check(&self) -> Result<()> {
        self.state.cause.get().cloned().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for ExternalSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "External{:?}", self.signal())
    }
}

impl State {
    fn context(&self) -> Option<Arc<Context>> {
        self.context.get()?.upgrade()
    }
}

impl ForeignSignal {
    pub(super) fn signal(&self) -> &Signal {
        // SAFETY: it was borrowed from `owner`, which lives as long as this, never moves, and is
        // never borrowed mutably.
        unsafe { self.signal.as_ref() }
    }
}

impl Drop for ForeignSignal {
    /// The last reference may be a queue's, which lets go of it under its lock.
    fn drop(&mut self) {
        if let Some(context) = (self.state.context()).filter(|it| it.check_process().is_ok()) {
            let users_values = (self.owner.take(), self.state.clone());
            context.workers.post(move || drop(users_values));
        }
    }
}

impl Handover {
    /// `follows` is a signal that the other side sets before it goes on to this operation's work.
    pub(crate) fn new(
        context: &Context,
        signal: Option<&ExternalSignal>,
        wait: Option<&ExternalSignal>,
        follows: Option<&ExternalSignal>,
    ) -> Result<Arc<Self>> {
        context.check()?;
        context.start_threads()?;
        for external in signal.into_iter().chain(wait) {
            external.state.context.get_or_init(|| context.this.clone());
        }
        // After an external write, the other side's kernels need the acquire that comes with a signal.
        let follows = follows.and_then(|it| *it.state.awaited_by.lock());
        let follows = follows.filter(|(_, epoch)| *epoch == context.epoch());
        Ok(Arc::new(Self {
            signal: signal.cloned(),
            wait: wait.cloned(),
            follows: follows.map(|(point, _)| point),
            is_chained: AtomicBool::new(false),
            is_abandoned: AtomicBool::new(false),
        }))
    }

    /// Decides whether the other side needs a signal, given all that the operation must follow.
    pub(crate) fn note_dependencies(&self, after: &[Dependency<SyncPoint>]) {
        let is_chained = matches!(after, [only] if Some(only.point) == self.follows);
        self.is_chained.store(is_chained, Ordering::Relaxed);
    }

    /// Notes that the operation has been submitted as `point`.
    pub(crate) fn note_submitted(&self, point: SyncPoint, context: &Context) {
        if let Some(wait) = &self.wait {
            *wait.state.awaited_by.lock() = Some((point, context.epoch()));
        }
    }

    pub(crate) fn is_chained(&self) -> bool {
        self.is_chained.load(Ordering::Relaxed)
    }

    /// The signal that it takes to 0.
    pub(super) fn signal(&self) -> Option<&ExternalSignal> {
        self.signal.as_ref().filter(|_| !self.is_chained())
    }

    /// The signal that it waits for, as a barrier's.
    pub(super) fn awaited(&self) -> Option<Awaited> {
        self.wait.as_ref().map(|external| Awaited {
            fence: external.fence.clone(),
            is_external: true,
            can_fail: true,
            is_blocking: true,
        })
    }

    /// Fails if the signal that it waits for will never come.
    pub(super) fn check(&self) -> Result<()> {
        self.wait.as_ref().map_or(Ok(()), ExternalSignal::check)
    }

    /// Whether the other side, which has been lent memory, may still be using it.
    pub(super) fn is_lent(&self) -> bool {
        let done = self.wait.as_ref().filter(|_| self.signal.is_some());
        done.is_some_and(|done| !done.fence.has_fired() && !done.fence.is_withdrawn())
    }

    /// Releases the other side after a failure, once. All that the operation follows has stopped.
    pub(super) fn abandon(&self, cause: &Error, context: &Context) {
        let Some(external) = self.signal().filter(|it| !it.fence.has_fired()) else {
            return;
        };
        if !self.is_abandoned.swap(true, Ordering::Relaxed) {
            let (external, cause) = (external.clone(), cause.clone());
            context.workers.post(move || {
                let hook = external.state.on_failure.lock().clone();
                match hook {
                    Some(hook) => hook(&cause),
                    None => external.signal().store(0),
                }
            });
        }
    }
}
