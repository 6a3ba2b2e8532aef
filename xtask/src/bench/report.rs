//! The figures as JSON and as Markdown.

use std::{fs, thread};

use anyhow::Result;
use serde_json::{Value, json};

use super::Peer::{self, Hip, Llvm, Ours, Raw};
use super::cases::{CASES, Case, Figure, Figures, LARGE_COPY, Target};
use super::counts::{COLUMNS, Counts};
use super::times::Spread;
use crate::packages::Rocr;

/// The columns, in order.
pub const PEERS: [Peer; 4] = [Ours, Raw, Hip, Llvm];

/// Counts are shown, and compared, to this many decimals.
const DECIMALS: usize = 2;

#[derive(Default)]
pub struct Report {
    machine: String,
    pub times: Figures<Spread>,
    pub instructions: Figures<f64>,
    pub counts: Figures<Counts>,
}

impl Report {
    pub fn new(simulated: Option<Rocr>) -> Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let field = |name| {
            let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
            (fields.find(|(key, _)| key.trim() == name)).map_or("unknown", |(_, text)| text.trim())
        };
        let runtime = match simulated {
            Some(rocr) => format!("ROCr and HIP {} over the simulated driver", rocr.version()),
            None => "the installed ROCm on its first GPU".into(),
        };
        let (model, family) = (field("model name"), field("cpu family"));
        let cores = thread::available_parallelism()?;
        Ok(Self {
            machine: format!("{cores} cores of {model} (family {family}), with {runtime}"),
            ..Self::default()
        })
    }

    pub fn json(&self) -> Value {
        let mut cases = json!({});
        for (&(case, peer), spread) in &self.times {
            cases[case][peer.key()] = json!((spread.best * 100.0).round() / 100.0);
        }
        cases
    }

    pub fn markdown(&self) -> String {
        let sections = [
            format!("Measured on {}.\n", self.machine),
            table(
                "Targets",
                &["Case", "Figure", "Target", "Measured", "Result"],
                CASES.iter().flat_map(|case| {
                    (case.targets.iter()).filter_map(move |&target| self.verdict(case, target))
                }),
            ),
            by_peer(
                "Time: best batch, then the median and its quartiles",
                &self.times,
                time_cell,
            ),
            by_peer("Instructions", &self.instructions, |_, count| {
                format!("{count:.0}")
            }),
            super::amdhip64::markdown(&self.instructions),
            self.counts_table(),
        ];
        let sections = sections.into_iter().filter(|text| !text.is_empty());
        sections.collect::<Vec<_>>().join("\n")
    }

    fn verdict(&self, case: &Case, target: Target) -> Option<Vec<String>> {
        let time = |case, peer| Some(self.times.get(&(case, peer))?.best);
        let instructions = |peer| self.instructions.get(&(case.name, peer));
        let ours = time(case.name, Ours);
        let (name, ratio, limit) = match target {
            Target::Cheaper(peer, least) => {
                let name = format!("{} / ours", peer.title());
                (name, time(case.name, peer)? / ours?, least)
            }
            Target::AtMost(peer, most) => {
                let name = format!("ours / {}", peer.title());
                (name, ours? / time(case.name, peer)?, most)
            }
            Target::SlowsLikeRaw(most) => {
                let slowdown = |peer| Some(time(case.name, peer)? / time("launch", peer)?);
                let name = "our slowdown / raw C's".into();
                (name, slowdown(Ours)? / slowdown(Raw)?, most)
            }
            Target::Instructions(most) => ("our instructions".into(), *instructions(Ours)?, most),
            Target::PartOf(other, most) => {
                let whole = self.instructions.get(&(other, Ours))?;
                let name = format!("ours / our `{other}`, in instructions");
                (name, instructions(Ours)? / whole, most)
            }
            Target::PartOfPeer(peer, most) => {
                let name = format!("ours / {}, in instructions", peer.title());
                (name, instructions(Ours)? / instructions(peer)?, most)
            }
        };
        let (bound, met) = match target {
            Target::Cheaper(..) => ("at least", ratio >= limit),
            _ => ("at most", (0.0..=limit).contains(&ratio)),
        };
        Some(vec![
            format!("`{}`", case.name),
            name,
            format!("{bound} {limit}"),
            three_digits(ratio),
            if met { "met" } else { "**missed**" }.into(),
        ])
    }

    fn counts_table(&self) -> String {
        let shown = |count: f64| (count * 10f64.powi(DECIMALS as i32)).round() as i64;
        let mut header = vec!["Case", "Program"];
        header.extend(COLUMNS.map(|(title, _)| title));
        header.push("No more than HIP or libomptarget");
        let entries = CASES
            .iter()
            .flat_map(|case| PEERS.map(|peer| (case.name, peer)));
        let rows = entries.filter_map(|(case, peer)| {
            let counts = self.counts.get(&(case, peer))?;
            let rivals = [Hip, Llvm].map(|rival| self.counts.get(&(case, rival)));
            let is_worse = |&column: &usize| {
                (rivals.iter().flatten()).any(|rival| shown(counts[column]) > shown(rival[column]))
            };
            let worse = (0..COLUMNS.len()).filter(is_worse);
            let worse = Vec::from_iter(worse.map(|column| COLUMNS[column].0.to_lowercase()));
            let mut row = vec![format!("`{case}`"), peer.title().into()];
            let cell = |count| (shown(count) as f64 / 10f64.powi(DECIMALS as i32)).to_string();
            row.extend(counts.map(cell));
            row.push(match worse[..] {
                _ if peer != Ours || rivals == [None; 2] => String::new(),
                [] => "met".into(),
                _ => format!("**missed**: {}", worse.join(", ")),
            });
            Some(row)
        });
        table("The GPU's work per operation", &header, rows)
    }
}

/// A row for each case and a column for each program.
fn by_peer<T>(title: &str, figures: &Figures<T>, cell: impl Fn(&Case, &T) -> String) -> String {
    let mut header = vec!["Case"];
    header.extend(PEERS.map(Peer::title));
    let rows = CASES.iter().filter_map(|case| {
        let cells = PEERS.map(|peer| Some(cell(case, figures.get(&(case.name, peer))?)));
        let measured = cells.iter().any(Option::is_some);
        let mut row = vec![format!("`{}`", case.name)];
        row.extend(cells.map(Option::unwrap_or_default));
        measured.then_some(row)
    });
    table(title, &header, rows)
}

/// Nothing, if there are no rows.
pub fn table(title: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = String::from_iter(rows.map(|row| format!("| {} |\n", row.join(" | "))));
    let (header, rule) = (header.join(" | "), "---|".repeat(header.len()));
    match rows.is_empty() {
        true => rows,
        false => format!("### {title}\n\n| {header} |\n|{rule}\n{rows}"),
    }
}

fn time_cell(case: &Case, &Spread { best, quartiles }: &Spread) -> String {
    let (unit, scale) = unit_for(best);
    let (unit, convert): (_, &dyn Fn(f64) -> f64) = match case.figure {
        Figure::Bandwidth => ("GB/s", &|time| LARGE_COPY / time),
        _ => (unit, &|time| time / scale),
    };
    let [low, median, high] = quartiles.map(|time| three_digits(convert(time)));
    let best = three_digits(convert(best));
    format!("**{best} {unit}**, {median} ({low} to {high})")
}

/// A unit that suits so many nanoseconds, and its size.
pub fn unit_for(nanoseconds: f64) -> (&'static str, f64) {
    match nanoseconds {
        ..1e3 => ("ns", 1.0),
        ..1e6 => ("µs", 1e3),
        _ => ("ms", 1e6),
    }
}

pub fn three_digits(number: f64) -> String {
    let decimals = [10.0, 100.0].iter().filter(|&&bound| number < bound);
    format!("{number:.*}", decimals.count())
}
