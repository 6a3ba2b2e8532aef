//! `cargo xtask test-omptarget`: OpenMP programs on our libomptarget, and on LLVM's over the same
//! ROCr. Each program checks its own results and prints them.

mod events;
mod rust;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::packages::{self, Rocr};
use crate::with_omptarget::{Clang, compile, llvm_folder, our_folder};
use crate::with_rocr::{Environment, prepend};

/// Each program, and its flags for clang.
const COMPARED: [(&str, &[&str]); 13] = [
    ("veccopy.c", &[]),
    ("reductions.c", &[]),
    ("maps.c", &[]),
    ("globals.c", &[]),
    ("routines.c", &[]),
    ("devices.c", &[]),
    ("solver.c", &["-lm"]),
    ("classes.cpp", &["--driver-mode=g++"]),
    ("plugin.c", &[]),
    ("extensions.c", &[]),
    ("tasks.c", &[]),
    ("pointers.cpp", &["--driver-mode=g++"]),
    ("lifetime.cpp", &["--driver-mode=g++"]),
];

/// The programs that LLVM 19's library cannot run or gets wrong, and what each must print.
const OURS_ALONE: [(&str, &str); 8] = [
    ("addresses.c", "found = 2047"),
    ("mappers.c", "a[1] = 7"),
    ("strided.c", "= 1123"),
    ("tracing.c", "buffers_out = 0"),
    ("deferred.c", "wrong = 0"),
    ("interop.c", "omp_interop_none = 1"),
    ("libc.c", "served\n"),
    ("no_image.c", "back = 6"),
];

/// The arguments of `refused.c`, and what each message must say.
const REFUSED: [(&str, &str); 9] = [
    ("old", "clang 18 and older"),
    (
        "unsupported",
        "__tgt_activate_record_replay: it is not supported",
    ),
    ("absent", "present modifier"),
    ("overlap", "overlap and extend"),
    ("huge", "cannot allocate 4398046511104 bytes"),
    ("device", "device 99"),
    ("deferred", "device 99"),
    ("fault", "0x1234000"),
    ("fault-in-threads", "0x1234000"),
];

type Variables = Vec<(&'static str, OsString)>;

struct Rig {
    sh: Shell,
    out: PathBuf,
    /// `tool.c` as a library, for `OMP_TOOL_LIBRARIES`.
    tool: PathBuf,
    llvm: Variables,
    ours: Variables,
    /// Ours again, with no ROCr.
    embedded: Variables,
    folder: PathBuf,
}

pub fn run() -> Result<()> {
    let rig = Rig::new()?;
    rig.compare_results()?;
    rig.compare_events()?;
    rig.check_ours_alone()?;
    rig.check_unified_memory()?;
    rig.check_other_chip()?;
    rig.check_diagnostics()?;
    rig.check_refusals()?;
    rig.check_release(22)
}

/// The compilers that CI leaves out.
pub fn other_releases() -> Result<()> {
    let rig = Rig::new()?;
    rig.check_rust()?;
    rig.check_release(20)?;
    rig.check_release(21)?;
    let (clang, program) = (Clang::later(23)?, &rig.out.join("no_image-23"));
    clang.compile(&[], &[source("no_image.c")], program)?;
    refusal(
        rig.command(program, &rig.embedded_for(&clang)?),
        "built by clang 23",
    )
    .map(drop)
}

fn source(name: &str) -> PathBuf {
    crate::root().join("examples/omptarget/programs").join(name)
}

fn build_plugin(clang: &Clang, out: &Path) -> Result<()> {
    let flags = ["-DLIBRARY", "-shared", "-fPIC"];
    clang.compile(&flags, &[source("plugin.c")], &out.join("plugin.so"))
}

impl Rig {
    fn new() -> Result<Self> {
        let (sh, folder) = (crate::shell()?, our_folder(false)?);
        let out = sh.create_dir("target/omptarget")?;
        let (clang, text) = (packages::llvm_tool("clang")?, source("tool.c"));
        let tool = out.join("tool.so");
        let build = cmd!(
            sh,
            "{clang} -O2 -Wall -Werror -shared -fPIC {text} -o {tool}"
        );
        build.quiet().run()?;
        let on_rocr = |folder| {
            let environment = Environment::new(Rocr::V6_3_3, false)?;
            environment.with_libraries(folder).variables()
        };
        Ok(Self {
            llvm: on_rocr(llvm_folder()?)?,
            ours: on_rocr(folder.clone())?,
            embedded: vec![
                ("LD_LIBRARY_PATH", folder.clone().into()),
                ("HSA_RS_BACKEND", "sim".into()),
            ],
            folder,
            sh,
            out,
            tool,
        })
    }

    fn command(&self, program: &Path, variables: &Variables) -> Cmd<'_> {
        let command = cmd!(self.sh, "timeout 120 {program}").envs(variables.clone());
        command.env("HSA_RS_SIM_GPUS", "8").quiet()
    }

    fn compare_results(&self) -> Result<()> {
        let clang = Clang::system()?;
        build_plugin(&clang, &self.out)?;
        for (name, flags) in COMPARED {
            let program = &self.out.join(name).with_extension("");
            clang.compile(flags, &[source(name)], program)?;
            let expected = self.command(program, &self.llvm).read()?;
            for (variables, on) in [
                (&self.ours, "ROCr"),
                (&self.embedded, "the embedded runtime"),
            ] {
                let found = self.command(program, variables).read()?;
                ensure!(
                    found == expected,
                    "{name} on {on} printed\n{found}\nand on LLVM's\n{expected}"
                );
            }
            let traced = self.command(program, &self.ours).env("TOOL_EMI", "1");
            let traced = traced.env("OMP_TOOL_LIBRARIES", &self.tool).read()?;
            events::check_pairs(&traced).with_context(|| format!("{name}:\n{traced}"))?;
            eprintln!("{name}: the same as on LLVM's");
        }
        Ok(())
    }

    /// The tool is found in the program in one form, and by `OMP_TOOL_LIBRARIES` in the other.
    fn compare_events(&self) -> Result<()> {
        let linked = &self.out.join("veccopy-with-tool");
        compile(&[source("veccopy.c"), source("tool.c")], linked)?;
        let plain = |variables| self.command(linked, variables).read();
        let emi = |variables| {
            let command = self.command(&self.out.join("veccopy"), variables);
            let command = command.env("OMP_TOOL_LIBRARIES", &self.tool);
            command.env("TOOL_EMI", "1").read()
        };
        for (ours, llvm) in [
            (plain(&self.ours)?, plain(&self.llvm)?),
            (emi(&self.ours)?, emi(&self.llvm)?),
        ] {
            events::check_veccopy(&ours, &llvm)
                .with_context(|| format!("ours printed\n{ours}\nand LLVM's\n{llvm}"))?;
        }
        eprintln!("tool.c: the same events as on LLVM's, and a trace");
        Ok(())
    }

    fn check_ours_alone(&self) -> Result<()> {
        for (name, expected) in OURS_ALONE {
            let program = &self.out.join(name).with_extension("");
            compile(&[source(name)], program)?;
            for variables in [&self.ours, &self.embedded] {
                let found = self.command(program, variables).read()?;
                ensure!(found.contains(expected), "{name} printed\n{found}");
            }
            eprintln!("{name}: passes");
        }
        Ok(())
    }

    fn check_unified_memory(&self) -> Result<()> {
        let program = &self.out.join("unified");
        compile(&[source("unified.c")], program)?;
        let run = |on| self.command(program, on).env("HSA_XNACK", "1").read();
        let expected = run(&self.llvm)?;
        for variables in [&self.ours, &self.embedded] {
            let found = run(variables)?;
            ensure!(found == expected, "unified.c printed\n{found}");
            refusal(self.command(program, variables), "set HSA_XNACK=1")?;
        }
        eprintln!("unified.c: the same as on LLVM's");
        Ok(())
    }

    fn check_other_chip(&self) -> Result<()> {
        let program = &self.out.join("other_chip");
        compile(&[source("other_chip.c")], program)?;
        let on = |variables| (self.command(program, variables)).env("HSA_RS_SIM_CHIP", "gfx942");
        let expected = on(&self.llvm).read()?;
        for variables in [&self.ours, &self.embedded] {
            let found = on(variables).read()?;
            ensure!(found == expected, "other_chip.c printed\n{found}");
            refusal(
                on(variables).env("OMP_TARGET_OFFLOAD", "mandatory"),
                "gfx942",
            )?;
        }
        eprintln!("other_chip.c: the same as on LLVM's");
        Ok(())
    }

    fn check_diagnostics(&self) -> Result<()> {
        let program = &self.out.join("diagnostics");
        compile(&[source("diagnostics.c")], program)?;
        let said = self.command(program, &self.embedded).read_stderr()?;
        for expected in ["HSA_RS_TRACE", "GPU 1 (gfx90a", "100 bytes at 0x"] {
            ensure!(said.contains(expected), "{expected:?} is not in: {said}");
        }
        eprintln!("diagnostics.c: passes");
        Ok(())
    }

    fn embedded_for(&self, clang: &Clang) -> Result<Variables> {
        let folders = [&self.folder].into_iter().chain(&clang.libraries).cloned();
        let libraries = prepend("LD_LIBRARY_PATH", folders)?;
        Ok(vec![libraries, ("HSA_RS_BACKEND", "sim".into())])
    }

    /// The programs pass their own checks when a later clang builds them.
    fn check_release(&self, release: u32) -> Result<()> {
        let clang = Clang::later(release)?;
        let out = self.sh.create_dir(self.out.join(release.to_string()))?;
        let variables = self.embedded_for(&clang)?;
        build_plugin(&clang, &out)?;
        let (flags, missing) = (["-c", "-Qunused-arguments"], out.join("parallel_60.o"));
        clang.compile(&flags, &[source("parallel_60.c")], &missing)?;
        let ours_alone = OURS_ALONE.map(|(name, _)| (name, &[][..]));
        for (name, flags) in COMPARED.into_iter().chain(ours_alone) {
            let program = &out.join(name).with_extension("");
            clang.compile(flags, &[source(name), missing.clone()], program)?;
            self.command(program, &variables).read()?;
        }
        eprintln!("clang {release}: every program passes");
        Ok(())
    }

    fn check_refusals(&self) -> Result<()> {
        let program = &self.out.join("refused");
        compile(&[source("refused.c")], program)?;
        for (case, message) in REFUSED {
            let command = self.command(program, &self.ours).arg(case);
            let command = command.env("OMP_TOOL_LIBRARIES", &self.tool);
            let printed = refusal(command.env("TOOL_EMI", "1"), message).context(case)?;
            events::check_pairs(&printed).with_context(|| format!("{case}:\n{printed}"))?;
        }
        eprintln!("refused.c: each by name");
        Ok(())
    }
}

/// Runs a program that must fail with `message`, and returns what it printed.
fn refusal(command: Cmd<'_>, message: &str) -> Result<String> {
    let output = command.ignore_status().output()?;
    let (status, said) = (output.status, String::from_utf8(output.stderr)?);
    ensure!(
        status.code() == Some(1) && said.contains(message),
        "expected status 1 and {message:?}, not {status} and: {said}"
    );
    Ok(String::from_utf8(output.stdout)?)
}
