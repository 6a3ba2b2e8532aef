//! One device's hardware queues, and its other timelines with work in flight.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hsa::{Agent, Error, Result};
use smallvec::SmallVec;

use super::class::{Demand, QueueClass};
use super::context::{Context, Reclaim};
use super::engine::Engines;
use super::in_flight::Owner;
use super::ring::Ring;
use super::timeline::{Hardware, State, SyncPoint, Timeline};
use crate::order::Footprint;
use crate::services::Services;
use crate::sync::{Mutex, Rank};

/// How many kernels an error names at most.
const NAMED_KERNELS: usize = 8;
/// So many queues that wait for signals from outside do not count towards a device's limit.
const MAX_BLOCKED: usize = 16;
/// How long a stream waits on the host to see which busy queue gets further, and for how long after
/// that the ticks are trusted to know.
const NEWS_LIMIT: Duration = Duration::from_millis(100);
/// How long streams share the queues that there are, after the driver has refused another.
const CREATION_PAUSE: Duration = Duration::from_secs(1);

pub(super) type Queues = SmallVec<[&'static Timeline; 8]>;

pub(crate) struct QueuePool {
    context: Arc<Context>,
    agent: Agent,
    pub(crate) services: Services,
    pub(super) engines: Engines,
    memory: Arc<dyn Reclaim>,
    timelines: Mutex<Timelines>,
    demand: Demand,
    crowding: Mutex<Crowding>,
    last_cooperative: Mutex<Option<SyncPoint>>,
    /// When the driver last refused a queue.
    creation: Mutex<Option<Instant>>,
    kernel_names: Mutex<BTreeMap<u64, Arc<str>>>,
}

#[derive(Default)]
struct Timelines {
    /// By id.
    all: BTreeMap<usize, &'static Timeline>,
    /// Those that have a ring, whether or not it still takes packets.
    queues: Queues,
}

/// Whether streams have lately found no queue idle.
#[derive(Clone, Copy, Default)]
enum Crowding {
    #[default]
    None,
    /// Every queue was given a checkpoint at this time, and none has fired yet.
    Asked(Instant),
    /// A stream last joined a busy queue at this time.
    Sharing(Instant),
}

/// The state in which a queue was when it was chosen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Found {
    Idle,
    Busy,
    /// It has finished nothing since it was last asked.
    Stuck,
    /// It waits for a signal from outside.
    Blocked,
}

/// What [`QueuePool::survey`] found.
struct Survey {
    /// The queue on which new work would start soonest.
    best: Option<(&'static Timeline, Found)>,
    /// Whether the device may have another queue.
    has_room: bool,
    /// How many queues there were to choose from.
    choices: usize,
}

impl QueuePool {
    /// Adds a device to `context`. No queue or thread is made yet.
    pub(crate) fn new(
        context: &Arc<Context>,
        agent: &Agent,
        memory: Arc<dyn Reclaim>,
    ) -> Arc<Self> {
        let pool = Arc::new_cyclic(|pool: &Weak<Self>| {
            let (pool, cache) = (pool.clone(), memory.clone());
            let fail = move |key, cause: Error| {
                if let Some(pool) = pool.upgrade() {
                    pool.fail_queue(key, &cause);
                }
            };
            let enabled = context.config.services;
            Self {
                context: context.clone(),
                agent: agent.clone(),
                services: Services::new(agent, enabled, fail, move || cache.reclaim()),
                engines: Engines::default(),
                memory,
                timelines: Mutex::default(),
                demand: Demand::default(),
                crowding: Mutex::default(),
                last_cooperative: Mutex::default(),
                creation: Mutex::new(Rank::QueueCreation, None),
                kernel_names: Mutex::default(),
            }
        });
        context.add_pool(pool.clone());
        pool
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    #[inline(always)]
    pub(crate) fn agent(&self) -> &Agent {
        &self.agent
    }

    /// The fences that every kernel of this device gets.
    pub(crate) fn least_fences(&self) -> Footprint {
        if self.context.config.system_fences {
            Footprint::ACQUIRES | Footprint::RELEASES
        } else if self.agent.chip().needs_system_acquire() {
            Footprint::ACQUIRES
        } else {
            Footprint::empty()
        }
    }

    pub(super) fn add(&self, timeline: &'static Timeline) {
        self.timelines.lock().all.insert(timeline.id(), timeline);
    }

    pub(super) fn remove(&self, timeline: &Timeline) {
        self.timelines.lock().all.remove(&timeline.id());
    }

    /// Notes that a timeline has given up its ring.
    pub(super) fn remove_queue(&self, timeline: &Timeline) {
        (self.timelines.lock().queues).retain(|queue| queue.id() != timeline.id());
    }

    pub(super) fn queues(&self) -> Queues {
        self.timelines.lock().queues.clone()
    }

    pub(super) fn timelines(&self) -> Vec<&'static Timeline> {
        self.timelines.lock().all.values().copied().collect()
    }

    /// The latest operation of each timeline that has work in flight.
    pub(crate) fn tails(&self) -> Vec<SyncPoint> {
        let timelines = self.timelines().into_iter();
        timelines.filter_map(|it| it.tail_in(self)).collect()
    }

    /// The latest operations that keep `owner` alive.
    pub(crate) fn last_uses_of(&self, owner: &Owner) -> Vec<SyncPoint> {
        let timelines = self.timelines().into_iter();
        timelines.filter_map(|it| it.last_use_of(owner)).collect()
    }

    /// The latest operations whose times a trace is waiting for.
    pub(crate) fn last_traced(&self) -> Vec<SyncPoint> {
        let last_traced = |timeline: &'static Timeline| {
            let mut state = timeline.lock();
            let held_back = state.backlog.last_traced();
            let value = held_back.or_else(|| state.ring()?.last_traced())?;
            Some(timeline.point(value))
        };
        self.timelines()
            .into_iter()
            .filter_map(last_traced)
            .collect()
    }

    /// The latest cooperative launch. Until it has started, a kernel that spins could keep one of
    /// its groups off the GPU.
    pub(crate) fn last_cooperative(&self) -> Option<SyncPoint> {
        *self.last_cooperative.lock()
    }

    pub(crate) fn note_cooperative(&self, launch: SyncPoint) {
        *self.last_cooperative.lock() = Some(launch);
    }

    /// Notes a new stream of this class, and makes sure that there is a queue for it.
    pub(crate) fn add_stream(self: &Arc<Self>, class: &QueueClass) -> Result<()> {
        let QueueClass::Special(share) = class else {
            return Ok(());
        };
        self.demand.add(share);
        let picked = self.pick(class, None).map(drop);
        picked.inspect_err(|_| self.demand.remove(share))
    }

    pub(crate) fn remove_stream(&self, class: &QueueClass) {
        if let QueueClass::Special(share) = class {
            self.demand.remove(share);
            // At once if it can be, since the driver allows a process few queues.
            for queue in self.queues() {
                let state = &mut *queue.lock();
                queue.retire(state);
                self.release_if_unwanted(queue, state);
            }
            self.context.start_ticking();
        }
    }

    /// Releases an idle queue of a class that no stream has any more.
    fn release_if_unwanted(&self, queue: &'static Timeline, state: &mut State) {
        if matches!(&state.hardware, Hardware::Open(ring) if !self.demand.wants(&ring.class))
            && state.submitted() == queue.completed()
        {
            let ring = self.detach(queue, state);
            self.context.workers.post(move || drop(ring));
        }
    }

    /// Takes the ring out of an idle queue, whose timeline becomes spare.
    fn detach(&self, queue: &'static Timeline, state: &mut State) -> Hardware {
        self.remove_queue(queue);
        state.backlog.submitted = state.submitted();
        let ring = std::mem::take(&mut state.hardware);
        queue.complete(state);
        ring
    }

    /// A queue for a stream that has no work on any. The `preferred` one comes first among idle
    /// queues, then comes a new one, and then the least busy. Nothing comes back while it is too soon
    /// to tell which that is.
    pub(super) fn pick(
        self: &Arc<Self>,
        class: &QueueClass,
        preferred: Option<&'static Timeline>,
    ) -> Result<Option<(&'static Timeline, Found)>> {
        let survey = self.survey(class, preferred);
        if survey.best.is_some() && !survey.has_room {
            return Ok(self.choose(survey));
        }

        let mut last_refusal = self.creation.lock();
        let is_paused = last_refusal.is_some_and(|at| at.elapsed() < CREATION_PAUSE);
        let survey = self.survey(class, preferred);
        if survey.best.is_some() && (is_paused || !survey.has_room) {
            return Ok(self.choose(survey));
        }
        match self.create_queue(class) {
            Ok(queue) => Ok(Some((queue, Found::Idle))),
            Err(error) if survey.best.is_none() => Err(error),
            Err(error) => {
                let warn = move || tracing::warn!(%error, "streams will share the hardware queues that exist");
                self.context.workers.post(warn);
                *last_refusal = Some(Instant::now());
                Ok(self.choose(survey))
            }
        }
    }

    fn survey(&self, class: &QueueClass, preferred: Option<&'static Timeline>) -> Survey {
        let mut queues = self.queues();
        if let Some(index) =
            (queues.iter()).position(|it| Some(it.id()) == preferred.map(Timeline::id))
        {
            queues.swap(0, index);
        }
        let (mut open, mut blocked, mut best) = (0, 0, None);
        for queue in queues {
            let state = &mut *queue.lock();
            if state.ring().is_none_or(|ring| ring.class != *class) {
                continue;
            }
            queue.retire(state);
            let Hardware::Open(ring) = &mut state.hardware else {
                continue;
            };
            let load = ring.submitted() - queue.completed();
            if load == 0 {
                return Survey {
                    best: Some((queue, Found::Idle)),
                    has_room: false,
                    choices: 1,
                };
            }
            let mut found = if ring.is_stuck {
                Found::Stuck
            } else {
                Found::Busy
            };
            if ring.is_blocked() {
                found = Found::Blocked;
                blocked += 1;
            }
            open += 1;
            if best.is_none_or(|(rank, _)| (found, load) < rank) {
                best = Some(((found, load), queue));
            }
        }
        let has_room = if class.is_single() {
            open == 0
        } else {
            open - MAX_BLOCKED.min(blocked) < self.context.config.queues
        };
        let best = best.map(|((found, _), queue)| (queue, found));
        Survey {
            best,
            has_room,
            choices: open - blocked,
        }
    }

    /// Settles for the best queue of a survey, or for none yet.
    ///
    /// Kernels carry no signal, so a queue looks busy until somebody asks. The first stream to find
    /// none idle therefore has all of them asked, and waits on the host for the first answer. Otherwise
    /// it could end up behind a long kernel while other queues have nothing to do. While streams go on
    /// sharing, the ticks keep asking.
    fn choose(&self, survey: Survey) -> Option<(&'static Timeline, Found)> {
        let best @ (_, found) = survey.best?;
        if found == Found::Idle {
            // An answer has come, if one was awaited.
            let mut crowding = self.crowding.lock();
            if matches!(*crowding, Crowding::Asked(_)) {
                *crowding = Crowding::Sharing(Instant::now());
            }
            return Some(best);
        }
        let (now, mut crowding) = (Instant::now(), self.crowding.lock());
        let asks = survey.choices > 1
            && match *crowding {
                Crowding::Asked(at) if found == Found::Stuck && now - at < NEWS_LIMIT => {
                    return None;
                }
                Crowding::Asked(_) => false,
                Crowding::Sharing(at) => now - at >= NEWS_LIMIT,
                Crowding::None => true,
            };
        *crowding = if asks {
            Crowding::Asked(now)
        } else {
            Crowding::Sharing(now)
        };
        drop(crowding);
        for queue in self.queues() {
            if let Hardware::Open(ring) = &mut queue.lock().hardware {
                if asks {
                    ring.refill_probes();
                }
                ring.probe(self);
                ring.is_stuck |= asks && ring.has_checkpoints();
            }
        }
        self.context.start_ticking();
        (!asks).then_some(best)
    }

    fn create_queue(self: &Arc<Self>, class: &QueueClass) -> Result<&'static Timeline> {
        let mut ring = Ring::new(self, class).or_else(|error| {
            if self.memory.reclaim() {
                Ring::new(self, class)
            } else {
                Err(error)
            }
        })?;
        if !self.demand.wants(class) {
            // It is for the last work of a stream that has been dropped.
            self.context.start_ticking();
        }
        Ok(Timeline::acquire(self, |timeline, state| {
            ring.start_after(timeline.completed());
            state.hardware = Hardware::Open(ring);
            self.timelines.lock().queues.push(timeline);
            timeline
        }))
    }

    /// Looks after what nobody may be waiting for. Returns whether that is needed again.
    pub(super) fn tick(self: &Arc<Self>) -> bool {
        let (queues, mut is_needed) = (self.queues(), self.memory.sweep());
        let is_shared = queues.len() >= self.context.config.queues;
        for queue in queues {
            let state = &mut *queue.lock();
            queue.retire(state);
            self.release_if_unwanted(queue, state);
            match &mut state.hardware {
                Hardware::Open(ring) => {
                    ring.refill_probes();
                    ring.is_stuck = ring.has_checkpoints();
                    let wants_news = is_shared
                        || !self.demand.wants(&ring.class)
                        || state.in_flight.has_bindings()
                        || ring.handovers().next().is_some();
                    if wants_news && !ring.has_checkpoints() {
                        // The next tick tries again.
                        _ = ring.flush_to(ring.submitted(), self);
                    }
                    is_needed |= ring.has_checkpoints() || (wants_news && ring.load() > 0);
                }
                Hardware::Cut { .. } => {
                    queue.stop_if_drained(state);
                    is_needed = true;
                }
                Hardware::None | Hardware::Stopping => {}
            }
        }
        is_needed
    }

    /// Releases the hardware queues, which are idle.
    pub(super) fn close(&self) {
        for queue in self.queues() {
            let ring = self.detach(queue, &mut queue.lock());
            drop(ring);
        }
    }

    /// Records what to call a kernel object in errors.
    pub(crate) fn name_kernel(&self, object: u64, name: Arc<str>) {
        self.kernel_names.lock().insert(object, name);
    }

    /// Forgets the names of unloaded code.
    pub(crate) fn forget_kernels(&self, code: &Range<u64>) {
        let mut names = self.kernel_names.lock();
        while let Some((&object, _)) = names.range(code.clone()).next() {
            names.remove(&object);
        }
    }

    /// Adds the kernels in flight on `queues` to an error.
    pub(super) fn blame(&self, error: Error, queues: &[&'static Timeline]) -> Error {
        let in_flight = |queue: &&Timeline| queue.lock().ring().map(|it| it.kernels_in_flight());
        let objects = Vec::from_iter(queues.iter().filter_map(in_flight).flatten());
        let error = self.name_kernels(error, &objects);
        if (queues.iter()).any(|queue| queue.lock().ring().is_some_and(|it| it.is_blocked())) {
            return error.note("work is waiting for a signal from outside");
        }
        error
    }

    /// Adds the names of kernel objects to an error.
    pub(super) fn name_kernels(&self, error: Error, objects: &[u64]) -> Error {
        let names = self.kernel_names.lock();
        let mut listed: Vec<&str> = Vec::new();
        for name in objects.iter().filter_map(|object| names.get(object)) {
            if listed.len() < NAMED_KERNELS && !listed.contains(&&**name) {
                listed.push(name);
            }
        }
        if listed.is_empty() {
            return error;
        }
        let error = listed.iter().copied().fold(error, Error::with_kernel);
        let (listed, agent) = (listed.join("`, `"), &self.agent);
        error.note(format_args!("kernels in flight on {agent}: `{listed}`"))
    }
}
