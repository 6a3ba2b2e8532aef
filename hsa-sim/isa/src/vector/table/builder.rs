//! One chip's table of opcodes, and the ways to add one to it.

use crate::Chip;
use crate::host::vectorised;
use crate::instruction::Instruction;
use crate::operand::Type;
use crate::vector::execute::{Operation, Specialiser};
use crate::vector::lane::{LaneFn, Outcome};
use crate::vector::opcode::{Form, Kernel, Opcode};

const COUNT: usize = 0x400;

/// Every lane-wise opcode, by its number in VOP3.
pub(in crate::vector) struct Table {
    pub chip: Chip,
    opcodes: Vec<Option<Opcode>>,
    specialisers: Vec<Option<Specialiser>>,
}

impl Table {
    pub fn new(chip: Chip) -> Self {
        Self {
            chip,
            opcodes: (0..COUNT).map(|_| None).collect(),
            specialisers: (0..COUNT).map(|_| None).collect(),
        }
    }

    /// Makes an operation on one of this table's opcodes ready to run.
    pub fn instruction(&self, operation: Operation) -> Instruction {
        let specialiser = &self.specialisers[usize::from(operation.opcode.number)];
        operation.into_instruction(specialiser.as_ref())
    }

    pub fn get(&self, number: u32) -> Option<&Opcode> {
        self.opcodes.get(number as usize)?.as_ref()
    }

    pub fn add<A, F: LaneFn<A>>(&mut self, number: u16, name: &str, function: F) -> &mut Opcode {
        let kernel: Kernel = Box::new(move |inputs, output| function.apply(inputs, output));
        self.insert(number, name, signature::<A, F>(), kernel)
    }

    /// For the commonest opcodes. It costs the most time to compile.
    pub fn add_hot<A, F: LaneFn<A>>(
        &mut self,
        number: u16,
        name: &str,
        function: F,
    ) -> &mut Opcode {
        self.specialisers[usize::from(number)] =
            Some(Box::new(move |operation| operation.specialised(function)));
        self.add_wide(number, name, function)
    }

    /// For an opcode that gains much from AVX2 or FMA. It is compiled twice.
    pub fn add_wide<A, F: LaneFn<A>>(
        &mut self,
        number: u16,
        name: &str,
        function: F,
    ) -> &mut Opcode {
        let kernel: Kernel = Box::new(move |inputs, output| {
            vectorised(
                #[inline(always)]
                || function.apply(inputs, output),
            );
        });
        self.insert(number, name, signature::<A, F>(), kernel)
    }

    #[inline(never)]
    fn insert(
        &mut self,
        number: u16,
        name: &str,
        signature: Signature,
        kernel: Kernel,
    ) -> &mut Opcode {
        let (sources, result, has_flag) = signature;
        self.opcodes[usize::from(number)].insert(Opcode {
            number,
            name: name.to_owned(),
            sources,
            result,
            has_flag,
            kernel,
            form: Form::Plain,
            formula: None,
            unbounded: None,
            selects_halves: false,
            sees_denormals: false,
            writes_exec: false,
        })
    }
}

type Signature = (&'static [Type], Option<Type>, bool);

const fn signature<A, F: LaneFn<A>>() -> Signature {
    (F::SOURCES, F::Outcome::TYPE, F::Outcome::HAS_FLAG)
}
