//! Settings, from code and from the environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use hsa::{Error, ErrorKind, Result};

/// How the runtime is set up. Each setting has a variable, which wins over the code.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// hsa_runtime::Settings::new().queues(2).cache_limit(1 << 30).apply()?;
/// let gpu = hsa_runtime::Device::open(0)?;
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "settings take effect through `apply`"]
pub struct Settings {
    queues: Option<usize>,
    queue_size: Option<usize>,
    cache_limit: Option<usize>,
    stack_size: Option<usize>,
    system_fences: Option<bool>,
    services: Option<bool>,
    spin: Option<bool>,
    kernargs_in_vram: Option<bool>,
}

/// The settings in force.
pub(crate) struct Config {
    pub(crate) queues: usize,
    pub(crate) queue_size: u32,
    pub(crate) cache_limit: Option<usize>,
    pub(crate) stack_size: usize,
    pub(crate) system_fences: bool,
    pub(crate) services: bool,
    pub(crate) spin: Option<bool>,
    pub(crate) kernargs_in_vram: Option<bool>,
}

/// Beyond 24 queues the GPU time-slices them, and ROCr needs a few for itself.
const MAX_QUEUES: usize = 20;

impl Settings {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many hardware queues the streams of one device share, 1 to 20. The default is 4.
    /// Variable: `HSA_RS_QUEUES`.
    #[doc(alias = "GPU_MAX_HW_QUEUES")]
    pub fn queues(mut self, count: usize) -> Self {
        self.queues = Some(count);
        self
    }

    /// How many packets a hardware queue holds: rounded up to a power of two, and clamped to what
    /// the device allows. The default is 4096. Variable: `HSA_RS_QUEUE_SIZE`.
    pub fn queue_size(mut self, packets: usize) -> Self {
        self.queue_size = Some(packets);
        self
    }

    /// How many bytes of freed memory a device keeps for reuse. The default is an eighth of its
    /// memory, and up to half while a loop keeps asking for more. 0 turns caching and the
    /// rounding of sizes off. Variable: `HSA_RS_CACHE_LIMIT`.
    pub fn cache_limit(mut self, bytes: usize) -> Self {
        self.cache_limit = Some(bytes);
        self
    }

    /// Bytes of stack per work-item for kernels that recurse or call through pointers. The default
    /// is 1 KiB. Variable: `HSA_RS_STACK_SIZE`. See also [`Kernel::with_stack`](crate::Kernel::with_stack).
    #[doc(alias = "hipLimitStackSize")]
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Whether every kernel gets fences at system scope, not only those known to need them. The
    /// default is no. Variable: `HSA_RS_SYSTEM_FENCES`.
    pub fn system_fences(mut self, always: bool) -> Self {
        self.system_fences = Some(always);
        self
    }

    /// Whether kernels may use [device services](crate::services). The default is yes.
    /// Variable: `HSA_RS_SERVICES`.
    pub fn services(mut self, enabled: bool) -> Self {
        self.services = Some(enabled);
        self
    }

    /// Whether a thread that waits for the GPU keeps its core, which ends the wait sooner than an
    /// interrupt does. As in HIP, the default is yes if the process has more cores than GPUs.
    /// Variable: `HSA_RS_SPIN`.
    #[doc(alias = "hipDeviceScheduleSpin")]
    pub fn spin(mut self, enabled: bool) -> Self {
        self.spin = Some(enabled);
        self
    }

    /// Whether the arguments of launches lie in the GPU's own memory, where a large BAR allows it.
    /// Kernels then start sooner, and each launch costs the host a read across the bus. As in HIP, the
    /// default is yes on gfx942 and gfx950. Variable: `HSA_RS_KERNARGS_IN_VRAM`.
    #[doc(alias = "HIP_FORCE_DEV_KERNARG")]
    pub fn kernargs_in_vram(mut self, enabled: bool) -> Self {
        self.kernargs_in_vram = Some(enabled);
        self
    }

    pub(crate) fn resolve(&self) -> Result<Config> {
        let queues = number("HSA_RS_QUEUES")?.or(self.queues).unwrap_or(4);
        if !(1..=MAX_QUEUES).contains(&queues) {
            let reason = format!("{queues} hardware queues are asked for");
            let error = Error::new(ErrorKind::InvalidSetting, "start the runtime", reason);
            return Err(error.remedy(format_args!("set HSA_RS_QUEUES to 1 to {MAX_QUEUES}")));
        }
        let queue_size = number("HSA_RS_QUEUE_SIZE")?.or(self.queue_size);
        Ok(Config {
            queues,
            queue_size: u32::try_from(queue_size.unwrap_or(4096)).unwrap_or(u32::MAX),
            cache_limit: number("HSA_RS_CACHE_LIMIT")?.or(self.cache_limit),
            stack_size: (number("HSA_RS_STACK_SIZE")?.or(self.stack_size)).unwrap_or(1024),
            system_fences: (flag("HSA_RS_SYSTEM_FENCES")?.or(self.system_fences)).unwrap_or(false),
            services: flag("HSA_RS_SERVICES")?.or(self.services).unwrap_or(true),
            spin: flag("HSA_RS_SPIN")?.or(self.spin),
            kernargs_in_vram: flag("HSA_RS_KERNARGS_IN_VRAM")?.or(self.kernargs_in_vram),
        })
    }
}

/// The file that `HSA_RS_TRACE` names, with its placeholders still in it.
pub(crate) fn trace_file() -> Option<PathBuf> {
    let value = std::env::var_os("HSA_RS_TRACE")?;
    let path = value.as_bytes().trim_ascii();
    (!path.is_empty()).then(|| OsStr::from_bytes(path).into())
}

/// Whether a summary of GPU time is printed at exit.
pub(crate) fn prints_summary() -> Result<bool> {
    Ok(flag("HSA_RS_SUMMARY")?.unwrap_or(false))
}

/// How many bytes of buffered `printf` records a launch may print, if the environment says.
pub(crate) fn printf_buffer_size() -> Result<Option<usize>> {
    number("HSA_RS_PRINTF_BUFFER_SIZE")
}

/// A variable's text without surrounding space. Empty counts as unset.
pub(crate) fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// A count or size, with an optional binary suffix.
pub(crate) fn number(name: &str) -> Result<Option<usize>> {
    parsed(name, "a number such as 4096, 64K or 2GiB", |text| {
        // Without a suffix, `4.096` is either a fraction or somebody's thousands.
        if text.contains('.') && text.ends_with(|last: char| last.is_ascii_digit()) {
            return None;
        }
        let number = parse_size::Config::new().with_binary().parse_size(text);
        number.ok()?.try_into().ok()
    })
}

fn flag(name: &str) -> Result<Option<bool>> {
    parsed(name, "1 or 0", |text| match &*text.to_ascii_lowercase() {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    })
}

fn parsed<T>(name: &str, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let value = text(name).map(|text| {
        parse(&text).ok_or_else(|| {
            let reason = format!("{text:?} is not understood");
            Error::new(
                ErrorKind::InvalidSetting,
                format_args!("read {name}"),
                reason,
            )
            .remedy(format_args!("set it to {wanted}, or unset it"))
        })
    });
    value.transpose()
}
