//! The pools that an agent offers.

use std::fmt;

use hsa_sys::*;

use crate::ffi::{Failure, list, query};
use crate::runtime::health;
use crate::{Agent, Allocation, Error, ErrorKind, Result};

/// How the memory of a pool behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolKind {
    /// Coherent only between kernels. The fastest, and what floating-point atomics need.
    Coarse,
    /// Coherent while a kernel runs.
    Fine,
    /// Fine-grained host memory for kernel arguments.
    Kernarg,
}

impl fmt::Display for PoolKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Coarse => "coarse-grained",
            Self::Fine => "fine-grained",
            Self::Kernarg => "kernarg",
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PoolData {
    raw: hsa_amd_memory_pool_t,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Allocates(PoolKind),
    Lds,
    Other,
}

impl PoolData {
    /// Goes by flags, because the order and number of pools differ between releases.
    fn read(api: &'static Api, raw: hsa_amd_memory_pool_t) -> Result<Self, Failure> {
        // SAFETY: ROCr listed the pool. Each attribute is a `u32`, or a `bool` in its low byte.
        let number =
            |attribute| unsafe { query!(u32, api.hsa_amd_memory_pool_get_info(raw, attribute)) };
        let segment: u32 = number(HSA_AMD_MEMORY_POOL_INFO_SEGMENT)?;
        let role = match segment {
            HSA_AMD_SEGMENT_GROUP => Role::Lds,
            HSA_AMD_SEGMENT_GLOBAL
                if number(HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED)? != 0 =>
            {
                let flags = number(HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)?;
                [
                    (
                        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT,
                        PoolKind::Kernarg,
                    ),
                    (HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED, PoolKind::Fine),
                    (
                        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
                        PoolKind::Coarse,
                    ),
                ]
                .into_iter()
                .find(|(flag, _)| flags & flag != 0)
                .map_or(Role::Other, |(_, kind)| Role::Allocates(kind))
            }
            _ => Role::Other,
        };
        Ok(Self { raw, role })
    }
}

impl Agent {
    /// The pools that can be allocated from. Those of a GPU are views of the same memory.
    #[doc(alias = "hsa_amd_agent_iterate_memory_pools")]
    pub fn pools(&self) -> Result<Vec<MemoryPool>> {
        let pools = self.pool_data()?.iter().filter_map(|pool| match pool.role {
            Role::Allocates(kind) => Some(MemoryPool {
                owner: self.clone(),
                raw: pool.raw,
                kind,
            }),
            Role::Lds | Role::Other => None,
        });
        Ok(pools.collect())
    }

    /// Its pool of this kind. Kernarg pools belong to CPUs: see [`nearest_cpu`](Self::nearest_cpu).
    pub fn pool(&self, kind: PoolKind) -> Result<MemoryPool> {
        self.pools()?
            .into_iter()
            .find(|pool| pool.kind == kind)
            .ok_or_else(|| {
                let operation = format!("find a {kind} memory pool");
                let error = Error::new(ErrorKind::NotFound, operation, "it has none").on(self);
                match kind {
                    PoolKind::Kernarg if self.is_gpu() => error.remedy("ask its nearest CPU"),
                    PoolKind::Fine if self.is_gpu() => {
                        error.remedy("use host memory, or set HSA_FORCE_FINE_GRAIN_PCIE=1")
                    }
                    _ => error,
                }
            })
    }

    /// The most bytes of LDS that a group can have.
    pub fn lds_size(&self) -> Result<u32> {
        match self.pool_data()?.iter().find(|pool| pool.role == Role::Lds) {
            Some(pool) => Ok(size_of_pool(self, pool.raw)? as u32),
            None => Ok(0),
        }
    }

    /// The pool that is reachable if any is: fine-grained VRAM is closed to more peers.
    pub(crate) fn main_pool(&self) -> Result<Option<MemoryPool>> {
        Ok(self
            .pools()?
            .into_iter()
            .min_by_key(|pool| pool.kind != PoolKind::Coarse))
    }

    fn pool_data(&self) -> Result<&[PoolData]> {
        health::check_not_forked()?;
        let api = self.runtime().api();
        let read = || {
            // SAFETY: the agent is valid.
            let pools = unsafe { list!(api.hsa_amd_agent_iterate_memory_pools(self.raw())) }?;
            pools
                .into_iter()
                .map(|raw| PoolData::read(api, raw))
                .collect()
        };
        match self.data().pools.get_or_try_init::<_, Failure>(read) {
            Ok(pools) => Ok(pools),
            Err(failure) => Err(failure.during("list the memory pools").on(self)),
        }
    }
}

fn size_of_pool(owner: &Agent, pool: hsa_amd_memory_pool_t) -> Result<usize> {
    health::check_not_forked()?;
    let api = owner.runtime().api();
    // SAFETY: the pool is valid, and the attribute is a `usize`.
    unsafe {
        query!(
            usize,
            api.hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SIZE)
        )
    }
    .map_err(|failure| failure.during("read the size of a memory pool").on(owner))
}

/// Memory of one agent and one kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(
    alias = "hsa_amd_memory_pool_t",
    alias = "hsa_amd_memory_pool_get_info"
)]
pub struct MemoryPool {
    owner: Agent,
    raw: hsa_amd_memory_pool_t,
    kind: PoolKind,
}

impl MemoryPool {
    /// The pool of `owner` with this handle. An unknown handle is an error.
    pub fn from_raw(owner: &Agent, raw: hsa_amd_memory_pool_t) -> Result<Self> {
        owner
            .pools()?
            .into_iter()
            .find(|pool| pool.raw == raw)
            .ok_or_else(|| {
                let operation = format!("find the memory pool {:#x}", raw.handle);
                Error::new(ErrorKind::NotFound, operation, "it has no such pool").on(owner)
            })
    }

    /// The C handle.
    pub fn raw(&self) -> hsa_amd_memory_pool_t {
        self.raw
    }

    /// The agent whose memory this is.
    pub fn owner(&self) -> &Agent {
        &self.owner
    }

    /// How its memory behaves.
    pub fn kind(&self) -> PoolKind {
        self.kind
    }

    /// Its capacity in bytes, used or not.
    pub fn size(&self) -> Result<usize> {
        size_of_pool(&self.owner, self.raw)
    }

    /// Whether `agent` has, or can be [allowed](Allocation::allow), access to its memory.
    #[doc(alias = "HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS")]
    pub fn is_reachable_from(&self, agent: &Agent) -> Result<bool> {
        health::check_not_forked()?;
        let (api, attribute) = (
            self.owner.runtime().api(),
            HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS,
        );
        // SAFETY: both handles are valid, and the attribute is a `u32`.
        unsafe {
            query!(
                u32,
                api.hsa_amd_agent_memory_pool_get_info(agent.raw(), self.raw, attribute)
            )
        }
        .map(|access| access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED)
        .map_err(|failure| {
            failure
                .during(format_args!("read the access to {}", self.owner))
                .on(agent)
        })
    }

    /// Allocates `bytes`, which must not be 0, aligned to 4 KiB and with any contents.
    ///
    /// Only the owner can reach it. That holds for host memory too, kernarg memory included,
    /// until a GPU is [allowed](Allocation::allow) to.
    #[doc(alias = "hsa_amd_memory_pool_allocate")]
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        match self.kind {
            PoolKind::Kernarg => self.allocate_kernargs(bytes),
            _ => Allocation::new(self, bytes, HSA_AMD_MEMORY_POOL_STANDARD_FLAG),
        }
    }

    /// Allocates `bytes` for kernel arguments, as [`allocate`](Self::allocate) does in a kernarg
    /// pool. They are mapped as executable, which the firmware of some GPUs insists on.
    #[doc(alias = "HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG")]
    pub fn allocate_kernargs(&self, bytes: usize) -> Result<Allocation> {
        let flags = if self.owner.runtime().release().has_executable_flag() {
            HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG
        } else {
            HSA_AMD_MEMORY_POOL_STANDARD_FLAG
        };
        Allocation::new(self, bytes, flags)
    }

    /// Allocates `bytes` that `agents` can reach too. If the grant fails, the memory is freed.
    pub fn allocate_for(&self, bytes: usize, agents: &[&Agent]) -> Result<Allocation> {
        let allocation = self.allocate(bytes)?;
        allocation.allow_all(agents)?;
        Ok(allocation)
    }
}
