//! The driver's own variables. Those of the simulated machine are read by `hsa-sim-gpu`.

use crate::chip::{Chip, GFX90A, GFX942, GFX1100, GFX1201, Wiring};
use crate::failures::Plan;

/// What connects the GPUs.
#[derive(Clone, Copy, PartialEq)]
pub enum Fabric {
    Xgmi,
    Pcie,
    /// PCIe to the host, and no path from one GPU to another.
    None,
}

pub struct Settings {
    pub machine: hsa_sim_gpu::Settings,
    pub chip: &'static Chip,
    pub fabric: Fabric,
    /// Whether there is the SVM interface, for managed memory and XNACK. ROCr also locks by it.
    pub svm: bool,
    /// Whether the host can map VRAM.
    pub large_bar: bool,
    /// Whether the firmware reports queue errors as exceptions, rather than by legacy code.
    pub queue_exceptions: bool,
    /// Whether PCIe links pass atomics on.
    pub pcie_atomics: bool,
    pub failure: Option<Plan>,
}

impl Settings {
    pub fn from_env() -> Result<Self, String> {
        let chips = [
            ("gfx90a", &GFX90A),
            ("gfx942", &GFX942),
            ("gfx1100", &GFX1100),
            ("gfx1201", &GFX1201),
        ];
        let chip = read("HSA_RS_SIM_CHIP", |text| one_of(text, &chips))?.unwrap_or(&GFX90A);
        let mut machine = hsa_sim_gpu::Settings::from_env(chip.isa.unwrap_or_default())
            .map_err(|error| error.to_string())?;
        if read("HSA_RS_SIM_VRAM", |_| Ok(()))?.is_none() {
            machine.vram = chip.vram;
        }
        machine.execute = read("HSA_RS_SIM_EXECUTE", boolean)?.unwrap_or(chip.isa.is_some());
        if machine.execute && chip.isa.is_none() {
            return Err("HSA_RS_SIM_EXECUTE is on, but only gfx90a and gfx942 can execute".into());
        }
        let fabrics = [
            ("xgmi", Fabric::Xgmi),
            ("pcie", Fabric::Pcie),
            ("none", Fabric::None),
        ];
        let fabric = read("HSA_RS_SIM_LINK", |text| one_of(text, &fabrics))?;
        let large_bar = read("HSA_RS_SIM_LARGE_BAR", boolean)?.unwrap_or(true);
        let fabric = match fabric {
            None if chip.xgmi_engines > 0 => Fabric::Xgmi,
            None | Some(Fabric::Pcie) if large_bar => Fabric::Pcie,
            // Over PCIe a GPU reaches its peer through the peer's BAR.
            None | Some(Fabric::Pcie) => Fabric::None,
            Some(fabric) => fabric,
        };
        Ok(Self {
            machine,
            chip,
            fabric,
            svm: read("HSA_RS_SIM_SVM", boolean)?.unwrap_or(true),
            large_bar,
            queue_exceptions: read("HSA_RS_SIM_QUEUE_EXCEPTIONS", boolean)?.unwrap_or(true),
            pcie_atomics: read("HSA_RS_SIM_PCIE_ATOMICS", boolean)?.unwrap_or(true),
            failure: read("HSA_RS_SIM_FAIL_IOCTL", str::parse)?,
        })
    }

    /// Whether the host is on the GPUs' fabric. It then reaches all of VRAM, as by a large BAR.
    pub fn host_on_xgmi(&self) -> bool {
        self.fabric == Fabric::Xgmi && self.large_bar && self.chip.wiring != Wiring::Mi300x
    }
}

fn read<T>(name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        text => (parse(text).map(Some)).map_err(|why| format!("{name} is {text:?}: {why}")),
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names = || Vec::from_iter(choices.iter().map(|choice| choice.0)).join(" or ");
    let chosen = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text));
    (chosen.map(|choice| choice.1)).ok_or_else(|| format!("expected {}", names()))
}
