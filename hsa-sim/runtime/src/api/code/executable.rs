//! Executables: loading into one, freezing it and destroying it.

use std::collections::HashMap;
use std::ffi::c_char;
use std::ptr::NonNull;

use hsa_sim_gpu::{Backing, BlockSpec, GpuSet, Place};
use hsa_sys::*;

use crate::code::elf::{LoadError, Object};
use crate::code::{Executable, Load, Tables, new_handle};
use crate::ledger::{Entry, Resource};
use crate::memory::host_pages;
use crate::node::Agent;
use crate::runtime::{Runtime, call};
use crate::status::{Failure, Result, put, require};

impl Runtime {
    pub(super) fn stale_executable(&self, executable: hsa_executable_t) -> Failure {
        let what = format!("{:#x} is not a live executable", executable.handle);
        self.crash(HSA_STATUS_ERROR_INVALID_EXECUTABLE, what)
    }

    fn load(&self, target: hsa_executable_t, gpu: usize, reader_handle: u64) -> Result<u64> {
        let Tables {
            readers,
            executables,
            loads,
            symbols,
        } = &mut *self.code.0.lock();
        let executable = executables.get_mut(&target.handle);
        let executable = executable.ok_or_else(|| self.stale_executable(target))?;
        let reader = readers.get_mut(&reader_handle);
        let reader = reader.ok_or(HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER)?;
        require(!executable.frozen, HSA_STATUS_ERROR_FROZEN_EXECUTABLE)?;
        let failure = |error| match error {
            LoadError::Refused(status) => Failure::from(status),
            LoadError::Malformed(why) => self.crash(
                HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
                format_args!("ROCr's loader would trust a malformed code object: {why}"),
            ),
        };

        let object = Object::parse(reader.bytes(self)?, &self.environment).map_err(failure)?;
        // Whole pages, since instructions are fetched ahead.
        let len = (object.span.checked_next_multiple_of(4096)).unwrap_or(u64::MAX);
        let Some(charge) = self.memory.charge(Agent::Gpu(gpu), len) else {
            self.check_queue_list(gpu)?;
            return Err(HSA_STATUS_ERROR_OUT_OF_RESOURCES.into());
        };
        let entry = Entry::new(Resource::Code, len)?;
        let (mut pages, address) = (host_pages(len)?, self.memory.device_address(len));
        let defined = |name: &[u8]| {
            let handle = executable.symbols.get(&(gpu, name.to_vec()))?;
            Some(symbols[handle].address)
        };
        let found = object.load(&mut pages, address, defined).map_err(failure)?;
        let start = NonNull::from(&mut pages[..]).cast();
        let spec = BlockSpec {
            address,
            len,
            place: Place::Vram(gpu),
            fine: false,
            read_only: false,
            name: "code object",
            // SAFETY: the block owns the pages.
            backing: unsafe { Backing::host(start, pages) },
        };
        // The GPU gets it when the executable is frozen.
        let region = self.memory.insert(spec, GpuSet::NONE)?;

        for (name, symbol) in found {
            let handle = *executable
                .symbols
                .entry((gpu, name))
                .or_insert_with(new_handle);
            symbols.insert(handle, symbol);
        }
        let handle = new_handle();
        loads.insert(handle, address..address + object.span);
        reader.users += 1;
        executable.loads.push(Load {
            handle,
            gpu,
            reader: reader_handle,
            region,
            _charge: charge,
            _entry: entry,
        });
        Ok(handle)
    }
}

pub unsafe extern "C" fn hsa_executable_create_alt(
    profile: hsa_profile_t,
    rounding: hsa_default_float_rounding_mode_t,
    _options: *const c_char,
    out: *mut hsa_executable_t,
) -> hsa_status_t {
    call(|runtime| {
        let valid = profile <= HSA_PROFILE_FULL && rounding <= HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR;
        require(valid && !out.is_null(), HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let executable = Executable {
            loads: Vec::new(),
            symbols: HashMap::new(),
            frozen: false,
            _entry: Entry::new(Resource::Executable, 1)?,
        };
        let handle = new_handle();
        runtime.code.0.lock().executables.insert(handle, executable);
        // SAFETY: the caller passes a place for an executable.
        unsafe { put(out, hsa_executable_t { handle }) }
    })
}

pub unsafe extern "C" fn hsa_executable_load_agent_code_object(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    reader: hsa_code_object_reader_t,
    _options: *const c_char,
    out: *mut hsa_loaded_code_object_t,
) -> hsa_status_t {
    call(|runtime| {
        let gpu = runtime.node.agent(agent)?.gpu();
        let gpu = gpu.ok_or(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS)?;
        let handle = runtime.load(executable, gpu, reader.handle)?;
        // SAFETY: the caller passes a place for the handle, or null if it is not wanted.
        let _ = unsafe { put(out, hsa_loaded_code_object_t { handle }) };
        Ok(())
    })
}

pub extern "C" fn hsa_executable_freeze(
    handle: hsa_executable_t,
    _options: *const c_char,
) -> hsa_status_t {
    call(|runtime| {
        let tables = runtime.code.0.lock();
        let executable = tables.executables.get(&handle.handle);
        let gpus = Vec::from_iter(executable.iter().flat_map(|it| &it.loads).map(|it| it.gpu));
        drop(tables);
        for gpu in gpus {
            runtime.wait_to_load_code(gpu)?;
        }
        let tables = &mut *runtime.code.0.lock();
        let executable = tables.executables.get_mut(&handle.handle);
        let executable = executable.ok_or_else(|| runtime.stale_executable(handle))?;
        require(!executable.frozen, HSA_STATUS_ERROR_FROZEN_EXECUTABLE)?;
        for load in &executable.loads {
            if let Some(reader) = tables.readers.get(&load.reader) {
                reader.bytes(runtime)?;
            }
            load.region.block.set_gpus(GpuSet::NONE.with(load.gpu));
        }
        executable.frozen = true;
        Ok(())
    })
}

pub extern "C" fn hsa_executable_destroy(handle: hsa_executable_t) -> hsa_status_t {
    call(|runtime| {
        let tables = &mut *runtime.code.0.lock();
        let executable = tables.executables.remove(&handle.handle);
        let executable = executable.ok_or_else(|| runtime.stale_executable(handle))?;
        for symbol in executable.symbols.values() {
            tables.symbols.remove(symbol);
        }
        let mut freed = Ok(());
        for mut load in executable.loads {
            tables.loads.remove(&load.handle);
            if let Some(reader) = tables.readers.get_mut(&load.reader) {
                reader.users -= 1;
            }
            freed = freed.and(load.region.free());
        }
        freed.map_err(|_| runtime.halted())
    })
}
