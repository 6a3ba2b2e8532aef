//! One piece of device code, as found in a file.

use std::borrow::Cow;
use std::fmt;

use crate::container::Packed;
use crate::format::{self, Format};
use crate::{CodeObject, Error, ErrorKind, Kernel, Result, TargetId, elf, limits};

/// What an [`Image`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ImageKind {
    /// A linked AMD GPU code object, of any version.
    Linked,
    /// An AMD GPU object that has yet to be linked.
    Relocatable,
    /// LLVM bitcode.
    Bitcode,
    /// Code for something else, such as PTX or SPIR-V.
    Foreign,
}

/// Device code for one target, not yet validated. [`images`](crate::images) yields them.
#[derive(Clone)]
pub struct Image<'a> {
    bytes: Cow<'a, [u8]>,
    label: Option<String>,
    bundle: usize,
    kind: ImageKind,
    target: Option<TargetId>,
    version: Option<u8>,
    packed: Option<Packed<'a>>,
}

impl<'a> Image<'a> {
    pub(crate) fn new(bytes: Cow<'a, [u8]>, label: Option<String>, bundle: usize) -> Result<Self> {
        limits::enforce(
            "the size of an image",
            bytes.len() as u64,
            limits::IMAGE_BYTES,
        )?;
        let labelled = label.as_deref().and_then(|label| label.parse().ok());
        let for_amd = label
            .as_deref()
            .is_none_or(|label| label.contains("-amdhsa") && !label.contains("spirv"));
        let (kind, target, version) = match Format::of(&bytes) {
            Format::GpuElf => {
                let header = elf::Header::read(&bytes)?;
                let kind = if header.relocatable {
                    ImageKind::Relocatable
                } else {
                    ImageKind::Linked
                };
                (kind, header.target.or(labelled), Some(header.version))
            }
            Format::Bitcode if for_amd => (ImageKind::Bitcode, labelled, None),
            _ => (ImageKind::Foreign, None, None),
        };
        Ok(Self {
            bytes,
            label,
            bundle,
            kind,
            target,
            version,
            packed: None,
        })
    }

    pub(crate) fn expanded_from(self, packed: Option<Packed<'a>>) -> Self {
        Self { packed, ..self }
    }

    /// Where it can be expanded from again.
    pub(crate) fn packed(&self) -> Option<&Packed<'a>> {
        self.packed.as_ref()
    }

    /// The image, decompressed.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What the image holds.
    pub fn kind(&self) -> ImageKind {
        self.kind
    }

    /// The GPU that it was built for. Bare bitcode and foreign code have none.
    pub fn target(&self) -> Option<&TargetId> {
        self.target.as_ref()
    }

    /// The code object version, if the image is ELF.
    pub fn version(&self) -> Option<u8> {
        self.version
    }

    /// What its container calls it, such as `hipv4-amdgcn-amd-amdhsa--gfx90a`.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// The index of its bundle in the file. Images of one bundle are the same code for different
    /// targets; a library has a bundle for each source file.
    pub fn bundle(&self) -> usize {
        self.bundle
    }

    /// The kernels that its metadata describes, without copying or validating the image.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        if self.kind != ImageKind::Relocatable {
            self.require_linked()?;
        }
        elf::described_kernels(&self.bytes)
    }

    /// Validates the image and copies it.
    pub fn to_code_object(&self) -> Result<CodeObject> {
        CodeObject::new(&self.bytes, self.validate()?.into())
    }

    pub(crate) fn validate(&self) -> Result<elf::Contents> {
        self.require_linked()?;
        elf::validate(&self.bytes)
    }

    pub(crate) fn require_linked(&self) -> Result<()> {
        let unlinked = |message| Err(Error::new(ErrorKind::Unlinked, message));
        match self.kind {
            ImageKind::Linked => Ok(()),
            ImageKind::Relocatable => unlinked(
                "the code is an unlinked (relocatable) object; link it with `ld.lld -shared`, or compile without -c",
            ),
            ImageKind::Bitcode => unlinked(
                "the code is LLVM bitcode; compile and link it with `clang --target=amdgcn-amd-amdhsa -mcpu=GPU`",
            ),
            ImageKind::Foreign => Err(format::refusal(&self.bytes)),
        }
    }
}

impl fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image")
            .field("kind", &self.kind)
            .field("target", &self.target)
            .field("version", &self.version)
            .field("bundle", &self.bundle)
            .field("len", &self.bytes.len())
            .finish()
    }
}
