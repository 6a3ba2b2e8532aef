//! `cargo xtask test-amdhip64`: HIP programs on our libamdhip64 and on AMD's, over the same ROCr.
//! Each program checks its own results, and prints what its calls return.

mod comparison;
pub mod cubecl;
mod gtest;
pub mod libraries;
pub mod scope;
pub mod suites;
pub mod triton;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libraries::{Libraries, Setting};
use object::{Object, ObjectSymbol};
use xshell::{Shell, cmd};

use crate::packages::{self, Rocr};

const COMPARED: [&str; 6] = [
    "devices", "memory", "streams", "graphs", "kernels", "lifetime",
];

struct Release {
    /// AMD's library, which programs are linked against whichever they will run on.
    file: PathBuf,
    libraries: Libraries,
}

pub fn run() -> Result<()> {
    let compiler = Compiler::new()?;
    let six = Release {
        file: packages::hip()?.join("lib/libamdhip64.so.6"),
        libraries: Libraries::new(Rocr::V6_3_3, false)?,
    };
    let seven = Release {
        file: (packages::hip_7()?.join(packages::DEBIAN_LIB)).join("libamdhip64.so.7"),
        libraries: Libraries::new(Rocr::V7_2_4, false)?,
    };
    let images = compiler.build_images()?;
    for name in COMPARED {
        let object = compiler.compile(name, &["-c"], "o")?;
        for release in [&six, &seven] {
            let program = compiler.link(&object, &release.file)?;
            compare(&program, &images, &release.libraries)?;
        }
        eprintln!("{name}.hip: the same as on HIP 6 and 7");
    }
    for release in [&six, &seven] {
        check_plugin(&compiler, release)?;
        let ours = release.libraries.our_folder.join("libamdhip64.so");
        let missing = &exports(&release.file)? - &exports(&ours)?;
        // A program starts only if every function that it imports exists.
        ensure!(missing.is_empty(), "AMD's library also has {missing:?}");
    }
    check_failures(&compiler, &seven)?;
    suites::quick(&six.libraries)
}

/// What a program that succeeds prints on stdout and on stderr.
fn output(program: &Path, arguments: &[PathBuf], setting: &Setting) -> Result<[String; 2]> {
    let mut command = setting.command("timeout");
    let output = command.arg("60").arg(program).args(arguments).output()?;
    let texts = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    let (status, said) = (output.status, &texts[1]);
    ensure!(status.success(), "{}: {status}: {said}", program.display());
    Ok(texts)
}

fn compare(program: &Path, images: &[PathBuf], libraries: &Libraries) -> Result<()> {
    let [expected, _] = output(program, images, &libraries.amd).context("on AMD's library")?;
    let [found, _] = output(program, images, &libraries.ours).context("on ours")?;
    let pairs = found.lines().zip(expected.lines());
    let differences = Vec::from_iter(pairs.filter(|(ours, amd)| ours != amd));
    ensure!(
        found == expected,
        "{} differs, ours before AMD's: {differences:#?}",
        program.display()
    );
    output(program, images, &libraries.embedded).context("on the embedded simulator")?;
    Ok(())
}

fn exports(library: &Path) -> Result<BTreeSet<String>> {
    let bytes = std::fs::read(library)?;
    let file = object::File::parse(&*bytes)?;
    let defined = file.dynamic_symbols().filter(|it| it.is_definition());
    let names = defined.filter_map(|symbol| symbol.name().ok().map(String::from));
    // The others are the names of versions.
    let functions = names.filter(|name| name.contains("hip") && !name.starts_with("hip_"));
    Ok(functions.collect())
}

/// AMD's library is no oracle here, since HIP 6.3.3 deadlocks with itself on a busy machine. Inside
/// `dlclose`, which holds the dynamic linker's lock, `__hipUnregisterFatBinary` waits for ROCr's
/// event thread, and that needs the lock to register the destructor of a thread-local of HIP's.
fn check_plugin(compiler: &Compiler, release: &Release) -> Result<()> {
    let (libraries, program) = (&release.libraries, compiler.build_plugin(&release.file)?);
    for setting in [&libraries.ours, &libraries.embedded] {
        output(&program, &[], setting)?;
        for fault in ["0x1234000", "trap"] {
            let [_, said] = output(
                &program,
                &[],
                &setting.clone().with_variable("FAULT", fault),
            )?;
            ensure!(said.contains(fault), "{fault:?} is not in: {said}");
        }
    }
    eprintln!("plugin.hip: a constructor can use a GPU during dlopen");
    Ok(())
}

fn check_failures(compiler: &Compiler, release: &Release) -> Result<()> {
    let program = compiler.link(&compiler.compile("failures", &["-c"], "o")?, &release.file)?;
    let on_rocr = &["hipMallocArray is not supported", "0x1234000"][..];
    // Only the embedded simulator passes its report up to the library.
    let embedded = &[on_rocr, &["\nwork-item 0 of"]].concat()[..];
    let libraries = &release.libraries;
    for (setting, of_fault) in [(&libraries.ours, on_rocr), (&libraries.embedded, embedded)] {
        for (case, expected) in [
            (None, of_fault),
            (Some("at-exit"), &["0x1234000"]),
            (Some("trap"), &["trap"]),
        ] {
            let [_, said] = output(&program, case.map(PathBuf::from).as_slice(), setting)?;
            let is_complete = expected.iter().all(|words| said.contains(words));
            ensure!(is_complete, "{expected:?} is not in: {said}");
        }
    }
    eprintln!("failures.hip: a refusal, faults and a trap are reported");
    Ok(())
}

struct Compiler {
    sh: Shell,
    out: PathBuf,
    headers: PathBuf,
}

impl Compiler {
    fn new() -> Result<Self> {
        let sh = crate::shell()?;
        Ok(Self {
            out: sh.create_dir("target/amdhip64")?,
            headers: packages::hip_7_headers()?,
            sh,
        })
    }

    fn compile(&self, name: &str, flags: &[&str], extension: &str) -> Result<PathBuf> {
        let (clang, headers) = (packages::llvm_tool("clang")?, &self.headers);
        let source = format!("examples/hip/programs/{name}.hip");
        let output = self.out.join(name).with_extension(extension);
        cmd!(
            self.sh,
            "{clang} -O2 -Wall -Werror -fPIE --offload-arch=gfx90a -nogpuinc -nogpulib
                -fhip-new-launch-api -D__HIP_PLATFORM_AMD__ -isystem {headers} {flags...} {source} -o {output}"
        )
        .quiet()
        .run()?;
        Ok(output)
    }

    /// The arguments of `kernels.hip`.
    fn build_images(&self) -> Result<Vec<PathBuf>> {
        let build =
            |flag, extension| self.compile("kernels", &["--offload-device-only", flag], extension);
        Ok(vec![
            build("--no-gpu-bundle-output", "hsaco")?,
            build("--gpu-bundle-output", "bundle")?,
            build("--offload-compress", "compressed")?,
        ])
    }

    /// Builds `plugin.hip` as a library and as the program that opens it, which it returns.
    fn build_plugin(&self, hip: &Path) -> Result<PathBuf> {
        let object = |part| self.compile("plugin", &["-c", "-fPIC", "-D", part], part);
        let (parts, main) = (
            [object("LIBRARY")?, object("CONSTRUCTOR")?],
            object("MAIN")?,
        );
        let [program, library] = ["plugin", "plugin.so"].map(|name| self.out.join(name));
        (cmd!(self.sh, "c++ -shared {parts...} {hip} -o {library}").quiet()).run()?;
        cmd!(self.sh, "c++ {main} -o {program}").quiet().run()?;
        Ok(program)
    }

    fn link(&self, object: &Path, library: &Path) -> Result<PathBuf> {
        let program = object.with_extension(library.extension().context("it has no version")?);
        cmd!(
            self.sh,
            "c++ {object} {library} -Wl,--allow-shlib-undefined -o {program}"
        )
        .quiet()
        .run()?;
        Ok(program)
    }
}
