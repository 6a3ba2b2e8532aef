//! Kernel metadata, read from the loaded code itself, so that it works under any runtime.
//!
//! A code object's first segment holds its ELF header, its symbols, its metadata note and its
//! kernel descriptors. Loaders copy all of it to the GPU.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{AddressSpace, Block};

const NT_AMDGPU_METADATA: u32 = 32;
const PAGE: u64 = 4096;
/// When more descriptors than this are known, those of unloaded code are forgotten.
const FIRST_SWEEP: usize = 4096;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
pub(crate) struct Kernel {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".kind", default)]
    pub kind: String,
    #[serde(rename = ".args", default)]
    pub args: Vec<Arg>,
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_size: u32,
    #[serde(rename = ".kernarg_segment_align")]
    pub kernarg_align: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_group: u32,
    #[serde(rename = ".reqd_workgroup_size", default)]
    pub required_group: Option<[u32; 3]>,
    #[serde(rename = ".uniform_work_group_size", default)]
    pub uniform_groups: u32,
    #[serde(rename = ".uses_dynamic_stack", default)]
    pub dynamic_stack: bool,
    /// It has one of the variables through which OpenMP's runtime learns a kernel's mode.
    #[serde(skip)]
    pub is_openmp: bool,
    /// Shared by the kernels of an image: it has a constructor that has not been submitted.
    #[serde(skip)]
    pub awaits_constructor: Arc<AtomicBool>,
}

#[derive(Deserialize)]
pub(crate) struct Arg {
    #[serde(rename = ".offset")]
    pub offset: u32,
    #[serde(rename = ".size")]
    pub size: u32,
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

struct Known {
    block: u64,
    kernel: Option<Arc<Kernel>>,
    /// The `generation` in which it was last seen to be there.
    generation: u64,
    /// The image's address, and a hash of its first segment.
    image: Option<(u64, u64)>,
}

#[derive(Default)]
struct State {
    /// By the descriptor's address.
    known: HashMap<u64, Known>,
    generation: u64,
    sweep_at: usize,
}

#[derive(Default)]
pub(crate) struct Images(Mutex<State>);

impl Images {
    /// Code has been loaded, perhaps where other code was.
    pub fn invalidate(&self) {
        self.0.lock().generation += 1;
    }

    /// The metadata of the kernel with this descriptor, if it has any.
    pub fn kernel(&self, memory: &AddressSpace, gpu: usize, object: u64) -> Option<Arc<Kernel>> {
        // What a GPU without access fails to read must not be remembered for the others.
        let block = memory.find(object).filter(|it| it.gpus().contains(gpu))?;
        let mut state = self.0.lock();
        let generation = state.generation;
        let known = state.known.get_mut(&object);
        let known = known.filter(|known| known.block == block.id);
        if let Some(known) = known.as_ref().filter(|it| it.generation == generation) {
            return known.kernel.clone();
        }
        let found = first_segment(memory, gpu, &block, object);
        let image = found.as_ref().map(|(base, bytes)| (*base, hash(bytes)));
        if let Some(known) = known.filter(|known| known.image == image) {
            known.generation = generation;
            return known.kernel.clone();
        }
        state.sweep(memory);
        let entry = |kernel| Known {
            block: block.id,
            kernel,
            generation,
            image,
        };
        state.known.insert(object, entry(None));
        let (base, bytes) = found?;
        for (offset, kernel) in parse(&bytes)? {
            let address = base.wrapping_add(offset);
            state.known.insert(address, entry(Some(Arc::new(kernel))));
        }
        state.known[&object].kernel.clone()
    }
}

impl State {
    fn sweep(&mut self, memory: &AddressSpace) {
        if self.known.len() > self.sweep_at.max(FIRST_SWEEP) {
            let live = |address, id| memory.find(address).is_some_and(|block| block.id == id);
            self.known.retain(|&address, it| live(address, it.block));
            self.sweep_at = 2 * self.known.len();
        }
    }
}

fn hash(bytes: &[u8]) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes)
}

/// The address and bytes of the segment that starts with an ELF header and holds a descriptor.
/// The dynamic table, which lies in a later segment, is appended to the bytes.
fn first_segment(
    memory: &AddressSpace,
    gpu: usize,
    block: &Block,
    object: u64,
) -> Option<(u64, Vec<u8>)> {
    let read = |address: u64, len: u64| {
        let mut bytes = vec![0; len.min(block.end() - address) as usize];
        memory.read(gpu, address, &mut bytes).map(|()| bytes)
    };
    let pages = (block.address().div_ceil(PAGE)..=object / PAGE).rev();
    let base = (pages.map(|page| page * PAGE))
        .find(|&page| read(page, 4).is_some_and(|magic| magic == elf::ELFMAG))?;
    let head = read(base, PAGE)?;
    let first = segments(&head)?
        .iter()
        .find(|it| it.p_type(LE) == elf::PT_LOAD)?;
    let len = first.p_filesz(LE);
    let holds = first.p_offset(LE) == 0 && first.p_vaddr(LE) == 0 && object - base < len;
    let mut bytes = holds.then(|| read(base, len))??;
    let table = segments(&head)?
        .iter()
        .find(|it| it.p_type(LE) == elf::PT_DYNAMIC)?;
    let address = base.checked_add(table.p_vaddr(LE))?;
    bytes.extend((address < block.end()).then(|| read(address, table.p_filesz(LE)))??);
    Some((base, bytes))
}

fn segments(bytes: &[u8]) -> Option<&[ProgramHeader64<LE>]> {
    let header = FileHeader64::<LE>::parse(bytes).ok()?;
    header.program_headers(LE, bytes).ok()
}

/// Each kernel, with the offset of its descriptor.
fn parse(bytes: &[u8]) -> Option<Vec<(u64, Kernel)>> {
    let segments = segments(bytes)?;
    let first = segments.iter().find(|it| it.p_type(LE) == elf::PT_LOAD)?;
    let (bytes, table) = bytes.split_at_checked(first.p_filesz(LE) as usize)?;
    let table: &[Dyn64<LE>] = object::pod::slice_from_all_bytes(table).ok()?;
    let tagged = |tag: u32| {
        let entry = table.iter().find(|it| it.d_tag.get(LE) == u64::from(tag))?;
        bytes.get(entry.d_val.get(LE) as usize..)
    };
    // The second word of the hash table counts the symbols.
    let count = u32::from_le_bytes(tagged(elf::DT_HASH)?.get(4..8)?.try_into().ok()?);
    let (symbols, _) =
        object::pod::slice_from_bytes::<Sym64<LE>>(tagged(elf::DT_SYMTAB)?, count as usize).ok()?;
    let names = tagged(elf::DT_STRTAB)?;
    let offsets: HashMap<&[u8], u64> = (symbols.iter())
        .filter_map(|symbol| {
            let name = names.get(symbol.st_name.get(LE) as usize..)?;
            let name = std::ffi::CStr::from_bytes_until_nul(name).ok()?;
            Some((name.to_bytes(), symbol.st_value.get(LE)))
        })
        .collect();

    let mut kernels = Vec::new();
    for mut notes in segments.iter().filter_map(|it| it.notes(LE, bytes).ok()?) {
        while let Ok(Some(note)) = notes.next() {
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                kernels.extend(rmp_serde::from_slice::<Metadata>(note.desc()).ok()?.kernels);
            }
        }
    }
    let awaits = Arc::new(AtomicBool::new(kernels.iter().any(|it| it.kind == "init")));
    let place = |mut kernel: Kernel| {
        kernel.awaits_constructor = awaits.clone();
        let has = |suffix| offsets.contains_key(format!("{}{suffix}", kernel.name).as_bytes());
        kernel.is_openmp = has("_kernel_environment") || has("_exec_mode");
        Some((*offsets.get(kernel.symbol.as_bytes())?, kernel))
    };
    Some(kernels.into_iter().filter_map(place).collect())
}
