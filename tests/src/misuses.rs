//! Programs that must not compile, as doc tests.
//!
//! Each has a twin that differs only in the misuse and must compile, so none passes through a typo,
//! and no test depends on a compiler's wording. Nightly rustdoc checks the error codes too.

macro_rules! program {
    ($mode:expr, $($body:tt)*) => {
        concat!(
            "```", $mode, "\n",
            "use std::{mem, rc::Rc, sync::Arc, thread};
             use hsa::{Allocation, Barrier, LockedVec, Queue, RawCopy, Signal, Transfer};
             use hsa_runtime::*;
             type Copier = (InSlice<u32>, OutSlice<u32>);
             fn case(
                 gpu: Device, stream: Stream, grid: Grid, mut graph: Graph,
                 kernel: Kernel<Copier>, vouched: SafeKernel<Copier>,
                 mut a: Buffer<u32>, mut b: Buffer<u32>, mut host: HostBuffer<u32>,
                 mut vector: Vec<u32>, mut block: Allocation, other: Allocation,
                 queue: Queue, signal: Signal,
             ) -> Result<()> {\n",
            stringify!($($body)*),
            "\nOk(()) }\n```\n"
        )
    };
}

macro_rules! misuses {
    ($($name:ident, $code:ident: { $($wrong:tt)* } instead of { $($right:tt)* })*) => {$(
        #[doc = program!(concat!("compile_fail,", stringify!($code)), $($wrong)*)]
        #[doc = program!("no_run", $($right)*)]
        mod $name {}
    )*};
}

// Host memory under a transfer.
misuses! {
    pinned_memory_changed_without_waiting, E0608:
        { stream.copy(&host, &mut a)?; host[0] = 2; } instead of
        { stream.copy(&host, &mut a)?; host.write()?[0] = 2; }
    a_copy_into_what_the_host_reads, E0502:
        { let seen = host.read()?; stream.copy(&a, &mut host)?; drop(seen); } instead of
        { let seen = host.read()?; stream.copy(&host, &mut a)?; drop(seen); }
    a_copy_from_what_the_host_writes, E0502:
        { let open = host.write()?; stream.copy(&host, &mut a)?; drop(open); } instead of
        { let open = host.write()?; drop(open); stream.copy(&host, &mut a)?; }
    elements_kept_past_their_guard, E0505:
        { let seen = host.read()?; let first = &seen[0]; drop(seen); dbg!(first); } instead of
        { let seen = host.read()?; let first = seen[0]; drop(seen); dbg!(first); }
    an_asynchronous_copy_from_borrowed_memory, E0277:
        { stream.copy(&vector[..], &mut a)?; } instead of
        { stream.upload_into(&vector[..], &mut a)?; }
    a_pin_of_borrowed_memory, E0308:
        { mem::forget(gpu.pin::<u32>(&mut vector[..])?); } instead of
        { mem::forget(gpu.pin::<u32>(vector)?); }
    a_leaked_transfer_of_a_borrowed_block, E0277:
        { mem::forget(Transfer::start(&mut block, other)?); } instead of
        { mem::forget(Transfer::start(block, other)?); }
    the_source_of_a_transfer_freed, E0382:
        { let copy = Transfer::start(other, block)?; drop(block); } instead of
        { let (_, block) = Transfer::start(other, block)?.wait()?; drop(block); }
    a_transfer_of_a_foreign_kind_of_buffer, E0277:
        { struct Mine; impl hsa::CopyBuffer for Mine {} } instead of
        { fn takes(_: impl hsa::CopyBuffer) {} takes(LockedVec::new(vector, &[])?); }
}

// Elements that are not plain data.
misuses! {
    booleans_on_the_device, E0277:
        { stream.alloc::<bool>(1)?; } instead of
        { stream.alloc::<u8>(1)?; }
    strings_on_the_device, E0277:
        { stream.upload(&[String::new()])?; } instead of
        { stream.upload(String::new().as_bytes())?; }
    references_on_the_device, E0277:
        { stream.upload(&[&1_u32])?; } instead of
        { stream.upload(&[1_u32])?; }
    a_cast_to_characters, E0277:
        { a.slice(..)?.cast::<char>()?; } instead of
        { a.slice(..)?.cast::<f32>()?; }
    booleans_read_from_a_block, E0277:
        { block.read(0, &mut [false])?; } instead of
        { block.read(0, &mut [0_u8])?; }
    uninitialised_bytes_uploaded, E0277:
        { stream.upload(&[mem::MaybeUninit::<u32>::uninit()])?; } instead of
        { stream.upload(&[0_u32])?; }
}

// Aliasing and lifetimes on the device.
misuses! {
    a_copy_onto_itself, E0502:
        { stream.copy(a.slice(..2)?, a.slice_mut(1..3)?)?; } instead of
        { let (left, right) = a.split_at_mut(2)?; stream.copy(&left, right)?; }
    one_buffer_as_input_and_output, E0502:
        { stream.run(&vouched, grid, (&a, &mut a))?; } instead of
        { stream.run(&vouched, grid, (&a, &mut b))?; }
    a_shared_buffer_as_output, E0277:
        { stream.run(&vouched, grid, (&a, &b))?; } instead of
        { stream.run(&vouched, grid, (&a, b.slice_mut(..)?))?; }
    a_slice_of_a_dropped_buffer, E0505:
        { let part = a.slice(..1)?; drop(a); stream.download(part)?; } instead of
        { let part = a.slice(..1)?; stream.download(part)?; drop(a); }
    a_buffer_made_longer, E0616:
        { a.len = 1 << 40; } instead of
        { a = stream.alloc(1 << 40)?; }
    a_buffer_pointed_elsewhere, E0614:
        { *a.as_ptr() = DevicePtr::NULL; } instead of
        { let address: DevicePtr = a.as_ptr(); }
}

// Device code and raw addresses from safe code.
misuses! {
    a_safe_launch, E0133:
        { stream.launch(&kernel, grid, (&a, &mut b))?; } instead of
        { unsafe { stream.launch(&kernel, grid, (&a, &mut b))? }; }
    a_safe_launch_in_a_graph, E0133:
        { graph.launch(&kernel, grid, (&a, &mut b))?; } instead of
        { graph.run(&vouched, grid, (&a, &mut b))?; }
    a_run_that_nobody_vouched_for, E0308:
        { stream.run(&kernel, grid, (&a, &mut b))?; } instead of
        { stream.run(&unsafe { kernel.vouch() }, grid, (&a, &mut b))?; }
    a_vouched_kernel_with_a_smaller_stack, E0308:
        { stream.run(&vouched.kernel().with_stack(0)?, grid, (&a, &mut b))?; } instead of
        { let smaller: Kernel<Copier> = vouched.kernel().with_stack(0)?; }
    an_address_in_place_of_a_slice, E0277:
        { stream.run(&vouched, grid, (a.as_ptr(), &mut b))?; } instead of
        { stream.run(&vouched, grid, (a.slice(..)?, &mut b))?; }
    a_foreign_kind_of_argument, E0277:
        { struct Mine; impl Arg<InSlice<u32>> for Mine {} } instead of
        { fn takes(_: impl Arg<InSlice<u32>>) {} takes(&a); }
    a_safe_pin_of_an_address, E0133:
        { gpu.pin_raw(vector.as_mut_ptr(), 1)?; } instead of
        { gpu.pin(vector)?; }
    safe_constructors, E0133:
        { gpu.load_with_constructors(&[])?; } instead of
        { gpu.load(&[])?; }
    a_safe_buffer_from_an_address, E0133:
        { Buffer::<u32>::from_raw(&gpu, a.as_ptr(), 1)?; } instead of
        { unsafe { Buffer::<u32>::from_raw(&gpu, a.as_ptr(), 1)? }; }
    a_safe_packet, E0133:
        { queue.submit(&[Barrier::new().into()])?; } instead of
        { unsafe { queue.submit(&[Barrier::new().into()])? }; }
    a_safe_copy_between_addresses, E0133:
        { RawCopy::new(8, gpu.agent(), 16, gpu.agent(), 8).submit(&signal)?; } instead of
        { let _described = RawCopy::new(8, gpu.agent(), 16, gpu.agent(), 8); }
}

// Callbacks and threads.
misuses! {
    a_stream_callback_that_borrows, E0373:
        { stream.callback(|| vector.clear())?; } instead of
        { stream.callback(move || vector.clear())?; }
    a_signal_callback_that_borrows, E0373:
        { signal.when_below(1, || vector.clear())?; } instead of
        { signal.when_below(1, move || vector.clear())?; }
    a_callback_that_may_not_change_threads, E0277:
        { let shared = Rc::new(1); stream.callback(move || drop(shared))?; } instead of
        { let shared = Arc::new(1); stream.callback(move || drop(shared))?; }
    elements_that_may_not_change_threads, E0277:
        { fn send<T: Pod>(host: HostBuffer<T>) { thread::spawn(move || drop(host)); } } instead of
        { fn send<T: Pod + Send>(host: HostBuffer<T>) { thread::spawn(move || drop(host)); } }
}
