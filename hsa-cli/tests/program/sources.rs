//! `hsa run` and `hsa inspect` on source files.

use crate::Desk;
use crate::run::saved;

const IOTA: &str = "\
#warning careful
namespace ops { template <class T> __global__ void iota(T* out) { out[threadIdx.x] = threadIdx.x * STEP; } }
template __global__ void ops::iota(int*);";

fn with_clang() -> Desk {
    let clang = std::env::var("HSA_RS_CLANG").expect("`cargo xtask test-clang` sets it");
    let desk = Desk::new().with("HSA_RS_CLANG", clang.leak());
    desk.write("iota.hip", IOTA);
    desk.with("HSA_RS_COMPILE_CACHE", "cache")
}

#[test]
#[ignore = "needs clang: run `cargo xtask test-clang`"]
fn a_source_runs_with_one_command() {
    let desk = with_clang();
    let run = |rest| desk.hsa(&format!("run iota.hip --grid 1 --block 3 {rest}"));
    let warned = run("ops::iota<float> -DSTEP=0.5f out:o.npy:f32:3").succeeds();
    assert!(warned.stderr.contains("iota.hip:1:2: warning: careful"));
    assert_eq!(saved::<f32>(&desk, "o.npy").1, [0.0, 0.5, 1.0]);
    run("iota<int> --flag -DSTEP=2 out:o.npy:i32:3").succeeds();
    assert_eq!(saved::<i32>(&desk, "o.npy").1, [0, 2, 4]);

    run("iota out:o.npy:i32:3").fails(1, &["iota.hip:2:", "'STEP'"]);
    run("ops::iota<nothing> -D STEP out:o.npy:i32:3").fails(1, &["'nothing'"]);
}

#[test]
#[ignore = "needs clang: run `cargo xtask test-clang`"]
fn a_source_is_listed_for_any_target() {
    let listing = with_clang()
        .hsa("inspect iota.hip -DSTEP --target gfx942 --json")
        .json();
    let image = &listing["images"][0];
    assert_eq!(image["target"], "gfx942");
    assert_eq!(image["kernels"][0]["args"][0]["type"], "int*");
}

#[test]
fn code_is_known_by_content_and_a_missing_compiler_is_named() {
    let desk = Desk::new().with("HSA_RS_CLANG", "/nowhere/clang");
    desk.write("saxpy.cl", desk.read("kernels/saxpy.hsaco"));
    desk.hsa("inspect saxpy.cl").succeeds();
    desk.hsa("inspect saxpy.cl -DX").fails(1, &["-D"]);
    desk.hsa("inspect kernels/saxpy.cl")
        .fails(1, &["saxpy.cl", "HSA_RS_CLANG"]);
}
