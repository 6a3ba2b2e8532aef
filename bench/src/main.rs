//! Our side of `cargo xtask bench`: the ordinary typed API, with every check on.
//!
//! This program and those in `bench/peers` behave alike. Each takes a code object with the kernel
//! `triad`, runs it once, prints `ready`, and then answers each line of its input with one line:
//!
//! | Request | Answer |
//! |---|---|
//! | `run CASE OPERATIONS BATCHES THREADS` | Four numbers for each thread in each batch |
//! | `counter NAME` | That counter of the simulated driver |
//!
//! The four are nanoseconds: the CPU time of enqueuing, and the monotonic clock at the start, after
//! enqueuing and after waiting.

mod cases;
mod harness;
mod solver;

use std::{env, fs, io};

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let path = (env::args_os().nth(1)).context("run this through `cargo xtask bench`")?;
    let mut setup = cases::Setup::start(&fs::read(path)?)?;
    println!("ready");
    for line in io::stdin().lines() {
        match line?.split_whitespace().collect::<Vec<_>>()[..] {
            ["counter", name] => println!("{}", harness::driver_counter(name)?),
            ["run", case, operations, batches, threads] => {
                let mut workers = setup.workers(case, threads.parse()?)?;
                let times = harness::run(&mut workers, operations.parse()?, batches.parse()?)?;
                let numbers = times.as_flattened().iter().map(i64::to_string);
                println!("{}", Vec::from_iter(numbers).join(" "));
            }
            ref request => bail!("unknown request {request:?}"),
        }
    }
    // Tearing down is not measured.
    std::process::exit(0)
}
