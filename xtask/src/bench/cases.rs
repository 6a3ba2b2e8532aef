//! What is measured, against whom, and the targets.

use std::collections::BTreeMap;

use Peer::{Hip, Llvm, Ours, OursHip, OursOpenmp, Raw};
use Target::{AtMost, Cheaper, Instructions, PartOf, PartOfPeer, SlowsLikeRaw};

/// By the name of the case, and the column.
pub type Figures<T> = BTreeMap<(&'static str, Peer), T>;

/// A program that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Peer {
    /// hsa-runtime
    Ours,
    /// An OpenMP program on examples/omptarget
    OursOpenmp,
    /// The HIP program on examples/hip
    OursHip,
    /// Hand-written AQL in C
    Raw,
    /// HIP, from C
    Hip,
    /// The OpenMP program on LLVM's libomptarget
    Llvm,
}

impl Peer {
    /// The program that it is reported as.
    pub fn column(self) -> Self {
        if self == OursOpenmp { Ours } else { self }
    }

    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Ours | OursOpenmp | OursHip => "ours",
            Raw => "raw",
            Hip => "hip",
            Llvm => "libomptarget",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Ours | OursOpenmp | OursHip => "hsa-runtime",
            Raw => "raw C",
            Hip => "HIP",
            Llvm => "libomptarget",
        }
    }
}

/// What a case's figure is.
#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    /// The calling thread's CPU time.
    Cpu,
    /// Wall time from the start of the process until its first kernel has finished.
    Startup,
    /// Wall time of an operation that waits for the GPU.
    Latency,
    /// Wall time of a copy of [`LARGE_COPY`] bytes.
    Bandwidth,
    /// Instructions, and on a real GPU the latency too.
    Instructions,
}

/// As in the programs.
pub const LARGE_COPY: f64 = (64 << 20) as f64;

#[derive(Clone, Copy)]
pub enum Target {
    /// The peer takes at least so many times as long.
    Cheaper(Peer, f64),
    /// We take at most so many times as long as the peer.
    AtMost(Peer, f64),
    /// Against the case `launch`, we slow down at most so many times as much as raw C does.
    SlowsLikeRaw(f64),
    /// We take at most so many instructions.
    Instructions(f64),
    /// We take at most this part of the peer's instructions.
    PartOfPeer(Peer, f64),
    /// We take at most this part of our instructions in that case.
    PartOf(&'static str, f64),
}

pub struct Case {
    pub name: &'static str,
    pub figure: Figure,
    pub peers: &'static [Peer],
    pub targets: &'static [Target],
    /// Operations in a batch, too few to fill a hardware queue.
    pub operations: u32,
    /// Timed batches in a round: fewer where some program has much to wait for.
    pub batches: u32,
    /// What a figure is for: one of so many parts of an operation.
    pub parts: u32,
    pub threads: u32,
    /// The same work without the operation, whose cost is taken off.
    pub baseline: Option<&'static str>,
    /// It runs among 1,000 streams and 100,000 buffers, and so in a process apart.
    pub large: bool,
    /// Whether it is in the table of the GPU's work.
    pub counted: bool,
}

impl Case {
    /// A simulated GPU's own times mean nothing.
    pub fn is_timed(&self, simulated: bool) -> bool {
        !simulated || matches!(self.figure, Figure::Cpu | Figure::Startup)
    }

    /// How many figures a batch is divided into.
    pub fn units(&self) -> f64 {
        (self.operations * self.parts).into()
    }
}

const USUAL: Case = Case {
    name: "",
    figure: Figure::Cpu,
    peers: &[Ours, Raw, Hip],
    targets: &[],
    operations: 500,
    batches: 12,
    parts: 1,
    threads: 1,
    baseline: None,
    large: false,
    counted: false,
};

const GRAPH: Case = Case {
    operations: 5,
    parts: 100,
    ..USUAL
};

const SOLVER: Case = Case {
    peers: &[Ours],
    operations: 10,
    batches: 3,
    parts: 2,
    counted: true,
    ..USUAL
};

const ALLOC: Case = Case {
    targets: &[Cheaper(Hip, 30.0)],
    operations: 100,
    batches: 3,
    ..USUAL
};

const SMALL_TRANSFER: Case = Case {
    targets: &[Instructions(700.0)],
    operations: 200,
    batches: 3,
    counted: true,
    ..USUAL
};

const ROUND_TRIP: Case = Case {
    figure: Figure::Latency,
    peers: &[Ours, Raw, Hip, Llvm],
    operations: 50,
    batches: 3,
    counted: true,
    ..USUAL
};

const BANDWIDTH: Case = Case {
    figure: Figure::Bandwidth,
    operations: 4,
    batches: 3,
    ..USUAL
};

pub static CASES: &[Case] = &[
    Case {
        name: "launch",
        targets: &[Instructions(450.0), Cheaper(Hip, 10.0), AtMost(Raw, 2.0)],
        counted: true,
        ..USUAL
    },
    Case {
        name: "arena",
        targets: &[Instructions(600.0)],
        ..USUAL
    },
    Case {
        name: "shared",
        targets: &[Instructions(600.0)],
        operations: 250,
        parts: 2,
        ..USUAL
    },
    Case {
        name: "eager",
        targets: &[Instructions(850.0)],
        operations: 200,
        batches: 3,
        counted: true,
        ..USUAL
    },
    Case {
        name: "fill",
        ..SMALL_TRANSFER
    },
    Case {
        name: "device_copy",
        ..SMALL_TRANSFER
    },
    Case {
        name: "small_upload",
        ..SMALL_TRANSFER
    },
    Case {
        name: "graph",
        targets: &[AtMost(Raw, 1.0), Cheaper(Hip, 1.0)],
        counted: true,
        ..GRAPH
    },
    Case {
        name: "graph_update",
        targets: &[Instructions(100.0)],
        ..GRAPH
    },
    Case {
        name: "solver",
        ..SOLVER
    },
    Case {
        name: "solver_graph",
        targets: &[PartOf("solver", 0.2)],
        ..SOLVER
    },
    Case {
        name: "alloc_4k",
        ..ALLOC
    },
    Case {
        name: "alloc",
        counted: true,
        ..ALLOC
    },
    Case {
        name: "alloc_256m",
        ..ALLOC
    },
    Case {
        name: "copy",
        targets: &[AtMost(Raw, 1.5), Cheaper(Hip, 1.0)],
        operations: 200,
        counted: true,
        ..USUAL
    },
    Case {
        name: "event",
        targets: &[Instructions(700.0), Cheaper(Hip, 3.0)],
        operations: 200,
        baseline: Some("no_event"),
        counted: true,
        ..USUAL
    },
    Case {
        name: "startup",
        figure: Figure::Startup,
        targets: &[AtMost(Raw, 2.0), Cheaper(Hip, 10.0)],
        ..USUAL
    },
    Case {
        name: "threads",
        targets: &[SlowsLikeRaw(1.15)],
        threads: 2,
        ..USUAL
    },
    Case {
        name: "scale",
        targets: &[SlowsLikeRaw(1.15)],
        large: true,
        ..USUAL
    },
    Case {
        name: "scale_turns",
        targets: &[SlowsLikeRaw(1.15)],
        large: true,
        ..USUAL
    },
    Case {
        name: "target_region",
        figure: Figure::Instructions,
        peers: &[OursOpenmp, Llvm],
        targets: &[PartOfPeer(Llvm, 0.2)],
        ..ROUND_TRIP
    },
    Case {
        name: "round_trip",
        ..ROUND_TRIP
    },
    Case {
        name: "copy_round_trip",
        ..ROUND_TRIP
    },
    Case {
        name: "upload",
        ..BANDWIDTH
    },
    Case {
        name: "download",
        ..BANDWIDTH
    },
];
