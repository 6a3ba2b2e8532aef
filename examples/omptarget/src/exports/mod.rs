//! The C functions that programs call.

mod allocators;
mod constructs;
mod diagnostics;
mod interop;
mod refused;
mod routines;

fn report(what: &str, error: &anyhow::Error) {
    let mut message = what.to_owned();
    for cause in error.chain() {
        message += &format!(": {cause}");
        // Its own causes are part of its text.
        if let Some(cause) = cause.downcast_ref::<hsa_runtime::Error>() {
            message.extend(cause.report().map(|report| format!("\n{report}")));
            break;
        }
    }
    crate::device::note(message);
}

/// Routines can fail without ending the program.
fn checked<T>(routine: &str, result: anyhow::Result<T>) -> Option<T> {
    result.map_err(|error| report(routine, &error)).ok()
}

/// A directive has no way to return an error, and OpenMP prescribes that the program ends. Exit
/// handlers are not run: libomp's waits for the thread of a deferred construct, which may be this.
fn or_exit<T>(what: &str, result: anyhow::Result<T>) -> T {
    result.unwrap_or_else(|error| {
        report(what, &error);
        hsa_runtime::tool::finalize_all();
        // SAFETY: null stands for every open stream.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(1)
        }
    })
}
