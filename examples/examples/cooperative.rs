//! Running sums in one launch, whose groups wait for one another between the passes.

use hsa_runtime::{Device, Grid, Groups, InOut, Out, Result};

const LEN: u32 = 3000;
const GROUP_SIZE: u32 = 256;

fn main() -> Result<()> {
    hsa_examples::start()?;
    let gpu = Device::open(0)?;
    let module = gpu.load(include_bytes!("../kernels/running_sums.hsaco"))?;
    let kernel = module.kernel::<(InOut<u32>, Out<u32>, u32)>("running_sums")?;

    // All groups must be on the GPU at once, so the kernel loops over what they do not cover.
    let most = kernel.cooperative_groups(GROUP_SIZE)?;
    let groups = LEN.div_ceil(GROUP_SIZE).min(most);
    let grid = Grid::new(Groups::new(groups), GROUP_SIZE).cooperative(true);

    let stream = gpu.stream()?;
    let mut values = stream.upload(&Vec::from_iter(0..LEN))?;
    let mut spare = stream.alloc(values.len())?;
    // SAFETY: the kernel touches the first LEN elements of both buffers, which hold that many.
    unsafe { stream.launch(&kernel, grid, (&mut values, &mut spare, LEN))? };

    let expected = Vec::from_iter((0..LEN).map(|i| i * (i + 1) / 2));
    assert_eq!(stream.download(&values)?, expected);
    println!("{groups} groups summed {LEN} elements together; {gpu} holds up to {most}");
    Ok(())
}
