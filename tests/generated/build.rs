//! Embeds prebuilt kernels and, with the feature `clang`, compiles some.

use std::path::Path;
use std::{env, fs};

use hsa_build::{Build, Error};

fn main() -> Result<(), Error> {
    for prebuilt in [
        "../kernels/saxpy.hsaco",
        "../kernels/triad.hsaco",
        "../kernels/formats/names.hsaco",
        "kernels/odd.hsaco",
    ] {
        Build::new(prebuilt).compile()?;
    }
    // Two bundles in one file, as a host library has them.
    let twins = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("twins.hipfb");
    let bundles = [1, 2].map(|n| fs::read(format!("../kernels/formats/twins_{n}.hipfb")));
    let bytes = bundles
        .map(|bundle| bundle.expect("it is checked in"))
        .concat();
    if fs::read(&twins).ok().as_ref() != Some(&bytes) {
        fs::write(&twins, bytes).expect("OUT_DIR is writable");
    }
    Build::new(twins).compile()?;

    if cfg!(feature = "clang") {
        Build::new("kernels/sums.hip")
            .target("gfx90a")
            .target("gfx1100")
            .define("GROUP", 64)
            .compile()?;
        Build::new("../kernels/saxpy.cl")
            .name("saxpy_source")
            .compile()?;
        Build::new("kernels/store.s").compile()?;
        Build::new("kernels/plain.hip")
            .files(["kernels/helpers.hip", "kernels/store.s"])
            .compile()?;
        Build::new("../kernels/formats/pears.cl").compile()?;
        Build::new("../kernels/formats/apples.cl")
            .file("../kernels/formats/pears.cl")
            .compile()?;
    }
    Ok(())
}
