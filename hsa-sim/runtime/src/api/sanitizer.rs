//! The table through which a program tells of its buffers and launches. ROCr has no such thing.

use std::ffi::c_void;
use std::sync::Arc;

use hsa_sim_gpu::{ArgumentBlock, Arguments, Check, Slice, Ticket};
use hsa_sys::*;

use crate::runtime::current;

static TABLE: hsa_rs_sanitizer_t = hsa_rs_sanitizer_t {
    buffer_allocated,
    buffer_dropped,
    buffer_handed_out,
    ticket_create,
    ticket_enter,
    ticket_destroy,
    arguments_create,
    arguments_destroy,
};

pub extern "C" fn hsa_rs_sanitizer() -> *const hsa_rs_sanitizer_t {
    const USERS: [Check; 3] = [Check::Bounds, Check::Argument, Check::Unwritten];
    match current() {
        Some(runtime)
            if USERS
                .iter()
                .any(|&it| runtime.machine.settings().checks(it)) =>
        {
            &TABLE
        }
        _ => std::ptr::null(),
    }
}

/// # Safety
///
/// The site must be valid.
unsafe fn place(site: &hsa_rs_site_t) -> String {
    // SAFETY: the caller vouches for the name.
    let file = unsafe { std::slice::from_raw_parts(site.file, site.file_len) };
    let file = String::from_utf8_lossy(file);
    format!("{file}:{}:{}", site.line, site.column)
}

/// # Safety
///
/// The launch must be valid.
unsafe fn arguments(launch: &hsa_rs_launch_t) -> Arguments {
    // SAFETY: the caller vouches for the site and the slices.
    let (site, slices) = unsafe {
        let slices = std::slice::from_raw_parts(launch.slices, launch.slice_count);
        (place(&launch.site), slices)
    };
    let slices = slices.iter().map(|slice| Slice {
        index: Some(slice.index).filter(|&index| index != HSA_RS_NO_ARGUMENT),
        range: slice.address..slice.address.saturating_add(slice.size),
        is_writable: slice.is_writable,
    });
    Arguments {
        site,
        slices: slices.collect(),
    }
}

unsafe extern "C" fn buffer_allocated(
    address: u64,
    size: u64,
    reserved: u64,
    is_unwritten: bool,
    site: *const hsa_rs_site_t,
) {
    // SAFETY: the caller passes null or a valid site.
    let site = unsafe { site.as_ref().map(|site| place(site)) };
    if let Some(runtime) = current()
        && let Some(reserved_end) = address.checked_add(reserved.max(size).max(1))
    {
        let (machine, range) = (&runtime.machine, address..address + size);
        machine.buffer_allocated(range, reserved_end, is_unwritten, site);
    }
}

extern "C" fn buffer_dropped(address: u64) {
    if let Some(runtime) = current() {
        runtime.machine.buffer_dropped(address);
    }
}

extern "C" fn buffer_handed_out(address: u64, is_shared: bool) {
    if let Some(runtime) = current() {
        runtime.machine.buffer_exposed(address, is_shared);
    }
}

unsafe extern "C" fn ticket_create(launch: *const hsa_rs_launch_t) -> *mut c_void {
    // SAFETY: the caller passes null or a valid launch.
    let arguments = unsafe { launch.as_ref().map(|launch| arguments(launch)) };
    into_handle(current().map(|runtime| runtime.machine.ticket(arguments)))
}

unsafe extern "C" fn ticket_enter(ticket: *mut c_void) {
    // SAFETY: the caller passes null or a live handle from `ticket_create`.
    hsa_sim_gpu::enter_ticket(unsafe { ticket.cast::<Arc<Ticket>>().as_ref() }.cloned());
}

unsafe extern "C" fn ticket_destroy(ticket: *mut c_void) {
    // SAFETY: the caller gives up a handle from `ticket_create`.
    unsafe { drop_handle::<Arc<Ticket>>(ticket) }
}

unsafe extern "C" fn arguments_create(kernarg: u64, launch: *const hsa_rs_launch_t) -> *mut c_void {
    // SAFETY: the caller passes a valid launch.
    let arguments = unsafe { arguments(&*launch) };
    into_handle(current().map(|runtime| runtime.machine.describe_block(kernarg, arguments)))
}

unsafe extern "C" fn arguments_destroy(arguments: *mut c_void) {
    // SAFETY: the caller gives up a handle from `arguments_create`.
    unsafe { drop_handle::<ArgumentBlock>(arguments) }
}

fn into_handle<T>(value: Option<T>) -> *mut c_void {
    value.map_or(std::ptr::null_mut(), |it| {
        Box::into_raw(Box::new(it)).cast()
    })
}

/// # Safety
///
/// The handle must be from `into_handle::<T>`, and must not be used again.
unsafe fn drop_handle<T>(handle: *mut c_void) {
    if !handle.is_null() {
        // SAFETY: it is the box that `into_handle` gave up.
        drop(unsafe { Box::from_raw(handle.cast::<T>()) });
    }
}
