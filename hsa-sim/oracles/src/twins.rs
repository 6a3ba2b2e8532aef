//! One C source, compiled for a GPU and for the host, must give the same bits on both.
//! `programs/twin.h` describes what a source looks like.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hsa_sim_isa::{Chip, LANES};

use crate::tools::Tools;
use crate::{device, generator, inputs};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");
/// For each lane, as in `twin.h`.
const INPUTS: usize = 16;
const OUTPUTS: usize = 2048;

/// Settings that make the compiler choose different instructions. Two are left out because LLVM 19
/// gives wrong code: at `-O0` it can reload a spilled register before it restores EXEC, and with
/// `-global-isel` keep in a scalar register what differs between the arms of a divergent branch.
const DEVICE_FLAGS: [&[&str]; 6] = [
    &["-O2", "-mllvm", "-amdgpu-atomic-optimizer-strategy=DPP"],
    &["-O3", "-munsafe-fp-atomics"],
    &[
        "-O1",
        "-Xclang",
        "-target-feature",
        "-Xclang",
        "+enable-flat-scratch",
    ],
    &[
        "-O2",
        "-mllvm",
        "-amdgpu-function-calls=false",
        "-mllvm",
        "-disable-promote-alloca-to-vector",
    ],
    &["-Os", "-Xclang", "-target-feature", "-Xclang", "+xnack"],
    &["-O2", "-mllvm", "-amdgpu-sdwa-peephole=false"],
];

#[derive(Default)]
struct Tally {
    values: usize,
    mnemonics: BTreeSet<String>,
}

pub fn written(tools: &Tools, rounds: u64) -> Result<String> {
    let mut tally = Tally::default();
    let mut sources = tools.sh.read_dir(PROGRAMS)?;
    sources.retain(|path| path.extension() == Some("c".as_ref()));
    // A program that is named after a chip is for that one alone.
    sources.retain(|path| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Chip::named(&name).is_none_or(|chip| chip == tools.chip)
    });
    let failures: Vec<_> = sources
        .iter()
        .filter_map(|source| {
            tally
                .compare(tools, source, DEVICE_FLAGS[0], 0..rounds)
                .err()
        })
        .map(|error| format!("{error:#}"))
        .collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    tally.summary(tools, "written", sources.len())
}

pub fn random(tools: &Tools, seeds: Range<u64>) -> Result<String> {
    let mut tally = Tally::default();
    for seed in seeds.clone() {
        let source = tools.sh.current_dir().join("random.c");
        tools.sh.write_file(&source, generator::program(seed))?;
        let flags = DEVICE_FLAGS[seed as usize % DEVICE_FLAGS.len()];
        tally
            .compare(tools, &source, flags, 4 * seed..4 * seed + 4)
            .with_context(|| format!("seed {seed}, {flags:?}"))?;
    }
    tally.summary(tools, "random", seeds.count())
}

impl Tally {
    fn compare(
        &mut self,
        tools: &Tools,
        source: &Path,
        flags: &[&str],
        rounds: Range<u64>,
    ) -> Result<()> {
        let chip = format!("-D{}", tools.chip.name().to_uppercase());
        let common = [
            &chip,
            "-I",
            PROGRAMS,
            "-w",
            "-ferror-limit=2",
            "-fwrapv",
            "-fno-strict-aliasing",
            "-ffp-contract=off",
            "-fno-math-errno",
        ];
        let for_device = tools.device_clang().args(common).args(flags).arg(source);
        for_device
            .args(["-nogpulib", "-fconvergent-functions", "-o", "twin.hsaco"])
            .run()?;
        let for_host = tools.command("clang").args(common).arg(source);
        for_host
            .args([
                "-Xclang",
                "-ffloat16-excess-precision=none",
                "-lm",
                "-o",
                "twin",
            ])
            .run()?;
        let object = tools.sh.read_binary_file("twin.hsaco")?;
        tools.disassemble("twin.hsaco", |line| {
            self.mnemonics.extend(line.mnemonic.map(str::to_owned))
        })?;

        for round in rounds {
            let mut rng = fastrand::Rng::with_seed(round);
            let input: Vec<u64> = (0..INPUTS * LANES)
                .map(|_| inputs::word(&mut rng))
                .collect();
            let host = tools.sh.cmd(tools.sh.current_dir().join("twin"));
            let records = host
                .stdin(bytemuck::cast_slice::<_, u8>(&input))
                .output()?
                .stdout;
            let actual = device::run(tools.chip, &object, "twin", &input, OUTPUTS * LANES)
                .with_context(|| source.display().to_string())?;
            ensure!(!records.is_empty(), "{} puts out nothing", source.display());
            let mut lines_seen = BTreeSet::new();
            let mut differences = Vec::new();
            for record in records.chunks_exact(24) {
                let [index, line, expected]: [u64; 3] = bytemuck::pod_read_unaligned(record);
                let (actual, lane) = (actual[index as usize], index as usize % LANES);
                if actual != expected && lines_seen.insert(line) {
                    let first = [0, 1, 2].map(|at| input[at * LANES + lane]);
                    differences.push(format!(
                        "{}:{line}: output {} of lane {lane} is {actual:#x}, but {expected:#x} on the host; inputs {first:x?}",
                        source.display(),
                        index as usize / LANES,
                    ));
                }
                self.values += 1;
            }
            if !differences.is_empty() {
                bail!(
                    "in round {round}:\n{}",
                    differences[..differences.len().min(12)].join("\n")
                );
            }
        }
        Ok(())
    }

    fn summary(self, tools: &Tools, kind: &str, programs: usize) -> Result<String> {
        let count = self.mnemonics.len();
        tools.sh.write_file(
            format!("{kind}.mnemonics"),
            Vec::from_iter(self.mnemonics).join("\n"),
        )?;
        Ok(format!(
            "{programs} {kind} programs with {count} mnemonics: {} values agree with the host",
            self.values
        ))
    }
}
