//! What tests and benchmarks call, after finding it with `dlsym(RTLD_DEFAULT, ..)`.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use hsa_sim_gpu::Hold;
use parking_lot::Mutex;

use super::text;
use crate::driver::Driver;
use crate::failures::Plan;
use crate::process;

/// The value of a counter, or -1 if there is none by that name.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_sim_driver_counter(name: *const c_char) -> i64 {
    // SAFETY: the caller passes a C string.
    let name = unsafe { text(name) };
    let value = process::start().and_then(|driver| counter(driver, name));
    value.map_or(-1, u64::cast_signed)
}

fn counter(driver: &Driver, name: &str) -> Option<u64> {
    let (counts, sdma) = (driver.machine.counts(), &driver.queues.sdma_counts);
    if let Some(engine) = name.strip_prefix("sdma_copies.") {
        let copies = sdma.copies_by_engine.get(engine.parse::<usize>().ok()?)?;
        return Some(copies.load(Relaxed));
    }
    Some(match name {
        "dispatches" => counts.dispatches,
        "barriers" => counts.barriers,
        "pm4_packets" => counts.commands,
        "doorbells" => counts.doorbells,
        "completion_signals" => counts.signals,
        "interrupts" => counts.interrupts + sdma.interrupts.load(Relaxed),
        "system_acquires" => counts.system_acquires,
        "system_releases" => counts.system_releases,
        "sdma_submissions" => sdma.submissions.load(Relaxed),
        "sdma_copies" => counts.copies,
        "violations" => driver.machine.violations().len() as u64,
        "injected_failures" => driver.failures.injected(),
        "live_buffers" => driver.memory.lock().buffer_count(),
        "live_vram_bytes" => driver.memory.lock().vram_used(),
        "live_queues" => driver.queues.count(),
        "live_events" => driver.events.count(),
        _ => driver
            .failures
            .calls(name.strip_prefix("ioctl.")?.parse().ok()?),
    })
}

/// From now on, lets `skip` calls of an ioctl (or of `any`) pass, then fails `count` of them with
/// `ENOMEM`. Replaces the previous plan. Returns 0, or -1 for an unknown name.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_sim_driver_fail(ioctl: *const c_char, skip: u64, count: u64) -> c_int {
    // SAFETY: the caller passes a C string.
    let selector = unsafe { text(ioctl) }.parse();
    let (Some(driver), Ok(selector)) = (process::start(), selector) else {
        return -1;
    };
    driver.failures.replace_plan(Plan {
        selector,
        skip,
        count,
    });
    0
}

/// Copies as much of a violation's message as fits, without a NUL, and returns its whole length.
/// Returns 0 if there have not been so many violations.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_sim_driver_violation(index: usize, into: *mut u8, room: usize) -> usize {
    let violations = process::running().map(|driver| driver.machine.violations());
    let message = violations.and_then(|all| all.get(index).map(ToString::to_string));
    let message = message.unwrap_or_default();
    // SAFETY: the caller has `room` bytes at `into`.
    unsafe { into.copy_from_nonoverlapping(message.as_ptr(), message.len().min(room)) };
    message.len()
}

/// Keeps all work from executing, until there has been a call with false for each with true.
#[unsafe(no_mangle)]
extern "C" fn hsa_sim_driver_hold(held: bool) {
    static HOLDS: Mutex<Vec<Hold>> = Mutex::new(Vec::new());
    let mut holds = HOLDS.lock();
    match held {
        true => holds.extend(process::start().map(|driver| driver.machine.hold())),
        false => drop(holds.pop()),
    }
}

/// Copies the 64 bytes of the last dispatch packet on the newest queue that has run one. Its
/// header has been reset. Returns whether there is one.
#[unsafe(no_mangle)]
extern "C" fn hsa_sim_driver_last_dispatch(into: &mut [u32; 16]) -> bool {
    let packet = process::running().and_then(|driver| driver.queues.last_dispatch());
    packet.map(|packet| *into = packet).is_some()
}
