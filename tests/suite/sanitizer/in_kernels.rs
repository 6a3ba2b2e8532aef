//! The checks that need nothing from the host, and so work on every back end.

use hsa_runtime::ErrorKind;
use hsa_tests::{assert_error, isolated};

use super::rig::{EMBEDDED, Rig, assert_found, line, with};

/// A kernel, its groups and its `n`, the check that stops it, and the lines that must be named.
type Case = (
    &'static str,
    usize,
    i32,
    &'static str,
    &'static [&'static str],
);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("tree_without_barriers", 1, 0, "data-race", &["tree_without_barriers"]),
    ("tile_reused_too_soon", 1, 0, "data-race", &["tile_write", "tile_read"]),
    ("broadcast_unawaited", 1, 0, "data-race", &["broadcast_write", "broadcast_read"]),
    ("bytes_unawaited", 1, 0, "data-race", &["bytes_write", "bytes_read"]),
    ("counter_cleared_unawaited", 1, 0, "data-race", &["counter_clear", "counter_add"]),
    ("sum_without_atomics", 1, 0, "data-race", &["sum_without_atomics"]),
    ("last_writer_wins", 2, 0, "data-race", &["last_writer_wins"]),
    ("smooths_in_place", 4, 0, "data-race", &["smooths_in_place"]),
    ("scatter_collides", 4, 1023, "data-race", &["scatter_collides"]),
    ("flag_without_fence", 2, 5, "data-race", &["unfenced_write", "unfenced_read"]),
    ("fence_for_a_barrier", 1, 0, "data-race", &["fenced_write", "fenced_read"]),
    ("all_store_one_quad", 1, 0, "data-race", &["all_store_one_quad"]),
    ("argmax_in_two_steps", 4, 0, "data-race", &["argmax_in_two_steps"]),
    ("quads_collide", 4, 0, "data-race", &["quads_collide"]),
    ("largest_without_barriers", 1, 0, "data-race", &["largest_without_barriers"]),
    ("count_reset_in_the_kernel", 4, 0, "data-race", &["count_reset", "count_add"]),
    ("sum_reset_in_the_kernel", 4, 0, "data-race", &["sum_reset"]),
    ("scale_replaced_too_soon", 1, 3, "data-race", &["scale_read", "scale_write"]),
    ("pivot_replaced_too_soon", 1, 3, "data-race", &["pivot_read", "pivot_write"]),
    ("carry_replaced_too_soon", 1, 2, "data-race", &["carry_write"]),
    ("step_replaced_too_soon", 1, 20_000, "data-race", &["step_write"]),
    ("winner_replaced_too_soon", 1, 3, "data-race", &["winner_read", "winner_write"]),
    ("long_key_replaced_too_soon", 1, 2, "data-race", &["key_read", "key_write"]),
    ("bonus_replaced_too_soon", 1, 2, "data-race", &["bonus_write"]),
    ("broadcast_after_long_work", 1, 2000, "data-race", &["late_write", "late_read"]),
    ("heats_without_barriers", 1, 4, "data-race", &["heat_write"]),
    ("divisor_set_by_one_group", 2, 3, "data-race", &["divisor_write", "divisor_read"]),
    ("flag_cleared_unawaited", 1, 1, "data-race", &["changed_clear", "changed_set"]),
    ("flag_cleared_by_a_lane", 1, 1, "data-race", &[]),
    ("flag_cleared_by_one_group", 4, 1, "data-race", &["global_clear", "global_set"]),
    ("ticket_without_fence", 4, 0, "data-race", &["ticket_write", "ticket_read"]),
    ("bins_never_cleared", 1, 0, "unwritten", &["bins_never_cleared"]),
    ("tail_never_cleared", 1, 255, "unwritten", &["tail_never_cleared"]),
    ("half_tile_copied_whole", 1, 128, "unwritten", &["half_tile_copied_whole"]),
    ("index_never_set", 1, 255, "unwritten", &["index_never_set"]),
    ("past_the_tile", 1, 1, "lds", &["past_the_tile"]),
    ("past_the_tile", 1, -1, "lds", &["past_the_tile"]),
    ("barrier_in_each_branch", 1, 64, "barrier", &["barrier_first", "barrier_second"]),
    ("load_not_awaited", 1, 0, "waitcnt", &["load_not_awaited"]),
];

#[test]
fn each_mistake_is_found_with_its_lines() {
    for &(kernel, groups, n, check, marks) in CASES {
        with(&[], |rig| {
            let mut words = Vec::from_iter(marks.iter().map(|mark| format!("{})", line(mark))));
            words.push(format!("kernel {kernel} "));
            let words = Vec::from_iter(words.iter().map(String::as_str));
            assert_found(rig.run(kernel, groups, n), check, &words);
        });
    }
}

#[test]
fn each_check_can_be_turned_off() {
    for check in ["data-race", "unwritten", "lds", "barrier", "waitcnt"] {
        // What a race or a stray store leaves unwritten would be found next.
        let allowed = format!("{check},unwritten");
        with(&[("HSA_RS_SIM_ALLOW", &allowed)], |rig| {
            for &(kernel, groups, n, ..) in CASES.iter().filter(|case| case.3 == check) {
                rig.run(kernel, groups, n).unwrap();
            }
        });
    }
}

#[test]
fn a_flat_address_outside_lds_is_named_as_such() {
    for (shift, byte) in [(1, "byte 1024 of"), (-1, "byte -4 of")] {
        with(&[], |rig| {
            let outcome = rig.run("past_the_tile_by_pointer", 1, shift);
            assert_found(outcome, "lds", &[byte, &line("element")]);
        });
    }
}

#[test]
fn an_offset_far_outside_lds_is_a_mistake_only_on_request() {
    const FAR: i32 = 1 << 20;
    with(&[("HSA_RS_SIM_ALLOW", "unwritten")], |rig| {
        rig.run("past_the_tile", 1, FAR).unwrap();
    });
    with(&[("HSA_RS_SIM_PEDANTIC", "lds")], |rig| {
        assert_found(rig.run("past_the_tile", 1, FAR), "lds", &["byte 4194304"]);
    });
}

#[test]
fn stores_beside_an_atomic_load_are_a_race_only_on_request() {
    let place = line("last_writer_polls");
    with(&[], |rig| {
        // gfx942 marks atomic stores, and these are not marked.
        let is_excused = rig.run("last_writer_polls", 2, 1).is_ok();
        assert_eq!(is_excused, hsa_tests::chip() == "gfx90a");
    });
    with(&[("HSA_RS_SIM_PEDANTIC", "data-race")], |rig| {
        assert_found(rig.run("last_writer_polls", 2, 1), "data-race", &[&place]);
    });
    with(&[], |rig| {
        assert_found(rig.run("last_writer_polls", 2, 64), "data-race", &[&place]);
    });
}

#[test]
fn a_trap_does_not_hide_an_earlier_race() {
    with(&EMBEDDED, |rig| {
        let error = rig.run("last_writer_traps", 2, 0).unwrap_err();
        let report = error.report().unwrap();
        let words = ["stored different values", "wrote another value"];
        assert!(words.iter().any(|it| report.contains(it)), "{report}");
    });
}

#[test]
fn a_race_between_stores_is_found_in_a_kernel_that_never_ends() {
    with(&[], |rig| {
        let place = line("last_writer_spins");
        assert_found(rig.run("last_writer_spins", 2, 1), "data-race", &[&place]);
    });
}

#[test]
fn on_an_mi300x_atomic_stores_do_not_race() {
    let gfx942 = [EMBEDDED[0], EMBEDDED[1], ("HSA_RS_SIM_CHIP", "gfx942")];
    isolated(&gfx942, || {
        let rig = Rig::new("sanitizer/bugs_gfx942.hsaco");
        rig.run("last_atomic_store_wins", 2, 0).unwrap();
        assert_found(rig.run("last_writer_wins", 2, 0), "data-race", &[]);
    });
}

#[test]
fn the_same_kernels_pass_with_sizes_that_suit_them() {
    with(&[], |rig| {
        rig.run("last_writer_wins", 1, 0).unwrap();
        rig.run("scatter_collides", 4, 1024).unwrap();
        rig.run("past_the_tile", 1, 0).unwrap();
        for kernel in [
            "tail_never_cleared",
            "half_tile_copied_whole",
            "index_never_set",
            "barrier_in_each_branch",
        ] {
            rig.run(kernel, 1, 256).unwrap();
        }
    });
}

#[test]
fn a_race_is_found_when_the_read_comes_first() {
    with(&[], |rig| {
        let words = ["work-item 255 of workgroup 0 writes 4 bytes", "read byte 0"];
        assert_found(rig.run("broadcast_unawaited", 1, 255), "data-race", &words);
    });
}

#[test]
fn a_race_names_both_work_items() {
    with(&[], |rig| {
        // 37 * 1023 and 0 are the same modulo 1023.
        let words = ["work-item 255 of workgroup 3", "work-item 0 of workgroup 0"];
        assert_found(rig.run("scatter_collides", 4, 1023), "data-race", &words);
    });
}

#[test]
fn on_an_mi300x_a_store_must_leave_its_die() {
    let gfx942 = [EMBEDDED[0], EMBEDDED[1], ("HSA_RS_SIM_CHIP", "gfx942")];
    let run = |rig: &Rig, is_fenced: bool| {
        let (x, mut out) = (rig.stream.zeros(1)?, rig.stream.zeros(3)?);
        rig.run_on("flag_after_a_wait", 2, &x, &mut out, is_fenced.into())
    };
    isolated(&gfx942, || {
        let rig = Rig::new("sanitizer/bugs_gfx942.hsaco");
        run(&rig, true).unwrap();
        let lines = [line("stranded_write"), line("stranded_read")];
        let error = assert_found(run(&rig, false), "data-race", &[&lines[0], &lines[1]]);
        assert!(error.report().unwrap().contains("XCD"), "{error:?}");
    });
    with(&EMBEDDED, |rig| {
        assert_eq!(run(rig, false).is_ok(), hsa_tests::chip() == "gfx90a");
    });
}

#[test]
fn the_error_is_one_line_and_its_report_has_the_inlined_calls() {
    with(&EMBEDDED, |rig| {
        let error = rig.run("counter_cleared_unawaited", 1, 0).unwrap_err();
        let text = error.to_string();
        assert_eq!(text.lines().count(), 1);
        assert!(
            text.contains("): simulator check 'data-race': a race in LDS"),
            "{text}"
        );
        let report = Vec::from_iter(error.report().unwrap().lines());
        let at = |word: &str| report.iter().position(|it| it.contains(word)).unwrap();
        assert_eq!(
            at("in atomicAdd") + 1,
            at(&line("counter_add")),
            "{report:#?}"
        );
        assert!(at(&line("counter_add")) < at(&line("counter_clear")));
    });
}

#[test]
fn without_a_line_table_the_offset_is_given() {
    isolated(&[], || {
        let rig = Rig::new("sanitizer/bugs_no_lines.hsaco");
        let words = ["(past_the_tile+0x", "compile it with -g"];
        assert_found(rig.run("past_the_tile", 1, 1), "lds", &words);
    });
}

#[test]
fn a_trap_has_its_line_and_its_caller() {
    with(&EMBEDDED, |rig| {
        let words = ["work-item 128 of workgroup 0", &line("trap")];
        let error = assert_error(rig.run("traps_in_a_call", 1, 128), ErrorKind::Trap, &words);
        assert!(
            error.report().unwrap().contains(&line("trap_call")),
            "{error:?}"
        );
    });
}
