//! The file behind `/dev/kfd` and the render nodes: the process's [`MemoryFile`], which holds the
//! doorbells and the buffers.
//!
//! The offsets that the driver hands out are offsets in it, so `mmap` and `close` work unaided. The
//! exception is a buffer of another process, whose offset [`DeviceFile::redirect`] translates.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, RawFd};
use std::sync::{Arc, Weak};

use hsa_sim_gpu::{Extent, MemoryFile};
use parking_lot::Mutex;

use crate::abi::{ENOMEM, Errno, Result};

/// ROCr 5.2 drops the low 32 bits from the offset of a GPU's first doorbell.
const DOORBELL_STRIDE: u64 = 1 << 32;
const DOORBELL_BYTES: u64 = 8192;

pub struct DeviceFile {
    file: MemoryFile,
    identity: Option<(u64, u64)>,
    /// The extents of other processes, by the offset that stands for each.
    foreign: Mutex<BTreeMap<u64, Weak<Extent>>>,
    /// The GPU whose render node each descriptor was last opened as.
    render_nodes: Mutex<BTreeMap<RawFd, usize>>,
}

impl DeviceFile {
    /// An offset that can be mapped but not touched, for memory that is closed to the host.
    pub const NOWHERE: u64 = 1 << 60;
    /// The offsets from here on stand for the buffers of other processes.
    pub const FOREIGN: u64 = 1 << 61;

    pub fn new() -> io::Result<Self> {
        let file = MemoryFile::new()?;
        Ok(Self {
            identity: identity(file.as_fd().as_raw_fd()),
            file,
            foreign: Mutex::default(),
            render_nodes: Mutex::default(),
        })
    }

    /// A new descriptor, which the caller owns. `gpu` is given for a render node.
    pub fn open(&self, gpu: Option<usize>) -> Result<RawFd> {
        let fd = self.file.as_fd().try_clone_to_owned();
        let fd = fd.map_err(|_| Errno(libc::EMFILE))?.into_raw_fd();
        self.render_nodes.lock().extend(gpu.map(|gpu| (fd, gpu)));
        Ok(fd)
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_fd().as_raw_fd()
    }

    pub fn is(&self, fd: RawFd) -> bool {
        identity(fd) == self.identity
    }

    /// The GPU whose render node this is.
    pub fn gpu_of(&self, fd: RawFd) -> Option<usize> {
        let gpu = self.render_nodes.lock().get(&fd).copied();
        gpu.filter(|_| self.is(fd))
    }

    pub fn allocate(&self, bytes: u64) -> Result<Extent> {
        self.file.allocate(bytes).map_err(|_| ENOMEM)
    }

    pub fn doorbell_page(&self, gpu: usize) -> io::Result<Extent> {
        self.file
            .window(gpu as u64 * DOORBELL_STRIDE, DOORBELL_BYTES)
    }

    /// The offset at which the host can `mmap` an extent from this file.
    pub fn offset_of(&self, extent: &Arc<Extent>) -> u64 {
        if self.file.holds(extent) {
            return extent.offset();
        }
        let mut foreign = self.foreign.lock();
        foreign.retain(|_, extent| extent.strong_count() != 0);
        let last = foreign.last_key_value();
        let offset = last.map_or(Self::FOREIGN, |(offset, _)| offset + hsa_sim_gpu::PAGE);
        foreign.insert(offset, Arc::downgrade(extent));
        offset
    }

    /// The extent of another process for which an offset stands.
    pub fn redirect(&self, offset: u64) -> Option<Arc<Extent>> {
        self.foreign.lock().get(&offset)?.upgrade()
    }
}

fn identity(fd: RawFd) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` accepts any number, and fills `status` if it succeeds.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    status.map(|status| (status.st_dev, status.st_ino))
}
