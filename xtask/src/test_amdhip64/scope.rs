//! Our libamdhip64 must refuse none of the functions that ROCm's libraries and their tests import.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use object::{Object, ObjectSymbol};
use xshell::cmd;

use super::suites::{self, NEEDS_TEXTURES};
use crate::packages::Suite;

const REFUSED: &str = "examples/hip/src/exports/refused.rs";

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    let others = [
        "librocfft0=7.2.4*",
        "librocfft0-tests=7.2.4*",
        "librocsparse1=7.2.4*",
        "librocsparse1-tests=7.2.4*",
    ];
    let mut prefixes = vec![
        suites::install("rocfft-rocsparse-7.2.4", Suite::Experimental, &others)?,
        suites::install_rocprim()?,
        suites::install_rocrand()?,
    ];
    prefixes.extend(suites::install_rocblas()?);
    let files = cmd!(
        sh,
        "find {prefixes...} -type f -path */libexec/*test* -executable -o -type f -name libroc*.so*"
    )
    .read()?;
    let mut imported = BTreeSet::new();
    for file in files.lines().filter(|it| !it.ends_with(NEEDS_TEXTURES)) {
        imported.extend(imports(file.as_ref())?);
    }
    let refused = sh.read_file(REFUSED)?;
    let refused = Vec::from_iter(
        refused
            .split_whitespace()
            .filter(|it| imported.contains(*it)),
    );
    ensure!(refused.is_empty(), "{refused:?} are imported, and refused");
    ensure!(imported.contains("hipLaunchKernel"), "no imports were read");
    eprintln!("all {} imported functions are supported", imported.len());
    Ok(())
}

/// The functions of HIP that a file imports. A script has none.
fn imports(file: &Path) -> Result<Vec<String>> {
    let cache = object::ReadCache::new(std::fs::File::open(file)?);
    let Ok(file) = object::File::parse(&cache) else {
        return Ok(Vec::new());
    };
    let undefined = file.dynamic_symbols().filter(|it| it.is_undefined());
    let names = undefined.filter_map(|symbol| symbol.name().ok().map(String::from));
    Ok(names.filter(|name| name.contains("hip")).collect())
}
