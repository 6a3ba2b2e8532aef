//! Checks an access against the buffer that it falls in, and against the launch's arguments.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hsa_sim_isa::{Access, AccessKind, Class, GlobalAccess, MemoryOp};

use super::buffer::{Arguments, Buffer, Label};
use crate::code::{Peek, SHORT_REACH, instructions};
use crate::finding::{Actor, Checked, Finding, Mistake, bytes};
use crate::kernel::KernelSpec;

const MOST_CACHED: usize = 16;
/// How far from an argument an address is still taken to have strayed from it.
const NEAR: u64 = 1 << 20;

const OUTSIDE: &str = "an access outside a buffer";
const DROPPED: &str = "a use of a dropped buffer";
const NOT_PASSED: &str = "A kernel may use a buffer that is no argument if `as_ptr` has handed out \
                          its address, or the launch names it with `Tracked`.";

/// A buffer as one dispatch sees it.
pub(crate) struct Region {
    pub buffer: Arc<Buffer>,
    /// Any store to it would be stopped, so loads from it cannot race.
    pub is_read_only: bool,
    /// Bytes that may surely be read, and bytes that may surely be written. Others are examined.
    allowed: [Range<u64>; 2],
}

/// The buffers, and the gaps between them, that were used lately.
#[derive(Default)]
pub(crate) struct Regions {
    cached: Vec<(Range<u64>, Option<Region>)>,
    /// What the entries hold for: the dispatch, and the state of the registry.
    dispatch: u64,
    generation: u64,
}

impl Regions {
    pub fn start(&mut self, dispatch: u64) {
        if self.dispatch != dispatch {
            self.dispatch = dispatch;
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
        peek: Peek,
    ) -> Checked<Option<&Region>> {
        let access = shown.access;
        let Some(region) = self.find(spec, access.address) else {
            return Ok(None);
        };
        let writes = access.kind != AccessKind::Read;
        // Compilers widen a scalar load to a word, or to the next power of two of words.
        let len = match access.len {
            len if writes || !access.scalar => len,
            ..=4 => 1,
            len => len / 2 + 1,
        };
        let range = access.address..access.address + u64::from(len);
        let allowed = &region.allowed[usize::from(writes)];
        if range.start < allowed.start || allowed.end < range.end {
            examine(spec, shown, range, actor, peek)?;
        }
        Ok(Some(region))
    }

    #[inline]
    fn find(&mut self, spec: &KernelSpec, address: u64) -> Option<&Region> {
        let generation = spec.ticket.buffers.generation();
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

    /// Adds an entry for the part of a buffer around an address that lies in the same slices.
    #[cold]
    fn look_up(&mut self, spec: &KernelSpec, address: u64) -> usize {
        let (buffer, mut same) = spec.ticket.find(address);
        let region = buffer.map(|buffer| {
            let mut is_read_only = false;
            let mut allowed = [buffer.range.clone(), buffer.range.clone()];
            if let Some(arguments) = limits(spec, &buffer) {
                is_read_only = buffer.slices(arguments).all(|it| !it.is_writable);
                allowed = [0..0, 0..0];
                for slice in buffer.slices(arguments) {
                    let Range { start, end } = slice.range;
                    if end <= address {
                        same.start = same.start.max(end);
                    } else if address < start {
                        same.end = same.end.min(start);
                    } else {
                        same = same.start.max(start)..same.end.min(end);
                        allowed[..=usize::from(slice.is_writable)].fill(start..end);
                    }
                }
            }
            if buffer.was_dropped_before(spec.ticket.moment()) {
                allowed = [0..0, 0..0];
            }
            Region {
                buffer,
                is_read_only,
                allowed,
            }
        });
        if self.cached.len() == MOST_CACHED {
            self.cached.remove(0);
        }
        self.cached.push((same, region));
        self.cached.len() - 1
    }
}

/// The arguments, if they are the kernel's only way to a buffer.
fn limits<'a>(spec: &'a KernelSpec, buffer: &Buffer) -> Option<&'a Arguments> {
    let arguments = spec.ticket.arguments();
    arguments.filter(|_| spec.checks.argument && !buffer.exposed.load(SeqCst))
}

/// Looks at each byte. The access may be sound, if it spans neighbouring buffers or slices.
#[cold]
fn examine(
    spec: &KernelSpec,
    shown: &GlobalAccess,
    range: Range<u64>,
    actor: Actor,
    peek: Peek,
) -> Checked {
    let writes = shown.access.kind != AccessKind::Read;
    let (mut buffer, mut same) = (None, 0..0);
    for address in range.clone() {
        if !same.contains(&address) {
            (buffer, same) = spec.ticket.find(address);
        }
        let Some(buffer) = &buffer else { continue };
        let Some((mistake, title)) = judge(spec, buffer, address, writes) else {
            continue;
        };
        let index = (address - range.start) as usize / shown.size;
        let start = range.start + (index * shown.size) as u64;
        let is_partly_allowed =
            || (start..start + 4).any(|at| judge(spec, buffer, at, writes).is_none());
        if may_change_part_of_a_word(spec, shown, actor, peek) && is_partly_allowed() {
            continue;
        }
        let actor = Actor {
            item: actor.item + index as u16,
            ..actor
        };
        let blame = Blame::new(spec, buffer, start, title);
        let verb = shown.access.kind.verb();
        let action = format!("{verb} {} at {}", bytes(shown.size), blame.place);
        let mut finding = Finding::new(mistake, blame.title, actor, action).at(address);
        finding.notes = blame.notes;
        return Err(finding);
    }
    Ok(())
}

/// The hardware has no atomic on a byte or a short. A compiler uses one on the word around it, or
/// loads that word and then loops on a compare-and-swap. The rest of the word is left as it was.
fn may_change_part_of_a_word(
    spec: &KernelSpec,
    shown: &GlobalAccess,
    actor: Actor,
    peek: Peek,
) -> bool {
    let swaps_soon = || {
        instructions(spec.launch.dispatch().chip, actor.pc, SHORT_REACH, peek)
            .any(|it| matches!(it.effects.class, Class::Memory(_, MemoryOp::CompareSwap)))
    };
    let is_word = shown.size == 4 && shown.access.address.is_multiple_of(4);
    match shown.access.kind {
        AccessKind::Atomic => is_word,
        AccessKind::Read => is_word && swaps_soon(),
        AccessKind::Write | AccessKind::Fetch => false,
    }
}

fn judge(
    spec: &KernelSpec,
    buffer: &Buffer,
    address: u64,
    writes: bool,
) -> Option<(Mistake, &'static str)> {
    if buffer.was_dropped_before(spec.ticket.moment()) {
        return spec.checks.bounds.then_some((Mistake::Bounds, DROPPED));
    }
    if address >= buffer.range.end {
        return spec.checks.bounds.then_some((Mistake::Bounds, OUTSIDE));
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

/// A wrong access in terms of the buffer that its pointer most likely came from. That need not be
/// the buffer that it hit.
struct Blame {
    title: &'static str,
    place: String,
    notes: Vec<String>,
}

impl Blame {
    fn new(spec: &KernelSpec, hit: &Buffer, address: u64, title: &'static str) -> Self {
        let arguments = spec.ticket.arguments();
        let by_argument = |buffer: &Buffer, title| Self {
            title,
            place: buffer.describe(address, arguments),
            notes: vec![buffer.allocation_note()],
        };
        let stale = |label: &Label| Self {
            title: DROPPED,
            place: label.describe(address),
            notes: vec![label.allocation_note()],
        };
        let is_passed = arguments.is_some_and(|it| hit.slices(it).next().is_some());
        if is_passed || hit.exposed.load(SeqCst) {
            return by_argument(hit, title);
        }
        // Nobody was given this buffer's address. The pointer is an old one, or has strayed.
        if let Some(label) = hit
            .last_exposed
            .as_ref()
            .filter(|it| it.range.contains(&address))
        {
            return stale(label);
        }
        let mut blame = match nearest_argument(spec, address) {
            Some(source) => by_argument(&source, OUTSIDE),
            None => by_argument(hit, title),
        };
        if title != DROPPED && title != OUTSIDE {
            if blame.title == OUTSIDE {
                let place = hit.label.describe(address);
                blame
                    .notes
                    .extend([format!("It hits {place}."), hit.allocation_note()]);
            }
            blame.notes.push(NOT_PASSED.into());
        }
        blame
    }
}

/// The buffer of the argument that an address has most likely strayed from.
fn nearest_argument(spec: &KernelSpec, address: u64) -> Option<Arc<Buffer>> {
    let slices = &spec.ticket.arguments()?.slices;
    let nearest = slices.iter().min_by_key(|slice| slice.distance(address))?;
    let (buffer, _) = spec.ticket.find(nearest.range.start);
    buffer.filter(|_| nearest.distance(address) < NEAR)
}

/// The finding for an access that the GPU has refused, if it has strayed from an argument.
pub(crate) fn overrun(spec: &KernelSpec, access: Access, actor: Actor) -> Option<Box<Finding>> {
    let (hit, _) = spec.ticket.find(access.address + u64::from(access.len) - 1);
    let buffer =
        nearest_argument(spec, access.address).filter(|_| spec.checks.bounds && hit.is_none())?;
    let verb = access.kind.verb();
    let place = buffer.describe(access.address, spec.ticket.arguments());
    let action = format!("{verb} {} at {place}", bytes(access.len as usize));
    let finding = Finding::new(Mistake::Bounds, OUTSIDE, actor, action);
    Some(finding.at(access.address).note(buffer.allocation_note()))
}
