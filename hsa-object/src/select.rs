//! Chooses the images that suit a GPU, or explains why none does.

use std::collections::BTreeSet;

use crate::error::list;
use crate::{CodeObject, Error, ErrorKind, Image, ImageKind, Result, TargetId, elf, images};

/// Validates and copies the best image of each bundle in `file`. The result is never empty.
///
/// `agent_isas` are the ISAs that the GPU lists, and `max_version` is the newest code object
/// version that the installed ROCr loads. The best image is for the exact processor rather than
/// its family, then states the most features, then has the newest version. Bundles with nothing
/// for this GPU are passed over, as long as one has something.
pub fn select(file: &[u8], agent_isas: &[TargetId], max_version: u8) -> Result<Vec<CodeObject>> {
    map_linked(file, agent_isas, max_version, Image::to_code_object)
}

/// Gives the answer of [`select`] without copying any image.
pub fn check(file: &[u8], agent_isas: &[TargetId], max_version: u8) -> Result<()> {
    map_linked(file, agent_isas, max_version, |image| {
        image.validate().map(drop)
    })
    .map(drop)
}

/// The bitcode and relocatable objects to link together when [`select`] fails with
/// [`ErrorKind::Unlinked`]: the best image of each bundle that has no linked one.
pub fn select_unlinked<'a>(
    file: &'a [u8],
    agent_isas: &[TargetId],
    max_version: u8,
) -> Result<Vec<Image<'a>>> {
    let mut unlinked = Vec::new();
    for_each_best(file, agent_isas, max_version, |image| {
        if image.kind() != ImageKind::Linked {
            unlinked.push(image);
        }
        Ok(())
    })?;
    Ok(unlinked)
}

pub(crate) fn map_linked<'a, T>(
    file: &'a [u8],
    isas: &[TargetId],
    max_version: u8,
    mut convert: impl FnMut(&Image<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut converted = Vec::new();
    let mut unlinked = None;
    for_each_best(file, isas, max_version, |image| {
        match image.require_linked() {
            Ok(()) => converted.push(convert(&image)?),
            Err(error) => unlinked = Some(error),
        }
        Ok(())
    })?;
    match unlinked {
        Some(error) if converted.is_empty() => Err(error),
        _ => Ok(converted),
    }
}

/// Visits at least one image, or fails.
fn for_each_best<'a>(
    file: &'a [u8],
    isas: &[TargetId],
    max_version: u8,
    mut visit: impl FnMut(Image<'a>) -> Result<()>,
) -> Result<()> {
    let mut rejected = Rejected::default();
    let mut best: Option<Image<'a>> = None;
    for image in images(file) {
        let image = image?;
        if !rejected.admit(&image, isas, max_version) {
            continue;
        }
        if let Some(finished) = best.take_if(|best| best.bundle() != image.bundle()) {
            visit(finished)?;
        }
        if best.as_ref().is_none_or(|best| rank(&image) > rank(best)) {
            best = Some(image);
        }
    }
    visit(best.ok_or_else(|| rejected.explain(isas))?)
}

fn rank(image: &Image) -> impl Ord + use<> {
    let fit = image.target().map(|target| {
        let features = [target.sramecc, target.xnack].iter().flatten().count();
        (!target.is_generic(), features)
    });
    (image.kind() == ImageKind::Linked, fit, image.version())
}

/// Why images were passed over, nearest miss first.
#[derive(Default)]
struct Rejected {
    wrong_version: Option<Error>,
    other_targets: BTreeSet<TargetId>,
    foreign: Option<Error>,
    /// Whether one came without a container, and so perhaps from another compiler than HIP's.
    bare: bool,
}

impl Rejected {
    fn admit(&mut self, image: &Image, isas: &[TargetId], max_version: u8) -> bool {
        if image.kind() == ImageKind::Foreign {
            self.foreign = self.foreign.take().or_else(|| image.require_linked().err());
            return false;
        }
        if let Some(target) = image.target()
            && !isas.iter().any(|isa| target.runs_on(isa))
        {
            self.other_targets.insert(target.clone());
            self.bare |= image.label().is_none();
            return false;
        }
        let Some(version) = image.version() else {
            return true;
        };
        let error = match elf::require_known_version(version) {
            Ok(()) if version <= max_version => return true,
            Ok(()) => Error::new(
                ErrorKind::NoMatchingTarget,
                format!(
                    "the file is code object version {version}, and this ROCr loads up to version {max_version}; \
                     compile with -mcode-object-version={max_version}, or use a newer ROCm"
                ),
            ),
            Err(error) => error,
        };
        self.wrong_version = Some(error);
        false
    }

    fn explain(self, isas: &[TargetId]) -> Error {
        if let Some(error) = self.wrong_version {
            return error;
        }
        if let Some(error) = self.foreign.filter(|_| self.other_targets.is_empty()) {
            return error;
        }
        let offered = list(self.other_targets.iter());
        let message = match isas.first() {
            Some(gpu) => format!(
                "the file has code for {offered}, but the GPU needs {}; {}{}",
                list(isas.iter()),
                remedy(&self.other_targets, gpu),
                if self.bare {
                    other_compilers(gpu)
                } else {
                    String::new()
                }
            ),
            None => {
                format!("the file has code for {offered}, but the agent lists no ISA; choose a GPU")
            }
        };
        Error::new(ErrorKind::NoMatchingTarget, message)
    }
}

fn remedy(offered: &BTreeSet<TargetId>, gpu: &TargetId) -> String {
    let compile = format!("compile with --offload-arch={}", gpu.processor);
    let but_for_xnack = |target: &TargetId| {
        TargetId {
            xnack: None,
            ..target.clone()
        }
        .runs_on(gpu)
    };
    if let Some(on) = gpu.xnack
        && offered.iter().any(but_for_xnack)
    {
        format!(
            "only the XNACK mode differs: run with HSA_XNACK={}, or {compile} for either mode",
            u8::from(!on)
        )
    } else if offered
        .iter()
        .any(|target| target.processor == gpu.processor)
    {
        format!("{compile}, which leaves the SRAM ECC and XNACK modes open")
    } else {
        compile
    }
}

/// Zig turns off each mode that is not named, where the others leave it open.
fn other_compilers(gpu: &TargetId) -> String {
    let processor = &gpu.processor;
    let modes = [("+sramecc", gpu.sramecc), ("+xnack", gpu.xnack)];
    let modes: String = modes
        .into_iter()
        .filter_map(|(name, mode)| mode?.then_some(name))
        .collect();
    format!(
        " (for OpenCL or assembly that is -mcpu={processor}, for rustc -Ctarget-cpu={processor}, \
         and for Zig -mcpu={processor}{modes})"
    )
}
