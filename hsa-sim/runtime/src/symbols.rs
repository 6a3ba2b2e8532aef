//! The functions that this runtime exports.

use std::ffi::{CStr, c_void};

use hsa_sys::*;

use crate::api::code::executable::*;
use crate::api::code::query::*;
use crate::api::code::reader::*;
use crate::api::copy::linear::*;
use crate::api::copy::rect::*;
use crate::api::memory::allocation::*;
use crate::api::memory::lock::*;
use crate::api::memory::pointer::*;
use crate::api::memory::sharing::*;
use crate::api::memory::svm::*;
use crate::api::memory::virtual_memory::*;
use crate::api::node::agent::*;
use crate::api::node::pool::*;
use crate::api::profiling::*;
use crate::api::queue::share::*;
use crate::api::queue::*;
use crate::api::sanitizer::*;
use crate::api::signal::handlers::*;
use crate::api::signal::sharing::*;
use crate::api::signal::wait::*;
use crate::api::signal::*;
use crate::api::system::*;
use crate::environment::Release;
use crate::runtime::*;
use crate::status::*;

macro_rules! exports {
    (required { $($required:ident)* } optional { $($optional:ident since $since:ident)* }) => {
        /// The address of the HSA function with this name, or null if this runtime lacks it.
        pub fn symbol(name: &CStr) -> *const c_void {
            // A bad value is reported by `hsa_init`.
            let release = || Release::from_env().unwrap_or_default();
            match name.to_str().unwrap_or_default() {
                $(stringify!($required) => $required as *const c_void,)*
                $(stringify!($optional) if release() >= Release::$since => {
                    $optional as *const c_void
                })*
                "hsa_rs_sanitizer" => hsa_rs_sanitizer as *const c_void,
                _ => std::ptr::null(),
            }
        }

        /// Compiles only if each function has the signature that ROCr's headers give it.
        const _: fn(&mut Api) = |api| {
            $(api.$required = $required;)*
            $(api.$optional.set($optional);)*
            api.hsa_rs_sanitizer = Some(hsa_rs_sanitizer);
        };
    };
}

exports! {
    required {
        hsa_init
        hsa_shut_down
        hsa_status_string
        hsa_system_get_info
        hsa_system_get_major_extension_table
        hsa_amd_register_system_event_handler

        hsa_iterate_agents
        hsa_agent_get_info
        hsa_agent_iterate_isas
        hsa_isa_get_info_alt
        hsa_amd_agent_iterate_memory_pools
        hsa_amd_memory_pool_get_info
        hsa_amd_agent_memory_pool_get_info

        hsa_amd_memory_pool_allocate
        hsa_amd_memory_pool_free
        hsa_amd_agents_allow_access
        hsa_amd_memory_lock
        hsa_amd_memory_unlock
        hsa_amd_pointer_info
        hsa_amd_memory_async_copy
        hsa_amd_memory_async_copy_rect

        hsa_amd_signal_create
        hsa_signal_destroy
        hsa_signal_load_scacquire
        hsa_signal_store_screlease
        hsa_signal_silent_store_relaxed
        hsa_signal_wait_scacquire
        hsa_amd_signal_async_handler

        hsa_queue_create
        hsa_queue_destroy
        hsa_queue_inactivate
        hsa_queue_load_read_index_scacquire
        hsa_queue_load_write_index_relaxed
        hsa_queue_cas_write_index_relaxed

        hsa_amd_profiling_set_profiler_enabled
        hsa_amd_profiling_async_copy_enable
        hsa_amd_profiling_get_dispatch_time
        hsa_amd_profiling_get_async_copy_time

        hsa_code_object_reader_create_from_memory
        hsa_code_object_reader_destroy
        hsa_executable_create_alt
        hsa_executable_destroy
        hsa_executable_load_agent_code_object
        hsa_executable_freeze
        hsa_executable_get_symbol_by_name
        hsa_executable_symbol_get_info
    }
    optional {
        hsa_signal_exchange_scacq_screl since V5_2
        hsa_amd_signal_wait_any since V5_2
        hsa_amd_queue_set_priority since V5_2
        hsa_amd_queue_cu_get_mask since V5_2
        hsa_amd_queue_cu_set_mask since V5_2
        hsa_amd_ipc_memory_create since V5_2
        hsa_amd_ipc_memory_attach since V5_2
        hsa_amd_ipc_memory_detach since V5_2
        hsa_amd_ipc_signal_create since V5_2
        hsa_amd_ipc_signal_attach since V5_2
        hsa_amd_svm_attributes_set since V5_2
        hsa_amd_svm_attributes_get since V5_2
        hsa_amd_svm_prefetch_async since V5_2
        hsa_amd_memory_async_copy_on_engine since V6_0
        hsa_amd_memory_copy_engine_status since V6_0
        hsa_amd_portable_export_dmabuf since V6_0
        hsa_amd_vmem_address_reserve since V6_0
        hsa_amd_vmem_address_free since V6_0
        hsa_amd_vmem_handle_create since V6_0
        hsa_amd_vmem_handle_release since V6_0
        hsa_amd_vmem_map since V6_0
        hsa_amd_vmem_unmap since V6_0
        hsa_amd_vmem_set_access since V6_0
        hsa_amd_vmem_export_shareable_handle since V6_0
        hsa_amd_vmem_import_shareable_handle since V6_0
        hsa_amd_agent_set_async_scratch_limit since V6_3
        hsa_amd_queue_get_info since V6_3
        hsa_amd_enable_logging since V6_3
    }
}

// Programs tell ROCr's releases apart by the presence of these three. Calling one is a named error.

extern "C" fn hsa_amd_agent_set_async_scratch_limit(_: hsa_agent_t, _: usize) -> hsa_status_t {
    call(|_| Err(Failure::not_simulated("the scratch limit")))
}

extern "C" fn hsa_amd_queue_get_info(
    _: *mut hsa_queue_t,
    _: hsa_queue_info_attribute_t,
    _: *mut c_void,
) -> hsa_status_t {
    call(|_| Err(Failure::not_simulated("hsa_amd_queue_get_info")))
}

extern "C" fn hsa_amd_enable_logging(_: *mut u8, _: *mut c_void) -> hsa_status_t {
    call(|_| Err(Failure::not_simulated("hsa_amd_enable_logging")))
}
