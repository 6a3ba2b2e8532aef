//! The recurring shapes of a call into C: a status, an answer in a buffer, an iteration.

use std::ffi::{CStr, c_void};
use std::fmt::{self, Display};
use std::ptr;

use hsa_sys::{Api, HSA_STATUS_SUCCESS, hsa_status_t};

use crate::{Error, ErrorKind, Status};

/// Calls a function of the table, inside the caller's `unsafe` block: `call!(api.hsa_init())`.
macro_rules! call {
    ($api:ident . $function:ident ( $($argument:expr),* $(,)? )) => {
        $crate::ffi::check($api, stringify!($function), ($api.$function)($($argument),*))
    };
}

/// Calls a `get_info` function, whose last argument receives the answer, and gives the answer.
/// Its type must be at least as wide as the attribute.
macro_rules! query {
    ($answer:ty, $api:ident . $function:ident ( $($argument:expr),* $(,)? )) => {{
        let mut answer = <$answer>::default();
        $crate::ffi::call!($api.$function($($argument,)* (&raw mut answer).cast())).map(|()| answer)
    }};
}

/// Calls an `iterate` function and gives the handles that it visits.
macro_rules! list {
    ($api:ident . $function:ident ( $($argument:expr),* )) => {{
        let mut items = Vec::new();
        let (visit, data) = $crate::ffi::collector(&mut items);
        $crate::ffi::call!($api.$function($($argument,)* Some(visit), data)).map(|()| items)
    }};
}

/// Calls a function that this ROCr may lack, inside the caller's `unsafe` block. `operation` is
/// evaluated only for an error.
macro_rules! call_optional {
    ($api:ident . $function:ident ( $($argument:expr),* $(,)? ), $operation:expr) => {
        match $api.$function.get() {
            Ok(function) => $crate::ffi::check($api, stringify!($function), function($($argument),*))
                .map_err(|failure| failure.during($operation)),
            Err(missing) => Err($crate::Error::new($crate::ErrorKind::Unsupported, $operation, missing)),
        }
    };
}

pub(crate) use {call, call_optional, list, query};

/// A call that failed, before it is known what it was for.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    api: &'static Api,
    function: &'static str,
    pub(crate) status: Status,
}

#[inline]
pub(crate) fn check(
    api: &'static Api,
    function: &'static str,
    status: hsa_status_t,
) -> Result<(), Failure> {
    if status == HSA_STATUS_SUCCESS {
        return Ok(());
    }
    let status = Status::from_raw(status);
    Err(Failure {
        api,
        function,
        status,
    })
}

impl Failure {
    #[cold]
    pub(crate) fn during(self, operation: impl Display) -> Error {
        Error::new(self.status.kind(), operation, self).with_status(self.status)
    }

    /// For a call whose only resource is memory.
    #[cold]
    pub(crate) fn allocating(self, operation: impl Display) -> Error {
        match self.during(operation) {
            error if error.kind() == ErrorKind::OutOfResources => {
                error.with_kind(ErrorKind::OutOfMemory)
            }
            error => error,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} returned {}",
            self.function,
            quote(self.api, self.status)
        )
    }
}

/// A status with the runtime's own words for it. Ask at once: they may describe the latest failure.
pub(crate) fn quote(api: &Api, status: Status) -> String {
    match words(api, status).lines().next() {
        None => status.to_string(),
        Some(words) => format!("{status} \"{}\"", words.trim_end_matches('.')),
    }
}

/// The first line and the rest of the runtime's words, if it has a whole report on a failure.
pub(crate) fn report(api: &Api, status: Status) -> Option<(String, String)> {
    let words = words(api, status);
    let (finding, details) = words.split_once('\n')?;
    Some((finding.into(), details.into()))
}

fn words(api: &Api, status: Status) -> String {
    let mut text = ptr::null();
    // SAFETY: the function stores a pointer to a string that it keeps, or fails.
    let text = unsafe {
        let is_known = (api.hsa_status_string)(status.raw(), &mut text) == HSA_STATUS_SUCCESS;
        (is_known && !text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
    };
    let (text, name) = (text.unwrap_or_default(), status.name().unwrap_or_default());
    let words = text.trim_start_matches(name);
    words.trim_start_matches([':', ' ', '.']).trim().into()
}

type Visit<T> = unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t;

/// A callback and its data, which push onto `items`.
pub(crate) fn collector<T>(items: &mut Vec<T>) -> (Visit<T>, *mut c_void) {
    unsafe extern "C" fn push<T>(item: T, items: *mut c_void) -> hsa_status_t {
        // SAFETY: `items` is the vector given to `collector`, which outlives the iteration.
        unsafe { (*items.cast::<Vec<T>>()).push(item) };
        HSA_STATUS_SUCCESS
    }
    (push::<T>, ptr::from_mut(items).cast())
}

/// Room for a name: HSA's are at most 64 bytes.
pub(crate) type NameBuffer = [u64; 16];

/// The text before the first NUL.
pub(crate) fn text(buffer: &[u64]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(buffer);
    let end = bytes
        .iter()
        .position(|&byte| byte == 0)
        .unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).trim().to_owned()
}

/// An address as the pointer that C wants.
#[inline]
pub(crate) fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// The start of a list for C, which wants null for an empty one.
#[inline]
pub(crate) fn start_or_null<T>(items: &[T]) -> *const T {
    if items.is_empty() {
        ptr::null()
    } else {
        items.as_ptr()
    }
}
