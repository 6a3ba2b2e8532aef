//! The checks. Each compares what a GPU did with the same computation on the CPU.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hsa_runtime::{
    Buffer, Device, Grid, Groups, In, InOut, Kernel, Module, Out, Slice, SliceMut, Stream, services,
};

const KERNELS: &[u8] = include_bytes!("checks.ccob");
/// One wait this long ends the test, which so stays under a minute on a GPU that hangs.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Not a whole number of workgroups or pages.
const LEN: usize = 20_001;

pub struct Check {
    pub name: &'static str,
    pub needs_peers: bool,
    pub run: fn(&Bench, &[Bench]) -> Result<()>,
}

const fn check(name: &'static str, run: fn(&Bench, &[Bench]) -> Result<()>) -> Check {
    Check {
        name,
        needs_peers: false,
        run,
    }
}

pub const CHECKS: &[Check] = &[
    check("launch", |bench, _| bench.launch()),
    check("scratch", |bench, _| bench.scratch()),
    check("hidden arguments", |bench, _| bench.hidden_arguments()),
    check("dynamic LDS", |bench, _| bench.dynamic_lds()),
    check("copy to device", |bench, _| bench.copy_to_device()),
    check("copy from device", |bench, _| bench.copy_from_device()),
    check("copy within device", |bench, _| bench.copy_within_device()),
    Check {
        needs_peers: true,
        ..check("copy between devices", Bench::copy_to_peers)
    },
    check("cross-stream visibility", |bench, _| {
        bench.cross_stream_visibility()
    }),
    check("printf", |bench, _| bench.printf()),
    check("malloc", |bench, _| bench.malloc()),
];

pub type Affine = Kernel<(In<u32>, Out<u32>, u32, u32, u32)>;

/// One GPU with the kernels loaded.
pub struct Bench {
    pub gpu: Device,
    module: Module,
    pub stream: Stream,
    pub affine: Affine,
}

impl Bench {
    pub fn new(index: usize) -> Result<Self> {
        let gpu = Device::open(index)?;
        let module = gpu.load(KERNELS)?;
        Ok(Self {
            stream: gpu.stream()?,
            affine: module.kernel("affine")?,
            module,
            gpu,
        })
    }

    /// Values that differ between GPUs and checks, so that stale memory cannot pass.
    fn pattern(&self, check: u32, len: usize) -> Vec<u32> {
        let seed = check << 24 | (self.gpu.index() as u32) << 20;
        (0..len as u32)
            .map(|i| (i ^ seed).wrapping_mul(2_654_435_761))
            .collect()
    }

    /// Enqueues [`step`] over all of `from`, which is as long as `to`.
    fn step(&self, stream: &Stream, from: Slice<'_, u32>, to: SliceMut<'_, u32>) -> Result<()> {
        let len = from.len().min(to.len()) as u32;
        // SAFETY: the kernel touches the first `len` elements of each.
        unsafe {
            stream.launch(
                &self.affine,
                Grid::covering(len, 256),
                (from, to, 3, 7, len),
            )?
        };
        Ok(())
    }

    fn expect(&self, buffer: &Buffer<u32>, want: impl IntoIterator<Item = u32>) -> Result<()> {
        let mut pinned = self.gpu.pinned::<u32>(buffer.len())?;
        self.stream.copy(buffer, &mut pinned)?;
        self.stream.synchronize_timeout(PATIENCE)?;
        compare(&pinned.read()?, want)
    }

    fn launch(&self) -> Result<()> {
        let values = self.pattern(1, LEN);
        let (from, mut to) = (self.stream.upload(&values)?, self.stream.zeros(LEN + 1)?);
        self.step(&self.stream, (&from).into(), (&mut to).into())?;
        self.expect(&to, values.into_iter().map(step).chain([0]))
    }

    fn scratch(&self) -> Result<()> {
        // 5 times 205 is 1 modulo 256, so slot s was written on round 205 s.
        let (stride, inverse, items) = (5, 205, 512);
        let kernel = self.module.kernel::<(Out<u32>, u32)>("scratch")?;
        let mut out = self.stream.alloc(items as usize)?;
        // SAFETY: each work-item writes its own element.
        unsafe {
            self.stream
                .launch(&kernel, Grid::exact(items, 128), (&mut out, stride))?
        };
        self.expect(
            &out,
            (0..items).map(|item: u32| item + item * inverse % 256),
        )
    }

    fn hidden_arguments(&self) -> Result<()> {
        let kernel = self.module.kernel::<(Out<u32>,)>("geometry")?;
        let items = (2 * 3 * 4) * (5 * 7 * 3);
        let mut out = self.stream.alloc(2 * items)?;
        // SAFETY: each work-item writes two elements of its own.
        unsafe {
            self.stream.launch(
                &kernel,
                Grid::new(Groups::new([2, 3, 4]), [5, 7, 3]),
                (&mut out,),
            )?
        };
        self.expect(&out, [0x04_03_02, 0x03_07_05].repeat(items))
    }

    fn dynamic_lds(&self) -> Result<()> {
        let kernel = self
            .module
            .kernel::<(InOut<u32>,)>("reverse")?
            .with_lds(256 * 4)?;
        let values = self.pattern(2, 1024);
        let mut buffer = self.stream.upload(&values)?;
        // SAFETY: each work-item has one element of the buffer and one of the LDS.
        unsafe {
            self.stream
                .launch(&kernel, Grid::exact(1024, 256), (&mut buffer,))?
        };
        self.expect(
            &buffer,
            values
                .chunks(256)
                .flat_map(|group| group.iter().rev().copied()),
        )
    }

    /// A kernel carries the data back, so that two faulty copies cannot cancel out.
    fn copy_to_device(&self) -> Result<()> {
        let values = self.pattern(3, 2 * LEN);
        let mut pinned = self.gpu.pinned::<u32>(LEN)?;
        pinned.write()?.copy_from_slice(&values[LEN..]);
        let mut buffer = self.stream.alloc(2 * LEN)?;
        self.stream
            .upload_into(&values[..LEN], buffer.slice_mut(..LEN)?)?;
        self.stream.copy(&pinned, buffer.slice_mut(LEN..)?)?;
        let mut seen = self.gpu.pinned::<u32>(2 * LEN)?;
        self.step(&self.stream, (&buffer).into(), (&mut seen).into())?;
        self.stream.synchronize_timeout(PATIENCE)?;
        compare(&seen.read()?, values.into_iter().map(step))
    }

    fn copy_from_device(&self) -> Result<()> {
        let values = self.pattern(4, LEN);
        let mut pinned = self.gpu.pinned::<u32>(LEN)?;
        pinned.write()?.copy_from_slice(&values);
        let mut buffer = self.stream.alloc(LEN)?;
        self.step(&self.stream, (&pinned).into(), (&mut buffer).into())?;
        self.expect(&buffer, values.iter().copied().map(step))?;
        compare(
            &self.stream.download(&buffer)?,
            values.into_iter().map(step),
        )
    }

    /// ROCr gives small copies to an engine and those of 1 MiB or more to a kernel.
    fn copy_within_device(&self) -> Result<()> {
        [LEN, (1 << 18) + 1].into_iter().try_for_each(|len| {
            let values = self.pattern(5, len);
            let (from, mut to) = (self.stream.upload(&values)?, self.stream.alloc(len)?);
            self.stream.copy(&from, &mut to)?;
            self.expect(&to, values)
        })
    }

    fn copy_to_peers(&self, all: &[Self]) -> Result<()> {
        let values = self.pattern(6, LEN);
        let from = self.stream.upload(&values)?;
        for peer in all.iter().filter(|peer| peer.gpu != self.gpu) {
            let mut to = peer.stream.alloc(LEN)?;
            self.stream.copy(&from, &mut to)?;
            let arrived = peer.expect(&to, values.iter().copied());
            arrived.map_err(|error| error.context(format!("to {}", peer.gpu)))?;
        }
        Ok(())
    }

    /// The buffers are reused, so a missing fence shows as a value from an earlier round.
    fn cross_stream_visibility(&self) -> Result<()> {
        let other = self.gpu.stream()?;
        let mut values = self.pattern(7, 4096);
        let (mut a, mut b) = (
            self.stream.upload(&values)?,
            self.stream.alloc(values.len())?,
        );
        for round in 0..8 {
            self.step(&other, (&a).into(), (&mut b).into())?;
            values.iter_mut().for_each(|value| *value = step(*value));
            if round % 2 == 0 {
                self.stream.copy(&b, &mut a)?;
            } else {
                self.step(&self.stream, (&b).into(), (&mut a).into())?;
                values.iter_mut().for_each(|value| *value = step(*value));
            }
        }
        self.expect(&a, values)
    }

    fn printf(&self) -> Result<()> {
        let kernel = self.module.kernel::<()>("print")?;
        let (sender, printed) = mpsc::channel();
        services::set_sink(move |output| {
            drop(sender.send(String::from_utf8_lossy(output.bytes()).into_owned()))
        });
        // SAFETY: the kernel touches no memory.
        unsafe { self.stream.launch(&kernel, Grid::exact(256, 128), ())? };
        self.stream.synchronize_timeout(PATIENCE)?;
        let mut got: Vec<String> = printed.try_iter().collect();
        let line = |item: u32| format!("item {item}: {:.2} ok\n", f64::from(item) / 8.0);
        let mut want: Vec<String> = (0..256).step_by(50).map(line).collect();
        got.sort();
        want.sort();
        ensure!(got == want, "the kernel printed {got:?}, not {want:?}");
        Ok(())
    }

    fn malloc(&self) -> Result<()> {
        let kernel = self.module.kernel::<(Out<u32>,)>("allocate")?;
        let mut out = self.stream.alloc(64)?;
        // SAFETY: each work-item writes its own element.
        unsafe {
            self.stream
                .launch(&kernel, Grid::exact(64, 64), (&mut out,))?
        };
        self.expect(&out, 1..=64)
    }
}

/// What the kernel `affine` is told to do to each element.
fn step(value: u32) -> u32 {
    value.wrapping_mul(3).wrapping_add(7)
}

fn compare(got: &[u32], want: impl IntoIterator<Item = u32>) -> Result<()> {
    let want: Vec<u32> = want.into_iter().collect();
    ensure!(
        got.len() == want.len(),
        "{} values came back, not {}",
        got.len(),
        want.len()
    );
    let wrong: Vec<usize> = (0..got.len()).filter(|&i| got[i] != want[i]).collect();
    if let Some(&i) = wrong.first() {
        let (count, len) = (wrong.len(), got.len());
        bail!(
            "{count} of {len} values are wrong; the first, at {i}, is {:#x} and not {:#x}",
            got[i],
            want[i]
        );
    }
    Ok(())
}
