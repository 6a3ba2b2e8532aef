//! The memory that a segment of a graph uses, with each range listed once.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::memory::OwnedView;
use crate::order::Access;
use crate::stream::Step;
use crate::submit::Use;

/// Counts the uses of each range, so that one step can be replaced without looking at the others.
#[derive(Default)]
pub(super) struct UseTable {
    entries: Vec<Entry>,
    /// The index of each view's entry, by its identity.
    indices: HashMap<(usize, Range<usize>), usize>,
}

struct Entry {
    view: OwnedView,
    /// By [`Access`].
    counts: [usize; 3],
    /// What it needs of the contents from before the replay, as [`UseTable::find_needs`] found.
    need: Option<Access>,
}

/// The bytes of each block that the steps so far have overwritten.
#[derive(Default)]
pub(super) struct Overwritten(HashMap<usize, Ranges>);

impl UseTable {
    pub(super) fn add(&mut self, step: &Step) {
        for (view, access) in &step.views {
            let index = *(self.indices.entry(view.identity())).or_insert(self.entries.len());
            if index == self.entries.len() {
                self.entries.push(Entry {
                    view: view.clone(),
                    counts: [0; 3],
                    need: None,
                });
            }
            self.entries[index].counts[*access as usize] += 1;
        }
    }

    /// Undoes [`add`](Self::add).
    pub(super) fn remove(&mut self, step: &Step) {
        for (view, access) in &step.views {
            let index = self.indices[&view.identity()];
            self.entries[index].counts[*access as usize] -= 1;
            if self.entries[index].counts == [0; 3] {
                self.indices.remove(&view.identity());
                self.entries.swap_remove(index);
                if let Some(moved) = self.entries.get(index) {
                    self.indices.insert(moved.view.identity(), index);
                }
            }
        }
    }

    pub(super) fn views(&self) -> impl Iterator<Item = &OwnedView> {
        self.entries.iter().map(|entry| &entry.view)
    }

    /// Passes on what the segment does to memory, as one operation would. Unless the needs are known,
    /// each range that some step reads is taken to need its earlier contents.
    #[inline]
    pub(super) fn each_use<'a>(&'a self, needs_are_known: bool, mut add: impl FnMut(Use<'a>)) {
        for entry in &self.entries {
            let access = match entry.counts {
                [_, 0, 0] => Access::Read,
                [0, 0, _] => Access::Overwrite,
                _ => Access::Update,
            };
            let need = if needs_are_known {
                entry.need
            } else {
                Some(access)
            };
            if let Some(used) = entry.view.view().used(access) {
                add(used.checked_as(need));
            }
        }
    }

    /// Works out what its `steps` need from before the replay. Bytes that an earlier step has
    /// overwritten do not depend on what was there before, even if failed work wrote that.
    pub(super) fn find_needs<'a>(
        &mut self,
        steps: impl Iterator<Item = &'a Step>,
        overwritten: &mut Overwritten,
    ) {
        self.entries.iter_mut().for_each(|entry| entry.need = None);
        for (view, access) in steps.flat_map(|step| &step.views) {
            let (block, range) = view.identity();
            let overwritten = overwritten.0.entry(block).or_default();
            if overwritten.contains(&range) {
                continue;
            }
            if *access == Access::Overwrite {
                overwritten.insert(range);
            }
            let need = &mut self.entries[self.indices[&view.identity()]].need;
            *need = match (*need, *access) {
                (None, access) => Some(access),
                (Some(Access::Read), Access::Update | Access::Overwrite) => Some(Access::Update),
                (first, _) => first,
            };
        }
    }
}

/// A set of bytes, as the start and end of ranges that do not touch.
#[derive(Default)]
struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    fn contains(&self, range: &Range<usize>) -> bool {
        let before = self.0.range(..=range.start).next_back();
        before.is_some_and(|(_, &end)| range.end <= end)
    }

    fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back()
            && other_end >= start
        {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }
}
