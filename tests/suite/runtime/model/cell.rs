//! A buffer beside what the model says that it holds.

use std::ops::Range;

use fastrand::Rng;
use hsa_runtime::{Buffer, GrowingBuffer, HostBuffer, Result, Slice, SliceMut, Stream};

use super::World;

pub const SMALL_LEN: usize = 96;

/// Where a cell starts in a growing buffer.
const GROWING_START: usize = (1 << 19) - SMALL_LEN / 2;

pub enum Memory {
    Device(Buffer<u32>),
    Host(HostBuffer<u32>),
    Managed(HostBuffer<u32>),
    /// The cell's elements are its last, and the first of those lie before a seam between mappings.
    Growing(GrowingBuffer<u32>),
}

pub struct Cell {
    pub memory: Memory,
    /// The elements once all work accepted so far has run.
    pub values: Vec<u32>,
    /// For each element, 1 if doomed work wrote it last. Bytes are quick to search.
    doomed: Vec<u8>,
}

impl Memory {
    pub fn part(&self, range: &Range<usize>) -> Slice<'_, u32> {
        match self {
            Self::Device(buffer) => buffer.slice(range.clone()).unwrap(),
            Self::Host(buffer) | Self::Managed(buffer) => buffer.slice(range.clone()).unwrap(),
            Self::Growing(buffer) => buffer.slice(in_growing(range)).unwrap(),
        }
    }

    pub fn part_mut(&mut self, range: &Range<usize>) -> SliceMut<'_, u32> {
        match self {
            Self::Device(buffer) => buffer.slice_mut(range.clone()).unwrap(),
            Self::Host(buffer) | Self::Managed(buffer) => buffer.slice_mut(range.clone()).unwrap(),
            Self::Growing(buffer) => buffer.slice_mut(in_growing(range)).unwrap(),
        }
    }
}

fn in_growing(range: &Range<usize>) -> Range<usize> {
    GROWING_START + range.start..GROWING_START + range.end
}

impl Cell {
    /// Its values are unknown until all of it has been written.
    pub fn new(rng: &mut Rng, stream: &Stream, len: usize) -> Self {
        let memory = match rng.u8(..12) {
            0 | 1 => Memory::Host(stream.device().pinned(len).unwrap()),
            2 => Memory::Host(stream.device().fine_grained(len).unwrap()),
            3 => Memory::Managed(stream.device().managed(len).unwrap()),
            4 if !hsa_tests::rocr_before(6, 1) => {
                let mut buffer = stream.device().growing_buffer(GROWING_START + len).unwrap();
                buffer.resize(GROWING_START + len).unwrap();
                Memory::Growing(buffer)
            }
            5 => {
                let buffer = stream.alloc(len).unwrap();
                buffer.export().unwrap();
                Memory::Device(buffer)
            }
            _ => Memory::Device(stream.alloc(len).unwrap()),
        };
        Self {
            memory,
            values: vec![0; len],
            doomed: vec![0; len],
        }
    }

    pub fn is_doomed(&self, range: &Range<usize>) -> bool {
        self.doomed[range.clone()].contains(&1)
    }

    pub fn set_doomed(&mut self, range: &Range<usize>, doomed: bool) {
        self.doomed[range.clone()].fill(doomed.into());
    }

    pub fn upload(&mut self, rng: &mut Rng, stream: &Stream, range: Range<usize>) -> Result<()> {
        // A period that divides no size, so that a misplaced chunk shows.
        let period = Vec::from_iter((0..range.len().min(1009)).map(|_| rng.u32(..)));
        let values = &period.repeat(range.len().div_ceil(period.len()))[..range.len()];
        stream.upload_into(values, self.memory.part_mut(&range))?;
        self.values[range].copy_from_slice(values);
        Ok(())
    }

    /// Reads a host buffer whole, and sometimes writes it, which mends it.
    pub fn check_on_host(&mut self, world: &World, rng: &mut Rng) {
        let all = 0..self.values.len();
        let doomed = self.is_doomed(&all);
        let (Memory::Host(buffer) | Memory::Managed(buffer)) = &mut self.memory else {
            return;
        };
        if let Some(elements) = world.judge(buffer.read(), doomed) {
            assert!(*elements == self.values, "wrong values on the host");
        }
        if rng.bool() {
            self.values[0] = rng.u32(..);
            buffer.write().unwrap().copy_from_slice(&self.values);
            self.set_doomed(&all, false);
        }
    }

    /// Checks every run of readable or unreadable elements, once all work has stopped.
    pub fn check_all(&self, world: &World, stream: &Stream) {
        let mut start = 0;
        while let Some(&doomed) = self.doomed.get(start) {
            let rest = &self.doomed[start..];
            let len = rest.iter().position(|&next| next != doomed);
            let range = start..start + len.unwrap_or(rest.len());
            let outcome = stream.download(self.memory.part(&range));
            if let Some(values) = world.judge(outcome, doomed == 1) {
                assert!(values == self.values[range.clone()], "wrong {range:?}");
            }
            start = range.end;
        }
    }
}
