//! OMPT's device tracing interface, as AMD's runtime has it.
//!
//! `hsa-runtime` delivers records one at a time. The tool is asked for a buffer only when there is
//! a record that it wants, and gets the buffer back twice: with its records, to read, and then
//! empty, to free.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hsa_runtime::Device;
use hsa_runtime::tool::{self, Activity, Record, RecordKind, ToolDevice};
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::terms::{BEGIN, DATA_OP, EMI, END, SUBMIT, TARGET, Transfer, device_number};
use super::{ENABLED, Kind, construct_of};

/// Constructs finish before they return, so a flush waits only for other threads'.
const FLUSH_LIMIT: Duration = Duration::from_secs(10);

const RECORD: usize = size_of::<OmptRecord>();

type Request = extern "C" fn(c_int, &mut usize, &mut usize);
type Complete = extern "C" fn(c_int, usize, usize, usize, c_int);

/// What an `ompt_device_t *` points at.
struct Tracer {
    device: ToolDevice,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A bit for each event that the tool wants.
    events: u64,
    callbacks: Option<(Request, Complete)>,
    /// It has at least one record, and room for another.
    buffer: Option<ToolBuffer>,
}

struct ToolBuffer {
    address: usize,
    size: usize,
    used: usize,
    complete: Complete,
}

impl ToolBuffer {
    fn hand_over(self, device: usize) {
        if self.used > 0 {
            // A cursor is a record's address.
            (self.complete)(device as c_int, self.address, self.used, self.address, 0);
        }
        (self.complete)(device as c_int, self.address, 0, 0, 1);
    }
}

impl Tracer {
    /// No lock is held in a callback, from which the tool may call any function here. Only one
    /// thread at a time delivers a device's records.
    fn append(&self, record: OmptRecord) {
        let index = self.device.index();
        let mut state = self.state.lock();
        let Some((request, complete)) = state.callbacks else {
            return;
        };
        let mut buffer = state.buffer.take().unwrap_or_else(|| {
            let (mut address, mut size) = (0, 0);
            MutexGuard::unlocked(&mut state, || {
                request(index as c_int, &mut address, &mut size)
            });
            ToolBuffer {
                address,
                size,
                used: 0,
                complete,
            }
        });
        if buffer.address == 0 {
            return;
        }
        if buffer.size >= RECORD {
            // SAFETY: the tool's buffer has room for another record.
            unsafe { ((buffer.address + buffer.used) as *mut OmptRecord).write_unaligned(record) };
            buffer.used += RECORD;
        }
        if buffer.size - buffer.used >= RECORD {
            state.buffer = Some(buffer);
        } else {
            drop(state);
            buffer.hand_over(index);
        }
    }

    fn hand_over(&self) {
        let buffer = self.state.lock().buffer.take();
        if let Some(buffer) = buffer.filter(|_| ENABLED.load(Relaxed)) {
            buffer.hand_over(self.device.index());
        }
    }
}

static TRACERS: RwLock<Vec<&'static Tracer>> = RwLock::new(Vec::new());

pub fn handle(device: &ToolDevice) -> *const c_void {
    let (device, state) = (device.clone(), Mutex::default());
    let tracer: &Tracer = Box::leak(Box::new(Tracer { device, state }));
    TRACERS.write().push(tracer);
    std::ptr::from_ref(tracer).cast()
}

fn tracer(index: usize) -> Option<&'static Tracer> {
    TRACERS
        .read()
        .iter()
        .copied()
        .find(|tracer| tracer.device.index() == index)
}

pub fn is_tracing(index: usize) -> bool {
    ENABLED.load(Relaxed) && tracer(index).is_some_and(|tracer| tracer.device.is_tracing())
}

pub fn append(index: usize, records: &[Record]) {
    let Some(tracer) = tracer(index).filter(|_| ENABLED.load(Relaxed)) else {
        return;
    };
    for record in records {
        let events = tracer.state.lock().events;
        if let Some(translated) = translate(record, events) {
            tracer.append(translated);
        }
    }
}

pub fn hand_over_all() {
    let tracers = TRACERS.read().clone();
    tracers.into_iter().for_each(Tracer::hand_over);
}

/// `ompt_record_ompt_t`.
#[repr(C)]
struct OmptRecord {
    event: c_int,
    time: u64,
    thread: u64,
    target: u64,
    body: Body,
}

const _: () = assert!(RECORD == 104);

#[repr(C)]
union Body {
    target: TargetRecord,
    data_op: DataOpRecord,
    kernel: KernelRecord,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct TargetRecord {
    kind: Kind,
    endpoint: c_int,
    device: c_int,
    task: u64,
    target: u64,
    caller: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DataOpRecord {
    id: u64,
    transfer: Transfer,
    end: u64,
    caller: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct KernelRecord {
    id: u64,
    requested: u32,
    granted: u32,
    end: u64,
}

fn translate(record: &Record, events: u64) -> Option<OmptRecord> {
    let call = record.call();
    let construct = construct_of(call)?;
    let (kind, caller, target) = (construct.kind, construct.caller, construct.id.load(Relaxed));
    let operation = construct
        .operations
        .lock()
        .get(&call.id())
        .copied()
        .unwrap_or_default();
    let (id, end) = (operation.id, record.times().end.as_nanos() as u64);
    let (event, body) = match call.activity() {
        Activity::Region(_) if kind != Kind::Routine => {
            let endpoint = if record.kind() == RecordKind::RegionBegin {
                BEGIN
            } else {
                END
            };
            let device = device_number(call.device());
            let target = TargetRecord {
                kind,
                endpoint,
                device,
                task: 0,
                target,
                caller,
            };
            (TARGET, Body { target })
        }
        Activity::DataOp(op) => {
            let transfer = Transfer::new(op, operation.host);
            (
                DATA_OP,
                Body {
                    data_op: DataOpRecord {
                        id,
                        transfer,
                        end,
                        caller,
                    },
                },
            )
        }
        Activity::Submit(submit) => {
            let (requested, granted) = (call.requested_groups()?[0], submit.groups()[0]);
            (
                SUBMIT,
                Body {
                    kernel: KernelRecord {
                        id,
                        requested,
                        granted,
                        end,
                    },
                },
            )
        }
        _ => return None,
    };
    // A record has the plain event's type even where the tool asked for the EMI form.
    let wanted = events & (1 << event | 1 << (event + EMI)) != 0;
    wanted.then(|| OmptRecord {
        event,
        time: record.times().start.as_nanos() as u64,
        thread: call.thread().into(),
        target,
        body,
    })
}

pub unsafe extern "C" fn lookup(name: *const c_char) -> *const c_void {
    // SAFETY: the tool passes a C string.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ompt_set_trace_ompt" => set_trace as _,
        b"ompt_start_trace" => start as _,
        b"ompt_pause_trace" => pause as _,
        b"ompt_flush_trace" => flush as _,
        b"ompt_stop_trace" => stop as _,
        b"ompt_advance_buffer_cursor" => advance as _,
        b"ompt_get_record_type" => record_type as _,
        b"ompt_get_record_ompt" => record_at as _,
        b"ompt_get_device_num_procs" => processors as _,
        b"ompt_get_device_time" => time as _,
        b"ompt_translate_time" => to_wall_time as _,
        _ => std::ptr::null(),
    }
}

/// Tools written for AMD's runtime pass null for every device. 1 if all went well.
fn each(handle: Option<&'static Tracer>, action: impl Fn(&Tracer) -> bool) -> c_int {
    let tracers = handle.map_or_else(|| TRACERS.read().clone(), |tracer| vec![tracer]);
    let failures = tracers.into_iter().filter(|tracer| !action(tracer)).count();
    (failures == 0).into()
}

/// Event 0 stands for all. Returns `ompt_set_always` or `ompt_set_never`.
extern "C" fn set_trace(handle: Option<&'static Tracer>, enable: u32, event: c_int) -> c_int {
    let bits = match event {
        0 => u64::MAX,
        _ if [TARGET, DATA_OP, SUBMIT]
            .iter()
            .any(|&e| event == e || event == e + EMI) =>
        {
            1 << event
        }
        _ => return 1,
    };
    each(handle, |tracer| {
        let events = &mut tracer.state.lock().events;
        *events = if enable == 0 {
            *events & !bits
        } else {
            *events | bits
        };
        true
    });
    5
}

extern "C" fn start(
    handle: Option<&'static Tracer>,
    request: Option<Request>,
    complete: Option<Complete>,
) -> c_int {
    let Some(callbacks) = request.zip(complete) else {
        return 0;
    };
    each(handle, |tracer| {
        tracer.state.lock().callbacks = Some(callbacks);
        tracer.device.start_trace().is_ok()
    })
}

extern "C" fn pause(handle: Option<&'static Tracer>, begin_pause: c_int) -> c_int {
    each(handle, |tracer| {
        let started = tracer.state.lock().callbacks.is_some();
        if begin_pause != 0 {
            tracer.device.pause_trace();
        }
        started && (begin_pause != 0 || tracer.device.start_trace().is_ok())
    })
}

extern "C" fn flush(handle: Option<&'static Tracer>) -> c_int {
    each(handle, |tracer| {
        let complete = tracer.device.flush_trace(FLUSH_LIMIT);
        tracer.hand_over();
        complete
    })
}

extern "C" fn stop(handle: Option<&'static Tracer>) -> c_int {
    each(handle, |tracer| {
        let complete = tracer.device.stop_trace(FLUSH_LIMIT);
        tracer.hand_over();
        complete
    })
}

extern "C" fn advance(
    _handle: usize,
    buffer: usize,
    bytes: usize,
    cursor: usize,
    next: &mut usize,
) -> c_int {
    let has_next = (buffer..buffer + bytes).contains(&(cursor + RECORD));
    *next = if has_next { cursor + RECORD } else { 0 };
    has_next.into()
}

/// `ompt_record_ompt` or `ompt_record_invalid`: there are no native records.
extern "C" fn record_type(_buffer: usize, cursor: usize) -> c_int {
    if cursor == 0 { 3 } else { 1 }
}

extern "C" fn record_at(_buffer: usize, cursor: usize) -> usize {
    cursor
}

extern "C" fn processors(handle: Option<&Tracer>) -> c_int {
    let count = |tracer: &Tracer| Device::open(tracer.device.index())?.agent().compute_units();
    handle.and_then(|tracer| count(tracer).ok()).unwrap_or(0) as c_int
}

/// In nanoseconds, on one clock for every device.
extern "C" fn time(_handle: usize) -> u64 {
    tool::now().as_nanos() as u64
}

extern "C" fn to_wall_time(handle: usize, then: u64) -> f64 {
    crate::abi::omp_get_wtime() + (then as f64 - time(handle) as f64) / 1e9
}
