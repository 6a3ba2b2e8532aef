//! Array sections with gaps, which `target update` takes.

use anyhow::{Result, bail};

use crate::clause::{Clause, MapType};

/// More than any array has.
const MOST_AXES: usize = 32;

/// `__tgt_target_non_contig`. A section is a list of these, outermost first, and then one for a
/// single element: `{0, 1, its size}`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Axis {
    first: usize,
    count: usize,
    /// In bytes.
    stride: usize,
}

impl Axis {
    fn is_single(&self) -> bool {
        (self.first, self.count) == (0, 1)
    }
}

/// Visits each stretch of the clause's item that has no gap.
///
/// # Safety
/// The clause is the compiler's, and describes live host memory.
pub unsafe fn for_each_run(
    clause: &Clause,
    mut visit: impl FnMut(&Clause) -> Result<()>,
) -> Result<()> {
    if !clause.kind.contains(MapType::STRIDED) {
        return visit(clause);
    }
    // SAFETY: the caller's promise.
    let ((mut axes, element), mut run) = unsafe { (axes(clause)?, clause.pointee()) };
    // clang gives a lower bound in elements, and a stride with the section's step multiplied in.
    // Only the innermost axis has a known unit. For the others the step is taken to be one.
    let mut start = run.base;
    for (i, axis) in axes.iter().rev().enumerate() {
        start += axis.first * if i == 0 { element } else { axis.stride };
    }
    run.size = element;
    while let Some(dense) = axes.pop_if(|axis| axis.stride == run.size) {
        run.size *= dense.count;
    }
    for mut index in 0..axes.iter().map(|axis| axis.count).product() {
        run.begin = start;
        for axis in axes.iter().rev() {
            run.begin += index % axis.count * axis.stride;
            index /= axis.count;
        }
        visit(&run)?;
    }
    Ok(())
}

/// The section's axes, and the size of an element.
///
/// The clause's size should be the length of the list. Where the section's length is not a constant,
/// clang leaves the bytes of the innermost axis there instead, so the end is found by both rules.
///
/// # Safety
/// The clause is the compiler's, and is strided.
unsafe fn axes(clause: &Clause) -> Result<(Vec<Axis>, usize)> {
    let list = clause.begin as *const Axis;
    let mut axes = Vec::<Axis>::new();
    for i in 0..MOST_AXES {
        // SAFETY: the list has not ended yet.
        let axis = unsafe { *list.add(i) };
        if let Some(inner) = axes.last().filter(|_| axis.is_single()) {
            let is_bytes = inner.count.wrapping_mul(axis.stride) == clause.size;
            // SAFETY: the caller's promise.
            if i + 1 == clause.size || is_bytes && !unsafe { goes_on(list, i, clause.size) } {
                return Ok((axes, axis.stride));
            }
        }
        axes.push(axis);
    }
    bail!("an array section has more than {MOST_AXES} dimensions")
}

/// Whether the list has `length` entries, where it could also end at `index`. That is in doubt when a
/// few bytes are as many as the entries, as in `chars[2:3][0:1]`. If it goes on, what follows
/// describes a part of the one item at `index`.
///
/// # Safety
/// The list is the compiler's. That lies in its caller's frame, so the words after it can be read.
unsafe fn goes_on(list: *const Axis, index: usize, length: usize) -> bool {
    // SAFETY: the caller's promise. Reading stops at the first entry that is not plausible.
    let read = |i| unsafe { list.add(i).read_volatile() };
    let fits =
        |inner: Axis| (1..=read(index).stride).contains(&inner.count.saturating_mul(inner.stride));
    (index + 2..=MOST_AXES).contains(&length)
        && (index + 1..length).map(read).all(fits)
        && read(length - 1).is_single()
}
