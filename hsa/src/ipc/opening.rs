//! Opening a handle without trusting ROCr to return.
//!
//! When it shares by dma-bufs, ROCr asks the exporter for one over a socket. If that closes without
//! an answer, because the exporter has died or is out of descriptors, ROCr 7 spins for ever
//! (`ReceiveDmaBufFd` in runtime.cpp). So the call is made on a thread that can be left behind.

use std::os::unix::thread::JoinHandleExt;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::lease;
use crate::{Error, ErrorKind, Result, lock};

/// ROCr itself gives an exporter ten seconds to answer.
const LIMIT: Duration = Duration::from_secs(12);
/// How soon the exporter's end is noticed.
const SLICE: Duration = Duration::from_millis(100);

/// Returns what `attach` makes of the export with this number. If that comes too late, it is dropped.
pub(super) fn open<T: Send + 'static>(
    export: u64,
    operation: &str,
    attach: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // In ROCr 7.2.4, two threads that open at once can each take the other's buffer.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = lock(&ONE_AT_A_TIME);
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new()
        .name("hsa-ipc-open".into())
        .spawn(move || _ = sender.send(attach()))
        .map_err(|error| {
            Error::caused_by(ErrorKind::OutOfResources, operation, error)
                .remedy("raise the limit on threads (ulimit -u)")
        })?;

    let start = Instant::now();
    let outcome = loop {
        match receiver.recv_timeout(SLICE) {
            Ok(outcome) => {
                _ = thread.join();
                break outcome;
            }
            Err(RecvTimeoutError::Timeout)
                if start.elapsed() < LIMIT && lease::check_exported(export, operation).is_ok() => {}
            Err(_) => {
                leave_behind(thread);
                let error =
                    Error::new(ErrorKind::Timeout, operation, "its exporter did not answer");
                break Err(error.remedy("see that it runs, and has file descriptors to spare"));
            }
        }
    };
    // If it was dropped meanwhile, ROCr may have opened what took its place.
    lease::check_exported(export, operation).and(outcome)
}

/// Lets the thread have a core only when nothing else wants it.
fn leave_behind(thread: JoinHandle<()>) {
    // SAFETY: the thread has been neither joined nor detached, and this policy takes all zeros.
    unsafe {
        libc::pthread_setschedparam(thread.as_pthread_t(), libc::SCHED_IDLE, &std::mem::zeroed())
    };
}
