//! The bytes of one entry: a checksum, the whole key, the result, and the state of each file that
//! the compiler read.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::Record;
use crate::compile::Compiled;

/// Guards against accidents only: other users are kept out by permissions, and a key is compared
/// in full. If a later Rust hashes differently, entries are made anew.
pub(super) fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// Fails if one of the `inputs` may have changed since the compiler `started`.
pub(super) fn encode(
    key: &[u8],
    compiled: &Compiled,
    inputs: &[PathBuf],
    started: SystemTime,
) -> io::Result<Vec<u8>> {
    let mut record = Record::default();
    record.put(key).put(&compiled.warnings).put(&compiled.code);
    for path in inputs {
        // In this order, so that a change between the two is noticed.
        let (content, file) = (content_hash(path), fs::metadata(path).ok());
        if file
            .as_ref()
            .is_some_and(|file| changed_since(file, started))
        {
            let reason = format!("{} has only just changed", path.display());
            return Err(io::Error::other(reason));
        }
        record.put(path.as_os_str().as_bytes());
        record.put(stamp(file.as_ref())).put(content);
    }
    let record = record.into_bytes();
    Ok([&hash(&record).to_le_bytes(), &record[..]].concat())
}

/// The result in `bytes`, if they are whole, have that key, and none of their files has changed.
pub(super) fn decode(bytes: &[u8], key: &[u8]) -> Option<Compiled> {
    let (checksum, mut rest) = bytes.split_first_chunk()?;
    if u64::from_le_bytes(*checksum) != hash(rest) || Record::take(&mut rest)? != key {
        return None;
    }
    let (warnings, code) = (Record::take(&mut rest)?, Record::take(&mut rest)?);
    while let Some(path) = Record::take(&mut rest) {
        let path = Path::new(OsStr::from_bytes(path));
        let (old_stamp, old_content) = (Record::take(&mut rest)?, Record::take(&mut rest)?);
        // HIP's headers are hundreds of files, so only one that looks different is read.
        if stamp(fs::metadata(path).ok().as_ref()) != old_stamp && content_hash(path) != old_content
        {
            return None;
        }
    }
    Some(Compiled {
        code: code.to_vec(),
        warnings: String::from_utf8_lossy(warnings).into_owned(),
        was_cached: true,
    })
}

/// What changes whenever a file is written or replaced. Empty if there is no file.
fn stamp(file: Option<&fs::Metadata>) -> Vec<u8> {
    let fields = |file: &fs::Metadata| {
        [
            file.size(),
            file.ino(),
            file.ctime() as u64,
            file.ctime_nsec() as u64,
        ]
    };
    let fields = file.map(fields).into_iter().flatten();
    fields.flat_map(u64::to_le_bytes).collect()
}

/// Empty if there is no file.
fn content_hash(path: &Path) -> Vec<u8> {
    let content = fs::read(path).map(|bytes| hash(&bytes).to_le_bytes());
    content.map_or(Vec::new(), Vec::from)
}

fn changed_since(file: &fs::Metadata, time: SystemTime) -> bool {
    let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    // Some file systems, such as Lustre, keep only whole seconds.
    let rounding = Duration::from_secs((file.ctime_nsec() == 0).into());
    SystemTime::UNIX_EPOCH + changed + rounding >= time
}
