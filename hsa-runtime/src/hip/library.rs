//! Finding HIP, and the few functions of it that we call. They are the same in HIP 5, 6 and 7.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};

use hsa::{Error, ErrorKind, Release, Result, Runtime};
use libloading::os::unix::Library;
use once_cell::sync::OnceCell;

const OPERATION: &str = "open HIP";
const ROCR_SONAME: &str = "libhsa-runtime64.so.1";

/// A `hipStream_t`, as an address.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct RawStream(pub(super) usize);

/// A `hipError_t`.
type Status = c_int;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        /// HIP, loaded for good. The types are those of `hip_runtime_api.h`.
        #[allow(non_snake_case)]
        pub(super) struct Hip {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Hip {
            fn resolve(library: &Library) -> Result<Self, libloading::Error> {
                Ok(Self {
                    // SAFETY: this is the function's type, and the library is never unmapped.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }?,)*
                })
            }
        }
    };
}

functions! {
    hipGetErrorName(Status) -> *const c_char;
    hipGetDeviceCount(*mut c_int) -> Status;
    hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> Status;
    hipGetDevice(*mut c_int) -> Status;
    hipSetDevice(c_int) -> Status;
    hipExtMallocWithFlags(*mut usize, usize, c_uint) -> Status;
    hipStreamCreateWithFlags(*mut RawStream, c_uint) -> Status;
    hipStreamSynchronize(RawStream) -> Status;
    hipStreamWaitValue64(RawStream, *mut i64, u64, c_uint, u64) -> Status;
    hipStreamWriteValue64(RawStream, *mut i64, u64, c_uint) -> Status;
}

/// Calls a function of HIP, and turns its status into an error that names it.
macro_rules! call {
    ($hip:ident.$name:ident($($argument:expr),*)) => {
        $hip.check(stringify!($name), ($hip.$name)($($argument),*))
    };
}
pub(super) use call;

impl Hip {
    /// The process's HIP, which is loaded if nobody has yet. It must run on the same copy of ROCr
    /// as `runtime`, or neither would know the other's memory and signals.
    pub(super) fn get(runtime: &Runtime) -> Result<&'static Self> {
        static HIP: OnceCell<(Hip, String)> = OnceCell::new();
        let (hip, rocr) = HIP.get_or_try_init(|| {
            let ours = loaded(runtime.library()).ok_or_else(|| not_shared(runtime))?;
            let library = open(runtime)?;
            // A HIP that is not linked with ROCr opens it by its soname.
            let theirs = entry_point(&library).or_else(|| entry_point(&loaded(ROCR_SONAME)?));
            if theirs != entry_point(&ours) {
                return Err(not_shared(runtime));
            }
            let hip = Self::resolve(&library).map_err(|error| {
                Error::new(ErrorKind::Unsupported, OPERATION, error)
                    .remedy("use the HIP of ROCm 5.2 or later")
            })?;
            Ok((hip, runtime.library().to_owned()))
        })?;
        // The runtime may have been shut down, and started again with another back end.
        if rocr != runtime.library() {
            return Err(not_shared(runtime));
        }
        Ok(hip)
    }

    pub(super) fn check(&self, function: &str, status: Status) -> Result<()> {
        let kind = match status {
            0 => return Ok(()),
            2 => ErrorKind::OutOfMemory,
            100 | 101 => ErrorKind::NoDevice,
            700 => ErrorKind::MemoryFault,
            719 => ErrorKind::Trap,
            801 => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        // SAFETY: HIP answers any number with a static C string.
        let name = unsafe { CStr::from_ptr((self.hipGetErrorName)(status)) }.to_string_lossy();
        let reason = format!("{function} returned {name} ({status})");
        let error = Error::new(kind, "use HIP", reason);
        Err(error.remedy("AMD_LOG_LEVEL=1 has HIP say why"))
    }

    /// How many GPUs HIP sees. After a failure on a GPU that HIP survives, this fails like every
    /// other call (`HIP_INIT_API` in clr's `hip_internal.hpp`).
    pub(super) fn device_count(&self) -> Result<c_int> {
        let mut count = 0;
        // SAFETY: the answer is an `int`.
        unsafe { call!(self.hipGetDeviceCount(&mut count)) }?;
        Ok(count)
    }
}

fn open_with(name: impl AsRef<OsStr>, flags: c_int) -> Result<Library, libloading::Error> {
    // HIP starts threads and registers exit handlers, so it must never be unmapped.
    let flags = flags | libc::RTLD_LAZY | libc::RTLD_LOCAL | libc::RTLD_NODELETE;
    // SAFETY: the library is HIP or ROCr, whose initialisers have no preconditions.
    unsafe { Library::open(Some(name), flags) }
}

fn loaded(name: impl AsRef<OsStr>) -> Option<Library> {
    open_with(name, libc::RTLD_NOLOAD).ok()
}

/// The address of `hsa_init` in a library, or in one that it needs.
fn entry_point(library: &Library) -> Option<*const c_void> {
    // SAFETY: the address is only compared.
    let symbol = unsafe { library.get::<*const c_void>(b"hsa_init") };
    symbol.ok().map(|symbol| *symbol)
}

/// A stream means something only to the HIP that made it, so one that the program's libraries have
/// loaded comes first. Otherwise the best is the one that was installed with our ROCr.
fn open(runtime: &Runtime) -> Result<Library> {
    let majors = match runtime.release() {
        Release::V5 => [5, 6, 7],
        release if release < Release::V7 => [6, 5, 7],
        _ => [7, 6, 5],
    };
    let sonames = majors.map(|major| format!("libamdhip64.so.{major}"));
    if let Some(library) = sonames.iter().find_map(loaded) {
        return Ok(library);
    }
    let rocr = Path::new(runtime.library());
    let places = |soname: &String| [PathBuf::from(soname), rocr.with_file_name(soname)];
    let mut reasons = Vec::new();
    for candidate in sonames.iter().flat_map(places) {
        match open_with(&candidate, 0) {
            Ok(library) => return Ok(library),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    let error = Error::new(ErrorKind::NoRuntime, OPERATION, reasons.join("; "));
    Err(error.remedy("install HIP's runtime, or put its folder on LD_LIBRARY_PATH"))
}

fn not_shared(runtime: &Runtime) -> Error {
    let reason = format!("it does not run on our runtime, {}", runtime.library());
    Error::new(ErrorKind::Unsupported, OPERATION, reason)
        .remedy("use the `rocr` back end, and the HIP that was installed with that ROCr")
}
