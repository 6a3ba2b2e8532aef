//! The packet processor: launches packets in order, and finishes them late and in any legal order.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use smallvec::smallvec;

use super::error::Stop;
use super::intake::Submitted;
use super::packet::{Barrier, Body};
use super::running::{self, Running};
use super::share::Contender;
use super::{QueueError, QueueErrorKind, Shared};
use crate::abi::AmdQueue;
use crate::checks::{Clock, Scope};
use crate::compute::{Slice, Worker};
use crate::lane::{Blocked, Wait, Work};
use crate::{Halted, ticks};

/// Dispatches without the barrier bit that overlap at most.
const MOST_RUNNING: usize = 64;
/// The sleep of a queue whose waves all sleep, and between looks at an unpublished slot.
const NAP: Duration = Duration::from_micros(100);

struct Processor<'a> {
    queue: &'a Shared,
    /// The next packet to launch.
    head: Option<Submitted>,
    blocked: Option<Blocked>,
    /// In the order of their packets.
    running: Vec<Running>,
    /// The index after the last packet launched.
    launched_until: u64,
    /// Known to every packet that launches from now on.
    launched: Clock,
    /// Known to those that also have the barrier bit.
    completed: Clock,
    worker: Worker,
    random: fastrand::Rng,
    /// How long the thread may sleep after this round. `None` is until it is woken.
    sleep: Option<Duration>,
}

pub(super) fn run(queue: &Shared) {
    queue.lane.thread.get_or_init(std::thread::current);
    let mut processor = Processor {
        queue,
        head: None,
        blocked: None,
        running: Vec::new(),
        launched_until: queue.ring.descriptor().read_index.load(Acquire),
        launched: Clock::default(),
        completed: Clock::default(),
        worker: Worker::default(),
        random: fastrand::Rng::with_seed(queue.machine.settings.seed),
        sleep: None,
    };
    let stop = loop {
        if let Err(stop) = processor.round() {
            break stop;
        }
        match processor.sleep.take() {
            Some(Duration::ZERO) => {}
            Some(time) => std::thread::park_timeout(time),
            None => std::thread::park(),
        }
    };
    queue.lane.stop();
    processor.running.iter().for_each(|it| it.grid.cancel());
    drop(processor);
    queue.intake.lock().packets.clear();
    queue.machine.close_lane(&queue.lane);
    if let Stop::Error(work, error) = stop {
        queue.report(&work, &error);
    }
}

impl Shared {
    pub(super) fn report(&self, work: &Work, error: &QueueError) {
        if !(self.on_error)(error) {
            let _ = self
                .ring
                .post(&self.machine, work, error.kind.legacy_code());
        }
    }
}

impl Processor<'_> {
    fn round(&mut self) -> Result<(), Stop> {
        self.queue.lane.check(&self.queue.machine)?;
        if self.queue.suspended.load(Acquire) {
            self.running.iter_mut().for_each(|it| it.contender = None);
            return Ok(());
        }
        // Launching all that can be comes first: it is what lets packets overtake each other.
        while self.launch_next()? {
            self.queue.lane.check(&self.queue.machine)?;
        }
        self.execute()
    }

    fn wake_within(&mut self, time: Duration) {
        self.sleep = Some(self.sleep.map_or(time, |sleep| sleep.min(time)));
    }

    /// Whether a packet may take effect yet.
    fn is_due(&mut self, due: Instant) -> bool {
        let left = due.saturating_duration_since(Instant::now());
        if !left.is_zero() {
            self.wake_within(left);
        }
        left.is_zero() && !self.queue.machine.is_held()
    }

    fn next_packet(&mut self) -> Result<Option<Submitted>, Stop> {
        if let Some(packet) = self.head.take() {
            return Ok(Some(packet));
        }
        let mut intake = self.queue.intake.lock();
        if intake.packets.is_empty() {
            intake.take_published(self.queue)?;
        }
        if intake.packets.is_empty() && intake.is_behind() {
            self.wake_within(NAP);
        }
        Ok(intake.packets.pop_front())
    }

    fn launch_next(&mut self) -> Result<bool, Stop> {
        let Some(packet) = self.next_packet()? else {
            return Ok(false);
        };
        let (queue, slot, work) = (self.queue, packet.slot, &packet.work);
        let (machine, gpu) = (&queue.machine, queue.lane.gpu);
        let body = slot.body();
        let room = if slot.has_barrier_bit() {
            1
        } else {
            MOST_RUNNING
        };
        if self.running.len() >= room {
            self.head = Some(packet);
            return Ok(false);
        }
        self.check_unchanged(&packet)?;
        let mut launch = None;
        let ready = match &body {
            Body::Dispatch(dispatch) => {
                // A bad packet is refused before any scratch is asked for on its behalf.
                launch = Some(running::prepare(queue, &packet, dispatch)?);
                self.has_scratch(work, dispatch.scratch)?
            }
            Body::Barrier(barrier) => self.is_due(packet.due) && self.passes(work, barrier)?,
            Body::Commands { address, words } => {
                let len = u64::from(*words) * 4;
                let pin = machine.memory.pin(gpu, *address);
                if pin.and_then(|pin| pin.bytes(*address, len)).is_none() {
                    return Err(machine.refuse(work, "reads", *address, len).into());
                }
                machine.images.invalidate();
                machine.fences.release(machine, gpu, Scope::System);
                machine.fences.acquire(machine, gpu, Scope::System);
                true
            }
            Body::UnknownVendor | Body::Unknown => {
                let kind = match body {
                    Body::Unknown => QueueErrorKind::PacketFormat,
                    _ => QueueErrorKind::VendorPacket,
                };
                let why = format!("no packet has the header {:#x}", slot.0[0]);
                return Err(Stop::error(work, kind, why));
            }
        };
        if !ready {
            self.head = Some(packet);
            return Ok(false);
        }

        self.launched.join(&packet.host);
        if slot.has_barrier_bit() {
            self.launched.join(&self.completed);
        }
        machine.fences.acquire(machine, gpu, slot.acquire());
        queue.ring.consume(machine, packet.index, &slot);
        self.launched_until = packet.index + 1;
        let clock = self.launched.clone();
        match launch {
            Some(launch) => {
                self.running
                    .push(Running::new(queue, packet, launch, clock));
                self.advance_read_index();
            }
            None => {
                self.advance_read_index();
                self.complete(packet, clock, None)?;
            }
        }
        Ok(true)
    }

    /// The read index passes a dispatch as it is launched. Hardware starts all its groups before
    /// it takes the next packet, so the index goes no further until they have started, although
    /// later packets are already at work here.
    fn advance_read_index(&self) {
        let starting = self.running.iter().find(|it| !it.is_fully_started);
        let index = starting.map_or(self.launched_until, |it| it.packet.index + 1);
        self.queue.ring.set_read_index(index);
    }

    fn check_unchanged(&self, packet: &Submitted) -> Result<(), Halted> {
        let (queue, work) = (self.queue, &packet.work);
        if !queue.machine.settings.tracks() || queue.ring.peek(packet.index) == Some(packet.slot) {
            return Ok(());
        }
        let what = format!(
            "had the slot of {work} changed after it was published: write the header last, and \
             wait for room in the ring"
        );
        queue.breach(packet.index, format_args!("{what}"))
    }

    /// Whether `ready` holds. If not, the queue sleeps until one of the signals changes.
    fn wait(
        &mut self,
        wait: impl FnOnce() -> Wait,
        ready: impl Fn() -> Result<bool, Halted>,
    ) -> Result<bool, Halted> {
        if ready()? {
            self.blocked = None;
            return Ok(true);
        }
        let nap = match &self.blocked {
            Some(blocked) => blocked.nap()?,
            None => {
                self.blocked = Some(Blocked::new(&self.queue.machine, wait()));
                Duration::ZERO
            }
        };
        self.wake_within(nap);
        Ok(false)
    }

    fn passes(&mut self, work: &Arc<Work>, barrier: &Barrier) -> Result<bool, Halted> {
        let machine = &self.queue.machine;
        let wait = || Wait {
            work: work.clone(),
            signals: barrier.signals().collect(),
            needs_all: matches!(barrier, Barrier::All(_)),
        };
        let met = self.wait(wait, || barrier.is_met(|it| machine.load_signal(work, it)))?;
        if met {
            for signal in barrier.signals() {
                machine.signals.observe(signal, &mut self.launched);
            }
            if !machine.settings.sees_host {
                // The host may have set the signal itself, unseen.
                self.launched.join(&machine.signals.host_clock());
            }
        }
        Ok(met)
    }

    /// Whether the queue has enough scratch for a dispatch. If not, it asks the runtime.
    fn has_scratch(&mut self, work: &Arc<Work>, bytes: u32) -> Result<bool, Halted> {
        let Shared { machine, ring, .. } = self.queue;
        if self.blocked.is_some() && !self.runtime_has_answered(work, || true)? {
            return Ok(false);
        }
        let enough = bytes <= ring.descriptor().scratch_lane_bytes.load(Acquire);
        if !self.running.is_empty() {
            // Scratch is neither replaced under running waves, nor used twice if it is single-use.
            return Ok(enough && !ring.has(AmdQueue::SCRATCH_ONCE));
        }
        if !enough {
            self.blocked = Some(Blocked::new(machine, self.wait_for_runtime(work)));
            ring.post(machine, work, AmdQueue::NEEDS_SCRATCH)?;
            self.wake_within(NAP);
        }
        Ok(enough)
    }

    fn wait_for_runtime(&self, work: &Arc<Work>) -> Wait {
        Wait {
            work: work.clone(),
            signals: smallvec![self.queue.ring.descriptor().inactive_signal.load(Relaxed)],
            needs_all: false,
        }
    }

    fn runtime_has_answered(
        &mut self,
        work: &Arc<Work>,
        also: impl Fn() -> bool,
    ) -> Result<bool, Halted> {
        let (machine, wait) = (&self.queue.machine, self.wait_for_runtime(work));
        let signal = wait.signals[0];
        self.wait(
            || wait,
            || Ok(machine.load_signal(work, signal)? == 0 && also()),
        )
    }

    /// Gives single-use scratch back, and waits until the runtime has taken it.
    fn return_scratch(&mut self, work: &Arc<Work>) -> Result<(), Halted> {
        let Shared { machine, ring, .. } = self.queue;
        if !ring.has(AmdQueue::SCRATCH_ONCE) {
            return Ok(());
        }
        self.blocked = None;
        ring.post(machine, work, AmdQueue::RETURNS_SCRATCH)?;
        while !self.runtime_has_answered(work, || !ring.has(AmdQueue::SCRATCH_ONCE))? {
            std::thread::park_timeout(self.sleep.take().unwrap_or(NAP));
            self.queue.lane.check(machine)?;
        }
        Ok(())
    }

    /// Runs a slice of one dispatch, chosen at random.
    fn execute(&mut self) -> Result<(), Stop> {
        // Waiting for the youngest gives it the chance to overtake, unless more keep coming.
        let oldest_is_overdue = self.running.first().is_some_and(|it| {
            it.start.is_some() || it.packet.due.elapsed() > 8 * self.queue.machine.settings.latency
        });
        let dues = self.running.iter().map(|it| it.packet.due);
        let due = if oldest_is_overdue {
            dues.min()
        } else {
            dues.max()
        };
        if !due.is_some_and(|due| self.is_due(due)) {
            return Ok(());
        }
        let (machine, index) = (&self.queue.machine, self.random.usize(..self.running.len()));
        let alone = self.running.len() == 1;
        let running = &mut self.running[index];
        if running
            .contender
            .as_ref()
            .is_some_and(Contender::is_outranked)
        {
            self.wake_within(NAP);
            return Ok(());
        }
        running.start.get_or_insert_with(ticks);
        let slice = running.grid.run_slice(machine, &mut self.worker);
        running.note_progress();
        self.advance_read_index();
        let running = &self.running[index];
        if let Some(clock) = running.finish(self.queue)? {
            let Running { packet, start, .. } = self.running.remove(index);
            self.advance_read_index();
            self.return_scratch(&packet.work)?;
            self.wake_within(Duration::ZERO);
            return Ok(self.complete(packet, clock, start)?);
        }
        if slice == Slice::Worked && running.grid.wants_help() {
            machine.helpers.offer(machine, &running.grid);
        }
        self.wake_within(match slice {
            Slice::Worked => Duration::ZERO,
            Slice::Empty if alone => 10 * NAP,
            Slice::Slept | Slice::Empty => NAP,
        });
        Ok(())
    }

    fn complete(
        &mut self,
        packet: Submitted,
        mut clock: Clock,
        start: Option<u64>,
    ) -> Result<(), Halted> {
        let (machine, lane) = (&self.queue.machine, &self.queue.lane);
        let (work, signal) = (packet.work, packet.slot.completion());
        machine
            .fences
            .release(machine, lane.gpu, packet.slot.release());
        clock.learn(lane.slot, work.order);
        self.completed.join(&clock);
        drop(packet.claims);
        if signal == 0 {
            return Ok(());
        }
        machine.publish(signal, &clock);
        self.queue.ring.complete(machine, &work, signal, start)
    }
}
