//! Finding memory by its address.

use std::collections::BTreeMap;
use std::fmt;

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};
use parking_lot::RwLock;

use super::{AsSlice, SharedSlice, byte_size};

/// Owns memory, and finds it by any address inside it. This is what a runtime needs whose callers
/// pass bare pointers, as C programs do. Any thread may use it.
///
/// Each entry can carry a value `V`, such as the flags of its allocation. The map holds only what is
/// inserted, so other allocations pay nothing for it.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let stream = hsa_runtime::Device::open(0)?.stream()?;
/// let memory = hsa_runtime::AddressMap::new();
/// let address = memory.insert(&stream.zeros::<u8>(16)?)?; // malloc
/// stream.fill(&memory.get::<u32>(address + 8, 2)?, 7)?; // memset
/// assert_eq!(stream.download(&memory.get::<u32>(address, 4)?)?, [0, 0, 7, 7]);
/// memory.remove(address); // free
/// assert!(memory.find(address + 8).is_none());
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[doc(alias = "hipMemGetAddressRange", alias = "hipPointerGetAttributes")]
pub struct AddressMap<V = ()>(RwLock<BTreeMap<u64, (SharedSlice<u8>, V)>>);

impl AddressMap {
    /// Adds memory under the [address](SharedSlice::address) that GPUs use, and returns that.
    ///
    /// # Errors
    ///
    /// Empty memory is refused, and so is memory that overlaps an entry.
    pub fn insert(&self, memory: &impl AsSlice) -> Result<u64> {
        let address = memory.as_slice().view.address();
        self.insert_at(address, memory, ()).map(|()| address)
    }
}

impl<V> AddressMap<V> {
    /// An empty map.
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    /// Like [`insert`](Self::insert), with a value, and under any address. The host's address of
    /// memory that is pinned in place may differ from the GPUs'.
    pub fn insert_at(&self, address: u64, memory: &impl AsSlice, value: V) -> Result<()> {
        let bytes = memory.as_slice().cast::<u8>()?.share();
        let refuse = |kind, reason: &dyn fmt::Display| {
            let operation = format!("add {} bytes at {address:#x} to a map", bytes.len());
            Error::new(kind, operation, reason).on(bytes.device().agent())
        };
        let end = address.checked_add(bytes.len() as u64);
        let Some(end) = end.filter(|_| !bytes.is_empty()) else {
            let reason = "the range is empty or wraps round";
            return Err(
                refuse(ErrorKind::InvalidArgument, &reason).remedy("allocate at least one byte")
            );
        };
        let mut entries = self.0.write();
        if let Some((&start, (entry, _))) = entries.range(..end).next_back()
            && start + entry.len() as u64 > address
        {
            let reason = format!("they overlap the {} bytes at {start:#x}", entry.len());
            return Err(refuse(ErrorKind::InUse, &reason).remedy("remove those first"));
        }
        entries.insert(address, (bytes, value));
        Ok(())
    }

    /// Takes out the entry that starts at `address`.
    pub fn remove(&self, address: u64) -> Option<SharedSlice<u8>> {
        let (memory, _) = self.0.write().remove(&address)?;
        Some(memory)
    }

    /// The whole entry that holds `address`, and how many bytes into it that is.
    pub fn find(&self, address: u64) -> Option<(SharedSlice<u8>, usize)> {
        self.inspect(address, |memory, offset, _| (memory.clone(), offset))
    }

    /// Calls `look` with what [`find`](Self::find) would return, and with the entry's value. It
    /// must not use the map.
    pub fn inspect<R>(
        &self,
        address: u64,
        look: impl FnOnce(&SharedSlice<u8>, usize, &V) -> R,
    ) -> Option<R> {
        let entries = self.0.read();
        let (&start, (memory, value)) = entries.range(..=address).next_back()?;
        let offset = (address - start) as usize;
        (offset < memory.len()).then(|| look(memory, offset, value))
    }

    /// The `len` elements that start at `address`.
    ///
    /// # Errors
    ///
    /// `NotFound` if no entry holds the address, and `InvalidArgument` if the elements are not
    /// aligned or overrun their entry. With a `len` of 0, the address may be an entry's end.
    pub fn get<T: Pod>(&self, address: u64, len: usize) -> Result<SharedSlice<T>> {
        let size = byte_size::<T>(len)?;
        let operation = || format!("find {size} bytes at {address:#x}");
        let entries = self.0.read();
        let nearest = entries.range(..=address).next_back();
        let holder = nearest
            .map(|(&start, (entry, _))| (entry, (address - start) as usize))
            .filter(|(entry, offset)| *offset < entry.len() + usize::from(size == 0));
        let Some((entry, offset)) = holder else {
            let reason = "no allocation holds that address";
            return Err(Error::new(ErrorKind::NotFound, operation(), reason)
                .remedy("check the pointer, and that its memory has not been freed"));
        };
        if size > entry.len() - offset {
            let reason = format!(
                "they start {offset} bytes into an allocation of {}, and overrun it",
                entry.len()
            );
            let error = Error::new(ErrorKind::InvalidArgument, operation(), reason);
            return Err(error.on(entry.device().agent()).remedy("check the size"));
        }
        let bytes = entry.as_slice().slice(offset..offset + size)?;
        Ok(bytes.cast()?.share())
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    /// Keeps only the entries for which `keep` is true, given the address, the memory and the value
    /// of each. It must not use the map.
    pub fn retain(&self, mut keep: impl FnMut(u64, &SharedSlice<u8>, &V) -> bool) {
        let mut entries = self.0.write();
        let unwanted = entries.iter().filter(|(at, it)| !keep(**at, &it.0, &it.1));
        let unwanted = Vec::from_iter(unwanted.map(|(&address, _)| address));
        let removed = Vec::from_iter(unwanted.iter().map(|address| entries.remove(address)));
        // Dropping memory can call a tool, which may use the map.
        drop(entries);
        drop(removed);
    }
}

impl<V> Default for AddressMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> fmt::Debug for AddressMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressMap({} entries)", self.len())
    }
}
