//! The C functions that programs call. What each requires of its pointers is in HIP's manual.

#![allow(non_snake_case, reason = "the names are HIP's")]

mod copies;
mod devices;
mod events;
mod graphs;
mod hiprtc;
mod launches;
mod memory;
mod modules;
mod occupancy;
mod refused;
mod streams;

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::status::{Result, Status};

/// Where a function is to store a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Stores what `make` returns. It is not called if there is nowhere to store it.
fn put<T>(out: Out<T>, make: impl FnOnce() -> Result<T>) -> Result {
    out.ok_or(Status::INVALID_VALUE)?.write(make()?);
    Ok(())
}

/// # Safety
/// The pointer is null or a C string.
unsafe fn text<'a>(pointer: *const c_char) -> Result<Cow<'a, str>> {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    Ok(text.ok_or(Status::INVALID_VALUE)?.to_string_lossy())
}
