//! Queues: their creation in steps that can each fail, their indices, and their end.

pub mod events;
pub mod scratch;
pub mod share;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::*;

use hsa_sim_gpu::abi::AmdQueue;
use hsa_sim_gpu::{Check, Chip, GpuSet, QueueSpec, WAVES_PER_UNIT};
use hsa_sys::*;
use parking_lot::{Condvar, Mutex};

use crate::environment::Release;
use crate::ledger::{Entry, Resource};
use crate::memory::Region;
use crate::queue::{Callback, QUEUE_SIZES, Queue};
use crate::runtime::{Runtime, call, current};
use crate::signal::in_callback;
use crate::status::{Failure, Result, put, require};

/// Queues that a GPU runs at once. More take turns of a millisecond, idle ones included.
const HARDWARE_QUEUES: usize = 24;
/// Queues that the driver allows (`pqm_create_queue`), less the one that ROCr makes for itself.
const MOST_QUEUES: usize = 126;
const PACKET_BYTES: u64 = 64;

impl Runtime {
    pub fn queue(&self, queue: *const hsa_queue_t) -> Result<Arc<Queue>> {
        require(!queue.is_null(), HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let found = self.queues.live.read().get(&(queue as u64)).cloned();
        let stale = || format!("{queue:p} is not a live queue");
        found.ok_or_else(|| self.crash(HSA_STATUS_ERROR_INVALID_QUEUE, stale()))
    }

    /// VRAM has run out. ROCr from 6.1 then walks a list from which it never removes a queue.
    pub fn check_queue_list(&self, gpu: usize) -> Result {
        let stale = self.queues.one_was_destroyed[gpu].load(Relaxed);
        if stale && self.environment.release >= Release::V6_3 {
            let what = format!(
                "GPU {gpu} ran out of memory after one of its queues was destroyed, which is a use \
                 after free in ROCr 6.1 and later"
            );
            return Err(self.crash(HSA_STATUS_ERROR_OUT_OF_RESOURCES, what));
        }
        Ok(())
    }

    fn check_queue_count(&self, gpu: usize) -> Result {
        let live = self.queues.live.read();
        let active = |queue: &&Arc<Queue>| queue.gpu == gpu && queue.active.lock().is_some();
        let count = live.values().filter(active).count();
        if count >= HARDWARE_QUEUES {
            let what = format!(
                "GPU {gpu} has {count} queues already, and more would take turns of a millisecond"
            );
            self.object(Check::Usage, HSA_STATUS_ERROR_OUT_OF_RESOURCES, what)?;
        }
        require(count < MOST_QUEUES, HSA_STATUS_ERROR_OUT_OF_RESOURCES)
    }

    /// Each step's guard exists only once the step has succeeded, and undoes it if a later fails.
    fn new_queue(&self, gpu: usize, size: u32, callback: Option<(Callback, usize)>) -> Result<u64> {
        let memory = |resource, name, len| -> Result<(Region, Entry)> {
            let entry = Entry::new(resource, len)?;
            let gpus = GpuSet::NONE.with(gpu);
            Ok((self.memory.host_region(name, len, true, gpus)?, entry))
        };
        let len = size_of::<AmdQueue>() as u64;
        let descriptor = memory(Resource::QueueDescriptor, "queue descriptor", len)?;
        let ring = memory(Resource::QueueRing, "ring", u64::from(size) * PACKET_BYTES)?;
        for packet in (ring.0.address()..ring.0.block.end()).step_by(PACKET_BYTES as usize) {
            // SAFETY: the ring is aligned host memory, not yet shared.
            unsafe { (packet as *mut u32).write(HSA_PACKET_TYPE_INVALID) };
        }
        let active = Entry::new(Resource::HardwareQueue, 1)?;
        let id = self.queues.next_id.fetch_add(1, Relaxed);
        let error = Arc::new(Mutex::new(None));
        let noted = error.clone();
        let spec = QueueSpec {
            gpu,
            id,
            descriptor: descriptor.0.address(),
            ring: ring.0.address(),
            packets: size,
            on_error: Box::new(move |error| {
                *noted.lock() = Some(error.clone());
                false
            }),
        };
        let hardware = hsa_sim_gpu::Queue::new(&self.machine, spec)
            .map_err(|error| Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, error))?;
        let doorbell = self.new_signal(0, true)?;
        let inactive =
            (self.new_signal(0, false)).inspect_err(|_| self.signals.forget(&doorbell))?;
        // The program can reach it through the queue, but did not create it.
        self.signals.leave_out_of_ledger(&inactive);
        let queue = Arc::new(Queue {
            gpu,
            hardware: Arc::new(hardware),
            active: Mutex::new(Some(active)),
            scratch: Mutex::new(None),
            descriptor,
            ring,
            doorbell,
            inactive,
            callback,
            error,
            closing: AtomicBool::new(false),
            watched: Arc::new((Mutex::new(true), Condvar::new())),
        });
        (queue.doorbell.doorbell).get_or_init(|| Arc::downgrade(&queue.hardware));
        describe(&queue, self.environment.settings.chip, id, size);
        (self.watch_queue(&queue)).inspect_err(|_| {
            self.signals.forget(&queue.doorbell);
            self.signals.forget(&queue.inactive);
        })?;
        let address = queue.descriptor.0.address();
        self.queues.live.write().insert(address, queue);
        Ok(address)
    }
}

fn describe(queue: &Queue, chip: Chip, id: u64, size: u32) {
    let shared = queue.shared();
    shared.kind.store(HSA_QUEUE_TYPE_MULTI, Relaxed);
    shared
        .features
        .store(HSA_QUEUE_FEATURE_KERNEL_DISPATCH, Relaxed);
    shared.ring.store(queue.ring.0.address(), Relaxed);
    shared.doorbell.store(queue.doorbell.handle, Relaxed);
    shared.size.store(size, Relaxed);
    shared.id.store(id, Relaxed);
    shared
        .group_aperture
        .store((hsa_sim_gpu::LDS_APERTURE >> 32) as u32, Relaxed);
    shared
        .private_aperture
        .store((hsa_sim_gpu::SCRATCH_APERTURE >> 32) as u32, Relaxed);
    shared.max_unit_id.store(chip.compute_units() - 1, Relaxed);
    shared.max_wave_id.store(WAVES_PER_UNIT - 1, Relaxed);
    shared.inactive_signal.store(queue.inactive.handle, Relaxed);
    let doorbell = queue.doorbell.shared();
    doorbell.kind.store(-1, Relaxed);
    doorbell.queue.store(queue.descriptor.0.address(), Relaxed);
}

#[allow(clippy::too_many_arguments)]
pub unsafe extern "C" fn hsa_queue_create(
    agent: hsa_agent_t,
    size: u32,
    kind: hsa_queue_type32_t,
    callback: Option<Callback>,
    data: *mut c_void,
    private_segment_size: u32,
    _group_segment_size: u32,
    out: *mut *mut hsa_queue_t,
) -> hsa_status_t {
    call(|runtime| {
        let valid = !out.is_null() && size.is_power_of_two() && kind <= HSA_QUEUE_TYPE_COOPERATIVE;
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let gpu = runtime.node.agent(agent)?.gpu();
        let gpu = gpu.ok_or(HSA_STATUS_ERROR_INVALID_QUEUE_CREATION)?;
        if kind == HSA_QUEUE_TYPE_COOPERATIVE {
            let queue = runtime.open_cooperative_queue(gpu)?;
            // SAFETY: the caller passes a place for a pointer.
            return unsafe { put(out, queue as *mut hsa_queue_t) };
        }
        require(
            size <= *QUEUE_SIZES.end(),
            HSA_STATUS_ERROR_OUT_OF_RESOURCES,
        )?;
        require(
            size >= *QUEUE_SIZES.start(),
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        if !matches!(private_segment_size, 0 | u32::MAX) {
            let what = "scratch was asked for at a queue's creation, on which ROCr 6.2 and later \
                        fail or crash: pass UINT32_MAX";
            return Err(runtime.crash(HSA_STATUS_ERROR_OUT_OF_RESOURCES, what));
        }
        let creating = &runtime.queues.creating[gpu];
        if creating.is_locked() {
            let what = "two threads create queues on one GPU at once, which ROCr does not lock";
            runtime.object(Check::Usage, HSA_STATUS_ERROR, what)?;
        }
        let _alone = creating.lock();
        runtime.check_queue_count(gpu)?;
        let queue = runtime.new_queue(gpu, size, callback.map(|it| (it, data as usize)))?;
        // SAFETY: the caller passes a place for a pointer.
        unsafe { put(out, queue as *mut hsa_queue_t) }
    })
}

pub extern "C" fn hsa_queue_destroy(handle: *mut hsa_queue_t) -> hsa_status_t {
    call(|runtime| {
        let queue = runtime.queue(handle)?;
        if queue.hardware.is_cooperative() && !runtime.close_cooperative_queue(queue.gpu) {
            return Ok(());
        }
        if in_callback() {
            let what = "hsa_queue_destroy in a callback waits for its own thread for ever";
            return Err(runtime.crash(HSA_STATUS_ERROR, what));
        }
        if runtime.machine.is_frozen(queue.gpu) {
            let what = "hsa_queue_destroy may never return after a memory fault";
            return Err(runtime.crash(HSA_STATUS_ERROR, what));
        }
        runtime.queues.live.write().remove(&(handle as u64));
        runtime.queues.one_was_destroyed[queue.gpu].store(true, Relaxed);
        runtime.signals.forget(&queue.doorbell);
        queue.inactivate();
        queue.end_watch();
        runtime.signals.forget(&queue.inactive);
        Ok(())
    })
}

pub extern "C" fn hsa_queue_inactivate(queue: *mut hsa_queue_t) -> hsa_status_t {
    call(|runtime| runtime.queue(queue).map(|queue| queue.inactivate()))
}

/// The body of a function that returns an index, and so has no status to fail with.
fn index(queue: *const hsa_queue_t, body: impl FnOnce(&AmdQueue) -> u64) -> u64 {
    let Some(runtime) = current() else { return 0 };
    let found = runtime.queues.live.read().get(&(queue as u64)).cloned();
    match found {
        Some(queue) => body(queue.shared()),
        None => {
            let _ = runtime.fault(Check::Crash, format_args!("{queue:p} is not a live queue"));
            0
        }
    }
}

pub extern "C" fn hsa_queue_load_read_index_scacquire(queue: *const hsa_queue_t) -> u64 {
    index(queue, |it| it.read_index.load(Acquire))
}

pub extern "C" fn hsa_queue_load_write_index_relaxed(queue: *const hsa_queue_t) -> u64 {
    index(queue, |it| it.write_index.load(Relaxed))
}

pub extern "C" fn hsa_queue_cas_write_index_relaxed(
    queue: *const hsa_queue_t,
    expected: u64,
    value: u64,
) -> u64 {
    index(queue, |it| {
        let exchange = it
            .write_index
            .compare_exchange(expected, value, Relaxed, Relaxed);
        exchange.unwrap_or_else(|seen| seen)
    })
}
