//! Runs a GoogleTest program so that a test that crashes or takes too long costs only itself.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::comparison::Outcome;

/// The filter that names them must fit in one argument.
const TESTS_PER_PROCESS: usize = 200;

/// How long a program may take to reach its first test.
const START_LIMIT: Duration = Duration::from_secs(300);

/// The names of the tests that match a filter, without those that are disabled.
pub fn list(mut command: Command, filter: &str) -> Result<Vec<String>> {
    command.args(["--gtest_list_tests", &format!("--gtest_filter={filter}")]);
    let output = command.output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot list the tests: {said}");
    let (mut suite, mut names) = (None, Vec::new());
    let listing = String::from_utf8_lossy(&output.stdout);
    for line in listing.lines() {
        let word = line.split_whitespace().next().unwrap_or_default();
        if !line.starts_with("  ") {
            suite = Some(word).filter(|word| word.ends_with('.'));
        } else if let Some(suite) = suite {
            names.push(format!("{suite}{word}"));
        }
    }
    names.retain(|name| !name.contains("DISABLED_"));
    Ok(names)
}

/// Runs each of `tests` for at most `limit`, starting the program again as often as that takes.
pub fn run(
    command: impl Fn() -> Command,
    tests: &[String],
    limit: Duration,
) -> Result<BTreeMap<String, Outcome>> {
    let mut outcomes = BTreeMap::new();
    loop {
        let left = tests.iter().filter(|name| !outcomes.contains_key(*name));
        let left = Vec::from_iter(left.take(TESTS_PER_PROCESS).map(String::as_str));
        if left.is_empty() {
            return Ok(outcomes);
        }
        let found = run_once(command(), &left, limit)?;
        ensure!(!found.is_empty(), "the program never started {}", left[0]);
        outcomes.extend(found);
    }
}

fn run_once(
    mut command: Command,
    tests: &[&str],
    limit: Duration,
) -> Result<Vec<(String, Outcome)>> {
    let (reader, writer) = std::io::pipe()?;
    let filter = format!("--gtest_filter={}", tests.join(":"));
    command.args([&filter, "--gtest_color=no"]);
    // Otherwise rocBLAS's program names only the tests that fail.
    command.env("GTEST_LISTENER", "PASS_LINE_IN_LOG");
    command.stdin(Stdio::null());
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn().context("cannot start the program")?;
    // The command holds the pipe's other end, and would keep it from ever ending.
    drop(command);
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
        lines
            .map(|line| String::from_utf8_lossy(&line).into_owned())
            .try_for_each(|line| sender.send(line))
    });

    let (mut outcomes, mut running, mut printed) = (Vec::new(), None, String::new());
    let last = loop {
        let line = match lines.recv_timeout(running.as_ref().map_or(START_LIMIT, |_| limit)) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => break Outcome::TooSlow,
            Err(RecvTimeoutError::Disconnected) => break Outcome::Failed(printed),
        };
        let outcome = if let Some(name) = line.strip_prefix("[ RUN      ] ") {
            running = Some(name.to_owned());
            printed.clear();
            continue;
        } else if line.contains("[       OK ]") {
            Outcome::Passed
        } else if line.contains("[  SKIPPED ]") {
            Outcome::Skipped
        } else if line.contains("[  FAILED  ]") {
            Outcome::Failed(std::mem::take(&mut printed))
        } else {
            printed += &line;
            printed.push('\n');
            continue;
        };
        outcomes.extend(running.take().map(|name| (name, outcome)));
    };
    outcomes.extend(running.map(|name| (name, last)));
    child.kill()?;
    child.wait()?;
    Ok(outcomes)
}
