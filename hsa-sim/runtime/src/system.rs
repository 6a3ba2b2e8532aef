//! What belongs to no agent: the clock, versions, and the report of a memory fault.

use std::ffi::c_void;
use std::sync::Arc;
use std::thread::JoinHandle;

use hsa_sim_gpu::{TICK_NANOS, Violation, ticks};
use hsa_sys::*;
use parking_lot::Mutex;

use crate::environment::Release;
use crate::node::Agent;
use crate::runtime::{call, current};
use crate::signal::enter_callback_thread;
use crate::status::{Answer, Failure, describe_fault};

type Handler = unsafe extern "C" fn(*const hsa_amd_event_t, *mut c_void) -> hsa_status_t;

/// Tells the program's handlers of the first memory fault. ROCr never reports a second.
pub struct FaultWatcher {
    handlers: Mutex<Vec<(Handler, usize)>>,
    armed: Mutex<bool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl FaultWatcher {
    pub fn new(armed: bool) -> Self {
        Self {
            handlers: Mutex::default(),
            armed: Mutex::new(armed),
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
        if !handled && let Some(runtime) = current() {
            let what = "no system event handler accepted the memory fault, so ROCr would abort";
            runtime.crash(HSA_STATUS_ERROR, what);
        }
    }

    pub fn stop(&self) {
        *self.armed.lock() = false;
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

pub extern "C" fn hsa_amd_register_system_event_handler(
    callback: hsa_amd_system_event_callback_t,
    data: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let handler = callback.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        runtime
            .faults
            .handlers
            .lock()
            .push((handler, data as usize));
        Ok(())
    })
}

pub unsafe extern "C" fn hsa_system_get_info(
    attribute: hsa_system_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let release = runtime.environment.release;
        let answer: Answer = match attribute {
            HSA_SYSTEM_INFO_VERSION_MAJOR | HSA_SYSTEM_INFO_VERSION_MINOR => 1u16.into(),
            HSA_SYSTEM_INFO_TIMESTAMP => (ticks() * TICK_NANOS).into(),
            HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY => 1_000_000_000u64.into(),
            HSA_AMD_SYSTEM_INFO_BUILD_VERSION => (c"simulated".as_ptr() as u64).into(),
            HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED => true.into(),
            HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT => runtime.environment.xnack.into(),
            HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED
            | HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED
                if release >= Release::V6_0 =>
            {
                true.into()
            }
            HSA_AMD_SYSTEM_INFO_XNACK_ENABLED if release >= Release::V6_0 => {
                runtime.environment.xnack.into()
            }
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR if release >= Release::V6_3 => 1u16.into(),
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR if release == Release::V6_3 => 6u16.into(),
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR if release == Release::V7_0 => 11u16.into(),
            _ => return Err(Failure::not_simulated(format!("attribute {attribute:#x}"))),
        };
        // SAFETY: the caller has room for the attribute.
        unsafe { answer.put(value) }
    })
}
