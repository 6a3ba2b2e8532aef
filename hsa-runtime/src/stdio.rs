//! Writing to the process's standard streams without losing anything.

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

/// Writes all of `bytes`, and waits for room even if the stream is non-blocking, as a pipe that is
/// shared with Node.js or `ssh` often is.
///
/// This takes no lock of `io::stdout`, which the thread that waits for a kernel may be holding, and
/// it needs no free descriptor.
pub(crate) fn write_all(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    let stream = stream.as_fd();
    // SAFETY: the descriptor is borrowed for the whole call, and the file never closes it.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(stream.as_raw_fd()) });
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => wait_for_room(stream),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Also returns on a signal or a broken stream, which the next write finds out about.
fn wait_for_room(stream: BorrowedFd<'_>) {
    let mut request = libc::pollfd {
        fd: stream.as_raw_fd(),
        events: libc::POLLOUT,
        revents: 0,
    };
    // SAFETY: `request` is one valid entry.
    unsafe { libc::poll(&mut request, 1, -1) };
}

/// The line that stands in the output for something that is missing from it.
pub(crate) fn loss_notice(what: impl std::fmt::Display) -> Vec<u8> {
    format!("hsa-rs: {what}\n").into_bytes()
}
