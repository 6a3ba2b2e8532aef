//! Runs a lane-wise instruction, whichever encoding it came in.

use super::dpp::Dpp;
use super::lane::{Inputs, LaneFn, Outcome};
use super::opcode::Opcode;
use super::result::{Destination, Modifiers};
use super::source::{Place, Source, flush};
use crate::context::{Context, Step, Temporaries};
use crate::instruction::Instruction;
use crate::operand::Type;
use crate::row::{Pair, collect};
use crate::wave::{EXEC, M0, Mode, VCC, Wave};
use crate::{Effects, LANES};

/// Makes an instruction with its opcode's function compiled in, from a plain operation of one pass.
pub(super) type Specialiser = Box<dyn Fn(Operation) -> Instruction + Send + Sync>;

/// One application of an opcode's function.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub sources: [Source; 4],
    pub destination: Destination,
}

#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub opcode: &'static Opcode,
    pub pass: Pass,
    /// For the high parts of packed operands.
    pub second_pass: Option<Pass>,
    pub dpp: Option<Dpp>,
    /// The scalar registers that take the flags, if the opcode has any.
    pub flags_to: u8,
    pub modifiers: Modifiers,
}

impl Operation {
    pub fn new(opcode: &'static Opcode, pass: Pass) -> Self {
        Self {
            opcode,
            pass,
            second_pass: None,
            dpp: None,
            flags_to: VCC,
            modifiers: Modifiers::default(),
        }
    }

    pub fn into_instruction(self, specialiser: Option<&Specialiser>) -> Instruction {
        self.fastest_form(specialiser).with(self.effects())
    }

    fn effects(&self) -> Effects {
        let mut effects = Effects::default();
        for pass in std::iter::once(&self.pass).chain(&self.second_pass) {
            for source in &pass.sources[..self.opcode.sources.len()] {
                source
                    .place
                    .add_to(&mut effects.reads, source.kind.registers());
            }
            let count = self.opcode.result.map_or(0, Type::registers);
            effects
                .writes
                .add_vectors(pass.destination.register.into(), count);
        }
        if self.opcode.has_flag {
            effects.writes.add_scalars(self.flags_to, 2);
        }
        effects
    }

    fn fastest_form(self, specialiser: Option<&Specialiser>) -> Instruction {
        let passes = || std::iter::once(&self.pass).chain(&self.second_pass);
        let is_plain = self.dpp.is_none()
            && !self.modifiers.any()
            && !passes()
                .flat_map(|pass| &pass.sources)
                .any(Source::is_modified);
        let has_floats = self.has_floats();
        let name = [self.opcode.name.as_str(), ""];
        match specialiser {
            _ if !is_plain => Instruction::new(name, move |context| self.run_slowly(context)),
            Some(specialise) if self.second_pass.is_none() => specialise(self),
            _ => Instruction::vectorised(
                name,
                #[inline(always)]
                move |context| {
                    if !modes_are_plain(context.wave.mode, has_floats) {
                        return self.run_slowly(context);
                    }
                    self.run::<true>(context.wave, context.temporaries);
                    Ok(())
                },
            ),
        }
    }

    /// [`Self::run`] for a plain operation of one pass, with all that its opcode decides inlined.
    pub fn specialised<A, F: LaneFn<A>>(self, function: F) -> Instruction {
        let has_floats = self.has_floats();
        let writes_exec = self.opcode.writes_exec;
        Instruction::vectorised(
            [&self.opcode.name, ""],
            #[inline(always)]
            move |context| {
                if writes_exec || !modes_are_plain(context.wave.mode, has_floats) {
                    return self.run_slowly(context);
                }
                let (wave, temporaries) = (&mut *context.wave, &mut *context.temporaries);
                let (mask, output) = (wave.exec(), &mut temporaries.outputs[0]);
                let [a, b, c, d] = &mut temporaries.sources;
                let inputs = [
                    self.input(F::SOURCES, 0, wave, a),
                    self.input(F::SOURCES, 1, wave, b),
                    self.input(F::SOURCES, 2, wave, c),
                    self.input(F::SOURCES, 3, wave, d),
                ];
                function.apply(&inputs, output);
                if let Some(kind) = F::Outcome::TYPE {
                    self.pass
                        .destination
                        .write(wave, kind, &mut output.rows, mask);
                }
                if F::Outcome::HAS_FLAG {
                    wave.s
                        .set_pair(self.flags_to, collect(&output.flags) & mask);
                }
                Ok(())
            },
        )
    }

    #[inline(always)]
    fn input<'a>(
        &self,
        kinds: &[Type],
        at: usize,
        wave: &'a Wave,
        spare: &'a mut Pair,
    ) -> &'a Pair {
        match kinds.get(at) {
            Some(&kind) => self.pass.sources[at].read(kind, wave, spare),
            None => spare,
        }
    }

    fn has_floats(&self) -> bool {
        let mut kinds = self.opcode.sources.iter().chain(&self.opcode.result);
        kinds.any(|kind| kind.format().is_some())
    }

    #[inline(never)]
    fn run_slowly(
        &self,
        Context {
            wave, temporaries, ..
        }: &mut Context,
    ) -> Step {
        let moved;
        let operation = if wave.mode.has(Mode::INDEXING) {
            moved = self.indexed(wave.s[M0]);
            &moved
        } else {
            self
        };
        operation.run::<false>(wave, temporaries);
        Ok(())
    }

    /// After `s_set_gpr_idx_on`, M0 holds an offset and the operands whose registers it moves.
    #[cold]
    fn indexed(&self, m0: u32) -> Self {
        let mut moved = *self;
        let shift = |register: &mut u16, operand: usize| {
            if m0 >> (12 + operand) & 1 != 0 {
                *register = *register & 0x100 | (*register + (m0 & 0xff) as u16) & 0xff;
            }
        };
        for pass in std::iter::once(&mut moved.pass).chain(&mut moved.second_pass) {
            for (operand, source) in pass.sources[..3].iter_mut().enumerate() {
                if let Place::Vector(register) = &mut source.place {
                    shift(register, operand);
                }
            }
            shift(&mut pass.destination.register, 3);
        }
        moved
    }

    /// `PLAIN` says that no modifier or mode touches an operand or the result, as is usual.
    #[inline(always)]
    fn run<const PLAIN: bool>(&self, wave: &mut Wave, temporaries: &mut Temporaries) {
        let mask = self.compute::<PLAIN>(&self.pass, wave, temporaries, 0);
        if let Some(pass) = &self.second_pass {
            self.compute::<PLAIN>(pass, wave, temporaries, 1);
        }
        let [first, second] = &mut temporaries.outputs;
        if let Some(kind) = self.opcode.result {
            self.pass
                .destination
                .write(wave, kind, &mut first.rows, mask);
            if let Some(pass) = &self.second_pass {
                pass.destination.write(wave, kind, &mut second.rows, mask);
            }
        }
        if self.opcode.has_flag {
            let flags = collect(&first.flags) & mask;
            wave.s.set_pair(self.flags_to, flags);
            if self.opcode.writes_exec {
                wave.s.set_pair(EXEC, flags);
            }
        }
    }

    /// Fills one of the outputs, and returns the lanes whose results are to be written.
    #[inline(always)]
    fn compute<const PLAIN: bool>(
        &self,
        pass: &Pass,
        wave: &Wave,
        temporaries: &mut Temporaries,
        output: usize,
    ) -> u64 {
        static UNUSED: Pair = [[0; LANES]; 2];
        let mut mask = wave.exec();
        let mut inputs: Inputs = [&UNUSED; 4];
        let sources = &pass.sources[..self.opcode.sources.len()];
        for ((input, source), spare) in inputs.iter_mut().zip(sources).zip(&mut temporaries.sources)
        {
            *input = source.read(source.kind, wave, spare);
        }
        if !PLAIN {
            let mut dpp = self.dpp.as_ref();
            for ((input, source), copy) in inputs
                .iter_mut()
                .zip(sources)
                .zip(&mut temporaries.modified)
            {
                let flushes =
                    |&format: &_| wave.mode.flushes_inputs(format) && !self.opcode.sees_denormals;
                let flushed = source.kind.format().filter(flushes);
                if source.is_modified() || dpp.is_some() || flushed.is_some() {
                    *copy = **input;
                    source.modify(wave, copy);
                    if let Some(dpp) = dpp.take() {
                        mask = dpp.permute(copy, mask);
                    }
                    if let Some(format) = flushed {
                        flush(copy, format);
                    }
                    *input = copy;
                }
            }
        }
        let output = &mut temporaries.outputs[output];
        (self.opcode.kernel)(&inputs, output);
        if !PLAIN {
            self.modifiers
                .apply(self.opcode, wave.mode, &inputs, &mut output.rows);
        }
        mask
    }
}

#[inline(always)]
fn modes_are_plain(mode: Mode, has_floats: bool) -> bool {
    !mode.has(Mode::INDEXING) && (!has_floats || mode.is_like_host())
}
