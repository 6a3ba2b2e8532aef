//! Walks the containers that device code travels in.

mod bundle;
mod compressed;
mod fields;
mod host;
mod offload;

use std::borrow::Cow;
use std::collections::HashSet;
use std::iter;

use self::compressed::CompressedBundle;
pub(crate) use self::compressed::Packed;
use self::host::Section;
use crate::format::{self, Format};
use crate::{Error, Image, Result, limits};

/// Yields every image in `file`, whatever its container. Entries for the host are left out.
///
/// Images borrow from `file`, and compressed ones are expanded one at a time, so a mapped library
/// of any size is listed in little memory. A file without device code yields an error that says
/// what it is. Nothing follows an error.
pub fn images(file: &[u8]) -> impl Iterator<Item = Result<Image<'_>>> {
    let mut walk = Some(Walk::new(file));
    iter::from_fn(move || {
        let mut current = match walk.take()? {
            Ok(current) => current,
            Err(error) => return Some(Err(error)),
        };
        let image = current.next_image().transpose()?;
        walk = image.is_ok().then_some(Ok(current));
        Some(image)
    })
}

/// An image and what its container calls it.
struct Entry<'a> {
    label: Option<String>,
    bytes: Cow<'a, [u8]>,
}

enum Open<'a> {
    Plain(std::vec::IntoIter<Entry<'a>>),
    Compressed(Box<CompressedBundle<'a>>),
}

struct Walk<'a> {
    /// The container being read.
    open: Open<'a>,
    /// What follows it in its section.
    rest: &'a [u8],
    /// The sections after that one.
    sections: std::vec::IntoIter<Section<'a>>,
    bundles: Bundles,
    images: u64,
    decompressed: u64,
}

impl<'a> Walk<'a> {
    fn new(file: &'a [u8]) -> Result<Self> {
        let sections = match Format::of(file) {
            Format::GpuElf | Format::Bitcode => vec![Section::Image(None, file)],
            Format::HostElf => host::device_sections(file)?,
            Format::Other => return Err(format::refusal(file)),
            _ => vec![Section::Containers(file)],
        };
        Ok(Self {
            open: Open::Plain(Default::default()),
            rest: &[],
            sections: sections.into_iter(),
            bundles: Bundles::default(),
            images: 0,
            decompressed: 0,
        })
    }

    fn next_image(&mut self) -> Result<Option<Image<'a>>> {
        loop {
            if let Some(Entry { label, bytes }) = self.next_entry()? {
                if bytes.is_empty()
                    || label
                        .as_ref()
                        .is_some_and(|label| label.starts_with("host-"))
                {
                    continue;
                }
                self.images += 1;
                limits::enforce("the number of images", self.images, limits::IMAGES)?;
                let bundle = self.bundles.place(label.as_deref());
                let packed = match &self.open {
                    Open::Compressed(bundle) => bundle.last_entry(bytes.len()),
                    Open::Plain(_) => None,
                };
                return Ok(Some(
                    Image::new(bytes, label, bundle)?.expanded_from(packed),
                ));
            }
            if self.open_next()? {
                continue;
            }
            return match self.images {
                0 => Err(Error::unsupported(
                    "the file's offload bundle holds no GPU code; build it with --offload-arch=GPU",
                )),
                _ => Ok(None),
            };
        }
    }

    fn next_entry(&mut self) -> Result<Option<Entry<'a>>> {
        match &mut self.open {
            Open::Plain(entries) => Ok(entries.next()),
            Open::Compressed(bundle) => {
                let entry = bundle.next_entry()?;
                if entry.is_none() {
                    self.rest = bundle.finish()?;
                    self.open = Open::Plain(Default::default());
                }
                Ok(entry)
            }
        }
    }

    /// Moves to the next container or section. Returns false at the end of the file.
    fn open_next(&mut self) -> Result<bool> {
        // Linkers pad between the containers that they gather into a section.
        let start = (0..self.rest.len())
            .find(|&at| self.rest[at] != 0 && Format::of(&self.rest[at..]).is_container());
        let bytes = &self.rest[start.unwrap_or(self.rest.len())..];
        self.rest = &[];
        let entries;
        match Format::of(bytes) {
            Format::Bundle => {
                self.bundles.start();
                (entries, self.rest) = bundle::split(bytes)?;
            }
            Format::CompressedBundle => {
                self.bundles.start();
                let bundle = CompressedBundle::open(bytes, &mut self.decompressed)?;
                self.open = Open::Compressed(Box::new(bundle));
                return Ok(true);
            }
            Format::OffloadBinary => (entries, self.rest) = offload::split(bytes)?,
            _ => match self.sections.next() {
                Some(Section::Containers(bytes)) => (entries, self.rest) = (Vec::new(), bytes),
                Some(Section::Image(label, bytes)) => {
                    entries = vec![Entry {
                        label,
                        bytes: bytes.into(),
                    }]
                }
                None => return Ok(false),
            },
        }
        self.open = Open::Plain(entries.into_iter());
        Ok(true)
    }
}

/// Numbers the sets of images that are alternatives to each other.
#[derive(Default)]
struct Bundles {
    index: usize,
    labels: HashSet<Option<String>>,
}

impl Bundles {
    fn start(&mut self) {
        if !self.labels.is_empty() {
            self.index += 1;
            self.labels.clear();
        }
    }

    /// Offload binaries follow each other with no grouping: a set ends where a target repeats.
    fn place(&mut self, label: Option<&str>) -> usize {
        let label = label.map(str::to_owned);
        if self.labels.contains(&label) {
            self.start();
        }
        self.labels.insert(label);
        self.index
    }
}
