//! Tells a runtime that checks kernels what only the program knows of its memory.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::Location;
use std::ptr;

use hsa_sys::{
    HSA_RS_NO_ARGUMENT, hsa_rs_launch_t, hsa_rs_sanitizer_t, hsa_rs_site_t, hsa_rs_slice_t,
};

use crate::Runtime;

/// The simulator's checks of buffers and arguments, from [`Runtime::sanitizer`].
///
/// An allocator that cuts up or recycles allocations says here what it hands out. Kernels are then
/// held to those buffers, to the byte. Nothing that is said changes what a correct kernel does.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let runtime = hsa::Runtime::get()?;
/// let arena = runtime.gpus()?[0].pool(hsa::PoolKind::Coarse)?.allocate(4096)?;
/// let start = arena.address();
/// if let Some(sanitizer) = runtime.sanitizer() {
///     sanitizer.allocated(start..start + 100, 256, Some(std::panic::Location::caller()), true);
///     sanitizer.handed_out(start);
/// }
/// # Ok::<(), hsa::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Sanitizer(&'static hsa_rs_sanitizer_t);

/// The memory that one launch lets its kernel use, and where the program made it.
#[derive(Clone, Debug)]
pub struct LaunchUses {
    site: &'static Location<'static>,
    slices: Vec<hsa_rs_slice_t>,
}

/// Stands for the buffers as they were when a program asked for some work.
///
/// Work may reach a queue much later, when its buffers have been dropped and their memory has been
/// handed out again. Submitted under its ticket, it is still checked against the right ones.
#[derive(Debug)]
pub struct Ticket(Handle);

/// While it lives, the thread's dispatches and copies have a [`Ticket`].
#[derive(Debug)]
#[must_use = "the ticket is left when this is dropped"]
pub struct EnteredTicket(Sanitizer, PhantomData<*const ()>);

/// While it lives, it describes every dispatch of one block of kernel arguments.
#[derive(Debug)]
pub struct ArgumentBlock(Handle);

#[derive(Debug)]
struct Handle {
    sanitizer: Sanitizer,
    raw: *mut c_void,
}

// SAFETY: the table's functions take their handles from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Runtime {
    /// The checks of buffers and arguments. Only the embedded simulator has them, while they are on.
    pub fn sanitizer(&self) -> Option<Sanitizer> {
        // SAFETY: the function takes nothing, and returns null or a table that is never freed.
        unsafe { self.api().hsa_rs_sanitizer?().as_ref() }.map(Sanitizer)
    }
}

impl Sanitizer {
    /// A buffer of these bytes has been handed out at `site`, and `reserved` bytes from its start
    /// belong to no other. If `is_unwritten`, it is a GPU's coarse-grained memory and holds
    /// nothing yet.
    pub fn allocated(
        self,
        bytes: Range<u64>,
        reserved: usize,
        site: Option<&Location<'_>>,
        is_unwritten: bool,
    ) {
        let site = site.map(raw_site);
        let site = site.as_ref().map_or(ptr::null(), ptr::from_ref);
        let size = bytes.end.saturating_sub(bytes.start);
        // SAFETY: the site is null, or valid during the call.
        unsafe { (self.0.buffer_allocated)(bytes.start, size, reserved as u64, is_unwritten, site) }
    }

    /// The buffer at this address has been dropped. Earlier work may go on using it.
    pub fn dropped(self, address: u64) {
        // SAFETY: the function takes any address.
        unsafe { (self.0.buffer_dropped)(address) }
    }

    /// The address of this buffer has been handed out, so a kernel may reach it with no argument.
    pub fn handed_out(self, address: u64) {
        // SAFETY: the function takes any address.
        unsafe { (self.0.buffer_handed_out)(address, false) }
    }

    /// Like [`handed_out`](Self::handed_out), to somebody who may write to it with neither a kernel
    /// nor a copy of this process.
    pub fn shared(self, address: u64) {
        // SAFETY: the function takes any address.
        unsafe { (self.0.buffer_handed_out)(address, true) }
    }

    /// A ticket for work that is asked for now. With `launch`, its kernel is held to those uses.
    pub fn ticket(self, launch: Option<&LaunchUses>) -> Ticket {
        let launch = launch.map(LaunchUses::raw);
        let launch = launch.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the launch is null, or valid during the call.
        Ticket(self.handle(unsafe { (self.0.ticket_create)(launch) }))
    }

    /// Holds each kernel whose arguments are at `kernarg` to these uses, for packets that are
    /// built once and submitted often.
    pub fn argument_block(self, kernarg: u64, launch: &LaunchUses) -> ArgumentBlock {
        // SAFETY: the launch is valid during the call.
        ArgumentBlock(self.handle(unsafe { (self.0.arguments_create)(kernarg, &launch.raw()) }))
    }

    fn handle(self, raw: *mut c_void) -> Handle {
        Handle {
            sanitizer: self,
            raw,
        }
    }
}

impl LaunchUses {
    /// A launch at `site` that may use only buffers whose address has been handed out.
    pub fn new(site: &'static Location<'static>) -> Self {
        Self {
            site,
            slices: Vec::new(),
        }
    }

    /// Lets it use these bytes too. `argument` is the position of the one that points to them.
    pub fn add(&mut self, bytes: Range<u64>, argument: Option<u32>, is_writable: bool) {
        self.slices.push(hsa_rs_slice_t {
            address: bytes.start,
            size: bytes.end.saturating_sub(bytes.start),
            index: argument.unwrap_or(HSA_RS_NO_ARGUMENT),
            is_writable,
        });
    }

    fn raw(&self) -> hsa_rs_launch_t {
        hsa_rs_launch_t {
            site: raw_site(self.site),
            slices: self.slices.as_ptr(),
            slice_count: self.slices.len(),
        }
    }
}

fn raw_site(site: &Location<'_>) -> hsa_rs_site_t {
    hsa_rs_site_t {
        file: site.file().as_ptr(),
        file_len: site.file().len(),
        line: site.line(),
        column: site.column(),
    }
}

impl Ticket {
    /// Gives it to what this thread submits, until the guard is dropped.
    pub fn enter(&self) -> EnteredTicket {
        // SAFETY: the handle is a live ticket.
        unsafe { (self.0.sanitizer.0.ticket_enter)(self.0.raw) };
        EnteredTicket(self.0.sanitizer, PhantomData)
    }
}

impl Drop for EnteredTicket {
    fn drop(&mut self) {
        // SAFETY: null stands for no ticket.
        unsafe { (self.0.0.ticket_enter)(ptr::null_mut()) }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // SAFETY: the handle is a live ticket, and is not used again.
        unsafe { (self.0.sanitizer.0.ticket_destroy)(self.0.raw) }
    }
}

impl Drop for ArgumentBlock {
    fn drop(&mut self) {
        // SAFETY: the handle is a live description, and is not used again.
        unsafe { (self.0.sanitizer.0.arguments_destroy)(self.0.raw) }
    }
}
