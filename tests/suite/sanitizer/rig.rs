//! Runs the kernels of `bugs.hip`, and reads what was found.

use hsa_runtime::{Arg, Device, Error, ErrorKind, Grid, Groups, In, InOut, Module, Result, Stream};
use hsa_tests::driver::Driver;
use hsa_tests::{isolated, kernel_file};

const SOURCE: &str = include_str!("../../kernels/sanitizer/bugs.hip");

/// Picks the embedded runtime even under `cargo xtask with-rocr`.
pub const EMBEDDED: [(&str, &str); 2] = [("HSA_RS_BACKEND", "sim"), ("HSA_RS_TEST_ROCR", "")];

/// Work-items in a group.
pub const ITEMS: usize = 256;

pub struct Rig {
    pub module: Module,
    pub stream: Stream,
}

/// Runs a test in a process of its own, with every check on unless `env` says otherwise.
#[track_caller]
pub fn with(env: &[(&str, &str)], body: impl FnOnce(&Rig)) {
    let strict = [("HSA_RS_SIM_STRICT", "1"), ("HSA_RS_SIM_ALLOW", "")];
    isolated(&[&strict, env].concat(), || {
        body(&Rig::new("sanitizer/bugs.hsaco"));
    });
}

/// `bugs.hip:N`, for the line that is marked `@name`.
pub fn line(name: &str) -> String {
    let mark = format!("// @{name}");
    let index = SOURCE.lines().position(|line| line.ends_with(&mark));
    format!("bugs.hip:{}", index.unwrap() + 1)
}

impl Rig {
    pub fn new(file: &str) -> Self {
        let gpu = Device::open(0).unwrap();
        Self {
            module: gpu.load(&kernel_file(file)).unwrap(),
            stream: gpu.stream().unwrap(),
        }
    }

    /// Runs a kernel on buffers that are large enough, and written.
    pub fn run(&self, name: &str, groups: usize, n: i32) -> Result<()> {
        let x = self.stream.upload(&[1.0; 4 * ITEMS])?;
        let mut out = self.stream.upload(&[1.0; 4 * ITEMS + 1])?;
        self.run_on(name, groups, &x, &mut out, n)
    }

    pub fn run_on(
        &self,
        name: &str,
        groups: usize,
        x: impl Arg<In<f32>>,
        out: impl Arg<InOut<f32>>,
        n: i32,
    ) -> Result<()> {
        let kernel = self.module.kernel::<(In<f32>, InOut<f32>, i32)>(name)?;
        let grid = Grid::new(Groups::new(groups), ITEMS);
        // SAFETY: the GPU is simulated, and stops at the kernel's mistake.
        unsafe { self.stream.launch(&kernel, grid, (x, out, n)) }?;
        self.stream.synchronize()
    }
}

/// Asserts that a check stopped the kernel, and that its one line has all of `words`.
#[track_caller]
pub fn assert_found(result: Result<()>, check: &str, words: &[&str]) -> Error {
    let error = result.expect_err("the mistake was not found");
    assert_eq!(error.kind(), ErrorKind::MemoryFault, "{error}");
    // ROCr passes nothing up but the fault.
    let logged = Driver::get().and_then(|driver| driver.violations().into_iter().next());
    let text = logged.unwrap_or_else(|| error.to_string());
    let summary = text.lines().next().unwrap();
    assert!(summary.contains(&format!("check '{check}'")), "{text}");
    for word in words {
        assert!(summary.contains(word), "{word:?} is not in: {text}");
    }
    error
}
