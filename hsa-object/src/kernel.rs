//! What a launch needs to know about a kernel.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cpp_demangle::DemangleOptions;

use crate::names::{demangle, split_outside_brackets};
use crate::{Arg, ArgType, Error, HiddenArg, Registers, Result};

/// The largest workgroup of any AMD GPU.
pub(crate) const MAX_GROUP_SIZE: u32 = 1024;

/// When a kernel is meant to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelKind {
    /// When the program launches it.
    Normal,
    /// Once after loading: it runs the constructors of globals.
    Init,
    /// Once before unloading: it runs their destructors.
    Fini,
}

/// A kernel's arguments, memory needs and limits.
///
/// Its arguments lie inside [`kernarg_size`](Self::kernarg_size) and do not overlap. Assembly may
/// come without metadata: such a kernel has one value argument, which is its whole kernarg segment.
/// Where the metadata and the kernel's descriptor differ, sizes are the larger of the two.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) demangled: OnceLock<Option<String>>,
    pub(crate) symbol: String,
    pub(crate) kind: KernelKind,
    pub(crate) args: Vec<Arg>,
    pub(crate) hidden_args: Vec<HiddenArg>,
    pub(crate) kernarg_size: u32,
    pub(crate) kernarg_align: u32,
    pub(crate) group_segment_size: u32,
    pub(crate) private_segment_size: u32,
    pub(crate) max_group_size: u32,
    pub(crate) wave_size: u32,
    pub(crate) required_group_size: Option<[u32; 3]>,
    pub(crate) uniform_groups: bool,
    pub(crate) uses_dynamic_stack: bool,
    /// Whether a group may spread over both compute units of a workgroup processor.
    pub(crate) wgp_mode: bool,
    pub(crate) registers: Option<Registers>,
    pub(crate) arg_types: OnceLock<Vec<ArgType>>,
    pub(crate) unknown_hidden_arg: Option<String>,
    pub(crate) printf_formats: Arc<[String]>,
    pub(crate) defect: Option<Error>,
    /// The address of its first instruction, counted from the start of the code object.
    pub(crate) entry: u64,
    /// Where its instructions lie in the file. Empty if that is not known.
    pub(crate) code: Range<usize>,
}

impl Kernel {
    /// A kernel without arguments, limits or needs.
    pub(crate) fn new(name: String, symbol: String) -> Self {
        Self {
            name,
            demangled: OnceLock::new(),
            symbol,
            kind: KernelKind::Normal,
            args: Vec::new(),
            hidden_args: Vec::new(),
            kernarg_size: 0,
            kernarg_align: 16,
            group_segment_size: 0,
            private_segment_size: 0,
            max_group_size: MAX_GROUP_SIZE,
            wave_size: 64,
            required_group_size: None,
            uniform_groups: false,
            uses_dynamic_stack: false,
            wgp_mode: false,
            registers: None,
            arg_types: OnceLock::new(),
            unknown_hidden_arg: None,
            printf_formats: Arc::default(),
            defect: None,
            entry: 0,
            code: 0..0,
        }
    }

    /// Says why it cannot be launched, if its description makes no sense. Such a kernel is listed
    /// without arguments, and leaves the others of its file usable.
    pub fn check(&self) -> Result<()> {
        self.defect.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn set_defect(&mut self, defect: Error) {
        self.args.clear();
        self.hidden_args.clear();
        self.defect.get_or_insert(defect);
    }

    /// Its name, mangled if it is a C++ function.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its C++ signature, such as `void scale<float>(float*, int)`, or else its name.
    pub fn demangled_name(&self) -> &str {
        let demangled = self
            .demangled
            .get_or_init(|| demangle(&self.name, &DemangleOptions::new()));
        demangled.as_deref().unwrap_or(&self.name)
    }

    /// Its C++ name without the return type and parameters, such as `blas::scale<float>`, or else
    /// its name.
    pub fn qualified_name(&self) -> String {
        let options = DemangleOptions::new().no_return_type().no_params();
        demangle(&self.name, &options).unwrap_or_else(|| self.name.clone())
    }

    /// The symbol of its descriptor, by which ROCr knows it: usually the name and `.kd`.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// When it is meant to run.
    pub fn kind(&self) -> KernelKind {
        self.kind
    }

    /// The arguments that the caller passes, in order.
    pub fn args(&self) -> &[Arg] {
        &self.args
    }

    /// What is known of the type of each of its [`args`](Self::args).
    pub fn arg_types(&self) -> &[ArgType] {
        self.arg_types.get_or_init(|| {
            let params = self.cxx_params().unwrap_or_default();
            let names = split_outside_brackets(&params, ", ");
            let is_matched = !params.is_empty() && names.len() == self.args.len();
            let args = self.args.iter().enumerate();
            args.map(|(index, arg)| ArgType::of(arg, is_matched.then(|| names[index])))
                .collect()
        })
    }

    /// The text between the parentheses of its C++ signature.
    fn cxx_params(&self) -> Option<String> {
        // Of a pack such as `const T*...`, the demangler qualifies only the last member.
        let mut packs = self.name.split("Dp").skip(1);
        if packs.any(|pattern| pattern.starts_with(['P', 'K', 'R', 'O', 'S', 'N'])) {
            return None;
        }
        let signature = demangle(&self.name, &DemangleOptions::new().no_return_type())?;
        let params = signature.strip_prefix(&self.qualified_name())?;
        Some(params.strip_prefix('(')?.strip_suffix(')')?.to_owned())
    }

    /// The arguments that the runtime fills in.
    pub fn hidden_args(&self) -> &[HiddenArg] {
        &self.hidden_args
    }

    /// What the metadata calls the first of those whose kind is
    /// [`Unknown`](crate::HiddenKind::Unknown).
    pub fn unknown_hidden_arg(&self) -> Option<&str> {
        self.unknown_hidden_arg.as_deref()
    }

    /// The entries of `amdhsa.printf` of the object file that it was compiled in. Each OpenCL
    /// object numbers its formats from 1, and linking does not renumber them.
    pub fn printf_formats(&self) -> &Arc<[String]> {
        &self.printf_formats
    }

    /// The bytes of all its arguments, hidden ones included.
    #[doc(alias = "kernarg_segment_size")]
    pub fn kernarg_size(&self) -> u32 {
        self.kernarg_size
    }

    /// The alignment of its arguments: a power of two.
    #[doc(alias = "kernarg_segment_align")]
    pub fn kernarg_align(&self) -> u32 {
        self.kernarg_align
    }

    /// The bytes of LDS that a workgroup needs, before any that the launch adds.
    #[doc(alias = "group_segment_fixed_size")]
    #[doc(alias = "lds_size")]
    pub fn group_segment_size(&self) -> u32 {
        self.group_segment_size
    }

    /// The bytes of scratch that a work-item needs, before any dynamic stack.
    #[doc(alias = "private_segment_fixed_size")]
    #[doc(alias = "scratch_size")]
    pub fn private_segment_size(&self) -> u32 {
        self.private_segment_size
    }

    /// The most work-items that a workgroup may have.
    #[doc(alias = "max_flat_workgroup_size")]
    pub fn max_group_size(&self) -> u32 {
        self.max_group_size
    }

    /// The lanes of a wave: 32 or 64.
    #[doc(alias = "wavefront_size")]
    pub fn wave_size(&self) -> u32 {
        self.wave_size
    }

    /// The only workgroup size that it may be launched with, if it has one.
    #[doc(alias = "reqd_workgroup_size")]
    pub fn required_group_size(&self) -> Option<[u32; 3]> {
        self.required_group_size
    }

    /// Whether the grid must be a whole number of workgroups.
    #[doc(alias = "uniform_work_group_size")]
    pub fn uniform_groups(&self) -> bool {
        self.uniform_groups
    }

    /// Whether it recurses or calls through pointers, so that the launch must size its stack.
    pub fn uses_dynamic_stack(&self) -> bool {
        self.uses_dynamic_stack
    }

    /// The registers that it uses, if it has metadata. They decide its [`Occupancy`](crate::Occupancy).
    pub fn registers(&self) -> Option<Registers> {
        self.registers
    }
}
