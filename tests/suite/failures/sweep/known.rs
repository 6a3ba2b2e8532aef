//! Crashes and hangs inside ROCr 6.3.3 after a failed ioctl, which no wrapper can prevent.
//! `docs/rocr.md` has the function that each is in.

use std::os::unix::process::ExitStatusExt;

use hsa_tests::Outcome;

use super::Point;

/// The verdict for a run that ended in one of them.
pub fn fault_of_rocr(point: &Point<'_>, outcome: &Outcome) -> Option<&'static str> {
    let signal = outcome.status.map(|status| status.signal());
    let (crashed, hung) = (signal == Some(Some(libc::SIGSEGV)), signal.is_none());
    let was_shutting_down = outcome.stdout.contains("step shutdown");
    match (point.source, point.step) {
        ("create_event" | "map_memory", "start") if crashed => {
            Some("ROCr crashes after a failure inside hsa_init")
        }
        ("map_memory", "first load") if crashed => {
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
