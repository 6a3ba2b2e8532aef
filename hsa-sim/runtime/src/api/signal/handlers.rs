//! Handlers of signals.

use std::ffi::c_void;
use std::sync::Arc;

use hsa_sys::*;

use crate::runtime::{Runtime, call};
use crate::signal::{Condition, Look, Signal};
use crate::status::{Result, require};

impl Runtime {
    /// Runs `run` on the event thread whenever the condition holds, until it returns false.
    pub fn watch(
        &self,
        signal: Arc<Signal>,
        condition: Condition,
        mut run: impl FnMut(i64) -> bool + Send + 'static,
    ) -> Result {
        let (handle, is_polled) = (signal.handle, signal.event.is_none());
        let look = move || match signal.load() {
            value if !condition.holds(value) => Look::NotYet,
            value if run(value) => Look::Again,
            _ => Look::Done,
        };
        let handlers = &self.signals.events.handlers;
        handlers.add(handle, is_polled, Box::new(look))
    }
}

pub unsafe extern "C" fn hsa_amd_signal_async_handler(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    compare: hsa_signal_value_t,
    handler: hsa_amd_signal_handler,
    data: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let handler = handler.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let signal = runtime.signal(signal)?;
        let refused = signal.plain && runtime.environment.interrupts;
        require(!refused, HSA_STATUS_ERROR_INVALID_SIGNAL)?;
        let data = data.expose_provenance();
        // SAFETY: the program registered this handler with this data, for any thread.
        let run = move |value| unsafe { handler(value, data as *mut c_void) };
        runtime.watch(signal, Condition(condition, compare), run)
    })
}
