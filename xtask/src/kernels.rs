//! `cargo xtask kernels [NAME]`: rebuilds the checked-in code objects from the sources beside them.
//!
//! A source has a comment for each object: `// build: OBJECT [FLAG...]`. The object's extension
//! chooses its form, `--offload-arch=A,B` its targets, `--llvm=N` a later clang than 19, and other
//! flags go to the compiler. Without a comment,
//! `NAME.hsaco` is built from `NAME.hip`, `NAME.cl` or `NAME.s` with the defaults:
//! `-O2`, code object v5 and gfx90a.
//!
//! | Extension | Form |
//! |---|---|
//! | `hsaco` | A linked code object |
//! | `hipfb`, `ccob` | A bundle, plain or compressed |
//! | `o`, `bc` | A relocatable object, or bitcode |
//! | `host` | A host file that embeds the device code |

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hsa_clang::{Clang, Container, Job, Language};
use object::{Object, ObjectSection};
use xshell::{Shell, cmd};

use crate::packages::{self, Dependencies, Suite};

const OBJECT_EXTENSIONS: [&str; 6] = ["hsaco", "hipfb", "ccob", "o", "bc", "host"];
const DEFAULT_TARGET: &str = "gfx90a";
pub const RUST: &str = "1.95.0";
pub const TRITON: &str = "triton==3.9.0";

#[derive(clap::Args)]
pub struct Args {
    /// Only the sources or objects of this name, with or without folder and extension
    name: Option<PathBuf>,
}

struct Recipe {
    source: PathBuf,
    object: PathBuf,
    targets: Vec<String>,
    flags: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let sh = crate::shell()?;
    let listing = cmd!(sh, "git ls-files -z --cached --others --exclude-standard").read()?;
    let files: BTreeSet<_> = listing
        .split('\0')
        .map(Path::new)
        .filter(|file| sh.path_exists(file))
        .collect();
    let chosen = |path: &Path| {
        args.name
            .as_ref()
            .is_none_or(|name| path.ends_with(name) || path.with_extension("").ends_with(name))
    };

    let mut built = BTreeSet::new();
    for source in &files {
        for recipe in recipes(&sh, source)? {
            if chosen(source) || chosen(&recipe.object) {
                eprintln!("{}", recipe.object.display());
                let bytes = build(&sh, &recipe)
                    .with_context(|| format!("cannot build {}", recipe.object.display()))?;
                sh.write_file(&recipe.object, bytes)?;
                built.insert(recipe.object);
            }
        }
    }
    let orphans: Vec<_> = files
        .iter()
        .filter(|&&file| is_object(file) && chosen(file) && !built.contains(file))
        .collect();
    ensure!(
        orphans.is_empty(),
        "no source has a `// build:` comment for {orphans:?}"
    );
    ensure!(
        !built.is_empty(),
        "no source of that name has a `// build: OBJECT` comment"
    );
    Ok(())
}

/// A folder like `tests/kernels`, with code for `chip` wherever that has code for gfx90a.
pub fn of_the_suite_for(chip: &str) -> Result<PathBuf> {
    const KERNELS: &str = "tests/kernels";
    let sh = crate::shell()?;
    let folder = crate::root().join("target/kernels").join(chip);
    let listing = cmd!(
        sh,
        "git ls-files -z --cached --others --exclude-standard {KERNELS}"
    )
    .read()?;
    for source in listing.split_terminator('\0').map(Path::new) {
        if is_object(source) || !sh.path_exists(source) {
            continue;
        }
        sh.write_file(
            folder.join(source.strip_prefix(KERNELS)?),
            sh.read_binary_file(source)?,
        )?;
        for mut recipe in recipes(&sh, source)? {
            let output = folder.join(recipe.object.strip_prefix(KERNELS)?);
            let modified = |path: &Path| {
                fs::metadata(crate::root().join(path))
                    .and_then(|file| file.modified())
                    .ok()
            };
            if modified(&output) > modified(&recipe.object) {
                continue;
            }
            // Triton is too large to install for this, so its objects are checked in for each chip.
            let prebuilt = Path::new(KERNELS)
                .join(chip)
                .join(recipe.object.strip_prefix(KERNELS)?);
            let is_for = |name| recipe.targets.iter().any(|target| target.starts_with(name));
            let bytes = if sh.path_exists(&prebuilt) {
                sh.read_binary_file(prebuilt)?
            } else if is_for(chip) || !is_for(DEFAULT_TARGET) {
                sh.read_binary_file(&recipe.object)?
            } else {
                for target in &mut recipe.targets {
                    *target = target.replace(DEFAULT_TARGET, chip);
                }
                build(&sh, &recipe).with_context(|| format!("cannot build {}", output.display()))?
            };
            sh.write_file(output, bytes)?;
        }
    }
    Ok(folder)
}

pub fn is_object(file: &Path) -> bool {
    OBJECT_EXTENSIONS.contains(&extension(file))
}

fn extension(path: &Path) -> &str {
    path.extension()
        .and_then(|extension| extension.to_str())
        .unwrap_or_default()
}

fn recipes(sh: &Shell, source: &Path) -> Result<Vec<Recipe>> {
    let for_clang = Language::of(source).is_some();
    if !for_clang && !matches!(extension(source), "c" | "rs" | "py") {
        return Ok(Vec::new());
    }
    let recipe = |object: PathBuf, words: &[&str]| {
        let (archs, flags): (Vec<&str>, Vec<&str>) = words
            .iter()
            .partition(|word| word.starts_with("--offload-arch="));
        let targets = archs
            .last()
            .map_or(DEFAULT_TARGET, |arch| &arch["--offload-arch=".len()..]);
        Recipe {
            source: source.into(),
            object,
            targets: targets.split(',').map(String::from).collect(),
            flags: flags.into_iter().map(String::from).collect(),
        }
    };
    let mut recipes = Vec::new();
    for line in String::from_utf8_lossy(&sh.read_binary_file(source)?).lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let ["//" | "#" | ";", "build:", object, flags @ ..] = &words[..] {
            recipes.push(recipe(source.with_file_name(object), flags));
        }
    }
    let namesake = source.with_extension("hsaco");
    if recipes.is_empty() && for_clang && sh.path_exists(&namesake) {
        recipes.push(recipe(namesake, &[]));
    }
    Ok(recipes)
}

fn build(sh: &Shell, recipe: &Recipe) -> Result<Vec<u8>> {
    match Language::of(&recipe.source) {
        _ if extension(&recipe.object) == "host" => for_host(sh, recipe),
        Some(language) => with_clang(sh, recipe, language),
        None if extension(&recipe.source) == "rs" => with_rustc(sh, recipe),
        None => with_triton(sh, recipe),
    }
}

fn with_clang(sh: &Shell, recipe: &Recipe, language: Language) -> Result<Vec<u8>> {
    let (release, own_flags): (Vec<_>, Vec<_>) =
        (recipe.flags.iter()).partition(|flag| flag.starts_with("--llvm="));
    let clang = match release.last() {
        Some(flag) => later_clang(&flag["--llvm=".len()..])?,
        None => packages::llvm_tool("clang")?,
    };
    let mut flags: Vec<OsString> = Vec::new();
    if language != Language::Assembly && !own_flags.iter().any(|flag| *flag == "-nogpulib") {
        flags.push(
            format!(
                "--rocm-device-lib-path={}",
                packages::device_libs()?.display()
            )
            .into(),
        );
        // Keeps this checkout's path out of `__FILE__`.
        flags.push(format!("-ffile-prefix-map={}/=", crate::root().display()).into());
        // And out of debug information, as well as that of the packages, which may lie elsewhere.
        let packages = fs::canonicalize(crate::root().join("target/packages"))?;
        flags.push(format!("-fdebug-prefix-map={}/=", packages.display()).into());
        flags.push("-fdebug-compilation-dir=.".into());
    }
    if language == Language::Hip {
        flags.extend(["-nogpuinc", "-D__HIPCC_RTC__", "-include"].map(OsString::from));
        flags.push(hip_device_header()?.into());
        // Without a header of this name, `Clang` adds its own basics, which clash with hiprtc's.
        let include = crate::root().join("target/empty-hip-header");
        sh.write_file(include.join("hip/hip_runtime.h"), "")?;
        flags.extend(["-I".into(), include.into()]);
    }
    let (container, form): (_, &[&str]) = match extension(&recipe.object) {
        "hipfb" => (Container::Bundle, &[]),
        "ccob" => (Container::Compressed, &[]),
        "o" => (Container::IfNeeded, &["-c"]),
        "bc" => (Container::IfNeeded, &["-c", "-emit-llvm"]),
        _ => (Container::IfNeeded, &[]),
    };
    flags.extend(
        form.iter()
            .map(OsString::from)
            .chain(own_flags.into_iter().map(OsString::from)),
    );

    // Bitcode records the source's path as it is given.
    std::env::set_current_dir(sh.current_dir())?;
    let job = Job {
        source: recipe.source.clone(),
        language,
        targets: recipe.targets.clone(),
        container,
        flags,
    };
    let compiled = Clang::at(clang).compile(&job)?;
    eprint!("{}", compiled.warnings);
    Ok(compiled.bytes)
}

/// The clang of a release that only Debian sid has, for targets that LLVM 19 does not know.
fn later_clang(release: &str) -> Result<PathBuf> {
    let wanted = ["clang", "clang-tools", "lld"].map(|name| format!("{name}-{release}"));
    let wanted = wanted.each_ref().map(String::as_str);
    let folder = format!("kernels-clang-{release}");
    let prefix = packages::later_debian(&folder, Suite::Sid, &wanted, Dependencies::Included)?;
    // SAFETY: xtask has one thread here.
    unsafe { std::env::set_var("LD_LIBRARY_PATH", prefix.join(packages::DEBIAN_LIB)) };
    Ok(prefix.join(format!("usr/lib/llvm-{release}/bin/clang")))
}

/// A host object or library with device code inside.
fn for_host(sh: &Shell, recipe: &Recipe) -> Result<Vec<u8>> {
    let Recipe { source, flags, .. } = recipe;
    let (clang, targets) = (packages::llvm_tool("clang")?, recipe.targets.join(","));
    let scratch = sh.create_temp_dir()?;
    let output = scratch.path().join("output");
    cmd!(sh, "{clang} -O2 -fPIC -nogpuinc -nogpulib --offload-arch={targets} {flags...} {source} -o {output}").quiet().run()?;
    Ok(sh.read_binary_file(output)?)
}

/// HIP's device API as one header, which hiprtc keeps as a string in a library.
pub fn hip_device_header() -> Result<PathBuf> {
    let hip = packages::hip()?;
    let header = hip.join("hiprtc.h");
    if !header.exists() {
        let library = fs::read(hip.join("lib/libhiprtc-builtins.so"))?;
        let library = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*library)?;
        let section = library
            .section_by_name(".hipRTC_header")
            .context("hiprtc's library has no header")?;
        // The text is followed by padding and its length.
        let (data, _) = section
            .data()?
            .split_last_chunk::<4>()
            .context("hiprtc's header is empty")?;
        let text = data.split(|&byte| byte == 0).next().unwrap_or_default();
        let partial = header.with_extension(std::process::id().to_string());
        fs::write(&partial, text)?;
        fs::rename(partial, &header)?;
    }
    Ok(header)
}

/// The target has no prebuilt `core`, and building it is unstable.
fn with_rustc(sh: &Shell, recipe: &Recipe) -> Result<Vec<u8>> {
    let rust_src = packages::conda(&format!("rust-src-{RUST}"), &[&format!("rust-src={RUST}")])?;
    let package = sh.create_dir("target/rust-kernel")?;
    sh.copy_file(&recipe.source, package.join("kernel.rs"))?;
    sh.write_file(
        package.join("Cargo.toml"),
        r#"
        package = { name = "kernel", edition = "2024" }
        lib = { crate-type = ["cdylib"], path = "kernel.rs" }
        profile.release = { lto = true, strip = "debuginfo" }
        workspace = {}
        "#,
    )?;
    let flags = format!(
        "-Ctarget-cpu={} -Cllvm-args=--amdhsa-code-object-version=5 {}",
        recipe.targets[0],
        recipe.flags.join(" ")
    );
    let _in_package = sh.push_dir(&package);
    cmd!(sh, "rustup run {RUST} cargo build --quiet --release --target amdgcn-amd-amdhsa -Zbuild-std=core --target-dir target")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_src.join("lib/rustlib/src/rust/library"))
        .env("RUSTFLAGS", flags)
        .quiet()
        .run()?;
    Ok(sh.read_binary_file("target/amdgcn-amd-amdhsa/release/kernel.elf")?)
}

/// The script takes the path of the object to write, whose name chooses the kernel, and the target.
fn with_triton(sh: &Shell, recipe: &Recipe) -> Result<Vec<u8>> {
    let python = packages::python("triton", &["numpy", TRITON])?;
    let scratch = sh.create_temp_dir()?;
    let output = scratch.path().join(
        recipe
            .object
            .file_name()
            .context("an object needs a name")?,
    );
    let (source, target) = (&recipe.source, &recipe.targets[0]);
    cmd!(sh, "{python} -B {source} {output} {target}")
        .env("TRITON_CACHE_DIR", scratch.path())
        .env("TRITON_DISABLE_LINE_INFO", "1")
        .env("TRITON_DEFAULT_FP_FUSION", "1")
        .quiet()
        .run()?;
    Ok(sh.read_binary_file(output)?)
}
