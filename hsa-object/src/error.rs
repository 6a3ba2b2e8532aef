//! The crate's error.

use std::fmt::{self, Display};
use std::sync::Arc;

/// The result of reading a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file was refused. It displays as one line, with the remedy.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The classes of [`Error`] that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is empty, cut short or contradicts itself.
    Malformed,
    /// The file is something other than a code object that ROCr can load.
    Unsupported,
    /// No image suits both the GPU and the installed ROCr.
    NoMatchingTarget,
    /// The image is LLVM bitcode or a relocatable object. See [`select_unlinked`](crate::select_unlinked).
    Unlinked,
    /// The file is past one of the [`limits`](crate::limits), or does not fit in memory.
    LimitExceeded,
    /// No kernel or variable has the name, or several have.
    NotFound,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        // Messages quote the file, whose text must not break the line or drive a terminal.
        let message = message.to_string().replace(steers_text, "\u{fffd}");
        Self {
            kind,
            message: message.into(),
        }
    }

    pub(crate) fn damaged(fault: impl Display) -> Self {
        Self::new(
            ErrorKind::Malformed,
            format!("the file is damaged: {fault}; build or copy it again"),
        )
    }

    pub(crate) fn cut_short(part: impl Display) -> Self {
        Self::new(
            ErrorKind::Malformed,
            format!(
                "the file is cut short (truncated): {part} runs past its end; build or copy it again"
            ),
        )
    }

    pub(crate) fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn out_of_memory(bytes: impl Display) -> Self {
        Self::new(
            ErrorKind::LimitExceeded,
            format!("there is not enough host memory for an image of {bytes} bytes"),
        )
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Control characters, and Unicode's line separators and changes of direction.
fn steers_text(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns [`Error::damaged`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($fault:tt)+) => {
        if !$condition {
            return Err($crate::Error::damaged(format_args!($($fault)+)));
        }
    };
}
pub(crate) use require;

/// Joins names for a message, leaving out the tail of a long list.
pub(crate) fn list(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 32;
    let omitted = items.len().saturating_sub(SHOWN);
    let shown: Vec<_> = items.take(SHOWN).map(|item| item.to_string()).collect();
    match omitted {
        0 => shown.join(", "),
        _ => format!("{} and {omitted} more", shown.join(", ")),
    }
}
