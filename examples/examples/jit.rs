//! Generates a kernel at run time, as a tensor library does for a chain of elementwise operations.
//!
//! It needs hiprtc or clang. A second run finds the kernel in the cache, and starts no compiler.

use std::time::Instant;

use hsa_runtime::{Device, Grid, In, Out, Result, Source};

const COUNT: u32 = 1000;

/// `EXPRESSION` is a macro, so one text serves every chain of operations and every type.
const FUSED: &str = "
template <class T> __global__ void fused(const T* xs, const T* ys, T* out, unsigned count) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  T x = xs[i], y = ys[i];
  out[i] = EXPRESSION;
}";

fn main() -> Result<()> {
    hsa_examples::start()?;
    let gpu = Device::open(0)?;

    let source = Source::hip(FUSED)
        .name("fused.hip")
        .define("EXPRESSION", "(x + y) * (x - y)")
        .instantiate("fused<float>");
    let started = Instant::now();
    let module = gpu.compile(&source)?;
    let took = started.elapsed();
    eprint!("{}", module.warnings());
    let fused = module.kernel::<(In<f32>, In<f32>, Out<f32>, u32)>("fused<float>")?;

    let stream = gpu.stream()?;
    let numbers = Vec::from_iter((0..COUNT).map(|n| n as f32));
    let x = stream.upload(&numbers)?;
    let y = stream.upload(&vec![3.0; numbers.len()])?;
    let mut out = stream.alloc(numbers.len())?;
    // SAFETY: the kernel touches the first COUNT elements of each buffer, and all hold that many.
    unsafe {
        stream.launch(
            &fused,
            Grid::covering(COUNT, 256),
            (&x, &y, &mut out, COUNT),
        )?
    };

    let expected = Vec::from_iter(numbers.iter().map(|x| x * x - 9.0));
    assert!(stream.download(&out)? == expected, "the result differs");
    println!(
        "Success: got a kernel for {} in {took:.1?}, and ran it",
        gpu.target()?
    );
    Ok(())
}
