//! Agents and their instruction sets.

use std::ffi::c_void;

use hsa_sim_gpu::{Chip, TICK_NANOS, WAVES_PER_UNIT};
use hsa_sys::*;

use super::iterate;
use crate::environment::Release;
use crate::node::{Agent, CPUS, PCI_BUSES, uuid};
use crate::queue::QUEUE_SIZES;
use crate::runtime::{Runtime, call};
use crate::status::{Answer, Failure, Result, require};

const ISA: hsa_isa_t = hsa_isa_t { handle: 0x90a };

impl Runtime {
    fn agent_info(&self, agent: Agent, attribute: u32) -> Result<Answer> {
        let release = self.environment.release;
        let chip = self.environment.settings.chip;
        let die = agent.gpu().map(|gpu| self.node.dies[gpu]);
        let numa_node = self.node.numa_node(agent);
        let on_gpu = |value: u32| die.map_or(0, |_| value);
        let name = |gpu| Answer::text(die.map_or("Simulated CPU", |_| gpu), 64);
        Ok(match attribute {
            HSA_AGENT_INFO_NAME => name(chip.name()),
            HSA_AMD_AGENT_INFO_PRODUCT_NAME => name(match chip {
                Chip::Gfx90a => "Simulated MI250X",
                Chip::Gfx942 => "Simulated MI300X",
            }),
            HSA_AGENT_INFO_VENDOR_NAME => Answer::text(die.map_or("CPU", |_| "AMD"), 64),
            HSA_AGENT_INFO_DEVICE => on_gpu(HSA_DEVICE_TYPE_GPU).into(),
            HSA_AGENT_INFO_NODE | HSA_AMD_AGENT_INFO_DRIVER_NODE_ID => {
                (die.map_or(numa_node, |die| CPUS + die) as u32).into()
            }
            HSA_AGENT_INFO_WAVEFRONT_SIZE => on_gpu(64).into(),
            HSA_AGENT_INFO_WORKGROUP_MAX_DIM => [on_gpu(1024) as u16; 3].into(),
            HSA_AGENT_INFO_WORKGROUP_MAX_SIZE => on_gpu(1024).into(),
            HSA_AGENT_INFO_GRID_MAX_DIM if release >= Release::V7_0 => {
                [i32::MAX as u32, 65535, 65535].map(on_gpu).into()
            }
            HSA_AGENT_INFO_GRID_MAX_DIM => [on_gpu(u32::MAX); 3].into(),
            HSA_AGENT_INFO_GRID_MAX_SIZE => on_gpu(u32::MAX).into(),
            HSA_AGENT_INFO_QUEUES_MAX => on_gpu(128).into(),
            HSA_AGENT_INFO_QUEUE_MIN_SIZE => on_gpu(*QUEUE_SIZES.start()).into(),
            HSA_AGENT_INFO_QUEUE_MAX_SIZE => on_gpu(*QUEUE_SIZES.end()).into(),
            HSA_AMD_AGENT_INFO_UUID => {
                let text = die.map_or("CPU-XX".into(), uuid);
                Answer::text(&text, text.len() + 1)
            }
            HSA_AMD_AGENT_INFO_BDFID => die.map_or(0, |die| PCI_BUSES[die] << 8).into(),
            HSA_AMD_AGENT_INFO_DOMAIN => 0u32.into(),
            HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT => {
                die.map_or(16, |_| chip.compute_units()).into()
            }
            HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU => on_gpu(WAVES_PER_UNIT).into(),
            HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES => die.is_some().into(),
            HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT => {
                on_gpu(chip.compute_units()).into()
            }
            _ if release < Release::V6_0 => return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.into()),
            HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY => {
                (1_000_000_000 / die.map_or(1, |_| TICK_NANOS)).into()
            }
            HSA_AMD_AGENT_INFO_NUM_XCC => on_gpu(chip.dies()).into(),
            HSA_AMD_AGENT_INFO_MEMORY_AVAIL if die.is_some() => self.memory.free(agent).into(),
            HSA_AMD_AGENT_INFO_NEAREST_CPU => {
                (die.map_or(0, |_| Agent::Cpu(numa_node).handle().handle)).into()
            }
            _ => return Err(Failure::not_simulated(format!("attribute {attribute:#x}"))),
        })
    }
}

pub unsafe extern "C" fn hsa_iterate_agents(
    callback: Option<unsafe extern "C" fn(hsa_agent_t, *mut c_void) -> hsa_status_t>,
    data: *mut c_void,
) -> hsa_status_t {
    // SAFETY: the caller vouches for the callback.
    call(|runtime| unsafe { iterate(runtime.node.agents().map(Agent::handle), callback, data) })
}

pub unsafe extern "C" fn hsa_agent_get_info(
    agent: hsa_agent_t,
    attribute: hsa_agent_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let answer = runtime.agent_info(runtime.node.agent(agent)?, attribute)?;
        // SAFETY: the caller has room for the attribute.
        unsafe { answer.put(value) }
    })
}

pub unsafe extern "C" fn hsa_agent_iterate_isas(
    agent: hsa_agent_t,
    callback: Option<unsafe extern "C" fn(hsa_isa_t, *mut c_void) -> hsa_status_t>,
    data: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let isas = runtime.node.agent(agent)?.gpu().map(|_| ISA);
        // SAFETY: the caller vouches for the callback.
        unsafe { iterate(isas, callback, data) }
    })
}

pub unsafe extern "C" fn hsa_isa_get_info_alt(
    isa: hsa_isa_t,
    attribute: hsa_isa_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        require(isa.handle == ISA.handle, HSA_STATUS_ERROR_INVALID_ISA)?;
        let xnack = if runtime.environment.xnack { '+' } else { '-' };
        let chip = runtime.environment.settings.chip;
        let name = format!("amdgcn-amd-amdhsa--{chip}:sramecc+:xnack{xnack}");
        // ROCr counts the NUL, although the header says that it does not.
        let answer = match attribute {
            HSA_ISA_INFO_NAME_LENGTH => (name.len() as u32 + 1).into(),
            HSA_ISA_INFO_NAME => Answer::text(&name, name.len() + 1),
            _ => return Err(Failure::not_simulated(format!("attribute {attribute:#x}"))),
        };
        // SAFETY: the caller has room for the attribute.
        unsafe { answer.put(value) }
    })
}
