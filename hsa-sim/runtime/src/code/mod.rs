//! Code object readers, executables, and their symbols.

pub mod elf;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sim_gpu::CodeObject;
use parking_lot::Mutex;

use self::elf::Symbol;
use crate::ledger::Entry;
use crate::memory::{Charge, Region};

/// Everything here by its handle, which is never reused.
#[derive(Default)]
pub struct Tables {
    pub readers: HashMap<u64, Reader>,
    pub executables: HashMap<u64, Executable>,
    /// The addresses of each loaded code object.
    pub loads: HashMap<u64, std::ops::Range<u64>>,
    pub symbols: HashMap<u64, Symbol>,
}

#[derive(Default)]
pub struct Code(pub Mutex<Tables>);

pub struct Reader {
    pub address: usize,
    /// The bytes as they were at first.
    pub original: Vec<u8>,
    /// Live executables that were loaded from it.
    pub users: usize,
    pub _entry: Entry,
}

pub struct Load {
    pub handle: u64,
    pub gpu: usize,
    pub reader: u64,
    pub region: Region,
    pub _charge: Charge,
    pub _entry: Entry,
}

pub struct Executable {
    pub loads: Vec<Load>,
    /// The handle of each symbol, by GPU and name.
    pub symbols: HashMap<(usize, Vec<u8>), u64>,
    pub frozen: bool,
    pub _entry: Entry,
}

impl Code {
    /// The loaded code object that holds an address, unless its reader is gone.
    pub fn holding(&self, address: u64) -> Option<CodeObject> {
        let tables = self.0.lock();
        let mut loads = tables.executables.values().flat_map(|it| &it.loads);
        let load = loads.find(|it| address.wrapping_sub(it.region.address()) < it.region.size())?;
        Some(CodeObject {
            base: load.region.address(),
            bytes: tables.readers.get(&load.reader)?.original.clone(),
        })
    }
}

pub fn new_handle() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0xc0de_0000);
    NEXT.fetch_add(16, Relaxed)
}
