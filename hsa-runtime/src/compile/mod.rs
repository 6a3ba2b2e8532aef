//! Compiles kernels at run time.
//!
//! A [`Source`] and a [`Compiler`] make a key. The [`Cache`] either has the result under that key,
//! or the compiler runs and the result is stored. None of this is touched before the first call.

mod cache;
mod compiler;
mod hiprtc;
mod source;

use std::path::PathBuf;
use std::time::SystemTime;

use hsa::{Error, ErrorKind, Result};
use hsa_object::TargetId;

use self::cache::Cache;
use self::compiler::Compiler;
pub use self::source::Source;
use crate::device::Device;
use crate::module::Module;

/// A code object from [`Source::compile_for`].
#[derive(Clone)]
pub struct Compiled {
    code: Vec<u8>,
    warnings: String,
    was_cached: bool,
}

/// What one run of a compiler gave.
struct Output {
    compiled: Compiled,
    /// The files that it read, if they are known.
    inputs: Option<Vec<PathBuf>>,
}

impl Device {
    /// Compiles `source` for exactly this GPU, and loads it.
    ///
    /// HIP is compiled by hiprtc where the machine has it, and everything else by the installed
    /// clang. Results are kept on disk, so that a source is compiled once for all processes and
    /// ranks. Nothing is printed: [`Module::warnings`] has the compiler's warnings.
    ///
    /// ```no_run
    /// use hsa_runtime::{Device, InOut, Source};
    ///
    /// let source = Source::hip(
    ///     "template <class T> __global__ void scale(T* x) { x[threadIdx.x] *= FACTOR; }",
    /// );
    /// let source = source.define("FACTOR", 3).instantiate("scale<float>");
    /// let module = Device::open(0)?.compile(&source)?;
    /// let scale = module.kernel::<(InOut<f32>,)>("scale<float>")?;
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Compilation` with the compiler's [diagnostics](Error::diagnostics), or `Unsupported` if no
    /// compiler is installed. Code with constructors is refused as by [`load`](Self::load): pass
    /// the result of [`Source::compile_for`] to
    /// [`load_with_constructors`](Self::load_with_constructors).
    #[doc(alias = "hiprtcCompileProgram", alias = "compile_ptx", alias = "jit")]
    pub fn compile(&self, source: &Source) -> Result<Module> {
        let compiled = source.compile_for(&self.target()?);
        let compiled = compiled.map_err(|error| error.on(self.agent()))?;
        let mut library = self.select(&compiled.code)?;
        for (expression, pointer) in source.instances() {
            if !library.alias_kernel(expression, &pointer) {
                let reason = format!("`{expression}` is not a kernel");
                let error = source.error(ErrorKind::InvalidArgument, reason);
                return Err(error.on(self.agent()).remedy("declare it `__global__`"));
            }
        }
        self.load_library(library, Some(compiled.warnings.into()))
    }

    /// Its processor with its present modes, such as `gfx90a:sramecc+:xnack-`.
    pub fn target(&self) -> Result<TargetId> {
        let (targets, _) = self.targets()?;
        let exact = targets.into_iter().find(|target| !target.is_generic());
        exact.ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "find the target", "it lists no ISA")
                .on(self.agent())
        })
    }
}

impl Source {
    /// Compiles it as [`Device::compile`] does, but for any target, and with no GPU.
    pub fn compile_for(&self, target: &TargetId) -> Result<Compiled> {
        self.check()?;
        let cache = Cache::from_settings()?;
        let mut unusable = Vec::new();
        for compiler in Compiler::candidates(self.language) {
            let attempt = compiler
                .map_err(|reason| self.error(ErrorKind::Unsupported, reason))
                .and_then(|compiler| self.compile_with(&compiler, target, cache.as_ref()));
            match attempt {
                Err(error) if error.kind() == ErrorKind::Unsupported => unusable.push(Err(error)),
                outcome => return outcome,
            }
        }
        Err(Error::all(unusable).expect_err("clang is always a candidate"))
    }

    fn compile_with(
        &self,
        compiler: &Compiler,
        target: &TargetId,
        cache: Option<&Cache>,
    ) -> Result<Compiled> {
        let Some(cache) = cache else {
            return Ok(compiler.run(self, target)?.compiled);
        };
        let slot = cache.slot(self.key(&compiler.identity(), target));
        if let Some(compiled) = slot.read() {
            return Ok(compiled);
        }
        // Of many ranks that miss at once, one compiles and the others find its result.
        let _lock = slot.lock();
        if let Some(compiled) = slot.read() {
            return Ok(compiled);
        }
        let started = SystemTime::now();
        let Output { compiled, inputs } = compiler.run(self, target)?;
        if let Some(inputs) = inputs.and_then(|inputs| self.dependencies(inputs))
            && let Err(error) = slot.write(&compiled, &inputs, started)
        {
            tracing::debug!(%error, "a compiled kernel was not cached");
        }
        Ok(compiled)
    }
}

impl Compiled {
    /// The code object, for [`Device::load`].
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// What the compiler printed.
    pub fn warnings(&self) -> &str {
        &self.warnings
    }

    /// Whether it came from the cache, and no compiler ran.
    pub fn was_cached(&self) -> bool {
        self.was_cached
    }
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Compiled({} bytes)", self.code.len())
    }
}
