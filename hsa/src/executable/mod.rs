//! Code objects loaded onto a GPU.

mod symbol;

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use hsa_object::CodeObject;
use hsa_sys::*;

pub use symbol::{KernelSymbol, VariableSymbol};

use crate::ffi::{self, Failure, call, query};
use crate::runtime::health;
use crate::{Agent, Error, ErrorKind, Kept, Result};

const LOADING: &str = "load a code object";

/// A code object, loaded onto one GPU. It is unloaded when it and its symbols have been dropped.
///
/// Loading runs no device code, so any constructors are the caller's to launch. Unloading does
/// not wait for the GPU: whoever submits a kernel keeps this alive until it ends.
#[doc(alias = "hsa_executable_t")]
pub struct Executable(Arc<Loaded>);

struct Loaded {
    gpu: Agent,
    /// `None` once destroyed or given up.
    raw: Option<hsa_executable_t>,
    /// Both are `None` for an executable made elsewhere.
    reader: Option<Reader>,
    image: Option<hsa_loaded_code_object_t>,
}

/// ROCr's view of the bytes of a code object, which it does not copy.
struct Reader {
    gpu: Agent,
    raw: Option<hsa_code_object_reader_t>,
    code: CodeObject,
}

impl Executable {
    /// Loads `code` onto `gpu`. [`hsa_object::select`] finds the right code object in a file.
    #[doc(
        alias = "hsa_code_object_reader_create_from_memory",
        alias = "hsa_executable_create_alt",
        alias = "hsa_executable_load_agent_code_object",
        alias = "hsa_executable_freeze"
    )]
    pub fn load(gpu: &Agent, code: &CodeObject) -> Result<Self> {
        // After a fault, ROCr's upload of the code would never end.
        health::check()?;
        check_compatible(gpu, code)?;
        crate::Queue::prepare(gpu).map_err(|error| error.context(LOADING))?;
        let api = gpu.runtime().api();
        let failed = |failure: Failure| failure.allocating(LOADING).on(gpu);
        let (reader, source) = Reader::new(gpu, code).map_err(failed)?;
        let rounding = HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT;
        // SAFETY: the answer is an executable's handle.
        let raw = unsafe {
            query!(
                hsa_executable_t,
                api.hsa_executable_create_alt(HSA_PROFILE_BASE, rounding, ptr::null())
            )
        }
        .map_err(failed)?;
        // From here a failure destroys the executable, and then the reader.
        let mut loaded = Loaded {
            gpu: gpu.clone(),
            raw: Some(raw),
            reader: Some(reader),
            image: None,
        };

        let allocating = gpu.runtime().allocating();
        // SAFETY: the handles are live, and a `CodeObject` has been validated for ROCr's loader.
        let image = unsafe {
            query!(
                hsa_loaded_code_object_t,
                api.hsa_executable_load_agent_code_object(raw, gpu.raw(), source, ptr::null())
            )
            .and_then(|image| call!(api.hsa_executable_freeze(raw, ptr::null())).map(|()| image))
        };
        drop(allocating);
        loaded.image = Some(image.map_err(failed)?);
        tracing::debug!(
            node = gpu.node(),
            bytes = code.bytes().len(),
            "code object loaded"
        );
        Ok(Self(Arc::new(loaded)))
    }

    /// Takes over an executable. To borrow one, end with [`into_raw`](Self::into_raw).
    ///
    /// # Safety
    ///
    /// `raw` is a live, frozen executable with code for `gpu`. Its readers outlive the result and
    /// its symbols, and nothing else destroys it.
    pub unsafe fn from_raw(gpu: &Agent, raw: hsa_executable_t) -> Self {
        Self(Arc::new(Loaded {
            gpu: gpu.clone(),
            raw: Some(raw),
            reader: None,
            image: None,
        }))
    }

    /// Gives up the executable without destroying it, and leaks the code object that it reads.
    /// While any of its symbols lives, it is given back instead.
    pub fn into_raw(self) -> Result<hsa_executable_t, Self> {
        let raw = self.raw();
        let mut loaded = Arc::try_unwrap(self.0).map_err(Self)?;
        loaded.raw = None;
        if let Some(reader) = loaded.reader.take() {
            reader.leak("its executable was given up as a raw handle");
        }
        Ok(raw)
    }

    /// The C handle.
    pub fn raw(&self) -> hsa_executable_t {
        self.0.raw.unwrap_or_default()
    }

    /// The GPU that it is loaded onto.
    pub fn agent(&self) -> &Agent {
        &self.0.gpu
    }

    /// The device addresses that the code object was loaded to.
    #[doc(alias = "hsa_ven_amd_loader_loaded_code_object_get_info")]
    pub fn load_range(&self) -> Result<Range<u64>> {
        const OPERATION: &str = "find where a code object is loaded";
        health::check_not_forked()?;
        let gpu = self.agent();
        let api = gpu.runtime().api();
        let failed = |failure: Failure| failure.during(OPERATION).on(gpu);
        let unsupported = |reason| Error::new(ErrorKind::Unsupported, OPERATION, reason).on(gpu);
        let image = self
            .0
            .image
            .ok_or_else(|| unsupported("it was loaded elsewhere"))?;

        type Table = hsa_ven_amd_loader_1_01_pfn_t;
        let loader = HSA_EXTENSION_AMD_LOADER as u16;
        // SAFETY: ROCr writes no more than the size given.
        let table = unsafe {
            query!(
                Table,
                api.hsa_system_get_major_extension_table(loader, 1, size_of::<Table>())
            )
        }
        .map_err(failed)?;
        let get_info = (table.hsa_ven_amd_loader_loaded_code_object_get_info)
            .ok_or_else(|| unsupported("this runtime has no loader extension"))?;
        let number = |attribute| {
            let mut answer = 0_u64;
            // SAFETY: the executable keeps `image` alive, and both attributes are a `u64`.
            let status = unsafe { get_info(image, attribute, (&raw mut answer).cast()) };
            let function = "hsa_ven_amd_loader_loaded_code_object_get_info";
            ffi::check(api, function, status)
                .map(|()| answer)
                .map_err(failed)
        };
        let base = number(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE)?;
        Ok(base..base + number(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE)?)
    }

    /// Unloads it now, and reports a failure that `Drop` could only record. If symbols of it
    /// live, the last of those unloads it.
    #[doc(
        alias = "hsa_executable_destroy",
        alias = "hsa_code_object_reader_destroy"
    )]
    pub fn close(self) -> Result<()> {
        Arc::into_inner(self.0).map_or(Ok(()), |mut loaded| loaded.release())
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Executable({:#x} on {})",
            self.raw().handle,
            self.agent()
        )
    }
}

/// ROCr would refuse these too, but say only "invalid code object" or "incompatible arguments".
fn check_compatible(gpu: &Agent, code: &CodeObject) -> Result<()> {
    if !gpu.is_gpu() {
        return Err(Error::new(ErrorKind::InvalidArgument, LOADING, "it is not a GPU").on(gpu));
    }
    let targets: Vec<_> = gpu.isas()?.iter().map(|isa| isa.target().clone()).collect();
    let max_version = gpu.runtime().max_code_object_version();
    if code.version() <= max_version && targets.iter().any(|isa| code.target().runs_on(isa)) {
        return Ok(());
    }
    hsa_object::check(code.bytes(), &targets, max_version).map_err(|error| {
        Error::caused_by(ErrorKind::IncompatibleCodeObject, LOADING, error).on(gpu)
    })
}

impl Loaded {
    fn release(&mut self) -> Result<()> {
        let Some(raw) = self.raw.take() else {
            return Ok(());
        };
        health::check_not_forked()?;
        let runtime = self.gpu.runtime();
        let (api, reader) = (runtime.api(), self.reader.take());
        // SAFETY: the executable is ours, no symbol of it is left, and `take` lets this run once.
        if let Err(failure) = unsafe { call!(api.hsa_executable_destroy(raw)) } {
            if let Some(reader) = reader {
                reader.leak("its executable could not be destroyed");
            }
            let error = failure.during("unload a code object").on(&self.gpu);
            return Err(runtime.not_released(format_args!("executable {:#x}", raw.handle), error));
        }
        reader.map_or(Ok(()), |mut reader| reader.release())
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        _ = self.release();
    }
}

impl Reader {
    fn new(gpu: &Agent, code: &CodeObject) -> Result<(Self, hsa_code_object_reader_t), Failure> {
        let (api, code) = (gpu.runtime().api(), code.clone());
        let (start, len) = (code.bytes().as_ptr().cast(), code.bytes().len());
        // SAFETY: clones of a `CodeObject` share its bytes, so the reader keeps them in place.
        let raw = unsafe {
            query!(
                hsa_code_object_reader_t,
                api.hsa_code_object_reader_create_from_memory(start, len)
            )
        }?;
        Ok((
            Self {
                gpu: gpu.clone(),
                raw: Some(raw),
                code,
            },
            raw,
        ))
    }

    fn leak(mut self, reason: &str) {
        let raw = self.raw.take().unwrap_or_default();
        mem::forget(self.code.clone());
        self.gpu
            .runtime()
            .record(Kept::new(format_args!("reader {:#x}", raw.handle), reason));
    }

    fn release(&mut self) -> Result<()> {
        let Some(raw) = self.raw.take() else {
            return Ok(());
        };
        health::check_not_forked()?;
        let runtime = self.gpu.runtime();
        let api = runtime.api();
        // SAFETY: the reader is ours, its executable is gone, and `take` lets this run once.
        unsafe { call!(api.hsa_code_object_reader_destroy(raw)) }.map_err(|failure| {
            let error = failure
                .during("release a code object's reader")
                .on(&self.gpu);
            runtime.not_released(format_args!("reader {:#x}", raw.handle), error)
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        _ = self.release();
    }
}
