//! Managed buffers and variables, and the process's own memory under XNACK.

use hsa_runtime::{Advice, DevicePtr, ErrorKind, Grid, Out};
use hsa_tests::{assert_error, assert_no_violations, isolated, kernel_file, rocr_version};

use super::rig::{Rig, device, pattern, stepped};

/// The elements in a page.
const PAGE: usize = 1024;

#[test]
fn the_host_and_two_gpus_take_turns() {
    for xnack in ["0", "1"] {
        isolated(&[("HSA_XNACK", xnack)], || {
            let rigs = [0, 1].map(Rig::new);
            let mut buffer = rigs[0].gpu.managed::<u32>(PAGE + 5).unwrap();
            let mut expected = vec![0; buffer.len()];
            for round in 0..3 {
                for rig in &rigs {
                    let stream = rig.stream();
                    stream.prefetch(&buffer).unwrap();
                    rig.step(&stream, &mut buffer, round).unwrap();
                    expected.iter_mut().for_each(|x| *x = stepped(*x, round));
                }
                assert_eq!(*buffer.read().unwrap(), expected);
                buffer.advise(Advice::CoarseGrained(round == 0)).unwrap();
                expected[PAGE] = round;
                buffer.write().unwrap()[PAGE] = round;
            }
            assert_no_violations();
        });
    }
}

#[test]
fn copy_engines_read_and_write_it() {
    let (gpu, values) = (device(0), pattern(300_000));
    let (stream, mut buffer) = (gpu.stream().unwrap(), gpu.managed(values.len()).unwrap());
    let mut vram = stream.upload(&values).unwrap();
    stream.copy(&vram, &mut buffer).unwrap();
    stream.fill(&mut vram, 0).unwrap();
    stream.copy(&buffer, &mut vram).unwrap();
    drop(buffer);
    assert!(stream.download(&vram).unwrap() == values);
}

#[test]
fn a_prefetch_runs_in_the_streams_order_and_holds_its_memory() {
    isolated(&[], || {
        let rig = Rig::new(1);
        let (stream, buffer) = (rig.stream(), rig.gpu.managed::<u32>(3 * PAGE).unwrap());
        let (first, rest) = (buffer.slice(..PAGE).unwrap(), buffer.slice(PAGE..).unwrap());
        let place =
            |part: &hsa_runtime::Slice<'_, u32>| part.managed_info().unwrap().prefetch_location;
        let gate = rig.gate(&stream).reached();
        stream.prefetch(&rest).unwrap();
        stream.prefetch_to_host(&first).unwrap();
        stream
            .prefetch(&rig.gpu.managed::<u8>(1 << 20).unwrap())
            .unwrap();
        rig.gpu.trim().unwrap();
        assert_eq!([place(&first), place(&rest)], [None, None]);
        drop(gate);
        stream.synchronize().unwrap();
        assert_eq!(place(&rest).as_ref(), Some(rig.gpu.agent()));
        assert!(!place(&first).unwrap().is_gpu());

        rest.advise(Advice::ReadMostly(true)).unwrap();
        let is_read_mostly = [first, rest].map(|it| it.managed_info().unwrap().is_read_mostly);
        assert_eq!(is_read_mostly, [false, true]);
        assert_no_violations();
        drop((buffer, stream, rig));
        hsa_runtime::shutdown().unwrap();
    });
}

#[test]
fn a_graph_prefetches_at_each_replay() {
    let gpu = device(0);
    let (stream, buffer) = (gpu.stream().unwrap(), gpu.managed::<u8>(1).unwrap());
    stream.begin_capture().unwrap();
    stream.prefetch(&buffer).unwrap();
    let graph = stream.end_capture().unwrap();
    for _ in 0..2 {
        stream.prefetch_to_host(&buffer).unwrap();
        stream.replay(&graph).unwrap();
        stream.synchronize().unwrap();
        let info = buffer.slice(..).unwrap().managed_info().unwrap();
        assert_eq!(info.prefetch_location.as_ref(), Some(gpu.agent()));
    }
}

#[test]
fn other_memory_takes_no_advice() {
    let gpu = device(0);
    let (stream, pinned) = (gpu.stream().unwrap(), gpu.pinned::<u8>(1).unwrap());
    let advised = pinned.advise(Advice::ReadMostly(true));
    assert_error(advised, ErrorKind::InvalidArgument, &["Device::managed"]);
    let moved = stream.prefetch(&stream.alloc::<u8>(1).unwrap());
    assert_error(moved, ErrorKind::InvalidArgument, &["Device::managed"]);
    stream.prefetch(&gpu.managed::<u8>(0).unwrap()).unwrap();
}

#[test]
fn managed_variables_start_with_their_values_and_are_shared_with_the_host() {
    let no_svm = rocr_version().map(|_| ("HSA_RS_SIM_SVM", "off"));
    for setting in [("HSA_XNACK", "0"), ("HSA_XNACK", "1")]
        .into_iter()
        .chain(no_svm)
    {
        isolated(&[setting], || {
            let gpu = device(0);
            let module = gpu.load(&kernel_file("streams/managed.hsaco")).unwrap();
            let kernel = module.kernel::<(Out<u32>,)>("use_managed").unwrap();
            let stream = gpu.stream().unwrap();
            let run = |bias: u32, scale: u32| {
                let mut out = stream.alloc(64).unwrap();
                // SAFETY: the kernel writes 64 elements, and no guard of a variable lives.
                unsafe { stream.launch(&kernel, Grid::covering(64, 64), (&mut out,)) }.unwrap();
                let expected = Vec::from_iter((0..64).map(|t| bias + scale * t));
                assert_eq!(stream.download(&out).unwrap(), expected);
            };
            run(40, 3);
            let mut scale = module.global::<u32>("tuning::scale").unwrap();
            stream.upload_into(&[5], &mut scale).unwrap();
            // SAFETY: each is the only buffer of its variable, and `run` waits for its kernel.
            let [mut bias, seen] =
                ["bias", "seen"].map(|it| unsafe { module.managed(it) }.unwrap());
            bias.write().unwrap()[0] = 7_u32;
            run(7, 5);

            drop((kernel, scale));
            module.close().unwrap();
            assert!(seen.read().unwrap().iter().copied().eq((0..128).step_by(2)));
            assert_no_violations();
        });
    }
}

#[test]
fn an_ordinary_variable_is_not_managed() {
    let module = device(0).load(&kernel_file("globals.hsaco")).unwrap();
    // SAFETY: no kernel runs.
    let refused = unsafe { module.managed::<i32>("primes") };
    assert_error(refused, ErrorKind::InvalidArgument, &["__managed__"]);
    // SAFETY: the same.
    let refused = unsafe { module.redirect_managed("primes", DevicePtr::new(8)) };
    assert_error(refused, ErrorKind::NotFound, &["__managed__"]);
}

#[test]
fn two_devices_share_a_redirected_variable() {
    let seen = device(0).fine_grained::<u32>(64).unwrap();
    for gpu in [device(0), device(1)] {
        let module = gpu.load(&kernel_file("streams/managed.hsaco")).unwrap();
        let kernel = module.kernel::<(Out<u32>,)>("use_managed").unwrap();
        let (stream, mut out) = (gpu.stream().unwrap(), gpu.alloc(64).unwrap());
        // SAFETY: `seen` has the variable's 64 elements, and outlives the kernel, which writes 64.
        unsafe {
            (module.redirect_managed("seen", seen.share().as_ptr())).unwrap();
            (stream.launch(&kernel, Grid::covering(64, 64), (&mut out,))).unwrap();
        }
        stream.synchronize().unwrap();
    }
    assert!(seen.read().unwrap().iter().copied().eq((0..128).step_by(2)));
}

#[test]
fn with_xnack_work_uses_the_heap_as_it_is() {
    isolated(&[("HSA_XNACK", "1")], || {
        let rig = Rig::new(0);
        let (stream, elements) = (rig.stream(), vec![1_u32; 300_000]);
        let address = elements.as_ptr();
        let mut buffer = rig.gpu.pageable(elements).unwrap();
        (stream.copy(&stream.zeros(300_000).unwrap(), &mut buffer)).unwrap();
        (rig.step(&stream, buffer.slice_mut(..100).unwrap(), 9)).unwrap();
        let mut elements = buffer.into_vec().unwrap();
        assert_eq!(
            (elements.as_ptr(), &elements[99..101]),
            (address, &[9, 0][..])
        );

        let step = rig.module.kernel::<(DevicePtr, u32, u32)>("step").unwrap();
        let pointer = DevicePtr::new(elements.as_mut_ptr().expose_provenance() as u64);
        // SAFETY: the kernel touches one element, and the next line waits for it.
        unsafe { stream.launch(&step, Grid::covering(1, 64), (pointer, 1, 2)) }.unwrap();
        stream.synchronize().unwrap();
        assert_eq!(elements[0], stepped(9, 2));
        assert_no_violations();
    });
    isolated(&[("HSA_XNACK", "0")], || {
        assert!(!device(0).reaches_all_memory().unwrap());
        let refused = device(0).pageable(vec![0_u8]);
        assert_error(refused, ErrorKind::Unsupported, &["HSA_XNACK=1", "gfx90a"]);
    });
}
