//! Puts a finding into words.

mod source;

use std::fmt::{Display, Write};

use hsa_sim_isa::Launch;

use crate::finding::{Finding, Side};
use source::Frame;
pub use source::{CodeObject, demangle};

/// A finding in words.
#[derive(Clone, Debug)]
pub struct Report {
    /// One line that leads with the finding.
    pub summary: String,
    /// Each side with all its calls, and advice, on several lines.
    pub details: String,
}

impl Finding {
    /// `kernel` names the dispatch, and `code` is the code object that holds it, if that is known.
    /// For a fault that no check found, `action` says what the work-item did.
    pub fn report(
        &self,
        launch: &Launch,
        kernel: impl Display,
        action: &str,
        code: Option<&CodeObject>,
    ) -> Report {
        let mut summary = match self.title.as_str() {
            "" => format!("{kernel}:"),
            title => format!("{title} in {kernel}:"),
        };
        let mut details = Vec::new();
        let mut has_lines = false;
        for (index, side) in self.sides.iter().enumerate() {
            let calls = std::iter::once(side.actor.pc).chain(side.callers.iter().rev().copied());
            let frames = source::frames(code, calls);
            has_lines |= frames.iter().any(|frame| frame.source.is_some());
            let action = if self.mistake.is_some() {
                &side.action
            } else {
                action
            };
            let sentence = format!("{} {action}", name(launch, side));
            let joint = if index == 0 { "" } else { ", and" };
            let _ = write!(
                summary,
                "{joint} {sentence} ({})",
                own_frame(&frames).short()
            );
            details.push(sentence);
            details.extend(frames.iter().map(|frame| format!("    {frame}")));
        }
        details.extend(self.notes.iter().cloned());
        if !has_lines {
            summary.push_str("; compile it with -g to see lines of source");
        }
        Report {
            summary: printable(&summary),
            details: Vec::from_iter(details.iter().map(|line| printable(line))).join("\n"),
        }
    }
}

/// Names of files and functions come from the code object, and must not end a line or steer a
/// terminal.
fn printable(line: &str) -> String {
    let mut text = String::new();
    for char in line.chars() {
        if char.is_control() {
            text.extend(char.escape_default());
        } else {
            text.push(char);
        }
    }
    text
}

fn name(launch: &Launch, side: &Side) -> String {
    let group = launch.group_id(side.actor.group);
    let [width, height, _] = launch.group_size(group).map(|side| side.max(1));
    let item = u32::from(side.actor.item);
    let item = [item % width, item / width % height, item / width / height];
    // An id has as many numbers as the grid has dimensions in use.
    let dimensions = launch
        .dispatch()
        .grid
        .iter()
        .rposition(|&side| side > 1)
        .unwrap_or(0)
        + 1;
    let id = |id: [u32; 3]| match dimensions {
        1 => id[0].to_string(),
        _ => format!("{:?}", &id[..dimensions]),
    };
    format!("work-item {} of workgroup {}", id(item), id(group))
}

/// The innermost frame in the kernel's own file. Those inside it, such as that of `atomicAdd` or
/// `assert`, are in headers, and say little.
fn own_frame(frames: &[Frame]) -> &Frame {
    let file = |frame: &'_ Frame| frame.source.as_ref().map(|source| source.file.clone());
    let kernel_file = frames.last().and_then(file);
    let own = frames
        .iter()
        .find(|frame| kernel_file.is_some() && file(frame) == kernel_file);
    own.unwrap_or(&frames[0])
}
