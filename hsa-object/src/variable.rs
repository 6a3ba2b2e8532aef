//! Global variables of a code object.

use std::ops::Range;
use std::sync::OnceLock;

use cpp_demangle::DemangleOptions;

use crate::names;

/// A global variable that a code object exports.
#[derive(Clone, Debug)]
pub struct Variable {
    pub(crate) name: String,
    pub(crate) demangled: OnceLock<Option<String>>,
    pub(crate) size: usize,
    pub(crate) writable: bool,
    pub(crate) address: u64,
    /// Where its value lies in the file, if nothing ever changes that: not even loading.
    pub(crate) constant: Option<Range<usize>>,
    /// The address in the same code object that loading stores at its start.
    pub(crate) points_to: Option<u64>,
}

impl Variable {
    /// The name of its symbol.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its C++ name, such as `solver::tolerance<float>`, or else the name of its symbol.
    pub fn demangled_name(&self) -> &str {
        let demangle = || names::demangle(&self.name, &DemangleOptions::new());
        let demangled = self.demangled.get_or_init(demangle);
        demangled.as_deref().unwrap_or(&self.name)
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether it may be written. One that is declared `const` may not, since the compiler may have
    /// folded its value into the code.
    #[doc(alias = "is_read_only", alias = "is_const")]
    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.size, self.writable) == (&other.name, other.size, other.writable)
    }
}

impl Eq for Variable {}
