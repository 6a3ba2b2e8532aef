//! The types of arguments, and the C++ names of recent compilers.

use hsa_object::Access::{self, ReadOnly, ReadWrite, Unknown, WriteOnly};
use hsa_object::Scalar::{self, Bool, F16, F32, F64, I32, I64, U32};

use crate::code;

fn types(file: &str, kernel: &str) -> Vec<(Option<Scalar>, u32, Access)> {
    let code = code(file);
    let types = code.find_kernel(kernel).unwrap().arg_types().iter();
    types
        .map(|ty| (ty.scalar(), ty.lanes(), ty.access()))
        .collect()
}

#[test]
fn a_mangled_name_gives_types_and_constness() {
    assert_eq!(
        types("formats/types.hsaco", "mixed"),
        [
            (Some(F32), 1, ReadOnly),
            (Some(F64), 1, ReadWrite),
            (Some(U32), 1, Unknown),
            (Some(Bool), 1, Unknown),
            (None, 1, Unknown),
            (None, 1, ReadWrite),
            (None, 1, ReadOnly),
            (None, 1, ReadWrite),
            (Some(F16), 1, ReadOnly),
            (Some(F32), 3, Unknown),
            (Some(F32), 4, ReadWrite),
            (Some(I64), 1, ReadOnly),
            (Some(F16), 1, Unknown),
        ]
    );
    assert_eq!(
        types("formats/types.hsaco", "all"),
        [(Some(I32), 1, ReadOnly), (Some(F32), 1, Unknown)]
    );
    for (_, _, access) in types("formats/types.hsaco", "each") {
        assert!(!access.writes());
    }
}

#[test]
fn metadata_gives_what_the_compiler_recorded() {
    assert_eq!(
        types("saxpy.hsaco", "saxpy"),
        [
            (Some(I32), 1, Unknown),
            (Some(F32), 1, Unknown),
            (Some(F32), 1, ReadOnly),
            (Some(F32), 1, ReadWrite),
        ]
    );
    assert_eq!(
        types("formats/types.hsaco", "plain"),
        [
            (None, 1, Unknown),
            (None, 1, ReadOnly),
            (None, 1, WriteOnly)
        ]
    );
}

#[test]
fn templates_are_found_as_their_source_spells_them() {
    let code = code("formats/types.hsaco");
    let sum = "_Z3sumITk6NumberjLj64EEvPKT_PS0_";
    for (asked, found) in [
        ("scale<3>", "_Z5scaleITnDaLi3EEvPi"),
        ("scale<4u>", "_Z5scaleITnDaLj4EEvPi"),
        ("::scale<4>", "_Z5scaleITnDaLj4EEvPi"),
        ("sum", sum),
        ("sum<unsigned, 64>", sum),
        ("sum(const unsigned *, unsigned *)", sum),
        (
            "void sum<unsigned int, 64u>(unsigned int const*, unsigned int*)",
            sum,
        ),
    ] {
        assert_eq!(code.find_kernel(asked).expect(asked).name(), found);
    }
    for kernel in code.kernels() {
        let found = code.find_kernel(kernel.demangled_name()).unwrap();
        assert_eq!(found.name(), kernel.name());
    }
}
