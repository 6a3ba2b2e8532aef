//! What a load that raced has left in a wave's registers.

use hsa_sim_isa::{Differences, RegisterSet};

use crate::finding::{Checked, Finding};

pub(super) struct Trace {
    /// The bits that would be different, for each other value that was tried.
    pub differences: Vec<Differences>,
    /// The registers that have such bits, which every watched instruction is compared with.
    pub registers: RegisterSet,
    /// After how many barriers the wave has read them.
    pub uses: u8,
    pub finding: Box<Finding>,
}

impl Trace {
    /// Takes what a trial has left. It fails with the finding if the value mattered, and there is no
    /// trace if no register would be different.
    pub fn after_trial(
        left: Option<Vec<Differences>>,
        uses: u8,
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
            uses,
            finding,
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
