//! OMPT for tools written in C, as one more `hsa_runtime::tool::Tool`.
//!
//! libomp finds the tool through `ompt_start_tool` and keeps its callbacks. Each construct becomes
//! a region that carries what only OpenMP knows, and `hsa-runtime` reports the rest in order.

mod callbacks;
mod terms;
mod trace;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock};

use hsa_runtime::Device;
use hsa_runtime::tool::{self, Activity, Call, Region, RegionGuard};
use parking_lot::Mutex;

pub use callbacks::{allocating_for, association, copy_onto_itself};
pub use terms::set_device_count;
pub use trace::is_tracing;

/// `ompt_target_t`, and the memory routines, which are not constructs.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum Kind {
    Routine = 0,
    Target = 1,
    EnterData = 2,
    ExitData = 3,
    Update = 4,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Routine => "memory routine",
            Self::Target => "target",
            Self::EnterData => "target enter data",
            Self::ExitData => "target exit data",
            Self::Update => "target update",
        }
    }
}

/// What a construct's region carries. Work outside such a region is set-up, and is not reported.
struct Construct {
    kind: Kind,
    caller: usize,
    /// The tool's `target_data`, or the region's id.
    id: AtomicU64,
    /// By call id.
    operations: Mutex<BTreeMap<u64, Operation>>,
}

#[derive(Clone, Copy, Default)]
struct Operation {
    /// The tool's `host_op_id`, or the call's id.
    id: u64,
    /// The host memory that an allocation is for.
    host: usize,
}

/// The construct that a call is, or is part of.
fn construct_of(call: &Call) -> Option<&Construct> {
    match call.activity() {
        Activity::Region(region) => region.data(),
        _ => call.region()?.data(),
    }
}

/// Begins a construct. Its name also shows in the file of `HSA_RS_TRACE`.
#[track_caller]
pub fn region(kind: Kind, device: &Device, teams: u32, caller: usize) -> RegionGuard {
    let region = Region::builder(kind.name())
        .device(device)
        .requested_groups([teams, 1, 1]);
    if !ENABLED.load(Relaxed) {
        return region.begin();
    }
    let (id, operations) = Default::default();
    region
        .data(Construct {
            kind,
            caller,
            id,
            operations,
        })
        .begin()
}

/// The `codeptr_ra` of the exported function that this is inlined into.
#[inline(always)]
pub fn caller() -> usize {
    let mut frames = [std::ptr::null_mut(); 2];
    if ENABLED.load(Relaxed) {
        // SAFETY: there is room for two frames.
        unsafe { libc::backtrace(frames.as_mut_ptr(), 2) };
    }
    frames[1].addr()
}

type Lookup = unsafe extern "C" fn(*const c_char) -> *const c_void;

/// What libomp offers an offload library.
struct Libomp {
    get_callback: unsafe extern "C" fn(c_int, *mut *const c_void) -> c_int,
    task_data: extern "C" fn() -> *mut u64,
    target_task_data: extern "C" fn() -> *mut u64,
}

static LIBOMP: OnceLock<Libomp> = OnceLock::new();

/// There is a tool, and libomp has not finalized it.
static ENABLED: AtomicBool = AtomicBool::new(false);

/// `ompt_start_tool_result_t`.
#[repr(C)]
struct Connection(
    unsafe extern "C" fn(Lookup, c_int, *mut u64) -> c_int,
    extern "C" fn(*mut u64),
    u64,
);

unsafe extern "C" {
    /// Starts libomp and its tool, and calls back only if there is one.
    safe fn ompt_libomp_connect(connection: &'static Connection);
}

/// Returns whether there is a tool.
pub fn connect() -> bool {
    static CONNECTION: Connection = Connection(initialize, finalize, 0);
    static ONCE: Once = Once::new();
    ONCE.call_once(|| ompt_libomp_connect(&CONNECTION));
    ENABLED.load(Relaxed)
}

/// Starts to pass events on to the tool.
pub fn subscribe() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tool::subscribe(Arc::new(callbacks::Ompt)).keep());
}

unsafe extern "C" fn initialize(lookup: Lookup, _host: c_int, _data: *mut u64) -> c_int {
    // SAFETY: libomp has these names, with the types of the fields.
    let libomp = || unsafe {
        let find = |name: &CStr| lookup(name.as_ptr());
        Some(Libomp {
            get_callback: function(find(c"ompt_get_callback"))?,
            task_data: function(find(c"ompt_get_task_data"))?,
            target_task_data: function(find(c"ompt_get_target_task_data"))?,
        })
    };
    let Some(libomp) = libomp() else { return 0 };
    LIBOMP.get_or_init(|| libomp);
    ENABLED.store(true, Relaxed);
    1
}

extern "C" fn finalize(_data: *mut u64) {
    ENABLED.store(false, Relaxed);
}

/// The tool's callback for an event, if it has one.
///
/// # Safety
/// `F` is the function pointer type that `omp-tools.h` gives for the event.
unsafe fn callback<F>(event: c_int) -> Option<F> {
    let mut address = std::ptr::null();
    // SAFETY: libomp writes the address if it has one. Its type is the caller's promise.
    unsafe {
        (LIBOMP.get()?.get_callback)(event, &mut address);
        function(address)
    }
}

/// # Safety
/// `F` is the type of a pointer to the function at `address`, unless that is null.
unsafe fn function<F>(address: *const c_void) -> Option<F> {
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}
