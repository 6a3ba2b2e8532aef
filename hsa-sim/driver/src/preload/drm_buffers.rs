//! The part of libdrm through which ROCr maps virtual memory, and memory from other processes.

use std::ffi::{c_int, c_ulong, c_void};

use super::drm::gpu_of;
use crate::abi::{EINVAL, Errno, Result};
use crate::device_file::DeviceFile;
use crate::memory::Memory;
use crate::process;

const HANDLE_TYPE_KMS: c_int = 1;
const HANDLE_TYPE_DMA_BUF: c_int = 2;
const VA_OP_MAP: u32 = 1;
const VA_OP_UNMAP: u32 = 2;
const COMMAND_GEM_MMAP: c_ulong = 1;

/// Our buffer handles are an id with these bits above it, which no pointer has.
const TAG: usize = 0x51d0 << 48;

/// `amdgpu_bo_metadata`, which every process that holds the buffer sees.
type Metadata = [u64; 35];
/// Where an extent's notes have it.
const METADATA_NOTE: u64 = 64;

#[repr(C)]
struct ImportResult {
    buffer: usize,
    size: u64,
}

#[repr(C)]
struct BufferInfo {
    size: u64,
    alignment_heap_and_flags: [u64; 3],
    metadata: Metadata,
}

/// Runs a call on our memory, and returns what libdrm would.
fn status(call: impl FnOnce(&mut Memory) -> Result) -> c_int {
    let driver = process::running().ok_or(Errno(libc::ENODEV));
    let result = driver.and_then(|driver| call(&mut driver.memory.lock()));
    result.map_or_else(|errno| -errno.0, |()| 0)
}

/// Defines a function of a buffer handle that answers for our buffers and passes on the others.
macro_rules! buffer_function {
    ($symbol:literal $name:ident($($argument:ident: $type:ty),*) |$memory:ident, $id:ident| $ours:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(buffer: usize $(, $argument: $type)*) -> c_int {
            type Next = unsafe extern "C" fn(usize $(, $type)*) -> c_int;
            let $id = buffer as u32;
            if buffer == TAG | $id as usize {
                return status(|$memory| $ours);
            }
            // SAFETY: the caller keeps libdrm's contract.
            unsafe { next!($symbol: Next).map_or(-libc::EINVAL, |next| next(buffer $(, $argument)*)) }
        }
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_bo_import(
    device: *const c_void,
    kind: c_int,
    fd: c_int,
    out: *mut ImportResult,
) -> c_int {
    type Next = unsafe extern "C" fn(*const c_void, c_int, c_int, *mut ImportResult) -> c_int;
    let Some(gpu) = gpu_of(device) else {
        // SAFETY: the caller keeps libdrm's contract.
        return unsafe {
            next!(c"amdgpu_bo_import": Next)
                .map_or(-libc::EINVAL, |next| next(device, kind, fd, out))
        };
    };
    status(|memory| {
        if kind != HANDLE_TYPE_DMA_BUF {
            return Err(EINVAL);
        }
        let (id, size) = memory.import_on_gpu(gpu, fd)?;
        let buffer = TAG | id as usize;
        // SAFETY: the caller passes a place for the result.
        unsafe { out.write(ImportResult { buffer, size }) };
        Ok(())
    })
}

buffer_function!(c"amdgpu_bo_free" amdgpu_bo_free() |memory, id| { memory.free_import(id) });

buffer_function!(c"amdgpu_bo_export" amdgpu_bo_export(kind: c_int, out: *mut u32) |memory, id| {
    memory.imported_extent(id)?;
    if kind != HANDLE_TYPE_KMS {
        return Err(EINVAL);
    }
    // SAFETY: the caller passes a place for the handle.
    unsafe { out.write(id) };
    Ok(())
});

buffer_function!(c"amdgpu_bo_cpu_map" amdgpu_bo_cpu_map(out: *mut *mut u8) |memory, id| {
    memory.imported_mmap_offset(id)?.ok_or(Errno(libc::EPERM))?;
    let start = memory.map_import_for_host(id)?;
    // SAFETY: the caller passes a place for the pointer.
    unsafe { out.write(start) };
    Ok(())
});

buffer_function!(c"amdgpu_bo_va_op" amdgpu_bo_va_op(
    offset: u64, len: u64, address: u64, _flags: u64, operation: u32
) |memory, id| {
    match operation {
        VA_OP_MAP => memory.map_import(id, offset, len.next_multiple_of(hsa_sim_gpu::PAGE), address),
        VA_OP_UNMAP => memory.unmap_import(id, address),
        _ => Err(EINVAL),
    }
});

buffer_function!(c"amdgpu_bo_set_metadata" amdgpu_bo_set_metadata(metadata: *const Metadata) |memory, id| {
    // SAFETY: the caller passes an `amdgpu_bo_metadata`.
    let bytes = bytemuck::cast_slice(unsafe { &*metadata });
    memory.imported_extent(id)?.write_note(METADATA_NOTE, bytes).map_err(|_| EINVAL)
});

buffer_function!(c"amdgpu_bo_query_info" amdgpu_bo_query_info(out: *mut BufferInfo) |memory, id| {
    let extent = memory.imported_extent(id)?;
    let mut info = BufferInfo {
        size: extent.size(),
        alignment_heap_and_flags: [0; 3],
        metadata: [0; 35],
    };
    let bytes = bytemuck::cast_slice_mut(&mut info.metadata);
    extent.read_note(METADATA_NOTE, bytes).map_err(|_| EINVAL)?;
    // SAFETY: the caller passes a place for an `amdgpu_bo_info`.
    unsafe { out.write(info) };
    Ok(())
});

#[unsafe(export_name = "drmCommandWriteRead")]
unsafe extern "C" fn command(fd: c_int, command: c_ulong, data: *mut u64, size: c_ulong) -> c_int {
    type Next = unsafe extern "C" fn(c_int, c_ulong, *mut u64, c_ulong) -> c_int;
    if !process::running().is_some_and(|driver| driver.device_file.is(fd)) {
        // SAFETY: the caller keeps libdrm's contract.
        return unsafe {
            next!(c"drmCommandWriteRead": Next)
                .map_or(-libc::EINVAL, |next| next(fd, command, data, size))
        };
    }
    status(|memory| {
        if command != COMMAND_GEM_MMAP {
            return Err(EINVAL);
        }
        // SAFETY: this command's data is a word that brings a handle, and takes an offset back.
        let word = unsafe { &mut *data };
        *word = memory
            .imported_mmap_offset(*word as u32)?
            .unwrap_or(DeviceFile::NOWHERE);
        Ok(())
    })
}
