//! A queue's scratch, sized as ROCr sizes it and counted against VRAM.
//!
//! Workgroups keep their private segments themselves, so there are no bytes behind it.

use std::sync::atomic::Ordering::*;

use hsa_sim_gpu::abi::AmdQueue;
use hsa_sim_gpu::{Chip, WAVES_PER_UNIT};
use hsa_sys::*;

use super::PACKET_BYTES;
use crate::ledger::{Entry, Resource};
use crate::node::Agent;
use crate::queue::{Queue, Scratch};
use crate::runtime::Runtime;
use crate::status::{Failure, Result};

const LANES: u64 = 64;
const MOST_WAVE_BYTES: u64 = 8_387_584;

impl Queue {
    /// Replaces the scratch with enough for the packet at the read index.
    pub(super) fn grow_scratch(&self, runtime: &Runtime) -> Result {
        let shared = self.shared();
        let slot = shared.read_index.load(Acquire) % u64::from(shared.size.load(Relaxed));
        let packet = (self.ring.0.address() + slot * PACKET_BYTES) as *const _;
        // SAFETY: the slot is in the ring, and the queue is stalled on it.
        let packet: hsa_kernel_dispatch_packet_t = unsafe { std::ptr::read_volatile(packet) };
        let lane_bytes = u64::from(packet.private_segment_size).next_multiple_of(1024 / LANES);
        let wave_bytes = lane_bytes * LANES;
        let chip = runtime.environment.settings.chip;
        let single_use = wave_bytes * slots(chip) > runtime.environment.most_kept_scratch;
        let (group_waves, waves) = waves(chip, &packet);
        let wanted = if single_use {
            waves.min(slots(chip))
        } else {
            slots(chip)
        };

        self.release_scratch();
        let owner = Agent::Gpu(self.gpu);
        let charge = |slots: u64| Some((slots, runtime.memory.charge(owner, slots * wave_bytes)?));
        // Short of memory, ROCr lets fewer waves run at once, down to a group on each unit.
        let least = wanted.min(group_waves * u64::from(chip.compute_units()));
        let granted = charge(wanted).or_else(|| charge(least));
        let Some((slots, charge)) = granted.filter(|_| wave_bytes <= MOST_WAVE_BYTES) else {
            let (gpu, free) = (self.gpu, runtime.memory.free(owner));
            let detail = format!(
                "no scratch for {least} waves of {wave_bytes} bytes on GPU {gpu}, which has \
                 {free} bytes free"
            );
            return Err(Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, detail));
        };
        let bytes = slots * wave_bytes;
        *self.scratch.lock() = Some(Scratch {
            _entry: Entry::new(Resource::Scratch, bytes)?,
            _charge: charge,
        });
        if single_use || slots < wanted {
            shared.properties.fetch_or(AmdQueue::SCRATCH_ONCE, SeqCst);
        }
        self.show_scratch(runtime.memory.device_address(bytes), bytes, lane_bytes);
        Ok(())
    }

    pub(super) fn release_scratch(&self) {
        self.scratch.lock().take();
        self.show_scratch(0, 0, 0);
        (self.shared().properties).fetch_and(!AmdQueue::SCRATCH_ONCE, SeqCst);
    }

    fn show_scratch(&self, address: u64, bytes: u64, lane_bytes: u64) {
        let shared = self.shared();
        let words = [address as u32, (address >> 32) as u32, bytes as u32];
        for (field, word) in shared.scratch_descriptor.iter().zip(words) {
            field.store(word, Relaxed);
        }
        shared.scratch_address.store(address, Relaxed);
        shared.scratch_bytes.store(bytes, Relaxed);
        shared.scratch_lane_bytes.store(lane_bytes as u32, Release);
    }
}

fn shader_engines(chip: Chip) -> u64 {
    (chip.dies() * chip.engines_per_die()).into()
}

/// Every wave that can be resident gets a slot. ROCr rounds the units up to whole engines.
fn slots(chip: Chip) -> u64 {
    let units = u64::from(chip.compute_units()).next_multiple_of(shader_engines(chip));
    units * u64::from(WAVES_PER_UNIT)
}

/// The waves of one group, and of the dispatch if its groups are spread over the shader engines.
fn waves(chip: Chip, packet: &hsa_kernel_dispatch_packet_t) -> (u64, u64) {
    let group = [
        packet.workgroup_size_x,
        packet.workgroup_size_y,
        packet.workgroup_size_z,
    ];
    let group = group.map(|size| u64::from(size.max(1)));
    let grid = [packet.grid_size_x, packet.grid_size_y, packet.grid_size_z];
    let groups = (0..3).map(|axis| u64::from(grid[axis]).div_ceil(group[axis]));
    let groups = groups.fold(1, u64::saturating_mul).clamp(1, slots(chip));
    let group_waves = group.iter().product::<u64>().div_ceil(LANES);
    (
        group_waves,
        groups.next_multiple_of(shader_engines(chip)) * group_waves,
    )
}
