//! Asynchronous copies, and the engine that ROCr would give each to.

pub mod host;
pub mod linear;
pub mod rect;

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hsa_sim_gpu::{Copy, CopyQueue, Rect};
use hsa_sys::*;
use smallvec::SmallVec;

use crate::runtime::Runtime;
use crate::signal::Signal;
use crate::status::{Failure, Result, require};

/// Engines are numbered by their bit in `hsa_amd_sdma_engine_id_t`.
const TO_DEVICE: u32 = 0;
const TO_HOST: u32 = 1;
const XGMI: std::ops::Range<u32> = 2..5;
/// Not engines, but the two queues of ROCr's copy kernels (`GpuAgent::InitDma`). Loading code uses
/// the first too. The second takes copies from the host when SDMA is off.
const KERNEL: u32 = 5;
const UPLOAD_KERNEL: u32 = 6;
/// Packets in each of those queues, and bytes in an engine's ring.
const KERNEL_QUEUE_PACKETS: u64 = 64;
const SDMA_RING_BYTES: u64 = 1 << 20;
const MOST_DEPENDENCIES: u32 = 5;

/// The signals of a copy.
struct Order {
    dependencies: SmallVec<[Arc<Signal>; 5]>,
    completion: Arc<Signal>,
}

impl Runtime {
    /// # Safety
    ///
    /// `dependencies` is null, or points to `count` signals.
    unsafe fn order(
        &self,
        count: u32,
        dependencies: *const hsa_signal_t,
        completion: hsa_signal_t,
    ) -> Result<Order> {
        let consistent = dependencies.is_null() == (count == 0);
        require(consistent, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        if count > MOST_DEPENDENCIES {
            let what = format!("a copy has {count} dependencies, but ROCr 7.0 has room for 5");
            return Err(self.crash(HSA_STATUS_ERROR_INVALID_ARGUMENT, what));
        }
        // SAFETY: the caller vouches for that many.
        let dependency = |index| self.signal(unsafe { *dependencies.add(index) });
        Ok(Order {
            dependencies: (0..count as usize).map(dependency).collect::<Result<_>>()?,
            completion: self.signal(completion)?,
        })
    }

    /// Whether a copy is timed, which is decided when it is submitted.
    fn times(&self, order: &Order) -> bool {
        let timed = self.times_copies.load(SeqCst);
        order.completion.timed_a_copy.fetch_or(timed, SeqCst);
        timed
    }

    fn submit_copy(&self, gpu: usize, engine: u32, rect: Rect, order: &Order) -> Result {
        let engine = match engine {
            _ if self.environment.sdma => engine,
            TO_DEVICE => UPLOAD_KERNEL,
            _ => KERNEL,
        };
        let (dependencies, timed) = (order.dependencies.len() as u64, self.times(order));
        let (capacity, size) = match engine {
            // A barrier packet for each five dependencies, and the dispatch.
            KERNEL | UPLOAD_KERNEL => (KERNEL_QUEUE_PACKETS, dependencies.div_ceil(5) + 1),
            _ => (SDMA_RING_BYTES, sdma_bytes(&rect, dependencies, timed)),
        };
        let queue = match self.engines.0.lock().entry((gpu, engine)) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let queue = CopyQueue::new(&self.machine, gpu, engine.into(), capacity)
                    .map_err(|error| Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, error))?;
                entry.insert(Arc::new(queue)).clone()
            }
        };
        let handles = order.dependencies.iter().map(|signal| signal.handle);
        let copy = Copy {
            rect,
            dependencies: &handles.collect::<SmallVec<[u64; 5]>>(),
            completion: order.completion.handle,
            timed,
            size,
        };
        queue.submit(&copy).map_err(|_| self.halted())
    }

    /// ROCr uploads code and invalidates the instruction caches through its queue of copy kernels,
    /// and waits for that (`RegionMemory::Freeze`).
    pub fn wait_to_load_code(&self, gpu: usize) -> Result {
        let queue = self.engines.0.lock().get(&(gpu, KERNEL)).cloned();
        let drained = queue.map_or(Ok(()), |queue| queue.drain("loading a code object"));
        drained.map_err(|_| self.halted())
    }
}

/// The bytes of the commands that ROCr writes for a copy (`BlitSdma::SubmitCommand`).
fn sdma_bytes(rect: &Rect, dependencies: u64, timed: bool) -> u64 {
    const POLL: u64 = 24;
    const LINEAR_COPY: u64 = 28;
    const BOX_COPY: u64 = 52;
    const TIMESTAMP: u64 = 12;
    /// The signal's decrement, the store to its mailbox, and the interrupt.
    const COMPLETION: u64 = 32 + 16 + 8;
    let copy = match rect.rows * rect.slices {
        1 => LINEAR_COPY * rect.width.div_ceil(1 << 30),
        _ => BOX_COPY,
    };
    2 * POLL * dependencies + copy + 2 * TIMESTAMP * u64::from(timed) + COMPLETION
}
