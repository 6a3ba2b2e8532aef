//! Lets programs and libraries that were linked against a later glibc run on that of Debian 12.
//!
//! Nearly all that they ask of it are new versions of old functions: `fmod` without its SVID error
//! handling, or `__isoc23_strtol`, which is `strtol` that also reads `0b101`. Their imports are
//! pointed at the old ones, and no code is changed. A function that is really new then fails to
//! resolve, and the loader names it.

use std::fs;
use std::mem::offset_of;
use std::path::Path;

use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Vernaux};
use object::read::elf::{FileHeader, Sym};

/// Debian 12 has glibc 2.36.
const SYSTEM_MINOR: u32 = 36;

/// The first version on x86-64, which every old function has.
const OLDEST: &[u8] = b"GLIBC_2.2.5";

const C23_PREFIX: &[u8] = b"__isoc23_";

/// Adapts every x86-64 ELF file below `folder`.
pub fn adapt_all(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() {
            adapt_all(&path)?;
        } else if kind.is_file() {
            adapt(&path).with_context(|| format!("cannot adapt {}", path.display()))?;
        }
    }
    Ok(())
}

fn adapt(path: &Path) -> Result<()> {
    let mut file = fs::read(path)?;
    let edits = edits(&file)?;
    for &(offset, word) in &edits {
        file[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
    }
    if !edits.is_empty() {
        fs::write(path, file)?;
    }
    Ok(())
}

/// The 32-bit words to store in `file`, each with its offset.
fn edits(file: &[u8]) -> Result<Vec<(usize, u32)>> {
    let mut edits = Vec::new();
    let Ok(header) = FileHeader64::<LE>::parse(file) else {
        return Ok(edits);
    };
    if header.e_machine(LE) != elf::EM_X86_64 {
        return Ok(edits);
    }
    let sections = header.sections(LE, file)?;
    let Some((mut libraries, names)) = sections.gnu_verneed(LE, file)? else {
        return Ok(edits);
    };
    let names = sections.strings(LE, file, names)?;

    let mut versions = Vec::new();
    while let Some((_, mut needed)) = libraries.next()? {
        while let Some(version) = needed.next()? {
            versions.push((version.name(LE, names)?, version));
        }
    }
    // The string table cannot grow, so the name to put in must already be there.
    let Some((_, oldest)) = versions.iter().find(|(name, _)| *name == OLDEST) else {
        return Ok(edits);
    };
    for (_, version) in versions.iter().filter(|(name, _)| is_too_new(name)) {
        let start = offset_in(file, *version);
        let (hash, name) = (oldest.vna_hash.get(LE), oldest.vna_name.get(LE));
        edits.push((start + offset_of!(Vernaux<LE>, vna_hash), hash));
        edits.push((start + offset_of!(Vernaux<LE>, vna_name), name));
    }

    for symbol in sections.symbols(LE, file, elf::SHT_DYNSYM)?.iter() {
        if symbol.is_undefined(LE) && symbol.name(LE, names)?.starts_with(C23_PREFIX) {
            // A symbol starts with the offset of its name, which now skips the prefix.
            let name = symbol.st_name(LE) + C23_PREFIX.len() as u32;
            edits.push((offset_in(file, symbol), name));
        }
    }
    Ok(edits)
}

fn is_too_new(version: &[u8]) -> bool {
    let version = String::from_utf8_lossy(version);
    match version.strip_prefix("GLIBC_2.") {
        Some(minor) => minor.parse().is_ok_and(|minor: u32| minor > SYSTEM_MINOR),
        // These name no symbol. They mark fixes to the loader, of which 2.36 knows one.
        None => version.starts_with("GLIBC_ABI_") && version != "GLIBC_ABI_DT_RELR",
    }
}

fn offset_in<T>(file: &[u8], part: &T) -> usize {
    std::ptr::from_ref(part).addr() - file.as_ptr().addr()
}
