//! What a user can set, and the one place where its variables are read.

use std::time::Duration;

use crate::{Check, Chip, MAX_GPUS};

/// How a [`Machine`](crate::Machine) is built.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Whose machine code the GPUs run. The front end chooses, from `HSA_RS_SIM_CHIP`.
    pub chip: Chip,
    /// GPUs, 1 to [`MAX_GPUS`]. `HSA_RS_SIM_GPUS`.
    pub gpus: usize,
    /// Bytes of VRAM in each. The front end does the counting. `HSA_RS_SIM_VRAM`.
    pub vram: u64,
    /// Whether mistakes that hardware might let pass are reported. `HSA_RS_SIM_STRICT`.
    pub strict: bool,
    /// Checks left out although `strict` is on. `HSA_RS_SIM_ALLOW`.
    pub allowed: Vec<Check>,
    /// Checks that also report what some correct code does on purpose. `HSA_RS_SIM_PEDANTIC`.
    pub pedantic: Vec<Check>,
    /// Decides the delays, and the order of work that may legally be reordered. `HSA_RS_SIM_SEED`.
    pub seed: u64,
    /// Work starts one to three times this long after its submission. `HSA_RS_SIM_LATENCY_US`.
    pub latency: Duration,
    /// If false, packets and copies complete with nothing executed or checked, for any kind of
    /// GPU. Queues then have no thread, and the front end calls [`Queue::poll`](crate::Queue::poll).
    pub execute: bool,
    /// Whether the front end reports every doorbell, and every host access to a signal, as it
    /// happens. If not, the host is taken to have seen each completion that has a signal.
    pub sees_host: bool,
}

/// A variable whose value makes no sense.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} is {value:?}, but must be {expected}")]
pub struct BadSetting {
    name: &'static str,
    value: String,
    expected: String,
}

impl Settings {
    fn defaults(chip: Chip) -> Self {
        let gibibytes = match chip {
            Chip::Gfx90a => 64,
            Chip::Gfx942 => 192,
        };
        Self {
            chip,
            gpus: MAX_GPUS,
            // What an MI250X die or an MI300X reports: the driver keeps 16 MiB.
            vram: (gibibytes << 30) - (16 << 20),
            strict: true,
            allowed: Vec::new(),
            pedantic: Vec::new(),
            seed: 0,
            latency: Duration::from_micros(100),
            execute: true,
            sees_host: false,
        }
    }

    /// The defaults for a node of this chip, changed by the `HSA_RS_SIM_` variables.
    pub fn from_env(chip: Chip) -> Result<Self, BadSetting> {
        let defaults = Self::defaults(chip);
        let names = Check::OPTIONAL.map(Check::name).join(", ");
        Ok(Self {
            gpus: read("HSA_RS_SIM_GPUS", "a count from 1 to 8", |text| {
                text.parse().ok().filter(|n| (1..=MAX_GPUS).contains(n))
            })?
            .unwrap_or(defaults.gpus),
            vram: read("HSA_RS_SIM_VRAM", "a size from 1M to 1T", |text| {
                let size = parse_size::Config::new().with_binary().parse_size(text);
                size.ok().filter(|n| (1 << 20..=1 << 40).contains(n))
            })?
            .map_or(defaults.vram, |size| size & !4095),
            strict: read("HSA_RS_SIM_STRICT", "on or off", boolean)?.unwrap_or(defaults.strict),
            allowed: read("HSA_RS_SIM_ALLOW", &format!("a list of {names}"), checks)?
                .unwrap_or_default(),
            pedantic: read(
                "HSA_RS_SIM_PEDANTIC",
                "a list of lds, data-race, barrier, waitcnt",
                |text| {
                    let has_such_a_form = |it: &Check| {
                        matches!(
                            it,
                            Check::Lds | Check::DataRace | Check::Barrier | Check::Waitcnt
                        )
                    };
                    checks(text).filter(|named| named.iter().all(has_such_a_form))
                },
            )?
            .unwrap_or_default(),
            seed: read("HSA_RS_SIM_SEED", "a whole number", |text| {
                text.parse().ok()
            })?
            .unwrap_or(defaults.seed),
            latency: read(
                "HSA_RS_SIM_LATENCY_US",
                "a whole number of microseconds",
                |text| text.parse::<u32>().ok(),
            )?
            .map_or(defaults.latency, |n| Duration::from_micros(n.into())),
            ..defaults
        })
    }

    /// Whether a check is made.
    pub fn checks(&self, check: Check) -> bool {
        !Check::OPTIONAL.contains(&check) || self.tracks() && !self.allowed.contains(&check)
    }

    /// Whether the records behind the checks are kept.
    pub(crate) fn tracks(&self) -> bool {
        self.strict && self.execute
    }
}

fn read<T>(
    name: &'static str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, BadSetting> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        text => parse(text).map(Some).ok_or_else(|| BadSetting {
            name,
            value: text.into(),
            expected: expected.into(),
        }),
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    }
}

fn checks(text: &str) -> Option<Vec<Check>> {
    let named = |word: &str| {
        let mut all = Check::OPTIONAL.into_iter();
        all.find(|check| check.name().eq_ignore_ascii_case(word))
    };
    let words = text.split([',', ' ']).filter(|word| !word.is_empty());
    words.map(named).collect()
}
