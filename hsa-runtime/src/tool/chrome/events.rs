//! The events of Chrome's format: slices, arrows and the names of tracks.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use hsa::Error;
use serde_json::{Value, json};

use super::file::EventFile;
use crate::tool::{Activity, Call, now};

/// Linux gives out no process or thread id this large, so the made-up ones of devices and streams
/// start here.
const PID_LIMIT: u64 = 1 << 22;

/// Tracks remembered as named. Naming one again is harmless, so past this they are forgotten.
const MAX_NAMED: usize = 4096;

#[derive(Debug)]
pub(super) struct Writer {
    pub(super) file: EventFile,
    named: HashSet<Track>,
}

/// The format's `pid` and `tid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Track(u64, u64);

impl Writer {
    pub(super) fn new(file: EventFile) -> Self {
        let mut writer = Self {
            file,
            named: HashSet::new(),
        };
        let program = std::env::args_os().next().unwrap_or_default();
        let program = Path::new(&program).file_name().unwrap_or_default();
        writer.name("process_name", writer.thread(0), &program.to_string_lossy());
        writer
    }

    pub(super) fn thread(&self, thread: u32) -> Track {
        Track(self.file.owner().into(), thread.into())
    }

    pub(super) fn stream(&mut self, device: usize, stream: Option<u64>) -> Track {
        let pid = PID_LIMIT * (device as u64 + 1) + u64::from(self.file.owner());
        let track = Track(pid, PID_LIMIT + stream.map_or(0, |id| id + 1));
        if self.named.len() == MAX_NAMED {
            self.named.clear();
        }
        if self.named.insert(track) {
            let name = stream.map_or("device".to_owned(), |id| format!("stream {id}"));
            self.name("thread_name", track, &name);
        }
        track
    }

    fn event(&mut self, phase: &str, Track(pid, tid): Track, mut event: Value) {
        event["ph"] = phase.into();
        event["pid"] = pid.into();
        event["tid"] = tid.into();
        self.file.push(&event);
    }

    pub(super) fn name(&mut self, what: &str, track: Track, name: &str) {
        self.event(
            "M",
            track,
            json!({ "name": what, "args": { "name": name } }),
        );
    }

    pub(super) fn instant(&mut self, name: &str, track: Track, args: Value) {
        self.event(
            "i",
            track,
            json!({ "name": name, "ts": micros(now()), "args": args }),
        );
    }

    /// One end of an arrow, which binds to the slice that holds `time`.
    pub(super) fn arrow(&mut self, phase: &str, track: Track, time: Duration, id: u64) {
        let ts = micros(time);
        let event = json!({ "name": "submit", "cat": "flow", "ts": ts, "id": id, "bp": "e" });
        self.event(phase, track, event);
    }

    pub(super) fn slice(
        &mut self,
        category: &str,
        track: Track,
        call: &Call,
        times: std::ops::Range<Duration>,
        error: Option<&Error>,
    ) {
        // An arrow cannot bind to a slice of no length.
        let length = (times.end.saturating_sub(times.start)).max(Duration::from_nanos(1));
        let event = json!({
            "name": call.name(),
            "cat": category,
            "ts": micros(times.start),
            "dur": micros(length),
            "args": details(call, error),
        });
        self.event("X", track, event);
        if error.is_some() {
            // The program may not outlive the failure by as much as the usual delay.
            let _ = self.file.flush();
        }
    }
}

fn details(call: &Call, error: Option<&Error>) -> Value {
    let mut args = match call.activity() {
        Activity::Region(_) => json!({}),
        Activity::DataOp(op) => {
            let mut args = json!({ "bytes": op.bytes });
            for (key, place) in [("source", op.source), ("destination", op.destination)] {
                if place.address != 0 {
                    args[key] = place.to_string().into();
                }
            }
            args
        }
        Activity::Submit(submit) => json!({
            "groups": submit.groups,
            "requested groups": call.requested_groups(),
            "group size": submit.group_size,
        }),
    };
    args["id"] = call.id.into();
    args["location"] = call.location().to_string().into();
    if let Some(region) = call.region() {
        args["region"] = region.name().into();
    }
    if let Some(error) = error {
        args["error"] = error.to_string().into();
    }
    args
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
