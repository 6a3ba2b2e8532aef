//! Device services, with kernels as compilers build them.

mod heap;
mod libc;
mod lifetime;
mod losses;
mod printf;
mod user;

use hsa_runtime::{Args, Device, Grid, Module, Result, Signature, Stream};
use hsa_tests::{PATIENCE, kernel_file, runtime};

/// A module and a stream on GPU 0.
struct Bench {
    gpu: Device,
    module: Module,
    stream: Stream,
}

impl Bench {
    fn new(file: &str) -> Self {
        runtime();
        let gpu = Device::open(0).unwrap();
        Self {
            module: gpu.load(&kernel_file(file)).unwrap(),
            stream: gpu.stream().unwrap(),
            gpu,
        }
    }

    /// Launches `items` work-items in groups of up to one wave.
    fn launch<P: Signature>(&self, name: &str, items: u32, args: impl Args<P>) -> Result<()> {
        let kernel = self.module.kernel::<P>(name)?;
        // SAFETY: the tests give every buffer as many elements as their kernels touch.
        unsafe {
            self.stream
                .launch(&kernel, Grid::exact(items, items.min(64)), args)
        }
    }

    fn run<P: Signature>(&self, name: &str, items: u32, args: impl Args<P>) -> Result<()> {
        self.launch(name, items, args)?;
        self.stream.synchronize_timeout(PATIENCE)
    }
}
