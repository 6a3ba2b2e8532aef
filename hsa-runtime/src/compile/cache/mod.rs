//! Compiled code on disk, shared by all of one user's processes.
//!
//! An entry is written under a temporary name and then renamed, so a reader sees all of it or
//! nothing, whoever is killed. The locks only save work: everything stays correct on a file system
//! that has none. A cache that cannot be used is no error, since the compiler is still there.

mod entry;
mod record;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use hsa::Result;

pub(super) use self::record::Record;
use super::Compiled;
use crate::settings;

const DEFAULT_LIMIT: u64 = 1 << 30;
/// The names of all our files start so. No other file is ever removed.
const PREFIX: &str = "hsa-rs-";
/// How long to wait for a process that compiles the same source. It may have been stopped.
const COMPILE_PATIENCE: Duration = Duration::from_secs(60);
const ACCOUNTING_PATIENCE: Duration = Duration::from_secs(2);
/// The shortest and the longest pause between two tries of a lock.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];
/// A lock or draft of this age was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// An entry's time of last use is kept this coarsely, so that most hits write nothing.
const USE_RESOLUTION: Duration = Duration::from_secs(60);

pub(super) struct Cache {
    folder: PathBuf,
    limit: u64,
}

/// The place of one key in a cache.
pub(super) struct Slot<'a> {
    cache: &'a Cache,
    path: PathBuf,
    key: Vec<u8>,
}

impl Cache {
    /// Nothing if it is turned off, or there is no home to put it in.
    pub fn from_settings() -> Result<Option<Self>> {
        let limit = settings::number("HSA_RS_COMPILE_CACHE_LIMIT")?;
        let limit = limit.map_or(DEFAULT_LIMIT, |bytes| bytes as u64);
        let folder = match settings::text("HSA_RS_COMPILE_CACHE") {
            Some(text) => match &*text.to_ascii_lowercase() {
                "0" | "false" | "off" | "no" => None,
                "1" | "true" | "on" | "yes" => default_folder(),
                // A job script or a container's settings may leave `~` unexpanded.
                _ => match Path::new(&text).strip_prefix("~") {
                    Ok(rest) => env::home_dir().map(|home| home.join(rest)),
                    Err(_) => Some(text.into()),
                },
            },
            None => default_folder(),
        };
        Ok(folder
            .filter(|_| limit > 0)
            .map(|folder| Self { folder, limit }))
    }

    pub fn slot(&self, key: Vec<u8>) -> Slot<'_> {
        let name = format!("{PREFIX}{:016x}.entry", entry::hash(&key));
        Slot {
            cache: self,
            path: self.folder.join(name),
            key,
        }
    }

    /// Opens or makes a file of ours in the folder, and locks it. Also says whether that
    /// took a wait.
    fn lock(&self, path: &Path, patience: Duration) -> io::Result<(File, bool)> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(&self.folder)?;
        let file = open_own(File::options().write(true).create(true), path)?;
        let started = Instant::now();
        let mut waited = false;
        // SAFETY: the descriptor is open.
        while unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } != 0
            && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
            && started.elapsed() < patience
        {
            // Many ranks that looked often would take the cores from the one that compiles.
            thread::sleep((started.elapsed() / 8).clamp(PAUSES[0], PAUSES[1]));
            waited = true;
        }
        Ok((file, waited))
    }

    /// Counts `bytes` more as used, and removes old entries if that passes the limit. The total is
    /// kept in a file, so that a miss need not list the folder. It may be too high, never too low.
    fn reserve(&self, bytes: u64) -> io::Result<File> {
        let path = self.folder.join(format!("{PREFIX}usage"));
        let (usage, _) = self.lock(&path, ACCOUNTING_PATIENCE)?;
        let mut total = [0; 8];
        let known = usage.read_exact_at(&mut total, 0).ok();
        let total = match known.map(|()| u64::from_le_bytes(total)) {
            Some(total) if total <= self.limit - bytes => total,
            // Some room to spare, so that the next misses need not do this again.
            _ => self.shrink_to((self.limit - bytes).min(self.limit - self.limit / 4))?,
        };
        usage.write_all_at(&(total + bytes).to_le_bytes(), 0)?;
        Ok(usage)
    }

    /// Removes the entries that were used longest ago, and returns the size of the rest.
    fn shrink_to(&self, most: u64) -> io::Result<u64> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            let name = file.file_name();
            let name = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
            let (Some(name), Ok(metadata)) = (name, file.metadata()) else {
                continue;
            };
            if name.ends_with(".entry") {
                entries.push((metadata.modified()?, metadata.len(), file.path()));
            } else if (name.ends_with(".lock") || name.ends_with(".draft"))
                && age(&metadata) > ABANDONED_AFTER
            {
                _ = fs::remove_file(file.path());
            }
        }
        entries.sort();
        let mut total = entries.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in entries {
            if total <= most {
                break;
            }
            _ = fs::remove_file(path);
            total -= size;
        }
        Ok(total)
    }
}

impl Slot<'_> {
    /// The result that is stored here, if it is whole and still right.
    pub fn read(&self) -> Option<Compiled> {
        let mut file = open_own(&mut File::options(), &self.path).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let compiled = entry::decode(&bytes, &self.key)?;
        if age(&file.metadata().ok()?) > USE_RESOLUTION {
            _ = file.set_modified(SystemTime::now());
        }
        Some(compiled)
    }

    /// Waits for whoever else is compiling this key, or else keeps others waiting until the drop.
    ///
    /// If the first leaves no entry, as after an error in the source, the rest compile side by side.
    pub fn lock(&self) -> impl Sized {
        let path = self.path.with_extension("lock");
        let (file, waited) = self.cache.lock(&path, COMPILE_PATIENCE).ok()?;
        // Those that wait already hold the file open, and later ones find the entry.
        (!waited).then(|| scopeguard::guard(file, move |_| _ = fs::remove_file(path)))
    }

    pub fn write(
        &self,
        compiled: &Compiled,
        inputs: &[PathBuf],
        started: SystemTime,
    ) -> io::Result<()> {
        let bytes = entry::encode(&self.key, compiled, inputs, started)?;
        if bytes.len() as u64 > self.cache.limit {
            return Err(io::Error::other("it is larger than the whole cache"));
        }
        // Held until the entry exists, or another process's count of the folder would miss it.
        let _usage = self.cache.reserve(bytes.len() as u64)?;
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix(PREFIX).suffix(".draft");
        let mut draft = builder.tempfile_in(&self.cache.folder)?;
        draft.write_all(&bytes)?;
        draft.persist(&self.path)?;
        Ok(())
    }
}

fn default_folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    // The XDG specification says to ignore a relative path.
    let base = chosen.filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")))?;
    base.is_absolute().then(|| base.join("hsa-rs/kernels"))
}

/// Opens a plain file that no other user can have written, whoever may write to its folder.
fn open_own(options: &mut fs::OpenOptions, path: &Path) -> io::Result<File> {
    // Without the second flag, a pipe of that name would hold the call for ever.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = options
        .read(true)
        .mode(0o600)
        .custom_flags(flags)
        .open(path)?;
    let metadata = file.metadata()?;
    // SAFETY: the call has no preconditions.
    let is_ours = metadata.uid() == unsafe { libc::geteuid() };
    if is_ours && metadata.is_file() && metadata.nlink() <= 1 && metadata.mode() & 0o022 == 0 {
        Ok(file)
    } else {
        Err(io::Error::other(
            "another user may have written to the cache",
        ))
    }
}

fn age(file: &fs::Metadata) -> Duration {
    let elapsed = file.modified().map(|time| time.elapsed());
    elapsed.map_or(Duration::ZERO, Result::unwrap_or_default)
}
