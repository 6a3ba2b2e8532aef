//! Where an agent is, and how it is linked to others.

use std::fmt;

use hsa_sys::*;

use crate::ffi::{Failure, call, query};
use crate::{Agent, Error, ErrorKind, Result};

/// A place on the PCI bus. It displays as `lspci -D` shows it: `0000:c1:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    location: u16,
}

impl PciAddress {
    pub(super) fn new(domain: u32, location: u32) -> Self {
        Self {
            domain,
            location: location as u16,
        }
    }

    /// The domain, also called the segment.
    pub fn domain(self) -> u32 {
        self.domain
    }

    /// The bus.
    pub fn bus(self) -> u8 {
        (self.location >> 8) as u8
    }

    /// The device on the bus.
    pub fn device(self) -> u8 {
        self.location as u8 >> 3
    }

    /// The function of the device.
    pub fn function(self) -> u8 {
        self.location as u8 & 7
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bus, device, function) = (self.bus(), self.device(), self.function());
        write!(f, "{:04x}:{bus:02x}:{device:02x}.{function}", self.domain)
    }
}

/// The technology of a [`Link`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkKind {
    /// PCI Express.
    Pcie,
    /// Infinity Fabric.
    Xgmi,
    /// Anything else, such as the link between two CPU sockets.
    Other,
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pcie => "PCIe",
            Self::Xgmi => "xGMI",
            Self::Other => "other",
        })
    }
}

/// The path from an agent to the memory of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "hsa_amd_memory_pool_link_info_t")]
pub struct Link {
    kind: LinkKind,
    distance: u32,
    atomics: bool,
}

impl Link {
    /// The technology.
    pub fn kind(self) -> LinkKind {
        self.kind
    }

    /// The number of direct links on the path.
    ///
    /// ROCr reports every path as one hop, so this comes from the distance: the driver counts 15
    /// for each xGMI link and 20 for each PCIe link.
    pub fn hops(self) -> u32 {
        match self.kind {
            LinkKind::Xgmi => self.distance / 15,
            LinkKind::Pcie => self.distance / 20,
            LinkKind::Other => 1,
        }
        .max(1)
    }

    /// The driver's weight for the path: smaller is nearer.
    pub fn distance(self) -> u32 {
        self.distance
    }

    /// Whether 32-bit and 64-bit atomics work across it. A PCIe bridge or a virtual machine may
    /// not pass them on.
    pub fn has_atomics(self) -> bool {
        self.atomics
    }
}

impl Agent {
    /// Where a GPU is on the PCI bus. Unlike its index, this is the same in every process.
    #[doc(alias = "HSA_AMD_AGENT_INFO_BDFID")]
    pub fn pci_address(&self) -> Result<PciAddress> {
        self.data().pci.ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "read the PCI address",
                "it is not a GPU",
            )
            .on(self)
        })
    }

    /// The NUMA node of a CPU, or of a GPU's nearest CPU. `None` if no CPU is linked to it.
    pub fn numa_node(&self) -> Result<Option<u32>> {
        // The driver numbers its CPU nodes first, in the order of the NUMA nodes.
        Ok(self.linked_cpu()?.map(|cpu| cpu.node()))
    }

    /// The CPU whose memory is nearest: the one to allocate host buffers from.
    #[doc(alias = "HSA_AMD_AGENT_INFO_NEAREST_CPU")]
    pub fn nearest_cpu(&self) -> Result<Agent> {
        if let Some(cpu) = self.linked_cpu()? {
            return Ok(cpu);
        }
        self.runtime.cpus()?.into_iter().next().ok_or_else(|| {
            Error::new(
                ErrorKind::NoDevice,
                "find the nearest CPU",
                "ROCr shows none",
            )
            .on(self)
        })
    }

    /// By distance, since ROCr answers this itself only from 6.0, and may name a NUMA node that
    /// has no memory.
    fn linked_cpu(&self) -> Result<Option<Agent>> {
        if self.is_cpu() {
            return Ok(Some(self.clone()));
        }
        let mut linked = Vec::new();
        for cpu in self.runtime.cpus()? {
            linked.extend(self.link_to(&cpu)?.map(|link| (link.distance, cpu)));
        }
        Ok(linked
            .into_iter()
            .min_by_key(|(distance, _)| *distance)
            .map(|(_, cpu)| cpu))
    }

    /// The path to the memory of `other`. `None` if there is none, and from an agent to itself.
    #[doc(alias = "hsa_amd_agent_memory_pool_get_info")]
    pub fn link_to(&self, other: &Agent) -> Result<Option<Link>> {
        let Some(pool) = other.main_pool()? else {
            return Ok(None);
        };
        self.link_to_pool(pool.raw()).map_err(|failure| {
            failure
                .during(format_args!("read the link to {other}"))
                .on(self)
        })
    }

    fn link_to_pool(&self, pool: hsa_amd_memory_pool_t) -> Result<Option<Link>, Failure> {
        let api = self.runtime.api();
        // SAFETY: both handles are valid. The count is a `u32`, and the list has that many entries.
        let path = unsafe {
            let attribute = HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS;
            let hops = query!(
                u32,
                api.hsa_amd_agent_memory_pool_get_info(self.raw, pool, attribute)
            )?;
            if hops == 0 {
                return Ok(None);
            }
            let mut path = vec![hsa_amd_memory_pool_link_info_t::default(); hops as usize];
            let (attribute, list) = (HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO, path.as_mut_ptr());
            call!(api.hsa_amd_agent_memory_pool_get_info(self.raw, pool, attribute, list.cast()))?;
            path
        };
        let kind = match path[0].link_type {
            HSA_AMD_LINK_INFO_TYPE_PCIE => LinkKind::Pcie,
            HSA_AMD_LINK_INFO_TYPE_XGMI => LinkKind::Xgmi,
            _ => LinkKind::Other,
        };
        let distance = path
            .iter()
            .map(|hop| hop.numa_distance)
            .fold(0, u32::saturating_add);
        let atomics = path
            .iter()
            .all(|hop| hop.atomic_support_32bit && hop.atomic_support_64bit);
        Ok(Some(Link {
            kind,
            distance,
            atomics,
        }))
    }
}
