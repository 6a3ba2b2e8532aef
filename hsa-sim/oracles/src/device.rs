//! Just enough of a GPU to run one wave of a code object, with nothing but the interpreter.

use std::ptr::NonNull;

use anyhow::{Context, Result, bail};
use hsa_sim_isa::{
    Access, Chip, Descriptor, Dispatch, Executor, LANES, Launch, Memory, Outcome, Workgroup,
};
use object::{Object, ObjectSegment, ObjectSymbol};

/// Buffers lie this far apart in the device's addresses, the first one step above zero.
const SPACING: u64 = 1 << 32;
const BUDGET: u64 = 100_000_000;
const STACK: u32 = 16 << 10;
const DYNAMIC_LDS: u32 = 4 << 10;

struct Buffers(Vec<Vec<u64>>);

// SAFETY: the pointer is into a buffer that we own, which is aligned to 8 and holds the range.
unsafe impl Memory for Buffers {
    fn resolve(&mut self, access: Access) -> Option<NonNull<u8>> {
        let buffer = self
            .0
            .get_mut((access.address / SPACING).checked_sub(1)? as usize)?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        let range = bytes
            .get_mut((access.address % SPACING) as usize..)?
            .get_mut(..access.len as usize)?;
        Some(NonNull::from(range).cast())
    }
}

/// Runs `kernel(in, out, spare)`, and returns `out`. The object may have no relocations.
pub fn run(
    chip: Chip,
    object: &[u8],
    kernel: &str,
    input: &[u64],
    output_words: usize,
) -> Result<Vec<u64>> {
    let file = object::File::parse(object)?;
    let end = file
        .segments()
        .map(|segment| segment.address() + segment.size())
        .max();
    let mut image = vec![0u64; end.context("no segments")?.div_ceil(8) as usize];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut image);
    for segment in file.segments() {
        let data = segment.data()?;
        bytes[segment.address() as usize..][..data.len()].copy_from_slice(data);
    }
    let symbol = file
        .symbol_by_name(&format!("{kernel}.kd"))
        .context("no such kernel")?;
    let descriptor = Descriptor::parse(
        bytes[symbol.address() as usize..]
            .first_chunk()
            .context("no descriptor")?,
    );

    // After the explicit arguments come the hidden ones: one group of 64 by 1 by 1.
    let mut arguments = vec![
        3 * SPACING,
        4 * SPACING,
        5 * SPACING,
        1 | 1 << 32,
        1 | 64 << 32 | 1 << 48,
        1,
    ];
    arguments.resize(64, 0);
    let mut memory = Buffers(vec![
        image,
        arguments,
        input.to_vec(),
        vec![0; output_words],
        vec![0; 4096],
    ]);
    let launch = Launch::new(
        descriptor,
        Dispatch {
            chip,
            grid: [LANES as u32, 1, 1],
            group: [LANES as u16, 1, 1],
            group_segment_size: descriptor.group_segment_size + DYNAMIC_LDS,
            private_segment_size: descriptor.private_segment_size + STACK,
            kernel_object: SPACING + symbol.address(),
            kernarg_address: 2 * SPACING,
            ..Dispatch::default()
        },
    )?;
    let mut group = Workgroup::default();
    group.start(&launch, 0);
    match Executor::default().run(&mut group, &mut memory, BUDGET) {
        Outcome::Done => Ok(memory.0.swap_remove(3)),
        Outcome::Fault(fault) => Err(fault.into()),
        Outcome::Yielded { .. } => bail!("{kernel} does not end"),
    }
}
