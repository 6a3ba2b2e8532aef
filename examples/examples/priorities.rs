//! An urgent kernel overtakes a long one that was submitted first.

use hsa_runtime::{Device, DevicePtr, ExternalSignal, Grid, Groups, Out, Priority, Result};

fn main() -> Result<()> {
    hsa_examples::start()?;
    let gpu = Device::open(0)?;
    let module = gpu.load(include_bytes!("../kernels/priorities.hsaco"))?;
    let take_ticket = module.kernel::<(DevicePtr, Out<u32>)>("take_ticket")?;

    // The background also leaves most of the compute units to others.
    let background = gpu.stream_builder().priority(Priority::Low);
    let background = background.compute_units(0..8).build()?;
    let urgent = gpu.stream_builder().priority(Priority::High).build()?;

    // Both kernels count in `next`. As a tracked argument it would make one wait for the other.
    let next = urgent.zeros::<u32>(1)?;
    next.synchronize()?;
    let start = ExternalSignal::new(hsa::Signal::new(gpu.agent().runtime(), 1)?);
    let (mut long, mut short) = (background.alloc(20_000)?, urgent.alloc(100)?);
    for (stream, tickets) in [(&background, &mut long), (&urgent, &mut short)] {
        stream.wait_for_signal(&start)?;
        let grid = Grid::new(Groups::new(tickets.len()), 64);
        // SAFETY: the kernel counts atomically, and writes one element for each group.
        unsafe { stream.launch(&take_ticket, grid, (next.as_ptr(), tickets))? };
    }
    start.signal().store(0);

    let last = |tickets: Vec<u32>| tickets.into_iter().max().unwrap_or(0);
    let urgent_last = last(urgent.download(&short)?);
    let background_last = last(background.download(&long)?);
    assert_eq!(background_last as usize, long.len() + short.len() - 1);
    println!(
        "the urgent kernel had started all its groups by number {urgent_last} of {background_last}"
    );
    Ok(())
}
