//! What all devices of one started runtime share.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use hsa::{Error, ErrorKind, Result, Runtime, Sanitizer};

use super::completion::Completion;
use super::pool::QueuePool;
use super::timeline::SyncPoint;
use crate::order::Footprint;
use crate::settings::Config;
use crate::sync::{Condvar, Mutex, Workers, may_wait};

/// How long a call waits for a fatal failure to be explained, which may run a user's sink.
const EXPLANATION_LIMIT: Duration = Duration::from_secs(2);

/// A device's cached memory, which gives way to others that need some.
pub(crate) trait Reclaim: Send + Sync {
    /// Frees all that is idle, and returns whether there was any.
    fn reclaim(&self) -> bool;

    /// Frees what only waited for its work to stop, and returns whether more is waiting.
    fn sweep(&self) -> bool;
}

/// Work depends on work across devices, so failure and visibility are settled here.
pub(crate) struct Context {
    pub(crate) runtime: Runtime,
    /// Set with the first failure that ends all GPU work of the process.
    has_failed: AtomicBool,
    /// Cleared by that failure, and never set if there is a sanitizer.
    has_short_ways: AtomicBool,
    /// It has to be told of each buffer and operation. A GPU has none.
    pub(crate) sanitizer: Option<Sanitizer>,
    /// See [`crate::order::Visibility`].
    epoch: AtomicU64,
    /// How many live buffers have had their address handed out.
    exposed: AtomicUsize,
    pub(crate) config: Config,
    pub(crate) workers: Workers,
    pub(super) completion: Completion,
    pub(crate) this: Weak<Self>,
    pools: Mutex<Vec<Arc<QueuePool>>>,
    /// That failure, once it has been explained. The plain one comes first.
    fatal: Mutex<Option<Error>>,
    plain_fatal: OnceLock<Error>,
    explained: Condvar,
    spins: bool,
    times_copies: AtomicBool,
}

impl Context {
    pub(crate) fn new(runtime: Runtime, config: Config, gpus: usize) -> Arc<Self> {
        // As in HIP, where there is a core for each GPU (clr, `hipSetDeviceFlags`).
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let sanitizer = runtime.sanitizer();
        let context = Arc::new_cyclic(|this| Self {
            spins: config.spin.unwrap_or(gpus < cores),
            runtime,
            has_failed: AtomicBool::new(false),
            has_short_ways: AtomicBool::new(sanitizer.is_none()),
            sanitizer,
            epoch: AtomicU64::new(0),
            exposed: AtomicUsize::new(0),
            config,
            workers: Workers::default(),
            completion: Completion::default(),
            this: this.clone(),
            pools: Mutex::default(),
            fatal: Mutex::default(),
            plain_fatal: OnceLock::new(),
            explained: Condvar::default(),
            times_copies: AtomicBool::new(false),
        });
        super::exit::watch(&context);
        let this = Arc::downgrade(&context);
        context.runtime.on_fault(move || {
            if let Some(context) = this.upgrade()
                && let Err(fault) = context.runtime.check()
            {
                context.fail_for_good(fault);
            }
        });
        context
    }

    pub(super) fn add_pool(&self, pool: Arc<QueuePool>) {
        self.pools.lock().push(pool);
    }

    pub(super) fn pools(&self) -> Vec<Arc<QueuePool>> {
        self.pools.lock().clone()
    }

    /// The latest operation of each timeline of the process that has work in flight.
    pub(crate) fn tails(&self) -> Vec<SyncPoint> {
        self.pools().iter().flat_map(|pool| pool.tails()).collect()
    }

    /// Whether GPU work can still run in this process.
    #[inline(always)]
    pub(crate) fn is_healthy(&self) -> bool {
        self.runtime.check().is_ok() && !self.has_failed.load(Ordering::Relaxed)
    }

    /// Whether it is healthy and has no sanitizer, at the cost of asking only the first.
    #[inline(always)]
    pub(crate) fn allows_short_ways(&self) -> bool {
        self.runtime.check().is_ok() && self.has_short_ways.load(Ordering::Relaxed)
    }

    /// Fails if no more GPU work can run in this process.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_healthy() {
            Ok(())
        } else {
            Err(self.fatal_error())
        }
    }

    /// Fails in a forked child, where locks may be held for ever and pinned memory is absent.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        match self.runtime.check() {
            Err(error) if error.kind() == ErrorKind::Forked => Err(error),
            _ => Ok(()),
        }
    }

    /// Every caller gets the same text, which says what was running.
    #[cold]
    fn fatal_error(&self) -> Error {
        let plain = match self.runtime.check() {
            Err(error) if error.kind() == ErrorKind::Forked => return error,
            Err(fault) => self.fail_for_good(fault),
            Ok(()) => self.plain_fatal.wait().clone(),
        };
        let mut fatal = self.fatal.lock();
        // The explanation may be waiting for this very thread, if it is a sink's or a service's.
        if fatal.is_none() && !may_wait() {
            return plain;
        }
        if fatal.is_none() {
            fatal.wait_for(&self.explained, EXPLANATION_LIMIT);
        }
        fatal.get_or_insert(plain).clone()
    }

    /// Ends all GPU work of the process, and returns the first cause. It takes no timeline's lock.
    pub(crate) fn fail_for_good(&self, cause: Error) -> Error {
        let cause = self.plain_fatal.get_or_init(|| cause).clone();
        self.has_short_ways.store(false, Ordering::Relaxed);
        if !self.has_failed.swap(true, Ordering::AcqRel)
            && let Some(context) = self.this.upgrade()
        {
            let cause = cause.clone();
            self.workers.post(move || context.abandon_all(cause));
        }
        cause
    }

    pub(super) fn publish_fatal(&self, explained: Error) -> Error {
        let fatal = self.fatal.lock().get_or_insert(explained).clone();
        self.explained.notify_all();
        fatal
    }

    #[inline(always)]
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Relaxed)
    }

    /// Notes a finished write that went past the caches of some GPU. Whatever is launched next may
    /// rely on it.
    #[inline]
    pub(crate) fn note_external_write(&self) {
        self.epoch.fetch_add(1, Ordering::Relaxed);
    }

    /// What every user's kernel needs while some memory is exposed: somebody whom we do not track may
    /// write that at any time, and any kernel may read it through an address that we do not see.
    #[inline(always)]
    pub(crate) fn exposure_fences(&self) -> Footprint {
        match self.exposed.load(Ordering::Relaxed) {
            0 => Footprint::empty(),
            _ => Footprint::ACQUIRES,
        }
    }

    pub(crate) fn add_exposed_memory(&self) {
        self.exposed.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn remove_exposed_memory(&self) {
        // Its last external write may not have been acquired yet.
        self.note_external_write();
        self.exposed.fetch_sub(1, Ordering::Relaxed);
    }

    /// Whether waits keep their core instead of sleeping.
    pub(super) fn spins(&self) -> bool {
        self.spins
    }

    /// Makes copies record their times from now on.
    pub(super) fn time_copies(&self) -> Result<()> {
        if !self.times_copies.load(Ordering::Acquire) {
            self.runtime.set_copy_profiling(true)?;
            self.times_copies.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Ends the threads and releases the hardware queues. All work has finished.
    pub(crate) fn close(&self) {
        self.stop_completion_thread();
        let pools = std::mem::take(&mut *self.pools.lock());
        for pool in pools {
            pool.close();
        }
        self.workers.close();
    }
}
