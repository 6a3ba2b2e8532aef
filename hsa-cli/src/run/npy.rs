//! numpy's `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use py_literal::Value;

use super::descr;
use crate::terminal::printable;

const MAGIC: &[u8] = b"\x93NUMPY";
/// numpy itself reads no header of more than 10,000 bytes unless it is told to.
const LONGEST_HEADER: u32 = 1 << 18;
/// As in numpy.
const MOST_AXES: usize = 64;

/// Little-endian values in C order.
pub struct Array {
    /// How the values lie in the bytes, apart from the order of each number's own.
    pub dtype: DType,
    /// The type as numpy is to read it back.
    pub descr: String,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
}

impl Array {
    pub fn load(path: &Path) -> Result<Self> {
        File::open(path)
            .map_err(Into::into)
            .and_then(|file| Self::read(BufReader::new(file)))
            .with_context(|| format!("cannot read {}", printable(&path.to_string_lossy())))
    }

    fn read(mut file: impl Read) -> Result<Self> {
        let (header, descr) = read_header(&mut file)?;
        let (dtype, shape) = (header.dtype(), header.shape().to_vec());
        ensure!(
            !dtype.uses_pickled_array(),
            "it holds Python objects (dtype object); convert it with astype"
        );
        let size = dtype.num_bytes().context("its dtype is impossibly large")?;
        let len = shape
            .iter()
            .try_fold(size as u64, |len, &side| len.checked_mul(side));
        let len = len.context("its shape is impossibly large")?;
        // Memory grows with what the file holds, not with what its header claims.
        let mut bytes = Vec::new();
        let found = file.take(len).read_to_end(&mut bytes)?;
        ensure!(
            found as u64 == len,
            "it is cut short: its shape needs {len} bytes and {found} are there"
        );
        let little = descr::little_endian(&descr);
        if little != descr {
            swap_bytes(&dtype, &mut bytes);
        }
        if header.order() == Order::Fortran {
            bytes = to_c_order(&bytes, size, &shape);
        }
        Ok(Self {
            dtype,
            descr: little.to_string(),
            shape,
            bytes,
        })
    }

    /// Unlike `npyz`, this starts the data at a multiple of 64 bytes, as numpy does.
    pub fn write(&self, mut file: impl Write) -> io::Result<()> {
        let shape: String = self.shape.iter().map(|side| format!("{side},")).collect();
        let descr = &self.descr;
        let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({shape}), }}");
        let fits_version_1 = text.is_ascii() && text.len() < 60_000;
        file.write_all(&framed(if fits_version_1 { 1 } else { 3 }, &text))?;
        file.write_all(&self.bytes)
    }
}

/// The start of a file whose header is `text`.
fn framed(version: u8, text: &str) -> Vec<u8> {
    let len_bytes = if version == 1 { 2 } else { 4 };
    let start = MAGIC.len() + 2 + len_bytes;
    let end = (start + text.len() + 1).next_multiple_of(64);
    let len = (end - start).to_le_bytes();
    let mut bytes = [MAGIC, &[version, 0], &len[..len_bytes], text.as_bytes()].concat();
    bytes.resize(end - 1, b' ');
    bytes.push(b'\n');
    bytes
}

/// `npyz` parses the header, once it is known to be of a size and depth that it can parse quickly.
/// The description of the type comes back as it was written, too.
fn read_header(file: &mut impl Read) -> Result<(NpyHeader, Value)> {
    const CUT_SHORT: &str = "it is cut short in its header";
    let mut take = |len: u32| {
        let mut bytes = Vec::new();
        file.take(len.into()).read_to_end(&mut bytes).map(|_| bytes)
    };
    let start = take(8)?;
    ensure!(!start.is_empty(), "it is empty");
    ensure!(
        !start.starts_with(b"PK"),
        "it is a zip archive such as .npz; save one array with numpy.save"
    );
    let version = start.strip_prefix(MAGIC);
    let version = version.context("it is not a .npy file; write one with numpy.save")?;
    let len = match *version {
        [1, _] => u16::from_le_bytes(take(2)?.try_into().ok().context(CUT_SHORT)?).into(),
        [2 | 3, _] => u32::from_le_bytes(take(4)?.try_into().ok().context(CUT_SHORT)?),
        [major, minor] => bail!("it has the unknown format version {major}.{minor}"),
        _ => bail!(CUT_SHORT),
    };
    ensure!(
        len <= LONGEST_HEADER,
        "its header is longer than {LONGEST_HEADER} bytes"
    );
    let bytes = take(len)?;
    ensure!(bytes.len() == len as usize, CUT_SHORT);

    // Versions 1 and 2 are in Latin-1, where `npyz` expects UTF-8.
    let text: String = match version[0] {
        3 => String::from_utf8_lossy(&bytes).into_owned(),
        _ => bytes.into_iter().map(char::from).collect(),
    };
    // `ml_dtypes` saves one of its 8-bit floats as a type that numpy cannot read back.
    let text = without_long_suffixes(text.trim()).replace("'<f1'", "'|V1'");
    let axes = axes(&text);
    ensure!(
        axes <= MOST_AXES,
        "it has {axes} axes, and numpy allows {MOST_AXES}"
    );
    ensure!(is_shallow(&text), "its header is nested too deeply");
    parse_header(&text)
        .with_context(|| format!("its header is not understood: {:.200}", printable(&text)))
}

fn parse_header(text: &str) -> Option<(NpyHeader, Value)> {
    let Value::Dict(mut entries) = text.parse().ok()? else {
        return None;
    };
    let key = Value::String("descr".into());
    let (_, descr) = entries.iter_mut().rfind(|(name, _)| *name == key)?;
    let written = std::mem::replace(descr, descr::simplified(descr));
    let simplified = Value::Dict(entries).format_ascii().ok()?;
    let header = NpyHeader::from_reader(&*framed(3, &simplified)).ok()?;
    Some((header, written))
}

/// Counted in the text, because the parser takes seconds over thousands of them.
fn axes(header: &str) -> usize {
    let after_key = header.rsplit_once("shape").map_or("", |(_, rest)| rest);
    let sides = after_key.split(['(', ')']).nth(1).unwrap_or_default();
    sides.split(',').filter(|it| !it.trim().is_empty()).count()
}

/// Python 2 wrote a shape as `(2L, 3L)`.
fn without_long_suffixes(header: &str) -> String {
    match header.rsplit_once("'shape': (") {
        Some((start, shape)) => format!("{start}'shape': ({}", shape.replace('L', "")),
        None => header.to_owned(),
    }
}

/// The parser backtracks, so that each level of brackets may double the time for what is in them.
fn is_shallow(header: &str) -> bool {
    let (mut depth, mut steps, mut quote, mut escaped) = (0u32, 0u64, None, false);
    for char in header.chars() {
        match (quote, char) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(_), '\\') => escaped = true,
            (Some(open), _) if open == char => quote = None,
            (None, '\'' | '"') => quote = Some(char),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        steps += 1 << depth.min(32);
    }
    steps <= 1 << 22
}

/// Turns round the big-endian numbers in any number of values of `dtype`.
fn swap_bytes(dtype: &DType, values: &mut [u8]) {
    let size = dtype.num_bytes().unwrap_or(0).max(1);
    match dtype {
        DType::Plain(plain) if plain.endianness() == Endianness::Big => {
            let number_size = match plain.type_char() {
                TypeChar::Complex => size / 2,
                TypeChar::UnicodeStr => 4,
                TypeChar::ByteStr => 1,
                _ => size,
            };
            values.chunks_mut(number_size).for_each(<[u8]>::reverse);
        }
        DType::Plain(_) => {}
        DType::Array(_, element) => swap_bytes(element, values),
        DType::Record(fields) => {
            for mut record in values.chunks_mut(size) {
                for field in fields {
                    let size = field.dtype.num_bytes().unwrap_or(0);
                    swap_bytes(
                        &field.dtype,
                        record.split_off_mut(..size).unwrap_or_default(),
                    );
                }
            }
        }
    }
}

/// In Fortran order the first index varies fastest.
fn to_c_order(bytes: &[u8], size: usize, shape: &[u64]) -> Vec<u8> {
    let mut axes = Vec::new();
    let mut stride = size;
    for &side in shape.iter().filter(|&&side| side > 1 && !bytes.is_empty()) {
        axes.push((0, side as usize, stride));
        stride *= side as usize;
    }
    let (mut ordered, mut from) = (Vec::with_capacity(bytes.len()), 0);
    while ordered.len() < bytes.len() {
        ordered.extend_from_slice(&bytes[from..from + size]);
        for (index, side, stride) in axes.iter_mut().rev() {
            *index += 1;
            from += *stride;
            if index < side {
                break;
            }
            from -= std::mem::take(index) * *stride;
        }
    }
    ordered
}
