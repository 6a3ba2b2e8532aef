//! The function table whose entries consult the layer and then call the real ones.

use std::ffi::c_void;
use std::mem::{transmute, transmute_copy};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use hsa_sys::*;

use self::Effect::*;
use super::Resource::{self, *};
use super::STATE;
use crate::lock;

/// The table under the layer. Only one runtime runs at a time.
static REAL: AtomicPtr<Api> = AtomicPtr::new(std::ptr::null_mut());

pub(super) fn wrap(real: &'static Api) -> &'static Api {
    static WRAPPED: Mutex<Vec<(&'static Api, &'static Api)>> = Mutex::new(Vec::new());
    REAL.store(std::ptr::from_ref(real).cast_mut(), Ordering::Release);
    let mut wrapped = lock(&WRAPPED);
    if let Some((_, api)) = wrapped.iter().find(|(under, _)| std::ptr::eq(*under, real)) {
        return api;
    }
    let api = Box::leak(Box::new(with_shims(real.clone())));
    wrapped.push((real, api));
    api
}

fn real() -> &'static Api {
    // SAFETY: `wrap` stores a `&'static Api` before it hands out any shim.
    unsafe { &*REAL.load(Ordering::Acquire) }
}

/// What a call does to the ledger.
enum Effect<'a> {
    Plain,
    /// The handle can be read once the call has succeeded.
    Acquires(Resource, &'a dyn Fn() -> u64),
    Releases(Resource, u64),
}

/// The lock is not held over `call`, which may wait for a thread that needs it.
fn pass(
    function: &'static str,
    effect: Effect<'_>,
    call: impl FnOnce() -> hsa_status_t,
) -> hsa_status_t {
    let mut state = lock(&STATE);
    let (acquires, was_held) = match effect {
        Plain => (None, false),
        Acquires(resource, _) => (Some(resource), false),
        // Before the call, after which another thread may be given the same handle.
        Releases(resource, handle) => (None, state.ledger.release(resource, handle)),
    };
    let injected = state.intercept(function, acquires);
    drop(state);
    let status = injected.map_or_else(call, |status| status.raw());
    match (effect, status == HSA_STATUS_SUCCESS) {
        (Acquires(resource, handle), true) => lock(&STATE).ledger.acquire(resource, handle()),
        (Releases(resource, handle), false) if was_held => {
            lock(&STATE).ledger.refuse(resource, handle)
        }
        _ => {}
    }
    status
}

/// A shim for one function. It is generic over its arguments, which the field that it is assigned
/// to settles, and all of them pass through untouched.
macro_rules! shim {
    ($function:ident($($argument:ident),*), $real:expr, $effect:expr) => {{
        #[allow(non_camel_case_types, clippy::too_many_arguments)]
        unsafe extern "C" fn shim<$($argument: Copy),*>($($argument: $argument),*) -> hsa_status_t {
            let real: *const c_void = $real;
            // SAFETY: the shim stands in the field that `real` came from, so it has its type, and
            // its caller keeps that function's contract. That makes the effect's reads valid too.
            unsafe {
                let real = transmute::<*const c_void, unsafe extern "C" fn($($argument),*) -> hsa_status_t>(real);
                pass(stringify!($function), $effect, || real($($argument),*))
            }
        }
        shim
    }};
}

macro_rules! shims {
    (
        required { $($function:ident $arguments:tt => $effect:expr,)* }
        optional { $($optional:ident $optional_arguments:tt => $optional_effect:expr,)* }
    ) => {
        /// Every function that this crate calls and that can fail, but `hsa_status_string`.
        pub(super) const FALLIBLE: &[&str] = &[$(stringify!($function),)* $(stringify!($optional),)*];

        fn with_shims(mut api: Api) -> Api {
            $(api.$function = shim!($function $arguments, real().$function as _, $effect);)*
            $(if api.$optional.is_present() {
                api.$optional.set(shim!(
                    $optional $optional_arguments,
                    real().$optional.get().map_or(std::ptr::null(), |function| function as _),
                    $optional_effect
                ));
            })*
            api
        }
    };
}

/// An argument that is a handle or a pointer, as a number.
///
/// # Safety
///
/// `T` is 8 bytes wide.
unsafe fn id<T>(argument: T) -> u64 {
    // SAFETY: the caller vouches for the width.
    unsafe { transmute_copy(&argument) }
}

/// The handle that a function has stored through the pointer `out`.
///
/// # Safety
///
/// `out` points to 8 bytes that are set.
unsafe fn stored<T>(out: T) -> u64 {
    // SAFETY: the caller vouches for the pointer.
    unsafe { *transmute_copy::<T, *const u64>(&out) }
}

shims! {
    required {
        hsa_init() => Acquires(Runtime, &|| 0),
        hsa_shut_down() => Releases(Runtime, 0),
        hsa_amd_memory_pool_allocate(a, b, c, d) => Acquires(Memory, &|| stored(d)),
        hsa_amd_memory_pool_free(a) => Releases(Memory, id(a)),
        hsa_amd_memory_lock(a, b, c, d, e) => Acquires(Lock, &|| id(a)),
        hsa_amd_memory_unlock(a) => Releases(Lock, id(a)),
        hsa_amd_signal_create(a, b, c, d, e) => Acquires(Signal, &|| stored(e)),
        hsa_signal_destroy(a) => Releases(Signal, id(a)),
        hsa_queue_create(a, b, c, d, e, f, g, h) => Acquires(Queue, &|| stored(h)),
        hsa_queue_destroy(a) => Releases(Queue, id(a)),
        hsa_code_object_reader_create_from_memory(a, b, c) => Acquires(Reader, &|| stored(c)),
        hsa_code_object_reader_destroy(a) => Releases(Reader, id(a)),
        hsa_executable_create_alt(a, b, c, d) => Acquires(Executable, &|| stored(d)),
        hsa_executable_destroy(a) => Releases(Executable, id(a)),
        hsa_agent_get_info(a, b, c) => Plain,
        hsa_agent_iterate_isas(a, b, c) => Plain,
        hsa_amd_agent_iterate_memory_pools(a, b, c) => Plain,
        hsa_amd_agent_memory_pool_get_info(a, b, c, d) => Plain,
        hsa_amd_agents_allow_access(a, b, c, d) => Plain,
        hsa_amd_memory_async_copy(a, b, c, d, e, f, g, h) => Plain,
        hsa_amd_memory_async_copy_rect(a, b, c, d, e, f, g, h, i, j) => Plain,
        hsa_amd_memory_pool_get_info(a, b, c) => Plain,
        hsa_amd_pointer_info(a, b, c, d, e) => Plain,
        hsa_amd_profiling_async_copy_enable(a) => Plain,
        hsa_amd_profiling_get_async_copy_time(a, b) => Plain,
        hsa_amd_profiling_get_dispatch_time(a, b, c) => Plain,
        hsa_amd_profiling_set_profiler_enabled(a, b) => Plain,
        hsa_amd_register_system_event_handler(a, b) => Plain,
        hsa_amd_signal_async_handler(a, b, c, d, e) => Plain,
        hsa_executable_freeze(a, b) => Plain,
        hsa_executable_get_symbol_by_name(a, b, c, d) => Plain,
        hsa_executable_load_agent_code_object(a, b, c, d, e) => Plain,
        hsa_executable_symbol_get_info(a, b, c) => Plain,
        hsa_isa_get_info_alt(a, b, c) => Plain,
        hsa_iterate_agents(a, b) => Plain,
        hsa_queue_inactivate(a) => Plain,
        hsa_system_get_info(a, b) => Plain,
        hsa_system_get_major_extension_table(a, b, c, d) => Plain,
    }
    optional {
        hsa_amd_vmem_address_reserve(a, b, c, d) => Acquires(AddressRange, &|| stored(a)),
        hsa_amd_vmem_address_free(a, b) => Releases(AddressRange, id(a)),
        hsa_amd_vmem_handle_create(a, b, c, d, e) => Acquires(PhysicalMemory, &|| stored(e)),
        hsa_amd_vmem_import_shareable_handle(a, b) => Acquires(PhysicalMemory, &|| stored(b)),
        hsa_amd_vmem_handle_release(a) => Releases(PhysicalMemory, id(a)),
        hsa_amd_vmem_map(a, b, c, d, e) => Acquires(Mapping, &|| id(a)),
        hsa_amd_vmem_unmap(a, b) => Releases(Mapping, id(a)),
        hsa_amd_ipc_memory_attach(a, b, c, d, e) => Acquires(ImportedMemory, &|| stored(e)),
        hsa_amd_ipc_memory_detach(a) => Releases(ImportedMemory, id(a)),
        hsa_amd_ipc_signal_attach(a, b) => Acquires(Signal, &|| stored(b)),
        hsa_amd_ipc_memory_create(a, b, c) => Plain,
        hsa_amd_ipc_signal_create(a, b) => Plain,
        hsa_amd_memory_async_copy_on_engine(a, b, c, d, e, f, g, h, i, j) => Plain,
        hsa_amd_memory_copy_engine_status(a, b, c) => Plain,
        hsa_amd_portable_export_dmabuf(a, b, c, d) => Plain,
        hsa_amd_queue_cu_get_mask(a, b, c) => Plain,
        hsa_amd_queue_cu_set_mask(a, b, c) => Plain,
        hsa_amd_queue_set_priority(a, b) => Plain,
        hsa_amd_svm_attributes_get(a, b, c, d) => Plain,
        hsa_amd_svm_attributes_set(a, b, c, d) => Plain,
        hsa_amd_svm_prefetch_async(a, b, c, d, e, f) => Plain,
        hsa_amd_vmem_export_shareable_handle(a, b, c) => Plain,
        hsa_amd_vmem_set_access(a, b, c, d) => Plain,
    }
}
