//! Closures that kernels can call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hsa::{Agent, Error, ErrorKind, Result};
use parking_lot::RwLock;

use super::guarded;

type Handler = Arc<dyn Fn(&Request<'_>) -> Result<[u64; 2]> + Send + Sync>;

static HANDLERS: RwLock<BTreeMap<u64, Handler>> = RwLock::new(BTreeMap::new());

/// One work-item's call of a [`Service`].
#[derive(Debug)]
pub struct Request<'a> {
    agent: &'a Agent,
    arguments: [u64; 7],
}

impl Request<'_> {
    /// The GPU that runs the kernel.
    pub fn agent(&self) -> &Agent {
        self.agent
    }

    /// The seven words that the work-item passed. Check them like any outside input.
    pub fn arguments(&self) -> [u64; 7] {
        self.arguments
    }
}

/// A closure that kernels on any device can call while they run. Dropping it unregisters it.
///
/// Pass [`id`](Self::id) to the kernel, which calls a function of AMD's device library with it:
///
/// ```c
/// typedef unsigned long Word, Reply __attribute__((ext_vector_type(2)));
/// extern "C" __device__ Reply __ockl_call_host_function(Word id, Word, Word, Word, Word, Word, Word, Word);
/// ```
///
/// ```
/// use hsa_runtime::services::Service;
///
/// let divide = Service::register(|request| {
///     let [a, b, ..] = request.arguments();
///     Ok([a.checked_div(b).unwrap_or(0), a.checked_rem(b).unwrap_or(0)])
/// });
/// let kernel_argument: u64 = divide.id();
/// ```
#[derive(Debug)]
#[must_use = "dropping a service unregisters it"]
#[doc(alias = "__ockl_call_host_function", alias = "hostcall")]
pub struct Service {
    id: u64,
}

impl Service {
    /// Registers `handler`, which is called once per work-item and returns the two words of its reply.
    ///
    /// It runs on the device's service thread while the kernel waits. It may allocate and free
    /// memory, but a call that would wait for GPU work, which could be queued behind that kernel,
    /// returns an error. An error or a panic stops the kernel and is what `synchronize` returns.
    pub fn register(
        handler: impl Fn(&Request<'_>) -> Result<[u64; 2]> + Send + Sync + 'static,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        HANDLERS.write().insert(id, Arc::new(handler));
        Self { id }
    }

    /// The number by which a kernel names this service. It is never zero and never reused.
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // The handler is dropped after the lock is, because its destructor is the user's code.
        let _handler = HANDLERS.write().remove(&self.id);
    }
}

/// HIP would jump to `id`. Here it is only ever looked up.
pub(super) fn call(agent: &Agent, id: u64, arguments: [u64; 7]) -> Result<[u64; 2]> {
    const OPERATION: &str = "call a host service for a kernel";
    let handler = HANDLERS.read().get(&id).cloned().ok_or_else(|| {
        let reason = format!("no service has the id {id:#x}");
        Error::new(ErrorKind::NotFound, OPERATION, reason)
            .remedy("pass Service::id to the kernel, and keep the Service until the kernel ends")
    })?;
    guarded(OPERATION, move || handler(&Request { agent, arguments }))?
        .map_err(|error| error.context(OPERATION))
}
