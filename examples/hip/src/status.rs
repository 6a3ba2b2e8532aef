//! `hipError_t`, and each thread's last error.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use hsa_runtime::{Error, ErrorKind};

use crate::release;

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Status(c_int);

pub type Result<T = ()> = std::result::Result<T, Status>;

macro_rules! statuses {
    ($($constant:ident = $number:literal, $name:literal, $text:literal;)*) => {
        impl Status {
            $(pub const $constant: Self = Self($number);)*

            /// Its name in C, and its description.
            pub fn words(self) -> (&'static CStr, &'static CStr) {
                match self {
                    $(Self::$constant => ($name, $text),)*
                    _ => Self::UNKNOWN.words(),
                }
            }
        }
    };
}

// Those that this library returns. Programs match on the descriptions too, so they are HIP's.
statuses! {
    SUCCESS = 0, c"hipSuccess", c"no error";
    INVALID_VALUE = 1, c"hipErrorInvalidValue", c"invalid argument";
    OUT_OF_MEMORY = 2, c"hipErrorOutOfMemory", c"out of memory";
    NOT_INITIALIZED = 3, c"hipErrorNotInitialized", c"initialization error";
    INVALID_CONFIGURATION = 9, c"hipErrorInvalidConfiguration", c"invalid configuration argument";
    INVALID_PITCH = 12, c"hipErrorInvalidPitchValue", c"invalid pitch argument";
    INVALID_SYMBOL = 13, c"hipErrorInvalidSymbol", c"invalid device symbol";
    INVALID_DIRECTION = 21, c"hipErrorInvalidMemcpyDirection", c"invalid copy direction for memcpy";
    MISSING_CONFIGURATION = 52, c"hipErrorMissingConfiguration", c"__global__ function call is not configured";
    INVALID_FUNCTION = 98, c"hipErrorInvalidDeviceFunction", c"invalid device function";
    NO_DEVICE = 100, c"hipErrorNoDevice", c"no ROCm-capable device is detected";
    INVALID_DEVICE = 101, c"hipErrorInvalidDevice", c"invalid device ordinal";
    INVALID_IMAGE = 200, c"hipErrorInvalidImage", c"device kernel image is invalid";
    NO_BINARY = 209, c"hipErrorNoBinaryForGpu", c"no kernel image is available for execution on the device";
    FILE_NOT_FOUND = 301, c"hipErrorFileNotFound", c"file not found";
    INVALID_HANDLE = 400, c"hipErrorInvalidHandle", c"invalid resource handle";
    ILLEGAL_STATE = 401, c"hipErrorIllegalState", c"the operation cannot be performed in the present state";
    NOT_FOUND = 500, c"hipErrorNotFound", c"named symbol not found";
    NOT_READY = 600, c"hipErrorNotReady", c"device not ready";
    ILLEGAL_ADDRESS = 700, c"hipErrorIllegalAddress", c"an illegal memory access was encountered";
    OUT_OF_RESOURCES = 701, c"hipErrorLaunchOutOfResources", c"too many resources requested for launch";
    DESTROYED = 709, c"hipErrorContextIsDestroyed", c"context is destroyed";
    LAUNCH_FAILURE = 719, c"hipErrorLaunchFailure", c"unspecified launch failure";
    COOPERATIVE_TOO_LARGE = 720, c"hipErrorCooperativeLaunchTooLarge", c"too many blocks in cooperative launch";
    NOT_SUPPORTED = 801, c"hipErrorNotSupported", c"operation not supported";
    CAPTURE_UNSUPPORTED = 900, c"hipErrorStreamCaptureUnsupported", c"operation not permitted when stream is capturing";
    CAPTURE_INVALIDATED = 901, c"hipErrorStreamCaptureInvalidated", c"operation failed due to a previous error during capture";
    CAPTURE_MERGE = 902, c"hipErrorStreamCaptureMerge", c"operation would result in a merge of separate capture sequences";
    CAPTURE_UNMATCHED = 903, c"hipErrorStreamCaptureUnmatched", c"capture was not ended in the same stream as it began";
    CAPTURE_UNJOINED = 904, c"hipErrorStreamCaptureUnjoined", c"capturing stream has unjoined work";
    CAPTURE_IMPLICIT = 906, c"hipErrorStreamCaptureImplicit", c"operation would make the legacy stream depend on a capturing blocking stream";
    CAPTURED_EVENT = 907, c"hipErrorCapturedEvent", c"operation not permitted on an event last recorded in a capturing stream";
    CAPTURE_WRONG_THREAD = 908, c"hipErrorStreamCaptureWrongThread", c"attempt to terminate a thread-local capture sequence from another thread";
    UNKNOWN = 999, c"hipErrorUnknown", c"unknown error";
}

/// What a kernel has failed with, or 0. It cannot be cleared.
static FAILURE: AtomicI32 = AtomicI32::new(0);

#[inline]
fn failure() -> Option<Status> {
    Some(Status(FAILURE.load(Relaxed))).filter(|&status| status != Status::SUCCESS)
}

/// For a call that submits work or waits for it, all of which fail once a kernel has.
#[inline]
pub fn check_kernels() -> Result {
    failure().map_or(Ok(()), Err)
}

/// The status for a kind of error at which AMD's library ends the process.
pub fn lasting(kind: ErrorKind) -> Option<Status> {
    match kind {
        ErrorKind::MemoryFault => Some(Status::ILLEGAL_ADDRESS),
        ErrorKind::Trap | ErrorKind::IllegalInstruction | ErrorKind::InvalidPacket => {
            Some(Status::LAUNCH_FAILURE)
        }
        _ => None,
    }
}

pub fn report(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "amdhip64: {message}");
}

/// A status has no room for the reason, so that goes to stderr.
impl From<Error> for Status {
    #[cold]
    fn from(error: Error) -> Self {
        if let Some(status) = lasting(error.kind()) {
            // Only the first is reported.
            if let Err(first) = FAILURE.compare_exchange(0, status.0, Relaxed, Relaxed) {
                return Self(first);
            }
            match error.report() {
                Some(details) => report(format_args!("{error}\n{details}")),
                None => report(error),
            }
            return status;
        }
        let status = match error.kind() {
            // Libraries probe for kernels and for memory, and expect these.
            ErrorKind::NotFound => return Self::NOT_FOUND,
            ErrorKind::OutOfMemory => return Self::OUT_OF_MEMORY,
            ErrorKind::NoRuntime | ErrorKind::NoDevice | ErrorKind::PermissionDenied => {
                Self::NO_DEVICE
            }
            ErrorKind::InvalidSetting | ErrorKind::Forked => Self::NOT_INITIALIZED,
            ErrorKind::Unsupported => Self::NOT_SUPPORTED,
            ErrorKind::InvalidArgument => Self::INVALID_VALUE,
            ErrorKind::InvalidCodeObject => Self::INVALID_IMAGE,
            ErrorKind::IncompatibleCodeObject => Self::NO_BINARY,
            ErrorKind::OutOfResources | ErrorKind::ScratchExhausted => Self::OUT_OF_RESOURCES,
            _ => Self::UNKNOWN,
        };
        report(error);
        status
    }
}

pub fn require(condition: bool, otherwise: Status) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

pub struct Last {
    /// For `hipGetLastError`.
    pub error: Cell<Status>,
    /// For `hipExtGetLastError`: what the last call returned.
    pub call: Cell<Status>,
}

thread_local! {
    static LAST: Last = const {
        Last { error: Cell::new(Status::SUCCESS), call: Cell::new(Status::SUCCESS) }
    };
}

/// Runs the body of an exported function. In HIP 6 every call replaces the last error, even by a
/// success. In HIP 7 an error stays until it is fetched.
#[inline(always)]
pub fn call(body: impl FnOnce() -> Result) -> Status {
    let status = body().err().unwrap_or(Status::SUCCESS);
    LAST.with(|last| {
        last.call.set(status);
        if ![Status::SUCCESS, Status::NOT_READY].contains(&status) || release::is_6() {
            last.error.set(status);
        }
    });
    status
}

/// Reads the thread's last error. A kernel's failure cannot be cleared.
pub fn last(read: impl FnOnce(&Last) -> Status) -> Status {
    failure().unwrap_or(LAST.with(read))
}
