//! The work of a stencil solver over all GPUs: each sweeps its strip, and sends its border rows into
//! its neighbours' halos. `examples/jacobi.rs` is the real one.

use hsa_runtime::{Buffer, Device, Graph, Grid, Result, Stream};

use crate::cases::{GROUP_SIZE, ITEMS, Triad};

const ROW: usize = 64;

pub struct Solver {
    strips: Vec<Strip>,
    graph: Graph,
}

struct Strip {
    stream: Stream,
    triad: Triad,
    points: Buffer<f64>,
    next: Buffer<f64>,
}

impl Solver {
    pub fn new(code_object: &[u8]) -> Result<Self> {
        let strip = |index| {
            let gpu = Device::open(index)?;
            let (stream, triad) = (gpu.stream()?, gpu.load(code_object)?.kernel("triad")?);
            Ok(Strip {
                points: stream.alloc(ITEMS)?,
                next: stream.alloc(ITEMS)?,
                stream,
                triad,
            })
        };
        let mut strips = (0..Device::count()?)
            .map(strip)
            .collect::<Result<Vec<_>>>()?;
        strips[0].stream.begin_capture()?;
        let begun = strips[0].stream.record()?;
        strips.iter().try_for_each(|it| it.stream.wait(&begun))?;
        two_sweeps(&mut strips)?;
        let graph = strips[0].stream.end_capture()?;
        Ok(Self { strips, graph })
    }

    pub fn enqueue(&mut self) -> Result<()> {
        two_sweeps(&mut self.strips)
    }

    pub fn replay(&self) -> Result<()> {
        self.strips[0].stream.replay(&self.graph)
    }

    pub fn devices(&self) -> Vec<Device> {
        let streams = self.strips.iter().map(|strip| &strip.stream);
        streams.map(|stream| stream.device().clone()).collect()
    }
}

/// After two, each strip's buffers are back in their places.
fn two_sweeps(strips: &mut [Strip]) -> Result<()> {
    sweep(strips).and_then(|()| sweep(strips))
}

fn sweep(strips: &mut [Strip]) -> Result<()> {
    for strip in &mut *strips {
        let (grid, points) = (Grid::covering(ITEMS, GROUP_SIZE), &strip.points);
        let arguments = (&mut strip.next, points, points, 3.0, ITEMS as u64);
        // SAFETY: triad touches the first ITEMS elements of each argument, and each holds as many.
        unsafe { strip.stream.launch(&strip.triad, grid, arguments) }?;
        std::mem::swap(&mut strip.points, &mut strip.next);
    }
    for seam in 1..strips.len() {
        let (above, below) = strips.split_at_mut(seam);
        let (upper, lower) = (&mut above[seam - 1], &mut below[0]);
        send(upper, ITEMS - 2 * ROW, lower, 0)?;
        send(lower, ROW, upper, ITEMS - ROW)?;
    }
    Ok(())
}

fn send(from: &Strip, border: usize, to: &mut Strip, halo: usize) -> Result<()> {
    let border = from.points.slice(border..border + ROW)?;
    (from.stream).copy(border, to.points.slice_mut(halo..halo + ROW)?)
}
