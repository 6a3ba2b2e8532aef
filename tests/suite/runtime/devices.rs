//! Choosing a GPU, settings, and what an idle runtime costs.

use hsa_runtime::ErrorKind::{InUse, InvalidSetting, NoDevice};
use hsa_runtime::{Device, Settings};
use hsa_tests::{assert_error, isolated, runtime};

use super::rig::{Rig, device};

/// Where each visible GPU stands among those that ROCr shows.
fn visible() -> Vec<usize> {
    let all = runtime().gpus().unwrap();
    let position = |agent| all.iter().position(|gpu| *gpu == agent).unwrap();
    Device::agents()
        .unwrap()
        .into_iter()
        .map(position)
        .collect()
}

#[test]
fn hips_or_else_cudas_variable_applies_on_top_of_rocrs() {
    let (rocr, hip, cuda) = (
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
    );
    let check = |env: &[(&str, &str)], expected: &[usize]| {
        isolated(env, || assert_eq!(visible(), expected));
    };
    check(&[(hip, "3,1,3,")], &[3, 1]);
    check(&[(hip, "\"3,1\"")], &[3, 1]);
    check(&[(hip, ""), (cuda, "1")], &[]);
    check(&[(rocr, "4,5,6"), (cuda, "2")], &[2]);
    check(&[(rocr, "4,5,6"), (hip, "2,3")], &[2]);
    check(&[(cuda, "6")], &[6]);
    check(&[(rocr, "6,7"), (cuda, "6,7")], &[0, 1]);
    check(&[(hip, "1"), (cuda, "2")], &[1]);
    isolated(&[(cuda, "")], || {
        assert_error(Device::open(0), NoDevice, &[cuda, "an empty list"]);
    });
    isolated(&[(hip, "0, 1")], || {
        assert_error(Device::open(1), NoDevice, &[hip, "a space"]);
    });
    isolated(&[(hip, "0-3")], || {
        assert!(visible().is_empty());
        assert_error(
            Device::for_local_rank(),
            NoDevice,
            &["HIP_VISIBLE_DEVICES=\"0-3\"", "commas"],
        );
    });
    runtime();
    assert_error(Device::open(8), NoDevice, &["0 to 7"]);
}

#[test]
fn the_local_rank_picks_the_gpu() {
    let check = |env: &[(&str, &str)], expected: usize| {
        isolated(env, || {
            runtime();
            assert_eq!(Device::for_local_rank().unwrap().index(), expected);
        });
    };
    check(&[("SLURM_LOCALID", "5")], 5);
    check(
        &[("SLURM_LOCALID", "0"), ("OMPI_COMM_WORLD_LOCAL_RANK", "11")],
        3,
    );
    check(&[("MPI_LOCALRANKID", "2")], 2);
    check(&[("SLURM_LOCALID", "5"), ("ROCR_VISIBLE_DEVICES", "5")], 0);
}

#[test]
fn bad_settings_are_named() {
    let cases = [
        ("HSA_RS_QUEUES", "0"),
        ("HSA_RS_CACHE_LIMIT", "lots"),
        ("HSA_RS_QUEUE_SIZE", "4.096"),
        ("HSA_RS_QUEUE_SIZE", "4,096"),
        ("HSA_RS_SYSTEM_FENCES", "2"),
    ];
    for (name, value) in cases {
        isolated(&[(name, value)], || {
            runtime();
            assert_error(Device::open(0), InvalidSetting, &[name, value]);
        });
    }
}

#[test]
fn shutting_down_does_not_start_the_runtime() {
    // With this, any start fails.
    isolated(&[("HSA_RS_BACKEND", "none")], || {
        hsa_runtime::shutdown().unwrap();
        assert_error(Device::count(), InvalidSetting, &["HSA_RS_BACKEND"]);
    });
}

#[test]
fn settings_apply_before_the_start_and_after_a_shutdown() {
    isolated(&[], || {
        let cached_after_a_free = || {
            drop(device(0).stream().unwrap().alloc::<u8>(1).unwrap());
            device(0).memory_stats().unwrap().cached
        };
        Settings::new()
            .cache_limit(0)
            .queue_size(usize::MAX)
            .apply()
            .unwrap();
        assert_eq!(cached_after_a_free(), 0);
        assert_error(Settings::new().apply(), InUse, &["has started"]);

        let rig = Rig::new(0);
        let stream = rig.stream();
        rig.step(&stream, &mut stream.zeros(1).unwrap(), 1).unwrap();
        stream.callback(|| ()).unwrap();
        drop(rig);
        assert_error(hsa_runtime::shutdown(), InUse, &["still alive"]);
        drop(stream);
        hsa_runtime::shutdown().unwrap();
        Settings::new().apply().unwrap();
        assert_eq!(cached_after_a_free(), 4096);
    });
}

/// How often the runtime's own threads have been put on a core.
fn wakeups_of_our_threads() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    statuses
        .filter(|status| status.contains("hsa-completion") || status.contains("hsa-worker"))
        .map(|status| {
            status
                .lines()
                .filter(|line| line.contains("ctxt_switches"))
                .collect()
        })
        .collect()
}

#[test]
fn threads_start_on_first_need_and_sleep_when_idle() {
    isolated(&[], || {
        let stream = device(0).stream().unwrap();
        stream.download(&stream.upload(&[1]).unwrap()).unwrap();
        assert_eq!(wakeups_of_our_threads().len(), 0);
        stream.callback(|| ()).unwrap();
        stream.synchronize().unwrap();
        hsa_tests::wait_until(|| {
            let before = wakeups_of_our_threads();
            std::thread::sleep(std::time::Duration::from_millis(200));
            before.len() == 2 && before == wakeups_of_our_threads()
        });
    });
}
