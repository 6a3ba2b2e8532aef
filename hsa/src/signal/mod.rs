//! The counters through which GPUs and the host wait for each other.

mod handler;

use std::fmt;
use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hsa_sys::*;

use crate::ffi::{call, query};
use crate::runtime::health;
use crate::{Agent, Error, ErrorKind, Result, Runtime};

/// A fault leaves signals as they are, so waits end this often to look for one. ROCr spins for up
/// to a millisecond in every wait, which is why it is not shorter.
const SLICE: Duration = Duration::from_millis(200);

/// A 64-bit counter that packets and copies decrement when they complete, and can wait for.
///
/// ```
/// use std::time::Duration;
///
/// # hsa::Backend::Sim.set_default();
/// let signal = hsa::Signal::new(&hsa::Runtime::get()?, 1)?;
/// let late = signal.wait_below(1, Some(Duration::from_millis(1))).unwrap_err();
/// assert_eq!(late.kind(), hsa::ErrorKind::Timeout);
///
/// std::thread::scope(|scope| {
///     scope.spawn(|| signal.store(0));
///     signal.wait_below(1, None)
/// })?;
/// # Ok::<(), hsa::Error>(())
/// ```
///
/// In a forked child, where its memory is gone, it reads as `i64::MAX` and ignores stores.
#[doc(alias = "hsa_signal_t")]
pub struct Signal {
    raw: hsa_signal_t,
    api: &'static Api,
    runtime: Runtime,
    has_handlers: AtomicBool,
    owned: bool,
}

impl Signal {
    /// A signal that the host can sleep on.
    ///
    /// Each takes one of the process's 4096 driver events, and past those, waits spin: reuse them.
    #[doc(alias = "hsa_signal_create", alias = "hsa_amd_signal_create")]
    pub fn new(runtime: &Runtime, value: i64) -> Result<Self> {
        Self::create(runtime, value, 0)
    }

    /// A signal that raises no interrupt and takes no driver event. The host can poll it, but a
    /// wait spins and [`when_below`](Self::when_below) fails.
    #[doc(alias = "HSA_AMD_SIGNAL_AMD_GPU_ONLY")]
    pub fn gpu_only(runtime: &Runtime, value: i64) -> Result<Self> {
        Self::create(runtime, value, HSA_AMD_SIGNAL_AMD_GPU_ONLY.into())
    }

    pub(crate) fn create(runtime: &Runtime, value: i64, attributes: u64) -> Result<Self> {
        health::check_not_forked()?;
        let api = runtime.api();
        // SAFETY: no consumers are listed, and the answer is a signal handle, which is then ours.
        unsafe {
            query!(
                hsa_signal_t,
                api.hsa_amd_signal_create(value, 0, ptr::null(), attributes)
            )
            .map(|raw| Self::from_raw(runtime, raw))
            .map_err(|failure| failure.during("create a signal"))
        }
    }

    /// Takes over a signal. To leave it with its owner, use [`borrow_raw`](Self::borrow_raw).
    ///
    /// # Safety
    ///
    /// `raw` is a live signal and not a doorbell, and nothing else destroys it.
    pub unsafe fn from_raw(runtime: &Runtime, raw: hsa_signal_t) -> Self {
        Self {
            raw,
            api: runtime.api(),
            runtime: runtime.clone(),
            has_handlers: AtomicBool::new(false),
            owned: true,
        }
    }

    /// A handle to a signal that belongs to someone else. Dropping or closing it destroys nothing,
    /// and its [callbacks](Self::when_below) stay until the signal falls.
    ///
    /// # Safety
    ///
    /// `raw` is a signal and not a doorbell, and stays live for as long as the result does. Its
    /// owner allows whatever is stored through the result.
    pub unsafe fn borrow_raw(runtime: &Runtime, raw: hsa_signal_t) -> Self {
        // SAFETY: the signal is live, and is never destroyed from here.
        let mut signal = unsafe { Self::from_raw(runtime, raw) };
        signal.owned = false;
        signal
    }

    /// Gives up the signal without destroying it.
    pub fn into_raw(mut self) -> hsa_signal_t {
        self.owned = false;
        self.raw
    }

    /// The C handle.
    #[inline]
    pub fn raw(&self) -> hsa_signal_t {
        self.raw
    }

    /// Its value, with acquire ordering.
    #[inline]
    #[doc(alias = "hsa_signal_load_scacquire")]
    pub fn load(&self) -> i64 {
        if health::is_forked() {
            return i64::MAX;
        }
        // SAFETY: the signal is live.
        unsafe { (self.api.hsa_signal_load_scacquire)(self.raw) }
    }

    /// Sets its value, with release ordering, and wakes its waiters.
    #[inline]
    #[doc(alias = "hsa_signal_store_screlease")]
    pub fn store(&self, value: i64) {
        if !health::is_forked() {
            // SAFETY: the signal is live.
            unsafe { (self.api.hsa_signal_store_screlease)(self.raw, value) }
        }
    }

    /// Sets its value and returns the old one, in one step that both acquires and releases.
    #[doc(alias = "hsa_signal_exchange_scacq_screl")]
    pub fn exchange(&self, value: i64) -> Result<i64> {
        health::check_not_forked()?;
        let exchange = self.api.hsa_signal_exchange_scacq_screl.get();
        let exchange = exchange
            .map_err(|missing| Error::new(ErrorKind::Unsupported, "set a signal", missing))?;
        // SAFETY: the signal is live.
        Ok(unsafe { exchange(self.raw, value) })
    }

    /// Sets the value of a signal that nobody waits on, to use it again. It makes no system call.
    #[inline]
    #[doc(alias = "hsa_signal_silent_store_relaxed")]
    pub fn reset(&self, value: i64) {
        if !health::is_forked() {
            // SAFETY: the signal is live.
            unsafe { (self.api.hsa_signal_silent_store_relaxed)(self.raw, value) }
        }
    }

    /// Sleeps until the value is below `limit`, and returns it.
    ///
    /// It fails after a memory fault, or with [`ErrorKind::Timeout`]. A queue's own errors leave
    /// signals untouched, so wait for packets with [`Queue::wait`](crate::Queue::wait).
    #[doc(alias = "hsa_signal_wait_scacquire")]
    pub fn wait_below(&self, limit: i64, timeout: Option<Duration>) -> Result<i64> {
        self.wait_below_unless(limit, timeout, health::check)
    }

    /// Sleeps until the value is not `seen`, and returns it. It fails as
    /// [`wait_below`](Self::wait_below) does.
    pub fn wait_changed(&self, seen: i64, timeout: Option<Duration>) -> Result<i64> {
        self.wait(
            HSA_SIGNAL_CONDITION_NE,
            seen,
            |value| value != seen,
            timeout,
            health::check,
        )
    }

    pub(crate) fn wait_below_unless(
        &self,
        limit: i64,
        timeout: Option<Duration>,
        check: impl Fn() -> Result<()>,
    ) -> Result<i64> {
        self.wait(
            HSA_SIGNAL_CONDITION_LT,
            limit,
            |value| value < limit,
            timeout,
            check,
        )
    }

    fn wait(
        &self,
        condition: hsa_signal_condition_t,
        operand: i64,
        is_met: impl Fn(i64) -> bool,
        timeout: Option<Duration>,
        check: impl Fn() -> Result<()>,
    ) -> Result<i64> {
        health::check_not_forked()?;
        let mut value = self.load();
        let mut start = None;
        while !is_met(value) {
            check()?;
            let left = timeout.map_or(SLICE, |timeout| {
                let now = Instant::now();
                timeout.saturating_sub(now - *start.get_or_insert(now))
            });
            if left.is_zero() {
                return Err(timed_out());
            }
            value = self.sleep(condition, operand, left.min(SLICE));
        }
        Ok(value)
    }

    /// One slice of a wait. Returns the value, whatever it is.
    fn sleep(&self, condition: hsa_signal_condition_t, operand: i64, slice: Duration) -> i64 {
        let may_have_handler =
            || condition == HSA_SIGNAL_CONDITION_LT && self.has_handlers.load(Ordering::SeqCst);
        if may_have_handler() && handler::sleep_beside(self, operand, slice) {
            return self.load();
        }
        let (wait, ticks) = (
            self.api.hsa_signal_wait_scacquire,
            self.runtime.ticks_of(slice),
        );
        // SAFETY: the signal is live, and `&self` keeps it so.
        let value = unsafe { wait(self.raw, condition, operand, ticks, HSA_WAIT_STATE_BLOCKED) };
        if may_have_handler() && value >= operand {
            handler::waiter_left(self, operand);
        }
        value
    }

    /// Calls `callback` once the value is below `limit`.
    ///
    /// Callbacks run one after another on a thread of this crate, and a panic in one is contained.
    /// The value must stay below `limit` until then. If the signal is dropped while it is not,
    /// the callback is dropped uncalled. A fault leaves it waiting: see [`Runtime::on_fault`].
    #[doc(alias = "hsa_amd_signal_async_handler")]
    pub fn when_below(&self, limit: i64, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        health::check_not_forked()?;
        self.has_handlers.store(true, Ordering::SeqCst);
        handler::register(self, limit, Box::new(callback))
    }

    /// When the packet that completed this signal ran on `gpu`, on the clock of [`Runtime::now`].
    ///
    /// Its queue must have [profiling](crate::QueueBuilder::profiling) on, and the signal must not
    /// have been used since. Otherwise the times mean nothing.
    #[doc(alias = "hsa_amd_profiling_get_dispatch_time")]
    pub fn dispatch_time(&self, gpu: &Agent) -> Result<Range<Duration>> {
        health::check_not_forked()?;
        let api = self.api;
        // SAFETY: both handles are valid, and the answer has the function's own type.
        unsafe {
            query!(
                hsa_amd_profiling_dispatch_time_t,
                api.hsa_amd_profiling_get_dispatch_time(gpu.raw(), self.raw)
            )
        }
        .map(|time| self.interval(time.start, time.end))
        .map_err(|failure| failure.during("read the time of a packet").on(gpu))
    }

    /// When the copy that completed this signal ran, on the clock of [`Runtime::now`].
    ///
    /// [Copy profiling](Runtime::set_copy_profiling) must have been on when it was submitted.
    #[doc(alias = "hsa_amd_profiling_get_async_copy_time")]
    pub fn copy_time(&self) -> Result<Range<Duration>> {
        health::check_not_forked()?;
        let api = self.api;
        // SAFETY: the signal is live, and the answer has the function's own type.
        unsafe {
            query!(
                hsa_amd_profiling_async_copy_time_t,
                api.hsa_amd_profiling_get_async_copy_time(self.raw)
            )
        }
        .map(|time| self.interval(time.start, time.end))
        .map_err(|failure| failure.during("read the time of a copy"))
    }

    /// ROCr refits its clock as it goes, so a short interval can come out negative.
    fn interval(&self, start: u64, end: u64) -> Range<Duration> {
        self.runtime.duration_of(start)..self.runtime.duration_of(end.max(start))
    }

    /// Destroys it now, and reports a failure that `Drop` could only record.
    #[doc(alias = "hsa_signal_destroy")]
    pub fn close(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        health::check_not_forked()?;
        if *self.has_handlers.get_mut() {
            handler::settle(self);
        }
        let api = self.api;
        // SAFETY: the signal is ours, `&mut self` excludes waiters, and `owned` lets this run once.
        unsafe { call!(api.hsa_signal_destroy(self.raw)) }.map_err(|failure| {
            let what = format!("signal {:#x}", self.raw.handle);
            self.runtime
                .not_released(what, failure.during("destroy a signal"))
        })
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        _ = self.release();
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Signal({:#x})", self.raw.handle)
    }
}

/// Shared, because callers that wait in slices make and discard many.
pub(crate) fn timed_out() -> Error {
    static TIMEOUT: LazyLock<Error> = LazyLock::new(|| {
        Error::new(
            ErrorKind::Timeout,
            "finish waiting",
            "the time limit passed",
        )
    });
    TIMEOUT.clone()
}
