//! Stream capture: while a stream takes part in one, its work is listed instead of run.
//!
//! The order of the calls is always a valid order of the graph, so a graph is just that list. The
//! dependences are followed only to see that every stream that joined has been waited for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::graph::Graph;
use crate::memory::{self, Kind, Memory};
use crate::status::{Result, Status, require};
use crate::stream::HipStream;
use crate::work::Work;

/// `hipStreamCaptureMode`: whose calls that allocate or free spoil the capture.
pub const GLOBAL: u32 = 0;
pub const RELAXED: u32 = 2;

static IN_PROGRESS: Mutex<Vec<Arc<Capture>>> = Mutex::new(Vec::new());

struct Capture {
    mode: u32,
    thread: ThreadId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    graph: Graph,
    /// The nodes that no other depends on.
    leaves: BTreeSet<usize>,
    /// The stream that began it comes first. Empty once it has ended.
    members: Vec<&'static HipStream>,
    is_spoilt: bool,
    /// The nodes whose allocations have not been freed, by the memory's address.
    allocated: HashMap<u64, usize>,
    /// Memory that its nodes have allocated and freed, which later ones may have, by device and size.
    freed: BTreeMap<(usize, usize, u64), Memory>,
}

impl State {
    /// Memory from outside the capture stays allocated until the graph is launched.
    fn free(&mut self, memory: &Memory) -> Result {
        let address = memory.address();
        let node = self.allocated.remove(&address);
        if let Some(Work::Allocate(reservation)) = node.map(|node| &*self.graph.nodes()[node]) {
            reservation.give_up();
            memory::withdraw(address, Kind::is_allocated)?;
            let key = (memory.device().index(), memory.len(), address);
            self.freed.insert(key, memory.clone());
        }
        Ok(())
    }
}

/// A place in a capture, of a stream or of an event that was recorded there.
#[derive(Clone)]
pub struct Position {
    capture: Arc<Capture>,
    /// The nodes that the next one depends on.
    after: BTreeSet<usize>,
}

impl Position {
    pub fn is_in_progress(&self) -> bool {
        !self.capture.state.lock().members.is_empty()
    }

    pub fn spoil(&self) {
        self.capture.state.lock().is_spoilt = true;
    }
}

/// A stream's part in a capture, if it has one.
#[derive(Default)]
pub struct Membership {
    /// Lets a launch see without the lock that there is none.
    is_active: AtomicBool,
    position: Mutex<Option<Position>>,
}

impl Membership {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active.load(Acquire)
    }

    pub fn position(&self) -> Option<Position> {
        self.is_active().then(|| self.position.lock().clone())?
    }

    fn set(&self, position: Option<Position>) {
        let mut ours = self.position.lock();
        self.is_active.store(position.is_some(), Release);
        *ours = position;
    }

    /// `hipStreamCaptureStatus`.
    pub fn status(&self) -> u32 {
        let position = self.position();
        position.map_or(0, |position| {
            1 + u32::from(position.capture.state.lock().is_spoilt)
        })
    }

    pub fn add(&self, work: Work) -> Result {
        let mut position = self.position.lock();
        let Position { capture, after } = position.as_mut().ok_or(Status::ILLEGAL_STATE)?;
        let mut state = capture.state.lock();
        require(!state.is_spoilt, Status::CAPTURE_INVALIDATED)?;
        let node = state.graph.nodes().len();
        match &work {
            Work::Allocate(own) => drop(state.allocated.insert(own.memory.address(), node)),
            Work::Free(memory) => state.free(memory)?,
            _ => {}
        }
        for earlier in std::mem::replace(after, [node].into()) {
            state.leaves.remove(&earlier);
        }
        state.leaves.insert(node);
        state.graph.push(work);
        Ok(())
    }

    /// The smallest memory of at least this size that earlier nodes are done with.
    pub fn take_freed(&self, size: usize, device: usize) -> Option<Memory> {
        let position = self.position()?;
        let freed = &mut position.capture.state.lock().freed;
        let (&key, _) = freed.range((device, size, 0)..(device + 1, 0, 0)).next()?;
        freed.remove(&key)
    }

    /// For a call that would have to wait for the stream.
    pub fn forbid(&self) -> Result {
        let position = self.position().inspect(Position::spoil);
        require(position.is_none(), Status::CAPTURE_UNSUPPORTED)
    }
}

pub fn begin(stream: &'static HipStream, mode: u32) -> Result {
    require(!stream.is_null(), Status::CAPTURE_UNSUPPORTED)?;
    require(mode <= RELAXED, Status::INVALID_VALUE)?;
    require(!stream.capture.is_active(), Status::ILLEGAL_STATE)?;
    let (thread, state) = (thread::current().id(), Mutex::<State>::default());
    state.lock().members.push(stream);
    let capture = Arc::new(Capture {
        mode,
        thread,
        state,
    });
    IN_PROGRESS.lock().push(capture.clone());
    stream.capture.set(Some(Position {
        capture,
        after: BTreeSet::new(),
    }));
    Ok(())
}

/// The stream waits for a captured event, which draws it into that capture.
pub fn join(stream: &'static HipStream, event: &Position) -> Result {
    require(!stream.is_null(), Status::CAPTURE_IMPLICIT)?;
    let mut joined = event.clone();
    match stream.capture.position() {
        Some(own) => {
            require(
                Arc::ptr_eq(&own.capture, &event.capture),
                Status::CAPTURE_MERGE,
            )?;
            joined.after.extend(own.after);
        }
        None => event.capture.state.lock().members.push(stream),
    }
    stream.capture.set(Some(joined));
    Ok(())
}

pub fn end(stream: &HipStream) -> Result<Graph> {
    let Position { capture, after } = stream.capture.position().ok_or(Status::ILLEGAL_STATE)?;
    let origin = capture.state.lock().members.first().copied();
    require(
        origin.is_some_and(|origin| std::ptr::eq(origin, stream)),
        Status::CAPTURE_UNMATCHED,
    )?;
    let is_allowed = capture.mode == RELAXED || capture.thread == thread::current().id();
    require(is_allowed, Status::CAPTURE_WRONG_THREAD)?;
    let state = finish(&capture);
    require(!state.is_spoilt, Status::CAPTURE_INVALIDATED)?;
    require(state.leaves.is_subset(&after), Status::CAPTURE_UNJOINED)?;
    Ok(state.graph)
}

/// Gives up the capture of a stream that is being destroyed. Another stream's goes on without it.
pub fn leave(stream: &HipStream) {
    let Some(Position { capture, .. }) = stream.capture.position() else {
        return;
    };
    let mut state = capture.state.lock();
    let index = state
        .members
        .iter()
        .position(|member| std::ptr::eq(*member, stream));
    if let Some(index @ 1..) = index {
        state.members.remove(index);
        drop(state);
        stream.capture.set(None);
    } else {
        drop(state);
        finish(&capture);
    }
}

fn finish(capture: &Arc<Capture>) -> State {
    IN_PROGRESS
        .lock()
        .retain(|other| !Arc::ptr_eq(other, capture));
    let state = std::mem::take(&mut *capture.state.lock());
    state
        .members
        .iter()
        .for_each(|member| member.capture.set(None));
    state
}

fn spoil(is_affected: impl Fn(&Capture) -> bool, status: Status) -> Result {
    let mut outcome = Ok(());
    for capture in IN_PROGRESS
        .lock()
        .iter()
        .filter(|capture| is_affected(capture))
    {
        capture.state.lock().is_spoilt = true;
        outcome = Err(status);
    }
    outcome
}

/// For a call that allocates or frees at once, which a replay would not repeat.
pub fn forbid_allocation() -> Result {
    let is_affected = |capture: &Capture| {
        capture.mode == GLOBAL
            || capture.mode != RELAXED && capture.thread == thread::current().id()
    };
    spoil(is_affected, Status::CAPTURE_UNSUPPORTED)
}

/// For a call that waits for the whole device or its null stream.
pub fn forbid_any(status: Status) -> Result {
    spoil(|_| true, status)
}

/// Whether the null stream would have to wait for a stream that is capturing.
pub fn blocks_null_stream() -> bool {
    let is_blocking =
        |capture: &Arc<Capture>| capture.state.lock().members.iter().any(|s| s.is_blocking());
    IN_PROGRESS.lock().iter().any(is_blocking)
}
