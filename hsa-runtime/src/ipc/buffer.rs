//! Device memory for other processes, and for the drivers of other devices.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use bytemuck::Pod;
use hsa::{Error, ErrorKind, ImportedMemory, IpcHandle, Result};

use crate::device::Device;
use crate::heap::{Backing, Block, Home};
use crate::memory::{Buffer, Lease, OwnedView, Slice, View};

impl<T: Pod> Buffer<T> {
    /// The bytes by which other processes [open](Self::open) it, for as long as it lives. Send them
    /// by any means.
    ///
    /// Neither process sees the other's work, so order it with an
    /// [`ExportedEvent`](crate::ExportedEvent), or [synchronize](Self::synchronize) and then tell the
    /// other. That goes for the first use too, since earlier work may still be using the memory.
    ///
    /// The buffer may be dropped at any time: its memory is never reused while it is open elsewhere.
    /// As with [`as_ptr`](Self::as_ptr), every kernel acquires at system scope while it lives.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// use hsa_runtime::{Buffer, Device};
    ///
    /// let gpu = Device::open(0)?;
    /// let stream = gpu.stream()?;
    /// let weights = stream.upload(&[1.5_f32; 3])?;
    /// let bytes = weights.export()?;
    /// weights.synchronize()?;
    ///
    /// // SAFETY: the bytes are those of an export. Usually this is another process.
    /// let opened = unsafe { Buffer::<f32>::open(&gpu, &bytes)? };
    /// assert_eq!(stream.download(&opened)?, [1.5; 3]);
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only a buffer that a stream has allocated can be exported, and not an empty one.
    #[doc(alias = "hipIpcGetMemHandle")]
    pub fn export(&self) -> Result<[u8; IpcHandle::BYTES]> {
        let view = Slice::from(self).view;
        let handle = export(&view, |block| block.mapping.export())?;
        Ok(handle.truncated(view.len()).to_bytes())
    }

    /// Opens a buffer that a process has [exported](Self::export), for `device`. It stays usable
    /// after the exporter has dropped it or ended. Copies to this process's other GPUs go through
    /// the host, so open it for each GPU that uses it much.
    ///
    /// # Errors
    ///
    /// `Disconnected` if the exporter has already dropped it or ended, and `InvalidArgument` if the
    /// bytes are damaged or the buffer is no whole number of `T`.
    ///
    /// # Safety
    ///
    /// The bytes came from `export`. Damage is noticed, but forgery is not.
    #[doc(alias = "hipIpcOpenMemHandle")]
    pub unsafe fn open(device: &Device, bytes: &[u8]) -> Result<Self> {
        device.context().check()?;
        let gpu = device.agent();
        let opened = IpcHandle::from_bytes(bytes).and_then(|handle| {
            // SAFETY: the caller makes the same promise.
            unsafe { ImportedMemory::open(&handle, &[gpu]) }
        });
        let memory = opened.map_err(|error| error.on(gpu))?;
        let (address, size) = (memory.address(), memory.len());
        let backing = Backing::Other {
            reachable_from: vec![gpu.clone()],
            owner: Box::new(memory),
        };
        let block = Block::new(address, size, Home::Device, backing);
        let lease = Lease::new(device, Some(block));
        lease.expose();
        Buffer::<u8>::new(lease, size).cast()
    }

    /// A dma-buf of it, which network libraries register for RDMA. Their transfers are not tracked,
    /// so order them as [`as_ptr`](Self::as_ptr) says.
    ///
    /// # Errors
    ///
    /// As for [`export`](Self::export), and `Unsupported` before ROCm 5.6.
    #[doc(alias = "hipMemGetHandleForAddressRange")]
    pub fn export_dma_buf(&self) -> Result<DmaBuf> {
        let view = Slice::from(self).view;
        Ok(DmaBuf {
            file: export(&view, |block| block.mapping.export_dma_buf())?,
            view: view.to_owned(),
        })
    }
}

/// Gives the view's block out in some way, and notes that others may then use it at any time.
fn export<R>(view: &View<'_>, how: impl FnOnce(&Block) -> Result<R>) -> Result<R> {
    let device = &view.lease.device;
    device.context().check()?;
    let exported = view.lease.block().map_or_else(
        || {
            let error = Error::new(ErrorKind::InvalidArgument, "export a buffer", "it is empty");
            Err(error.remedy("allocate at least one element"))
        },
        how,
    );
    let exported = exported.map_err(|error| error.on(device.agent()))?;
    view.lease.expose();
    view.lease.note_shared();
    Ok(exported)
}

/// A file descriptor through which another device reaches a [`Buffer`], as `ibv_reg_dmabuf_mr` and
/// libfabric's `FI_MR_DMABUF` take it.
///
/// It keeps the buffer's memory from other uses, so drop it only after the registration has ended.
pub struct DmaBuf {
    file: hsa::DmaBuf,
    view: OwnedView,
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl DmaBuf {
    /// Where the buffer starts in the file, in bytes.
    pub fn offset(&self) -> u64 {
        self.file.offset()
    }

    /// The buffer's size in bytes.
    pub fn len(&self) -> usize {
        self.view.range.len()
    }

    /// The buffer's address on the GPU, by which libraries name its bytes.
    pub fn address(&self) -> u64 {
        self.view.view().address()
    }
}

impl AsFd for DmaBuf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl fmt::Debug for DmaBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DmaBuf({} bytes at {:#x})", self.len(), self.address())
    }
}
