//! Every environment variable that this crate reads.

use std::sync::OnceLock;

/// Chooses the back end.
pub(crate) const BACKEND: &str = "HSA_RS_BACKEND";

/// What hides GPUs: ROCr's own mask, then those that HIP and `hsa-runtime` apply on top.
pub(crate) const MASKS: [&str; 3] = [
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
];
pub(crate) const GFX_OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";
/// At `1`, ROCr puts the rings of its queues in VRAM.
pub(crate) const RINGS_IN_VRAM: &str = "HSA_ALLOCATE_QUEUE_DEV_MEM";
pub(crate) const CU_MASK: &str = "HSA_CU_MASK";
pub(crate) const INTERRUPTS: &str = "HSA_ENABLE_INTERRUPT";

/// Slurm's comes last: under `mpirun` in an allocation, all ranks of a node inherit the same one.
const RANKS: [&str; 5] = [
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

/// The variable exactly as ROCr sees it.
pub(crate) fn verbatim(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}

/// The variable trimmed, where empty means unset.
pub(crate) fn trimmed(name: &str) -> Option<String> {
    Some(verbatim(name)?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// This process's rank in its whole job, if Open MPI, a PMI or PMIx launcher, Cray PALS or Slurm
/// started it. Errors name it.
pub fn job_rank() -> Option<u32> {
    RANKS.iter().find_map(|name| trimmed(name)?.parse().ok())
}

/// The host and rank of this process, if a launcher started it.
pub(crate) fn place_in_job() -> Option<&'static str> {
    static PLACE: OnceLock<Option<String>> = OnceLock::new();
    let find = || {
        let rank = job_rank()?;
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Some(format!("{} rank {rank}", host.trim()))
    };
    PLACE.get_or_init(find).as_deref()
}
