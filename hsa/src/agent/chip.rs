//! The table of what differs between chips, where ROCr does not say.
//!
//! Each method of [`Chip`] is one row, with the source that it comes from. Pull requests are those
//! of ROCm/rocm-systems. What a compiler decides, such as registers, is in `hsa-object`.

use hsa_sys::HSA_AMD_AGENT_INFO_NUM_XCC;

use crate::{Agent, ErrorKind, Result};

/// The generation of a GPU, which decides how it must be driven.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Chip {
    major: u8,
    minor: u8,
}

impl Chip {
    /// A name is `gfx`, the major version in decimal, then a hex digit each for the minor version
    /// and the stepping (`isa.cpp` in ROCr).
    fn named(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("gfx")?;
        let (major, rest) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
        Some(Self {
            major: major.parse().ok()?,
            minor: u8::from_str_radix(rest.get(..1)?, 16).ok()?,
        })
    }

    /// Whether every dispatch must acquire at system scope.
    ///
    /// From gfx12 an acquire at agent scope leaves host memory in the L2 cache, so a kernel can
    /// read what the host has since overwritten (HIP's `rocvirtual.cpp`; pull requests 966 and 9559).
    pub fn needs_system_acquire(self) -> bool {
        self.major >= 12
    }

    /// Whether HIP keeps kernel arguments in VRAM, as it does on gfx942 and gfx950 when the host
    /// can map it (`Settings::setKernelArgImpl` in HIP's `rocsettings.cpp`).
    pub fn prefers_kernargs_in_vram(self) -> bool {
        self.major == 9 && self.minor >= 4
    }

    /// Whether HIP's `grid.sync()` uses the hardware's barrier between groups (GWS), which only the
    /// [cooperative queue](crate::Queue::cooperative) has. Other chips count arrivals in memory
    /// (`AVOID_GWS` in the device library's `cg.cl`).
    pub fn syncs_grids_with_gws(self) -> bool {
        self.major == 10 || (self.major <= 9 && self.minor < 4)
    }

    /// The most groups of a grid along each axis.
    ///
    /// From gfx12 a wave gets its group's y and z as the two halves of the register TTMP7 (LLVM's
    /// architected SGPRs), so larger numbers wrap. ROCr 7 reports this limit for every chip.
    pub fn max_groups(self) -> [u32; 3] {
        match self.major {
            12.. => [u32::MAX, u16::MAX.into(), u16::MAX.into()],
            _ => [u32::MAX; 3],
        }
    }

    /// The address space for scratch on each XCC (`MaxScratchDevice` in ROCr's `amd_gpu_agent.h`).
    fn scratch_per_xcc(self) -> u64 {
        if self.major >= 12 { 8 << 30 } else { 4 << 30 }
    }
}

impl Agent {
    /// What is particular to its generation. A CPU gets the default, which needs nothing.
    pub fn chip(&self) -> Chip {
        Chip::named(self.name()).unwrap_or_default()
    }

    /// The most bytes of scratch that all of this process's queues on a GPU can hold together.
    /// ROCr runs fewer waves at once when a dispatch would need more.
    #[doc(alias = "HSA_AMD_AGENT_INFO_NUM_XCC")]
    pub fn scratch_limit(&self) -> Result<u64> {
        let xccs = match self.number(HSA_AMD_AGENT_INFO_NUM_XCC, "number of XCCs") {
            // A ROCr that does not know the attribute drives no chip that has several.
            Err(error) if error.kind() == ErrorKind::InvalidArgument => 1,
            outcome => outcome?.max(1),
        };
        Ok(u64::from(xccs) * self.chip().scratch_per_xcc())
    }
}

#[cfg(test)]
mod tests {
    use super::Chip;

    #[test]
    fn each_row_holds_for_the_chips_that_its_source_names() {
        let names = "gfx803 gfx908 gfx90a gfx942 gfx950 gfx1030 gfx1151 gfx1201 gfx1250 gfx1310";
        let those = |row: fn(Chip) -> bool| {
            let holds = |name: &&str| row(Chip::named(name).unwrap());
            names.split(' ').filter(holds).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(those(Chip::prefers_kernargs_in_vram), "gfx942 gfx950");
        assert_eq!(those(Chip::needs_system_acquire), "gfx1201 gfx1250 gfx1310");
        assert_eq!(
            those(|chip| chip.max_groups()[2] == 65_535),
            "gfx1201 gfx1250 gfx1310"
        );
        for name in ["", "gfx", "gfx9", "gfx9é", "AMD EPYC 7A53"] {
            assert_eq!(Chip::named(name), None);
        }
    }
}
