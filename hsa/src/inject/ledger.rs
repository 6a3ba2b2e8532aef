//! The record of acquisitions and releases.

use std::collections::{BTreeMap, BTreeSet};

/// Something that one HSA call acquires and another releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// A count of `hsa_init`. Its handle is 0.
    Runtime,
    /// A block from a pool, by its address.
    Memory,
    /// Locked memory, by its host address.
    Lock,
    /// A signal.
    Signal,
    /// A queue, by its pointer.
    Queue,
    /// A code object reader.
    Reader,
    /// An executable.
    Executable,
    /// A reserved range of addresses, by its start.
    AddressRange,
    /// Memory without an address, by its handle.
    PhysicalMemory,
    /// Such memory mapped into a range, by its address.
    Mapping,
    /// Memory of another process, by its address here.
    ImportedMemory,
}

/// What the layer has seen acquired and released.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    accounts: BTreeMap<Resource, Account>,
    violations: Vec<String>,
}

#[derive(Clone, Debug, Default)]
struct Account {
    /// With a count, since the runtime, and one address under a lock, can be held twice.
    held: BTreeMap<u64, usize>,
    count: usize,
    acquired: u64,
    refused: BTreeSet<u64>,
}

impl Ledger {
    /// The handles of `resource` that are acquired and not released.
    pub fn held(&self, resource: Resource) -> Vec<u64> {
        let held = self
            .accounts
            .get(&resource)
            .into_iter()
            .flat_map(|account| &account.held);
        held.flat_map(|(&handle, &count)| std::iter::repeat_n(handle, count))
            .collect()
    }

    /// Everything that is held, but for what a release was tried on and failed.
    pub fn unreleased(&self) -> Vec<(Resource, u64)> {
        let accounts = self.accounts.iter();
        let unreleased = accounts.flat_map(|(&resource, account)| {
            let handles = account
                .held
                .keys()
                .filter(|handle| !account.refused.contains(handle));
            handles.map(move |&handle| (resource, handle))
        });
        unreleased.collect()
    }

    /// How many of `resource` were ever acquired.
    pub fn acquired(&self, resource: Resource) -> u64 {
        self.accounts
            .get(&resource)
            .map_or(0, |account| account.acquired)
    }

    /// Each release of something that was not held: released already, never acquired, or acquired
    /// outside this layer.
    pub fn violations(&self) -> &[String] {
        &self.violations
    }

    pub(super) fn count(&self, resource: Resource) -> usize {
        self.accounts
            .get(&resource)
            .map_or(0, |account| account.count)
    }

    pub(super) fn acquire(&mut self, resource: Resource, handle: u64) {
        self.hold(resource, handle).acquired += 1;
    }

    /// Returns whether it was held.
    pub(super) fn release(&mut self, resource: Resource, handle: u64) -> bool {
        let account = self.accounts.entry(resource).or_default();
        let Some(count) = account.held.get_mut(&handle) else {
            self.violations.push(format!(
                "{resource:?} {handle:#x} was released but not held"
            ));
            return false;
        };
        *count -= 1;
        if *count == 0 {
            account.held.remove(&handle);
        }
        account.count -= 1;
        account.refused.remove(&handle);
        true
    }

    /// Undoes a release that failed.
    pub(super) fn refuse(&mut self, resource: Resource, handle: u64) {
        self.hold(resource, handle).refused.insert(handle);
    }

    fn hold(&mut self, resource: Resource, handle: u64) -> &mut Account {
        let account = self.accounts.entry(resource).or_default();
        *account.held.entry(handle).or_default() += 1;
        account.count += 1;
        account
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaks_double_releases_and_refusals_are_told_apart() {
        let mut ledger = Ledger::default();
        for handle in 1..=3 {
            ledger.acquire(Resource::Signal, handle);
        }
        assert!(ledger.release(Resource::Signal, 1));
        assert!(!ledger.release(Resource::Signal, 1));
        assert!(ledger.release(Resource::Signal, 2));
        ledger.refuse(Resource::Signal, 2);

        assert_eq!(
            ledger.violations(),
            ["Signal 0x1 was released but not held"]
        );
        assert_eq!(ledger.held(Resource::Signal), [2, 3]);
        assert_eq!(ledger.unreleased(), [(Resource::Signal, 3)]);
        assert_eq!(ledger.acquired(Resource::Signal), 3);
    }
}
