//! A copy of rows and slices.

use hsa_sys::*;

use super::Dependencies;
use crate::ffi::{self, call};
use crate::runtime::health;
use crate::{Agent, Error, ErrorKind, Result, Signal};

/// The first byte of a box in memory, and the bytes from one of its rows, and slices, to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "hsa_pitched_ptr_t")]
pub struct Pitched {
    address: u64,
    row_pitch: usize,
    slice_pitch: usize,
}

impl Pitched {
    /// A pitch is ignored if the copy has only one row, or slice.
    pub fn new(address: u64, row_pitch: usize, slice_pitch: usize) -> Self {
        Self {
            address,
            row_pitch,
            slice_pitch,
        }
    }

    /// As ROCr takes it: a base aligned to 4 bytes, and an offset from that.
    fn for_c(
        self,
        [width, rows, slices]: [usize; 3],
    ) -> Result<(hsa_pitched_ptr_t, hsa_dim3_t), &'static str> {
        let skew = self.address % 4;
        let reach = width + skew as usize;
        let pitch = if rows > 1 {
            self.row_pitch
        } else {
            reach.next_multiple_of(4)
        };
        let slice = if slices > 1 { self.slice_pitch } else { 0 };
        if pitch % 4 != 0 || slice % 4 != 0 {
            return Err("a pitch is not a multiple of 4");
        }
        if reach > pitch || (slices > 1 && rows > slice / pitch) {
            return Err("a pitch is smaller than what it steps over");
        }
        let base = ffi::pointer(self.address - skew);
        Ok((
            hsa_pitched_ptr_t { base, pitch, slice },
            hsa_dim3_t {
                x: skew as u32,
                y: 0,
                z: 0,
            },
        ))
    }
}

/// A 2-D or 3-D copy, done by an SDMA engine.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "hsa_amd_memory_async_copy_rect")]
#[must_use]
pub struct RawRectCopy<'a> {
    dst: Pitched,
    dst_agent: &'a Agent,
    src: Pitched,
    src_agent: &'a Agent,
    extent: [usize; 3],
    dependencies: Dependencies,
}

impl<'a> RawRectCopy<'a> {
    /// Describes a copy whose `extent` is bytes in a row, rows and slices, none of them 0.
    pub fn new(
        dst: Pitched,
        dst_agent: &'a Agent,
        src: Pitched,
        src_agent: &'a Agent,
        extent: [usize; 3],
    ) -> Self {
        Self {
            dst,
            dst_agent,
            src,
            src_agent,
            extent,
            dependencies: Dependencies::default(),
        }
    }

    /// As [`RawCopy::after`](crate::RawCopy::after).
    pub fn after(self, signals: &[&Signal]) -> Self {
        Self {
            dependencies: Dependencies::new(signals),
            ..self
        }
    }

    /// Fails with [`ErrorKind::Unsupported`] if the box has a shape that ROCr cannot copy. ROCr may
    /// still refuse one that passes: see [`submit`](Self::submit).
    pub fn check(&self) -> Result<()> {
        let sides = [self.dst, self.src].map(|side| side.for_c(self.extent).map(drop));
        (sides.into_iter().fold(self.range().map(drop), Result::and))
            .map_err(|reason| Error::new(ErrorKind::Unsupported, self.operation(), reason))
    }

    /// Starts the copy, which decrements `completion` when it is done. On an error nothing starts.
    ///
    /// [`ErrorKind::Unsupported`] means that ROCr cannot do it, and that it must go row by row: a
    /// pitch is too large or no multiple of 4, SDMA is off, or both sides are the host's.
    ///
    /// # Safety
    ///
    /// As for [`RawCopy::submit`](crate::RawCopy::submit), for every row.
    pub unsafe fn submit(&self, completion: &Signal) -> Result<()> {
        health::check()?;
        let refuse = |kind, reason| Error::new(kind, self.operation(), reason);
        let unsupported = |reason| refuse(ErrorKind::Unsupported, reason);
        if self.extent.contains(&0) {
            return Err(refuse(
                ErrorKind::InvalidArgument,
                "ROCr never completes an empty copy",
            ));
        }
        let direction = match (self.src_agent.is_gpu(), self.dst_agent.is_gpu()) {
            (false, false) => return Err(unsupported("no GPU takes part")),
            (false, true) => hsaHostToDevice,
            (true, false) => hsaDeviceToHost,
            (true, true) => hsaDeviceToDevice,
        };
        let range = self.range().map_err(unsupported)?;
        let (dst, dst_offset) = self.dst.for_c(self.extent).map_err(unsupported)?;
        let (src, src_offset) = self.src.for_c(self.extent).map_err(unsupported)?;
        let (count, signals) = self.dependencies.for_c()?;
        let gpu = super::executor(self.dst_agent, self.src_agent);
        let api = gpu.runtime().api();
        // SAFETY: the caller vouches for the ranges and the signals.
        unsafe {
            call!(api.hsa_amd_memory_async_copy_rect(
                &dst,
                &dst_offset,
                &src,
                &src_offset,
                &range,
                gpu.raw(),
                direction,
                count,
                signals,
                completion.raw(),
            ))
        }
        .map_err(|failure| match failure.status.raw() {
            // A pitch past the engine's limit, no SDMA, and a GPU older than gfx9.
            HSA_STATUS_ERROR_INVALID_ARGUMENT
            | HSA_STATUS_ERROR_OUT_OF_RESOURCES
            | HSA_STATUS_ERROR_INVALID_AGENT => failure
                .during(self.operation())
                .with_kind(ErrorKind::Unsupported),
            _ => failure.during(self.operation()),
        })
    }

    fn range(&self) -> Result<hsa_dim3_t, &'static str> {
        // ROCr cuts the box into tiles with a packet each, and waits for ever if those do not fit
        // the engine's ring. These are the smallest tiles that it makes.
        const TILE: [usize; 3] = [1 << 14, 1 << 14, 1 << 11];
        const MAX_TILES: usize = 1 << 14;
        let [width, rows, slices] = self.extent;
        // With a large pitch it copies rows as slices.
        let row_tile = if slices == 1 { TILE[2] } else { TILE[1] };
        let tiles = (width.div_ceil(TILE[0]) + 1)
            .saturating_mul(rows.div_ceil(row_tile))
            .saturating_mul(slices.div_ceil(TILE[2]));
        if tiles > MAX_TILES {
            return Err("it is too large for one command");
        }
        Ok(hsa_dim3_t {
            x: width as u32,
            y: rows as u32,
            z: slices as u32,
        })
    }

    fn operation(&self) -> String {
        let [width, rows, slices] = self.extent;
        format!(
            "copy {width}x{rows}x{slices} bytes from {} to {}",
            self.src_agent, self.dst_agent
        )
    }
}
