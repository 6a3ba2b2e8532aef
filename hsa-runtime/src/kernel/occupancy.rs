//! How much of its GPU a kernel can fill.

use hsa::{Error, ErrorKind, Result};
use hsa_object::Occupancy;

use super::{Kernel, Plan};

impl<P> Kernel<P> {
    /// The groups of `group_size` work-items that one compute unit runs at once, given the kernel's
    /// registers and its LDS, [dynamic](Self::with_lds) included. It is 0 if not even one fits, or
    /// if the kernel does not allow that size. On Radeon GPUs, see [`Occupancy`] for the unit.
    ///
    /// # Errors
    ///
    /// `Unsupported` for a kernel without metadata, or a chip that [`Occupancy`] does not know.
    #[doc(alias = "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn groups_per_compute_unit(&self, group_size: u32) -> Result<u32> {
        Ok(self
            .occupancy()?
            .groups_per_compute_unit(group_size, self.dynamic_lds()))
    }

    /// The groups of `group_size` work-items that the whole GPU runs at once. A grid-stride loop
    /// needs no more than these.
    ///
    /// # Errors
    ///
    /// As for [`groups_per_compute_unit`](Self::groups_per_compute_unit).
    pub fn resident_groups(&self, group_size: u32) -> Result<u32> {
        let (occupancy, units) = (self.occupancy()?, self.device().agent().compute_units()?);
        Ok(occupancy.resident_groups(group_size, self.dynamic_lds(), units))
    }

    /// The largest group that the kernel allows and that fits on a compute unit, as HIP suggests.
    ///
    /// # Errors
    ///
    /// As for [`groups_per_compute_unit`](Self::groups_per_compute_unit).
    #[doc(alias = "hipModuleOccupancyMaxPotentialBlockSize")]
    pub fn best_group_size(&self) -> Result<u32> {
        Ok(self.occupancy()?.best_group_size())
    }

    fn dynamic_lds(&self) -> u32 {
        self.plan.lds() - self.metadata().group_segment_size()
    }

    fn occupancy(&self) -> Result<Occupancy> {
        self.plan.occupancy()
    }
}

impl Plan {
    pub(super) fn occupancy(&self) -> Result<Occupancy> {
        let (agent, metadata) = (self.entry.device.agent(), &self.entry.metadata);
        let target = agent.name().parse().ok();
        let occupancy = target.and_then(|target| Occupancy::of(metadata, &target));
        occupancy.ok_or_else(|| {
            let reason = match metadata.registers() {
                Some(_) => "the sizes of this chip's register files are not known",
                None => "it has no metadata to say how many registers it uses",
            };
            let operation = format!("work out the occupancy of kernel `{}`", self.entry.name);
            Error::new(ErrorKind::Unsupported, operation, reason)
                .on(agent)
                .remedy("choose a group size yourself, such as 256")
        })
    }
}
