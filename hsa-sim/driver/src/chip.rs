//! The kinds of GPU that the driver can present.

use std::ffi::CStr;

use hsa_sim_gpu::Chip as Isa;

pub struct Chip {
    pub product: &'static CStr,
    /// Its instructions, if the interpreter knows them.
    pub isa: Option<Isa>,
    pub device_id: u32,
    pub family_id: u32,
    pub has_sram_ecc: bool,
    pub l2_kib: u32,
    pub vram: u64,
    /// Copy engines for its peers, beside the [`HOST_ENGINES`].
    pub xgmi_engines: u32,
    pub wiring: Wiring,
    /// Whether it can retry an access that faults (`kfd_process_xnack_mode`).
    pub has_xnack: bool,
    /// The queues of all kinds that one process may have on it (`pqm_create_queue`).
    pub most_queues: usize,
    /// Lines of the node's `properties` file that are the same for each such GPU.
    pub properties: &'static [(&'static str, u64)],
}

/// How a node of such GPUs is built.
#[derive(Clone, Copy, PartialEq)]
pub enum Wiring {
    /// Pairs of dies, each wired to a few others and to the host by xGMI.
    Mi250x,
    /// Each GPU is wired to every other by xGMI, and to the host by PCIe.
    Mi300x,
    Pcie,
}

/// Copy engines for the host's memory, and the queues that each engine of either kind holds.
pub const HOST_ENGINES: u32 = 2;
pub const QUEUES_PER_ENGINE: u32 = 8;

/// One die of an MI250X.
pub static GFX90A: Chip = Chip {
    product: c"Simulated MI250X",
    isa: Some(Isa::Gfx90a),
    device_id: 0x740c,
    family_id: 141,
    has_sram_ecc: true,
    l2_kib: 8192,
    vram: (64 << 30) - (16 << 20),
    xgmi_engines: 3,
    wiring: Wiring::Mi250x,
    has_xnack: true,
    most_queues: 127,
    properties: &[
        ("gfx_target_version", 90010),
        ("wave_front_size", 64),
        ("simd_count", 4 * Isa::Gfx90a.compute_units() as u64),
        ("simd_per_cu", 4),
        ("max_waves_per_simd", hsa_sim_gpu::WAVES_PER_UNIT as u64 / 4),
        ("array_count", 8),
        ("simd_arrays_per_engine", 1),
        ("cu_per_simd_array", 14),
        ("num_cp_queues", 24),
        ("max_engine_clk_fcompute", 1700),
        ("fw_version", 78),
        ("sdma_fw_version", 8),
    ],
};

/// An MI300X, with its eight dies as one GPU.
pub static GFX942: Chip = Chip {
    product: c"Simulated MI300X",
    isa: Some(Isa::Gfx942),
    device_id: 0x74a1,
    family_id: 141,
    has_sram_ecc: true,
    l2_kib: 4096,
    vram: (192 << 30) - (16 << 20),
    xgmi_engines: 14,
    wiring: Wiring::Mi300x,
    has_xnack: true,
    most_queues: 255,
    properties: &[
        ("gfx_target_version", 90402),
        ("wave_front_size", 64),
        ("simd_count", 4 * Isa::Gfx942.compute_units() as u64),
        ("simd_per_cu", 4),
        ("max_waves_per_simd", 8),
        ("num_xcc", 8),
        ("array_count", 32),
        ("simd_arrays_per_engine", 1),
        ("cu_per_simd_array", 10),
        ("num_cp_queues", 24),
        ("max_engine_clk_fcompute", 2100),
        ("fw_version", 165),
        ("sdma_fw_version", 22),
    ],
};

/// A Radeon RX 7900 XTX, for the host's side of a launch with 32 lanes to a wave.
pub static GFX1100: Chip = Chip {
    product: c"Simulated Radeon RX 7900 XTX",
    isa: None,
    device_id: 0x744c,
    family_id: 145,
    has_sram_ecc: false,
    l2_kib: 6144,
    vram: (24 << 30) - (16 << 20),
    xgmi_engines: 0,
    wiring: Wiring::Pcie,
    has_xnack: false,
    most_queues: 127,
    properties: &[
        ("gfx_target_version", 110000),
        ("wave_front_size", 32),
        ("simd_count", 192),
        ("simd_per_cu", 2),
        ("max_waves_per_simd", 16),
        ("array_count", 12),
        ("simd_arrays_per_engine", 2),
        ("cu_per_simd_array", 8),
        ("num_cp_queues", 8),
        ("max_engine_clk_fcompute", 2304),
        ("fw_version", 550),
        ("sdma_fw_version", 19),
    ],
};

/// A Radeon RX 9070 XT, for the host's side of gfx12's limits and fences.
pub static GFX1201: Chip = Chip {
    product: c"Simulated Radeon RX 9070 XT",
    isa: None,
    device_id: 0x7550,
    family_id: 152,
    has_sram_ecc: false,
    l2_kib: 8192,
    vram: (16 << 30) - (16 << 20),
    xgmi_engines: 0,
    wiring: Wiring::Pcie,
    has_xnack: false,
    most_queues: 127,
    properties: &[
        ("gfx_target_version", 120001),
        ("wave_front_size", 32),
        ("simd_count", 128),
        ("simd_per_cu", 2),
        ("max_waves_per_simd", 16),
        ("array_count", 8),
        ("simd_arrays_per_engine", 2),
        ("cu_per_simd_array", 8),
        ("num_cp_queues", 4),
        ("max_engine_clk_fcompute", 2400),
        ("fw_version", 1012),
        ("sdma_fw_version", 838),
    ],
};
