//! What a program's runtime tells of its buffers and launches, for the checks inside a kernel.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hsa_sim_sanitizer::{Arguments, Buffers, Ticket};
use parking_lot::Mutex;

use crate::Machine;

thread_local! {
    static ENTERED: RefCell<Option<Arc<Ticket>>> = const { RefCell::new(None) };
}

/// Descriptions of launches, by the address of their arguments.
type Blocks = Mutex<HashMap<u64, Arc<Arguments>>>;

#[derive(Default)]
pub(crate) struct Annotations {
    pub registry: Arc<Buffers>,
    blocks: Arc<Blocks>,
}

/// Describes the dispatches of one block of arguments until it is dropped.
pub struct ArgumentBlock {
    blocks: Arc<Blocks>,
    kernarg: u64,
    arguments: Arc<Arguments>,
}

impl Drop for ArgumentBlock {
    fn drop(&mut self) {
        let mut blocks = self.blocks.lock();
        // The block may have been described again since.
        let latest = blocks.get(&self.kernarg);
        if latest.is_some_and(|latest| Arc::ptr_eq(latest, &self.arguments)) {
            blocks.remove(&self.kernarg);
        }
    }
}

/// Gives a ticket, or none, to the dispatches and copies that this thread submits from now on.
pub fn enter_ticket(ticket: Option<Arc<Ticket>>) {
    // A thread that is ending has none.
    _ = ENTERED.try_with(|entered| entered.replace(ticket));
}

impl Machine {
    /// An allocator has handed out `range` at `site` in the program, and has set aside the bytes up
    /// to `reserved_end` for it. If `is_unwritten`, it is coarse-grained VRAM that holds nothing yet.
    pub fn buffer_allocated(
        &self,
        range: Range<u64>,
        reserved_end: u64,
        is_unwritten: bool,
        site: Option<String>,
    ) {
        let (registry, now) = (&self.buffers.registry, self.next_moment());
        registry.allocated(range, reserved_end, is_unwritten, site, now);
    }

    /// The buffer at this address has been dropped. Work with an earlier ticket may go on using it.
    pub fn buffer_dropped(&self, address: u64) {
        self.buffers.registry.dropped(address, self.next_moment());
    }

    /// Kernels may now reach the buffer at this address without an argument. If `is_shared`, it
    /// may also be written in ways that the machine does not see.
    pub fn buffer_exposed(&self, address: u64, is_shared: bool) {
        self.buffers.registry.exposed(address, is_shared);
    }

    /// A ticket for work that the program asks for now. See [`enter_ticket`].
    pub fn ticket(&self, arguments: Option<Arguments>) -> Arc<Ticket> {
        let registry = &self.buffers.registry;
        registry.ticket(self.next_moment(), arguments.map(Arc::new))
    }

    /// Describes each dispatch whose arguments are at `kernarg`, unless its ticket does.
    pub fn describe_block(&self, kernarg: u64, arguments: Arguments) -> ArgumentBlock {
        let (blocks, arguments) = (self.buffers.blocks.clone(), Arc::new(arguments));
        blocks.lock().insert(kernarg, arguments.clone());
        ArgumentBlock {
            blocks,
            kernarg,
            arguments,
        }
    }

    /// The ticket of a copy that this thread is submitting.
    pub(crate) fn entered_ticket(&self) -> Arc<Ticket> {
        let entered = ENTERED.try_with(|entered| entered.borrow().clone());
        entered.ok().flatten().unwrap_or_else(|| self.ticket(None))
    }

    /// The ticket of a dispatch that this thread is submitting.
    pub(crate) fn dispatch_ticket(&self, kernarg: u64) -> Arc<Ticket> {
        let ticket = self.entered_ticket();
        match self.buffers.blocks.lock().get(&kernarg) {
            Some(arguments) if ticket.arguments().is_none() => {
                let registry = &self.buffers.registry;
                registry.ticket(ticket.moment(), Some(arguments.clone()))
            }
            _ => ticket,
        }
    }
}
