//! Kernels that Triton compiles and launches through its own driver.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::libraries::{Libraries, Setting};
use crate::kernels::TRITON;
use crate::packages::{self, DEBIAN_LIB, Rocr};

pub fn run() -> Result<()> {
    let python = packages::python("triton", &["numpy", TRITON])?;
    let libraries = Libraries::new(Rocr::V7_2_4, false)?;
    let cache = crate::shell()?.create_temp_dir()?;
    let script = crate::root().join("examples/hip/programs/test_triton.py");
    let run = |setting: &Setting, folder: &Path| {
        let setting = (setting
            .clone()
            .with_variable("TRITON_CACHE_DIR", cache.path()))
        .with_variable("TRITON_DEFAULT_FP_FUSION", "1")
        .with_variable("TRITON_LIBHIP_PATH", folder.join("libamdhip64.so.7"));
        super::output(&python, &["-B".into(), script.clone()], &setting).map(|[printed, _]| printed)
    };
    let amd = packages::hip_7()?.join(DEBIAN_LIB);
    // AMD's `hipGetProcAddress` opens the library by this name, under which it would find ours.
    symlink(
        amd.join("libamdhip64.so.7"),
        cache.path().join("libamdhip64.so"),
    )?;
    let on_amd = libraries.amd.with_libraries_first(cache.path());
    let expected = run(&on_amd, &amd).context("on AMD's library")?;
    let found = run(&libraries.ours, &libraries.our_folder).context("on ours")?;
    ensure!(
        found == expected,
        "ours printed\n{found}\nand AMD's\n{expected}"
    );
    run(&libraries.embedded, &libraries.our_folder).context("on the embedded simulator")?;
    eprintln!("Triton: the same as on HIP 7\n{found}");
    Ok(())
}
