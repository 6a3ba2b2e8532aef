//! Checks parameters against a kernel's metadata.

use hsa_object::{Arg, ArgKind, ArgType, Kernel};

use super::params::Shape;
use super::types::Typed;

impl Shape {
    /// The same kind and size, fitting any type.
    pub(super) const fn reinterpreted(self) -> Self {
        match self {
            Self::Value(size, _) => Self::Value(size, Typed::ANY),
            Self::Pointer(_) => Self::Pointer(Typed::ANY),
            Self::Slice(_) => Self::Slice(Typed::ANY),
            other => other,
        }
    }

    fn typed(self) -> Typed {
        match self {
            Self::Value(_, typed) | Self::Pointer(typed) | Self::Slice(typed) => typed,
            _ => Typed::ANY,
        }
    }
}

/// Where one value goes in the argument block.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) offset: u32,
    /// What a block of LDS that it points to must be aligned to.
    pub(super) local_align: u32,
}

impl Slot {
    pub(super) fn new(argument: &Arg) -> Self {
        Self {
            offset: argument.offset(),
            local_align: argument.pointee_align().unwrap_or(16),
        }
    }
}

/// Matches `shapes` with the kernel's arguments and reports the slot of each value, or else says
/// what differs.
pub(super) fn fit(
    kernel: &Kernel,
    shapes: impl Iterator<Item = Shape> + Clone,
    mut found: impl FnMut(Slot),
) -> Result<(), String> {
    let (mut rest, types) = (kernel.args(), kernel.arg_types());
    let miscount = |given: usize| {
        let args = kernel.args().iter().zip(types);
        let listed: Vec<_> = args.map(|(arg, ty)| describe(arg, ty)).collect();
        let (count, listed) = (listed.len(), listed.join(", "));
        let noun = if count == 1 { "argument" } else { "arguments" };
        format!("it takes {count} {noun} ({listed}), not {given}")
    };
    for (index, shape) in shapes.clone().enumerate() {
        let is = |argument: &Arg, kind, size| {
            (argument.kind(), argument.size() as usize) == (kind, size)
        };
        let position = types.len() - rest.len();
        let taken = match (shape, rest) {
            (_, []) => return Err(miscount(shapes.count())),
            (Shape::Value(size, _), [next, ..]) if is(next, ArgKind::Value, size) => 1,
            (Shape::Pointer(_), [next, ..]) if is(next, ArgKind::Buffer, 8) => 1,
            (Shape::Local, [next, ..]) if is(next, ArgKind::DynamicLds, 4) => 1,
            (Shape::Raw(size), [next, ..]) if is(next, next.kind(), size) => 1,
            (Shape::Slice(_), [pointer, len, ..])
                if is(pointer, ArgKind::Buffer, 8) && is(len, ArgKind::Value, 8) =>
            {
                2
            }
            // rustc may also pass a slice as one structure.
            (Shape::Slice(_), [next, ..]) if is(next, ArgKind::Value, 16) => {
                let slot = Slot::new(next);
                found(slot);
                found(Slot {
                    offset: slot.offset + 8,
                    ..slot
                });
                rest = &rest[1..];
                continue;
            }
            (_, [next, ..]) => {
                let given = match shape {
                    Shape::Value(size, _) | Shape::Raw(size) => format!("a value of {size} bytes"),
                    Shape::Pointer(_) => "a pointer".into(),
                    Shape::Slice(_) => "a pointer with a 64-bit length".into(),
                    Shape::Local => "a block of LDS".into(),
                };
                return Err(format!(
                    "argument {index} is {}, and {given} was given",
                    describe(next, &types[position])
                ));
            }
        };
        shape.typed().check(&types[position]).map_err(|mismatch| {
            let declared = describe(&rest[0], &types[position]);
            format!("argument {index} is {declared}, and {mismatch}")
        })?;
        rest[..taken].iter().map(Slot::new).for_each(&mut found);
        rest = &rest[taken..];
    }
    match rest {
        [] => Ok(()),
        _ => Err(miscount(shapes.count())),
    }
}

fn describe(argument: &Arg, declared: &ArgType) -> String {
    let kind = match argument.kind() {
        ArgKind::Value => format!("a value of {} bytes", argument.size()),
        ArgKind::Buffer => "a pointer".into(),
        ArgKind::DynamicLds => "a block of LDS".into(),
        _ => "an image, sampler or other object".into(),
    };
    let source: Vec<&str> = declared.name().into_iter().chain(argument.name()).collect();
    match source[..] {
        [] => kind,
        _ => format!("{kind} `{}`", source.join(" ")),
    }
}
