//! What clang 19 to 22 emit for offloading, and what libomp provides. The layouts are those
//! of LLVM's `offload/include/Shared/{APITypes,Environment}.h`.

use std::ffi::{c_char, c_int, c_void};

use bytemuck::{Pod, Zeroable};

use crate::clause::ClauseArrays;

/// `__tgt_bin_desc`: the offload code of one program or shared library.
#[repr(C)]
pub struct Descriptor {
    pub image_count: i32,
    pub images: *const Image,
    /// An array of [`Entry`] or of [`Entry19`].
    pub entries: *const u64,
    pub entries_end: *const u64,
}

/// `__tgt_device_image`.
#[repr(C)]
pub struct Image {
    pub start: *const u8,
    pub end: *const u8,
    _entries: [*const u64; 2],
}

/// `llvm::offloading::EntryTy`, since clang 20: a kernel (of size zero), a global or a `requires`
/// directive.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry {
    /// Zero, where clang 19 has the address.
    pub reserved: u64,
    pub version: u16,
    pub language: u16,
    pub flags: u32,
    pub address: usize,
    pub name: *const c_char,
    pub size: usize,
    pub data: u64,
    pub auxiliary: usize,
}

impl Entry {
    pub const OPENMP: u16 = 1;
    /// The global holds the device's address of a function.
    pub const INDIRECT: u32 = 0x8;
    pub const REQUIRES: u32 = 0x10;
    /// The global holds the device's address of a class's virtual table.
    pub const VIRTUAL_TABLE: u32 = 0x20;
}

/// `__tgt_offload_entry`, in clang 19.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry19 {
    pub address: usize,
    pub name: *const c_char,
    pub size: usize,
    pub flags: u32,
    pub data: u32,
}

impl From<Entry19> for Entry {
    fn from(old: Entry19) -> Self {
        Self {
            reserved: 0,
            version: 1,
            language: Self::OPENMP,
            flags: old.flags,
            address: old.address,
            name: old.name,
            size: old.size,
            data: old.data.into(),
            auxiliary: 0,
        }
    }
}

/// `KernelArgsTy`.
#[repr(C)]
pub struct KernelArgs {
    pub version: u32,
    pub count: u32,
    pub arrays: ClauseArrays,
    pub trip_count: u64,
    _flags: u64,
    pub teams: [u32; 3],
    pub thread_limit: [u32; 3],
    pub dynamic_lds: u32,
}

/// The start of the device's `KERNEL_kernel_environment`, which the compiler fills in.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct KernelEnvironment {
    _state_machine: [u8; 2],
    pub mode: u8,
    _padding: u8,
    pub min_threads: i32,
    pub max_threads: i32,
    _teams: [i32; 2],
    pub reduction_size: u32,
    pub reduction_length: u32,
}

impl KernelEnvironment {
    /// `ompx_bare`: the grid is the program's own, and there may be no environment at all.
    pub const BARE: u8 = 0;
    /// One extra wave runs the serial code, and the others wait for parallel regions.
    pub const GENERIC: u8 = 1;
    /// Every thread runs the whole region.
    pub const SPMD: u8 = 2;
    /// Like that, but the loop is gone, so there must be a thread for each iteration.
    pub const NO_LOOP: u8 = 6;
}

/// The device's `__omp_rtl_device_environment`, which the host fills in.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct DeviceEnvironment {
    pub debug: u32,
    pub device_count: u32,
    pub device_number: u32,
    pub dynamic_lds: u32,
    pub clock_frequency: u64,
    /// Pairs of a function's host and device addresses, sorted by the first.
    pub indirect_calls: u64,
    pub indirect_call_count: u64,
    pub resident_waves: u64,
}

pub const OFFLOAD_DISABLED: c_int = 0;
pub const OFFLOAD_MANDATORY: c_int = 2;

unsafe extern "C" {
    pub safe fn omp_get_default_device() -> c_int;
    pub safe fn omp_get_wtime() -> f64;
    /// The value of `OMP_TARGET_OFFLOAD`.
    pub safe fn __kmpc_get_target_offload() -> c_int;
    fn __kmpc_global_thread_num(location: *const c_void) -> i32;
    fn __kmpc_omp_wait_deps(
        location: *const c_void,
        thread: i32,
        count: i32,
        dependences: *mut Dependence,
        unaliased_count: i32,
        unaliased: *mut Dependence,
    );
}

/// `kmp_depend_info`, which an `omp_depend_t` points at.
pub type Dependence = [usize; 3];

/// Waits for the sibling tasks that the dependences name. libomp may reorder the list.
pub fn wait_for(dependences: &mut [Dependence]) {
    let (count, list) = (dependences.len() as i32, dependences.as_mut_ptr());
    // SAFETY: the list has `count` items, whose addresses libomp only compares.
    unsafe {
        let thread = __kmpc_global_thread_num(std::ptr::null());
        __kmpc_omp_wait_deps(
            std::ptr::null(),
            thread,
            count,
            list,
            0,
            std::ptr::null_mut(),
        );
    }
}
