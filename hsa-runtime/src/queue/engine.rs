//! Copies that ROCr makes, on a GPU's SDMA engines or with its own copy kernel.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hsa::{Agent, Engine, Pitched, RawCopy, RawRectCopy, Result, Signal};

use super::fence::{Fence, FencePool};
use super::pool::QueuePool;
use crate::sync::Mutex;

/// How many copies of one direction ROCr is given at a time.
///
/// ROCr spins, without limit, while one of its rings is full. The smallest is that of its copy
/// kernel: 64 slots, two for each copy, shared by two directions and with module loads
/// (`BlitKernel::SubmitLinearCopyCommand` in amd_blit_kernel.cpp).
const MAX_IN_FLIGHT: usize = 8;

/// A copy between two addresses.
#[derive(Clone)]
pub(crate) struct EngineCopy {
    /// The GPU that does it.
    pub(crate) mover: Arc<QueuePool>,
    /// The owner and address of the source.
    pub(crate) from: (Agent, u64),
    pub(crate) to: (Agent, u64),
    pub(crate) shape: Shape,
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// So many contiguous bytes.
    Linear(usize),
    /// A box: the bytes of a row, rows and planes, and the pitches of rows and planes on each side.
    Rect {
        extent: [usize; 3],
        from_pitches: [usize; 2],
        to_pitches: [usize; 2],
    },
}

/// The copies that one GPU's engines have.
#[derive(Default)]
pub(super) struct Engines(Mutex<State>);

#[derive(Default)]
struct State {
    /// For copies from the host, to the host, and between GPUs. Each has the fence of the copy
    /// that it follows, which ROCr reads until then.
    in_flight: [VecDeque<(Fence, Option<Fence>)>; 3],
    fences: FencePool,
    /// For each peer's node, an engine that can copy to it.
    peer_engines: BTreeMap<u32, Engine>,
}

impl EngineCopy {
    /// Starts the copy, behind the fence of an earlier one if that is given. Nothing comes back if
    /// the engine has enough to do.
    ///
    /// # Safety
    ///
    /// As for [`RawCopy::submit`]. This keeps the signals alive.
    pub(super) unsafe fn start(&self, after: Option<Fence>, timed: bool) -> Result<Option<Fence>> {
        if timed {
            self.mover.context().time_copies()?;
        }
        let direction = match (self.from.0.is_gpu(), self.to.0.is_gpu()) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => 2,
        };
        let engines = &self.mover.engines.0;
        let Some(fence) = engines
            .lock()
            .reserve(direction, &after, self.mover.agent())?
        else {
            return Ok(None);
        };
        let waits = after.as_ref().map(Fence::signal);
        // SAFETY: the caller answers for the memory, and `reserve` has kept both fences.
        let started = unsafe { self.submit(waits.as_slice(), fence.signal()) };
        if let Err(error) = started {
            let mut state = engines.lock();
            state.in_flight[direction].retain(|(other, _)| !other.is(&fence));
            state.fences.give_back(fence);
            return Err(error);
        }
        Ok(Some(fence))
    }

    /// # Safety
    ///
    /// As for [`RawCopy::submit`].
    unsafe fn submit(&self, after: &[&Signal], done: &Signal) -> Result<()> {
        let ((source, from), (destination, to)) = (&self.from, &self.to);
        match self.shape {
            Shape::Linear(bytes) => {
                let mut copy = RawCopy::new(*to, destination, *from, source, bytes).after(after);
                if let Some(engine) = self.peer_engine() {
                    copy = copy.engine(engine);
                }
                // SAFETY: the caller makes the same promise.
                unsafe { copy.submit(done) }
            }
            Shape::Rect {
                extent,
                from_pitches: [from_row, from_plane],
                to_pitches: [to_row, to_plane],
            } => {
                let from = Pitched::new(*from, from_row, from_plane);
                let to = Pitched::new(*to, to_row, to_plane);
                let copy = RawRectCopy::new(to, destination, from, source, extent).after(after);
                // SAFETY: the caller makes the same promise.
                unsafe { copy.submit(done) }
            }
        }
    }

    /// The engine to name, where ROCr's own choice will not do. Left to itself it takes the engine
    /// for the direction, and spreads a copy between GPUs over as many as their link can use.
    fn peer_engine(&self) -> Option<Engine> {
        let (source, peer) = (&self.from.0, &self.to.0);
        let is_peer_copy = source.is_gpu() && peer.is_gpu() && source != peer;
        if !is_peer_copy || !source.runtime().release().needs_named_peer_engine() {
            return None;
        }
        let free = RawCopy::free_engines(peer, source).unwrap_or_default();
        // Even a busy engine is better than ROCr's choice.
        let known = &mut self.mover.engines.0.lock().peer_engines;
        known.extend(free.first().map(|&engine| (peer.node(), engine)));
        known.get(&peer.node()).copied()
    }
}

impl State {
    fn reserve(
        &mut self,
        direction: usize,
        after: &Option<Fence>,
        agent: &Agent,
    ) -> Result<Option<Fence>> {
        let in_flight = &mut self.in_flight[direction];
        while let Some(index) = in_flight.iter().position(|(fence, _)| fence.has_fired())
            && let Some((fence, _)) = in_flight.remove(index)
        {
            self.fences.give_back(fence);
        }
        if in_flight.len() >= MAX_IN_FLIGHT {
            return Ok(None);
        }
        let fence = match self.fences.take(agent) {
            Ok(fence) => fence,
            // A signal comes free when an earlier copy ends.
            Err(_) if !in_flight.is_empty() => return Ok(None),
            Err(error) => return Err(error),
        };
        in_flight.push_back((fence.clone(), after.clone()));
        Ok(Some(fence))
    }
}
