//! Copies of one range.

use std::ffi::c_void;

use hsa_sim_gpu::Rect;
use hsa_sys::*;

use super::{KERNEL, TO_DEVICE, TO_HOST, XGMI};
use crate::node::Agent;
use crate::runtime::{Runtime, call};
use crate::status::{Result, put, require};

/// Within one GPU, a copy of this size and more is done by a kernel.
const KERNEL_BYTES: usize = 1 << 20;

/// The agents of a copy.
#[derive(Clone, Copy)]
struct Route {
    to: Agent,
    from: Agent,
}

impl Route {
    fn new(runtime: &Runtime, to: hsa_agent_t, from: hsa_agent_t) -> Result<Self> {
        let (to, from) = (runtime.node.agent(to)?, runtime.node.agent(from)?);
        Ok(Self { to, from })
    }

    /// The GPU that does the copy, and so needs access to both ranges.
    fn gpu(self) -> Option<usize> {
        self.from.gpu().or(self.to.gpu())
    }

    fn default_engine(self, bytes: usize) -> u32 {
        match (self.from, self.to) {
            (Agent::Cpu(_), _) => TO_DEVICE,
            (from, to) if from == to && bytes >= KERNEL_BYTES => KERNEL,
            (from, Agent::Gpu(peer)) if from != self.to => XGMI.start + (peer % XGMI.len()) as u32,
            _ => TO_HOST,
        }
    }

    /// The engines that gfx90a accepts, as a mask.
    fn engines(self) -> u32 {
        let first = match (self.from, self.to) {
            (Agent::Cpu(_), _) => TO_DEVICE,
            (_, Agent::Cpu(_)) => TO_HOST,
            (from, to) if from == to => TO_DEVICE,
            _ => XGMI.start,
        };
        (1 << XGMI.end) - (1 << first)
    }
}

#[allow(clippy::too_many_arguments)]
pub unsafe extern "C" fn hsa_amd_memory_async_copy(
    to: *mut c_void,
    to_agent: hsa_agent_t,
    from: *const c_void,
    from_agent: hsa_agent_t,
    bytes: usize,
    count: u32,
    dependencies: *const hsa_signal_t,
    completion: hsa_signal_t,
) -> hsa_status_t {
    call(|runtime| {
        require(
            !to.is_null() && !from.is_null(),
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        // SAFETY: the caller passes that many signals.
        let order = unsafe { runtime.order(count, dependencies, completion) }?;
        let route = Route::new(runtime, to_agent, from_agent)?;
        let rect = Rect::linear(to as u64, from as u64, bytes as u64);
        match route.gpu() {
            // As in ROCr, the signal is then never completed.
            _ if bytes == 0 => Ok(()),
            Some(gpu) => runtime.submit_copy(gpu, route.default_engine(bytes), rect, &order),
            // SAFETY: between CPUs, the caller vouches for both ranges until the signal changes.
            None => unsafe { runtime.copy_on_host(rect, order) },
        }
    })
}

#[allow(clippy::too_many_arguments)]
pub unsafe extern "C" fn hsa_amd_memory_async_copy_on_engine(
    to: *mut c_void,
    to_agent: hsa_agent_t,
    from: *const c_void,
    from_agent: hsa_agent_t,
    bytes: usize,
    count: u32,
    dependencies: *const hsa_signal_t,
    completion: hsa_signal_t,
    engine: hsa_amd_sdma_engine_id_t,
    force_sdma: bool,
) -> hsa_status_t {
    call(|runtime| {
        require(
            !to.is_null() && !from.is_null(),
            HSA_STATUS_ERROR_INVALID_ARGUMENT,
        )?;
        // SAFETY: the caller passes that many signals.
        let order = unsafe { runtime.order(count, dependencies, completion) }?;
        let route = Route::new(runtime, to_agent, from_agent)?;
        if bytes == 0 {
            return Ok(());
        }
        let exists = engine.is_power_of_two() && engine.ilog2() < XGMI.end;
        let sdma = runtime.environment.sdma;
        let valid = exists && (!sdma || route.engines() & engine != 0);
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let gpu = route.gpu().ok_or(HSA_STATUS_ERROR)?;
        let by_kernel = route.to == route.from && !force_sdma;
        let engine = if by_kernel { KERNEL } else { engine.ilog2() };
        let rect = Rect::linear(to as u64, from as u64, bytes as u64);
        runtime.submit_copy(gpu, engine, rect, &order)
    })
}

pub unsafe extern "C" fn hsa_amd_memory_copy_engine_status(
    to_agent: hsa_agent_t,
    from_agent: hsa_agent_t,
    out: *mut u32,
) -> hsa_status_t {
    call(|runtime| {
        let route = Route::new(runtime, to_agent, from_agent)?;
        require(route.to != route.from, HSA_STATUS_ERROR_INVALID_AGENT)?;
        let gpu = route.gpu().ok_or(HSA_STATUS_ERROR)?;
        let idle = (0..XGMI.end).filter(|&engine| runtime.engines.is_idle(gpu, engine));
        let mask = route.engines() & idle.map(|engine| 1 << engine).sum::<u32>();
        // SAFETY: the caller passes a place for the mask.
        unsafe { put(out, mask) }?;
        require(mask != 0, HSA_STATUS_ERROR_OUT_OF_RESOURCES)
    })
}
