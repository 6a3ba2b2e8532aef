//! The text files under `/sys/devices/virtual/kfd/kfd/topology`, from which ROCr makes its agents.

mod links;

use crate::abi::{EINVAL, Result};
use crate::chip::{Chip, HOST_ENGINES, QUEUES_PER_ENGINE, Wiring};
use crate::settings::{Fabric, Settings};

pub const GPU_CLOCK_HZ: u64 = 1_000_000_000 / hsa_sim_gpu::TICK_NANOS;

const NUMA_NODES: usize = 4;
const FIRST_GPU_ID: u32 = 0x1000;
const PCI_BUSES: [u64; hsa_sim_gpu::MAX_GPUS] = [0xc1, 0xc6, 0xc9, 0xce, 0xd1, 0xd6, 0xd9, 0xde];

mod capability {
    pub const AQL_DOORBELLS: u64 = 2 << 12;
    pub const REVISION_1: u64 = 1 << 22;
    pub const SRAM_ECC: u64 = 1 << 26;
    pub const SVM: u64 = 1 << 27;
    pub const COHERENT_HOST_ACCESS: u64 = 1 << 28;
    pub const QUEUE_EXCEPTIONS: u64 = 1 << 29;
}

/// What amdkfd calls a GPU in its ioctls.
pub fn gpu_id(gpu: usize) -> u32 {
    FIRST_GPU_ID + gpu as u32
}

/// The CPUs come first in amdkfd's numbering.
#[derive(Clone, Copy, PartialEq)]
enum Node {
    Cpu(usize),
    Gpu(usize),
}

type Properties = Vec<(&'static str, u64)>;

pub struct Topology {
    pub settings: Settings,
}

impl Topology {
    pub fn chip(&self) -> &'static Chip {
        self.settings.chip
    }

    pub fn gpus(&self) -> usize {
        self.settings.machine.gpus
    }

    pub fn node_count(&self) -> usize {
        NUMA_NODES + self.gpus()
    }

    /// The inverse of [`gpu_id`].
    pub fn gpu(&self, id: u32) -> Result<usize> {
        let gpu = id.wrapping_sub(FIRST_GPU_ID) as usize;
        (gpu < self.gpus()).then_some(gpu).ok_or(EINVAL)
    }

    /// The contents of a file, by its path below the topology's folder.
    pub fn file(&self, path: &str) -> Option<String> {
        let (number, rest) = match path.split('/').collect::<Vec<_>>()[..] {
            ["generation_id"] => return Some("1\n".into()),
            ["system_properties"] => return Some("platform_oem 0\n".into()),
            ["nodes", number, ref rest @ ..] => (number.parse().ok()?, rest.to_vec()),
            _ => return None,
        };
        let node = self.node(number)?;
        let properties = match (node, &rest[..]) {
            (Node::Cpu(_), ["gpu_id"]) => return Some("0\n".into()),
            (Node::Gpu(gpu), ["gpu_id"]) => return Some(format!("{}\n", gpu_id(gpu))),
            (Node::Cpu(_), ["properties"]) => self.cpu_properties(node),
            (Node::Gpu(gpu), ["properties"]) => self.gpu_properties(gpu),
            (_, ["mem_banks", "0", "properties"]) => self.memory_bank(node),
            (_, ["caches", index, "properties"]) => self.cache(node, index.parse().ok()?)?,
            (_, ["io_links", index, "properties"]) => self.link(number, index.parse().ok()?)?,
            _ => return None,
        };
        let lines = properties
            .iter()
            .map(|(name, value)| format!("{name} {value}\n"));
        Some(lines.collect())
    }

    fn node(&self, number: usize) -> Option<Node> {
        match number.checked_sub(NUMA_NODES) {
            None => Some(Node::Cpu(number)),
            Some(gpu) => (gpu < self.gpus()).then_some(Node::Gpu(gpu)),
        }
    }

    /// The nodes to which a node has a link, with their numbers.
    ///
    /// amdkfd lists a link from a CPU to a GPU only if the GPU has a large BAR
    /// (`kfd_fill_gpu_direct_io_link_to_cpu` in kfd_crat.c). ROCr 6.4 and later, and HIP, take such
    /// a link as leave to write VRAM from the host.
    fn neighbours(&self, from: Node) -> impl Iterator<Item = (usize, Node)> {
        let nodes = (0..self.node_count()).filter_map(|number| Some((number, self.node(number)?)));
        nodes.filter(move |&(_, to)| match (from, to) {
            _ if from == to => false,
            (_, Node::Cpu(_)) => true,
            (Node::Cpu(_), Node::Gpu(_)) => self.settings.large_bar,
            (Node::Gpu(_), Node::Gpu(_)) => self.settings.fabric != Fabric::None,
        })
    }

    /// With its caches listed, ROCr does not look for the node among the host's own.
    fn common_properties(&self, node: Node) -> Properties {
        vec![
            ("mem_banks_count", 1),
            ("caches_count", 2),
            ("io_links_count", self.neighbours(node).count() as u64),
            // Without this line, ROCr makes up links between GPUs that have large BARs.
            ("p2p_links_count", 0),
        ]
    }

    fn cpu_properties(&self, node: Node) -> Properties {
        let mut properties = self.common_properties(node);
        properties.extend([("cpu_cores_count", 32), ("max_engine_clk_ccompute", 2000)]);
        properties
    }

    fn gpu_properties(&self, gpu: usize) -> Properties {
        let Settings {
            chip,
            fabric,
            svm,
            queue_exceptions,
            ..
        } = self.settings;
        let when = |condition: bool, value: u64| if condition { value } else { 0 };
        let capabilities = capability::AQL_DOORBELLS
            | capability::REVISION_1
            | when(chip.has_sram_ecc, capability::SRAM_ECC)
            | when(svm, capability::SVM)
            | when(
                self.settings.host_on_xgmi(),
                capability::COHERENT_HOST_ACCESS,
            )
            | when(queue_exceptions, capability::QUEUE_EXCEPTIONS);
        let mut properties = self.common_properties(Node::Gpu(gpu));
        properties.extend(chip.properties);
        properties.extend([
            ("capability", capabilities),
            ("vendor_id", 0x1002),
            ("device_id", chip.device_id.into()),
            ("unique_id", 0x51d0_0000_0000_0001 + gpu as u64),
            ("location_id", PCI_BUSES[gpu] << 8),
            ("drm_render_minor", 128 + gpu as u64),
            ("hive_id", when(fabric == Fabric::Xgmi, 1)),
            ("simd_id_base", first_simd_id(gpu)),
            ("lds_size_in_kb", 64),
            ("num_gws", 64),
            ("max_slots_scratch_cu", 32),
            ("num_sdma_engines", HOST_ENGINES.into()),
            ("num_sdma_xgmi_engines", chip.xgmi_engines.into()),
            ("num_sdma_queues_per_engine", QUEUES_PER_ENGINE.into()),
        ]);
        properties
    }

    fn memory_bank(&self, node: Node) -> Properties {
        let (heap_type, bytes) = match node {
            Node::Cpu(_) => (0, host_bytes() / NUMA_NODES as u64),
            Node::Gpu(_) if self.settings.large_bar => (1, self.settings.machine.vram),
            Node::Gpu(_) => (2, self.settings.machine.vram),
        };
        vec![
            ("heap_type", heap_type),
            ("size_in_bytes", bytes),
            ("width", 4096),
            ("mem_clk_max", 1600),
        ]
    }

    fn cache(&self, node: Node, index: usize) -> Option<Properties> {
        const CPU_DATA: u64 = 0b0101;
        const GPU_DATA: u64 = 0b1001;
        let (kind, first_id, sizes_kib) = match node {
            Node::Cpu(_) => (CPU_DATA, 0, [32, 512]),
            Node::Gpu(gpu) => (GPU_DATA, first_simd_id(gpu), [16, self.chip().l2_kib]),
        };
        Some(vec![
            ("size", (*sizes_kib.get(index)?).into()),
            ("level", index as u64 + 1),
            ("type", kind),
            ("processor_id_low", first_id),
            ("cache_line_size", 128),
        ])
    }

    fn link(&self, from: usize, index: usize) -> Option<Properties> {
        const ENABLED: u64 = 1;
        const NO_ATOMICS: u64 = 1 << 2 | 1 << 3;
        let source = self.node(from)?;
        let (to, target) = self.neighbours(source).nth(index)?;
        let xgmi = match (source, target) {
            (Node::Gpu(_), Node::Gpu(_)) => self.settings.fabric == Fabric::Xgmi,
            _ => self.settings.host_on_xgmi(),
        };
        let link = match (source, target, self.chip().wiring) {
            (Node::Gpu(from), Node::Gpu(to), Wiring::Mi300x) if xgmi => links::in_mesh(from, to),
            _ => links::between(source, target, !xgmi),
        };
        let host_engines = (1 << HOST_ENGINES) - 1;
        let xgmi_engines = ((1 << self.chip().xgmi_engines) - 1) << HOST_ENGINES;
        let engines = match (link.engine, source, target) {
            (Some(engine), ..) => 1 << engine,
            (_, Node::Gpu(_), Node::Gpu(_)) if xgmi && xgmi_engines != 0 => xgmi_engines,
            _ => host_engines,
        };
        Some(vec![
            ("type", link.kind as u64),
            ("node_from", from as u64),
            ("node_to", to as u64),
            ("weight", link.weight),
            ("min_bandwidth", link.bandwidth[0]),
            ("max_bandwidth", link.bandwidth[1]),
            ("recommended_sdma_engine_id_mask", engines),
            (
                "flags",
                if xgmi || self.settings.pcie_atomics {
                    ENABLED
                } else {
                    ENABLED | NO_ATOMICS
                },
            ),
        ])
    }
}

fn first_simd_id(gpu: usize) -> u64 {
    0x8000_1000 + 0x1000 * gpu as u64
}

fn host_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE)) as u64 }
}
