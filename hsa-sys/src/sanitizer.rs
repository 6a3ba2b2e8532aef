//! The one addition to AMD's interface: how a program tells a simulator of its buffers.
//!
//! To a GPU a buffer is only some bytes of an allocation, and an argument only a number. A runtime
//! that checks kernels can hold them to more if it is told more. ROCr has none of this.

#![allow(non_camel_case_types)]

use core::ffi::c_void;

/// A place in the program's source.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hsa_rs_site_t {
    /// The file's name in UTF-8, with no NUL after it.
    pub file: *const u8,
    /// Its length in bytes.
    pub file_len: usize,
    /// From 1.
    pub line: u32,
    /// From 1.
    pub column: u32,
}

/// The [`hsa_rs_slice_t::index`] of memory that a kernel finds through no argument of its own.
pub const HSA_RS_NO_ARGUMENT: u32 = u32::MAX;

/// Bytes that a launch lets its kernel use.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hsa_rs_slice_t {
    /// The first.
    pub address: u64,
    /// How many.
    pub size: u64,
    /// The position of the argument that points to them, from 0, or [`HSA_RS_NO_ARGUMENT`].
    pub index: u32,
    /// Whether the kernel may write to them.
    pub is_writable: bool,
}

/// What is known of one launch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hsa_rs_launch_t {
    /// Where the program made it.
    pub site: hsa_rs_site_t,
    /// All that the kernel may use, besides buffers whose address has been handed out.
    pub slices: *const hsa_rs_slice_t,
    /// How many there are.
    pub slice_count: usize,
}

/// What [`Api::hsa_rs_sanitizer`](crate::Api::hsa_rs_sanitizer) returns.
///
/// Any thread may call these. A pointer to a site or a launch need only be valid during the call.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hsa_rs_sanitizer_t {
    /// An allocator has handed out `size` bytes, and has set aside `reserved` bytes for them.
    /// If `is_unwritten`, they are a GPU's coarse-grained memory, and hold nothing yet.
    /// `site` may be null.
    pub buffer_allocated: unsafe extern "C" fn(
        address: u64,
        size: u64,
        reserved: u64,
        is_unwritten: bool,
        site: *const hsa_rs_site_t,
    ),
    /// The buffer has been dropped. Work with an earlier ticket may go on using it.
    pub buffer_dropped: unsafe extern "C" fn(address: u64),
    /// Kernels may now reach the buffer without an argument. If `is_shared`, it may also be written
    /// by others than kernels and copies of this process.
    pub buffer_handed_out: unsafe extern "C" fn(address: u64, is_shared: bool),
    /// Makes a ticket, which stands for the buffers as they are now. `launch` may be null.
    pub ticket_create: unsafe extern "C" fn(launch: *const hsa_rs_launch_t) -> *mut c_void,
    /// The dispatches and copies that this thread submits from now on have this ticket. With null
    /// they have none, and count from their submission.
    pub ticket_enter: unsafe extern "C" fn(ticket: *mut c_void),
    /// Gives a ticket back. Work that has it is not affected.
    pub ticket_destroy: unsafe extern "C" fn(ticket: *mut c_void),
    /// Describes each dispatch whose arguments are at `kernarg`, unless its ticket does.
    pub arguments_create:
        unsafe extern "C" fn(kernarg: u64, launch: *const hsa_rs_launch_t) -> *mut c_void,
    /// Ends such a description.
    pub arguments_destroy: unsafe extern "C" fn(arguments: *mut c_void),
}
