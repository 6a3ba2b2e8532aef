//! The trace in Chrome's format.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hsa_runtime::Device;
use hsa_runtime::ErrorKind::{InUse, Io, MemoryFault};
use hsa_runtime::tool::{self, ChromeTrace};
use hsa_tests::{Outcome, Rerun, assert_error, isolated, wait_until};
use serde_json::Value;

use super::{ODD_NAME, launch_fault, launch_odd_name, round_trip};
use crate::runtime::rig::Rig;

struct Trace(Vec<Value>);

impl Trace {
    fn read(path: &Path) -> Self {
        let mut json: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        Self(serde_json::from_value(json["traceEvents"].take()).unwrap())
    }

    /// Runs `program` in a process with `HSA_RS_TRACE` set, where this returns `None`.
    fn of(program: impl FnOnce()) -> Option<(Self, Outcome)> {
        if Rerun::role().is_some() {
            program();
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace.json");
        // What an earlier run left is replaced.
        std::fs::write(&path, [b'x'; 100_000]).unwrap();
        let outcome = Rerun::this_test().run("traced", &[("HSA_RS_TRACE", path.to_str().unwrap())]);
        Some((Self::read(&path), outcome))
    }

    fn slices(&self, category: &str, name: &str) -> Vec<&Value> {
        let is_wanted = |e: &&Value| e["ph"] == "X" && e["cat"] == category && e["name"] == name;
        self.0.iter().filter(is_wanted).collect()
    }

    /// The names of the process and the thread that stand for a slice's device and stream.
    fn track(&self, slice: &Value) -> [&str; 2] {
        [("process_name", "pid"), ("thread_name", "tid")].map(|(what, key)| {
            let names = |e: &&Value| e["pid"] == slice["pid"] && e[key] == slice[key];
            let event = self.0.iter().filter(names).find(|e| e["name"] == what);
            event.unwrap()["args"]["name"].as_str().unwrap()
        })
    }

    /// Whether that end of the slice's own arrow lies in it, which is how a viewer binds them.
    fn has_arrow(&self, phase: &str, slice: &Value) -> bool {
        self.0.iter().any(|arrow| {
            (arrow["ph"] == phase && arrow["id"] == slice["args"]["id"])
                && (arrow["pid"] == slice["pid"] && arrow["tid"] == slice["tid"])
                && span(slice).contains(&arrow["ts"].as_f64().unwrap())
        })
    }
}

fn span(slice: &Value) -> std::ops::Range<f64> {
    let start = slice["ts"].as_f64().unwrap();
    start..start + slice["dur"].as_f64().unwrap()
}

#[test]
fn each_stream_has_a_track_and_each_execution_an_arrow_from_its_submission() {
    let Some((trace, outcome)) = Trace::of(|| {
        let _main = tool::region("before any device");
        let rigs = [Rig::new(0), Rig::new(4)];
        let streams = [0, 0, 1].map(|index| (&rigs[index], rigs[index].stream()));
        for (rig, stream) in &streams {
            let mut x = stream.upload(&[1; 64]).unwrap();
            rig.step(stream, &mut x, 1).unwrap();
        }
    }) else {
        return;
    };
    assert!(outcome.succeeded(), "{outcome}");
    let main = span(trace.slices("host", "before any device")[0]);
    for name in ["copy to device", "step"] {
        let (submitted, run) = (trace.slices("host", name), trace.slices("device", name));
        assert_eq!((submitted.len(), run.len()), (3, 3));
        assert!(
            submitted
                .iter()
                .all(|slice| main.contains(&span(slice).start))
        );
        assert!(submitted.iter().all(|slice| trace.has_arrow("s", slice)));
        assert!(run.iter().all(|slice| trace.has_arrow("f", slice)));
        let tracks = BTreeSet::from_iter(run.iter().map(|slice| trace.track(slice)));
        let [first, fifth] = [0, 4].map(|index| format!("GPU {index} ({})", hsa_tests::chip()));
        let expected = [
            [&*first, "stream 0"],
            [&*first, "stream 1"],
            [&*fifth, "stream 2"],
        ];
        assert_eq!(tracks, expected.into());
    }
    assert_eq!(
        trace.slices("device", "copy to device")[0]["args"]["bytes"],
        256
    );
}

#[test]
fn the_file_names_a_fault_even_if_the_process_is_then_killed() {
    let Some((trace, outcome)) = Trace::of(|| {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.zeros(1).unwrap();
        rig.step(&stream, &mut x, 1).unwrap();
        launch_fault(&rig, &stream);
        assert_error(stream.synchronize(), MemoryFault, &[]);
        // SAFETY: raise has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    }) else {
        return;
    };
    assert_eq!(outcome.status.unwrap().code(), None, "{outcome}");
    assert_eq!(trace.slices("device", "step")[0]["args"].get("error"), None);
    let error = &trace.slices("device", "store_at")[0]["args"]["error"];
    assert!(error.as_str().unwrap().contains("0x7000"), "{error}");
}

#[test]
fn finished_work_is_in_the_file_when_the_process_is_killed() {
    let Some((trace, outcome)) = Trace::of(|| {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.upload(&[1]).unwrap();
        for _ in 0..50 {
            rig.step(&stream, &mut x, 1).unwrap();
        }
        stream.synchronize().unwrap();
        // A loaded machine may need more than the second that is promised.
        let path = std::env::var("HSA_RS_TRACE").unwrap();
        wait_until(|| {
            let text = std::fs::read_to_string(&path).unwrap();
            text.matches(r#""ph":"f""#).count() == 51 && text.ends_with("]}\n")
        });
        // SAFETY: raise has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    }) else {
        return;
    };
    assert_eq!(outcome.status.unwrap().code(), None, "{outcome}");
    assert_eq!(trace.slices("device", "step").len(), 50);
}

#[test]
fn odd_names_stay_text() {
    const REGION: &str = "\"}]},\0\u{1b}[2J\u{2028}</script>%p\\";
    let Some((trace, outcome)) = Trace::of(|| {
        let _region = tool::region(REGION);
        launch_odd_name(&Rig::new(0));
    }) else {
        return;
    };
    assert!(outcome.succeeded(), "{outcome}");
    assert_eq!(trace.slices("host", REGION).len(), 1);
    assert_eq!(
        trace.slices("device", ODD_NAME)[0]["args"]["region"],
        REGION
    );
}

#[test]
fn a_second_start_goes_on_in_the_same_file() {
    let Some((trace, outcome)) = Trace::of(|| {
        round_trip(&Rig::new(0));
        hsa_runtime::shutdown().unwrap();
        round_trip(&Rig::new(0));
    }) else {
        return;
    };
    assert!(outcome.succeeded(), "{outcome}");
    assert_eq!(trace.slices("device", "step").len(), 2);
}

#[test]
fn a_long_run_that_never_waits_takes_no_more_memory() {
    const LAUNCHES: usize = 2500;
    let resident = || {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
    };
    let Some((trace, outcome)) = Trace::of(|| {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.zeros(1).unwrap();
        // Each launch in flight keeps its region, and writes the name three times.
        let [before, after] = [(); 2].map(|()| {
            for _ in 0..LAUNCHES {
                let _region = tool::region("long".repeat(500));
                rig.step(&stream, &mut x, 1).unwrap();
            }
            resident()
        });
        let written = LAUNCHES * 3 * 2000;
        assert!(
            after < before + written / 4,
            "from {before} to {after} bytes"
        );
    }) else {
        return;
    };
    assert!(outcome.succeeded(), "{outcome}");
    assert_eq!(trace.slices("device", "step").len(), 2 * LAUNCHES);
}

#[test]
fn placeholders_give_each_rank_and_process_its_own_file() {
    if Rerun::role().is_some() {
        round_trip(&Rig::new(0));
        return println!("pid {}", std::process::id());
    }
    let folder = tempfile::tempdir().unwrap();
    let pattern = format!(" {}/é %r-%p.100%%.json\r", folder.path().display());
    for (rank, launcher) in [
        (0, vec![]),
        (12, vec![("SLURM_PROCID", "12")]),
        (3, vec![("SLURM_PROCID", "0"), ("PMI_RANK", "3")]),
        (5, vec![("OMPI_COMM_WORLD_RANK", "5")]),
    ] {
        let env = [launcher, vec![("HSA_RS_TRACE", &*pattern)]].concat();
        let outcome = Rerun::this_test().run("rank", &env);
        let pid = outcome
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("pid "));
        let name = format!("é {rank}-{}.100%.json", pid.unwrap());
        let trace = Trace::read(&folder.path().join(name));
        assert_eq!(trace.slices("device", "step").len(), 1);
    }
}

#[test]
fn a_file_that_cannot_be_written_is_named_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let taken = folder.path().join("shared.json");
    let other_rank = ChromeTrace::create(&taken).unwrap();
    other_rank.flush().unwrap();
    for (path, kind, word) in [
        (&*folder.path().join("absent/trace.json"), Io, "absent"),
        (folder.path(), Io, "directory"),
        (&taken, InUse, "%r"),
    ] {
        isolated(&[("HSA_RS_TRACE", path.to_str().unwrap())], || {
            let _region = tool::region("cannot report it");
            assert_error(Device::open(0), kind, &["HSA_RS_TRACE", word]);
        });
    }
    assert_eq!(Trace::read(&taken).0.len(), 1, "the other trace is intact");
}

/// Writes more events than this process may put in a file.
fn overfill_the_trace() {
    let limit = libc::rlimit {
        rlim_cur: 200_000,
        rlim_max: 200_000,
    };
    // SAFETY: both only change how this process's writes fail.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
    }
    (0..3000).for_each(|_| drop(tool::region("step")));
}

#[test]
fn a_file_that_cannot_grow_stays_valid_and_the_user_is_told_once() {
    if let Some(role) = Rerun::role() {
        let Ok(path) = std::env::var("TRACE_FROM_CODE") else {
            return overfill_the_trace();
        };
        let trace = Arc::new(ChromeTrace::create(path).unwrap());
        tool::subscribe(trace.clone()).keep();
        overfill_the_trace();
        if role == "asks" {
            assert_error(trace.flush(), Io, &["trace"]);
        }
        return;
    }
    for (variable, role, notices) in [
        ("HSA_RS_TRACE", "cannot ask", 1),
        ("TRACE_FROM_CODE", "never asks", 1),
        ("TRACE_FROM_CODE", "asks", 0),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        let outcome = Rerun::this_test().run(role, &[(variable, path)]);
        assert!(outcome.succeeded(), "{role}: {outcome}");
        let is_notice = |line: &&str| line.contains("trace is incomplete") && line.contains(path);
        let told = outcome.stderr.lines().filter(is_notice).count();
        assert_eq!(told, notices, "{role}: {outcome}");
        let kept = Trace::read(file.path()).slices("host", "step").len();
        assert!((1..3000).contains(&kept), "{role}: {kept}");
    }
}
