//! OpenMP's device data environment: which host memory has a copy on the device, and for how long.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::clause::{Clause, MapType, for_each_item};
use crate::memory::Memory;
use crate::{libraries, strided};

/// Mappings by the host address at which they begin. None overlap.
#[derive(Default)]
pub struct Maps {
    table: BTreeMap<usize, Mapping>,
    /// Grows each time that a construct enters or exits.
    step: u64,
}

struct Mapping {
    begin: usize,
    end: usize,
    /// The array or structure that it is part of.
    base: usize,
    device: u64,
    /// `None` for a global or an associated pointer, which no construct unmaps.
    counted: Option<Counted>,
    /// The references of `ompx_hold`, which only the end of their own region gives up.
    holds: Count,
    /// It is a `const` global, whose two copies cannot differ and may not be written.
    is_constant: bool,
    /// Pointers inside it that hold a device address on the device, by their host address.
    attached: BTreeMap<usize, Attachment>,
}

struct Counted {
    references: Count,
    allocation: u64,
    made_in: u64,
}

/// A construct changes a count by one at most, however many of its items lie in the mapping
/// (OpenMP 5.2, 5.8.3). So members of structures and a mapper's components need no rules of their own.
#[derive(Default)]
struct Count {
    value: u64,
    changed_in: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Attachment {
    on_host: usize,
    on_device: u64,
}

const POINTER: usize = size_of::<usize>();

impl Count {
    fn change(&mut self, step: u64, by: i64) {
        if std::mem::replace(&mut self.changed_in, step) != step {
            self.value = self.value.saturating_add_signed(by);
        }
    }
}

impl Clause {
    /// For an item that is not mapped.
    fn require_optional(&self) -> Result<()> {
        let Self { begin, size, .. } = self;
        let required = self.kind.contains(MapType::PRESENT) && !libraries::share_memory();
        ensure!(
            !required,
            "{size} bytes at {begin:#x} have the present modifier and are not mapped"
        );
        Ok(())
    }
}

impl Maps {
    /// Maps a construct's items, and notes in each clause where its base is on the device.
    ///
    /// # Safety
    /// The clauses are the compiler's, and describe live host memory.
    pub unsafe fn enter(&mut self, memory: &mut Memory, clauses: &mut [Clause]) -> Result<()> {
        self.step += 1;
        let mut attachments = Vec::new();
        for clause in clauses.iter_mut().filter(|clause| clause.is_mapped()) {
            let mut found = None;
            let enter = |item: &Clause| {
                if item.kind.contains(MapType::ATTACH) {
                    attachments.push(*item);
                } else {
                    // SAFETY: the caller's promise.
                    found = unsafe { self.enter_item(memory, item)? };
                }
                Ok(())
            };
            // SAFETY: the caller's promise.
            unsafe { for_each_item(clause, enter)? };
            clause.on_device = found.filter(|_| clause.mapper.is_none());
        }
        for pointer in attachments {
            // SAFETY: the caller's promise.
            unsafe { self.attach_if_new(memory, &pointer)? };
        }
        Ok(())
    }

    /// Returns the device address of the item's base, if it has one.
    ///
    /// # Safety
    /// The item describes live host memory.
    unsafe fn enter_item(&mut self, memory: &mut Memory, item: &Clause) -> Result<Option<u64>> {
        // SAFETY: the caller's promise.
        let object = unsafe { item.pointee() };
        let (step, kind) = (self.step, item.kind);
        let mut base = None;
        if let Some(mapping) = self.find_or_allocate(memory, &object)? {
            mapping.count(kind, step, 1);
            if kind.contains(MapType::TO)
                && (mapping.is_new(step) || kind.contains(MapType::ALWAYS))
            {
                // SAFETY: the caller's promise.
                unsafe { mapping.send(memory, &object)? };
            }
            base = Some(mapping.translate(object.base));
        }
        if kind.contains(MapType::POINTER_AND_OBJECT) {
            // Unless it is a member, the pointer has no other item: it is a global, or clang has
            // made one item of `map(p, p[0:n])`.
            let pointer = Clause {
                begin: item.base,
                size: POINTER,
                ..*item
            };
            if let Some(mapping) = self.find_or_allocate(memory, &pointer)? {
                if item.parent().is_none() {
                    mapping.count(kind, step, 1);
                }
                let on_device = base.unwrap_or(object.base as u64);
                mapping.attach(memory, pointer.begin, object.base, on_device)?;
            }
        }
        Ok(base)
    }

    /// Since clang 22 a pointer has an item of its own. It is attached once all others are mapped,
    /// if it and its pointee are present and one of them is new.
    ///
    /// # Safety
    /// The item's base is the address of a live pointer.
    unsafe fn attach_if_new(&mut self, memory: &mut Memory, item: &Clause) -> Result<()> {
        let step = self.step;
        // SAFETY: the caller's promise.
        let on_host = unsafe { (item.base as *const usize).read_unaligned() };
        let Some(pointee) = self.find(item.begin, 0) else {
            return Ok(());
        };
        let on_device = pointee.translate(on_host);
        let is_due = pointee.is_new(step) || item.kind.contains(MapType::ALWAYS);
        match self.find(item.base, POINTER) {
            Some(holder) if is_due || holder.is_new(step) => {
                holder.attach(memory, item.base, on_host, on_device)
            }
            _ => Ok(()),
        }
    }

    /// The device address of the base of a clause that has entered. A pointer to nothing that is
    /// mapped keeps its value.
    ///
    /// # Safety
    /// The clause describes live host memory.
    pub unsafe fn device_base(&mut self, clause: &Clause) -> u64 {
        // A later clause may have mapped what this one points at.
        clause.on_device.unwrap_or_else(|| {
            // SAFETY: the caller's promise.
            let Clause {
                base, begin, size, ..
            } = unsafe { clause.pointee() };
            let found = self.find(begin, size);
            found.map_or(base as u64, |mapping| mapping.translate(base))
        })
    }

    /// Gives up a construct's references, copying back and freeing what has no others.
    ///
    /// # Safety
    /// The clauses are the compiler's, and describe live host memory.
    pub unsafe fn exit(&mut self, memory: &mut Memory, clauses: &[Clause]) -> Result<()> {
        self.step += 1;
        let step = self.step;
        // Whether an item is copied back depends on the counts after all items have had their say.
        let (mut wanted, mut unused) = (Vec::new(), Vec::new());
        let mut release = |item: &Clause| {
            if item.kind.contains(MapType::ATTACH) {
                return Ok(());
            }
            if item.kind.contains(MapType::POINTER_AND_OBJECT)
                && item.parent().is_none()
                && let Some(holder) = self.find(item.base, POINTER)
                && holder.attached.contains_key(&item.base)
            {
                holder.count(item.kind - MapType::DELETE, step, -1);
                unused.extend(holder.is_unused().then_some(holder.begin));
            }
            let may_overhang = item.kind.contains(MapType::IMPLICIT);
            let found = self.find(item.begin, item.size);
            let Some(mapping) = found.filter(|m| may_overhang || m.contains(item)) else {
                return item.require_optional();
            };
            mapping.count(item.kind, step, -1);
            if mapping.is_unused() {
                unused.push(mapping.begin);
            }
            if item.kind.contains(MapType::FROM) {
                wanted.push((mapping.begin, *item));
            }
            Ok(())
        };
        for clause in clauses.iter().rev().filter(|clause| clause.is_mapped()) {
            // SAFETY: the caller's promise.
            unsafe { for_each_item(clause, &mut release)? };
        }
        for (begin, item) in wanted {
            let mapping = &self.table[&begin];
            if mapping.is_unused() || item.kind.contains(MapType::ALWAYS) {
                // SAFETY: the caller's promise.
                unsafe { mapping.fetch(memory, &item)? };
            }
        }
        for begin in unused {
            if let Some(counted) = self.table.remove(&begin).and_then(|m| m.counted) {
                memory.free(counted.allocation)?;
            }
        }
        Ok(())
    }

    /// `target update`, which passes over what is not mapped.
    ///
    /// # Safety
    /// The clauses are the compiler's, and describe live host memory.
    pub unsafe fn update(&mut self, memory: &mut Memory, clauses: &[Clause]) -> Result<()> {
        let mut copy = |item: &Clause| match self.find(item.begin, item.size) {
            // SAFETY: the caller's promise.
            Some(mapping) if mapping.contains(item) => unsafe {
                if item.kind.contains(MapType::TO) {
                    mapping.send(memory, item)?;
                }
                if item.kind.contains(MapType::FROM) {
                    mapping.fetch(memory, item)?;
                }
                Ok(())
            },
            _ => item.require_optional(),
        };
        for clause in clauses.iter().filter(|clause| clause.is_mapped()) {
            // SAFETY: the caller's promise.
            unsafe { strided::for_each_run(clause, |run| for_each_item(run, &mut copy))? };
        }
        Ok(())
    }

    /// Maps host memory to device memory that belongs to someone else.
    pub fn associate(&mut self, begin: usize, size: usize, device: u64) -> Result<()> {
        let end = begin
            .checked_add(size)
            .context("the size is out of range")?;
        if let Some(old) = self.overlapping(begin, end) {
            let same = (old.begin, old.end, old.device) == (begin, end, device);
            ensure!(same, "{begin:#x} is already mapped");
            return Ok(());
        }
        let attached = BTreeMap::new();
        let mapping = Mapping {
            begin,
            end,
            base: begin,
            device,
            counted: None,
            holds: Count::default(),
            is_constant: false,
            attached,
        };
        self.table.insert(begin, mapping);
        Ok(())
    }

    pub fn disassociate(&mut self, begin: usize) -> Result<()> {
        let associated = self.table.get(&begin).filter(|m| m.counted.is_none());
        let mapping =
            associated.with_context(|| format!("{begin:#x} is not an associated pointer"))?;
        ensure!(mapping.holds.value == 0, "{begin:#x} is held by ompx_hold");
        self.table.remove(&begin);
        Ok(())
    }

    /// Removes an association whatever holds it, since its library is going.
    pub fn forget(&mut self, begin: usize) {
        self.table.remove(&begin);
    }

    /// Leaves the mapping that begins here out of all copies.
    pub fn make_constant(&mut self, begin: usize) {
        self.table.entry(begin).and_modify(|m| m.is_constant = true);
    }

    /// A line for each mapping.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.table.values().map(|mapping| {
            let Mapping {
                begin,
                end,
                device,
                counted,
                holds,
                ..
            } = mapping;
            let count = counted.as_ref().map(|it| it.references.value + holds.value);
            let count = count.map_or("permanent".into(), |count| format!("references: {count}"));
            format!(
                "{} bytes at {begin:#x} are at {device:#x} ({count})",
                end - begin
            )
        })
    }

    /// The device address for what a lambda has captured, which may lie before a mapped section.
    pub fn translate(&mut self, capture: &Clause) -> Option<u64> {
        Some(
            self.find(capture.begin, capture.size)?
                .translate(capture.begin),
        )
    }

    /// The device address of a host address, if it is mapped.
    pub fn lookup(&self, host: usize) -> Option<u64> {
        Some(
            self.overlapping(host, host.checked_add(1)?)?
                .translate(host),
        )
    }

    fn overlapping(&self, begin: usize, end: usize) -> Option<&Mapping> {
        let (_, last) = self.table.range(..end).next_back()?;
        (last.end > begin).then_some(last)
    }

    /// An item of no size is a pointer, which also matches between a mapping and its base.
    #[inline(always)]
    fn find(&mut self, begin: usize, size: usize) -> Option<&mut Mapping> {
        // Most point at the start of one, and looking up a key costs far less than a range.
        if size == 0
            && let Some(mapping) = self.table.get_mut(&begin)
        {
            // SAFETY: nothing else borrows `self` on this path. The borrow checker would extend a
            // borrow that is returned to the other path too.
            return Some(unsafe { &mut *std::ptr::from_mut(mapping) });
        }
        self.search(begin, size)
    }

    fn search(&mut self, begin: usize, size: usize) -> Option<&mut Mapping> {
        let end = begin.saturating_add(size.max(1));
        if size == 0 && self.overlapping(begin, end).is_none() {
            let (_, next) = self.table.range_mut(begin..).next()?;
            return (next.base <= begin).then_some(next);
        }
        let (_, last) = self.table.range_mut(..end).next_back()?;
        (last.end > begin).then_some(last)
    }

    /// The item's mapping. It has none if it has no size, or is shared with the host.
    fn find_or_allocate(
        &mut self,
        memory: &mut Memory,
        item: &Clause,
    ) -> Result<Option<&mut Mapping>> {
        let Clause {
            base,
            begin,
            size,
            kind,
            ..
        } = *item;
        let is_shared = libraries::share_memory() && !kind.contains(MapType::CLOSE);
        if size == 0
            || is_shared
            || kind.contains(MapType::PRESENT)
            || self.find(begin, size).is_some()
        {
            return match self.find(begin, size) {
                Some(old) if !old.contains(item) && !kind.contains(MapType::IMPLICIT) => bail!(
                    "{size} bytes at {begin:#x} overlap and extend the mapping of {:#x}..{:#x}",
                    old.begin,
                    old.end
                ),
                None => item.require_optional().map(|()| None),
                old => Ok(old),
            };
        }
        let end = begin.checked_add(size);
        let end = end.context("an array section has a negative length")?;
        // Members of a structure that is mapped in part must keep their alignment.
        let is_structure = !kind.intersects(MapType::TO | MapType::FROM);
        let padding = if is_structure { begin % 16 } else { 0 };
        let allocation = memory.allocate(size + padding, begin)?;
        let counted = Counted {
            references: Count::default(),
            allocation,
            made_in: self.step,
        };
        Ok(Some(self.table.entry(begin).or_insert(Mapping {
            begin,
            end,
            base,
            device: allocation + padding as u64,
            counted: Some(counted),
            holds: Count::default(),
            is_constant: false,
            attached: BTreeMap::new(),
        })))
    }
}

impl Mapping {
    fn is_new(&self, step: u64) -> bool {
        self.counted.as_ref().is_some_and(|c| c.made_in == step)
    }

    fn is_unused(&self) -> bool {
        let counted = self.counted.as_ref();
        counted.is_some_and(|c| c.references.value == 0 && self.holds.value == 0)
    }

    /// Takes or gives up an item's reference.
    fn count(&mut self, kind: MapType, step: u64, by: i64) {
        let count = match &mut self.counted {
            _ if kind.contains(MapType::HOLD) => &mut self.holds,
            Some(counted) => &mut counted.references,
            None => return,
        };
        count.change(step, by);
        if by < 0 && kind.contains(MapType::DELETE) {
            count.value = 0;
        }
    }

    /// Points the device's copy of the pointer at `pointer` to `on_device`.
    fn attach(
        &mut self,
        memory: &mut Memory,
        pointer: usize,
        on_host: usize,
        on_device: u64,
    ) -> Result<()> {
        let attachment = Attachment { on_host, on_device };
        if self.attached.insert(pointer, attachment) != Some(attachment) {
            memory.write(self.translate(pointer), &on_device.to_ne_bytes())?;
        }
        Ok(())
    }

    fn contains(&self, clause: &Clause) -> bool {
        let end = clause.begin.saturating_add(clause.size);
        clause.size == 0 || (self.begin <= clause.begin && end <= self.end)
    }

    /// The address may lie outside, as the base of an array section does.
    fn translate(&self, host: usize) -> u64 {
        self.device
            .wrapping_add(host.wrapping_sub(self.begin) as u64)
    }

    /// The part of the item that is in this mapping and can be copied, if any.
    fn part(&self, clause: &Clause) -> Option<std::ops::Range<usize>> {
        let part =
            clause.begin.max(self.begin)..clause.begin.saturating_add(clause.size).min(self.end);
        (!part.is_empty() && !self.is_constant).then_some(part)
    }

    /// # Safety
    /// The clause describes live host memory.
    unsafe fn send(&self, memory: &mut Memory, clause: &Clause) -> Result<()> {
        let Some(part) = self.part(clause) else {
            return Ok(());
        };
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(part.start as *const u8, part.len()) };
        memory.write(self.translate(part.start), bytes)?;
        for (&pointer, attachment) in self.attached.range(part) {
            memory.write(self.translate(pointer), &attachment.on_device.to_ne_bytes())?;
        }
        Ok(())
    }

    /// # Safety
    /// The clause describes live host memory that may be written.
    unsafe fn fetch(&self, memory: &mut Memory, clause: &Clause) -> Result<()> {
        let Some(part) = self.part(clause) else {
            return Ok(());
        };
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts_mut(part.start as *mut u8, part.len()) };
        memory.read(self.translate(part.start), bytes)?;
        for (&pointer, attachment) in self.attached.range(part) {
            // SAFETY: the pointer lies in the memory just written.
            unsafe { (pointer as *mut usize).write_unaligned(attachment.on_host) };
        }
        Ok(())
    }
}
