//! Addresses that have been handed out, and global variables.

use std::sync::mpsc;

use hsa_runtime::ErrorKind::InvalidArgument;
use hsa_runtime::{Grid, In, Out, Stream};
use hsa_tests::{assert_error, isolated, kernel_file};

use super::rig::Rig;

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
