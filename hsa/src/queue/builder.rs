//! Making a queue.

use std::fmt;
use std::sync::Arc;

use super::creation;
use super::failure::{Listener, Watch};
use super::parked::Shape;
use crate::{Agent, Error, ErrorKind, Priority, Queue, Result};

/// The choices for a new [`Queue`].
#[must_use]
pub struct QueueBuilder {
    gpu: Agent,
    size: u32,
    profiling: bool,
    priority: Priority,
    compute_units: Option<Vec<u32>>,
    listener: Option<Listener>,
}

impl QueueBuilder {
    pub(super) fn new(gpu: &Agent) -> Self {
        Self {
            gpu: gpu.clone(),
            size: 1024,
            profiling: false,
            priority: Priority::Normal,
            compute_units: None,
            listener: None,
        }
    }

    /// Sets the packets in the ring, 1024 by default. It is rounded up to a power of two and
    /// clamped to what the GPU allows.
    pub fn size(self, size: u32) -> Self {
        Self { size, ..self }
    }

    /// Has packets record their [times](crate::Signal::dispatch_time).
    #[doc(alias = "hsa_amd_profiling_set_profiler_enabled")]
    pub fn profiling(self, profiling: bool) -> Self {
        Self { profiling, ..self }
    }

    /// Sets its [priority](Queue::set_priority).
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Confines it to [some compute units](Queue::set_compute_units).
    pub fn compute_units(self, units: impl IntoIterator<Item = u32>) -> Self {
        // No GPU has so many, and the list may have no end.
        let compute_units = Some(units.into_iter().take(1 << 16).collect());
        Self {
            compute_units,
            ..self
        }
    }

    /// Calls `listener` on a thread of its own once [`Queue::error`] has an error to give.
    pub fn on_error(self, listener: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Self {
            listener: Some(Arc::new(listener)),
            ..self
        }
    }

    /// Creates the queue, or reuses a dropped one of the same size.
    #[doc(alias = "hsa_queue_create")]
    pub fn build(self) -> Result<Queue> {
        let Self {
            gpu,
            size,
            profiling,
            priority,
            compute_units,
            listener,
        } = self;
        gpu.runtime().check()?;
        if !gpu.is_gpu() {
            let reason = "only a GPU has queues";
            return Err(Error::new(ErrorKind::InvalidArgument, "create a queue", reason).on(&gpu));
        }
        // Both limits are powers of two.
        let size = size
            .max(gpu.min_queue_size()?)
            .min(gpu.max_queue_size()?)
            .next_power_of_two();
        let shape = Shape {
            gpu: gpu.raw(),
            size,
            profiling,
        };
        let queue = match gpu.runtime().parked().take(shape) {
            Some((hardware, watch)) => Queue::assemble(&gpu, hardware, watch, Some(shape)),
            None => create(&gpu, shape)?,
        };
        queue.reset_share()?;
        if priority != Priority::Normal {
            queue.set_priority(priority)?;
        }
        if let Some(units) = compute_units {
            queue.set_compute_units(units)?;
        }
        queue.watch.set_listener(listener);
        Ok(queue)
    }
}

fn create(gpu: &Agent, shape: Shape) -> Result<Queue> {
    // If profiling cannot be switched on, the queue is released as what it is: a plain one.
    let plain = Shape {
        profiling: false,
        ..shape
    };
    let watch = Watch::new(gpu);
    let hardware = creation::create(gpu, shape.size, hsa_sys::HSA_QUEUE_TYPE_MULTI, &watch)?;
    let mut queue = Queue::assemble(gpu, hardware, watch, Some(plain));
    if shape.profiling {
        let failed = |failure: crate::ffi::Failure| failure.during("profile a queue").on(gpu);
        hardware.enable_profiling().map_err(failed)?;
        queue.shape = Some(shape);
    }
    Ok(queue)
}

impl fmt::Debug for QueueBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder")
            .field("gpu", &self.gpu)
            .field("size", &self.size)
            .field("profiling", &self.profiling)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}
