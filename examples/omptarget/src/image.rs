//! One library's offload code on one device: loading it, and setting up its globals.

use anyhow::Result;
use hsa_runtime::{Buffer, ErrorKind, Module, Stream};

use crate::abi::{DeviceEnvironment, Entry};
use crate::libraries::{self, Library, Symbol};
use crate::maps::Maps;
use crate::memory::Memory;
use crate::{device, settings};

pub struct Loaded {
    pub module: Module,
    pub symbols: Vec<Symbol>,
    globals: Globals,
}

/// What has been set up for a module before its constructors ran.
struct Globals {
    /// The host addresses that it has mapped.
    mapped: Vec<usize>,
    /// The device addresses of its variables.
    variables: Vec<u64>,
    _heap: Option<Buffer<u8>>,
    _indirect_calls: Buffer<[u64; 2]>,
}

impl Loaded {
    pub fn new(library: Library, maps: &mut Maps, memory: &mut Memory) -> Result<Self> {
        let device = memory.stream().device().clone();
        let setup = |module: &Module| Globals::new(&library, module, maps, memory);
        // SAFETY: the constructors are the program's own.
        let (module, globals) = unsafe { device.load_with_setup(&library.image, setup)? };
        Ok(Self {
            module,
            symbols: library.symbols,
            globals,
        })
    }

    /// Unmaps its variables, and waits for its destructors.
    pub fn unload(self, maps: &mut Maps, memory: &mut Memory) -> Result<()> {
        let Globals {
            mapped, variables, ..
        } = &self.globals;
        mapped.iter().for_each(|&host| maps.forget(host));
        variables.iter().try_for_each(|&at| memory.free(at))?;
        Ok(self.module.close()?)
    }
}

impl Globals {
    fn new(
        library: &Library,
        module: &Module,
        maps: &mut Maps,
        memory: &mut Memory,
    ) -> Result<Self> {
        let stream = memory.stream();
        let calls = indirect_calls(library, module, stream)?;
        let table = stream.upload(&calls)?;
        set_environment(module, stream, &table)?;
        let mut heap = None;
        if let Some(mut global) = optional(module.global("__omp_rtl_device_memory_pool"))? {
            let heap = heap.insert(stream.alloc::<u8>(settings::get()?.heap_bytes)?);
            stream.upload_into(&[heap.as_ptr().address(), heap.len() as u64], &mut global)?;
        }
        stream.synchronize()?;

        // Several libraries can define one C++ inline function or variable. The first one counts.
        let (mut mapped, mut variables) = (Vec::new(), Vec::new());
        for [host, address] in calls {
            // A function pointer that a region captures is translated like any other pointer.
            if maps.lookup(host as usize).is_none() {
                maps.associate(host as usize, 1, address)?;
                mapped.push(host as usize);
            }
        }
        for symbol in library.symbols.iter().filter(|symbol| symbol.is_variable()) {
            if maps.lookup(symbol.host).is_none() {
                let address = memory.adopt(module.global(&symbol.name)?)?;
                maps.associate(symbol.host, symbol.size, address)?;
                if !module.variable(&symbol.name)?.is_writable() {
                    maps.make_constant(symbol.host);
                }
                mapped.push(symbol.host);
                variables.push(address);
                // Where memory is shared, clang leaves the device only a pointer to the variable.
                if let Some(pointer) = symbol.reference.filter(|_| libraries::share_memory()) {
                    memory.write(address, &pointer.to_ne_bytes())?;
                }
            }
        }
        memory.finish()?;
        Ok(Self {
            mapped,
            variables,
            _heap: heap,
            _indirect_calls: table,
        })
    }
}

impl Symbol {
    fn is_indirect(&self) -> bool {
        self.size > 0 && self.flags & (Entry::INDIRECT | Entry::VIRTUAL_TABLE) != 0
    }

    fn is_variable(&self) -> bool {
        self.size > 0 && !self.is_indirect()
    }
}

/// The host's and the device's address of each `declare target indirect` function, and of each slot
/// of a virtual table, in the order in which the device searches them.
fn indirect_calls(library: &Library, module: &Module, stream: &Stream) -> Result<Vec<[u64; 2]>> {
    let mut calls = Vec::new();
    for symbol in library.symbols.iter().filter(|symbol| symbol.is_indirect()) {
        let mut address = [0_u64];
        stream.download_into(&module.global(&symbol.name)?, &mut address)?;
        let slots = (0..symbol.size as u64).step_by(size_of::<usize>());
        calls.extend(slots.map(|slot| [symbol.host as u64 + slot, address[0] + slot]));
    }
    calls.sort_unstable();
    Ok(calls)
}

fn set_environment(module: &Module, stream: &Stream, calls: &Buffer<[u64; 2]>) -> Result<()> {
    let Some(mut global) = optional(module.global("__omp_rtl_device_environment"))? else {
        return Ok(());
    };
    let agent = module.device().agent();
    let environment = DeviceEnvironment {
        debug: 0,
        device_count: device::count()? as u32,
        device_number: module.device().index() as u32,
        dynamic_lds: settings::get()?.dynamic_lds,
        // Only the device's `omp_get_wtime` needs it, and ROCm 5.2 cannot tell.
        clock_frequency: agent.timestamp_frequency().unwrap_or(0),
        indirect_calls: calls.as_ptr().address(),
        indirect_call_count: calls.len() as u64,
        resident_waves: (agent.compute_units()? * agent.max_waves_per_compute_unit()?).into(),
    };
    Ok(stream.upload_into(&[environment], &mut global)?)
}

/// The linker leaves out the variables of the device library that a program does not need.
pub fn optional<T>(found: hsa_runtime::Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?)),
    }
}
