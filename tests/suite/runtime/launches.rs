//! Arguments, grids and limits of launches.

use hsa_runtime::ErrorKind::{InvalidArgument, NotFound};
use hsa_runtime::{
    Arguments, DevicePtr, Grid, Groups, In, InOut, InOutSlice, InSlice, Local, Out, Untyped,
};
use hsa_tests::{assert_error, kernel_file};

use super::rig::{Rig, device, one, pattern, stepped};

#[test]
fn a_signature_is_checked_for_count_size_and_kind() {
    let module = Rig::new(0).module;
    let words = ["step", "takes 3 arguments", "not 2"];
    assert_error(
        module.kernel::<(InOut<u32>, u32)>("step"),
        InvalidArgument,
        &words,
    );
    let four = module.kernel::<(InOut<u32>, u32, u32, u32)>("step");
    assert_error(four, InvalidArgument, &["not 4"]);
    let words = [
        "argument 1 is a value of 4 bytes",
        "a value of 8 bytes was given",
    ];
    assert_error(
        module.kernel::<(InOut<u32>, u64, u32)>("step"),
        InvalidArgument,
        &words,
    );
    let words = ["argument 0 is a pointer"];
    assert_error(
        module.kernel::<(u64, u32, u32)>("step"),
        InvalidArgument,
        &words,
    );
    assert_error(
        module.kernel::<()>("stpe"),
        NotFound,
        &["stpe", "step", "mix"],
    );
}

#[test]
fn work_items_see_their_geometry_in_both_versions() {
    let gpu = device(0);
    let stream = gpu.stream().unwrap();
    for file in ["streams/geometry_v4.hsaco", "streams/geometry_v5.hsaco"] {
        let kernel = gpu
            .load(&kernel_file(file))
            .unwrap()
            .kernel::<(Out<[u32; 4]>,)>("where")
            .unwrap();
        for (items, size) in [(8192u32, 64u32), (1000, 256), (5, 64)] {
            let mut out = stream.alloc(items as usize).unwrap();
            // SAFETY: each work-item writes its own element.
            unsafe { stream.launch(&kernel, Grid::exact(items, size), (&mut out,)) }.unwrap();
            let own_size = |i: u32| size.min(items - i / size * size);
            let expected = (0..items).map(|i| [i, own_size(i), items.div_ceil(size), 1]);
            assert!(
                stream.download(&out).unwrap().into_iter().eq(expected),
                "{file}, {items}"
            );
        }
    }
}

#[test]
fn a_bad_grid_is_refused_and_the_stream_goes_on() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let mut x = stream.upload(&[7]).unwrap();
    // SAFETY: the kernel touches one element.
    let mut launch = |grid| unsafe { stream.launch(&rig.step, grid, (&mut x, 1, 1)) };
    let cases: [(Grid, &[&str]); 7] = [
        (
            Grid::new(Groups::new(1 << 24), 256),
            &["4294967296", "along x"],
        ),
        (Grid::new(Groups::new([1, u64::MAX]), [1, 2]), &["along y"]),
        (Grid::covering(-1, 64), &["along x"]),
        (Grid::covering(10, 0), &["group size"]),
        (Grid::covering(10, 2048), &["1024"]),
        (Grid::covering([64, 64], [64, 32]), &["1024"]),
        (Grid::exact(1000, 256), &["whole groups", "Grid::covering"]),
    ];
    for (grid, words) in cases {
        assert_error(launch(grid), InvalidArgument, words);
    }
    launch(Grid::covering(0, 64)).unwrap();
    launch(one()).unwrap();
    assert_eq!(stream.download(&x).unwrap(), [stepped(7, 1)]);

    let largest = Grid::new(Groups::new((1 << 24) - 1), 256);
    assert_eq!(largest.items(), [4_294_967_040, 1, 1]);
    // SAFETY: the graph checks the launch and is never replayed.
    unsafe { rig.gpu.graph().launch(&rig.step, largest, (&mut x, 1, 1)) }.unwrap();
}

#[test]
fn a_kernel_of_another_device_is_refused() {
    let (rig, stream) = (Rig::new(0), device(1).stream().unwrap());
    let mut x = stream.upload(&[1]).unwrap();
    assert_error(
        rig.step(&stream, &mut x, 1),
        InvalidArgument,
        &["belongs to", "load the module"],
    );
}

#[test]
fn local_pointers_get_aligned_blocks_of_lds() {
    let gpu = device(0);
    let stream = gpu.stream().unwrap();
    let module = gpu.load(&kernel_file("streams/geometry_v5.hsaco")).unwrap();
    let reverse = module
        .kernel::<(InOut<u64>, Local, Local)>("reverse")
        .unwrap();
    let mut values: Vec<u64> = (0..64).map(|i| 0x0123_4567_89ab * (i + 1)).collect();
    let mut x = stream.upload(&values).unwrap();
    let mut launch = |size, high| {
        let args = (&mut x, Local::bytes(67), Local::bytes(high));
        // SAFETY: a launch that is not refused has 64 elements in the buffer and in both blocks.
        unsafe { stream.launch(&reverse, Grid::exact(size, size), args) }
    };
    assert_error(launch(32, 512), InvalidArgument, &["requires [64, 1, 1]"]);
    assert_error(launch(64, 65536), InvalidArgument, &["LDS", "65536"]);
    launch(64, 512).unwrap();
    values.reverse();
    assert_eq!(stream.download(&x).unwrap(), values);
    assert_error(
        reverse.with_lds(65537),
        InvalidArgument,
        &["65537", "65536"],
    );
}

#[test]
fn recursion_gets_a_stack_within_the_limit() {
    let gpu = device(0);
    let stream = gpu.stream().unwrap();
    let module = gpu.load(&kernel_file("streams/stacks.hsaco")).unwrap();
    let fib = module.kernel::<(u32, Out<u32>)>("fib").unwrap();
    for size in [163_856, 8 << 30] {
        assert_error(
            fib.with_stack(size),
            InvalidArgument,
            &["scratch", "131056"],
        );
    }
    for kernel in [fib.with_stack(32 << 10).unwrap(), fib] {
        let mut out = stream.alloc(1).unwrap();
        // SAFETY: fifteen small frames fit in either stack.
        unsafe { stream.launch(&kernel, one(), (15, &mut out)) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [610]);
    }
}

#[test]
fn a_vouched_kernel_takes_its_lengths_from_slices() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let kernel = rig
        .module
        .kernel::<(InSlice<u32>, InOutSlice<u32>)>("add_slices")
        .unwrap();
    // SAFETY: the kernel checks its index against both lengths.
    let add = unsafe { kernel.vouch() };
    let (a, mut b) = (
        stream.upload(&[1, 2, 3]).unwrap(),
        stream.upload(&[10; 5]).unwrap(),
    );
    stream
        .run(
            &add,
            Grid::covering(999, 64),
            (&a, b.slice_mut(1..).unwrap()),
        )
        .unwrap();
    let nothing = stream.alloc(0).unwrap();
    stream
        .run(&add, Grid::covering(999, 64), (&nothing, &mut b))
        .unwrap();
    assert_eq!(stream.download(&b).unwrap(), [10, 11, 12, 13, 10]);
}

#[test]
fn untyped_arguments_are_checked_at_the_launch() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let step = rig.module.kernel::<Untyped>("step").unwrap();
    let mut x = stream.upload(&pattern(100)).unwrap();
    // SAFETY: arguments that pass the check name the 100 elements of x.
    let launch = |args: &Arguments| unsafe { stream.launch(&step, Grid::covering(100, 64), args) };

    let short = launch(Arguments::new().buffer_mut(&mut x).value(100u32));
    assert_error(short, InvalidArgument, &["takes 3"]);
    let wide = launch(
        Arguments::new()
            .buffer_mut(&mut x)
            .value(100u64)
            .value(1u32),
    );
    assert_error(wide, InvalidArgument, &["argument 1"]);
    assert_error(
        launch(&Arguments::packed(&[0; 12])),
        InvalidArgument,
        &["16 bytes"],
    );

    launch(
        Arguments::new()
            .buffer_mut(&mut x)
            .value(100u32)
            .raw(&1u32.to_le_bytes()),
    )
    .unwrap();
    let address = x.as_ptr();
    launch(Arguments::new().pointer(address).value(100u32).value(2u32)).unwrap();
    let block = [address.address(), 3 << 32 | 100];
    launch(&Arguments::packed(bytemuck::cast_slice(&block))).unwrap();
    let expected = pattern(100).into_iter().map(|x| (1..=3).fold(x, stepped));
    assert!(stream.download(&x).unwrap().into_iter().eq(expected));
}

#[test]
fn buffers_behind_a_table_of_pointers_are_ordered_when_declared() {
    let rig = Rig::new(0);
    let (producer, consumer) = (rig.stream(), rig.stream());
    let (near, far) = (
        producer.upload(&[5u32]).unwrap(),
        device(1).stream().unwrap().upload(&[6u32]).unwrap(),
    );
    let table = consumer
        .upload(&[&near, &far].map(|buffer| buffer.as_ptr().address()))
        .unwrap();
    let mut out = consumer.alloc::<u32>(2).unwrap();
    let gather = rig.module.kernel::<Untyped>("gather").unwrap();
    let mut args = Arguments::new();
    args.buffer(&table)
        .buffer_mut(&mut out)
        .reads(&near)
        .reads(&far);
    // SAFETY: two work-items each follow one valid pointer.
    unsafe { consumer.launch(&gather, Grid::exact(2, 2), &args) }.unwrap();
    drop(args);
    drop((near, far));
    assert_eq!(consumer.download(&out).unwrap(), [5, 6]);
    rig.module.kernel::<(In<u64>, DevicePtr)>("gather").unwrap();
}

#[test]
fn arguments_in_vram_are_fresh_each_time_round_their_ring() {
    hsa_tests::isolated(&[("HSA_RS_KERNARGS_IN_VRAM", "1")], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.upload(&[1]).unwrap();
        (0..4000).for_each(|k| rig.step(&stream, &mut x, k).unwrap());
        assert_eq!(stream.download(&x).unwrap(), [(0..4000).fold(1, stepped)]);
    });
}

/// A tensor that is another buffer each time that it is asked.
struct Fickle([hsa_runtime::Buffer<u32>; 2], std::cell::Cell<usize>);

impl hsa_runtime::AsSlice for Fickle {
    type Element = u32;

    fn as_slice(&self) -> hsa_runtime::Slice<'_, u32> {
        (&self.0[self.1.replace(self.1.get() + 1) % 2]).into()
    }
}

#[test]
fn a_launch_tracks_the_buffer_whose_address_it_passes() {
    hsa_tests::isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut sum = stream.zeros(1).unwrap();
        let tensor = Fickle([1, 1].map(|it| stream.upload(&[it]).unwrap()), 0.into());
        let gate = rig.gate(&stream);
        // SAFETY: the kernel touches one element of each.
        unsafe { stream.launch(&rig.mix, one(), (&tensor, &mut sum, 1, 0)) }.unwrap();
        // Whichever it got must not be overwritten before it has been read.
        for mut buffer in tensor.0 {
            rig.stream().fill(&mut buffer, 9).unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
        drop(gate);
        assert_eq!(stream.download(&sum).unwrap(), [1]);
    });
}
