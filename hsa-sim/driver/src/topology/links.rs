//! How the four NUMA nodes and eight dies of a node are connected.

use hsa_sim_gpu::MAX_GPUS;

use super::Node;

const NUMA_NODE_OF_GPU: [usize; MAX_GPUS] = [3, 3, 1, 1, 0, 0, 2, 2];

/// The pairs of dies that are wired to each other, and by how many xGMI links.
const WIRES: [(usize, usize, u64); 12] = [
    (0, 1, 4),
    (2, 3, 4),
    (4, 5, 4),
    (6, 7, 4),
    (0, 6, 2),
    (2, 4, 2),
    (0, 2, 1),
    (1, 3, 1),
    (1, 5, 1),
    (3, 7, 1),
    (4, 6, 1),
    (5, 7, 1),
];

const XGMI_MB_PER_SECOND: u64 = 50_000;
const PCIE_MB_PER_SECOND: u64 = 32_000;

// amdkfd's weights for one step of a route.
const XGMI_WEIGHT: u64 = 15;
const PCIE_WEIGHT: u64 = 20;
const NUMA_WEIGHT: u64 = 12;

#[derive(Clone, Copy)]
pub enum Kind {
    HyperTransport = 1,
    Pcie = 2,
    Xgmi = 11,
}

pub struct Link {
    pub kind: Kind,
    pub weight: u64,
    /// The least and the most, in MB/s. ROCr spreads a copy over as many engines as their ratio.
    pub bandwidth: [u64; 2],
    /// The one copy engine that amdkfd recommends for it, if there is one.
    pub engine: Option<usize>,
}

/// The link between two GPUs of an MI300X node. amdkfd gives each peer an even-numbered engine of
/// its own (`kfd_set_recommended_sdma_engines`), though not in this order.
pub fn in_mesh(from: usize, to: usize) -> Link {
    Link {
        kind: Kind::Xgmi,
        weight: XGMI_WEIGHT,
        bandwidth: [64_000; 2],
        engine: Some(2 * (from ^ to)),
    }
}

pub fn between(from: Node, to: Node, pcie: bool) -> Link {
    let numa_node = |node| match node {
        Node::Cpu(index) => index,
        Node::Gpu(index) => NUMA_NODE_OF_GPU[index],
    };
    let across_numa = NUMA_WEIGHT * u64::from(numa_node(from) != numa_node(to));
    let over_pcie = |steps| {
        (
            Kind::Pcie,
            steps * PCIE_WEIGHT + across_numa,
            [PCIE_MB_PER_SECOND; 2],
        )
    };
    let (kind, weight, bandwidth) = match (from, to) {
        (Node::Cpu(_), Node::Cpu(_)) => (Kind::HyperTransport, across_numa, [0; 2]),
        (Node::Gpu(_), Node::Gpu(_)) if pcie => over_pcie(2),
        (Node::Gpu(from), Node::Gpu(to)) => {
            let bandwidth = wires(from, to).map(|count| [1, count].map(|n| n * XGMI_MB_PER_SECOND));
            (
                Kind::Xgmi,
                XGMI_WEIGHT * hops(from, to),
                bandwidth.unwrap_or_default(),
            )
        }
        _ if pcie => over_pcie(1),
        _ => (
            Kind::Xgmi,
            XGMI_WEIGHT + across_numa,
            [XGMI_MB_PER_SECOND; 2],
        ),
    };
    Link {
        kind,
        weight,
        bandwidth,
        engine: None,
    }
}

fn wires(from: usize, to: usize) -> Option<u64> {
    let joins = |wire: &&(usize, usize, u64)| (wire.0, wire.1) == (from.min(to), from.max(to));
    WIRES.iter().find(joins).map(|wire| wire.2)
}

/// No two dies are more than three hops apart.
fn hops(from: usize, to: usize) -> u64 {
    let wired = |a, b| wires(a, b).is_some();
    if wired(from, to) {
        1
    } else if (0..MAX_GPUS).any(|via| wired(from, via) && wired(via, to)) {
        2
    } else {
        3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weights_from_the_first_die_are_those_of_a_real_node() {
        // As `rocm-smi --showtopo` prints them in https://github.com/openmm/openmm/issues/3940.
        let weights = (1..8).map(|to| between(Node::Gpu(0), Node::Gpu(to), false).weight);
        assert_eq!(weights.collect::<Vec<_>>(), [15, 15, 30, 30, 30, 15, 30]);
    }
}
