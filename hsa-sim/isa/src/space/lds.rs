//! The local data share of one workgroup. Out of range it reads zero and writes nothing.

use super::{Addresses, Faulting, Space};
use crate::observer::Watch;
use crate::row::{Row, lanes};
use crate::{AccessKind, FaultKind, LANES, LdsAccess};

/// The hardware allocates LDS in these units.
const GRANULE: u32 = 512;
/// As a float of any width this is a NaN, so reading LDS before writing it shows.
const POISON: u8 = 0xff;

#[derive(Clone, Default)]
pub(crate) struct Lds(Vec<u8>);

/// LDS as an instruction reaches it, past the observer.
pub(crate) struct Local<'a> {
    lds: &'a mut Lds,
    watch: Watch<'a>,
}

impl Lds {
    pub fn reset(&mut self, size: u32) {
        self.0.clear();
        self.0
            .resize(size.next_multiple_of(GRANULE) as usize, POISON);
    }

    pub fn contents_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn bytes<const N: usize>(&mut self, address: u64) -> Option<&mut [u8; N]> {
        let start = address as u32 as usize;
        self.0.get_mut(start..start + N)?.first_chunk_mut()
    }

    fn load_sized<const N: usize>(&self, at: &Addresses, mask: u64, rows: &mut [Row]) {
        let (rows, all) = (&mut rows[..N.div_ceil(4)], &self.0[..]);
        let load = |lane: usize| {
            let start = at[lane] as u32 as usize;
            let bytes = all.get(start..start + N).unwrap_or(&[0; N]);
            for (row, bytes) in rows.iter_mut().zip(bytes.chunks(4)) {
                let mut word = [0; 4];
                word[..bytes.len()].copy_from_slice(bytes);
                row[lane] = u32::from_le_bytes(word);
            }
        };
        if mask == u64::MAX {
            (0..LANES).for_each(load);
        } else {
            lanes(mask).for_each(load);
        }
    }

    fn store_sized<const N: usize>(&mut self, at: &Addresses, mask: u64, rows: &[Row]) {
        let rows = &rows[..N.div_ceil(4)];
        for lane in lanes(mask) {
            let mut words = [0u32; 4];
            for (word, row) in words.iter_mut().zip(rows) {
                *word = row[lane];
            }
            if let Some(bytes) = self.bytes::<N>(at[lane]) {
                bytes.copy_from_slice(&bytemuck::bytes_of(&words)[..N]);
            }
        }
    }
}

impl<'a> Local<'a> {
    pub fn new(lds: &'a mut Lds, watch: Watch<'a>) -> Self {
        Self { lds, watch }
    }

    /// Flat instructions fault where `ds_` instructions carry on.
    pub fn check(&self, at: &Addresses, mask: u64, size: usize) -> Faulting {
        let len = self.lds.0.len();
        match lanes(mask).find(|&lane| at[lane] + size as u64 > len as u64) {
            Some(lane) => Err(FaultKind::LdsOverflow {
                offset: at[lane],
                size: len as u32,
            }),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn show(
        &mut self,
        kind: AccessKind,
        addresses: &Addresses,
        lanes: u64,
        size: usize,
        data: &[Row],
    ) -> Faulting {
        let Some(observer) = &mut self.watch.0 else {
            return Ok(());
        };
        Ok(observer.lds(&LdsAccess {
            addresses,
            lanes,
            size,
            kind,
            contents: &self.lds.0,
            data,
        })?)
    }
}

impl Space for Local<'_> {
    fn load(&mut self, at: &Addresses, mask: u64, size: usize, rows: &mut [Row]) -> Faulting {
        self.show(AccessKind::Read, at, mask, size, &[])?;
        match size {
            1 => self.lds.load_sized::<1>(at, mask, rows),
            2 => self.lds.load_sized::<2>(at, mask, rows),
            4 => self.lds.load_sized::<4>(at, mask, rows),
            8 => self.lds.load_sized::<8>(at, mask, rows),
            12 => self.lds.load_sized::<12>(at, mask, rows),
            _ => self.lds.load_sized::<16>(at, mask, rows),
        }
        Ok(())
    }

    fn store(&mut self, at: &Addresses, mask: u64, size: usize, rows: &[Row]) -> Faulting {
        self.show(AccessKind::Write, at, mask, size, rows)?;
        match size {
            1 => self.lds.store_sized::<1>(at, mask, rows),
            2 => self.lds.store_sized::<2>(at, mask, rows),
            4 => self.lds.store_sized::<4>(at, mask, rows),
            8 => self.lds.store_sized::<8>(at, mask, rows),
            12 => self.lds.store_sized::<12>(at, mask, rows),
            _ => self.lds.store_sized::<16>(at, mask, rows),
        }
        Ok(())
    }

    fn announce_updates(
        &mut self,
        at: &Addresses,
        mask: u64,
        size: usize,
        operands: &[Row],
    ) -> Faulting {
        self.show(AccessKind::Atomic, at, mask, size, operands)
    }

    fn update(
        &mut self,
        address: u64,
        _lane: usize,
        size: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> Faulting<u64> {
        let start = address as u32 as usize;
        if !start.is_multiple_of(size) {
            return Err(FaultKind::MisalignedAtomic(start as u64));
        }
        let mut old = [0; 8];
        if let Some(bytes) = self.lds.0.get_mut(start..start + size) {
            old[..size].copy_from_slice(bytes);
            bytes.copy_from_slice(&change(u64::from_le_bytes(old)).to_le_bytes()[..size]);
        }
        Ok(u64::from_le_bytes(old))
    }
}
