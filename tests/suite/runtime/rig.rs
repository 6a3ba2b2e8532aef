//! A device with the kernels of `basics.hip`, behind safe calls.

use std::sync::atomic::Ordering;

use hsa_runtime::{
    Device, Grid, HostBuffer, In, InOut, Kernel, Module, Result, Slice, SliceMut, Stream,
};
use hsa_tests::{kernel_file, wait_until};

pub struct Rig {
    pub gpu: Device,
    pub module: Module,
    pub step: Kernel<(InOut<u32>, u32, u32)>,
    pub mix: Kernel<(In<u32>, InOut<u32>, u32, u32)>,
}

pub fn device(index: usize) -> Device {
    hsa_tests::runtime();
    Device::open(index).unwrap()
}

pub fn one() -> Grid {
    Grid::exact(1, 1)
}

/// What `step` does to one element.
pub fn stepped(x: u32, k: u32) -> u32 {
    x.wrapping_mul(3).wrapping_add(k)
}

/// What `mix` does to one element.
pub fn mixed(from: u32, to: u32, k: u32) -> u32 {
    to.wrapping_mul(5).wrapping_add(from ^ k)
}

/// Values that differ with their position, beyond 2^32 too.
pub fn pattern(len: usize) -> Vec<u32> {
    (0..len)
        .map(|i| (i as u32).wrapping_mul(2_654_435_761))
        .collect()
}

impl Rig {
    pub fn new(index: usize) -> Self {
        let gpu = device(index);
        let module = gpu.load(&kernel_file("streams/basics.hsaco")).unwrap();
        Self {
            step: module.kernel("step").unwrap(),
            mix: module.kernel("mix").unwrap(),
            module,
            gpu,
        }
    }

    pub fn stream(&self) -> Stream {
        self.gpu.stream().unwrap()
    }

    pub fn step<'a>(&self, stream: &Stream, x: impl Into<SliceMut<'a, u32>>, k: u32) -> Result<()> {
        let x = x.into();
        let n = x.len() as u32;
        // SAFETY: the kernel touches n elements.
        unsafe { stream.launch(&self.step, Grid::covering(n, 64), (x, n, k)) }
    }

    pub fn mix<'a>(
        &self,
        stream: &Stream,
        from: impl Into<Slice<'a, u32>>,
        to: impl Into<SliceMut<'a, u32>>,
        k: u32,
    ) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        let n = from.len().min(to.len()) as u32;
        // SAFETY: the kernel touches n elements of each.
        unsafe { stream.launch(&self.mix, Grid::covering(n, 64), (from, to, n, k)) }
    }

    /// Launches a kernel that writes the first element and traps.
    pub fn trap<'a>(&self, stream: &Stream, x: impl Into<SliceMut<'a, u32>>) {
        let (kernel, x) = (
            self.module.kernel::<(InOut<u32>,)>("give_up").unwrap(),
            x.into(),
        );
        assert!(!x.is_empty());
        // SAFETY: the kernel touches one element.
        unsafe { stream.launch(&kernel, one(), (x,)) }.unwrap();
    }

    /// Holds up the stream, and the hardware queue it shares, until the gate is dropped. Other
    /// tests would be held up too, so use it in a process of its own.
    pub fn gate(&self, stream: &Stream) -> Gate {
        self.try_gate(stream).unwrap()
    }

    pub fn try_gate(&self, stream: &Stream) -> Result<Gate> {
        let kernel = self.module.kernel::<(InOut<u32>,)>("gate")?;
        let mut flags = self.gpu.fine_grained::<u32>(2)?;
        // SAFETY: the kernel touches two elements.
        unsafe { stream.launch(&kernel, one(), (&mut flags,)) }?;
        Ok(Gate(flags))
    }
}

pub struct Gate(HostBuffer<u32>);

impl Gate {
    /// Waits until the kernel is running.
    pub fn reached(mut self) -> Self {
        let flags = self.0.atomics().unwrap();
        wait_until(|| flags[1].load(Ordering::Acquire) == 1);
        self
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.atomics().unwrap()[0].store(1, Ordering::Release);
    }
}
