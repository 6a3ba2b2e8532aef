//! One thread's random operations on its own streams.

use std::any::Any;
use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use hsa_runtime::{ErrorKind, ExportedEvent, Grid, ImportedEvent, InOut, Result, Stream};
use hsa_runtime::{ExternalSignal, Graph, Priority};

use super::cell::{Cell, Memory, SMALL_LEN};
use super::{SMALL_CELLS, Scenario, World};
use crate::runtime::rig::{Rig, mixed, one, stepped};

const STREAMS: usize = 3;

pub struct Player<'a> {
    world: &'a World,
    rng: Rng,
    streams: Vec<ModelStream<'a>>,
    /// While it holds up a stream, this thread must not wait for the GPU.
    gate: Option<Gate>,
}

struct ModelStream<'a> {
    rig: &'a Rig,
    stream: Stream,
    /// It has doomed work that `synchronize` has yet to report.
    doomed: bool,
}

struct Gate {
    stream: usize,
    operations_left: usize,
    _opens_on_drop: Box<dyn Any + Send>,
}

struct SetOnDrop(ExternalSignal);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.signal().store(0);
    }
}

impl<'a> ModelStream<'a> {
    fn new(world: &'a World, rng: &mut Rng) -> Self {
        let rig = &world.rigs[rng.usize(..world.rigs.len())];
        let stream = match rng.u8(..8) {
            0 => rig.gpu.stream_builder().priority(Priority::High),
            1 => rig.gpu.stream_builder().compute_units(0..16),
            _ => rig.gpu.stream_builder(),
        };
        Self {
            rig,
            stream: stream.build().unwrap(),
            doomed: false,
        }
    }

    /// Judges an attempt to submit work, and says whether it was accepted.
    #[track_caller]
    fn submit(&mut self, world: &World, outcome: Result<()>, inputs_doomed: bool) -> bool {
        let doomed = self.doomed || inputs_doomed;
        let accepted = world.judge_refusal(outcome, doomed).is_some();
        self.doomed |= accepted && doomed;
        accepted
    }

    fn abandon(self, world: &World) {
        world.dropped_doomed[self.rig.gpu.index()].fetch_or(self.doomed, Ordering::Relaxed);
    }
}

impl<'a> Player<'a> {
    pub fn new(world: &'a World, mut rng: Rng) -> Self {
        Self {
            streams: Vec::from_iter((0..STREAMS).map(|_| ModelStream::new(world, &mut rng))),
            gate: None,
            world,
            rng,
        }
    }

    pub fn play(mut self, operations: usize) {
        for _ in 0..operations {
            let mut index = self.rng.usize(..STREAMS);
            self.gate.take_if(|gate| gate.operations_left == 0);
            if let Some(gate) = &mut self.gate {
                gate.operations_left -= 1;
                if self.rng.bool() {
                    index = gate.stream;
                }
            }
            match self.rng.u8(..100) {
                0..68 => self.use_buffers(index),
                68..79 => self.use_events(index),
                79 => self.pass_through_ipc(index),
                80..85 => self.call_back(index),
                85 => self.close_gate(index),
                86 => {
                    let new = ModelStream::new(self.world, &mut self.rng);
                    std::mem::replace(&mut self.streams[index], new).abandon(self.world);
                }
                _ => self.synchronize(index),
            }
        }
        for stream in self.streams {
            stream.abandon(self.world);
        }
    }

    fn synchronize(&mut self, index: usize) {
        let own = &mut self.streams[index];
        let outcome = if self.gate.is_some() || self.rng.u8(..4) == 0 {
            let timeout = Duration::from_micros(self.rng.u64(..300));
            own.stream.synchronize_timeout(timeout)
        } else {
            own.stream.synchronize()
        };
        if !matches!(&outcome, Err(error) if error.kind() == ErrorKind::Timeout) {
            self.world.judge(outcome, std::mem::take(&mut own.doomed));
        }
    }

    fn call_back(&mut self, index: usize) {
        let own = &mut self.streams[index];
        let panics = self.world.scenario.panics && self.rng.u8(..5) == 0;
        let outcome = own.stream.callback(move || {
            if panics {
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new("as planned"));
            }
        });
        if own.submit(self.world, outcome, false) {
            own.doomed |= panics;
        }
    }

    fn close_gate(&mut self, index: usize) {
        if self.gate.is_some() {
            return;
        }
        let own = &mut self.streams[index];
        let (outcome, opener): (_, Box<dyn Any + Send>) = if self.rng.bool() {
            let (opener, opened) = mpsc::channel::<()>();
            let block = move || opened.recv().unwrap_or(());
            (own.stream.callback(block), Box::new(opener))
        } else if self.rng.bool() {
            let signal = hsa::Signal::new(own.rig.gpu.agent().runtime(), 1).unwrap();
            let signal = ExternalSignal::new(signal);
            (
                own.stream.wait_for_signal(&signal),
                Box::new(SetOnDrop(signal)),
            )
        } else {
            match own.rig.try_gate(&own.stream) {
                Ok(gate) => (Ok(()), Box::new(gate)),
                Err(error) => (Err(error), Box::new(())),
            }
        };
        own.submit(self.world, outcome, false);
        let most = if self.rng.u8(..4) == 0 { 400 } else { 30 };
        self.gate = Some(Gate {
            stream: index,
            operations_left: self.rng.usize(1..most),
            _opens_on_drop: opener,
        });
    }

    fn use_events(&mut self, index: usize) {
        let (world, own) = (self.world, &mut self.streams[index]);
        let latest = world.event.lock().unwrap().clone();
        match (self.rng.u8(..6), latest) {
            (0 | 1, Some((event, doomed))) => {
                let outcome = own.stream.wait(&event);
                own.submit(world, outcome, doomed);
            }
            (2, Some((event, doomed))) => {
                // Polled once, and then cancelled.
                let mut context = Context::from_waker(Waker::noop());
                if let Poll::Ready(outcome) = pin!((&event).into_future()).poll(&mut context) {
                    world.judge(outcome, doomed);
                }
            }
            (3, Some((event, doomed))) if self.gate.is_none() => {
                let waited = pollster::block_on((&event).into_future());
                let done = world.judge(waited, doomed).is_some();
                assert_eq!(event.is_done().ok(), done.then_some(true));
            }
            (choice, _) => {
                let event = if choice == 4 {
                    own.stream.record_timed()
                } else {
                    own.stream.record()
                };
                if let Some(event) = world.judge_refusal(event, own.doomed) {
                    *world.event.lock().unwrap() = Some((event, own.doomed));
                }
            }
        }
    }

    fn use_buffers(&mut self, index: usize) {
        let cells = if self.rng.u8(..25) == 0 {
            &self.world.cells[SMALL_CELLS..]
        } else {
            &self.world.cells[..SMALL_CELLS]
        };
        // Only tried, since a thread that holds one may be waiting for this thread's gate.
        let [target, source] = [(); 2].map(|()| cells[self.rng.usize(..cells.len())].try_lock());
        let (Ok(mut target), Ok(source)) = (target, source) else {
            return;
        };
        let whole = target.values.len();
        // Often all of it, as most programs do.
        let len = self.rng.usize(1..=2 * whole).min(whole);
        let [to, from] = [(); 2].map(|()| self.rng.usize(..=whole - len));
        let (to, from) = (to..to + len, from..from + len);
        match self.rng.u8(..20) {
            0..3 if matches!(target.memory, Memory::Managed(_)) => {
                let own = &mut self.streams[index];
                let outcome = own.stream.prefetch(target.memory.part(&to));
                own.submit(self.world, outcome, target.is_doomed(&to));
            }
            0..5 if matches!(target.memory, Memory::Growing(_)) => self.regrow(&mut target),
            0..10 if whole == SMALL_LEN => self.compute(index, &mut target, to, &source, from),
            0..17 => self.transfer(index, &mut target, to, &source, from),
            _ if self.gate.is_some() => {}
            17 => target.check_on_host(self.world, &mut self.rng),
            _ => self.download(index, &target, to),
        }
    }

    /// Shrinks a growing buffer under whatever work it has, and grows it again. That leaves its
    /// elements unspecified, so a new stream fills them, which has no failure to refuse that for.
    fn regrow(&mut self, cell: &mut Cell) {
        let (Memory::Growing(buffer), all) = (&mut cell.memory, 0..cell.values.len()) else {
            return;
        };
        let (len, value) = (buffer.len(), self.rng.u32(..));
        buffer.resize(self.rng.usize(..len)).unwrap();
        buffer.resize(len).unwrap();
        let stream = buffer.device().stream().unwrap();
        stream.fill(cell.memory.part_mut(&all), value).unwrap();
        cell.values.fill(value);
        cell.set_doomed(&all, false);
    }

    /// Orders one stream after another through an event for other processes.
    fn pass_through_ipc(&mut self, index: usize) {
        let (world, other) = (self.world, self.rng.usize(..STREAMS));
        let from = &mut self.streams[other];
        let mut exported = ExportedEvent::new(&from.rig.gpu).unwrap();
        // SAFETY: the bytes are those of an event.
        let mut imported =
            unsafe { ImportedEvent::open(&from.rig.gpu, &exported.to_bytes()) }.unwrap();
        let outcome = from.stream.record_exported(&mut exported);
        if from.submit(world, outcome, false) {
            let (doomed, to) = (from.doomed, &mut self.streams[index]);
            let outcome = to.stream.wait_imported(&mut imported);
            to.submit(world, outcome, doomed);
        }
    }

    fn download(&mut self, index: usize, cell: &Cell, range: Range<usize>) {
        let own = &mut self.streams[index];
        let doomed = own.doomed || cell.is_doomed(&range);
        let part = cell.memory.part(&range);
        let outcome = if self.rng.bool() {
            own.stream.download(part)
        } else {
            (own.stream.start_download(part)).and_then(|it| pollster::block_on(it.into_future()))
        };
        match self.world.judge(outcome, doomed) {
            Some(values) => assert!(values == cell.values[range], "wrong values"),
            // It was either refused or accepted and failed, so the stream may be in either state.
            None => {
                let outcome = own.stream.synchronize();
                assert!(!own.doomed || outcome.is_err(), "an error was lost");
                self.world.judge_refusal(outcome, doomed);
                own.doomed = false;
            }
        }
    }

    /// An operation that does not depend on the target's old values.
    fn transfer(
        &mut self,
        index: usize,
        target: &mut Cell,
        to: Range<usize>,
        source: &Cell,
        from: Range<usize>,
    ) {
        let (world, own) = (self.world, &mut self.streams[index]);
        let is_small = target.values.len() == SMALL_LEN;
        match self.rng.u8(..8) {
            0 | 1 => {
                let value = self.rng.u32(..);
                let outcome = own.stream.fill(target.memory.part_mut(&to), value);
                if !own.submit(world, outcome, false) {
                    return;
                }
                target.values[to.clone()].fill(value);
            }
            2 if is_small => {
                let outcome = target.upload(&mut self.rng, &own.stream, to.clone());
                if !own.submit(world, outcome, false) {
                    return;
                }
            }
            3 if is_small => {
                let mut new = Cell::new(&mut self.rng, &own.stream, SMALL_LEN);
                let outcome = new.upload(&mut self.rng, &own.stream, 0..SMALL_LEN);
                if own.submit(world, outcome, false) {
                    new.set_doomed(&(0..SMALL_LEN), own.doomed);
                    *target = new;
                }
                return;
            }
            _ => {
                let outcome =
                    (own.stream).copy(source.memory.part(&from), target.memory.part_mut(&to));
                if !own.submit(world, outcome, source.is_doomed(&from)) {
                    return;
                }
                target.values[to.clone()].copy_from_slice(&source.values[from]);
            }
        }
        target.set_doomed(&to, own.doomed);
    }

    /// A kernel that reads and writes the target.
    fn compute(
        &mut self,
        index: usize,
        target: &mut Cell,
        to: Range<usize>,
        source: &Cell,
        from: Range<usize>,
    ) {
        let (world, own) = (self.world, &mut self.streams[index]);
        let (rig, stream) = (own.rig, &own.stream);
        let (k, n) = (self.rng.u32(..), to.len() as u32);
        let mut inputs_doomed = target.is_doomed(&to);
        let (input, mut output) = (source.memory.part(&from), target.memory.part_mut(&to));
        let choice = self.rng.u8(..40);
        let traps = choice == 0 && world.scenario.traps;
        let mixes = choice >= 15;
        inputs_doomed |= mixes && source.is_doomed(&from);
        let outcome = match choice {
            // The event proves that earlier work has finished by the time of the trap.
            _ if traps => stream.record().and_then(|_| {
                let give_up = rig.module.kernel::<(InOut<u32>,)>("give_up")?;
                // SAFETY: the kernel touches one element.
                unsafe { stream.launch(&give_up, one(), (output,)) }
            }),
            1 => {
                let too_wide = Grid::covering(n, 4096);
                // SAFETY: the kernel would touch n elements.
                let refused = unsafe { stream.launch(&rig.step, too_wide, (output, n, k)) };
                assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
                return;
            }
            2 | 3 => {
                let together = Grid::covering(n, 64).cooperative(true);
                // SAFETY: the kernel touches n elements.
                unsafe { stream.launch(&rig.step, together, (output, n, k)) }
            }
            0..15 => rig.step(stream, output, k),
            // The second stream of each such graph is one more that may be busy.
            15..20 if world.scenario.queues < Scenario::PLENTY_OF_QUEUES => {
                let far = &world.rigs[self.rng.usize(..world.rigs.len())];
                let (other, mut temporary) = (far.stream(), stream.alloc(to.len()).unwrap());
                let graph = Graph::capture([stream, &other], || {
                    stream.copy(input, &mut temporary)?;
                    far.mix(&other, &temporary, output, k)
                });
                stream.replay(&graph.unwrap())
            }
            15..30 => rig.mix(stream, input, output, k),
            30..35 => {
                let mut temporary = stream.alloc(to.len()).unwrap();
                let copied = stream.copy(input, &mut temporary);
                if !own.submit(world, copied, source.is_doomed(&from)) {
                    return;
                }
                rig.mix(&own.stream, &temporary, output, k)
            }
            _ => {
                let (mut graph, grid) = (rig.gpu.graph(), Grid::covering(n, 64));
                // SAFETY: the kernel touches n elements of each.
                let node = unsafe { graph.launch(&rig.mix, grid, (&input, &mut output, n, 0)) };
                // SAFETY: as above.
                unsafe { graph.update_launch(&node.unwrap(), grid, (&input, &mut output, n, k)) }
                    .and_then(|()| stream.replay(&graph))
            }
        };
        if !own.submit(world, outcome, inputs_doomed) {
            return;
        }
        own.doomed |= traps;
        target.set_doomed(&to, own.doomed);
        for (x, &input) in target.values[to].iter_mut().zip(&source.values[from]) {
            *x = if mixes {
                mixed(input, *x, k)
            } else {
                stepped(*x, k)
            };
        }
    }
}
