//! HIP passes device code as a pointer with no length, so the length is read from its headers.

use crate::status::{Result, Status, report};

/// # Safety
/// `start` points at a whole code object or offload bundle, or at least 24 bytes of something else.
pub unsafe fn bytes_at<'a>(start: *const u8) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise. Each read is of a field that the headers so far say is there.
    let bytes = |length: usize| unsafe { std::slice::from_raw_parts(start, length) };
    let field = |offset: usize, size: usize| {
        let little_endian = bytes(offset + size)[offset..].iter().rev();
        little_endian.fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    let length = match bytes(4) {
        b"\x7fELF" => elf_length(field),
        b"__CL" if bytes(24) == b"__CLANG_OFFLOAD_BUNDLE__" => bundle_length(field),
        // A compressed bundle has had its own size in its header since version 2.
        b"CCOB" if field(4, 2) == 2 => field(8, 4),
        b"CCOB" if field(4, 2) > 2 => field(8, 8),
        _ => {
            report(
                "the image is no code object, offload bundle or compressed bundle of version 2 or later",
            );
            return Err(Status::INVALID_IMAGE);
        }
    };
    isize::try_from(length).map_err(|_| Status::INVALID_IMAGE)?;
    Ok(bytes(length))
}

/// The end of whichever comes last: the table of sections, or a section that has bytes in the file.
fn elf_length(field: impl Fn(usize, usize) -> usize) -> usize {
    const NO_BITS: usize = 8;
    let (table, entry_size, count) = (field(0x28, 8), field(0x3a, 2), field(0x3c, 2));
    let sections = (0..count).map(|index| table + index * entry_size);
    let in_file = sections.filter(|header| field(header + 4, 4) != NO_BITS);
    let ends =
        in_file.map(|header| field(header + 0x18, 8).saturating_add(field(header + 0x20, 8)));
    ends.fold(table + count * entry_size, usize::max)
}

/// After the magic come a count and, for each entry, an offset, a size and an id with its length.
fn bundle_length(field: impl Fn(usize, usize) -> usize) -> usize {
    let (mut entry, mut end) = (32, 0);
    for _ in 0..field(24, 8) {
        end = end.max(field(entry, 8).saturating_add(field(entry + 8, 8)));
        entry += 24 + field(entry + 16, 8);
    }
    end.max(entry)
}
