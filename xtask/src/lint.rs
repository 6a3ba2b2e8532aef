//! `cargo xtask lint`: rustfmt, clippy and rustdoc over every package, ruff over the Python, and a
//! check on the oldest Rust that the crates state.

use std::collections::BTreeSet;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::packages;
use crate::with_rocr::prepend;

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
    use_oldest_rust(&sh)?;
    sh.set_var("CARGO_TARGET_DIR", crate::root().join("target/oldest-rust"));
    Ok(cmd!(sh, "cargo check --quiet --locked --workspace --all-targets").run()?)
}

/// Installs the release that `rust-version` names, and has the shell's commands use it.
pub fn use_oldest_rust(sh: &Shell) -> Result<()> {
    let oldest = concat!("rust=", env!("CARGO_PKG_RUST_VERSION"));
    let toolchain = packages::conda("oldest-rust", &[oldest])?;
    let (path, with_toolchain) = prepend("PATH", [toolchain.join("bin")])?;
    sh.set_var(path, with_toolchain);
    sh.set_var("RUSTC", toolchain.join("bin/rustc"));
    // conda's rustc expects conda's C compiler.
    sh.set_var(
        "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER",
        "/usr/bin/cc",
    );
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
