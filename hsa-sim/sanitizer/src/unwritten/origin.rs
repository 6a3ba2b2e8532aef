//! Where a never-written value came from.

use std::sync::Arc;

use hsa_sim_isa::{AccessKind, GlobalAccess};

use crate::buffers::{Arguments, Buffer};
use crate::finding::{Actor, Checked, Finding, Mistake};

pub(super) const TITLE: &str = "a use of never-written memory";

/// A read of a byte that was never written.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(super) actor: Actor,
    /// `None` for LDS.
    pub(super) buffer: Option<Arc<Buffer>>,
    pub(super) address: u64,
}

impl Origin {
    pub fn lds(actor: Actor, offset: u32) -> Self {
        Self {
            actor,
            buffer: None,
            address: offset.into(),
        }
    }

    /// Adds this read to a finding.
    pub(super) fn blame(
        &self,
        finding: Box<Finding>,
        arguments: Option<&Arguments>,
    ) -> Box<Finding> {
        match &self.buffer {
            Some(buffer) => {
                let action = format!(
                    "read the never-written {}",
                    buffer.describe(self.address, arguments)
                );
                finding
                    .and(self.actor, action)
                    .at(self.address)
                    .note(buffer.allocation_note())
            }
            None => finding
                .and(
                    self.actor,
                    format!("read never-written LDS at byte {}", self.address),
                )
                .note("LDS starts with whatever an earlier workgroup left in it."),
        }
    }
}

/// Follows an access to a buffer. For a load, it returns whether each byte was never written, or
/// nothing if all were.
#[inline]
pub(crate) fn follow(
    buffer: &Buffer,
    shown: &GlobalAccess,
    is_swap: bool,
    actor: Actor,
    arguments: Option<&Arguments>,
) -> Checked<Vec<bool>> {
    let access = shown.access;
    let start = access.address - buffer.range.start;
    let range = start..start + u64::from(access.len);
    if access.kind == AccessKind::Write || is_swap {
        buffer.written.mark(range);
        return Ok(Vec::new());
    }
    let gaps = buffer.written.gaps(range);
    // Compilers change a byte or a short atomically through the word around it, of which the rest
    // may well be unwritten.
    if access.kind == AccessKind::Atomic && !gaps.is_empty() {
        if gaps.contains(&false) {
            return Ok(Vec::new());
        }
        let action = format!(
            "atomically changes the never-written {}",
            buffer.describe(access.address, arguments)
        );
        let finding = Finding::new(Mistake::Unwritten, TITLE, actor, action);
        return Err(finding.at(access.address).note(buffer.allocation_note()));
    }
    Ok(gaps)
}
