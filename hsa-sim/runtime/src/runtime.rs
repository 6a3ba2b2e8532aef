//! The runtime's state, from the first `hsa_init` to the last `hsa_shut_down`.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hsa_sim_gpu::{Check, CodeObject, FrontEnd, Machine, Settings, Violation};
use hsa_sys::*;
use parking_lot::{Mutex, RwLock};

use crate::code::Code;
use crate::engines::Engines;
use crate::environment::Environment;
use crate::faults::FaultWatcher;
use crate::memory::Memory;
use crate::node::Node;
use crate::queue::Queues;
use crate::signal::{Events, Signals, in_callback};
use crate::status::{Failure, Result, describe_fault};

static STARTS: Mutex<u32> = Mutex::new(0);
static CURRENT: RwLock<Option<Arc<Runtime>>> = RwLock::new(None);

pub struct Runtime {
    pub environment: Environment,
    pub node: Node,
    pub machine: Arc<Machine>,
    pub faults: Arc<FaultWatcher>,
    pub memory: Memory,
    pub signals: Signals,
    pub queues: Queues,
    pub engines: Engines,
    pub code: Code,
    pub times_copies: AtomicBool,
}

struct Interrupts {
    events: Arc<Events>,
    faults: Arc<FaultWatcher>,
}

impl FrontEnd for Interrupts {
    fn interrupt(&self, event_id: u32) {
        self.events.raise(event_id);
    }

    fn code_object(&self, address: u64) -> Option<CodeObject> {
        current()?.code.holding(address)
    }

    fn memory_fault(&self, violation: &Violation) {
        self.faults.report(violation);
    }
}

impl Runtime {
    fn start() -> Result<Self> {
        let environment = Environment::read()?;
        let node = Node::new(&environment)?;
        let settings = Settings {
            sees_host: true,
            ..environment.settings.clone()
        };
        let events = Arc::new(Events::default());
        let faults = Arc::new(FaultWatcher::new(environment.interrupts, unhandled_fault));
        let interrupts = Interrupts {
            events: events.clone(),
            faults: faults.clone(),
        };
        let machine = Machine::new(settings, interrupts);
        machine.memory().set_xnack(environment.xnack);
        let memory = Memory::new(&machine);
        describe_fault(None);
        Ok(Self {
            signals: Signals::new(&memory, events)?,
            environment,
            node,
            machine,
            faults,
            memory,
            queues: Queues::default(),
            engines: Engines::default(),
            code: Code::default(),
            times_copies: AtomicBool::new(false),
        })
    }

    /// Ends every thread. The rest is released when the last call under way returns.
    fn stop(&self) {
        self.queues.stop_all();
        self.engines.stop_all();
        self.signals.stop();
        self.faults.stop();
    }

    /// Records a mistake and fails the call with `status`, unless that check is off.
    pub fn object(&self, check: Check, status: hsa_status_t, what: impl Display) -> Result {
        let violation = Violation::new(check, 0, 0, what.to_string());
        let recorded = self.machine.record(violation.clone());
        recorded.map_err(|_| Failure::new(status, violation))
    }

    /// Records and fails a call that ROCr would not survive.
    pub fn crash(&self, status: hsa_status_t, what: impl Display) -> Failure {
        let refused = self.object(Check::Crash, status, what).err();
        refused.unwrap_or(status.into())
    }

    /// Reports a mistake as a memory fault, for a call whose result cannot or will not be seen.
    pub fn fault(&self, check: Check, what: impl Display) -> Result {
        let violation = Violation::new(check, 0, 0, what.to_string());
        self.machine.raise(violation).map_err(|_| self.halted())
    }

    /// The failure of a call in which the machine has just raised a violation.
    pub fn halted(&self) -> Failure {
        match self.machine.violations().pop() {
            Some(violation) => Failure::new(HSA_STATUS_ERROR_MEMORY_FAULT, violation),
            None => HSA_STATUS_ERROR_MEMORY_FAULT.into(),
        }
    }
}

fn unhandled_fault() {
    if let Some(runtime) = current() {
        let what = "no system event handler accepted the memory fault, so ROCr would abort";
        runtime.crash(HSA_STATUS_ERROR, what);
    }
}

pub fn current() -> Option<Arc<Runtime>> {
    CURRENT.read().clone()
}

/// The body of a function that returns a status.
pub fn call(body: impl FnOnce(&Arc<Runtime>) -> Result) -> hsa_status_t {
    let runtime = current().ok_or(Failure::from(HSA_STATUS_ERROR_NOT_INITIALIZED));
    match runtime.and_then(|runtime| body(&runtime)) {
        Ok(()) => HSA_STATUS_SUCCESS,
        Err(failure) => failure.deliver(),
    }
}

pub extern "C" fn hsa_init() -> hsa_status_t {
    let mut starts = STARTS.lock();
    if *starts == i32::MAX as u32 {
        return HSA_STATUS_ERROR_REFCOUNT_OVERFLOW;
    }
    if *starts == 0 {
        match Runtime::start() {
            Ok(runtime) => *CURRENT.write() = Some(Arc::new(runtime)),
            Err(failure) => return failure.deliver(),
        }
    }
    *starts += 1;
    HSA_STATUS_SUCCESS
}

pub extern "C" fn hsa_shut_down() -> hsa_status_t {
    call(|runtime| {
        let mut starts = STARTS.lock();
        if *starts == 1 && in_callback() {
            let what = "the last hsa_shut_down came from a callback, whose thread ROCr then joins";
            return Err(runtime.crash(HSA_STATUS_ERROR, what));
        }
        *starts = (starts.checked_sub(1)).ok_or(HSA_STATUS_ERROR_NOT_INITIALIZED)?;
        if *starts == 0 {
            runtime.stop();
            *CURRENT.write() = None;
        }
        Ok(())
    })
}
