//! HIP's streams, and the order between the null stream and the others.
//!
//! Work on the null stream waits for all earlier work of its device's blocking streams, and theirs
//! waits for its. Each side counts what it submits, so the other adds a wait only when the count
//! has moved since it last looked.

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use hsa_runtime::{Device, Stream};
use parking_lot::{Mutex, RwLock};

use crate::capture::{self, Membership};
use crate::device;
use crate::status::{Result, Status, check_kernels, require};

pub const NON_BLOCKING: u32 = 1;

/// What a `hipStream_t` points at. It is never freed, but reused, so a stale handle is an error
/// rather than a crash.
pub struct HipStream {
    pub inner: Stream,
    pub flags: AtomicU32,
    pub capture: Membership,
    order: &'static Order,
    is_null: bool,
    is_alive: AtomicBool,
    /// A blocking stream has work that the null stream has not been made to wait for.
    is_ahead: AtomicBool,
    /// The other side's count when this stream last waited for it.
    seen: AtomicU64,
}

/// What a device's streams share.
#[derive(Default)]
struct Order {
    null_count: AtomicU64,
    blocking_count: AtomicU64,
    /// The null stream comes first.
    all: RwLock<Vec<&'static HipStream>>,
    /// Held while the null stream's waits are added, so that no other thread gets ahead of them.
    joining: Mutex<()>,
}

/// A device's streams.
pub struct Streams {
    pub null: &'static HipStream,
}

impl Streams {
    pub fn new(device: &Device) -> Result<Self> {
        let null = HipStream::leak(device.stream()?, Box::leak(Box::default()), true);
        Ok(Self { null })
    }

    pub fn create(&self, flags: u32) -> Result<&'static HipStream> {
        let order = self.null.order;
        let revives = |stream: &&HipStream| !stream.is_alive.swap(true, AcqRel);
        let old = order.all.read().iter().copied().find(revives);
        let stream = match old {
            Some(old) => old,
            None => HipStream::leak(self.null.inner.device().stream()?, order, false),
        };
        stream.flags.store(flags, Release);
        Ok(stream)
    }
}

/// `hipStream_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Handle(*const HipStream);

impl Handle {
    pub const NULL: Self = Self(std::ptr::null());
    const LEGACY: usize = 1;
    const PER_THREAD: usize = 2;

    /// Whether it names a stream that the program has created.
    pub fn is_created(self) -> bool {
        self.0.addr() > Self::PER_THREAD
    }

    #[inline]
    pub fn get(self) -> Result<&'static HipStream> {
        match self.0.addr() {
            0 | Self::LEGACY => Ok(device::current()?.streams.null),
            Self::PER_THREAD => per_thread(),
            _ => {
                // SAFETY: a handle comes from `HipStream::handle` or from C, which had it from there.
                let stream = unsafe { &*self.0 };
                require(stream.is_alive.load(Acquire), Status::DESTROYED)?;
                Ok(stream)
            }
        }
    }
}

/// The thread's own default stream on the current device.
fn per_thread() -> Result<&'static HipStream> {
    struct Owned(&'static HipStream);
    impl Drop for Owned {
        fn drop(&mut self) {
            let _ = self.0.destroy();
        }
    }
    thread_local! {
        static OWNED: RefCell<Vec<Owned>> = const { RefCell::new(Vec::new()) };
    }
    let gpu = device::current()?;
    let found = OWNED.try_with(|owned| {
        let mut owned = owned.borrow_mut();
        if let Some(own) = owned.iter().find(|own| own.0.device() == gpu.number()) {
            return Ok(own.0);
        }
        gpu.streams
            .create(0)
            .inspect(|stream| owned.push(Owned(stream)))
    });
    found.unwrap_or(Err(Status::DESTROYED))
}

impl HipStream {
    fn leak(inner: Stream, order: &'static Order, is_null: bool) -> &'static Self {
        let stream = Box::leak(Box::new(Self {
            inner,
            flags: AtomicU32::new(0),
            capture: Membership::default(),
            order,
            is_null,
            is_alive: AtomicBool::new(true),
            is_ahead: AtomicBool::new(false),
            seen: AtomicU64::new(0),
        }));
        order.all.write().push(stream);
        stream
    }

    pub fn handle(&'static self) -> Handle {
        Handle(self)
    }

    pub fn device(&self) -> c_int {
        self.inner.device().index() as c_int
    }

    pub fn is_null(&self) -> bool {
        self.is_null
    }

    pub fn is_blocking(&self) -> bool {
        self.flags.load(Acquire) & NON_BLOCKING == 0
    }

    /// Has `enqueue` put work on the stream, in its place among the device's other streams.
    #[inline]
    pub fn submit<T>(&self, enqueue: impl FnOnce(&Stream) -> hsa_runtime::Result<T>) -> Result<T> {
        check_kernels()?;
        let is_blocking = self.is_blocking();
        if is_blocking {
            self.join()?;
        }
        let outcome = enqueue(&self.inner);
        if self.is_null {
            self.order.null_count.fetch_add(1, Release);
        } else if is_blocking {
            self.is_ahead.store(true, Release);
            self.order.blocking_count.fetch_add(1, Release);
        }
        Ok(outcome?)
    }

    /// Makes later work wait for the other side's work so far.
    #[inline]
    fn join(&self) -> Result {
        let Order {
            null_count,
            blocking_count,
            ..
        } = self.order;
        let count = if self.is_null {
            blocking_count
        } else {
            null_count
        }
        .load(Acquire);
        if self.seen.load(Acquire) != count {
            self.add_waits()?;
            self.seen.store(count, Release);
        }
        Ok(())
    }

    #[cold]
    fn add_waits(&self) -> Result {
        let wait_for = |other: &HipStream| Ok(self.inner.wait(&other.inner.record()?)?);
        if !self.is_null {
            let null = self.order.all.read()[0];
            return wait_for(null);
        }
        let _joining = self.order.joining.lock();
        let all = self.order.all.read();
        let mut ahead = all
            .iter()
            .filter(|other| other.is_ahead.swap(false, AcqRel));
        ahead.try_for_each(|other| wait_for(other))
    }

    /// Makes its later work wait for the work so far of a stream on any device.
    pub fn follow(&self, other: &Self) -> Result {
        let event = other.submit(Stream::record)?;
        self.submit(|stream| stream.wait(&event))
    }

    pub fn synchronize(&self) -> Result {
        check_kernels()?;
        if self.is_null {
            self.join()?;
        }
        Ok(self.inner.synchronize()?)
    }

    pub fn is_done(&self) -> Result<bool> {
        check_kernels()?;
        if self.is_null {
            self.join()?;
        }
        Ok(self.inner.is_done()?)
    }

    /// Waits for its work, as HIP does, so that its next owner starts with none.
    pub fn destroy(&self) -> Result {
        capture::leave(self);
        let outcome = self.synchronize();
        // The null stream must not wait for the next owner's work, which may be non-blocking.
        let _joining = self.order.joining.lock();
        self.is_ahead.store(false, Release);
        self.is_alive.store(false, Release);
        outcome
    }
}
