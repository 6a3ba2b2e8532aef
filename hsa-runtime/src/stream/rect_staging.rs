//! Rectangles and boxes to and from ordinary host memory.
//!
//! A box is cut into pieces that each fit one chunk of staging. In pinned memory a piece's rows lie
//! end to end, so the gaps between them are neither read nor written, and never cross the bus.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::Location;

use bytemuck::Pod;
use hsa::Result;

use super::Stream;
use super::rect::{Layout, Region};
use super::staging::{CHUNK, CHUNKS_IN_FLIGHT, staging};
use crate::memory::{HostBuffer, Slice, SliceMut};
use crate::queue::Observer;
use crate::tool::Place;

/// Part of a box. Its columns are bytes.
#[derive(Clone, Copy, Debug)]
struct Piece {
    origin: [usize; 3],
    extent: [usize; 3],
}

impl Stream {
    /// Like [`copy_2d`](Self::copy_2d) from a slice, which has been read when the call returns.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// let stream = hsa_runtime::Device::open(0)?.stream()?;
    /// let mut matrix = stream.zeros::<i32>(9)?;
    /// stream.upload_2d(&[1, 2, 3, 4], 2, matrix.slice_mut(4..)?, 3, [2, 2])?;
    /// let mut column = [0; 3];
    /// stream.download_2d(matrix.slice(2..)?, 3, &mut column, 1, [1, 3])?;
    /// assert_eq!(column, [0, 2, 4]);
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    #[track_caller]
    pub fn upload_2d<'a, T: Pod>(
        &self,
        source: &[T],
        source_pitch: usize,
        destination: impl Into<SliceMut<'a, T>>,
        destination_pitch: usize,
        [width, height]: [usize; 2],
    ) -> Result<()> {
        let (from, to) = ([source_pitch, 0], [destination_pitch, 0]);
        self.upload_3d(source, from, destination, to, [width, height, 1])
    }

    /// Like [`copy_2d`](Self::copy_2d) into a slice. It waits for earlier work, and leaves the
    /// elements between the rows alone.
    #[track_caller]
    #[doc(alias = "hipMemcpy2D")]
    pub fn download_2d<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        source_pitch: usize,
        destination: &mut [T],
        destination_pitch: usize,
        [width, height]: [usize; 2],
    ) -> Result<()> {
        let (from, to) = ([source_pitch, 0], [destination_pitch, 0]);
        self.download_3d(source, from, destination, to, [width, height, 1])
    }

    /// Like [`copy_3d`](Self::copy_3d) from a slice, which has been read when the call returns.
    #[track_caller]
    pub fn upload_3d<'a, T: Pod>(
        &self,
        source: &[T],
        source_pitches: [usize; 2],
        destination: impl Into<SliceMut<'a, T>>,
        destination_pitches: [usize; 2],
        extent: [usize; 3],
    ) -> Result<()> {
        if extent.contains(&0) || size_of::<T>() == 0 {
            return self.device.context().check();
        }
        let host = self.layout::<T>("source", source.len(), source_pitches, extent)?;
        let destination = destination.into().0;
        let region = self.region("destination", destination, destination_pitches, extent)?;
        let extent = [extent[0] * size_of::<T>(), extent[1], extent[2]];
        let places = || (Place::host(source.as_ptr() as u64), region.view.place());
        let (bytes, location) = (extent.iter().product(), Location::caller());
        self.data_op(None, places, bytes, location, |observer| {
            let source = bytemuck::cast_slice(source);
            pieces(extent).try_for_each(|it| self.upload_piece(source, host, &region, it, observer))
        })
    }

    /// Like [`download_2d`](Self::download_2d), for a box as in [`copy_3d`](Self::copy_3d).
    #[track_caller]
    #[doc(alias = "hipMemcpy3D")]
    pub fn download_3d<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        source_pitches: [usize; 2],
        destination: &mut [T],
        destination_pitches: [usize; 2],
        extent: [usize; 3],
    ) -> Result<()> {
        if extent.contains(&0) || size_of::<T>() == 0 {
            return self.device.context().check();
        }
        let region = self.region("source", source.into(), source_pitches, extent)?;
        let available = destination.len();
        let host = self.layout::<T>("destination", available, destination_pitches, extent)?;
        let extent = [extent[0] * size_of::<T>(), extent[1], extent[2]];
        let address = destination.as_ptr() as u64;
        let places = || (region.view.place(), Place::host(address));
        let (bytes, location) = (extent.iter().product(), Location::caller());
        self.data_op(None, places, bytes, location, |observer| {
            let destination = bytemuck::cast_slice_mut(destination);
            self.download_pieces(&region, destination, host, extent, observer)
        })
    }

    fn upload_piece(
        &self,
        source: &[u8],
        layout: Layout,
        destination: &Region<'_>,
        piece: Piece,
        observer: Option<&Observer>,
    ) -> Result<()> {
        self.await_staging_room()?;
        let mut pinned = staging(&destination.view.lease.device, piece.size())?;
        let mut bytes = pinned.write()?;
        for (staged, row) in bytes.chunks_mut(piece.extent[0]).zip(piece.rows(layout)) {
            staged.copy_from_slice(&source[row]);
        }
        drop(bytes);
        let (from, to) = (piece.staged_in(&pinned), piece.of(destination));
        self.copy_region(&from, &to, piece.extent, observer)?;
        // A graph keeps the pinned memory of its steps for good, so waiting would free none.
        if let Some(copy) = self.submitter.tail().filter(|_| !self.is_capturing()) {
            self.staged.add(copy, pinned.len());
        }
        Ok(())
    }

    fn download_pieces(
        &self,
        source: &Region<'_>,
        destination: &mut [u8],
        layout: Layout,
        extent: [usize; 3],
        observer: Option<&Observer>,
    ) -> Result<()> {
        let (mut pieces, mut in_flight) = (pieces(extent), VecDeque::new());
        loop {
            for piece in pieces.by_ref().take(CHUNKS_IN_FLIGHT - in_flight.len()) {
                self.refuse_captured_download()?;
                let pinned = staging(&source.view.lease.device, piece.size())?;
                let (from, to) = (piece.of(source), piece.staged_in(&pinned));
                self.copy_region(&from, &to, piece.extent, observer)?;
                in_flight.push_back((pinned, piece));
            }
            let Some((pinned, piece)) = in_flight.pop_front() else {
                return Ok(());
            };
            // Another thread may have begun a capture, and then the copy has not been made.
            self.refuse_captured_download()?;
            let bytes = pinned.read()?;
            for (staged, row) in bytes.chunks(piece.extent[0]).zip(piece.rows(layout)) {
                destination[row].copy_from_slice(staged);
            }
        }
    }
}

impl Piece {
    fn size(self) -> usize {
        self.extent.iter().product()
    }

    /// The bytes of each of its rows, in a box with this layout.
    fn rows(self, layout: Layout) -> impl Iterator<Item = Range<usize>> {
        let ([x, y, z], [width, height, depth]) = (self.origin, self.extent);
        (0..height * depth).map(move |row| {
            let start = layout.offset([x, y + row % height, z + row / height]);
            start..start + width
        })
    }

    /// Its part of the whole box.
    fn of<'a>(self, whole: &Region<'a>) -> Region<'a> {
        let last = [0, 1, 2].map(|axis| self.origin[axis] + self.extent[axis] - 1);
        let layout = whole.layout;
        let bytes = layout.offset(self.origin)..layout.offset(last) + 1;
        Region {
            view: whole.view.part(bytes),
            layout,
        }
    }

    /// Its place in pinned memory.
    fn staged_in(self, pinned: &HostBuffer<u8>) -> Region<'_> {
        Region {
            view: Slice::from(pinned).view.part(0..self.size()),
            layout: Layout {
                row: self.extent[0],
                plane: self.extent[0] * self.extent[1],
            },
        }
    }
}

/// Cuts a box into pieces of at most a chunk: whole planes, or else whole rows, or parts of a row.
fn pieces(extent: [usize; 3]) -> impl Iterator<Item = Piece> {
    let width = extent[0].min(CHUNK);
    let height = extent[1].min(CHUNK / width);
    let step = [width, height, extent[2].min(CHUNK / (width * height))];
    let starts = move |axis: usize| (0..extent[axis]).step_by(step[axis]);
    let rows = starts(2).flat_map(move |z| starts(1).map(move |y| (y, z)));
    let origins = rows.flat_map(move |(y, z)| starts(0).map(move |x| [x, y, z]));
    origins.map(move |origin| Piece {
        origin,
        extent: [0, 1, 2].map(|axis| step[axis].min(extent[axis] - origin[axis])),
    })
}
