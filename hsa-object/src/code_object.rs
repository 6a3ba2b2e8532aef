//! A validated image, ready for ROCr.

use std::fmt;
use std::sync::Arc;

use crate::names::Index;
use crate::{Error, Image, Kernel, Result, TargetId, Variable, elf};

/// ROCr reads ELF structures in place.
const ALIGNMENT: usize = 16;

/// An owned, aligned copy of a linked code object that ROCr's loader can safely read.
///
/// Every offset, index and size that the loader follows has been checked. Clones share the bytes.
#[derive(Clone)]
pub struct CodeObject(Arc<Inner>);

struct Inner {
    storage: Vec<u8>,
    start: usize,
    contents: Arc<elf::Contents>,
    kernel_names: Index,
}

impl CodeObject {
    /// Validates and copies one bare ELF code object, at any alignment. For a file that may be a
    /// container, use [`select`](crate::select).
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Image::new(bytes.into(), None, 0)?.to_code_object()
    }

    pub(crate) fn new(bytes: &[u8], contents: Arc<elf::Contents>) -> Result<Self> {
        let mut storage = Vec::<u8>::new();
        storage
            .try_reserve_exact(bytes.len() + ALIGNMENT)
            .map_err(|_| Error::out_of_memory(bytes.len()))?;
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        storage.resize(start, 0);
        storage.extend_from_slice(bytes);
        Ok(Self(Arc::new(Inner {
            storage,
            start,
            contents,
            kernel_names: Index::default(),
        })))
    }

    pub(crate) fn contents(&self) -> &Arc<elf::Contents> {
        &self.0.contents
    }

    /// The ELF file. Its address is the same for all clones, for as long as one lives.
    pub fn bytes(&self) -> &[u8] {
        &self.0.storage[self.0.start..]
    }

    /// The code object version: 4, 5 or 6.
    pub fn version(&self) -> u8 {
        self.0.contents.version
    }

    /// The GPU that it was built for.
    pub fn target(&self) -> &TargetId {
        &self.0.contents.target
    }

    /// The bytes of device memory that its code and global variables take once loaded.
    pub fn loaded_size(&self) -> usize {
        self.0.contents.loaded_size as usize
    }

    /// The kernels that it exports, constructors and destructors included.
    pub fn kernels(&self) -> &[Kernel] {
        &self.0.contents.kernels
    }

    /// The global variables that it exports.
    pub fn variables(&self) -> &[Variable] {
        &self.0.contents.variables
    }

    /// The entries of `amdhsa.printf`, as the compiler wrote them, of all the object files that
    /// were linked in. [`Kernel::printf_formats`] has those of one.
    pub fn printf_formats(&self) -> &[String] {
        &self.0.contents.printf_formats
    }

    /// Looks a kernel up as [`find_kernel`](crate::find_kernel) does.
    pub fn find_kernel(&self, name: &str) -> Result<&Kernel> {
        let (kernels, index) = (self.kernels(), &self.0.kernel_names);
        let kernel = index.find_one(kernels.len(), |at| &kernels[at], name)?;
        kernel.check().map(|()| kernel)
    }
}

impl fmt::Debug for CodeObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CodeObject")
            .field("target", self.target())
            .field("version", &self.version())
            .field("kernels", &self.kernels().len())
            .field("len", &self.bytes().len())
            .finish()
    }
}
