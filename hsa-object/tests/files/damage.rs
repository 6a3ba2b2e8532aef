//! Each kind of damage that would take ROCr's loader out of bounds, or mislead a launch.

use hsa_object::{ArgKind, CodeObject, ErrorKind, limits};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use crate::{assert_refused, file, patched};

/// Where the records of a file lie.
struct Places<'a>(ElfFile64<'a, LE>);

impl Places<'_> {
    fn header_of(&self, section: &str) -> usize {
        self.0.elf_header().e_shoff(LE) as usize
            + 64 * self.0.section_by_name(section).unwrap().index().0
    }

    fn content_of(&self, section: &str) -> usize {
        self.0
            .section_by_name(section)
            .unwrap()
            .file_range()
            .unwrap()
            .0 as usize
    }

    fn symbol(&self, name: &str) -> usize {
        self.content_of(".symtab") + 24 * self.0.symbol_by_name(name).unwrap().index().0
    }

    fn value_after(&self, key: &str) -> usize {
        self.0
            .data()
            .windows(key.len())
            .position(|window| window == key.as_bytes())
            .unwrap()
            + key.len()
    }
}

#[test]
fn damaged_fields_are_refused() {
    let globals = file("globals.hsaco");
    let at = Places(ElfFile64::parse(&*globals).unwrap());
    let code_segment = 64 + 2 * 56;
    let cases = [
        (20, 4, 0, "byte order or version"),
        (32, 8, 1 << 20, "segment table"),
        (40, 8, u64::MAX, "section table"),
        (58, 2, 40, "misdescribes"),
        (62, 2, 99, "section 99"),
        (code_segment + 8, 8, 1 << 20, "a segment"),
        (code_segment + 16, 8, 0, "out of order"),
        (code_segment + 40, 8, 4, "larger in the file"),
        (
            at.header_of(".comment"),
            4,
            1 << 20,
            "outside its string table",
        ),
        (at.header_of(".comment") + 4, 4, 0, "no type"),
        (at.header_of(".bss") + 24, 8, 1 << 20, "last section"),
        (at.header_of(".note") + 4, 4, 1, "wrong type for its name"),
        (at.header_of(".rodata") + 4, 4, 8, "not in the file"),
        (at.header_of(".data") + 48, 8, 1 << 32, "alignment"),
        (at.header_of(".strtab") + 32, 8, 5, "string table"),
        (at.header_of(".symtab") + 40, 4, 1, "string table"),
        (at.header_of(".symtab") + 8, 8, 0x800, "compressed"),
        (at.header_of(".rela.dyn") + 32, 8, 23, "middle of an entry"),
        (at.header_of(".rela.dyn") + 40, 4, 1, "symbol table"),
        (at.header_of(".rela.dyn") + 44, 4, 99, "section 99"),
        (at.content_of(".note") + 4, 4, u64::MAX, "a note"),
        (at.content_of(".rela.dyn"), 8, 1 << 20, "writes outside"),
        (at.content_of(".rela.dyn") + 12, 4, 99, "does not exist"),
        (at.symbol("taps"), 4, 0, "without a name"),
        (at.symbol("taps") + 4, 1, 0x1a, "code object v2"),
        (at.symbol("taps") + 6, 2, 0xfff1, "section 65521"),
        (at.symbol("taps") + 8, 8, 1 << 20, "symbol taps"),
        (at.symbol("taps") + 16, 8, 1 << 20, "symbol taps"),
        (
            at.value_after(".offset"),
            1,
            0xc1,
            "metadata cannot be read",
        ),
    ];
    for (offset, size, value, phrase) in cases {
        assert_refused(
            CodeObject::parse(&patched(globals.clone(), offset, size, value)),
            ErrorKind::Malformed,
            &[phrase],
        );
    }
    let undefined = patched(globals.clone(), at.symbol("taps") + 6, 2, 0);
    assert_refused(
        CodeObject::parse(&undefined),
        ErrorKind::Unsupported,
        &["undefined symbol taps"],
    );
    let huge = patched(globals.clone(), 64 + 4 * 56 + 40, 8, limits::LOADED_BYTES);
    assert_refused(
        CodeObject::parse(&huge),
        ErrorKind::LimitExceeded,
        &["loaded size"],
    );
}

#[test]
fn inexact_metadata_takes_the_safe_value() {
    let globals = file("globals.hsaco");
    let at = Places(ElfFile64::parse(&*globals).unwrap());
    let descriptor = at.content_of(".rodata");
    let with = |offset, size, value| {
        let code = CodeObject::parse(&patched(globals.clone(), offset, size, value)).unwrap();
        code.find_kernel("globals").unwrap().clone()
    };
    assert_eq!(with(descriptor, 4, 64).group_segment_size(), 64);
    assert_eq!(with(descriptor + 4, 4, 64).private_segment_size(), 64);
    assert_eq!(with(descriptor + 8, 4, 64).kernarg_size(), 64);
    assert_eq!(with(descriptor + 57, 1, 4).wave_size(), 32);
    let field = |key, value| with(at.value_after(key), 1, value);
    assert_eq!(
        field(".group_segment_fixed_size", 96).group_segment_size(),
        96
    );
    assert_eq!(field(".kernarg_segment_size", 5).kernarg_size(), 28);
    assert_eq!(field(".kernarg_segment_align", 6).kernarg_align(), 8);
    assert_eq!(field(".kernarg_segment_align", 0).kernarg_align(), 16);
    assert_eq!(field(".wavefront_size", 0).wave_size(), 64);
    assert_eq!(field(".size", 4).args()[0].kind(), ArgKind::Value);
}

#[test]
fn a_kernel_that_makes_no_sense_leaves_the_others_usable() {
    let names = file("formats/names.hsaco");
    let at = Places(ElfFile64::parse(&*names).unwrap());
    let descriptor = at.content_of(".rodata");
    let too_large = limits::KERNARG_BYTES + 1;
    for (offset, size, value, phrase) in [
        (descriptor + 16, 8, 0, "does not point at code"),
        (descriptor + 16, 1, 0x44, "misaligned"),
        (descriptor + 8, 4, too_large, "over the limit of 131072"),
        (at.value_after(".offset"), 1, 4, "overlapping"),
    ] {
        let code = CodeObject::parse(&patched(names.clone(), offset, size, value)).unwrap();
        let kernels = code.kernels().iter();
        let refusals = kernels.filter_map(|kernel| code.find_kernel(kernel.name()).err());
        let refusals: Vec<_> = refusals.map(|error| error.to_string()).collect();
        assert_eq!(code.kernels().len(), 8);
        assert!(
            matches!(&refusals[..], [only] if only.contains(phrase)),
            "{phrase}: {refusals:?}"
        );
    }
}

#[test]
fn metadata_has_limits_of_size_and_count() {
    let globals = file("globals.hsaco");
    let header = Places(ElfFile64::parse(&*globals).unwrap()).header_of(".note");
    // The section is pointed at a new note at the end: {"amdhsa.printf": ["", "", ..]}.
    let with_formats = |count: u64| {
        let mut document = b"\x81\xadamdhsa.printf\xdd".to_vec();
        document.extend((count as u32).to_be_bytes());
        document.append(&mut vec![0xa0; count as usize]);
        let head = [7, document.len() as u32, 32].map(u32::to_le_bytes);
        let note = [&head.concat(), &b"AMDGPU\0\0"[..], &document].concat();
        let bytes = patched(globals.clone(), header + 24, 8, globals.len() as u64);
        let bytes = patched(bytes, header + 32, 8, note.len() as u64);
        CodeObject::parse(&[bytes, note].concat())
    };
    assert_eq!(with_formats(1000).unwrap().printf_formats().len(), 1000);
    for (count, phrase) in [
        (limits::METADATA_ENTRIES + 1, "printf formats"),
        (limits::METADATA_BYTES, "size of the metadata"),
    ] {
        assert_refused(with_formats(count), ErrorKind::LimitExceeded, &[phrase]);
    }
}

#[test]
fn metadata_nests_up_to_its_limit() {
    let globals = file("globals.hsaco");
    let document = Places(ElfFile64::parse(&*globals).unwrap()).content_of(".note") + 20;
    let nested = |depth: u64| {
        // {"x": [[..[0]..]]}
        let text = [
            &[0x81, 0xa1, b'x'][..],
            &vec![0x91; depth as usize - 1],
            &[0],
        ]
        .concat();
        let mut bytes = globals.clone();
        bytes[document..][..text.len()].copy_from_slice(&text);
        CodeObject::parse(&bytes)
    };
    nested(limits::METADATA_DEPTH).unwrap();
    assert_refused(
        nested(limits::METADATA_DEPTH + 1),
        ErrorKind::LimitExceeded,
        &["depth"],
    );
}
