//! A cache that grows by one row for each token, as a language model's keys and values do.
//!
//! It grows while kernels run on the earlier rows. Its address stays, and nothing is copied.

use hsa_runtime::{Device, Grid, In, InOut, Result};

const ROW: usize = 1 << 16;
const TOKENS: usize = 20;
/// The tokens that are kept when the conversation is rolled back.
const PROMPT: usize = 3;
/// The part of each row that the kernel sums.
const SUMMED: u32 = 512;

fn main() -> Result<()> {
    hsa_examples::start()?;
    let gpu = Device::open(0)?;
    let module = gpu.load(include_bytes!("../kernels/saxpy.hsaco"))?;
    let saxpy = module.kernel::<(u32, f32, In<f32>, InOut<f32>)>("saxpy")?;
    let stream = gpu.stream()?;

    let mut cache = gpu.growing_buffer::<f32>(1024 * ROW)?;
    let address = cache.tracked_ptr();
    let mut sum = stream.zeros::<f32>(SUMMED as usize)?;
    for token in 1..=TOKENS {
        stream.fill(cache.grow(ROW)?, token as f32)?;
        // The first row and the newest, with no wait between the steps.
        for row in [0, token - 1] {
            let args = (SUMMED, 1.0, cache.slice(row * ROW..)?, &mut sum);
            // SAFETY: the kernel touches SUMMED elements of each, and both hold that many.
            unsafe { stream.launch(&saxpy, Grid::covering(SUMMED, 256), args)? };
        }
    }
    let at_most = cache.resident_bytes()?;
    cache.resize(PROMPT * ROW)?; // the kernels may still be reading the rest

    let expected = (TOKENS + TOKENS * (TOKENS + 1) / 2) as f32;
    assert_eq!(stream.download(&sum)?, [expected; SUMMED as usize]);
    let kept = stream.download(&cache)?;
    assert!((kept.iter().enumerate()).all(|(i, &value)| value == (i / ROW + 1) as f32));
    assert_eq!(cache.tracked_ptr(), address);
    gpu.synchronize()?;
    let now = cache.resident_bytes()?;
    assert!(now < at_most);
    println!(
        "the cache grew to {} MiB in place, and shrank to {} MiB",
        at_most >> 20,
        now >> 20
    );
    Ok(())
}
