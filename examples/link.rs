//! The build script of both stand-in libraries, which lets them work inside `dlopen` and `exit`.
//!
//! Rust registers a thread's destructors with glibc's `__cxa_thread_atexit_impl`, as soon as the
//! thread starts. That takes the dynamic linker's lock, which `dlopen` holds while it runs a
//! library's constructors. So a constructor that waits for a thread of ours would wait for ever.
//!
//! Rust refers to that function weakly, and without it uses a key of pthreads, which takes no such
//! lock (`sys/thread_local/destructors/linux_like.rs` in its standard library). Renaming the
//! reference leaves it undefined. The main thread's thread-locals then also outlive exit handlers.
//! Nothing now keeps the library loaded for its threads, so it is marked as one that stays.

fn main() {
    println!("cargo::rerun-if-changed=../link.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=__cxa_thread_atexit_impl,-z,nodelete");
}
