//! One allocation, and the GPUs that it is mapped for.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::Mutex;

use super::backing::{Backing, Private};
use super::{Extent, MemoryFile, SvmAttributes};
use crate::MAX_GPUS;
use crate::checks::{Cached, Shadow};
use crate::lane::Work;

/// A set of GPUs: bit `n` stands for GPU `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuSet(pub u32);

impl GpuSet {
    /// No GPU.
    pub const NONE: Self = Self(0);
    /// Every GPU.
    pub const ALL: Self = Self((1 << MAX_GPUS) - 1);

    /// This set and one GPU more.
    pub fn with(self, gpu: usize) -> Self {
        Self(self.0 | 1 << gpu)
    }

    /// This set less one GPU.
    pub fn without(self, gpu: usize) -> Self {
        Self(self.0 & !(1 << gpu))
    }

    /// Whether it holds a GPU.
    pub fn contains(self, gpu: usize) -> bool {
        self.0 >> gpu & 1 != 0
    }
}

/// Whose memory a block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The host's.
    Host,
    /// This GPU's.
    Vram(usize),
}

/// What makes a [`Block`].
pub struct BlockSpec {
    /// Where GPUs see it.
    pub address: u64,
    /// Its size. Accesses are checked against it to the byte.
    pub len: u64,
    /// Whose memory it is.
    pub place: Place,
    /// Fine-grained or uncached, so that L2 needs no maintenance.
    pub fine: bool,
    /// Whether a write faults.
    pub read_only: bool,
    /// What messages call it, such as "allocation" or "code object".
    pub name: &'static str,
    /// Its bytes.
    pub backing: Backing,
}

#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub address: u64,
    pub len: u64,
    pub place: Place,
    pub fine: bool,
    name: &'static str,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, name, address) = (self.len, self.name, self.address);
        let grain = if self.fine { "fine" } else { "coarse" };
        write!(f, "the {len}-byte {name} at {address:#x} ({grain} ")?;
        match self.place {
            Place::Host => write!(f, "host memory)"),
            Place::Vram(gpu) => write!(f, "VRAM of GPU {gpu})"),
        }
    }
}

/// A range of the address space with memory behind it.
pub struct Block {
    pub(crate) id: u64,
    pub(crate) label: Label,
    pub(crate) read_only: bool,
    /// Set if it is a range of the process's own memory.
    pub(super) svm: Option<SvmAttributes>,
    backing: Backing,
    /// While its bytes are moved, no access may begin.
    is_moving: AtomicBool,
    gpus: AtomicU32,
    /// Accesses under way, by GPU.
    pins: [AtomicU32; MAX_GPUS],
    /// Unfinished work that names the block, by order of submission.
    pub(crate) users: Mutex<BTreeMap<u64, Arc<Work>>>,
    pub(crate) shadow: Mutex<Shadow>,
    pub(crate) cached: Mutex<Cached>,
}

impl Block {
    pub(super) fn new(spec: BlockSpec, id: u64) -> Self {
        Self {
            id,
            label: Label {
                address: spec.address,
                len: spec.len,
                place: spec.place,
                fine: spec.fine,
                name: spec.name,
            },
            read_only: spec.read_only,
            svm: None,
            backing: spec.backing,
            is_moving: AtomicBool::new(false),
            gpus: AtomicU32::new(0),
            pins: Default::default(),
            users: Mutex::default(),
            shadow: Mutex::default(),
            cached: Mutex::default(),
        }
    }

    /// Its first address.
    #[inline]
    pub fn address(&self) -> u64 {
        self.label.address
    }

    /// The address after its last.
    #[inline]
    pub fn end(&self) -> u64 {
        self.label.address + self.label.len
    }

    /// Whose memory it is.
    pub fn place(&self) -> Place {
        self.label.place
    }

    /// The GPUs that it is mapped for.
    pub fn gpus(&self) -> GpuSet {
        GpuSet(self.gpus.load(SeqCst))
    }

    /// Maps it for exactly these GPUs. No access by another is under way when this returns.
    pub fn set_gpus(&self, gpus: GpuSet) {
        self.gpus.store(gpus.0, SeqCst);
        for (gpu, pins) in self.pins.iter().enumerate() {
            // A pin lasts for one slice of a kernel, or one piece of a copy.
            while !self.gpus().contains(gpu) && pins.load(SeqCst) != 0 {
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// Whether it is fine-grained.
    pub fn is_fine(&self) -> bool {
        self.label.fine
    }

    /// Moves the bytes of a [private](Backing::private) block into `file`, once, so that they can
    /// be shared. Work that uses the block pauses meanwhile.
    pub fn share(&self, file: &MemoryFile) -> io::Result<Arc<Extent>> {
        self.backing.move_to(file, self.label.len, || {
            self.pause_accesses();
            scopeguard::guard((), |()| self.is_moving.store(false, SeqCst))
        })
    }

    /// A thread that holds one pin may be waiting for a second, so this gives way now and then.
    fn pause_accesses(&self) {
        loop {
            self.is_moving.store(true, SeqCst);
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(20) {
                if self.pins.iter().all(|pins| pins.load(SeqCst) == 0) {
                    return;
                }
                std::thread::sleep(Duration::from_micros(20));
            }
            self.is_moving.store(false, SeqCst);
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Says that no GPU caches it, as with memory for kernel arguments.
    pub fn set_uncached(&self) {
        self.cached.lock().is_uncacheable = true;
    }

    pub(crate) fn user(&self) -> Option<Arc<Work>> {
        self.users.lock().values().next().cloned()
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.label.fmt(f)
    }
}

/// Keeps a block mapped for one GPU. Never call the front end while holding one.
pub(crate) struct Pin {
    pub block: Arc<Block>,
    gpu: usize,
    start: NonNull<u8>,
    lazy: Option<NonNull<Private>>,
}

impl Pin {
    pub fn new(block: Arc<Block>, gpu: usize) -> Option<Self> {
        if !block.gpus().contains(gpu) {
            return None;
        }
        block.pins[gpu].fetch_add(1, SeqCst);
        while block.is_moving.load(SeqCst) {
            block.pins[gpu].fetch_sub(1, SeqCst);
            std::thread::sleep(Duration::from_micros(20));
            block.pins[gpu].fetch_add(1, SeqCst);
        }
        let Some((start, lazy)) = block.backing.open(block.label.len) else {
            block.pins[gpu].fetch_sub(1, SeqCst);
            return None;
        };
        let lazy = lazy.map(NonNull::from);
        let pin = Self {
            block,
            gpu,
            start,
            lazy,
        };
        // It may have been unmapped before the pin counted.
        pin.block.gpus().contains(gpu).then_some(pin)
    }

    /// The host bytes behind a range, if the block holds all of it. The 64-byte line in which they
    /// end can be read too.
    #[inline]
    pub fn bytes(&self, address: u64, len: u64) -> Option<NonNull<u8>> {
        let offset = address.wrapping_sub(self.block.label.address);
        if offset >= self.block.label.len || len > self.block.label.len - offset {
            return None;
        }
        if let Some(lazy) = self.lazy {
            // SAFETY: it points into the block, which `self` keeps alive.
            unsafe { lazy.as_ref() }.touch(offset, len);
        }
        // SAFETY: the offset is inside the backing.
        Some(unsafe { self.start.add(offset as usize) })
    }

    /// Copies a range out, if the block holds all of it.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let from = self.bytes(address, into.len() as u64)?;
        // SAFETY: the pin keeps that many bytes alive, and they cannot be the borrowed ones.
        unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), into.as_mut_ptr(), into.len()) };
        Some(())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.block.pins[self.gpu].fetch_sub(1, SeqCst);
    }
}
