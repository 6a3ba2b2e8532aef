//! `cargo xtask lint`: rustfmt, clippy and rustdoc over every package, and ruff over the Python.

use std::collections::BTreeSet;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::packages;

const RUFF: &str = "ruff==0.17.8";

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    sh.set_var("CARGO_TARGET_DIR", crate::root().join("target"));
    for manifest in workspaces(&sh)? {
        let manifest = &["--manifest-path", &manifest];
        cmd!(sh, "cargo fmt {manifest...} --all --check").run()?;
        cmd!(
            sh,
            "cargo clippy {manifest...} --workspace --all-targets -- -D warnings"
        )
        .run()?;
        cmd!(sh, "cargo doc {manifest...} --workspace --no-deps")
            .env("RUSTDOCFLAGS", "-D warnings")
            .run()?;
    }
    // The examples that link with AMD's libraries can be checked without them.
    cmd!(
        sh,
        "cargo clippy --workspace --examples --features hsa-examples/rccl,hsa-examples/rocblas -- -D warnings"
    )
    .run()?;
    let python = packages::python("ruff", &[RUFF])?;
    let scripts = cmd!(sh, "git ls-files -z *.py").read()?;
    let scripts = &Vec::from_iter(scripts.split_terminator('\0'));
    cmd!(sh, "{python} -m ruff check --no-cache {scripts...}").run()?;
    cmd!(
        sh,
        "{python} -m ruff format --no-cache --check {scripts...}"
    )
    .run()?;
    Ok(())
}

/// The root manifest of the main workspace, and of each package that stands outside it.
fn workspaces(sh: &Shell) -> Result<BTreeSet<String>> {
    let manifests = cmd!(
        sh,
        "git ls-files -z --cached --others --exclude-standard *Cargo.toml"
    )
    .read()?;
    let root_of = |manifest| {
        cmd!(
            sh,
            "cargo locate-project --workspace --message-format plain --manifest-path {manifest}"
        )
        .read()
    };
    let roots = manifests.split_terminator('\0').map(root_of);
    Ok(roots.collect::<Result<_, _>>()?)
}
