//! AMD's hiprtc, opened at run time. Its behaviour is that of `hipamd/src/hiprtc` in clr.

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr, thread};

use hsa_clang::{Compiled, Error};
use hsa_object::TargetId;
use libloading::Library;
use once_cell::sync::OnceCell;

/// Clang runs inside the call and recurses deeply. It expects 8 MiB, and Rust's threads have 2.
const STACK_BYTES: usize = 32 << 20;

/// An installed hiprtc. It is not opened until something has to be compiled.
pub(super) struct Hiprtc {
    /// Comgr, which holds the compiler, and hiprtc itself.
    files: [PathBuf; 2],
    api: OnceCell<Result<Api, String>>,
}

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The functions of `hiprtc.h`. Each returns 0 for success.
struct Api {
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: Getter,
    code: Getter,
}

/// A pair of functions that give a length, and then that many bytes.
struct Getter {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    bytes: unsafe extern "C" fn(Program, *mut u8) -> c_int,
}

impl Hiprtc {
    /// Headers that sources include as a matter of course. hiprtc has the contents of HIP's built
    /// in, but no files of these names.
    pub const HEADERS: [(&str, &str); 4] = [
        ("hip/hip_runtime.h", ""),
        ("hip/hip_fp16.h", ""),
        ("stdint.h", include_str!("include/stdint.h")),
        ("cstdint", include_str!("include/cstdint")),
    ];

    /// Looks at folders instead of asking the dynamic linker, which would load 100 MB of compiler
    /// even for a result that is in the cache.
    pub fn find() -> Option<&'static Self> {
        static FOUND: OnceCell<Option<Hiprtc>> = OnceCell::new();
        let search = || {
            let folders = library_folders();
            let first = |folders: &[PathBuf], names: &[&str]| {
                let paths = folders.iter();
                let mut paths = paths.flat_map(|folder| names.iter().map(|name| folder.join(name)));
                paths.find(|path| path.is_file())?.canonicalize().ok()
            };
            let hiprtc = first(
                &folders,
                &[
                    "libhiprtc.so",
                    "libhiprtc.so.7",
                    "libhiprtc.so.6",
                    "libhiprtc.so.5",
                ],
            )?;
            let folders = [&[hiprtc.parent()?.to_owned()], &folders[..]].concat();
            let comgr = first(&folders, &["libamd_comgr.so.3", "libamd_comgr.so.2"])?;
            Some(Self {
                files: [comgr, hiprtc],
                api: OnceCell::new(),
            })
        };
        FOUND.get_or_init(search).as_ref()
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Whether comgr made the file for one compilation, as it does for the source and its own
    /// header.
    pub fn is_temporary(file: &Path) -> bool {
        let mut parts = file.iter().map(|part| part.as_encoded_bytes());
        parts.any(|part| part.starts_with(b"comgr-")) && !file.exists()
    }

    pub fn compile(
        &self,
        text: Vec<u8>,
        target: &TargetId,
        flags: Vec<OsString>,
        scratch: &Path,
    ) -> Result<Compiled, Error> {
        let api = self.api.get_or_init(|| {
            Api::open(&self.files).map_err(|error| format!("hiprtc cannot be loaded: {error}"))
        });
        let api = api
            .as_ref()
            .map_err(|reason| Error::NoCompiler(reason.clone()))?;

        let mut options: Vec<OsString> = vec![
            format!("--offload-arch={target}").into(),
            "-std=c++17".into(),
            "-mcode-object-version=5".into(),
        ];
        options.extend(flags);
        // HIP 7 preprocesses in a step of its own, where the driver's -MD has no effect.
        let rule = scratch.join("inputs.d");
        let listing = ["-sys-header-deps", "-MT", "code", "-dependency-file"].map(OsString::from);
        for option in listing.into_iter().chain([rule.clone().into()]) {
            options.extend(["-Xpreprocessor".into(), option]);
        }
        let c_string = |bytes| {
            CString::new(bytes).map_err(|_| Error::Failed("a flag or name has a NUL byte".into()))
        };
        let text = c_string(text)?;
        let options = options
            .into_iter()
            .map(|option| c_string(option.into_vec()));
        let options = options.collect::<Result<Vec<_>, _>>()?;

        let (bytes, warnings) = thread::scope(|scope| {
            let builder = thread::Builder::new().name("hsa-compile".into());
            let compiler = builder
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || api.run(&text, &options))
                .map_err(|error| {
                    Error::NoCompiler(format!("hiprtc's thread did not start: {error}"))
                })?;
            compiler
                .join()
                .unwrap_or_else(|_| Err(Error::Failed("the call of hiprtc panicked".into())))
        })?;
        let rule = fs::read(rule).unwrap_or_default();
        Ok(Compiled {
            bytes,
            warnings,
            inputs: hsa_clang::prerequisites(&String::from_utf8_lossy(&rule)),
        })
    }
}

/// Where the user says that ROCm is, and then where packages put it.
fn library_folders() -> Vec<PathBuf> {
    let under = |name| crate::settings::text(name).map(|root| Path::new(&root).join("lib"));
    let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let library_path = env::split_paths(&library_path).filter(|folder| folder.is_absolute());
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system = ["/opt/rocm/lib", &multiarch, "/usr/lib64", "/usr/lib"];
    library_path
        .chain(
            ["ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"]
                .into_iter()
                .filter_map(under),
        )
        .chain(system.map(PathBuf::from))
        .collect()
}

impl Api {
    fn open([comgr, hiprtc]: &[PathBuf; 2]) -> Result<Self, libloading::Error> {
        // SAFETY: these are AMD's libraries, and the types are those of `hiprtc.h` in HIP 5 to 7.
        // They are never unloaded, so the functions stay valid.
        unsafe {
            // hiprtc asks for comgr by its bare name, which finds one that is loaded already.
            std::mem::forget(Library::new(comgr)?);
            let library = Box::leak(Box::new(Library::new(hiprtc)?));
            Ok(Self {
                create: *library.get(b"hiprtcCreateProgram")?,
                compile: *library.get(b"hiprtcCompileProgram")?,
                destroy: *library.get(b"hiprtcDestroyProgram")?,
                log: Getter {
                    size: *library.get(b"hiprtcGetProgramLogSize")?,
                    bytes: *library.get(b"hiprtcGetProgramLog")?,
                },
                code: Getter {
                    size: *library.get(b"hiprtcGetCodeSize")?,
                    bytes: *library.get(b"hiprtcGetCode")?,
                },
            })
        }
    }

    /// Returns the code object and the log.
    fn run(&self, text: &CString, options: &[CString]) -> Result<(Vec<u8>, String), Error> {
        let (mut program, name, none) = (ptr::null_mut(), c"source.hip".as_ptr(), ptr::null());
        // SAFETY: both strings end in NUL, and there are no headers.
        let status = unsafe { (self.create)(&mut program, text.as_ptr(), name, 0, none, none) };
        if status != 0 {
            let reason = format!("hiprtcCreateProgram failed with status {status}");
            return Err(Error::NoCompiler(reason));
        }
        let program = scopeguard::guard(program, |mut program| {
            // SAFETY: the program is ours, and is not used again.
            unsafe { (self.destroy)(&mut program) };
        });

        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the program is live, and the count is that of the strings.
        let status = unsafe { (self.compile)(*program, options.len() as c_int, options.as_ptr()) };
        // SAFETY: the program is live.
        let (log, code) = unsafe { (self.log.get(*program), self.code.get(*program)) };
        let log = String::from_utf8_lossy(&log).replace('\0', "");
        match status {
            0 if !code.is_empty() => Ok((code, log)),
            0 => Err(Error::Failed(
                log + "hiprtc made no code object; compile without -fgpu-rdc",
            )),
            _ if log.is_empty() => {
                Err(Error::Failed(format!("hiprtc failed with status {status}")))
            }
            _ => Err(Error::Failed(log)),
        }
    }
}

impl Getter {
    /// Empty if there is nothing to get.
    ///
    /// # Safety
    ///
    /// `program` is live.
    unsafe fn get(&self, program: Program) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the caller answers for the program.
        if unsafe { (self.size)(program, &mut size) } != 0 || size == 0 {
            return Vec::new();
        }
        // The size of a log may leave out its final NUL.
        let mut bytes = vec![0; size + 1];
        // SAFETY: there is room for the size that it stated.
        let status = unsafe { (self.bytes)(program, bytes.as_mut_ptr()) };
        bytes.truncate(if status == 0 { size } else { 0 });
        bytes
    }
}
