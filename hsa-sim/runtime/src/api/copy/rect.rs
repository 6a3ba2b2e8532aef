//! Copies of a box of rows, within the limits of an SDMA packet.

use hsa_sim_gpu::{Pitched, Rect};
use hsa_sys::*;

use super::{TO_DEVICE, TO_HOST};
use crate::runtime::call;
use crate::status::{Result, require};

/// The largest pitches, in elements of up to 16 bytes.
const MOST_ROW_PITCH: usize = 1 << 19;
const MOST_SLICE_PITCH: usize = 1 << 28;

type Side<'a> = (&'a hsa_pitched_ptr_t, &'a hsa_dim3_t);

fn check(sides: [Side<'_>; 2], range: &hsa_dim3_t) -> Result {
    let [x, y, z] = [range.x, range.y, range.z].map(|n| n as usize);
    // An element is the largest power of two that divides all of these.
    let mut divided = 16 | x;
    for (side, offset) in sides {
        let aligned = (side.base as usize | side.pitch | side.slice).is_multiple_of(4);
        let fits = offset.x as usize + x <= side.pitch
            && match side.slice {
                0 => z == 1,
                slice => offset.y as usize + y <= slice / side.pitch,
            };
        require(aligned && fits, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        divided |= side.pitch | (offset.x as usize % 4) | if z == 1 { 0 } else { side.slice };
    }
    let element = divided.trailing_zeros();
    let fits = |(side, _): Side<'_>| match z {
        // ROCr turns long rows into slices.
        1 => side.pitch >> element <= MOST_SLICE_PITCH || y == 1,
        _ => side.pitch >> element <= MOST_ROW_PITCH && side.slice >> element <= MOST_SLICE_PITCH,
    };
    require(
        sides.into_iter().all(fits),
        HSA_STATUS_ERROR_INVALID_ARGUMENT,
    )
}

fn pitched((side, offset): Side<'_>) -> Pitched {
    let (row_pitch, slice_pitch) = (side.pitch as u64, side.slice as u64);
    let address = (side.base as u64 + u64::from(offset.x))
        .wrapping_add(row_pitch.wrapping_mul(offset.y.into()))
        .wrapping_add(slice_pitch.wrapping_mul(offset.z.into()));
    Pitched {
        address,
        row_pitch,
        slice_pitch,
    }
}

#[allow(clippy::too_many_arguments)]
pub unsafe extern "C" fn hsa_amd_memory_async_copy_rect(
    to: *const hsa_pitched_ptr_t,
    to_offset: *const hsa_dim3_t,
    from: *const hsa_pitched_ptr_t,
    from_offset: *const hsa_dim3_t,
    range: *const hsa_dim3_t,
    agent: hsa_agent_t,
    direction: hsa_amd_copy_direction_t,
    count: u32,
    dependencies: *const hsa_signal_t,
    completion: hsa_signal_t,
) -> hsa_status_t {
    call(|runtime| {
        // SAFETY: the caller passes null or valid pointers, and that many signals.
        let (to, from, range, order) = unsafe {
            (
                to.as_ref().zip(to_offset.as_ref()),
                from.as_ref().zip(from_offset.as_ref()),
                range.as_ref(),
                runtime.order(count, dependencies, completion)?,
            )
        };
        let ((to, from), range) = (to.zip(from).zip(range))
            .filter(|_| direction != hsaHostToHost)
            .ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let gpu = runtime.node.gpu(agent)?;
        if [range.x, range.y, range.z].contains(&0) {
            // As in ROCr, the signal is then never completed.
            return Ok(());
        }
        require(runtime.environment.sdma, HSA_STATUS_ERROR_OUT_OF_RESOURCES)?;
        check([to, from], range)?;
        let rect = Rect {
            to: pitched(to),
            from: pitched(from),
            width: range.x.into(),
            rows: range.y.into(),
            slices: range.z.into(),
        };
        let engine = if direction == hsaHostToDevice {
            TO_DEVICE
        } else {
            TO_HOST
        };
        runtime.submit_copy(gpu, engine, rect, &order)
    })
}
