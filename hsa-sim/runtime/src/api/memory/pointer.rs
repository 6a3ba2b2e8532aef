//! `hsa_amd_pointer_info`.

use std::ffi::c_void;

use hsa_sim_gpu::{Block, GpuSet, PAGE};
use hsa_sys::*;

use crate::environment::Release;
use crate::node::{Agent, Pool, PoolKind};
use crate::runtime::{Runtime, call};
use crate::status::{put, require};

impl Runtime {
    fn pointer_info(&self, address: u64) -> (hsa_amd_pointer_info_t, GpuSet) {
        let describe = |type_, block: &Block, host: u64, pool: Pool| {
            let mut len = block.end() - block.address();
            if self.environment.release == Release::V5_2 && type_ == HSA_EXT_POINTER_TYPE_HSA {
                len = len.next_multiple_of(PAGE);
            }
            let info = hsa_amd_pointer_info_t {
                size: 0,
                type_,
                agentBaseAddress: block.address() as *mut c_void,
                hostBaseAddress: host as *mut c_void,
                sizeInBytes: len as usize,
                userData: std::ptr::null_mut(),
                agentOwner: pool.owner.handle(),
                global_flags: pool.flags(),
            };
            (info, block.gpus())
        };
        let coarse = |owner| Pool {
            owner,
            kind: PoolKind::Coarse,
        };
        let allocations = self.memory.allocations.read();
        if let Some((&base, allocation)) = allocations.range(..=address).next_back()
            && address < allocation.region.block.end()
        {
            let (block, pool) = (&allocation.region.block, allocation.pool);
            let host = pool.owner.gpu().map_or(base, |_| 0);
            return describe(HSA_EXT_POINTER_TYPE_HSA, block, host, pool);
        }
        if let Some((host, region)) = self.memory.locks.lock().find(address) {
            let pool = coarse(Agent::Cpu(0));
            return describe(HSA_EXT_POINTER_TYPE_LOCKED, &region.block, host, pool);
        }
        // What is left in VRAM is loaded code, with its variables.
        if let Some(block) = self.machine.memory().find(address)
            && let hsa_sim_gpu::Place::Vram(gpu) = block.place()
        {
            return describe(HSA_EXT_POINTER_TYPE_HSA, &block, 0, coarse(Agent::Gpu(gpu)));
        }
        // SAFETY: it is integers and pointers, and a zero type is `HSA_EXT_POINTER_TYPE_UNKNOWN`.
        (unsafe { std::mem::zeroed() }, GpuSet::NONE)
    }
}

pub unsafe extern "C" fn hsa_amd_pointer_info(
    pointer: *const c_void,
    out: *mut hsa_amd_pointer_info_t,
    allocate: Option<unsafe extern "C" fn(usize) -> *mut c_void>,
    out_count: *mut u32,
    out_agents: *mut *mut hsa_agent_t,
) -> hsa_status_t {
    call(|runtime| {
        require(
            !pointer.is_null() && !out.is_null(),
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        // SAFETY: the caller's structure starts with its own size.
        let room = unsafe { out.cast::<u32>().read() };
        require(room != 0, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let (mut info, gpus) = runtime.pointer_info(pointer as u64);
        info.size = room.min(size_of_val(&info) as u32);
        // SAFETY: both structures have that many bytes.
        unsafe { (out.cast::<u8>()).copy_from((&raw const info).cast(), info.size as usize) };

        let wanted = !out_count.is_null() && !out_agents.is_null();
        let known = info.type_ != HSA_EXT_POINTER_TYPE_UNKNOWN;
        let Some(allocate) = allocate.filter(|_| wanted && known) else {
            return Ok(());
        };
        let mapped = |agent: &Agent| agent.gpu().is_some_and(|gpu| gpus.contains(gpu));
        let agents: Vec<_> = runtime
            .node
            .agents()
            .filter(mapped)
            .map(Agent::handle)
            .collect();
        // SAFETY: the caller passes an allocator like `malloc`, and places for the results.
        unsafe {
            let list = allocate(size_of_val(&agents[..])).cast::<hsa_agent_t>();
            require(!list.is_null(), HSA_STATUS_ERROR_OUT_OF_RESOURCES)?;
            list.copy_from(agents.as_ptr(), agents.len());
            put(out_count, agents.len() as u32)?;
            put(out_agents, list)
        }
    })
}
