//! Dynamic relocations, which ROCr applies with no check of index or address.

use std::collections::BTreeMap;

use object::LittleEndian as LE;
use object::elf::{self, Rela64};

use super::layout::Layout;
use super::symbols::{self, Table};
use crate::error::require;
use crate::{Error, Result};

const ABS32_LO: u32 = 1;
const ABS32_HI: u32 = 2;
const ABS64: u32 = 3;
const ABS32: u32 = 6;
const RELATIVE64: u32 = 13;

/// Returns the pointers that loading fills in: for the address of each, the address that it holds.
pub(super) fn check(layout: &Layout) -> Result<BTreeMap<u64, u64>> {
    let mut pointers = BTreeMap::new();
    let mut ignored = layout
        .sections_of(elf::SHT_REL)
        .chain(layout.sections_of(elf::SHT_RELR));
    if ignored.any(|section| section.has(elf::SHF_ALLOC)) {
        return Err(Error::unsupported(
            "the code object has REL or packed relocations, which ROCr would not apply; link it with `-z rela` and no packing",
        ));
    }
    for section in layout.sections_of(elf::SHT_RELA) {
        let relocations = section.entries::<Rela64<LE>>()?;
        let table = Table::read(layout, layout.section(section.link)?)?;
        // Those that name a section were applied by the linker, and kept by --emit-relocs.
        if section.info != 0 {
            layout.section(section.info)?;
            continue;
        }
        for relocation in relocations {
            if let Some(target) = check_one(layout, &table, relocation)? {
                pointers.insert(relocation.r_offset.get(LE), target);
            }
        }
    }
    Ok(pointers)
}

/// Returns the address that the relocation stores, if it stores a whole one.
fn check_one(layout: &Layout, table: &Table, relocation: &Rela64<LE>) -> Result<Option<u64>> {
    let kind = relocation.r_type(LE, false);
    let width = match kind {
        ABS32_LO | ABS32_HI | ABS32 => 4,
        ABS64 | RELATIVE64 => 8,
        _ => {
            return Err(Error::unsupported(format!(
                "the code object has a relocation of type {kind}, which ROCr cannot apply; link it with `ld.lld -shared`"
            )));
        }
    };
    require!(
        layout
            .segment_at(relocation.r_offset.get(LE), width)
            .is_some(),
        "a relocation writes outside what is loaded"
    );

    let symbol = table.symbols.get(relocation.r_sym(LE, false) as usize);
    let symbol =
        symbol.ok_or_else(|| Error::damaged("a relocation names a symbol that does not exist"))?;
    let has_address = matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_FUNC);
    require!(
        symbol.st_type() == elf::STT_NOTYPE
            || has_address && symbol.st_value.get(LE) < layout.loaded_size,
        "a relocation names a symbol outside what is loaded"
    );
    // ROCr would take some of these for address 0 of the image, and load without a word.
    if kind != RELATIVE64 && (!has_address || symbol.st_shndx.get(LE) == elf::SHN_UNDEF) {
        return Err(symbols::undefined(table.names.get(symbol.st_name.get(LE))?));
    }
    let addend = relocation.r_addend.get(LE) as u64;
    Ok(match kind {
        RELATIVE64 => Some(addend),
        ABS64 => Some(symbol.st_value.get(LE).wrapping_add(addend)),
        _ => None,
    })
}
