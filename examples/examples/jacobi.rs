//! A Jacobi solver over every GCD of a node, with halos sent by peer copies.
//!
//! There is no event and no wait in the loop: each buffer orders the work on it, across devices.
//! The same function runs the first sweeps and builds the graph that runs the rest.
//! `src/plate.rs` has the problem and the launch.

use hsa_examples::plate::{self, Side, Strip};
use hsa_runtime::{Device, Result};

fn main() -> Result<()> {
    hsa_examples::start()?;
    let count = Device::count()?.max(1);
    let strip = |index| Strip::new(&Device::open(index)?, index, count);
    let mut strips = (0..count).map(strip).collect::<Result<Vec<_>>>()?;

    // After two sweeps each strip's two buffers are back in their places.
    let two_sweeps = |strips: &mut [Strip]| sweep(strips).and_then(|()| sweep(strips));
    two_sweeps(&mut strips)?;
    strips[0].stream.begin_capture()?;
    let begun = strips[0].stream.record()?;
    strips.iter().try_for_each(|it| it.stream.wait(&begun))?;
    two_sweeps(&mut strips)?;
    let graph = strips[0].stream.end_capture()?;
    for _ in 1..plate::STEPS / 2 {
        strips[0].stream.replay(&graph)?;
    }

    let rows = strips.iter().map(Strip::download);
    plate::report(&rows.collect::<Result<Vec<_>>>()?.concat());
    Ok(())
}

fn sweep(strips: &mut [Strip]) -> Result<()> {
    strips.iter_mut().try_for_each(Strip::relax)?;
    for seam in 1..strips.len() {
        let (above, below) = strips.split_at_mut(seam);
        let (upper, lower) = (&mut above[seam - 1], &mut below[0]);
        send(upper, Side::Below, lower, Side::Above)?;
        send(lower, Side::Above, upper, Side::Below)?;
    }
    Ok(())
}

fn send(from: &Strip, border: Side, to: &mut Strip, halo: Side) -> Result<()> {
    let (border, halo) = (from.border(border), to.halo(halo));
    (from.stream).copy(from.points.slice(border)?, to.points.slice_mut(halo)?)
}
