//! Takes note of packets when the doorbell rings, so that what changes afterwards can be caught.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use super::Shared;
use super::packet::{Body, Slot};
use crate::checks::{Arguments, Claims, Clock};
use crate::lane::{Task, Work};
use crate::{Check, Halted, Ticket, Violation};

/// How long a producer may take to publish a slot that a doorbell has already passed.
const PATIENCE: Duration = Duration::from_secs(5);

/// A packet as it was published.
pub(super) struct Submitted {
    pub index: u64,
    pub slot: Slot,
    pub work: Arc<Work>,
    /// What the host knew then.
    pub host: Arc<Clock>,
    /// It does nothing before this.
    pub due: Instant,
    pub arguments: Option<Arguments>,
    /// What the program's runtime said of a dispatch.
    pub ticket: Option<Arc<Ticket>>,
    pub claims: Claims,
}

pub(super) struct Intake {
    pub packets: VecDeque<Submitted>,
    /// The first index not yet noted.
    next: u64,
    /// The packet processor looks at the indices below this.
    limit: u64,
    highest_doorbell: Option<u64>,
    hole_since: Option<Instant>,
    random: fastrand::Rng,
}

impl Intake {
    pub fn new(next: u64, seed: u64) -> Self {
        Self {
            packets: VecDeque::new(),
            next,
            limit: next,
            highest_doorbell: None,
            hole_since: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn ring(&mut self, queue: &Shared, value: u64) -> Result<(), Halted> {
        queue.lane.check(&queue.machine)?;
        let descriptor = queue.ring.descriptor();
        let written = descriptor.write_index.load(Acquire);
        let read = descriptor.read_index.load(Acquire);
        let exact = queue.machine.settings.sees_host;
        let mistake = match self.highest_doorbell {
            _ if value >= written => Some(format!(
                "but the write index is {written}: ring with the last packet's own index"
            )),
            _ if value.saturating_sub(read) >= queue.ring.size => Some(format!(
                "but the read index is {read}, and the ring of {} packets is overrun",
                queue.ring.size
            )),
            // AMD's own runtime rings out of order, so this is only asked of other programs.
            Some(highest) if exact && value < highest => Some(format!("after {highest}")),
            _ => None,
        };
        if let Some(mistake) = mistake {
            queue.breach(value, format_args!("was rung with {value}, {mistake}"))?;
        }
        self.highest_doorbell = self.highest_doorbell.max(Some(value));
        let limit = match exact {
            true => written.min(value.saturating_add(1)),
            false => written,
        };
        self.limit = self.limit.max(limit);
        self.take_published(queue)
    }

    /// Whether a slot that is not yet published holds up others, and so must be polled.
    pub fn is_behind(&self) -> bool {
        self.next < self.limit
    }

    pub fn take_published(&mut self, queue: &Shared) -> Result<(), Halted> {
        let free_until = queue.ring.descriptor().read_index.load(Acquire) + queue.ring.size;
        while self.next < self.limit.min(free_until) {
            let Some(slot) = queue.ring.peek(self.next) else {
                return self.check_hole(queue);
            };
            self.hole_since = None;
            let packet = self.note(queue, slot)?;
            self.packets.push_back(packet);
            self.next += 1;
        }
        Ok(())
    }

    fn check_hole(&mut self, queue: &Shared) -> Result<(), Halted> {
        let index = self.next;
        if self.highest_doorbell < Some(index)
            || self.hole_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE
        {
            return Ok(());
        }
        queue.breach(
            index,
            format_args!("is stalled: packet {index} was reserved and rung, but never published"),
        )
    }

    fn note(&mut self, queue: &Shared, slot: Slot) -> Result<Submitted, Halted> {
        let (machine, gpu, index) = (&queue.machine, queue.lane.gpu, self.next);
        let body = slot.body();
        let task = match body {
            Body::Dispatch(packet) => Task::Kernel {
                index,
                object: packet.object,
                kernel: machine.images.kernel(&machine.memory, gpu, packet.object),
            },
            Body::Barrier(_) => Task::Packet(index),
            _ => Task::Command("a packet"),
        };
        let work = Work::new(machine, &queue.lane, task);
        let mut claims = Claims::new(machine, &work);
        let (mut arguments, mut ticket) = (None, None);
        claims.completion(slot.completion())?;
        match body {
            Body::Barrier(barrier) => barrier.signals().for_each(|it| claims.dependency(it)),
            Body::Dispatch(packet) if machine.settings.tracks() => {
                claims.block(packet.object);
                ticket = Some(machine.dispatch_ticket(packet.kernarg));
                if let Task::Kernel {
                    kernel: Some(kernel),
                    ..
                } = &work.task
                {
                    arguments = Arguments::read(machine, gpu, packet.kernarg, kernel);
                    machine.check_launch(&work, &packet, kernel, arguments.as_ref())?;
                    if let Some(arguments) = arguments.as_ref().filter(|_| kernel.kernarg_size > 0)
                    {
                        claims.block(packet.kernarg);
                        arguments.claim_buffers(kernel, &mut claims);
                    }
                }
            }
            _ => {}
        }
        Ok(Submitted {
            index,
            slot,
            work,
            host: machine.signals.host_clock(),
            due: Instant::now() + machine.delay(&mut self.random),
            arguments,
            ticket,
            claims,
        })
    }
}

impl Shared {
    /// Reports a breach of the ring's protocol at a packet's index.
    pub(super) fn breach(&self, index: u64, what: std::fmt::Arguments<'_>) -> Result<(), Halted> {
        let (name, gpu) = (&self.lane.name, self.lane.gpu);
        let message = format!("{name} on GPU {gpu} {what}");
        let address = self.ring.address_of(index);
        (self.machine).raise(Violation::new(Check::Packet, gpu, address, message))
    }
}
