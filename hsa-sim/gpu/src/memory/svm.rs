//! Shared virtual memory (SVM): the process's own pages, which GPUs see at the same address.
//!
//! A range with attributes is a block like any other, but it is replaced and not changed, and no
//! one waits for the accesses under way, since the bytes stay where they are. Nothing migrates:
//! the locations are only remembered.
//!
//! amdkfd hears of `munmap`, and this cannot. It checks that a range is still mapped whenever a
//! GPU turns to it, and forgets a range whose addresses are put to another use.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bitflags::bitflags;

use super::{AddressSpace, Backing, Block, BlockSpec, GpuSet, PAGE, Place};

bitflags! {
    /// amdkfd's `KFD_IOCTL_SVM_FLAG_` bits.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SvmFlags: u32 {
        /// The host may use it.
        const HOST_ACCESS = 1;
        /// It is fine-grained.
        const COHERENT = 2;
        /// It migrates only within a hive.
        const HIVE_LOCAL = 4;
        /// A GPU's write faults.
        const READ_ONLY = 8;
        /// GPUs may run code in it.
        const EXECUTABLE = 16;
        /// GPUs seldom write it.
        const READ_MOSTLY = 32;
    }
}

/// What has been set for a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SvmAttributes {
    /// The GPUs that may use it, and have it migrate to them.
    pub access: GpuSet,
    /// The GPUs that may use it where it is.
    pub access_in_place: GpuSet,
    /// Its flags.
    pub flags: SvmFlags,
    /// Where it should be.
    pub preferred: Option<Place>,
    /// Where it was last prefetched to.
    pub prefetched: Option<Place>,
    /// The logarithm of the pages that migrate together.
    pub granularity: u32,
}

/// What all parts of a range have in common.
#[derive(Clone, Copy, Debug)]
pub struct SvmSummary {
    /// The attributes that hold throughout.
    pub common: SvmAttributes,
    /// The flags that any part has.
    pub any_flags: SvmFlags,
}

/// Why a range cannot be shared virtual memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SvmError {
    /// It is empty, not whole pages, or not all mapped.
    #[error("the range is not whole pages of this process")]
    NotMapped,
    /// It overlaps an allocation.
    #[error("the range overlaps an allocation")]
    InUse,
}

/// Some pages, with their attributes if they have any.
type Part = (Range<u64>, Option<SvmAttributes>);
type Blocks = BTreeMap<u64, Arc<Block>>;

impl SvmAttributes {
    /// Gives a GPU one kind of access, or none, in place of what it had.
    pub fn set_access(&mut self, gpu: usize, access: Option<SvmAccess>) {
        self.access = self.access.without(gpu);
        self.access_in_place = self.access_in_place.without(gpu);
        match access {
            Some(SvmAccess::Migrating) => self.access = self.access.with(gpu),
            Some(SvmAccess::InPlace) => self.access_in_place = self.access_in_place.with(gpu),
            None => {}
        }
    }

    /// The access that a GPU has.
    pub fn access_of(&self, gpu: usize) -> Option<SvmAccess> {
        let migrating = self.access.contains(gpu).then_some(SvmAccess::Migrating);
        migrating.or(self
            .access_in_place
            .contains(gpu)
            .then_some(SvmAccess::InPlace))
    }
}

/// How a GPU may use a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SvmAccess {
    /// The pages may move to it.
    Migrating,
    /// Where the pages are.
    InPlace,
}

impl AddressSpace {
    /// Whether a GPU retries an access that faults (XNACK), and so reaches all of the process's
    /// memory.
    pub fn has_xnack(&self) -> bool {
        self.xnack.load(Relaxed)
    }

    /// Turns that on or off.
    pub fn set_xnack(&self, on: bool) {
        self.xnack.store(on, Relaxed);
    }

    /// Changes the attributes of whole pages.
    ///
    /// # Safety
    ///
    /// While work on a GPU uses the pages, they stay mapped, and writable if it writes them.
    pub unsafe fn change_svm(
        &self,
        pages: Range<u64>,
        change: impl Fn(&mut SvmAttributes),
    ) -> Result<(), SvmError> {
        let blocks = &mut *self.blocks.write();
        for (part, old) in svm_parts(blocks, &pages)? {
            let mut attributes = old.unwrap_or(self.default_svm());
            change(&mut attributes);
            if old != Some(attributes) {
                self.forget_svm(blocks, &part);
                blocks.insert(part.start, self.svm_block(part, attributes));
            }
        }
        Ok(())
    }

    /// The attributes of whole pages. As in amdkfd's `svm_range_get_attr`, pages that have none
    /// count only if all are so.
    pub fn svm(&self, pages: Range<u64>) -> Result<SvmSummary, SvmError> {
        let parts = svm_parts(&self.blocks.read(), &pages)?;
        let mut known = parts.into_iter().filter_map(|(_, attributes)| attributes);
        let mut common = known.next().unwrap_or(self.default_svm());
        let mut any_flags = common.flags;
        for part in known {
            common.access.0 &= part.access.0;
            common.access_in_place.0 &= part.access_in_place.0;
            common.flags &= part.flags;
            common.preferred = common.preferred.filter(|&it| part.preferred == Some(it));
            common.prefetched = common.prefetched.filter(|&it| part.prefetched == Some(it));
            common.granularity = common.granularity.min(part.granularity);
            any_flags |= part.flags;
        }
        Ok(SvmSummary { common, any_flags })
    }

    fn default_svm(&self) -> SvmAttributes {
        SvmAttributes {
            access: if self.has_xnack() {
                GpuSet::ALL
            } else {
                GpuSet::NONE
            },
            access_in_place: GpuSet::NONE,
            flags: SvmFlags::HOST_ACCESS | SvmFlags::COHERENT,
            preferred: None,
            prefetched: None,
            granularity: 9,
        }
    }

    /// Cuts a range out of every SVM block that overlaps it.
    pub(super) fn forget_svm(&self, blocks: &mut Blocks, range: &Range<u64>) {
        let pages = range.start / PAGE * PAGE..range.end.saturating_add(PAGE - 1) / PAGE * PAGE;
        for block in super::overlapping(blocks, &pages) {
            let Some(attributes) = block.svm else {
                continue;
            };
            blocks.remove(&block.address());
            for rest in [block.address()..pages.start, pages.end..block.end()] {
                if !rest.is_empty() {
                    blocks.insert(rest.start, self.svm_block(rest, attributes));
                }
            }
        }
    }

    fn svm_block(&self, pages: Range<u64>, attributes: SvmAttributes) -> Arc<Block> {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(pages.start as usize));
        let spec = BlockSpec {
            address: pages.start,
            len: pages.end - pages.start,
            place: Place::Host,
            fine: attributes.flags.contains(SvmFlags::COHERENT),
            read_only: attributes.flags.contains(SvmFlags::READ_ONLY),
            name: "range of the process's own memory",
            // SAFETY: a GPU touches only what its work names, which the program must keep mapped.
            backing: unsafe { Backing::host(start.expect("page 0 is never mapped"), ()) },
        };
        let mut block = Block::new(spec, self.serial.fetch_add(1, Relaxed));
        block.svm = Some(attributes);
        block.set_gpus(GpuSet(attributes.access.0 | attributes.access_in_place.0));
        Arc::new(block)
    }

    /// The block for an address that is in no allocation. `known` is the SVM block that holds it.
    #[cold]
    pub(super) fn find_pageable(
        &self,
        address: u64,
        known: Option<Arc<Block>>,
    ) -> Option<Arc<Block>> {
        match &known {
            Some(block) if is_mapped(&(block.address()..block.end())) => return known,
            None if !self.has_xnack() => return None,
            _ => {}
        }
        let mappings = process_mappings();
        let blocks = &mut *self.blocks.write();
        if let Some(block) = known {
            let mut hole = block.address();
            for (pages, _) in mappings.iter().filter(|it| it.0.end > block.address()) {
                if hole < pages.start.min(block.end()) {
                    self.forget_svm(blocks, &(hole..pages.start.min(block.end())));
                }
                hole = pages.end;
            }
            if hole < block.end() {
                self.forget_svm(blocks, &(hole..block.end()));
            }
        }
        let below = blocks.range(..=address).next_back().map(|(_, block)| block);
        if below.is_some_and(|block| address < block.end()) || !self.has_xnack() {
            return below.filter(|block| address < block.end()).cloned();
        }
        let (mapping, is_writable) = mappings.iter().find(|it| it.0.contains(&address))?;
        let floor = below.map_or(0, |block| block.end().next_multiple_of(PAGE));
        let above = blocks.range(address..).next();
        let ceiling = above.map_or(u64::MAX, |(start, _)| start / PAGE * PAGE);
        let pages = mapping.start.max(floor)..mapping.end.min(ceiling);
        if !pages.contains(&address) {
            return None;
        }
        let mut attributes = self.default_svm();
        attributes.flags.set(SvmFlags::READ_ONLY, !is_writable);
        let block = self.svm_block(pages, attributes);
        // A read-only block is not kept: it would refuse writes to whatever is mapped there next.
        if *is_writable {
            blocks.insert(block.address(), block.clone());
        }
        Some(block)
    }
}

/// The parts of a range, in order.
fn svm_parts(blocks: &Blocks, pages: &Range<u64>) -> Result<Vec<Part>, SvmError> {
    if pages.is_empty() || !(pages.start | pages.end).is_multiple_of(PAGE) || !is_mapped(pages) {
        return Err(SvmError::NotMapped);
    }
    let (mut parts, mut at) = (Vec::new(), pages.start);
    for block in super::overlapping(blocks, pages) {
        let part = block.address().max(at)..block.end().min(pages.end);
        parts.push((at..part.start, None));
        at = part.end;
        parts.push((part, Some(block.svm.ok_or(SvmError::InUse)?)));
    }
    parts.push((at..pages.end, None));
    parts.retain(|(part, _)| !part.is_empty());
    Ok(parts)
}

/// Whether whole pages are all mapped in the process. It does not touch them.
pub fn is_mapped(pages: &Range<u64>) -> bool {
    let (start, len) = (pages.start as *mut _, (pages.end - pages.start) as usize);
    // SAFETY: with MS_ASYNC, `msync` only looks the range up.
    unsafe { libc::msync(start, len, libc::MS_ASYNC) == 0 }
}

/// The process's readable mappings, in order, and whether each is writable.
fn process_mappings() -> Vec<(Range<u64>, bool)> {
    let parse = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rights) = rest.split_once(' ')?;
        let number = |text| u64::from_str_radix(text, 16).ok();
        let pages = number(start)?..number(end)?;
        rights
            .starts_with('r')
            .then(|| (pages, rights.starts_with("rw")))
    };
    let listing = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(parse)
        .collect()
}
