//! What can be asked about memory pools.

use std::ffi::c_void;

use hsa_sys::*;

use super::iterate;
use crate::environment::Release;
use crate::node::{Agent, Pool, PoolKind};
use crate::runtime::{Runtime, call};
use crate::status::{Answer, Failure, Result, put};

impl Runtime {
    /// In an order that changes with the release and the seed, so that nobody counts on it.
    fn pools(&self, owner: Agent) -> impl Iterator<Item = Pool> {
        use PoolKind::*;
        let mut kinds = match (owner, self.environment.release) {
            (Agent::Cpu(_), Release::V7_0) => vec![Fine, ExtendedFine, Kernarg, Coarse],
            (Agent::Cpu(_), _) => vec![Fine, Kernarg, Coarse],
            (Agent::Gpu(_), Release::V5_2) => vec![Coarse, Fine, Lds],
            (Agent::Gpu(_), _) => vec![Coarse, ExtendedFine, Fine, Lds],
        };
        let turns = self.machine.settings().seed as usize % kinds.len();
        kinds.rotate_left(turns);
        kinds.into_iter().map(move |kind| Pool { owner, kind })
    }

    pub fn pool(&self, pool: hsa_amd_memory_pool_t) -> Result<Pool> {
        let handle = pool.handle & !255;
        let owner = self.node.agent(hsa_agent_t { handle }).ok();
        let mut pools = owner.into_iter().flat_map(|owner| self.pools(owner));
        let found = pools.find(|it| it.handle().handle == pool.handle);
        Ok(found.ok_or(HSA_STATUS_ERROR_INVALID_MEMORY_POOL)?)
    }
}

pub unsafe extern "C" fn hsa_amd_agent_iterate_memory_pools(
    agent: hsa_agent_t,
    callback: Option<unsafe extern "C" fn(hsa_amd_memory_pool_t, *mut c_void) -> hsa_status_t>,
    data: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let pools = runtime.pools(runtime.node.agent(agent)?);
        // SAFETY: the caller vouches for the callback.
        unsafe { iterate(pools.map(Pool::handle), callback, data) }
    })
}

pub unsafe extern "C" fn hsa_amd_memory_pool_get_info(
    pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_memory_pool_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let pool = runtime.pool(pool)?;
        let global = pool.kind != PoolKind::Lds;
        let answer: Answer = match attribute {
            HSA_AMD_MEMORY_POOL_INFO_SEGMENT if global => HSA_AMD_SEGMENT_GLOBAL.into(),
            HSA_AMD_MEMORY_POOL_INFO_SEGMENT => HSA_AMD_SEGMENT_GROUP.into(),
            HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS => pool.flags().into(),
            HSA_AMD_MEMORY_POOL_INFO_SIZE if global => runtime.memory.size(pool.owner).into(),
            HSA_AMD_MEMORY_POOL_INFO_SIZE => (64u64 << 10).into(),
            HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED => global.into(),
            HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE
            | HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT => (4096 * u64::from(global)).into(),
            _ => return Err(Failure::not_simulated(format!("attribute {attribute:#x}"))),
        };
        // SAFETY: the caller has room for the attribute.
        unsafe { answer.put(value) }
    })
}

pub unsafe extern "C" fn hsa_amd_agent_memory_pool_get_info(
    agent: hsa_agent_t,
    pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_agent_memory_pool_info_t,
    value: *mut c_void,
) -> hsa_status_t {
    call(|runtime| {
        let (agent, pool) = (runtime.node.agent(agent)?, runtime.pool(pool)?);
        let access = pool.access(agent);
        let linked = agent != pool.owner && access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
        let (link_type, numa_distance) = match linked {
            true => runtime.node.link(agent, pool.owner),
            false => (0, 0),
        };
        let link = hsa_amd_memory_pool_link_info_t {
            min_latency: 0,
            max_latency: 0,
            min_bandwidth: 50_000 * u32::from(linked),
            max_bandwidth: 50_000 * u32::from(linked),
            atomic_support_32bit: linked,
            atomic_support_64bit: linked,
            coherent_support: linked,
            link_type,
            numa_distance,
        };
        // SAFETY: the caller has room for the attribute.
        unsafe {
            match attribute {
                HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS => put(value.cast(), access),
                HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS => put(value.cast(), linked as u32),
                HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO => put(value.cast(), link),
                _ => Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.into()),
            }
        }
    })
}
