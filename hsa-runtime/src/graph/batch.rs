//! Consecutive launches of a graph as finished packets and argument blocks.

use std::sync::Arc;

use hsa::{ArgumentBlock, Dispatch, Result};

use crate::device::Device;
use crate::heap::Home;
use crate::memory::{Lease, View};
use crate::order::{Access, Footprint};
use crate::queue::{Batch, Launch, with_fences};
use crate::stream::{Command, Step};
use crate::submit::Use;

pub(super) struct Prebuilt {
    pub(super) batch: Arc<Batch>,
    /// What a sanitizer has been told of the blocks. It ends before their memory can be reused.
    described: Vec<ArgumentBlock>,
    /// Replays in flight read the blocks that are there, so an updated launch gets a new one after
    /// them. There is as much room for those as for the first, and then all are written anew.
    kernargs: Lease,
    used: usize,
    capacity: usize,
}

/// The step's launch, if it can be built ahead of time: its arguments do not depend on the queue.
pub(super) fn plain_launch(step: &Step) -> Option<&Launch> {
    match &step.command {
        Command::Launch(launch) if launch.binder.is_none() => Some(launch),
        _ => None,
    }
}

/// The fences of a launch. They can have grown since it was recorded, if the address of one of its
/// buffers has been handed out.
pub(super) fn footprint(launch: &Launch, step: &Step, device: &Device) -> Footprint {
    let mut footprint = launch.kernel.footprint;
    for (view, access) in &step.views {
        footprint.add(view.view().locality(device), *access);
    }
    footprint
}

impl Prebuilt {
    /// All the `steps` are plain launches.
    pub(super) fn new<'a>(
        device: &Device,
        steps: impl Iterator<Item = &'a Step> + Clone,
    ) -> Result<Self> {
        let kernels = steps.clone().filter_map(plain_launch).map(|it| it.kernel);
        let size = kernels.clone().fold(0_usize, |size, kernel| {
            let (len, align) = kernel.kernarg;
            size.next_multiple_of(align) + len
        });
        let kernargs = Lease::take(device, Home::Kernarg, 2 * size)?;
        View::new(&kernargs, size).grant(device)?;
        let unplaced = Dispatch::new(0);
        let mut prebuilt = Self {
            batch: Arc::new(Batch {
                packets: vec![unplaced.into(); kernels.count()],
                first: unplaced,
                footprint: Footprint::default(),
            }),
            described: Vec::new(),
            kernargs,
            used: 0,
            capacity: 2 * size,
        };
        for (index, step) in steps.enumerate() {
            let fits = prebuilt.place(device, index, step);
            debug_assert!(fits);
        }
        Ok(prebuilt)
    }

    /// A replay's use of the argument blocks.
    pub(super) fn used(&self) -> Option<Use<'_>> {
        View::new(&self.kernargs, self.capacity).used(Access::Read)
    }

    /// Writes a new block and packet for the launch with this index, if there is room.
    pub(super) fn place(&mut self, device: &Device, index: usize, step: &Step) -> bool {
        let Some(launch) = plain_launch(step) else {
            return false;
        };
        let (start, block) = (
            self.used.next_multiple_of(launch.kernel.kernarg.1),
            &launch.arguments,
        );
        if start + block.len() > self.capacity {
            return false;
        }
        self.used = start + block.len();
        let address = self.kernargs.address() + start as u64;
        // SAFETY: the range lies in the lease, which is host memory that was idle when we got it,
        // and comes after every block that a packet names.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(block.as_ptr(), block.len()) };
        if let Some((sanitizer, uses)) = device.context().sanitizer.zip(launch.uses.as_ref()) {
            self.described.push(sanitizer.argument_block(address, uses));
        }

        let footprint = footprint(launch, step, device) | device.queues().least_fences();
        let packet = launch.packet.kernarg(address);
        // A replay that is held back on the host keeps the packets that it was given.
        let batch = Arc::make_mut(&mut self.batch);
        let acquires = footprint.contains(Footprint::ACQUIRES);
        let releases = footprint.contains(Footprint::RELEASES);
        batch.packets[index] = with_fences(packet, acquires, releases).into();
        if index == 0 {
            batch.first = packet;
        }
        batch.footprint |= footprint;
        true
    }
}
