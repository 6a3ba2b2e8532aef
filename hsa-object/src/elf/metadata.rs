//! The MessagePack document that describes the kernels.
//!
//! HIP takes any number for any field, and compares none of them (`populateKernelMetaV3` in clr's
//! `devkernel.cpp`), so hand-written metadata is often inexact. Where there is a safe value, that
//! is taken. Where there is none, only that kernel is refused.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use super::layout::Layout;
use super::notes;
use crate::error::require;
use crate::kernel::MAX_GROUP_SIZE;
use crate::{
    Access, Arg, ArgKind, Error, HiddenArg, HiddenKind, Kernel, KernelKind, Registers, Result,
    TargetId, limits,
};

const MAX_ALIGNMENT: u32 = 1 << 16;

#[derive(Default)]
pub(super) struct Metadata {
    pub target: Option<TargetId>,
    pub kernels: Vec<Kernel>,
    pub printf_formats: Vec<String>,
}

pub(super) fn read(layout: &Layout) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    let documents = notes::metadata_documents(layout)?;
    let size = documents.iter().map(|bytes| bytes.len() as u64).sum();
    limits::enforce("the size of the metadata", size, limits::METADATA_BYTES)?;
    for bytes in documents {
        let document = decode(bytes)?;
        for count in [
            metadata.kernels.len() + document.kernels.0.len(),
            metadata.printf_formats.len() + document.printf.0.len(),
        ] {
            let what = "the number of kernels or printf formats";
            limits::enforce(what, count as u64, limits::METADATA_ENTRIES)?;
        }
        metadata.target = document.target.and_then(|target| target.0.parse().ok());
        let formats: Arc<[String]> = document.printf.0.into_iter().map(|text| text.0).collect();
        metadata.printf_formats.extend_from_slice(&formats);
        for entry in document.kernels.0 {
            metadata.kernels.push(Kernel {
                printf_formats: formats.clone(),
                ..entry.into_kernel()
            });
        }
    }
    Ok(metadata)
}

fn decode(bytes: &[u8]) -> Result<Document> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(limits::METADATA_DEPTH as usize + 1);
    let document = Document::deserialize(&mut decoder);
    if let Err(rmp_serde::decode::Error::DepthLimitExceeded) = document {
        limits::enforce(
            "the depth of the metadata",
            limits::METADATA_DEPTH + 1,
            limits::METADATA_DEPTH,
        )?;
    }
    document.map_err(|error| {
        Error::damaged(format_args!(
            "its metadata cannot be read ({:.200})",
            error.to_string()
        ))
    })
}

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: List<KernelEntry>,
    #[serde(rename = "amdhsa.printf", default)]
    printf: List<Text>,
    #[serde(rename = "amdhsa.target")]
    target: Option<Text>,
}

#[derive(Deserialize)]
struct KernelEntry {
    #[serde(rename = ".name")]
    name: Text,
    #[serde(rename = ".symbol")]
    symbol: Text,
    #[serde(rename = ".kind")]
    kind: Option<Text>,
    #[serde(rename = ".args", default)]
    args: Vec<ArgEntry>,
    #[serde(rename = ".kernarg_segment_size", default)]
    kernarg_size: Number,
    #[serde(rename = ".kernarg_segment_align", default)]
    kernarg_align: Number,
    #[serde(rename = ".group_segment_fixed_size", default)]
    group_segment_size: Number,
    #[serde(rename = ".private_segment_fixed_size", default)]
    private_segment_size: Number,
    #[serde(rename = ".wavefront_size", default)]
    wave_size: Number,
    #[serde(rename = ".max_flat_workgroup_size", default)]
    max_group_size: Number,
    #[serde(rename = ".reqd_workgroup_size")]
    required_group_size: Option<Vec<Number>>,
    #[serde(rename = ".uniform_work_group_size", default)]
    uniform_groups: Number,
    #[serde(rename = ".uses_dynamic_stack", default)]
    uses_dynamic_stack: Number,
    #[serde(rename = ".workgroup_processor_mode", default)]
    wgp_mode: Number,
    #[serde(rename = ".vgpr_count")]
    vgprs: Option<Number>,
    #[serde(rename = ".agpr_count", default)]
    agprs: Number,
    #[serde(rename = ".sgpr_count", default)]
    sgprs: Number,
    #[serde(rename = ".vgpr_spill_count", default)]
    spilled_vgprs: Number,
    #[serde(rename = ".sgpr_spill_count", default)]
    spilled_sgprs: Number,
}

#[derive(Deserialize)]
struct ArgEntry {
    #[serde(rename = ".offset")]
    offset: Number,
    #[serde(rename = ".size")]
    size: Number,
    #[serde(rename = ".value_kind")]
    value_kind: Text,
    #[serde(rename = ".name")]
    name: Option<Text>,
    #[serde(rename = ".type_name")]
    type_name: Option<Text>,
    #[serde(rename = ".address_space")]
    address_space: Option<Text>,
    #[serde(rename = ".actual_access")]
    actual_access: Option<Text>,
    #[serde(rename = ".is_const", default)]
    is_const: Number,
    #[serde(rename = ".pointee_align", default)]
    pointee_align: Number,
}

impl KernelEntry {
    fn into_kernel(self) -> Kernel {
        let required_group_size = match self.required_group_size.as_deref() {
            Some(&[x, y, z]) => Some([x.0, y.0, z.0]).filter(|size| !size.contains(&0)),
            _ => None,
        };
        let mut kernel = Kernel {
            kind: match text(&self.kind) {
                "init" => KernelKind::Init,
                "fini" => KernelKind::Fini,
                _ => KernelKind::Normal,
            },
            group_segment_size: self.group_segment_size.0,
            private_segment_size: self.private_segment_size.0,
            max_group_size: match self.max_group_size.0 {
                0 => MAX_GROUP_SIZE,
                size => size.min(MAX_GROUP_SIZE),
            },
            wave_size: if self.wave_size.0 == 32 { 32 } else { 64 },
            required_group_size,
            uniform_groups: self.uniform_groups.0 != 0,
            uses_dynamic_stack: self.uses_dynamic_stack.0 != 0,
            wgp_mode: self.wgp_mode.0 != 0,
            registers: self.vgprs.map(|vgprs| Registers {
                vector: vgprs.0,
                accumulation: self.agprs.0,
                scalar: self.sgprs.0,
                spilled_vector: self.spilled_vgprs.0,
                spilled_scalar: self.spilled_sgprs.0,
            }),
            ..Kernel::new(self.name.0, self.symbol.0)
        };
        let (size, align) = (self.kernarg_size.0, self.kernarg_align.0);
        if let Err(defect) = lay_out(&mut kernel, self.args, size, align) {
            kernel.set_defect(defect);
        }
        kernel
    }
}

/// Gives `kernel` its arguments, and a segment that holds them all.
fn lay_out(kernel: &mut Kernel, args: Vec<ArgEntry>, size: u32, align: u32) -> Result<()> {
    let name = &kernel.name;
    let mut extents = Vec::new();
    let mut size = u64::from(size);
    for arg in args {
        let (start, len) = (arg.offset.0, arg.size.0);
        size = size.max(u64::from(start) + u64::from(len));
        let hidden = HiddenKind::from_metadata(&arg.value_kind.0);
        // Padding is never written, so it may overlap anything.
        if len > 0 && hidden != Some(HiddenKind::None) {
            extents.push((start, start.saturating_add(len)));
        }
        match hidden {
            Some(kind) => {
                if kind == HiddenKind::Unknown {
                    kernel.unknown_hidden_arg.get_or_insert(arg.value_kind.0);
                }
                kernel.hidden_args.push(HiddenArg {
                    offset: start,
                    size: match kind {
                        HiddenKind::None | HiddenKind::Unknown => len,
                        _ => len.min(8),
                    },
                    kind,
                });
            }
            None => kernel.args.push(arg.into_explicit(name)?),
        }
    }
    limits::enforce_kernarg_size(name, size)?;
    extents.sort_unstable();
    for pair in extents.windows(2) {
        let ((_, end), (start, _)) = (pair[0], pair[1]);
        require!(
            start >= end,
            "kernel {name} has overlapping arguments at offset {start}"
        );
    }
    kernel.kernarg_align = alignment(name, align)?.unwrap_or(kernel.kernarg_align);
    kernel.kernarg_size = size as u32;
    Ok(())
}

/// The power of two that is at least `align`, unless that is left out.
fn alignment(kernel: &str, align: u32) -> Result<Option<u32>> {
    require!(
        align <= MAX_ALIGNMENT,
        "kernel {kernel} aligns an argument to {align}"
    );
    Ok((align > 0).then(|| align.next_power_of_two()))
}

impl ArgEntry {
    fn into_explicit(self, kernel: &str) -> Result<Arg> {
        let (kind, size) = (ArgKind::from_metadata(&self.value_kind.0), self.size.0);
        let is_declared_const = self.is_const.0 != 0 || text(&self.address_space) == "constant";
        Ok(Arg {
            offset: self.offset.0,
            size,
            // What cannot hold an address can still be passed as so many bytes.
            kind: match (kind, size) {
                (ArgKind::Buffer, 8) | (ArgKind::DynamicLds, 4 | 8) | (ArgKind::Other, _) => kind,
                _ => ArgKind::Value,
            },
            access: match text(&self.actual_access) {
                "write_only" => Access::WriteOnly,
                "read_only" => Access::ReadOnly,
                _ if is_declared_const => Access::ReadOnly,
                _ => Access::Unknown,
            },
            name: self.name.map(|name| name.0),
            type_name: self.type_name.map(|name| name.0),
            pointee_align: alignment(kernel, self.pointee_align.0)?,
        })
    }
}

/// A list, of which no more is kept than shows that it is over the limit. An entry may take one
/// byte in the file and dozens in memory.
struct List<T>(Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element()? {
            if self.0.len() as u64 <= limits::METADATA_ENTRIES {
                self.0.push(entry);
            }
        }
        Ok(self)
    }
}

/// A string in the encoding of its source file, which need not be UTF-8.
struct Text(String);

fn text(field: &Option<Text>) -> &str {
    field.as_ref().map_or("", |text| &text.0)
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Text(String::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.to_owned()))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self, E> {
        self.visit_str(&String::from_utf8_lossy(bytes))
    }

    // In assembly the metadata is YAML, where a name such as `n` or `y` is a boolean.
    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self, E> {
        Ok(Self(value.to_string()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self, E> {
        Ok(Self(value.to_string()))
    }
}

/// A count or a flag. LLVM writes some flags as booleans and others as integers, and HIP also takes
/// digits in a string. One that is left out is 0, and one that is out of range is `u32::MAX`.
#[derive(Clone, Copy, Default)]
struct Number(u32);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Visitor<'_> for Number {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self, E> {
        Ok(Self(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self, E> {
        Ok(Self(value.try_into().unwrap_or(u32::MAX)))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self, E> {
        self.visit_u64(value as u64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        match text.trim() {
            "false" => self.visit_bool(false),
            "true" => self.visit_bool(true),
            digits => self.visit_u64(digits.parse().unwrap_or(u64::MAX)),
        }
    }
}
