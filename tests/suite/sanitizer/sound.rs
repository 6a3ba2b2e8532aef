//! Kernels that synchronize by themselves, or read what does not matter, raise no alarm.

use hsa_runtime::{Grid, Groups, In, InOut};
use hsa_tests::isolated;

use super::rig::{ITEMS, Rig};

const GROUPS: usize = 6;

fn run_all(file: &str, except: &[&str]) {
    let Rig { module, stream } = Rig::new(file);
    let x = Vec::from_iter((0..(GROUPS * ITEMS) as i32).map(|i| (i * 7919 + 13) % 1009));
    let on_gpu = stream.upload(&x).unwrap();
    for (name, expected) in [
        ("wave_synchronous_sum", x[..256].iter().sum()),
        ("all_store_the_same", x[7] + 1),
        ("last_group_sums", x.iter().sum()),
        ("counts_under_a_lock", (GROUPS * ITEMS / 64) as i32),
        ("chain_of_flags", x.iter().step_by(ITEMS).sum()),
        ("flags_in_lds", 3 * (x[1] + x[2])),
        ("flag_at_group_scope", x[5]),
        ("largest_by_exchange", *x.iter().max().unwrap()),
        ("copies_padding", x[255]),
        ("ignores_the_tail", x[..100].iter().sum()),
        ("leaves_before_the_barrier", x[9]),
        ("interleaves_bytes", 0),
        ("every_wave_looks_back", x.iter().step_by(ITEMS).sum()),
        ("wide_atomics", 0),
        ("counts_under_a_bit_lock", (GROUPS * ITEMS / 64) as i32),
        ("takes_any_offer", x[4]),
        ("counts_in_shorts", ITEMS as i32 / 3),
        ("leader_keeps_a_total", x[..3].iter().sum()),
        ("leader_adds_a_carry", x[0] + x[256] + x[512] + x[1]),
        ("sums_the_waves_before", x[..256].iter().step_by(64).sum()),
        ("waves_take_turns", x[..256].iter().step_by(64).sum()),
        ("leader_chooses_late", x[256] + x[767]),
        ("leader_adds_and_all_wait", x[0] + 1),
        ("owner_is_replaced", x[255] + 1),
        ("leader_chooses_often", x[9] + 1),
        ("clears_then_all_set", 2),
        ("meets_at_a_counter", x[255]),
        ("spins_with_a_timeout", x[6]),
        ("polls_before_its_timeout", x[6]),
        ("samples_a_flag", x[6]),
        ("mixes_two_atomics", (GROUPS * ITEMS / 2) as i32),
    ] {
        if except.contains(&name) {
            continue;
        }
        let kernel = module
            .kernel::<(In<i32>, InOut<i32>, InOut<i32>)>(name)
            .unwrap();
        let (mut out, mut work) = (stream.zeros(1).unwrap(), stream.zeros(2048).unwrap());
        let grid = Grid::new(Groups::new(GROUPS), ITEMS);
        // SAFETY: the buffers are as large as the kernels need for this grid.
        unsafe { stream.launch(&kernel, grid, (&on_gpu, &mut out, &mut work)) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [expected], "{name}");
    }
}

#[test]
fn optimised() {
    isolated(&[], || run_all("sanitizer/sound.hsaco", &[]));
}

#[test]
fn optimised_for_size() {
    isolated(&[], || run_all("sanitizer/sound_Os.hsaco", &[]));
}

#[test]
fn unoptimised() {
    // Without optimisation, a loop that polls at workgroup scope or by arithmetic looks like any
    // other, as does one on a compare-and-swap. That is a limit of the race check, which the docs state.
    let polling = [
        "flags_in_lds",
        "flag_at_group_scope",
        "counts_under_a_bit_lock",
        "meets_at_a_counter",
        "spins_with_a_timeout",
        "polls_before_its_timeout",
        "samples_a_flag",
        "leader_adds_and_all_wait",
        "mixes_two_atomics",
    ];
    isolated(&[], || run_all("sanitizer/sound_O0.hsaco", &polling));
}

#[test]
fn unchecked() {
    // The race check makes each access under a lock, which would hide one that is made in parts.
    let unchecked = [("HSA_RS_SIM_ALLOW", "data-race")];
    isolated(&unchecked, || run_all("sanitizer/sound.hsaco", &[]));
}
