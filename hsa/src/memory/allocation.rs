//! A block from a memory pool.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Pod;
use hsa_sys::*;

use crate::ffi::{self, call};
use crate::runtime::health;
use crate::{Agent, Error, ErrorKind, MemoryPool, Result, lock};

/// A block of host or device memory, freed on drop.
///
/// Freeing does not wait for the GPU: whoever submits work on it keeps it alive until that ends.
#[derive(Debug)]
pub struct Allocation {
    pool: MemoryPool,
    address: u64,
    len: usize,
    /// The GPUs allowed so far. ROCr replaces the set on each grant, so all are passed each time.
    allowed: Mutex<Vec<hsa_agent_t>>,
    was_exported: AtomicBool,
    owned: bool,
}

#[allow(clippy::len_without_is_empty, reason = "an allocation is never empty")]
impl Allocation {
    pub(super) fn new(pool: &MemoryPool, len: usize, flags: u32) -> Result<Self> {
        health::check()?;
        let (owner, kind) = (pool.owner(), pool.kind());
        let (api, node) = (owner.runtime().api(), owner.node());
        let operation = || format!("allocate {len} bytes of {kind} memory");
        // Past `isize::MAX`, ROCr's rounding to whole pages would wrap.
        let refusal = match len {
            0 => Some((ErrorKind::InvalidArgument, "an allocation cannot be empty")),
            _ if len > isize::MAX as usize => {
                Some((ErrorKind::OutOfMemory, "no pool is that large"))
            }
            _ => None,
        };
        if let Some((kind, reason)) = refusal {
            return Err(Error::new(kind, operation(), reason).on(owner));
        }
        let mut base = ptr::null_mut();
        let allocating = owner.runtime().allocating();
        // SAFETY: the pool is valid.
        let result =
            unsafe { call!(api.hsa_amd_memory_pool_allocate(pool.raw(), len, flags, &mut base)) };
        drop(allocating);
        if let Err(failure) = result {
            tracing::debug!(node, bytes = len, %kind, status = %failure.status, "allocation failed");
            return Err(as_out_of_memory(failure.during(operation())).on(owner));
        }
        let allocation = Self::adopt(pool, base.expose_provenance() as u64, len, Vec::new());
        tracing::debug!(node, bytes = len, %kind, address = ?base, "allocated");
        Ok(allocation)
    }

    fn adopt(pool: &MemoryPool, address: u64, len: usize, allowed: Vec<hsa_agent_t>) -> Self {
        pool.owner()
            .runtime()
            .allocations()
            .insert(address, len, pool.owner());
        Self {
            pool: pool.clone(),
            address,
            len,
            allowed: Mutex::new(allowed),
            was_exported: AtomicBool::new(false),
            owned: true,
        }
    }

    /// Takes over a block, with the access that it has been granted. If this fails, the caller
    /// still owns it.
    ///
    /// # Safety
    ///
    /// `hsa_amd_memory_pool_allocate` gave `address` for at least `len` bytes of `pool`. Nothing
    /// else frees it, or uses it except as the methods here allow.
    pub unsafe fn from_raw(pool: &MemoryPool, address: u64, len: usize) -> Result<Self> {
        Ok(Self::adopt(
            pool,
            address,
            len,
            gpus_with_access(pool, address)?,
        ))
    }

    /// A handle to memory that belongs to someone else, such as HIP. Dropping or closing it frees
    /// nothing.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `address` are the start of a block of `pool`, which stays allocated for as long
    /// as the result lives. Until then nothing else changes who may reach the block, or uses those
    /// bytes except as the methods here allow.
    pub unsafe fn borrow_raw(pool: &MemoryPool, address: u64, len: usize) -> Result<Self> {
        Ok(Self {
            pool: pool.clone(),
            address,
            len,
            allowed: Mutex::new(gpus_with_access(pool, address)?),
            was_exported: AtomicBool::new(false),
            owned: false,
        })
    }

    /// Gives up the block without freeing it, and returns its address.
    pub fn into_raw(mut self) -> u64 {
        if std::mem::take(&mut self.owned) && !health::is_forked() {
            self.pool
                .owner()
                .runtime()
                .allocations()
                .forget(self.address);
        }
        self.address
    }

    /// Its address, the same for every agent that can reach it.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes, as requested.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The pool that it came from.
    #[inline]
    pub fn pool(&self) -> &MemoryPool {
        &self.pool
    }

    /// Lets `agent` reach it too. Nobody loses access, and asking again costs no call.
    ///
    /// A CPU always reaches host memory, and this crate never opens VRAM to one.
    #[doc(alias = "hsa_amd_agents_allow_access")]
    pub fn allow(&self, agent: &Agent) -> Result<()> {
        self.allow_all(&[agent])
    }

    pub(super) fn allow_all(&self, agents: &[&Agent]) -> Result<()> {
        health::check_not_forked()?;
        let owner = self.pool.owner();
        let operation = |agent: &Agent| {
            format!(
                "allow {agent} to reach {} bytes at {:#x}",
                self.len, self.address
            )
        };
        let mut allowed = lock(&self.allowed);
        let mut wanted = Vec::new();
        let mut newest = None;
        for &agent in agents {
            let has_access = agent == owner || (agent.is_cpu() && owner.is_cpu());
            if has_access || allowed.contains(&agent.raw()) || wanted.contains(&agent.raw()) {
                continue;
            }
            if agent.is_cpu() || (owner.is_gpu() && !self.pool.is_reachable_from(agent)?) {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    operation(agent),
                    "there is no path",
                )
                .on(owner)
                .remedy("copy through host memory"));
            }
            wanted.push(agent.raw());
            newest = Some(agent);
        }
        let Some(newest) = newest else {
            return Ok(());
        };
        wanted.extend(&*allowed);
        let (api, base) = (owner.runtime().api(), ffi::pointer(self.address));
        let (count, list) = (wanted.len() as u32, wanted.as_ptr());
        // SAFETY: `base` is the start of a live block, and the list holds `count` valid agents.
        unsafe { call!(api.hsa_amd_agents_allow_access(count, list, ptr::null(), base)) }
            .map_err(|failure| failure.during(operation(newest)).on(owner))?;
        *allowed = wanted;
        Ok(())
    }

    /// Copies `values` into host memory, `offset` bytes from its start.
    pub fn write<T: Pod>(&mut self, offset: usize, values: &[T]) -> Result<()> {
        let bytes = size_of_val(values);
        let place = self.host_range("write", offset, bytes)?;
        // SAFETY: the range is host memory inside the block, which `&mut self` has to itself.
        unsafe { place.copy_from_nonoverlapping(values.as_ptr().cast(), bytes) };
        Ok(())
    }

    /// Fills `values` from host memory, `offset` bytes from its start.
    pub fn read<T: Pod>(&self, offset: usize, values: &mut [T]) -> Result<()> {
        let bytes = size_of_val(values);
        let place = self.host_range("read", offset, bytes)?;
        // SAFETY: the range is host memory inside the block, and any bytes are a valid `T`. Only
        // an unsafe submission can have a GPU write it now, and its contract forbids this call.
        unsafe { place.copy_to_nonoverlapping(values.as_mut_ptr().cast(), bytes) };
        Ok(())
    }

    fn host_range(&self, verb: &str, offset: usize, bytes: usize) -> Result<*mut u8> {
        health::check_not_forked()?;
        let owner = self.pool.owner();
        let refuse = |reason: &str| {
            let operation = format!("{verb} {bytes} bytes at offset {offset}");
            Error::new(ErrorKind::InvalidArgument, operation, reason).on(owner)
        };
        if !owner.is_cpu() {
            return Err(refuse("the host cannot touch device memory").remedy("use a Transfer"));
        }
        if offset.checked_add(bytes).is_none_or(|end| end > self.len) {
            return Err(refuse(&format!("the allocation has {} bytes", self.len)));
        }
        Ok(ffi::pointer(self.address + offset as u64).cast())
    }

    /// Frees it now, and reports a failure that `Drop` could only record.
    #[doc(alias = "hsa_amd_memory_pool_free")]
    pub fn close(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.owned) {
            return Ok(());
        }
        health::check_not_forked()?;
        let (owner, address, len) = (self.pool.owner().clone(), self.address, self.len);
        let may_wipe_token =
            *self.was_exported.get_mut() && owner.runtime().release().shares_ipc_tokens();
        let free = move || {
            let (runtime, base) = (owner.runtime(), ffi::pointer(address));
            // First, because another thread may be given this address the moment it is free.
            runtime.allocations().mark_freed(address);
            let api = runtime.api();
            // SAFETY: the block is ours, and `owned` lets this run once.
            unsafe { call!(api.hsa_amd_memory_pool_free(base)) }.map_err(|failure| {
                let error = failure.during(format_args!("free {len} bytes")).on(&owner);
                runtime.not_released(format_args!("memory {address:#x}"), error)
            })?;
            tracing::debug!(node = owner.node(), bytes = len, address = ?base, "freed");
            Ok(())
        };
        if may_wipe_token {
            crate::ipc::free_exported(address, free)
        } else {
            free()
        }
    }

    pub(crate) fn note_export(&self) {
        self.was_exported.store(true, Ordering::Relaxed);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        _ = self.release();
    }
}

fn gpus_with_access(pool: &MemoryPool, address: u64) -> Result<Vec<hsa_agent_t>> {
    let info = pool.owner().runtime().pointer_info(address)?;
    let agents = info.iter().flat_map(|info| info.accessible());
    Ok(agents
        .filter(|agent| agent.is_gpu())
        .map(Agent::raw)
        .collect())
}

/// What the failure of an allocation means.
pub(super) fn as_out_of_memory(error: Error) -> Error {
    match error
        .status()
        .map_or(HSA_STATUS_ERROR, |status| status.raw())
    {
        HSA_STATUS_ERROR_INVALID_ALLOCATION => error.note("that is more than the pool holds"),
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => error,
        _ => return error,
    }
    .with_kind(ErrorKind::OutOfMemory)
    .remedy("free some memory, or ask for less")
}
