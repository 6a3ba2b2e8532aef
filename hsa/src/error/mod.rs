//! The error type of this crate and of `hsa-runtime`.

mod status;

use std::fmt::{self, Display, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub use status::Status;

use crate::{Agent, PciAddress, settings};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`], for code that reacts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// ROCr is not installed, or could not be loaded.
    NoRuntime,
    /// There is no usable GPU, or no such GPU.
    NoDevice,
    /// This user may not open the GPU's device files.
    PermissionDenied,
    /// This ROCr, device or build cannot do it.
    Unsupported,
    /// The request is wrong as it stands.
    InvalidArgument,
    /// An environment variable has a bad value.
    InvalidSetting,
    /// There is no kernel, variable or pool of that name or kind.
    NotFound,
    /// The file is not a loadable code object.
    InvalidCodeObject,
    /// The code object is sound, but made for another GPU or a newer ROCr.
    IncompatibleCodeObject,
    /// Device or host memory ran out.
    OutOfMemory,
    /// Queues, signals or another resource ran out.
    OutOfResources,
    /// A kernel's scratch memory could not be had.
    ScratchExhausted,
    /// The GPU touched an address that it may not.
    MemoryFault,
    /// The GPU was reset.
    DeviceLost,
    /// A kernel trapped, aborted or failed an assertion.
    Trap,
    /// A kernel ran an instruction that the GPU does not have.
    IllegalInstruction,
    /// The GPU refused a packet.
    InvalidPacket,
    /// A wait reached its time limit. The work may still be running.
    Timeout,
    /// A callback panicked.
    Panicked,
    /// Something else still uses it.
    InUse,
    /// The call was made in a child forked after the runtime had started.
    Forked,
    /// A file or another program failed.
    Io,
    /// Anything else.
    Other,
    /// A compiler refused the source. [`Error::diagnostics`] says why.
    Compilation,
    /// The process that shared a buffer or a signal has ended, or no longer shares it.
    Disconnected,
}

/// What was tried, on which device, why it failed and what to do, displayed as one line.
///
/// Under Slurm or MPI the line starts with the host and the rank. Only a compiler's
/// [diagnostics](Self::diagnostics) follow on lines of their own.
///
/// ```
/// use hsa::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::NotFound, "read the mesh", "it has no cells")
///     .remedy("export it again")
///     .context("start step 3");
/// let line = "cannot start step 3: cannot read the mesh: it has no cells; export it again";
/// assert!(error.to_string().ends_with(line));
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    /// The outermost first.
    steps: Vec<String>,
    device: Option<DeviceName>,
    kernels: Vec<String>,
    reason: String,
    remedy: Option<String>,
    status: Option<Status>,
    address: Option<u64>,
    others: Vec<Error>,
    diagnostics: Option<String>,
    report: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// What an error keeps of an agent. The handle itself would keep the runtime from shutting down.
#[derive(Clone)]
pub(crate) struct DeviceName {
    pub(crate) text: String,
    pub(crate) pci: Option<PciAddress>,
}

// An error never changes behind a shared reference, and its source is only ever read.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    /// An error that reads "cannot `operation`: `reason`".
    #[cold]
    pub fn new(kind: ErrorKind, operation: impl Display, reason: impl Display) -> Self {
        Self(Arc::new(Details {
            kind,
            steps: vec![operation.to_string()],
            device: None,
            kernels: Vec::new(),
            reason: reason.to_string(),
            remedy: None,
            status: None,
            address: None,
            others: Vec::new(),
            diagnostics: None,
            report: None,
            source: None,
        }))
    }

    /// An error whose reason is another, which becomes its [`source`](std::error::Error::source).
    #[cold]
    pub fn caused_by(
        kind: ErrorKind,
        operation: impl Display,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, operation, &source).with_source(source)
    }

    /// Sets the [`source`](std::error::Error::source), and leaves the message as it is.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.edit(|error| error.source = Some(Arc::new(source)))
    }

    /// Adds to the [`kernels`](Self::kernels), and leaves the message as it is.
    #[must_use]
    pub fn with_kernel(self, name: &str) -> Self {
        if self.kernels().any(|known| known == name) {
            return self;
        }
        self.edit(|error| error.kernels.push(name.to_owned()))
    }

    /// Names the device, unless one is named already.
    #[must_use]
    pub fn on(self, agent: &Agent) -> Self {
        self.on_named(&agent.name_for_errors())
    }

    /// Says what to do about it, in place of any earlier remedy.
    #[must_use]
    pub fn remedy(self, remedy: impl Display) -> Self {
        self.edit(|error| error.remedy = Some(remedy.to_string()))
    }

    /// Names the larger operation of which this was a step.
    #[must_use]
    pub fn context(self, operation: impl Display) -> Self {
        self.edit(|error| error.steps.insert(0, operation.to_string()))
    }

    /// Adds to the reason.
    #[must_use]
    pub fn note(self, note: impl Display) -> Self {
        self.edit(|error| error.reason = format!("{}; {note}", error.reason))
    }

    /// Attaches what a compiler printed.
    #[must_use]
    pub fn with_diagnostics(self, text: impl Display) -> Self {
        self.edit(|error| error.diagnostics = Some(text.to_string()))
    }

    /// What a compiler printed, if one is behind the error.
    pub fn diagnostics(&self) -> Option<&str> {
        self.0.diagnostics.as_deref()
    }

    /// The whole report on a kernel's failure, on several lines: each work-item that had a part in
    /// it, with its calls and lines of source. The simulator gives one, and ROCr does not.
    pub fn report(&self) -> Option<&str> {
        let own = self.0.report.as_deref();
        own.or_else(|| self.0.others.iter().find_map(Self::report))
    }

    /// Runs `results` to its end, and reports every failure in one error of the first one's kind.
    pub fn all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
        let mut failures = results.into_iter().filter_map(Result::err);
        let Some(first) = failures.next() else {
            return Ok(());
        };
        Err(first.edit(|error| error.others.extend(failures)))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The status from ROCr, if one is behind the error.
    pub fn status(&self) -> Option<Status> {
        self.0.status
    }

    /// The address of a memory fault. The hardware reports only its page.
    pub fn address(&self) -> Option<u64> {
        self.0.address
    }

    /// The GPU that the message names, to compare with [`Agent::pci_address`].
    pub fn device(&self) -> Option<PciAddress> {
        self.0.device.as_ref()?.pci
    }

    /// The kernel that was refused, or that failed if no other was in flight with it.
    pub fn kernel(&self) -> Option<&str> {
        match &self.0.kernels[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// The kernels that the message names. A GPU does not say which of those in flight has failed.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.0.kernels.iter().map(String::as_str)
    }

    pub(crate) fn on_named(self, device: &DeviceName) -> Self {
        self.edit(|error| _ = error.device.get_or_insert_with(|| device.clone()))
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|error| error.kind = kind)
    }

    pub(crate) fn with_status(self, status: Status) -> Self {
        self.edit(|error| error.status = Some(status))
    }

    pub(crate) fn with_report(self, report: String) -> Self {
        self.edit(|error| error.report = Some(report))
    }

    pub(crate) fn with_address(self, address: u64) -> Self {
        self.edit(|error| error.address = Some(address))
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    fn describe(&self, f: &mut impl Write) -> fmt::Result {
        let error = &*self.0;
        write!(f, "cannot {}", error.steps.join(": cannot "))?;
        if let Some(device) = &error.device {
            write!(f, " on {}", device.text)?;
        }
        write!(f, ": {}", error.reason)?;
        if let Some(remedy) = &error.remedy {
            write!(f, "; {remedy}")?;
        }
        error.others.iter().try_for_each(|other| {
            f.write_str("; also, ")?;
            other.describe(f)
        })
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = settings::place_in_job() {
            write!(f, "[{place}] ")?;
        }
        self.describe(&mut OneLine(f))?;
        for line in self.diagnostics().unwrap_or_default().lines() {
            f.write_char('\n')?;
            OneLine(f).write_str(line)?;
        }
        Ok(())
    }
}

/// Escapes what would end the line or steer a terminal. Messages quote names from files.
struct OneLine<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl Write for OneLine<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|char| {
            // Unicode's own line separators, and its changes of direction.
            let reorders = matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if reorders || char.is_control() && char != '\t' {
                write!(self.0, "{}", char.escape_default())
            } else {
                self.0.write_char(char)
            }
        })
    }
}

/// The message and any report too, since this is what `unwrap` and a failing `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.0.kind)?;
        self.report().iter().try_for_each(|it| write!(f, "\n{it}"))
    }
}

impl std::error::Error for Error {
    /// The error of the system, a file or a compiler behind this one, for code that reacts to it.
    /// The message already says what it says.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&**self.0.source.as_ref()?)
    }
}

impl From<hsa_object::Error> for Error {
    fn from(error: hsa_object::Error) -> Self {
        use hsa_object::ErrorKind as Object;
        let (kind, operation) = match error.kind() {
            Object::NotFound => (ErrorKind::NotFound, "find the kernel"),
            Object::NoMatchingTarget => (ErrorKind::IncompatibleCodeObject, "choose a code object"),
            _ => (ErrorKind::InvalidCodeObject, "read a code object"),
        };
        Self::caused_by(kind, operation, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_one_word() {
        assert_eq!(size_of::<Result<()>>(), size_of::<usize>());
    }

    #[test]
    fn names_from_files_stay_on_the_line() {
        let error = Error::new(ErrorKind::Other, "use `a\nb`", "\x1b[31m\u{2028}");
        let line = r"cannot use `a\nb`: \u{1b}[31m\u{2028}";
        assert!(error.to_string().ends_with(line), "{error}");
    }

    #[test]
    fn all_runs_past_failures_and_reports_each() {
        let mut ran = 0;
        let error = Error::all((0..4).map(|step| {
            ran += 1;
            match step {
                1 => Err(Error::new(ErrorKind::InUse, "close a", "busy")),
                2 => Err(Error::new(ErrorKind::Other, "close b", "gone")),
                _ => Ok(()),
            }
        }))
        .unwrap_err();
        assert_eq!((ran, error.kind()), (4, ErrorKind::InUse));
        let line = "cannot close a: busy; also, cannot close b: gone";
        assert!(error.to_string().ends_with(line), "{error}");
    }
}
