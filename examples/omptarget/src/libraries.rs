//! The offload code that the program and its shared libraries have registered.

use std::ffi::CStr;
use std::slice;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};
use hsa_runtime::Device;
use parking_lot::RwLock;

use crate::abi::{Descriptor, Entry, Entry19};

const RELEASES: std::ops::RangeInclusive<u32> = 19..=22;
pub const SUPPORTED: &str = "this library runs programs built by clang 19 to 22";

/// The clauses of a `requires` directive.
const REVERSE_OFFLOAD: u64 = 2;
const UNIFIED_SHARED_MEMORY: u64 = 8;

struct Registered {
    id: u64,
    descriptor: usize,
    /// One for each architecture. They lie in the library itself, so must not outlive this value.
    images: Vec<&'static [u8]>,
    symbols: Vec<Symbol>,
}

/// A copy of a library's offload code, which stays good if another thread closes the library.
pub struct Library {
    pub image: Vec<u8>,
    pub symbols: Vec<Symbol>,
}

/// A kernel, of size zero, or a `declare target` variable or function.
#[derive(Clone)]
pub struct Symbol {
    pub host: usize,
    pub name: String,
    pub size: usize,
    pub flags: u32,
    /// If the symbol is the pointer to a variable that clang leaves with the host, its value.
    pub reference: Option<u64>,
}

/// `dlopen` takes this under the dynamic linker's lock, which ROCr or a tool may take too. So no work on a GPU is done while it is held.
static LIBRARIES: RwLock<Vec<Registered>> = RwLock::new(Vec::new());
static CHANGES: AtomicU64 = AtomicU64::new(0);
static UNIFIED: AtomicBool = AtomicBool::new(false);

/// The ids of the libraries that have kernels or variables.
pub fn ids() -> Vec<u64> {
    let libraries = LIBRARIES.read();
    let with_code = libraries.iter().filter(|it| !it.symbols.is_empty());
    with_code.map(|library| library.id).collect()
}

impl Registered {
    /// The image that a device can run, or else the reason why it cannot run the first.
    fn image_for(&self, device: &Device) -> Result<&[u8]> {
        let first = self.images.first().context("there is no device code")?;
        let fits = |image: &&&[u8]| device.check_compatible(image).is_ok();
        match self.images.iter().find(fits) {
            Some(image) => Ok(image),
            None => Ok(device.check_compatible(first).map(|()| first)?),
        }
    }
}

/// A library with its image for a device. `None` if it has gone, or has no such image: that is an
/// error only once one of its regions is to run.
pub fn copy_for(id: u64, device: &Device) -> Option<Library> {
    let libraries = LIBRARIES.read();
    let library = libraries.iter().find(|it| it.id == id)?;
    Some(Library {
        image: library.image_for(device).ok()?.to_vec(),
        symbols: library.symbols.clone(),
    })
}

/// Fails if there is offload code, and the device can run none of it.
pub fn check_any_fits(device: &Device) -> Result<()> {
    let mut outcome = Ok(());
    for library in LIBRARIES.read().iter().filter(|it| !it.images.is_empty()) {
        outcome = library.image_for(device).map(drop);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Says why a device has no kernel for a region.
pub fn explain_missing(region: usize, device: &Device) -> anyhow::Error {
    let libraries = LIBRARIES.read();
    let has_it = |it: &&Registered| it.symbols.iter().any(|symbol| symbol.host == region);
    let reason = (libraries.iter().find(has_it)).and_then(|it| it.image_for(device).err());
    reason.unwrap_or_else(|| anyhow!("no registered library has the region {region:#x}"))
}

/// Grows when a library comes or goes. A device catches up when it is next used.
pub fn changes() -> u64 {
    CHANGES.load(Relaxed)
}

/// Whether the program has `requires unified_shared_memory`.
pub fn share_memory() -> bool {
    UNIFIED.load(Relaxed)
}

/// # Safety
/// The descriptor is the compiler's, and stays loaded until it is unregistered.
pub unsafe fn register(descriptor: &Descriptor) -> Result<()> {
    check_release()?;
    // SAFETY: the caller's promise. rustc registers a descriptor that is all zeros.
    let (images, entries) = unsafe {
        let end = descriptor.images.add(descriptor.image_count as usize);
        let images = between(descriptor.images, end).iter();
        let images = images.map(|image| between(image.start, image.end));
        (images.collect(), entries(descriptor))
    };
    let mut symbols = Vec::new();
    for entry in entries {
        let version = entry.version;
        ensure!(version == 1, "an entry has version {version}: {SUPPORTED}");
        if entry.language != Entry::OPENMP {
            continue;
        }
        if entry.flags & Entry::REQUIRES != 0 {
            ensure!(
                entry.data & REVERSE_OFFLOAD == 0,
                "requires reverse_offload is not supported"
            );
            UNIFIED.fetch_or(entry.data & UNIFIED_SHARED_MEMORY != 0, Relaxed);
        } else if entry.address != 0 {
            // SAFETY: the compiler names every entry.
            let name = unsafe { CStr::from_ptr(entry.name) }.to_string_lossy();
            // SAFETY: a symbol of such a name is a pointer, which the linker has initialised.
            let read = || unsafe { *(entry.address as *const u64) };
            symbols.push(Symbol {
                host: entry.address,
                reference: name.ends_with("_decl_tgt_ref_ptr").then(read),
                name: name.into_owned(),
                size: entry.size,
                flags: entry.flags,
            });
        }
    }
    LIBRARIES.write().push(Registered {
        id: CHANGES.fetch_add(1, Relaxed),
        descriptor: std::ptr::from_ref(descriptor).addr(),
        images,
        symbols,
    });
    Ok(())
}

pub fn unregister(descriptor: *const Descriptor) {
    let mut libraries = LIBRARIES.write();
    libraries.retain(|library| library.descriptor != descriptor.addr());
    CHANGES.fetch_add(1, Relaxed);
}

/// A program asks for `libomptarget.so.N.1`, where N is the release of its compiler, so the name
/// under which this library was loaded tells the release before any structure is misread.
fn check_release() -> Result<()> {
    // SAFETY: `Dl_info` is pointers, which may be null. On success its file name is a C string.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(check_release as *const _, &mut info) == 0 {
            return Ok(());
        }
        CStr::from_ptr(info.dli_fname).to_string_lossy()
    };
    let suffix = path.rsplit_once("libomptarget.so.").map(|(_, rest)| rest);
    if let Some(release) = suffix.and_then(|rest| rest.split('.').next()?.parse().ok()) {
        ensure!(
            RELEASES.contains(&release),
            "the program was built by clang {release}: {SUPPORTED}"
        );
    }
    Ok(())
}

/// # Safety
/// The descriptor is the compiler's.
unsafe fn entries(descriptor: &Descriptor) -> Vec<Entry> {
    let (start, end) = (descriptor.entries, descriptor.entries_end);
    // SAFETY: the caller's promise. The first entry tells which layout they all have.
    unsafe {
        // Of clang 19's entries only that of `requires` starts with zero. Where it has its flags
        // and its few bits of data, the later layout has a pointer to a name.
        let is_19 = match *between(start, end) {
            [0, _, _, flags, ..] => flags & !(0xff << 32) == u64::from(Entry::REQUIRES),
            _ => true,
        };
        if is_19 {
            let entries = between::<Entry19>(start.cast(), end.cast());
            entries.iter().map(|&entry| entry.into()).collect()
        } else {
            between::<Entry>(start.cast(), end.cast()).to_vec()
        }
    }
}

/// # Safety
/// The pointers are equal or bound one array.
unsafe fn between<T>(start: *const T, end: *const T) -> &'static [T] {
    if start == end {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(start, end.offset_from_unsigned(start)) }
}
