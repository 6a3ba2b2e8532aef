//! The `hsa` crate on its own.

mod agents;
mod borrowed;
mod copies;
mod executables;
mod faults;
mod ipc;
mod managed;
mod memory;
mod queues;
mod releases;
mod shares;
mod signals;
mod virtual_memory;

#[test]
fn every_handle_can_be_shared_and_printed() {
    use hsa::*;
    fn shared<T: Send + Sync + std::fmt::Debug>() {}
    shared::<(
        Runtime,
        Agent,
        Isa,
        MemoryPool,
        Allocation,
        LockedMemory,
        LockedVec<u8>,
        PointerInfo,
    )>();
    shared::<(
        Signal,
        Queue,
        Packet,
        Executable,
        KernelSymbol,
        VariableSymbol,
        Error,
    )>();
    shared::<(RawCopy, RawRectCopy, Transfer<Allocation, Allocation>)>();
    shared::<(AddressRange, PhysicalMemory, Mapping, ManagedMemory, DmaBuf)>();
    shared::<(
        ExportedMemory,
        ImportedMemory,
        ExportedSignal,
        ImportedSignal,
        IpcHandle,
    )>();
    assert_eq!(size_of::<Packet>(), 64);
}
