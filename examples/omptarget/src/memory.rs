//! One device's memory, by address. C programs hold plain addresses, so each is checked against
//! the buffers that exist before it is used.

use anyhow::{Context, Result};
use hsa_runtime::{AddressMap, Buffer, DevicePtr, SharedSlice, Stream};

use crate::ompt;

/// Host memory that every GPU reaches, by address. It belongs to no one device: libomp frees it
/// with whichever is then the default.
pub static PINNED: AddressMap = AddressMap::new();

pub struct Memory {
    /// All of the device's copies go here, in order.
    stream: Stream,
    /// The stream has work that nobody has waited for.
    pending: bool,
    buffers: AddressMap,
}

impl Memory {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            pending: false,
            buffers: AddressMap::new(),
        }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Waits for the copies so far.
    pub fn finish(&mut self) -> Result<()> {
        if std::mem::take(&mut self.pending) {
            self.stream.synchronize()?;
        }
        Ok(())
    }

    /// Makes `other` wait for the copies so far, whichever construct asked for them: a kernel may
    /// follow any pointer.
    pub fn precede(&self, other: &Stream) -> Result<()> {
        if self.pending {
            other.wait(&self.stream.record()?)?;
        }
        Ok(())
    }

    /// Fails unless the bytes are all in one allocation, of ours or of ROCr's.
    pub fn bytes(&self, address: u64, size: usize) -> Result<SharedSlice<u8>> {
        let ours = self.buffers.get(address, size);
        if ours.is_ok() || self.buffers.find(address).is_some() {
            return Ok(ours?);
        }
        // A kernel can hand out the address of a static or of its heap, and HIP that of its memory.
        let (device, pointer) = (self.stream.device(), DevicePtr::new(address));
        // SAFETY: a program keeps memory allocated while it has it copied.
        let foreign = || unsafe { Buffer::from_raw(device, pointer, size) }.map(|it| it.share());
        Ok(PINNED.get(address, size).or_else(|_| foreign()).or(ours)?)
    }

    /// `host` is the memory that it will mirror, or zero.
    pub fn allocate(&mut self, bytes: usize, host: usize) -> Result<u64> {
        ompt::allocating_for(host);
        self.adopt(self.stream.alloc(bytes)?)
    }

    /// Makes a buffer known by its address, which any kernel may then use.
    pub fn adopt(&mut self, buffer: Buffer<u8>) -> Result<u64> {
        self.buffers.insert(&buffer)?;
        Ok(buffer.as_ptr().address())
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        let buffer = self.buffers.remove(address);
        let buffer =
            buffer.with_context(|| format!("{address:#x} was not allocated on this device"))?;
        // SAFETY: every kernel that may use it has been waited for. Without this its reuse would
        // also wait for those of deferred constructs.
        unsafe { self.stream.revoke_ptr(&buffer) }?;
        Ok(())
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.pending = true;
        self.stream
            .upload_into(bytes, &self.bytes(address, bytes.len())?)?;
        self.deliver_records()
    }

    /// A tool expects records in order of time, and the next one may be timed by the host. Those of
    /// the device come from another thread, which waiting for the stream lets catch up.
    fn deliver_records(&self) -> Result<()> {
        if ompt::is_tracing(self.stream.device().index()) {
            self.stream.synchronize()?;
        }
        Ok(())
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let source = self.bytes(address, bytes.len())?;
        self.stream.download_into(&source, bytes)?;
        self.deliver_records()
    }

    pub fn fill(&mut self, address: u64, size: usize, value: u8) -> Result<()> {
        self.pending = true;
        Ok(self.stream.fill(&self.bytes(address, size)?, value)?)
    }

    /// Like `memmove`, from this device or another.
    pub fn copy(&mut self, to: u64, source: &SharedSlice<u8>) -> Result<()> {
        self.pending = true;
        let target = self.bytes(to, source.len())?;
        if to.abs_diff(source.address()) >= source.len() as u64 {
            return Ok(self.stream.copy(source, &target)?);
        }
        let mut spare = self.stream.alloc(source.len())?;
        self.stream.copy(source, &mut spare)?;
        Ok(self.stream.copy(&spare, &target)?)
    }
}
