//! A stream works again after a trap, while healthy work that it depended on is still running.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use hsa_runtime::ErrorKind::Trap;
use hsa_runtime::Stream;
use hsa_tests::{PATIENCE, Printed, assert_error, isolated, kernel_file};

use super::rig::{Gate, Rig, one, stepped};

/// Long enough for a trap to be reported while the host makes no call.
const PAUSE: Duration = Duration::from_millis(300);

fn open_later(gate: Gate, pauses: u32) {
    thread::spawn(move || {
        thread::sleep(PAUSE * pauses);
        drop(gate);
    });
}

fn assert_recovers(stream: &Stream, written_by_trap: &mut hsa_runtime::Buffer<u32>) {
    assert_error(stream.synchronize_timeout(PATIENCE), Trap, &["give_up"]);
    stream.fill(&mut *written_by_trap, 5).unwrap();
    stream.synchronize_timeout(PATIENCE).unwrap();
    assert_eq!(stream.download(&*written_by_trap).unwrap(), [5]);
}

#[test]
fn a_stream_with_a_copy_and_an_event_behind_a_trap_recovers() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let [mut a, mut b] = [(); 2].map(|()| stream.zeros(1).unwrap());
        let large = stream.alloc::<u8>(32 << 20).unwrap();
        let mut host = rig.gpu.pinned(32 << 20).unwrap();
        stream.synchronize().unwrap();

        let gate = rig.gate(&stream);
        rig.trap(&stream, &mut a);
        stream.copy(&large, &mut host).unwrap();
        rig.step(&stream, &mut b, 1).unwrap();
        stream.record().unwrap();
        rig.step(&stream, &mut b, 1).unwrap();
        drop(gate);
        thread::sleep(PAUSE);
        assert_recovers(&stream, &mut a);
    });
}

#[test]
fn a_stream_whose_failed_work_waited_for_healthy_work_recovers() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (failing, healthy, copying) = (rig.stream(), rig.stream(), rig.stream());
        let [mut a, mut b, mut c, mut d] = [(); 4].map(|()| failing.zeros(1).unwrap());
        rig.gpu.synchronize().unwrap();

        let slow = rig.gate(&healthy);
        rig.step(&healthy, &mut b, 7).unwrap();
        let gate = rig.gate(&failing);
        rig.trap(&failing, &mut a);
        rig.mix(&failing, &b, &mut c, 0).unwrap();
        copying.copy(&c, &mut d).unwrap();
        rig.mix(&failing, &d, &mut c, 0).unwrap();
        drop(gate);
        thread::sleep(PAUSE);
        open_later(slow, 2);
        assert_recovers(&failing, &mut a);
        assert_eq!(healthy.download(&b).unwrap(), [stepped(0, 7)]);
    });
}

#[test]
fn memory_that_healthy_work_has_yet_to_write_gets_no_new_owner() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (failing, slow, slower) = (rig.stream(), rig.stream(), rig.stream());
        let [mut a, mut b, mut c] = [(); 3].map(|()| failing.zeros(1).unwrap());
        let mut contested = rig.gpu.pinned::<u32>(5000).unwrap();
        rig.gpu.synchronize().unwrap();

        let gates = [rig.gate(&slow), rig.gate(&slower)];
        rig.step(&slow, &mut b, 1).unwrap();
        rig.step(&slower, &mut contested, 666).unwrap();
        let gate = rig.gate(&failing);
        rig.trap(&failing, &mut a);
        failing.copy(&b, &mut c).unwrap();
        rig.step(&failing, &mut contested, 1).unwrap();
        drop(gate);
        thread::sleep(PAUSE);
        for (gate, pauses) in gates.into_iter().zip([1, 5]) {
            open_later(gate, pauses);
        }
        assert_recovers(&failing, &mut a);

        drop(contested);
        let fresh = rig.gpu.pinned::<u32>(5000).unwrap();
        slower.synchronize().unwrap();
        assert!(fresh.read().unwrap().iter().all(|&element| element == 0));
    });
}

#[test]
fn an_event_on_work_that_starts_again_depends_on_no_later_work() {
    isolated(&[], || {
        let rig = Rig::new(0);
        for ends_in_a_trap in [false, true] {
            let (failing, healthy) = (rig.stream(), rig.stream());
            let [mut a, mut b, mut c] = [(); 3].map(|()| failing.zeros(1).unwrap());
            rig.gpu.synchronize().unwrap();

            let gate = rig.gate(&failing);
            rig.trap(&failing, &mut a);
            rig.mix(&failing, &b, &mut a, 0).unwrap();
            // These wait for the failed work, which only reads `b`, so they move to a new queue. After
            // a few events, the signal is on the kernel's own packet.
            let events = [(); 4].map(|()| {
                rig.step(&healthy, &mut b, 1).unwrap();
                healthy.record().unwrap()
            });
            if ends_in_a_trap {
                rig.trap(&healthy, &mut c);
            }
            let later = (!ends_in_a_trap).then(|| rig.gate(&healthy));
            drop(gate);
            thread::sleep(PAUSE);
            for event in events {
                event.synchronize_timeout(PATIENCE).unwrap();
            }
            drop(later);
            let expected = (0..4).fold(0, |x, _| stepped(x, 1));
            assert_eq!(rig.stream().download(&b).unwrap(), [expected]);
            assert_recovers(&failing, &mut a);
            assert_eq!(healthy.synchronize().is_err(), ends_in_a_trap);
        }
    });
}

#[test]
fn kernels_that_print_can_start_again_on_another_queue() {
    // Following buffers would keep the launches off the short way.
    isolated(&[("HSA_RS_SIM_ALLOW", "bounds,argument,unwritten")], || {
        let (rig, printed) = (Rig::new(0), Printed::capture());
        for file in ["services.hsaco", "services_buffered.hsaco"] {
            let module = rig.gpu.load(&kernel_file(file)).unwrap();
            let chatter = module.kernel::<(u32, u32)>("chatter").unwrap();
            let (failing, healthy) = (rig.stream(), rig.stream());
            let print = |tags: Range<u32>| {
                // SAFETY: the kernel only prints.
                tags.for_each(|tag| unsafe { healthy.launch(&chatter, one(), (tag, 1)) }.unwrap());
            };
            let [mut a, mut b] = [(); 2].map(|()| failing.zeros(1).unwrap());
            print(0..20);
            rig.gpu.synchronize().unwrap();

            let gate = rig.gate(&failing);
            rig.trap(&failing, &mut a);
            rig.mix(&failing, &b, &mut a, 0).unwrap();
            print(20..23);
            rig.step(&healthy, &mut b, 1).unwrap();
            print(23..30);
            drop(gate);
            healthy.synchronize_timeout(PATIENCE).unwrap();
            let expected = String::from_iter((0..30).map(|tag| format!("{tag} 0 0\n")));
            assert_eq!(printed.stdout(), expected);
            assert_recovers(&failing, &mut a);
        }
    });
}
