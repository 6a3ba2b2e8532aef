//! Works out which operands fill which of a kernel's arguments, and checks their types.
//!
//! The metadata gives only the size of a structure, so operands in a row fill one as C lays out its
//! fields. Where that leaves padding at the end, the next operand could be either a last field or
//! the next argument. So every reading is followed, and exactly one must use up both lists.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use hsa_object::{Access, Arg, ArgKind, ArgType, Kernel, Scalar};

use super::operand::Operand;
use crate::terminal::printable;

/// What goes in one argument. Operands are known by their position.
#[derive(Clone)]
pub enum Filling {
    Buffer(usize),
    Null,
    Lds(u32),
    /// The offset of each field, and its operand. An array stands for its address.
    Value {
        size: usize,
        fields: Vec<(usize, usize)>,
    },
}

impl Filling {
    fn operand_count(&self) -> usize {
        match self {
            Self::Value { fields, .. } => fields.len(),
            _ => 1,
        }
    }
}

/// One way to fill the arguments so far.
struct Reading {
    fillings: Vec<Filling>,
    /// Whether another uses the same number of operands.
    is_ambiguous: bool,
}

/// Returns a filling for each argument.
pub fn fit(kernel: &Kernel, operands: &[Operand], reinterpret: bool) -> Result<Vec<Filling>> {
    let args = || kernel.args().iter().zip(kernel.arg_types()).enumerate();
    let miscount = |problem| {
        let listed = Vec::from_iter(args().map(|(_, (arg, declared))| describe(arg, declared)));
        let (count, listed, given) = (listed.len(), listed.join(", "), operands.len());
        anyhow!("it takes {count} argument(s) ({listed}), and the {given} given {problem}")
    };

    let start = Reading {
        fillings: Vec::new(),
        is_ambiguous: false,
    };
    // By the number of operands that they use.
    let mut readings = BTreeMap::from([(0, start)]);
    for (index, (arg, declared)) in args() {
        let mut longer = BTreeMap::<usize, Reading>::new();
        for (&used, reading) in &readings {
            for filling in fillings(arg, declared, operands, used, reinterpret) {
                longer
                    .entry(used + filling.operand_count())
                    .and_modify(|other| other.is_ambiguous = true)
                    .or_insert_with(|| Reading {
                        fillings: [&reading.fillings[..], &[filling]].concat(),
                        is_ambiguous: reading.is_ambiguous,
                    });
            }
        }
        if longer.is_empty() {
            let next = readings.keys().next().and_then(|&used| operands.get(used));
            let given = next.ok_or_else(|| miscount("are too few"))?;
            bail!(mismatch(index, arg, declared, given));
        }
        readings = longer;
    }

    let reading = readings.remove(&operands.len());
    let reading = reading.ok_or_else(|| miscount("are too many"))?;
    if reading.is_ambiguous {
        return Err(miscount(
            "could fill them in more than one way; write out the padding at the end of each structure, as u8:0 or u32:0",
        ));
    }
    if !reinterpret {
        for ((index, (arg, declared)), filling) in args().zip(&reading.fillings) {
            check_types(index, arg, declared, filling, operands)?;
        }
    }
    Ok(reading.fillings)
}

/// The ways to fill `arg` with the operands from `first` on.
fn fillings(
    arg: &Arg,
    declared: &ArgType,
    operands: &[Operand],
    first: usize,
    reinterpret: bool,
) -> Vec<Filling> {
    match (arg.kind(), operands.get(first)) {
        (ArgKind::Value, _) if declared.scalar().is_some() && !reinterpret => {
            as_numbers(arg.size() as usize, declared, operands, first)
        }
        (ArgKind::Value, _) => as_structure(arg.size() as usize, operands, first),
        (ArgKind::Buffer, Some(operand)) if operand.is_array() => vec![Filling::Buffer(first)],
        (ArgKind::Buffer, Some(Operand::Scalar(Scalar::U64 | Scalar::I64, bytes)))
            if *bytes == [0; 8] =>
        {
            vec![Filling::Null]
        }
        (ArgKind::DynamicLds, Some(&Operand::Lds(bytes))) => vec![Filling::Lds(bytes)],
        _ => Vec::new(),
    }
}

/// A number takes one operand, and a vector one for each lane. A vector of three has the room of
/// four, whose last may be left out.
fn as_numbers(size: usize, declared: &ArgType, operands: &[Operand], first: usize) -> Vec<Filling> {
    let lanes = declared.lanes() as usize;
    let has_three = lanes == 4 && declared.name().is_some_and(|name| name.contains('3'));
    let lane_size = declared.scalar().map_or(0, Scalar::size);
    let fill = |count: usize| {
        let given = operands.get(first..first + count)?;
        let fits = given
            .iter()
            .all(|operand| field_size(operand) == Some(lane_size));
        let fields = (0..count)
            .map(|lane| (lane * lane_size, first + lane))
            .collect();
        fits.then_some(Filling::Value { size, fields })
    };
    let counts = has_three.then_some(3).into_iter().chain([lanes]);
    counts.filter_map(fill).collect()
}

/// The bytes that an operand takes in a value, which is also its alignment.
fn field_size(operand: &Operand) -> Option<usize> {
    match operand {
        Operand::Scalar(scalar, _) => Some(scalar.size()),
        _ => operand.is_array().then_some(8),
    }
}

/// The runs of operands from `first` on that make a C structure of `size` bytes.
fn as_structure(size: usize, operands: &[Operand], first: usize) -> Vec<Filling> {
    let (mut found, mut fields) = (Vec::new(), Vec::new());
    let (mut end, mut alignment) = (0usize, 1);
    loop {
        if end == size || end.next_multiple_of(alignment) == size {
            let fields = fields.clone();
            found.push(Filling::Value { size, fields });
        }
        let at = first + fields.len();
        let Some(field_size) = operands.get(at).and_then(field_size) else {
            return found;
        };
        let offset = end.next_multiple_of(field_size);
        (end, alignment) = (offset + field_size, alignment.max(field_size));
        if end > size {
            return found;
        }
        fields.push((offset, at));
    }
}

fn check_types(
    index: usize,
    arg: &Arg,
    declared: &ArgType,
    filling: &Filling,
    operands: &[Operand],
) -> Result<()> {
    let given = match filling {
        Filling::Buffer(at) => vec![&operands[*at]],
        Filling::Value { fields, .. } => fields.iter().map(|&(_, at)| &operands[at]).collect(),
        Filling::Null | Filling::Lds(_) => Vec::new(),
    };
    for operand in given {
        let is_address = arg.kind() == ArgKind::Value && operand.is_array();
        let scalar = if is_address {
            Some(Scalar::U64)
        } else {
            operand.scalar()
        };
        if let (Some(scalar), Some(wanted)) = (scalar, declared.scalar()) {
            // Without `ml_dtypes`, numpy can hold bfloat16 only as its bits.
            let is_bits = (scalar, wanted) == (Scalar::U16, Scalar::Bf16);
            ensure!(
                is_bits || scalar.can_stand_for(wanted),
                "{}; give it as {wanted}, or add --reinterpret if the bits are meant as they are",
                mismatch(index, arg, declared, operand)
            );
        }
        let is_lost =
            matches!(operand, Operand::Input(_)) && declared.access() == Access::WriteOnly;
        ensure!(!is_lost, written_input(index, declared));
    }
    Ok(())
}

/// The message for an `in:` whose new values would be lost.
pub fn written_input(index: usize, declared: &ArgType) -> String {
    let name = printable(declared.name().unwrap_or("a pointer"));
    format!(
        "the kernel writes argument {index} ({name}), which was given as in: and so is not saved; \
         give it as inout: or out:, or add --reinterpret"
    )
}

fn mismatch(index: usize, arg: &Arg, declared: &ArgType, given: &Operand) -> String {
    let hint = match (arg.kind(), given) {
        (ArgKind::Buffer, Operand::Scalar(..)) => "; a null pointer is u64:0",
        (ArgKind::Value, _) if declared.scalar().is_none() || declared.lanes() > 1 => {
            "; values in a row must fill it exactly"
        }
        _ => "",
    };
    format!(
        "argument {index} is {}, and {given} was given{hint}",
        describe(arg, declared)
    )
}

fn describe(arg: &Arg, declared: &ArgType) -> String {
    let kind = match arg.kind() {
        ArgKind::Value => format!("a value of {} bytes", arg.size()),
        ArgKind::Buffer => "a pointer".into(),
        ArgKind::DynamicLds => "a block of LDS".into(),
        _ => "an image, sampler or other object".into(),
    };
    match Vec::from_iter(declared.name().into_iter().chain(arg.name())).join(" ") {
        source if source.is_empty() => kind,
        source => format!("{kind} `{}`", printable(&source)),
    }
}
