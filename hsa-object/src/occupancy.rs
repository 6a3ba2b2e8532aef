//! How many of a kernel's groups fit on a compute unit at once.
//!
//! The sums are those of HIP's occupancy functions (`hip_platform.cpp`), and the sizes of the
//! register files are LLVM's (`AMDGPUBaseInfo.cpp`).

use crate::{Kernel, TargetId};

/// The registers that the compiler gave a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Registers {
    /// Vector registers of each work-item. From gfx90a this includes `accumulation`.
    pub vector: u32,
    /// Accumulation registers of each work-item, for matrix instructions.
    pub accumulation: u32,
    /// Scalar registers of each wave.
    pub scalar: u32,
    /// Vector registers that did not fit, and were spilled.
    pub spilled_vector: u32,
    /// Scalar registers that did not fit, and were spilled.
    pub spilled_scalar: u32,
}

/// What one compute unit of a chip has.
#[derive(Clone, Copy)]
struct ComputeUnit {
    simds: u32,
    waves_per_simd: u32,
    /// The lanes that `vgprs` and `vgpr_block` are counted for. A wider wave takes twice as much.
    lanes: u32,
    vgprs: u32,
    /// Vector registers are handed out in blocks of this many.
    vgpr_block: u32,
    /// From gfx10 each wave has its own, so they limit nothing.
    sgprs: Option<u32>,
    lds_bytes: u32,
}

/// Scalar registers are handed out in blocks of this many.
const SGPR_BLOCK: u32 = 16;

const GCN: ComputeUnit = ComputeUnit {
    simds: 4,
    waves_per_simd: 8,
    lanes: 64,
    vgprs: 256,
    vgpr_block: 4,
    sgprs: Some(800),
    lds_bytes: 64 << 10,
};
const CDNA: ComputeUnit = ComputeUnit {
    vgprs: 512,
    vgpr_block: 8,
    ..GCN
};
const RDNA: ComputeUnit = ComputeUnit {
    simds: 2,
    waves_per_simd: 16,
    lanes: 32,
    vgprs: 1024,
    vgpr_block: 16,
    sgprs: None,
    lds_bytes: 64 << 10,
};

impl ComputeUnit {
    fn of(processor: &str) -> Option<Self> {
        Some(match processor.strip_prefix("gfx")? {
            "900" | "902" | "904" | "906" | "908" | "909" | "90c" => GCN,
            "90a" | "940" | "941" | "942" => CDNA,
            "950" => Self {
                lds_bytes: 160 << 10,
                ..CDNA
            },
            "1010" | "1011" | "1012" | "1013" => Self {
                vgpr_block: 8,
                ..RDNA
            },
            "1030" | "1031" | "1032" | "1033" | "1034" | "1035" | "1036" => RDNA,
            "1102" | "1103" | "1150" | "1152" | "1153" => RDNA,
            "1100" | "1101" | "1151" | "1200" | "1201" => Self {
                vgprs: 1536,
                vgpr_block: 24,
                ..RDNA
            },
            _ => return None,
        })
    }
}

/// How a kernel fills one compute unit of a chip.
///
/// On Radeon GPUs most kernels are compiled for a workgroup processor, which is two compute units.
/// As in HIP 7, the figures are then for that pair, with the LDS that one group may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupancy {
    waves_per_simd: u32,
    max_waves_per_simd: u32,
    simds: u32,
    /// How many compute units count as one.
    joined_units: u32,
    wave_size: u32,
    max_group_size: u32,
    required_group_size: Option<u32>,
    static_lds: u32,
    lds_bytes: u32,
}

impl Occupancy {
    /// That of `kernel` on the processor of `target`.
    ///
    /// `None` if the kernel has no metadata, or the target is generic or not one of gfx900 to
    /// gfx1201.
    pub fn of(kernel: &Kernel, target: &TargetId) -> Option<Self> {
        let (unit, registers) = (ComputeUnit::of(target.processor())?, kernel.registers()?);
        let waves_in =
            |file: u32, used: u32, block: u32| file / block / used.max(1).div_ceil(block);
        let width = (kernel.wave_size() / unit.lanes).max(1);
        let by_vgprs = waves_in(
            unit.vgprs / width,
            registers.vector,
            unit.vgpr_block / width,
        );
        let by_sgprs = unit.sgprs.map_or(u32::MAX, |file| {
            waves_in(file, registers.scalar, SGPR_BLOCK)
        });
        let joined_units = if kernel.wgp_mode { 2 } else { 1 };
        let required = kernel.required_group_size();
        Some(Self {
            waves_per_simd: unit.waves_per_simd.min(by_vgprs).min(by_sgprs),
            max_waves_per_simd: unit.waves_per_simd,
            simds: unit.simds * joined_units,
            joined_units,
            wave_size: kernel.wave_size(),
            max_group_size: kernel.max_group_size(),
            required_group_size: required.map(|size| size.into_iter().fold(1, u32::saturating_mul)),
            static_lds: kernel.group_segment_size(),
            lds_bytes: unit.lds_bytes,
        })
    }

    /// The waves on each SIMD that its registers leave room for.
    pub fn waves_per_simd(self) -> u32 {
        self.waves_per_simd
    }

    /// The waves on each SIMD that a kernel with few registers would have.
    pub fn max_waves_per_simd(self) -> u32 {
        self.max_waves_per_simd
    }

    /// The groups of `group_size` work-items that fit at once, each with `dynamic_lds` bytes on top
    /// of the kernel's own LDS. It is 0 for a size that the kernel cannot be launched with.
    #[doc(alias = "hipOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn groups_per_compute_unit(self, group_size: u32, dynamic_lds: u32) -> u32 {
        let is_allowed = (1..=self.max_group_size).contains(&group_size)
            && self
                .required_group_size
                .is_none_or(|size| size == group_size);
        if !is_allowed {
            return 0;
        }
        let by_waves = self.simds * self.waves_per_simd / group_size.div_ceil(self.wave_size);
        let lds = self.static_lds.saturating_add(dynamic_lds);
        by_waves.min(self.lds_bytes.checked_div(lds).unwrap_or(u32::MAX))
    }

    /// The same for a whole GPU with so many `compute_units`, as HSA counts them.
    pub fn resident_groups(self, group_size: u32, dynamic_lds: u32, compute_units: u32) -> u32 {
        let groups = self.groups_per_compute_unit(group_size, dynamic_lds);
        groups.saturating_mul(compute_units / self.joined_units)
    }

    /// The largest group that the kernel allows and that fits on a compute unit, as HIP suggests.
    #[doc(alias = "hipOccupancyMaxPotentialBlockSize")]
    pub fn best_group_size(self) -> u32 {
        let fitting = self.simds * self.waves_per_simd.max(1) * self.wave_size;
        self.required_group_size
            .unwrap_or(fitting.min(self.max_group_size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn occupancy(target: &str, wave_size: u32, vector: u32) -> Option<Occupancy> {
        let registers = Registers {
            vector,
            accumulation: 0,
            scalar: 0,
            spilled_vector: 0,
            spilled_scalar: 0,
        };
        let kernel = Kernel {
            wave_size,
            registers: Some(registers),
            ..Kernel::new("k".into(), "k.kd".into())
        };
        Occupancy::of(&kernel, &target.parse().unwrap())
    }

    /// The figures are those of clang 19, in the `; Occupancy:` comment of its assembly.
    #[test]
    fn the_waves_on_a_radeon_are_those_that_the_compiler_reports() {
        for target in ["gfx1100", "gfx1201"] {
            for (wave_size, waves) in [(32, [16, 16, 12, 10, 7, 5]), (64, [10, 10, 7, 5, 3, 2])] {
                let ours = |vgprs| {
                    occupancy(target, wave_size, vgprs)
                        .unwrap()
                        .waves_per_simd()
                };
                assert_eq!([64, 65, 97, 129, 193, 256].map(ours), waves);
            }
        }
    }

    #[test]
    fn absurd_numbers_give_no_groups() {
        let greedy = occupancy("gfx90a", 64, u32::MAX).unwrap();
        assert_eq!(greedy.groups_per_compute_unit(64, 0), 0);
        let modest = occupancy("gfx90a", 32, 0).unwrap();
        for (size, lds) in [
            (0, 0),
            (1025, 0),
            (u32::MAX, 0),
            (64, 65_537),
            (64, u32::MAX),
        ] {
            assert_eq!(modest.groups_per_compute_unit(size, lds), 0);
        }
    }

    #[test]
    fn unknown_chips_have_no_answer() {
        for target in ["gfx803", "gfx11-generic", "gfx1250"] {
            assert_eq!(occupancy(target, 64, 8), None);
        }
    }
}
