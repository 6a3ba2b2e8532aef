//! Tests a kernel with the simulator's checks, as a `#[test]` would on a machine with no GPU.
//!
//! Both kernels give the right numbers. One also writes a single element too many, which a GPU
//! would let pass, since its memory comes in pages.

use hsa_runtime::{Backend, Device, ErrorKind, Grid, Out, Result};

const COUNT: u32 = 1000;

fn main() -> Result<()> {
    // The simulator even where there is a GPU.
    Backend::Sim.set_default();
    let backend = hsa::Runtime::get()?.backend();
    assert_eq!(backend, Backend::Sim, "unset HSA_RS_BACKEND");
    eprintln!("note: running on the simulator, not on a GPU");

    assert_eq!(run("iota")?, Vec::from_iter(0..COUNT));
    println!("iota passes");

    let error = run("iota_off_by_one").expect_err("the overrun is caught");
    assert_eq!(error.kind(), ErrorKind::MemoryFault);
    println!("iota_off_by_one fails: {error:?}");
    Ok(())
}

fn run(name: &str) -> Result<Vec<u32>> {
    let gpu = Device::open(0)?;
    let module = gpu.load(include_bytes!("../kernels/mistakes.hsaco"))?;
    let kernel = module.kernel::<(Out<u32>, u32)>(name)?;
    let stream = gpu.stream()?;
    let mut numbers = stream.alloc(COUNT as usize)?;
    // SAFETY: the simulator stops any access outside the buffer before it happens.
    unsafe { stream.launch(&kernel, Grid::covering(COUNT, 256), (&mut numbers, COUNT))? };
    stream.download(&numbers)
}
