//! Happens-before among the waves of one dispatch.
//!
//! Barriers order a group's waves: accesses carry the group's *step*, a count of its memory
//! instructions, and all those up to the last barrier happen before all later ones.
//!
//! Atomics order any two waves. A wave *releases* its earlier accesses with a read-modify-write, or
//! with a store that another wave then reads atomically. It *acquires* with an atomic that gives it
//! a value. Vector clocks over a million waves would be too dear, so all releases are numbered in
//! one sequence, and a wave that acquires anything learns of every release so far. That can hide a
//! race between waves that both use atomics, but never invents one.
//!
//! The waves of a group share their L1, so among them a release needs no fence. For any other group
//! it covers only the stores that `s_waitcnt` had seen complete, which is what a fence compiles to
//! ("Memory Model GFX90A" in LLVM's AMDGPUUsage.rst). gfx942 deals groups out to dies that each have
//! an L2, so for a group on another die a plain store must also have been written back from there
//! ("Memory Model GFX942").

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use hsa_sim_isa::{AccessKind, Chip};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::idioms::Idioms;
use crate::code::Peek;
use crate::finding::Actor;

/// What an access means for races.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Read,
    Write,
    /// An atomic addition or the like. It races with plain accesses.
    Arithmetic,
    /// An exchange, or a store that has turned out to be atomic. Locks and flags mix these with
    /// what look like plain loads and stores, so it races with nothing, and a load of it acquires.
    Flag,
}

impl Kind {
    pub fn verb(self) -> &'static str {
        let access = match self {
            Self::Read => AccessKind::Read,
            Self::Write => AccessKind::Write,
            Self::Arithmetic | Self::Flag => AccessKind::Atomic,
        };
        access.verb()
    }

    pub fn past_verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "wrote",
            Self::Arithmetic | Self::Flag => "atomically changed",
        }
    }
}

/// An access, and where its wave stands.
#[derive(Clone, Copy)]
pub(crate) struct Accessor {
    pub actor: Actor,
    pub kind: Kind,
    /// Whether the instruction gives the wave a value.
    pub returns_value: bool,
    pub step: u32,
    /// The step at which its group last passed a barrier.
    pub barrier_step: u32,
    /// The wave's stores before this step are complete.
    pub complete_before: u32,
    /// The step of the wave's last plain load or store.
    pub last_plain: u32,
    /// See [`Earlier::is_cached`].
    pub is_cached: bool,
    /// The number of the last release that the wave knows of.
    pub known: u64,
}

impl Accessor {
    pub fn release(&self) -> Release {
        Release {
            group: self.actor.group as u32,
            wave: self.actor.wave() as u8,
            step: self.step,
            barrier_step: self.barrier_step,
            complete_before: self.complete_before,
            last_plain: self.last_plain,
        }
    }
}

/// A wave at the moment when it released. The fields are those of [`Accessor`].
#[derive(Clone, Copy)]
pub(crate) struct Release {
    pub group: u32,
    pub wave: u8,
    pub step: u32,
    pub barrier_step: u32,
    pub complete_before: u32,
    pub last_plain: u32,
}

/// An access that a shadow remembers.
#[derive(Clone, Copy)]
pub(super) struct Earlier {
    pub group: u32,
    pub wave: u8,
    pub step: u32,
    pub kind: Kind,
    /// It is a store that stays in its die's L2.
    pub is_cached: bool,
}

/// A wave's releases, each with its number. Those before the latest are merged into one that has
/// the number of the first and the reach of the last.
#[derive(Clone, Copy)]
struct History {
    older: (u64, Release),
    latest: (u64, Release),
}

#[derive(Default)]
struct Group {
    waves: Vec<History>,
    /// The step at which any of them last wrote its die's L2 back.
    written_back: u32,
}

/// The releases of one dispatch.
pub(crate) struct Ordering {
    count: AtomicU64,
    by_group: Mutex<FxHashMap<u32, Group>>,
    dies: u32,
    idioms: Idioms,
}

impl Ordering {
    pub fn new(chip: Chip) -> Self {
        Self {
            count: AtomicU64::new(0),
            by_group: Mutex::default(),
            dies: chip.dies(),
            idioms: Idioms::new(chip),
        }
    }

    /// Call this before any other wave can learn of the release.
    pub fn release(&self, release: Release) {
        let mut groups = self.by_group.lock();
        let histories = &mut groups.entry(release.group).or_default().waves;
        let numbered = || (self.count.fetch_add(1, SeqCst) + 1, release);
        match histories
            .iter_mut()
            .find(|it| it.latest.1.wave == release.wave)
        {
            None => {
                let first = numbered();
                histories.push(History {
                    older: first,
                    latest: first,
                });
            }
            Some(history) if history.latest.1.step >= release.step => {}
            // A wave that spins has nothing new to release.
            Some(history) if history.latest.1.last_plain == release.last_plain => {
                history.latest.1 = release;
            }
            Some(history) => {
                history.older.1 = history.latest.1;
                history.latest = numbered();
            }
        }
    }

    /// A wave writes its die's L2 back.
    pub fn write_back(&self, accessor: &Accessor) {
        let mut groups = self.by_group.lock();
        let group = groups.entry(accessor.actor.group as u32).or_default();
        group.written_back = accessor.step;
    }

    /// Whether two groups have different L2 caches.
    pub(super) fn are_on_different_dies(&self, one: u32, other: u32) -> bool {
        one % self.dies != other % self.dies
    }

    /// Call this after the access that acquires.
    pub(super) fn acquire(&self, accessor: &mut Accessor) {
        accessor.known = self.releases();
    }

    /// How many there have been.
    pub fn releases(&self) -> u64 {
        self.count.load(SeqCst)
    }

    /// Whether an earlier access happens before this one.
    #[inline]
    pub(super) fn orders(&self, earlier: Earlier, accessor: &Accessor) -> bool {
        let same_group = earlier.group == accessor.actor.group as u32;
        let in_order = earlier.step <= accessor.barrier_step
            || usize::from(earlier.wave) == accessor.actor.wave();
        same_group && in_order || accessor.known != 0 && self.was_released(earlier, accessor)
    }

    fn was_released(&self, earlier: Earlier, accessor: &Accessor) -> bool {
        let (own_group, known) = (accessor.actor.group as u32, accessor.known);
        let same_group = earlier.group == own_group;
        let covers = |(number, release): (u64, Release)| {
            let is_complete =
                same_group || earlier.kind != Kind::Write || earlier.step < release.complete_before;
            let is_released = if earlier.wave == release.wave {
                earlier.step <= release.step && is_complete
            } else {
                earlier.step <= release.barrier_step
            };
            number <= known && is_released
        };
        let groups = self.by_group.lock();
        let Some(group) = groups.get(&earlier.group) else {
            return false;
        };
        let is_stranded = earlier.is_cached
            && group.written_back < earlier.step
            && self.are_on_different_dies(earlier.group, own_group);
        let mut histories = group.waves.iter();
        !is_stranded && histories.any(|history| covers(history.latest) || covers(history.older))
    }

    /// Whether the instruction at `pc` polls, and so is an atomic load whatever it looks like.
    pub fn polls(&self, pc: u64, peek: Peek) -> bool {
        self.idioms.polls(pc, peek)
    }

    /// Whether the load at `pc` starts a compare-and-swap, and so goes with other waves' atomics.
    pub fn guesses(&self, pc: u64, peek: Peek) -> bool {
        self.idioms.guesses(pc, peek)
    }

    /// Whether the store at `pc` is awaited at once, as an atomic one in assembly is.
    pub fn is_awaited(&self, pc: u64, peek: Peek) -> bool {
        self.idioms.is_awaited(pc, peek)
    }
}
