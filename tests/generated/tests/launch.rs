//! Launches through the generated functions.

use hsa_generated_tests::{names, odd, saxpy, triad, twins};
use hsa_runtime::{Arguments, Backend, Device, Grid, Local, Module, Result, Stream};

fn load(code: &[u8]) -> Result<(Module, Stream)> {
    Backend::Sim.set_default();
    let gpu = Device::open(0)?;
    Ok((gpu.load(code)?, gpu.stream()?))
}

fn items(count: u32) -> Grid {
    Grid::covering(count, count.min(64))
}

#[test]
fn typed_and_inferred_arguments_arrive() -> Result<()> {
    let (module, stream) = load(saxpy::CODE)?;
    let (x, mut y) = (stream.upload(&[1.0, 2.0])?, stream.upload(&[10.0, 20.0])?);
    let kernel = saxpy::saxpy(&module)?;
    // SAFETY: both buffers hold two elements.
    unsafe {
        kernel.launch(&stream, items(2), 2, 3.0, &x, &mut y)?;
        stream.launch(&kernel, items(2), (2, 0.5, &x, &mut y))?;
    }
    assert_eq!(stream.download(&y)?, [13.5, 27.0]);
    let (from, to) = (y.slice(..1)?, y.share().slice(1..)?);
    // SAFETY: both slices hold one element.
    unsafe { kernel.launch(&stream, items(1), 1, 2.0, &from, &to)? };
    assert_eq!(stream.download(&y)?, [13.5, 54.0]);

    let (module, stream) = load(triad::CODE)?;
    let (mut a, b) = (stream.upload(&[0f64; 2])?, stream.upload(&[1f64, 2.0])?);
    // SAFETY: both buffers hold two elements, and only the first is written.
    unsafe { triad::triad(&module)?.launch(&stream, items(2), &mut a, &b, &b, 4f64, 2u64)? };
    assert_eq!(stream.download(&a)?, [5.0, 10.0]);
    Ok(())
}

#[test]
fn templates_and_overloads_get_their_own_functions() -> Result<()> {
    let (module, stream) = load(names::CODE)?;
    let (mut int, mut float) = (stream.upload(&[0])?, stream.upload(&[0.0])?);
    // SAFETY: each kernel touches one element.
    unsafe {
        names::fill_int(&module)?.launch(&stream, items(1), &mut int)?;
        names::fill_float(&module)?.launch(&stream, items(1), &mut float)?;
        names::blas_scale_float(&module)?.launch(&stream, items(1), &mut float, 1.5)?;
    }
    assert_eq!(
        (stream.download(&int)?, stream.download(&float)?),
        (vec![4], vec![7.5])
    );
    Ok(())
}

#[test]
fn odd_names_and_signatures_work() -> Result<()> {
    let (module, stream) = load(odd::CODE)?;
    let mut out = stream.upload(&[0])?;
    // SAFETY: the kernel writes one element.
    unsafe { odd::match_(&module)?.launch(&stream, items(1), &mut out, 1, 2, 3, 4, 5)? };
    assert_eq!(stream.download(&out)?, [54321]);
    // SAFETY: the kernel writes one element.
    unsafe { odd::kernel9_x(&module)?.launch(&stream, items(1), &mut out)? };
    assert_eq!(stream.download(&out)?, [9]);

    let mut arguments = Arguments::new();
    for value in 1..=32 {
        arguments.value(value);
    }
    arguments.buffer_mut(&mut out);
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&odd::wide(&module)?, items(1), &arguments)? };
    drop(arguments);
    assert_eq!(stream.download(&out)?, [33]);

    const HALF_ONE: u16 = 0x3c00;
    let (mut out, half) = (stream.upload(&[[0.0; 4]])?, stream.upload(&[HALF_ONE])?);
    let (kernel, vector) = (odd::shapes(&module)?, [1.0, 2.0, 3.0, 0.0]);
    // SAFETY: the kernel touches one element of each buffer, and two floats of LDS.
    unsafe {
        kernel.launch(
            &stream,
            items(1),
            &mut out,
            vector,
            [10, 20, 30],
            Local::bytes(8),
            &half,
        )?
    };
    assert_eq!(stream.download(&out)?, [[1.0, 2.0, 3.0, 61.0]]);
    Ok(())
}

#[test]
#[cfg(feature = "clang")]
fn sources_in_each_language_compile_and_run() -> Result<()> {
    use hsa_generated_tests::{saxpy_source, store, sums};

    let (module, stream) = load(sums::CODE)?;
    let (values, mut total) = (
        stream.upload(&Vec::from_iter(1..=1000))?,
        stream.upload(&[0])?,
    );
    let sum = sums::sum_all(&module)?;
    for (count, negate, expected) in [(1000, false, 500_500), (10, true, 500_445)] {
        // SAFETY: the buffer holds 1000 values, and groups have the size that it was built for.
        unsafe { sum.launch(&stream, items(192), &values, count, &mut total, negate)? };
        assert_eq!(stream.download(&total)?, [expected]);
    }

    let module = module.device().load(store::CODE)?;
    // SAFETY: the kernel writes one element.
    unsafe { store::store(&module)?.launch(&stream, items(1), &mut total, 7)? };
    assert_eq!(stream.download(&total)?, [7]);

    let module = module.device().load(saxpy_source::CODE)?;
    let (x, mut y) = (stream.upload(&[2.0])?, stream.upload(&[1.0])?);
    // SAFETY: both buffers hold one element.
    unsafe { saxpy_source::saxpy(&module)?.launch(&stream, items(1), 1, 3.0, &x, &mut y)? };
    assert_eq!(stream.download(&y)?, [7.0]);

    let generated = include_str!(concat!(env!("OUT_DIR"), "/sums.rs"));
    assert!(
        generated
            .contains("values: impl ::hsa_runtime::Arg<::hsa_runtime::In<i32>>,\n        n: u32,"),
        "{generated}"
    );
    Ok(())
}

#[test]
fn kernels_that_only_share_a_name_get_a_function_each() -> Result<()> {
    let (module, stream) = load(twins::CODE)?;
    let mut out = stream.zeros(3)?;
    // SAFETY: each kernel touches one element, and the first entry of a table.
    unsafe {
        twins::fill_0(&module)?.launch(&stream, items(1), out.slice_mut(0..)?)?;
        twins::fill_1(&module)?.launch(&stream, items(1), out.slice_mut(1..)?)?;
        twins::prime_int(&module)?.launch(&stream, items(1), out.slice_mut(2..)?)?;
    }
    assert_eq!(stream.download(&out)?, [111, 222, 2]);
    Ok(())
}

#[test]
#[cfg(feature = "clang")]
fn files_link_together_and_the_compiler_says_what_is_written() -> Result<()> {
    use hsa_generated_tests::plain;
    use hsa_runtime::{DevicePtr, In, InOut, Kernel, Out};

    type Blend = (
        In<f32>,
        In<f32>,
        Out<f32>,
        InOut<u32>,
        DevicePtr,
        [i32; 2],
        f32,
        i32,
    );
    let (module, stream) = load(plain::CODE)?;
    let (x, mut out) = (stream.upload(&[1f32, 2.0])?, stream.alloc::<f32>(2)?);
    let mut calls = stream.zeros::<u32>(1)?;
    let blend = plain::blend(&module)?;
    // SAFETY: the kernels touch at most two floats of each buffer, and one count.
    unsafe {
        let (null, shift) = (DevicePtr::NULL, [100, 0]);
        blend.launch(
            &stream,
            items(2),
            &x,
            &x,
            &mut out,
            &mut calls,
            null,
            shift,
            5.0,
            2,
        )?;
        plain::negate(&module)?.launch(&stream, items(1), &mut out)?;
    }
    let _: &Kernel<Blend> = &blend;
    assert_eq!(stream.download(&out)?, [-111.0, 122.0]);
    // SAFETY: the kernel writes one element.
    unsafe { plain::store(&module)?.launch(&stream, items(1), &mut calls, 7)? };
    assert_eq!(stream.download(&calls)?, [7]);
    Ok(())
}

#[test]
#[cfg(feature = "clang")]
fn opencl_prints_from_one_file_and_from_several() -> Result<()> {
    use hsa_generated_tests::{apples, pears};

    let (sender, printed) = std::sync::mpsc::channel();
    hsa_runtime::services::set_sink(move |output| _ = sender.send(output.bytes().to_vec()));
    let (both, stream) = load(apples::CODE)?;
    let one = both.device().load(pears::CODE)?;
    // SAFETY: the kernels only print.
    unsafe {
        pears::pears(&one)?.launch(&stream, items(1), 1, 0.5)?;
        apples::apples(&both)?.launch(&stream, items(1), 2)?;
        apples::pears(&both)?.launch(&stream, items(1), 3, 1.5)?;
    }
    stream.synchronize()?;
    let text = String::from_utf8(printed.try_iter().flatten().collect()).unwrap();
    assert_eq!(text, "pears 1 at 0.5\napples 2\npears 3 at 1.5\n");
    Ok(())
}

#[test]
#[cfg(feature = "clang")]
fn a_debug_build_has_line_tables() {
    let mut names = hsa_generated_tests::plain::CODE.windows(11);
    assert_eq!(
        names.any(|name| name == b".debug_line"),
        cfg!(debug_assertions)
    );
}
