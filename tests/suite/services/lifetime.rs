//! When services start, rest and stop.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use hsa_runtime::{ErrorKind, Out};
use hsa_tests::{Printed, assert_error, isolated, wait_until};

use super::Bench;

fn service_threads() -> Vec<PathBuf> {
    let threads = fs::read_dir("/proc/self/task")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    threads
        .filter(|thread| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "hsa-services\n")
        })
        .collect()
}

fn run_quiet_kernel() {
    let bench = Bench::new("dims_v5.hipfb");
    let mut out = bench.stream.alloc(5).unwrap();
    bench.run::<(Out<u32>,)>("dims", 1, (&mut out,)).unwrap();
    assert_eq!(
        bench.stream.download(&out).unwrap()[4],
        hsa_tests::chip_number()
    );
}

#[test]
fn the_thread_starts_on_demand_sleeps_when_idle_and_ends_at_shutdown() {
    isolated(&[], || {
        let printed = Printed::capture();
        for _ in 0..2 {
            run_quiet_kernel();
            let bench = Bench::new("services.hsaco");
            assert_eq!(service_threads(), [] as [PathBuf; 0]);

            bench.run::<(u32, u32)>("chatter", 1, (1, 1)).unwrap();
            Bench::new("libc_client.hsaco")
                .run::<(u32, u64)>("request", 1, (0, 0))
                .unwrap();
            assert_eq!(printed.stdout(), "1 0 0\n");
            let [thread] = &service_threads()[..] else {
                panic!("{:?}", service_threads())
            };
            let switches = || {
                let status = fs::read_to_string(thread.join("status")).unwrap();
                status
                    .lines()
                    .filter(|line| line.contains("ctxt_switches") || line.starts_with("State"))
                    .collect::<String>()
            };
            wait_until(|| {
                let before = switches();
                std::thread::sleep(Duration::from_millis(400));
                before.contains("sleeping") && switches() == before
            });

            drop(bench);
            hsa_runtime::shutdown().unwrap();
            wait_until(|| service_threads().is_empty());
        }
    });
}

#[test]
fn with_services_off_a_kernel_that_asks_is_refused_by_name() {
    isolated(&[("HSA_RS_SERVICES", "0")], || {
        for (file, need) in [
            ("services.hsaco", "hostcall"),
            ("services_buffered.hsaco", "printf buffer"),
        ] {
            let outcome = Bench::new(file).run::<(u32, u32)>("chatter", 1, (0, 1));
            assert_error(
                outcome,
                ErrorKind::Unsupported,
                &["chatter", need, "HSA_RS_SERVICES"],
            );
        }
        let outcome = Bench::new("libc_client.hsaco").run::<(i32,)>("call_exit", 1, (0,));
        assert_error(outcome, ErrorKind::Unsupported, &["call_exit", "libc"]);
        run_quiet_kernel();
        assert_eq!(service_threads(), [] as [PathBuf; 0]);
    });
}

#[test]
fn a_module_and_a_stream_may_be_dropped_while_their_kernel_prints() {
    isolated(&[], || {
        let printed = Printed::capture();
        for file in ["services.hsaco", "services_buffered.hsaco"] {
            let bench = Bench::new(file);
            bench.launch::<(u32, u32)>("chatter", 64, (0, 20)).unwrap();
            let gpu = bench.gpu.clone();
            drop(bench);
            gpu.synchronize().unwrap();
            assert_eq!(printed.stdout().lines().count(), 64 * 20);
        }
    });
}
