//! The benchmark's HIP program on `examples/hip`, beside the same program on AMD's library.

use super::cases::{CASES, Figures};
use super::report::{table, three_digits};
use super::{Entry, Peer};

const COMPARED: [&str; 7] = [
    "launch",
    "eager",
    "fill",
    "small_upload",
    "graph",
    "alloc",
    "event",
];

/// A launch takes at most this share of HIP's instructions.
const LAUNCH_TARGET: f64 = 0.2;

/// Only instructions are counted for these.
pub fn entries() -> impl Iterator<Item = Entry> {
    let cases = CASES.iter().filter(|case| COMPARED.contains(&case.name));
    cases.map(|case| (case, Peer::OursHip))
}

pub fn markdown(instructions: &Figures<f64>) -> String {
    let rows = COMPARED.iter().filter_map(|&case| {
        let ours = instructions.get(&(case, Peer::OursHip))?;
        let share = ours / instructions.get(&(case, Peer::Hip))?;
        let verdict = match case {
            "launch" if share <= LAUNCH_TARGET => format!("at most {LAUNCH_TARGET}: met"),
            "launch" => format!("at most {LAUNCH_TARGET}: **missed**"),
            _ => String::new(),
        };
        let figures = [format!("{ours:.0}"), three_digits(share)];
        Some([&[format!("`{case}`")], &figures[..], &[verdict]].concat())
    });
    let header = ["Case", "Instructions", "Over HIP's", "Target"];
    table("The HIP program on `examples/hip`", &header, rows)
}
