//! Turns ROCr's system events into errors. Unless a handler accepts one, ROCr aborts the process.

use std::ffi::{CStr, c_int, c_void};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hsa_sys::*;

use super::{Instance, Runtime, health};
use crate::ffi::{self, call};
use crate::{Error, ErrorKind, Result, Status, callback, lock};

const REMEDY: &str = "this process cannot use a GPU again: end it";

/// How long a fault that will be left to ROCr is held back first. In that time the program's own
/// waits return the error, which names the kernel, and output and traces are written.
const GRACE: Duration = Duration::from_secs(2);

/// Libraries that wait for the GPU and that we cannot wake: HIP, AMD's OpenCL, which is built on the
/// same code, and the ROCm transport of UCX, which lies under Open MPI and MPICH.
const OTHER_WAITERS: [&[u8]; 3] = [b"libamdhip64", b"libamdocl64", b"libuct_rocm"];

/// A handler cannot be unregistered and may outlive a shutdown, so it finds its runtime here.
static WATCHED: Mutex<Weak<Instance>> = Mutex::new(Weak::new());

pub(super) type Listeners = Mutex<Vec<Arc<dyn Fn() + Send + Sync>>>;

pub(super) fn watch(runtime: &Runtime) -> Result<()> {
    *lock(&WATCHED) = Arc::downgrade(&runtime.0);
    let api = runtime.api();
    // SAFETY: the handler uses no data but statics.
    unsafe {
        call!(api.hsa_amd_register_system_event_handler(Some(on_event), std::ptr::null_mut()))
    }
    .map_err(|failure| failure.during("watch for memory faults"))
}

unsafe extern "C" fn on_event(event: *const hsa_amd_event_t, _: *mut c_void) -> hsa_status_t {
    let Some(runtime) = lock(&WATCHED).upgrade().map(Runtime) else {
        return HSA_STATUS_ERROR;
    };
    // SAFETY: ROCr passes a valid event, whose type says which member of the union is set.
    let error = unsafe {
        let details = &(*event).__bindgen_anon_1;
        match (*event).event_type {
            HSA_AMD_GPU_MEMORY_FAULT_EVENT => memory_fault(&runtime, &details.memory_fault),
            HSA_AMD_GPU_HW_EXCEPTION_EVENT => reset(&runtime, &details.hw_exception),
            // The driver refused a free. Success here makes that call fail instead of abort.
            HSA_AMD_GPU_MEMORY_ERROR_EVENT => return HSA_STATUS_SUCCESS,
            _ => return HSA_STATUS_ERROR,
        }
    };
    health::record_fault(error.clone());
    callback::contain(|| tracing::error!(%error, "GPU fault"));
    let listeners = std::mem::take(&mut *lock(&runtime.0.fault_listeners));
    for listener in listeners {
        callback::contain(move || listener());
    }
    if !another_waiter_is_loaded() {
        return HSA_STATUS_SUCCESS;
    }
    // A fault stops every queue of the process, HIP's too, and HIP waits without a time limit. Up
    // to 6.3 it has no handler and relies on ROCr's abort. Later it has one, which either accepts
    // the fault and fails its waits, or declines it because the user wants an abort or a core dump
    // (`BackendErrorCallBackHandler` in clr's rocdevice.cpp). ROCr calls every handler and goes on
    // if any accepts (`Runtime::VMFaultHandler`), so declining leaves the choice with HIP. UCX
    // waits without a limit too (`uct_rocm_copy_ep_zcopy` in its rocm_copy_ep.c).
    drop(runtime);
    std::thread::sleep(GRACE);
    HSA_STATUS_ERROR
}

/// Whether one of [`OTHER_WAITERS`] is in the process. A library that has such a name and holds this
/// very code only stands in for it.
///
/// `dladdr` would wait for a `dlopen` whose constructor is waiting for this fault.
fn another_waiter_is_loaded() -> bool {
    unsafe extern "C" fn visit(
        library: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the dynamic linker passes a valid entry, with a C string and so many headers.
        let (path, base, headers) = unsafe {
            let library = &*library;
            let headers = std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
            (
                CStr::from_ptr(library.dlpi_name),
                library.dlpi_addr,
                headers,
            )
        };
        let offset = (on_event as *const c_void as u64).wrapping_sub(base);
        let mut segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
        if segments.any(|it| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&offset)) {
            return 0;
        }
        let path = path.to_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        OTHER_WAITERS.iter().any(|it| name.starts_with(it)).into()
    }
    // SAFETY: the callback uses no data, and the first value other than 0 that it gives is returned.
    unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) != 0 }
}

fn memory_fault(runtime: &Runtime, fault: &hsa_amd_gpu_memory_fault_info_t) -> Error {
    let causes = [
        (HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT, "page not present"),
        (HSA_AMD_MEMORY_FAULT_READ_ONLY, "write to a read-only page"),
        (HSA_AMD_MEMORY_FAULT_NX, "page not executable"),
        (HSA_AMD_MEMORY_FAULT_HOST_ONLY, "page is for the host only"),
        (HSA_AMD_MEMORY_FAULT_DRAMECC, "ECC error in memory"),
        (HSA_AMD_MEMORY_FAULT_SRAMECC, "ECC error on the chip"),
        (HSA_AMD_MEMORY_FAULT_IMPRECISE, "the address is imprecise"),
        (HSA_AMD_MEMORY_FAULT_HANG, "the GPU hung"),
    ];
    let causes = names_of(fault.fault_reason_mask, &causes);
    let address = fault.virtual_address;
    let status = Status::from_raw(HSA_STATUS_ERROR_MEMORY_FAULT);
    let nearest = runtime.allocations().describe(address, runtime);
    let error = |reason| Error::new(ErrorKind::MemoryFault, "run work", reason);
    let error = match ffi::report(runtime.api(), status) {
        // No page is at fault, so the allocation around it is beside the point.
        Some((finding, details)) if fault.fault_reason_mask == 0 => {
            error(finding).with_report(details)
        }
        Some((finding, details)) => error(finding).note(nearest).with_report(details),
        None => {
            let words = ffi::quote(runtime.api(), status);
            error(format!("memory fault at {address:#x} ({causes}): {words}")).note(nearest)
        }
    };
    on_agent(error, runtime, fault.agent)
        .with_status(status)
        .with_address(address)
        .remedy(REMEDY)
}

fn reset(runtime: &Runtime, exception: &hsa_amd_gpu_hw_exception_info_t) -> Error {
    let causes = [
        (HSA_AMD_HW_EXCEPTION_CAUSE_GPU_HANG, "the GPU hung"),
        (HSA_AMD_HW_EXCEPTION_CAUSE_ECC, "ECC error"),
    ];
    let reason = format!(
        "the GPU was reset ({})",
        names_of(exception.reset_cause, &causes)
    );
    let error = Error::new(ErrorKind::DeviceLost, "run work", reason);
    on_agent(error, runtime, exception.agent).remedy(REMEDY)
}

fn names_of(mask: u32, causes: &[(u32, &str)]) -> String {
    let set = causes.iter().filter(|(bit, _)| mask & bit != 0);
    match set.map(|(_, name)| *name).collect::<Vec<_>>() {
        names if names.is_empty() => format!("cause {mask:#x}"),
        names => names.join(", "),
    }
}

fn on_agent(error: Error, runtime: &Runtime, agent: hsa_agent_t) -> Error {
    match runtime.find_agent(agent) {
        Some(agent) => error.on(&agent),
        None => error,
    }
}
