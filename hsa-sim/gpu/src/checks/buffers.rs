//! What a program's runtime tells of its buffers and launches, for the checks inside a kernel.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hsa_sim_sanitizer::{Arguments, Buffers};
use parking_lot::Mutex;

use crate::Machine;

#[derive(Default)]
pub(crate) struct Annotations {
    pub registry: Arc<Buffers>,
    /// Launches that have been described and not yet submitted, by the address of their arguments.
    launches: Mutex<HashMap<u64, Arc<Arguments>>>,
}

impl Annotations {
    /// A description serves one packet, since the next at the same address may have none.
    pub fn take_launch(&self, kernarg: u64) -> Option<Arc<Arguments>> {
        self.launches.lock().remove(&kernarg)
    }
}

impl Machine {
    /// An allocator has handed out `range` at `site` in the program, and has set aside the bytes up
    /// to `reserved_end` for it. If `is_unwritten`, only kernels and copies will write to it.
    pub fn buffer_allocated(
        &self,
        range: Range<u64>,
        reserved_end: u64,
        is_unwritten: bool,
        site: String,
    ) {
        if self.settings.tracks() {
            let now = self.next_moment();
            self.buffers
                .registry
                .allocated(range, reserved_end, is_unwritten, site, now);
        }
    }

    /// The buffer at this address has been dropped. Work submitted earlier may go on using it.
    pub fn buffer_dropped(&self, address: u64) {
        self.buffers.registry.dropped(address, self.next_moment());
    }

    /// Kernels may now reach the buffer at this address without an argument. If `is_shared`, it
    /// may also be written in ways that the machine does not see.
    pub fn buffer_exposed(&self, address: u64, is_shared: bool) {
        self.buffers.registry.exposed(address, is_shared);
    }

    /// Describes the next dispatch whose arguments are at `kernarg`.
    pub fn describe_launch(&self, kernarg: u64, arguments: Arguments) {
        if self.settings.tracks() {
            self.buffers
                .launches
                .lock()
                .insert(kernarg, Arc::new(arguments));
        }
    }
}
