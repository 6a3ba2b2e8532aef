//! The attributes of the process's own pages, translated to and from those of the machine.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hsa_sim_gpu::{PAGE, Place, SvmAccess, SvmAttributes, SvmError, SvmFlags, SvmSummary};
use hsa_sys::*;

use crate::node::Agent;
use crate::runtime::{Runtime, call};
use crate::signal::Condition;
use crate::status::{Failure, Result, require};

type Pair = hsa_amd_svm_attribute_pair_t;

const FLAGS: [(u32, SvmFlags); 4] = [
    (HSA_AMD_SVM_ATTRIB_READ_ONLY, SvmFlags::READ_ONLY),
    (HSA_AMD_SVM_ATTRIB_HIVE_LOCAL, SvmFlags::HIVE_LOCAL),
    (HSA_AMD_SVM_ATTRIB_READ_MOSTLY, SvmFlags::READ_MOSTLY),
    (HSA_AMD_SVM_ATTRIB_GPU_EXEC, SvmFlags::EXECUTABLE),
];
const ACCESSES: [(u32, Option<SvmAccess>); 3] = [
    (
        HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE,
        Some(SvmAccess::Migrating),
    ),
    (
        HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE,
        Some(SvmAccess::InPlace),
    ),
    (HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS, None),
];

fn look_up<T: Copy>(table: &[(u32, T)], attribute: u64) -> Option<T> {
    let row = table.iter().find(|row| u64::from(row.0) == attribute);
    row.map(|row| row.1)
}

fn pages(start: *mut c_void, size: usize) -> Range<u64> {
    let end = (start as u64).saturating_add(size as u64);
    start as u64 / PAGE * PAGE..end.saturating_add(PAGE - 1) / PAGE * PAGE
}

fn place_of(agent: Agent) -> Place {
    agent.gpu().map_or(Place::Host, Place::Vram)
}

/// The driver knows only "the host", for which ROCr names the first CPU.
fn handle_of(place: Option<Place>) -> u64 {
    match place {
        None => 0,
        Some(Place::Host) => Agent::Cpu(0).handle().handle,
        Some(Place::Vram(gpu)) => Agent::Gpu(gpu).handle().handle,
    }
}

impl From<SvmError> for Failure {
    fn from(error: SvmError) -> Self {
        Self::new(HSA_STATUS_ERROR, error)
    }
}

impl Runtime {
    fn set_svm_attribute(
        &self,
        to: &mut SvmAttributes,
        &Pair { attribute, value }: &Pair,
    ) -> Result {
        let agent = || self.node.agent(hsa_agent_t { handle: value });
        if let Some(flag) = look_up(&FLAGS, attribute) {
            to.flags.set(flag, value != 0);
        } else if let Some(access) = look_up(&ACCESSES, attribute) {
            match agent()? {
                Agent::Gpu(gpu) => to.set_access(gpu, access),
                Agent::Cpu(_) => to.flags.set(SvmFlags::HOST_ACCESS, access.is_some()),
            }
        } else {
            let fine = u64::from(HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED);
            let is_grain = value == fine || value == HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED.into();
            match attribute as u32 {
                HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG if is_grain => {
                    to.flags.set(SvmFlags::COHERENT, value == fine)
                }
                HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => to.granularity = value.min(18) as u32,
                HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION if value == 0 => to.preferred = None,
                HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION => to.preferred = Some(place_of(agent()?)),
                _ => return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.into()),
            }
        }
        Ok(())
    }

    fn get_svm_attribute(&self, from: &SvmSummary, Pair { attribute, value }: &mut Pair) -> Result {
        let common = from.common;
        if let Some(flag) = look_up(&FLAGS, *attribute) {
            *value = (common.flags & flag).bits().into();
            return Ok(());
        }
        match *attribute as u32 {
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG => {
                *value = u64::from(if common.flags.contains(SvmFlags::COHERENT) {
                    HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED
                } else if from.any_flags.contains(SvmFlags::COHERENT) {
                    HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE
                } else {
                    HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED
                });
            }
            HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => *value = common.granularity.into(),
            HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION => *value = handle_of(common.preferred),
            HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION => *value = handle_of(common.prefetched),
            HSA_AMD_SVM_ATTRIB_ACCESS_QUERY => {
                let access = match self.node.agent(hsa_agent_t { handle: *value })? {
                    Agent::Gpu(gpu) => common.access_of(gpu),
                    Agent::Cpu(_) => (common.flags.contains(SvmFlags::HOST_ACCESS))
                        .then_some(SvmAccess::Migrating),
                };
                let row = ACCESSES.iter().find(|row| row.1 == access);
                *attribute = row.map_or(*attribute, |row| row.0.into());
            }
            _ => return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.into()),
        }
        Ok(())
    }
}

/// # Safety
///
/// `first` is null, or points to `count` items that nothing else uses meanwhile.
unsafe fn list<'a, T>(first: *mut T, count: usize) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    require(!first.is_null(), HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts_mut(first, count) })
}

pub unsafe extern "C" fn hsa_amd_svm_attributes_set(
    start: *mut c_void,
    size: usize,
    pairs: *mut Pair,
    count: usize,
) -> hsa_status_t {
    call(|runtime| {
        // SAFETY: the caller passes that many pairs.
        let (pairs, memory) = (unsafe { list(pairs, count) }?, runtime.machine.memory());
        let apply = |to: &mut SvmAttributes| {
            pairs
                .iter()
                .try_for_each(|pair| runtime.set_svm_attribute(to, pair))
        };
        // The list is checked whole before anything changes.
        apply(&mut memory.svm(pages(start, size))?.common)?;
        // SAFETY: the program keeps the pages for as long as it gives GPUs work on them.
        Ok(unsafe { memory.change_svm(pages(start, size), |to| _ = apply(to)) }?)
    })
}

pub unsafe extern "C" fn hsa_amd_svm_attributes_get(
    start: *mut c_void,
    size: usize,
    pairs: *mut Pair,
    count: usize,
) -> hsa_status_t {
    call(|runtime| {
        let summary = runtime.machine.memory().svm(pages(start, size))?;
        // SAFETY: the caller passes that many pairs.
        let mut pairs = unsafe { list(pairs, count) }?.iter_mut();
        pairs.try_for_each(|pair| runtime.get_svm_attribute(&summary, pair))
    })
}

pub unsafe extern "C" fn hsa_amd_svm_prefetch_async(
    start: *mut c_void,
    size: usize,
    agent: hsa_agent_t,
    count: u32,
    dependencies: *const hsa_signal_t,
    completion: hsa_signal_t,
) -> hsa_status_t {
    call(|runtime| {
        let (pages, place) = (pages(start, size), place_of(runtime.node.agent(agent)?));
        // SAFETY: the caller passes that many signals, which are only read.
        let dependencies =
            (0..count as usize).map(|index| runtime.signal(unsafe { *dependencies.add(index) }));
        let dependencies = dependencies.collect::<Result<Vec<_>>>()?;
        let completion = (completion.handle != 0).then(|| runtime.signal(completion));
        let (completion, runtime) = (completion.transpose()?, Arc::clone(runtime));
        let prefetch = move || {
            std::thread::sleep(runtime.machine.settings().latency);
            for signal in dependencies {
                while signal.wait(Condition(HSA_SIGNAL_CONDITION_EQ, 0), Duration::MAX) != 0 {}
            }
            let change = |to: &mut SvmAttributes| to.prefetched = Some(place);
            // SAFETY: the program keeps the pages for as long as it gives GPUs work on them.
            if let Err(error) = unsafe { runtime.machine.memory().change_svm(pages, change) } {
                let what = format!("ROCr asserts that a prefetch succeeds, but {error}");
                let _ = runtime.fault(hsa_sim_gpu::Check::Crash, what);
            }
            if let Some(signal) = completion {
                signal.decrement();
            }
        };
        let thread = std::thread::Builder::new()
            .name("sim prefetch".into())
            .spawn(prefetch);
        thread
            .map(drop)
            .map_err(|error| Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, error))
    })
}
