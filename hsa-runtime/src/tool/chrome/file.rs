//! A JSON list of events that grows on disk and is complete after every write.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hsa::{Error, ErrorKind, Result};
use serde_json::Value;

const HEAD: &[u8] = b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[";
const TAIL: &[u8] = b"\n]}\n";
const CHUNK: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct EventFile {
    file: File,
    path: PathBuf,
    owner: u32,
    /// Where the tail starts, which the next write covers.
    end: u64,
    held: Vec<u8>,
    has_events: bool,
    failure: Option<Error>,
}

impl EventFile {
    pub(super) fn create(pattern: &Path) -> Result<Self> {
        let owner = std::process::id();
        let path = expand(pattern, owner, hsa::job_rank().unwrap_or(0));
        let mut this = Self {
            file: claim(&path)?,
            path,
            owner,
            end: 0,
            held: HEAD.to_vec(),
            has_events: false,
            failure: None,
        };
        this.flush()?;
        Ok(this)
    }

    /// The process that made the file.
    pub(super) fn owner(&self) -> u32 {
        self.owner
    }

    pub(super) fn push(&mut self, event: &Value) {
        if std::mem::replace(&mut self.has_events, true) {
            self.held.push(b',');
        }
        self.held.push(b'\n');
        // Writing a value to memory cannot fail, and `flush` keeps its error for the next caller.
        let _ = serde_json::to_writer(&mut self.held, event);
        if self.held.len() >= CHUNK {
            let _ = self.flush();
        }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if self.failure.is_none() && self.is_behind() {
            self.failure = self.write().err().map(|error| failure(&self.path, error));
        }
        self.held.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Whether there are events that are not on disk yet.
    pub(super) fn is_behind(&self) -> bool {
        !self.held.is_empty()
    }

    /// The first write that failed. The file ends there.
    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Flushes, and asks the file system for the errors that it reports late, as NFS does a quota.
    pub(super) fn sync(&mut self) {
        if self.flush().is_ok()
            && let Err(error) = self.file.sync_data()
            // A device such as /dev/null has nothing to synchronize.
            && error.kind() != io::ErrorKind::InvalidInput
        {
            self.failure = Some(failure(&self.path, error));
        }
    }

    /// Flushes, and lets another trace claim the file although this one is still open.
    pub(super) fn close(&mut self) {
        let _ = self.flush();
        // SAFETY: the descriptor is open.
        unsafe { libc::flock(self.file.as_raw_fd(), libc::LOCK_UN) };
    }

    fn write(&mut self) -> io::Result<()> {
        let length = self.held.len() as u64;
        self.held.extend_from_slice(TAIL);
        let written = self.file.write_all_at(&self.held, self.end);
        match written {
            Ok(()) => self.end += length,
            // On a full disk, go back to the last complete list. Its tail needs no new space.
            Err(_) => {
                let _ = self.file.set_len(self.end + TAIL.len() as u64);
                let _ = self.file.write_all_at(TAIL, self.end);
            }
        }
        written
    }
}

fn failure(path: &Path, error: io::Error) -> Error {
    Error::caused_by(
        ErrorKind::Io,
        format_args!("write the trace {path:?}"),
        error,
    )
    .remedy("name a regular file in a directory that exists and has room")
}

/// Empties the file, unless another trace is being written to it, as by another rank.
fn claim(path: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.write(true).create(true).truncate(false).open(path);
    let file = file.map_err(|error| failure(path, error))?;
    // SAFETY: the descriptor is open.
    let locked = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0;
    // Other errors come from file systems without locks, which can still take a trace.
    if !locked && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock {
        let operation = format!("write the trace {path:?}");
        let error = Error::new(
            ErrorKind::InUse,
            operation,
            "another trace is being written to it",
        );
        return Err(error.remedy("put %r (the rank) or %p (the process id) in its name"));
    }
    file.set_len(0).map_err(|error| failure(path, error))?;
    Ok(file)
}

fn expand(pattern: &Path, pid: u32, rank: u32) -> PathBuf {
    let mut path = Vec::new();
    let mut bytes = pattern.as_os_str().as_bytes().iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match bytes.next_if(|next| byte == b'%' && b"pr%".contains(next)) {
            Some(b'p') => path.extend(pid.to_string().bytes()),
            Some(b'r') => path.extend(rank.to_string().bytes()),
            _ => path.push(byte),
        }
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_and_other_percent_signs_stay() {
        let expanded = expand(Path::new("run 100%/%r-%p.%%p.%x%"), 4321, 7);
        assert_eq!(expanded, Path::new("run 100%/7-4321.%p.%x%"));
    }
}
