//! The device nodes and the topology in sysfs.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};
use std::ops::Range;
use std::ptr::null_mut;

use libc::{DIR, FILE, dirent, sem_t};

use super::{fail, text};
use crate::abi::IOCTL_TYPE;
use crate::process;

const TOPOLOGY: &str = "/sys/devices/virtual/kfd/kfd/topology/";

/// The minor number of the first GPU's render node.
const FIRST_MINOR: usize = 128;

/// Opens a render node by its minor number, or else `/dev/kfd`.
pub(super) fn open_device(minor: Option<usize>) -> c_int {
    let Some(driver) = process::start() else {
        return fail(libc::EINVAL, -1);
    };
    let gpu = minor.and_then(|minor| minor.checked_sub(FIRST_MINOR));
    (driver.device_file.open(gpu)).unwrap_or_else(|errno| fail(errno.0, -1))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller keeps the contract of `open`.
    unsafe {
        let minor = render_minor(text(path));
        if text(path) == "/dev/kfd" || minor.is_some() {
            return open_device(minor);
        }
        let next = next!(c"open": unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int);
        next.map_or(-1, |open| open(path, flags, mode))
    }
}

/// Rust's name for it. On x86-64 the two are one function.
#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { open(path, flags, mode) }
}

/// Until the process turns to amdkfd, a render node is one of the machine's own.
fn render_minor(path: &str) -> Option<usize> {
    let minor = path.strip_prefix("/dev/dri/renderD")?.parse().ok();
    minor.filter(|_| process::running().is_some())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let [number, kind, ..] = request.to_le_bytes();
    // SAFETY: the caller keeps the contract of `ioctl`.
    unsafe {
        if kind == IOCTL_TYPE
            && let Some(result) = process::ioctl(fd, number, argument)
        {
            return result.map_or_else(|errno| fail(errno.0, -1), |()| 0);
        }
        let next = next!(c"ioctl": unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int);
        next.map_or(-1, |ioctl| ioctl(fd, request, argument))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
    type Fopen = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE;
    // SAFETY: the caller keeps the contract of `fopen`.
    unsafe {
        let Some(name) = text(path).strip_prefix(TOPOLOGY) else {
            return next!(c"fopen": Fopen).map_or(null_mut(), |fopen| fopen(path, mode));
        };
        match process::start().and_then(|driver| driver.topology.file(name)) {
            Some(contents) => memory_file(&contents),
            None => fail(libc::ENOENT, null_mut()),
        }
    }
}

fn memory_file(contents: &str) -> *mut FILE {
    // SAFETY: the stream owns its buffer, and is written only if it exists.
    unsafe {
        let file = libc::fmemopen(null_mut(), contents.len() + 1, c"w+".as_ptr());
        if !file.is_null() {
            libc::fwrite(contents.as_ptr().cast(), 1, contents.len(), file);
            libc::rewind(file);
        }
        file
    }
}

/// An open `topology/nodes`. Its address stands in for a `DIR`.
struct NodeListing {
    remaining: Range<usize>,
    entry: dirent,
}

thread_local! {
    // SAFETY: all zeros is an empty range and a blank entry.
    static LISTING: UnsafeCell<NodeListing> = const { unsafe { std::mem::zeroed() } };
}

fn listing() -> *mut NodeListing {
    LISTING.with(UnsafeCell::get)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut DIR {
    // SAFETY: the caller keeps the contract of `opendir`, and the listing is this thread's.
    unsafe {
        if text(path).strip_prefix(TOPOLOGY) != Some("nodes") {
            let next = next!(c"opendir": unsafe extern "C" fn(*const c_char) -> *mut DIR);
            return next.map_or(null_mut(), |opendir| opendir(path));
        }
        let Some(driver) = process::running() else {
            return fail(libc::ENOENT, null_mut());
        };
        (*listing()).remaining = 0..driver.topology.node_count();
        listing().cast()
    }
}

/// # Safety
/// The caller keeps the contract of `readdir`, and `next` is such a function.
unsafe fn read_entry(dir: *mut DIR, next: Option<Readdir>) -> *mut dirent {
    // SAFETY: the caller's promise, and the listing is this thread's.
    unsafe {
        if dir != listing().cast() {
            return next.map_or(null_mut(), |readdir| readdir(dir));
        }
        let NodeListing { remaining, entry } = &mut *listing();
        let Some(node) = remaining.next() else {
            return null_mut();
        };
        for (to, from) in entry.d_name.iter_mut().zip(format!("{node}\0").bytes()) {
            *to = from as c_char;
        }
        entry
    }
}

type Readdir = unsafe extern "C" fn(*mut DIR) -> *mut dirent;

#[unsafe(no_mangle)]
unsafe extern "C" fn readdir(dir: *mut DIR) -> *mut dirent {
    // SAFETY: the caller keeps the contract of `readdir`.
    unsafe { read_entry(dir, next!(c"readdir": Readdir)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn readdir64(dir: *mut DIR) -> *mut dirent {
    // SAFETY: the caller keeps the contract of `readdir64`, whose entries have the same layout.
    unsafe { read_entry(dir, next!(c"readdir64": Readdir)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn closedir(dir: *mut DIR) -> c_int {
    if dir == listing().cast() {
        return 0;
    }
    // SAFETY: the caller keeps the contract of `closedir`.
    unsafe {
        let next = next!(c"closedir": unsafe extern "C" fn(*mut DIR) -> c_int);
        next.map_or(-1, |closedir| closedir(dir))
    }
}

/// Keeps ROCr 5.2 from sharing its performance counters with every process through `/dev/shm`.
#[unsafe(no_mangle)]
unsafe extern "C" fn sem_open(
    name: *const c_char,
    flags: c_int,
    mode: c_uint,
    value: c_uint,
) -> *mut sem_t {
    type SemOpen = unsafe extern "C" fn(*const c_char, c_int, ...) -> *mut sem_t;
    // SAFETY: the caller keeps the contract of `sem_open`.
    unsafe {
        if text(name).ends_with("hsakmt_semaphore") {
            return fail(libc::EACCES, libc::SEM_FAILED);
        }
        let next = next!(c"sem_open": SemOpen);
        next.map_or(libc::SEM_FAILED, |open| open(name, flags, mode, value))
    }
}
