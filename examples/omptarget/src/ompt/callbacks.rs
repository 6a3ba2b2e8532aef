//! From the events of `hsa-runtime` to OMPT's callbacks. Where a tool has both forms of one, it
//! gets the form with a begin and an end (EMI).

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;

use hsa_runtime::Error;
use hsa_runtime::tool::{Activity, Call, LoadedModule, Record, Tool, ToolDevice};

use super::terms::{BEGIN, DATA_OP, EMI, END, SUBMIT, TARGET, Transfer, device_number};
use super::{Construct, Kind, LIBOMP, Lookup, Operation, callback, construct_of, trace};

/// Calls the tool if it has a callback for the event, and says whether it did. Each use gives the
/// parameter types of `omp-tools.h`.
macro_rules! tell {
    ($event:expr, $($value:expr => $type:ty),* $(,)?) => {
        // SAFETY: the types are those of the event.
        match unsafe { callback::<extern "C" fn($($type),*)>($event) } {
            Some(callback) => {
                callback($($value),*);
                true
            }
            None => false,
        }
    };
}

thread_local! {
    static ALLOCATING_FOR: Cell<usize> = const { Cell::new(0) };
}

/// Names the host memory that this thread's next allocation is for.
pub fn allocating_for(host: usize) {
    ALLOCATING_FOR.set(host);
}

pub struct Ompt;

impl Tool for Ompt {
    fn device_initialize(&self, device: &ToolDevice) {
        // A tool may keep the name.
        let name = CString::new(device.name()).unwrap_or_default().into_raw();
        let handle = trace::handle(device);
        tell!(12, device.index() as c_int => c_int, name => *const c_char, handle => *const c_void,
            trace::lookup => Lookup, null() => *const c_char);
    }

    fn device_finalize(&self, device: &ToolDevice) {
        // Every trace is complete before the tool hears that the first device has gone.
        trace::hand_over_all();
        tell!(13, device.index() as c_int => c_int);
    }

    fn module_load(&self, module: &LoadedModule) {
        let code = module.code().bytes();
        // No file, no offset in it, no address in it.
        tell!(14, module.device() as c_int => c_int, null() => *const c_char, -1 => i64, !0 => usize,
            code.len() => usize, code.as_ptr() => *const u8, module.addresses().start => u64,
            module.id() => u64);
    }

    fn module_unload(&self, module: &LoadedModule) {
        tell!(15, module.device() as c_int => c_int, module.id() => u64);
    }

    fn begin(&self, call: &Call) {
        report(call, BEGIN);
    }

    fn end(&self, call: &Call, _outcome: Result<(), &Error>) {
        report(call, END);
    }

    fn request_buffer(&self, _device: usize) -> Option<Vec<Record>> {
        Some(Vec::with_capacity(1))
    }

    fn complete_buffer(&self, device: usize, records: Vec<Record>) {
        trace::append(device, &records);
    }
}

fn report(call: &Call, endpoint: c_int) {
    let Some(construct) = construct_of(call) else {
        return;
    };
    if let Activity::Region(_) = call.activity() {
        return target(call, construct, endpoint);
    }
    let new = Operation {
        id: call.id(),
        host: ALLOCATING_FOR.get(),
    };
    let mut operation = *construct.operations.lock().entry(call.id()).or_insert(new);
    if let Activity::DataOp(op) = call.activity() {
        let transfer = Transfer::new(op, operation.host);
        data_op(
            &transfer,
            endpoint,
            Some(construct),
            &mut operation.id,
            construct.caller,
        );
    } else if let Some([teams, ..]) = call.requested_groups() {
        let _ = tell!(SUBMIT + EMI, endpoint => c_int, construct.id.as_ptr() => *mut u64,
            &mut operation.id => *mut u64, teams => u32)
            || endpoint == BEGIN
                && tell!(SUBMIT, construct.id.load(Relaxed) => u64, operation.id => u64, teams => u32);
    }
    construct.operations.lock().insert(call.id(), operation);
}

fn target(call: &Call, construct: &Construct, endpoint: c_int) {
    let Construct {
        kind, caller, id, ..
    } = construct;
    let Some(libomp) = LIBOMP.get().filter(|_| *kind != Kind::Routine) else {
        return;
    };
    let (device, task) = (device_number(call.device()), (libomp.task_data)());
    if !tell!(TARGET + EMI, *kind => Kind, endpoint => c_int, device => c_int, task => *mut u64,
        (libomp.target_task_data)() => *mut u64, id.as_ptr() => *mut u64, *caller => usize)
    {
        id.store(call.id(), Relaxed);
        tell!(TARGET, *kind => Kind, endpoint => c_int, device => c_int, task => *mut u64,
            call.id() => u64, *caller => usize);
    }
}

fn data_op(
    t: &Transfer,
    endpoint: c_int,
    construct: Option<&Construct>,
    id: &mut u64,
    caller: usize,
) {
    let Some(libomp) = LIBOMP.get() else { return };
    // Tools write through this pointer even outside a construct.
    let outside = Default::default();
    let target = construct.map_or(&outside, |construct| &construct.id);
    let _ = tell!(DATA_OP + EMI, endpoint => c_int, (libomp.target_task_data)() => *mut u64,
        target.as_ptr() => *mut u64, id => *mut u64, t.kind => c_int, t.source => u64,
        t.source_device => c_int, t.destination => u64, t.destination_device => c_int,
        t.bytes => usize, caller => usize)
        || endpoint == BEGIN
            && tell!(DATA_OP, target.load(Relaxed) => u64, *id => u64, t.kind => c_int,
                t.source => u64, t.source_device => c_int, t.destination => u64,
                t.destination_device => c_int, t.bytes => usize, caller => usize);
}

/// Reports that a pointer was associated or disassociated, which moves no data.
pub fn association(
    made: bool,
    host: usize,
    address: u64,
    device: c_int,
    bytes: usize,
    caller: usize,
) {
    let from = (host as u64, device_number(None));
    let transfer = Transfer::between(if made { 5 } else { 6 }, from, (address, device), bytes);
    report_without_work(&transfer, caller);
}

/// Reports a copy whose source is its destination.
pub fn copy_onto_itself(address: u64, device: c_int, bytes: usize, caller: usize) {
    let place = (address, device);
    report_without_work(&Transfer::between(3, place, place, bytes), caller);
}

fn report_without_work(transfer: &Transfer, caller: usize) {
    let mut id = 0;
    for endpoint in [BEGIN, END] {
        data_op(transfer, endpoint, None, &mut id, caller);
    }
}
