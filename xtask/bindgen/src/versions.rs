//! Which functions every runtime must have, and which ROCm release first exported the others.

/// What the `hsa` crate cannot work without. All are in ROCm 5.2.
const REQUIRED: &[&str] = &[
    "hsa_agent_get_info",
    "hsa_agent_iterate_isas",
    "hsa_amd_agent_iterate_memory_pools",
    "hsa_amd_agent_memory_pool_get_info",
    "hsa_amd_agents_allow_access",
    "hsa_amd_memory_async_copy",
    "hsa_amd_memory_async_copy_rect",
    "hsa_amd_memory_lock",
    "hsa_amd_memory_pool_allocate",
    "hsa_amd_memory_pool_free",
    "hsa_amd_memory_pool_get_info",
    "hsa_amd_memory_unlock",
    "hsa_amd_pointer_info",
    "hsa_amd_profiling_async_copy_enable",
    "hsa_amd_profiling_get_async_copy_time",
    "hsa_amd_profiling_get_dispatch_time",
    "hsa_amd_profiling_set_profiler_enabled",
    "hsa_amd_register_system_event_handler",
    "hsa_amd_signal_async_handler",
    "hsa_amd_signal_create",
    "hsa_code_object_reader_create_from_memory",
    "hsa_code_object_reader_destroy",
    "hsa_executable_create_alt",
    "hsa_executable_destroy",
    "hsa_executable_freeze",
    "hsa_executable_get_symbol_by_name",
    "hsa_executable_load_agent_code_object",
    "hsa_executable_symbol_get_info",
    "hsa_init",
    "hsa_isa_get_info_alt",
    "hsa_iterate_agents",
    "hsa_queue_cas_write_index_relaxed",
    "hsa_queue_create",
    "hsa_queue_destroy",
    "hsa_queue_inactivate",
    "hsa_queue_load_read_index_scacquire",
    "hsa_queue_load_write_index_relaxed",
    "hsa_shut_down",
    "hsa_signal_destroy",
    "hsa_signal_load_scacquire",
    "hsa_signal_silent_store_relaxed",
    "hsa_signal_store_screlease",
    "hsa_signal_wait_scacquire",
    "hsa_status_string",
    "hsa_system_get_info",
    "hsa_system_get_major_extension_table",
];

/// Name prefixes, from `hsacore.so.def` at each release's tag. The first match counts.
const ADDED: &[(&str, &str)] = &[
    ("hsa_amd_ais_", "7.1"),
    ("hsa_amd_memory_get_preferred_copy_engine", "7.0"),
    ("hsa_amd_portable_export_dmabuf_v2", "7.0"),
    ("hsa_amd_signal_wait_all", "6.4"),
    ("hsa_amd_enable_logging", "6.3"),
    ("hsa_amd_queue_get_info", "6.2"),
    ("hsa_amd_vmem_address_reserve_align", "6.2"),
    ("hsa_amd_agent_set_async_scratch_limit", "6.1"),
    ("hsa_amd_vmem_", "6.0"),
    ("hsa_amd_memory_async_copy_on_engine", "5.6"),
    ("hsa_amd_memory_copy_engine_status", "5.6"),
    ("hsa_amd_portable_", "5.6"),
    ("hsa_amd_spm_", "5.5"),
];

pub fn is_required(function: &str) -> bool {
    REQUIRED.contains(&function)
}

/// The first supported ROCm release that exports `function`.
pub fn since(function: &str) -> &'static str {
    ADDED
        .iter()
        .find(|(prefix, _)| function.starts_with(prefix))
        .map_or("5.2", |(_, version)| version)
}
