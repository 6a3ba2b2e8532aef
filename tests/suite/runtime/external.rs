//! Signals that are shared with somebody outside, whom the host stands in for.

use std::sync::mpsc::channel;
use std::time::Duration;

use hsa::Signal;
use hsa_runtime::{Accesses, Error, ErrorKind, ExternalSignal};
use hsa_tests::{PATIENCE, assert_error, isolated, runtime, wait_until};

use super::rig::{Rig, stepped};

const MOMENT: Duration = Duration::from_millis(100);

fn signal() -> ExternalSignal {
    ExternalSignal::new(Signal::new(&runtime(), 1).unwrap())
}

fn arrives(signal: &ExternalSignal) {
    assert_eq!(signal.signal().wait_below(1, Some(PATIENCE)).unwrap(), 0);
}

#[test]
fn outside_work_runs_between_earlier_and_later_work() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, reader) = (rig.stream(), rig.stream());
        let mut x = rig.gpu.pinned::<u32>(1).unwrap();
        let gate = rig.gate(&stream);
        rig.step(&stream, &mut x, 5).unwrap();
        let (ready, done, mut accesses) = (signal(), signal(), Accesses::new());
        let address = accesses.write(&mut x).address() as *mut u32;
        assert!(stream.hand_over(&accesses, &ready, &done, None).unwrap());
        drop(accesses);
        let mut y = reader.alloc::<u32>(1).unwrap();
        reader.copy(&x, &mut y).unwrap();
        rig.step(&stream, &mut x, 1).unwrap();

        assert!(ready.signal().wait_below(1, Some(MOMENT)).is_err());
        drop(gate);
        arrives(&ready);
        let late = reader.synchronize_timeout(MOMENT);
        assert_error(late, ErrorKind::Timeout, &["signal from outside"]);
        // SAFETY: the element has been handed over, and pinned memory has the GPU's address.
        unsafe { address.write_volatile(address.read_volatile() * 100) };
        done.signal().store(0);
        assert_eq!(reader.download(&y).unwrap(), [500]);
        assert_eq!(*x.read().unwrap(), [stepped(500, 1)]);
    });
}

#[test]
fn a_stream_that_waits_holds_up_no_other_on_a_single_queue() {
    isolated(&[("HSA_RS_QUEUES", "1")], || {
        let rig = Rig::new(0);
        let [first, second, producer] = [(); 3].map(|()| rig.stream());
        let mut x = producer.upload(&[1]).unwrap();
        for round in 0..40 {
            let signal = signal();
            rig.step(&producer, &mut x, round).unwrap();
            first.wait_for_signal(&signal).unwrap();
            second.wait(&first.record().unwrap()).unwrap();
            rig.step(&producer, &mut x, 0).unwrap();
            producer.download(&x).unwrap();
            assert!(!second.is_done().unwrap());
            producer.signal(&signal).unwrap();
            second.synchronize_timeout(PATIENCE).unwrap();
        }
        let expected = (0..40).fold(1, |x, round| stepped(stepped(x, round), 0));
        assert_eq!(producer.download(&x).unwrap(), [expected]);
    });
}

#[test]
fn consecutive_hand_overs_signal_once() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.zeros::<u32>(1).unwrap();
        let signals = [(); 3].map(|()| (signal(), signal()));
        let hand_over = |x: &mut hsa_runtime::Buffer<u32>, turn: usize| {
            let (mut accesses, (ready, done)) = (Accesses::new(), &signals[turn]);
            accesses.write(x);
            let follows = turn.checked_sub(1).map(|before| &signals[before].1);
            stream.hand_over(&accesses, ready, done, follows).unwrap()
        };
        assert!(hand_over(&mut x, 0));
        assert!(!hand_over(&mut x, 1));
        rig.step(&stream, &mut x, 7).unwrap();
        assert!(hand_over(&mut x, 2));
        signals.iter().for_each(|(_, done)| done.signal().store(0));
        assert_eq!(stream.download(&x).unwrap(), [7]);
        assert_eq!(signals.map(|(ready, _)| ready.signal().load()), [0, 1, 0]);
    });
}

#[test]
fn a_failure_releases_the_other_side_and_keeps_its_memory() {
    // On its own queue, and through a buffer that failed work of another stream writes.
    for fails_elsewhere in [false, true] {
        isolated(&[], || {
            let rig = Rig::new(0);
            let (stream, other) = (rig.stream(), rig.stream());
            let failing = if fails_elsewhere { &other } else { &stream };
            let mut x = stream.zeros::<u32>(1).unwrap();
            let gate = rig.gate(failing);
            rig.trap(failing, &mut x);
            let (ready, done, mut accesses) = (signal(), signal(), Accesses::new());
            let address = accesses.write(&mut x);
            stream.hand_over(&accesses, &ready, &done, None).unwrap();
            drop(accesses);
            drop((x, gate));

            arrives(&ready);
            assert_error(stream.synchronize_timeout(MOMENT), ErrorKind::Timeout, &[]);
            let fresh = rig.stream().alloc::<u32>(1).unwrap();
            assert_ne!(fresh.as_ptr(), address);
            done.signal().store(0);
            assert_error(stream.synchronize(), ErrorKind::Trap, &[]);
            assert_eq!(stream.download(&stream.upload(&[3]).unwrap()).unwrap(), [3]);
        });
    }
}

#[test]
fn a_hook_hears_why_a_signal_will_not_come() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, (send, received)) = (rig.stream(), channel());
        let signal = signal().on_failure(move |error| send.send(error.kind()).unwrap());
        let mut x = stream.zeros::<u32>(1).unwrap();
        let gate = rig.gate(&stream);
        rig.trap(&stream, &mut x);
        stream.signal(&signal).unwrap();
        drop(gate);
        assert_eq!(received.recv_timeout(PATIENCE), Ok(ErrorKind::Trap));
        assert_eq!(signal.signal().load(), 1);
    });
}

#[test]
fn a_signal_that_fails_takes_only_the_work_after_it() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, signal) = (rig.stream(), signal());
        let [mut before, mut after] = [1, 2].map(|x| stream.upload(&[x]).unwrap());
        let gate = rig.gate(&stream);
        rig.step(&stream, &mut before, 4).unwrap();
        stream.wait_for_signal(&signal).unwrap();
        rig.step(&stream, &mut after, 4).unwrap();
        signal.fail(Error::new(ErrorKind::Other, "wait", "the peer has gone"));
        drop(gate);
        assert_error(stream.synchronize(), ErrorKind::Other, &["peer has gone"]);
        assert_eq!(stream.download(&before).unwrap(), [stepped(1, 4)]);
        assert_error(stream.download(&after), ErrorKind::Other, &["has gone"]);
        assert_error(stream.wait_for_signal(&signal), ErrorKind::Other, &["gone"]);
    });
}

#[test]
fn the_owner_is_dropped_once_no_work_names_the_signal() {
    isolated(&[], || {
        let (stream, shared) = (Rig::new(0).stream(), Signal::new(&runtime(), 1).unwrap());
        let shared = std::sync::Arc::new(shared);
        (stream.wait_for_signal(&ExternalSignal::new(shared.clone()))).unwrap();
        std::thread::sleep(MOMENT);
        assert_eq!(std::sync::Arc::strong_count(&shared), 2);
        shared.store(0);
        wait_until(|| std::sync::Arc::strong_count(&shared) == 1);
    });
}

#[test]
fn without_hip_a_stream_says_so_and_goes_on() {
    isolated(&[("HSA_RS_BACKEND", "sim")], || {
        let stream = hsa_runtime::Device::open(0).unwrap().stream().unwrap();
        let refused = stream.with_hip(&Accesses::new(), |_| unreachable!());
        assert_error(refused, ErrorKind::Unsupported, &["HIP", "`rocr` back end"]);
        stream.synchronize().unwrap();
    });
}

#[test]
fn a_signal_that_has_arrived_can_no_longer_fail() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, signal) = (rig.stream(), signal());
        stream.wait_for_signal(&signal).unwrap();
        let gate = rig.gate(&stream);
        signal.signal().store(0);
        let gate = gate.reached();
        signal.fail(Error::new(ErrorKind::Other, "wait", "too late"));
        drop(gate);
        stream.synchronize().unwrap();
    });
}

/// ROCr's static destructors would pull the signal from under it.
#[test]
fn the_exit_waits_for_a_release_that_is_under_way() {
    struct Slow(Signal);
    impl std::borrow::Borrow<Signal> for Slow {
        fn borrow(&self) -> &Signal {
            &self.0
        }
    }
    impl Drop for Slow {
        fn drop(&mut self) {
            std::thread::sleep(MOMENT);
            println!("released");
        }
    }
    if hsa_tests::Rerun::role().is_some() {
        let stream = Rig::new(0).stream();
        let signal = ExternalSignal::new(Slow(Signal::new(&runtime(), 1).unwrap()));
        stream.signal(&signal).unwrap();
        stream.synchronize().unwrap();
        drop(signal);
        std::process::exit(0);
    }
    let outcome = hsa_tests::Rerun::this_test().run("child", &[]);
    assert!(
        outcome.succeeded() && outcome.stdout.contains("released"),
        "{outcome}"
    );
}
