//! Crashes and hangs inside ROCr 6.3.3 and 7.2.4 after a failed ioctl, which no wrapper can prevent.
//! `docs/rocr.md` has the function that each is in.

use std::os::unix::process::ExitStatusExt;

use hsa_tests::Outcome;

use super::Point;

/// The functions in which Debian's build asserts that a call of the driver has succeeded.
const ASSERTING: [&str; 12] = [
    "GpuAgent::GpuAgent(",
    "GpuAgent::InitScratchPool(",
    "GpuAgent::BindTrapHandler(",
    "GpuAgent::AssembleShader(",
    "GpuAgent::SyncClocks(",
    "Signal::WaitAnyExceptions(",
    "AqlQueue::Inactivate(",
    "AqlQueue::Suspend(",
    "BlitSdma<useGCR>::Destroy(",
    "MappedHandleAllowedAgent::MappedHandleAllowedAgent(",
    "Runtime::SvmPrefetch(",
    "Runtime::GetSVMPrefetchAgent(",
];

/// The verdict for an error from which ROCr does not recover.
pub fn lasting_error(message: &str) -> Option<&'static str> {
    if message.contains("this ROCr cannot recover when") {
        Some("ROCr 7 has crashed under a lock, creating a queue")
    } else if message.contains("async_copy_rect returned HSA_STATUS_ERROR_OUT_OF_RESOURCES") {
        Some("ROCr never tries again for a copy engine's queue")
    } else {
        None
    }
}

/// The verdict for a run that ended in one of them.
pub fn fault_of_rocr(point: &Point<'_>, outcome: &Outcome) -> Option<&'static str> {
    let signal = outcome.status.map(|status| status.signal());
    let (crashed, hung) = (signal == Some(Some(libc::SIGSEGV)), signal.is_none());
    let was_shutting_down = outcome.stdout.contains("step shutdown");
    let has_asserted = |function: &&str| outcome.stderr.contains(function);
    if signal == Some(Some(libc::SIGABRT)) && ASSERTING.iter().any(has_asserted) {
        return Some("ROCr asserts that the driver has not failed");
    }
    match (point.source, point.step) {
        ("create_event" | "map_memory", "start") if crashed => {
            Some("ROCr crashes after a failure inside hsa_init")
        }
        // The second GPU loads its first code in the latter.
        ("map_memory", "first load" | "growing buffer") if crashed => {
            Some("ROCr crashes in a GPU's first hsa_executable_freeze")
        }
        ("svm", "managed memory") if crashed => {
            Some("ROCr crashes when it cannot read a prefetch location")
        }
        ("free_memory" | "unmap_memory", "shutdown") if hung && was_shutting_down => {
            Some("ROCr hangs in hsa_shut_down")
        }
        _ => None,
    }
}
