//! Signals that both HIP's streams and our queues can wait for.
//!
//! HIP waits only on memory that it knows. By default it does so with a kernel of one work-item,
//! on every chip. With `GPU_STREAMOPS_CP_WAIT=1` it uses a barrier-value packet, and then insists
//! on `hipMallocSignalMemory` (`hip_stream_ops.cpp` and `VirtualGPU::submitStreamOperation` in clr).
//! Such memory suits both ways, and us too: it is the value of an HSA signal that HIP has created
//! (`Buffer::create` in `rocmemory.cpp`), which our packets can name.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::ffi::c_uint;
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hsa::sys::{AMD_SIGNAL_KIND_USER, amd_signal_t, hsa_signal_t};
use hsa::{Error, ErrorKind, Result, Runtime, Signal};
use parking_lot::Mutex;

use super::device::Entered;
use super::library::{Hip, call};
use crate::queue::{Context, ExternalSignal};
use crate::sync::spawn;

/// `hipMallocSignalMemory`.
const SIGNAL_MEMORY: c_uint = 2;
const VALUE_OFFSET: usize = offset_of!(amd_signal_t, __bindgen_anon_1);

/// How often HIP is asked whether it has failed, while we wait for it.
const HEALTH_INTERVAL: Duration = Duration::from_millis(500);

/// The address of a signal's value. It is never freed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SignalMemory(usize);

impl SignalMemory {
    fn allocate(hip: &Hip) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the answer is an address.
        unsafe { call!(hip.hipExtMallocWithFlags(&mut address, 8, SIGNAL_MEMORY)) }?;
        let kind = || {
            let signal = ptr::with_exposed_provenance::<i64>(address - VALUE_OFFSET);
            // SAFETY: this is in the same page as `address`, which the host can read.
            unsafe { signal.read_volatile() }
        };
        if address % align_of::<amd_signal_t>() != VALUE_OFFSET
            || kind() != i64::from(AMD_SIGNAL_KIND_USER)
        {
            let reason = "its signal memory is not the value of an HSA signal";
            let error = Error::new(ErrorKind::Unsupported, "use HIP", reason);
            return Err(error.remedy("use HIP 5, 6 or 7"));
        }
        Ok(Self(address))
    }

    pub(super) fn as_ptr(self) -> *mut i64 {
        ptr::with_exposed_provenance_mut(self.0)
    }

    fn value(self) -> &'static AtomicI64 {
        // SAFETY: the value is aligned and never freed, and everybody accesses it atomically.
        unsafe { AtomicI64::from_ptr(self.as_ptr()) }
    }

    pub(super) fn is_zero(self) -> bool {
        self.value().load(Ordering::Acquire) == 0
    }

    /// A signal of this kind has no sleepers to wake, so a plain store is all that ROCr would do.
    pub(super) fn store(self, value: i64) {
        self.value().store(value, Ordering::Release);
    }
}

/// The two signals of one hand-over.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pair {
    pub(super) ready: SignalMemory,
    pub(super) done: SignalMemory,
}

/// The signals of one GPU.
pub(super) struct SignalPool {
    hip: &'static Hip,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    spare: Vec<Pair>,
    in_use: BTreeSet<Pair>,
    /// Whose work waits for those in use.
    context: Weak<Context>,
    is_monitored: bool,
}

/// Gives a pair back once our queues name neither signal.
struct Loan {
    pair: Pair,
    pool: &'static SignalPool,
    runtime: Runtime,
}

struct LentSignal {
    signal: Signal,
    _loan: Arc<Loan>,
}

impl SignalPool {
    pub(super) fn new(hip: &'static Hip) -> Self {
        let state = Mutex::default();
        Self { hip, state }
    }

    /// A pair at 1, with `ready` and `done` as our streams take them.
    pub(super) fn take(
        &'static self,
        context: &Context,
        _current: &Entered,
    ) -> Result<(Pair, [ExternalSignal; 2])> {
        let mut state = self.state.lock();
        if !state.is_monitored {
            spawn("hsa-hip-monitor", || self.monitor())?;
            state.is_monitored = true;
        }
        let pair = match state.spare.pop() {
            Some(pair) => pair,
            None => Pair {
                ready: SignalMemory::allocate(self.hip)?,
                done: SignalMemory::allocate(self.hip)?,
            },
        };
        state.in_use.insert(pair);
        state.context = context.this.clone();
        let loan = Arc::new(Loan {
            pair,
            pool: self,
            runtime: context.runtime.clone(),
        });
        let lend = |memory| LentSignal::new(memory, loan.clone());
        let signals = [pair.ready, pair.done].map(lend).map(ExternalSignal::new);
        Ok((pair, signals))
    }

    /// When a kernel of HIP's traps, HIP before 7 ends the process. HIP 7 can go on, and fails
    /// every later call, but the kernel's queue stops and will never set `done`. This thread is
    /// what ends our waits then. It has no part in a hand-over that succeeds.
    fn monitor(&self) {
        loop {
            std::thread::sleep(HEALTH_INTERVAL);
            let mut state = self.state.lock();
            let is_waiting = state.in_use.iter().any(|pair| !pair.done.is_zero());
            let context = is_waiting.then(|| state.context.upgrade()).flatten();
            let Some(context) = context.filter(|it| it.is_healthy()) else {
                state.is_monitored = false;
                return;
            };
            drop(state);
            if let Err(cause) = self.hip.device_count() {
                give_up(&context, cause);
            }
        }
    }
}

/// Ends all our GPU work, because nothing will ever prove that HIP has let go of our memory.
pub(super) fn give_up(context: &Context, cause: Error) -> Error {
    let error = cause
        .note("HIP has failed with work of `with_hip` unfinished, and may still use its buffers")
        .remedy("restart the process; AMD_LOG_LEVEL=1 has HIP name the kernel");
    context.fail_for_good(error)
}

impl LentSignal {
    fn new(memory: SignalMemory, loan: Arc<Loan>) -> Self {
        memory.store(1);
        let handle = (memory.0 - VALUE_OFFSET) as u64;
        Self {
            // SAFETY: a signal's handle is the address of its `amd_signal_t`, and this one is
            // never freed. Its value is ours to set.
            signal: unsafe { Signal::borrow_raw(&loan.runtime, hsa_signal_t { handle }) },
            _loan: loan,
        }
    }
}

impl Borrow<Signal> for LentSignal {
    fn borrow(&self) -> &Signal {
        &self.signal
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if super::is_forked(&self.runtime) {
            return;
        }
        let mut state = self.pool.state.lock();
        state.in_use.remove(&self.pair);
        // Only `done` proves that HIP's stream is past its wait for `ready`.
        if self.pair.done.is_zero() {
            state.spare.push(self.pair);
        }
    }
}
