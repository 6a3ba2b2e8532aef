//! A dispatch from its launch to its last wave.

use std::sync::Arc;

use hsa_sim_isa::{Descriptor, Dispatch, FaultKind, Launch, LaunchError};

use super::error::Stop;
use super::intake::Submitted;
use super::share::Contender;
use super::{DispatchPacket, QueueError, QueueErrorKind as Kind, Shared};
use crate::checks::{Clock, FenceTimes};
use crate::compute::{Failure, Grid, Stopped};
use crate::lane::Work;

pub(super) struct Running {
    pub packet: Submitted,
    pub grid: Arc<Grid>,
    /// The fences that had happened when it was launched.
    fences: FenceTimes,
    /// When its first wave ran, in ticks.
    pub start: Option<u64>,
    /// Held while it has a group that could start.
    pub contender: Option<Contender>,
    pub is_fully_started: bool,
}

/// Checks a dispatch as the packet processor does.
pub(super) fn prepare(
    queue: &Shared,
    submitted: &Submitted,
    packet: &DispatchPacket,
) -> Result<Launch, Stop> {
    let work = &submitted.work;
    if packet.dimensions == 0 {
        return Err(Stop::error(work, Kind::Dimensions, "it has no dimensions"));
    }
    if packet.object == 0 {
        return Err(Stop::error(
            work,
            Kind::NullCode,
            "its kernel object is null",
        ));
    }
    let (machine, mut bytes) = (&queue.machine, [0; Descriptor::SIZE]);
    if (machine
        .memory
        .read(queue.lane.gpu, packet.object, &mut bytes))
    .is_none()
    {
        let verb = "reads its descriptor,";
        return Err(machine.refuse(work, verb, packet.object, 64).into());
    }
    let dispatch = Dispatch {
        chip: machine.settings.chip,
        grid: packet.grid,
        group: packet.group,
        group_segment_size: packet.lds,
        private_segment_size: packet.scratch,
        kernel_object: packet.object,
        kernarg_address: packet.kernarg,
        packet_address: queue.ring.address_of(submitted.index),
        queue_address: queue.ring.descriptor_address,
        dispatch_id: submitted.index,
    };
    Launch::new(Descriptor::parse(&bytes), dispatch).map_err(|error| {
        let kind = match error {
            LaunchError::GroupSize(_) => Kind::GroupSize,
            LaunchError::Lds(_) | LaunchError::Scratch(_) => Kind::Lds,
            LaunchError::Registers { .. } => Kind::Registers,
        };
        Stop::error(work, kind, error)
    })
}

impl Running {
    pub fn new(queue: &Shared, packet: Submitted, launch: Launch, clock: Clock) -> Self {
        let share = queue.share.lock().clone();
        let contender = Contender::new(&queue.machine, queue.lane.gpu, share.priority);
        let copy = (packet.slot, queue.ring.address_of(packet.index));
        Self {
            grid: Grid::new(
                &queue.machine,
                packet.work.clone(),
                clock,
                launch,
                copy,
                share,
                packet.ticket.clone(),
            ),
            packet,
            fences: queue.machine.fences.times(),
            start: None,
            contender: Some(contender),
            is_fully_started: false,
        }
    }

    /// Takes note of how far its groups have been started.
    pub fn note_progress(&mut self) {
        self.is_fully_started = self.is_fully_started || self.grid.is_fully_started();
        if self.is_fully_started || !self.grid.can_start_a_group() {
            self.contender = None;
        }
    }

    /// If its waves have ended, checks what they did, and returns what is now known to be done.
    pub fn finish(&self, queue: &Shared) -> Result<Option<Clock>, Stop> {
        let Some(result) = self.grid.result() else {
            return Ok(None);
        };
        let (machine, work) = (&queue.machine, &self.packet.work);
        // First, since changed arguments explain whatever else went wrong.
        if let Some(arguments) = &self.packet.arguments {
            queue.lane.check(machine)?;
            arguments.check_unchanged(machine, work)?;
        }
        let footprint = result.map_err(|failure| match failure {
            Failure::Wave(stopped) => explain(queue, work, &stopped),
            Failure::Halted => Stop::Halted,
        })?;
        let (mut clock, hears_host) = (self.grid.clock.clone(), footprint.habits.hears_host);
        machine.commit(work, footprint, &clock, &self.fences)?;
        if hears_host {
            clock.join(&machine.signals.host_clock());
        }
        Ok(Some(clock))
    }
}

fn explain(queue: &Shared, work: &Arc<Work>, stopped: &Stopped) -> Stop {
    let (machine, fault) = (&queue.machine, &stopped.fault.kind);
    if let Some(violation) = stopped.violation(machine, work) {
        let _ = machine.raise(violation);
        return Stop::Halted;
    }
    let kind = match fault {
        FaultKind::Trap(_) => Kind::Trap,
        FaultKind::Illegal(_) | FaultKind::Unsupported(_) => Kind::IllegalInstruction,
        _ => Kind::Aperture,
    };
    let action = match fault {
        FaultKind::Unsupported(name @ ("ds_gws_init" | "ds_gws_barrier")) => {
            format!("stops: {name} needs the cooperative queue, and would hang on this one")
        }
        FaultKind::Trap(_) => format!("executes {fault}"),
        _ => format!("stops: {fault}"),
    };
    let report = stopped.report(machine, work, &action);
    let message = format!("{}\n{}", report.summary, report.details);
    Stop::Error(work.clone(), QueueError { kind, message })
}
