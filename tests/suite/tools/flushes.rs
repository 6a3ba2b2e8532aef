//! A flush never deadlocks. Most of these give it no limit, so that one would hang the test.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use hsa_tests::{PATIENCE, isolated};

use super::recorder::{Event, Recorder};
use super::round_trip;
use crate::runtime::rig::Rig;

const FOR_EVER: Duration = Duration::MAX;

#[test]
fn a_flush_waits_for_work_that_nobody_else_waits_for() {
    isolated(&[], || {
        let (recorder, _subscription) = Recorder::subscribe();
        let rig = Rig::new(0);
        let (stream, trace) = (rig.stream(), recorder.device(0));
        assert!(trace.flush_trace(FOR_EVER), "there is nothing yet");
        let gate = rig.gate(&stream);
        assert!(!trace.flush_trace(Duration::from_millis(20)));
        assert_eq!(recorder.executions("gate").len(), 0);
        drop(gate);
        assert!(trace.flush_trace(FOR_EVER));
        assert_eq!(recorder.executions("gate").len(), 1);
    });
}

#[test]
fn a_flush_does_not_wait_for_another_device() {
    isolated(&[], || {
        let (recorder, _subscription) = Recorder::subscribe();
        let (busy, rig) = (Rig::new(0), Rig::new(1));
        let (_gate, stream) = (busy.gate(&busy.stream()).reached(), rig.stream());
        let mut x = stream.zeros(1).unwrap();
        rig.step(&stream, &mut x, 1).unwrap();
        assert!(recorder.device(1).flush_trace(FOR_EVER));
        assert_eq!(recorder.executions("step").len(), 1);
    });
}

#[test]
fn every_callback_of_every_thread_may_flush() {
    isolated(&[], || {
        let (recorder, subscription) = Recorder::with_hook(|recorder, _| {
            recorder.device(0).flush_trace(FOR_EVER);
        });
        recorder.room.store(2, Relaxed);
        let rig = Rig::new(0);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for _ in 0..5 {
                        round_trip(&rig);
                        assert!(recorder.device(0).flush_trace(FOR_EVER));
                    }
                });
            }
        });
        assert_eq!(recorder.records().len(), 3 * 5 * 5);
        drop(subscription);
        recorder.assert_contract();
    });
}

#[test]
fn a_stream_callback_may_flush_with_work_queued_behind_it() {
    isolated(&[], || {
        let (recorder, _subscription) = Recorder::subscribe();
        let rig = Rig::new(0);
        let (stream, trace) = (rig.stream(), recorder.device(0));
        let mut x = stream.zeros(1).unwrap();
        let (gate, (sender, flushed)) = (rig.gate(&stream), mpsc::channel());
        let flush = move || sender.send(trace.flush_trace(FOR_EVER)).unwrap();
        stream.callback(flush).unwrap();
        rig.step(&stream, &mut x, 1).unwrap();
        drop(gate);
        assert_eq!(flushed.recv_timeout(PATIENCE), Ok(false));
        assert!(recorder.device(0).flush_trace(FOR_EVER));
        assert_eq!(recorder.executions("step").len(), 1);
    });
}

#[test]
fn a_stuck_buffer_callback_holds_up_neither_work_nor_a_flush_with_a_limit() {
    isolated(&[], || {
        static MEET: Barrier = Barrier::new(2);
        let (recorder, subscription) = Recorder::with_hook(|recorder, event| {
            if matches!(event, Event::Complete(..)) && recorder.records().len() == 1 {
                MEET.wait();
                MEET.wait();
            }
        });
        recorder.room.store(1, Relaxed);
        let rig = Rig::new(0);
        thread::scope(|scope| {
            scope.spawn(|| rig.stream().alloc::<u8>(1).unwrap());
            MEET.wait();
            round_trip(&rig);
            assert!(!recorder.device(0).flush_trace(Duration::from_millis(20)));
            MEET.wait();
        });
        drop(subscription);
        recorder.assert_contract();
        assert_eq!(recorder.records().len(), 2 + 5);
    });
}
