//! Copies to and from ordinary host memory, in chunks through pinned memory.
//!
//! The GPU never touches a borrowed slice: an error would not prove that it had stopped.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::Location;

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};

use super::{Stream, check_lengths};
use crate::device::Device;
use crate::heap::Home;
use crate::memory::{Buffer, HostBuffer, Slice, SliceMut, View};
use crate::order::{Access, Point};
use crate::queue::{Deadline, Observer, SyncPoint};
use crate::sync::{Mutex, may_wait};
use crate::tool::Place;

pub(super) const CHUNK: usize = 4 << 20;
/// How many chunks of one stream are in flight while the host works on the next.
pub(super) const CHUNKS_IN_FLIGHT: usize = 3;
/// With so much pinned memory held by its uploads, a stream's next upload waits.
const MAX_STAGED: usize = 32 << 20;

/// A stream's uploads that may still hold pinned memory.
#[derive(Default)]
pub(super) struct Staged(Mutex<Uploads>);

#[derive(Default)]
struct Uploads {
    /// Each copy, and the pinned bytes that it holds.
    copies: VecDeque<(SyncPoint, usize)>,
    bytes: usize,
}

impl Staged {
    pub(super) fn add(&self, copy: SyncPoint, bytes: usize) {
        let mut uploads = self.0.lock();
        uploads.copies.push_back((copy, bytes));
        uploads.bytes += bytes;
    }
}

impl Stream {
    /// Allocates a buffer and copies `source` into it. The call returns when `source` has been read,
    /// and waits only while the stream's unfinished uploads hold 32 MiB of pinned memory.
    #[track_caller]
    #[doc(alias = "hipMemcpyHtoDAsync", alias = "clone_htod")]
    pub fn upload<T: Pod>(&self, source: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(source.len())?;
        self.upload_into(source, &mut buffer)?;
        Ok(buffer)
    }

    /// Like [`upload`](Self::upload), into existing elements of the same number.
    #[inline]
    #[track_caller]
    #[doc(alias = "memcpy_htod")]
    pub fn upload_into<'a, T: Pod>(
        &self,
        source: &[T],
        destination: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let destination = destination.into().0;
        check_lengths(&self.device, source.len(), destination.len())?;
        let view = &destination.view;
        let places = || (Place::host(source.as_ptr() as u64), view.place());
        self.data_op(None, places, view.len(), Location::caller(), |observer| {
            // A few bytes travel in a kernel's arguments, as a fill that fits once.
            let bytes = bytemuck::cast_slice(source);
            if self.fill_by_kernel(view, bytes, observer)? {
                return Ok(());
            }
            self.stage_to(bytes, view, observer)
        })
    }

    /// Waits for earlier work, and returns a copy of the elements.
    #[track_caller]
    #[doc(alias = "hipMemcpyDtoH", alias = "clone_dtoh")]
    pub fn download<'a, T: Pod>(&self, source: impl Into<Slice<'a, T>>) -> Result<Vec<T>> {
        let source = source.into();
        let mut elements = zeroed_vec(&self.device, source.len())?;
        self.download_into(source, &mut elements)?;
        Ok(elements)
    }

    /// Like [`download`](Self::download), into a slice of the same length.
    #[track_caller]
    #[doc(alias = "memcpy_dtoh")]
    pub fn download_into<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        destination: &mut [T],
    ) -> Result<()> {
        let source = source.into();
        check_lengths(&self.device, source.len(), destination.len())?;
        let (view, host) = (&source.view, destination.as_ptr() as u64);
        let places = || (view.place(), Place::host(host));
        self.data_op(None, places, view.len(), Location::caller(), |observer| {
            self.stage_from(view, bytemuck::cast_slice_mut(destination), observer)
        })
    }

    pub(super) fn stage_to(
        &self,
        source: &[u8],
        destination: &View<'_>,
        observer: Option<&Observer>,
    ) -> Result<()> {
        for chunk in chunks(source.len()) {
            self.await_staging_room()?;
            let mut pinned = staging(&destination.lease.device, chunk.len())?;
            pinned.write()?[..chunk.len()].copy_from_slice(&source[chunk.clone()]);
            let staged = Slice::from(&pinned).view.part(0..chunk.len());
            let copy = self.transfer(&staged, &destination.part(chunk), observer)?;
            if let Some(copy) = copy {
                self.staged.add(copy, pinned.len());
            }
        }
        Ok(())
    }

    pub(super) fn await_staging_room(&self) -> Result<()> {
        let context = self.device.context();
        context.check()?;
        loop {
            let mut uploads = self.staged.0.lock();
            let Some(&(oldest, bytes)) = uploads.copies.front() else {
                return Ok(());
            };
            if oldest.has_stopped() {
                uploads.copies.pop_front();
                uploads.bytes -= bytes;
            } else if uploads.bytes < MAX_STAGED || !may_wait() {
                return Ok(());
            } else {
                drop(uploads);
                oldest.wait_until_stopped(context, Deadline::NEVER)?;
            }
        }
    }

    pub(super) fn refuse_captured_download(&self) -> Result<()> {
        let refused = self.submitter.refuse_capture("download");
        refused.map_err(|it| it.remedy("copy to a `HostBuffer`, and read that after the replay"))
    }

    fn stage_from(
        &self,
        source: &View<'_>,
        destination: &mut [u8],
        observer: Option<&Observer>,
    ) -> Result<()> {
        self.refuse_captured_download()?;
        let (mut chunks, mut in_flight) = (chunks(source.len()), VecDeque::new());
        if source.len() > CHUNK {
            (self.submitter).check(source.used(Access::Read).as_slice())?;
        }
        loop {
            for chunk in chunks.by_ref().take(CHUNKS_IN_FLIGHT - in_flight.len()) {
                let pinned = staging(&source.lease.device, chunk.len())?;
                let staged = Slice::from(&pinned).view.part(0..chunk.len());
                let copy = self.transfer(&source.part(chunk.clone()), &staged, observer)?;
                in_flight.push_back((copy, pinned, chunk));
            }
            let Some((copy, pinned, chunk)) = in_flight.pop_front() else {
                return Ok(());
            };
            let copy = copy.ok_or_else(|| self.capture_misuse("it began during a download"))?;
            copy.wait(self.device.context(), Deadline::NEVER)?;
            destination[chunk.clone()].copy_from_slice(&pinned.read()?[..chunk.len()]);
        }
    }

    /// Copies between GPUs that cannot reach each other, and returns the last copy.
    pub(super) fn relay(
        &self,
        source: &View<'_>,
        destination: &View<'_>,
        observer: Option<&Observer>,
    ) -> Result<Option<SyncPoint>> {
        let uses = [
            source.used(Access::Read),
            destination.used(Access::Overwrite),
        ];
        (self.submitter).check(&Vec::from_iter(uses.into_iter().flatten()))?;
        let mut pinned = staging(&source.lease.device, source.len().min(CHUNK))?;
        let relay = SliceMut::from(&mut pinned).0.view;
        let forward = |chunk: Range<usize>| {
            let relay = relay.part(0..chunk.len());
            self.transfer(&source.part(chunk.clone()), &relay, observer)?;
            self.transfer(&relay, &destination.part(chunk), observer)
        };
        let first = forward(0..relay.len().min(source.len()))?;
        chunks(source.len())
            .skip(1)
            .try_fold(first, |_, chunk| forward(chunk))
    }
}

/// Room for the result of a download.
pub(super) fn zeroed_vec<T: Pod>(device: &Device, len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
        let operation = format!("download {} bytes", len * size_of::<T>());
        let reason = "the host is out of memory";
        let error = Error::new(ErrorKind::OutOfMemory, operation, reason);
        error.on(device.agent()).remedy("download it in slices")
    })
}

/// Idle pinned memory near `device`, in few enough sizes for the cache to serve.
pub(super) fn staging(device: &Device, size: usize) -> Result<HostBuffer<u8>> {
    HostBuffer::pooled(device, Home::Pinned, size.next_power_of_two().max(4096))
}

fn chunks(size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..size)
        .step_by(CHUNK)
        .map(move |start| start..size.min(start + CHUNK))
}
