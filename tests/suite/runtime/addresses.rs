//! Addresses that have been handed out, and global variables.

use std::sync::mpsc;

use hsa_runtime::ErrorKind::InvalidArgument;
use hsa_runtime::{Arguments, Grid, In, Out, Ptr, Stream, Tracked, Untyped};
use hsa_tests::{assert_error, isolated, kernel_file};

use super::rig::{Rig, stepped};
use super::sharing::pause;

/// The first element behind each address, as a kernel reads it through a table.
fn gather(rig: &Rig, stream: &Stream, addresses: &[u64]) -> hsa_runtime::Buffer<u32> {
    let gather = rig.module.kernel::<(In<u64>, Out<u32>)>("gather").unwrap();
    let (table, count) = (stream.upload(addresses).unwrap(), addresses.len());
    let mut values = stream.alloc(count).unwrap();
    // SAFETY: callers pass addresses of buffers that are alive at the launch.
    unsafe { stream.launch(&gather, Grid::exact(count, count), (&table, &mut values)) }.unwrap();
    values
}

#[test]
fn an_address_works_on_every_gpu_that_is_open_or_opened_later() {
    isolated(&[], || {
        let (owner, open) = (Rig::new(0), Rig::new(1));
        let device = owner.stream().upload(&[1]).unwrap();
        let mut pinned = owner.gpu.pinned::<u32>(1).unwrap();
        let mut fine = owner.gpu.fine_grained::<u32>(1).unwrap();
        (pinned.write().unwrap()[0], fine.write().unwrap()[0]) = (2, 3);
        let in_place = owner.gpu.pin(vec![4_u32]).unwrap();
        device.synchronize().unwrap();
        let addresses = [
            device.as_ptr().address(),
            pinned.as_ptr() as u64,
            fine.slice(..).unwrap().as_ptr().address(),
            in_place.slice(..).unwrap().as_ptr().address(),
        ];
        for rig in [owner, open, Rig::new(5)] {
            let stream = rig.stream();
            let values = gather(&rig, &stream, &addresses);
            assert_eq!(stream.download(&values).unwrap(), [1, 2, 3, 4]);
        }
    });
}

#[test]
fn a_kernel_reads_fresh_data_through_a_table() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let gather = rig.module.kernel::<(In<u64>, Out<u32>)>("gather").unwrap();
    let host = rig.gpu.pinned::<u32>(1).unwrap();
    let table = stream.upload(&[host.as_ptr() as u64]).unwrap();
    let mut values = stream.alloc::<u32>(4).unwrap();
    for round in 0..4 {
        // SAFETY: the stream is idle while the host writes, as another library would, and the kernel
        // touches one element of each buffer.
        unsafe {
            host.as_ptr().write(round as u32);
            let value = values.slice_mut(round..=round).unwrap();
            stream
                .launch(&gather, Grid::exact(1, 1), (&table, value))
                .unwrap();
        }
        stream.synchronize().unwrap();
    }
    assert_eq!(stream.download(&values).unwrap(), [0, 1, 2, 3]);
}

#[test]
fn memory_whose_address_was_handed_out_outlives_the_work_before_its_drop() {
    for limit in ["", "0"] {
        isolated(&[("HSA_RS_CACHE_LIMIT", limit)], || {
            let rig = Rig::new(0);
            let (owner, reader) = (rig.stream(), rig.stream());
            let buffer = owner.upload(&[7]).unwrap();
            owner.synchronize().unwrap();
            let gate = rig.gate(&reader);
            let values = gather(&rig, &reader, &[buffer.as_ptr().address()]);
            drop(buffer);
            let _next = owner.upload(&[8]).unwrap();
            owner.synchronize().unwrap();
            drop(gate);
            assert_eq!(reader.download(&values).unwrap(), [7]);
        });
    }
}

#[test]
fn tracked_pointers_are_ordered_reachable_and_kept_alive() {
    let (rig, far) = (Rig::new(0), Rig::new(1));
    let (writer, reader) = (far.stream(), rig.stream());
    let gather = (rig.module.kernel::<(In<Ptr<u32>>, Out<u32>)>("gather")).unwrap();
    let mut peer = writer.zeros::<u32>(2).unwrap();
    let mut host = rig.gpu.pinned::<u32>(1).unwrap();
    let pointers = [peer.slice(1..).unwrap().tracked_ptr(), host.tracked_ptr()];
    let table = reader.upload(&pointers).unwrap();
    let mut values = reader.alloc::<u32>(4).unwrap();
    for round in 0..2 {
        let _release = pause(&writer);
        host.write().unwrap()[0] = 10 + round as u32;
        writer.fill(&mut peer, 20 + round as u32).unwrap();
        let out = values.slice_mut(2 * round..2 * round + 2).unwrap();
        let arguments = Tracked::new((&table, out)).reads(&peer).reads(&host);
        // SAFETY: two work-items touch two elements of each argument, and one behind each pointer.
        unsafe { reader.launch(&gather, Grid::exact(2, 2), arguments) }.unwrap();
    }
    drop((peer, host));
    let _reused = writer.upload(&[0_u32; 2]).unwrap();
    assert_eq!(reader.download(&values).unwrap(), [20, 10, 21, 11]);
}

#[test]
fn borrowed_arguments_arrive_in_each_form() {
    let rig = Rig::new(0);
    let (stream, grid) = (rig.stream(), Grid::exact(1, 1));
    let [step, increment] =
        ["step", "increment"].map(|it| rig.module.kernel::<Untyped>(it).unwrap());
    let x = stream.upload(&[1_u32]).unwrap().share();
    let (address, n, k) = (x.address(), 1_u32, 5_u32);
    let block = [address, 1 | 7 << 32];
    let block = bytemuck::cast_slice(&block);
    let values = [
        (&raw const address).cast(),
        (&raw const n).cast(),
        (&raw const k).cast(),
    ];
    // SAFETY: each kernel touches the one element of x, and `values` are those of `step`.
    let launch = |kernel, raw: hsa_runtime::RawArguments| unsafe {
        stream.launch(kernel, grid, Tracked::new(raw.tracked()).writes(&x))
    };
    // SAFETY: as above.
    let (gathered, too_few) = unsafe {
        (
            Arguments::gathered(&step, &values),
            Arguments::gathered(&step, &values[..2]),
        )
    };
    launch(&step, Arguments::packed_ref(block)).unwrap();
    launch(&increment, Arguments::pointers(&[address])).unwrap();
    launch(&step, gathered).unwrap();

    let refused = |result, words| assert_error(result, InvalidArgument, words);
    refused(
        launch(&step, Arguments::packed_ref(&block[..12])),
        &["16 bytes"],
    );
    refused(launch(&step, Arguments::pointers(&[0; 3])), &["argument 1"]);
    refused(launch(&step, too_few), &["3 arguments, not 2"]);
    refused(launch(&increment, gathered), &["1 argument"]);
    let expected = stepped(stepped(1, 7) + 1, 5);
    assert_eq!(stream.download(&x).unwrap(), [expected]);
}

#[test]
fn all_buffers_of_one_global_are_ordered() {
    let rig = Rig::new(0);
    let (writer, reader) = (rig.stream(), rig.stream());
    let module = rig.gpu.load(&kernel_file("globals.hsaco")).unwrap();
    let primes = || module.global::<i32>("primes").unwrap();
    let (release, released) = mpsc::channel::<()>();
    writer.callback(move || _ = released.recv()).unwrap();
    writer.fill(&mut primes(), 1).unwrap();
    let mut copy = reader.alloc(8).unwrap();
    reader.copy(&primes(), &mut copy).unwrap();
    drop(release);
    assert_eq!(reader.download(&copy).unwrap(), [1; 8]);
    assert_error(
        reader.copy(&primes(), &mut primes()),
        InvalidArgument,
        &["overlap"],
    );
}

#[test]
fn a_constant_can_be_read_and_not_written() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let mut squares = rig.module.global::<u32>("squares").unwrap();
    assert_error(stream.fill(&mut squares, 0), InvalidArgument, &["const"]);
    assert_error(
        rig.step(&stream, &mut squares, 0),
        InvalidArgument,
        &["const"],
    );
    assert_eq!(stream.download(&squares).unwrap(), [0, 1, 4, 9]);
}
