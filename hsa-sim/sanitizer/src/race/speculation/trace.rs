//! What a load that raced has left in a wave's registers.

use hsa_sim_isa::{Differences, RegisterSet};

use crate::finding::{Checked, Finding};

pub(super) struct Trace {
    /// The bits that would be different, for each other value that was tried.
    pub differences: Vec<Differences>,
    /// The registers that have such bits, which every watched instruction is compared with.
    pub registers: RegisterSet,
    /// After how many barriers the wave has read them and made something else of them.
    pub uses: u8,
    /// When the wave last read them, it passed them over.
    pub is_idle: bool,
    pub finding: Box<Finding>,
}

impl Trace {
    /// Takes what a trial has left. It fails with the finding if the value mattered, and there is no
    /// trace if no register would be different.
    pub fn after_trial(
        left: Option<Vec<Differences>>,
        finding: Box<Finding>,
    ) -> Checked<Option<Self>> {
        let Some(differences) = left else {
            return Err(finding);
        };
        let mut registers = RegisterSet::default();
        (differences.iter()).for_each(|it| registers.extend(&it.registers()));
        Ok((!registers.is_empty()).then_some(Self {
            differences,
            registers,
            uses: 0,
            is_idle: false,
            finding,
        }))
    }

    /// The same for a later trial, which started from this trace.
    pub fn continued(self, left: Option<Vec<Differences>>) -> Checked<Option<Self>> {
        let is_idle = left.as_ref() == Some(&self.differences);
        let next = Self::after_trial(left, self.finding)?;
        Ok(next.map(|next| Self {
            uses: self.uses + u8::from(!is_idle),
            is_idle,
            ..next
        }))
    }

    /// Returns whether anything is left of it.
    pub fn overwrite(&mut self, written: &RegisterSet) -> bool {
        if self.registers.meets(written) {
            self.registers.remove(written);
            (self.differences.iter_mut()).for_each(|it| it.remove(written));
        }
        !self.registers.is_empty()
    }
}
