//! The RPC server, with a client of our own that follows LLVM's protocol.

use hsa_runtime::{ErrorKind, Out};
use hsa_tests::{Printed, assert_error, isolated};

use super::Bench;

fn for_each_release(test: fn(&Bench, &Printed)) {
    isolated(&[], || {
        for file in [
            "libc_client.hsaco",
            "libc_client_19.hsaco",
            "libc_client_23.hsaco",
        ] {
            test(&Bench::new(file), &Printed::capture());
        }
    });
}

fn talk(bench: &Bench, printed: &Printed, items: usize) {
    let alphabet = String::from_iter(('a'..='z').chain('A'..='Z').chain('0'..='9')).repeat(2);
    let text = |item: usize| &alphabet[item % 124..];
    let line = |item: usize| {
        let more = if item % 2 == 1 {
            " -1099511627776 [second]"
        } else {
            ""
        };
        format!("{item} {:.2} {}{more}", item as f64 / 4.0, text(item))
    };
    let mut written = bench.stream.alloc(items).unwrap();
    bench
        .run::<(Out<i32>,)>("talk", items as u32, (&mut written,))
        .unwrap();
    let puts = (0..items).step_by(5).map(|item| text(item).to_owned());
    printed.assert_lines_in_any_order((0..items).map(line).chain(puts));
    let lengths: Vec<i32> = (0..items).map(|item| line(item).len() as i32 + 1).collect();
    assert_eq!(bench.stream.download(&written).unwrap(), lengths);
}

#[test]
fn puts_and_printf() {
    for_each_release(|bench, printed| talk(bench, printed, 192));
}

#[test]
fn malloc_and_free() {
    for_each_release(|bench, _| {
        let mut sums = bench.stream.alloc(128).unwrap();
        bench
            .run::<(u64, Out<u32>)>("use_heap", 128, (100, &mut sums))
            .unwrap();
        let want: Vec<u32> = (0..128).map(|item| (item..item + 100).sum()).collect();
        assert_eq!(bench.stream.download(&sums).unwrap(), want);
        bench
            .run::<(u64, Out<u32>)>("use_heap", 1, (1 << 50, &mut sums))
            .unwrap();
        assert_eq!(bench.stream.download(&sums).unwrap()[0], 0);
    });
}

/// The wave ends without waiting for the host, so its packet races with the error.
#[test]
fn exit_is_an_error_every_time_and_only_once() {
    for_each_release(|bench, printed| {
        for status in 0..20 {
            let outcome = bench.run::<(i32,)>("call_exit", 1, (status,));
            assert_error(outcome, ErrorKind::Trap, &[&format!("exit({status})")]);
            assert_eq!(printed.stdout(), "leaving\n");
            talk(bench, printed, 1);
        }
    });
}

#[test]
fn abort_is_an_error_with_the_assertion() {
    for_each_release(|bench, printed| {
        let message = "client.c:7: Assertion failed: 'n > 0'";
        assert_error(
            bench.run::<()>("fail_assertion", 1, ()),
            ErrorKind::Trap,
            &["abort", message],
        );
        assert_eq!(printed.stderr(), format!("{message}\n"));
        talk(bench, printed, 64);
    });
}

#[test]
fn dangerous_and_malformed_calls_are_refused() {
    for_each_release(|bench, printed| {
        for (opcode, value, kind, words) in [
            (8, 0, ErrorKind::Unsupported, "fopen"),
            (12, 0, ErrorKind::Unsupported, "host pointer"),
            (29, 0, ErrorKind::Unsupported, "system"),
            (4000, 0, ErrorKind::Unsupported, "opcode 4000"),
            (2, u64::MAX, ErrorKind::OutOfResources, "16 MiB"),
            (11, 0x1000, ErrorKind::InvalidArgument, "freed 0x1000"),
        ] {
            assert_error(
                bench.run::<(u32, u64)>("request", 1, (opcode, value)),
                kind,
                &[words],
            );
        }
        talk(bench, printed, 1);
    });
}
