//! The simulated node: four CPUs, and up to eight GPUs in pairs, with their pools and links.

mod agent;
mod pool;
mod visible;

use hsa_sim_gpu::{Chip, Place};
use hsa_sys::*;

pub use self::agent::Agent;
pub use self::pool::{Pool, PoolKind};
use crate::environment::Environment;
use crate::status::{Failure, Result};

pub const CPUS: usize = 4;
/// The NUMA node of each MI250X, wired as in the machines that made the card known: not in order.
const NUMA_NODES: [usize; 4] = [3, 1, 0, 2];
pub const PCI_BUSES: [u32; 8] = [0xc1, 0xc6, 0xc9, 0xce, 0xd1, 0xd6, 0xd9, 0xde];

pub struct Node {
    pub chip: Chip,
    /// Which die each visible GPU is.
    pub dies: Vec<usize>,
}

impl Node {
    pub fn new(environment: &Environment) -> Result<Self> {
        let uuids: Vec<_> = (0..environment.settings.gpus).map(uuid).collect();
        let dies = match &environment.visible_devices {
            None => (0..uuids.len()).collect(),
            Some(list) => visible::select(list, &uuids).ok_or_else(|| {
                let detail = format!("ROCR_VISIBLE_DEVICES={list:?} has an empty entry");
                Failure::new(HSA_STATUS_ERROR, detail)
            })?,
        };
        let chip = environment.settings.chip;
        Ok(Self { chip, dies })
    }

    pub fn agents(&self) -> impl Iterator<Item = Agent> {
        let gpus = (0..self.dies.len()).map(Agent::Gpu);
        (0..CPUS).map(Agent::Cpu).chain(gpus)
    }

    pub fn agent(&self, handle: hsa_agent_t) -> Result<Agent> {
        let found = self.agents().find(|it| it.handle().handle == handle.handle);
        Ok(found.ok_or(HSA_STATUS_ERROR_INVALID_AGENT)?)
    }

    pub fn gpu(&self, handle: hsa_agent_t) -> Result<usize> {
        let gpu = self.agent(handle)?.gpu();
        Ok(gpu.ok_or(HSA_STATUS_ERROR_INVALID_AGENT)?)
    }

    /// The number of a GPU's die, which is the same in every process.
    pub fn die(&self, gpu: usize) -> usize {
        self.dies[gpu]
    }

    /// The visible GPU that has the memory which another process describes so.
    pub fn owner_of(&self, place: Place) -> Option<usize> {
        self.dies.iter().position(|&die| place == Place::Vram(die))
    }

    pub fn numa_node(&self, agent: Agent) -> usize {
        match agent {
            Agent::Cpu(index) => index,
            Agent::Gpu(gpu) => NUMA_NODES[self.dies[gpu] / 2],
        }
    }

    /// The kind of link between two agents, and its weight.
    pub fn link(&self, from: Agent, to: Agent) -> (hsa_amd_link_info_type_t, u32) {
        let remote = u32::from(self.numa_node(from) != self.numa_node(to));
        // Each MI300X is wired to every other, and to the host by PCIe.
        let is_mi300x = self.chip == Chip::Gfx942;
        match (from, to) {
            (Agent::Cpu(_), Agent::Cpu(_)) => (HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT, 12),
            (Agent::Gpu(_), Agent::Gpu(_)) if is_mi300x => (HSA_AMD_LINK_INFO_TYPE_XGMI, 15),
            _ if is_mi300x => (HSA_AMD_LINK_INFO_TYPE_PCIE, 20 + 12 * remote),
            (Agent::Gpu(_), Agent::Gpu(_)) => (HSA_AMD_LINK_INFO_TYPE_XGMI, 15 + 15 * remote),
            _ => (HSA_AMD_LINK_INFO_TYPE_XGMI, 15 + 12 * remote),
        }
    }
}

pub fn uuid(die: usize) -> String {
    let unique = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(die as u64 + 1);
    format!("GPU-{unique:016x}")
}
