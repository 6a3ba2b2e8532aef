//! Reads and validates ELF code objects.
//!
//! ROCr's loader drops the length of its input and follows offsets and indices unchecked. Each
//! module here checks one kind of table, and says which habit of the loader makes a check needed.
//! The loader is `loader/executable.cpp` and `libamdhsacode/amd_elf_image.cpp` in ROCr's source.

mod descriptor;
mod header;
mod layout;
mod metadata;
mod notes;
mod processors;
mod relocations;
mod symbols;

pub(crate) use self::header::{Header, require_known_version};
use self::layout::Layout;
use crate::{Error, Kernel, Result, TargetId, Variable};

/// What a valid code object holds.
pub(crate) struct Contents {
    pub version: u8,
    pub target: TargetId,
    pub loaded_size: u64,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Variable>,
    pub printf_formats: Vec<String>,
}

pub(crate) fn validate(bytes: &[u8]) -> Result<Contents> {
    let header = Header::read(bytes)?;
    require_known_version(header.version)?;
    let target = header.target.ok_or_else(|| {
        Error::unsupported("the code object names no known processor; compile with -mcpu=GPU or --offload-arch=GPU")
    })?;
    let layout = Layout::read(bytes)?;
    layout.check_loadable()?;
    let metadata = metadata::read(&layout)?;
    let mut exports = symbols::exports(&layout)?;
    let pointers = relocations::check(&layout)?;
    for variable in &mut exports.variables {
        variable.points_to = pointers.get(&variable.address).copied();
    }
    Ok(Contents {
        version: header.version,
        target,
        loaded_size: layout.loaded_size,
        kernels: descriptor::exported_kernels(&layout, metadata.kernels, &exports),
        variables: exports.variables,
        printf_formats: metadata.printf_formats,
    })
}

/// The kernels in the metadata, whether or not ROCr could load them.
pub(crate) fn described_kernels(bytes: &[u8]) -> Result<Vec<Kernel>> {
    require_known_version(Header::read(bytes)?.version)?;
    Ok(metadata::read(&Layout::read(bytes)?)?.kernels)
}
