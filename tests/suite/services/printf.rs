//! `printf` and `assert` in each of their forms.

use hsa_runtime::{Device, ErrorKind, In, Out, services};
use hsa_tests::{Printed, Rerun, assert_error, isolated, kernel_file};

use super::Bench;

pub(super) const HOSTCALL: &str = "services.hsaco";
pub(super) const BUFFERED: &str = "services_buffered.hsaco";
const HIP: [&str; 3] = [HOSTCALL, "services_v4.hsaco", BUFFERED];

pub(super) fn chatter(tag: u32, items: u32, lines: u32) -> impl Iterator<Item = String> {
    (0..items * lines).map(move |n| format!("{tag} {} {}", n / lines, n % lines))
}

#[test]
fn hip_formats_as_c_does() {
    isolated(&[], || {
        let printed = Printed::capture();
        // Longer than a packet, which holds 56 bytes.
        let text = "0123456789".repeat(13);
        for file in HIP {
            let bench = Bench::new(file);
            let on_device = bench.stream.upload(format!("{text}\0").as_bytes()).unwrap();
            let mut returned = bench.stream.upload(&[-7]).unwrap();
            let args = (-3, 1234.5678, &on_device, &mut returned);
            bench
                .run::<(i32, f64, In<u8>, Out<i32>)>("formats", 1, args)
                .unwrap();
            let want = format!(
                "-3|   42|42   |+0042|4294967293|0xff|010|-56|65533\n\
                 -30000000000|18446744073709551615|10000000000|a|  b|0x1234\n\
                 1234.567800|1.23e+03|1.23457E-06|0x1p+0|1234.568|inf|NAN\n\
                 {text}|     right|left      |012||7\n     1|2     |1234.6|%|a:b\\n\nexactly8\n"
            );
            assert_eq!(printed.stdout(), want, "{file}");
            // Buffered printf follows OpenCL, where success is 0.
            let count = if file == BUFFERED { 0 } else { 9 };
            assert_eq!(bench.stream.download(&returned).unwrap(), [count], "{file}");
        }
    });
}

#[test]
fn each_linked_opencl_object_keeps_its_own_formats() {
    isolated(&[], || {
        let (printed, bench) = (Printed::capture(), Bench::new("formats/fruit.hsaco"));
        bench.run::<(i32,)>("apples", 1, (5,)).unwrap();
        bench.run::<(i64, f32)>("pears", 1, (6, 2.5)).unwrap();
        assert_eq!(printed.stdout(), "apples 5\npears 6 at 2.5\n");
    });
}

#[test]
fn opencl_prints_vectors() {
    isolated(&[], || {
        let printed = Printed::capture();
        Bench::new("printf_vectors.hsaco")
            .run::<(i32, f32, f64)>("vectors", 1, (5, 2.5, 0.1))
            .unwrap();
        let want = "5,-5|1,2,5|0xa,0xb,0xc,0x5\n\
                    -5,5|200,5,1|-1,2,-3,5|f5,f5,f5,f5,f5,f5,f5,f5\n\
                    -5,5|65535,5,1|-1,2,-3,5\n\
                    -25000000000,5|0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,5\n \
                    2.5,-2.5, 0.0,10.0|0.10,1.00,2.00|2.5,1e+20\n\
                    z|-5|65531|-1099511627776|2.500|0.100000000000|2.500000e+00|three|    ab||%|a:b\n\
                    5|four\n";
        assert_eq!(printed.stdout(), want);
    });
}

#[test]
fn opencl_prints_what_follows_a_string_of_whole_words() {
    isolated(&[], || {
        let (printed, bench) = (Printed::capture(), Bench::new("printf_vectors.hsaco"));
        // As a number, 65 looks just like the end of a string.
        for n in [0, 65, -1] {
            bench.run::<(i32,)>("strings", 1, (n,)).unwrap();
            let want = format!(
                "four|{n}\nfour|{n}|fives|0\nfives|{n}|eight ch|0\nfour||four|{n}|twelve chars\n"
            );
            assert_eq!(printed.stdout(), want);
        }
    });
}

#[test]
fn every_line_of_every_stream_is_there_when_synchronize_returns() {
    isolated(&[], || {
        let printed = Printed::capture();
        for file in HIP {
            let benches: Vec<_> = (0..6).map(|_| Bench::new(file)).collect();
            for (tag, bench) in (0..).zip(&benches) {
                bench
                    .launch::<(u32, u32)>("chatter", 256, (tag, 3))
                    .unwrap();
            }
            benches
                .iter()
                .for_each(|bench| bench.stream.synchronize().unwrap());
            printed.assert_lines_in_any_order((0..6).flat_map(|tag| chatter(tag, 256, 3)));
        }
    });
}

#[test]
fn launches_print_in_their_order_however_many_are_in_flight() {
    isolated(&[], || {
        let printed = Printed::capture();
        for file in [HOSTCALL, BUFFERED] {
            let bench = Bench::new(file);
            for tag in 0..200 {
                bench.launch::<(u32, u32)>("chatter", 1, (tag, 2)).unwrap();
            }
            bench.stream.synchronize().unwrap();
            let want: Vec<_> = (0..200).flat_map(|tag| chatter(tag, 1, 2)).collect();
            assert_eq!(printed.stdout().lines().collect::<Vec<_>>(), want, "{file}");
        }
    });
}

#[test]
fn a_failed_assertion_is_in_the_error_and_printing_goes_on() {
    isolated(&[], || {
        let printed = Printed::capture();
        // In v4 a kernel has one slot for either buffer, so `BUFFERED` is v5.
        for file in HIP {
            let bench = Bench::new(file);
            let message = "checked: Device-side assertion `item() < limit' failed.";
            assert_error(
                bench.run::<(u32,)>("checked", 64, (63,)),
                ErrorKind::Trap,
                &["services.hip:", message],
            );
            assert_eq!(printed.stdout(), "checking against 63\n", "{file}");
            assert_eq!(printed.stderr().matches(message).count(), 1, "{file}");
            bench.run::<(u32,)>("checked", 64, (64,)).unwrap();
            assert_eq!(printed.stdout(), "checking against 64\n", "{file}");
        }
        let trap = Bench::new("printf_vectors.hsaco").run::<(i32,)>("print_then_trap", 1, (9,));
        let error = assert_error(trap, ErrorKind::Trap, &["print_then_trap"]);
        assert!(
            !error.to_string().contains("Device-side assertion"),
            "{error}"
        );
        assert_eq!(printed.stdout(), "last words 9\n");
    });
}

#[test]
fn buffered_output_survives_a_memory_fault() {
    isolated(&[], || {
        let (printed, bench) = (Printed::capture(), Bench::new(BUFFERED));
        let text = bench.stream.upload(b"text\0").unwrap();
        let args = (1, 1.0, &text, hsa_runtime::DevicePtr::new(0x1000));
        let outcome = bench.run::<(i32, f64, In<u8>, hsa_runtime::DevicePtr)>("formats", 1, args);
        assert_error(outcome, ErrorKind::MemoryFault, &["formats"]);
        assert!(printed.stdout().contains("text|     right|"));
    });
}

#[test]
fn output_goes_to_stdout_by_default_even_while_that_is_locked() {
    if Rerun::role().is_some() {
        Printed::capture();
        services::reset_sink();
        let _locked = std::io::stdout().lock();
        return Bench::new(HOSTCALL)
            .run::<(u32,)>("checked", 1, (0,))
            .map(|()| panic!())
            .unwrap_or(());
    }
    let outcome = Rerun::this_test().run("child", &[]);
    assert!(outcome.succeeded(), "{outcome}");
    assert!(outcome.stdout.contains("checking against 0\n"), "{outcome}");
    assert!(
        outcome.stderr.contains("Device-side assertion"),
        "{outcome}"
    );
}

#[test]
fn the_sink_learns_which_gpu_printed() {
    isolated(&[], || {
        let (sender, receiver) = std::sync::mpsc::channel();
        services::set_sink(move |output| sender.send(output.agent().clone()).unwrap());
        let gpu = Device::open(Device::count().unwrap() - 1).unwrap();
        let bench = Bench {
            module: gpu.load(&kernel_file(HOSTCALL)).unwrap(),
            stream: gpu.stream().unwrap(),
            gpu,
        };
        bench.run::<(u32, u32)>("chatter", 1, (0, 1)).unwrap();
        assert_eq!(
            receiver.try_iter().collect::<Vec<_>>(),
            [bench.gpu.agent().clone()]
        );
    });
}

#[test]
fn a_sink_that_panics_fails_the_launch() {
    isolated(&[], || {
        for file in [HOSTCALL, BUFFERED] {
            let bench = Bench::new(file);
            services::set_sink(|_| panic!("no room"));
            assert_error(
                bench.run::<(u32, u32)>("chatter", 1, (0, 1)),
                ErrorKind::Panicked,
                &["no room"],
            );
            let printed = Printed::capture();
            bench.run::<(u32, u32)>("chatter", 1, (4, 1)).unwrap();
            assert_eq!(printed.stdout(), "4 0 0\n");
        }
    });
}
