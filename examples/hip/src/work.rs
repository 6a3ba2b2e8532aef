//! What a stream can be asked to do, as a value that a graph can keep.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};

use hsa_runtime::{Arguments, Device, Grid, Stream};

use crate::code::Function;
use crate::memory::{Memory, Reservation};
use crate::status::Result;
use crate::stream::HipStream;
use crate::transfer::Transfer;

pub enum Work {
    Launch(Launch),
    Copy(Transfer),
    Fill(Memory, u8),
    /// A function and its argument.
    Host(extern "C" fn(usize), usize),
    /// Memory that was allocated in a capture. Every replay uses the same.
    Allocate(Reservation),
    /// Memory that was freed in a capture, and so lasts as long as the graph.
    Free(Memory),
}

pub struct Launch {
    pub function: Arc<Function>,
    pub grid: Grid,
    pub arguments: Vec<u8>,
}

static HOST_FUNCTIONS: AtomicUsize = AtomicUsize::new(0);

/// Whether any stream has a host function that has not returned.
pub fn host_functions_pending() -> bool {
    HOST_FUNCTIONS.load(Acquire) > 0
}

/// Counts a host function until it has run, or has been dropped after a failure.
struct Pending;

impl Pending {
    fn new() -> Self {
        HOST_FUNCTIONS.fetch_add(1, AcqRel);
        Self
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        HOST_FUNCTIONS.fetch_sub(1, AcqRel);
    }
}

impl Work {
    /// Runs it on the stream, or adds it to the stream's capture.
    ///
    /// # Safety
    /// As for [`run`](Self::run), now or at every launch of the graph.
    pub unsafe fn submit(self, stream: &HipStream) -> Result {
        if stream.capture.is_active() {
            return stream.capture.add(self);
        }
        // SAFETY: the caller's promise.
        stream.submit(|stream| unsafe { self.run(stream) })
    }

    /// # Safety
    /// The memory that it names by address is live, and a kernel keeps within it.
    pub unsafe fn run(&self, stream: &Stream) -> hsa_runtime::Result<()> {
        match self {
            Self::Launch(launch) => {
                let arguments = Arguments::packed_ref(&launch.arguments);
                // SAFETY: the caller's promise.
                unsafe { stream.launch(&launch.function.kernel, launch.grid, arguments) }
            }
            // SAFETY: the caller's promise.
            Self::Copy(transfer) => unsafe { transfer.run(stream) },
            Self::Fill(memory, value) => stream.fill(memory, *value),
            &Self::Host(function, argument) => {
                let pending = Pending::new();
                stream.callback(move || {
                    function(argument);
                    drop(pending);
                })
            }
            Self::Allocate(_) | Self::Free(_) => Ok(()),
        }
    }

    /// `hipGraphNodeType`.
    pub fn node_type(&self) -> u32 {
        match self {
            Self::Launch(_) => 0,
            Self::Copy(_) => 1,
            Self::Fill(..) => 2,
            Self::Host(..) => 3,
            Self::Allocate(_) => 10,
            Self::Free(_) => 11,
        }
    }

    /// The GPU whose kernel or memory it uses, if any.
    pub fn device(&self) -> Option<&Device> {
        let memory = match self {
            Self::Launch(launch) => return Some(launch.function.kernel.device()),
            Self::Copy(Transfer { to, from, .. }) => to.on_device().or(from.on_device()),
            Self::Fill(memory, _) | Self::Free(memory) => Some(memory),
            Self::Allocate(reservation) => Some(&reservation.memory),
            Self::Host(..) => None,
        };
        Some(memory.filter(|memory| !memory.is_on_host())?.device())
    }

    /// Whether a GPU cannot do it alone.
    pub fn needs_host(&self) -> bool {
        match self {
            Self::Copy(Transfer { to, from, .. }) => to.is_pageable() || from.is_pageable(),
            other => matches!(other, Self::Host(..)),
        }
    }
}
