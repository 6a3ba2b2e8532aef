//! Modules, their functions, and the fat binaries that programs register as they start. A fat binary
//! is loaded on a device when one of its kernels or variables is first used there.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use hsa_runtime::{DevicePtr, Kernel, Module, Untyped};
use parking_lot::{Mutex, RwLock};

use crate::device::{self, Gpu};
use crate::memory::{self, Kind, Memory};
use crate::status::{self, Result, Status};
use crate::{image, live};

/// What a `hipFunction_t` points at.
pub struct Function {
    pub kernel: Kernel<Untyped>,
    /// The bytes that its explicit arguments take.
    pub argument_bytes: usize,
    /// A `hipFunction_t` is a plain pointer, from which a graph gets its share of the function.
    this: Weak<Self>,
}

impl Function {
    pub fn share(&self) -> Result<Arc<Self>> {
        self.this.upgrade().ok_or(Status::INVALID_HANDLE)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        live::remove(self);
    }
}

/// What a `hipModule_t` points at.
pub struct HipModule {
    module: Module,
    functions: Mutex<HashMap<String, Arc<Function>>>,
    variables: Mutex<HashMap<String, Memory>>,
}

impl HipModule {
    /// # Safety
    /// The code's constructors and destructors are sound to run.
    pub unsafe fn load(gpu: &Gpu, file: &[u8]) -> Result<Self> {
        Ok(Self {
            // SAFETY: the caller's promise.
            module: unsafe { gpu.device.load_with_constructors(file)? },
            functions: Mutex::default(),
            variables: Mutex::default(),
        })
    }

    /// The function lives at least as long as the module.
    pub fn function(&self, name: &str) -> Result<Arc<Function>> {
        let mut functions = self.functions.lock();
        if let Some(function) = functions.get(name) {
            return Ok(function.clone());
        }
        let kernel = self.module.kernel::<Untyped>(name)?;
        let ends = kernel
            .metadata()
            .args()
            .iter()
            .map(|arg| arg.offset() + arg.size());
        let argument_bytes = ends.max().unwrap_or(0) as usize;
        let function = Arc::new_cyclic(|this| Function {
            argument_bytes,
            this: this.clone(),
            kernel,
        });
        live::insert(Arc::as_ptr(&function));
        functions.insert(name.into(), function.clone());
        Ok(function)
    }

    pub fn variable(&self, name: &str) -> Result<Memory> {
        let mut variables = self.variables.lock();
        if let Some(variable) = variables.get(name) {
            return Ok(variable.clone());
        }
        let variable = self.module.global(name)?.share();
        memory::publish(&variable, Kind::Variable)?;
        variables.insert(name.into(), variable.clone());
        Ok(variable)
    }
}

impl Drop for HipModule {
    fn drop(&mut self) {
        for variable in self.variables.get_mut().values() {
            let _ = memory::withdraw(variable.address(), |_| true);
        }
    }
}

/// The device code of one translation unit.
pub struct FatBinary {
    /// Where it lies in the program.
    address: usize,
    /// By device number.
    loaded: Mutex<BTreeMap<i32, Arc<HipModule>>>,
    /// Each `__managed__` variable's name and address, which is the same for all devices.
    pub managed: Mutex<Vec<(String, u64)>>,
    /// The host addresses that stand for its symbols.
    symbols: Mutex<Vec<usize>>,
}

/// A kernel or a variable of a fat binary.
pub struct Symbol {
    binary: Arc<FatBinary>,
    name: String,
    /// A kernel's function on each device that has launched it.
    functions: RwLock<Vec<(i32, Arc<Function>)>>,
}

/// By the address of the host's stub or shadow variable.
static SYMBOLS: RwLock<BTreeMap<usize, Arc<Symbol>>> = RwLock::new(BTreeMap::new());

impl FatBinary {
    /// # Safety
    /// There is a bundle of the program's own code at the address until `unregister`.
    pub unsafe fn new(address: usize) -> Arc<Self> {
        Arc::new(Self {
            address,
            loaded: Mutex::default(),
            managed: Mutex::default(),
            symbols: Mutex::default(),
        })
    }

    /// Where several translation units have one template's kernel, the first counts.
    pub fn register(self: &Arc<Self>, host: usize, name: String) {
        SYMBOLS.write().entry(host).or_insert_with(|| {
            self.symbols.lock().push(host);
            let (binary, functions) = (self.clone(), RwLock::default());
            Arc::new(Symbol {
                binary,
                name,
                functions,
            })
        });
    }

    /// Like HIP, it first waits for the devices that have its code, so a program's last work is
    /// done and its faults are reported.
    pub fn unregister(&self) {
        let users = Vec::from_iter(self.loaded.lock().keys().copied());
        for gpu in device::opened().filter(|gpu| users.contains(&gpu.number())) {
            // A forked child and a host function cannot wait, and that is no failure to report.
            if let Err(error) = gpu.device.synchronize()
                && status::lasting(error.kind()).is_some()
            {
                let _ = Status::from(error);
            }
        }
        let mut symbols = SYMBOLS.write();
        for host in self.symbols.lock().drain(..) {
            symbols.remove(&host);
        }
        drop(symbols);
        for (_, address) in self.managed.lock().drain(..) {
            let _ = memory::withdraw(address, |_| true);
        }
    }

    fn on(&self, gpu: &Gpu) -> Result<Arc<HipModule>> {
        let mut loaded = self.loaded.lock();
        if let Some(module) = loaded.get(&gpu.number()) {
            return Ok(module.clone());
        }
        // SAFETY: promised at registration.
        let module = unsafe { HipModule::load(gpu, image::bytes_at(self.address as *const u8)?)? };
        for (name, address) in &*self.managed.lock() {
            // SAFETY: nothing has been launched yet, and the memory lasts as long as the binary.
            unsafe { (module.module).redirect_managed(name, DevicePtr::new(*address))? };
        }
        Ok(loaded
            .entry(gpu.number())
            .or_insert(Arc::new(module))
            .clone())
    }
}

/// The kernel that a host stub stands for.
pub fn function(stub: usize, gpu: &Gpu) -> Result<Arc<Function>> {
    let symbols = SYMBOLS.read();
    let symbol = symbols.get(&stub).ok_or(Status::INVALID_FUNCTION)?;
    if let Some((_, function)) = symbol
        .functions
        .read()
        .iter()
        .find(|(on, _)| *on == gpu.number())
    {
        return Ok(function.clone());
    }
    // Loading takes long, and other threads may be registering or launching.
    let symbol = symbol.clone();
    drop(symbols);
    let function = symbol.binary.on(gpu)?.function(&symbol.name);
    let function = function.map_err(|status| missing_as(status, Status::INVALID_FUNCTION))?;
    symbol
        .functions
        .write()
        .push((gpu.number(), function.clone()));
    Ok(function)
}

/// For the calls that take a host stub or a `hipFunction_t`.
pub fn stub_or_function(address: usize, gpu: &Gpu) -> Result<Arc<Function>> {
    let pointer = address as *const Function;
    if live::contains(pointer) {
        // SAFETY: it is live, and a program does not unload a module that it is using.
        return unsafe { &*pointer }.share();
    }
    function(address, gpu)
}

/// The device's variable that a host variable stands for.
pub fn variable(shadow: usize, gpu: &Gpu) -> Result<Memory> {
    let symbol = SYMBOLS
        .read()
        .get(&shadow)
        .cloned()
        .ok_or(Status::INVALID_SYMBOL)?;
    let variable = symbol.binary.on(gpu)?.variable(&symbol.name);
    variable.map_err(|status| missing_as(status, Status::INVALID_SYMBOL))
}

fn missing_as(status: Status, instead: Status) -> Status {
    if status == Status::NOT_FOUND {
        instead
    } else {
        status
    }
}
