//! An agent, and the handle that stands for it.

use hsa_sys::*;

const FIRST_CPU_HANDLE: u64 = 0x51c0_0000;
const FIRST_GPU_HANDLE: u64 = 0x51d0_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// By NUMA node.
    Cpu(usize),
    /// By its place among the visible GPUs, which is also its number in the machine.
    Gpu(usize),
}

impl Agent {
    pub fn handle(self) -> hsa_agent_t {
        let handle = match self {
            Self::Cpu(index) => FIRST_CPU_HANDLE + 256 * index as u64,
            Self::Gpu(index) => FIRST_GPU_HANDLE + 256 * index as u64,
        };
        hsa_agent_t { handle }
    }

    pub fn gpu(self) -> Option<usize> {
        match self {
            Self::Cpu(_) => None,
            Self::Gpu(gpu) => Some(gpu),
        }
    }
}
