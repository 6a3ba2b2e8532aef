//! How a process learns whether another still shares something, or still has it open.
//!
//! Each export has a random number, and holds a POSIX read lock on the byte at that offset of one
//! empty file in /dev/shm. An importer locks one of the bytes that follow. Such locks suit the job
//! because the kernel drops them when their process dies, a forked child does not inherit them, and
//! any number of them cost one descriptor. Closing any descriptor of the file would drop them all,
//! so it is opened once and never closed.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use crate::runtime::health;
use crate::{Error, ErrorKind, Result};

/// The bytes of an export: its own, then those of its importers.
const SPAN: u64 = 1 << 20;

/// A lock on one byte, released on drop.
#[derive(Debug)]
pub(super) struct Lease(u64);

impl Lease {
    /// For a new export.
    pub fn export(operation: &str) -> Result<Self> {
        let random = RandomState::new().hash_one(std::process::id());
        Self::take((random >> 2) / SPAN * SPAN, operation)
    }

    /// For opening the export with this number. It fails if that is no longer shared.
    ///
    /// The importer locks and then looks, and the exporter unlocks and then looks, so at least one
    /// of them sees the other.
    pub fn import(export: u64, operation: &str) -> Result<Self> {
        // The locks of one process on one byte would merge.
        static IMPORTS: AtomicU64 = AtomicU64::new(0);
        let byte = export.wrapping_add(1 + IMPORTS.fetch_add(1, Relaxed) % (SPAN - 1));
        let lease = Self::take(byte, operation)?;
        check_exported(export, operation)?;
        Ok(lease)
    }

    fn take(byte: u64, operation: &str) -> Result<Self> {
        lock(libc::F_SETLK, libc::F_RDLCK, byte, 1).map_err(|error| unusable(error, operation))?;
        Ok(Self(byte))
    }

    /// Doing it twice does no harm, since no other lease has this byte.
    pub fn release(&self) {
        if !health::is_forked() {
            _ = lock(libc::F_SETLK, libc::F_UNLCK, self.0, 1);
        }
    }

    pub fn number(&self) -> u64 {
        self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

/// Fails unless the export with this number is still shared.
pub(super) fn check_exported(export: u64, operation: &str) -> Result<()> {
    if is_locked(export, 1).map_err(|error| unusable(error, operation))? {
        return Ok(());
    }
    let reason = "its exporter has dropped it or ended, or is not of this user with this /dev/shm";
    Err(Error::new(ErrorKind::Disconnected, operation, reason))
}

/// Whether any process may have the export with this number open.
pub(super) fn is_imported(export: u64) -> bool {
    is_locked(export + 1, SPAN - 1).unwrap_or(true)
}

/// `F_OFD_GETLK` sees the POSIX locks of this process too, which `F_GETLK` would not.
fn is_locked(start: u64, len: u64) -> io::Result<bool> {
    Ok(lock(libc::F_OFD_GETLK, libc::F_WRLCK, start, len)? != libc::F_UNLCK)
}

/// Returns the kind of lock that the call has left in its argument.
fn lock(command: i32, kind: i32, start: u64, len: u64) -> io::Result<i32> {
    static FILE: OnceCell<File> = OnceCell::new();
    let file = FILE.get_or_try_init(|| {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        options.custom_flags(libc::O_NOFOLLOW).open(path())
    })?;
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: start as i64,
        l_len: len as i64,
        l_pid: 0,
    };
    // SAFETY: each command used here takes a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn path() -> String {
    // SAFETY: `geteuid` has no preconditions.
    format!("/dev/shm/hsa-rs-ipc-{}", unsafe { libc::geteuid() })
}

fn unusable(error: io::Error, operation: &str) -> Error {
    let reason = format!("cannot lock {}: {error}", path());
    Error::new(ErrorKind::Io, operation, reason).remedy("give the process a writable /dev/shm")
}
