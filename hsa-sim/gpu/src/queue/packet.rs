//! AQL packets.

use crate::checks::Scope;

const VENDOR: u32 = 0;
pub(super) const INVALID: u32 = 1;
const DISPATCH: u32 = 2;
const BARRIER_AND: u32 = 3;
const BARRIER_OR: u32 = 5;
const VENDOR_PM4: u32 = 1;
const VENDOR_BARRIER_VALUE: u32 = 2;

/// A copy of a ring's slot.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(8))]
pub(crate) struct Slot(pub [u32; 16]);

#[derive(Clone, Copy)]
pub(crate) struct DispatchPacket {
    pub dimensions: u8,
    pub group: [u16; 3],
    pub grid: [u32; 3],
    pub scratch: u32,
    pub lds: u32,
    pub object: u64,
    pub kernarg: u64,
}

/// What a barrier waits for. Null signals are ignored.
#[derive(Clone, Copy)]
pub(super) enum Barrier {
    All([u64; 5]),
    Any([u64; 5]),
    Value {
        signal: [u64; 1],
        value: i64,
        mask: i64,
        condition: u32,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Body {
    Dispatch(DispatchPacket),
    Barrier(Barrier),
    /// An indirect buffer of PM4 commands. Runtimes use it to invalidate caches for new code.
    Commands {
        address: u64,
        words: u32,
    },
    UnknownVendor,
    Unknown,
}

impl Slot {
    fn pair(&self, word: usize) -> u64 {
        u64::from(self.0[word]) | u64::from(self.0[word + 1]) << 32
    }

    fn scope(&self, shift: u32) -> Scope {
        match self.0[0] >> shift & 3 {
            0 => Scope::None,
            1 => Scope::Agent,
            _ => Scope::System,
        }
    }

    /// Whether all but the header is the same.
    pub fn has_body_of(&self, other: &Self) -> bool {
        self.0[0] >> 16 == other.0[0] >> 16 && self.0[1..] == other.0[1..]
    }

    pub(super) fn has_barrier_bit(&self) -> bool {
        self.0[0] >> 8 & 1 != 0
    }

    pub(super) fn acquire(&self) -> Scope {
        self.scope(9)
    }

    pub(super) fn release(&self) -> Scope {
        self.scope(11)
    }

    pub(super) fn completion(&self) -> u64 {
        self.pair(14)
    }

    pub(super) fn body(&self) -> Body {
        let words = &self.0;
        let dependencies = || [2, 4, 6, 8, 10].map(|word| self.pair(word));
        match (words[0] & 0xff, words[0] >> 16 & 0xff) {
            (DISPATCH, setup) => Body::Dispatch(DispatchPacket {
                dimensions: setup as u8 & 3,
                group: [words[1] as u16, (words[1] >> 16) as u16, words[2] as u16],
                grid: [words[3], words[4], words[5]],
                scratch: words[6],
                lds: words[7],
                object: self.pair(8),
                kernarg: self.pair(10),
            }),
            (BARRIER_AND, _) => Body::Barrier(Barrier::All(dependencies())),
            (BARRIER_OR, _) => Body::Barrier(Barrier::Any(dependencies())),
            (VENDOR, VENDOR_BARRIER_VALUE) => Body::Barrier(Barrier::Value {
                signal: [self.pair(2)],
                value: self.pair(4) as i64,
                mask: self.pair(6) as i64,
                condition: words[8],
            }),
            (VENDOR, VENDOR_PM4) => Body::Commands {
                address: self.pair(2) & !3,
                words: words[4] & 0xf_ffff,
            },
            (VENDOR, _) => Body::UnknownVendor,
            _ => Body::Unknown,
        }
    }
}

impl Barrier {
    pub fn signals(&self) -> impl Iterator<Item = u64> + '_ {
        let all = match self {
            Self::All(signals) | Self::Any(signals) => &signals[..],
            Self::Value { signal, .. } => signal,
        };
        all.iter().copied().filter(|&signal| signal != 0)
    }

    /// Whether it lets the queue go on.
    pub fn is_met<E>(&self, mut load: impl FnMut(u64) -> Result<i64, E>) -> Result<bool, E> {
        let (mut met, mut unmet) = (0, 0);
        for signal in self.signals() {
            let seen = load(signal)?;
            let holds = match *self {
                Self::All(_) | Self::Any(_) => seen == 0,
                Self::Value {
                    value,
                    mask,
                    condition,
                    ..
                } => match condition & 3 {
                    0 => seen & mask == value,
                    1 => seen & mask != value,
                    2 => seen & mask < value,
                    _ => seen & mask >= value,
                },
            };
            *(if holds { &mut met } else { &mut unmet }) += 1;
        }
        Ok(unmet == 0 || met > 0 && matches!(self, Self::Any(_)))
    }
}
