//! The text of kernels, and how to compile it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use hsa::{Error, ErrorKind, Result};
use hsa_clang::Language;
use hsa_object::TargetId;

use super::cache::Record;

/// The name of the one line that includes a source from a file.
pub(super) const WRAPPER: &str = "hsa-rs";

/// Source code with its headers and options, for [`Device::compile`](crate::Device::compile).
///
/// The defaults are `-O3`, code object version 5, C++17 or OpenCL C 2.0, and in a debug build of
/// the program `-gline-tables-only`.
#[derive(Clone)]
#[must_use = "nothing is compiled until it is passed to `Device::compile`"]
#[doc(alias = "hiprtcProgram", alias = "hiprtcCreateProgram")]
pub struct Source {
    pub(super) language: Language,
    name: String,
    text: Vec<u8>,
    pub(super) headers: BTreeMap<PathBuf, Vec<u8>>,
    flags: Vec<OsString>,
    /// The absolute path of the file that `text` was read from.
    file: Option<PathBuf>,
    instances: Vec<String>,
}

impl Source {
    /// HIP C++. It need not include `hip/hip_runtime.h`.
    pub fn hip(text: impl Into<String>) -> Self {
        Self::new(Language::Hip, "kernel.hip", text.into().into())
    }

    /// OpenCL C.
    pub fn opencl(text: impl Into<String>) -> Self {
        Self::new(Language::OpenCl, "kernel.cl", text.into().into())
    }

    /// Assembly, which goes through the C preprocessor.
    pub fn assembly(text: impl Into<String>) -> Self {
        Self::new(Language::Assembly, "kernel.s", text.into().into())
    }

    /// A file, which may include headers beside it. `.hip`, `.cu`, `.cpp`, `.cc` and `.cxx`
    /// are HIP, `.cl` is OpenCL C, and `.s` and `.asm` are assembly. The file must still
    /// be there when it is compiled.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refuse = |kind, reason: &dyn Display| {
            Error::new(kind, format_args!("read {}", path.display()), reason)
        };
        let language = Language::of(path).ok_or_else(|| {
            refuse(
                ErrorKind::InvalidArgument,
                &"its extension names no language",
            )
            .remedy("use .hip, .cl or .s")
        })?;
        let (text, absolute) = fs::read(path)
            .and_then(|text| Ok((text, std::path::absolute(path)?)))
            .map_err(|error| refuse(ErrorKind::Io, &error).with_source(error))?;
        Ok(Self {
            file: Some(absolute),
            ..Self::new(language, &path.to_string_lossy(), text)
        })
    }

    /// Whether the extension of `path` is one that [`from_file`](Self::from_file) knows.
    pub fn is_source_file(path: impl AsRef<Path>) -> bool {
        Language::of(path.as_ref()).is_some()
    }

    fn new(language: Language, name: &str, text: Vec<u8>) -> Self {
        Self {
            language,
            name: name.to_owned(),
            text,
            headers: BTreeMap::new(),
            flags: Vec::new(),
            file: None,
            instances: Vec::new(),
        }
    }

    /// What diagnostics and line tables call it. A file goes by its path.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Defines a macro.
    pub fn define(self, name: &str, value: impl Display) -> Self {
        self.flag(format!("-D{name}={value}"))
    }

    /// Adds a header that is included by `name`, such as `ops.h` or `math/ops.h`.
    pub fn header(mut self, name: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        self.headers.insert(name.into(), text.into().into());
        self
    }

    /// Adds a folder to search for headers.
    pub fn include(self, folder: impl AsRef<Path>) -> Self {
        self.flag("-I").flag(folder.as_ref())
    }

    /// Adds one argument for the compiler, which overrides the defaults.
    pub fn flag(mut self, flag: impl AsRef<OsStr>) -> Self {
        self.flags.push(flag.as_ref().to_owned());
        self
    }

    /// Compiles an instance of a template kernel, named by any C++ expression such as
    /// `scale<size_t, 2 * N>`. [`Module::kernel`](crate::Module::kernel) finds it by the same text.
    #[doc(alias = "hiprtcAddNameExpression", alias = "hiprtcGetLoweredName")]
    pub fn instantiate(mut self, expression: impl Into<String>) -> Self {
        self.instances.push(expression.into());
        self
    }

    /// Each instance's expression, and the variable that is made to point at it.
    pub(super) fn instances(&self) -> impl Iterator<Item = (&str, String)> {
        let instances = self.instances.iter().enumerate();
        instances.map(|(index, text)| (text.as_str(), format!("hsa_rs_instance_{index}")))
    }

    pub(super) fn error(&self, kind: ErrorKind, reason: impl Display) -> Error {
        Error::new(kind, format_args!("compile {}", self.name), reason)
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |reason: &dyn Display, remedy| {
            Err(self
                .error(ErrorKind::InvalidArgument, reason)
                .remedy(remedy))
        };
        if self.text.contains(&0) {
            return refuse(&"it has NUL bytes, as UTF-16 does", "save it as UTF-8");
        }
        if self.language != Language::Hip && !self.instances.is_empty() {
            return refuse(&"only HIP has templates", "do not call `instantiate`");
        }
        for name in self.headers.keys() {
            let goes_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            if name.file_name().is_none() || !name.components().all(goes_down) {
                let reason = format!("a header is called {name:?}");
                return refuse(&reason, "give it a relative name without `..`");
            }
        }
        Ok(())
    }

    /// What the compiler is given, in a temporary file.
    pub(super) fn translation_unit(&self) -> Vec<u8> {
        let path = self.file.as_ref().map(|path| path.as_os_str().as_bytes());
        // A file is compiled where it lies, so that `#include "../ops.h"` starts from there.
        let mut unit = match path.filter(|path| !path.iter().any(|byte| b"\"\n\r".contains(byte))) {
            Some(path) => [&*line_one_of(WRAPPER), b"#include \"", path, b"\""].concat(),
            None => {
                let text = self.text.strip_prefix("\u{feff}".as_bytes());
                [&*line_one_of(&self.name), text.unwrap_or(&self.text)].concat()
            }
        };
        for (expression, pointer) in self.instances() {
            let expression = expression.trim().trim_start_matches('&');
            let definition = format!(
                "\n\n#line 1 \"instantiate\"\n\
                 extern \"C\" __device__ __attribute__((used)) void* const {pointer} = (void*)&{expression};"
            );
            unit.extend(definition.bytes());
        }
        unit.push(b'\n');
        unit
    }

    /// The defaults that both compilers share, and then the user's own.
    pub(super) fn all_flags(&self) -> Vec<OsString> {
        let mut flags: Vec<OsString> = vec!["-O3".into()];
        flags.extend(self.language.keep_names_flag().map(Into::into));
        flags.extend(cfg!(debug_assertions).then(|| "-gline-tables-only".into()));
        if let Some(folder) = self.file.as_deref().and_then(Path::parent) {
            // The assembler's own `.include` searches only the folders of -I.
            let is_assembly = self.language == Language::Assembly;
            flags.extend([
                if is_assembly { "-I" } else { "-iquote" }.into(),
                folder.into(),
            ]);
        }
        flags.extend_from_slice(&self.flags);
        flags
    }

    /// Everything that decides the result, apart from the files in
    /// [`dependencies`](Self::dependencies).
    pub(super) fn key(&self, compiler: &[u8], target: &TargetId) -> Vec<u8> {
        let mut key = Record::default();
        key.put(env!("CARGO_PKG_VERSION")).put(compiler);
        key.put(format!("{:?} {target}", self.language));
        key.put(self.translation_unit());
        for (name, text) in &self.headers {
            key.put("header").put(name.as_os_str().as_bytes()).put(text);
        }
        for flag in self.all_flags() {
            key.put("flag").put(flag.as_bytes());
        }
        // Any flag but these may hold a relative path.
        let is_plain = |flag: &OsString| matches!(flag.as_bytes(), [b'-', b'D' | b'O' | b'W', ..]);
        if !self.flags.iter().all(is_plain) {
            key.put(
                env::current_dir()
                    .unwrap_or_default()
                    .as_os_str()
                    .as_bytes(),
            );
        }
        key.into_bytes()
    }

    /// The files that must stay as they are for the result to stay valid, given those that the
    /// compiler says it read. Nothing if they cannot be known.
    pub(super) fn dependencies(&self, mut inputs: Vec<PathBuf>) -> Option<Vec<PathBuf>> {
        let has_directive = |text: &Vec<u8>| text.windows(4).any(|word| word == b".inc");
        if self.language == Language::Assembly {
            // The assembler does not report what `.include` and `.incbin` read.
            let on_disk: Vec<_> = inputs.iter().flat_map(fs::read).collect();
            let mut texts = self.headers.values().chain([&self.text]).chain(&on_disk);
            if texts.any(has_directive) {
                return None;
            }
        }

        // A header of the same name that appears in another of the folders may hide this one.
        let flags = self.all_flags();
        let folders = search_folders(&flags);
        let mut hiding = Vec::new();
        for input in &inputs {
            for name in folders.iter().flat_map(|folder| input.strip_prefix(folder)) {
                hiding.extend(folders.iter().map(|folder| folder.join(name)));
            }
        }
        inputs.append(&mut hiding);

        // Flags may name files of their own, such as bitcode to link or `@more-flags`.
        for flag in &self.flags {
            let mut parts = flag.as_bytes().rsplit(|byte| matches!(byte, b'=' | b'@'));
            let path = Path::new(OsStr::from_bytes(parts.next()?));
            inputs.extend(path.is_file().then(|| path.to_owned()));
        }
        inputs.sort();
        inputs.dedup();
        Some(inputs)
    }
}

/// The directive that gives the lines after it their numbers, and the name of their file.
fn line_one_of(name: &str) -> Vec<u8> {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | b'?' | ..b' ' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    let name: Vec<u8> = name.bytes().flat_map(escape).collect();
    [b"#line 1 \"", &*name, b"\"\n"].concat()
}

/// The folders that `flags` add to the search for headers.
fn search_folders(flags: &[OsString]) -> Vec<&Path> {
    let mut folders = Vec::new();
    let mut flags = flags.iter().map(|flag| flag.as_bytes());
    while let Some(flag) = flags.next() {
        let options = ["-I", "-iquote", "-isystem"].iter();
        match options
            .filter_map(|option| flag.strip_prefix(option.as_bytes()))
            .next()
        {
            Some([]) => folders.extend(flags.next()),
            joined => folders.extend(joined),
        }
    }
    let folders = folders.into_iter();
    folders
        .map(|bytes| Path::new(OsStr::from_bytes(bytes)))
        .collect()
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("name", &self.name)
            .field("language", &self.language)
            .field("flags", &self.flags)
            .field("instances", &self.instances)
            .finish_non_exhaustive()
    }
}
