//! Sections and segments.

use std::ffi::CStr;
use std::ops::Range;

use object::elf::{self, ProgramHeader64, SectionHeader64};
use object::{LittleEndian as LE, Pod, ReadRef};

use crate::error::require;
use crate::{Error, Result, limits};

pub(super) struct Section<'a> {
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub size: u64,
    pub link: usize,
    pub info: usize,
    /// Empty for a section that takes no room in the file.
    pub bytes: &'a [u8],
    header: &'a SectionHeader64<LE>,
}

impl<'a> Section<'a> {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    /// libelf gives ROCr a null pointer for a table that is not a whole number of entries.
    pub fn entries<T: Pod>(&self) -> Result<&'a [T]> {
        object::slice_from_all_bytes(self.bytes)
            .map_err(|()| Error::damaged("a table ends in the middle of an entry"))
    }
}

/// A string table that ends with a NUL, so that any offset inside it starts a string.
#[derive(Clone, Copy)]
pub(super) struct Strings<'a>(&'a [u8]);

impl<'a> Strings<'a> {
    /// The table from `offset` on. ROCr makes a `std::string` of null for an offset outside it.
    pub fn tail(self, offset: u32) -> Result<&'a [u8]> {
        require!(
            (offset as usize) < self.0.len(),
            "a name lies outside its string table"
        );
        Ok(&self.0[offset as usize..])
    }

    pub fn get(self, offset: u32) -> Result<&'a [u8]> {
        Ok(CStr::from_bytes_until_nul(self.tail(offset)?).map_or(&[], CStr::to_bytes))
    }
}

pub(super) struct Segment<'a> {
    pub address: u64,
    pub size: u64,
    pub executable: bool,
    /// Where `bytes` start in the file.
    offset: usize,
    pub bytes: &'a [u8],
}

/// The tables of a file, each of which lies inside it.
pub(super) struct Layout<'a> {
    pub sections: Vec<Section<'a>>,
    /// The loadable segments, in rising order of address.
    pub segments: Vec<Segment<'a>>,
    pub loaded_size: u64,
    /// The addresses of constants that hold pointers, which only the loader writes.
    pub relocated_constants: Range<u64>,
    pub file: &'a [u8],
}

impl<'a> Layout<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self> {
        let header = file_header(file)?;
        let (section_count, segment_count) = (header.e_shnum.get(LE), header.e_phnum.get(LE));
        if section_count == 0 {
            return Err(Error::unsupported(
                "the code object has no section table, which ROCr needs; do not strip it",
            ));
        }
        require!(
            usize::from(header.e_shentsize.get(LE)) == size_of::<SectionHeader64<LE>>()
                && (segment_count == 0
                    || usize::from(header.e_phentsize.get(LE)) == size_of::<ProgramHeader64<LE>>())
                && section_count < elf::SHN_LORESERVE
                && segment_count < elf::PN_XNUM,
            "its ELF header misdescribes the section or segment table"
        );
        let read_sections = |file: &'a [u8]| {
            let table = file
                .read_slice_at::<SectionHeader64<LE>>(header.e_shoff.get(LE), section_count.into());
            table.map_err(|()| Error::cut_short("the section table"))
        };
        let extent = extent_seen_by_rocr(header.e_shoff.get(LE), read_sections(file)?);
        let file = file
            .read_bytes_at(0, extent)
            .map_err(|()| Error::cut_short("the last section"))?;

        let sections = read_sections(file)?
            .iter()
            .map(|header| section(file, header))
            .collect::<Result<Vec<_>>>()?;
        // Tables that share bytes could make a small file take any time to read.
        let occupied: usize = sections.iter().map(|section| section.bytes.len()).sum();
        require!(occupied <= file.len(), "its sections overlap");

        let programs = file
            .read_slice_at(header.e_phoff.get(LE), segment_count.into())
            .map_err(|()| Error::cut_short("the segment table"))?;
        let segments = segments(file, programs)?;
        let loaded_size = segments.last().map_or(0, |last| last.address + last.size);
        let relro = programs
            .iter()
            .find(|header| header.p_type.get(LE) == elf::PT_GNU_RELRO);
        let relocated_constants = relro.map_or(0..0, |header| {
            let start = header.p_vaddr.get(LE);
            start..start.saturating_add(header.p_memsz.get(LE))
        });
        Ok(Self {
            relocated_constants,
            sections,
            segments,
            loaded_size,
            file,
        })
    }

    pub fn section(&self, index: usize) -> Result<&Section<'a>> {
        let section = self.sections.get(index).filter(|_| index > 0);
        section.ok_or_else(|| {
            Error::damaged(format_args!(
                "it refers to section {index}, which does not exist"
            ))
        })
    }

    pub fn sections_of(&self, kind: u32) -> impl Iterator<Item = &Section<'a>> {
        self.sections
            .iter()
            .filter(move |section| section.kind == kind)
    }

    pub fn strings(&self, index: usize) -> Result<Strings<'a>> {
        let section = self.section(index)?;
        require!(
            section.kind == elf::SHT_STRTAB && section.bytes.last() == Some(&0),
            "section {index} is not the string table that it is used as"
        );
        Ok(Strings(section.bytes))
    }

    /// The segment that holds all `size` bytes at `address`.
    pub fn segment_at(&self, address: u64, size: u64) -> Option<&Segment<'a>> {
        let after = self
            .segments
            .partition_point(|segment| segment.address <= address);
        let segment = self.segments.get(after.checked_sub(1)?)?;
        ((address - segment.address).checked_add(size)? <= segment.size).then_some(segment)
    }

    /// Where the `size` bytes at `address` lie in the file, if they do.
    pub fn range_in_file(&self, address: u64, size: u64) -> Option<Range<usize>> {
        let segment = self.segment_at(address, size)?;
        let start = (address - segment.address) as usize;
        let end = start + size as usize;
        (end <= segment.bytes.len()).then(|| segment.offset + start..segment.offset + end)
    }

    /// Checks what ROCr assumes of the tables beyond their bounds.
    pub fn check_loadable(&self) -> Result<()> {
        // ROCr allocates up to the last segment's end, and subtracts the first one's address twice
        // when it relocates.
        require!(self.loaded_size > 0, "it has nothing to load");
        require!(
            self.segments[0].address == 0,
            "its first segment is not at address 0"
        );
        require!(
            object::bytes_of(self.sections[0].header)
                .iter()
                .all(|&byte| byte == 0),
            "its first section is not the null section"
        );

        let names = self.strings(file_header(self.file)?.e_shstrndx.get(LE).into())?;
        for (index, section) in self.sections.iter().enumerate().skip(1) {
            // ROCr keeps a null pointer for such a section, and then calls it.
            require!(section.kind != elf::SHT_NULL, "section {index} has no type");
            let alignment = section.header.sh_addralign.get(LE);
            require!(
                alignment == 0 || alignment.is_power_of_two() && alignment < u32::MAX.into(),
                "section {index} has an alignment of {alignment}"
            );
            // ROCr 5 finds these by name and casts them unchecked. Later ones go by type.
            let name = names.tail(section.header.sh_name.get(LE))?;
            for (known, kind) in [
                (".symtab\0", elf::SHT_SYMTAB),
                (".strtab\0", elf::SHT_STRTAB),
                (".note\0", elf::SHT_NOTE),
            ] {
                require!(
                    section.kind == kind || !name.starts_with(known.as_bytes()),
                    "section {index} has the wrong type for its name"
                );
            }
            require!(
                section.kind != elf::SHT_SYMTAB || name.starts_with(b".symtab\0"),
                "its symbol table is misnamed"
            );
            require!(
                !section.has(elf::SHF_COMPRESSED)
                    || section.kind == elf::SHT_PROGBITS && !section.has(elf::SHF_ALLOC),
                "section {index} is compressed"
            );
        }
        Ok(())
    }
}

/// ROCr takes the file to end with whatever starts last, be it a section or the section table.
fn extent_seen_by_rocr(table_offset: u64, table: &[SectionHeader64<LE>]) -> u64 {
    let mut last = (table_offset, size_of_val(table) as u64);
    for section in table {
        let offset = section.sh_offset.get(LE);
        if offset > last.0 {
            last = (offset, size_in_file(section));
        }
    }
    last.0.saturating_add(last.1)
}

pub(super) fn file_header(bytes: &[u8]) -> Result<&elf::FileHeader64<LE>> {
    let (header, _) = object::from_bytes(bytes).map_err(|()| Error::cut_short("the ELF header"))?;
    Ok(header)
}

fn size_in_file(header: &SectionHeader64<LE>) -> u64 {
    match header.sh_type.get(LE) {
        elf::SHT_NOBITS => 0,
        _ => header.sh_size.get(LE),
    }
}

fn section<'a>(file: &'a [u8], header: &'a SectionHeader64<LE>) -> Result<Section<'a>> {
    let bytes = file.read_bytes_at(header.sh_offset.get(LE), size_in_file(header));
    Ok(Section {
        kind: header.sh_type.get(LE),
        flags: header.sh_flags.get(LE),
        address: header.sh_addr.get(LE),
        size: header.sh_size.get(LE),
        link: header.sh_link.get(LE) as usize,
        info: header.sh_info.get(LE) as usize,
        bytes: bytes.map_err(|()| Error::cut_short("a section"))?,
        header,
    })
}

/// ROCr copies each segment unchecked into one block, sized by the last of them.
fn segments<'a>(file: &'a [u8], table: &[ProgramHeader64<LE>]) -> Result<Vec<Segment<'a>>> {
    let mut segments = Vec::new();
    let mut end = 0;
    for header in table
        .iter()
        .filter(|header| header.p_type.get(LE) == elf::PT_LOAD)
    {
        let (address, size) = (header.p_vaddr.get(LE), header.p_memsz.get(LE));
        let bytes = file.read_bytes_at(header.p_offset.get(LE), header.p_filesz.get(LE));
        let bytes = bytes.map_err(|()| Error::cut_short("a segment"))?;
        require!(
            bytes.len() as u64 <= size,
            "a segment is larger in the file than in memory"
        );
        require!(address >= end, "its segments overlap or are out of order");
        end = address.saturating_add(size);
        limits::enforce(
            "the loaded size of a code object",
            end,
            limits::LOADED_BYTES,
        )?;
        let executable = header.p_flags.get(LE) & elf::PF_X != 0;
        segments.push(Segment {
            address,
            size,
            executable,
            offset: header.p_offset.get(LE) as usize,
            bytes,
        });
    }
    Ok(segments)
}
