//! Fails HSA calls on demand and keeps a ledger of resources, to test error paths.
//!
//! The layer wraps the function table, so it works on every back end and under `hsa-runtime`. It
//! is for the whole process: give each test that uses it a process of its own.
//!
//! ```
//! use hsa::inject::{Injector, Resource, Rule};
//! use hsa::{ErrorKind, PoolKind, Runtime};
//!
//! # hsa::Backend::Sim.set_default();
//! let injector = Injector::install()?;
//! let gpu = Runtime::get()?.gpus()?.remove(0);
//! let pool = gpu.nearest_cpu()?.pool(PoolKind::Fine)?;
//!
//! injector.add(Rule::call("hsa_amd_agents_allow_access")?);
//! let error = pool.allocate_for(4096, &[&gpu]).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::OutOfResources);
//! assert_eq!(injector.ledger().held(Resource::Memory), []);
//!
//! pool.allocate_for(4096, &[&gpu])?;
//! # Ok::<(), hsa::Error>(())
//! ```

mod ledger;
mod rule;
mod table;

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use hsa_sys::Api;

pub use ledger::{Ledger, Resource};
pub use rule::Rule;

use crate::{Error, ErrorKind, Result, Status, lock};

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct State {
    is_installed: bool,
    /// A runtime has been given the table without this layer.
    is_too_late: bool,
    rules: Vec<Rule>,
    limits: BTreeMap<Resource, usize>,
    calls: BTreeMap<&'static str, u64>,
    failed: Vec<&'static str>,
    ledger: Ledger,
}

/// The handle to the layer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Injector;

impl Injector {
    /// Puts the layer in place, with nothing set to fail. It must come before the first use of the
    /// runtime, and may be called again.
    pub fn install() -> Result<Self> {
        let mut state = lock(&STATE);
        if state.is_too_late {
            let reason = "the runtime has already started";
            return Err(
                Error::new(ErrorKind::InUse, "install the injection layer", reason)
                    .remedy("install it first, in a process of its own"),
            );
        }
        state.is_installed = true;
        Ok(Self)
    }

    /// Fails the calls that `rule` picks, counting from now. A failed call never reaches the runtime.
    pub fn add(&self, rule: Rule) {
        lock(&STATE).rules.push(rule);
    }

    /// Refuses to acquire `resource` while `count` of it are held.
    pub fn limit(&self, resource: Resource, count: usize) {
        lock(&STATE).limits.insert(resource, count);
    }

    /// Removes all rules and limits.
    pub fn clear(&self) {
        let mut state = lock(&STATE);
        state.rules.clear();
        state.limits.clear();
    }

    /// How many calls so far could have been failed: the number of failure points.
    pub fn calls(&self) -> u64 {
        lock(&STATE).calls.values().sum()
    }

    /// How many of those were to the C function `function`.
    pub fn calls_to(&self, function: &str) -> u64 {
        lock(&STATE).calls.get(function).copied().unwrap_or(0)
    }

    /// The C functions whose calls can be failed.
    pub fn functions(&self) -> impl Iterator<Item = &'static str> + use<> {
        table::FALLIBLE.iter().copied()
    }

    /// The function of each call that was failed, in order.
    pub fn failed(&self) -> Vec<&'static str> {
        lock(&STATE).failed.clone()
    }

    /// What has been acquired and released so far.
    pub fn ledger(&self) -> Ledger {
        lock(&STATE).ledger.clone()
    }
}

impl State {
    /// Counts a call, and gives the status to fail it with, if any.
    fn intercept(&mut self, function: &'static str, acquires: Option<Resource>) -> Option<Status> {
        *self.calls.entry(function).or_default() += 1;
        // Every rule sees every call, so that each keeps its own count.
        let by_rule =
            (self.rules.iter_mut()).fold(None, |first, rule| first.or(rule.verdict(function)));
        let is_at_limit = |resource| {
            (self.limits.get(&resource)).is_some_and(|&limit| self.ledger.count(resource) >= limit)
        };
        let status = by_rule.or(acquires
            .is_some_and(is_at_limit)
            .then_some(rule::DEFAULT_STATUS))?;
        self.failed.push(function);
        Some(status)
    }
}

/// The table that the runtime is to use.
pub(crate) fn wrap_if_installed(api: &'static Api) -> &'static Api {
    let mut state = lock(&STATE);
    state.is_too_late = !state.is_installed;
    if state.is_installed {
        table::wrap(api)
    } else {
        api
    }
}

/// Enters something that ROCr acquired as part of another resource, and that is released alone.
pub(crate) fn adopt(resource: Resource, handle: u64) {
    lock(&STATE).ledger.acquire(resource, handle);
}
