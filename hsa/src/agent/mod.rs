//! The CPUs and GPUs of the machine.

mod chip;
mod isa;
mod topology;

use std::fmt;
use std::hash::{Hash, Hasher};

use hsa_sys::*;
use once_cell::sync::OnceCell;

pub use chip::Chip;
pub use isa::Isa;
pub use topology::{Link, LinkKind, PciAddress};

use crate::error::DeviceName;
use crate::ffi::{self, Failure, NameBuffer, list, query};
use crate::memory::PoolData;
use crate::queue::QueueHistory;
use crate::runtime::health;
use crate::{Error, ErrorKind, Result, Runtime};

/// A GPU, or the CPUs of one NUMA node. Each die of an MI250X is an agent.
///
/// It displays as its index, name and PCI address.
#[derive(Clone)]
#[doc(alias = "hsa_agent_t", alias = "hsa_agent_get_info")]
pub struct Agent {
    runtime: Runtime,
    raw: hsa_agent_t,
    slot: usize,
}

/// What the runtime remembers of an agent: enough to name it in an error without a call.
pub(crate) struct AgentData {
    pub(crate) raw: hsa_agent_t,
    device: hsa_device_type_t,
    /// Among the agents of its kind.
    index: usize,
    node: u32,
    name: String,
    pci: Option<PciAddress>,
    pub(crate) pools: OnceCell<Vec<PoolData>>,
    pub(crate) queues: QueueHistory,
}

impl AgentData {
    pub(crate) fn discover(api: &'static Api) -> Result<Vec<Self>> {
        let failed = |failure: Failure| failure.during("list the agents");
        let mut agents: Vec<Self> = Vec::new();
        // SAFETY: the runtime is running.
        for raw in unsafe { list!(api.hsa_iterate_agents()) }.map_err(failed)? {
            agents.push(Self::read(api, raw, &agents).map_err(failed)?);
        }
        // Everything here takes memory that is not a GPU's for the host's, which an NPU's is not.
        agents.retain(|agent| matches!(agent.device, HSA_DEVICE_TYPE_CPU | HSA_DEVICE_TYPE_GPU));
        Ok(agents)
    }

    fn read(api: &'static Api, raw: hsa_agent_t, earlier: &[Self]) -> Result<Self, Failure> {
        // SAFETY: ROCr listed the agent, and each attribute asked for below is a `u32`.
        let number = |attribute| unsafe { query!(u32, api.hsa_agent_get_info(raw, attribute)) };
        // SAFETY: ROCr listed the agent, and a name fits the buffer.
        let name = unsafe { query!(NameBuffer, api.hsa_agent_get_info(raw, HSA_AGENT_INFO_NAME)) }?;
        let device: u32 = number(HSA_AGENT_INFO_DEVICE)?;
        let pci = match device {
            HSA_DEVICE_TYPE_GPU => Some(PciAddress::new(
                number(HSA_AMD_AGENT_INFO_DOMAIN)?,
                number(HSA_AMD_AGENT_INFO_BDFID)?,
            )),
            _ => None,
        };
        Ok(Self {
            raw,
            device,
            index: earlier
                .iter()
                .filter(|agent| agent.device == device)
                .count(),
            node: number(HSA_AGENT_INFO_NODE)?,
            name: ffi::text(&name),
            pci,
            pools: OnceCell::new(),
            queues: QueueHistory::default(),
        })
    }
}

impl fmt::Display for AgentData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, name, .. } = self;
        match self.pci {
            Some(pci) => write!(f, "GPU {index} ({name}, {pci})"),
            None => write!(f, "CPU {index}"),
        }
    }
}

impl Agent {
    pub(crate) fn new(runtime: &Runtime, slot: usize) -> Self {
        let raw = runtime.agent_data()[slot].raw;
        Self {
            runtime: runtime.clone(),
            raw,
            slot,
        }
    }

    pub(crate) fn name_for_errors(&self) -> DeviceName {
        DeviceName {
            text: self.to_string(),
            pci: self.data().pci,
        }
    }

    /// The agent with this handle. An unknown handle is an error.
    pub fn from_raw(runtime: &Runtime, raw: hsa_agent_t) -> Result<Self> {
        runtime.find_agent(raw).ok_or_else(|| {
            let operation = format!("find the agent {:#x}", raw.handle);
            Error::new(
                ErrorKind::NoDevice,
                operation,
                "the runtime has no such agent",
            )
        })
    }

    /// The C handle.
    #[inline]
    pub fn raw(&self) -> hsa_agent_t {
        self.raw
    }

    /// The runtime that it belongs to.
    #[inline]
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Whether this is a GPU.
    #[inline]
    pub fn is_gpu(&self) -> bool {
        self.data().device == HSA_DEVICE_TYPE_GPU
    }

    /// Whether this is a CPU.
    #[inline]
    pub fn is_cpu(&self) -> bool {
        self.data().device == HSA_DEVICE_TYPE_CPU
    }

    /// Its position in [`Runtime::gpus`] or [`Runtime::cpus`].
    pub fn index(&self) -> usize {
        self.data().index
    }

    /// The number of its node in the driver's topology, as ROCr's own messages give it.
    #[doc(alias = "HSA_AGENT_INFO_NODE")]
    pub fn node(&self) -> u32 {
        self.data().node
    }

    /// The processor, such as `gfx90a`.
    #[doc(alias = "HSA_AGENT_INFO_NAME")]
    pub fn name(&self) -> &str {
        &self.data().name
    }

    /// The name that it is sold under.
    #[doc(alias = "HSA_AMD_AGENT_INFO_PRODUCT_NAME")]
    pub fn product_name(&self) -> Result<String> {
        self.text(HSA_AMD_AGENT_INFO_PRODUCT_NAME, "product name")
    }

    /// `GPU-` and 16 hex digits, as `ROCR_VISIBLE_DEVICES` takes it. A GPU without one has `GPU-XX`.
    #[doc(alias = "HSA_AMD_AGENT_INFO_UUID")]
    pub fn uuid(&self) -> Result<String> {
        self.text(HSA_AMD_AGENT_INFO_UUID, "UUID")
    }

    /// Work-items in a wave: 64 on gfx90a, 32 on Radeon GPUs from gfx10.
    #[doc(alias = "HSA_AGENT_INFO_WAVEFRONT_SIZE")]
    pub fn wave_size(&self) -> Result<u32> {
        self.number(HSA_AGENT_INFO_WAVEFRONT_SIZE, "wave size")
    }

    /// The number of compute units.
    #[doc(alias = "HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT")]
    pub fn compute_units(&self) -> Result<u32> {
        self.number(
            HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT,
            "number of compute units",
        )
    }

    /// The most waves that one compute unit holds.
    #[doc(alias = "HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU")]
    pub fn max_waves_per_compute_unit(&self) -> Result<u32> {
        self.number(
            HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU,
            "waves per compute unit",
        )
    }

    /// The most work-items in a group.
    #[doc(alias = "HSA_AGENT_INFO_WORKGROUP_MAX_SIZE")]
    pub fn max_group_size(&self) -> Result<u32> {
        self.number(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE, "largest group")
    }

    /// The most work-items in a group along each axis.
    #[doc(alias = "HSA_AGENT_INFO_WORKGROUP_MAX_DIM")]
    pub fn max_group_dims(&self) -> Result<[u32; 3]> {
        // SAFETY: the attribute is three `u16`.
        unsafe { self.info::<[u16; 3]>(HSA_AGENT_INFO_WORKGROUP_MAX_DIM, "largest group") }
            .map(|dims| dims.map(u32::from))
    }

    /// The most work-items in a grid along each axis.
    ///
    /// ROCr 7 answers 2³¹ − 1, 65535 and 65535, which HIP takes as numbers of groups. What the
    /// hardware needs is in [`Chip::max_groups`].
    #[doc(alias = "HSA_AGENT_INFO_GRID_MAX_DIM")]
    pub fn max_grid_dims(&self) -> Result<[u32; 3]> {
        // SAFETY: the attribute is three `u32`.
        unsafe { self.info(HSA_AGENT_INFO_GRID_MAX_DIM, "largest grid") }
    }

    /// The most packets in a queue.
    #[doc(alias = "HSA_AGENT_INFO_QUEUE_MAX_SIZE")]
    pub fn max_queue_size(&self) -> Result<u32> {
        self.number(HSA_AGENT_INFO_QUEUE_MAX_SIZE, "largest queue")
    }

    /// The fewest packets in a queue.
    #[doc(alias = "HSA_AGENT_INFO_QUEUE_MIN_SIZE")]
    pub fn min_queue_size(&self) -> Result<u32> {
        self.number(HSA_AGENT_INFO_QUEUE_MIN_SIZE, "smallest queue")
    }

    /// Bytes of a GPU's memory that no process has allocated. ROCm 5.2 cannot tell.
    #[doc(alias = "HSA_AMD_AGENT_INFO_MEMORY_AVAIL")]
    pub fn available_memory(&self) -> Result<usize> {
        // SAFETY: the attribute is a `u64`.
        unsafe { self.recent_info(HSA_AMD_AGENT_INFO_MEMORY_AVAIL, "available memory") }
            .map(|bytes| bytes as usize)
    }

    /// Ticks a second of the constant clock that a kernel can read. ROCm 5.2 cannot tell.
    #[doc(alias = "HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY")]
    pub fn timestamp_frequency(&self) -> Result<u64> {
        // SAFETY: the attribute is a `u64`.
        unsafe { self.recent_info(HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY, "clock frequency") }
    }

    /// An attribute that ROCm 5.2 does not know.
    ///
    /// # Safety
    /// The attribute is a `u64`.
    unsafe fn recent_info(&self, attribute: u32, what: &'static str) -> Result<u64> {
        // SAFETY: the caller's promise.
        match unsafe { self.info(attribute, what) } {
            Err(error) if error.kind() == ErrorKind::InvalidArgument => Err(error
                .with_kind(ErrorKind::Unsupported)
                .remedy("it needs a GPU, and a ROCm later than 5.2 with its driver")),
            outcome => outcome,
        }
    }

    #[inline]
    pub(crate) fn data(&self) -> &AgentData {
        &self.runtime.agent_data()[self.slot]
    }

    pub(crate) fn slot(&self) -> usize {
        self.slot
    }

    /// # Safety
    ///
    /// `T` is plain data, at least as wide as `attribute`.
    unsafe fn info<T: Default>(&self, attribute: hsa_agent_info_t, what: &str) -> Result<T> {
        health::check_not_forked()?;
        let api = self.runtime.api();
        // SAFETY: the agent is valid, and the caller vouches for the type.
        unsafe { query!(T, api.hsa_agent_get_info(self.raw, attribute)) }
            .map_err(|failure| failure.during(format_args!("read the {what}")).on(self))
    }

    pub(crate) fn number(&self, attribute: hsa_agent_info_t, what: &str) -> Result<u32> {
        // SAFETY: this module calls it only with attributes that are a `u32`.
        unsafe { self.info(attribute, what) }
    }

    fn text(&self, attribute: hsa_agent_info_t, what: &str) -> Result<String> {
        // SAFETY: this file calls it only with attributes that are names.
        unsafe { self.info::<NameBuffer>(attribute, what) }.map(|name| ffi::text(&name))
    }
}

impl PartialEq for Agent {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Agent {}

impl Hash for Agent {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.data().fmt(f)
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::c_void;

    use super::*;
    use crate::Backend;

    /// The simulator's answer, except that its first GPU is some other accelerator.
    unsafe extern "C" fn get_info(agent: hsa_agent_t, what: u32, out: *mut c_void) -> hsa_status_t {
        let runtime = Runtime::start(Backend::Sim).unwrap();
        // SAFETY: the arguments are those of a valid call, and the kind of device is a `u32`.
        unsafe {
            let status = (runtime.api().hsa_agent_get_info)(agent, what, out);
            if what == HSA_AGENT_INFO_DEVICE && agent == runtime.gpus().unwrap()[0].raw() {
                out.cast::<u32>().write(HSA_DEVICE_TYPE_DSP);
            }
            status
        }
    }

    #[test]
    fn an_accelerator_that_is_no_gpu_is_left_out() {
        let runtime = Runtime::start(Backend::Sim).unwrap();
        let mut api = runtime.api().clone();
        api.hsa_agent_get_info = get_info;
        let found = AgentData::discover(Box::leak(api.into())).unwrap();
        let mut expected = runtime.agents().unwrap();
        expected.retain(|agent| agent.is_cpu() || agent.index() != 0);
        assert!((found.iter().map(|agent| agent.raw)).eq(expected.iter().map(Agent::raw)));
    }
}
