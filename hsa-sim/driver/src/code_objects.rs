//! Finds the file behind loaded code, as a debugger does, for the lines of source in a report.
//!
//! ROCr keeps a list of what it has loaded in `_amdgpu_r_debug`, in the form of the dynamic
//! linker's `r_debug`. Each entry has the load address and a URI of the file or the memory that
//! holds the code object ("Loaded Code Object Path Uniform Resource Identifier" in LLVM's
//! AMDGPUUsage.rst).

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use hsa_sim_gpu::CodeObject;

/// Offsets of `r_map` in `r_debug`, and of `l_addr`, `l_name` and `l_next` in `link_map`.
const FIRST: u64 = 8;
const BASE: u64 = 0;
const NAME: u64 = 8;
const NEXT: u64 = 24;

const MOST_ENTRIES: usize = 1 << 16;
const MOST_BYTES: u64 = 1 << 31;

static LIST: OnceLock<u64> = OnceLock::new();

/// Finds ROCr's list, before any GPU's thread needs it.
pub fn find_list() {
    if let Some(address) = list() {
        LIST.get_or_init(|| address);
    }
}

/// The code object that was loaded nearest below an address.
pub fn holding(address: u64) -> Option<CodeObject> {
    // Another thread may change the list meanwhile. Read through this file, a stale pointer is an
    // error and not a crash.
    let memory = File::open("/proc/self/mem").ok()?;
    let word = |at: u64| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, at).ok()?;
        Some(u64::from_le_bytes(bytes)).filter(|&word| word != 0)
    };
    let entries = std::iter::successors(word(LIST.get()? + FIRST), |entry| word(entry + NEXT));
    let (base, entry) = entries
        .take(MOST_ENTRIES)
        .filter_map(|entry| Some((word(entry + BASE)?, entry)))
        .filter(|&(base, _)| base <= address)
        .max()?;

    let mut uri = [0; 3 * libc::PATH_MAX as usize];
    memory.read_at(&mut uri, word(entry + NAME)?).ok()?;
    let uri = CStr::from_bytes_until_nul(&uri).ok()?.to_str().ok()?;
    let (place, range) = uri.split_once('#').unwrap_or((uri, ""));
    let file = match place.strip_prefix("file://") {
        Some(path) => {
            let path = Vec::from_iter(percent_encoding::percent_decode_str(path));
            File::open(OsStr::from_bytes(&path)).ok()?
        }
        None => memory,
    };
    let field = |name: &str| {
        let text = range
            .split('&')
            .find_map(|field| field.strip_prefix(name))?;
        match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        }
    };
    let size = field("size=").or_else(|| Some(file.metadata().ok()?.len()))?;
    let mut bytes = vec![0; size.min(MOST_BYTES) as usize];
    file.read_exact_at(&mut bytes, field("offset=").unwrap_or(0))
        .ok()?;
    Some(CodeObject { base, bytes })
}

/// The address of `_amdgpu_r_debug`. Programs often load ROCr privately, so it is asked by name.
fn list() -> Option<u64> {
    // SAFETY: the names are C strings. With `RTLD_NOLOAD` no code is loaded or run, and closing
    // gives back only the reference that opening took.
    unsafe {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        let rocr = libc::dlopen(c"libhsa-runtime64.so.1".as_ptr(), flags);
        if rocr.is_null() {
            return None;
        }
        let list = libc::dlsym(rocr, c"_amdgpu_r_debug".as_ptr());
        libc::dlclose(rocr);
        Some(list.addr() as u64).filter(|&address| address != 0)
    }
}
