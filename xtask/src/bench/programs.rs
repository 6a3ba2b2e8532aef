//! Builds the programs, and gives them all the same ROCr.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use xshell::{Shell, cmd};

use super::Peer;
use crate::packages::{self, Rocr};
use crate::with_omptarget::{self, llvm_folder, our_folder};
use crate::with_rocr::{Environment, prepend};

const C_FLAGS: [&str; 4] = ["-O2", "-Wall", "-Werror", "-pthread"];
const DOORBELL_COUNTER: &str = "libdoorbells.so";

type Variables = Vec<(&'static str, OsString)>;

pub struct Programs {
    /// Where they and their profiles go.
    pub folder: PathBuf,
    rocm: Rocm,
    variables: Variables,
    built: BTreeMap<Peer, Program>,
}

/// An installation of ROCr and HIP.
struct Rocm {
    include: PathBuf,
    rocr: PathBuf,
    hip: PathBuf,
}

impl Rocm {
    fn at(prefix: &Path) -> Self {
        Self {
            include: prefix.join("include"),
            rocr: prefix.join("lib/libhsa-runtime64.so"),
            hip: prefix.join("lib/libamdhip64.so"),
        }
    }
}

struct Program {
    path: PathBuf,
    /// A folder of libraries that only this one gets.
    libraries: Option<PathBuf>,
}

impl Programs {
    pub fn build(peers: impl Iterator<Item = Peer>, simulated: Option<Rocr>) -> Result<Self> {
        let (rocm, variables) = simulated.map_or_else(hardware, simulator)?;
        let mut programs = Self {
            folder: crate::shell()?.create_dir("target/bench")?,
            rocm,
            variables,
            built: BTreeMap::new(),
        };
        for peer in BTreeSet::from_iter(peers) {
            eprintln!("building {peer:?}");
            let (path, libraries) = match peer {
                Peer::Ours => (build_ours()?, None),
                Peer::Raw => (programs.build_c("raw", &programs.rocm.rocr)?, None),
                Peer::Hip => (programs.build_c("hip", &programs.rocm.hip)?, None),
                Peer::OursHip => (
                    programs.build_c("hip", &programs.rocm.hip)?,
                    Some(crate::with_hip::our_folder(true)?),
                ),
                Peer::Llvm => (programs.build_openmp()?, Some(llvm_folder()?)),
                Peer::OursOpenmp => (programs.build_openmp()?, Some(our_folder(true)?)),
            };
            programs.built.insert(peer, Program { path, libraries });
        }
        Ok(programs)
    }

    /// The command that starts a peer, after the words of `wrapper`.
    pub fn command(&self, peer: Peer, wrapper: &[&str]) -> Command {
        let Program { path, libraries } = &self.built[&peer];
        let mut words: Vec<OsString> = wrapper.iter().map(OsString::from).collect();
        words.push(path.into());
        words.push(crate::root().join("tests/kernels/triad.hsaco").into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(self.variables.clone());
        for folder in libraries.iter().chain([&self.folder]) {
            put_first(&mut command, "LD_LIBRARY_PATH", folder.as_ref());
        }
        command
    }

    /// The command that starts a peer with the counter `doorbell_stores`, which costs time.
    pub fn counting_command(&self, peer: Peer) -> Command {
        let mut command = self.command(peer, &[]);
        put_first(&mut command, "LD_PRELOAD", DOORBELL_COUNTER.as_ref());
        command.env("HSA_TOOLS_LIB", DOORBELL_COUNTER);
        command
    }

    pub fn build_doorbell_counter(&self) -> Result<()> {
        let (sh, library) = (sources()?, self.folder.join(DOORBELL_COUNTER));
        let (include, hsa) = (&self.rocm.include, self.rocm.include.join("hsa"));
        cmd!(
            sh,
            "c++ {C_FLAGS...} -shared -fPIC -DAMD_INTERNAL_BUILD -isystem {include} -isystem {hsa} doorbells.cpp -o {library}"
        )
        .quiet()
        .run()?;
        Ok(())
    }

    fn build_c(&self, name: &str, library: &Path) -> Result<PathBuf> {
        let (sh, program, include) = (sources()?, self.folder.join(name), &self.rocm.include);
        cmd!(
            sh,
            "cc {C_FLAGS...} -isystem {include} {name}.c harness.c {library} -ldl -Wl,--allow-shlib-undefined -o {program}"
        )
        .quiet()
        .run()?;
        Ok(program)
    }

    fn build_openmp(&self) -> Result<PathBuf> {
        let (sh, program) = (sources()?, self.folder.join("openmp"));
        if self.built.values().all(|built| built.path != program) {
            // Apart, or clang would compile it for the GPU too.
            let harness = self.folder.join("harness.o");
            (cmd!(sh, "cc {C_FLAGS...} -c harness.c -o {harness}").quiet()).run()?;
            with_omptarget::compile(&[sh.current_dir().join("openmp.c"), harness], &program)?;
        }
        Ok(program)
    }
}

/// Adds to a list of paths that the command has already.
fn put_first(command: &mut Command, variable: &str, path: &OsStr) {
    let old = command.get_envs().find(|(name, _)| *name == variable);
    let old = old.and_then(|(_, paths)| paths).unwrap_or_default();
    let new = [path, old].join(":".as_ref());
    command.env(variable, new);
}

fn simulator(rocr: Rocr) -> Result<(Rocm, Variables)> {
    let mut variables = Environment::new(rocr, true)?.with_hip()?.variables()?;
    variables.push(("HSA_RS_SIM_EXECUTE", "0".into()));
    if rocr == Rocr::V6_3_3 {
        return Ok((Rocm::at(&packages::hip()?), variables));
    }
    let libraries = packages::hip_7()?.join(packages::DEBIAN_LIB);
    let rocm = Rocm {
        include: packages::rocr_headers()?,
        rocr: libraries.join("libhsa-runtime64.so.1"),
        hip: libraries.join("libamdhip64.so.7"),
    };
    Ok((rocm, variables))
}

fn hardware() -> Result<(Rocm, Variables)> {
    let chosen = env::var_os("ROCM_PATH").filter(|path| !path.is_empty());
    let rocm = std::path::absolute(chosen.unwrap_or("/opt/rocm".into()))?;
    ensure!(
        rocm.join("include/hsa/hsa.h").exists(),
        "{} has no headers of ROCr: set ROCM_PATH to an installation of ROCm",
        rocm.display()
    );
    let libraries = prepend("LD_LIBRARY_PATH", [rocm.join("lib")])?;
    Ok((
        Rocm::at(&rocm),
        vec![libraries, ("HSA_RS_BACKEND", "rocr".into())],
    ))
}

fn sources() -> Result<Shell> {
    let sh = crate::shell()?;
    sh.change_dir("bench/peers");
    Ok(sh)
}

fn build_ours() -> Result<PathBuf> {
    let sh = crate::shell()?;
    let messages = cmd!(
        sh,
        "cargo build --quiet --release --package hsa-bench --message-format=json-render-diagnostics"
    )
    .read()?;
    Message::parse_stream(messages.as_bytes())
        .find_map(|message| match message {
            Ok(Message::CompilerArtifact(built)) => built.executable.map(PathBuf::from),
            _ => None,
        })
        .context("hsa-bench has no program")
}
