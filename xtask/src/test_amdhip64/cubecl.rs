//! The test suite of CubeCL's HIP back end, which compiles each kernel with hiprtc.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::{Message, MetadataCommand};
use xshell::{Shell, cmd};

use super::comparison::{Comparison, Outcome};
use super::libraries::{Libraries, Setting};
use crate::packages::{self, DEBIAN_LIB, Rocr};
use crate::with_rocr::prepend;

/// Later releases download an LLVM of their own as they build.
const VERSION: &str = "0.10.0";

/// The latest HIP that this release has bindings for. Those of 7.1 fit 7.2.
const HIP_VERSION: &str = "7.1.52802-0";

/// The status by which `timeout` says that it ended the program.
const TIMED_OUT: i32 = 124;

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    sh.change_dir(sh.create_dir("target/cubecl")?);
    let hip = packages::hip_7()?.join(DEBIAN_LIB);
    let tools = imitate_rocm(&sh, &hip)?;
    let program = build(&sh, &tools)?;

    let libraries = Libraries::new(Rocr::V7_2_4, false)?;
    // hiprtc is AMD's on both.
    let (amd, ours) = (libraries.amd, libraries.ours.with_libraries(&hip));
    let test = |setting: &Setting, arguments: &[&str]| {
        let mut command = setting.command("timeout");
        command.arg("120").arg(&program).args(arguments);
        command.envs([prepend("PATH", [tools.clone()])?]);
        anyhow::Ok(command.current_dir(sh.current_dir()).output()?)
    };
    let listing = String::from_utf8(test(&amd, &["--list"])?.stdout)?;
    let mut comparison = Comparison::default();
    // One process for each, since a kernel's fault would fail all later tests.
    for name in listing.lines().filter_map(|it| it.strip_suffix(": test")) {
        let outcome = |setting| {
            let output = test(setting, &["--exact", name])?;
            let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
            anyhow::Ok(match output.status.code() {
                Some(TIMED_OUT) => Outcome::TooSlow,
                Some(0) => Outcome::Passed,
                _ => Outcome::Failed(printed),
            })
        };
        comparison.add(name, &outcome(&amd)?, &outcome(&ours)?);
    }
    comparison.finish("CubeCL")
}

/// CubeCL finds HIP by asking `hipconfig`. Returns a folder with one that names Debian's libraries.
fn imitate_rocm(sh: &Shell, hip: &Path) -> Result<PathBuf> {
    sh.remove_path("rocm")?;
    let (tools, libraries) = (sh.create_dir("rocm/bin")?, sh.create_dir("rocm/lib")?);
    for name in ["libamdhip64.so", "libhiprtc.so"] {
        symlink(hip.join(format!("{name}.7")), libraries.join(name))?;
    }
    symlink(packages::hip_7_headers()?, tools.with_file_name("include"))?;
    let script = format!(
        "#!/bin/sh\nif [ \"$1\" = --version ]; then echo {HIP_VERSION}; else echo \"${{0%/bin/*}}\"; fi\n"
    );
    sh.write_file(tools.join("hipconfig"), script)?;
    fs::set_permissions(tools.join("hipconfig"), fs::Permissions::from_mode(0o755))?;
    Ok(tools)
}

/// Builds the tests in a copy of the crate, and returns their program.
fn build(sh: &Shell, tools: &Path) -> Result<PathBuf> {
    if !sh.path_exists("cubecl-hip") {
        let manifest = format!(
            "[workspace]\n[package]\nname = 'download'\nedition = '2024'\n\
             [dependencies]\ncubecl-hip = '={VERSION}'\n"
        );
        sh.write_file("download/Cargo.toml", manifest)?;
        sh.write_file("download/src/lib.rs", "")?;
        let download = sh.current_dir().join("download");
        let packages = MetadataCommand::new()
            .current_dir(download)
            .exec()?
            .packages;
        let package = packages.iter().find(|it| *it.name == "cubecl-hip");
        let folder = package.and_then(|it| it.manifest_path.parent());
        let folder = folder.context("cargo did not download cubecl-hip")?;
        cmd!(sh, "cp -r {folder} cubecl-hip").quiet().run()?;
        // Otherwise cargo takes it for a member of this project's workspace.
        let manifest = sh.read_file("cubecl-hip/Cargo.toml")? + "\n[workspace]\n";
        sh.write_file("cubecl-hip/Cargo.toml", manifest)?;
    }
    let messages = cmd!(
        sh,
        "cargo test --manifest-path cubecl-hip/Cargo.toml --lib --no-run --message-format=json-render-diagnostics"
    )
    .envs([prepend("PATH", [tools.into()])?])
    .env("RUSTFLAGS", "-Cdebuginfo=0 -Clink-arg=-Wl,--allow-shlib-undefined")
    .env("CARGO_INCREMENTAL", "0")
    .read()?;
    Message::parse_stream(messages.as_bytes())
        .find_map(|message| match message {
            Ok(Message::CompilerArtifact(built)) => built.executable.map(PathBuf::from),
            _ => None,
        })
        .context("cubecl-hip has no tests")
}
