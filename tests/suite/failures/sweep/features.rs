//! Steps for queues with a share of the GPU, and for shared, growing and managed memory.

use std::os::fd::AsFd;

use hsa::{AddressRange, Agent, PhysicalMemory, PoolKind, Priority, Queue, Result};
use hsa::{Advice, ManagedMemory, Signal};
use hsa::{ExportedMemory, ExportedSignal, ImportedMemory, ImportedSignal};
use hsa_runtime::Device;
use hsa_tests::rocr_before;

use super::workload::Step;

pub const STEPS: &[(&str, Step)] = &[
    ("queue shares", |_| queue_shares()),
    ("ipc", |_| ipc()),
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

fn ipc() -> Result<()> {
    let gpu = agent()?;
    let memory = ExportedMemory::new(gpu.pool(PoolKind::Coarse)?.allocate(8)?)?;
    let signal = ExportedSignal::new(gpu.runtime(), 5)?;
    // SAFETY: the handles are those of live exports.
    unsafe {
        let opened = ImportedSignal::open(gpu.runtime(), &signal.handle())?;
        assert_eq!(opened.signal().load(), 5);
        ImportedMemory::open(&memory.handle(), &[&gpu])?.close()
    }
}

fn managed_memory() -> Result<()> {
    let gpu = agent()?;
    let (memory, done) = (
        ManagedMemory::new(gpu.runtime(), 8)?,
        Signal::new(gpu.runtime(), 1)?,
    );
    memory.advise(.., Advice::ReadMostly(true))?;
    // SAFETY: this waits for `done`.
    unsafe { memory.prefetch(.., &gpu, &[], &done) }?;
    done.wait_below(1, None)?;
    assert!(memory.info(..)?.is_read_mostly);
    Ok(())
}

fn dma_bufs() -> Result<()> {
    if rocr_before(6, 0) {
        return Ok(());
    }
    let gpu = agent()?;
    let pool = gpu.pool(PoolKind::Coarse)?;
    pool.allocate(8)?.export_dma_buf()?;
    let dma_buf = pool.allocate_physical(4096)?.export()?;
    let memory = PhysicalMemory::import(gpu.runtime(), dma_buf.as_fd(), 4096)?;
    let mapping = AddressRange::reserve(gpu.runtime(), 4096)?.map(0, &memory)?;
    mapping.allow(&gpu)?;
    mapping.close()
}
