//! The examples in `examples/libraries`, which link with AMD's libraries, on HIP 7.2.4.

use std::os::unix::fs::symlink;

use anyhow::Result;
use xshell::cmd;

use crate::packages::{self, DEBIAN_LIB, Dependencies, Rocr, Suite};
use crate::with_rocr::{Environment, prepend};

pub fn run() -> Result<()> {
    example("rocblas", "librocblas5", "librocblas.so.5")
}

/// The example, its feature and its library all go by `name`.
fn example(name: &str, package: &str, soname: &str) -> Result<()> {
    let sh = crate::shell()?;
    let (folder, package) = (format!("{name}-7.2.4"), format!("{package}=7.2.4*"));
    let (suite, dependencies) = (Suite::Experimental, Dependencies::LeftOut);
    let libraries = packages::later_debian(&folder, suite, &[&package], dependencies)?;
    let libraries = libraries.join(DEBIAN_LIB);
    let markers = packages::later_debian("roctx", suite, &["libroctx64-4"], dependencies)?;
    // The linker wants the name without a version, which only the development package has.
    let links = sh.create_temp_dir()?;
    symlink(
        libraries.join(soname),
        links.path().join(format!("lib{name}.so")),
    )?;
    let environment = Environment::new(Rocr::V7_2_4, false)?.with_hip()?;
    let environment = environment.with_libraries(markers.join(DEBIAN_LIB));
    cmd!(
        sh,
        "cargo run --quiet --example {name} --features hsa-examples/{name}"
    )
    .envs(environment.with_libraries(libraries).variables()?)
    .envs([prepend("LIBRARY_PATH", [links.path().into()])?])
    .run()?;
    Ok(())
}
