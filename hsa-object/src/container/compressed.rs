//! Compressed offload bundles (CCOB), versions 1 to 3, expanded an image at a time.

use std::borrow::Cow;
use std::io::{self, Read};

use flate2::bufread::ZlibDecoder;
use ruzstd::decoding::errors::FrameDecoderError;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use super::Entry;
use super::bundle::{self, Slot};
use super::fields::{Fields, slice};
use crate::error::require;
use crate::{Error, Result, limits};

const WHAT: &str = "a compressed bundle";

/// An image that is still in its compressed bundle.
#[derive(Clone)]
pub(crate) struct Packed<'a> {
    bundle: Cow<'a, [u8]>,
    offset: u64,
    size: u64,
}

impl Packed<'_> {
    /// The bytes that it takes while compressed.
    pub fn len(&self) -> usize {
        self.bundle.len()
    }

    pub fn to_owned(&self) -> Packed<'static> {
        Packed {
            bundle: self.bundle.to_vec().into(),
            offset: self.offset,
            size: self.size,
        }
    }

    pub fn expand(&self) -> Result<Vec<u8>> {
        let mut stream = CompressedBundle::open(&self.bundle, &mut 0)?.stream;
        stream.skip_to(self.offset)?;
        stream.bytes(self.size)
    }
}

pub(super) struct CompressedBundle<'a> {
    /// From its first byte to the end of its section.
    bytes: &'a [u8],
    stream: Fields<Decoder<'a>>,
    slots: std::vec::IntoIter<Slot>,
    size: u64,
    /// What follows the bundle. Version 1 does not say: it ends where its stream does.
    rest: Option<&'a [u8]>,
}

impl<'a> CompressedBundle<'a> {
    /// Opens the bundle that `bytes` start with, and adds its expanded size to `decompressed`.
    pub fn open(bytes: &'a [u8], decompressed: &mut u64) -> Result<Self> {
        let mut header = Fields::new(bytes, WHAT);
        let (_magic, version, method) = (header.u32()?, header.u16()?, header.u16()?);
        let (total, size) = match version {
            1 => (None, header.u32()?.into()),
            2 => (Some(header.u32()?.into()), header.u32()?.into()),
            3 => (Some(header.u64()?), header.u64()?),
            _ => return Err(unknown("version", version)),
        };
        let _hash = header.u64()?;
        *decompressed = decompressed.saturating_add(size);
        limits::enforce(
            "the decompressed size",
            *decompressed,
            limits::DECOMPRESSED_BYTES,
        )?;

        let (payload, rest) = match total {
            None => (header.reader, None),
            Some(total) => {
                require!(
                    total >= header.position,
                    "a compressed bundle is smaller than its header"
                );
                let payload = slice(bytes, header.position, total - header.position, WHAT)?;
                (payload, Some(&bytes[total as usize..]))
            }
        };
        let mut stream = Fields::new(Decoder::new(method, payload)?, WHAT);
        let slots = bundle::read_table(&mut stream)?;
        let end = slots.last().map_or(stream.position, |last| {
            last.offset.saturating_add(last.size)
        });
        require!(
            end <= size,
            "a compressed bundle's entries run past its {size} bytes"
        );
        // Clang pads by a page or so. Without a bound, a few bytes could stand for hours of zeros.
        let padding = size - slots.iter().map(|slot| slot.size).sum::<u64>();
        require!(
            padding <= 64 << 20,
            "{padding} of a compressed bundle's bytes belong to no entry"
        );
        Ok(Self {
            bytes,
            stream,
            slots: slots.into_iter(),
            size,
            rest,
        })
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry<'a>>> {
        let Some(Slot { id, offset, size }) = self.slots.next() else {
            return Ok(None);
        };
        self.stream.skip_to(offset)?;
        Ok(Some(Entry {
            label: Some(id),
            bytes: self.stream.bytes(size)?.into(),
        }))
    }

    /// The entry of `size` bytes that has just been read, if the bundle says where it ends.
    pub fn last_entry(&self, size: usize) -> Option<Packed<'a>> {
        Some(Packed {
            bundle: self.bytes[..self.bytes.len() - self.rest?.len()].into(),
            offset: self.stream.position - size as u64,
            size: size as u64,
        })
    }

    /// Checks that the stream ends where its header says, and returns what follows the bundle.
    pub fn finish(&mut self) -> Result<&'a [u8]> {
        self.stream.skip_to(self.size)?;
        let excess = self
            .stream
            .reader
            .read(&mut [0])
            .map_err(|error| self.stream.error(error))?;
        require!(
            excess == 0,
            "a compressed bundle holds more than the {} bytes it declares",
            self.size
        );
        Ok(self.rest.unwrap_or(self.stream.reader.unread()))
    }
}

fn unknown(field: &str, value: u16) -> Error {
    Error::unsupported(format!(
        "the file is a compressed bundle of unknown {field} {value}; compile with --no-offload-compress"
    ))
}

enum Decoder<'a> {
    Zlib(ZlibDecoder<&'a [u8]>),
    Zstd(Box<StreamingDecoder<&'a [u8], FrameDecoder>>),
}

impl<'a> Decoder<'a> {
    fn new(method: u16, payload: &'a [u8]) -> Result<Self> {
        match method {
            0 => Ok(Self::Zlib(ZlibDecoder::new(payload))),
            1 => {
                let mut frames = FrameDecoder::new();
                frames.set_max_window_size(limits::ZSTD_WINDOW_BYTES);
                let decoder = StreamingDecoder::new_with_decoder(payload, frames);
                if let Err(FrameDecoderError::WindowSizeTooBig { requested, .. }) = decoder {
                    limits::enforce("the zstd window", requested, limits::ZSTD_WINDOW_BYTES)?;
                }
                let decoder = decoder.map_err(|error| {
                    Error::damaged(format_args!(
                        "{WHAT} cannot be read, or is cut short ({error})"
                    ))
                })?;
                Ok(Self::Zstd(Box::new(decoder)))
            }
            _ => Err(unknown("method", method)),
        }
    }

    fn unread(&self) -> &'a [u8] {
        match self {
            Self::Zlib(decoder) => decoder.get_ref(),
            Self::Zstd(decoder) => decoder.get_ref(),
        }
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Zlib(decoder) => decoder.read(buffer),
            Self::Zstd(decoder) => {
                // The decoder keeps as much as is asked of it beside its window.
                let len = buffer.len().min(1 << 20);
                decoder.read(&mut buffer[..len])
            }
        }
    }
}
