//! One device's memory, by address. C programs hold plain addresses, so each is checked against
//! the buffers that exist before it is used.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use hsa_runtime::{Buffer, Slice, SliceMut, Stream};

use crate::ompt;

pub struct Memory {
    /// All of the device's copies go here, in order.
    stream: Stream,
    /// The stream has work that nobody has waited for.
    pending: bool,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers(BTreeMap<u64, Buffer<u8>>);

impl Memory {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            pending: false,
            buffers: Buffers::default(),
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

    /// Fails unless the bytes are all in one allocation.
    pub fn check(&self, address: u64, size: usize) -> Result<()> {
        self.buffers.locate(address, size).map(drop)
    }

    /// `host` is the memory that it will mirror, or zero.
    pub fn allocate(&mut self, bytes: usize, host: usize) -> Result<u64> {
        ompt::allocating_for(host);
        Ok(self.adopt(self.stream.alloc(bytes)?))
    }

    /// Makes a buffer known by its address.
    pub fn adopt(&mut self, buffer: Buffer<u8>) -> u64 {
        let address = buffer.as_ptr().address();
        self.buffers.0.insert(address, buffer);
        address
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        let buffer = self.buffers.0.remove(&address);
        buffer
            .map(drop)
            .with_context(|| format!("{address:#x} was not allocated on this device"))
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.pending = true;
        self.stream
            .upload_into(bytes, self.buffers.slice_mut(address, bytes.len())?)?;
        // A tool expects records in order of time, and the next one may be timed by the host.
        if ompt::is_tracing(self.stream.device().index()) {
            self.finish()?;
        }
        Ok(())
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        Ok(self
            .stream
            .download_into(self.buffers.slice(address, bytes.len())?, bytes)?)
    }

    pub fn fill(&mut self, address: u64, size: usize, value: u8) -> Result<()> {
        self.pending = true;
        Ok(self
            .stream
            .fill(self.buffers.slice_mut(address, size)?, value)?)
    }

    pub fn copy_from_peer(&mut self, to: u64, peer: &Self, from: u64, size: usize) -> Result<()> {
        self.pending = true;
        let (from, to) = (
            peer.buffers.slice(from, size)?,
            self.buffers.slice_mut(to, size)?,
        );
        Ok(self.stream.copy(from, to)?)
    }

    /// Like `memmove`.
    pub fn copy_within(&mut self, to: u64, from: u64, size: usize) -> Result<()> {
        self.pending = true;
        if to.abs_diff(from) < size as u64 {
            let mut spare = self.stream.alloc(size)?;
            self.stream
                .copy(self.buffers.slice(from, size)?, &mut spare)?;
            return Ok(self
                .stream
                .copy(&spare, self.buffers.slice_mut(to, size)?)?);
        }
        let (to_key, to) = self.buffers.locate(to, size)?;
        let (from_key, from) = self.buffers.locate(from, size)?;
        let mut buffer = self.buffers.0.remove(&to_key).context("it is gone")?;
        let copied = (|| {
            if from_key != to_key {
                let source = self.buffers.0[&from_key].slice(from)?;
                self.stream.copy(source, buffer.slice_mut(to)?)
            } else if from.start < to.start {
                let (low, mut high) = buffer.split_at_mut(to.start)?;
                self.stream.copy(low.slice(from)?, high.slice_mut(..size)?)
            } else {
                let (mut low, high) = buffer.split_at_mut(from.start)?;
                self.stream.copy(high.slice(..size)?, low.slice_mut(to)?)
            }
        })();
        self.buffers.0.insert(to_key, buffer);
        Ok(copied?)
    }
}

impl Buffers {
    /// The buffer that holds the bytes, and where they are in it.
    fn locate(&self, address: u64, size: usize) -> Result<(u64, Range<usize>)> {
        let found = self
            .0
            .range(..=address)
            .next_back()
            .and_then(|(&key, buffer)| {
                let start = (address - key) as usize;
                let end = start.checked_add(size).filter(|&end| end <= buffer.len())?;
                Some((key, start..end))
            });
        found.with_context(|| {
            format!("no allocation of the device holds {size} bytes at {address:#x}")
        })
    }

    fn slice(&self, address: u64, size: usize) -> Result<Slice<'_, u8>> {
        let (key, range) = self.locate(address, size)?;
        Ok(self.0[&key].slice(range)?)
    }

    fn slice_mut(&mut self, address: u64, size: usize) -> Result<SliceMut<'_, u8>> {
        let (key, range) = self.locate(address, size)?;
        Ok(self
            .0
            .get_mut(&key)
            .context("the buffer is gone")?
            .slice_mut(range)?)
    }
}
