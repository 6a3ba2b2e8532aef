//! Turns the records of a printf buffer into text, with the formats in `amdhsa.printf`.

use std::collections::HashMap;

use hsa::Result;

use super::format::{Arguments, Expected, Words, format, integer};
use super::{Channel, malformed};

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
        // A wave that was stopped after reserving its record left zeros.
        let first = loop {
            match records.split_off(..4).map(integer) {
                None => return Ok(None),
                Some(0) => {}
                Some(word) => break word as u32,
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
        let arguments = sizes.iter().map(|&size| records.split_off(..size));
        Ok(Record {
            channel: Channel::Stdout,
            template,
            arguments: Layout::OpenCl(arguments.collect::<Option<_>>().ok_or_else(bad_size)?),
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
    OpenCl(Vec<&'a [u8]>),
}

impl Record<'_> {
    pub fn text(self) -> Result<Vec<u8>> {
        match self.arguments {
            Layout::Hip(mut words) => format(self.template, &mut words),
            Layout::OpenCl(arguments) => format(self.template, &mut arguments.into_iter()),
        }
    }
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
            read(r"1:1:4:n\72%d\n", &[1, 7, 0, 0, 1, 8]).unwrap(),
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
