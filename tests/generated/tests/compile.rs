//! `Device::compile`. `cargo xtask test-clang` runs these with clang, and again with hiprtc.

#![cfg(feature = "clang")]

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use hsa_runtime::{Backend, Device, ErrorKind, Grid, InOut, Module, Out, Result, Source};

const SCALE: &str = "\
#include <hip/hip_runtime.h>
#include \"math/offset.h\"
template <class T, int N = 1> __global__ void scale(T* x) { x[threadIdx.x] = x[threadIdx.x] * N * FACTOR + OFFSET; }";

fn gpu() -> Device {
    Backend::Sim.set_default();
    Device::open(0).unwrap()
}

fn uses_hiprtc() -> bool {
    std::env::var_os("HSA_RS_CLANG").is_none()
}

/// Runs a kernel on one work-item and one number.
fn apply<T: hsa_runtime::Pod>(module: &Module, name: &str, value: T) -> Result<T> {
    let stream = module.device().stream()?;
    let (kernel, mut x) = (
        module.kernel::<(InOut<T>,)>(name)?,
        stream.upload(&[value])?,
    );
    // SAFETY: the tests' kernels touch one element for each work-item.
    unsafe { stream.launch(&kernel, Grid::covering(1, 1), (&mut x,))? };
    Ok(stream.download(&x)?[0])
}

/// A source that no earlier run has left in the cache.
fn fresh(text: &str) -> Source {
    Source::hip(format!("{text}\n// {:?}", std::time::SystemTime::now()))
}

#[test]
fn templates_are_found_by_the_expression_that_asked_for_them() -> Result<()> {
    let source = fresh(SCALE)
        .header("math/offset.h", "#define OFFSET 1\n#warning careful")
        .define("FACTOR", 3)
        .instantiate("scale<float>")
        .instantiate("scale<size_t, 2 + FACTOR>");
    let gpu = gpu();
    let module = gpu.compile(&source)?;
    assert_eq!(apply(&module, "scale<float>", 0.5f32)?, 2.5);
    assert_eq!(apply(&module, "scale<size_t, 2 + FACTOR>", 2u64)?, 31);
    let warning = "\nmath/offset.h:2:2: warning: careful";
    assert!(module.warnings().contains(warning), "{}", module.warnings());

    let again = source.compile_for(&gpu.target()?)?;
    assert!(again.was_cached());
    assert_eq!(again.warnings(), module.warnings());
    let code = hsa_runtime::hsa_object::CodeObject::parse(again.code())?;
    assert_eq!(code.target().to_string(), "gfx90a:sramecc+:xnack-");

    let changed = source.header("math/offset.h", "#define OFFSET 2");
    assert_eq!(apply(&gpu.compile(&changed)?, "scale<float>", 0.5f32)?, 3.5);
    Ok(())
}

#[test]
fn errors_have_the_users_names_and_lines() {
    let source = Source::hip("\u{feff}\r\n__global__ void f() { nonsense; }").name("my \"k\".hip");
    let error = gpu().compile(&source).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compilation);
    let (diagnostics, text) = (error.diagnostics().unwrap(), error.to_string());
    assert!(diagnostics.contains("my \"k\".hip:2:"), "{diagnostics}");
    assert!(
        text.contains("undeclared identifier 'nonsense'\n"),
        "{text}"
    );

    for (source, phrase) in [
        (Source::hip("").header("../up.h", ""), "relative name"),
        (Source::hip("a\0"), "UTF-8"),
        (Source::opencl("").instantiate("f<1>"), "only HIP"),
        (Source::hip("").flag("--nonsense"), "--nonsense"),
        (
            Source::hip("__device__ int f;").instantiate("f"),
            "`f` is not a kernel",
        ),
    ] {
        let text = gpu().compile(&source).unwrap_err().to_string();
        assert!(text.contains(phrase), "{text}");
    }
}

#[test]
fn opencl_and_assembly_compile_without_a_word() -> Result<()> {
    let gpu = gpu();
    let module = gpu.compile(&Source::opencl(
        "kernel void root(global float* x) { *x = sqrt(*x); }",
    ))?;
    assert_eq!(
        (apply(&module, "root", 6.25f32)?, module.warnings()),
        (2.5, "")
    );

    let module = gpu.compile(&Source::assembly(include_str!("../kernels/store.s")))?;
    let (stream, store) = (gpu.stream()?, module.kernel::<(Out<i32>, i32)>("store")?);
    let mut out = stream.alloc(1)?;
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&store, Grid::covering(1, 1), (&mut out, 7))? };
    assert_eq!((stream.download(&out)?, module.warnings()), (vec![7], ""));
    Ok(())
}

#[test]
fn hips_own_headers_come_with_hiprtc() {
    let text = "#include <hip/hip_fp16.h>\n#include <cstdint>\n\
        __global__ void f(float* x) { *x = __half2float(__float2half(sqrtf(*x))) + sizeof(std::uint64_t); }";
    match gpu().compile(&Source::hip(text)) {
        Ok(module) => assert_eq!(apply(&module, "f", 6.25f32).unwrap(), 10.5),
        Err(error) => assert!(
            !uses_hiprtc() && error.to_string().contains("install HIP"),
            "{error}"
        ),
    }
}

#[test]
fn a_change_to_any_file_is_noticed() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let kernel = "#include \"../a.h\"\n#include <b.h>\n__global__ void f(int* x) { *x = A + B; }";
    write("src/f.hip", kernel);
    write("a.h", "#define A 1");
    write("second/b.h", "#define B 10");
    let source = Source::from_file(folder.path().join("src/f.hip"))?;
    let source = ["first", "second"].iter().fold(source, |source, name| {
        source.include(folder.path().join(name))
    });
    let gpu = gpu();
    let result = || apply(&gpu.compile(&source)?, "f", 0);
    assert_eq!(result()?, 11);
    assert!(source.compile_for(&gpu.target()?)?.was_cached());
    write("a.h", "#define A 2");
    assert_eq!(result()?, 12);
    write("first/b.h", "#define B 20");
    assert_eq!(result()?, 22);
    write("src/f.hip", &kernel.replace('+', "*"));
    assert_eq!(result()?, 40);
    Ok(())
}

/// One rank of the tests below.
#[test]
#[ignore = "the other tests run it in a process of its own"]
fn rank() {
    let source = Source::hip("#warning careful\n__global__ void f(int* x) { *x = 5; }");
    let compiled = source.compile_for(&"gfx90a".parse().unwrap()).unwrap();
    let loaded = fs::read_to_string("/proc/self/maps")
        .unwrap()
        .contains("libhiprtc");
    assert_eq!(loaded, uses_hiprtc() && !compiled.was_cached());
    assert_eq!(
        apply(&gpu().load(compiled.code()).unwrap(), "f", 0).unwrap(),
        5
    );
    println!("cached: {}", compiled.was_cached());
}

fn start_rank(cache_home: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", "rank"]);
    command
        .env_remove("HSA_RS_COMPILE_CACHE")
        .env("XDG_CACHE_HOME", cache_home);
    command
}

fn was_cached(output: Output) -> bool {
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8_lossy(&output.stdout).contains("cached: true")
}

#[test]
fn of_many_ranks_one_compiles_and_none_prints() {
    let home = tempfile::tempdir().unwrap();
    let misses = std::thread::scope(|scope| {
        let run = || was_cached(start_rank(home.path()).output().unwrap());
        let ranks = Vec::from_iter((0..64).map(|_| scope.spawn(run)));
        let outcomes = ranks.into_iter().map(|rank| rank.join().unwrap());
        outcomes.filter(|cached| !cached).count()
    });
    assert_eq!(misses, 1);

    let off = start_rank(home.path())
        .env("HSA_RS_COMPILE_CACHE", " Off")
        .output();
    assert!(!was_cached(off.unwrap()));
}

#[test]
fn a_killed_rank_or_an_unwritable_cache_stops_nobody() {
    let home = tempfile::tempdir().unwrap();
    let mut command = start_rank(home.path());
    let mut killed = command
        .env("TMPDIR", home.path())
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let is_compiling =
        || fs::read_dir(home.path().join("hsa-rs/kernels")).is_ok_and(|files| files.count() > 0);
    while !is_compiling() && killed.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    killed.kill().unwrap();
    killed.wait().unwrap();
    was_cached(start_rank(home.path()).output().unwrap());
    assert!(was_cached(start_rank(home.path()).output().unwrap()));

    assert!(!was_cached(
        start_rank(Path::new("/dev/null/cache")).output().unwrap()
    ));
}
