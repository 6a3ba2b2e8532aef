//! Turns the records of a printf buffer into text, with the formats in `amdhsa.printf`.

use std::collections::HashMap;

use hsa::Result;

use super::format::{Arguments, Expected, Words, expected_arguments, format, integer, until_nul};
use super::{Channel, malformed};

/// What a buffer is filled with before a launch, so that words which no wave wrote can be told.
/// It is in no UTF-8 text, and is neither a record's first word nor a likely number.
pub(super) const UNWRITTEN: u8 = 0xf7;

/// With more long strings than this in one call, there are too many layouts to try.
const MOST_LONG_STRINGS: u32 = 12;

/// The sizes of the arguments, and the format.
type OpenClFormat = (Vec<usize>, Vec<u8>);

/// One code object's formats. Which language wrote them decides the layout of its records.
#[derive(Default)]
pub(super) struct Formats {
    /// From `0:0:HASH,FORMAT`.
    hip: HashMap<u64, Vec<u8>>,
    /// From `ID:COUNT:SIZE:..:FORMAT`.
    opencl: HashMap<u32, OpenClFormat>,
}

impl Formats {
    /// An entry that cannot be read is left out, and is reported if a record names it.
    pub fn new(entries: &[String]) -> Self {
        let mut formats = Self::default();
        for entry in entries {
            match entry.strip_prefix("0:0:") {
                Some(entry) => formats.hip.extend(hip_entry(entry)),
                None => formats.opencl.extend(opencl_entry(entry)),
            }
        }
        formats
    }

    /// Takes the next record off `records`.
    pub fn next_record<'a>(&'a self, records: &mut &'a [u8]) -> Result<Option<Record<'a>>> {
        // A wave that was stopped after reserving its record left it unwritten.
        let first = loop {
            match records.split_off(..4) {
                None => return Ok(None),
                Some(word) if is_unwritten(word) => {}
                Some(word) => break integer(word) as u32,
            }
        };
        let record = if self.opencl.is_empty() {
            self.hip_record(first, records)?
        } else {
            self.opencl_record(first, records)?
        };
        Ok(Some(record))
    }

    /// The control word holds the stream, whether the format is a hash, and the record's size.
    fn hip_record<'a>(&'a self, control: u32, records: &mut &'a [u8]) -> Result<Record<'a>> {
        let len = (control as usize >> 2).checked_sub(4);
        let mut words = Words(
            len.and_then(|len| records.split_off(..len))
                .ok_or_else(bad_size)?,
        );
        let template = if control & 2 == 0 {
            words.take(Expected::Text).ok_or_else(bad_size)?
        } else {
            let hash = integer(words.take(Expected::Wide).ok_or_else(bad_size)?);
            self.hip.get(&hash).ok_or_else(|| unknown_format(hash))?
        };
        let channel = if control & 1 == 0 {
            Channel::Stdout
        } else {
            Channel::Stderr
        };
        Ok(Record {
            channel,
            template,
            arguments: Layout::Hip(words),
        })
    }

    fn opencl_record<'a>(&'a self, id: u32, records: &mut &'a [u8]) -> Result<Record<'a>> {
        let (sizes, template) = self
            .opencl
            .get(&id)
            .ok_or_else(|| unknown_format(id.into()))?;
        let size = sizes
            .iter()
            .try_fold(0_usize, |sum, &size| sum.checked_add(size));
        let bytes = size.and_then(|size| records.split_off(..size));
        Ok(Record {
            channel: Channel::Stdout,
            template,
            arguments: Layout::OpenCl(bytes.ok_or_else(bad_size)?, sizes),
        })
    }
}

/// One call of `printf`.
pub(super) struct Record<'a> {
    pub channel: Channel,
    template: &'a [u8],
    arguments: Layout<'a>,
}

enum Layout<'a> {
    Hip(Words<'a>),
    /// With the size that the metadata gives for each.
    OpenCl(&'a [u8], &'a [usize]),
}

impl Record<'_> {
    pub fn text(self) -> Result<Vec<u8>> {
        match self.arguments {
            Layout::Hip(mut words) => format(self.template, &mut words),
            Layout::OpenCl(bytes, sizes) => {
                let arguments = opencl_arguments(self.template, bytes, sizes);
                format(self.template, &mut arguments.into_iter())
            }
        }
    }
}

fn is_unwritten(word: &[u8]) -> bool {
    word == [UNWRITTEN; 4]
}

/// Splits the arguments of an OpenCL record.
///
/// For a string of 4, 8, 12, … characters clang 19 reserves a word for the NUL but does not write
/// it, so that every later argument comes a word early (AMDGPUPrintfRuntimeBinding.cpp). Each such
/// string leaves one word unwritten at the record's end. Which strings they were is found by trying
/// each choice until all the strings are well formed.
fn opencl_arguments<'a>(template: &[u8], bytes: &'a [u8], sizes: &[usize]) -> Vec<&'a [u8]> {
    let is_long_string = |(expected, &size)| expected == Expected::Text && size > 4;
    let kinds = expected_arguments(template).chain(std::iter::repeat(Expected::Int));
    let long_strings: Vec<bool> = kinds.zip(sizes).map(is_long_string).collect();
    // `unterminated` has a bit for each long string.
    let split = |mut unterminated: u32| {
        let (mut rest, mut is_well_formed) = (bytes, true);
        let mut arguments = Vec::with_capacity(sizes.len());
        for (&size, &is_long_string) in sizes.iter().zip(&long_strings) {
            let lacks_nul = is_long_string && unterminated & 1 != 0;
            let argument = rest.split_off(..size - 4 * usize::from(lacks_nul));
            let argument = argument.unwrap_or_default();
            if is_long_string {
                let lengths = if lacks_nul {
                    size - 4..size
                } else {
                    size - 3..size
                };
                is_well_formed &= lengths.contains(&until_nul(argument).len());
                unterminated >>= 1;
            }
            arguments.push(argument);
        }
        (arguments, is_well_formed)
    };
    let missing = bytes
        .rchunks(4)
        .take_while(|word| is_unwritten(word))
        .count();
    let count = long_strings.iter().filter(|&&is_long| is_long).count() as u32;
    let choices = 0..1_u32 << count.min(MOST_LONG_STRINGS);
    let mut fitting = choices.filter(|choice| choice.count_ones() as usize == missing);
    let chosen = fitting.find(|&choice| missing == 0 || split(choice).1);
    split(chosen.unwrap_or(0)).0
}

impl Arguments for std::vec::IntoIter<&[u8]> {
    fn next(&mut self, _: Expected) -> Option<&[u8]> {
        Iterator::next(self)
    }
}

fn bad_size() -> hsa::Error {
    malformed("a record in the printf buffer has an impossible size")
}

fn unknown_format(key: u64) -> hsa::Error {
    malformed(format_args!(
        "the code object has no printf format {key:#x}"
    ))
}

fn hip_entry(entry: &str) -> Option<(u64, Vec<u8>)> {
    let (hash, template) = entry.split_once(',')?;
    Some((u64::from_str_radix(hash, 16).ok()?, template.into()))
}

fn opencl_entry(entry: &str) -> Option<(u32, OpenClFormat)> {
    // The count is of the arguments passed, but only those that the format uses have a size.
    let (numbers, template) = entry.rsplit_once(':')?;
    let mut numbers = numbers.split(':');
    let id = Iterator::next(&mut numbers)?.parse().ok()?;
    let sizes = numbers
        .skip(1)
        .map(|size| size.parse().ok())
        .collect::<Option<_>>()?;
    let escapes = [
        (r"\72", ":"),
        (r"\a", "\x07"),
        (r"\b", "\x08"),
        (r"\f", "\x0c"),
        (r"\n", "\n"),
        (r"\r", "\r"),
        (r"\v", "\x0b"),
    ];
    let unescape = |text: String, (escape, byte)| text.replace(escape, byte);
    Some((
        id,
        (
            sizes,
            escapes
                .into_iter()
                .fold(template.to_owned(), unescape)
                .into(),
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAP: u32 = u32::from_le_bytes([UNWRITTEN; 4]);

    fn read(entry: &str, words: &[u32]) -> Result<String> {
        let formats = Formats::new(&[entry.to_owned()]);
        let mut records: &[u8] = bytemuck::cast_slice(words);
        let mut text = Vec::new();
        while let Some(record) = formats.next_record(&mut records)? {
            text.extend(record.text()?);
        }
        Ok(String::from_utf8(text).unwrap())
    }

    #[test]
    fn a_record_that_was_reserved_and_never_written_is_skipped() {
        assert_eq!(
            read(r"1:1:4:n\72%d\n", &[1, 7, GAP, GAP, 1, 8]).unwrap(),
            "n:7\nn:8\n"
        );
    }

    #[test]
    fn sizes_and_ids_are_checked() {
        let hashed = |size: u32| size << 2 | 2;
        assert_eq!(
            read("0:0:ab,%d", &[hashed(20), 0xab, 0, 5, 0]).unwrap(),
            "5"
        );
        for words in [
            &[hashed(0)][..],
            &[hashed(4)],
            &[hashed(24), 0xab, 0, 5, 0],
            &[hashed(12), 0xac, 0],
        ] {
            assert!(read("0:0:ab,%d", words).is_err(), "{words:x?}");
        }
        assert!(read("1:1:4:%d", &[2, 7]).is_err());
        assert!(read("1:1:18446744073709551615:%d", &[1, 7]).is_err());
    }
}
