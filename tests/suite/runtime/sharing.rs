//! What runtimes and tensor libraries build on: shared slices, lookup by address, their own types.

use std::sync::mpsc;

use hsa_runtime::ErrorKind::{InUse, InvalidArgument, NotFound, Trap};
use hsa_runtime::{
    AddressMap, AsSlice, AsSliceMut, Buffer, Grid, SharedSlice, Slice, SliceMut, Stream,
};
use hsa_tests::{assert_error, isolated, wait_until};

use super::rig::{Rig, device, mixed, stepped};

/// Holds up the stream until the result is dropped.
pub fn pause(stream: &Stream) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel::<()>();
    stream.callback(move || _ = released.recv()).unwrap();
    release
}

#[test]
fn two_outputs_of_one_launch_lie_in_one_allocation() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let arena = stream.upload(&[1_u32, 2, 3, 4]).unwrap().share();
    let (from, to) = (arena.slice(..2).unwrap(), arena.slice(2..).unwrap());
    // SAFETY: the kernel touches two elements of each.
    unsafe { stream.launch(&rig.mix, Grid::covering(2, 64), (&from, &to, 2, 8)) }.unwrap();
    let expected = [1, 2, mixed(1, 3, 8), mixed(2, 4, 8)];
    assert_eq!(stream.download(&arena).unwrap(), expected);

    stream.copy(&from, &to).unwrap();
    assert_eq!(stream.download(&arena).unwrap(), [1, 2, 1, 2]);
    let overlapping = stream.copy(&from, &arena.slice(1..3).unwrap());
    assert_error(overlapping, InvalidArgument, &["overlap"]);
}

#[test]
fn disjoint_slices_do_not_wait_for_each_other_and_overlapping_ones_do() {
    let gpu = device(0);
    let (slow, quick) = (gpu.stream().unwrap(), gpu.stream().unwrap());
    let arena = quick.zeros::<u32>(4).unwrap().share();
    let (left, right) = (arena.slice(..2).unwrap(), arena.slice(2..).unwrap());
    let release = pause(&slow);
    slow.fill(&left, 1).unwrap();
    quick.fill(&right, 2).unwrap();
    right.synchronize().unwrap();
    assert_eq!(quick.download(&right).unwrap(), [2, 2]);

    quick.fill(&arena.slice(1..3).unwrap(), 3).unwrap();
    assert!(!quick.is_done().unwrap());
    drop(release);
    right.synchronize().unwrap();
    assert!(slow.is_done().unwrap());
    assert_eq!(quick.download(&arena).unwrap(), [1, 3, 3, 2]);
}

#[test]
fn threads_that_write_the_same_slice_take_turns() {
    let rig = Rig::new(0);
    let cell = rig.stream().upload(&[1_u32]).unwrap().share();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let (rig, cell) = (&rig, cell.clone());
            scope.spawn(move || {
                let stream = rig.stream();
                (0..10).for_each(|_| rig.step(&stream, &cell, 5).unwrap());
            });
        }
    });
    let expected = (0..40).fold(1, |x, _| stepped(x, 5));
    assert_eq!(rig.stream().download(&cell).unwrap(), [expected]);
}

#[test]
fn a_failure_spoils_only_its_own_slice() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, other) = (rig.stream(), rig.stream());
        let arena = stream.upload(&[5_u32, 6]).unwrap().share();
        stream.synchronize().unwrap();
        let (spoiled, sound) = (arena.slice(..1).unwrap(), arena.slice(1..).unwrap());
        rig.trap(&stream, &spoiled);
        let error = assert_error(spoiled.synchronize(), Trap, &["give_up"]);
        assert_eq!(error.kernel(), Some("give_up"));
        assert_eq!(error.device(), rig.gpu.agent().pci_address().ok());
        sound.synchronize().unwrap();
        assert_eq!(other.download(&sound).unwrap(), [6]);
    });
}

#[test]
fn the_memory_lives_as_long_as_any_slice_of_it() {
    isolated(&[], || {
        let gpu = device(0);
        let stream = gpu.stream().unwrap();
        let in_use = || gpu.memory_stats().unwrap().in_use;
        let buffer = stream.upload(&[1_u8, 2, 3]).unwrap();
        let (before, last) = (in_use(), buffer.slice(2..).unwrap().share());
        drop(buffer);
        assert_eq!(in_use(), before);
        drop(stream.upload(&[7_u8; 3]).unwrap());
        assert_eq!(stream.download(&last).unwrap(), [3]);
        drop(last);
        assert_eq!(in_use(), 0);
    });
}

#[test]
fn no_shared_slice_writes_what_the_host_has_borrowed() {
    let gpu = device(0);
    let stream = gpu.stream().unwrap();
    let mut host = gpu.pin(vec![1_u32; 4]).unwrap();
    let shared = host.share();
    assert!(shared.is_on_host() && !stream.alloc::<u8>(1).unwrap().share().is_on_host());
    let reading = host.read().unwrap();
    assert_error(stream.fill(&shared, 2), InUse, &["guard"]);
    shared.synchronize().unwrap();
    drop(reading);
    let writing = host.write().unwrap();
    assert_error(stream.download(&shared), InUse, &["guard"]);
    drop(writing);

    let elements = host.into_vec().unwrap();
    stream.fill(&shared, 2).unwrap();
    assert_eq!(stream.download(&shared).unwrap(), [2; 4]);
    assert_eq!(elements, [1; 4]);
}

#[test]
fn casts_keep_the_bytes_and_refuse_what_does_not_fit() {
    let gpu = device(0);
    let stream = gpu.stream().unwrap();
    let floats = stream.upload(&[1.0_f32, -2.0]).unwrap();
    let bits = floats.cast::<u32>().unwrap();
    assert_eq!(stream.download(&bits).unwrap(), [0x3f80_0000, 0xc000_0000]);
    let bytes = bits.share().cast::<u8>().unwrap();
    let unaligned = bytes.slice(1..5).unwrap().cast::<u32>();
    assert_error(unaligned, InvalidArgument, &["aligned"]);
    assert_error(bits.cast::<[u8; 3]>(), InvalidArgument, &["8 bytes"]);

    let host = gpu.pin(vec![0x0102_u16; 2]).unwrap().cast::<u8>().unwrap();
    assert_eq!(host.into_vec().unwrap(), [2, 1, 2, 1]);
}

#[test]
fn an_address_map_finds_exactly_what_it_holds() {
    let stream = device(0).stream().unwrap();
    let arena = stream.upload(&[0_u32, 1, 2, 3, 4, 5]).unwrap().share();
    let (map, base) = (AddressMap::new(), arena.address());
    assert_eq!(map.insert(&arena.slice(1..3).unwrap()).unwrap(), base + 4);
    assert_eq!(map.insert(&arena.slice(3..5).unwrap()).unwrap(), base + 12);

    let found = |at| {
        map.find(base + at)
            .map(|(it, skip)| (it.address() - base, skip))
    };
    let expected = [None, Some((4, 0)), Some((4, 7)), Some((12, 0)), None];
    assert_eq!([3, 4, 11, 12, 20].map(found), expected);
    let second = map.get::<u32>(base + 16, 1).unwrap();
    assert_eq!(stream.download(&second).unwrap(), [4]);
    assert!(map.get::<u32>(base + 20, 0).unwrap().is_empty());
    assert_error(map.get::<u32>(base + 20, 1), NotFound, &["no allocation"]);
    assert_error(map.get::<u32>(base + 8, 2), InvalidArgument, &["overrun"]);
    assert_error(map.get::<u32>(base + 5, 1), InvalidArgument, &["aligned"]);
    assert_error(map.get::<u32>(base + 4, usize::MAX), InvalidArgument, &[]);

    for range in [0..2, 2..3, 4..6, 0..6] {
        assert_error(map.insert(&arena.slice(range).unwrap()), InUse, &[]);
    }
    assert_error(map.insert(&arena.slice(..0).unwrap()), InvalidArgument, &[]);
    assert_error(map.insert_at(u64::MAX, &arena, ()), InvalidArgument, &[]);
    map.insert_at(64, &arena, ()).unwrap();
    assert_eq!(map.get::<u8>(70, 1).unwrap().address(), base + 6);

    assert!(map.remove(base + 8).is_none() && map.remove(base + 4).is_some());
    map.retain(|address, _, ()| address != 64);
    assert_eq!((found(4), map.len()), (None, 1));

    let named = AddressMap::new();
    named.insert_at(base, &arena, "arena").unwrap();
    let seen = named.inspect(base + 23, |_, offset, name| (offset, *name));
    assert_eq!(seen, Some((23, "arena")));
}

/// Its elements are all but the first of a buffer.
struct Tensor(Buffer<u32>);

impl AsSlice for Tensor {
    type Element = u32;

    fn as_slice(&self) -> Slice<'_, u32> {
        self.0.slice(1..).unwrap()
    }
}

impl AsSliceMut for Tensor {}

#[test]
fn a_users_type_is_an_argument_like_any_buffer() {
    let rig = Rig::new(0);
    let (stream, mut graph) = (rig.stream(), rig.gpu.graph());
    let from = Tensor(stream.upload(&[9, 1]).unwrap());
    let mut to = Tensor(stream.upload(&[9, 0]).unwrap());
    stream.copy(&from, &mut to).unwrap();
    let grid = Grid::covering(1, 64);
    // SAFETY: the kernel touches one element of each.
    unsafe {
        stream
            .launch(&rig.mix, grid, (&from, &mut to, 1, 2))
            .unwrap();
        graph.launch(&rig.step, grid, (&mut to, 1, 4)).unwrap();
    }
    stream.replay(&graph).unwrap();
    let expected = [9, stepped(mixed(1, 1, 2), 4)];
    assert_eq!(stream.download(&to.0).unwrap(), expected);
    assert_eq!(SliceMut::from(&mut to).len(), 1);
}

#[test]
fn a_kept_value_is_dropped_after_the_work_and_holds_nothing_up() {
    let stream = device(0).stream().unwrap();
    let value = std::sync::Arc::new(());
    let holders = || std::sync::Arc::strong_count(&value);
    stream.keep(value.clone()).unwrap();
    assert_eq!(holders(), 1);

    let release = pause(&stream);
    let mut buffer = stream.zeros::<u8>(1).unwrap();
    stream.keep(value.clone()).unwrap();
    assert_eq!(holders(), 2);
    drop(release);
    wait_until(|| holders() == 1);

    struct SlowToDrop(mpsc::Receiver<()>);
    impl Drop for SlowToDrop {
        fn drop(&mut self) {
            _ = self.0.recv();
        }
    }
    let (release, (_finish, finished)) = (pause(&stream), mpsc::channel());
    stream.keep(SlowToDrop(finished)).unwrap();
    stream.fill(&mut buffer, 1).unwrap();
    drop(release);
    assert_eq!(stream.download(&buffer).unwrap(), [1]);
}

#[test]
fn a_kept_value_outlasts_a_trap_and_is_leaked_after_a_memory_fault() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (stream, value) = (rig.stream(), std::sync::Arc::new(()));
        let holders = || std::sync::Arc::strong_count(&value);
        let mut x = stream.zeros::<u32>(1).unwrap();
        let gate = rig.gate(&stream).reached();
        rig.trap(&stream, &mut x);
        stream.keep(value.clone()).unwrap();
        assert_eq!(holders(), 2);
        drop(gate);
        wait_until(|| holders() == 1);
        assert_error(stream.synchronize(), Trap, &[]);

        let store_at = rig
            .module
            .kernel::<(hsa_runtime::DevicePtr, i64)>("store_at");
        let (gate, wild) = (rig.gate(&stream), hsa_runtime::DevicePtr::new(0x7000));
        // SAFETY: no GPU has a mapping there, so the store faults and changes nothing.
        unsafe { stream.launch(&store_at.unwrap(), Grid::exact(1, 1), (wild, 0)) }.unwrap();
        stream.keep(value.clone()).unwrap();
        drop(gate);
        let error = stream.synchronize().unwrap_err();
        assert_eq!(error.device(), rig.gpu.agent().pci_address().ok());
        assert!(error.kernels().any(|name| name == "store_at"), "{error}");
        assert!(stream.keep(value.clone()).is_err());
        let runtime = hsa_tests::runtime();
        let leaked = || runtime.kept().into_iter().map(|it| it.to_string());
        wait_until(|| leaked().filter(|it| it.contains("Arc<()>")).count() == 2);
        assert_eq!(holders(), 3);
    });
}

#[test]
fn the_callers_own_memory_is_pinned_until_it_says_otherwise() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut elements = vec![1_u32; 3000];
        let start = elements.as_mut_ptr();
        // SAFETY: the vector is left alone until it has been unpinned.
        let pin = || unsafe { rig.gpu.pin_raw(start, 3000) };
        for k in [2, 3] {
            let mut pinned = pin().unwrap();
            assert_error(pin(), InUse, &["page"]);
            rig.step(&stream, &mut pinned, k).unwrap();
            pinned.unpin().unwrap();
        }
        let pinned = pin().unwrap();
        let shared: SharedSlice<u32> = pinned.share();
        assert_error(pinned.unpin(), InUse, &["shared slice"]);
        drop(shared);
        wait_until(|| pin().is_ok_and(|pinned| pinned.unpin().is_ok()));
        assert_eq!(elements, [stepped(stepped(1, 2), 3); 3000]);
    });
}

#[test]
fn unfilled_pinned_memory_is_not_written() {
    isolated(&[], || {
        let gpu = device(0);
        let mut used = gpu.pinned_unfilled::<u8>(5000).unwrap();
        used.write().unwrap().fill(7);
        drop(used);
        let again = gpu.pinned_unfilled::<u8>(5000).unwrap();
        assert_eq!(*again.read().unwrap(), [7; 5000]);
        drop(again);
        assert_eq!(*gpu.pinned::<u8>(5000).unwrap().read().unwrap(), [0; 5000]);
    });
}
