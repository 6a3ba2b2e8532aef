//! The decoded code of one launch. An instruction is fetched when it is first reached.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::context::Action;
use crate::decode::Encoding;
use crate::observer::Watch;
use crate::{
    AccessKind, Chip, Class, Effects, FaultKind, Launch, Memory, MemoryOp, Register, space,
};

/// Bounds what a wave that strays into data can make us keep.
const MAX_ENTRIES: usize = 1 << 20;

pub(crate) struct Entry {
    pub action: Action,
    pub pc: u64,
    pub next_pc: u64,
    pub is_vector: bool,
    /// Guesses at the entries that follow when it does not jump, and when it does.
    pub successors: [Cell<usize>; 2],
    pub effects: Effects,
    /// The operands that a load overwrites, which must be put back if it is restarted.
    pub overwritten: Box<[Register]>,
}

#[derive(Default)]
pub(crate) struct Code {
    launch: u64,
    chip: Chip,
    pub entries: Vec<Entry>,
    index_of_pc: BTreeMap<u64, usize>,
}

impl Code {
    /// Forgets the code of any other launch, which may since have been unloaded.
    pub fn select(&mut self, launch: &Launch) {
        if self.launch != launch.serial {
            self.launch = launch.serial;
            self.chip = launch.dispatch.chip;
            self.clear();
        }
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.index_of_pc.clear();
    }

    /// The index of the entry for this address.
    pub fn find(&mut self, pc: u64, memory: &mut dyn Memory) -> Result<usize, FaultKind> {
        if let Some(&index) = self.index_of_pc.get(&pc) {
            return Ok(index);
        }
        if self.entries.len() == MAX_ENTRIES {
            self.clear();
        }
        self.entries.push(fetch(self.chip, pc, memory)?);
        self.index_of_pc.insert(pc, self.entries.len() - 1);
        Ok(self.entries.len() - 1)
    }
}

#[cold]
fn fetch(chip: Chip, pc: u64, memory: &mut dyn Memory) -> Result<Entry, FaultKind> {
    let mut word_at = |address: u64| {
        let mut word = [0];
        let mut global = space::Global::new(memory, Watch(None), space::Policy::default());
        global
            .read_words(address & !3, AccessKind::Fetch, &mut word)
            .map(|()| word[0])
    };
    let first = word_at(pc)?;
    let encoding = Encoding::of(first)?;
    let size = encoding.size(chip, first);
    let second = if size == 8 {
        word_at(pc.wrapping_add(4))?
    } else {
        0
    };
    let instruction = encoding.decode(chip, first, second)?;
    let effects = instruction.effects;
    let overwritten = match effects.class {
        Class::Memory(_, MemoryOp::Load) => effects.reads.common(&effects.writes).collect(),
        _ => Box::default(),
    };
    Ok(Entry {
        effects,
        overwritten,
        action: instruction
            .action
            .ok_or(FaultKind::Unsupported(instruction.name[0]))?,
        pc,
        next_pc: pc.wrapping_add(size.into()),
        successors: Default::default(),
        is_vector: encoding.is_vector,
    })
}
