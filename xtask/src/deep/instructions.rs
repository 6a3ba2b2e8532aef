//! The interpreter's oracles at length, and every instruction of Debian's rocSPARSE.

use anyhow::Result;

use crate::{oracles, packages};

pub fn run() -> Result<()> {
    for chip in oracles::CHIPS {
        oracles::all(chip, 25, 0, 120)?;
    }
    let prefix = packages::debian("rocsparse", &["librocsparse0"])?;
    oracles::library(
        "gfx90a",
        prefix.join(packages::DEBIAN_LIB).join("librocsparse.so.0"),
    )
}
