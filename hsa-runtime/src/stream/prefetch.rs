//! Moving managed memory in a stream's order.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytemuck::Pod;
use hsa::{Agent, ManagedMemory, Result, Signal};

use super::Stream;
use super::capture::{Command, Origin, Step};
use crate::memory::{Slice, View};
use crate::order::Access;
use crate::submit::Submission;

/// How long a memory fault can go unnoticed while pages move.
const SLICE: Duration = Duration::from_millis(50);

impl Stream {
    /// Moves the pages of [managed](crate::Device::managed) elements to this stream's GPU, after
    /// earlier work and before later work. The host does not wait.
    ///
    /// It is ordered as a read of them. Results never depend on it, so if the driver declines, the
    /// pages stay where they are and the stream goes on.
    #[doc(alias = "hipMemPrefetchAsync")]
    pub fn prefetch<'a, T: Pod>(&self, elements: impl Into<Slice<'a, T>>) -> Result<()> {
        self.prefetch_view(&elements.into().view, self.device.agent())
    }

    /// Like [`prefetch`](Self::prefetch), to the host's memory.
    pub fn prefetch_to_host<'a, T: Pod>(&self, elements: impl Into<Slice<'a, T>>) -> Result<()> {
        self.prefetch_view(&elements.into().view, self.device.cpu())
    }

    /// ROCr moves the pages on a thread of the host in any case. As a callback it holds up no
    /// hardware queue meanwhile.
    fn prefetch_view(&self, view: &View<'_>, to: &Agent) -> Result<()> {
        let Some(used) = view.used(Access::Read) else {
            return self.device.context().check();
        };
        let memory = view.managed_memory("prefetch a buffer")?.clone();
        let (bytes, to) = (view.range.clone(), to.clone());
        let command = Command::Callback(Arc::new(move || {
            if let Err(error) = move_pages(&memory, bytes.clone(), &to) {
                tracing::warn!(%error, "managed memory stays where it is");
            }
        }));
        if self.is_capturing() {
            let views = [(view.clone(), Access::Read)];
            return self.capture_step(Step::new(command, &views, Origin::Other));
        }
        // SAFETY: it runs no device code, and owns its memory.
        unsafe { (self.submitter).submit(&[used], Submission::new(command.into_work())) }.map(drop)
    }
}

/// Has ROCr move the pages, and waits for that.
fn move_pages(memory: &Arc<ManagedMemory>, bytes: Range<usize>, to: &Agent) -> Result<()> {
    let runtime = to.runtime();
    // ROCr's event thread still uses the signal after it has changed the value. The same thread
    // calls handlers, so only a handler proves that the signal may be destroyed.
    let (moved, (notify, notified)) = (Signal::new(runtime, 1)?, mpsc::channel());
    moved.when_below(1, move || _ = notify.send(()))?;
    // SAFETY: the memory and the signal live until that handler has run, or for ever.
    unsafe { memory.prefetch(bytes, to, &[], &moved) }?;
    while notified.recv_timeout(SLICE).is_err() {
        if let Err(fault) = runtime.check() {
            runtime.keep((memory.clone(), moved), "ROCr may still prefetch it");
            return Err(fault);
        }
    }
    Ok(())
}
