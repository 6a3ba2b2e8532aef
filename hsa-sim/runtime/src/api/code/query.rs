//! What can be asked about loaded code.

use std::ffi::{CStr, c_char, c_void};

use hsa_sys::*;

use crate::runtime::call;
use crate::status::{Answer, Failure, put, require};

pub unsafe extern "C" fn hsa_executable_get_symbol_by_name(
    handle: hsa_executable_t,
    name: *const c_char,
    agent: *const hsa_agent_t,
    out: *mut hsa_executable_symbol_t,
) -> hsa_status_t {
    call(|runtime| {
        require(!name.is_null(), HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        // SAFETY: the caller passes a string, and null or an agent.
        let (name, agent) = unsafe { (CStr::from_ptr(name).to_bytes(), agent.as_ref()) };
        let tables = runtime.code.0.lock();
        let executable = tables.executables.get(&handle.handle);
        let executable = executable.ok_or_else(|| runtime.stale_executable(handle))?;
        // Without an agent ROCr looks among program symbols, which code objects no longer have.
        let gpu = agent.and_then(|&agent| runtime.node.gpu(agent).ok());
        let found = gpu.and_then(|gpu| executable.symbols.get(&(gpu, name.to_vec())));
        let handle = *found.ok_or(HSA_STATUS_ERROR_INVALID_SYMBOL_NAME)?;
        // SAFETY: the caller passes a place for a symbol.
        unsafe { put(out, hsa_executable_symbol_t { handle }) }
    })
}

pub unsafe extern "C" fn hsa_executable_symbol_get_info(
    hsa_executable_symbol_t { handle }: hsa_executable_symbol_t,
    attribute: hsa_executable_symbol_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let symbol = runtime.code.0.lock().symbols.get(&handle).copied();
        let symbol = symbol.ok_or_else(|| {
            let what = format!("{handle:#x} is not a symbol of a live executable");
            runtime.crash(HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL, what)
        })?;
        let answer: Answer = match (attribute, symbol.kernel) {
            (HSA_EXECUTABLE_SYMBOL_INFO_TYPE, Some(_)) => HSA_SYMBOL_KIND_KERNEL.into(),
            (HSA_EXECUTABLE_SYMBOL_INFO_TYPE, None) => HSA_SYMBOL_KIND_VARIABLE.into(),
            (
                HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT
                | HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS,
                _,
            ) => symbol.address.into(),
            (HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE, None) => (symbol.size as u32).into(),
            (HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, Some([n, _, _]))
            | (HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE, Some([_, n, _]))
            | (HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE, Some([_, _, n])) => n.into(),
            (HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT, Some(_)) => 16u32.into(),
            _ => return Err(Failure::not_simulated(format!("attribute {attribute:#x}"))),
        };
        // SAFETY: the caller has room for the attribute.
        unsafe { answer.put(value) }
    })
}

unsafe extern "C" fn loaded_code_object_get_info(
    load: hsa_loaded_code_object_t,
    attribute: hsa_ven_amd_loader_loaded_code_object_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let range = runtime.code.0.lock().loads.get(&load.handle).cloned();
        let range = range.ok_or(HSA_STATUS_ERROR_INVALID_CODE_OBJECT)?;
        let answer = match attribute {
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE => range.start,
            HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE => range.end - range.start,
            _ => return Err(Failure::not_simulated(format!("attribute {attribute:#x}"))),
        };
        // SAFETY: the caller has room for the attribute.
        unsafe { put(value.cast(), answer) }
    })
}

pub unsafe extern "C" fn hsa_system_get_major_extension_table(
    extension: u16,
    major: u16,
    room: usize,
    out: *mut c_void,
) -> hsa_status_t {
    call(|_| {
        require(
            !out.is_null() && room != 0,
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        if u32::from(extension) != HSA_EXTENSION_AMD_LOADER || major != 1 {
            return Err(Failure::not_simulated(format!("extension {extension:#x}")));
        }
        // SAFETY: the table is optional function pointers, and the caller has `room` bytes.
        unsafe {
            let mut table: hsa_ven_amd_loader_1_03_pfn_t = std::mem::zeroed();
            table.hsa_ven_amd_loader_loaded_code_object_get_info =
                Some(loaded_code_object_get_info);
            let len = room.min(size_of_val(&table));
            out.cast::<u8>().copy_from((&raw const table).cast(), len);
        }
        Ok(())
    })
}
