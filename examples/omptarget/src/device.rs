//! The devices, each set up when it is first used, and the offload code loaded on them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use hsa_runtime::hsa::Runtime;
use hsa_runtime::{Backend, Device, ErrorKind, Stream};
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, MutexGuard};

use crate::abi;
use crate::image::Loaded;
use crate::kernel::TargetKernel;
use crate::libraries;
use crate::maps::Maps;
use crate::memory::Memory;
use crate::ompt::{self, Kind};

pub struct Gpu {
    pub device: Device,
    pub memory: Memory,
    pub maps: Maps,
    /// Each running kernel has a stream to itself. These are the ones not in use.
    pub idle_streams: Vec<Stream>,
    /// By library id.
    loaded: BTreeMap<u64, Loaded>,
    /// The value of `libraries::changes` that `loaded` agrees with.
    changes: u64,
    /// By the host address that stands for the region. Each is looked up at its first launch.
    kernels: BTreeMap<usize, Arc<TargetKernel>>,
}

pub type Locked = MutexGuard<'static, Gpu>;

type Slot = OnceCell<Mutex<Gpu>>;

static SLOTS: OnceCell<Vec<Slot>> = OnceCell::new();

fn slots() -> Result<&'static [Slot]> {
    let slots = SLOTS.get_or_try_init(|| {
        let count = count_usable()?;
        if count > 0 && Runtime::get()?.backend() == Backend::Sim {
            note("running on the simulator, not on a GPU");
        }
        ompt::set_device_count(count);
        anyhow::Ok((0..count).map(|_| Slot::new()).collect())
    })?;
    Ok(slots)
}

/// As in LLVM's library, a program that no GPU can run has no devices, and runs on the host.
fn count_usable() -> Result<usize> {
    Backend::Auto.set_default();
    let policy = abi::__kmpc_get_target_offload();
    if policy == abi::OFFLOAD_DISABLED {
        return Ok(0);
    }
    let is_optional = policy != abi::OFFLOAD_MANDATORY;
    let count = match Device::count() {
        Err(error) if error.kind() == ErrorKind::NoDevice && is_optional => 0,
        count => count?,
    };
    let mut misfit = None;
    for index in 0..count {
        match libraries::check_any_fits(&Device::open(index)?) {
            Ok(()) => return Ok(count),
            Err(error) => misfit = misfit.or(Some(error)),
        }
    }
    match misfit {
        Some(error) if !is_optional => return Err(error),
        Some(error) => note(format_args!("regions run on the host: {error}")),
        None => {}
    }
    Ok(0)
}

/// Prints a line on stderr.
pub fn note(message: impl Display) {
    let _ = writeln!(stderr(), "omptarget: {message}");
}

/// The devices that have been used.
pub fn opened() -> impl Iterator<Item = &'static Mutex<Gpu>> {
    SLOTS.get().into_iter().flatten().filter_map(OnceCell::get)
}

/// Runs the destructors of the libraries that have gone, on each device that no thread is using.
/// The others catch up later, since the caller may hold the dynamic linker's lock or be exiting.
pub fn unload_where_idle() -> Result<()> {
    for mut gpu in opened().filter_map(Mutex::try_lock) {
        if gpu.kernels.values().all(|it| Arc::strong_count(it) == 1) {
            gpu.unload_all_but(&libraries::ids())?;
        }
    }
    Ok(())
}

pub fn count() -> Result<usize> {
    Ok(slots()?.len())
}

/// Opens every device, which tells the tools of it and costs no queue or memory.
pub fn announce_all() -> Result<()> {
    (0..count()?).try_for_each(|index| Ok(Device::open(index).map(drop)?))
}

/// Locks a device, with all registered code loaded. `None` for the host's number.
pub fn lock(number: i64) -> Result<Option<Locked>> {
    let slots = slots()?;
    let Some(slot) = slots.get(number as usize) else {
        let host = slots.len() as i64;
        ensure!(
            number == host,
            "there is no device {number}: the host is the last, with {host}"
        );
        return Ok(None);
    };
    let mut gpu = slot
        .get_or_try_init(|| Gpu::open(number as usize).map(Mutex::new))?
        .lock();
    if gpu.changes != libraries::changes() {
        gpu.catch_up()?;
    }
    Ok(Some(gpu))
}

/// Like [`lock`], for a directive, which has a default and runs on the host if there is no device.
pub fn lock_for_construct(number: i64) -> Result<Option<Locked>> {
    match number {
        _ if count()? == 0 => {
            let mandatory = abi::__kmpc_get_target_offload() == abi::OFFLOAD_MANDATORY;
            ensure!(
                !mandatory,
                "OMP_TARGET_OFFLOAD is mandatory, and no GPU is visible"
            );
            Ok(None)
        }
        -1 => lock(abi::omp_get_default_device().into()),
        _ => lock(number),
    }
}

/// Runs `body` as one construct or routine, which a tool sees, and waits for its copies.
pub fn construct<T>(
    gpu: &mut Locked,
    kind: Kind,
    teams: u32,
    caller: usize,
    body: impl FnOnce(&mut Locked) -> Result<T>,
) -> Result<T> {
    let _region = ompt::region(kind, &gpu.device, teams, caller);
    let value = body(gpu)?;
    gpu.memory.finish()?;
    Ok(value)
}

/// Whether kernels can reach all of the host's memory, which takes recoverable page faults.
pub fn reaches_host_memory(device: &Device) -> Result<bool> {
    Ok(device.agent().runtime().gpus_reach_all_memory()?)
}

impl Gpu {
    fn open(index: usize) -> Result<Self> {
        let device = Device::open(index)?;
        Ok(Self {
            memory: Memory::new(device.stream()?),
            device,
            maps: Maps::default(),
            idle_streams: Vec::new(),
            loaded: BTreeMap::new(),
            changes: 0,
            kernels: BTreeMap::new(),
        })
    }

    /// The kernel of a target region.
    pub fn kernel(&mut self, region: usize) -> Result<Arc<TargetKernel>> {
        if let Some(kernel) = self.kernels.get(&region) {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(self.find_kernel(region)?);
        self.kernels.insert(region, kernel.clone());
        Ok(kernel)
    }

    fn find_kernel(&self, region: usize) -> Result<TargetKernel> {
        for Loaded {
            module, symbols, ..
        } in self.loaded.values()
        {
            if let Some(symbol) = symbols.iter().find(|symbol| symbol.host == region) {
                return TargetKernel::new(module, &symbol.name, self.memory.stream());
            }
        }
        Err(libraries::explain_missing(region, &self.device))
    }

    fn unload_all_but(&mut self, ids: &[u64]) -> Result<()> {
        let is_gone = |id: &u64| !ids.contains(id);
        for id in Vec::from_iter(self.loaded.keys().copied().filter(is_gone)) {
            // Those that are running are of other libraries, and show that the device is not idle.
            self.kernels.retain(|_, it| Arc::strong_count(it) > 1);
            if let Some(loaded) = self.loaded.remove(&id) {
                loaded.unload(&mut self.maps, &mut self.memory)?;
            }
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        // In this order, a library that comes meanwhile is seen next time.
        let (changes, ids) = (libraries::changes(), libraries::ids());
        self.unload_all_but(&ids)?;
        ensure!(
            !libraries::share_memory() || reaches_host_memory(&self.device)?,
            "the program requires unified_shared_memory, and {} has XNACK off: set HSA_XNACK=1",
            self.device
        );
        for id in ids {
            if !self.loaded.contains_key(&id)
                && let Some(library) = libraries::copy_for(id, &self.device)
            {
                let loaded = Loaded::new(library, &mut self.maps, &mut self.memory)?;
                self.loaded.insert(id, loaded);
            }
        }
        self.changes = changes;
        Ok(())
    }
}
