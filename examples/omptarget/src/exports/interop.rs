//! The `interop` directive. The foreign runtime is HSA: the device is an `hsa_agent_t`, and the
//! object for synchronization an `hsa_queue_t *` that the program may write packets to.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use anyhow::Result;
use hsa_runtime::Device;
use hsa_runtime::hsa::{Barrier, Queue, Scope, Signal};

use super::or_exit;
use crate::abi::{self, Dependence};
use crate::device;

/// What an `omp_interop_t` points at.
struct Interop {
    device: Device,
    queue: Option<Queue>,
}

/// `omp_interop_rc_t`.
const NO_VALUE: c_int = 1;
const EMPTY: c_int = -1;
const OUT_OF_RANGE: c_int = -2;
const TYPE_INT: c_int = -3;
const TYPE_POINTER: c_int = -4;
const TYPE_STRING: c_int = -5;

/// A property. Its type is the code for having asked for another type.
struct Property {
    name: &'static CStr,
    c_type: &'static CStr,
    kind: c_int,
    value: Option<u64>,
}

impl Interop {
    /// The numbers of the runtime and the vendor are from OpenMP's "Additional Definitions" 2.1.
    fn property(&self, id: c_int) -> Option<Property> {
        let text = |text: &'static CStr| Some(text.as_ptr() as u64);
        let queue = self.queue.as_ref().map(|queue| queue.raw() as u64);
        let agent = self.device.agent().raw().handle;
        let (name, c_type, kind, value) = match id {
            -1 => (c"fr_id", c"int", TYPE_INT, Some(7)),
            -2 => (c"fr_name", c"const char *", TYPE_STRING, text(c"hsa")),
            -3 => (c"vendor", c"int", TYPE_INT, Some(1)),
            -4 => (c"vendor_name", c"const char *", TYPE_STRING, text(c"amd")),
            -5 => (
                c"device_num",
                c"int",
                TYPE_INT,
                Some(self.device.index() as u64),
            ),
            -6 => (c"platform", c"N/A", TYPE_POINTER, None),
            -7 => (c"device", c"hsa_agent_t", TYPE_POINTER, Some(agent)),
            -8 => (c"device_context", c"N/A", TYPE_POINTER, None),
            -9 => (c"targetsync", c"hsa_queue_t *", TYPE_POINTER, queue),
            _ => return None,
        };
        Some(Property {
            name,
            c_type,
            kind,
            value,
        })
    }

    /// Waits for what the program has put on the queue.
    fn finish(&self) -> Result<()> {
        let Some(queue) = &self.queue else {
            return Ok(());
        };
        let done = Signal::new(self.device.agent().runtime(), 1)?;
        let barrier = Barrier::new()
            .ordered(true)
            .fences(Scope::System, Scope::System);
        // SAFETY: the barrier touches only `done`. If the wait fails, the program ends.
        unsafe { queue.submit(&[barrier.completion(&done).into()])? };
        Ok(queue.wait(&done, None)?)
    }
}

/// The directive's task runs at once, even with `nowait`, after those that it depends on.
///
/// # Safety
/// The list has `count` items.
unsafe fn wait_for(count: c_int, list: *mut Dependence) {
    if count > 0 {
        // SAFETY: the caller's promise.
        abi::wait_for(unsafe { slice::from_raw_parts_mut(list, count as usize) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_init(
    _location: *const c_void,
    _thread: c_int,
    object: *mut Option<Box<Interop>>,
    kind: c_int,
    device: c_int,
    count: c_int,
    dependences: *mut Dependence,
) {
    const TARGET_SYNC: c_int = 2;
    let create = || {
        let Some(gpu) = device::lock_for_construct(device.into())? else {
            return Ok(None);
        };
        let device = gpu.device.clone();
        let queue = (kind == TARGET_SYNC).then(|| Queue::builder(device.agent()).build());
        let queue = queue.transpose()?;
        Ok(Some(Box::new(Interop { device, queue })))
    };
    // SAFETY: clang built the list, and gave the address of a variable that may be uninitialised.
    unsafe {
        wait_for(count, dependences);
        object.write(or_exit("interop init", create()));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_use(
    _location: *const c_void,
    _thread: c_int,
    object: &Option<Box<Interop>>,
    _device: c_int,
    count: c_int,
    dependences: *mut Dependence,
) {
    // SAFETY: clang built the list.
    unsafe { wait_for(count, dependences) };
    if let Some(object) = object {
        or_exit("interop", object.finish());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_destroy(
    location: *const c_void,
    thread: c_int,
    object: &mut Option<Box<Interop>>,
    device: c_int,
    count: c_int,
    dependences: *mut Dependence,
) {
    // SAFETY: clang built the list.
    unsafe { __tgt_interop_use(location, thread, object, device, count, dependences) };
    *object = None;
}

fn value(object: Option<&Interop>, id: c_int, kind: c_int, status: Option<&mut c_int>) -> u64 {
    let property = object.ok_or(EMPTY);
    let property = property.and_then(|object| object.property(id).ok_or(OUT_OF_RANGE));
    let value = property.and_then(|property| match property.value {
        Some(_) if property.kind != kind => Err(property.kind),
        value => value.ok_or(NO_VALUE),
    });
    if let Some(status) = status {
        *status = value.err().unwrap_or(0);
    }
    value.unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_int(
    object: Option<&Interop>,
    id: c_int,
    status: Option<&mut c_int>,
) -> u64 {
    value(object, id, TYPE_INT, status)
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_ptr(
    object: Option<&Interop>,
    id: c_int,
    status: Option<&mut c_int>,
) -> u64 {
    value(object, id, TYPE_POINTER, status)
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_str(
    object: Option<&Interop>,
    id: c_int,
    status: Option<&mut c_int>,
) -> u64 {
    value(object, id, TYPE_STRING, status)
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_name(object: Option<&Interop>, id: c_int) -> *const c_char {
    let property = object.and_then(|object| object.property(id));
    property.map_or(ptr::null(), |property| property.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_type_desc(object: Option<&Interop>, id: c_int) -> *const c_char {
    let property = object.and_then(|object| object.property(id));
    property.map_or(ptr::null(), |property| property.c_type.as_ptr())
}
