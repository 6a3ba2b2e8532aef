//! Finds out why ROCr cannot start or shows no GPU. ROCr itself calls it all "out of resources".

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::ffi::Failure;
use crate::{Error, ErrorKind, settings};

const STARTING: &str = "start the HSA runtime";
const AMD_PCI_VENDOR: &str = "0x1002";

/// What is wrong with this machine's device files and with ROCr's own variables.
pub(super) fn problems() -> impl Iterator<Item = Error> {
    let machine = Machine::this();
    [
        machine.driver_problem(),
        machine.render_node_problem(),
        gfx_override_problem(),
        mask_problem(),
        interrupt_problem(),
    ]
    .into_iter()
    .flatten()
}

pub(super) fn machine_has_gpu() -> bool {
    let machine = Machine::this();
    machine.kfd().exists() || machine.has_gpu_on_bus()
}

pub(super) fn no_library(error: hsa_sys::LoadError) -> Error {
    Error::caused_by(ErrorKind::NoRuntime, STARTING, error).remedy(
        "install ROCm 5.2 or later or load its module, or set ROCM_PATH to where it is; \
         without a GPU, set HSA_RS_BACKEND=sim",
    )
}

pub(super) fn failed_start(failure: Failure) -> Error {
    explain(failure, gfx_override_problem(), &Machine::this())
}

fn explain(failure: Failure, setting: Option<Error>, machine: &Machine) -> Error {
    let cause = setting
        .or_else(|| machine.driver_problem())
        .or_else(|| machine.render_node_problem());
    match cause {
        Some(cause) => cause
            .note(format_args!("hsa_init returned {}", failure.status))
            .with_status(failure.status),
        None => failure.during(STARTING).remedy(
            "check `dmesg` for amdgpu errors, and that this ROCm supports the GPU and its driver",
        ),
    }
}

/// Why a runtime that started shows no GPU.
pub(super) fn no_gpus() -> Error {
    let quote = |name: &&str| Some(format!("{name}={:?}", settings::verbatim(name)?));
    let error = |reason: &str| Error::new(ErrorKind::NoDevice, "find a GPU", reason);
    let [rocr_mask, ..] = settings::MASKS;
    if settings::verbatim(rocr_mask).is_some() {
        let masks: Vec<_> = settings::MASKS.iter().filter_map(quote).collect();
        return error(&format!("every GPU is masked ({})", masks.join(", "))).remedy(format_args!(
            "unset {rocr_mask}, or list indices or GPU- UUIDs in it, as in 0,1: \
             an empty list hides all GPUs, and the list ends at its first bad item"
        ));
    }
    Machine::this().render_node_problem().unwrap_or_else(|| {
        error("the runtime started but shows none").remedy(
            "ask the job scheduler for GPUs, pass /dev/dri to the container, \
             and check that this ROCm supports the GPU",
        )
    })
}

/// ROCr throws an exception on this, which aborts a build with assertions.
pub(super) fn mask_problem() -> Option<Error> {
    let [name, ..] = settings::MASKS;
    let list = settings::verbatim(name)?;
    let mut entries = list.split_terminator(',');
    entries.any(|entry| entry.trim().is_empty()).then(|| {
        let reason = format!("{name}={list:?} has an empty entry");
        Error::new(ErrorKind::InvalidSetting, STARTING, reason)
            .remedy("put one index or GPU- UUID between commas, as in 0,1")
    })
}

fn gfx_override_problem() -> Option<Error> {
    let name = settings::GFX_OVERRIDE;
    let value = settings::verbatim(name)?;
    let error = |reason: &str| Error::new(ErrorKind::InvalidSetting, STARTING, reason);
    if value.trim().is_empty() {
        let reason = format!("{name} is set but empty, which ROCr takes for a bad version");
        return Some(error(&reason).remedy(format_args!("unset {name}")));
    }
    (!is_gfx_version(&value)).then(|| {
        error(&format!("{name}={value:?} is not a version"))
            .remedy("unset it, or write three numbers, such as 9.0.10 for gfx90a")
    })
}

/// The test that ROCr's driver library makes: `%u.%u.%u` and nothing after it.
fn is_gfx_version(value: &str) -> bool {
    let parts: Vec<_> = value
        .split('.')
        .map(|part| part.trim_start().parse::<u8>())
        .collect();
    matches!(parts[..], [Ok(0..64), Ok(_), Ok(_)])
}

pub(super) fn interrupt_problem() -> Option<Error> {
    let name = settings::INTERRUPTS;
    (settings::verbatim(name)? == "0").then(|| {
        let reason = format!("with {name}=0 ROCr reports none, so a fault becomes a hang");
        Error::new(ErrorKind::InvalidSetting, "watch for memory faults", reason).remedy(
            format_args!("unset {name}, or give every wait a time limit"),
        )
    })
}

/// The file system in which the driver shows itself.
struct Machine {
    root: PathBuf,
}

impl Machine {
    fn this() -> Self {
        Self { root: "/".into() }
    }

    fn kfd(&self) -> PathBuf {
        self.root.join("dev/kfd")
    }

    fn entries(&self, folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten();
        entries.flatten().map(|entry| entry.path())
    }

    /// Display controllers and processing accelerators: Instinct cards come as both.
    fn has_gpu_on_bus(&self) -> bool {
        self.entries("sys/bus/pci/devices").any(|device| {
            let class = || read(&device.join("class"));
            is_amd(&device) && ["0x03", "0x12"].iter().any(|gpu| class().starts_with(gpu))
        })
    }

    fn driver_problem(&self) -> Option<Error> {
        let kfd = self.kfd();
        let error = open(&kfd).err()?;
        if error.kind() != io::ErrorKind::NotFound {
            return Some(self.refusal(&kfd, &error));
        }
        let (finding, remedy) = if self.has_gpu_on_bus() {
            (
                "though there is an AMD GPU",
                "load the amdgpu driver, or pass /dev/kfd and /dev/dri to the container",
            )
        } else {
            (
                "and this machine has no AMD GPU",
                "run on a node with GPUs, or set HSA_RS_BACKEND=sim",
            )
        };
        let reason = format!("{} does not exist, {finding}", kfd.display());
        Some(Error::new(ErrorKind::NoDevice, STARTING, reason).remedy(remedy))
    }

    /// A scheduler may close some render nodes on purpose, so one that opens is enough.
    fn render_node_problem(&self) -> Option<Error> {
        let mut problem = None;
        for node in self.entries("sys/class/drm") {
            let name = node.file_name()?.to_str()?;
            if name.starts_with("renderD") && is_amd(&node.join("device")) {
                let file = self.root.join("dev/dri").join(name);
                let error = open(&file).err()?;
                problem.get_or_insert_with(|| self.refusal(&file, &error));
            }
        }
        problem
    }

    fn refusal(&self, file: &Path, error: &io::Error) -> Error {
        let reason = format!("{} cannot be opened: {error}", file.display());
        match fs::metadata(file) {
            Ok(metadata) if error.raw_os_error() == Some(libc::EACCES) => {
                let group = self.group_name(metadata.gid());
                Error::new(ErrorKind::PermissionDenied, STARTING, reason)
                    .note(format_args!("it belongs to the group {group}"))
                    .remedy(format_args!(
                        "join that group (`sudo usermod -aG {group} $USER`) and log in again"
                    ))
            }
            // A control group refuses with EPERM, whatever the file's mode.
            _ => Error::new(ErrorKind::NoDevice, STARTING, reason).remedy(
                "ask the job scheduler for GPUs, or pass /dev/kfd and /dev/dri to the container",
            ),
        }
    }

    /// Device groups are local ones. In a container the number may have no name.
    fn group_name(&self, gid: u32) -> String {
        let (groups, gid) = (read(&self.root.join("etc/group")), gid.to_string());
        let line = groups
            .lines()
            .find(|line| line.split(':').nth(2) == Some(&gid));
        line.and_then(|line| line.split(':').next())
            .unwrap_or(&gid)
            .to_owned()
    }
}

fn open(device: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(device)
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

fn is_amd(pci_device: &Path) -> bool {
    read(&pci_device.join("vendor")).trim() == AMD_PCI_VENDOR
}

#[cfg(test)]
mod tests;
