//! Links LLVM bitcode and relocatable objects at run time, through the installed clang.

use hsa::{Error, ErrorKind, Result};
use hsa_clang::Unlinked;
use hsa_object::{CodeObject, ImageKind, TargetId};

const OPERATION: &str = "link LLVM bitcode or an unlinked (relocatable) object";

/// Links everything in `file` that suits the GPU into one validated code object.
pub(crate) fn link(file: &[u8], agent_isas: &[TargetId], max_version: u8) -> Result<CodeObject> {
    let images = hsa_object::select_unlinked(file, agent_isas, max_version)?;
    let inputs: Vec<_> = images
        .iter()
        .map(|image| match image.kind() {
            ImageKind::Bitcode => Unlinked::Bitcode(image.bytes()),
            _ => Unlinked::Object(image.bytes()),
        })
        .collect();
    // Bare bitcode has no target until it is compiled.
    let target = images
        .iter()
        .find_map(|image| image.target())
        .or(agent_isas.first());
    let target = target.ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidArgument,
            OPERATION,
            "the agent is not a GPU",
        )
    })?;

    let linked = crate::clang::installed_clang(None)
        .and_then(|clang| clang.link(&inputs, target.processor()))
        .map_err(explain)?;
    Ok(hsa_object::select(&linked, agent_isas, max_version)?.swap_remove(0))
}

fn explain(error: hsa_clang::Error) -> Error {
    let kind = match error {
        hsa_clang::Error::NoCompiler(_) => ErrorKind::Unsupported,
        hsa_clang::Error::Failed(_) => ErrorKind::InvalidCodeObject,
        hsa_clang::Error::Io(_) => ErrorKind::Io,
    };
    let text = error.to_string();
    let one_line: Vec<_> = text.lines().map(str::trim).collect();
    let error = Error::new(kind, OPERATION, one_line.join(" | ")).with_source(error);
    match kind {
        ErrorKind::Unsupported => {
            error.remedy("or link it beforehand with `clang --target=amdgcn-amd-amdhsa -mcpu=GPU`")
        }
        _ => error,
    }
}
