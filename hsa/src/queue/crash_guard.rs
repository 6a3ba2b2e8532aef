//! Survives the crash of ROCr 7 when it cannot create a queue.
//!
//! Whatever goes wrong in `GpuAgent::QueueCreate`, its last act is to release scratch that it
//! never acquired. That follows a null pointer, or fails an assertion in builds that have them. By
//! then the half-made queue has been cleaned up, and the call holds no lock.
//!
//! The crash cannot be avoided from outside. Asking for scratch, so that there is some to release,
//! fails by itself unless ROCr's one reserved block happens to be free. Asking the driver first
//! would miss a failed allocation, and any queue that another process creates in between.
//!
//! So the call is made on a thread of its own, and for just that long the two signals have a
//! handler. If it runs on that thread for that kind of crash, it ends the thread alone. Any other
//! signal goes to whoever had it before.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicPtr};
use std::{io, ptr};

use crate::lock;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGABRT];

/// A field of a null object lies below this address.
const NULL_PAGE: usize = 4096;

/// The kernel's number for the thread that may crash, or 0.
static GUARDED_THREAD: AtomicI64 = AtomicI64::new(0);

/// What each signal did before. A handler may still be reading these, so none is ever freed.
static PREVIOUS: [AtomicPtr<libc::sigaction>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];

/// Runs `call` and returns its result, or `None` if it followed a null pointer or aborted.
///
/// # Safety
///
/// `call` may run on another thread. Wherever it crashes in one of those ways, nothing depends on
/// the destructors of what is on its stack, since they do not run.
pub(super) unsafe fn run<T>(mut call: impl FnMut() -> T) -> io::Result<Option<T>> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = lock(&ONE_AT_A_TIME);
    let mut result = None;
    let mut body: &mut dyn FnMut() = &mut || result = Some(call());

    install_handlers();
    // Not a thread of `std`, which cannot be joined unless it returns.
    let mut thread = MaybeUninit::uninit();
    // SAFETY: the thread is joined before `body` goes out of scope.
    let status = unsafe {
        let body = (&raw mut body).cast();
        match libc::pthread_create(thread.as_mut_ptr(), ptr::null(), guarded_thread, body) {
            0 => libc::pthread_join(thread.assume_init(), ptr::null_mut()),
            status => status,
        }
    };
    GUARDED_THREAD.store(0, SeqCst);
    remove_handlers();
    match status {
        0 => Ok(result),
        _ => Err(io::Error::from_raw_os_error(status)),
    }
}

extern "C" fn guarded_thread(body: *mut c_void) -> *mut c_void {
    GUARDED_THREAD.store(this_thread(), SeqCst);
    // SAFETY: the set is initialised before it is used, and `run` passes its `body`.
    unsafe {
        // The mask is inherited, and a fault whose signal is blocked kills the process.
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        for signal in SIGNALS {
            libc::sigaddset(&mut signals, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
        (*body.cast::<&mut dyn FnMut()>())();
    }
    ptr::null_mut()
}

fn this_thread() -> i64 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and every call here is allowed in a handler.
    unsafe {
        let is_fault = (*info).si_code > 0;
        let is_that_crash = match signal {
            libc::SIGSEGV => is_fault && (*info).si_addr().addr() < NULL_PAGE,
            // As `abort` raises it, and not as `kill` sends it.
            _ => (*info).si_code == libc::SI_TKILL,
        };
        if is_that_crash && GUARDED_THREAD.load(SeqCst) == this_thread() {
            // Unlike `exit`, this system call ends one thread. The kernel wakes whoever joins it.
            libc::syscall(libc::SYS_exit, 0);
        }
        // Step aside. A fault happens again on return, and anything else is raised again.
        let previous = &PREVIOUS[usize::from(signal == SIGNALS[1])];
        libc::sigaction(signal, previous.load(SeqCst), ptr::null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}

fn our_handler() -> libc::sighandler_t {
    (on_signal as *const ()).expose_provenance()
}

fn current_action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid action, and a null one changes nothing.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn install_handlers() {
    for (signal, previous) in SIGNALS.into_iter().zip(&PREVIOUS) {
        let current = current_action(signal);
        // SAFETY: the pointer is null or leaked, and nothing writes through it.
        let known = unsafe { previous.load(SeqCst).as_ref() };
        let is_known = known.is_some_and(|known| {
            (known.sa_sigaction, known.sa_flags) == (current.sa_sigaction, current.sa_flags)
        });
        if !is_known && current.sa_sigaction != our_handler() {
            previous.store(Box::into_raw(Box::new(current)), SeqCst);
        }
        let mut ours = current;
        ours.sa_sigaction = our_handler();
        // On the alternate stack, so that another thread's stack overflow is still reported.
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        // SAFETY: the handler has the signature that `SA_SIGINFO` asks for.
        unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
    }
}

fn remove_handlers() {
    for (signal, previous) in SIGNALS.into_iter().zip(&PREVIOUS) {
        // A handler that the program has installed meanwhile stays.
        if current_action(signal).sa_sigaction == our_handler() {
            // SAFETY: this is the action that the signal had.
            unsafe { libc::sigaction(signal, previous.load(SeqCst), ptr::null_mut()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Handlers belong to the whole process, and loom installs its own while other tests run.
    #[test]
    fn a_crash_ends_only_its_thread_and_the_handlers_are_put_back() {
        const ALONE: &str = "HSA_RS_TEST_ALONE";
        if std::env::var_os(ALONE).is_none() {
            let output = std::process::Command::new(std::env::current_exe().unwrap())
                .args(["--exact", std::thread::current().name().unwrap()])
                .env(ALONE, "1")
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(report.contains("ok. 1 passed"), "{output:?}");
            return;
        }
        let handlers = || SIGNALS.map(|signal| current_action(signal).sa_sigaction);
        let before = handlers();
        // SAFETY: the calls own nothing, and C code does the crashing.
        unsafe {
            for _ in 0..3 {
                let null_field = std::hint::black_box(ptr::without_provenance(56));
                assert_eq!(run(|| libc::strlen(null_field)).unwrap(), None);
                assert_eq!(run::<()>(|| libc::abort()).unwrap(), None);
                assert_eq!(run(|| 7).unwrap(), Some(7));
            }
        }
        assert_eq!(handlers(), before);
    }
}
