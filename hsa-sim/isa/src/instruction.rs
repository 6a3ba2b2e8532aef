//! An instruction before and after it is decoded.

use crate::context::{Action, Context, Step};
use crate::host::vectorised_action;
use crate::{Chip, Effects};

/// An instruction as it is encoded.
#[derive(Clone, Copy)]
pub(crate) struct Bits {
    /// Its one or two words, the first in the low half.
    words: u64,
    /// The chip whose meaning they have.
    pub chip: Chip,
}

impl Bits {
    pub fn new(chip: Chip, first: u32, second: u32) -> Self {
        let words = u64::from(first) | u64::from(second) << 32;
        Self { words, chip }
    }

    pub fn field(self, lowest: u32, width: u32) -> u32 {
        (self.words >> lowest & ((1 << width) - 1)) as u32
    }

    pub fn signed(self, lowest: u32, width: u32) -> i64 {
        (self.words << (64 - lowest - width)) as i64 >> (64 - width)
    }

    pub fn flag(self, bit: u32) -> bool {
        self.words >> bit & 1 != 0
    }

    pub fn literal(self) -> u32 {
        self.field(32, 32)
    }
}

/// A decoded instruction.
pub(crate) struct Instruction {
    /// The mnemonic, in two parts, since encodings share tables and differ in prefix.
    pub name: [&'static str; 2],
    /// `None` if it is not simulated. The first part of the name is then all of it.
    pub action: Option<Action>,
    pub effects: Effects,
}

impl Instruction {
    pub fn new(
        name: [&'static str; 2],
        action: impl Fn(&mut Context) -> Step + Send + 'static,
    ) -> Self {
        Self::of(name, Some(Box::new(action)))
    }

    /// For an action that loops over lanes, and is marked to be inlined.
    pub fn vectorised(
        name: [&'static str; 2],
        action: impl Fn(&mut Context) -> Step + Send + 'static,
    ) -> Self {
        Self::of(name, Some(vectorised_action(action)))
    }

    pub fn unsupported(name: &'static str) -> Self {
        Self::of([name, ""], None)
    }

    fn of(name: [&'static str; 2], action: Option<Action>) -> Self {
        Self {
            name,
            action,
            effects: Effects::default(),
        }
    }

    /// Says what it uses. A register that is left out is only left unchecked, but one too many
    /// is a false alarm.
    pub fn with(self, effects: Effects) -> Self {
        Self { effects, ..self }
    }
}

/// Finds an opcode's row in a table.
pub(crate) fn look_up<T: Copy>(
    table: &[(u8, &'static str, T)],
    opcode: u32,
) -> Option<(&'static str, T)> {
    let row = table.iter().find(|row| u32::from(row.0) == opcode)?;
    Some((row.1, row.2))
}
