use hsa::{ErrorKind, Executable, PoolKind, RawCopy, Signal};
use hsa_object::CodeObject;
use hsa_tests::{PATIENCE, assert_error, code_object, gpu, kernel_file, rocr_before};

fn load(name: &str) -> hsa::Result<Executable> {
    Executable::load(&gpu(0), &CodeObject::parse(&kernel_file(name)).unwrap())
}

#[test]
fn symbols_agree_with_the_metadata() {
    let (code, executable) = (
        code_object(&gpu(0), "handles.hsaco"),
        load("handles.hsaco").unwrap(),
    );
    let range = executable.load_range().unwrap();
    assert_eq!(code.kernels().len(), 4);
    for kernel in code.kernels() {
        let symbol = executable.kernel(kernel.symbol()).unwrap();
        assert_eq!(
            executable.kernel(kernel.name()).unwrap().object(),
            symbol.object()
        );
        assert!(range.contains(&symbol.object()));
        assert_eq!(symbol.kernarg_size(), kernel.kernarg_size());
        assert_eq!(symbol.scratch_size(), kernel.private_segment_size());
        assert_eq!(symbol.lds_size(), kernel.group_segment_size());
    }
}

#[test]
fn a_variable_keeps_its_executable_loaded() {
    let (gpu, cpu) = (gpu(0), gpu(0).nearest_cpu().unwrap());
    let answer = load("handles.hsaco").unwrap().variable("answer").unwrap();
    let host = cpu
        .pool(PoolKind::Fine)
        .unwrap()
        .allocate_for(4, &[&gpu])
        .unwrap();
    let done = Signal::new(gpu.runtime(), 1).unwrap();
    // SAFETY: everything outlives the copy.
    unsafe { RawCopy::new(host.address(), &cpu, answer.address(), &gpu, 4).submit(&done) }.unwrap();
    done.wait_below(1, Some(PATIENCE)).unwrap();
    let mut value = [0_i32];
    host.read(0, &mut value).unwrap();
    assert_eq!((answer.len(), value), (4, [42]));
}

#[test]
fn a_miss_lists_what_there_is() {
    let executable = load("handles.hsaco").unwrap();
    for name in ["stor", "answer", "a\0b", ""] {
        assert_error(
            executable.kernel(name),
            ErrorKind::NotFound,
            &["store.kd", "spill.kd"],
        );
    }
    assert_error(
        executable.variable("store.kd"),
        ErrorKind::NotFound,
        &["answer"],
    );
}

#[test]
fn a_wrong_target_lists_what_is_offered_and_needed() {
    let needed = &*format!("{}:sramecc+:xnack-", hsa_tests::chip());
    assert_error(
        load("handles_gfx908.hsaco"),
        ErrorKind::IncompatibleCodeObject,
        &["gfx908", needed],
    );
    assert_error(
        load("handles_xnack.hsaco"),
        ErrorKind::IncompatibleCodeObject,
        &["xnack+", needed],
    );
}

#[test]
fn a_version_too_new_for_this_rocr_gives_the_flag() {
    let loaded = load("handles_v6.hsaco");
    if rocr_before(6, 2) {
        let words = ["version 6", "-mcode-object-version=5"];
        assert_error(loaded, ErrorKind::IncompatibleCodeObject, &words);
    } else {
        loaded.unwrap().kernel("store").unwrap();
    }
}

#[test]
fn an_executable_goes_to_a_raw_handle_and_back() {
    hsa_tests::isolated(&[], || {
        let executable = load("handles.hsaco").unwrap();
        let symbol = executable.kernel("store").unwrap();
        let (executable, object) = (executable.into_raw().unwrap_err(), symbol.object());
        drop(symbol);
        // SAFETY: the executable is given up here, and its reader is leaked.
        let executable = unsafe { Executable::from_raw(&gpu(0), executable.into_raw().unwrap()) };
        assert_eq!(executable.kernel("store").unwrap().object(), object);
        executable.close().unwrap();
    });
}
