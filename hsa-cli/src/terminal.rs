//! Output that survives a closed pipe, and progress on a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Standard output. What is written after its reader has left, as `head` does, is dropped, so the
/// exit status still tells how the command went.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

fn unless_closed<T>(outcome: io::Result<T>, pretended: T) -> io::Result<T> {
    outcome.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(pretended),
        kind => Err(io::Error::new(
            kind,
            format!("cannot write to stdout: {error}"),
        )),
    })
}

/// Writes a line to stderr at once, so that the lines of several ranks do not mix.
pub fn note(line: impl Display) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("hsa: {line}\n").as_bytes());
}

/// An error and its causes, each once: the library's own messages already quote their sources.
pub fn explain(error: &anyhow::Error) -> String {
    let ours = error.chain().position(|it| it.is::<hsa::Error>());
    let causes = error
        .chain()
        .take(ours.map_or(usize::MAX, |index| index + 1));
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    writeln!(Stdout, "{value:#}")
}

/// A spinner that is drawn only if stderr is a terminal, and is cleared when dropped.
pub fn progress(activity: impl Display) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("a valid template");
    let bar = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(printable(&activity.to_string()))
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(150));
    }
    bar
}

/// Text from a file, with the characters that would steer a terminal escaped.
pub fn printable(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            c.escape_default().to_string()
        } else {
            c.into()
        }
    };
    text.chars().map(escape).collect()
}
