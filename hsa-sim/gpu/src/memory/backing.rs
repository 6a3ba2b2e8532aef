//! The host bytes behind a block.

use std::any::Any;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};

use memmap2::{MmapOptions, MmapRaw};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::{Extent, MemoryFile, PAGE};

/// What new memory holds, so that a program cannot count on zeros.
pub const POISON: u8 = 0xcd;

/// Smaller blocks come from the heap, since a process may only have about 65,000 mappings.
const OWN_MAPPING: u64 = 1 << 20;

/// Where a block's bytes are kept.
pub struct Backing(Source);

enum Source {
    Host {
        start: NonNull<u8>,
        _owner: Box<dyn Any + Send + Sync>,
    },
    Private {
        poison: bool,
        /// `None` inside if the host had no room.
        made: OnceLock<Option<Private>>,
        /// Where the bytes are instead, once they have been shared.
        moved: OnceCell<Arc<Extent>>,
    },
}

// SAFETY: the pointer is to plain bytes, which `Backing::host` allows any thread to use.
unsafe impl Send for Backing {}
// SAFETY: as above.
unsafe impl Sync for Backing {}

impl Backing {
    /// Bytes that the host can reach too. `owner` is dropped when the block is no longer used.
    ///
    /// # Safety
    ///
    /// Any thread must be able to read the block's bytes at `start`, rounded up to 64, and to write
    /// them unless the block is read-only, whenever the block is mapped for a GPU, or a
    /// [`Queue`](crate::Queue) in it has not been stopped. `start` must equal the block's address
    /// modulo 64.
    pub unsafe fn host(start: NonNull<u8>, owner: impl Any + Send + Sync) -> Self {
        Self(Source::Host {
            start,
            _owner: Box::new(owner),
        })
    }

    /// Bytes that only GPUs can reach. They cost nothing until they are touched, and then hold
    /// [`POISON`] or zeros. The block's address must be a multiple of 64.
    pub fn private(poison: bool) -> Self {
        Self(Source::Private {
            poison,
            made: OnceLock::new(),
            moved: OnceCell::new(),
        })
    }

    /// The first of the block's `len` bytes, and the pages that await their poison.
    pub(super) fn open(&self, len: u64) -> Option<(NonNull<u8>, Option<&Private>)> {
        match &self.0 {
            Source::Host { start, .. } => Some((*start, None)),
            Source::Private {
                poison,
                made,
                moved,
            } => {
                if let Some(extent) = moved.get() {
                    return Some((NonNull::new(extent.as_ptr())?, None));
                }
                let private = made.get_or_init(|| Private::new(len, *poison)).as_ref()?;
                let lazy = !private.poisoned.is_empty();
                Some((private.start, lazy.then_some(private)))
            }
        }
    }

    /// Moves `len` private bytes into a file, unless they are there. No access to them is under way
    /// or begins while the result of `pause` lives.
    pub(super) fn move_to<Guard>(
        &self,
        file: &MemoryFile,
        len: u64,
        pause: impl FnOnce() -> Guard,
    ) -> io::Result<Arc<Extent>> {
        let Source::Private { made, moved, .. } = &self.0 else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        // It must outlive the initialisation, which is what makes the new place known.
        let mut paused = None;
        let extent = moved.get_or_try_init(|| {
            let extent = file.allocate(len)?;
            paused = Some(pause());
            if let Some(Some(private)) = made.get() {
                private.copy_to(&extent, len);
            }
            Ok(Arc::new(extent))
        });
        extent.cloned()
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "reached through pointers")] [u8; 64]);

pub(super) struct Private {
    start: NonNull<u8>,
    _lines: Vec<Line>,
    _mapping: Option<MmapRaw>,
    /// A bit for each page. Empty if there is nothing left to poison.
    poisoned: Vec<AtomicU64>,
    poisoning: Mutex<()>,
}

impl Private {
    fn new(len: u64, poison: bool) -> Option<Self> {
        let (mut lines, mut mapping, mut poisoned) = (Vec::new(), None, Vec::new());
        let start = if len < OWN_MAPPING {
            let line = Line([if poison { POISON } else { 0 }; 64]);
            lines = vec![line; len.div_ceil(64) as usize];
            lines.as_mut_ptr().cast()
        } else {
            let mut options = MmapOptions::new();
            options.len(len.next_multiple_of(PAGE) as usize);
            let pages = options.no_reserve_swap().map_anon().ok()?;
            if poison {
                poisoned.resize_with(len.div_ceil(64 * PAGE) as usize, AtomicU64::default);
            }
            mapping.insert(MmapRaw::from(pages)).as_mut_ptr()
        };
        Some(Self {
            start: NonNull::new(start)?,
            _lines: lines,
            _mapping: mapping,
            poisoned,
            poisoning: Mutex::new(()),
        })
    }

    /// Copies the pages that have been touched and are not all zero. Nothing may be using them.
    fn copy_to(&self, extent: &Extent, len: u64) {
        for page in 0..len.div_ceil(PAGE) {
            let word = self.poisoned.get(page as usize / 64);
            if word.is_some_and(|word| word.load(Acquire) >> (page % 64) & 1 == 0) {
                continue;
            }
            let (offset, bytes) = ((page * PAGE) as usize, PAGE.min(len - page * PAGE) as usize);
            // SAFETY: both hold `len` bytes, and nothing else touches either now.
            unsafe {
                let from = std::slice::from_raw_parts(self.start.add(offset).as_ptr(), bytes);
                if from.iter().any(|&byte| byte != 0) {
                    extent.as_ptr().add(offset).copy_from(from.as_ptr(), bytes);
                }
            }
        }
    }

    /// Poisons those pages of a range that have never been touched.
    #[inline]
    pub fn touch(&self, offset: u64, len: u64) {
        let mut page = offset / PAGE;
        while page * PAGE < offset + len {
            if self.poisoned[page as usize / 64].load(Acquire) >> (page % 64) & 1 == 0 {
                self.poison(page);
            }
            page += 1;
        }
    }

    #[cold]
    fn poison(&self, page: u64) {
        let _alone = self.poisoning.lock();
        let (word, bit) = (&self.poisoned[page as usize / 64], 1 << (page % 64));
        if word.load(Acquire) & bit == 0 {
            // SAFETY: the mapping is whole pages, and nobody uses this one before its bit is set.
            unsafe { (self.start.add((page * PAGE) as usize)).write_bytes(POISON, PAGE as usize) };
            word.fetch_or(bit, Release);
        }
    }
}
