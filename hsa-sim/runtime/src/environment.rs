//! The variables that this runtime reads. ROCr's own are read exactly as ROCr reads them.

use std::env::var_os;

use hsa_sim_gpu::{Chip, Settings};
use hsa_sys::*;

use crate::status::{Failure, Result};

/// The release of ROCr whose functions, attributes, pools and limits are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    V5_2,
    V6_0,
    #[default]
    V6_3,
    V7_0,
}

impl Release {
    pub fn from_env() -> Result<Self> {
        let value = var_os("HSA_RS_SIM_ROCR").unwrap_or_default();
        let text = value.to_string_lossy();
        match text.trim().split('.').take(2).collect::<Vec<_>>()[..] {
            [""] => Ok(Self::default()),
            ["5", "2"] => Ok(Self::V5_2),
            ["6", "0"] => Ok(Self::V6_0),
            ["6", "3"] => Ok(Self::V6_3),
            ["7", "0"] => Ok(Self::V7_0),
            _ => Err(Failure::new(
                HSA_STATUS_ERROR_INVALID_ARGUMENT,
                format!("HSA_RS_SIM_ROCR is {text:?}, but must be 5.2, 6.0, 6.3 or 7.0"),
            )),
        }
    }
}

fn chip_from_env() -> Result<Chip> {
    let value = var_os("HSA_RS_SIM_CHIP").unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(Chip::default()),
        text => Chip::named(text).ok_or_else(|| {
            let names = Chip::ALL.map(Chip::name).join(" or ");
            let detail = format!("HSA_RS_SIM_CHIP is {text:?}, but must be {names}");
            Failure::new(HSA_STATUS_ERROR_INVALID_ARGUMENT, detail)
        }),
    }
}

pub struct Environment {
    pub settings: Settings,
    pub release: Release,
    pub visible_devices: Option<String>,
    pub xnack: bool,
    pub sdma: bool,
    pub interrupts: bool,
    /// Scratch above this size serves one dispatch, and is then given back.
    pub most_kept_scratch: u64,
}

impl Environment {
    pub fn read() -> Result<Self> {
        let is = |name, value: &str| var_os(name).is_some_and(|it| it == value);
        let settings = Settings::from_env(chip_from_env()?)
            .map_err(|error| Failure::new(HSA_STATUS_ERROR_INVALID_ARGUMENT, error))?;
        Ok(Self {
            settings,
            release: Release::from_env()?,
            visible_devices: var_os("ROCR_VISIBLE_DEVICES").map(|it| it.to_string_lossy().into()),
            xnack: is("HSA_XNACK", "1"),
            sdma: !is("HSA_ENABLE_SDMA", "0"),
            interrupts: !is("HSA_ENABLE_INTERRUPT", "0"),
            most_kept_scratch: var_os("HSA_SCRATCH_SINGLE_LIMIT").map_or(140 << 20, |it| {
                it.to_string_lossy().trim().parse().unwrap_or(0)
            }),
        })
    }
}
