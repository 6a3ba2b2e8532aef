//! Each file that is handed over by mistake is named, with its remedy.

use hsa_object::ErrorKind::{Malformed, NoMatchingTarget, Unlinked, Unsupported};
use hsa_object::images;

use crate::{assert_refused, file, patched, select};

#[test]
fn other_formats_are_named() {
    let this_program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let cases: [(&[u8], &[&str]); 10] = [
        (&this_program, &["host program", "--offload-arch"]),
        (b"\x03\x02\x23\x07\0\0\x01\0", &["SPIR-V", "hipcc"]),
        (b"!<arch>\n/ 0", &["archive", "ar x"]),
        (b"//\n.version 8.0\n.target sm_80\n", &["PTX", "hipcc"]),
        (b"\x1f\x8b\x08\0", &["gzip", "unpack"]),
        (
            b"version https://git-lfs.github.com/spec/v1\n",
            &["git lfs pull"],
        ),
        (b"; ModuleID = 'a'\n", &["LLVM IR", "llvm-as"]),
        (&file("formats/bare.s"), &["assembly", "clang"]),
        (&file("triad.hip"), &["source", "hipcc"]),
        (b"\0\x01\x02\x03", &["unknown format"]),
    ];
    for (bytes, phrases) in cases {
        assert_refused(select(bytes), Unsupported, phrases);
    }
    assert_refused(select(b""), Malformed, &["empty"]);
}

#[test]
fn code_that_rocr_cannot_load_is_named() {
    let saxpy_with = |offset, value| select(&patched(file("saxpy.hsaco"), offset, 1, value));
    assert_refused(
        saxpy_with(8, 0),
        Unsupported,
        &["version 2", "-mcode-object-version=5"],
    );
    assert_refused(
        saxpy_with(8, 1),
        Unsupported,
        &["version 3", "-mcode-object-version=5"],
    );
    assert_refused(saxpy_with(8, 5), Unsupported, &["version 7", "too new"]);
    assert_refused(saxpy_with(7, 65), Unsupported, &["PAL", "amdhsa"]);
    assert_refused(saxpy_with(18, 190), Unsupported, &["NVIDIA"]);
    assert_refused(
        select(&file("formats/square.o")),
        Unlinked,
        &["relocatable", "ld.lld"],
    );
    assert_refused(
        select(&file("formats/square.bc")),
        Unlinked,
        &["bitcode", "clang"],
    );
    assert_refused(
        select(&file("formats/square_stripped.hsaco")),
        Unsupported,
        &["stripped", "without -s"],
    );
    assert_refused(
        select(&file("formats/undefined.hsaco")),
        Unsupported,
        &["undefined symbol missing"],
    );
}

#[test]
fn the_remedy_fits_the_compiler() {
    // Zig's default: gfx906, with SRAM ECC and XNACK off.
    let by_zig = patched(file("saxpy.hsaco"), 48, 4, 0xa2f);
    assert_refused(
        select(&by_zig),
        NoMatchingTarget,
        &["gfx906:sramecc-:xnack-", "Zig -mcpu=gfx90a+sramecc)"],
    );

    let mut by_gcc = file("formats/openmp.host");
    let (ours, theirs) = (b".llvm.offloading\0", b".gnu.offload_vars");
    let name = by_gcc.windows(17).rposition(|name| name == ours).unwrap();
    by_gcc[name..][..17].copy_from_slice(theirs);
    assert_refused(select(&by_gcc), Unsupported, &["GCC", "libgomp"]);
}

#[test]
fn what_cannot_be_loaded_can_still_be_listed() {
    for name in [
        "formats/square.o",
        "formats/square_stripped.hsaco",
        "formats/undefined.hsaco",
    ] {
        let file = file(name);
        assert_eq!(
            images(&file).next().unwrap().unwrap().kernels().unwrap()[0]
                .args()
                .len(),
            1
        );
    }
}

#[test]
fn a_file_cut_anywhere_is_called_cut_short() {
    for name in [
        "saxpy.hsaco",
        "atomics_int.hipfb",
        "matmul_lds.ccob",
        "formats/library.host",
    ] {
        let whole = file(name);
        for len in (1..80)
            .chain((80..whole.len()).step_by(97))
            .chain([whole.len() - 1])
        {
            assert_refused(select(&whole[..len]), Malformed, &["cut short"]);
        }
    }
}
