//! Asks the compiler what a code object does not record: the parameters of `extern "C"` kernels.
//!
//! The source is compiled once more, to optimised LLVM IR with debug information. There each
//! pointer carries what LLVM proved about it, and the debug information has its declared type.

use std::collections::HashMap;

use hsa_clang::{Clang, Container, Job, Language};
use hsa_object::{Access, Kernel};

use crate::error::Reason;

/// One parameter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declaration {
    /// As a demangler would write it: `float const*`.
    pub type_name: Option<String>,
    /// What LLVM proved. A pointer that it could not follow may be written.
    pub access: Access,
}

/// The parameters of kernels, by symbol.
#[derive(Default)]
pub(crate) struct Declarations(HashMap<String, Vec<Declaration>>);

impl Declarations {
    /// `code` is what the `jobs` compiled to.
    pub fn learn(clang: &Clang, jobs: &[Job], code: &[u8]) -> Result<Self, Reason> {
        let mut declarations = Self::default();
        let images = hsa_object::images(code).flatten();
        let mut kernels = images.flat_map(|image| image.kernels().unwrap_or_default());
        if kernels.all(|kernel| kernel.arg_types().iter().all(|arg| arg.name().is_some())) {
            return Ok(declarations);
        }
        for job in jobs.iter().filter(|job| job.language == Language::Hip) {
            // A kernel may do something else on each target.
            for target in &job.targets {
                let mut job = Job {
                    targets: vec![target.clone()],
                    container: Container::IfNeeded,
                    ..job.clone()
                };
                job.flags
                    .extend(["-S", "-emit-llvm", "-g", "-w"].map(Into::into));
                declarations.read(&String::from_utf8_lossy(&clang.compile(&job)?.bytes));
            }
        }
        Ok(declarations)
    }

    /// One for each argument of an `extern "C"` kernel, or none.
    pub fn of(&self, kernel: &Kernel) -> &[Declaration] {
        let found = self.0.get(kernel.name());
        let found = found.filter(|params| params.len() == kernel.args().len());
        found.map_or(&[], Vec::as_slice)
    }

    fn read(&mut self, ir: &str) {
        let nodes = ir.lines().filter(|line| line.starts_with('!'));
        let debug_info = DebugInfo(nodes.filter_map(|line| line.split_once(" = ")).collect());
        for line in ir.lines().filter(|line| line.starts_with("define ")) {
            let Some((name, params)) = kernel_params(line, &debug_info) else {
                continue;
            };
            let known = self.0.entry(name.to_owned()).or_insert(params.clone());
            for (known, param) in known.iter_mut().zip(params) {
                known
                    .type_name
                    .take_if(|name| Some(&*name) != param.type_name.as_ref());
                if known.access != param.access {
                    known.access = Access::ReadWrite;
                }
            }
        }
    }
}

/// Reads `define amdgpu_kernel void @name(ptr addrspace(1) readonly %x, i32 %n) #0 !dbg !7 {`.
fn kernel_params<'a>(
    line: &'a str,
    debug_info: &DebugInfo<'_>,
) -> Option<(&'a str, Vec<Declaration>)> {
    let (name, rest) = line
        .split_once(" amdgpu_kernel void @")?
        .1
        .split_once('(')?;
    if name.starts_with("_Z") {
        return None;
    }
    let types = debug_info.param_types(rest);
    let params = split_params(rest)
        .into_iter()
        .enumerate()
        .map(|(index, param)| {
            let has = |attribute| param.split(' ').any(|word| word == attribute);
            Declaration {
                type_name: types
                    .get(index)
                    .and_then(|node| debug_info.type_name(node, 0)),
                access: if has("readonly") || has("readnone") {
                    Access::ReadOnly
                } else if has("writeonly") {
                    Access::WriteOnly
                } else {
                    Access::ReadWrite
                },
            }
        });
    Some((name, params.collect()))
}

/// The parameters up to the parenthesis that ends their list.
fn split_params(text: &str) -> Vec<&str> {
    let (mut params, mut start, mut depth, mut quoted) = (Vec::new(), 0, 0, false);
    for (index, char) in text.char_indices() {
        match char {
            '"' => quoted = !quoted,
            _ if quoted => {}
            ',' | ')' if depth == 0 => {
                params.extend(Some(&text[start..index]).filter(|param| !param.is_empty()));
                if char == ')' {
                    break;
                }
                start = index + 1;
            }
            '(' | '{' => depth += 1,
            ')' | '}' => depth -= 1,
            _ => {}
        }
    }
    params
}

/// The text of each metadata node, by its name, such as `!7`.
struct DebugInfo<'a>(HashMap<&'a str, &'a str>);

impl DebugInfo<'_> {
    /// The nodes of the parameters' types of the function that `definition` refers to.
    fn param_types(&self, definition: &str) -> Vec<&str> {
        let list = || {
            let function = definition.split_once(" !dbg ")?.1.split(' ').next()?;
            let list = self
                .0
                .get(self.field(self.field(function, "type")?, "types")?)?;
            list.strip_prefix("!{")?.strip_suffix('}')
        };
        // The first is the return type.
        list().unwrap_or_default().split(", ").skip(1).collect()
    }

    fn field(&self, node: &str, name: &str) -> Option<&str> {
        let mut fields = self.0.get(node)?.trim_end_matches(')').split([',', '(']);
        fields.find_map(|field| field.trim_start().strip_prefix(name)?.strip_prefix(": "))
    }

    /// `depth` counts the pointers that lead to `node`.
    fn type_name(&self, node: &str, depth: usize) -> Option<String> {
        let base = |depth| self.type_name(self.field(node, "baseType")?, depth);
        match self.field(node, "tag") {
            _ if node == "null" => Some("void".into()),
            Some("DW_TAG_pointer_type" | "DW_TAG_reference_type") => Some(base(depth + 1)? + "*"),
            Some("DW_TAG_const_type") if depth > 0 => Some(base(depth)? + " const"),
            Some(
                "DW_TAG_const_type"
                | "DW_TAG_volatile_type"
                | "DW_TAG_restrict_type"
                | "DW_TAG_typedef",
            ) => base(depth),
            // Numbers have no tag.
            None => Some(self.field(node, "name")?.trim_matches('"').into()),
            Some(_) => Some("struct".into()),
        }
    }
}
