//! The builder, and its talk with cargo. The crate's variables are read here.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use hsa_clang::{Clang, Container, Job, Language};
use hsa_object::TargetId;

use crate::declarations::Declarations;
use crate::error::Reason;
use crate::{Error, generate};

const TARGETS_VARIABLE: &str = "HSA_RS_TARGETS";
const DEFAULT_TARGET: &str = "gfx90a";

/// A kernel file, or several that are linked together, and how to build them.
#[derive(Clone, Debug)]
#[must_use = "nothing is built until `compile` is called"]
pub struct Build {
    file: PathBuf,
    more_files: Vec<PathBuf>,
    name: Option<String>,
    targets: Vec<String>,
    flags: Vec<OsString>,
    compiler: Option<PathBuf>,
    out_dir: Option<PathBuf>,
}

impl Build {
    /// Starts from a file, relative to the package.
    ///
    /// `.hip`, `.cu`, `.cpp`, `.cc` and `.cxx` are compiled as HIP, `.cl` as OpenCL C, and `.s` and
    /// `.asm` as assembly. Anything else is embedded as prebuilt code, which needs no compiler.
    pub fn new(file: impl Into<PathBuf>) -> Self {
        Self {
            file: file.into(),
            more_files: Vec::new(),
            name: None,
            targets: Vec::new(),
            flags: Vec::new(),
            compiler: None,
            out_dir: None,
        }
    }

    /// Adds a source file, in any of the languages. All become one code object and one Rust module,
    /// named after the first, and can call each other's functions.
    pub fn file(mut self, file: impl Into<PathBuf>) -> Self {
        self.more_files.push(file.into());
        self
    }

    /// Adds several source files, as [`file`](Self::file) does.
    pub fn files(self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        files.into_iter().fold(self, Self::file)
    }

    /// Adds a GPU to compile for, such as `gfx942` or `gfx90a:xnack-`. With none, it is `gfx90a`.
    /// The variable `HSA_RS_TARGETS` replaces them all.
    #[doc(alias = "offload-arch")]
    pub fn target(mut self, target: impl Into<String>) -> Self {
        self.targets.push(target.into());
        self
    }

    /// Adds a folder to search for headers.
    pub fn include(self, folder: impl AsRef<Path>) -> Self {
        self.flag("-I").flag(folder.as_ref())
    }

    /// Defines a macro.
    pub fn define(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.flag(format!("-D{name}={value}"))
    }

    /// Adds one argument for the compiler. It overrides the defaults, which are `-O2`,
    /// `-mcode-object-version=5`, `-std=c++17` or `-cl-std=CL2.0`, and `-gline-tables-only` if
    /// cargo's profile has debug information.
    pub fn flag(mut self, flag: impl AsRef<OsStr>) -> Self {
        self.flags.push(flag.as_ref().to_owned());
        self
    }

    /// Uses this clang or hipcc, instead of `HSA_RS_CLANG` or the one that is found.
    pub fn compiler(mut self, program: impl Into<PathBuf>) -> Self {
        self.compiler = Some(program.into());
        self
    }

    /// Names the generated file `NAME.rs`, instead of after the kernel file.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Writes to this folder, instead of cargo's `OUT_DIR`.
    pub fn out_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.out_dir = Some(folder.into());
        self
    }

    /// Builds the code, validates it and writes the Rust module, whose path it returns.
    ///
    /// It tells cargo to show the compiler's warnings, and to run the script again when the file,
    /// a header that it includes or the choice of compiler changes.
    pub fn compile(&self) -> Result<PathBuf, Error> {
        self.run().map_err(|reason| Error::new(&self.file, reason))
    }

    fn run(&self) -> Result<PathBuf, Reason> {
        for file in self.all_files() {
            tell_cargo("rerun-if-changed", &file.to_string_lossy());
        }
        let stem = self.file.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.name.as_deref().unwrap_or(&stem);
        let folder = self
            .out_dir
            .clone()
            .or(env::var_os("OUT_DIR").map(PathBuf::from));
        let folder =
            folder.ok_or("OUT_DIR is not set; call this from build.rs, or call `out_dir`")?;
        let (module_path, code_name) = (folder.join(format!("{name}.rs")), format!("{name}.hsaco"));
        self.reserve(&module_path)?;

        let (code, declarations) = match Language::of(&self.file) {
            Some(_) => self.compile_sources()?,
            None if !self.more_files.is_empty() => return Err(not_a_source(&self.file)),
            None if self.file.extension() == Some("rs".as_ref()) => {
                return Err("a Rust kernel needs a cargo build of its own, for amdgcn-amd-amdhsa; pass the .elf file that it makes".into());
            }
            None => (fs::read(&self.file)?, Declarations::default()),
        };
        let module = generate::module(&code, &code_name, &declarations)?;
        let written = fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(code_name), code))
            .and_then(|()| fs::write(&module_path, module));
        written.map_err(|error| format!("cannot write {}: {error}", module_path.display()))?;
        Ok(module_path)
    }

    /// `a/saxpy.hip` and `b/saxpy.cl` would silently replace each other's output.
    fn reserve(&self, module_path: &Path) -> Result<(), Reason> {
        static SOURCES: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());
        let mut sources = SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
        match sources
            .entry(module_path.into())
            .or_insert_with(|| self.file.clone())
        {
            source if *source == self.file => Ok(()),
            other => Err(format!(
                "{} has the same name; give one of them another with `name`",
                other.display()
            )
            .into()),
        }
    }

    fn all_files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.file).chain(&self.more_files)
    }

    fn job(&self, file: &Path) -> Result<Job, Reason> {
        let language = Language::of(file).ok_or_else(|| not_a_source(file))?;
        let has_debug_info = env::var("DEBUG").is_ok_and(|debug| debug == "true");
        let line_tables = has_debug_info.then_some("-gline-tables-only");
        let defaults = language.keep_names_flag().into_iter().chain(line_tables);
        Ok(Job {
            source: file.to_owned(),
            language,
            targets: targets(
                &env::var(TARGETS_VARIABLE).unwrap_or_default(),
                &self.targets,
            )?,
            container: Container::IfNeeded,
            flags: defaults
                .map(OsString::from)
                .chain(self.flags.clone())
                .collect(),
        })
    }

    fn compile_sources(&self) -> Result<(Vec<u8>, Declarations), Reason> {
        for variable in Clang::VARIABLES.into_iter().chain([TARGETS_VARIABLE]) {
            tell_cargo("rerun-if-env-changed", variable);
        }
        let jobs = self.all_files().map(|file| self.job(file));
        let jobs = jobs.collect::<Result<Vec<_>, _>>()?;
        let has_hip = jobs.iter().any(|job| job.language == Language::Hip);
        let clang = match &self.compiler {
            Some(program) => Clang::at(program),
            None => Clang::find(has_hip.then_some(Language::Hip))?,
        };
        let compiled = clang.compile_together(&jobs[0], &jobs[1..])?;
        compiled
            .warnings
            .lines()
            .for_each(|line| tell_cargo("warning", line));
        compiled
            .inputs
            .iter()
            .for_each(|input| tell_cargo("rerun-if-changed", &input.to_string_lossy()));
        let declarations = Declarations::learn(&clang, &jobs, &compiled.bytes)?;
        Ok((compiled.bytes, declarations))
    }
}

fn not_a_source(file: &Path) -> Reason {
    let file = file.display();
    format!("{file} is no .hip, .cl or .s source, so it cannot be linked with others; give it a `Build` of its own").into()
}

pub(crate) fn tell_cargo(key: &str, value: &str) {
    // A second line would be read as another instruction.
    println!("cargo:{key}={}", value.replace(['\n', '\r'], " "));
}

fn targets(variable: &str, chosen: &[String]) -> Result<Vec<String>, Reason> {
    let (list, origin) = match (variable.trim(), chosen) {
        ("", []) => (DEFAULT_TARGET.to_owned(), "the default"),
        ("", _) => (chosen.join(","), "`target`"),
        _ => (variable.to_owned(), TARGETS_VARIABLE),
    };
    let mut targets = Vec::new();
    for text in list.split([',', ';']).flat_map(str::split_whitespace) {
        targets.push(
            text.parse::<TargetId>()
                .map_err(|error| format!("in {origin}, {error}"))?
                .to_string(),
        );
    }
    targets.sort();
    targets.dedup();
    if targets.is_empty() {
        return Err(format!("{origin} names no GPU; write one like gfx90a").into());
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::targets;

    #[test]
    fn targets_are_read_as_people_write_them() {
        let chosen = ["gfx1100".to_owned()];
        assert_eq!(targets("", &[]).unwrap(), ["gfx90a"]);
        assert_eq!(targets(" \n", &chosen).unwrap(), ["gfx1100"]);
        assert_eq!(
            targets("gfx942; GFX90A:xnack-, gfx942,", &chosen).unwrap(),
            ["gfx90a:xnack-", "gfx942"]
        );
        for bad in ["mi250x", ","] {
            assert!(
                targets(bad, &chosen)
                    .unwrap_err()
                    .to_string()
                    .contains("HSA_RS_TARGETS")
            );
        }
    }
}
