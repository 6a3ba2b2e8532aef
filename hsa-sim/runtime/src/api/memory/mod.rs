//! Memory from pools, locked, virtual, managed and shared memory, and what can be asked about a
//! pointer.

pub mod allocation;
pub mod lock;
pub mod pointer;
pub mod sharing;
pub mod svm;
pub mod virtual_memory;

use hsa_sim_gpu::GpuSet;
use hsa_sys::*;

use crate::runtime::Runtime;
use crate::status::Result;

impl Runtime {
    /// The GPUs in a list of agents.
    fn gpu_set(&self, agents: &[hsa_agent_t]) -> Result<GpuSet> {
        agents.iter().try_fold(GpuSet::NONE, |set, &agent| {
            Ok((self.node.agent(agent)?.gpu()).map_or(set, |gpu| set.with(gpu)))
        })
    }
}
