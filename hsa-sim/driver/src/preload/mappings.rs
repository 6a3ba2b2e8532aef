//! `mmap`, for the one kind of offset that is not in the device file.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};

use crate::device_file::DeviceFile;
use crate::process;

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    mut fd: c_int,
    mut offset: u64,
) -> *mut c_void {
    let driver =
        process::running().filter(|it| offset >= DeviceFile::FOREIGN && it.device_file.is(fd));
    let foreign = driver.and_then(|driver| driver.device_file.redirect(offset));
    if let Some(extent) = &foreign {
        (fd, offset) = (extent.as_fd().as_raw_fd(), extent.offset());
    }
    let [protection, flags, fd] = [protection, flags, fd].map(i64::from);
    // Not through `dlsym`, which may allocate: an allocator may be the caller.
    // SAFETY: the caller keeps the contract of `mmap`.
    unsafe { libc::syscall(libc::SYS_mmap, address, len, protection, flags, fd, offset) as _ }
}
