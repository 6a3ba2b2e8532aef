//! Finds the device code in a host library, program or object.

use object::LittleEndian as LE;
use object::elf::{ELFCLASS64, ELFDATA2LSB, FileHeader64, SHT_NOBITS};
use object::read::elf::{FileHeader, SectionHeader};

use super::fields::slice;
use crate::error::require;
use crate::format::{self, BUNDLE_MAGIC};
use crate::{Error, Result};

const LONGEST_NAME: usize = 256;

pub(super) enum Section<'a> {
    /// Bundles or offload binaries, one after another.
    Containers(&'a [u8]),
    /// One image, with its label.
    Image(Option<String>, &'a [u8]),
}

pub(super) fn device_sections(file: &[u8]) -> Result<Vec<Section<'_>>> {
    if file.get(4..6) != Some(&[ELFCLASS64, ELFDATA2LSB]) {
        return Err(format::refusal(file));
    }
    let cut_short = |_| Error::cut_short("the section table of this host program or library");
    let header = FileHeader64::<LE>::parse(file).map_err(cut_short)?;
    let table = header.section_headers(LE, file).map_err(cut_short)?;
    let names = header
        .shstrndx(LE, file)
        .ok()
        .and_then(|index| table.get(index as usize));
    let names = names
        .map_or(Ok(&[][..]), |names| names.data(LE, file))
        .map_err(cut_short)?;

    let mut sections = Vec::new();
    let mut used = 0;
    let mut offloaded_by_gcc = false;
    for section in table {
        let name = names
            .get(section.sh_name(LE) as usize..)
            .unwrap_or_default();
        let name = name[..name.len().min(LONGEST_NAME)]
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        offloaded_by_gcc |= name.starts_with(b".gnu.offload_");
        // An object built with -fgpu-rdc has a section for each entry of its bundle.
        let label = name
            .strip_prefix(BUNDLE_MAGIC)
            .map(|id| String::from_utf8_lossy(id).into_owned());
        if label.is_none() && name != b".hip_fatbin" && !name.starts_with(b".llvm.offloading") {
            continue;
        }
        if section.sh_type(LE) == SHT_NOBITS {
            return Err(Error::unsupported(
                "the file is a host program or library whose GPU code was split off; pass the file that holds it",
            ));
        }
        let bytes = slice(
            file,
            section.sh_offset(LE),
            section.sh_size(LE),
            "its section of GPU code",
        )?;
        used += bytes.len();
        require!(used <= file.len(), "its sections of GPU code overlap");
        sections.push(match label {
            Some(_) => Section::Image(label, bytes),
            None => Section::Containers(bytes),
        });
    }
    if sections.is_empty() && offloaded_by_gcc {
        return Err(Error::unsupported(
            "the file is a host program, library or object that GCC built for offloading, whose GPU code only libgomp can run; \
             run the program itself, or build it with `clang -fopenmp --offload-arch=GPU`",
        ));
    }
    if sections.is_empty() {
        return Err(format::refusal(file));
    }
    Ok(sections)
}
