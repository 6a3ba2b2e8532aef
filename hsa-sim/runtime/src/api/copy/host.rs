//! Copies between CPUs, for each of which ROCr starts a thread.

use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use hsa_sim_gpu::{Rect, ticks};
use hsa_sys::*;

use super::Order;
use crate::memory::DEVICE_ADDRESSES;
use crate::runtime::Runtime;
use crate::signal::Condition;
use crate::status::{Failure, Result};

impl Runtime {
    /// # Safety
    ///
    /// Both ranges stay valid until the completion signal changes.
    pub(super) unsafe fn copy_on_host(&self, rect: Rect, order: Order) -> Result {
        let (to, from) = (rect.to.address, rect.from.address);
        if let Some(address) = [to, from]
            .into_iter()
            .find(|it| DEVICE_ADDRESSES.contains(it))
        {
            let place = self.machine.memory().describe(address);
            let what = format!("a copy between CPUs uses {address:#x}, a GPU address of {place}");
            return Err(self.crash(HSA_STATUS_ERROR_INVALID_ARGUMENT, what));
        }
        let (timed, latency) = (self.times(&order), self.machine.settings().latency);
        let copy = move || {
            std::thread::sleep(latency);
            for signal in &order.dependencies {
                while signal.wait(Condition(HSA_SIGNAL_CONDITION_EQ, 0), Duration::MAX) != 0 {}
            }
            if order.completion.is_destroyed() {
                return;
            }
            let start = ticks();
            // SAFETY: the caller vouches for both ranges.
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, rect.width as usize) };
            if timed {
                order.completion.shared().start.store(start, Release);
                order.completion.shared().end.store(ticks(), Release);
            }
            order.completion.decrement();
        };
        let thread = std::thread::Builder::new()
            .name("sim copy".into())
            .spawn(copy);
        let failure = |error| Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, error);
        thread.map(drop).map_err(failure)
    }
}
