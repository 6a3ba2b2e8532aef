//! Tells the runtime's sanitizer, where it has one, what a launch lets its kernel use.

use std::convert::Infallible;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use hsa::LaunchUses;

use super::{Sink, Visit};
use crate::device::Device;
use crate::memory::View;
use crate::order::Access;

/// What to tell of a launch that the user asks for at `site`. On a GPU there is nothing.
#[inline]
pub(crate) fn launch<P>(
    device: &Device,
    args: &impl Visit<P>,
    site: &'static Location<'static>,
) -> Option<Arc<LaunchUses>> {
    let sanitizer = device.context().sanitizer;
    sanitizer.map(|_| Arc::new(uses(args, site)))
}

#[cold]
fn uses<P>(args: &impl Visit<P>, site: &'static Location<'static>) -> LaunchUses {
    let mut walk = Walk::default();
    let Ok(()) = args.visit(&mut walk);
    // Views and slots need not come together, so a view belongs to the first slot with its address.
    let mut uses = LaunchUses::new(site);
    for (bytes, access) in walk.views {
        let slot = walk.slots.iter().position(|&it| it == Some(bytes.start));
        if let Some(slot) = slot {
            walk.slots[slot] = None;
        }
        uses.add(bytes, slot.map(|slot| slot as u32), access != Access::Read);
    }
    uses
}

#[derive(Default)]
struct Walk {
    views: Vec<(Range<u64>, Access)>,
    /// Each argument's value, if it could be an address.
    slots: Vec<Option<u64>>,
}

impl Sink<'_> for Walk {
    type Error = Infallible;

    fn value(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.slots
            .push(bytes.try_into().ok().map(u64::from_le_bytes));
        Ok(())
    }

    fn local(&mut self, _size: usize) -> Result<(), Infallible> {
        self.slots.push(None);
        Ok(())
    }

    fn uses(&mut self, view: &View<'_>, access: Access) -> Result<(), Infallible> {
        let start = view.address();
        self.views.push((start..start + view.len() as u64, access));
        Ok(())
    }
}
