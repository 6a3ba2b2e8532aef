//! The table of what differs between releases of ROCr.
//!
//! Each method of [`Release`] is one row, with the place in ROCr's source that it comes from. Files
//! are under `runtime/hsa-runtime/core/runtime/`, and pull requests are those of ROCm/rocm-systems.

use std::fmt;

use hsa_sys::*;

use crate::Result;
use crate::ffi::{Failure, query};

/// The release of ROCm that the running ROCr belongs to, as far as they behave differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Release {
    /// ROCm 5.2 to 5.7.
    V5,
    /// ROCm 6.0.
    V6_0,
    /// ROCm 6.1.
    V6_1,
    /// ROCm 6.2.
    V6_2,
    /// ROCm 6.3.
    V6_3,
    /// ROCm 6.4.
    V6_4,
    /// ROCm 7.0 to 7.2.
    V7,
    /// Anything after ROCm 7.2. Where in doubt, it is taken to have the faults of 7.2.
    Later,
}

use Release::*;

impl Release {
    /// ROCr does not tell its release, but from 6.1 it tells the version of AMD's extension, whose
    /// history is at the top of `hsa_ext_amd.h`.
    #[doc(alias = "HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR")]
    pub(super) fn detect(api: &'static Api) -> Result<Self> {
        let part = |attribute| {
            // SAFETY: both parts of the version are a `u16`.
            unsafe { query!(u16, api.hsa_system_get_info(attribute)) }
        };
        let read = || -> Result<_, Failure> {
            let major = part(HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR)?;
            Ok((major, part(HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR)?))
        };
        Ok(match read() {
            Ok((..=1, ..=5)) => V6_1,
            // 6.3 kept the version of 6.2. Its one addition to the extension tells them apart.
            Ok((1, 6)) if api.hsa_amd_enable_logging.is_present() => V6_3,
            Ok((1, 6)) => V6_2,
            Ok((1, 7)) => V6_4,
            Ok((1, 8..=15)) => V7,
            Ok(_) => Later,
            Err(failure) if failure.status.raw() != HSA_STATUS_ERROR_INVALID_ARGUMENT => {
                return Err(failure.during("read the version of AMD's extension"));
            }
            // Version 1.4, that of 6.0, is defined as the one with the virtual memory API.
            Err(_) if api.hsa_amd_vmem_map.is_present() => V6_0,
            Err(_) => V5,
        })
    }

    /// The newest code object version that it loads (`LoadCodeObject` in `loader/executable.cpp`).
    pub fn max_code_object_version(self) -> u8 {
        if self >= V6_2 { 6 } else { 5 }
    }

    /// Whether a copy between two GPUs must [name its engine](crate::RawCopy::engine).
    ///
    /// Left to themselves, these releases split the copy over several engines (`GpuAgent::DmaCopy`
    /// in `amd_gpu_agent.cpp`) and report no memory fault until it ends, which after a fault is
    /// never. Elsewhere ROCr's own choice is the faster one.
    pub fn needs_named_peer_engine(self) -> bool {
        (V6_0..=V6_2).contains(&self)
    }

    /// Whether virtual memory is mapped for the GPU that is named. 6.0 has the functions, but always
    /// maps for the memory's owner (`MappedHandleAllowedAgent::EnableAccess` in `runtime.cpp`).
    pub(crate) fn has_virtual_memory(self) -> bool {
        self >= V6_1
    }

    /// Whether the IPC handles of allocations in one block share a token, which freeing any of them
    /// wipes (`IPCCreate` and `FreeMemory` in `runtime.cpp`, since pull request 795).
    pub(crate) fn shares_ipc_tokens(self) -> bool {
        self >= V7
    }

    /// Whether ROCr crashes when it cannot create a queue. [`Queue`](crate::Queue) survives that.
    ///
    /// `GpuAgent::QueueCreate` then releases scratch that it never acquired, and from 7.0
    /// `ReleaseQueueMainScratch` no longer checks (`amd_gpu_agent.cpp`). Pull request 2850 cures it.
    pub fn crashes_on_a_refused_queue(self) -> bool {
        self >= V7
    }

    /// Whether a queue's mask of compute units can be read back under `HSA_CU_MASK`. In 7.2.4 it
    /// has not been recorded, and an assertion fails (`AqlQueue::GetCUMasking` in `amd_aql_queue.cpp`).
    pub(crate) fn reports_a_narrowed_mask(self) -> bool {
        self < V7
    }

    /// Whether pool memory is executable only on request (`hsa_amd_memory_pool_allocate` in
    /// `hsa_ext_amd.cpp`). Until 6.3 all of it is, and 6.0 and 6.1 refuse the flag.
    pub(crate) fn has_executable_flag(self) -> bool {
        self >= V6_4
    }

    /// Whether ROCr keeps a pointer to a destroyed queue, and follows it when VRAM runs out
    /// (`aql_queues_` and `GpuAgent::Trim` in `amd_gpu_agent.cpp`).
    pub(crate) fn remembers_destroyed_queues(self) -> bool {
        self >= V6_1
    }

    /// Whether `hsa_queue_destroy` can sleep through the event thread's answer, since they wait
    /// on one event (`~AqlQueue` in `amd_aql_queue.cpp`).
    pub(crate) fn may_hang_destroying_a_queue(self) -> bool {
        self == V5
    }

    /// Whether ROCr is known never to touch the ring of a stopped queue that is not destroyed. In
    /// these releases only `~AqlQueue` frees it, and shutting down leaves queues alone.
    pub(crate) fn ignores_abandoned_rings(self) -> bool {
        (V6_1..=V7).contains(&self)
    }

    /// Whether asking a queue without scratch to give it back is harmless. This is the check that
    /// `ReleaseQueueMainScratch` lost.
    pub(crate) fn can_release_absent_scratch(self) -> bool {
        !self.crashes_on_a_refused_queue()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            V5 => "ROCm 5",
            V6_0 => "ROCm 6.0",
            V6_1 => "ROCm 6.1",
            V6_2 => "ROCm 6.2",
            V6_3 => "ROCm 6.3",
            V6_4 => "ROCm 6.4",
            V7 => "ROCm 7.0 to 7.2",
            Later => "a ROCm after 7.2",
        })
    }
}
