use std::collections::BTreeSet;

use hsa::{Agent, ErrorKind, LinkKind, PoolKind};
use hsa_tests::{assert_error, gpu, rocr_before, runtime};

#[test]
fn a_gpu_answers_as_an_mi250x_die_or_an_mi300x() {
    let (gpu, chip) = (gpu(0), hsa_tests::chip());
    assert_eq!(gpu.name(), chip);
    assert_eq!(
        gpu.isas().unwrap()[0].name(),
        format!("amdgcn-amd-amdhsa--{chip}:sramecc+:xnack-")
    );
    assert_eq!(gpu.wave_size().unwrap(), 64);
    let (units, xccs) = if chip == "gfx942" { (304, 8) } else { (110, 1) };
    assert_eq!(gpu.compute_units().unwrap(), units);
    assert_eq!(gpu.max_waves_per_compute_unit().unwrap(), 32);
    assert_eq!(gpu.max_group_size().unwrap(), 1024);
    assert_eq!(gpu.max_group_dims().unwrap(), [1024; 3]);
    let largest_grid = if hsa_tests::rocr_before(7, 0) {
        [u32::MAX; 3]
    } else {
        [i32::MAX as u32, 65_535, 65_535]
    };
    assert_eq!(gpu.max_grid_dims().unwrap(), largest_grid);
    assert_eq!(gpu.scratch_limit().unwrap(), xccs * (4 << 30));
    assert_eq!(gpu.lds_size().unwrap(), 65536);
    assert_eq!(
        gpu.to_string(),
        format!("GPU 0 ({chip}, {})", gpu.pci_address().unwrap())
    );
}

#[test]
fn the_eight_dies_are_told_apart() {
    let gpus = runtime().gpus().unwrap();
    let uuids: BTreeSet<_> = gpus.iter().map(|gpu| gpu.uuid().unwrap()).collect();
    let addresses: BTreeSet<_> = gpus.iter().map(|gpu| gpu.pci_address().unwrap()).collect();
    assert_eq!((uuids.len(), addresses.len()), (8, 8));
    assert!(
        uuids
            .iter()
            .all(|uuid| uuid.starts_with("GPU-") && uuid.len() == 20),
        "{uuids:?}"
    );
    assert!(gpus.iter().map(Agent::index).eq(0..8));
}

#[test]
fn the_nearest_cpu_is_the_one_that_rocr_names() {
    let runtime = runtime();
    let gpus = runtime.gpus().unwrap();
    let nodes: Vec<_> = gpus
        .iter()
        .map(|gpu| gpu.numa_node().unwrap().unwrap())
        .collect();
    assert_eq!(nodes, [3, 3, 1, 1, 0, 0, 2, 2]);
    for gpu in gpus {
        let mut nearest = hsa_sys::hsa_agent_t::default();
        let (get_info, attribute) = (
            runtime.api().hsa_agent_get_info,
            hsa_sys::HSA_AMD_AGENT_INFO_NEAREST_CPU,
        );
        // SAFETY: the attribute is an agent.
        let status = unsafe { get_info(gpu.raw(), attribute, (&raw mut nearest).cast()) };
        assert_eq!(status != 0, rocr_before(6, 0));
        if status == 0 {
            assert_eq!(
                gpu.nearest_cpu().unwrap(),
                Agent::from_raw(&runtime, nearest).unwrap()
            );
        }
    }
}

#[test]
fn links_have_a_kind_and_a_length() {
    let link = gpu(0).link_to(&gpu(1)).unwrap().unwrap();
    assert_eq!((link.kind(), link.hops()), (LinkKind::Xgmi, 1));
    assert_eq!(gpu(0).link_to(&gpu(0)).unwrap(), None);
    let hops = |other| gpu(0).link_to(&gpu(other)).unwrap().unwrap().hops();
    // Only an MI300X is wired to every other.
    let is_mesh = (2..8).all(|other| hops(other) == 1);
    assert_eq!(is_mesh, hsa_tests::chip() == "gfx942");
}

#[test]
fn pools_are_found_by_kind() {
    let (gpu, cpu) = (gpu(0), gpu(0).nearest_cpu().unwrap());
    for kind in [PoolKind::Coarse, PoolKind::Fine, PoolKind::Kernarg] {
        let pool = cpu.pool(kind).unwrap();
        assert!(pool.kind() == kind && pool.is_reachable_from(&gpu).unwrap());
        assert_eq!(hsa::MemoryPool::from_raw(&cpu, pool.raw()).unwrap(), pool);
    }
    assert!(gpu.pool(PoolKind::Coarse).unwrap().size().unwrap() > 63 << 30);
    assert_error(
        gpu.pool(PoolKind::Kernarg),
        ErrorKind::NotFound,
        &["GPU 0", "nearest CPU"],
    );
}

#[test]
fn available_memory_needs_a_newer_rocr() {
    let (available, gpu) = (gpu(7).available_memory(), gpu(7));
    if rocr_before(5, 3) {
        assert_error(available, ErrorKind::Unsupported, &["later than 5.2"]);
    } else {
        let total = gpu.pool(PoolKind::Coarse).unwrap().size().unwrap();
        assert!((1..=total).contains(&available.unwrap()));
    }
}

#[test]
fn a_forged_agent_is_refused() {
    let forged = hsa_sys::hsa_agent_t { handle: 0x1234 };
    assert_error(
        Agent::from_raw(&runtime(), forged),
        ErrorKind::NoDevice,
        &["0x1234"],
    );
}
