//! Random operations and failures on many threads, streams and GPUs, against a model on the CPU.
//!
//! The model runs each accepted operation at once. An operation is *doomed* if it is a trap or a
//! panicking callback, if it follows doomed work on its stream or through an event, or if it reads
//! what doomed work wrote. The runtime must then agree with these rules:
//!
//! - Elements that doomed work wrote are never readable, and all others hold the model's values.
//! - `Stream::synchronize` fails exactly if the stream has doomed work that it has not reported.
//! - `Device::synchronize` fails exactly if one of its dropped streams had such work.
//! - An operation is refused only if it would have been doomed, and then changes nothing.
//! - Every call returns.
//!
//! The one freedom is that a trap also takes unfinished work that shares its hardware queue. So
//! where there are traps and fewer queues than streams, healthy work may fail with `Trap`.

mod cell;
mod player;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use hsa_runtime::{ErrorKind, Event, Result};
use hsa_tests::{Rerun, assert_no_violations};

use self::cell::Cell;
use self::player::Player;
use super::rig::Rig;

const THREADS: usize = 3;
const SMALL_CELLS: usize = 16;
const LARGE_CELLS: usize = 3;

/// What one seed tries.
#[derive(Clone, Copy, Debug)]
struct Scenario {
    gpus: usize,
    queues: usize,
    queue_size: usize,
    cache: bool,
    /// The embedded runtime follows each buffer, which keeps work off the short ways.
    checks_buffers: bool,
    panics: bool,
    traps: bool,
    /// Elements of a large buffer: enough for the copy engines.
    large_len: usize,
}

impl Scenario {
    /// More than the streams that can be busy on one GPU, dropped ones included.
    const PLENTY_OF_QUEUES: usize = 16;

    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let exact_traps = seed % 4 == 3;
        Self {
            gpus: rng.usize(2..=4),
            queues: if exact_traps {
                Self::PLENTY_OF_QUEUES
            } else {
                rng.usize(1..=4)
            },
            queue_size: if rng.u8(..4) == 0 { 4096 } else { 64 },
            cache: rng.u8(..4) != 0,
            panics: !seed.is_multiple_of(4),
            traps: seed % 4 >= 2,
            large_len: if rng.u8(..8) == 0 { 2_500_000 } else { 400_000 },
            checks_buffers: seed.is_multiple_of(3),
        }
    }
}

struct World {
    scenario: Scenario,
    rigs: Vec<Rig>,
    /// The locks order the threads' calls. Nothing but the runtime orders the GPUs' work.
    cells: Vec<Mutex<Cell>>,
    /// The latest event, and whether its work is doomed.
    event: Mutex<Option<(Event, bool)>>,
    /// For each GPU, whether a stream was dropped with doomed work.
    dropped_doomed: Vec<AtomicBool>,
}

impl World {
    /// Checks the outcome of a wait, and returns its value.
    #[track_caller]
    fn judge<T>(&self, outcome: Result<T>, doomed: bool) -> Option<T> {
        assert!(
            !doomed || outcome.is_err(),
            "the result of failed work was accepted"
        );
        self.judge_refusal(outcome, doomed)
    }

    /// Checks the outcome of a call that need not know yet that its work is doomed.
    #[track_caller]
    fn judge_refusal<T>(&self, outcome: Result<T>, doomed: bool) -> Option<T> {
        let shares_queues = self.scenario.queues < Scenario::PLENTY_OF_QUEUES;
        match outcome {
            Ok(value) => return Some(value),
            Err(error) => match error.kind() {
                // An event between processes passes on only that its work has failed.
                ErrorKind::Trap | ErrorKind::Disconnected
                    if doomed || (self.scenario.traps && shares_queues) => {}
                ErrorKind::Panicked if doomed => {}
                _ => panic!("healthy work failed: {error}"),
            },
        }
        None
    }
}

fn play(seed: u64, operations: usize) {
    let (scenario, mut rng) = (Scenario::new(seed), Rng::with_seed(seed));
    let rigs = Vec::from_iter((0..scenario.gpus).map(Rig::new));
    let streams = Vec::from_iter(rigs.iter().map(Rig::stream));
    let lens = [
        vec![cell::SMALL_LEN; SMALL_CELLS],
        vec![scenario.large_len; LARGE_CELLS],
    ];
    let cells = Vec::from_iter(lens.concat().into_iter().enumerate().map(|(index, len)| {
        let stream = &streams[index % streams.len()];
        let mut cell = Cell::new(&mut rng, stream, len);
        cell.upload(&mut rng, stream, 0..len).unwrap();
        Mutex::new(cell)
    }));
    rigs.iter().for_each(|rig| rig.gpu.synchronize().unwrap());
    let world = World {
        dropped_doomed: rigs.iter().map(|_| AtomicBool::new(false)).collect(),
        event: Mutex::new(None),
        scenario,
        rigs,
        cells,
    };
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            let player = Player::new(&world, rng.fork());
            scope.spawn(move || player.play(operations / THREADS));
        }
    });

    for (rig, doomed) in world.rigs.iter().zip(&world.dropped_doomed) {
        world.judge(rig.gpu.synchronize(), doomed.load(Ordering::Relaxed));
        rig.gpu.synchronize().unwrap();
    }
    for cell in &world.cells {
        cell.lock().unwrap().check_all(&world, &streams[0]);
    }
    assert_no_violations();
    drop((world, streams));
    hsa_runtime::shutdown().unwrap();
}

/// Plays each seed in a process of its own, which is ended if a call never returns.
fn play_seeds(seeds: Range<u64>, operations: usize) {
    if let Some(seed) = Rerun::role() {
        return play(seed.parse().unwrap(), operations);
    }
    let rerun = Rerun::this_test().limit(Duration::from_secs(150));
    for seed in seeds {
        let (scenario, role) = (Scenario::new(seed), seed.to_string());
        let env = [
            ("HSA_RS_SIM_SEED", &*role),
            ("HSA_RS_QUEUES", &scenario.queues.to_string()),
            ("HSA_RS_QUEUE_SIZE", &scenario.queue_size.to_string()),
            ("HSA_RS_CACHE_LIMIT", if scenario.cache { "" } else { "0" }),
            (
                "HSA_RS_SIM_ALLOW",
                if scenario.checks_buffers {
                    ""
                } else {
                    "bounds,argument,unwritten"
                },
            ),
        ];
        let outcome = rerun.run(&role, &env);
        assert!(outcome.succeeded(), "seed {seed}, {scenario:?}: {outcome}");
    }
}

#[test]
fn random_work_and_failures_match_the_model() {
    play_seeds(0..8, 1200);
}

/// `HSA_RS_TEST_SEEDS=FIRST..END` chooses other seeds.
#[test]
#[ignore = "slow: `cargo xtask deep long-tests` runs it"]
fn thousands_of_seeds_match_the_model() {
    let seeds = std::env::var("HSA_RS_TEST_SEEDS").unwrap_or("8..2008".into());
    let (first, end) = seeds.split_once("..").unwrap();
    play_seeds(first.parse().unwrap()..end.parse().unwrap(), 300);
}
