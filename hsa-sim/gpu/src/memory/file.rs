//! Memory that can be mapped twice, or by another process: parts of one sparse memfd.
//!
//! A process has one [`MemoryFile`], since a file for each buffer would soon use up its
//! descriptors. An [`Extent`] is a part of it, whose offset is never used again.
//!
//! A shared extent lives for as long as anyone holds it, as a buffer of amdkfd does. Each holder
//! has an open file description of its own, with a read lock on the extent. Whoever lets go and
//! can then get a write lock was the last, and discards the pages. The kernel drops the locks of a
//! process that dies. The page before an extent says what it is, and is discarded with it, so a
//! stale name leads to zeros and is refused.

use std::ffi::CString;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::{Backing, PAGE, Place};

const NAME: &str = "hsa-sim-memory-";
const FILE_BYTES: u64 = 1 << 56;
/// Offsets below this are left to the front end. See [`MemoryFile::window`].
const FIRST_EXTENT: u64 = 1 << 40;
/// Extents start at multiples of this, so that an offset fits in 40 bits of an [`ExtentId`].
const ALIGNMENT: u64 = 1 << 16;
const FILE_ID_BITS: u32 = 24;

const MAGIC: u64 = u64::from_le_bytes(*b"hsa-sim1");
const ON_HOST: u64 = u64::MAX;
/// Where the front end's notes start in the page before an extent.
const NOTES: u64 = 64;

/// The file that holds a process's shareable memory.
pub struct MemoryFile {
    file: Arc<File>,
    id: u64,
    next_offset: AtomicU64,
}

/// Tells an extent from every other of any process, all but certainly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExtentId(u64);

/// What another process must know of a shared [`Extent`].
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// Whose memory it is. A GPU is named by its die, which is the same in every process.
    pub place: Place,
    /// Whether it is fine-grained.
    pub fine: bool,
}

/// Part of a [`MemoryFile`], mapped for the GPUs. Its pages exist from their first use.
pub struct Extent {
    file: Arc<File>,
    id: ExtentId,
    view: MmapRaw,
    is_shared: AtomicBool,
}

impl MemoryFile {
    /// Makes an empty one.
    pub fn new() -> io::Result<Self> {
        let id = RandomState::new().hash_one(std::process::id()) % (1 << FILE_ID_BITS);
        let name = CString::new(format!("{NAME}{id}"))?;
        // SAFETY: the name ends with a NUL.
        let fd = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(FILE_BYTES)?;
        Ok(Self {
            file: Arc::new(file),
            id,
            next_offset: AtomicU64::new(FIRST_EXTENT),
        })
    }

    /// Takes `len` zero bytes, rounded up to whole pages.
    pub fn allocate(&self, len: u64) -> io::Result<Extent> {
        let advance = |offset: u64| {
            let end = offset.checked_add(len)?.checked_add(PAGE)?;
            (end < FILE_BYTES).then(|| end.next_multiple_of(ALIGNMENT))
        };
        let offset = self.next_offset.fetch_update(Relaxed, Relaxed, advance);
        let offset = offset.map_err(|_| io::ErrorKind::OutOfMemory)?;
        Extent::map(self.file.clone(), ExtentId::new(self.id, offset), len)
    }

    /// Maps a part of the first TiB, which is never discarded or shared. `offset` is a multiple of
    /// 64 KiB.
    pub fn window(&self, offset: u64, len: u64) -> io::Result<Extent> {
        Extent::map(self.file.clone(), ExtentId::new(self.id, offset), len)
    }

    /// Whether an extent is part of this file.
    pub fn holds(&self, extent: &Extent) -> bool {
        Arc::ptr_eq(&self.file, &extent.file)
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl ExtentId {
    fn new(file: u64, offset: u64) -> Self {
        Self((offset / ALIGNMENT) << FILE_ID_BITS | file)
    }

    fn offset(self) -> u64 {
        (self.0 >> FILE_ID_BITS) * ALIGNMENT
    }
}

/// Where a shared [`Extent`] is to be found.
pub struct ExtentSource {
    path: String,
    /// The extent that is meant.
    pub id: ExtentId,
}

impl ExtentSource {
    /// From an [`Extent::name`].
    pub fn named([process, fd, low, high]: [u32; 4]) -> io::Result<Self> {
        let path = format!("/proc/{process}/fd/{fd}");
        let id = ExtentId(u64::from(high) << 32 | u64::from(low));
        if id != ExtentId::new(file_id(&path)?, id.offset()) {
            return Err(stale());
        }
        Ok(Self { path, id })
    }

    /// From an [`Extent::descriptor`].
    pub fn behind(fd: BorrowedFd<'_>) -> io::Result<Self> {
        let path = format!("/proc/self/fd/{}", fd.as_raw_fd());
        let file = file_id(&path)?;
        let offset = File::from(fd.try_clone_to_owned()?).stream_position()?;
        let id = ExtentId::new(file, offset);
        Ok(Self { path, id })
    }

    /// Maps the extent, and keeps it alive until the result is dropped.
    pub fn open(&self) -> io::Result<(Extent, Description)> {
        let offset = Some(self.id.offset()).filter(|&offset| offset >= FIRST_EXTENT);
        let (offset, file) = (offset.ok_or_else(stale)?, reopen(&self.path)?);
        lock(&file, offset, libc::F_RDLCK)?;
        let mut header = [0_u64; 4];
        file.read_exact_at(bytemuck::bytes_of_mut(&mut header), offset - PAGE)?;
        let [MAGIC, len, gpu, fine] = header else {
            return Err(stale());
        };
        let place = match gpu {
            ON_HOST => Place::Host,
            gpu => Place::Vram(gpu as usize),
        };
        let extent = Extent::map(Arc::new(file), self.id, len)?;
        extent.is_shared.store(true, SeqCst);
        let fine = fine != 0;
        Ok((extent, Description { place, fine }))
    }
}

impl Extent {
    fn map(file: Arc<File>, id: ExtentId, len: u64) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        let len = len.next_multiple_of(PAGE) as usize;
        let view = options.offset(id.offset()).len(len).map_raw(&*file)?;
        view.advise(Advice::DontFork)?;
        view.advise(Advice::DontDump)?;
        Ok(Self {
            file,
            id,
            view,
            is_shared: AtomicBool::new(false),
        })
    }

    /// What tells it from others.
    pub fn id(&self) -> ExtentId {
        self.id
    }

    /// Where it lies in its file, which [`as_fd`](AsFd::as_fd) gives.
    pub fn offset(&self) -> u64 {
        self.id.offset()
    }

    /// Its size in bytes: whole pages.
    pub fn size(&self) -> u64 {
        self.view.len() as u64
    }

    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.view.as_mut_ptr()
    }

    /// The backing of a block of `len` bytes, if so many follow `offset`. The offset and the
    /// block's address must be whole pages.
    pub fn backing(self: &Arc<Self>, offset: u64, len: u64) -> Option<Backing> {
        let fits = offset.is_multiple_of(PAGE) && offset.checked_add(len)? <= self.size();
        let start = NonNull::new(self.as_ptr().wrapping_add(offset as usize)).filter(|_| fits)?;
        // SAFETY: the bytes lie in whole pages of the view, which the backing keeps mapped.
        Some(unsafe { Backing::host(start, self.clone()) })
    }

    /// Sixteen bytes by which another process of this user can open it, while this one lives and
    /// holds it.
    pub fn name(&self, description: Description) -> io::Result<[u32; 4]> {
        self.share(description)?;
        let (fd, id) = (self.file.as_raw_fd() as u32, self.id.0);
        Ok([std::process::id(), fd, id as u32, (id >> 32) as u32])
    }

    /// Stands for a dma-buf: a descriptor that keeps it alive and can be sent to another process.
    /// Its file position is the extent's offset.
    pub fn descriptor(&self, description: Description) -> io::Result<OwnedFd> {
        self.share(description)?;
        let mut file = reopen(&format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        lock(&file, self.offset(), libc::F_RDLCK)?;
        file.seek(SeekFrom::Start(self.offset()))?;
        Ok(file.into())
    }

    fn share(&self, Description { place, fine }: Description) -> io::Result<()> {
        if self.is_shared.load(SeqCst) {
            return Ok(());
        }
        lock(&self.file, self.offset(), libc::F_RDLCK)?;
        let gpu = match place {
            Place::Host => ON_HOST,
            Place::Vram(gpu) => gpu as u64,
        };
        let header = [MAGIC, self.size(), gpu, fine.into()];
        let bytes = bytemuck::bytes_of(&header);
        self.file.write_all_at(bytes, self.offset() - PAGE)?;
        self.is_shared.store(true, SeqCst);
        Ok(())
    }

    /// Stores some of the 4,000 bytes that all who hold it can read. They start as zeros.
    pub fn write_note(&self, at: u64, note: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(note, self.offset() - PAGE + NOTES + at)
    }

    /// Reads what [`write_note`](Self::write_note) has stored.
    pub fn read_note(&self, at: u64, note: &mut [u8]) -> io::Result<()> {
        self.file
            .read_exact_at(note, self.offset() - PAGE + NOTES + at)
    }
}

impl AsFd for Extent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let (offset, is_shared) = (self.offset(), *self.is_shared.get_mut());
        if offset < FIRST_EXTENT {
            return;
        }
        // Unlocking comes first, so that of two who let go at once, one finds itself the last.
        let take = |kind| lock(&self.file, offset, kind).is_ok();
        if is_shared && !(take(libc::F_UNLCK) && take(libc::F_WRLCK)) {
            return;
        }
        let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let (start, bytes) = ((offset - PAGE) as i64, (PAGE + self.size()) as i64);
        // SAFETY: this only discards pages that nobody holds, which then read as zero.
        unsafe { libc::fallocate(self.file.as_raw_fd(), punch, start, bytes) };
        if is_shared {
            take(libc::F_UNLCK);
        }
    }
}

/// The id in the name of a [`MemoryFile`]. Looking first keeps a damaged name from opening some
/// other file.
fn file_id(path: &str) -> io::Result<u64> {
    let target = fs::read_link(path)?;
    let id = (target.to_str())
        .and_then(|target| target.strip_prefix("/memfd:")?.strip_prefix(NAME))
        .and_then(|rest| rest.split(' ').next()?.parse().ok());
    id.ok_or_else(stale)
}

/// Gives a new open file description, which `dup` would not.
fn reopen(path: &str) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Locks or unlocks the byte at `offset` for this open file description, without waiting.
fn lock(file: &File, offset: u64, kind: i32) -> io::Result<()> {
    let lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: offset as i64,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the command takes a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn stale() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "no such memory is shared")
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON_GPU_3: Description = Description {
        place: Place::Vram(3),
        fine: false,
    };

    fn first_byte(extent: &Extent) -> &std::sync::atomic::AtomicU8 {
        // SAFETY: an extent is never empty.
        unsafe { std::sync::atomic::AtomicU8::from_ptr(extent.as_ptr()) }
    }

    #[test]
    fn the_pages_go_with_their_last_holder() {
        let file = MemoryFile::new().unwrap();
        let extent = file.allocate(5000).unwrap();
        first_byte(&extent).store(7, SeqCst);
        let source = ExtentSource::named(extent.name(ON_GPU_3).unwrap()).unwrap();
        let descriptor = extent.descriptor(ON_GPU_3).unwrap();
        drop(extent);

        let behind = ExtentSource::behind(descriptor.as_fd()).unwrap();
        let (opened, description) = behind.open().unwrap();
        drop(descriptor);
        assert_eq!((opened.size(), description.place), (8192, Place::Vram(3)));
        assert_eq!(first_byte(&opened).load(SeqCst), 7);
        drop(source.open().unwrap());
        drop(opened);
        assert!(source.open().is_err());
    }

    #[test]
    fn a_name_with_any_bit_of_its_extent_changed_opens_nothing() {
        let file = MemoryFile::new().unwrap();
        let extent = file.allocate(1).unwrap();
        for bit in 0..64 {
            let mut name = extent.name(ON_GPU_3).unwrap();
            name[2 + bit / 32] ^= 1 << (bit % 32);
            assert!(ExtentSource::named(name).and_then(|it| it.open()).is_err());
        }
    }
}
