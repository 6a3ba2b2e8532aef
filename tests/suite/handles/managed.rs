//! Managed memory, and the process's own memory under XNACK.

use hsa::inject::{Injector, Rule};
use hsa::{Advice, ErrorKind, ManagedMemory, PoolKind};
use hsa_tests::{assert_error, gpu, isolated, rocr_version, runtime};

use crate::simulator::rig::*;

const PAGE: usize = 4096;

#[test]
fn the_host_and_a_kernel_use_one_address() {
    for xnack in ["0", "1"] {
        anywhere(&[("HSA_XNACK", xnack)], |rig| {
            let mut memory = ManagedMemory::new(&rig.runtime, 3 * PAGE).unwrap();
            assert_eq!(rig.read_plus_one(memory.address()), [1; 64]);
            memory.write(PAGE - 8, &[41_u32; 64]).unwrap();
            // The bytes now lie on both sides of a change of attributes.
            memory.advise(PAGE.., Advice::CoarseGrained(true)).unwrap();
            let (address, mut words) = (memory.address() + PAGE as u64 - 8, [0_u32; 64]);
            rig.run(rig.dispatch("add_one", &[address, address]));
            memory.read(PAGE - 8, &mut words).unwrap();
            assert_eq!(words, [42; 64]);
            assert_eq!(rig.violations(), [""; 0]);
        });
    }
}

#[test]
fn advice_holds_for_its_pages() {
    let (memory, gpu) = (ManagedMemory::new(&runtime(), 4 * PAGE).unwrap(), gpu(2));
    let middle = PAGE + 1..3 * PAGE - 1;
    for advice in [
        Advice::PreferredLocation(Some(&gpu)),
        Advice::ReadMostly(true),
        Advice::CoarseGrained(true),
        Advice::AccessedBy(&gpu),
    ] {
        memory.advise(middle.clone(), advice).unwrap();
    }
    let summary = |bytes| {
        let info = memory.info(bytes).unwrap();
        (
            info.preferred_location,
            info.is_read_mostly,
            info.is_coarse_grained,
        )
    };
    assert_eq!(summary(PAGE..3 * PAGE), (Some(gpu.clone()), true, true));
    assert_eq!(summary(0..PAGE), (None, false, false));
    assert_eq!(summary(0..4 * PAGE), (None, false, false));

    memory.advise(.., Advice::PreferredLocation(None)).unwrap();
    memory.advise(.., Advice::ReadMostly(false)).unwrap();
    assert_eq!(summary(PAGE..3 * PAGE), (None, false, true));
}

#[test]
fn a_prefetch_waits_for_its_signals() {
    anywhere(&[], |rig| {
        let memory = ManagedMemory::new(&rig.runtime, 2 * PAGE).unwrap();
        let (first, second, done) = (rig.signal(), rig.signal(), rig.signal());
        // SAFETY: this waits for `done`.
        unsafe { memory.prefetch(PAGE.., &rig.gpu, &[&first, &second], &done) }.unwrap();
        for gate in [&second, &first] {
            std::thread::sleep(std::time::Duration::from_millis(20));
            assert_eq!(done.load(), 1);
            gate.store(0);
        }
        rig.wait(&done);
        assert_eq!(
            memory.info(PAGE..).unwrap().prefetch_location,
            Some(rig.gpu.clone())
        );
        assert_eq!(memory.info(..).unwrap().prefetch_location, None);
    });
}

#[test]
fn freed_managed_memory_cannot_be_reached() {
    anywhere(&[], |rig| {
        // Nothing else is so large, so nothing takes the place of its middle.
        let address = ManagedMemory::new(&rig.runtime, 1 << 30).unwrap().address() + (1 << 20);
        rig.submit(rig.dispatch("set_byte", &[address, 0]));
        rig.assert_caught(&["'mapping'", &hex(address)]);
    });
}

#[test]
fn with_xnack_a_kernel_reaches_the_heap_the_stack_and_statics() {
    static CONSTANT: [u32; 64] = [30; 64];
    anywhere(&[("HSA_XNACK", "1")], |rig| {
        assert!(rig.runtime.gpus_reach_all_memory().unwrap());
        let mut stack = [0_u32; 64];
        let on_stack = stack.as_mut_ptr().expose_provenance() as u64;
        for words in [64, 1 << 20, 1 << 22] {
            let mut heap = vec![0_u32; words];
            let on_heap = heap[words - 64..].as_mut_ptr().expose_provenance() as u64;
            rig.run(rig.dispatch("add_one", &[CONSTANT.as_ptr() as u64, on_heap]));
            rig.run(rig.dispatch("add_one", &[on_heap, on_stack]));
            assert_eq!((&heap[words - 64..], stack), (&[31; 64][..], [32; 64]));
        }
        // Allocations go on working where such memory has been.
        rig.assert_holds(&rig.host(PoolKind::Coarse, 4), 4);

        rig.submit(rig.dispatch("set_byte", &[CONSTANT.as_ptr() as u64, 0]));
        rig.assert_caught(&["'mapping'", "writes"]);
    });
    anywhere(&[("HSA_XNACK", "0")], |rig| {
        assert!(!rig.runtime.gpus_reach_all_memory().unwrap());
        let heap = Box::new([0_u8; 64]);
        rig.submit(rig.dispatch("set_byte", &[heap.as_ptr() as u64, 0]));
        rig.assert_caught(&["'mapping'", "writes"]);
    });
}

#[test]
fn bad_requests_are_refused() {
    use ErrorKind::*;
    let mut memory = ManagedMemory::new(&runtime(), 100).unwrap();
    assert_error(
        ManagedMemory::new(&runtime(), 0),
        InvalidArgument,
        &["empty"],
    );
    assert_error(
        ManagedMemory::new(&runtime(), usize::MAX),
        OutOfMemory,
        &["managed"],
    );
    assert_error(memory.write(99, &[0_u16]), InvalidArgument, &["99..101"]);
    assert_error(
        memory.read(usize::MAX, &mut [0_u8]),
        InvalidArgument,
        &["its 100"],
    );
    assert_error(
        memory.advise(..=100, Advice::ReadMostly(true)),
        InvalidArgument,
        &["0..101"],
    );
    assert_error(memory.info(0..0), InvalidArgument, &["empty"]);
}

#[test]
fn a_refusal_by_the_driver_is_an_error() {
    use ErrorKind::*;
    isolated(&[], || {
        let injector = Injector::install().unwrap();
        injector.add(Rule::call("hsa_amd_svm_attributes_set").unwrap());
        assert_error(
            ManagedMemory::new(&runtime(), 1),
            OutOfResources,
            &["managed"],
        );
        ManagedMemory::new(&runtime(), 1).unwrap();
    });
    if rocr_version().is_some() {
        isolated(&[("HSA_RS_SIM_SVM", "off")], || {
            assert_error(
                ManagedMemory::new(&runtime(), 1),
                Unsupported,
                &["gfx9", "Linux 5.14"],
            );
        });
    }
}
