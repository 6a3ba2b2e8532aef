//! This library and AMD's HIP in one process. `cargo xtask test-hip` runs these on each HIP.

mod faults;
mod masks;
mod occupancy;
mod rocrand;
mod streams;

use std::ffi::{CStr, c_void};

/// HIP's library, opened at run time.
struct Hip(*mut c_void);

impl Hip {
    fn open() -> Self {
        Self::first_of(&[
            c"libamdhip64.so.7",
            c"libamdhip64.so.6",
            c"libamdhip64.so.5",
        ])
    }

    /// HIP itself, or a library on top of it.
    fn first_of(names: &[&CStr]) -> Self {
        let library = names
            .iter()
            // SAFETY: the name is a C string, and HIP may be loaded at any time.
            .map(|name| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) })
            .find(|library| !library.is_null());
        Self(library.expect("no HIP here: run `cargo xtask test-hip`"))
    }

    /// # Safety
    ///
    /// `F` must be the function pointer type of `name`.
    unsafe fn function<F: Copy>(&self, name: &CStr) -> F {
        // SAFETY: the library is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        assert!(!address.is_null(), "HIP has no {name:?}");
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&address) }
    }
}
