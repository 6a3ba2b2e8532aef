//! Managed memory: the host and a GPU use the same elements, with no copy in the program.
//!
//! Run it with `HSA_XNACK=1` too: a kernel then reads an ordinary `Vec`.

use hsa_runtime::{Advice, Device, Grid, HostBuffer, In, Result};

const SAMPLES: u32 = 10_000;
const BIN_WIDTH: u32 = 7;

fn main() -> Result<()> {
    hsa_examples::start()?;
    let gpu = Device::open(0)?;
    let values = Vec::from_iter((0..SAMPLES).map(|i| i * i % 1009));
    let mut expected = [0; 16];
    for value in &values {
        expected[(value / BIN_WIDTH % 16) as usize] += 1;
    }

    let mut samples = gpu.managed::<u32>(values.len())?;
    samples.write()?.copy_from_slice(&values);
    samples.advise(Advice::ReadMostly(true))?;
    assert_eq!(histogram(&samples, true)?, expected);
    println!("the histogram of managed memory is right");

    if gpu.reaches_all_memory()? {
        assert_eq!(histogram(&gpu.pageable(values)?, false)?, expected);
        println!("and so is that of a plain Vec, with XNACK");
    }
    Ok(())
}

/// The kernel takes its setting from one `__managed__` variable, and counts in another.
fn histogram(samples: &HostBuffer<u32>, prefetch: bool) -> Result<Vec<u32>> {
    let gpu = samples.device();
    let module = gpu.load(include_bytes!("../kernels/histogram.hsaco"))?;
    let kernel = module.kernel::<(In<u32>, u32)>("histogram")?;
    // SAFETY: nothing else uses the variables, and no guard lives while the kernel runs.
    let (mut bin_width, counts) = unsafe {
        (
            module.managed::<u32>("bin_width")?,
            module.managed::<u32>("counts")?,
        )
    };
    bin_width.write()?[0] = BIN_WIDTH;

    let stream = gpu.stream()?;
    if prefetch {
        // One large move, instead of a page fault or a trip over the link for each page.
        stream.prefetch(samples)?;
    }
    // SAFETY: the kernel reads the first SAMPLES elements, and there are that many.
    unsafe { stream.launch(&kernel, Grid::covering(SAMPLES, 256), (samples, SAMPLES))? };
    stream.synchronize()?;
    Ok(counts.read()?.to_vec())
}
