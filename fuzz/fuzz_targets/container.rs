//! No file makes listing or selection panic, and `check` agrees with `select`.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for image in hsa_object::images(file).flatten() {
        let _ = image.kernels();
    }
    let isas = ["gfx90a:sramecc+:xnack-", "gfx9-generic"].map(|isa| isa.parse().unwrap());
    let selected = hsa_object::select(file, &isas, 5).map(|objects| {
        assert!(!objects.is_empty());
        for code in objects {
            assert!(code.version() <= 5 && isas.iter().any(|isa| code.target().runs_on(isa)));
        }
    });
    if let Ok(library) = hsa_object::Library::select(file, &isas, 5) {
        for number in 0..library.code_object_count() {
            assert!(library.code_object(number).is_ok());
        }
        for kernel in library.kernels().take(8) {
            let _ = library.find_kernel(kernel.name());
        }
    }
    let checked = hsa_object::check(file, &isas, 5);
    assert_eq!(
        selected.map_err(|error| error.kind()),
        checked.map_err(|error| error.kind())
    );
});
