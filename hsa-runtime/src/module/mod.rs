//! Modules: files of device code, loaded on a device.

mod loaded;
mod managed;

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};
use hsa_object::{KernelKind, Library, TargetId};
use loaded::Loaded;

use crate::device::Device;
use crate::kernel::{Kernel, Signature};
use crate::link;
use crate::memory::{Buffer, DevicePtr, HostBuffer, Slice};
use crate::queue::{Deadline, Owner};

/// Device code, loaded on one device. Clones are the same module.
///
/// It stays loaded while one of its kernels, globals or launches is alive, so it may be dropped at
/// any time.
#[derive(Clone)]
#[doc(alias = "hipModule_t", alias = "CudaModule")]
pub struct Module(Arc<Loaded>, Warnings);

/// What the compiler said, if the module was compiled at run time.
type Warnings = Option<Arc<str>>;

impl Device {
    /// Loads the code in `file` that suits this GPU best.
    ///
    /// The file is known by its content: a code object, an offload bundle (compressed or not), an
    /// OpenMP offload binary, or a host library or program that holds some. LLVM bitcode and
    /// relocatable objects are first linked with the installed LLVM.
    ///
    /// # Errors
    ///
    /// Besides files that are damaged or for another GPU, code with constructors or destructors is
    /// refused: see [`load_with_constructors`](Self::load_with_constructors).
    #[doc(alias = "hipModuleLoadData")]
    pub fn load(&self, file: &[u8]) -> Result<Module> {
        self.load_library(self.select(file)?, None)
    }

    pub(crate) fn load_library(&self, library: Library, warnings: Warnings) -> Result<Module> {
        let runs_unasked = |kernel: &&hsa_object::Kernel| kernel.kind() != KernelKind::Normal;
        if let Some(kernel) = library.kernels().find(runs_unasked) {
            let reason = format!(
                "its `{}` would run, which safe code must not",
                kernel.name()
            );
            let error = Error::new(ErrorKind::InvalidArgument, "load a module", reason);
            return Err(error
                .on(self.agent())
                .remedy("use `Device::load_with_constructors`"));
        }
        Ok(Module(Loaded::new(self, library)?, warnings))
    }

    /// Like [`load`](Self::load), but runs the code's constructors, and its destructors when it is
    /// unloaded.
    ///
    /// # Safety
    ///
    /// They are kernels, so what [`Stream::launch`](crate::Stream::launch) requires holds for them.
    /// For destructors it must hold whatever has been written to the module's globals.
    ///
    /// # Examples
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kernels"))?;
    /// let gpu = hsa_runtime::Device::open(0)?;
    /// let code = std::fs::read("streams/lifecycle.hsaco")?;
    /// // SAFETY: its constructor adds 41 to a global, and its destructor finds nothing to do.
    /// let module = unsafe { gpu.load_with_constructors(&code)? };
    /// assert_eq!(gpu.stream()?.download(&module.global::<u32>("constructed")?)?, [41]);
    /// module.close()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub unsafe fn load_with_constructors(&self, file: &[u8]) -> Result<Module> {
        // SAFETY: the caller answers for them.
        unsafe { self.load_with_setup(file, |_| Ok(())) }.map(|(module, ())| module)
    }

    /// Like [`load_with_constructors`](Self::load_with_constructors), but first has `setup` give
    /// the module's globals the values that its constructors need, such as the address of a heap.
    /// `setup` must wait for its own work. What it returns comes back beside the module.
    ///
    /// # Safety
    ///
    /// As for `load_with_constructors`, whatever `setup` has written.
    pub unsafe fn load_with_setup<T, E: From<Error>>(
        &self,
        file: &[u8],
        setup: impl FnOnce(&Module) -> Result<T, E>,
    ) -> Result<(Module, T), E> {
        let module = Module(Loaded::new(self, self.select(file)?)?, None);
        // After a failure the module goes first, since destructors may use what `setup` has made.
        let (value, module) = (setup(&module)?, module);
        // SAFETY: the caller answers for them.
        unsafe { module.0.construct()? };
        Ok((module, value))
    }

    /// Says why `file` has no code that this GPU and ROCr can run, without loading anything.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kernels"))?;
    /// let gpu = hsa_runtime::Device::open(0)?;
    /// let error = gpu.check_compatible(&std::fs::read("handles_gfx908.hsaco")?).unwrap_err();
    /// assert_eq!(error.kind(), hsa_runtime::ErrorKind::IncompatibleCodeObject);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn check_compatible(&self, file: &[u8]) -> Result<()> {
        let (targets, version) = self.targets()?;
        let outcome = match hsa_object::check(file, &targets, version) {
            Err(error) if error.kind() == hsa_object::ErrorKind::Unlinked => {
                hsa_object::select_unlinked(file, &targets, version).map(drop)
            }
            outcome => outcome,
        };
        outcome.map_err(|error| self.about_file(error.into()))
    }

    pub(crate) fn select(&self, file: &[u8]) -> Result<Library> {
        let (targets, version) = self.targets()?;
        let library = match Library::select(file, &targets, version) {
            Err(error) if error.kind() == hsa_object::ErrorKind::Unlinked => {
                link::link(file, &targets, version).map(Library::from)
            }
            outcome => outcome.map_err(Error::from),
        };
        library.map_err(|error| self.about_file(error))
    }

    /// Whoever has no GPU can change the GPU more easily than the file.
    fn about_file(&self, error: Error) -> Error {
        let product = self.agent().product_name().unwrap_or_default();
        let error = error.on(self.agent());
        if error.kind() == ErrorKind::IncompatibleCodeObject && product.starts_with("Simulated") {
            return error.note("HSA_RS_SIM_CHIP chooses the simulated GPU, gfx90a or gfx942");
        }
        error
    }

    pub(crate) fn targets(&self) -> Result<(Vec<TargetId>, u8)> {
        self.context().check()?;
        let isas = self.agent().isas()?;
        let targets = isas.iter().map(|isa| isa.target().clone()).collect();
        Ok((targets, self.context().runtime.max_code_object_version()))
    }
}

impl Module {
    /// The device it is loaded on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The compiler's warnings, if it came from [`Device::compile`]. Otherwise it is empty.
    #[doc(alias = "hiprtcGetProgramLog")]
    pub fn warnings(&self) -> &str {
        self.1.as_deref().unwrap_or_default()
    }

    /// The metadata of its kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &hsa_object::Kernel> {
        let kernels = self.0.library.kernels();
        kernels.filter(|kernel| kernel.kind() == KernelKind::Normal)
    }

    /// Looks up a kernel by its symbol or an unambiguous C++ name, and checks the parameters `P`
    /// against what the compiler recorded.
    ///
    /// Their count, sizes and kinds are always checked. For OpenCL C, and for C++ kernels that are
    /// not `extern "C"`, so are their types: an integer for a float, a buffer of other elements and
    /// [`In`](crate::In) for a pointer without `const` are refused. Signedness is free, and
    /// [`Reinterpret`](crate::Reinterpret) lifts the check of one parameter.
    ///
    /// Where two source files of a library define the name differently, the error lists a name for
    /// each, such as `fill@0` and `fill@1`.
    #[doc(alias = "hipModuleGetFunction")]
    pub fn kernel<P: Signature>(&self, name: &str) -> Result<Kernel<P>> {
        self.device().context().check()?;
        let found = self.0.library.find_kernel(name);
        let (part, found) = found.map_err(|error| Error::from(error).on(self.device().agent()))?;
        let image = self.0.image(part)?;
        let plan = loaded::plan::<P>(image, self.0.clone(), found);
        plan.map(Kernel::new)
            .map_err(|error| error.with_kernel(found.demangled_name()))
    }

    /// What the file says of a device variable, such as whether it is `const`.
    pub fn variable(&self, name: &str) -> Result<&hsa_object::Variable> {
        Ok(self.find_variable(name)?.1)
    }

    /// The variable, after the number of its code object.
    fn find_variable(&self, name: &str) -> Result<(usize, &hsa_object::Variable)> {
        self.0.library.find_variable(name).map_err(|cause| {
            let operation = format!("find the variable `{name}`");
            let error = Error::new(ErrorKind::NotFound, operation, cause.to_string());
            error.on(self.device().agent()).with_source(cause)
        })
    }

    /// A device variable as a buffer, to upload to, download from or pass to a kernel. Its length
    /// is the variable's size in elements. It is named as a [kernel](Self::kernel) is.
    ///
    /// All buffers of one variable are ordered with each other. A `const` one can only be read.
    /// A kernel that names the variable itself does not show that in its arguments. To order it
    /// against other streams' work on this buffer, name the buffer with [`Tracked`](crate::Tracked).
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kernels"))?;
    /// let gpu = hsa_runtime::Device::open(0)?;
    /// let (stream, module) = (gpu.stream()?, gpu.load(&std::fs::read("globals.hsaco")?)?);
    /// // __device__ int primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
    /// let mut primes = module.global::<i32>("primes")?;
    /// stream.upload_into(&[23, 29], primes.slice_mut(6..)?)?;
    /// assert_eq!(stream.download(&primes)?, [2, 3, 5, 7, 11, 13, 23, 29]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the variable is no whole number of aligned `T`. A copy of another length fails too.
    #[doc(alias = "hipModuleGetGlobal", alias = "hipMemcpyToSymbol")]
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let device = self.device();
        device.context().check()?;
        let (part, variable) = self.find_variable(name)?;
        let image = self.0.image(part)?;
        let (lease, size) = match image.managed.get().and_then(|it| it.get(variable.name())) {
            Some(memory) => (Slice::from(memory).view.lease.clone(), memory.len()),
            None => {
                let symbol = image.executable.variable(variable.name())?;
                let lease = (self.0).global(symbol.address(), symbol.len(), variable.is_writable());
                (lease.with_parent(self.0.clone()), symbol.len())
            }
        };
        if size.checked_rem(size_of::<T>()) != Some(0)
            || !lease.address().is_multiple_of(align_of::<T>() as u64)
        {
            let element = std::any::type_name::<T>();
            let reason = format!("its {size} bytes are no whole number of aligned {element}");
            let operation = format!("find the variable `{name}`");
            let error = Error::new(ErrorKind::InvalidArgument, operation, reason);
            return Err(error.on(device.agent()).remedy("ask for its own type"));
        }
        Ok(Buffer::new(lease, size / size_of::<T>()))
    }

    /// A `__managed__` variable as a buffer that the host reads and writes in place. Each load of a
    /// module has its own, where HIP has one for all devices. [`global`](Self::global) gives the
    /// same memory for copies, and is safe.
    ///
    /// # Safety
    ///
    /// A kernel that names the variable does not show that in its arguments, so no guard waits for
    /// it. While a guard of the buffer lives, no such kernel may be in flight, and no other buffer
    /// from this call for the same variable may be read or written by the host.
    #[doc(alias = "__managed__")]
    pub unsafe fn managed<T: Pod>(&self, name: &str) -> Result<HostBuffer<T>> {
        let buffer = self.global::<T>(name)?;
        let view = Slice::from(&buffer).view;
        if view.gpu().is_some() && !buffer.is_empty() {
            let operation = format!("find the managed variable `{name}`");
            let error = Error::new(ErrorKind::InvalidArgument, operation, "it lies on the GPU");
            return Err((error.on(self.device().agent()))
                .remedy("declare it `__managed__`, or use `Module::global`"));
        }
        // SAFETY: the host has these elements at the GPUs' address, `global` has checked their
        // alignment, and the caller keeps their other users away.
        Ok(unsafe { HostBuffer::new(view.lease.clone(), view.address() as usize, buffer.len()) })
    }

    /// Has later kernels find a `__managed__` variable at another address, so that several devices
    /// can share it. [`global`](Self::global) and [`managed`](Self::managed) still give the
    /// module's own memory, and nothing is copied from there.
    ///
    /// # Errors
    ///
    /// `NotFound` unless the module has a managed variable of this name.
    ///
    /// # Safety
    ///
    /// None of the module's kernels may be in flight. For as long as any names the variable, the
    /// address must be that of a value of its type, which this GPU can reach.
    #[doc(alias = "__hipRegisterManagedVar")]
    pub unsafe fn redirect_managed(&self, name: &str, to: DevicePtr) -> Result<()> {
        self.device().context().check()?;
        let (part, variable) = self.find_variable(name)?;
        let (image, symbol) = (self.0.image(part)?, variable.name());
        if !image
            .managed
            .get()
            .is_some_and(|it| it.contains_key(symbol))
        {
            let operation = format!("move the managed variable `{name}`");
            let error = Error::new(ErrorKind::NotFound, operation, "it lies on the GPU");
            return Err((error.on(self.device().agent())).remedy("declare it `__managed__`"));
        }
        managed::redirect(image, symbol, to.address())
    }

    /// Waits for its launches, runs its destructors and unloads it, reporting every failure.
    /// Dropping it does the same later, and only logs them.
    ///
    /// # Errors
    ///
    /// `InUse` while a clone, kernel, global or graph of it lives. The last of those unloads it.
    #[doc(alias = "hipModuleUnload")]
    pub fn close(self) -> Result<()> {
        let (device, owner): (_, Owner) = (self.device().clone(), self.0.clone());
        device.context().check()?;
        let launches = device.queues().last_uses_of(&owner);
        device.context().wait_for_all(&launches, Deadline::NEVER)?;
        drop(owner);
        let mut loaded = Arc::into_inner(self.0).ok_or_else(|| {
            let reason = "a clone, kernel, global or graph of it is still alive";
            let error = Error::new(ErrorKind::InUse, "close a module", reason);
            error.on(device.agent()).remedy("drop them first")
        })?;
        loaded.close()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Module({} kernels on {})",
            self.kernels().count(),
            self.device()
        )
    }
}
