//! Managed memory: pages of the process that the driver moves to whoever uses them.

use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;
use hsa_sys::*;
use memmap2::{MmapOptions, MmapRaw};

use crate::ffi::{self, call_optional};
use crate::runtime::health;
use crate::{Agent, Error, ErrorKind, Result, Runtime, Signal};

impl Runtime {
    /// Whether there is [`ManagedMemory`]. Every GPU must be gfx9 or later, and the kernel must
    /// have amdkfd's shared virtual memory, which came with Linux 5.14.
    #[doc(alias = "HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED")]
    pub fn has_managed_memory(&self) -> Result<bool> {
        self.flag(
            HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED,
            "learn whether there is managed memory",
        )
    }

    /// Whether kernels reach all of the process's memory, the heap and stacks included, without it
    /// being locked or managed. That needs `HSA_XNACK=1`, and GPUs such as gfx90a and gfx942.
    #[doc(
        alias = "HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT",
        alias = "xnack"
    )]
    pub fn gpus_reach_all_memory(&self) -> Result<bool> {
        self.flag(
            HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT,
            "learn whether XNACK is on",
        )
    }
}

/// What a program knows of how some [`ManagedMemory`] will be used.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Advice<'a> {
    /// Where the pages should stay, or `None` for wherever they are used.
    PreferredLocation(Option<&'a Agent>),
    /// Whether GPUs seldom write them, so that each may keep a copy.
    ReadMostly(bool),
    /// This GPU uses them where they are, without moving them.
    AccessedBy(&'a Agent),
    /// Undoes [`AccessedBy`](Self::AccessedBy).
    NotAccessedBy(&'a Agent),
    /// Whether they are coherent only between kernels. That is faster, and what floating-point
    /// atomics need.
    CoarseGrained(bool),
}

/// What holds for all of a part of [`ManagedMemory`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ManagedInfo {
    /// Its [preferred location](Advice::PreferredLocation). Any CPU is given as the first.
    pub preferred_location: Option<Agent>,
    /// Where it was last [prefetched](ManagedMemory::prefetch) to.
    pub prefetch_location: Option<Agent>,
    /// Whether it is [read mostly](Advice::ReadMostly).
    pub is_read_mostly: bool,
    /// Whether it is [coarse-grained](Advice::CoarseGrained).
    pub is_coarse_grained: bool,
}

/// Zeroed memory that the host and every GPU reach at one address, freed on drop.
///
/// With XNACK on, a page moves to the GPU that touches it. With XNACK off it stays where it is
/// until it is prefetched. Either way it comes back when the host touches it.
///
/// Freeing does not wait for the GPU: whoever submits work on it keeps it alive until that ends.
///
/// ```
/// use hsa::{Advice, ManagedMemory, Runtime};
///
/// # hsa::Backend::Sim.set_default();
/// let runtime = Runtime::get()?;
/// let gpu = runtime.gpus()?.remove(0);
/// let mut memory = ManagedMemory::new(&runtime, 1 << 20)?;
/// memory.write(0, &[1.5_f32; 100])?;
/// memory.advise(.., Advice::PreferredLocation(Some(&gpu)))?;
/// assert_eq!(memory.info(..4096)?.preferred_location, Some(gpu));
/// # Ok::<(), hsa::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "svm", alias = "hipMallocManaged")]
pub struct ManagedMemory {
    runtime: Runtime,
    /// Taken by `Drop`.
    pages: Option<MmapRaw>,
    address: u64,
    len: usize,
}

fn pair(attribute: u32, value: impl Into<u64>) -> hsa_amd_svm_attribute_pair_t {
    let (attribute, value) = (attribute.into(), value.into());
    hsa_amd_svm_attribute_pair_t { attribute, value }
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl ManagedMemory {
    /// Allocates `bytes`, which must not be 0, aligned to 4 KiB and fine-grained.
    pub fn new(runtime: &Runtime, bytes: usize) -> Result<Self> {
        health::check()?;
        let operation = format!("allocate {bytes} bytes of managed memory");
        if !runtime.has_managed_memory()? {
            let reason =
                "that needs shared virtual memory, which gfx9 and later have from Linux 5.14";
            let error = Error::new(ErrorKind::Unsupported, operation, reason);
            return Err(error.remedy("use pinned memory, or unset HSA_USE_SVM if it is 0"));
        }
        if bytes == 0 {
            let reason = "an allocation cannot be empty";
            return Err(Error::new(ErrorKind::InvalidArgument, operation, reason));
        }
        // A child's copy of the pages would make the driver take them from the GPUs at each write.
        let pages = MmapOptions::new().len(bytes).map_anon();
        let pages = pages.and_then(|pages| pages.advise(memmap2::Advice::DontFork).map(|()| pages));
        let pages = MmapRaw::from(
            pages.map_err(|error| Error::new(ErrorKind::OutOfMemory, &operation, error))?,
        );
        let memory = Self {
            runtime: runtime.clone(),
            address: pages.as_mut_ptr().expose_provenance() as u64,
            pages: Some(pages),
            len: bytes,
        };
        let mut pairs = vec![
            pair(
                HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG,
                HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED,
            ),
            pair(HSA_AMD_SVM_ATTRIB_READ_MOSTLY, false),
            pair(HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION, 0_u64),
        ];
        let accessible = |gpu: &Agent| pair(HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpu.raw().handle);
        pairs.extend(runtime.gpus()?.iter().map(accessible));
        memory.set(0..bytes, &mut pairs, &operation)?;
        Ok(memory)
    }

    /// Its address, the same for the host and every GPU.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes, as requested.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Copies `values` in, `offset` bytes from its start.
    pub fn write<T: Pod>(&mut self, offset: usize, values: &[T]) -> Result<()> {
        let bytes = size_of_val(values);
        self.part(offset..offset.saturating_add(bytes), "write managed memory")?;
        let place = ffi::pointer(self.address + offset as u64).cast::<u8>();
        // SAFETY: the range is inside the pages, which `&mut self` has to itself.
        unsafe { place.copy_from_nonoverlapping(values.as_ptr().cast(), bytes) };
        Ok(())
    }

    /// Fills `values`, from `offset` bytes after its start.
    pub fn read<T: Pod>(&self, offset: usize, values: &mut [T]) -> Result<()> {
        let bytes = size_of_val(values);
        self.part(offset..offset.saturating_add(bytes), "read managed memory")?;
        let place = ffi::pointer(self.address + offset as u64).cast::<u8>();
        // SAFETY: the range is inside the pages, and any bytes are a valid `T`. Only an unsafe
        // submission can have a GPU write it now, and its contract forbids this call.
        unsafe { place.copy_to_nonoverlapping(values.as_mut_ptr().cast(), bytes) };
        Ok(())
    }

    /// Gives advice for the pages that hold these bytes.
    #[doc(alias = "hsa_amd_svm_attributes_set", alias = "hipMemAdvise")]
    pub fn advise(&self, bytes: impl RangeBounds<usize>, advice: Advice<'_>) -> Result<()> {
        const OPERATION: &str = "give advice on managed memory";
        let handle = |agent: &Agent| agent.raw().handle;
        let pair = match advice {
            Advice::PreferredLocation(agent) => pair(
                HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION,
                agent.map_or(0, handle),
            ),
            Advice::ReadMostly(on) => pair(HSA_AMD_SVM_ATTRIB_READ_MOSTLY, on),
            Advice::AccessedBy(agent) => {
                pair(HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE, handle(agent))
            }
            Advice::NotAccessedBy(agent) => {
                pair(HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, handle(agent))
            }
            Advice::CoarseGrained(true) => pair(
                HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG,
                HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED,
            ),
            Advice::CoarseGrained(false) => pair(
                HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG,
                HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED,
            ),
        };
        self.set(self.part(bytes, OPERATION)?, &mut [pair], OPERATION)
    }

    /// What holds for all the pages of these bytes, of which there must be some.
    #[doc(alias = "hsa_amd_svm_attributes_get")]
    pub fn info(&self, bytes: impl RangeBounds<usize>) -> Result<ManagedInfo> {
        const OPERATION: &str = "read the attributes of managed memory";
        let part = self.part_with_bytes(bytes, OPERATION)?;
        let mut pairs = [
            HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION,
            HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION,
            HSA_AMD_SVM_ATTRIB_READ_MOSTLY,
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG,
        ]
        .map(|attribute| pair(attribute, 0_u64));
        let (api, start) = (
            self.runtime.api(),
            ffi::pointer(self.address + part.start as u64),
        );
        // SAFETY: the range is inside the pages, and the list has that many pairs.
        unsafe {
            call_optional!(
                api.hsa_amd_svm_attributes_get(start, part.len(), pairs.as_mut_ptr(), pairs.len()),
                OPERATION
            )
        }?;
        let [preferred, prefetched, read_mostly, grain] = pairs.map(|pair| pair.value);
        let agent = |handle| self.runtime.find_agent(hsa_agent_t { handle });
        Ok(ManagedInfo {
            preferred_location: agent(preferred),
            prefetch_location: agent(prefetched),
            is_read_mostly: read_mostly != 0,
            is_coarse_grained: grain == u64::from(HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED),
        })
    }

    /// Starts to move the pages of these bytes, of which there must be some, to `agent` once each of
    /// `after` is 0. Then `completion` is decremented.
    ///
    /// ROCr does this on its event thread, which reports nothing else meanwhile.
    ///
    /// # Safety
    ///
    /// This memory and all the signals stay alive until `completion` has changed.
    #[doc(alias = "hsa_amd_svm_prefetch_async", alias = "hipMemPrefetchAsync")]
    pub unsafe fn prefetch(
        &self,
        bytes: impl RangeBounds<usize>,
        agent: &Agent,
        after: &[&Signal],
        completion: &Signal,
    ) -> Result<()> {
        const OPERATION: &str = "prefetch managed memory";
        health::check()?;
        let part = self.part_with_bytes(bytes, OPERATION)?;
        let (api, start) = (
            self.runtime.api(),
            ffi::pointer(self.address + part.start as u64),
        );
        let after = Vec::from_iter(after.iter().map(|signal| signal.raw()));
        let (count, list) = (after.len() as u32, ffi::start_or_null(&after));
        // SAFETY: the range is inside the pages, and the caller keeps them and the signals alive.
        unsafe {
            call_optional!(
                api.hsa_amd_svm_prefetch_async(
                    start,
                    part.len(),
                    agent.raw(),
                    count,
                    list,
                    completion.raw()
                ),
                OPERATION
            )
        }
        .map_err(|error| error.on(agent))
    }

    fn set(
        &self,
        part: Range<usize>,
        pairs: &mut [hsa_amd_svm_attribute_pair_t],
        operation: &str,
    ) -> Result<()> {
        if part.is_empty() {
            return Ok(());
        }
        let (api, start) = (
            self.runtime.api(),
            ffi::pointer(self.address + part.start as u64),
        );
        // SAFETY: the range is inside the pages, and the list has that many pairs.
        unsafe {
            call_optional!(
                api.hsa_amd_svm_attributes_set(start, part.len(), pairs.as_mut_ptr(), pairs.len()),
                operation
            )
        }
    }

    fn part(&self, bytes: impl RangeBounds<usize>, operation: &str) -> Result<Range<usize>> {
        health::check_not_forked()?;
        let start = match bytes.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match bytes.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            let reason = format!("the bytes {start}..{end} are not among its {}", self.len);
            return Err(Error::new(ErrorKind::InvalidArgument, operation, reason));
        }
        Ok(start..end)
    }

    /// ROCr asserts when the driver refuses an empty range.
    fn part_with_bytes(
        &self,
        bytes: impl RangeBounds<usize>,
        operation: &str,
    ) -> Result<Range<usize>> {
        let part = Some(self.part(bytes, operation)?).filter(|part| !part.is_empty());
        part.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, operation, "the range is empty"))
    }
}

impl Drop for ManagedMemory {
    fn drop(&mut self) {
        // A forked child does not have the pages, and may have something else at their address.
        if health::is_forked() {
            std::mem::forget(self.pages.take());
        }
    }
}
