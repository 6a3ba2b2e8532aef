//! Which release of HIP this library is standing in for.

use std::ffi::CStr;
use std::sync::LazyLock;

/// The path by which the program loaded this library.
pub fn own_path() -> Option<&'static CStr> {
    // SAFETY: `Dl_info` is pointers, which may be null. On success its file name is a C string that
    // lasts as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_path as *const _, &mut info) != 0;
        found.then(|| CStr::from_ptr(info.dli_fname))
    }
}

/// A program built for HIP 6 asks for `libamdhip64.so.6`. Under any other name this is HIP 7.
#[inline]
pub fn is_6() -> bool {
    static IS_6: LazyLock<bool> =
        LazyLock::new(|| own_path().is_some_and(|path| path.to_bytes().ends_with(b".so.6")));
    *IS_6
}

/// As `HIP_VERSION` counts.
pub fn version() -> i32 {
    if is_6() { 60_400_000 } else { 70_200_000 }
}
