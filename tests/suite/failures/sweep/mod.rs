//! Runs a workload that uses every feature once for every call that can fail, with that call
//! failing. `cargo xtask sweep` runs the full sweeps.

mod features;
mod known;
mod run;
mod witness;
mod workload;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use hsa_tests::driver::Driver;
use hsa_tests::{Outcome, PATIENCE, Rerun};
use run::HSA_CALLS;

/// Two GPUs are enough for every feature, and more would only repeat the queries of start-up.
const MACHINE: [(&str, &str); 1] = [("HSA_RS_SIM_GPUS", "2")];

#[test]
fn a_sample_of_hsa_calls() {
    sweep(|source| source == HSA_CALLS, 23);
}

#[test]
#[ignore = "long: `cargo xtask sweep` runs it"]
fn every_hsa_call() {
    sweep(|source| source == HSA_CALLS, 1);
}

#[test]
#[ignore = "long, and needs the simulated driver: `cargo xtask sweep` runs it"]
fn every_ioctl() {
    assert!(
        Driver::get().is_some(),
        "run this under `cargo xtask with-rocr`"
    );
    sweep(|source| source != HSA_CALLS, 1);
}

/// Fails every `stride`th call of the chosen sources.
fn sweep(is_chosen: impl Fn(&str) -> bool, stride: usize) {
    if let Some(role) = Rerun::role() {
        let failure = role.split_once(' ');
        return run::run(failure.map(|(source, position)| (source, position.parse().unwrap())));
    }
    let rerun = Rerun::this_test().limit(PATIENCE);
    let clean = rerun.run("clean", &MACHINE);
    assert!(clean.succeeded(), "with no failure: {clean}");
    let mut points = points_of(&clean);
    points.retain(|point| is_chosen(point.source));
    assert!(points.len() > 100, "{clean}");

    let (waiting, verdicts) = (
        Mutex::new(points.iter().step_by(stride)),
        Mutex::new(BTreeMap::new()),
    );
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        // Runs spend much of their time asleep.
        for _ in 0..2 * thread::available_parallelism().unwrap().get().min(8) {
            scope.spawn(|| {
                while let Some(point) = next() {
                    let role = format!("{} {}", point.source, point.position);
                    let outcome = rerun.run(&role, &MACHINE);
                    let verdict = judge(point, &outcome).unwrap_or_else(|| {
                        eprintln!("=== HSA_RS_TEST_ROLE='{role}' HSA_RS_SIM_GPUS=2: {outcome}");
                        FAILED.to_owned()
                    });
                    *verdicts.lock().unwrap().entry(verdict).or_insert(0) += 1;
                }
            });
        }
    });
    let verdicts = verdicts.into_inner().unwrap();
    println!(
        "{} failure points, {} tried",
        points.len(),
        verdicts.values().sum::<usize>()
    );
    verdicts
        .iter()
        .for_each(|(verdict, count)| println!("{count:6}  {verdict}"));
    assert!(!verdicts.contains_key(FAILED) && verdicts.contains_key("error, then success"));
}

const FAILED: &str = "FAILED";

/// One call that can fail.
struct Point<'a> {
    source: &'a str,
    /// Among the calls of its source.
    position: u64,
    step: &'a str,
}

/// Reads the totals that a clean run prints after each step.
fn points_of(clean: &Outcome) -> Vec<Point<'_>> {
    let (mut points, mut totals) = (Vec::new(), BTreeMap::new());
    for line in lines(clean, "calls ") {
        let [source, total, step] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line:?} is no total");
        };
        let total = total.parse().unwrap();
        let positions = totals.insert(source, total).unwrap_or(0)..total;
        points.extend(positions.map(|position| Point {
            source,
            position,
            step,
        }));
    }
    points
}

/// What became of a run, or `None` if that is not acceptable.
fn judge(point: &Point<'_>, outcome: &Outcome) -> Option<String> {
    let verdict = match outcome.succeeded() {
        true => lines(outcome, "verdict ").next(),
        false => known::fault_of_rocr(point, outcome),
    };
    verdict.map(str::to_owned)
}

fn lines<'a>(outcome: &'a Outcome, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    outcome
        .stdout
        .lines()
        .filter_map(move |line| line.strip_prefix(prefix))
}
