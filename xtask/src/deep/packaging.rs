//! The ways in which users get the project, tried from outside the checkout on what is committed.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_metadata::MetadataCommand;
use xshell::{Shell, cmd};

pub fn run() -> Result<()> {
    let sh = crate::shell()?;
    let outside = sh.create_temp_dir()?;
    let (root, outside) = (crate::root(), outside.path());
    sh.set_var("CARGO_TARGET_DIR", root.join("target/packaging"));
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    sh.set_var("HSA_RS_BACKEND", "auto");
    let commit = cmd!(sh, "git rev-parse HEAD").read()?;
    let url = format!("file://{}", outside.join("hsa-rs").display());
    sh.change_dir(outside);
    cmd!(sh, "git clone --quiet --no-checkout {root} hsa-rs").run()?;
    cmd!(sh, "git -C hsa-rs checkout --quiet -B main {commit}").run()?;

    eprintln!("-- a project that depends on a git URL");
    run_readme_program(&sh, "from-git", &format!("git = {url:?}"), "")?;

    eprintln!("-- cargo install");
    cmd!(
        sh,
        "cargo install --quiet --debug --locked --root installed --git {url} hsa-cli"
    )
    .run()?;
    let hsa = outside.join("installed/bin/hsa");
    cmd!(sh, "{hsa} selftest --device 0").run()?;

    eprintln!("-- cargo package");
    let patches = package(&sh, outside)?;

    eprintln!("-- the packaged crates, on the oldest Rust that they state");
    crate::lint::use_oldest_rust(&sh)?;
    let version = concat!("version = \"", env!("CARGO_PKG_VERSION"), "\"");
    run_readme_program(&sh, "from-crates", version, &patches)
}

/// Packages and unpacks every crate that is for publishing. Returns the section of a manifest that
/// puts them in the registry's place.
fn package(sh: &Shell, outside: &Path) -> Result<String> {
    let _clone = sh.push_dir("hsa-rs");
    let workspace = MetadataCommand::new()
        .current_dir(sh.current_dir())
        .no_deps()
        .exec()?;
    let crates = Vec::from_iter(workspace.packages.iter().filter(|p| p.publish.is_none()));
    let chosen = crates.iter().map(|p| format!("--package={}", p.name));
    cmd!(sh, "cargo package --quiet --locked {chosen...}").run()?;

    let archives = PathBuf::from(sh.var("CARGO_TARGET_DIR")?).join("package");
    let mut patches = String::from("[patch.crates-io]\n");
    for package in crates {
        let name = format!("{}-{}", package.name, package.version);
        cmd!(sh, "tar -C {outside} -xf {archives}/{name}.crate").run()?;
        let folder = outside.join(&name);
        for file in ["LICENSE-MIT", "LICENSE-APACHE", "README.md"] {
            ensure!(folder.join(file).is_file(), "{name} has no {file}");
        }
        writeln!(patches, "{} = {{ path = {folder:?} }}", package.name)?;
    }
    Ok(patches)
}

/// Makes a new project of the README's program, as a new user would.
fn run_readme_program(sh: &Shell, name: &str, source: &str, patches: &str) -> Result<()> {
    let readme = sh.read_file("hsa-rs/README.md")?;
    let program = (readme
        .split("```")
        .find_map(|block| block.strip_prefix("rust\n")))
    .context("the README has no program")?;
    let kernel = sh.read_binary_file("hsa-rs/examples/kernels/saxpy.hsaco")?;
    let _project = sh.push_dir(name);
    sh.write_file("src/main.rs", program)?;
    sh.write_file("src/saxpy.hsaco", kernel)?;
    sh.write_file(
        "Cargo.toml",
        format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n\
             [dependencies]\nhsa-runtime = {{ {source}, features = [\"sim\"] }}\n{patches}"
        ),
    )?;
    Ok(cmd!(sh, "cargo run --quiet").run()?)
}
