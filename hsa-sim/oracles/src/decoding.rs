//! The decoder against llvm-objdump.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use hsa_sim_isa::{Chip, decode};

use crate::tools::{Line, Tools};

/// The instructions that may be named errors. docs/simulator.md gives the reasons.
const NOT_SIMULATED: [&str; 7] = [
    "image_",
    "ds_gws_sema_",
    "s_rfe_",
    "s_sethalt",
    "s_sendmsghalt",
    "v_screen_partition",
    "buffer_load_format_x",
];

const S_NOP: u32 = 0xbf80_0000;
const V1: u64 = 0x101;
const SHORT_FORMS: &[u64] = &[
    0,
    V1,
    0xff,
    0xf9 | 0x0006_0600 << 32,
    0xf9 | 0x0606_0000 << 32, // SDWA
    0xfa | 0xff00_e400 << 32,
    0xfa | 0xff01_5100 << 32, // DPP
];

/// Each encoding's fixed bits, the place and number of its opcodes, and operands to try them with.
/// LLVM accepts an opcode only with operands that suit it.
#[rustfmt::skip]
const ENCODINGS: &[(u64, u32, u64, &[u64])] = &[
    (0x8000_0000, 23, 96, &[0, 0xff, 0xff00]),
    (0xb000_0000, 23, 29, &[0]),
    (0xbe80_0000, 8, 256, &[0, 0xff]),
    (0xbf00_0000, 16, 128, &[0, 0xff]),
    (0xbf80_0000, 16, 128, &[0]),
    (0xc000_0000, 18, 256, &[0, 1 << 17]),
    (0x0000_0000, 25, 62, SHORT_FORMS),
    (0x7e00_0000, 9, 256, SHORT_FORMS),
    (0x7c00_0000, 17, 256, SHORT_FORMS),
    (0xd000_0000, 16, 896, &[0, 0x100 << 32, 0x2_0100 << 32, 0x402_0100 << 32]),
    (0xd380_0000, 16, 128, &[0x402_0100 << 32, 0x1802_0100 << 32 | 0x4000, 0x1800_0100 << 32 | 0x4000]),
    (0xd800_0000, 17, 256, &[0, 1 << 16, 1 << 25]),
    (0xdc00_0000, 18, 128, &[0, 1 << 14, 2 << 14, 2 << 14 | 1 << 16, 2 << 14 | 1 << 13]),
    (0xe000_0000, 18, 128, &[0, 1 << 14, 1 << 16]),
    (0xe800_0000, 15, 16, &[0]),
    (0xf000_0000, 18, 128, &[0x100]),
];

/// What was compared, and one example of each mnemonic on which the two disagree.
#[derive(Default)]
struct Tally {
    instructions: u64,
    /// With whether it is simulated.
    mnemonics: BTreeMap<String, bool>,
    disagreements: BTreeMap<String, String>,
}

impl Tally {
    fn compare(&mut self, chip: Chip, line: &Line, excused: &[&str]) {
        let Some(mnemonic) = line.mnemonic else {
            return;
        };
        let ours = decode(chip, line.words);
        self.instructions += 1;
        let simulated = ours.as_ref().is_some_and(|ours| ours.simulated);
        if simulated || !self.mnemonics.contains_key(mnemonic) {
            self.mnemonics.insert(mnemonic.into(), simulated);
        }
        let agrees = ours
            .as_ref()
            .is_some_and(|ours| ours.mnemonic == mnemonic && ours.size == 4 * line.words.len());
        if !agrees || !(simulated || excused.iter().any(|start| mnemonic.starts_with(start))) {
            let example = format!(
                "{:08x?} is `{}`, but we have {ours:?}",
                line.words, line.text
            );
            self.disagreements.insert(mnemonic.into(), example);
        }
    }

    fn finish(self, what: &str) -> Result<String> {
        let examples: Vec<_> = self.disagreements.into_values().collect();
        ensure!(examples.is_empty(), "{what}:\n{}", examples.join("\n"));
        ensure!(
            self.instructions > 0,
            "{what}: no instruction for the chip was found"
        );
        Ok(format!(
            "{what}: {} instructions agree with LLVM; {} of their {} mnemonics are simulated",
            self.instructions,
            self.mnemonics
                .values()
                .filter(|&&simulated| simulated)
                .count(),
            self.mnemonics.len()
        ))
    }
}

pub fn opcodes(tools: &Tools, random: usize) -> Result<String> {
    let mut candidates = Vec::new();
    for &(fixed, shift, count, forms) in ENCODINGS {
        for opcode in 0..count {
            candidates.extend(forms.iter().map(|form| fixed | opcode << shift | form));
        }
    }
    // Valid instructions with one operand bit changed reach further than wholly random words.
    let mut rng = fastrand::Rng::with_seed(0);
    let words = |bits: u64| [bits as u32, (bits >> 32) as u32];
    let valid: Vec<_> = candidates
        .iter()
        .copied()
        .filter(|&bits| decode(tools.chip, &words(bits)).is_some())
        .collect();
    let systematic = candidates.len();
    while candidates.len() < systematic + random {
        let bits = valid[rng.usize(..valid.len())] ^ 1 << rng.u32(..64) ^ 1 << rng.u32(..64);
        // We do not look at the operands of the others, and LLVM crashes on some.
        if decode(tools.chip, &words(bits)).is_some_and(|ours| ours.simulated) {
            candidates.push(bits);
        }
    }

    // A label before each keeps the disassembler in step.
    let mut source = String::new();
    for (index, &bits) in candidates.iter().enumerate() {
        let [first, second] = words(bits);
        let is_short = decode(tools.chip, &[first]).is_some();
        writeln!(
            source,
            "at{index}: .long {first}, {}",
            if is_short { S_NOP } else { second }
        )?;
    }
    tools.sh.write_file("opcodes.s", source)?;
    tools
        .device_clang()
        .args(["-c", "opcodes.s", "-o", "opcodes.o"])
        .run()?;

    let mut tally = Tally::default();
    let mut seen = BTreeSet::new();
    tools.disassemble("opcodes.o", |line| {
        // Where an instruction has no source, LLVM lets that field hold what announces a second word.
        let ignores_field = matches!(line.mnemonic, Some("s_getpc_b64" | "v_nop" | "v_clrexcp"))
            && line.words[0] & 0xff >= 0xf9;
        if seen.insert(line.label.to_owned()) && !ignores_field {
            tally.compare(tools.chip, &line, &NOT_SIMULATED);
        }
    })?;
    for ours in valid
        .iter()
        .filter_map(|&bits| decode(tools.chip, &words(bits)))
    {
        if !tally.mnemonics.contains_key(&ours.mnemonic) {
            let remark = format!("LLVM does not know {}", ours.mnemonic);
            tally.disagreements.insert(ours.mnemonic, remark);
        }
    }
    tally.finish("opcodes")
}

pub fn library(tools: &Tools, path: &Path) -> Result<String> {
    // SAFETY: nothing changes an installed library.
    let file = unsafe { memmap2::Mmap::map(&File::open(path)?)? };
    let mut tally = Tally::default();
    for image in hsa_object::images(&file) {
        let image = image?;
        if image
            .target()
            .is_some_and(|target| target.to_string().starts_with(tools.chip.name()))
        {
            tools.sh.write_file("image.hsaco", image.bytes())?;
            tools.disassemble("image.hsaco", |line| {
                if line.mnemonic.is_none() {
                    tally
                        .disagreements
                        .insert(line.text.into(), format!("LLVM rejects `{}`", line.text));
                }
                tally.compare(tools.chip, &line, &[]);
            })?;
        }
    }
    tally.finish(&path.file_name().unwrap_or_default().to_string_lossy())
}
