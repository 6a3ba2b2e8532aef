//! The host's side of an MI300X and of a gfx1201, as ROCr presents them.

use hsa::{Agent, Barrier, LinkKind, PoolKind, Queue, Signal, Transfer};
use hsa_tests::{PATIENCE, assert_no_violations, gpu, isolated, rocr_before, runtime};

use super::driver;

/// Runs a packet, and copies from the host to a GPU, on to its peer, and back.
fn use_queues_and_engines(first: &Agent, second: &Agent) {
    let done = Signal::new(first.runtime(), 1).unwrap();
    let queue = Queue::builder(first).build().unwrap();
    // SAFETY: the barrier touches only `done`, which outlives the queue.
    unsafe { queue.submit(&[Barrier::new().completion(&done).into()]) }.unwrap();
    queue.wait(&done, Some(PATIENCE)).unwrap();

    let allocate = |agent: &Agent| agent.pool(PoolKind::Coarse)?.allocate(4096);
    let [host, here, there] =
        [&first.nearest_cpu().unwrap(), first, second].map(|agent| allocate(agent).unwrap());
    let (here, host) = Transfer::start(here, host).unwrap().wait().unwrap();
    let (there, _) = Transfer::start(there, here).unwrap().wait().unwrap();
    Transfer::start(host, there).unwrap().wait().unwrap();
    assert_eq!(driver().counter("sdma_copies"), 3);
    assert_no_violations();
}

fn link(from: &Agent, to: &Agent) -> LinkKind {
    from.link_to(to).unwrap().unwrap().kind()
}

#[test]
#[ignore = "needs the simulated driver"]
fn an_mi300x_node() {
    isolated(&[("HSA_RS_SIM_CHIP", "gfx942")], || {
        if rocr_before(6, 0) {
            assert!(runtime().gpus().is_err());
            return;
        }
        let (first, second) = (gpu(0), gpu(5));
        assert_eq!(first.name(), "gfx942");
        assert_eq!(first.compute_units().unwrap(), 304);
        assert_eq!(link(&first, &second), LinkKind::Xgmi);
        assert_eq!(link(&first, &first.nearest_cpu().unwrap()), LinkKind::Pcie);
        use_queues_and_engines(&first, &second);
        if !rocr_before(6, 3) {
            // ROCr takes the engine that the driver recommends for this pair.
            assert_eq!(driver().counter("sdma_copies.10"), 1);
        }
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_gfx1201_node() {
    isolated(&[("HSA_RS_SIM_CHIP", "gfx1201")], || {
        if rocr_before(6, 2) {
            assert!(runtime().gpus().is_err());
            return;
        }
        let (first, second) = (gpu(0), gpu(1));
        assert_eq!((first.name(), first.wave_size().unwrap()), ("gfx1201", 32));
        assert_eq!(first.compute_units().unwrap(), 64);
        assert_eq!(link(&first, &second), LinkKind::Pcie);
        use_queues_and_engines(&first, &second);
    });
}
