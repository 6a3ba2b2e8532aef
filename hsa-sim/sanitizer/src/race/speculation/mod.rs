//! Excuses loads from LDS that the compiler has made ahead of their condition.
//!
//! LLVM may load a `__shared__` variable where the source does not, since that cannot fault. It
//! turns `if (id == 0) sum += carry` into a load by every wave and a select, moves such a load out
//! of a loop, or merges it with its neighbours. Such a load may race, and its value is thrown away.
//!
//! So a race with a load from one fixed place is reported only if the value matters to that wave,
//! which a [`Trial`] finds out. The store may come long after the load, so a copy of the wave is
//! kept from just after its load: from the 1st in a dispatch, then the 16th, the 256th and so on.

mod trial;

use hsa_sim_isa::{Launch, Position, Register, WaveReplica};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::trial::Trial;
use super::Offsets;
use crate::code::Code;
use crate::finding::{Actor, Checked, Finding};

/// Further loads of a dispatch are not excused.
const MOST_COPIES: usize = 256;
const COPY_EVERY: u32 = 16;

/// An instruction's address, the wave, and which of the instruction's two accesses is meant.
type Key = (u64, usize, usize);

/// A load that has had the same address in every lane, every time.
struct Load {
    offset: usize,
    size: usize,
    count: u32,
    /// The count at which the wave is copied next.
    next_copy: u32,
    /// Its index in [`Speculation::copies`].
    copy: usize,
    /// The register that gets its first word.
    register: u16,
    /// A bit for each of its words that has made no difference.
    idle_words: u8,
}

/// A race that is reported if this word of this load matters.
struct Doubt {
    key: Key,
    word: usize,
    finding: Box<Finding>,
}

#[derive(Default)]
pub(crate) struct Speculation {
    dispatch: u64,
    /// `None` for a load whose address has changed.
    loads: FxHashMap<Key, Option<Load>>,
    /// They outlive the dispatch, to save allocating them.
    copies: Vec<WaveReplica>,
    copies_in_use: usize,
    /// What the present instruction has left for [`after`](Self::after).
    to_copy: SmallVec<[Key; 2]>,
    doubts: Vec<Doubt>,
    trial: Option<Box<Trial>>,
}

impl Speculation {
    pub fn start(&mut self, dispatch: u64) {
        if std::mem::replace(&mut self.dispatch, dispatch) != dispatch {
            self.loads.clear();
            self.copies_in_use = 0;
        }
        self.to_copy.clear();
        self.doubts.clear();
    }

    /// Notes a load by a `ds_` instruction. `half` is 1 for the second of one with two addresses.
    #[inline]
    pub fn note(&mut self, actor: Actor, half: usize, offsets: &Offsets) {
        if let Some(offset) = offsets.only() {
            self.note_uniform((actor.pc, actor.wave(), half), offset, offsets.size.into());
        }
    }

    fn note_uniform(&mut self, key: Key, offset: usize, size: usize) {
        let in_use = &mut self.copies_in_use;
        let entry = self.loads.entry(key).or_insert_with(|| {
            (*in_use < MOST_COPIES).then(|| Load {
                offset,
                size,
                count: 0,
                next_copy: 1,
                copy: std::mem::replace(in_use, *in_use + 1),
                register: 0,
                idle_words: 0,
            })
        });
        entry.take_if(|load| load.offset != offset);
        if let Some(load) = entry {
            load.count = load.count.wrapping_add(1);
            if load.count == load.next_copy {
                load.next_copy = load.count.wrapping_mul(COPY_EVERY);
                load.idle_words = 0;
                self.to_copy.push(key);
            }
        }
    }

    /// Weighs a race between a store and `reader`'s load of the byte at `offset`. It fails now if the
    /// load cannot be excused, and in [`after`](Self::after) if it turns out to matter.
    pub fn weigh(
        &mut self,
        reader: Actor,
        offset: usize,
        finding: impl FnOnce() -> Box<Finding>,
    ) -> Checked {
        let found = [0, 1].into_iter().find_map(|half| {
            let key = (reader.pc, reader.wave(), half);
            let load = self.loads.get(&key)?.as_ref()?;
            let within = offset
                .checked_sub(load.offset)
                .filter(|&it| it < load.size)?;
            Some((key, load, within / 4))
        });
        let Some((key, load, word)) = found else {
            return Err(finding());
        };
        let is_waiting = || {
            self.doubts
                .iter()
                .any(|it| (it.key, it.word) == (key, word))
        };
        if load.idle_words >> word & 1 == 0 && !is_waiting() {
            let finding = finding();
            self.doubts.push(Doubt { key, word, finding });
        }
        Ok(())
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.to_copy.is_empty() && self.doubts.is_empty())
    }

    /// Once the instruction has been executed. `gaps` gives the parts of LDS that were never written.
    #[cold]
    pub fn after(
        &mut self,
        position: &Position,
        (launch, code): (&Launch, Code),
        gaps: impl Fn() -> Vec<std::ops::Range<usize>>,
    ) -> Checked {
        if self.copies.len() < self.copies_in_use {
            self.copies
                .resize_with(self.copies_in_use, Default::default);
        }
        let writes = &position.effects().writes;
        for key @ (_, _, half) in self.to_copy.drain(..) {
            if let Some(Some(load)) = self.loads.get_mut(&key)
                && let Some(Register::Vector(first)) = writes.common(writes).next()
            {
                load.register = first + (half * load.size / 4) as u16;
                position.copy_wave(&mut self.copies[load.copy]);
            }
        }
        for Doubt { key, word, finding } in self.doubts.drain(..) {
            let Some(Some(load)) = self.loads.get_mut(&key) else {
                return Err(finding);
            };
            let trial = self.trial.get_or_insert_default();
            let now = trial.prepare(position, &gaps(), load.offset + 4 * word);
            let (wave, register) = (&self.copies[load.copy], load.register + word as u16);
            if trial.matters(launch, code, wave, register, now) {
                return Err(finding);
            }
            load.idle_words |= 1 << word;
        }
        Ok(())
    }
}
