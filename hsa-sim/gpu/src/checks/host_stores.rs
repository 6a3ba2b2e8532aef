//! Catches a kernel that may read what its GPU has cached from before a store by the host.
//!
//! The host's stores cannot be seen as they happen. So the bytes that a kernel has read from host
//! memory are kept, as a cache would keep them, until its GPU next acquires at system scope. If a
//! later kernel reads them and they have changed, it could have been given the old ones. The HSA
//! memory model asks for that acquire in fine-grained memory too, and gfx12 needs it there.

use std::sync::Arc;

use super::footprint::Touched;
use super::{FenceTimes, Footprint};
use crate::lane::Work;
use crate::memory::Pin;
use crate::{Check, Halted, Machine, Place, Violation};

/// How much of one block is followed.
const MOST_RANGES: usize = 32;
const MOST_RANGE_BYTES: u64 = 16 << 10;

/// What GPUs may have in their caches of one block.
#[derive(Default)]
pub(crate) struct Cached {
    pub is_uncacheable: bool,
    ranges: Vec<CachedRange>,
}

struct CachedRange {
    reader: Arc<Work>,
    moment: u64,
    address: u64,
    bytes: Vec<u8>,
}

impl Machine {
    /// Checks what finished work has read from host memory, and keeps it. `fences` are those that
    /// had happened when the work started.
    pub(super) fn check_host_stores(
        &self,
        work: &Arc<Work>,
        footprint: &mut Footprint,
        fences: &FenceTimes,
    ) -> Result<(), Halted> {
        let habits = footprint.habits;
        let reads_through_cache = work.is_kernel()
            && !(habits.hears_host || habits.invalidates_l2)
            && self.settings.checks(Check::Visibility);
        for touched in &mut footprint.touched {
            if touched.block.place() != Place::Host {
                continue;
            }
            if !touched.writes.known.is_empty() {
                // A change can no longer be put down to the host.
                touched.block.cached.lock().ranges.clear();
            } else if reads_through_cache {
                touched.reads.normalize();
                if let Some(violation) = self.compare_and_keep(work, touched, fences) {
                    return self.raise(violation);
                }
            }
        }
        Ok(())
    }

    fn compare_and_keep(
        &self,
        work: &Arc<Work>,
        touched: &Touched,
        fences: &FenceTimes,
    ) -> Option<Violation> {
        let (block, gpu) = (&touched.block, work.lane.gpu);
        let pin = Pin::new(block.clone(), gpu)?;
        let mut cached = block.cached.lock();
        if cached.is_uncacheable {
            return None;
        }
        let ranges = &mut cached.ranges;
        ranges.retain(|it| fences[it.reader.lane.gpu].system_acquire < it.moment);
        for read in touched.reads.known.iter().take(MOST_RANGES) {
            let mut bytes = vec![0; (read.end - read.start).min(MOST_RANGE_BYTES) as usize];
            pin.read(read.start, &mut bytes)?;
            let on_this_gpu = || ranges.iter().filter(|it| it.reader.lane.gpu == gpu);
            for old in on_this_gpu() {
                if let Some(address) = old.first_difference(read.start, &bytes) {
                    let message = format!(
                        "{work} reads {address:#x}, byte {} of {block}, which the host has changed \
                         since {} read it, with no acquire of system scope between",
                        address - block.address(),
                        old.reader
                    );
                    return Some(Violation::new(Check::Visibility, gpu, address, message));
                }
            }
            let is_kept =
                on_this_gpu().any(|it| it.address == read.start && it.bytes.len() >= bytes.len());
            if !is_kept && ranges.len() < MOST_RANGES {
                ranges.push(CachedRange {
                    reader: work.clone(),
                    moment: self.next_moment(),
                    address: read.start,
                    bytes,
                });
            }
        }
        None
    }
}

impl CachedRange {
    /// The first address at which it and `bytes`, which start at `address`, both lie and differ.
    fn first_difference(&self, address: u64, bytes: &[u8]) -> Option<u64> {
        let start = self.address.max(address);
        let old = self.bytes.get((start - self.address) as usize..)?;
        let new = bytes.get((start - address) as usize..)?;
        let offset = old.iter().zip(new).position(|(old, new)| old != new)?;
        Some(start + offset as u64)
    }
}
