//! Copies of rectangles and boxes.

use std::panic::Location;

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Pitched, RawRectCopy, Result};

use super::copy::check_disjoint;
use super::{Command, Stream};
use crate::device::Rect;
use crate::heap::Home;
use crate::memory::{HostBuffer, Lease, Slice, SliceMut, View};
use crate::order::Access;
use crate::queue::{Deadline, Observer, Shape};

/// The largest pitches of rows and planes that every copy engine takes, in bytes (ROCr's
/// `BuildCopyRectCommand`, in amd_blit_sdma.cpp).
const ENGINE_PITCHES: [usize; 2] = [1 << 19, 1 << 28];

/// The pitches of a box, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) row: usize,
    pub(super) plane: usize,
}

/// A box in one buffer. The view runs from its first byte to its last.
pub(super) struct Region<'a> {
    pub(super) view: View<'a>,
    pub(super) layout: Layout,
}

impl Stream {
    /// Copies `height` rows of `width` elements. A pitch is the number of elements from the start
    /// of one row to the start of the next. Slice a buffer to choose where the rectangle starts.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// let stream = hsa_runtime::Device::open(0)?.stream()?;
    /// let matrix = stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
    /// let mut corner = stream.alloc::<i32>(4)?;
    /// stream.copy_2d(matrix.slice(4..)?, 3, &mut corner, 2, [2, 2])?;
    /// assert_eq!(stream.download(&corner)?, [5, 6, 8, 9]);
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "hipMemcpy2DAsync")]
    pub fn copy_2d<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        source_pitch: usize,
        destination: impl Into<SliceMut<'a, T>>,
        destination_pitch: usize,
        [width, height]: [usize; 2],
    ) -> Result<()> {
        let (from, to) = ([source_pitch, 0], [destination_pitch, 0]);
        self.copy_3d(source, from, destination, to, [width, height, 1])
    }

    /// Like [`copy_2d`](Self::copy_2d) for `[width, height, depth]`. The pitches are those of rows
    /// and of planes, both in elements.
    #[track_caller]
    #[doc(alias = "hipMemcpy3DAsync")]
    pub fn copy_3d<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        source_pitches: [usize; 2],
        destination: impl Into<SliceMut<'a, T>>,
        destination_pitches: [usize; 2],
        extent: [usize; 3],
    ) -> Result<()> {
        if extent.contains(&0) || size_of::<T>() == 0 {
            return self.device.context().check();
        }
        let source = self.region("source", source.into(), source_pitches, extent)?;
        let destination = self.region(
            "destination",
            destination.into().0,
            destination_pitches,
            extent,
        )?;
        let extent = [extent[0] * size_of::<T>(), extent[1], extent[2]];
        check_disjoint(&self.device, &source.view, &destination.view)?;
        let places = || (source.view.place(), destination.view.place());
        let (bytes, location) = (extent.iter().product(), Location::caller());
        self.data_op(None, places, bytes, location, |observer| {
            self.copy_region(&source, &destination, extent, observer)
        })
    }

    /// Submits the copy of a box whose width is in bytes.
    pub(super) fn copy_region(
        &self,
        source: &Region<'_>,
        destination: &Region<'_>,
        extent: [usize; 3],
        observer: Option<&Observer>,
    ) -> Result<()> {
        let bytes = extent.iter().product::<usize>();
        if source.view.len() == bytes && destination.view.len() == bytes {
            return (self.transfer(&source.view, &destination.view, observer)).map(drop);
        }
        self.copy_box(source, destination, extent, observer)
    }

    pub(super) fn region<'a, T: Pod>(
        &self,
        role: &str,
        slice: Slice<'a, T>,
        pitches: [usize; 2],
        extent @ [width, height, depth]: [usize; 3],
    ) -> Result<Region<'a>> {
        let layout = self.layout::<T>(role, slice.len(), pitches, extent)?;
        let end = layout.offset([width * size_of::<T>(), height - 1, depth - 1]);
        Ok(Region {
            view: slice.view.part(0..end),
            layout,
        })
    }

    /// Checks that a box which is not empty fits in `available` elements.
    pub(super) fn layout<T>(
        &self,
        role: &str,
        available: usize,
        [row, plane]: [usize; 2],
        extent @ [width, height, depth]: [usize; 3],
    ) -> Result<Layout> {
        // The span of `count` pieces that must not overlap. A single piece needs no pitch.
        let span = |piece: usize, count: usize, pitch: usize| match count {
            1 => Some(piece),
            _ if pitch < piece => None,
            _ => pitch.checked_mul(count - 1)?.checked_add(piece),
        };
        let whole = span(width, height, row).and_then(|one| span(one, depth, plane));
        if whole.is_none_or(|len| len > available) {
            let reason = format!(
                "with pitches of {row} and {plane} it overlaps itself or does not fit the {role}, \
                 which has {available} elements"
            );
            let operation = format!("copy a box of {extent:?} elements");
            let error = Error::new(ErrorKind::InvalidArgument, operation, reason);
            return Err(error
                .on(self.device.agent())
                .remedy("give pitches in elements, not bytes"));
        }
        let row = if height == 1 { width } else { row };
        let plane = if depth == 1 { row * height } else { plane };
        Ok(Layout {
            row: row * size_of::<T>(),
            plane: plane * size_of::<T>(),
        })
    }

    fn copy_box(
        &self,
        source: &Region<'_>,
        destination: &Region<'_>,
        extent: [usize; 3],
        observer: Option<&Observer>,
    ) -> Result<()> {
        // One use for each side covers the gaps between the rows too. Only if failed work wrote
        // somewhere in there does it matter exactly which bytes are read and overwritten.
        let is_dense = destination.view.len() == extent.iter().product::<usize>();
        let access = if is_dense {
            Access::Overwrite
        } else {
            Access::Update
        };
        let spans = [
            (source.view.clone(), Access::Read),
            (destination.view.clone(), access),
        ];
        let check = |views: &[(View<'_>, Access)]| {
            let uses = views.iter().filter_map(|(view, access)| view.used(*access));
            self.submitter.check(&Vec::from_iter(uses))
        };
        let mut views = spans.to_vec();
        if check(&views).is_err() {
            views = Vec::from_iter(source.rows(extent).map(|row| (row, Access::Read)));
            views.extend(destination.rows(extent).map(|row| (row, Access::Overwrite)));
            check(&views)?;
        }

        if let Some((blit, footprint)) = self.blit_for(&spans)? {
            let launch = blit.copy_rect(source.rect(), destination.rect(), extent);
            let command = Command::Launch(launch.build(footprint)?);
            // SAFETY: `region` has checked that each box lies in its view.
            return unsafe { self.submit_data_op(command, &views, observer) }.map(drop);
        }
        let shape = Shape::Rect {
            extent,
            from_pitches: source.rect().pitches,
            to_pitches: destination.rect().pitches,
        };
        if self.suits_engine(source, destination, extent)?
            && let Some(copy) = self.engine_copy(&source.view, &destination.view, shape)?
        {
            // SAFETY: as above, and the views are disjoint.
            return unsafe { self.submit_data_op(Command::Copy(copy), &views, observer) }.map(drop);
        }
        let mut rows = source.rows(extent).zip(destination.rows(extent));
        rows.try_for_each(|(from, to)| self.transfer(&from, &to, observer).map(drop))
    }

    /// Whether ROCr will copy the box. The copy may start long after this call, when it is too late
    /// to go row by row instead.
    fn suits_engine(&self, from: &Region<'_>, to: &Region<'_>, extent: [usize; 3]) -> Result<bool> {
        let pitched =
            |it: &Region<'_>| Pitched::new(it.view.address(), it.layout.row, it.layout.plane);
        let fits = |it: &Region<'_>| {
            let Layout { row, plane } = it.layout;
            row <= ENGINE_PITCHES[0] && (extent[2] == 1 || plane <= ENGINE_PITCHES[1])
        };
        let Some(mover) = from.view.gpu().or(to.view.gpu()) else {
            return Ok(false);
        };
        let gpu = mover.agent();
        if !(fits(from) && fits(to))
            || RawRectCopy::new(pitched(to), gpu, pitched(from), gpu, extent)
                .check()
                .is_err()
        {
            return Ok(false);
        }
        let probe = || mover.stream()?.try_rect_engine();
        mover.has_rect_engine().get_or_try_init(probe).copied()
    }

    /// Finds out whether ROCr has an engine for rectangles, by copying a tiny one.
    fn try_rect_engine(&self) -> Result<bool> {
        let host = HostBuffer::<u8>::pooled(&self.device, Home::Pinned, 4)?;
        let device = Lease::take(&self.device, Home::Device, 4)?;
        let (source, destination) = (Slice::from(&host).view, View::new(&device, 4));
        let shape = Shape::Rect {
            extent: [4, 1, 1],
            from_pitches: [4; 2],
            to_pitches: [4; 2],
        };
        let Some(copy) = self.engine_copy(&source, &destination, shape)? else {
            return Ok(false);
        };
        let views = [(source, Access::Read), (destination, Access::Overwrite)];
        // SAFETY: the copy touches exactly the two views.
        let outcome = match unsafe { self.submit_data_op(Command::Copy(copy), &views, None) } {
            // The engine was busy, so ROCr has not been asked yet.
            Ok(Some(copy)) if copy.held_back() > 0 => self.submitter.synchronize(Deadline::NEVER),
            outcome => outcome.map(drop),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl Layout {
    /// Where a byte of a row of a plane lies.
    pub(super) fn offset(self, [byte, row, plane]: [usize; 3]) -> usize {
        byte + row * self.row + plane * self.plane
    }
}

impl<'a> Region<'a> {
    fn rect(&self) -> Rect {
        Rect {
            address: self.view.address(),
            pitches: [self.layout.row, self.layout.plane],
        }
    }

    fn rows(&self, [width, height, depth]: [usize; 3]) -> impl Iterator<Item = View<'a>> {
        (0..depth * height).map(move |row| {
            let start = self.layout.offset([0, row % height, row / height]);
            self.view.part(start..start + width)
        })
    }
}
