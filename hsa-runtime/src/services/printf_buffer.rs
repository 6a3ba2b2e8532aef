//! The buffers that OpenCL's `printf`, and HIP's with `-mprintf-kind=buffered`, append records to.
//!
//! Each launch has its own, because records carry no mark of being complete: they can be read only
//! once no kernel is writing.
//!
//! A call that finds no room leaves no trace at all (`__printf_alloc` in the device library just
//! returns null), so a full buffer cannot say whether calls were lost, let alone how many. Each
//! buffer is therefore longer than the size that may be printed, and the records that land in the
//! extra length are counted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use hsa::{Agent, Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::printf_records::{Formats, UNWRITTEN};
use super::shared_memory::SharedMemory;
use super::{Host, QueueKey, malformed};
use crate::settings;

const USED: usize = 0;
const CAPACITY: usize = 4;
const RECORDS: usize = 8;

/// How many emptied buffers a device keeps for later launches.
const SPARE_BUFFERS: usize = 16;
/// The extra length, for counting, of a device's first buffers. Most programs never use another.
const LONG_OVERFLOW: usize = 60 << 20;
/// How many launches in flight get that much. Each buffer is pinned memory, and thousands of
/// launches can be in flight.
const LONG_BUFFERS: usize = 2;
/// The extra length of the others.
const SHORT_OVERFLOW: usize = 256 << 10;
/// With less room than this left, there may have been calls that were not even counted.
const NEARLY_FULL: usize = 4 << 10;

static BUFFER_BYTES: AtomicUsize = AtomicUsize::new(4 << 20);

/// Sets how many bytes of buffered `printf` records each later launch can hold; the default is 4 MiB.
///
/// Later calls are not printed, and a line on stderr says how many they were. HIP's default `printf`
/// has no buffer to fill. The variable `HSA_RS_PRINTF_BUFFER_SIZE` wins over this.
///
/// # Errors
///
/// If `bytes` is not between 1 KiB and 1 GiB.
#[doc(
    alias = "hipLimitPrintfFifoSize",
    alias = "CL_DEVICE_PRINTF_BUFFER_SIZE"
)]
pub fn set_printf_buffer_size(bytes: usize) -> Result<()> {
    BUFFER_BYTES.store(checked_size(bytes, ErrorKind::InvalidArgument)?, Relaxed);
    Ok(())
}

fn checked_size(bytes: usize, kind: ErrorKind) -> Result<usize> {
    if !(1 << 10..=1 << 30).contains(&bytes) {
        let reason = format!("{bytes} bytes is not between 1 KiB and 1 GiB");
        return Err(Error::new(kind, "set the printf buffer's size", reason));
    }
    Ok(bytes.next_multiple_of(4))
}

fn buffer_size() -> Result<usize> {
    match settings::printf_buffer_size()? {
        Some(bytes) => checked_size(bytes, ErrorKind::InvalidSetting)
            .map_err(|error| error.context("read HSA_RS_PRINTF_BUFFER_SIZE")),
        None => Ok(BUFFER_BYTES.load(Relaxed)),
    }
}

struct Buffer {
    memory: SharedMemory,
    /// How many bytes of records are printed.
    size: usize,
    /// How many more are only counted.
    overflow: usize,
}

/// A private copy of what a buffer holds, which the device cannot change while it is parsed.
struct Contents {
    records: Vec<u8>,
    size: usize,
    is_nearly_full: bool,
}

struct Lease {
    queue: QueueKey,
    formats: Arc<Formats>,
    buffer: Buffer,
    delivered: bool,
}

/// One device's buffers.
#[derive(Default)]
pub(super) struct PrintfBuffers(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    spare: Vec<Buffer>,
    /// By ticket, which is in launch order.
    leased: BTreeMap<u64, Lease>,
    last_ticket: u64,
}

impl Pool {
    /// The spare buffer of this size that counts furthest.
    fn take_spare(&mut self, size: usize) -> Option<Buffer> {
        self.spare.retain(|buffer| buffer.size == size);
        self.spare.sort_by_key(|buffer| buffer.overflow);
        self.spare.pop()
    }

    fn overflow_of_new_buffer(&self) -> usize {
        if self.leased.len() < LONG_BUFFERS {
            LONG_OVERFLOW
        } else {
            SHORT_OVERFLOW
        }
    }
}

impl PrintfBuffers {
    /// Returns a ticket for [`release`](Self::release), and the address of an empty buffer.
    pub fn lease(
        &self,
        agent: &Agent,
        queue: QueueKey,
        formats: &Arc<Formats>,
    ) -> Result<(u64, u64)> {
        let size = buffer_size()?;
        let spare = self.0.lock().take_spare(size);
        let buffer = match spare {
            Some(buffer) => buffer,
            None => {
                let overflow = self.0.lock().overflow_of_new_buffer();
                Buffer::new(agent, size, overflow)?
            }
        };
        // The device library counts the header against this figure.
        let capacity = RECORDS + buffer.capacity();
        buffer
            .memory
            .u32_at(CAPACITY)
            .store(capacity as u32, Relaxed);
        let address = buffer.memory.address();
        let pool = &mut *self.0.lock();
        pool.last_ticket += 1;
        let lease = Lease {
            queue,
            formats: formats.clone(),
            buffer,
            delivered: false,
        };
        pool.leased.insert(pool.last_ticket, lease);
        Ok((pool.last_ticket, address))
    }

    /// Delivers the output of a launch that is over, and takes its buffer back.
    pub fn release(&self, host: &Host, ticket: u64) -> Result<()> {
        let Some(lease) = self.0.lock().leased.remove(&ticket) else {
            return Ok(());
        };
        let contents = lease.buffer.contents()?;
        lease.buffer.clear(contents.records.len());
        {
            let spare = &mut self.0.lock().spare;
            if spare.len() < SPARE_BUFFERS || lease.buffer.overflow == LONG_OVERFLOW {
                spare.push(lease.buffer);
            }
        }
        if lease.delivered {
            return Ok(());
        }
        deliver(host, lease.queue, &lease.formats, &contents)
    }

    /// Delivers the output of launches that may never be released, after a failure or at exit.
    pub fn drain(&self, host: &Host, queue: QueueKey) {
        let mut pending = Vec::new();
        for lease in self.0.lock().leased.values_mut() {
            if lease.queue.overlaps(queue) && !std::mem::replace(&mut lease.delivered, true) {
                pending.push((lease.queue, lease.formats.clone(), lease.buffer.contents()));
            }
        }
        for (queue, formats, contents) in pending {
            // The queue's own failure is the one to report, and it may have cut a record short.
            let _ = contents.and_then(|contents| deliver(host, queue, &formats, &contents));
        }
    }
}

impl Buffer {
    fn new(agent: &Agent, size: usize, overflow: usize) -> Result<Self> {
        let buffer = Self {
            memory: SharedMemory::new(agent, RECORDS + size + overflow, 0)?,
            size,
            overflow,
        };
        // Past `size`, marks of what is unwritten could only mend a count.
        buffer.clear(size);
        Ok(buffer)
    }

    /// Empties it, and marks the first `len` bytes of its records as unwritten.
    fn clear(&self, len: usize) {
        self.memory.u32_at(USED).store(0, Relaxed);
        // SAFETY: a buffer is cleared only while no launch has it.
        unsafe { self.memory.fill(RECORDS..RECORDS + len, UNWRITTEN) };
    }

    fn capacity(&self) -> usize {
        self.size + self.overflow
    }

    fn contents(&self) -> Result<Contents> {
        let used = self.memory.u32_at(USED).load(Acquire) as usize;
        let capacity = self.capacity();
        if used > capacity {
            return Err(malformed(format_args!(
                "the printf buffer claims {used} of {capacity} bytes"
            )));
        }
        let words = (RECORDS..RECORDS + used).step_by(4);
        Ok(Contents {
            records: words
                .flat_map(|offset| self.memory.u32_at(offset).load(Relaxed).to_le_bytes())
                .collect(),
            size: self.size,
            is_nearly_full: capacity - used < NEARLY_FULL,
        })
    }
}

fn deliver(host: &Host, queue: QueueKey, formats: &Formats, contents: &Contents) -> Result<()> {
    let (size, used) = (contents.size, contents.records.len());
    let mut rest = &contents.records[..];
    let (mut lost, mut is_exact) = (0, !contents.is_nearly_full);
    loop {
        match formats.next_record(&mut rest) {
            Ok(None) => break,
            Ok(Some(_)) if used - rest.len() > size => lost += 1,
            Ok(Some(record)) => {
                host.console.write(queue, record.channel, &record.text()?)?;
            }
            // A wave was stopped after it had reserved a record in the part that is not cleared.
            Err(_) if lost > 0 => {
                is_exact = false;
                break;
            }
            Err(error) => return Err(error),
        }
    }
    if lost == 0 {
        return Ok(());
    }
    let at_least = if is_exact { "" } else { "at least " };
    host.console.report_loss(format_args!(
        "{at_least}{lost} printf calls of a kernel on {} were lost: it needed {at_least}{used} \
         bytes of printf buffer and had {size}; raise HSA_RS_PRINTF_BUFFER_SIZE",
        host.agent
    ))
}
