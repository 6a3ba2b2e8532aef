//! Streams with a priority, some compute units, or a hardware queue of their own.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hsa::{Priority, Result};

use super::Stream;
use crate::device::Device;
use crate::queue::{QueueClass, Share};

/// No GPU has so many compute units, and a list of them may have no end.
const MAX_UNITS: usize = 1 << 16;

/// The choices for a new [`Stream`].
///
/// Streams with the same choices share hardware queues with one another, as ordinary streams do, and
/// never with others. Those queues are released when the last such stream has been dropped. The
/// choices govern kernels, fills and small copies, but neither copy engines nor cooperative launches.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// use hsa_runtime::{Device, Priority};
///
/// let gpu = Device::open(0)?;
/// let urgent = gpu.stream_builder().priority(Priority::High).build()?;
/// let background = gpu.stream_builder().compute_units(0..16).build()?;
/// assert_eq!(urgent.download(&background.zeros::<u8>(2)?)?, [0, 0]);
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct StreamBuilder {
    device: Device,
    share: Share,
    has_own_queue: bool,
}

impl Device {
    /// Begins a stream that differs from what [`stream`](Self::stream) gives.
    pub fn stream_builder(&self) -> StreamBuilder {
        StreamBuilder {
            device: self.clone(),
            share: Share::default(),
            has_own_queue: false,
        }
    }
}

impl StreamBuilder {
    /// Says whose groups the GPU starts first when several streams have some ready.
    #[doc(alias = "hipStreamCreateWithPriority")]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.share.priority = priority;
        self
    }

    /// Confines its kernels to these compute units, numbered as for
    /// [`hsa::Queue::set_compute_units`].
    #[doc(alias = "hipExtStreamCreateWithCUMask")]
    pub fn compute_units(mut self, units: impl IntoIterator<Item = u32>) -> Self {
        let mut units = Vec::from_iter(units.into_iter().take(MAX_UNITS));
        units.sort_unstable();
        units.dedup();
        self.share.compute_units = Some(units);
        self
    }

    /// Gives it a hardware queue that no other stream uses, so that its work is never behind theirs,
    /// however many are busy. A GPU runs about 20 queues at once, and takes turns among more.
    pub fn own_queue(mut self) -> Self {
        self.has_own_queue = true;
        self
    }

    /// Makes the stream, and its first hardware queue.
    ///
    /// # Errors
    ///
    /// Fails for compute units that the GPU lacks, and if the driver refuses another queue.
    pub fn build(mut self) -> Result<Stream> {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        self.share.owner = (self.has_own_queue).then(|| OWNERS.fetch_add(1, Ordering::Relaxed));
        if self.share == Share::default() {
            return self.device.stream();
        }
        (self.device).stream_of(QueueClass::Special(Arc::new(self.share)))
    }
}

impl Stream {
    /// The priority that it was [built](StreamBuilder::priority) with.
    #[doc(alias = "hipStreamGetPriority")]
    pub fn priority(&self) -> Priority {
        match &self.submitter.class {
            QueueClass::Special(share) => share.priority,
            _ => Priority::Normal,
        }
    }
}

impl fmt::Debug for StreamBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamBuilder")
            .field("device", &self.device)
            .field("priority", &self.share.priority)
            .field("compute_units", &self.share.compute_units)
            .field("own_queue", &self.has_own_queue)
            .finish()
    }
}
