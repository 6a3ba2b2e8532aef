//! Memory pools, and who can reach them.

use hsa_sys::*;

use super::agent::Agent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Coarse = 1,
    Fine,
    ExtendedFine,
    Kernarg,
    Lds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub owner: Agent,
    pub kind: PoolKind,
}

impl Pool {
    pub fn handle(self) -> hsa_amd_memory_pool_t {
        let handle = self.owner.handle().handle + self.kind as u64;
        hsa_amd_memory_pool_t { handle }
    }

    pub fn flags(self) -> u32 {
        match self.kind {
            PoolKind::Coarse => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
            PoolKind::Fine => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
            PoolKind::ExtendedFine => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED,
            PoolKind::Kernarg => {
                HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED
                    | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT
            }
            PoolKind::Lds => 0,
        }
    }

    pub fn access(self, agent: Agent) -> hsa_amd_memory_pool_access_t {
        match (agent, self.owner, self.kind) {
            _ if agent == self.owner => HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT,
            (Agent::Cpu(_), Agent::Cpu(_), _) => HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT,
            // VRAM is never mapped for the host here, as without a large BAR, so that a stray
            // dereference of a device address is caught.
            (_, _, PoolKind::Lds) | (Agent::Cpu(_), _, _) => {
                HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED
            }
            _ => HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT,
        }
    }
}
