//! `cargo xtask bench`: the host's cost of each operation, beside raw AQL, HIP and libomptarget.
//!
//! `docs/performance.md` has the method, and `bench/` the programs that are measured.

mod amdhip64;
mod cases;
mod counts;
mod instructions;
mod plot;
mod programs;
mod report;
mod session;
mod times;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use cases::{CASES, Case, Peer};
use programs::Programs;
use report::Report;

use crate::packages::Rocr;

const PAGE: &str = "docs/performance.md";
const PLOT: &str = "docs/performance.svg";
const BEGIN: &str = "<!-- From here on, written by `cargo xtask bench --docs`. -->\n";
const END: &str = "<!-- Up to here. -->\n";

#[derive(clap::Args)]
pub struct Args {
    /// Measure only times, and print the nanoseconds of the best batches as JSON
    #[arg(long)]
    json: bool,
    /// Also rewrite the tables and the plot of docs/performance.md
    #[arg(long, conflicts_with_all = ["json", "cases", "peers"])]
    docs: bool,
    /// Use the ROCm under ROCM_PATH and its GPU, which is the default where /dev/kfd exists
    #[arg(long)]
    hardware: bool,
    /// The release of ROCr and HIP to run over the simulated driver: 6.3.3 or 7.2.4
    #[arg(
        long,
        value_name = "VERSION",
        default_value = "6.3.3",
        conflicts_with = "hardware"
    )]
    rocm: Rocr,
    /// How many turns each program gets at each case
    #[arg(long, default_value_t = 25, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The programs to run; all of them if left out
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Peer>,
    /// The cases to run; all of them if left out
    #[arg(value_parser = Vec::from_iter(CASES.iter().map(|case| case.name)))]
    cases: Vec<String>,
}

/// One program at one case.
type Entry = (&'static Case, Peer);

pub fn run(args: &Args) -> Result<()> {
    let simulated = !(args.hardware || Path::new("/dev/kfd").exists());
    let is_chosen = |&(case, peer): &Entry| {
        (args.cases.is_empty() || args.cases.iter().any(|name| name == case.name))
            && (args.peers.is_empty() || args.peers.contains(&peer))
    };
    let entries: Vec<Entry> = (CASES.iter())
        .flat_map(|case| case.peers.iter().map(move |&peer| (case, peer)))
        .filter(is_chosen)
        .collect();
    let timed = entries.iter().copied();
    let timed: Vec<Entry> = timed.filter(|(case, _)| case.is_timed(simulated)).collect();
    ensure!(
        !timed.is_empty() || !(args.json || entries.is_empty()),
        "nothing is left to measure: latency and bandwidth need a real GPU"
    );

    let rocr = simulated.then_some(args.rocm);
    let on_our_hip = amdhip64::entries().filter(|entry| !args.json && is_chosen(entry));
    let counted = Vec::from_iter(entries.iter().copied().chain(on_our_hip));
    let programs = Programs::build(counted.iter().map(|&(_, peer)| peer), rocr)?;
    let mut report = Report::new(rocr)?;
    report.times = times::measure(&programs, &timed, args.rounds)?;
    if args.json {
        println!("{:#}", report.json());
        return Ok(());
    }
    report.instructions = instructions::measure(&programs, &counted)?;
    if simulated {
        report.counts = counts::measure(&programs, &entries)?;
    }
    let tables = report.markdown();
    print!("{tables}");
    if args.docs {
        let sh = crate::shell()?;
        let page = sh.read_file(PAGE)?;
        let (head, tail) = (page.split_once(BEGIN))
            .and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)))
            .with_context(|| format!("{PAGE} lacks the lines {BEGIN:?} and {END:?}"))?;
        sh.write_file(PAGE, format!("{head}{BEGIN}\n{tables}\n{END}{tail}"))?;
        sh.write_file(PLOT, plot::draw(&report.times)?)?;
    }
    Ok(())
}
