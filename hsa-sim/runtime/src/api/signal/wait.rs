//! Waits on the host.

use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use hsa_sim_gpu::Check;
use hsa_sys::*;

use super::with_signal;
use crate::runtime::{Runtime, current};
use crate::signal::{Condition, in_callback, nap};

/// A wait may return before its condition holds. One in this many on a signal does, the first too.
const EARLY_RETURN_PERIOD: u32 = 8;

impl Runtime {
    /// Whether this thread may sleep.
    fn may_block(&self) -> bool {
        let what = "a callback waited for a signal, which stops scratch growth and error reports \
                    for every queue";
        !in_callback() || self.fault(Check::Usage, what).is_ok()
    }
}

pub extern "C" fn hsa_signal_wait_scacquire(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    compare: hsa_signal_value_t,
    timeout: u64,
    _: hsa_wait_state_t,
) -> hsa_signal_value_t {
    with_signal(signal, |runtime, signal| {
        let (condition, value) = (Condition(condition, compare), signal.load());
        let readable = signal.check_readable(runtime).is_ok();
        if !readable || condition.holds(value) || timeout == 0 || !runtime.may_block() {
            return value;
        }
        let early = signal.waits.fetch_add(1, Relaxed) % EARLY_RETURN_PERIOD == 0;
        if early && runtime.machine.settings().checks(Check::Usage) {
            return value;
        }
        signal.waiters.fetch_add(1, SeqCst);
        let value = signal.wait(condition, Duration::from_nanos(timeout));
        signal.waiters.fetch_sub(1, SeqCst);
        value
    })
}

pub unsafe extern "C" fn hsa_amd_signal_wait_any(
    count: u32,
    signals: *mut hsa_signal_t,
    conditions: *mut hsa_signal_condition_t,
    values: *mut hsa_signal_value_t,
    timeout: u64,
    _: hsa_wait_state_t,
    out: *mut hsa_signal_value_t,
) -> u32 {
    let Some(runtime) = current() else {
        return u32::MAX;
    };
    if timeout != u64::MAX {
        let what = "hsa_amd_signal_wait_any has a timeout, after which ROCr 7.0 reads wild memory";
        let _ = runtime.fault(Check::Crash, what);
        return u32::MAX;
    }
    let start = Instant::now();
    loop {
        for index in 0..count as usize {
            // SAFETY: the caller passes `count` of each, and null or a place for the value.
            unsafe {
                let Ok(signal) = runtime.signal(*signals.add(index)) else {
                    return u32::MAX;
                };
                let value = signal.load();
                if Condition(*conditions.add(index), *values.add(index)).holds(value) {
                    let _ = crate::status::put(out, value);
                    return index as u32;
                }
            }
        }
        if count == 0 || !runtime.may_block() {
            return u32::MAX;
        }
        std::thread::sleep(nap(start.elapsed()));
    }
}
