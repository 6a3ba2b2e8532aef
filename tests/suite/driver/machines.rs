//! The same work gives the same answers on each kind of machine.

use hsa::{ErrorKind, LinkKind, LockedVec, PoolKind, Transfer};
use hsa_runtime::{Device, Grid, In, InOut};
use hsa_tests::{assert_error, gpu, isolated, kernel_file, rocr_before, runtime};

use super::driver;

/// Host to one GPU, a kernel, on to another GPU, and back through locked memory.
fn compute_and_copy() {
    let (first, second) = (Device::open(0).unwrap(), Device::open(1).unwrap());
    let module = first.load(&kernel_file("saxpy.hsaco")).unwrap();
    let saxpy = module
        .kernel::<(u32, f32, In<f32>, InOut<f32>)>("saxpy")
        .unwrap();
    let n = 5000;
    let values: Vec<f32> = (0..n).map(|i| i as f32).collect();
    let tripled: Vec<f32> = values.iter().map(|value| 3.0 * value).collect();
    let stream = first.stream().unwrap();
    let (x, mut y) = (
        stream.upload(&values).unwrap(),
        stream.upload(&values).unwrap(),
    );
    // SAFETY: saxpy touches the first n elements of x and y, and both hold n.
    unsafe { stream.launch(&saxpy, Grid::covering(n, 256), (n, 2.0, &x, &mut y)) }.unwrap();
    let other = second.stream().unwrap();
    let mut copy = other.alloc::<f32>(values.len()).unwrap();
    other.copy(&y, &mut copy).unwrap();
    assert_eq!(other.download(&copy).unwrap(), tripled);

    let gpu = first.agent();
    let vram = gpu
        .pool(PoolKind::Coarse)
        .unwrap()
        .allocate(4 * values.len())
        .unwrap();
    let source = LockedVec::new(values.clone(), &[gpu]).unwrap();
    let target = LockedVec::new(vec![0f32; values.len()], &[gpu]).unwrap();
    let (vram, _) = Transfer::start(vram, source).unwrap().wait().unwrap();
    let (target, _) = Transfer::start(target, vram).unwrap().wait().unwrap();
    assert_eq!(target.into_vec().unwrap(), values);
}

#[test]
#[ignore = "needs the simulated driver"]
fn with_and_without_svm() {
    for svm in [false, true] {
        isolated(&[("HSA_RS_SIM_SVM", &svm.to_string())], || {
            let locked = LockedVec::new(vec![0u8; 1 << 20], &[&gpu(0)]).unwrap();
            let in_place = locked.memory().address() == locked.memory().host_ptr() as u64;
            assert_eq!(in_place, svm && !rocr_before(6, 0));
            compute_and_copy();
            assert_eq!(driver().counter("violations"), 0);
        });
    }
}

#[test]
#[ignore = "needs the simulated driver"]
fn over_xgmi_and_pcie() {
    for (link, kind) in [("xgmi", LinkKind::Xgmi), (" PCIe ", LinkKind::Pcie)] {
        isolated(&[("HSA_RS_SIM_LINK", link)], || {
            for other in [gpu(1), gpu(0).nearest_cpu().unwrap()] {
                assert_eq!(gpu(0).link_to(&other).unwrap().unwrap().kind(), kind);
            }
            compute_and_copy();
            assert!(driver().counter("sdma_submissions") > 0);
        });
    }
}

#[test]
#[ignore = "needs the simulated driver"]
fn with_copy_kernels_in_place_of_sdma() {
    isolated(&[("HSA_ENABLE_SDMA", "0")], || {
        compute_and_copy();
        assert_eq!(driver().counter("sdma_submissions"), 0);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn with_a_small_bar() {
    isolated(&[("HSA_RS_SIM_LARGE_BAR", "off")], || {
        let (gpu, cpu) = (gpu(0), gpu(0).nearest_cpu().unwrap());
        assert_eq!(gpu.link_to(&cpu).unwrap().unwrap().kind(), LinkKind::Pcie);
        assert!(cpu.link_to(&gpu).unwrap().is_none());
        compute_and_copy();
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn the_dies_sit_on_the_numa_nodes_of_a_real_machine() {
    let gpus = runtime().gpus().unwrap();
    let nodes: Vec<_> = gpus.iter().map(|gpu| gpu.numa_node().unwrap()).collect();
    assert_eq!(nodes, [3, 3, 1, 1, 0, 0, 2, 2].map(Some));
}

#[test]
#[ignore = "needs the simulated driver"]
fn one_small_gpu() {
    isolated(
        &[("HSA_RS_SIM_GPUS", "1"), ("HSA_RS_SIM_VRAM", "256M")],
        || {
            assert_eq!(runtime().gpus().unwrap().len(), 1);
            let pool = gpu(0).pool(PoolKind::Coarse).unwrap();
            assert_eq!(pool.size().unwrap(), 256 << 20);
            let _most = pool.allocate(200 << 20).unwrap();
            assert!(driver().counter("live_vram_bytes") >= 200 << 20);
            assert_error(pool.allocate(100 << 20), ErrorKind::OutOfMemory, &[]);
        },
    );
}

#[test]
#[ignore = "needs the simulated driver"]
fn the_machine_is_found_to_have_no_problem() {
    isolated(&[], || {
        let problems = Vec::from_iter(hsa::diagnose().iter().map(ToString::to_string));
        assert_eq!(problems, [""; 0]);
    });
}
