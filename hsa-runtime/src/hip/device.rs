//! A GPU as HIP knows it, and the streams that we have had it create there.

use std::ffi::{CStr, c_int, c_uint};
use std::time::Duration;

use hsa::{Error, ErrorKind, PciAddress, Result};
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};

use super::library::{Hip, RawStream, call};
use super::signals::{SignalMemory, SignalPool};
use crate::device::Device;
use crate::sync::may_wait;

/// `hipStreamNonBlocking`: it is not ordered with HIP's default stream.
const NON_BLOCKING: c_uint = 1;

/// How long a thread that others may be waiting for waits for its own turn.
const PATIENCE: Duration = Duration::from_secs(10);

/// It lives as long as HIP does, and so holds no handle of ours.
pub(super) struct HipDevice {
    pub(super) hip: &'static Hip,
    /// HIP's number for it.
    pub(super) index: c_int,
    pub(super) signals: SignalPool,
    enqueuing: ReentrantMutex<()>,
    /// Streams without an owner, each with the signal that ends its work.
    spare_streams: Mutex<Vec<(RawStream, Option<SignalMemory>)>>,
}

/// While it lives, the GPU is HIP's current one on this thread, and no other thread hands work to
/// HIP there.
pub(super) struct Entered {
    hip: &'static Hip,
    previous: c_int,
    _enqueuing: ReentrantMutexGuard<'static, ()>,
}

impl HipDevice {
    pub(super) fn of(device: &Device) -> Result<&'static Self> {
        static KNOWN: Mutex<Vec<&'static HipDevice>> = Mutex::new(Vec::new());
        let hip = Hip::get(device.agent().runtime())?;
        let index = find(hip, device)?;
        let mut known = KNOWN.lock();
        if let Some(known) = known.iter().find(|it| it.index == index) {
            return Ok(known);
        }
        let new = Box::leak(Box::new(Self {
            hip,
            index,
            signals: SignalPool::new(hip),
            enqueuing: ReentrantMutex::new(()),
            spare_streams: Mutex::default(),
        }));
        known.push(new);
        Ok(new)
    }

    /// HIP's streams share hardware queues, where a wait holds up all that is behind it. That is
    /// harmless only if it never waits for something behind it. So on each GPU, work must reach HIP
    /// in the order in which it joined our streams, and threads take turns.
    pub(super) fn enter(&'static self) -> Result<Entered> {
        let refusal = |reason| Error::new(ErrorKind::InUse, "use HIP", reason);
        if self.enqueuing.is_owned_by_current_thread() {
            let error = refusal("this thread is inside `with_hip` on the same GPU");
            return Err(error.remedy("make the calls one after the other"));
        }
        let enqueuing = if may_wait() {
            self.enqueuing.lock()
        } else {
            self.enqueuing.try_lock_for(PATIENCE).ok_or_else(|| {
                refusal("another thread is inside `with_hip`, and may be waiting for this one")
                    .remedy("nest the calls for several GPUs in the same order on every thread")
            })?
        };
        let (hip, mut previous) = (self.hip, 0);
        // SAFETY: the answer is an `int`, and HIP checks the number that it is given.
        unsafe {
            call!(hip.hipGetDevice(&mut previous))?;
            call!(hip.hipSetDevice(self.index))?;
        }
        Ok(Entered {
            hip,
            previous,
            _enqueuing: enqueuing,
        })
    }

    /// A stream with no work on it.
    pub(super) fn take_stream(&self, _current: &Entered) -> Result<RawStream> {
        let mut spare = self.spare_streams.lock();
        let is_idle = |(_, last): &(_, Option<SignalMemory>)| last.is_none_or(|it| it.is_zero());
        if let Some(position) = spare.iter().position(is_idle) {
            return Ok(spare.swap_remove(position).0);
        }
        drop(spare);
        let (hip, mut stream) = (self.hip, RawStream(0));
        // SAFETY: the answer is a stream.
        unsafe { call!(hip.hipStreamCreateWithFlags(&mut stream, NON_BLOCKING)) }?;
        Ok(stream)
    }

    pub(super) fn give_back(&self, stream: RawStream, last: Option<SignalMemory>) {
        self.spare_streams.lock().push((stream, last));
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: HIP checks the number. It can fail only if all of HIP has.
        unsafe { (self.hip.hipSetDevice)(self.previous) };
    }
}

/// HIP's number for `device`. It differs from ours if HIP saw other masks than we did.
fn find(hip: &Hip, device: &Device) -> Result<c_int> {
    let address = device.agent().pci_address()?;
    let mut seen = Vec::new();
    for index in 0..hip.device_count()? {
        let mut text = [0_u8; 64];
        // SAFETY: HIP writes no more bytes than it is told.
        unsafe { call!(hip.hipDeviceGetPCIBusId(text.as_mut_ptr().cast(), 63, index)) }?;
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
        seen.push(text.to_string_lossy().into_owned());
    }
    let mut matching = (0..).zip(&seen).filter(|(_, it)| is_address(it, address));
    let reason = match (matching.next(), matching.next()) {
        (Some((index, _)), None) => return Ok(index),
        (None, _) => format!("HIP sees no GPU at {address}, only {}", seen.join(", ")),
        _ => format!("HIP sees several GPUs at {address}, and cannot tell them apart"),
    };
    Err(Error::new(ErrorKind::NoDevice, "use HIP", reason).remedy(
        "select GPUs with ROCR_VISIBLE_DEVICES alone, and set it before the program starts",
    ))
}

fn is_address(text: &str, address: PciAddress) -> bool {
    let parts = text.split([':', '.']);
    let (bus, device, function) = (address.bus(), address.device(), address.function());
    let expected = [address.domain(), bus.into(), device.into(), function.into()];
    parts
        .map(|part| u32::from_str_radix(part, 16).ok())
        .eq(expected.map(Some))
}
