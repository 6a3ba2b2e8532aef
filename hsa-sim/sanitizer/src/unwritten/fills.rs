//! What never-written bytes hold in each replica, and what a stored byte then says of its source.

pub(super) const REPLICAS: usize = 4;

/// A pattern that repeats from each multiple of 8.
#[derive(Clone, Copy)]
pub(super) struct Fill([u8; 8]);

/// As integers of any width the first three are zero, large and very negative, and as floats zero,
/// huge and tiny. Every bit is 0 in one and 1 in another.
///
/// In the last, the first 2 bytes, the first 4 and all 8 are each a signalling NaN. It survives a
/// product with zero, and any arithmetic makes it quiet, so that `y += 0` is no mere copy.
pub(super) const FILLS: [Fill; REPLICAS] = [
    Fill([0x00; 8]),
    Fill([0x7f; 8]),
    Fill([0x81; 8]),
    Fill([0x81, 0xfc, 0x81, 0xff, 0x81, 0x81, 0xf1, 0xff]),
];

impl Fill {
    #[inline]
    pub fn at(self, address: usize) -> u8 {
        self.0[address % 8]
    }
}

/// What a byte is, going by what each replica has stored in it.
#[derive(Debug, PartialEq)]
pub(super) enum Stored {
    /// It owes nothing to never-written memory.
    Written,
    /// A never-written byte, from any address.
    Copied,
    /// Some bits of one, as when a bit field has been set.
    PartlyCopied,
    Computed,
}

impl Stored {
    pub fn judge(values: [u8; REPLICAS]) -> Self {
        let differing = values.iter().fold(0, |all, value| all | value ^ values[0]);
        let is_copy_of = |address| {
            let mut replicas = values.iter().zip(FILLS);
            replicas.all(|(value, fill)| (value ^ fill.at(address)) & differing == 0)
        };
        match differing {
            0 => Self::Written,
            _ if !(0..8).any(is_copy_of) => Self::Computed,
            u8::MAX => Self::Copied,
            _ => Self::PartlyCopied,
        }
    }
}
