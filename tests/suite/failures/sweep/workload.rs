//! Every feature of the runtime, once, in steps that each check their own result.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hsa::{Barrier, LockedVec, Pitched, PoolKind, Queue, RawCopy, RawRectCopy, Signal, Transfer};
use hsa_runtime::services::{self, Service};
use hsa_runtime::{
    Arguments, Buffer, Device, Error, ErrorKind, Grid, HostBuffer, In, InOut, InOutSlice, Kernel,
    Module, Out, Result, Stream, Untyped, tool,
};
use hsa_tests::{PATIENCE, kernel_file};

use crate::failures::rig::one;

/// A step that fails may be run again, and must then succeed.
pub type Step = fn(&mut Bench) -> Result<()>;

/// Steps for a tool that subscribed before the start.
pub const WITH_AN_EARLY_TOOL: &[(&str, Step)] = &[
    ("queries", queries),
    ("first load", |bench| bench.module().map(drop)),
    ("launch", launch),
];

/// With no tool, launches carry no signal and graphs are prebuilt.
pub const WITHOUT_A_TOOL: &[(&str, Step)] = &[
    ("stack", stack),
    ("events", events),
    ("graph", graph),
    ("large copies", large_copies),
    ("trap", trap),
];

/// Steps for a tool that subscribed with devices open and a module loaded.
pub const WITH_A_LATE_TOOL: &[(&str, Step)] = &[
    ("globals", globals),
    ("library", library),
    ("host memory", host_memory),
    ("copies", copies),
    ("foreign memory", foreign_memory),
    ("peers", peers),
    ("traced large copies", large_copies),
    ("traced graph", graph),
    ("services", device_services),
    ("printf buffer", printf_buffer),
    ("libc", libc),
    ("traced trap", trap),
    ("handles", handles),
    ("raw copies", raw_copies),
    ("trim", trim),
];

/// What steps share, made when the first needs it.
#[derive(Default)]
pub struct Bench {
    module: Option<Module>,
}

type Affine = Kernel<(InOutSlice<i32>, i32, i32)>;

impl Bench {
    fn module(&mut self) -> Result<&Module> {
        let module = match self.module.take() {
            Some(module) => module,
            None => gpu()?.load(&kernel_file("sweep.hsaco"))?,
        };
        Ok(self.module.insert(module))
    }

    fn affine(&mut self) -> Result<Affine> {
        self.module()?.kernel("affine")
    }
}

fn gpu() -> Result<Device> {
    Device::open(0)
}

fn stream() -> Result<Stream> {
    gpu()?.stream()
}

fn queries(_: &mut Bench) -> Result<()> {
    let (gpu, other) = (Device::for_local_rank()?, Device::open(1)?);
    assert!(
        gpu.agent().uuid()? != other.agent().uuid()?
            && gpu.agent().link_to(other.agent())?.is_some()
    );
    assert!(gpu.agent().numa_node()?.is_some());
    assert!(hsa_tests::rocr_before(5, 3) || gpu.free_memory()? <= gpu.total_memory());
    gpu.check_compatible(&kernel_file("math_f64.ccob"))
}

fn launch(bench: &mut Bench) -> Result<()> {
    let (_region, stream) = (tool::region("launch"), stream()?);
    // SAFETY: the kernel stays inside its slice for any grid.
    let affine = unsafe { bench.affine()?.vouch() };
    let mut values = stream.upload(&[1, 2, 3])?;
    stream.run(&affine, Grid::covering(3_u32, 64_u32), (&mut values, 10, 1))?;

    let untyped = bench.module()?.kernel::<Untyped>("affine")?;
    let mut arguments = Arguments::new();
    arguments
        .buffer_mut(&mut values)
        .value(3_u64)
        .value(2)
        .value(0);
    // SAFETY: the buffer has three elements.
    unsafe { stream.launch(&untyped, one(), &arguments) }?;
    drop(arguments);
    assert_eq!(stream.download(&values)?, [22, 42, 62]);
    Ok(())
}

fn stack(bench: &mut Bench) -> Result<()> {
    let recurse = bench
        .module()?
        .kernel::<(InOut<i32>,)>("recurse")?
        .with_stack(2048)?;
    let stream = stream()?;
    let mut value = stream.upload(&[7])?;
    // SAFETY: the kernel touches one element, and seven calls fit the stack.
    unsafe { stream.launch(&recurse, one(), (&mut value,)) }?;
    assert_eq!(stream.download(&value)?, [13]);
    Ok(())
}

fn globals(_: &mut Bench) -> Result<()> {
    let stream = stream()?;
    // SAFETY: the constructor and the destructor only set a variable.
    let module = unsafe { gpu()?.load_with_constructors(&kernel_file("sweep_globals.hsaco")) }?;
    let (mut offset, mut value) = (module.global::<i32>("offset")?, stream.upload(&[1])?);
    assert_eq!(stream.download(&offset)?, [1000]);
    stream.upload_into(&[20], &mut offset)?;
    // SAFETY: the kernel touches one element.
    unsafe {
        stream.launch(
            &module.kernel::<(InOut<i32>,)>("add_offset")?,
            one(),
            (&mut value,),
        )
    }?;
    assert_eq!(stream.download(&value)?, [21]);
    drop(offset);
    module.close()
}

/// Its second code object is loaded when first needed, and it is dropped under its own kernel.
fn library(_: &mut Bench) -> Result<()> {
    let (stream, file) = (stream()?, kernel_file("formats/library.host"));
    let second = gpu()?.load(&file)?.kernel::<(Out<i32>,)>("second")?;
    let mut out = stream.alloc(1)?;
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&second, one(), (&mut out,)) }?;
    drop(second);
    assert_eq!(stream.download(&out)?, [2]);
    Ok(())
}

fn host_memory(bench: &mut Bench) -> Result<()> {
    let (gpu, stream) = (gpu()?, stream()?);
    let (mut pinned, mut fine) = (gpu.pinned::<i32>(2)?, gpu.fine_grained::<i32>(2)?);
    let mut in_place = gpu.pin(vec![0; 2])?;
    pinned.write()?.copy_from_slice(&[4, 5]);
    stream.copy(&pinned, &mut fine)?;
    // SAFETY: the kernel stays inside its slice.
    unsafe { stream.launch(&bench.affine()?, one(), (&mut fine, 3, 0)) }?;
    stream.copy(&fine, &mut in_place)?;
    assert_eq!(in_place.into_vec()?, [12, 15]);
    Ok(())
}

fn copies(_: &mut Bench) -> Result<()> {
    let stream = stream()?;
    let (mut matrix, mut corner) = (stream.zeros::<i32>(9)?, stream.alloc::<i32>(4)?);
    stream.fill(matrix.slice_mut(5..)?, 7)?;
    stream.copy_2d(matrix.slice(4..)?, 3, &mut corner, 2, [2, 2])?;
    assert_eq!(stream.download(&corner)?, [0, 7, 7, 7]);

    let (cube, mut edge) = (
        stream.upload(&[0_u8, 1, 2, 3, 4, 5, 6, 7])?,
        stream.alloc(2)?,
    );
    stream.copy_3d(cube.slice(1..)?, [2, 4], &mut edge, [1, 1], [1, 1, 2])?;
    assert_eq!(stream.download(&edge)?, [1, 5]);

    let mut column = [0; 3];
    stream.upload_2d(&[1, 2], 1, &matrix.share(), 3, [1, 2])?;
    stream.keep(cube)?;
    stream.download_2d(&matrix, 3, &mut column, 1, [1, 3])?;
    assert_eq!(column, [1, 2, 7]);
    assert_eq!(stream.download(&stream.upload::<u8>(&[])?)?, [0; 0]);
    Ok(())
}

/// More than one chunk of staging, and enough to choose an engine.
fn large_copies(_: &mut Bench) -> Result<()> {
    let (stream, bytes) = (stream()?, b"seven b".repeat(600_000));
    assert!(stream.download(&stream.upload(&bytes)?)? == bytes);
    Ok(())
}

fn foreign_memory(_: &mut Bench) -> Result<()> {
    let (gpu, stream) = (gpu()?, stream()?);
    let (device, mut host) = (stream.alloc::<i32>(2)?, gpu.pinned::<i32>(2)?);
    let far = Device::open(1)?.stream()?.upload(&[3, 3])?;
    host.write()?.fill(0);
    // SAFETY: `device` and `host` are idle, and outlive the work on their aliases.
    let (mut foreign, mut pin) = unsafe {
        (
            Buffer::<i32>::from_raw(&gpu, device.as_ptr(), 2)?,
            HostBuffer::from_raw(&gpu, host.as_ptr(), 2)?,
        )
    };
    // Foreign memory cannot be opened to another GPU, so the first copy goes through the host.
    let copied = (stream.copy(&far, &mut foreign)).and_then(|()| stream.copy(&foreign, &mut pin));
    Error::all([copied, foreign.synchronize(), pin.synchronize()])?;
    assert_eq!(*pin.read()?, [3, 3]);
    Ok(())
}

fn peers(_: &mut Bench) -> Result<()> {
    let (near, far) = (stream()?, Device::open(1)?.stream()?);
    let (source, mut target) = (near.upload(&[8_u8, 9])?, far.alloc(2)?);
    far.copy(&source, &mut target)?;
    assert_eq!(far.download(&target)?, [8, 9]);
    Ok(())
}

fn events(bench: &mut Bench) -> Result<()> {
    let (first, second, affine) = (stream()?, stream()?, bench.affine()?);
    let mut value = first.upload(&[1])?;
    let start = first.record_timed()?;
    for stream in [&first, &second] {
        // SAFETY: the kernel stays inside its slice.
        unsafe { stream.launch(&affine, one(), (&mut value, 2, 1)) }?;
    }
    first.wait(&second.record()?)?;
    let called = Arc::new(AtomicBool::new(false));
    let flag = called.clone();
    first.callback(move || flag.store(true, Ordering::Relaxed))?;
    let end = first.record_timed()?;
    pollster::block_on((&end).into_future())?;
    assert!(called.load(Ordering::Relaxed) && end.elapsed_since(&start)? < PATIENCE);
    assert_eq!(first.download(&value)?, [7]);
    Ok(())
}

fn graph(bench: &mut Bench) -> Result<()> {
    let (stream, mut graph) = (stream()?, gpu()?.graph());
    let (mut value, mut out) = (stream.upload(&[1])?, gpu()?.pinned::<i32>(1)?);
    // SAFETY: the kernel stays inside its slice.
    unsafe {
        let node = graph.launch(&bench.affine()?, one(), (&mut value, 2, 0))?;
        graph.copy(&value, &mut out)?;
        stream.replay(&graph)?;
        graph.update_launch(&node, one(), (&mut value, 5, 1))?;
    }
    stream.replay(&graph)?;
    assert_eq!(*out.read()?, [11]);
    Ok(())
}

/// Runs `work` and waits for it, and returns what its kernels printed.
fn printed_by(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<String> {
    let text = Arc::new(Mutex::new(Vec::new()));
    let sink = text.clone();
    services::set_sink(move |output| sink.lock().unwrap().extend(output.bytes()));
    Error::all([work(), stream.synchronize()])?;
    Ok(String::from_utf8(text.lock().unwrap().clone()).unwrap())
}

/// A device's `malloc` reports a failure as C's does.
fn null_from_malloc() -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        "allocate in a kernel",
        NULL_FROM_MALLOC,
    )
}

pub const NULL_FROM_MALLOC: &str = "malloc returned null";

fn device_services(bench: &mut Bench) -> Result<()> {
    let use_host = bench.module()?.kernel::<(InOut<i32>, u64)>("use_host")?;
    let (stream, double) = (
        stream()?,
        Service::register(|request| Ok([request.arguments()[0] * 2, 0])),
    );
    let mut value = stream.upload(&[21])?;
    // SAFETY: the kernel touches one element.
    let printed = printed_by(&stream, || unsafe {
        stream.launch(&use_host, one(), (&mut value, double.id()))
    })?;
    assert_eq!(printed, "got 21\n");
    match stream.download(&value)?[0] {
        -1 => return Err(null_from_malloc()),
        doubled => assert_eq!(doubled, 42),
    }
    Ok(())
}

fn printf_buffer(_: &mut Bench) -> Result<()> {
    let say = gpu()?
        .load(&kernel_file("printf_cl.hsaco"))?
        .kernel::<(In<i32>, In<f32>, Out<i32>)>("say")?;
    let stream = stream()?;
    let (whole, real, mut out) = (
        stream.upload(&[3])?,
        stream.upload(&[0.5])?,
        stream.alloc(1)?,
    );
    // SAFETY: one work-item touches one element of each.
    let printed = printed_by(&stream, || unsafe {
        stream.launch(&say, one(), (&whole, &real, &mut out))
    })?;
    assert_eq!(printed, "dev: i=0 v=3 f=0.50 ok\n");
    Ok(())
}

fn libc(_: &mut Bench) -> Result<()> {
    // LLVM 19's client is reached through a pointer, which takes more calls than later ones do.
    let use_heap = gpu()?
        .load(&kernel_file("libc_client_19.hsaco"))?
        .kernel::<(u64, Out<u32>)>("use_heap")?;
    let stream = stream()?;
    let mut sum = stream.alloc(1)?;
    // SAFETY: one work-item writes one element.
    unsafe { stream.launch(&use_heap, one(), (4_u64, &mut sum)) }?;
    match stream.download(&sum)?[0] {
        0 => return Err(null_from_malloc()),
        sum => assert_eq!(sum, 1 + 2 + 3),
    }
    Ok(())
}

fn trap(bench: &mut Bench) -> Result<()> {
    let (trap, stream) = (bench.module()?.kernel::<()>("trap")?, stream()?);
    // SAFETY: the kernel touches nothing.
    unsafe { stream.launch(&trap, one(), ()) }?;
    match stream.synchronize().expect_err("the kernel traps") {
        error if error.kind() == ErrorKind::Trap && !error.to_string().contains("returned") => {}
        error => return Err(error),
    }
    let mut value = stream.upload(&[1])?;
    // SAFETY: the kernel stays inside its slice.
    unsafe { stream.launch(&bench.affine()?, one(), (&mut value, 2, 1)) }?;
    assert_eq!(stream.download(&value)?, [3]);
    Ok(())
}

/// What only users of the `hsa` crate call.
fn handles(_: &mut Bench) -> Result<()> {
    let gpu = gpu()?.agent().clone();
    let (device, host) = (
        gpu.pool(PoolKind::Coarse)?.allocate(8)?,
        LockedVec::new(vec![6_u64], &[&gpu])?,
    );
    let (device, mut host) = Transfer::start(device, host)?.wait()?;
    host.as_mut_slice()?[0] = 0;
    let (host, device) = Transfer::start(host, device)?.wait()?;
    assert_eq!(host.into_vec()?, [6]);

    let (done, (sender, receiver)) = (Signal::new(gpu.runtime(), 1)?, std::sync::mpsc::channel());
    done.when_below(1, move || _ = sender.send(()))?;
    let queue = Queue::builder(&gpu).size(64).build()?;
    // SAFETY: the signal outlives the queue.
    unsafe { queue.submit(&[Barrier::new().completion(&done).into()]) }?;
    receiver.recv_timeout(PATIENCE).unwrap();
    Error::all([queue.close(), done.close(), device.close()])
}

/// Copies of the `hsa` crate that the runtime makes only on some chips or releases.
fn raw_copies(_: &mut Bench) -> Result<()> {
    let gpu = gpu()?.agent().clone();
    let (cpu, done) = (gpu.nearest_cpu()?, Signal::new(gpu.runtime(), 1)?);
    let device = gpu.pool(PoolKind::Coarse)?.allocate(8)?;
    let mut host = cpu.pool(PoolKind::Fine)?.allocate_for(16, &[&gpu])?;
    host.write(0, &[1_u32, 2, 3, 4])?;
    let from = Pitched::new(host.address(), 8, 0);
    let to = Pitched::new(device.address(), 4, 0);
    // SAFETY: both boxes lie in their allocations, which outlive the copy.
    unsafe { RawRectCopy::new(to, &gpu, from, &cpu, [4, 2, 1]).submit(&done) }?;
    done.wait_below(1, None)?;

    let mut back = RawCopy::new(host.address(), &cpu, device.address(), &gpu, 8);
    // The engines may still be busy with the ends of earlier copies.
    if !hsa_tests::rocr_before(5, 6)
        && let Some(&engine) = RawCopy::free_engines(&cpu, &gpu)?.first()
    {
        back = back.engine(engine);
    }
    done.reset(1);
    // SAFETY: as above.
    unsafe { back.submit(&done) }?;
    done.wait_below(1, None)?;
    let mut column = [0_u32; 2];
    host.read(0, &mut column)?;
    assert_eq!(column, [1, 3]);
    Ok(())
}

/// Takes note of a failure that a step's dropped streams would report once more.
pub fn acknowledge_failures() {
    for index in 0..2 {
        _ = Device::open(index).and_then(|gpu| gpu.synchronize());
    }
}

fn trim(bench: &mut Bench) -> Result<()> {
    gpu()?.synchronize()?;
    bench.module.take().map_or(Ok(()), Module::close)?;
    gpu()?.trim()?;
    assert_eq!(gpu()?.memory_stats()?.cached, 0);
    Ok(())
}
