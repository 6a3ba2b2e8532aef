//! Tells copies of one definition from different definitions that share a name.
//!
//! Each source file of a HIP library becomes a code object of its own. A template that several
//! files use is then repeated, and any copy will do. But two files may also each have their own
//! `static` kernel of one name.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::elf::Contents;
use crate::{Kernel, Variable};

/// Definitions of one name are interchangeable if they have the same `Content`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    /// A hash of everything that decides how it behaves.
    Content(u64),
    /// It has state of its own, or depends on something that was not compared.
    Unique,
}

/// The identities of a code object's definitions, in their order.
pub(crate) struct Identities {
    pub kernels: Vec<Identity>,
    pub variables: Vec<Identity>,
}

impl Identities {
    pub fn of(file: &[u8], contents: &Contents) -> Self {
        let (kernels, variables) = (contents.kernels.iter(), contents.variables.iter());
        Self {
            kernels: kernels.map(|kernel| of_kernel(file, kernel)).collect(),
            variables: variables.map(|value| of_variable(file, value)).collect(),
        }
    }
}

fn of_variable(file: &[u8], variable: &Variable) -> Identity {
    let Some(value) = variable.constant.clone().and_then(|range| file.get(range)) else {
        return Identity::Unique;
    };
    let mut hasher = DefaultHasher::new();
    hasher.write(value);
    Identity::Content(hasher.finish())
}

fn of_kernel(file: &[u8], kernel: &Kernel) -> Identity {
    let mut rest = file.get(kernel.code.clone()).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    let layout = kernel.args.iter().map(|arg| (arg.offset, arg.size));
    (Vec::from_iter(layout), kernel.printf_formats()).hash(&mut hasher);

    // The distance to a function or variable depends on what else the code object holds.
    let mut refers_outside = false;
    while let Some(at) = (0..rest.len())
        .step_by(4)
        .find(|&at| adds_distance(&rest[at..]))
    {
        refers_outside = true;
        hasher.write(&rest[..at + 4]);
        rest = &rest[at + 16..];
    }
    hasher.write(rest);

    // What it refers to is the same by C++'s one-definition rule, where that applies.
    if kernel.code.is_empty() || refers_outside && !is_shared_template(kernel) {
        return Identity::Unique;
    }
    Identity::Content(hasher.finish())
}

/// Whether `code` starts with `s_add_u32` and `s_addc_u32`, each with a literal. LLVM adds the
/// distance to a symbol to the program counter with this pair (`SI_PC_ADD_REL_OFFSET`).
fn adds_distance(code: &[u8]) -> bool {
    const OPCODE_AND_SECOND_SOURCE: u32 = 0xff80_ff00;
    const S_ADD_U32_LITERAL: u32 = 0x8000_ff00;
    const S_ADDC_U32_LITERAL: u32 = 0x8200_ff00;
    let is = |at: usize, wanted| {
        let word = code[at..]
            .first_chunk()
            .map(|word| u32::from_le_bytes(*word));
        word.is_some_and(|word| word & OPCODE_AND_SECOND_SOURCE == wanted)
    };
    code.len() >= 16 && is(0, S_ADD_U32_LITERAL) && is(8, S_ADDC_U32_LITERAL)
}

/// Whether it is an instance of a template, and neither it nor its arguments belong to one file.
fn is_shared_template(kernel: &Kernel) -> bool {
    let name = kernel.qualified_name();
    let unqualified = name.split('<').next().unwrap_or_default();
    let unqualified = unqualified.rsplit("::").next().unwrap_or_default();
    // `L` before a name marks it as static, and `$_` numbers a file's unnamed types.
    let as_static = format!("L{}{unqualified}", unqualified.len());
    let private = [&as_static, "_GLOBAL__N_", "$_"];
    name.ends_with('>') && !private.iter().any(|mark| kernel.name.contains(mark))
}
