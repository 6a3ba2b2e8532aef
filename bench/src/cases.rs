//! The cases, written as an application would write them.

use std::hint::black_box;

use anyhow::{Context, bail};
use hsa_runtime::{Buffer, Device, Graph, Grid, HostBuffer, In, Kernel, Node, Out, Result, Stream};

use crate::harness::Worker;
use crate::solver::Solver;

/// 4 KiB of doubles.
pub const ITEMS: usize = 512;
pub const GROUP_SIZE: usize = 256;
const GRAPH_KERNELS: usize = 100;
const MANY_STREAMS: usize = 1000;
const MANY_BUFFERS: usize = 100_000;
const LARGE_COPY: usize = 64 << 20;
/// The slices of an arena that are written, as many that are read, and the weights.
const SLICES: usize = 64;

pub type Parameters = (Out<f64>, In<f64>, In<f64>, f64, u64);
pub type Triad = Kernel<Parameters>;

/// What the cases use. Each part is made by the first case that needs it.
pub struct Setup {
    gpu: Device,
    triad: Triad,
    lanes: Vec<Lane>,
    graph: Option<(Graph, Vec<Node<Parameters>>)>,
    copy_ends: Option<(HostBuffer<f64>, Buffer<f64>)>,
    arena: Option<Arena>,
    ballast: Vec<Buffer<f64>>,
    code_object: Vec<u8>,
    solver: Option<Solver>,
}

/// One large buffer that is used in slices, as by a tensor library, and many that are only read.
struct Arena {
    memory: Buffer<f64>,
    weights: Vec<Buffer<f64>>,
}

/// A stream, and the buffers of its kernels.
struct Lane {
    stream: Stream,
    buffers: Buffers,
}

struct Buffers([Buffer<f64>; 3]);

/// Launches the kernel on the first [`ITEMS`] elements of three buffers or slices.
macro_rules! triad {
    ($stream:expr, $triad:expr, $a:expr, $b:expr, $c:expr) => {{
        // Hidden from the optimiser, which could otherwise do part of the checks ahead of time.
        let n = black_box(ITEMS);
        let (grid, arguments) = (Grid::covering(n, GROUP_SIZE), ($a, $b, $c, 3.0, n as u64));
        // SAFETY: triad touches the first n elements of each argument, and each holds n.
        unsafe { $stream.launch($triad, grid, arguments) }
    }};
}

impl Arena {
    fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            memory: stream.alloc(2 * SLICES * ITEMS)?,
            weights: (0..SLICES)
                .map(|_| stream.alloc(ITEMS))
                .collect::<Result<_>>()?,
        })
    }

    fn launch(&mut self, triad: &Triad, stream: &Stream, turn: usize) -> Result<()> {
        let (mut results, inputs) = self.memory.split_at_mut(SLICES * ITEMS)?;
        let [to, from] = [turn, 7 * turn].map(|slice| slice % SLICES * ITEMS);
        let (a, b) = (
            results.slice_mut(to..to + ITEMS)?,
            inputs.slice(from..from + ITEMS)?,
        );
        triad!(stream, triad, a, b, &self.weights[turn % SLICES])
    }
}

impl Buffers {
    fn launch(&mut self, triad: &Triad, stream: &Stream) -> Result<()> {
        let [a, b, c] = &mut self.0;
        triad!(stream, triad, a, &*b, &*c)
    }

    fn record(&mut self, triad: &Triad, graph: &mut Graph) -> Result<Node<Parameters>> {
        let (grid, [a, b, c]) = (Grid::covering(ITEMS, GROUP_SIZE), &mut self.0);
        // SAFETY: as in `launch`.
        unsafe { graph.launch(triad, grid, (a, &*b, &*c, 3.0, ITEMS as u64)) }
    }

    fn update(&mut self, graph: &mut Graph, node: &Node<Parameters>, s: f64) -> Result<()> {
        let (grid, [a, b, c]) = (Grid::covering(ITEMS, GROUP_SIZE), &mut self.0);
        // SAFETY: as in `launch`.
        unsafe { graph.update_launch(node, grid, (a, &*b, &*c, s, ITEMS as u64)) }
    }
}

impl Lane {
    /// Makes it, and puts it to use.
    fn new(gpu: &Device, triad: &Triad) -> Result<Self> {
        let stream = gpu.stream()?;
        let buffer = || stream.alloc(ITEMS);
        let mut buffers = Buffers([buffer()?, buffer()?, buffer()?]);
        buffers.launch(triad, &stream)?;
        Ok(Self { stream, buffers })
    }

    fn launch(&mut self, triad: &Triad) -> Result<()> {
        self.buffers.launch(triad, &self.stream)
    }
}

impl Setup {
    /// Starts the runtime, and runs the kernel once to its end.
    pub fn start(code_object: &[u8]) -> Result<Self> {
        let gpu = Device::open(0)?;
        let triad = gpu.load(code_object)?.kernel("triad")?;
        let lane = Lane::new(&gpu, &triad)?;
        lane.stream.synchronize()?;
        Ok(Self {
            gpu,
            triad,
            lanes: vec![lane],
            graph: None,
            copy_ends: None,
            arena: None,
            ballast: Vec::new(),
            code_object: code_object.to_vec(),
            solver: None,
        })
    }

    fn prepare(&mut self, case: &str, threads: usize) -> Result<()> {
        let lanes = match case {
            "scale" | "scale_turns" => MANY_STREAMS,
            "event" | "no_event" | "shared" => 2,
            _ => threads,
        };
        while self.lanes.len() < lanes {
            self.lanes.push(Lane::new(&self.gpu, &self.triad)?);
        }
        let Lane { stream, buffers } = &mut self.lanes[0];
        match case {
            "graph" | "graph_update" if self.graph.is_none() => {
                let mut graph = self.gpu.graph();
                let nodes = (0..GRAPH_KERNELS).map(|_| buffers.record(&self.triad, &mut graph));
                let nodes = nodes.collect::<Result<_>>()?;
                self.graph = Some((graph, nodes));
            }
            "copy" | "copy_round_trip" | "upload" | "download" if self.copy_ends.is_none() => {
                let len = LARGE_COPY / size_of::<f64>();
                self.copy_ends = Some((self.gpu.pinned(len)?, stream.alloc(len)?));
            }
            "solver" | "solver_graph" if self.solver.is_none() => {
                self.solver = Some(Solver::new(&self.code_object)?);
            }
            "arena" if self.arena.is_none() => self.arena = Some(Arena::new(stream)?),
            "scale" | "scale_turns" => {
                while self.ballast.len() < MANY_BUFFERS - 3 * MANY_STREAMS {
                    self.ballast.push(stream.alloc(ITEMS)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// One worker for each thread of a case.
    pub fn workers(&mut self, case: &str, threads: usize) -> anyhow::Result<Vec<Worker<'_>>> {
        self.prepare(case, threads)?;
        let (gpu, triad) = (&self.gpu, &self.triad);
        let alloc = |stream, bytes| {
            repeat(gpu, move || {
                Stream::alloc::<u8>(stream, black_box(bytes)).map(|buffer| drop(black_box(buffer)))
            })
        };
        let made = (&mut self.lanes[..], &mut self.graph, &mut self.copy_ends);
        let worker = match (case, made) {
            ("launch" | "threads" | "scale", (lanes, ..)) => {
                let workers = lanes[..threads].iter_mut();
                return Ok(workers.map(|lane| launches(lane, triad)).collect());
            }
            ("arena", ([lane, ..], ..)) => {
                let (arena, mut turns) = (self.arena.as_mut().context("no arena")?, 0..);
                repeat(gpu, move || {
                    arena.launch(triad, &lane.stream, turns.next().unwrap_or(0))
                })
            }
            ("solver" | "solver_graph", _) => {
                let solver = self.solver.as_mut().context("no solver")?;
                let (devices, is_graph) = (solver.devices(), case == "solver_graph");
                let mut once = move || {
                    if is_graph {
                        solver.replay()
                    } else {
                        solver.enqueue()
                    }
                };
                Worker {
                    run: Box::new(move |count| (0..count).try_for_each(|_| once())),
                    drain: Box::new(move || devices.iter().try_for_each(Device::synchronize)),
                }
            }
            ("shared", ([one, other, ..], ..)) => repeat(gpu, || {
                let [a, b, c] = &mut one.buffers.0;
                triad!(one.stream, triad, a, &*b, &*c)?;
                triad!(other.stream, triad, &mut other.buffers.0[0], &*b, &*c)
            }),
            ("eager", ([Lane { stream, buffers }, ..], ..)) => repeat(gpu, || {
                let ([_, previous, c], mut result) = (&mut buffers.0, stream.alloc(ITEMS)?);
                triad!(stream, triad, &mut result, &*previous, &*c)?;
                *previous = result;
                Ok(())
            }),
            ("fill", ([lane, ..], ..)) => repeat(gpu, || {
                (lane.stream).fill(lane.buffers.0[0].slice_mut(..black_box(1))?, 1.0)
            }),
            ("device_copy", ([Lane { stream, buffers }, ..], ..)) => repeat(gpu, || {
                let ([a, b, _], len) = (&mut buffers.0, black_box(1));
                stream.copy(b.slice(..len)?, a.slice_mut(..len)?)
            }),
            ("small_upload", ([lane, ..], ..)) => repeat(gpu, || {
                let values = black_box(&[1.0; 4][..]);
                (lane.stream).upload_into(values, lane.buffers.0[0].slice_mut(..values.len())?)
            }),
            ("graph", ([lane, ..], Some((graph, _)), _)) => {
                repeat(gpu, || lane.stream.replay(graph))
            }
            ("graph_update", ([lane, ..], Some((graph, nodes)), _)) => {
                let mut factor = 0.0;
                repeat(gpu, move || {
                    factor += 1.0;
                    lane.buffers.update(graph, &nodes[0], factor)?;
                    lane.stream.replay(graph)
                })
            }
            ("alloc_4k", ([lane, ..], ..)) => alloc(&lane.stream, 4 << 10),
            ("alloc", ([lane, ..], ..)) => alloc(&lane.stream, 1 << 20),
            ("alloc_256m", ([lane, ..], ..)) => alloc(&lane.stream, 256 << 20),
            ("copy", ([lane, ..], _, Some((pinned, _)))) => repeat(gpu, || {
                (lane.stream).copy(pinned.slice(..ITEMS)?, &mut lane.buffers.0[0])
            }),
            ("copy_round_trip", ([lane, ..], _, Some((pinned, _)))) => repeat(gpu, || {
                (lane.stream).copy(pinned.slice(..ITEMS)?, &mut lane.buffers.0[0])?;
                lane.stream.synchronize()
            }),
            ("event", ([one, other, ..], ..)) => repeat(gpu, || {
                one.launch(triad)?;
                other.stream.wait(&one.stream.record()?)?;
                other.launch(triad)
            }),
            ("no_event", ([one, other, ..], ..)) => repeat(gpu, || {
                one.launch(triad)?;
                other.launch(triad)
            }),
            ("scale_turns", (lanes, ..)) => {
                let mut turns = (0..MANY_STREAMS).cycle();
                repeat(gpu, move || lanes[turns.next().unwrap_or(0)].launch(triad))
            }
            ("round_trip", ([lane, ..], ..)) => repeat(gpu, || {
                lane.launch(triad)?;
                lane.stream.synchronize()
            }),
            ("upload", ([lane, ..], _, Some((pinned, large)))) => {
                repeat(gpu, || lane.stream.copy(&*pinned, &mut *large))
            }
            ("download", ([lane, ..], _, Some((pinned, large)))) => {
                repeat(gpu, || lane.stream.copy(&*large, &mut *pinned))
            }
            _ => bail!("unknown case {case}"),
        };
        Ok(vec![worker])
    }
}

fn launches<'a>(Lane { stream, buffers }: &'a mut Lane, triad: &'a Triad) -> Worker<'a> {
    let stream = &*stream;
    Worker {
        run: Box::new(move |count| (0..count).try_for_each(|_| buffers.launch(triad, stream))),
        drain: Box::new(|| stream.synchronize()),
    }
}

fn repeat<'a>(
    gpu: &'a Device,
    mut operation: impl FnMut() -> Result<()> + Send + 'a,
) -> Worker<'a> {
    Worker {
        run: Box::new(move |count| (0..count).try_for_each(|_| operation())),
        drain: Box::new(|| gpu.synchronize()),
    }
}
