//! A target region from start to end: map, launch, wait, unmap.

use std::slice;

use anyhow::{Context, Result};
use hsa_runtime::Arguments;
use smallvec::SmallVec;

use crate::abi::KernelArgs;
use crate::clause::{Clause, MapType};
use crate::device::{Gpu, Locked};
use crate::kernel::TargetKernel;
use crate::memory::Memory;

/// # Safety
/// The arguments are clang's for this kernel, and describe live host memory.
pub unsafe fn run(
    gpu: &mut Locked,
    kernel: &TargetKernel,
    teams: u32,
    args: &KernelArgs,
) -> Result<()> {
    let mut temporaries = Vec::new();
    // SAFETY: the caller's promise.
    let mut clauses = unsafe { args.arrays.read(args.count as usize) };
    let mut words = SmallVec::<[u64; 16]>::new();
    words.push(kernel.launch_environment(&mut gpu.memory, &mut temporaries)?);
    // SAFETY: the caller's promise.
    unsafe { prepare(gpu, &mut clauses, &mut words, &mut temporaries)? };

    let stream = match gpu.idle_streams.pop() {
        Some(stream) => stream,
        None => gpu.device.stream()?,
    };
    gpu.memory.precede(&stream)?;
    Locked::unlocked(gpu, || {
        let arguments = Arguments::packed_ref(bytemuck::cast_slice(&words));
        // SAFETY: the caller's promise. This construct's references keep its memory mapped.
        unsafe { kernel.launch(&stream, teams, args, arguments)? };
        anyhow::Ok(stream.synchronize()?)
    })?;
    gpu.idle_streams.push(stream);

    let Gpu { maps, memory, .. } = &mut **gpu;
    // SAFETY: the caller's promise.
    unsafe { maps.exit(memory, &clauses)? };
    temporaries.into_iter().try_for_each(|t| memory.free(t))
}

/// Maps and copies what the clauses name, and adds the kernel's arguments to `words`.
///
/// # Safety
/// The clauses are clang's, and describe live host memory.
unsafe fn prepare(
    Gpu { maps, memory, .. }: &mut Gpu,
    clauses: &mut [Clause],
    words: &mut impl Extend<u64>,
    temporaries: &mut Vec<u64>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { maps.enter(memory, clauses)? };
    for clause in &mut *clauses {
        // SAFETY: the caller's promise.
        let value = unsafe {
            if clause.is_mapped() {
                maps.device_base(clause)
            } else if clause.kind.contains(MapType::LITERAL) {
                clause.base as u64
            } else {
                private_copy(memory, clause, temporaries)?
            }
        };
        // A pointer that found no mapping took no reference, so it must not give one up if another
        // thread maps its pointee meanwhile.
        if clause.size == 0 && clause.on_device.is_none() && clause.mapper.is_none() {
            clause.leave_pointee_alone();
        }
        clause.on_device = Some(value);
        words.extend(
            clause
                .kind
                .contains(MapType::KERNEL_ARGUMENT)
                .then_some(value),
        );
    }
    for capture in clauses.iter().filter(|c| c.kind.contains(MapType::CAPTURE)) {
        if let Some(address) = maps.translate(capture) {
            let lambda = capture.parent().and_then(|index| clauses.get(index));
            let lambda = lambda.context("a capture has no lambda")?;
            let on_device = lambda.on_device.filter(|&at| at != lambda.base as u64);
            // A lambda that is shared with the host keeps the host's pointers.
            if let Some(on_device) = on_device {
                let field = on_device + (capture.base - lambda.base) as u64;
                memory.write(field, &address.to_ne_bytes())?;
            }
        }
    }
    Ok(())
}

/// Room for a private array or structure. Returns the device address of its base.
///
/// # Safety
/// The clause describes live host memory.
unsafe fn private_copy(
    memory: &mut Memory,
    clause: &Clause,
    temporaries: &mut Vec<u64>,
) -> Result<u64> {
    anyhow::ensure!(
        !clause.kind.contains(MapType::ATTACH),
        "a private Fortran pointer is not supported"
    );
    let copy = memory.allocate(clause.size.max(1), clause.begin)?;
    temporaries.push(copy);
    if clause.kind.contains(MapType::TO) {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts(clause.begin as *const u8, clause.size) };
        memory.write(copy, bytes)?;
    }
    Ok(copy.wrapping_add(clause.base.wrapping_sub(clause.begin) as u64))
}
