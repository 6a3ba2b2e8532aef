//! The devices, each opened when it is first used, and each thread's current one.

use std::cell::Cell;
use std::ffi::c_int;

use hsa_runtime::hsa::Runtime;
use hsa_runtime::{Backend, Device};
use once_cell::sync::OnceCell;

use crate::memory::Memory;
use crate::properties::Properties;
use crate::status::{Result, Status, check_kernels, report, require};
use crate::stream::Streams;

pub struct Gpu {
    pub device: Device,
    pub streams: Streams,
    pub properties: Properties,
}

thread_local! {
    static CURRENT: Cell<c_int> = const { Cell::new(0) };
}

static SLOTS: OnceCell<Vec<OnceCell<Gpu>>> = OnceCell::new();

#[inline]
fn slots() -> Result<&'static [OnceCell<Gpu>]> {
    let slots = SLOTS.get_or_try_init(|| {
        Backend::Auto.set_default();
        let count = Device::count()?;
        require(count > 0, Status::NO_DEVICE)?;
        if Runtime::get()?.backend() == Backend::Sim {
            report("running on the simulator, not on a GPU");
        }
        Ok::<_, Status>((0..count).map(|_| OnceCell::new()).collect())
    })?;
    Ok(slots)
}

pub fn count() -> Result<usize> {
    Ok(slots()?.len())
}

#[inline]
pub fn get(number: c_int) -> Result<&'static Gpu> {
    let slot = slots()?
        .get(number as usize)
        .ok_or(Status::INVALID_DEVICE)?;
    slot.get_or_try_init(|| {
        let device = Device::open(number as usize)?;
        Ok(Gpu {
            streams: Streams::new(&device)?,
            properties: Properties::of(&device)?,
            device,
        })
    })
}

#[inline]
pub fn current() -> Result<&'static Gpu> {
    get(CURRENT.get())
}

#[inline]
pub fn current_number() -> c_int {
    CURRENT.get()
}

pub fn make_current(number: c_int) -> Result {
    get(number).map(|_| CURRENT.set(number))
}

/// The devices that have been used.
pub fn opened() -> impl Iterator<Item = &'static Gpu> {
    SLOTS.get().into_iter().flatten().filter_map(OnceCell::get)
}

pub fn synchronize_all() -> Result {
    opened().try_for_each(Gpu::synchronize)
}

impl Gpu {
    pub fn number(&self) -> c_int {
        self.device.index() as c_int
    }

    pub fn synchronize(&self) -> Result {
        check_kernels()?;
        Ok(self.device.synchronize()?)
    }

    /// Memory that any stream may use at once.
    pub fn allocate(&self, size: usize) -> Result<Memory> {
        Ok(self.device.alloc(size)?.share())
    }
}
