//! The Jacobi solver of `examples/jacobi.rs`, with one MPI rank for each GCD.
//!
//! Between ranks of one node, halos go from GPU to GPU through shared buffers and events, and MPI
//! only introduces the two. Between nodes, or everywhere with `--no-ipc`, MPI carries them: from
//! device pointers with `MPICH_GPU_SUPPORT_ENABLED=1` or `--gpu-aware`, or else from pinned memory.

use std::env;

use anyhow::{Context, Result, ensure};
use hsa_examples::plate::{self, Side, Strip, WIDTH};
use hsa_runtime::{Buffer, Device, ExportedEvent, HostBuffer, ImportedEvent};
use mpi::datatype::{DynBuffer, DynBufferMut};
use mpi::point_to_point::send_receive_into;
use mpi::topology::{Process, SimpleCommunicator};
use mpi::traits::*;

/// How a row gets to the neighbour.
enum Route {
    Ipc(Box<Link>),
    DevicePointers,
    Pinned {
        outgoing: HostBuffer<f64>,
        incoming: HostBuffer<f64>,
    },
}

/// What two ranks of one node share. An inbox has two rows, used in turn: a neighbour can be one
/// step ahead, but not two, since it waits for our row at each.
struct Link {
    inbox: Buffer<f64>,
    their_inbox: Buffer<f64>,
    sent: ExportedEvent,
    arrived: ImportedEvent,
    steps: usize,
}

fn main() -> Result<()> {
    let universe = mpi::initialize().context("MPI was already started")?;
    let world = universe.world();
    if let Err(error) = solve(&world) {
        log(format!("{error:#}"));
        // The other ranks would wait for this one until the job's time is up.
        world.abort(1);
    }
    Ok(())
}

/// In one write, so that the lines of different ranks do not mix.
fn log(line: String) {
    eprint!("{}", line + "\n");
}

fn has_flag(flag: &str) -> bool {
    env::args().any(|argument| argument == flag)
}

fn solve(world: &SimpleCommunicator) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    ensure!(
        ranks as usize <= plate::ROWS,
        "the plate has only {} rows: use fewer ranks",
        plate::ROWS
    );
    hsa_examples::start()?;
    let gpu = Device::for_local_rank()?;
    let mut strip = Strip::new(&gpu, rank as usize, ranks as usize)?;
    let node = world.split_shared(rank).group();

    // Even ranks start with the neighbour below and odd ranks with the one above, so pairs meet.
    let mut neighbours = vec![(Side::Below, rank + 1), (Side::Above, rank - 1)];
    neighbours.rotate_left(rank as usize % 2);
    neighbours.retain(|(_, other)| (0..ranks).contains(other));
    let mut routes = Vec::new();
    for (side, other) in neighbours {
        let is_near = world.group().translate_rank(other, &node).is_some();
        let neighbour = world.process_at_rank(other);
        let route = Route::new(&strip, &neighbour, is_near)?;
        log(format!("rank {rank} is on {gpu}, sending {}", route.name()));
        routes.push((route, side, neighbour));
    }

    for _ in 0..plate::STEPS {
        strip.relax()?;
        for (route, side, neighbour) in &mut routes {
            route.exchange(&mut strip, *side, neighbour)?;
        }
    }

    let mut rows = strip.download()?;
    if rank > 0 {
        world.process_at_rank(0).send(&rows);
    } else {
        for other in 1..ranks {
            rows.extend(world.process_at_rank(other).receive_vec::<f64>().0);
        }
        plate::report(&rows);
    }
    Ok(())
}

impl Route {
    fn new(strip: &Strip, neighbour: &Process, is_near: bool) -> Result<Self> {
        let gpu = strip.stream.device();
        if is_near && !has_flag("--no-ipc") {
            return Ok(Self::Ipc(Box::new(Link::new(strip, neighbour)?)));
        }
        let cray = env::var("MPICH_GPU_SUPPORT_ENABLED").is_ok_and(|value| value.trim() == "1");
        if cray || has_flag("--gpu-aware") {
            return Ok(Self::DevicePointers);
        }
        Ok(Self::Pinned {
            outgoing: gpu.pinned(WIDTH)?,
            incoming: gpu.pinned(WIDTH)?,
        })
    }

    fn name(&self) -> &str {
        match self {
            Self::Ipc(_) => "shared buffers",
            Self::DevicePointers => "device pointers",
            Self::Pinned { .. } => "pinned memory",
        }
    }

    /// Sends the border row on `side`, and receives the halo there.
    fn exchange(&mut self, strip: &mut Strip, side: Side, neighbour: &Process) -> Result<()> {
        let (border, halo) = (strip.border(side), strip.halo(side));
        let Strip { stream, points, .. } = strip;
        match self {
            Self::Ipc(link) => {
                let start = link.steps % 2 * WIDTH;
                let row = start..start + WIDTH;
                link.steps += 1;
                // None of these waits on the host.
                stream.copy(
                    points.slice(border)?,
                    link.their_inbox.slice_mut(row.clone())?,
                )?;
                stream.record_exported(&mut link.sent)?;
                stream.wait_imported(&mut link.arrived)?;
                stream.copy(link.inbox.slice(row)?, points.slice_mut(halo)?)?;
            }
            Self::DevicePointers => {
                let from = points.slice(border)?.as_ptr().address() as *const f64;
                let to = points.slice_mut(halo)?.as_ptr().address() as *mut f64;
                // MPI knows nothing of streams.
                points.synchronize()?;
                let (count, double) = (WIDTH as i32, f64::equivalent_datatype());
                // SAFETY: these are two different rows of a live buffer, this MPI takes device
                // pointers, and no work touches the buffer until the exchange has returned.
                let (from, mut to) = unsafe {
                    (
                        DynBuffer::from_raw(from, count, double),
                        DynBufferMut::from_raw(to, count, double),
                    )
                };
                send_receive_into(&from, neighbour, &mut to, neighbour);
            }
            Self::Pinned { outgoing, incoming } => {
                stream.copy(points.slice(border)?, &mut *outgoing)?;
                // Each guard waits for the copy that last used its buffer.
                send_receive_into(
                    &*outgoing.read()?,
                    neighbour,
                    &mut *incoming.write()?,
                    neighbour,
                );
                stream.copy(&*incoming, points.slice_mut(halo)?)?;
            }
        }
        Ok(())
    }
}

impl Link {
    fn new(strip: &Strip, neighbour: &Process) -> Result<Self> {
        let gpu = strip.stream.device();
        let (inbox, sent) = (strip.stream.alloc(2 * WIDTH)?, ExportedEvent::new(gpu)?);
        // Memory from the cache may still be in use by this stream.
        inbox.synchronize()?;
        let swap = |ours: &[u8]| {
            let mut theirs = vec![0_u8; ours.len()];
            send_receive_into(ours, neighbour, &mut theirs[..], neighbour);
            theirs
        };
        // SAFETY: the neighbour runs this same code, so it sends the bytes of a buffer and an event.
        let (their_inbox, arrived) = unsafe {
            (
                Buffer::open(gpu, &swap(&inbox.export()?))?,
                ImportedEvent::open(gpu, &swap(&sent.to_bytes()))?,
            )
        };
        Ok(Self {
            inbox,
            their_inbox,
            sent,
            arrived,
            steps: 0,
        })
    }
}
