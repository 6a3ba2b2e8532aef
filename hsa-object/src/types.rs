//! What the source says of an argument's type, as far as the compiler recorded it.

use std::fmt;

use crate::names::split_outside_brackets;
use crate::{Arg, ArgKind};

/// A built-in type of number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Scalar {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Scalar {
    /// Every one of them.
    pub const ALL: &[Self] = &[
        Self::Bool,
        Self::I8,
        Self::U8,
        Self::I16,
        Self::U16,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U64,
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::F64,
    ];

    /// Its name in Rust, or in the `half` crate: `u8`, `f32`, `bf16`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U64 => "u64",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// Its size in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether the two are the same but for their sign. `Bool` counts as an integer of one byte.
    pub fn can_stand_for(self, other: Self) -> bool {
        self == other || !self.is_float() && !other.is_float() && self.size() == other.size()
    }

    /// From its name in OpenCL C, or in C++ as a demangler writes it.
    fn from_source(name: &str) -> Option<Self> {
        Some(match name {
            "bool" => Self::Bool,
            "char" | "signed char" => Self::I8,
            "uchar" | "unsigned char" => Self::U8,
            "short" => Self::I16,
            "ushort" | "unsigned short" => Self::U16,
            "int" => Self::I32,
            "uint" | "unsigned int" => Self::U32,
            "long" | "long long" => Self::I64,
            "ulong" | "unsigned long" | "unsigned long long" => Self::U64,
            "half" | "_Float16" | "__half" => Self::F16,
            "std::bfloat16_t" | "__bf16" | "hip_bfloat16" | "__hip_bfloat16" => Self::Bf16,
            "float" => Self::F32,
            "double" => Self::F64,
            _ => return None,
        })
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a kernel may do to the memory behind a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Nothing is recorded, or the argument is no pointer.
    Unknown,
    /// It is declared constant, or the compiler found that the kernel only reads it.
    ReadOnly,
    /// The compiler found that the kernel only writes it.
    WriteOnly,
    /// It is declared without `const`.
    ReadWrite,
}

impl Access {
    /// Whether the kernel must be taken to write it.
    pub fn writes(self) -> bool {
        matches!(self, Self::WriteOnly | Self::ReadWrite)
    }
}

/// The type of an [`Arg`]. OpenCL C records it in the metadata, and C++ in the kernel's mangled
/// name. Of other kernels little or nothing is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArgType {
    name: Option<String>,
    /// A scalar, and how many of it make a vector.
    element: Option<(Scalar, u32)>,
    access: Access,
}

impl ArgType {
    /// The type of `arg`, if C++ declares it as `name`: `float const*`, `unsigned int`.
    pub fn from_cxx(arg: &Arg, name: &str) -> Self {
        let pointee = name.strip_suffix(['*', '&']);
        let qualified = pointee.unwrap_or(name).trim_end();
        let mut element = qualified;
        while let Some((rest, "const" | "volatile" | "restrict")) = element.rsplit_once(' ') {
            element = rest;
        }
        let declared = match pointee {
            Some(_) if qualified[element.len()..].contains("const") => Access::ReadOnly,
            Some(_) => Access::ReadWrite,
            None => Access::Unknown,
        };
        Self::new(arg, name, pointee.is_some(), cxx_element(element), declared)
    }

    /// `cxx_name` is the argument's type in the kernel's mangled name.
    pub(crate) fn of(arg: &Arg, cxx_name: Option<&str>) -> Self {
        match (arg.type_name(), cxx_name) {
            (Some(name), _) => {
                let pointee = name.strip_suffix('*');
                let element = opencl_element(pointee.unwrap_or(name).trim());
                // The metadata says beside the name whether the pointee is constant.
                Self::new(arg, name, pointee.is_some(), element, Access::ReadWrite)
            }
            (None, Some(name)) => Self::from_cxx(arg, name),
            (None, None) => Self {
                name: None,
                element: None,
                access: arg.access,
            },
        }
    }

    fn new(
        arg: &Arg,
        name: &str,
        is_pointer: bool,
        element: Option<(Scalar, u32)>,
        declared: Access,
    ) -> Self {
        let is_buffer = arg.kind == ArgKind::Buffer;
        // A name that contradicts the argument's kind or size says nothing about it.
        let element = element.filter(|&(scalar, lanes)| match arg.kind {
            ArgKind::Value => {
                let sizes = [lanes, lanes.next_power_of_two()].map(|n| n * scalar.size() as u32);
                !is_pointer && sizes.contains(&arg.size)
            }
            _ => is_pointer && is_buffer,
        });
        Self {
            name: Some(name.to_owned()),
            element,
            access: match arg.access {
                Access::Unknown if is_buffer => declared,
                recorded => recorded,
            },
        }
    }

    /// Its name, such as `float*` or `float const*`.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The number that it is, points to, or is a vector of. Structures have none.
    pub fn scalar(&self) -> Option<Scalar> {
        self.element.map(|(scalar, _)| scalar)
    }

    /// How many of its [`scalar`](Self::scalar) make a vector: 4 for `float4`, and otherwise 1.
    pub fn lanes(&self) -> u32 {
        self.element.map_or(1, |(_, lanes)| lanes)
    }

    /// What the kernel may do through it.
    pub fn access(&self) -> Access {
        self.access
    }
}

/// `float` or `float4`. A vector of three takes the room of four.
fn opencl_element(name: &str) -> Option<(Scalar, u32)> {
    let scalar = name.trim_end_matches(|char: char| char.is_ascii_digit());
    let lanes = match &name[scalar.len()..] {
        "" => 1,
        lanes => parse_lanes(lanes)?.next_power_of_two(),
    };
    Some((Scalar::from_source(scalar)?, lanes))
}

/// `float`, HIP's `float4`, or one of clang's own vectors.
fn cxx_element(name: &str) -> Option<(Scalar, u32)> {
    if let Some(arguments) = name.strip_prefix("HIP_vector_type<") {
        let [scalar, lanes] = split_outside_brackets(arguments, ",")[..] else {
            return None;
        };
        Some((Scalar::from_source(scalar)?, parse_lanes(lanes)?))
    } else if let Some((scalar, lanes)) = name.split_once(" __vector(") {
        let lanes = parse_lanes(lanes)?.next_power_of_two();
        Some((Scalar::from_source(scalar)?, lanes))
    } else {
        Some((Scalar::from_source(name)?, 1))
    }
}

fn parse_lanes(text: &str) -> Option<u32> {
    let digits = text.trim_matches(|char: char| !char.is_ascii_digit());
    digits.parse().ok().filter(|lanes| (1..=64).contains(lanes))
}
