//! Copies. What kind of memory an address is decides, not the direction that was named.

use std::ffi::c_int;
use std::{ptr, slice};

use hsa_runtime::Stream;

use crate::memory::{self, Memory};
use crate::status::{Result, Status};
use crate::work;

/// Rows of bytes at one end of a transfer. A plain copy has one row.
pub struct Place {
    address: u64,
    pitch: usize,
    /// From the first byte of the first row to the last of the last.
    span: usize,
    /// Those bytes, or `None` for the host's pageable memory.
    pub memory: Option<Memory>,
}

impl Place {
    /// The shape is a width and a height, neither of which is zero.
    pub fn new(address: u64, pitch: usize, [width, height]: [usize; 2]) -> Result<Self> {
        let span = pitch
            .checked_mul(height - 1)
            .and_then(|rows| rows.checked_add(width))
            .filter(|&span| address != 0 && isize::try_from(span).is_ok())
            .ok_or(Status::INVALID_VALUE)?;
        let part = |(whole, offset): (Memory, usize)| whole.slice(offset..offset + span);
        let memory = memory::find(address).map(part).transpose();
        Ok(Self {
            address,
            pitch,
            span,
            memory: memory.map_err(|_| Status::INVALID_VALUE)?,
        })
    }

    /// The number of the device whose own memory it is.
    pub fn device(&self) -> Option<usize> {
        Some(self.on_device()?.device().index())
    }

    pub fn is_pageable(&self) -> bool {
        self.memory.is_none()
    }

    pub fn on_device(&self) -> Option<&Memory> {
        self.memory.as_ref().filter(|memory| !memory.is_on_host())
    }

    fn row(&self, index: usize) -> *mut u8 {
        (self.address as usize + index * self.pitch) as *mut u8
    }

    fn end(&self) -> u64 {
        self.address + self.span as u64
    }
}

pub struct Transfer {
    pub to: Place,
    pub from: Place,
    pub shape: [usize; 2],
}

impl Transfer {
    /// The number of the device, unless the ends are on two or on none.
    pub fn only_device(&self) -> Option<c_int> {
        let (to, from) = (self.to.device(), self.from.device());
        let is_between_two = to.zip(from).is_some_and(|(to, from)| to != from);
        Some(to.or(from).filter(|_| !is_between_two)? as c_int)
    }

    pub fn stays_on_host(&self) -> bool {
        self.to.on_device().or(self.from.on_device()).is_none()
    }

    /// As in HIP, pageable memory has been read or written by the time that this returns.
    ///
    /// # Safety
    /// A place in pageable memory is live, and may be written if it is the destination.
    pub unsafe fn run(&self, stream: &Stream) -> hsa_runtime::Result<()> {
        let Self { to, from, shape } = self;
        if let (Some(target), Some(source)) = (&to.memory, &from.memory) {
            return self.between(stream, target, source);
        }
        if let Some(target) = to.on_device() {
            // The source is read now, so a host function that is to write it must have run.
            if work::host_functions_pending() {
                stream.synchronize()?;
            }
            // SAFETY: the caller's promise.
            let source = unsafe { slice::from_raw_parts(from.row(0), from.span) };
            match shape {
                [_, 1] => stream.upload_into(source, target)?,
                _ => stream.upload_2d(source, from.pitch, target, to.pitch, *shape)?,
            }
        } else if let Some(source) = from.on_device() {
            // SAFETY: the caller's promise.
            let target = unsafe { slice::from_raw_parts_mut(to.row(0), to.span) };
            match shape {
                [_, 1] => stream.download_into(source, target)?,
                _ => stream.download_2d(source, from.pitch, target, to.pitch, *shape)?,
            }
        } else {
            stream.synchronize()?;
            for row in 0..shape[1] {
                // SAFETY: the caller's promise for one end. The other is pageable too, or pinned
                // memory that holds these rows.
                unsafe { ptr::copy(from.row(row), to.row(row), shape[0]) };
            }
        }
        Ok(())
    }

    fn between(
        &self,
        stream: &Stream,
        target: &Memory,
        source: &Memory,
    ) -> hsa_runtime::Result<()> {
        let Self { to, from, shape } = self;
        if to.address < from.end() && from.address < to.end() {
            // The rows interleave or overlap, so they go through a spare buffer.
            let [width, height] = *shape;
            let mut spare = stream.alloc(width * height)?;
            stream.copy_2d(source, from.pitch, &mut spare, width, *shape)?;
            stream.copy_2d(&spare, width, target, to.pitch, *shape)?;
        } else if shape[1] == 1 {
            stream.copy(source, target)?;
        } else {
            stream.copy_2d(source, from.pitch, target, to.pitch, *shape)?;
        }
        Ok(())
    }
}
