//! What the checks of all the workgroups of one dispatch share.

use std::ops::Range;
use std::sync::Arc;

use hsa_sim_isa::{LANES, Launch};

use crate::buffers::Ticket;
use crate::race::{GlobalShadow, HeldRaces, Ordering};

/// Which checks are made. Each field stands for the [`Mistake`](crate::Mistake) of its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's own text covers them")]
pub struct Checks {
    pub bounds: bool,
    pub argument: bool,
    pub lds: bool,
    pub race: bool,
    pub unwritten: bool,
    pub barrier: bool,
    pub wait: bool,
}

/// What makes a [`KernelChecker`].
pub struct KernelSpec {
    /// The dispatch.
    pub launch: Launch,
    /// The checks to make.
    pub checks: Checks,
    /// Those of them that also report what some correct code does on purpose.
    pub pedantic: Checks,
    /// The kernel is a region of OpenMP's, and so holds LLVM's device library.
    pub is_openmp: bool,
    /// The size of the kernel's arguments, or 0 if it is not known.
    pub kernarg_size: u32,
    /// It tells the dispatch from every other that a [`GroupChecker`](crate::GroupChecker) serves.
    pub id: u64,
    /// What the program's runtime has told of its buffers and arguments.
    pub ticket: Arc<Ticket>,
}

/// The state that the checks keep for one dispatch. It grows with the memory that is touched.
pub struct KernelChecker {
    pub(crate) spec: KernelSpec,
    pub(crate) ordering: Ordering,
    /// `None` if nothing can race.
    pub(crate) shadow: Option<GlobalShadow>,
    pub(crate) held_races: HeldRaces,
    /// The packet and the arguments, which every wave reads and none writes.
    pub(crate) constants: [Range<u64>; 2],
}

impl KernelChecker {
    /// Starts on a dispatch.
    pub fn new(spec: KernelSpec) -> Self {
        let dispatch = spec.launch.dispatch();
        let items: usize = dispatch.group.iter().map(|&n| usize::from(n)).product();
        let has_several_waves = items > LANES || spec.launch.group_count() > 1;
        let range = |start: u64, len: u32| start..start.saturating_add(len.into());
        Self {
            ordering: Ordering::new(dispatch.chip),
            shadow: (spec.checks.race && has_several_waves).then(GlobalShadow::default),
            held_races: HeldRaces::new(spec.launch.group_count()),
            constants: [
                range(dispatch.packet_address, 64),
                range(dispatch.kernarg_address, spec.kernarg_size),
            ],
            spec,
        }
    }

    /// The dispatch.
    pub fn launch(&self) -> &Launch {
        &self.spec.launch
    }

    pub(crate) fn is_polled_near(&self, address: u64) -> bool {
        self.shadow
            .as_ref()
            .is_some_and(|it| it.is_polled_near(address))
    }

    /// Whether any check is on. If none is, groups run faster with no observer.
    pub fn has_checks(&self) -> bool {
        self.spec.checks != Checks::default()
    }
}
