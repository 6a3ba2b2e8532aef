//! `cargo xtask test-hip`: the tests that have AMD's HIP in the same process.

use anyhow::{Result, ensure};

use crate::packages::{self, DEBIAN_LIB, Dependencies, Rocr, Suite};
use crate::test_rocr::passes;
use crate::with_rocr::Environment;

/// Each HIP, with the arguments that choose its tests.
const RUNS: [(Rocr, &[&str]); 3] = [
    // It cannot load most of the corpus, and reads the masks in an older way.
    (
        Rocr::V5_2_3,
        &["beside_hip::streams::", "beside_hip::rocrand::"],
    ),
    // No package has a rocRAND for it.
    (Rocr::V6_3_3, &["beside_hip::", "--skip=rocrand::"]),
    (Rocr::V7_2_4, &["beside_hip::"]),
];

pub fn run() -> Result<()> {
    let mut failed = Vec::new();
    for (rocr, filters) in RUNS {
        eprintln!("== HIP {}", rocr.version());
        let mut environment = Environment::new(rocr, false)?.with_hip()?;
        if rocr == Rocr::V7_2_4 {
            let (name, package) = ("rocrand-7.2.4", ["librocrand1=7.2.4*"]);
            let (suite, dependencies) = (Suite::Experimental, Dependencies::LeftOut);
            let rocrand = packages::later_debian(name, suite, &package, dependencies)?;
            environment = environment.with_libraries(rocrand.join(DEBIAN_LIB));
        }
        let arguments = Vec::from_iter(["--ignored"].iter().chain(filters).map(Into::into));
        if !passes(&environment, &arguments)? {
            failed.push(rocr.version());
        }
    }
    ensure!(failed.is_empty(), "tests failed beside HIP {failed:?}");
    Ok(())
}
