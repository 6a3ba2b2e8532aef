//! Which runtime the suite is on.

use hsa::{Agent, Backend, Runtime};

/// Makes the simulator the default back end. The suite does it before any test; a doc test must.
pub fn init() {
    Backend::Sim.set_default();
}

/// The release of ROCr that `cargo xtask with-rocr` is running the suite on, as major and minor.
pub fn rocr_version() -> Option<(u32, u32)> {
    let version = std::env::var("HSA_RS_TEST_ROCR").ok()?;
    let mut numbers = version.trim().split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// Whether the suite is on a ROCr older than this release. The simulator stands for 6.3.
pub fn rocr_before(major: u32, minor: u32) -> bool {
    rocr_version().unwrap_or((6, 3)) < (major, minor)
}

/// Whether ROCr listens for importers in this process, as it does once it has shared by a dma-buf.
pub fn rocr_serves_ipc() -> bool {
    let name = format!("@hsa{}@", std::process::id());
    let sockets = std::fs::read("/proc/net/unix").unwrap();
    String::from_utf8_lossy(&sockets).contains(&name)
}

/// Has a queue keep the scratch of the suite's kernels between dispatches. For all the waves of an
/// MI300X that is more than ROCr keeps by default.
pub const KEEP_SCRATCH: (&str, &str) = ("HSA_SCRATCH_SINGLE_LIMIT", "400000000");

/// The processor that the suite is on.
pub fn chip() -> String {
    std::env::var("HSA_RS_SIM_CHIP").unwrap_or("gfx90a".into())
}

/// The digits of the [`chip`]'s name, which `dims.hip` writes.
pub fn chip_number() -> u32 {
    u32::from_str_radix(chip().trim_start_matches("gfx"), 16).unwrap()
}

/// The runtime, checked to be the one that the suite was meant to run on.
pub fn runtime() -> Runtime {
    init();
    let runtime = Runtime::get().unwrap();
    if let Some(version) = rocr_version() {
        assert_eq!(runtime.backend(), Backend::Rocr);
        let file = std::fs::canonicalize(runtime.library()).unwrap();
        let minor = match version {
            (5, 2) => 5,
            (6, 0) => 12,
            (6, 1) => 13,
            (6, 3) => 14,
            (6, 4) => 15,
            (7, 2) => 18,
            _ => panic!("the suite does not know ROCr {version:?}"),
        };
        let expected = format!("libhsa-runtime64.so.1.{minor}.0");
        assert!(file.ends_with(&expected), "{file:?} is not {expected}");
    } else if std::env::var_os("HSA_RS_BACKEND").is_none() {
        assert_eq!(runtime.backend(), Backend::Sim);
    }
    runtime
}

/// A GPU of [`runtime`].
pub fn gpu(index: usize) -> Agent {
    runtime().gpus().unwrap().remove(index)
}
