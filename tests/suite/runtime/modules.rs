//! Loading, globals, constructors and unloading.

use hsa_runtime::ErrorKind::{
    InUse, IncompatibleCodeObject, InvalidArgument, NotFound, Unsupported,
};
use hsa_runtime::{Arguments, Grid, In, InOut, Out, Reinterpret, Untyped};
use hsa_tests::{assert_error, isolated, kernel_file};

use super::rig::{Rig, device, one};

#[test]
fn code_for_another_chip_names_the_variable_that_chooses_it() {
    let file = kernel_file("handles_gfx908.hsaco");
    let words = ["gfx908", "HSA_RS_SIM_CHIP"];
    let kind = hsa::ErrorKind::IncompatibleCodeObject;
    assert_error(device(0).load(&file), kind, &words);
    assert_error(device(0).check_compatible(&file), kind, &words);
}

#[test]
fn globals_are_read_and_written_by_name() {
    let gpu = device(0);
    let (stream, module) = (
        gpu.stream().unwrap(),
        gpu.load(&kernel_file("globals.hsaco")).unwrap(),
    );
    let primes = module.global::<i32>("primes").unwrap();
    assert_eq!(
        stream.download(&primes).unwrap(),
        [2, 3, 5, 7, 11, 13, 17, 19]
    );
    assert_error(
        module.global::<f64>("taps"),
        InvalidArgument,
        &["20 bytes", "f64"],
    );
    assert_error(module.global::<f32>("tap"), NotFound, &["taps", "primes"]);

    let mut taps = module.global::<f32>("taps").unwrap();
    assert_error(
        stream.upload_into(&[1.0; 4], &mut taps),
        InvalidArgument,
        &["4 elements"],
    );
    let kernel = module
        .kernel::<(In<f32>, Out<f32>, Out<i32>, i32)>("globals")
        .unwrap();
    let (x, mut y, mut z) = (
        stream.zeros(128).unwrap(),
        stream.alloc(128).unwrap(),
        stream.alloc(128).unwrap(),
    );
    for base in [1.0, 6.0] {
        let values = [0.0, 1.0, 2.0, 3.0, 4.0].map(|tap| base + tap);
        stream.upload_into(&values, &mut taps).unwrap();
        // SAFETY: with no taps to sum, 128 work-items each write one element of y and z.
        unsafe { stream.launch(&kernel, Grid::exact(128, 128), (&x, &mut y, &mut z, 0)) }.unwrap();
        assert_eq!(stream.download(y.slice(..5).unwrap()).unwrap(), values);
    }
}

#[test]
fn constructors_and_destructors_run_once_and_only_from_unsafe_code() {
    let (gpu, file) = (device(0), kernel_file("streams/lifecycle.hsaco"));
    assert_error(
        gpu.load(&file),
        InvalidArgument,
        &["load_with_constructors"],
    );
    let stream = gpu.stream().unwrap();
    for explicitly in [true, false] {
        let mut farewell = gpu.fine_grained::<u32>(1).unwrap();
        // SAFETY: they touch the module's globals and `farewell`, which outlives the module.
        let module = unsafe { gpu.load_with_constructors(&file) }.unwrap();
        let address = farewell.as_ptr() as u64;
        stream
            .upload_into(&[address], &mut module.global("farewell").unwrap())
            .unwrap();
        // SAFETY: the kernel touches one global.
        unsafe { stream.launch(&module.kernel::<()>("bump").unwrap(), one(), ()) }.unwrap();
        match explicitly {
            true => module.close().unwrap(),
            false => drop(module),
        }
        stream.synchronize().unwrap();
        // A dropped module's destructors run once its last launch has been seen to finish.
        let farewell = &farewell.atomics().unwrap()[0];
        hsa_tests::wait_until(|| farewell.load(std::sync::atomic::Ordering::Acquire) == 42);
    }
}

#[test]
fn constructors_see_what_the_setup_wrote_and_do_not_run_if_it_fails() {
    let (gpu, file) = (device(0), kernel_file("streams/lifecycle.hsaco"));
    let stream = gpu.stream().unwrap();
    let mut kept = None;
    for name in ["constructed", "missing"] {
        let setup = |module: &hsa_runtime::Module| {
            kept = Some(module.global::<u32>("constructed")?);
            assert!(module.variable(name)?.is_writable());
            stream.upload_into(&[100], &mut module.global::<u32>(name)?)?;
            stream.synchronize()
        };
        // SAFETY: they touch only the module's globals.
        let loaded = unsafe { gpu.load_with_setup(&file, setup) };
        let value = stream.download(kept.as_ref().unwrap()).unwrap();
        if name == "missing" {
            assert_error(loaded, NotFound, &["missing"]);
            assert_eq!(value, [0]);
        } else {
            assert_eq!((loaded.is_ok(), value), (true, vec![141]));
        }
    }
}

#[test]
fn closing_waits_for_launches_and_refuses_while_kernels_live() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let mut x = stream.upload(&[1]).unwrap();
        assert_error(rig.module.clone().close(), InUse, &["kernel"]);
        let gate = rig.gate(&stream);
        rig.step(&stream, &mut x, 1).unwrap();
        let (
            done,
            Rig {
                module, step, mix, ..
            },
        ) = (stream.record().unwrap(), rig);
        drop((step, mix));
        let closer = std::thread::spawn(|| module.close());
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(!closer.is_finished() && !done.is_done().unwrap());
        drop(gate);
        closer.join().unwrap().unwrap();
        assert_eq!(stream.download(&x).unwrap(), [4]);
    });
}

#[test]
fn kernels_come_from_every_bundle_of_a_library() {
    let gpu = device(0);
    let (stream, module) = (
        gpu.stream().unwrap(),
        gpu.load(&kernel_file("formats/library.host")).unwrap(),
    );
    let mut out = stream.alloc::<i32>(1).unwrap();
    for (name, expected) in [("second", 2), ("first", 1)] {
        let kernel = module.kernel::<(Out<i32>,)>(name).unwrap();
        // SAFETY: the kernel writes one element.
        unsafe { stream.launch(&kernel, one(), (&mut out,)) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [expected]);
    }
    module.close().unwrap();
}

#[test]
fn compatibility_is_known_without_loading() {
    let gpu = device(0);
    gpu.check_compatible(&kernel_file("matmul_lds.ccob"))
        .unwrap();
    let mut other = kernel_file("triad.hsaco");
    // e_flags: the processor, here gfx908.
    other[48] = 0x30;
    assert_error(
        gpu.check_compatible(&other),
        IncompatibleCodeObject,
        &["gfx908", "gfx90a"],
    );
    assert_error(
        gpu.load(&other),
        IncompatibleCodeObject,
        &["gfx908", "gfx90a"],
    );
}

#[test]
fn types_and_constness_are_checked_where_they_were_recorded() {
    let gpu = device(0);
    let saxpy = gpu.load(&kernel_file("saxpy.hsaco")).unwrap();
    assert_error(
        saxpy.kernel::<(u32, i32, In<f32>, InOut<f32>)>("saxpy"),
        InvalidArgument,
        &["argument 1", "`float`", "i32", "Reinterpret"],
    );
    assert_error(
        saxpy.kernel::<(u32, f32, In<u8>, InOut<f32>)>("saxpy"),
        InvalidArgument,
        &["argument 2", "u8"],
    );
    assert_error(
        saxpy.kernel::<(u32, f32, In<f32>, In<f32>)>("saxpy"),
        InvalidArgument,
        &["argument 3", "write", "InOut"],
    );
    (saxpy.kernel::<(i32, [f32; 1], InOut<[f32; 4]>, Out<f32>)>("saxpy")).unwrap();

    let cxx = gpu.load(&kernel_file("formats/types.hsaco")).unwrap();
    cxx.kernel::<(In<i32>, Out<u32>)>("sum").unwrap();
    for refused in [
        cxx.kernel::<(In<f32>, Out<u32>)>("sum").map(drop),
        cxx.kernel::<(In<u32>, Out<usize>)>("sum").map(drop),
        cxx.kernel::<(In<u32>, In<u32>)>("sum").map(drop),
        cxx.kernel::<(In<f32>, In<f32>, In<f32>)>("plain").map(drop),
    ] {
        assert_error(refused, InvalidArgument, &["argument"]);
    }
}

#[test]
fn bits_can_be_passed_as_they_are() {
    type Bits = (u32, Reinterpret<u32>, Reinterpret<In<u32>>, InOut<f32>);
    let gpu = device(0);
    let (stream, module) = (
        gpu.stream().unwrap(),
        gpu.load(&kernel_file("saxpy.hsaco")).unwrap(),
    );
    let (two, x) = (2f32.to_bits(), stream.upload(&[5f32.to_bits()]).unwrap());
    let mut y = stream.upload(&[3f32]).unwrap();
    let saxpy = module.kernel::<Bits>("saxpy").unwrap();
    // SAFETY: the kernel touches one element of each buffer.
    unsafe { stream.launch(&saxpy, one(), (1, two, &x, &mut y)) }.unwrap();

    let saxpy = module.kernel::<Untyped>("saxpy").unwrap();
    for explicit in [false, true] {
        let mut arguments = Arguments::new();
        arguments.value(1).value(two).reinterpret().buffer(&x);
        if explicit {
            arguments.reinterpret();
        }
        // SAFETY: as above.
        let launched = unsafe { stream.launch(&saxpy, one(), &*arguments.buffer_mut(&mut y)) };
        assert_eq!(launched.is_ok(), explicit, "{launched:?}");
    }
    assert_eq!(stream.download(&y).unwrap(), [23.0]);
}

#[test]
fn each_definition_of_a_name_can_be_used() {
    let gpu = device(0);
    let file = ["formats/twins_1.hipfb", "formats/twins_2.hipfb"].map(kernel_file);
    let (stream, module) = (gpu.stream().unwrap(), gpu.load(&file.concat()).unwrap());
    let ambiguous = module.kernel::<(InOut<i32>,)>("fill");
    assert_error(ambiguous, NotFound, &["ambiguous", "@0", "@1"]);
    for (name, expected) in [
        ("fill@0", 111),
        ("fill@1", 222),
        ("look_up@1", 2),
        ("prime", 2),
    ] {
        let kernel = module.kernel::<(InOut<i32>,)>(name).unwrap();
        let mut out = stream.zeros(1).unwrap();
        // SAFETY: the kernel touches one element, and the first entry of a table.
        unsafe { stream.launch(&kernel, one(), (&mut out,)) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [expected], "{name}");
    }
    assert_error(module.global::<i32>("level"), NotFound, &["ambiguous"]);
    let level = module.global::<i32>("settings::level@1").unwrap();
    assert_eq!(stream.download(&level).unwrap(), [2]);
}

#[test]
fn a_hidden_argument_of_a_newer_compiler_is_named() {
    let mut file = kernel_file("streams/geometry_v5.hsaco");
    let (known, newer) = (b"hidden_grid_dims", b"hidden_new_thing");
    while let Some(at) = file.windows(16).position(|name| name == known) {
        file[at..][..16].copy_from_slice(newer);
    }
    let module = device(0).load(&file).unwrap();
    let name = module.kernels().next().unwrap().name();
    assert_error(
        module.kernel::<Untyped>(name),
        Unsupported,
        &["`hidden_new_thing`", "update hsa-runtime"],
    );
}

#[test]
fn an_error_gives_its_source_its_device_and_its_kernel() {
    use std::error::Error;

    let rig = super::rig::Rig::new(1);
    let damaged = rig.gpu.load(b"not a code object").unwrap_err();
    assert!(damaged.source().unwrap().is::<hsa_object::Error>());
    assert_eq!(damaged.device(), rig.gpu.agent().pci_address().ok());
    assert_eq!(damaged.kernel(), None);

    let missing = hsa_runtime::Source::from_file("/no/such/kernel.hip").unwrap_err();
    let cause = missing.source().unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(cause.unwrap().kind(), std::io::ErrorKind::NotFound);
    assert_eq!(missing.device(), None);

    let mismatch = rig.module.kernel::<(u8,)>("step").unwrap_err();
    assert_eq!(mismatch.kernel(), Some("step"));
}
