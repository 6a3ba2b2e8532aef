//! The `hsa` program as a user runs it, on the embedded simulator.

mod inspect;
mod machine;
mod run;
mod sources;
mod usage;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder to run the program in.
struct Desk {
    folder: TempDir,
    variables: Vec<(&'static str, &'static str)>,
}

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Desk {
    /// `kernels/` in it is `tests/kernels`.
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let kernels = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/kernels");
        std::os::unix::fs::symlink(kernels, folder.path().join("kernels")).unwrap();
        let variables = vec![("HSA_RS_BACKEND", "sim")];
        Self { folder, variables }
    }

    fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.variables.push((name, value));
        self
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).unwrap()
    }

    fn hsa(&self, arguments: &str) -> Outcome {
        let output = Command::new(env!("CARGO_BIN_EXE_hsa"))
            .current_dir(&self.folder)
            .args(arguments.split_whitespace())
            .env_clear()
            .envs(self.variables.clone())
            .output()
            .unwrap();
        Outcome {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Outcome {
    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap()
    }

    #[track_caller]
    fn fails(self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_eq!(self.stdout, "");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {}", self.stderr);
        }
    }
}
