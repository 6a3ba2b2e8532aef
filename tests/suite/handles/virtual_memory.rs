//! Reserved addresses, physical memory, and mappings between them.

use std::os::fd::AsFd;

use hsa::inject::{Injector, Resource, Rule};
use hsa::{AddressRange, ErrorKind, Mapping, PhysicalMemory, PoolKind};
use hsa_tests::{assert_error, gpu, isolated, rocr_before, runtime};

use crate::simulator::rig::*;

const CHUNK: usize = 2 << 20;

/// Runs `body` where there is virtual memory. Elsewhere the error must say what has it.
#[track_caller]
fn with_range(env: &[(&str, &str)], body: impl FnOnce(&Rig, AddressRange)) {
    anywhere(env, |rig| {
        let range = AddressRange::reserve(&rig.runtime, 1 << 30);
        if rocr_before(6, 1) {
            assert_error(range, ErrorKind::Unsupported, &["ROCm 6.1"]);
        } else {
            body(rig, range.unwrap());
        }
    });
}

fn chunk(rig: &Rig) -> PhysicalMemory {
    let pool = rig.gpu.pool(PoolKind::Coarse).unwrap();
    pool.allocate_physical(CHUNK).unwrap()
}

fn map(rig: &Rig, range: &AddressRange, offset: usize, memory: &PhysicalMemory) -> Mapping {
    let mapping = range.map(offset, memory).unwrap();
    mapping.allow(&rig.gpu).unwrap();
    mapping
}

#[test]
fn the_bytes_belong_to_the_memory_and_not_to_its_address() {
    with_range(&[], |rig, range| {
        let memory = chunk(rig);
        let first = map(rig, &range, 0, &memory);
        rig.fill(first.address() + 4096, 7);
        first.close().unwrap();
        let (second, alias) = (
            map(rig, &range, CHUNK, &memory),
            map(rig, &range, 5 * CHUNK, &memory),
        );
        drop((memory, range));
        assert_eq!(rig.read_plus_one(second.address() + 4096), [8; 64]);
        rig.fill(second.address(), 3);
        assert_eq!(rig.read_plus_one(alias.address()), [4; 64]);
        assert_eq!(rig.violations(), [""; 0]);
    });
}

#[test]
fn an_access_may_cross_from_one_mapping_to_the_next() {
    with_range(&[], |rig, range| {
        let _mappings = [0, CHUNK].map(|offset| map(rig, &range, offset, &chunk(rig)));
        let start = range.address() + CHUNK as u64 - 4;
        (0..4).for_each(|part| rig.fill(start + part * BYTES as u64, 5));
        let program = Program::load(&rig.gpu, "shares.hsaco");
        rig.run(rig.dispatch_of(&program, "add_one_wide", 1, &[start]));
        assert_eq!(rig.read_plus_one(start), [7; 64]);
    });
}

#[test]
fn only_what_is_mapped_and_allowed_can_be_reached() {
    with_range(&[], |rig, range| {
        let mapping = range.map(0, &chunk(rig)).unwrap();
        mapping.allow(&gpu(1)).unwrap();
        rig.submit(rig.dispatch("set_byte", &[mapping.address(), 0]));
        rig.assert_caught(&["'mapping'", "not been allowed"]);
    });
    with_range(&[], |rig, range| {
        drop(map(rig, &range, 0, &chunk(rig)));
        rig.submit(rig.dispatch("set_byte", &[range.address(), 0]));
        rig.assert_caught(&["'mapping'", "now freed"]);
    });
}

#[test]
fn a_peers_memory_can_be_mapped() {
    with_range(&[], |rig, range| {
        let memory = gpu(3)
            .pool(PoolKind::Coarse)
            .unwrap()
            .allocate_physical(4096);
        let mapping = map(rig, &range, 0, &memory.unwrap());
        mapping.allow(&gpu(3)).unwrap();
        rig.fill(mapping.address(), 9);
        assert_eq!(rig.read_plus_one(mapping.address()), [10; 64]);
    });
}

#[test]
fn a_dma_buf_keeps_the_memory_and_can_be_mapped() {
    with_range(&[], |rig, range| {
        let small = (rig.vram(), rig.vram()).1;
        rig.fill(small.address(), 11);
        let dma_buf = small.export_dma_buf().unwrap();
        let offset = dma_buf.offset();
        let imported =
            PhysicalMemory::import(&rig.runtime, dma_buf.as_fd(), offset as usize + 4096);
        let mapping = map(rig, &range, 0, &imported.unwrap());
        assert_eq!(rig.read_plus_one(mapping.address() + offset), [12; 64]);

        let memory = chunk(rig);
        let mapping = map(rig, &range, CHUNK, &memory);
        rig.fill(mapping.address(), 21);
        let fd = memory.export().unwrap();
        drop((mapping, memory));
        let memory = PhysicalMemory::import(&rig.runtime, fd.as_fd(), CHUNK).unwrap();
        drop(fd);
        assert_eq!(
            rig.read_plus_one(map(rig, &range, CHUNK, &memory).address()),
            [22; 64]
        );

        let other_file = tempfile::tempfile().unwrap();
        let refused = PhysicalMemory::import(&rig.runtime, other_file.as_fd(), 4096);
        assert_error(refused, ErrorKind::InvalidArgument, &["dma-buf"]);
    });
}

#[test]
fn bad_requests_are_refused() {
    with_range(&[("HSA_RS_SIM_VRAM", "64M")], |rig, range| {
        use ErrorKind::*;
        let (memory, pool) = (chunk(rig), rig.gpu.pool(PoolKind::Coarse).unwrap());
        for bytes in [0, 4095, usize::MAX & !4095] {
            assert_error(
                AddressRange::reserve(&rig.runtime, bytes),
                InvalidArgument,
                &["4096"],
            );
            assert_error(pool.allocate_physical(bytes), InvalidArgument, &["4096"]);
        }
        assert_error(
            AddressRange::reserve(&rig.runtime, 1 << 60),
            OutOfResources,
            &["reserve"],
        );
        assert_error(pool.allocate_physical(63 << 20), OutOfMemory, &["GPU 0"]);
        let host = rig.cpu.pool(PoolKind::Fine).unwrap();
        assert_error(host.allocate_physical(4096), Unsupported, &["only a GPU"]);

        for offset in [1, range.len() - 4096, usize::MAX & !4095] {
            assert_error(range.map(offset, &memory), InvalidArgument, &["offset"]);
        }
        let mapping = range.map(CHUNK, &memory).unwrap();
        for offset in [4096, CHUNK, 2 * CHUNK - 4096] {
            assert_error(
                range.map(offset, &memory),
                InvalidArgument,
                &["drop the mapping"],
            );
        }
        assert_error(mapping.allow(&rig.cpu), Unsupported, &["no path"]);
    });
}

#[test]
fn a_failure_at_any_step_releases_the_steps_before() {
    isolated(&[], || {
        let injector = Injector::install().unwrap();
        let (runtime, gpu) = (runtime(), gpu(0));
        let pool = gpu.pool(PoolKind::Coarse).unwrap();
        let all_steps = || {
            let range = AddressRange::reserve(&runtime, 1 << 30)?;
            let memory = pool.allocate_physical(CHUNK)?;
            let memory = PhysicalMemory::import(&runtime, memory.export()?.as_fd(), CHUNK)?;
            range.map(0, &memory)?.allow(&gpu)
        };
        let steps = "address_reserve handle_create export_shareable_handle \
                     import_shareable_handle map set_access";
        for step in steps.split(' ') {
            injector.add(Rule::call(&format!("hsa_amd_vmem_{step}")).unwrap());
            let error = all_steps().unwrap_err();
            assert!(
                error.to_string().contains(step) || rocr_before(6, 1),
                "{error}"
            );
            injector.clear();
            assert_eq!(all_steps().is_ok(), !rocr_before(6, 1));
            assert_eq!(injector.ledger().unreleased(), [(Resource::Runtime, 0)]);
        }
        assert_eq!(injector.ledger().violations(), [""; 0]);
    });
}
