//! Damaged code objects that pass validation never crash the loader.

use std::ops::Range;

use fastrand::Rng;
use hsa::Executable;
use hsa_object::CodeObject;
use hsa_tests::{code_object, gpu, isolated};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

const SEEDS: [&str; 6] = [
    "globals.hsaco",
    "fnptr.hsaco",
    "saxpy.hsaco",
    "tr_softmax.hsaco",
    "formats/names.hsaco",
    "formats/bare.hsaco",
];
/// Larger images would only test how fast memory is cleared.
const LARGEST_LOAD: usize = 16 << 20;

#[test]
fn mutants_that_pass_validation_load_or_are_refused() {
    isolated(&[("MALLOC_PERTURB_", "165")], || load_mutants(1, 150));
}

#[test]
#[ignore = "takes minutes: run `cargo xtask deep loader`"]
fn many_mutants() {
    load_mutants(2, 5000);
}

fn load_mutants(seed: u64, count: usize) {
    let gpu = gpu(0);
    let originals = SEEDS.map(|name| code_object(&gpu, name));
    let mut rng = Rng::with_seed(seed);
    let (mut invalid, mut refused, mut loaded) = (0, 0, 0);
    while refused + loaded < count {
        let original = originals[rng.usize(..originals.len())].bytes();
        let mutant = mutate(original, &mut rng);
        let code = match CodeObject::parse(&mutant) {
            Ok(code) if mutant == original || code.loaded_size() > LARGEST_LOAD => continue,
            Ok(code) => code,
            Err(_) => {
                invalid += 1;
                continue;
            }
        };
        match Executable::load(&gpu, &code) {
            Ok(executable) => {
                assert_symbols_lie_inside(&executable, &code);
                executable.close().unwrap();
                loaded += 1;
            }
            Err(_) => refused += 1,
        }
    }
    eprintln!(
        "{invalid} mutants failed validation, {refused} were refused by the loader, {loaded} loaded"
    );
    assert!(invalid > count / 10 && loaded > count / 2);
}

fn assert_symbols_lie_inside(executable: &Executable, code: &CodeObject) {
    let image = executable.load_range().unwrap();
    let inside =
        |address: u64, len: usize| image.start <= address && address + len as u64 <= image.end;
    // A mutated name need not be text, and then cannot be asked for.
    let is_text = |name: &str| !name.contains(char::REPLACEMENT_CHARACTER);
    for kernel in code
        .kernels()
        .iter()
        .filter(|kernel| is_text(kernel.symbol()))
    {
        let symbol = executable.kernel(kernel.symbol()).unwrap();
        assert!(inside(symbol.object(), 64));
        assert!(symbol.lds_size() <= kernel.group_segment_size());
        assert!(symbol.scratch_size() <= kernel.private_segment_size());
    }
    for variable in code
        .variables()
        .iter()
        .filter(|variable| is_text(variable.name()))
    {
        let symbol = executable.variable(variable.name()).unwrap();
        assert!(symbol.len() == variable.size() && inside(symbol.address(), symbol.len()));
    }
}

/// Changes a few fields of the tables that a loader reads.
fn mutate(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let tables = tables(original);
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..=4) {
        let table = &tables[rng.usize(..tables.len())];
        let width = 1 << rng.usize(..4);
        let mut field = || {
            let start = table.start + rng.usize(..table.len() / width) * width;
            start..start + width
        };
        let read = |field: Range<usize>| {
            original[field]
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        let (target, other) = (field(), field());
        let old = read(target.clone());
        let new = match rng.usize(..8) {
            0 => 0,
            1 => rng.u64(..20),
            2 => old.wrapping_add_signed(rng.i64(-64..=64)),
            3 => old ^ 1 << rng.usize(..8 * width),
            4 => read(other),
            5 => original.len() as u64 - rng.u64(..64),
            6 => u64::MAX - rng.u64(..16),
            _ => rng.u64(..),
        };
        bytes[target].copy_from_slice(&new.to_le_bytes()[..width]);
    }
    bytes
}

fn tables(file: &[u8]) -> Vec<Range<usize>> {
    let header = elf::FileHeader64::<LE>::parse(file).unwrap();
    let sections = header.section_headers(LE, file).unwrap();
    let span = |offset: u64, len: usize| offset as usize..offset as usize + len;
    let segment_table = span(
        header.e_phoff(LE),
        size_of_val(header.program_headers(LE, file).unwrap()),
    );
    let section_table = span(header.e_shoff(LE), size_of_val(sections));

    let mut tables = vec![0..size_of_val(header), segment_table.clone(), segment_table];
    tables.extend(std::iter::repeat_n(section_table, 6));
    for section in sections {
        let (offset, size) = (section.sh_offset(LE), section.sh_size(LE) as usize);
        match section.sh_type(LE) {
            elf::SHT_SYMTAB | elf::SHT_DYNSYM | elf::SHT_RELA | elf::SHT_STRTAB if size >= 8 => {
                tables.push(span(offset, size))
            }
            elf::SHT_NOTE => tables.push(span(offset, 24)),
            // Where the descriptors are.
            elf::SHT_PROGBITS if section.sh_flags(LE) == u64::from(elf::SHF_ALLOC) => {
                tables.push(span(offset, size))
            }
            _ => {}
        }
    }
    tables
}
