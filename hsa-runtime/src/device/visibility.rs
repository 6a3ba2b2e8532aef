//! Which GPUs this process should use, according to its environment.
//!
//! The masks are read exactly as HIP reads them (clr's `Device::init` in rocdevice.cpp, and
//! `Flag::init` in flags.cpp), so that GPU *n* is the same one for both in one process.

use hsa::{Agent, Result};

use crate::settings;

/// MPI's own come first: under `mpirun` inside a Slurm job, Slurm's is 0 for every rank.
const LOCAL_RANK_VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PMI_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";

pub(super) fn local_rank() -> Result<Option<usize>> {
    let mut ranks = LOCAL_RANK_VARIABLES
        .iter()
        .map(|name| settings::number(name));
    ranks.find_map(Result::transpose).transpose()
}

/// Applies HIP's variable to the GPUs that ROCr shows.
pub(super) fn filter(gpus: Vec<Agent>) -> Result<Vec<Agent>> {
    let Some(list) = mask() else {
        return Ok(gpus);
    };
    let uuids = gpus.iter().map(Agent::uuid).collect::<Result<Vec<_>>>()?;
    let chosen = select(&list, &uuids).into_iter();
    Ok(chosen.map(|index| gpus[index].clone()).collect())
}

/// The list that applies on top of ROCr's. A variable that is set and empty counts as set.
fn mask() -> Option<String> {
    // The one difference from HIP. Slurm sets ROCr's variable and CUDA's to the same list, and
    // applying `4,5` to the two GPUs that it has already chosen would leave none.
    let cuda = || verbatim(CUDA).filter(|list| Some(list) != verbatim(ROCR).as_ref());
    // HIP takes a pair of quotes with nothing between them for a variable that is not set.
    let is_set = |list: &String| list.is_empty() || !unquoted(list).is_empty();
    let hip = verbatim(HIP).filter(is_set);
    hip.or_else(|| cuda().filter(is_set))
}

fn verbatim(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}

/// The masks in force, for an error about a missing device.
pub(super) fn describe() -> Option<String> {
    let quote = |name| Some(format!("{name}={:?}", verbatim(name)?));
    let masks: Vec<String> = [ROCR, HIP, CUDA].into_iter().filter_map(quote).collect();
    let rule = match mask() {
        Some(list) if list.is_empty() => ", and an empty list hides every GPU, as in HIP",
        Some(list) if list.contains(char::is_whitespace) => {
            ", and a list ends at an item with a space or a line end in it, as in HIP"
        }
        _ => "",
    };
    (!masks.is_empty()).then(|| masks.join(", ") + rule)
}

/// Repeats are skipped, and the first item that names no GPU ends the list.
fn select(list: &str, uuids: &[String]) -> Vec<usize> {
    let mut chosen = Vec::new();
    for item in unquoted(list).split_terminator(',') {
        let names = |index: &usize| {
            let is_uuid = item.starts_with("GPU-") && uuids[*index].starts_with(item);
            is_uuid || item == index.to_string()
        };
        match (0..uuids.len()).find(names) {
            Some(index) if chosen.contains(&index) => {}
            Some(index) => chosen.push(index),
            None => {
                tracing::warn!(
                    list,
                    item,
                    "the list of visible devices ends at an unknown item"
                );
                break;
            }
        }
    }
    chosen
}

/// Docker's `--env-file`, among others, leaves the quotes of `NAME="0,1"` in the value.
fn unquoted(list: &str) -> &str {
    let inside = list.trim_matches(' ').strip_prefix('"');
    inside
        .and_then(|inside| inside.strip_suffix('"'))
        .unwrap_or(list)
}
