//! Chooses between hiprtc and clang, and runs either on a source.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use hsa::{ErrorKind, Result};
use hsa_clang::{Clang, Container, Job, Language};
use hsa_object::TargetId;

use super::cache::Record;
use super::hiprtc::Hiprtc;
use super::source::WRAPPER;
use super::{Compiled, Output, Source};
use crate::clang::installed_clang;
use crate::settings;

/// Variables through which the compilers take further headers and flags.
const VARIABLES: [&str; 7] = [
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPRTC_COMPILE_OPTIONS_APPEND",
    "HIPRTC_LINK_OPTIONS_APPEND",
    "AMD_COMGR_DRIVER_OPTIONS_APPEND",
];

pub(super) enum Compiler {
    Hiprtc(&'static Hiprtc),
    Clang(&'static Clang),
}

impl Compiler {
    /// The compilers to try, the best first. The last is clang, or why there is none.
    pub fn candidates(language: Language) -> impl Iterator<Item = Result<Self, String>> {
        let wants_hiprtc = language == Language::Hip && settings::text("HSA_RS_CLANG").is_none();
        let hiprtc = wants_hiprtc.then(Hiprtc::find).flatten();
        let clang = std::iter::once_with(move || {
            installed_clang(Some(language)).map_err(|error| match hiprtc {
                None if wants_hiprtc => format!(
                    "hiprtc is not installed (it comes with HIP's runtime, as libhiprtc.so), and {error}"
                ),
                _ => error.to_string(),
            })
        });
        let hiprtc = hiprtc.into_iter().map(Self::Hiprtc).map(Ok);
        hiprtc.chain(clang.map(|clang| clang.map(Self::Clang)))
    }

    /// Changes when the compiler is replaced or set up differently. Finding it out runs nothing.
    pub fn identity(&self) -> Vec<u8> {
        let mut files = match self {
            Self::Hiprtc(hiprtc) => hiprtc.files().to_vec(),
            Self::Clang(clang) => vec![clang.program().to_owned()],
        };
        let device_libraries = env::var_os("HIP_DEVICE_LIB_PATH").map(PathBuf::from);
        files.extend(device_libraries.map(|folder| folder.join("ocml.bc")));

        let mut identity = Record::default();
        for file in files {
            // Packages keep these two, so the nodes of a cluster agree on them.
            let stamp =
                fs::metadata(&file).map(|file| (file.size(), file.mtime(), file.mtime_nsec()));
            identity.put(file.as_os_str().as_bytes());
            identity.put(format!("{:?}", stamp.ok()));
        }
        for name in Clang::VARIABLES.into_iter().chain(VARIABLES) {
            identity.put(env::var_os(name).unwrap_or_default().as_bytes());
        }
        identity.into_bytes()
    }

    /// Fails with `Unsupported` if the compiler cannot be started.
    pub fn run(&self, source: &Source, target: &TargetId) -> Result<Output> {
        let output = tempfile::tempdir()
            .map_err(Into::into)
            .and_then(|scratch| self.run_in(scratch.path(), source, target));
        output.map_err(|error| match error {
            hsa_clang::Error::NoCompiler(reason) => source.error(ErrorKind::Unsupported, reason),
            hsa_clang::Error::Failed(diagnostics) => source
                .error(ErrorKind::Compilation, "the compiler reports errors")
                .with_diagnostics(diagnostics),
            hsa_clang::Error::Io(_) => source.error(ErrorKind::Io, &error).with_source(error),
        })
    }

    fn run_in(
        &self,
        scratch: &Path,
        source: &Source,
        target: &TargetId,
    ) -> Result<Output, hsa_clang::Error> {
        let headers = scratch.join("include");
        if let Self::Hiprtc(_) = self {
            write_headers(&headers, Hiprtc::HEADERS)?;
        }
        write_headers(&headers, &source.headers)?;
        // Diagnostics and line tables call a header by the name that it was given.
        let prefix = format!("{}/", headers.display());
        let wrapper = format!("In file included from {WRAPPER}:1:\n");
        let shorten = |text: String| {
            text.replace(&prefix, "")
                .replace(&wrapper, "")
                .trim_end()
                .to_owned()
        };
        let mut flags: Vec<OsString> = vec![
            "-I".into(),
            headers.into(),
            format!("-ffile-prefix-map={prefix}=").into(),
        ];
        flags.extend(source.all_flags());

        let unit = source.translation_unit();
        let result = match self {
            Self::Hiprtc(hiprtc) => hiprtc.compile(unit, target, flags, scratch),
            Self::Clang(clang) => {
                let job = Job {
                    source: scratch.join("source"),
                    language: source.language,
                    targets: vec![target.to_string()],
                    container: Container::IfNeeded,
                    flags,
                };
                fs::write(&job.source, unit)?;
                clang.compile(&job)
            }
        };
        let mut result = result.map_err(|error| match error {
            hsa_clang::Error::Failed(text) => hsa_clang::Error::Failed(shorten(text)),
            other => other,
        })?;
        // The list has at least the source itself, unless the compiler wrote none.
        let is_known = !result.inputs.is_empty();
        let is_temporary = |input: &Path| input.starts_with(scratch) || Hiprtc::is_temporary(input);
        result.inputs.retain(|input| !is_temporary(input));
        Ok(Output {
            compiled: Compiled {
                code: result.bytes,
                warnings: shorten(result.warnings),
                was_cached: false,
            },
            inputs: is_known.then_some(result.inputs),
        })
    }
}

fn write_headers(
    folder: &Path,
    headers: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
) -> io::Result<()> {
    headers.into_iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)
    })
}
