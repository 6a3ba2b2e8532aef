//! Fills.

use std::panic::Location;

use bytemuck::Pod;
use hsa::Result;

use super::Stream;
use crate::device::MAX_PATTERN;
use crate::memory::{SliceMut, View};
use crate::order::Access;
use crate::queue::Observer;
use crate::tool::{DataOpKind, Place};

/// How much of a fill comes from the host where no kernel of ours can do it. Copies double it from
/// there.
const SEED: usize = 64 << 10;

impl Stream {
    /// Sets every element to `value`, without waiting.
    #[inline]
    #[track_caller]
    #[doc(alias = "hipMemsetAsync")]
    pub fn fill<'a, T: Pod>(
        &self,
        destination: impl Into<SliceMut<'a, T>>,
        value: T,
    ) -> Result<()> {
        self.fill_view(&destination.into().0.view, bytemuck::bytes_of(&value))
    }

    /// Repeats `pattern` over the view, which holds a whole number of it.
    #[inline]
    #[track_caller]
    pub(crate) fn fill_view(&self, view: &View<'_>, pattern: &[u8]) -> Result<()> {
        let places = || (Place::host(0), view.place());
        let (kind, location) = (Some(DataOpKind::Fill), Location::caller());
        self.data_op(kind, places, view.len(), location, |observer| {
            if self.fill_by_kernel(view, pattern, observer)? {
                return Ok(());
            }
            self.fill_by_copies(view, pattern, observer)
        })
    }

    /// Returns false if no kernel of ours can do it.
    #[inline(always)]
    pub(super) fn fill_by_kernel(
        &self,
        view: &View<'_>,
        pattern: &[u8],
        observer: Option<&Observer>,
    ) -> Result<bool> {
        if pattern.len() > MAX_PATTERN {
            return Ok(false);
        }
        let views = [(view.clone(), Access::Overwrite)];
        let Some((blit, footprint)) = self.blit_for(&views)? else {
            return Ok(false);
        };
        let launch = blit.fill(pattern, view.address(), view.len());
        // SAFETY: the kernel writes exactly the view.
        unsafe { self.launch_blit(&launch, &views, footprint, observer) }.map(|_| true)
    }

    /// ROCr's own fill blocks, ignores streams and knows only 32-bit values.
    #[cold]
    fn fill_by_copies(
        &self,
        view: &View<'_>,
        pattern: &[u8],
        observer: Option<&Observer>,
    ) -> Result<()> {
        let seed = pattern.repeat((SEED.min(view.len()) / pattern.len()).max(1));
        let mut filled = seed.len();
        self.stage_to(&seed, &view.part(0..filled), observer)?;
        while filled < view.len() {
            let more = filled.min(view.len() - filled);
            self.transfer(
                &view.part(0..more),
                &view.part(filled..filled + more),
                observer,
            )?;
            filled += more;
        }
        Ok(())
    }
}
