//! What a check has found, before it is put into words.

use hsa_sim_isa::LANES;

/// A kind of mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// An access outside a buffer, or after its drop.
    Bounds,
    /// An access that the launch's arguments do not allow.
    Argument,
    /// An access outside the group's LDS.
    Lds,
    /// Conflicting accesses of two waves with nothing to order them.
    Race,
    /// A use of memory that was never written.
    Unwritten,
    /// Waves of a group that wait at different barriers.
    Barrier,
    /// A register used before its `s_waitcnt`.
    Wait,
}

/// A work-item at an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Actor {
    /// The workgroup's index in the grid.
    pub group: u64,
    /// The work-item's index in the group.
    pub item: u16,
    pub pc: u64,
}

impl Actor {
    pub fn wave(self) -> usize {
        usize::from(self.item) / LANES
    }

    /// Another work-item of the same wave.
    pub fn in_lane(self, lane: usize) -> Self {
        let item = (self.wave() * LANES + lane % LANES) as u16;
        Self { item, ..self }
    }

    /// Shadow memory keeps only the low half of an instruction's address. The whole is taken to be
    /// the one nearest to this actor's.
    pub fn widen(self, pc: u32) -> u64 {
        let distance = pc.wrapping_sub(self.pc as u32).cast_signed();
        self.pc.wrapping_add_signed(distance.into())
    }
}

/// One work-item's part in a finding.
#[derive(Clone, Debug)]
pub(crate) struct Side {
    pub actor: Actor,
    /// The calls that led there, outermost first, if they are known.
    pub callers: Vec<u64>,
    /// What it does, in words that follow the work-item's name.
    pub action: String,
}

/// A mistake or a fault of a kernel, with the work-items that have a part in it.
#[derive(Clone, Debug)]
pub struct Finding {
    /// `None` for a fault that no check found, such as a trap.
    pub mistake: Option<Mistake>,
    /// The global address concerned, or 0.
    pub address: u64,
    pub(crate) title: String,
    /// The first is the work-item that was stopped.
    pub(crate) sides: Vec<Side>,
    /// Whole sentences, for the long report.
    pub(crate) notes: Vec<String>,
}

/// What a check returns.
pub(crate) type Checked<T = ()> = Result<T, Box<Finding>>;

impl Finding {
    #[cold]
    pub(crate) fn new(mistake: Mistake, title: &str, actor: Actor, action: String) -> Box<Self> {
        let finding = Box::new(Self {
            mistake: Some(mistake),
            address: 0,
            title: title.into(),
            sides: Vec::new(),
            notes: Vec::new(),
        });
        finding.and(actor, action)
    }

    /// A fault that no check found. Whoever reports it says what the work-item did.
    pub(crate) fn fault(actor: Actor) -> Self {
        let side = Side {
            actor,
            callers: Vec::new(),
            action: String::new(),
        };
        Self {
            mistake: None,
            address: 0,
            title: String::new(),
            sides: vec![side],
            notes: Vec::new(),
        }
    }

    pub(crate) fn and(mut self: Box<Self>, actor: Actor, action: String) -> Box<Self> {
        self.sides.push(Side {
            actor,
            callers: Vec::new(),
            action,
        });
        self
    }

    /// For a finding about memory, whether that is LDS.
    pub(crate) fn is_in_lds(&self) -> bool {
        self.address == 0
    }

    pub(crate) fn at(mut self: Box<Self>, address: u64) -> Box<Self> {
        self.address = address;
        self
    }

    pub(crate) fn note(mut self: Box<Self>, note: impl Into<String>) -> Box<Self> {
        self.notes.push(note.into());
        self
    }
}

/// A count of bytes, in words.
pub(crate) fn bytes(count: usize) -> String {
    match count {
        1 => "1 byte".into(),
        _ => format!("{count} bytes"),
    }
}

/// The set bits of a mask, lowest first.
#[inline]
pub(crate) fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
