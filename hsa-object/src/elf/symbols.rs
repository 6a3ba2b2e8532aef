//! Symbol tables.

use std::collections::{BTreeMap, HashSet};
use std::sync::OnceLock;

use object::elf::{self, Sym64};
use object::{LittleEndian as LE, ReadRef};

use super::descriptor;
use super::layout::{Layout, Section, Strings};
use crate::error::require;
use crate::{Error, Result, Variable};

/// Code object v2's kind of kernel, which ROCr patches in place whatever the version.
const STT_AMDGPU_HSA_KERNEL: u8 = 10;

pub(super) struct Table<'a> {
    pub symbols: &'a [Sym64<LE>],
    pub names: Strings<'a>,
}

impl<'a> Table<'a> {
    pub fn read(layout: &Layout<'a>, section: &Section<'a>) -> Result<Self> {
        require!(
            matches!(section.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM),
            "a section is not the symbol table that it is used as"
        );
        Ok(Self {
            symbols: section.entries()?,
            names: layout.strings(section.link)?,
        })
    }
}

/// The symbols that ROCr defines on loading.
#[derive(Default)]
pub(super) struct Exports<'a> {
    /// The address and bytes of each kernel descriptor, by symbol.
    pub descriptors: BTreeMap<String, (u64, &'a [u8])>,
    pub variables: Vec<Variable>,
    /// The size of each function, by its address.
    pub functions: BTreeMap<u64, u64>,
}

pub(super) fn exports<'a>(layout: &Layout<'a>) -> Result<Exports<'a>> {
    let only = |kind| {
        let mut tables = layout.sections_of(kind);
        let first = tables.next();
        require!(
            tables.next().is_none(),
            "it has two symbol tables of one kind"
        );
        Ok(first)
    };
    // ROCr reads this table instead under LOADER_USE_DYNSYM.
    if let Some(dynamic) = only(elf::SHT_DYNSYM)? {
        exports_of(layout, Table::read(layout, dynamic)?)?;
    }
    let full = only(elf::SHT_SYMTAB)?.ok_or_else(|| {
        Error::unsupported(
            "the code object is stripped of its symbol table, where ROCr looks for kernels; link it without -s, or strip only debug information",
        )
    })?;
    exports_of(layout, Table::read(layout, full)?)
}

fn exports_of<'a>(layout: &Layout<'a>, table: Table<'a>) -> Result<Exports<'a>> {
    let mut exports = Exports::default();
    let mut seen = HashSet::new();
    // Names may share their tails, but not so much that copying them dwarfs the file.
    let mut name_budget = 4 * layout.file.len();
    for symbol in table.symbols {
        table.names.tail(symbol.st_name.get(LE))?;
        require!(
            symbol.st_type() != STT_AMDGPU_HSA_KERNEL,
            "it has a kernel symbol of code object v2"
        );
        if symbol.st_type() == elf::STT_FUNC {
            let (address, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            exports.functions.insert(address, size);
        }
        if symbol.st_bind() == elf::STB_LOCAL
            || !matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_COMMON)
        {
            continue;
        }
        let raw_name = table.names.get(symbol.st_name.get(LE))?;
        require!(!raw_name.is_empty(), "it exports a symbol without a name");
        require!(raw_name.len() <= name_budget, "its symbols' names overlap");
        name_budget -= raw_name.len();
        let name = String::from_utf8_lossy(raw_name).into_owned();
        require!(seen.insert(raw_name), "it defines {name} twice");

        // ROCr follows the section index of every such symbol, even an undefined or absolute one.
        let index = symbol.st_shndx.get(LE);
        if index == elf::SHN_UNDEF || symbol.st_type() == elf::STT_COMMON {
            return Err(undefined(raw_name));
        }
        let section = layout.section(index.into())?;
        let address = symbol.st_value.get(LE);
        let is_descriptor = name.ends_with(".kd");
        let size = if is_descriptor {
            descriptor::SIZE
        } else {
            symbol.st_size.get(LE)
        };
        let offset = address.wrapping_sub(section.address);
        require!(
            section.has(elf::SHF_ALLOC)
                && address >= section.address
                && offset.saturating_add(size) <= section.size
                && address < layout.loaded_size
                && layout.segment_at(address, size).is_some(),
            "symbol {name} lies outside its section or outside what is loaded"
        );

        if is_descriptor {
            // ROCr reads the descriptor from its section, and the GPU from its segment.
            let in_section = section
                .bytes
                .read_bytes_at(offset, size)
                .ok()
                .filter(|_| section.kind == elf::SHT_PROGBITS);
            let in_segment = layout.segment_at(address, size).and_then(|segment| {
                segment
                    .bytes
                    .read_bytes_at(address - segment.address, size)
                    .ok()
            });
            let bytes = in_section.filter(|_| in_section == in_segment);
            let bytes = bytes.ok_or_else(|| {
                Error::damaged(format_args!("descriptor {name} is not in the file"))
            })?;
            exports.descriptors.insert(name, (address, bytes));
        } else {
            let in_writable_section = section.has(elf::SHF_WRITE);
            exports.variables.push(Variable {
                name,
                demangled: OnceLock::new(),
                size: size as usize,
                writable: in_writable_section && !layout.relocated_constants.contains(&address),
                address,
                constant: layout
                    .range_in_file(address, size)
                    .filter(|_| !in_writable_section),
                points_to: None,
            });
        }
    }
    Ok(exports)
}

pub(super) fn undefined(name: &[u8]) -> Error {
    Error::unsupported(format!(
        "the code object uses the undefined symbol {}; link it with the file or device library that defines it",
        String::from_utf8_lossy(name)
    ))
}
