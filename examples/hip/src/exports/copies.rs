//! Copies and fills, in their many spellings.

use std::ffi::c_int;

use super::{Out, put};
use crate::status::{Result, Status, call, require};
use crate::stream::Handle;
use crate::transfer::{Place, Transfer};
use crate::work::Work;
use crate::{capture, code, device, memory};

/// `hipMemcpyKind`.
const TO_DEVICE: u32 = 1;
const TO_HOST: u32 = 2;
const BETWEEN_DEVICES: u32 = 3;
const ANY_DIRECTION: u32 = 4;
const WITHOUT_KERNELS: u32 = 1024;

/// On which stream, and whether the call may return before the work has finished.
#[derive(Clone, Copy)]
enum When {
    Async(Handle),
    Blocking(Handle),
}

const NOW: When = When::Blocking(Handle::NULL);

/// Even a blocking call does not wait for work that only the device can see.
///
/// # Safety
/// Pageable memory that the work names is live.
unsafe fn submit(work: Work, when: When, involves_host: bool) -> Result {
    let (When::Async(handle) | When::Blocking(handle)) = when;
    let stream = handle.get()?;
    let is_blocking = matches!(when, When::Blocking(_));
    if is_blocking && stream.is_null() {
        capture::forbid_any(Status::CAPTURE_IMPLICIT)?;
    } else if is_blocking {
        stream.capture.forbid()?;
    }
    let (elsewhere, stays_on_host) = match &work {
        Work::Copy(transfer) if !stream.capture.is_active() => {
            (transfer.only_device(), transfer.stays_on_host())
        }
        _ => (None, false),
    };
    if let Some(number) = elsewhere.filter(|&number| number != stream.device()) {
        // HIP leaves a copy that concerns only another device to that one's null stream.
        let owner = device::get(number)?.streams.null;
        owner.follow(stream)?;
        // SAFETY: the caller's promise.
        unsafe { work.submit(owner)? };
        stream.follow(owner)?;
    } else {
        // SAFETY: the caller's promise.
        unsafe { work.submit(stream)? };
    }
    // HIP waits for a copy between two places on the host, however it was asked for.
    if is_blocking && involves_host || stays_on_host {
        stream.synchronize()?;
    }
    Ok(())
}

/// # Safety
/// An end in pageable memory has rows of this shape.
unsafe fn copy_2d(to: End, from: End, shape: [usize; 2], kind: u32, when: When) -> Result {
    if shape.contains(&0) {
        return Ok(());
    }
    let transfer = transfer(to, from, shape, kind)?;
    let involves_host =
        transfer.to.device().is_none() || transfer.to.device() != transfer.from.device();
    // SAFETY: the caller's promise.
    unsafe { submit(Work::Copy(transfer), when, involves_host) }
}

/// An address and a pitch.
type End = (u64, usize);

/// Checks a copy of a shape that is not empty.
pub fn transfer(to: End, from: End, shape: [usize; 2], kind: u32) -> Result<Transfer> {
    require(
        kind <= ANY_DIRECTION || kind == WITHOUT_KERNELS,
        Status::INVALID_DIRECTION,
    )?;
    require(shape[0] <= to.1.min(from.1), Status::INVALID_PITCH)?;
    let (to, from) = (
        Place::new(to.0, to.1, shape)?,
        Place::new(from.0, from.1, shape)?,
    );
    // Memory that nobody has allocated is the host's only if the program allows that.
    let may_be_pageable = [0, ANY_DIRECTION].contains(&kind);
    require(
        may_be_pageable || !(to.is_pageable() && from.is_pageable()),
        Status::INVALID_VALUE,
    )?;
    Ok(Transfer { to, from, shape })
}

/// # Safety
/// An end in pageable memory has `size` bytes.
unsafe fn copy(to: u64, from: u64, size: usize, kind: u32, when: When) -> Result {
    // SAFETY: the caller's promise.
    unsafe { copy_2d((to, size), (from, size), [size, 1], kind, when) }
}

fn fill(address: u64, value: c_int, size: usize, when: When) -> Result {
    if size == 0 {
        return Ok(());
    }
    let memory = Place::new(address, size, [size, 1])?.memory;
    let memory = memory.ok_or(Status::INVALID_VALUE)?;
    // HIP also waits for a fill that starts inside its allocation (`ihipMemset`).
    let is_inside = || memory::find(address).is_some_and(|(_, offset)| offset > 0);
    let involves_host = memory.is_on_host() || matches!(when, When::Blocking(_)) && is_inside();
    // SAFETY: the memory is not pageable.
    unsafe { submit(Work::Fill(memory, value as u8), when, involves_host) }
}

/// The address of `size` bytes at an offset in a variable of the current device.
fn in_symbol(symbol: usize, offset: usize, size: usize) -> Result<u64> {
    let variable = code::variable(symbol, device::current()?)?;
    require(
        offset.saturating_add(size) <= variable.len(),
        Status::INVALID_VALUE,
    )?;
    Ok(variable.address() + offset as u64)
}

/// Checks a device's number, which says no more than the address does.
fn on_device(address: u64, number: c_int) -> Result<u64> {
    device::get(number).map(|_| address)
}

macro_rules! copies {
    ($($name:ident($($parameter:ident: $type:ty),*) = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
            // SAFETY: the program gave memory of the size or shape that it names.
            call(|| unsafe { $body })
        }
    )*};
}

copies! {
    hipMemcpy(to: u64, from: u64, size: usize, kind: u32) = copy(to, from, size, kind, NOW);
    hipMemcpyHtoD(to: u64, from: u64, size: usize) = copy(to, from, size, TO_DEVICE, NOW);
    hipMemcpyDtoH(to: u64, from: u64, size: usize) = copy(to, from, size, TO_HOST, NOW);
    hipMemcpyDtoD(to: u64, from: u64, size: usize) = copy(to, from, size, BETWEEN_DEVICES, NOW);
    hipMemcpyWithStream(to: u64, from: u64, size: usize, kind: u32, stream: Handle) =
        copy(to, from, size, kind, When::Blocking(stream));
    hipMemcpyAsync(to: u64, from: u64, size: usize, kind: u32, stream: Handle) =
        copy(to, from, size, kind, When::Async(stream));
    hipMemcpyHtoDAsync(to: u64, from: u64, size: usize, stream: Handle) =
        copy(to, from, size, TO_DEVICE, When::Async(stream));
    hipMemcpyDtoHAsync(to: u64, from: u64, size: usize, stream: Handle) =
        copy(to, from, size, TO_HOST, When::Async(stream));
    hipMemcpyDtoDAsync(to: u64, from: u64, size: usize, stream: Handle) =
        copy(to, from, size, BETWEEN_DEVICES, When::Async(stream));
    hipMemcpyPeerAsync(
        to: u64, to_device: c_int, from: u64, from_device: c_int, size: usize, stream: Handle
    ) = copy(
        on_device(to, to_device)?, on_device(from, from_device)?, size, BETWEEN_DEVICES,
        When::Async(stream),
    );
    hipMemcpy2D(
        to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, height: usize,
        kind: u32
    ) = copy_2d((to, to_pitch), (from, from_pitch), [width, height], kind, NOW);
    hipMemcpy2DAsync(
        to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, height: usize,
        kind: u32, stream: Handle
    ) = copy_2d((to, to_pitch), (from, from_pitch), [width, height], kind, When::Async(stream));
    hipMemcpyToSymbol(symbol: usize, from: u64, size: usize, offset: usize, kind: u32) =
        copy(in_symbol(symbol, offset, size)?, from, size, kind, NOW);
    hipMemcpyFromSymbol(to: u64, symbol: usize, size: usize, offset: usize, kind: u32) =
        copy(to, in_symbol(symbol, offset, size)?, size, kind, NOW);
}

#[unsafe(no_mangle)]
extern "C" fn hipGetSymbolAddress(address: Out<u64>, symbol: usize) -> Status {
    call(|| put(address, || in_symbol(symbol, 0, 0)))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemset(address: u64, value: c_int, size: usize) -> Status {
    call(|| fill(address, value, size, NOW))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemsetAsync(address: u64, value: c_int, size: usize, stream: Handle) -> Status {
    call(|| fill(address, value, size, When::Async(stream)))
}
