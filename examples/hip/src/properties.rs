//! `hipDeviceProp_t` in the layout of HIP 6 and 7 (`R0600`), and the attributes that repeat it.
//! What this library lacks, such as textures, is zero.

use std::ffi::c_int;

use bytemuck::Zeroable;
use hsa_runtime::Device;
use hsa_runtime::hsa::{Agent, sys};

use crate::release;
use crate::status::{Result, Status};

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    _luid: [u32; 3],
    memory: usize,
    pub lds_per_group: usize,
    registers_per_group: c_int,
    wave_size: c_int,
    max_pitch: usize,
    pub max_group_size: c_int,
    max_group_dims: [c_int; 3],
    max_grid_dims: [c_int; 3],
    clock_khz: c_int,
    constant_memory: usize,
    pub major: c_int,
    pub minor: c_int,
    _texture_alignments: [usize; 2],
    overlaps_copies: c_int,
    pub compute_units: c_int,
    _timeout_and_integrated: [c_int; 2],
    maps_host_memory: c_int,
    _compute_mode: c_int,
    _textures_and_surfaces: [u64; 21],
    concurrent_kernels: c_int,
    has_ecc: c_int,
    pci_bus: c_int,
    pci_device: c_int,
    pci_domain: c_int,
    _tcc_driver: c_int,
    _copy_engines: c_int,
    _unified_addressing: c_int,
    memory_clock_khz: c_int,
    memory_bus_bits: c_int,
    l2_bytes: c_int,
    _persisting_l2_bytes: c_int,
    items_per_compute_unit: c_int,
    _priorities: c_int,
    has_l1: [c_int; 2],
    lds_of_all_units: usize,
    registers_per_compute_unit: c_int,
    has_managed_memory: c_int,
    _boards_and_atomics: [c_int; 4],
    reaches_pageable_memory: c_int,
    concurrent_managed_access: c_int,
    _preemption_and_registered: [c_int; 2],
    cooperative_launch: c_int,
    _cooperative_across_devices: c_int,
    lds_per_group_opt_in: usize,
    _page_tables: [c_int; 2],
    groups_per_compute_unit: c_int,
    _windows_and_interop: [c_int; 7],
    has_memory_pools: c_int,
    _reserved: [c_int; 96],
    _more_reserved: [c_int; 7],
    target: [u8; 256],
    lds_per_compute_unit: usize,
    instruction_clock_khz: c_int,
    features: u32,
    _flush_registers: [usize; 2],
    _unmatched_cooperative: [c_int; 4],
    _large_bar: c_int,
    revision: c_int,
}

const _: () = assert!(size_of::<Properties>() == 1472);

/// An attribute that only describes the chip, and that `hsa` has no method for. Zero if unknown.
fn described(agent: &Agent, attribute: u32) -> [c_int; 4] {
    let mut value = [0; 4];
    let get_info = agent.runtime().api().hsa_agent_get_info;
    // SAFETY: the attributes that this file asks for are at most four 32-bit numbers.
    unsafe { get_info(agent.raw(), attribute, value.as_mut_ptr().cast()) };
    value
}

/// As much as fits before a terminating zero.
fn text<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|i| {
        text.as_bytes()
            .get(i)
            .copied()
            .filter(|_| i < N - 1)
            .unwrap_or(0)
    })
}

impl Properties {
    pub fn of(device: &Device) -> Result<Self> {
        let agent = device.agent();
        let isas = agent.isas()?;
        let target = isas.first().ok_or(Status::NO_DEVICE)?.target();
        // gfx90a is version 9.0, and gfx1201 is 12.0: the last two digits are in hexadecimal.
        let version = target.processor().trim_start_matches("gfx");
        let version = c_int::from_str_radix(version, 16).unwrap_or(0);
        let major = (version >> 12) * 10 + (version >> 8 & 0xf);
        let (lds, pci) = (agent.lds_size()? as usize, agent.pci_address()?);
        let wave_size = agent.wave_size()? as c_int;
        let max_group_size = agent.max_group_size()? as c_int;
        let items_per_compute_unit = wave_size * agent.max_waves_per_compute_unit()? as c_int;
        // Since gfx10, HIP counts a pair of compute units as one.
        let compute_units = agent.compute_units()? as c_int / if major >= 10 { 2 } else { 1 };
        let registers = match version {
            // HIP 7 also counts the accumulation registers, where they can be used as ordinary ones.
            0x90a | 0x940..=0x95f if !release::is_6() => 2048 * 64,
            _ if major >= 10 => 256 * 64,
            _ => 1024 * 64,
        };
        let uuid = text::<17>(agent.uuid()?.trim_start_matches("GPU-"));
        let describe = |attribute| described(agent, attribute)[0];
        Ok(Self {
            name: text(&agent.product_name()?),
            uuid: std::array::from_fn(|i| uuid[i]),
            memory: device.total_memory(),
            lds_per_group: lds,
            registers_per_group: registers,
            wave_size,
            max_pitch: c_int::MAX as usize,
            max_group_size,
            max_group_dims: agent.max_group_dims()?.map(|size| size as c_int),
            max_grid_dims: [c_int::MAX, 1 << 16, 1 << 16],
            clock_khz: describe(sys::HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY) * 1000,
            constant_memory: c_int::MAX as usize,
            major,
            minor: version >> 4 & 0xf,
            overlaps_copies: 1,
            compute_units,
            maps_host_memory: 1,
            concurrent_kernels: 1,
            pci_bus: pci.bus().into(),
            pci_device: pci.device().into(),
            pci_domain: pci.domain() as c_int,
            memory_clock_khz: describe(sys::HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY) * 1000,
            memory_bus_bits: describe(sys::HSA_AMD_AGENT_INFO_MEMORY_WIDTH),
            l2_bytes: described(agent, sys::HSA_AGENT_INFO_CACHE_SIZE)[1],
            items_per_compute_unit,
            has_l1: [1, 1],
            lds_of_all_units: lds * compute_units as usize,
            registers_per_compute_unit: registers,
            has_managed_memory: 1,
            reaches_pageable_memory: (target.xnack() == Some(true)).into(),
            concurrent_managed_access: 1,
            cooperative_launch: (agent.cooperative_compute_units()? > 0).into(),
            lds_per_group_opt_in: lds,
            groups_per_compute_unit: items_per_compute_unit / max_group_size,
            has_memory_pools: 1,
            target: text(&target.to_string()),
            lds_per_compute_unit: lds,
            instruction_clock_khz: 1_000_000,
            // `hipDeviceArch_t`: atomics, doubles, votes, shuffles, system fences and 3-D grids.
            features: 0x97ff,
            revision: describe(sys::HSA_AMD_AGENT_INFO_ASIC_REVISION),
            ..Self::zeroed()
        })
    }

    /// By the numbers of `hipDeviceAttribute_t`.
    pub fn attribute(&self, agent: &Agent, attribute: u32) -> Result<c_int> {
        Ok(match attribute {
            0 => self.has_ecc,
            3 => self.maps_host_memory,
            5 => self.clock_khz,
            8 => self.concurrent_kernels,
            9 => self.concurrent_managed_access,
            10 => self.cooperative_launch,
            12 => self.overlaps_copies,
            14 | 20 => self.has_l1[0],
            19 => self.l2_bytes,
            23 => self.major,
            24 => self.has_managed_memory,
            25 => self.groups_per_compute_unit,
            26..=28 => self.max_group_dims[attribute as usize - 26],
            29..=31 => self.max_grid_dims[attribute as usize - 29],
            56 => self.max_group_size,
            57 => self.items_per_compute_unit,
            58 => self.max_pitch as c_int,
            59 => self.memory_bus_bits,
            60 => self.memory_clock_khz,
            61 => self.minor,
            63 => self.compute_units,
            65 => self.reaches_pageable_memory,
            67 => self.pci_bus,
            68 => self.pci_device,
            69 => self.pci_domain,
            71 | 72 => self.registers_per_group,
            74 | 75 | 10002 => self.lds_per_group as c_int,
            76 => self.lds_of_all_units as c_int,
            83 => self.constant_memory as c_int,
            84 => self.memory.min(c_int::MAX as usize) as c_int,
            87 => self.wave_size,
            88 => self.has_memory_pools,
            10000 => self.instruction_clock_khz,
            10012 => self.revision,
            10015 => agent.compute_units()? as c_int,
            10017 => (agent.timestamp_frequency()? / 1000) as c_int,
            10018 => described(agent, sys::HSA_AMD_AGENT_INFO_NUM_XCC)[0].max(1),
            // The features that this library lacks, and their limits.
            ..=91 | 10007..=10016 => 0,
            _ => return Err(Status::INVALID_VALUE),
        })
    }
}
