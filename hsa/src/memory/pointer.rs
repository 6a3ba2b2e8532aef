//! What ROCr knows about an address, whoever allocated it.

use std::ptr;

use hsa_sys::*;

use crate::ffi::{self, call};
use crate::runtime::health;
use crate::{Agent, Result, Runtime};

/// The block that an address lies in.
#[derive(Clone, Debug)]
#[doc(alias = "hsa_amd_pointer_info_t")]
pub struct PointerInfo {
    owner: Option<Agent>,
    agent_base: u64,
    host_base: Option<u64>,
    len: usize,
    is_locked: bool,
    accessible: Vec<Agent>,
}

#[allow(clippy::len_without_is_empty, reason = "a block is never empty")]
impl PointerInfo {
    /// The agent whose memory it is, unless a mask hides it.
    pub fn owner(&self) -> Option<&Agent> {
        self.owner.as_ref()
    }

    /// The start of the block, as GPUs address it.
    pub fn agent_base(&self) -> u64 {
        self.agent_base
    }

    /// The start of the block, as the host addresses it. `None` for device memory.
    pub fn host_base(&self) -> Option<u64> {
        self.host_base
    }

    /// The size of the block in bytes. ROCm 5.2 rounds it up to whole pages.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether this is the host's own memory, locked in place.
    pub fn is_locked(&self) -> bool {
        self.is_locked
    }

    /// The GPUs that it is mapped to.
    pub fn accessible(&self) -> &[Agent] {
        &self.accessible
    }
}

impl Runtime {
    /// The block that `address` lies in, be it ours, HIP's or MPI's.
    ///
    /// `None` for ordinary host memory, and for locked memory where the driver uses SVM.
    #[doc(alias = "hsa_amd_pointer_info")]
    pub fn pointer_info(&self, address: u64) -> Result<Option<PointerInfo>> {
        // ROCr's own pages are mapped to masked GPUs too, and listing those fails an assertion.
        // Asked without a list, releases after 5.2 call such pages unknown.
        if self.raw_pointer_info(address, None)?.is_none() {
            return Ok(None);
        }
        let (mut count, mut list) = (0, ptr::null_mut());
        let Some(info) = self.raw_pointer_info(address, Some((&mut count, &mut list)))? else {
            return Ok(None);
        };
        let mut accessible = Vec::new();
        if !list.is_null() {
            // SAFETY: ROCr filled `count` handles into memory from `malloc`, which is now ours.
            unsafe {
                let handles = std::slice::from_raw_parts(list, count as usize);
                accessible.extend(handles.iter().filter_map(|&raw| self.find_agent(raw)));
                libc::free(list.cast());
            }
        }
        let is_locked = info.type_ == HSA_EXT_POINTER_TYPE_LOCKED;
        let owner = self.find_agent(info.agentOwner);
        // ROCr gives a host address even for VRAM that the host cannot touch.
        let is_host = is_locked || owner.as_ref().is_some_and(Agent::is_cpu);
        let host_base = info.hostBaseAddress.expose_provenance() as u64;
        Ok(Some(PointerInfo {
            owner,
            agent_base: info.agentBaseAddress.expose_provenance() as u64,
            host_base: (is_host && host_base != 0).then_some(host_base),
            len: info.sizeInBytes,
            is_locked,
            accessible,
        }))
    }

    /// `agents` receives the count of agents with access, and their list, from `malloc`.
    pub(crate) fn raw_pointer_info(
        &self,
        address: u64,
        agents: Option<(&mut u32, &mut *mut hsa_agent_t)>,
    ) -> Result<Option<hsa_amd_pointer_info_t>> {
        health::check_not_forked()?;
        if address == 0 {
            return Ok(None);
        }
        let size = size_of::<hsa_amd_pointer_info_t>() as u32;
        let mut info = hsa_amd_pointer_info_t {
            size,
            ..Default::default()
        };
        let (allocate, count, list) = match agents {
            Some((count, list)) => (
                Some(libc::malloc as _),
                ptr::from_mut(count),
                ptr::from_mut(list),
            ),
            None => (None, ptr::null_mut(), ptr::null_mut()),
        };
        let api = self.api();
        // SAFETY: the address is only looked up, and `size` bounds what is written to `info`.
        unsafe {
            call!(api.hsa_amd_pointer_info(ffi::pointer(address), &mut info, allocate, count, list))
        }
        .map_err(|failure| failure.during(format_args!("look up the address {address:#x}")))?;
        if info.type_ != HSA_EXT_POINTER_TYPE_UNKNOWN {
            return Ok(Some(info));
        }
        if !list.is_null() {
            // SAFETY: for a freed fragment ROCr makes the list all the same. Else it is null.
            unsafe { libc::free(list.replace(ptr::null_mut()).cast()) };
        }
        Ok(None)
    }
}
