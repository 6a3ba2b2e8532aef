//! Launches whose groups all run at once, and so can wait for one another.

use std::sync::Arc;

use hsa::{Error, ErrorKind, Result};

use super::{Grid, Kernel, Plan, Visit};
use crate::queue::{self, Binder, GRID_STATE_SIZE, Launch};

/// Where the number of groups lies in a grid's state. The rest of it starts as zeros, which means one
/// grid on one GPU (`MGSyncInfo` in clr's device.hpp, and `mg_info` in the device library's cg.cl).
const GROUP_COUNT: usize = 40;

impl<P> Kernel<P> {
    /// The most groups of `group_size` work-items that a [cooperative](Grid::cooperative) grid may
    /// have, without further LDS from the launch.
    ///
    /// # Errors
    ///
    /// `Unsupported` on a GPU without cooperative launches.
    pub fn cooperative_groups(&self, group_size: u32) -> Result<u32> {
        self.plan.cooperative_groups(group_size, self.plan.lds())
    }
}

impl Plan {
    fn cooperative_groups(&self, group_size: u32, lds: u32) -> Result<u32> {
        let (entry, agent) = (&self.entry, self.entry.device.agent());
        let units = agent.cooperative_compute_units()?;
        if units == 0 {
            let operation = format!("launch kernel `{}` cooperatively", entry.name);
            let error = Error::new(
                ErrorKind::Unsupported,
                operation,
                "the GPU does not allow it",
            );
            return Err(error.on(agent).remedy(
                "use a GPU from gfx9 or gfx10.3 on, with current firmware and without HSA_CU_MASK",
            ));
        }
        let dynamic_lds = lds - entry.metadata.group_segment_size();
        Ok(self
            .occupancy()?
            .resident_groups(group_size, dynamic_lds, units))
    }

    /// A cooperative launch that has passed [`check`](Self::check).
    pub(crate) fn cooperative_launch<P>(
        &self,
        mut kernel: queue::Kernel,
        grid: &Grid,
        args: &impl Visit<P>,
    ) -> Result<Launch> {
        let state = kernel.kernarg.0.next_multiple_of(GRID_STATE_SIZE);
        kernel.kernarg.0 = state + GRID_STATE_SIZE;
        let binder: Arc<dyn Binder> = self.entry.clone();
        let mut launch = Launch::encode(kernel, Some(binder), |block| {
            let (packet, lds) = self.encode(block, grid, args)?;
            let groups = self.check_residency(grid, lds)?;
            block[state + GROUP_COUNT..][..4].copy_from_slice(&groups.to_le_bytes());
            Ok(packet)
        })?;
        launch.cooperation = Some(self.entry.device.cooperation()?);
        Ok(launch)
    }

    /// The grid's groups, if they fit on the GPU at once.
    fn check_residency(&self, grid: &Grid, lds: u32) -> Result<u32> {
        let size = grid.group_size().iter().product::<u64>() as u32;
        let groups = grid.groups().into_iter().fold(1, u64::saturating_mul);
        let most = self.cooperative_groups(size, lds)?;
        if groups <= most.into() {
            return Ok(groups as u32);
        }
        let reason = format!(
            "its {groups} groups of {size} must all run at once, and the GPU holds only {most}"
        );
        Err((self.entry.misuse(reason))
            .remedy("launch at most `Kernel::cooperative_groups`, and loop in the kernel"))
    }
}
