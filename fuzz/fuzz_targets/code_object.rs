//! Whatever passes validation keeps the promises that launches rely on.

#![no_main]

use hsa_object::{CodeObject, Library};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(code) = CodeObject::parse(bytes) else {
        return;
    };
    assert_eq!(code.bytes(), bytes);
    for kernel in code.kernels() {
        assert!(kernel.kernarg_align().is_power_of_two());
        assert_eq!(kernel.arg_types().len(), kernel.args().len());
        let explicit = kernel.args().iter().map(|arg| (arg.offset(), arg.size()));
        let hidden = kernel
            .hidden_args()
            .iter()
            .map(|arg| (arg.offset(), arg.size()));
        for (offset, size) in explicit.chain(hidden) {
            assert!(offset + size <= kernel.kernarg_size());
        }
    }
    for variable in code.variables() {
        assert!(variable.size() <= code.loaded_size());
    }
    // A miss demangles every name.
    let _ = code.find_kernel("matmul<16>");
    let _ = Library::from(code).find_variable("solver::tolerance@0");
});
