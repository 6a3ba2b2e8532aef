//! The report of a memory fault.

use std::ffi::c_void;
use std::sync::Arc;
use std::thread::JoinHandle;

use hsa_sim_gpu::Violation;
use hsa_sys::*;
use parking_lot::Mutex;

use crate::node::Agent;
use crate::signal::enter_callback_thread;
use crate::status::describe_fault;

pub type FaultHandler = unsafe extern "C" fn(*const hsa_amd_event_t, *mut c_void) -> hsa_status_t;

/// Tells the program's handlers of the first memory fault. ROCr never reports a second.
pub struct FaultWatcher {
    pub handlers: Mutex<Vec<(FaultHandler, usize)>>,
    armed: Mutex<bool>,
    /// Called if no handler accepts the fault.
    unhandled: fn(),
    pub thread: Mutex<Option<JoinHandle<()>>>,
}

impl FaultWatcher {
    pub fn new(armed: bool, unhandled: fn()) -> Self {
        Self {
            handlers: Mutex::default(),
            armed: Mutex::new(armed),
            unhandled,
            thread: Mutex::default(),
        }
    }

    pub fn report(self: &Arc<Self>, violation: &Violation) {
        let mut armed = self.armed.lock();
        if std::mem::take(&mut *armed) {
            describe_fault(Some(violation));
            let (watcher, violation) = (self.clone(), violation.clone());
            let builder = std::thread::Builder::new().name("sim fault".into());
            *self.thread.lock() = builder.spawn(move || watcher.deliver(&violation)).ok();
        }
    }

    fn deliver(&self, violation: &Violation) {
        enter_callback_thread();
        // SAFETY: an event is plain integers.
        let mut event: hsa_amd_event_t = unsafe { std::mem::zeroed() };
        event.event_type = HSA_AMD_GPU_MEMORY_FAULT_EVENT;
        event.__bindgen_anon_1.memory_fault = hsa_amd_gpu_memory_fault_info_t {
            agent: Agent::Gpu(violation.gpu).handle(),
            // Hardware knows only the page. The text has the byte.
            virtual_address: violation.address & !4095,
            fault_reason_mask: match violation.read_only {
                _ if violation.check.is_inside_a_kernel() => 0,
                true => HSA_AMD_MEMORY_FAULT_READ_ONLY,
                false => HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT,
            },
        };
        let handlers = self.handlers.lock().clone();
        let mut handled = false;
        for (handler, data) in handlers {
            // SAFETY: the program registered this handler with this data.
            handled |= unsafe { handler(&event, data as *mut c_void) } == HSA_STATUS_SUCCESS;
        }
        if !handled {
            (self.unhandled)();
        }
    }

    pub fn stop(&self) {
        *self.armed.lock() = false;
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}
