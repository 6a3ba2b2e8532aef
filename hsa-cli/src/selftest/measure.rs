//! Latencies and bandwidths, which only a real GPU can give.

use std::time::{Duration, Instant};

use anyhow::Result;
use hsa_runtime::Stream;

use super::checks::{Bench, PATIENCE};

/// Each figure repeats its operation until this much time has passed.
const PERIOD: Duration = Duration::from_millis(100);
/// Launches between two waits: too few to fill a queue.
const BURST: u32 = 200;
/// A copy grows to the largest size for as long as it takes less than [`PERIOD`].
const COPY_SIZES: [usize; 4] = [1 << 20, 4 << 20, 16 << 20, 64 << 20];

pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    pub unit: &'static str,
}

/// Measures the first GPU, and its link to the second.
pub fn measure(benches: &[Bench]) -> Result<Vec<Figure>> {
    let Some((bench, peers)) = benches.split_first() else {
        return Ok(Vec::new());
    };
    let (stream, affine) = (&bench.stream, &bench.affine);
    let (input, mut output) = (stream.zeros::<u32>(1)?, stream.alloc::<u32>(1)?);
    let mut launch = || {
        let grid = hsa_runtime::Grid::covering(1, 1);
        // SAFETY: the kernel touches one element of each buffer.
        unsafe { stream.launch(affine, grid, (&input, &mut output, 1, 1, 1)) }
    };
    let mut call = Duration::MAX;
    let burst = fastest(stream, || {
        let start = Instant::now();
        (0..BURST).try_for_each(|_| launch())?;
        call = call.min(start.elapsed() / BURST);
        Ok(())
    })?;
    let mut figures = vec![
        latency("launch call", call),
        latency("kernel after kernel", burst / BURST),
        latency("launch and wait", fastest(stream, launch)?),
        latency(
            "upload and wait",
            fastest(stream, || stream.upload_into(&[1], &mut output))?,
        ),
        latency(
            "download",
            fastest(stream, || stream.download(&input).map(drop))?,
        ),
    ];

    let most = COPY_SIZES[COPY_SIZES.len() - 1];
    let mut host = bench.gpu.pinned::<u8>(most)?;
    let (mut here, mut beside) = (stream.alloc::<u8>(most)?, stream.alloc::<u8>(most)?);
    figures.push(bandwidth("copy to device", stream, |len| {
        stream.copy(host.slice(..len)?, here.slice_mut(..len)?)
    })?);
    figures.push(bandwidth("copy from device", stream, |len| {
        stream.copy(here.slice(..len)?, host.slice_mut(..len)?)
    })?);
    figures.push(bandwidth("copy within device", stream, |len| {
        stream.copy(here.slice(..len)?, beside.slice_mut(..len)?)
    })?);
    if let Some(peer) = peers.first() {
        let mut there = peer.stream.alloc::<u8>(most)?;
        figures.push(bandwidth("copy between devices", stream, |len| {
            stream.copy(here.slice(..len)?, there.slice_mut(..len)?)
        })?);
    }
    Ok(figures)
}

/// The shortest time that `operation` and the wait for it took, of at least two tries.
fn fastest(stream: &Stream, mut operation: impl FnMut() -> hsa::Result<()>) -> Result<Duration> {
    let (began, mut best) = (Instant::now(), Duration::MAX);
    for tries in 0.. {
        if tries >= 2 && began.elapsed() >= PERIOD {
            break;
        }
        let start = Instant::now();
        operation()?;
        stream.synchronize_timeout(PATIENCE)?;
        best = best.min(start.elapsed());
    }
    Ok(best)
}

fn latency(name: &'static str, time: Duration) -> Figure {
    Figure {
        name,
        value: time.as_secs_f64() * 1e6,
        unit: "µs",
    }
}

fn bandwidth(
    name: &'static str,
    stream: &Stream,
    mut copy: impl FnMut(usize) -> hsa::Result<()>,
) -> Result<Figure> {
    let mut value = 0.0;
    for len in COPY_SIZES {
        let time = fastest(stream, || copy(len))?;
        value = len as f64 / time.as_secs_f64() / 1e9;
        if time * 4 > PERIOD {
            break;
        }
    }
    Ok(Figure {
        name,
        value,
        unit: "GB/s",
    })
}
