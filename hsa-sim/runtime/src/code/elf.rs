//! The loader: lays an ELF code object out in memory, and relocates it.

use hsa_sim_gpu::Chip;
use hsa_sys::*;
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};

use crate::environment::{Environment, Release};

type Header = elf::FileHeader64<LE>;

const OSABI_HSA: u8 = 64;
const GFX90A: u32 = 0x3f;
const GFX942: u32 = 0x4c;
/// `gfx9-4-generic`, which runs on gfx942.
const GFX9_4_GENERIC: u32 = 0x5f;
/// The processor numbers that ROCr has names for.
const PROCESSORS: std::ops::RangeInclusive<u32> = 0x20..=0x59;
const DESCRIPTOR_BYTES: usize = 64;

const R_ABS32_LO: u32 = 1;
const R_ABS32_HI: u32 = 2;
const R_ABS64: u32 = 3;
const R_ABS32: u32 = 6;
const R_RELATIVE64: u32 = 13;

pub enum LoadError {
    /// ROCr refuses it with this status.
    Refused(hsa_status_t),
    /// ROCr trusts it, and reads or writes out of bounds.
    Malformed(String),
}

impl From<object::Error> for LoadError {
    fn from(error: object::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

fn malformed(what: &str) -> LoadError {
    LoadError::Malformed(what.into())
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// For a kernel, the first words of its descriptor: its group, private and kernarg sizes.
    pub kernel: Option<[u32; 3]>,
}

pub struct Object<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    segments: Vec<&'a elf::ProgramHeader64<LE>>,
    /// The bytes that it takes in memory.
    pub span: u64,
}

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8], environment: &Environment) -> Result<Self, LoadError> {
        if !bytes.starts_with(&elf::ELFMAG) {
            return Err(malformed("it is not an ELF file"));
        }
        let header = Header::parse(bytes)?;
        for section in header.sections(LE, bytes)?.iter() {
            section.data(LE, bytes)?;
        }
        check_target(header, environment).map_err(LoadError::Refused)?;
        let all = header.program_headers(LE, bytes)?.iter();
        let segments: Vec<_> = all.filter(|it| it.p_type(LE) == elf::PT_LOAD).collect();
        let mut span = 0;
        for segment in &segments {
            let (start, len) = (segment.p_vaddr(LE), segment.p_memsz(LE));
            if start < span || segment.p_filesz(LE) > len || segment.data(LE, bytes).is_err() {
                return Err(malformed("a segment is out of order or out of bounds"));
            }
            span = (start.checked_add(len)).ok_or_else(|| malformed("a segment has no end"))?;
        }
        if span == 0 {
            return Err(LoadError::Refused(HSA_STATUS_ERROR_INVALID_CODE_OBJECT));
        }
        Ok(Self {
            bytes,
            header,
            segments,
            span,
        })
    }

    /// Fills `image`, which a GPU will see at `base`, and returns the symbols that it defines.
    /// `defined` finds the addresses of symbols that were loaded before.
    pub fn load(
        &self,
        image: &mut [u8],
        base: u64,
        defined: impl Fn(&[u8]) -> Option<u64>,
    ) -> Result<Vec<(Vec<u8>, Symbol)>, LoadError> {
        for segment in &self.segments {
            let data = segment.data(LE, self.bytes).unwrap_or_default();
            image[segment.p_vaddr(LE) as usize..][..data.len()].copy_from_slice(data);
        }
        let symbols = self.symbols(image, base, &defined)?;
        self.relocate(image, base, &defined)?;
        Ok(symbols)
    }

    /// Where `len` bytes at a virtual address lie in the image.
    fn place(&self, address: u64, len: usize) -> Result<std::ops::Range<usize>, LoadError> {
        let holds = |segment: &&elf::ProgramHeader64<LE>| {
            let offset = address.wrapping_sub(segment.p_vaddr(LE));
            offset.saturating_add(len as u64) <= segment.p_memsz(LE)
        };
        match self.segments.iter().any(holds) {
            true => Ok(address as usize..address as usize + len),
            false => Err(malformed("a symbol or relocation lies in no segment")),
        }
    }

    fn symbols(
        &self,
        image: &[u8],
        base: u64,
        defined: impl Fn(&[u8]) -> Option<u64>,
    ) -> Result<Vec<(Vec<u8>, Symbol)>, LoadError> {
        let sections = self.header.sections(LE, self.bytes)?;
        let mut table = sections.symbols(LE, self.bytes, elf::SHT_SYMTAB)?;
        if table.is_empty() {
            table = sections.symbols(LE, self.bytes, elf::SHT_DYNSYM)?;
        }
        let mut symbols = Vec::new();
        let variables = table.iter().filter(|it| {
            it.st_bind() != elf::STB_LOCAL
                && matches!(it.st_type(), elf::STT_OBJECT | elf::STT_COMMON)
        });
        for symbol in variables {
            let name = table.symbol_name(LE, symbol)?;
            match (symbol.is_undefined(LE), defined(name)) {
                (true, Some(_)) => continue,
                (true, None) => {
                    return Err(LoadError::Refused(HSA_STATUS_ERROR_VARIABLE_UNDEFINED));
                }
                (false, Some(_)) => {
                    return Err(LoadError::Refused(
                        HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED,
                    ));
                }
                (false, None) => {}
            }
            let is_kernel = name.ends_with(b".kd");
            let len = if is_kernel { DESCRIPTOR_BYTES } else { 0 };
            let bytes = &image[self.place(symbol.st_value(LE), len)?];
            let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| bytes[at + byte]));
            let symbol = Symbol {
                address: base + symbol.st_value(LE),
                size: symbol.st_size(LE),
                kernel: is_kernel.then(|| [0, 4, 8].map(word)),
            };
            symbols.push((name.to_vec(), symbol));
        }
        Ok(symbols)
    }

    fn relocate(
        &self,
        image: &mut [u8],
        base: u64,
        defined: impl Fn(&[u8]) -> Option<u64>,
    ) -> Result<(), LoadError> {
        let refused = |status| Err(LoadError::Refused(status));
        let sections = self.header.sections(LE, self.bytes)?;
        // One with a target section is left over from linking, and has been applied.
        for section in sections.iter().filter(|it| it.sh_info(LE) == 0) {
            let Some((relocations, link)) = section.rela(LE, self.bytes)? else {
                continue;
            };
            let table = sections.symbol_table_by_index(LE, self.bytes, link)?;
            for relocation in relocations {
                let index = SymbolIndex(relocation.r_sym(LE, false) as usize);
                let addend = relocation.r_addend(LE) as u64;
                let kind = relocation.r_type(LE, false);
                let target = if kind == R_RELATIVE64 {
                    base
                } else if index.0 == 0 {
                    0
                } else {
                    let symbol = table.symbol(index)?;
                    match symbol.st_type() {
                        elf::STT_NOTYPE => defined(table.symbol_name(LE, symbol)?).unwrap_or(0),
                        elf::STT_OBJECT | elf::STT_FUNC => {
                            base + self.place(symbol.st_value(LE), 0)?.start as u64
                        }
                        _ => return refused(HSA_STATUS_ERROR_INVALID_CODE_OBJECT),
                    }
                };
                let value = target.wrapping_add(addend).to_le_bytes();
                let bytes = match kind {
                    R_ABS64 | R_RELATIVE64 => &value[..],
                    R_ABS32 | R_ABS32_LO => &value[..4],
                    R_ABS32_HI => &value[4..],
                    _ => return refused(HSA_STATUS_ERROR_INVALID_CODE_OBJECT),
                };
                if value == [0; 8] {
                    return refused(HSA_STATUS_ERROR_VARIABLE_UNDEFINED);
                }
                image[self.place(relocation.r_offset(LE), bytes.len())?].copy_from_slice(bytes);
            }
        }
        Ok(())
    }
}

fn check_target(header: &Header, environment: &Environment) -> Result<(), hsa_status_t> {
    // The ABI versions 2, 3 and 4 are the code object versions 4, 5 and 6.
    let newest = if environment.release >= Release::V6_3 {
        4
    } else {
        3
    };
    if header.e_machine(LE) != elf::EM_AMDGPU
        || header.e_ident.os_abi != OSABI_HSA
        || !(2..=newest).contains(&header.e_ident.abi_version)
    {
        return Err(HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
    }
    let flags = header.e_flags(LE);
    // A feature is 0 if unsupported, 1 for any, 2 for off and 3 for on.
    let allows = |shift: u32, on: bool| flags >> shift & 3 != 3 - u32::from(on);
    let runs: &[u32] = match environment.settings.chip {
        Chip::Gfx90a => &[GFX90A],
        Chip::Gfx942 if environment.release >= Release::V7_0 => &[GFX942, GFX9_4_GENERIC],
        Chip::Gfx942 => &[GFX942],
    };
    let modes_fit = allows(8, environment.xnack) && allows(10, true);
    match flags & 0xff {
        processor if runs.contains(&processor) && modes_fit => Ok(()),
        processor if PROCESSORS.contains(&processor) => {
            Err(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS)
        }
        _ => Err(HSA_STATUS_ERROR_INVALID_CODE_OBJECT),
    }
}
