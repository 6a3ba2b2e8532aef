//! The checks that rest on what the runtime tells of its buffers, with the allocator's cache on.

use std::sync::mpsc;

use hsa_runtime::{Arguments, DevicePtr, Error, Grid, Groups, In, InOut, Result};
use hsa_tests::hold_work;

use super::rig::{EMBEDDED, ITEMS, Rig, assert_found, line, with};

/// Large enough for a copy engine.
const LARGE: usize = 1 << 18;

fn one_group() -> Grid {
    Grid::new(Groups::new(1), ITEMS)
}

/// Runs a kernel on bare addresses.
fn run_at(rig: &Rig, name: &str, x: DevicePtr, out: DevicePtr, n: i32) -> Result<()> {
    let kernel = rig.module.kernel::<(DevicePtr, DevicePtr, i32)>(name)?;
    // SAFETY: the GPU is simulated, and stops at the kernel's mistake.
    unsafe { rig.stream.launch(&kernel, one_group(), (x, out, n)) }?;
    rig.stream.synchronize()
}

#[track_caller]
fn assert_reports(error: &Error, verb: &str, file: &str, line: Option<u32>) {
    let line = line.map_or(String::new(), |line| format!("{line}:"));
    let sentence = format!("was {verb} at tests/suite/sanitizer/{file}:{line}");
    assert!(error.report().unwrap().contains(&sentence), "{error:?}");
}

#[test]
fn one_element_too_many_is_found_with_the_lines_of_rust() {
    with(&EMBEDDED, |Rig { module, stream }| {
        let kernel = module.kernel::<(In<f32>, InOut<f32>, i32)>("one_too_many");
        let (kernel, x) = (kernel.unwrap(), stream.zeros(1).unwrap());
        let (mut out, allocated) = (stream.zeros(100).unwrap(), line!());
        let args = (&x, &mut out, 100);
        // SAFETY: the GPU is simulated, and stops at the kernel's mistake.
        let (outcome, launched) = unsafe { (stream.launch(&kernel, one_group(), args), line!()) };
        outcome.unwrap();

        let words = [
            "work-item 100 of workgroup 0 writes 4 bytes at byte 400 of the 400-byte argument 1",
            &line("one_too_many"),
        ];
        let error = assert_found(stream.synchronize(), "bounds", &words);
        assert_reports(&error, "allocated", "buffers.rs", Some(allocated));
        assert_reports(&error, "launched", "buffers.rs", Some(launched));
    });
}

#[test]
fn a_buffer_ends_at_its_last_byte() {
    with(&EMBEDDED, |rig| {
        let x = rig.stream.zeros::<f32>(1).unwrap();
        let out = rig.stream.zeros::<u8>(399).unwrap();
        run_at(rig, "one_too_many", x.as_ptr(), out.as_ptr(), 98).unwrap();
        let outcome = run_at(rig, "one_too_many", x.as_ptr(), out.as_ptr(), 99);
        assert_found(outcome, "bounds", &["byte 396 of the 399-byte buffer"]);
    });
}

#[test]
fn a_stray_atomic_and_its_kernel_are_named_as_in_the_source() {
    // In the buffer's padding, just before its mapping, and far from any.
    for (index, check) in [(100, "bounds"), (-1, "bounds"), (i32::MIN, "mapping")] {
        with(&EMBEDDED, |rig| {
            let mut out = rig.stream.zeros(100).unwrap();
            let x = rig.stream.zeros(1).unwrap();
            let outcome = rig.run_on("count_at<float>", 1, &x, &mut out, index);
            let words = [
                "kernel void count_at<float>(float const*, float*, int) (packet",
                "atomically changes 4 bytes",
            ];
            assert_found(outcome, check, &words);
        });
    }
}

#[test]
fn host_buffers_have_their_bounds_too() {
    with(&EMBEDDED, |rig| {
        let x = rig.stream.zeros(1).unwrap();
        let mut out = rig.stream.device().pinned(100).unwrap();
        let outcome = rig.run_on("one_too_many", 1, &x, &mut out, 100);
        assert_found(outcome, "bounds", &["byte 400 of the 400-byte argument 1"]);
    });
}

#[test]
fn a_vector_that_is_pinned_in_place_has_slices_too() {
    with(&EMBEDDED, |rig| {
        let x = rig.stream.zeros(1).unwrap();
        let mut out = rig.stream.device().pin(vec![0.0; 100]).unwrap();
        let outcome = rig.run_on("one_too_many", 1, &x, out.slice_mut(..10).unwrap(), 10);
        assert_found(outcome, "argument", &["byte 40 of the 40-byte argument 1"]);
    });
}

#[test]
fn a_dropped_buffer_is_not_to_be_used_whether_or_not_it_was_recycled() {
    for is_recycled in [false, true] {
        with(&EMBEDDED, |rig| {
            let x = rig.stream.zeros::<f32>(1).unwrap();
            let (out, allocated) = (rig.stream.zeros::<f32>(100).unwrap(), line!());
            let stale = out.as_ptr();
            drop(out);
            rig.stream.synchronize().unwrap();
            let _heir = is_recycled.then(|| rig.stream.zeros::<f32>(200).unwrap());
            let outcome = run_at(rig, "one_too_many", x.as_ptr(), stale, 9);
            let check = if is_recycled { "argument" } else { "bounds" };
            let words = ["a use of a dropped buffer", "of the 400-byte buffer"];
            let error = assert_found(outcome, check, &words);
            assert_reports(&error, "allocated", "buffers.rs", Some(allocated));
        });
    }
}

#[test]
fn a_slice_has_bounds_of_its_own_at_both_ends() {
    with(&EMBEDDED, |rig| {
        let (x, mut out) = (rig.stream.zeros(1).unwrap(), rig.stream.zeros(500).unwrap());
        let outcome = rig.run_on("one_too_many", 1, &x, out.slice_mut(50..60).unwrap(), 10);
        assert_found(outcome, "argument", &["byte 40 of the 40-byte argument 1"]);
    });
    with(&EMBEDDED, |rig| {
        let x = rig.stream.zeros(500).unwrap();
        let mut out = rig.stream.zeros(ITEMS).unwrap();
        let x = x.slice(100..400).unwrap();
        let outcome = rig.run_on("reads_left_neighbour", 1, x, &mut out, 0);
        let words = [
            "byte -4 of the 1200-byte argument 0",
            &line("reads_left_neighbour"),
        ];
        assert_found(outcome, "argument", &words);
    });
}

#[test]
fn another_argument_or_a_handed_out_address_covers_an_access() {
    with(&EMBEDDED, |rig| {
        let mut both = rig.stream.zeros::<f32>(2 * ITEMS).unwrap();
        let mut out = rig.stream.zeros::<f32>(ITEMS).unwrap();
        let (first, rest) = both.split_at_mut(1).unwrap();
        let mut arguments = Arguments::new();
        arguments
            .buffer(&rest)
            .buffer_mut(&mut out)
            .value(0)
            .reads(&first);
        let kernel = rig.module.kernel("reads_left_neighbour").unwrap();
        // SAFETY: the element before `rest` is `first`.
        unsafe { rig.stream.launch(&kernel, one_group(), &arguments) }.unwrap();
        rig.stream.synchronize().unwrap();
        drop(arguments);

        both.as_ptr();
        let x = both.slice(1..2).unwrap();
        rig.run_on("reads_left_neighbour", 1, &x, &mut out, 0)
            .unwrap();
        rig.run_on("writes_its_input", 1, &x, &mut out, 0).unwrap();
    });
}

#[test]
fn an_input_is_not_to_be_written() {
    let words = ["a write to a read-only argument", "1024-byte argument 0"];
    with(&EMBEDDED, |rig| {
        let (x, mut out) = (
            rig.stream.zeros(ITEMS).unwrap(),
            rig.stream.zeros(1).unwrap(),
        );
        let outcome = rig.run_on("writes_its_input", 1, &x, &mut out, 0);
        assert_found(outcome, "argument", &words);
    });
    with(&EMBEDDED, |Rig { module, stream }| {
        let kernel = module.kernel("writes_its_input").unwrap();
        let (x, mut out) = (
            stream.zeros::<f32>(ITEMS).unwrap(),
            stream.zeros::<f32>(1).unwrap(),
        );
        let mut arguments = Arguments::new();
        arguments.buffer(&x).buffer_mut(&mut out).value(0);
        // SAFETY: the GPU is simulated, and stops at the kernel's mistake.
        unsafe { stream.launch(&kernel, one_group(), &arguments) }.unwrap();
        assert_found(stream.synchronize(), "argument", &words);
    });
}

#[test]
fn a_graph_is_held_to_its_slices() {
    with(&EMBEDDED, |Rig { module, stream }| {
        let kernel = module.kernel::<(In<f32>, InOut<f32>, i32)>("one_too_many");
        let (x, mut out) = (stream.zeros(1).unwrap(), stream.zeros(500).unwrap());
        let (kernel, mut graph) = (kernel.unwrap(), stream.device().graph());
        for (end, n) in [(100, 99), (10, 10)] {
            let args = (&x, out.slice_mut(..end).unwrap(), n);
            // SAFETY: the GPU is simulated, and stops at the kernel's mistake.
            unsafe { graph.launch(&kernel, one_group(), args) }.unwrap();
        }
        stream.replay(&graph).unwrap();
        let words = ["byte 40 of the 40-byte argument 1"];
        let error = assert_found(stream.synchronize(), "argument", &words);
        assert_reports(&error, "launched", "buffers.rs", None);
    });
}

#[test]
fn a_result_must_not_depend_on_a_buffer_that_was_never_written() {
    for kernel in ["adds_to_output", "counts_into_output"] {
        for is_recycled in [false, true] {
            with(&EMBEDDED, |rig| {
                let x = rig.stream.upload(&[1.0; ITEMS]).unwrap();
                if is_recycled {
                    drop(rig.stream.zeros::<f32>(ITEMS).unwrap());
                }
                let (mut out, allocated) = (rig.stream.alloc(ITEMS).unwrap(), line!());
                let outcome = rig.run_on(kernel, 1, &x, &mut out, 0);
                let words = [
                    "never-written byte 0 of the 1024-byte argument 1",
                    &line(kernel),
                ];
                let error = assert_found(outcome, "unwritten", &words);
                assert_reports(&error, "allocated", "buffers.rs", Some(allocated));
            });
        }
    }
}

#[test]
fn adding_zero_and_multiplying_by_zero_are_uses_too() {
    for (kernel, x) in [("adds_to_output", 0.0), ("scales_its_output", 1.0)] {
        with(&EMBEDDED, |rig| {
            let x = rig.stream.upload(&[x; ITEMS]).unwrap();
            let mut out = rig.stream.alloc(ITEMS).unwrap();
            assert_found(
                rig.run_on(kernel, 1, &x, &mut out, 0),
                "unwritten",
                &[&line(kernel)],
            );
        });
    }
}

#[test]
fn a_copy_takes_its_gaps_along_whoever_makes_it() {
    // One is copied by a kernel. The other is large enough for an engine, and goes to another GPU.
    for (len, source_gpu) in [(ITEMS, 0), (LARGE, 1)] {
        with(&EMBEDDED, |rig| {
            let there = hsa_runtime::Device::open(source_gpu)
                .unwrap()
                .stream()
                .unwrap();
            let mut partly = there.alloc(len).unwrap();
            there.fill(partly.slice_mut(..200).unwrap(), 1.0).unwrap();
            there.fill(partly.slice_mut(201..).unwrap(), 1.0).unwrap();
            let (mut x, mut out) = (
                rig.stream.zeros(len).unwrap(),
                rig.stream.zeros(ITEMS).unwrap(),
            );
            rig.stream.copy(&partly, &mut x).unwrap();
            assert_eq!(rig.stream.download(&x).unwrap()[199], 1.0);
            let outcome = rig.run_on("adds_to_output", 1, &x, &mut out, 0);
            assert_found(
                outcome,
                "unwritten",
                &["work-item 200 ", "never-written byte 800 "],
            );
        });
    }
}

/// Each round's buffers take the memory of the round before, whose work has yet to run.
fn recycle_under_waiting_work(Rig { module, stream }: &Rig, release: impl FnOnce()) {
    let kernel = module.kernel::<(In<f32>, InOut<f32>, i32)>("adds_to_output");
    let (kernel, mut sums) = (kernel.unwrap(), stream.zeros(ITEMS).unwrap());
    for len in [LARGE + 9, LARGE + 5, LARGE + 1, ITEMS + 9, ITEMS + 5, ITEMS] {
        let x = stream.upload(&vec![1.0; len]).unwrap();
        let tail = x.slice(len - ITEMS..).unwrap();
        // SAFETY: both hold an element for each work-item.
        unsafe { stream.launch(&kernel, one_group(), (tail, &mut sums, 0)) }.unwrap();
    }
    release();
    assert_eq!(stream.download(&sums).unwrap(), [6.0; ITEMS]);
}

#[test]
fn work_is_checked_against_the_buffers_of_its_own_time() {
    with(&EMBEDDED, |rig| {
        let hold = hold_work();
        recycle_under_waiting_work(rig, || drop(hold));

        // Behind a callback, work stays on the host.
        let (sender, receiver) = mpsc::channel::<()>();
        rig.stream.callback(move || _ = receiver.recv()).unwrap();
        recycle_under_waiting_work(rig, || drop(sender));
    });
}

#[test]
fn a_mistake_is_found_although_its_buffer_has_been_recycled_since() {
    with(&EMBEDDED, |Rig { module, stream }| {
        let kernel = module.kernel::<(In<f32>, InOut<f32>, i32)>("one_too_many");
        let (kernel, x) = (kernel.unwrap(), stream.zeros(1).unwrap());
        let (sender, receiver) = mpsc::channel::<()>();
        stream.callback(move || _ = receiver.recv()).unwrap();
        let mut out = stream.alloc(100).unwrap();
        // SAFETY: the GPU is simulated, and stops at the kernel's mistake.
        unsafe { stream.launch(&kernel, one_group(), (&x, &mut out, 100)) }.unwrap();
        drop(out);
        let _larger = stream.zeros::<f32>(200).unwrap();
        drop(sender);
        assert_found(stream.synchronize(), "bounds", &["400-byte argument 1"]);
    });
}

#[test]
fn an_atomic_on_the_last_byte_of_a_buffer_is_no_overrun() {
    with(&EMBEDDED, |_| {
        let Rig { module, stream } = Rig::new("sanitizer/sound.hsaco");
        let kernel = module.kernel::<(InOut<u8>,)>("counts_in_bytes").unwrap();
        let mut counts = stream.zeros(5).unwrap();
        // SAFETY: it counts in five bytes.
        unsafe { stream.launch(&kernel, one_group(), (&mut counts,)) }.unwrap();
        assert_eq!(stream.download(&counts).unwrap(), [52, 51, 51, 51, 51]);
    });
}

#[test]
fn each_check_can_be_turned_off() {
    for (check, kernel, len) in [
        ("bounds", "one_too_many", 100),
        ("argument", "writes_its_input", ITEMS),
        ("unwritten", "adds_to_output", ITEMS),
    ] {
        with(
            &[EMBEDDED[0], EMBEDDED[1], ("HSA_RS_SIM_ALLOW", check)],
            |rig| {
                let (x, mut out) = (
                    rig.stream.zeros(ITEMS).unwrap(),
                    rig.stream.alloc(len).unwrap(),
                );
                rig.run_on(kernel, 1, &x, &mut out, 100).unwrap();
            },
        );
    }
}
