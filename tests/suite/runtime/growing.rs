//! Buffers that grow and shrink in place.

use hsa_runtime::{Device, ErrorKind, GrowingBuffer};
use hsa_tests::{assert_error, assert_no_violations, isolated, rocr_before, wait_until};

use super::rig::{Rig, device, pattern, stepped};

/// The elements in 2 MiB.
const CHUNK: usize = 1 << 19;

/// Runs `body` in a process of its own, where there is virtual memory. Elsewhere the error must say
/// what has it.
#[track_caller]
fn with_buffer(env: &[(&str, &str)], body: impl FnOnce(&Rig, GrowingBuffer<u32>)) {
    isolated(env, || {
        let rig = Rig::new(0);
        let buffer = rig.gpu.growing_buffer(128 * CHUNK);
        if rocr_before(6, 1) {
            assert_error(buffer, ErrorKind::Unsupported, &["ROCm 6.1", "GPU 0"]);
        } else {
            body(&rig, buffer.unwrap());
            assert_no_violations();
        }
    });
}

fn chunks(buffer: &GrowingBuffer<u32>) -> usize {
    buffer.resident_bytes().unwrap() / (4 * CHUNK)
}

#[test]
fn it_grows_under_running_work_and_keeps_its_address() {
    with_buffer(&[], |rig, mut buffer| {
        let (stream, address) = (rig.stream(), buffer.tracked_ptr());
        assert_eq!((buffer.len(), chunks(&buffer)), (0, 0));
        stream.fill(buffer.grow(CHUNK - 10).unwrap(), 1).unwrap();
        let gate = rig.gate(&stream).reached();
        stream.fill(buffer.grow(20).unwrap(), 2).unwrap();
        // A kernel across the seam between two mappings.
        let seam = CHUNK - 15..CHUNK + 10;
        (rig.step(&stream, buffer.slice_mut(seam.clone()).unwrap(), 7)).unwrap();
        assert_eq!((buffer.tracked_ptr(), chunks(&buffer)), (address, 2));
        drop(gate);
        let expected = [[stepped(1, 7); 5].as_slice(), &[stepped(2, 7); 20]].concat();
        assert_eq!(
            stream.download(buffer.slice(seam).unwrap()).unwrap(),
            expected
        );
    });
}

#[test]
fn copy_engines_and_other_gpus_reach_old_and_new_parts() {
    with_buffer(&[], |rig, mut buffer| {
        let (stream, peer, values) = (rig.stream(), Rig::new(1), pattern(2 * CHUNK + 100));
        let far = peer.stream();
        (stream.upload_into(&values[..100], buffer.grow(100).unwrap())).unwrap();
        assert_eq!(far.download(&buffer).unwrap(), values[..100]);
        (stream.upload_into(&values[100..], buffer.grow(2 * CHUNK).unwrap())).unwrap();
        assert!(stream.download(&buffer).unwrap() == values);

        (peer.step(&far, buffer.slice_mut(2 * CHUNK..).unwrap(), 1)).unwrap();
        let last = stream.download(buffer.slice(2 * CHUNK + 99..).unwrap());
        assert_eq!(last.unwrap(), [stepped(values[2 * CHUNK + 99], 1)]);
    });
}

#[test]
fn memory_goes_back_only_when_its_work_has_finished() {
    with_buffer(&[], |rig, mut buffer| {
        let (stream, mut out) = (rig.stream(), rig.gpu.pinned::<u32>(4).unwrap());
        buffer.resize(4 * CHUNK).unwrap();
        let end = 4 * CHUNK - 4..;
        let mut use_the_end = |buffer: &mut GrowingBuffer<u32>, value| {
            (stream.fill(buffer.slice_mut(end.clone()).unwrap(), value)).unwrap();
            (stream.copy(buffer.slice(end.clone()).unwrap(), &mut out)).unwrap();
        };
        let first = rig.gate(&stream);
        use_the_end(&mut buffer, 1);
        let first_use = stream.record().unwrap();
        buffer.resize(1).unwrap();

        // It grows again over the same memory, which the first shrink must then leave alone.
        buffer.resize(4 * CHUNK).unwrap();
        let second = rig.gate(&stream);
        use_the_end(&mut buffer, 2);
        buffer.resize(CHUNK + 1).unwrap();
        drop(first);
        first_use.synchronize().unwrap();
        rig.gpu.trim().unwrap();
        assert_eq!(chunks(&buffer), 4);

        drop(second);
        wait_until(|| chunks(&buffer) == 2);
        assert_eq!(*out.read().unwrap(), [2; 4]);
        buffer.resize(0).unwrap();
        assert_eq!(chunks(&buffer), 0);
    });
}

#[test]
fn whatever_may_still_name_the_end_keeps_it() {
    with_buffer(&[], |rig, mut buffer| {
        let stream = rig.stream();
        buffer.resize(2 * CHUNK).unwrap();
        let end = buffer.share().slice(2 * CHUNK - 3..).unwrap();
        buffer.resize(1).unwrap();
        stream.fill(&end, 4).unwrap();
        assert_eq!(stream.download(&end).unwrap(), [4; 3]);
        drop(end);

        // Once its address is known, any work in flight may be using it.
        buffer.as_ptr();
        let gate = rig.gate(&stream);
        buffer.resize(1).unwrap();
        assert_eq!(chunks(&buffer), 2);
        drop(gate);
        wait_until(|| chunks(&buffer) == 1);
    });
}

#[test]
fn a_failed_write_that_is_cut_off_no_longer_counts() {
    with_buffer(&[], |rig, mut buffer| {
        let stream = rig.stream();
        stream.fill(buffer.grow(8).unwrap(), 3).unwrap();
        stream.synchronize().unwrap();
        rig.trap(&stream, buffer.slice_mut(6..).unwrap());
        assert_error(buffer.synchronize(), ErrorKind::Trap, &[]);
        buffer.resize(6).unwrap();
        buffer.synchronize().unwrap();
        assert_eq!(rig.stream().download(&buffer).unwrap(), [3; 6]);
    });
}

#[test]
fn it_shares_the_gpus_memory_with_the_cache() {
    with_buffer(&[("HSA_RS_SIM_VRAM", "160M")], |rig, mut buffer| {
        let stream = rig.stream();
        buffer.resize(1).unwrap();
        let hoard = stream.alloc::<u32>(40 * CHUNK).unwrap();
        assert_error(buffer.resize(50 * CHUNK), ErrorKind::OutOfMemory, &["grow"]);
        assert_eq!((buffer.len(), chunks(&buffer)), (1, 1));
        drop(hoard);
        buffer.resize(50 * CHUNK).unwrap();

        // An allocation waits for memory that only awaits its work.
        let (opener, opened) = std::sync::mpsc::channel::<()>();
        stream.callback(move || _ = opened.recv()).unwrap();
        stream.fill(buffer.slice_mut(..1).unwrap(), 0).unwrap();
        buffer.resize(1).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            drop(opener);
        });
        stream.alloc::<u32>(40 * CHUNK).unwrap();

        assert_error(
            buffer.resize(100 * CHUNK),
            ErrorKind::OutOfMemory,
            &["has only"],
        );
        assert_error(
            buffer.grow(usize::MAX),
            ErrorKind::InvalidArgument,
            &["at most"],
        );
    });
}

#[test]
fn a_dropped_one_releases_everything() {
    isolated(&[], || {
        let injector = hsa::inject::Injector::install().unwrap();
        let stream = device(0).stream().unwrap();
        if let Ok(mut buffer) = Device::open(0).unwrap().growing_buffer::<u8>(1 << 24) {
            stream.fill(buffer.grow(100).unwrap(), 1).unwrap();
            buffer.resize(5 << 20).unwrap();
            buffer.resize(1).unwrap();
        }
        drop(stream);
        hsa_runtime::shutdown().unwrap();
        // Queues are parked, and ROCr releases them itself.
        let mut unreleased = injector.ledger().unreleased();
        unreleased.retain(|(resource, _)| *resource != hsa::inject::Resource::Queue);
        assert_eq!(unreleased, []);
    });
}
