//! Checks an access against the buffer that it falls in, and against the launch's arguments.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hsa_sim_isa::{AccessKind, GlobalAccess};

use super::buffer::{Arguments, Buffer, Slice};
use crate::finding::{Actor, Checked, Finding, Mistake, bytes};
use crate::kernel::KernelSpec;

const MOST_CACHED: usize = 16;
const OUTSIDE: &str = "an access outside a buffer";

/// A buffer as one dispatch sees it.
pub(crate) struct Region {
    pub buffer: Arc<Buffer>,
    /// Any store to it would be stopped, so loads from it cannot race.
    pub is_read_only: bool,
}

/// The buffers, and the gaps between them, that were used lately.
#[derive(Default)]
pub(crate) struct Regions {
    cached: Vec<(Range<u64>, Option<Region>)>,
    /// What the entries hold for: the dispatch, and the state of the registry.
    submitted: u64,
    generation: u64,
}

impl Regions {
    pub fn start(&mut self, submitted: u64) {
        if self.submitted != submitted {
            self.submitted = submitted;
            self.cached.clear();
        }
    }

    /// Checks an access, and returns the buffer in which it starts.
    #[inline]
    pub fn check(
        &mut self,
        spec: &KernelSpec,
        shown: &GlobalAccess,
        actor: Actor,
    ) -> Checked<Option<&Region>> {
        let access = shown.access;
        let Some(region) = self.find(spec, access.address) else {
            return Ok(None);
        };
        let writes = access.kind != AccessKind::Read;
        // Compilers widen scalar loads, so only the first byte is sure to be meant.
        let len = if access.scalar && !writes {
            1
        } else {
            access.len
        };
        let range = access.address..access.address + u64::from(len);
        let buffer = &*region.buffer;
        let is_inside = range.end <= buffer.range.end && !buffer.was_dropped_before(spec.submitted);
        let is_allowed = limits(spec, buffer).is_none_or(|arguments| {
            let covers =
                |slice: &Slice| slice.range.start <= range.start && range.end <= slice.range.end;
            arguments
                .slices
                .iter()
                .any(|slice| covers(slice) && (slice.is_writable || !writes))
        });
        if !is_inside || !is_allowed {
            examine(spec, shown, range, actor)?;
        }
        Ok(Some(region))
    }

    #[inline]
    fn find(&mut self, spec: &KernelSpec, address: u64) -> Option<&Region> {
        let generation = spec.buffers.generation();
        if generation != self.generation {
            self.generation = generation;
            self.cached.clear();
        }
        let cached = self
            .cached
            .iter()
            .position(|(range, _)| range.contains(&address));
        let index = cached.unwrap_or_else(|| self.look_up(spec, address));
        self.cached[index].1.as_ref()
    }

    #[cold]
    fn look_up(&mut self, spec: &KernelSpec, address: u64) -> usize {
        let (buffer, range) = spec.buffers.find(address, spec.submitted);
        let region = buffer.map(|buffer| Region {
            is_read_only: limits(spec, &buffer)
                .is_some_and(|arguments| buffer.slices(arguments).all(|it| !it.is_writable)),
            buffer,
        });
        if self.cached.len() == MOST_CACHED {
            self.cached.remove(0);
        }
        self.cached.push((range, region));
        self.cached.len() - 1
    }
}

/// The arguments, if they are the kernel's only way to a buffer.
#[inline]
fn limits<'a>(spec: &'a KernelSpec, buffer: &Buffer) -> Option<&'a Arguments> {
    let arguments = spec.arguments.as_deref();
    arguments.filter(|_| spec.checks.argument && !buffer.exposed.load(SeqCst))
}

/// Looks at each byte. The access may be sound, if it spans neighbouring buffers or slices.
#[cold]
fn examine(spec: &KernelSpec, shown: &GlobalAccess, range: Range<u64>, actor: Actor) -> Checked {
    let writes = shown.access.kind != AccessKind::Read;
    let (mut buffer, mut same) = (None, 0..0);
    for address in range.clone() {
        if !same.contains(&address) {
            (buffer, same) = spec.buffers.find(address, spec.submitted);
        }
        let Some(buffer) = &buffer else { continue };
        let Some((mistake, title)) = judge(spec, buffer, address, writes) else {
            continue;
        };
        let index = (address - range.start) as usize / shown.size;
        let start = range.start + (index * shown.size) as u64;
        let actor = Actor {
            item: actor.item + index as u16,
            ..actor
        };
        // An access that has run into another buffer is described by the one that it came from.
        let arguments = spec.arguments.as_deref();
        let is_named = buffer.exposed.load(SeqCst)
            || arguments.is_some_and(|arguments| buffer.slices(arguments).next().is_some());
        let source = nearest_argument(spec, start).filter(|_| !is_named);
        let (owner, title) = source.as_ref().map_or((buffer, title), |it| (it, OUTSIDE));
        let verb = if writes { "writes" } else { "reads" };
        let action = format!(
            "{verb} {} at {}",
            bytes(shown.size),
            owner.describe(start, arguments)
        );
        let finding = Finding::new(mistake, title, actor, action);
        return Err(finding.at(address).note(owner.allocation_note()));
    }
    Ok(())
}

/// The buffer of the argument that an address has most likely strayed from.
fn nearest_argument(spec: &KernelSpec, address: u64) -> Option<Arc<Buffer>> {
    const NEAR: u64 = 1 << 20;
    let slices = &spec.arguments.as_ref()?.slices;
    let nearest = slices.iter().min_by_key(|slice| slice.distance(address))?;
    let (buffer, _) = spec.buffers.find(nearest.range.start, spec.submitted);
    buffer.filter(|_| nearest.distance(address) < NEAR)
}

/// What the arguments say of an address that is not mapped at all.
pub(crate) fn stray_notes(spec: &KernelSpec, address: u64) -> impl Iterator<Item = String> {
    nearest_argument(spec, address)
        .into_iter()
        .flat_map(move |buffer| {
            let place = buffer.describe(address, spec.arguments.as_deref());
            [format!("That is {place}."), buffer.allocation_note()]
        })
}

fn judge(
    spec: &KernelSpec,
    buffer: &Buffer,
    address: u64,
    writes: bool,
) -> Option<(Mistake, &'static str)> {
    let is_dropped = buffer.was_dropped_before(spec.submitted);
    if is_dropped || address >= buffer.range.end {
        // Nobody can have the address of a buffer that was never exposed, but by straying.
        let title = if is_dropped && buffer.exposed.load(SeqCst) {
            "a use of a dropped buffer"
        } else {
            OUTSIDE
        };
        return spec.checks.bounds.then_some((Mistake::Bounds, title));
    }
    let slices = &limits(spec, buffer)?.slices;
    let mut covering = slices
        .iter()
        .filter(|slice| slice.range.contains(&address))
        .peekable();
    if covering.peek().is_none() {
        Some((Mistake::Argument, "an access outside the arguments"))
    } else if writes && covering.all(|slice| !slice.is_writable) {
        Some((Mistake::Argument, "a write to a read-only argument"))
    } else {
        None
    }
}
