//! One run of the workload, with one failure, in a process of its own.

use std::sync::Arc;

use hsa::inject::{Injector, Resource, Rule};
use hsa::{ErrorKind, Kept, Result, Runtime};
use hsa_runtime::tool;
use hsa_tests::driver::Driver;
use hsa_tests::{rocr_before, rocr_serves_ipc};

use super::witness::Witness;
use super::workload::{self, Bench, NULL_FROM_MALLOC, Step};

/// The source of failure points that is not an ioctl.
pub const HSA_CALLS: &str = "hsa";

/// Runs the workload with call number `position` of `source` failing, or with no failure, and
/// panics unless all is well. It prints each step that it starts, and after it the numbers of calls.
pub fn run(failure: Option<(&str, u64)>) {
    let injector = Injector::install().unwrap();
    match failure {
        Some((HSA_CALLS, position)) => injector.add(Rule::any_call().after(position)),
        Some((ioctl, position)) => Driver::get().unwrap().fail(ioctl, position, 1),
        None => {}
    }
    let [early, late] = [(); 2].map(|()| Arc::new(Witness::default()));
    let mut run = Run {
        injector,
        errors: 0,
        started_badly: false,
    };
    let mut bench = Bench::default();
    let subscription = tool::subscribe(early.clone());
    run.step("start", || Runtime::get().map(drop));
    run.steps(workload::WITH_AN_EARLY_TOOL, &mut bench);
    drop(subscription);
    run.steps(workload::WITHOUT_A_TOOL, &mut bench);
    run.steps(super::features::STEPS, &mut bench);
    tool::subscribe(late.clone()).keep();
    run.steps(workload::WITH_A_LATE_TOOL, &mut bench);

    // With this handle alive, the runtime releases all that it has, but HSA goes on.
    let runtime = Runtime::get().unwrap();
    run.step("release", || match hsa_runtime::shutdown() {
        Err(error)
            if error.kind() == ErrorKind::InUse && error.to_string().contains("HSA runtime") =>
        {
            Ok(())
        }
        outcome => outcome,
    });
    early.assert_promises_kept();
    late.assert_promises_kept();
    let may_shut_down = audit(injector, &runtime.kept());
    hsa_tests::assert_no_violations();
    drop(runtime);
    if may_shut_down {
        run.step("shutdown", Runtime::shutdown);
        assert_eq!(injector.ledger().violations(), [""; 0]);
    }
    if failure.is_none() {
        assert_everything_was_called(injector);
    }
    report(injector, run.errors, may_shut_down);
}

fn assert_everything_was_called(injector: Injector) {
    let is_absent = |function: &str| match function {
        "hsa_queue_destroy" => rocr_before(6, 0) || !rocr_before(6, 1),
        // On 5.2 and under a profiler ROCr is left running, once the cooperative queue has been opened.
        // So it is under its own IPC server.
        "hsa_shut_down" => {
            rocr_before(6, 0) || std::env::var_os("HSA_TOOLS_LIB").is_some() || rocr_serves_ipc()
        }
        _ if function.contains("vmem") => rocr_before(6, 1),
        _ if function.contains("dmabuf") => rocr_before(6, 0),
        _ => function.contains("engine") && rocr_before(5, 6),
    };
    let missed: Vec<_> = (injector.functions())
        .filter(|function| injector.calls_to(function) == 0 && !is_absent(function))
        .collect();
    assert_eq!(missed, [""; 0], "the workload never calls these");
    let listed = IOCTLS.map(|ioctl| counter(&format!("ioctl.{ioctl}")));
    assert_eq!(
        listed.iter().sum::<u64>(),
        counter("ioctl.any"),
        "an ioctl is not listed"
    );
}

struct Run {
    injector: Injector,
    errors: u32,
    /// An ioctl failed inside `hsa_init`. ROCr may hide that, and go on without a GPU or scratch.
    started_badly: bool,
}

impl Run {
    fn steps(&mut self, steps: &[(&str, Step)], bench: &mut Bench) {
        for (name, step) in steps {
            self.step(name, || {
                step(bench).inspect_err(|_| workload::acknowledge_failures())
            });
        }
    }

    fn step(&mut self, name: &str, mut step: impl FnMut() -> Result<()>) {
        println!("step {name}");
        let outcome = step();
        self.started_badly |= name == "start" && failed_ioctls() > 0;
        if let Err(error) = outcome {
            println!("error {error}");
            self.errors += 1;
            if self.started_badly && self.errors > 1 {
                end_with(NO_START);
            }
            assert_eq!(self.errors, 1, "one failure gave a second error");
            let message = error.to_string();
            assert!(message.starts_with("cannot ") && !message.contains('\n'));
            match step() {
                Err(_) if self.started_badly => end_with(NO_START),
                Err(again) => {
                    let cause = super::known::lasting_error(&again.to_string());
                    let cause = cause.filter(|_| failed_ioctls() > 0);
                    let cause = cause.unwrap_or_else(|| panic!("trying again fails: {again}"));
                    end_with(&format!("error every time: {cause}"));
                }
                Ok(()) => {}
            }
            if error.kind() == hsa::ErrorKind::Timeout && message.contains("did not answer") {
                // That thread keeps the runtime, so there can be no shutdown.
                end_with("error, then success, with a thread left spinning in ROCr");
            }
            self.assert_names_the_cause(&message);
        }
        self.print_totals(name);
    }

    fn assert_names_the_cause(&self, message: &str) {
        let cause = match (&self.injector.failed()[..], failed_ioctls()) {
            ([function], 0) => function,
            ([], 1) => "HSA_STATUS_ERROR",
            failures => panic!("the error has not one cause: {failures:?}"),
        };
        assert!(
            message.contains(cause) || message.contains(NULL_FROM_MALLOC),
            "it does not name {cause}"
        );
    }

    fn print_totals(&self, step: &str) {
        println!("calls {HSA_CALLS} {} {step}", self.injector.calls());
        for ioctl in IOCTLS {
            println!(
                "calls {ioctl} {} {step}",
                counter(&format!("ioctl.{ioctl}"))
            );
        }
    }
}

const NO_START: &str = "error every time: ROCr never recovers from inside hsa_init";

/// Ends a run that cannot go on to its last step.
fn end_with(verdict: &str) -> ! {
    println!("verdict {verdict}");
    std::process::exit(0)
}

/// A counter of the simulated driver, or 0 without it.
fn counter(name: &str) -> u64 {
    Driver::get().map_or(0, |driver| driver.counter(name))
}

fn failed_ioctls() -> u64 {
    counter("injected_failures")
}

/// Checks that nothing was released twice, and that what is still held has a recorded reason.
/// Returns whether HSA can be shut down, which handles that are kept for good prevent.
fn audit(injector: Injector, kept: &[Kept]) -> bool {
    use Resource::*;
    let ledger = injector.ledger();
    assert_eq!(ledger.violations(), [""; 0]);
    let has_reason = |handle: u64| {
        kept.iter()
            .any(|kept| kept.what().ends_with(&format!(" {handle:#x}")))
    };
    let unexplained: Vec<_> = [Memory, Lock, Signal, Queue, Reader, Executable]
        .into_iter()
        .chain([AddressRange, PhysicalMemory, Mapping, ImportedMemory])
        .flat_map(|resource| {
            ledger
                .held(resource)
                .into_iter()
                .map(move |handle| (resource, handle))
        })
        .filter(|&(_, handle)| !has_reason(handle))
        .collect();
    assert_eq!(ledger.held(Runtime).len(), 1);
    if unexplained.is_empty() {
        return true;
    }
    // A value given to `Runtime::keep` hides which handles it has. Those that a single failure
    // can leave behind hold one block, and perhaps its signal.
    let values: Vec<_> = kept
        .iter()
        .filter(|kept| kept.what().starts_with("hsa"))
        .collect();
    assert!(
        values.len() == 1 && matches!(unexplained[..], [(Memory, _)] | [(Memory, _), (Signal, _)]),
        "leaked {unexplained:x?}, kept {kept:#?}"
    );
    println!("kept {unexplained:x?} in {values:?}");
    false
}

fn report(injector: Injector, errors: u32, is_released: bool) {
    let failures = injector.failed().len() as u64 + failed_ioctls();
    let verdict = match (failures, errors) {
        (0, _) => "not reached",
        (_, 0) => "right result",
        _ => "error, then success",
    };
    let kept = if is_released {
        ""
    } else {
        ", with memory kept for a stated reason"
    };
    println!("verdict {verdict}{kept}");
}

/// All but those that wait for and set events, whose number of calls depends on timing.
const IOCTLS: [&str; 29] = [
    "get_version",
    "create_queue",
    "destroy_queue",
    "set_memory_policy",
    "get_clock_counters",
    "update_queue",
    "create_event",
    "destroy_event",
    "reset_event",
    "set_scratch_backing_va",
    "get_tile_config",
    "set_trap_handler",
    "get_apertures",
    "acquire_vm",
    "alloc_memory",
    "free_memory",
    "map_memory",
    "unmap_memory",
    "set_cu_mask",
    "svm",
    "set_xnack_mode",
    "available_memory",
    "runtime_enable",
    "alloc_queue_gws",
    "export_dmabuf",
    "import_dmabuf",
    "get_dmabuf_info",
    "ipc_export",
    "ipc_import",
];
