//! An AQL queue: the simulated packet processor, joined to its doorbell and to ROCr's error word.

use std::sync::Arc;

use hsa_sim_gpu::abi::AmdQueue;
use hsa_sim_gpu::{Engine, Machine, Queue, QueueError, QueueSpec};

use super::doorbell::Doorbell;
use crate::abi::{CreateQueue, EINVAL, ENOMEM, Result};
use crate::events::Events;

const PACKET_BYTES: u32 = 64;
/// Where the save area's header has the error word's address, followed by the error event.
const ERROR_FIELDS_OFFSET: u64 = 24;

pub struct AqlQueue {
    pub queue: Queue,
    doorbell: Doorbell,
}

impl AqlQueue {
    pub fn new(
        machine: &Arc<Machine>,
        events: &Arc<Events>,
        gpu: usize,
        args: &CreateQueue,
        doorbell: Doorbell,
    ) -> Result<Self> {
        let errors = ErrorReporter {
            machine: machine.clone(),
            events: events.clone(),
            gpu,
            id: args.queue_id.into(),
            save_area: args.save_area,
        };
        let spec = QueueSpec {
            gpu,
            id: args.queue_id.into(),
            descriptor: args.read_pointer.wrapping_sub(AmdQueue::READ_INDEX_OFFSET),
            ring: args.ring,
            packets: args.ring_bytes / PACKET_BYTES,
            on_error: Box::new(move |error| {
                crate::log(error);
                errors.raise_exception(error).is_some()
            }),
        };
        let queue = Queue::new(machine, spec).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => EINVAL,
            _ => ENOMEM,
        })?;
        queue.set_priority(args.priority);
        Ok(Self { queue, doorbell })
    }

    /// Passes a rung doorbell on, and tells whether anything happened.
    pub fn poll(&self) -> bool {
        let rung = self.doorbell.take().map(|value| self.queue.ring(value));
        self.queue.poll() || rung.is_some()
    }
}

struct ErrorReporter {
    machine: Arc<Machine>,
    events: Arc<Events>,
    gpu: usize,
    id: u64,
    save_area: u64,
}

impl ErrorReporter {
    /// `None` if ROCr gave no error word, and so expects a legacy code instead.
    fn raise_exception(&self, error: &QueueError) -> Option<()> {
        let mut fields = [0u64; 2];
        let header = self.save_area.wrapping_add(ERROR_FIELDS_OFFSET);
        (self.machine.memory()).read(self.gpu, header, bytemuck::bytes_of_mut(&mut fields))?;
        let (word, event) = (Some(fields[0]).filter(|&word| word != 0)?, fields[1] as u32);
        // A queue fails once, so adding the bit is the same as setting it.
        let bit = 1 << (error.kind.exception() - 1);
        Engine::new(&self.machine, self.gpu, self.id)
            .add64(word, bit)
            .ok()?;
        self.events.set(event).ok()
    }
}
