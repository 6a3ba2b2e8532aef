//! Gives each argument the strictest Rust type that its metadata supports.

use hsa_object::{Access, Arg, ArgKind, ArgType, Kernel, Scalar};

use super::names::{self, MOST_PARAMS, Scope};
use crate::declarations::Declaration;

pub(super) struct Param {
    pub name: String,
    /// Its type in the kernel's source, if known.
    pub source_type: Option<String>,
    pub form: Form,
}

/// A type of `None` is left to the caller.
pub(super) enum Form {
    Value {
        rust: Option<String>,
        size: u32,
    },
    /// An integer of either sign.
    Integer {
        like: Scalar,
    },
    /// A pointer whose type the code object records.
    Buffer {
        element: Option<String>,
        access: Access,
    },
    /// Any other pointer. It also takes a `DevicePtr`, and integers of either sign.
    Pointer {
        like: Option<Scalar>,
        access: Access,
    },
    Bool,
    Local,
}

/// Returns `None` for a kernel that no typed signature fits.
pub(super) fn of(kernel: &Kernel, declarations: &[Declaration]) -> Option<Vec<Param>> {
    let args = kernel.args();
    if args.len() > MOST_PARAMS {
        return None;
    }
    let mut scope = Scope::reserving(["stream", "grid"]);
    let params = args.iter().enumerate().map(|(index, arg)| {
        let (recorded, declaration) = (&kernel.arg_types()[index], declarations.get(index));
        let declared = declaration.and_then(|declaration| declaration.type_name.as_deref());
        let source_type = match declared {
            Some(name) if recorded.name().is_none() => &ArgType::from_cxx(arg, name),
            _ => recorded,
        };
        let found = declaration.map_or(Access::Unknown, |declaration| declaration.access);
        let access = match (source_type.access(), found) {
            (_, Access::WriteOnly) => Access::WriteOnly,
            // What the code object records is also what `Module::kernel` insists on.
            _ if recorded.access() != Access::Unknown => recorded.access(),
            (Access::Unknown, found) | (_, found @ Access::ReadOnly) => found,
            (declared, _) => declared,
        };
        // HIP marks a pointer's name when it moves it to the global address space.
        let name = arg.name().unwrap_or_default().trim_end_matches(".coerce");
        let name = match names::snake_case(name, "arg") {
            name if name == "arg" => format!("arg{index}"),
            name => name,
        };
        Some(Param {
            name: scope.claim(&name),
            source_type: source_type.name().map(String::from),
            form: form(arg, source_type, access, recorded)?,
        })
    });
    params.collect()
}

fn form(arg: &Arg, source_type: &ArgType, access: Access, recorded: &ArgType) -> Option<Form> {
    let (scalar, is_recorded) = (source_type.scalar(), recorded.name().is_some());
    Some(match (arg.kind(), scalar) {
        (ArgKind::Value, Some(Scalar::Bool)) if is_recorded => Form::Bool,
        (ArgKind::Value, Some(like)) if !is_recorded && !like.is_float() => Form::Integer {
            like: if like == Scalar::Bool {
                Scalar::U8
            } else {
                like
            },
        },
        (ArgKind::Value, _) => Form::Value {
            rust: rust_type(source_type),
            size: arg.size(),
        },
        (ArgKind::Buffer, _) if is_recorded || arg.is_const() => Form::Buffer {
            element: rust_type(recorded),
            access,
        },
        (ArgKind::Buffer, _) => Form::Pointer {
            like: scalar.and_then(in_rust),
            access,
        },
        (ArgKind::DynamicLds, _) => Form::Local,
        _ => return None,
    })
}

/// The `Pod` that a scalar is in Rust. Which crate's floats of 16 bits to use is left to the caller.
fn in_rust(scalar: Scalar) -> Option<Scalar> {
    match scalar {
        Scalar::Bool => Some(Scalar::U8),
        Scalar::F16 | Scalar::Bf16 => None,
        other => Some(other),
    }
}

/// The Rust type of a scalar, or of an OpenCL vector such as `float4`. Any `Pod` may stand for the
/// structures that HIP's vectors are.
fn rust_type(source_type: &ArgType) -> Option<String> {
    let scalar = in_rust(source_type.scalar()?)?;
    match source_type.lanes() {
        _ if source_type.name()?.contains('<') => None,
        1 => Some(scalar.to_string()),
        lanes => Some(format!("[{scalar}; {lanes}]")),
    }
}
