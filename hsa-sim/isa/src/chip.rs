//! The chips whose machine code is interpreted.

/// A processor. The two share most of their instructions, and each decoder says where they differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Chip {
    /// CDNA 2: MI210, MI250 and MI250X.
    #[default]
    Gfx90a,
    /// CDNA 3: MI300A, MI300X and MI325X.
    Gfx942,
}

impl Chip {
    /// Every chip.
    pub const ALL: [Self; 2] = [Self::Gfx90a, Self::Gfx942];

    /// LLVM's name for it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gfx90a => "gfx90a",
            Self::Gfx942 => "gfx942",
        }
    }

    /// The chip of this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|chip| chip.name().eq_ignore_ascii_case(name))
    }

    /// The compute units of one GPU: a die of an MI250X, or a whole MI300X.
    pub const fn compute_units(self) -> u32 {
        match self {
            Self::Gfx90a => 110,
            Self::Gfx942 => 304,
        }
    }

    /// The shader engines of each of its [dies](Self::dies).
    pub const fn engines_per_die(self) -> u32 {
        match self {
            Self::Gfx90a => 8,
            Self::Gfx942 => 4,
        }
    }

    /// How many accelerator dies (XCDs) one GPU has, each with an L2 of its own. The groups of a
    /// dispatch are dealt out to them in turn.
    pub const fn dies(self) -> u32 {
        match self {
            Self::Gfx90a => 1,
            Self::Gfx942 => 8,
        }
    }
}

impl std::fmt::Display for Chip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
