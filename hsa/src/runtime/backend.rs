//! Chooses the function table. Nothing past this file knows whether it is simulated.

use std::fmt;
use std::str::FromStr;
use std::sync::Mutex;

use hsa_sys::Api;
use once_cell::sync::OnceCell;

use super::diagnosis;
use crate::ffi::call;
use crate::{Error, ErrorKind, Result, lock, settings};

/// What implements HSA. `HSA_RS_BACKEND` chooses it, as `rocr`, `sim` or `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// AMD's runtime.
    Rocr,
    /// The embedded simulator, with the feature `sim`.
    Sim,
    /// The simulator if the machine has no AMD GPU, else ROCr. A GPU that is there and cannot be
    /// used is an error.
    Auto,
}

static DEFAULT: Mutex<Backend> = Mutex::new(Backend::Rocr);

impl Backend {
    /// Makes this the back end that starts when `HSA_RS_BACKEND` is unset, in place of ROCr.
    pub fn set_default(self) {
        *lock(&DEFAULT) = self;
    }

    pub(super) fn configured() -> Result<Self> {
        let Some(name) = settings::trimmed(settings::BACKEND) else {
            return Ok(*lock(&DEFAULT));
        };
        name.parse().map_err(|error: Error| {
            let operation = format!("read {}", settings::BACKEND);
            error
                .with_kind(ErrorKind::InvalidSetting)
                .context(operation)
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Rocr => "rocr",
            Self::Sim => "sim",
            Self::Auto => "auto",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Rocr, Self::Sim, Self::Auto]
            .into_iter()
            .find(|backend| backend.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| {
                let reason = format!("there is none called {name:?}");
                Error::new(ErrorKind::InvalidArgument, "choose a back end", reason)
                    .remedy("use rocr, sim or auto")
            })
    }
}

/// Checks this machine and environment for whatever would keep ROCr from running a GPU.
///
/// These are the errors that starting would give, but all of them at once, and without starting.
/// A mask that hides every GPU shows only later, in [`Runtime::gpus`](crate::Runtime::gpus).
pub fn diagnose() -> Vec<Error> {
    let ours = [Backend::configured().err(), load_rocr().err()];
    ours.into_iter()
        .flatten()
        .chain(diagnosis::problems())
        .collect()
}

/// A back end on which `hsa_init` has succeeded.
#[derive(Clone, Copy)]
pub(super) struct Started {
    pub(super) backend: Backend,
    pub(super) library: &'static str,
    pub(super) api: &'static Api,
}

pub(super) fn start(backend: Backend) -> Result<Started> {
    if let Some(problem) = diagnosis::mask_problem() {
        return Err(problem);
    }
    match backend {
        Backend::Rocr => start_rocr(),
        Backend::Sim => start_sim(),
        Backend::Auto => match start_rocr() {
            Err(_) if cfg!(feature = "sim") && !diagnosis::machine_has_gpu() => start_sim(),
            result => result,
        },
    }
}

fn load_rocr() -> Result<&'static (Api, String)> {
    static ROCR: OnceCell<(Api, String)> = OnceCell::new();
    ROCR.get_or_try_init(|| {
        let library = hsa_sys::Library::open().map_err(diagnosis::no_library)?;
        Ok((library.api().clone(), library.path().display().to_string()))
    })
}

fn start_rocr() -> Result<Started> {
    let (api, library) = load_rocr()?;
    let api = layered(api);
    // SAFETY: `hsa_init` has no preconditions.
    unsafe { call!(api.hsa_init()) }.map_err(diagnosis::failed_start)?;
    let backend = Backend::Rocr;
    Ok(Started {
        backend,
        library,
        api,
    })
}

#[cfg(feature = "sim")]
fn start_sim() -> Result<Started> {
    const OPERATION: &str = "start the simulator";
    static SIM: OnceCell<Api> = OnceCell::new();
    // SAFETY: the simulator answers each name with its own implementation of that function.
    let api = SIM.get_or_try_init(|| unsafe { Api::from_resolver(hsa_sim_runtime::symbol) });
    let api =
        layered(api.map_err(|missing| Error::caused_by(ErrorKind::NoRuntime, OPERATION, missing))?);
    // SAFETY: `hsa_init` has no preconditions.
    unsafe { call!(api.hsa_init()) }.map_err(|failure| failure.during(OPERATION))?;
    let (backend, library) = (Backend::Sim, "hsa-sim-runtime (embedded)");
    Ok(Started {
        backend,
        library,
        api,
    })
}

#[cfg(not(feature = "sim"))]
fn start_sim() -> Result<Started> {
    let reason = "this program was built without it";
    Err(
        Error::new(ErrorKind::Unsupported, "start the simulator", reason)
            .remedy("enable the feature `sim`"),
    )
}

fn layered(api: &'static Api) -> &'static Api {
    #[cfg(feature = "inject")]
    let api = crate::inject::wrap_if_installed(api);
    api
}
