//! Starting and stopping HSA, and the state that all handles share.

mod backend;
mod diagnosis;
mod fault;
pub(crate) mod health;
mod kept;
mod release;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use hsa_sys::*;

pub use backend::{Backend, diagnose};
pub use kept::Kept;
pub use release::Release;

use crate::agent::AgentData;
use crate::ffi::{call, query};
use crate::memory::{Allocations, LockedPages};
use crate::queue::Parked;
use crate::{Agent, Error, ErrorKind, Result, callback, lock};

static CURRENT: Mutex<Option<Runtime>> = Mutex::new(None);

/// The HSA runtime of this process, which starts on first use.
///
/// Dropping this does not stop it, and nothing happens at exit, so handles may live in statics
/// and be dropped in any order. ROCr is shared with any HIP or MPI in the process.
#[derive(Clone)]
pub struct Runtime(Arc<Instance>);

struct Instance {
    api: &'static Api,
    backend: Backend,
    library: &'static str,
    release: Release,
    ticks_per_second: u64,
    agents: Vec<AgentData>,
    allocations: Allocations,
    locked_pages: LockedPages,
    parked: Parked,
    forbids_shutdown: AtomicBool,
    kept: Mutex<Vec<Kept>>,
    fault_listeners: fault::Listeners,
    /// From 6.1, creating a queue appends to a list that a failing VRAM allocation walks, and
    /// ROCr locks neither.
    queue_list: RwLock<()>,
}

impl Runtime {
    /// The running runtime. The first call starts the back end that `HSA_RS_BACKEND` names, else
    /// the [default](Backend::set_default).
    #[doc(alias = "hsa_init")]
    pub fn get() -> Result<Self> {
        Self::get_or_start(Backend::configured)
    }

    /// Like [`get`](Self::get), but on `backend`, whatever the environment says. It fails if
    /// another back end is running.
    pub fn start(backend: Backend) -> Result<Self> {
        let runtime = Self::get_or_start(|| Ok(backend))?;
        if backend == Backend::Auto || backend == runtime.backend() {
            return Ok(runtime);
        }
        let operation = format!("start the back end {backend}");
        let reason = format!("{} is running", runtime.backend());
        Err(Error::new(ErrorKind::InUse, operation, reason).remedy("call Runtime::shutdown first"))
    }

    fn get_or_start(backend: impl FnOnce() -> Result<Backend>) -> Result<Self> {
        health::check_not_forked()?;
        let mut current = lock(&CURRENT);
        if let Some(runtime) = &*current {
            return Ok(runtime.clone());
        }
        let was_used = health::set_used(true);
        let started = backend().and_then(backend::start);
        let runtime = Self::set_up(started.inspect_err(|_| _ = health::set_used(was_used))?)?;
        *current = Some(runtime.clone());
        // A subscriber to the log may call back in.
        drop(current);
        let (backend, library) = (runtime.backend(), runtime.library());
        tracing::info!(%backend, library, "HSA runtime started");
        if let Some(problem) = diagnosis::interrupt_problem() {
            tracing::warn!("{problem}");
        }
        Ok(runtime)
    }

    fn set_up(started: backend::Started) -> Result<Self> {
        let backend::Started {
            backend,
            library,
            api,
        } = started;
        // SAFETY: this undoes our own `hsa_init`, before any handle exists.
        let undo = scopeguard::guard((), |()| _ = unsafe { (api.hsa_shut_down)() });
        // SAFETY: the attribute is a `u64`.
        let frequency = unsafe {
            query!(
                u64,
                api.hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)
            )
        }
        .map_err(|failure| failure.during("read the clock's frequency"))?;
        let runtime = Self(Arc::new(Instance {
            api,
            backend,
            library,
            release: Release::detect(api)?,
            ticks_per_second: frequency.max(1),
            agents: AgentData::discover(api)?,
            allocations: Allocations::default(),
            locked_pages: LockedPages::default(),
            parked: Parked::default(),
            forbids_shutdown: AtomicBool::new(false),
            kept: Mutex::default(),
            fault_listeners: Mutex::default(),
            queue_list: RwLock::default(),
        }));
        fault::watch(&runtime)?;
        scopeguard::ScopeGuard::into_inner(undo);
        Ok(runtime)
    }

    /// Stops the runtime, if it is running. The next use starts it anew.
    ///
    /// No program needs this. It is refused while any handle lives, a `Runtime` included, after a
    /// fault, and inside a callback. ROCr itself goes on running if HIP or MPI uses it too, or if
    /// a [kept](Self::kept) queue or mapping, or its own IPC server, would make it crash.
    #[doc(alias = "hsa_shut_down")]
    pub fn shutdown() -> Result<()> {
        const OPERATION: &str = "shut down the HSA runtime";
        health::check().map_err(|error| error.context(OPERATION))?;
        if callback::is_inside() {
            return Err(
                Error::new(ErrorKind::InUse, OPERATION, "this is one of its callbacks")
                    .remedy("shut down from another thread"),
            );
        }
        callback::settle();
        crate::ipc::drop_closed_exports();
        let mut current = lock(&CURRENT);
        let Some(runtime) = &*current else {
            return Ok(());
        };
        let handles = Arc::strong_count(&runtime.0) - 1;
        if handles != 0 {
            let reason = format!("handles to it are still alive ({handles})");
            let error = Error::new(ErrorKind::InUse, OPERATION, reason);
            return Err(
                match lock(&runtime.0.kept).iter().find(|it| it.is_value()) {
                    Some(kept) => error.note(format_args!("some may be kept for good ({kept})")),
                    None => error.remedy("drop them first"),
                },
            );
        }
        // Pairs with the release in the drop of the last handle.
        fence(Ordering::Acquire);
        let api = runtime.api();
        runtime
            .parked()
            .retire_all(runtime)
            .map_err(|error| error.context(OPERATION))?;
        if !runtime.0.forbids_shutdown.load(Ordering::Relaxed) {
            // SAFETY: no handle is left, and the lock keeps new ones from being made.
            unsafe { call!(api.hsa_shut_down()) }.map_err(|failure| failure.during(OPERATION))?;
        }
        let stopped = current.take();
        drop(current);
        drop(stopped);
        tracing::info!("HSA runtime shut down");
        Ok(())
    }

    /// The back end that is running: never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The file that ROCr was loaded from, or the simulator's name.
    pub fn library(&self) -> &str {
        self.0.library
    }

    /// The release of ROCm that it belongs to, which also says how that one differs.
    #[inline]
    pub fn release(&self) -> Release {
        self.0.release
    }

    /// The raw functions, for whatever this crate does not wrap.
    #[inline]
    pub fn api(&self) -> &'static Api {
        self.0.api
    }

    /// Fails after a memory fault, a GPU reset or a fork. Otherwise it costs one load.
    ///
    /// ROCr reports only the first fault of a process, so it ends all GPU work for good.
    #[inline]
    pub fn check(&self) -> Result<()> {
        health::check()
    }

    /// Calls `listener` once [`check`](Self::check) reports a fault, at once if it already does.
    ///
    /// It runs on ROCr's event thread, so it should only set flags and wake other threads.
    /// Shutting down forgets it.
    #[doc(alias = "hsa_amd_register_system_event_handler")]
    pub fn on_fault(&self, listener: impl Fn() + Send + Sync + 'static) {
        if health::is_forked() {
            return;
        }
        let mut listeners = lock(&self.0.fault_listeners);
        if health::check().is_ok() {
            listeners.push(Arc::new(listener));
        } else {
            drop(listeners);
            callback::contain(listener);
        }
    }

    /// Every CPU and GPU that ROCr shows, in its order. Other accelerators are left out.
    #[doc(alias = "hsa_iterate_agents")]
    pub fn agents(&self) -> Result<Vec<Agent>> {
        health::check_not_forked()?;
        Ok((0..self.0.agents.len())
            .map(|slot| Agent::new(self, slot))
            .collect())
    }

    /// The GPUs that `ROCR_VISIBLE_DEVICES` leaves. If there is none, the error says why.
    pub fn gpus(&self) -> Result<Vec<Agent>> {
        let mut gpus = self.agents()?;
        gpus.retain(Agent::is_gpu);
        if gpus.is_empty() {
            Err(diagnosis::no_gpus())
        } else {
            Ok(gpus)
        }
    }

    /// The CPUs: one agent for each NUMA node.
    pub fn cpus(&self) -> Result<Vec<Agent>> {
        let mut cpus = self.agents()?;
        cpus.retain(Agent::is_cpu);
        Ok(cpus)
    }

    /// The newest code object version that this ROCr loads.
    pub fn max_code_object_version(&self) -> u8 {
        self.release().max_code_object_version()
    }

    /// The time on the clock of [`Signal::dispatch_time`](crate::Signal::dispatch_time).
    #[doc(alias = "HSA_SYSTEM_INFO_TIMESTAMP", alias = "hsa_system_get_info")]
    pub fn now(&self) -> Result<Duration> {
        health::check_not_forked()?;
        let api = self.api();
        // SAFETY: the attribute is a `u64`.
        unsafe { query!(u64, api.hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP)) }
            .map(|ticks| self.duration_of(ticks))
            .map_err(|failure| failure.during("read the clock"))
    }

    /// Has copies submitted from now on, by anyone in the process, record their
    /// [times](crate::Signal::copy_time).
    #[doc(alias = "hsa_amd_profiling_async_copy_enable")]
    pub fn set_copy_profiling(&self, enabled: bool) -> Result<()> {
        health::check_not_forked()?;
        let api = self.api();
        // SAFETY: the runtime is running.
        unsafe { call!(api.hsa_amd_profiling_async_copy_enable(enabled)) }
            .map_err(|failure| failure.during("switch the profiling of copies"))
    }

    /// A system attribute that is a `bool`. One that this ROCr does not know is false.
    pub(crate) fn flag(&self, attribute: hsa_system_info_t, operation: &str) -> Result<bool> {
        health::check_not_forked()?;
        let api = self.api();
        // SAFETY: the attribute is a `bool`, in the answer's low byte.
        match unsafe { query!(u32, api.hsa_system_get_info(attribute)) } {
            Err(failure) if failure.status.raw() == HSA_STATUS_ERROR_INVALID_ARGUMENT => Ok(false),
            answer => Ok(answer.map_err(|failure| failure.during(operation))? != 0),
        }
    }

    pub(crate) fn duration_of(&self, ticks: u64) -> Duration {
        let frequency = self.0.ticks_per_second;
        let nanos = u128::from(ticks % frequency) * 1_000_000_000 / u128::from(frequency);
        Duration::new(ticks / frequency, nanos as u32)
    }

    pub(crate) fn ticks_of(&self, duration: Duration) -> u64 {
        let ticks = duration.as_nanos() * u128::from(self.0.ticks_per_second);
        ticks.div_ceil(1_000_000_000) as u64
    }

    #[inline]
    pub(crate) fn agent_data(&self) -> &[AgentData] {
        &self.0.agents
    }

    pub(crate) fn find_agent(&self, raw: hsa_agent_t) -> Option<Agent> {
        let slot = self.0.agents.iter().position(|agent| agent.raw == raw)?;
        Some(Agent::new(self, slot))
    }

    pub(crate) fn allocations(&self) -> &Allocations {
        &self.0.allocations
    }

    pub(crate) fn locked_pages(&self) -> &LockedPages {
        &self.0.locked_pages
    }

    /// Notes that `hsa_shut_down` would crash on something that stays. It asserts, for one, that no
    /// queue holds scratch (`~ScratchCache`).
    pub(crate) fn forbid_shutdown(&self) {
        self.0.forbids_shutdown.store(true, Ordering::Relaxed);
    }

    pub(crate) fn parked(&self) -> &Parked {
        &self.0.parked
    }

    /// To be held over any call that may allocate VRAM.
    pub(crate) fn allocating(&self) -> RwLockReadGuard<'_, ()> {
        self.0
            .queue_list
            .read()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// To be held over `hsa_queue_create`.
    pub(crate) fn creating_queue(&self) -> RwLockWriteGuard<'_, ()> {
        self.0
            .queue_list
            .write()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("backend", &self.0.backend)
            .field("library", &self.0.library)
            .finish()
    }
}
