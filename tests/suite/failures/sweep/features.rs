//! Steps for queues with a share of the GPU, and for shared, growing and managed memory.

use std::os::fd::AsFd;

use hsa::{AddressRange, Agent, PhysicalMemory, PoolKind, Priority, Queue, Result, Signal};
use hsa_runtime::{
    Advice, Buffer, Device, ExportedEvent, ExternalSignal, Graph, Grid, ImportedEvent, InOut,
};
use hsa_tests::{kernel_file, rocr_before};

use super::workload::Step;

pub const STEPS: &[(&str, Step)] = &[
    ("queue shares", |_| queue_shares()),
    ("stream shares", |_| stream_shares()),
    ("cooperative launch", |_| cooperative_launch()),
    ("captured graph", |_| captured_graph()),
    ("external signal", |_| external_signal()),
    ("ipc", |_| ipc()),
    ("growing buffer", |_| growing_buffer()),
    ("managed memory", |_| managed_memory()),
    ("dma-bufs", |_| dma_bufs()),
];

fn agent() -> Result<Agent> {
    Ok(Device::open(0)?.agent().clone())
}

fn queue_shares() -> Result<()> {
    let builder = Queue::builder(&agent()?).size(64).priority(Priority::High);
    builder.compute_units(0..8).build()?.close()
}

fn stream_shares() -> Result<()> {
    let builder = Device::open(0)?.stream_builder().priority(Priority::Low);
    let stream = builder.compute_units(0..8).own_queue().build()?;
    assert_eq!(
        stream.start_download(&stream.upload(&[4_u8])?)?.wait()?,
        [4]
    );
    Ok(())
}

fn cooperative_launch() -> Result<()> {
    let gpu = Device::open(0)?;
    let module = gpu.load(&kernel_file("streams/cooperative.hsaco"))?;
    let (rotate, stream) = (module.kernel::<(InOut<u32>, u32)>("rotate")?, gpu.stream()?);
    let (mut values, grid) = (stream.upload(&[10, 20])?, Grid::exact(128, 64));
    // SAFETY: the kernel touches an element for each of the two groups.
    unsafe { stream.launch(&rotate, grid.cooperative(true), (&mut values, 1)) }?;
    assert_eq!(stream.download(&values)?, [21, 11]);
    Ok(())
}

fn captured_graph() -> Result<()> {
    let gpu = Device::open(0)?;
    let (first, second) = (gpu.stream()?, gpu.stream()?);
    let (mut filled, mut copied) = (first.alloc::<u8>(1)?, first.alloc::<u8>(1)?);
    let graph = Graph::capture([&first, &second], || {
        first.fill(&mut filled, 6)?;
        second.copy(&filled, &mut copied)
    })?;
    first.replay(&graph)?;
    assert_eq!(first.download(&copied)?, [6]);
    Ok(())
}

fn external_signal() -> Result<()> {
    let stream = Device::open(0)?.stream()?;
    let signal = ExternalSignal::new(Signal::new(stream.device().agent().runtime(), 1)?);
    stream.signal(&signal)?;
    stream.wait_for_signal(&signal)?;
    stream.synchronize()?;
    assert_eq!(signal.signal().load(), 0);
    Ok(())
}

fn ipc() -> Result<()> {
    let gpu = Device::open(0)?;
    let (producer, consumer) = (gpu.stream()?, gpu.stream()?);
    let (mut buffer, mut event) = (producer.alloc::<u8>(2)?, ExportedEvent::new(&gpu)?);
    // SAFETY: the bytes are those of live exports.
    let (opened, mut awaited) = unsafe {
        (
            Buffer::<u8>::open(&gpu, &buffer.export()?)?,
            ImportedEvent::open(&gpu, &event.to_bytes())?,
        )
    };
    producer.fill(&mut buffer, 5)?;
    producer.record_exported(&mut event)?;
    consumer.wait_imported(&mut awaited)?;
    assert_eq!(consumer.download(&opened)?, [5; 2]);
    Ok(())
}

fn growing_buffer() -> Result<()> {
    if rocr_before(6, 1) {
        return Ok(());
    }
    let (stream, far) = (Device::open(0)?.stream()?, Device::open(1)?.stream()?);
    let mut buffer = stream.device().growing_buffer::<u8>(8 << 20)?;
    stream.fill(buffer.grow(2)?, 3)?;
    assert_eq!(far.download(&buffer)?, [3; 2]);
    buffer.resize(3 << 20)?;
    stream.fill(buffer.slice_mut((3 << 20) - 1..)?, 4)?;
    buffer.resize(1)?;
    assert_eq!(stream.download(&buffer)?, [3]);
    Ok(())
}

fn managed_memory() -> Result<()> {
    let gpu = Device::open(0)?;
    let (stream, mut buffer) = (gpu.stream()?, gpu.managed::<u8>(2)?);
    buffer.advise(Advice::ReadMostly(true))?;
    stream.prefetch(&buffer)?;
    stream.fill(&mut buffer, 6)?;
    assert_eq!(*buffer.read()?, [6; 2]);
    assert!(buffer.slice(..)?.managed_info()?.is_read_mostly);

    let module = gpu.load(&kernel_file("streams/managed.hsaco"))?;
    assert_eq!(stream.download(&module.global::<u32>("bias")?)?, [40]);
    let elsewhere = gpu.alloc::<u32>(1)?.share();
    // SAFETY: no kernel of the module ever runs.
    unsafe {
        module.redirect_managed("bias", elsewhere.as_ptr())?;
        stream.revoke_ptr(&elsewhere)?;
    }
    Ok(())
}

fn dma_bufs() -> Result<()> {
    if rocr_before(6, 0) {
        return Ok(());
    }
    let gpu = agent()?;
    let pool = gpu.pool(PoolKind::Coarse)?;
    Device::open(0)?
        .stream()?
        .alloc::<u8>(8)?
        .export_dma_buf()?;
    if rocr_before(6, 1) {
        return Ok(());
    }
    let dma_buf = pool.allocate_physical(4096)?.export()?;
    let memory = PhysicalMemory::import(gpu.runtime(), dma_buf.as_fd(), 4096)?;
    let mapping = AddressRange::reserve(gpu.runtime(), 4096)?.map(0, &memory)?;
    mapping.allow(&gpu)?;
    mapping.close()
}
