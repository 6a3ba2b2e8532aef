//! What the simulated machine promises beyond its checks.

use std::sync::atomic::Ordering::SeqCst;

use hsa::{ErrorKind, PoolKind, Runtime};
use hsa_runtime::{Device, Grid, Out};
use hsa_sim_runtime::testing::{self, Resource};
use hsa_tests::{PATIENCE, assert_error, isolated, kernel_file, wait_until};

use super::rig::*;

fn resident_bytes() -> usize {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    4096 * statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
}

/// How often this process's threads have gone to sleep.
fn sleeps() -> i64 {
    // SAFETY: `rusage` is integers, and the pointer is to a live one.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_nvcsw
    }
}

#[test]
fn the_chip_is_chosen_by_a_variable() {
    let with_chip = |name| [EMBEDDED[0], EMBEDDED[1], ("HSA_RS_SIM_CHIP", name)];
    for (name, tag) in [("gfx90a", 0x90a), (" GFX942\r", 0x942)] {
        isolated(&with_chip(name), || {
            let gpu = Device::open(0).unwrap();
            let module = gpu.load(&kernel_file("dims_v5.hipfb")).unwrap();
            let dims = module.kernel::<(Out<u32>,)>("dims").unwrap();
            let stream = gpu.stream().unwrap();
            let mut out = stream.alloc(5).unwrap();
            // SAFETY: one work-item writes five words.
            unsafe { stream.launch(&dims, Grid::exact(1, 1), (&mut out,)) }.unwrap();
            assert_eq!(stream.download(&out).unwrap()[4], tag);
        });
    }
    isolated(&with_chip("MI300X"), || {
        let message = Device::open(0).unwrap_err().to_string();
        assert!(
            message.contains("HSA_RS_SIM_CHIP") && message.contains("gfx90a or gfx942"),
            "{message}"
        );
    });
}

#[test]
fn untouched_vram_costs_no_memory() {
    embedded(&[("HSA_RS_SIM_VRAM", "")], |rig| {
        let (pool, before) = (rig.gpu.pool(PoolKind::Coarse).unwrap(), resident_bytes());
        let all: Vec<_> = std::iter::from_fn(|| pool.allocate(64 << 20).ok()).collect();
        let gibibytes = if hsa_tests::chip() == "gfx942" {
            192
        } else {
            64
        };
        assert_eq!(all.len(), 16 * gibibytes - 1);
        rig.run(rig.dispatch("set_byte", &[all[1022].address(), 1 << 25]));
        assert!(resident_bytes() < before + (32 << 20));
    });
}

#[test]
fn an_idle_runtime_never_wakes() {
    embedded(&[], |rig| {
        let (host, out) = (rig.host(PoolKind::Fine, 1), rig.vram());
        rig.run(rig.add_one(&host, &out));
        rig.assert_holds(&out, 2);
        wait_until(|| {
            let before = sleeps();
            std::thread::sleep(std::time::Duration::from_millis(300));
            sleeps() - before <= 1
        });
    });
}

#[test]
fn a_spinning_wave_starves_nothing() {
    anywhere(&[], |rig| {
        let (go, spinning) = (rig.host(PoolKind::Fine, 0), rig.host(PoolKind::Fine, 0));
        let done = rig.signal();
        let spin = rig.dispatch("await_flag", &[go.address(), spinning.address()]);
        rig.submit(spin.completion(&done));
        wait_until(|| flag(&spinning).load(SeqCst) == 1);
        rig.run(rig.dispatch("set_byte", &[go.address(), 0]).ordered(false));
        rig.wait(&done);
    });
}

#[test]
fn groups_that_wait_for_each_other_run_together() {
    anywhere(&[], |rig| {
        let arrived = rig.host(PoolKind::Fine, 0);
        rig.run(rig.dispatch_of(&rig.program, "meet", 8, &[arrived.address()]));
        assert!(flag(&arrived).load(SeqCst) == 8 * ITEMS);
    });
}

#[test]
fn scratch_counts_against_vram_and_large_scratch_is_given_back() {
    // Compute units, counting whole shader engines, of 32 waves of 64 lanes.
    let units = if hsa_tests::chip() == "gfx942" {
        320
    } else {
        112
    };
    let total = units * 32 * 64 * 512;
    embedded(
        &[("HSA_RS_SIM_VRAM", "512M"), hsa_tests::KEEP_SCRATCH],
        |rig| {
            let (input, out) = (rig.host(PoolKind::Fine, 7), rig.vram());
            let dispatch = || rig.dispatch("through_scratch", &[input.address(), out.address()]);
            let free = rig.gpu.available_memory().unwrap();
            rig.run(dispatch().scratch(512));
            assert_eq!(rig.queue.scratch_bytes(), Some(total));
            assert_eq!(rig.gpu.available_memory().unwrap(), free - total);
            rig.run(dispatch().scratch(4096));
            assert_eq!(rig.queue.scratch_bytes(), None);
            rig.assert_holds(&out, 21);

            let pool = rig.gpu.pool(PoolKind::Coarse).unwrap();
            let (_rest, done) = (pool.allocate(free).unwrap(), rig.signal());
            rig.submit(dispatch().completion(&done));
            let waited = rig.queue.wait(&done, Some(PATIENCE));
            assert_error(waited, ErrorKind::ScratchExhausted, &["0 bytes free"]);
            let scratch = testing::ledger(Resource::Scratch);
            assert_eq!(
                (scratch.acquired, scratch.released, scratch.held),
                (2, 2, 0)
            );
        },
    );
}

#[test]
fn visible_devices_choose_and_reorder() {
    let cases = [
        ("5,0x2, 07 ,5,1", &[5, 2, 7][..]),
        ("1,8,0", &[1]),
        ("3,", &[3]),
    ];
    for (list, dies) in cases {
        isolated(
            &[("ROCR_VISIBLE_DEVICES", list), ("HSA_RS_SIM_GPUS", "8")],
            || {
                let gpus = hsa_tests::runtime().gpus().unwrap();
                let numa: Vec<_> = gpus
                    .iter()
                    .map(|it| it.numa_node().unwrap().unwrap())
                    .collect();
                let wired: Vec<_> = dies.iter().map(|die| [3, 1, 0, 2][die / 2]).collect();
                assert_eq!(numa, wired);
            },
        );
    }
}

#[test]
fn a_bad_setting_is_named() {
    let settings = [
        ("HSA_RS_SIM_GPUS", "9"),
        ("HSA_RS_SIM_VRAM", "lots"),
        ("HSA_RS_SIM_STRICT", "maybe"),
        ("HSA_RS_SIM_ALLOW", "race,mapping"),
        ("HSA_RS_SIM_SEED", "-1"),
        ("HSA_RS_SIM_LATENCY_US", "1ms"),
        ("HSA_RS_SIM_ROCR", "4.5"),
    ];
    for (name, value) in settings {
        isolated(&[&EMBEDDED[..], &[(name, value)]].concat(), || {
            let error = Runtime::get().unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(value), "{error}");
        });
    }
}
