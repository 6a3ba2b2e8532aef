//! What belongs to no agent: the clock, versions, and the handlers of a memory fault.

use std::ffi::c_void;

use hsa_sim_gpu::{TICK_NANOS, ticks};
use hsa_sys::*;

use crate::environment::Release;
use crate::runtime::call;
use crate::status::{Answer, Failure};

pub extern "C" fn hsa_amd_register_system_event_handler(
    callback: hsa_amd_system_event_callback_t,
    data: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let handler = callback.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        runtime
            .faults
            .handlers
            .lock()
            .push((handler, data as usize));
        Ok(())
    })
}

pub unsafe extern "C" fn hsa_system_get_info(
    attribute: hsa_system_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let release = runtime.environment.release;
        let answer: Answer = match attribute {
            HSA_SYSTEM_INFO_VERSION_MAJOR | HSA_SYSTEM_INFO_VERSION_MINOR => 1u16.into(),
            HSA_SYSTEM_INFO_TIMESTAMP => (ticks() * TICK_NANOS).into(),
            HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY => 1_000_000_000u64.into(),
            HSA_AMD_SYSTEM_INFO_BUILD_VERSION => (c"simulated".as_ptr() as u64).into(),
            HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED => true.into(),
            HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT => runtime.environment.xnack.into(),
            HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED
            | HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED
                if release >= Release::V6_0 =>
            {
                true.into()
            }
            HSA_AMD_SYSTEM_INFO_XNACK_ENABLED if release >= Release::V6_0 => {
                runtime.environment.xnack.into()
            }
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR if release >= Release::V6_3 => 1u16.into(),
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR if release == Release::V6_3 => 6u16.into(),
            HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR if release == Release::V7_0 => 11u16.into(),
            _ => return Err(Failure::not_simulated(format!("attribute {attribute:#x}"))),
        };
        // SAFETY: the caller has room for the attribute.
        unsafe { answer.put(value) }
    })
}
