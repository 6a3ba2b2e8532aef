//! The amdkfd interface, version 1.17: the ioctls that ROCr uses and their arguments.
//!
//! Each structure ends at the last field that the driver touches, since later releases append.

use std::str::FromStr;

use bitflags::bitflags;

/// Bits 8 to 15 of every amdkfd request.
pub const IOCTL_TYPE: u8 = b'K';
pub const VERSION: Version = Version {
    major: 1,
    minor: 17,
};

/// A failed ioctl.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub const EINVAL: Errno = Errno(libc::EINVAL);
pub const ENOMEM: Errno = Errno(libc::ENOMEM);

pub type Result<T = (), E = Errno> = std::result::Result<T, E>;

macro_rules! ioctls {
    ($($variant:ident = $number:literal $name:literal,)*) => {
        /// A request, by its number alone: argument sizes differ between releases.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Ioctl {
            $($variant = $number,)*
        }

        impl Ioctl {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_number(number: u8) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

ioctls! {
    GetVersion = 0x01 "get_version",
    CreateQueue = 0x02 "create_queue",
    DestroyQueue = 0x03 "destroy_queue",
    SetMemoryPolicy = 0x04 "set_memory_policy",
    GetClockCounters = 0x05 "get_clock_counters",
    UpdateQueue = 0x07 "update_queue",
    CreateEvent = 0x08 "create_event",
    DestroyEvent = 0x09 "destroy_event",
    SetEvent = 0x0a "set_event",
    ResetEvent = 0x0b "reset_event",
    WaitEvents = 0x0c "wait_events",
    SetScratchBackingVa = 0x11 "set_scratch_backing_va",
    GetTileConfig = 0x12 "get_tile_config",
    SetTrapHandler = 0x13 "set_trap_handler",
    GetApertures = 0x14 "get_apertures",
    AcquireVm = 0x15 "acquire_vm",
    AllocMemory = 0x16 "alloc_memory",
    FreeMemory = 0x17 "free_memory",
    MapMemory = 0x18 "map_memory",
    UnmapMemory = 0x19 "unmap_memory",
    SetCuMask = 0x1a "set_cu_mask",
    GetDmaBufInfo = 0x1c "get_dmabuf_info",
    ImportDmaBuf = 0x1d "import_dmabuf",
    AllocQueueGws = 0x1e "alloc_queue_gws",
    Svm = 0x20 "svm",
    SetXnackMode = 0x21 "set_xnack_mode",
    AvailableMemory = 0x23 "available_memory",
    ExportDmaBuf = 0x24 "export_dmabuf",
    RuntimeEnable = 0x25 "runtime_enable",
    IpcImport = 0x80 "ipc_import",
    IpcExport = 0x81 "ipc_export",
}

impl FromStr for Ioctl {
    type Err = String;

    /// Takes a name, or a number in decimal or with `0x`.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let known = Self::ALL.iter().copied();
        let number = match text.strip_prefix("0x") {
            Some(digits) => u8::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        let named = known.clone().find(|ioctl| ioctl.name() == text);
        named.or(number.and_then(Self::from_number)).ok_or_else(|| {
            let names: Vec<_> = known.map(Self::name).collect();
            format!("`{text}` is none of the ioctls {}", names.join(", "))
        })
    }
}

#[repr(C)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

#[repr(C)]
pub struct ClockCounters {
    pub gpu: u64,
    pub cpu: u64,
    pub system: u64,
    pub system_frequency: u64,
}

#[repr(C)]
pub struct GetApertures {
    pub apertures: *mut Apertures,
    pub count: u32,
}

/// The first and last address of each of a GPU's address ranges.
#[repr(C)]
pub struct Apertures {
    pub lds: [u64; 2],
    pub scratch: [u64; 2],
    pub gpuvm: [u64; 2],
    pub gpu_id: u32,
}

bitflags! {
    #[derive(Clone, Copy, Debug)]
    #[repr(transparent)]
    pub struct MemoryFlags: u32 {
        const VRAM = 1;
        const GTT = 1 << 1;
        const USERPTR = 1 << 2;
        const DOORBELL = 1 << 3;
        const UNCACHED = 1 << 25;
        const COHERENT = 1 << 26;
        /// VRAM that the host will map.
        const PUBLIC = 1 << 29;
        const WRITABLE = 1 << 31;
    }
}

#[repr(C)]
pub struct AllocMemory {
    pub address: u64,
    pub size: u64,
    pub handle: u64,
    /// Out: where to `mmap` the memory from. In, for `USERPTR`: its address on the host.
    pub mmap_offset: u64,
    pub gpu_id: u32,
    pub flags: MemoryFlags,
}

#[repr(C)]
pub struct MapMemory {
    pub handle: u64,
    pub gpu_ids: *const u32,
    pub count: u32,
    pub done: u32,
}

#[repr(C)]
pub struct AvailableMemory {
    pub bytes: u64,
    pub gpu_id: u32,
}

#[repr(C)]
pub struct DmaBufInfo {
    pub size: u64,
    pub metadata: u64,
    pub metadata_size: u32,
    pub gpu_id: u32,
    pub flags: MemoryFlags,
    pub fd: i32,
}

#[repr(C)]
pub struct ImportDmaBuf {
    /// Zero asks for none.
    pub address: u64,
    pub handle: u64,
    pub gpu_id: u32,
    pub fd: i32,
}

#[repr(C)]
pub struct ExportDmaBuf {
    pub handle: u64,
    pub flags: u32,
    pub fd: i32,
}

#[repr(C)]
pub struct IpcExport {
    pub handle: u64,
    pub name: [u32; 4],
    pub gpu_id: u32,
    /// The thunk's own, which the importer gets back.
    pub flags: u32,
}

#[repr(C)]
pub struct IpcImport {
    pub handle: u64,
    pub address: u64,
    /// Zero if the host cannot map it.
    pub mmap_offset: u64,
    pub name: [u32; 4],
    pub gpu_id: u32,
    pub flags: u32,
}

/// Followed by `count` of [`SvmAttribute`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Svm {
    pub address: u64,
    pub size: u64,
    pub operation: u32,
    pub count: u32,
}

#[repr(C)]
pub struct SvmAttribute {
    pub kind: u32,
    pub value: u32,
}

pub mod svm {
    pub const SET_ATTRIBUTES: u32 = 0;
    pub const GET_ATTRIBUTES: u32 = 1;

    pub const PREFERRED_LOCATION: u32 = 0;
    pub const PREFETCH_LOCATION: u32 = 1;
    pub const ACCESS: u32 = 2;
    pub const ACCESS_IN_PLACE: u32 = 3;
    pub const NO_ACCESS: u32 = 4;
    pub const SET_FLAGS: u32 = 5;
    pub const CLEAR_FLAGS: u32 = 6;
    pub const GRANULARITY: u32 = 7;

    pub const SYSTEM_MEMORY: u32 = 0;
    pub const NO_LOCATION: u32 = u32::MAX;
}

pub mod queue_type {
    pub const SDMA: u32 = 1;
    pub const AQL: u32 = 2;
    pub const SDMA_XGMI: u32 = 3;
    pub const SDMA_BY_ENGINE: u32 = 4;
}

#[repr(C)]
pub struct CreateQueue {
    pub ring: u64,
    pub write_pointer: u64,
    pub read_pointer: u64,
    pub doorbell_offset: u64,
    pub ring_bytes: u32,
    pub gpu_id: u32,
    pub queue_type: u32,
    pub percentage: u32,
    pub priority: u32,
    pub queue_id: u32,
    pub eop_buffer: [u64; 2],
    pub save_area: u64,
}

/// What a thunk that asks for [`queue_type::SDMA_BY_ENGINE`] passes.
#[repr(C)]
pub struct CreateQueueOnEngine {
    pub queue: CreateQueue,
    pub save_area_sizes: [u32; 2],
    pub engine: u32,
}

#[repr(C)]
pub struct UpdateQueue {
    pub ring: u64,
    pub queue_id: u32,
    pub ring_bytes: u32,
    /// Zero in the low byte suspends the queue.
    pub percentage: u32,
    pub priority: u32,
}

#[repr(C)]
pub struct SetCuMask {
    pub queue_id: u32,
    pub bits: u32,
    pub mask: *const u32,
}

#[repr(C)]
pub struct AllocQueueGws {
    pub queue_id: u32,
    /// Zero takes them away.
    pub count: u32,
    pub first: u32,
}

pub mod event_type {
    pub const SIGNAL: u32 = 0;
    pub const DEBUG: u32 = 5;
    pub const MEMORY: u32 = 8;
}

#[repr(C)]
#[derive(Default)]
pub struct CreateEvent {
    pub page_offset: u64,
    pub trigger_data: u32,
    pub event_type: u32,
    pub auto_reset: u32,
    pub node_id: u32,
    pub event_id: u32,
    pub slot: u32,
}

#[repr(C)]
pub struct WaitEvents {
    pub events: *mut EventData,
    pub count: u32,
    pub wait_for_all: u32,
    pub timeout_ms: u32,
    pub timed_out: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct EventData {
    /// A [`MemoryException`], or a signal event's age in the first word.
    pub payload: [u64; 4],
    pub extension: u64,
    pub event_id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub struct MemoryException {
    pub not_present: u32,
    pub read_only: u32,
    pub no_execute: u32,
    pub imprecise: u32,
    pub address: u64,
    pub gpu_id: u32,
    pub error_type: u32,
}
