//! The C functions that this library exports. Those named after libc's and libdrm's take over
//! the calls that are meant for the GPU, and pass on all others.
//!
//! Rust cannot define a variadic function. On x86-64 Linux one with fixed arguments is called in
//! the same way, which is what `open`, `ioctl` and `sem_open` rely on.

/// The definition of a function that ours hides.
macro_rules! next {
    ($name:literal: $signature:ty) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let address = $crate::preload::next_address(&ADDRESS, $name);
        std::mem::transmute::<usize, Option<$signature>>(address)
    }};
}

mod control;
mod drm;
mod drm_buffers;
mod files;
mod mappings;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Takes no lock, since a signal handler or an allocator may be the caller.
fn next_address(cache: &AtomicUsize, name: &CStr) -> usize {
    if cache.load(Relaxed) == 0 {
        // SAFETY: the name ends with a NUL.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        cache.store(address as usize, Relaxed);
    }
    cache.load(Relaxed)
}

/// Sets `errno` and returns `failure`.
fn fail<T>(errno: c_int, failure: T) -> T {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
    failure
}

/// # Safety
/// `string` is null or a C string.
unsafe fn text<'a>(string: *const c_char) -> &'a str {
    if string.is_null() {
        return "";
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }
        .to_str()
        .unwrap_or_default()
}
