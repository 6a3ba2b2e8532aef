//! Output is delivered under hard conditions, and where it cannot be, it says what is missing.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use hsa_runtime::{ErrorKind, Grid, In, InOut, Out, services};
use hsa_tests::{Printed, Rerun, assert_error, isolated, kernel_file, wait_until};

use super::Bench;
use super::printf::{BUFFERED, HOSTCALL, chatter};

/// A record of `chatter` is a control word, a hash and three arguments.
const RECORD: u32 = 36;

/// Runs `body` with `file` as the process's stdout.
fn with_stdout(file: impl AsFd, body: impl FnOnce()) {
    let original = std::io::stdout().as_fd().try_clone_to_owned().unwrap();
    // SAFETY: the descriptor is open, and stdout stays open.
    let redirect = |to: i32| assert_eq!(unsafe { libc::dup2(to, 1) }, 1);
    redirect(file.as_fd().as_raw_fd());
    body();
    redirect(original.as_raw_fd());
}

fn lines_of_tag(text: &str, tag: u32) -> usize {
    let start = format!("{tag} ");
    text.lines().filter(|line| line.starts_with(&start)).count()
}

#[test]
fn a_non_blocking_pipe_that_fills_up_gets_every_line() {
    for file in [HOSTCALL, BUFFERED] {
        isolated(&[], || {
            let bench = Bench::new(file);
            let (mut reader, writer) = std::io::pipe().unwrap();
            // SAFETY: both only change how the open pipe behaves.
            unsafe {
                libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK);
                libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, 4096);
            }
            let slow_reader = std::thread::spawn(move || {
                wait_until(|| {
                    let mut held: libc::c_int = 0;
                    // SAFETY: the request writes one `int`.
                    unsafe { libc::ioctl(reader.as_raw_fd(), libc::FIONREAD, &mut held) };
                    held > 4080
                });
                std::thread::sleep(Duration::from_millis(200));
                let mut text = String::new();
                reader.read_to_string(&mut text).unwrap();
                text
            });
            with_stdout(writer, || {
                bench.run::<(u32, u32)>("chatter", 64, (7, 20)).unwrap();
            });
            assert_eq!(lines_of_tag(&slow_reader.join().unwrap(), 7), 64 * 20);
        });
    }
}

#[test]
fn printing_needs_no_free_descriptor() {
    if let Some(file) = Rerun::role() {
        let bench = Bench::new(&file);
        bench.run::<(u32, u32)>("chatter", 1, (1, 1)).unwrap();
        let limit = libc::rlimit {
            rlim_cur: 64,
            rlim_max: 64,
        };
        // SAFETY: this only makes opening files fail.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        let _all: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        return bench.run::<(u32, u32)>("chatter", 64, (7, 2)).unwrap();
    }
    for file in [HOSTCALL, BUFFERED] {
        let outcome = Rerun::this_test().run(file, &[]);
        assert!(outcome.succeeded(), "{outcome}");
        assert_eq!(lines_of_tag(&outcome.stdout, 7), 128, "{outcome}");
    }
}

#[test]
fn a_full_disk_is_reported_once() {
    if let Some(file) = Rerun::role() {
        let bench = Bench::new(&file);
        let full = File::options().write(true).open("/dev/full").unwrap();
        return with_stdout(full, || {
            bench.run::<(u32, u32)>("chatter", 64, (7, 2)).unwrap();
        });
    }
    for file in [HOSTCALL, BUFFERED] {
        let outcome = Rerun::this_test().run(file, &[]);
        assert!(outcome.succeeded(), "{outcome}");
        let notices = outcome.stderr.matches("stdout: No space left").count();
        assert_eq!(notices, 1, "{outcome}");
    }
}

#[test]
fn a_normal_exit_waits_for_kernels_that_print() {
    if let Some(file) = Rerun::role() {
        let bench = Bench::new(&file);
        for _ in 0..3 {
            bench.launch::<(u32, u32)>("chatter", 64, (7, 4)).unwrap();
        }
        std::process::exit(0);
    }
    for file in [HOSTCALL, BUFFERED] {
        let outcome = Rerun::this_test().run(file, &[]);
        assert!(outcome.succeeded(), "{outcome}");
        assert_eq!(lines_of_tag(&outcome.stdout, 7), 3 * 64 * 4, "{outcome}");
        assert!(!outcome.stderr.contains("hsa-rs:"), "{outcome}");
    }
}

#[test]
fn an_exit_that_cannot_wait_prints_what_there_is_and_says_what_is_left() {
    if Rerun::role().is_some() {
        let bench = Bench::new(BUFFERED);
        let basics = bench.gpu.load(&kernel_file("streams/basics.hsaco"));
        let gate = basics.unwrap().kernel::<(InOut<u32>,)>("gate").unwrap();
        let mut flags = bench.stream.zeros::<u32>(2).unwrap();
        bench.launch::<(u32, u32)>("chatter", 1, (7, 2)).unwrap();
        // SAFETY: the kernel touches two words. Nobody sets the one that would end it.
        unsafe { bench.stream.launch(&gate, Grid::exact(1, 1), (&mut flags,)) }.unwrap();
        bench.launch::<(u32, u32)>("chatter", 1, (8, 2)).unwrap();
        std::process::exit(0);
    }
    // The simulator would otherwise call the endless kernel a deadlock.
    let outcome = Rerun::this_test().run("endless", &[("HSA_RS_SIM_STRICT", "0")]);
    assert!(outcome.succeeded(), "{outcome}");
    assert_eq!(lines_of_tag(&outcome.stdout, 7), 2, "{outcome}");
    assert!(outcome.stderr.contains("launches unfinished"), "{outcome}");
}

#[test]
fn a_full_buffer_drops_whole_calls_and_counts_them() {
    isolated(&[], || {
        let (printed, bench) = (Printed::capture(), Bench::new(BUFFERED));
        let too_small = services::set_printf_buffer_size(0);
        assert_error(too_small, ErrorKind::InvalidArgument, &["1 KiB"]);

        services::set_printf_buffer_size(30 * RECORD as usize + 20).unwrap();
        bench.run::<(u32, u32)>("chatter", 1, (1, 100)).unwrap();
        printed.assert_lines_in_any_order(chatter(1, 1, 30));
        let notice = printed.stderr();
        assert!(notice.starts_with("hsa-rs: 70 printf calls"), "{notice}");
        assert!(notice.contains("needed 3600 bytes"), "{notice}");

        services::set_printf_buffer_size(3600).unwrap();
        bench.run::<(u32, u32)>("chatter", 1, (1, 100)).unwrap();
        printed.assert_lines_in_any_order(chatter(1, 1, 100));
        assert_eq!(printed.stderr(), "");
    });
}

#[test]
fn opencl_calls_are_counted_too_and_the_variable_sets_the_size() {
    type Say = (In<i32>, In<f32>, Out<i32>);
    let say = || {
        let bench = Bench::new("printf_cl.hsaco");
        let (v, f) = (bench.stream.zeros(6400)?, bench.stream.zeros(6400)?);
        bench.run::<Say>("say", 6400, (&v, &f, &mut bench.stream.alloc(6400)?))
    };
    isolated(&[("HSA_RS_PRINTF_BUFFER_SIZE", " 1K")], || {
        let printed = Printed::capture();
        say().unwrap();
        let lost = 6400_usize.div_ceil(31) - printed.stdout().lines().count();
        let notice = printed.stderr();
        assert!(notice.starts_with(&format!("hsa-rs: {lost} ")), "{notice}");
    });
    isolated(&[("HSA_RS_PRINTF_BUFFER_SIZE", "4")], || {
        let words = ["HSA_RS_PRINTF_BUFFER_SIZE", "1 KiB"];
        assert_error(say(), ErrorKind::InvalidSetting, &words);
    });
}

#[test]
fn a_count_that_may_fall_short_says_so() {
    isolated(&[("HSA_RS_PRINTF_BUFFER_SIZE", "1K")], || {
        let (printed, bench) = (Printed::capture(), Bench::new(BUFFERED));
        // With three launches in flight, the third has a short buffer.
        let open = hsa_tests::hold_work();
        for lines in [1, 1, 8000] {
            bench
                .launch::<(u32, u32)>("chatter", 1, (1, lines))
                .unwrap();
        }
        drop(open);
        bench.stream.synchronize().unwrap();
        let counted = (1024 + (256 << 10)) / RECORD - 1024 / RECORD;
        let notice = printed.stderr();
        let start = format!("hsa-rs: at least {counted} printf calls");
        assert!(notice.starts_with(&start), "{notice}");
    });
}
