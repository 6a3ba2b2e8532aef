//! Kernel arguments, explicit and hidden.

use crate::Access;

/// An argument that the caller of a kernel passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arg {
    pub(crate) offset: u32,
    pub(crate) size: u32,
    pub(crate) kind: ArgKind,
    pub(crate) name: Option<String>,
    pub(crate) type_name: Option<String>,
    /// What the metadata alone says.
    pub(crate) access: Access,
    pub(crate) pointee_align: Option<u32>,
}

/// What an [`Arg`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ArgKind {
    /// A scalar, vector or structure, copied into the arguments.
    #[doc(alias = "by_value")]
    Value,
    /// The address of global memory.
    #[doc(alias = "global_buffer")]
    Buffer,
    /// The offset of a block of LDS that the launch sizes: an OpenCL `local` pointer.
    #[doc(alias = "dynamic_shared_pointer")]
    DynamicLds,
    /// An OpenCL image, sampler, pipe or queue, or a kind newer than this crate.
    Other,
}

impl ArgKind {
    pub(crate) fn from_metadata(value_kind: &str) -> Self {
        match value_kind {
            "by_value" => Self::Value,
            "global_buffer" => Self::Buffer,
            "dynamic_shared_pointer" => Self::DynamicLds,
            _ => Self::Other,
        }
    }
}

impl Arg {
    /// Where it starts in the kernarg segment.
    pub fn offset(&self) -> u32 {
        self.offset
    }

    /// Its size in bytes.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// What it holds.
    pub fn kind(&self) -> ArgKind {
        self.kind
    }

    /// Its name in the source, if the compiler kept it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Its type in the source, such as `float*`. OpenCL compilers record it; HIP's does not.
    /// [`Kernel::arg_types`](crate::Kernel::arg_types) also knows those of C++ kernels.
    pub fn type_name(&self) -> Option<&str> {
        self.type_name.as_deref()
    }

    /// Whether it points to memory that is declared constant, or that the compiler found the
    /// kernel only reads. `false` also stands for unknown.
    pub fn is_const(&self) -> bool {
        self.access == Access::ReadOnly
    }

    /// The alignment of the block that an [`ArgKind::DynamicLds`] argument needs: a power of two.
    pub fn pointee_align(&self) -> Option<u32> {
        self.pointee_align
    }
}

/// An argument that the runtime fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HiddenArg {
    pub(crate) offset: u32,
    pub(crate) size: u32,
    pub(crate) kind: HiddenKind,
}

impl HiddenArg {
    /// Where it starts in the kernarg segment.
    pub fn offset(&self) -> u32 {
        self.offset
    }

    /// Its size in bytes, at most 8 unless its kind is `None` or `Unknown`.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// What belongs in it.
    pub fn kind(&self) -> HiddenKind {
        self.kind
    }
}

macro_rules! hidden_kinds {
    ($($variant:ident $name:literal $doc:literal,)*) => {
        /// What belongs in a [`HiddenArg`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum HiddenKind {
            $(#[doc = $doc] #[doc(alias = $name)] $variant,)*
            /// A kind newer than this crate.
            Unknown,
        }

        impl HiddenKind {
            pub(crate) fn from_metadata(value_kind: &str) -> Option<Self> {
                match value_kind {
                    $($name => Some(Self::$variant),)*
                    _ => value_kind.starts_with("hidden_").then_some(Self::Unknown),
                }
            }
        }
    };
}

hidden_kinds! {
    BlockCountX "hidden_block_count_x" "Whole workgroups along x.",
    BlockCountY "hidden_block_count_y" "Whole workgroups along y.",
    BlockCountZ "hidden_block_count_z" "Whole workgroups along z.",
    GroupSizeX "hidden_group_size_x" "Work-items of a workgroup along x.",
    GroupSizeY "hidden_group_size_y" "Work-items of a workgroup along y.",
    GroupSizeZ "hidden_group_size_z" "Work-items of a workgroup along z.",
    RemainderX "hidden_remainder_x" "Work-items of the last, partial workgroup along x.",
    RemainderY "hidden_remainder_y" "Work-items of the last, partial workgroup along y.",
    RemainderZ "hidden_remainder_z" "Work-items of the last, partial workgroup along z.",
    GlobalOffsetX "hidden_global_offset_x" "The first work-item's index along x.",
    GlobalOffsetY "hidden_global_offset_y" "The first work-item's index along y.",
    GlobalOffsetZ "hidden_global_offset_z" "The first work-item's index along z.",
    GridDims "hidden_grid_dims" "The number of dimensions of the grid.",
    PrintfBuffer "hidden_printf_buffer" "The address of the buffer for buffered printf.",
    HostcallBuffer "hidden_hostcall_buffer" "The address of the buffer for calls to the host.",
    MultigridSync "hidden_multigrid_sync_arg" "The address of a cooperative launch's state.",
    Heap "hidden_heap_v1" "The address of the state of device `malloc`.",
    DefaultQueue "hidden_default_queue" "The queue for OpenCL's device-side enqueue.",
    CompletionAction "hidden_completion_action" "The parent's state for device-side enqueue.",
    DynamicLdsSize "hidden_dynamic_lds_size" "The bytes of LDS that the launch adds.",
    PrivateBase "hidden_private_base" "The upper half of the scratch aperture's address.",
    SharedBase "hidden_shared_base" "The upper half of the LDS aperture's address.",
    QueuePtr "hidden_queue_ptr" "The address of the queue.",
    None "hidden_none" "Padding.",
}
