//! Allocating and freeing, and asking what an address is.

use std::ffi::{c_int, c_void};

use super::{Out, put};
use crate::capture;
use crate::device::{self, Gpu};
use crate::memory::{self, Kind, Memory, Reservation};
use crate::status::{Result, Status, call, require};
use crate::stream::Handle;
use crate::work::Work;

/// No bytes, and an allocation that fails, both leave a null pointer.
fn allocate(
    address: Out<u64>,
    size: usize,
    kind: Kind,
    make: impl FnOnce() -> Result<Memory>,
) -> Result {
    let address = address.ok_or(Status::INVALID_VALUE)?.write(0);
    require(isize::try_from(size).is_ok(), Status::OUT_OF_MEMORY)?;
    if size > 0 {
        *address = memory::publish(&make()?, kind)?;
    }
    Ok(())
}

fn allocate_on_host(address: Out<u64>, size: usize, kind: Kind) -> Result {
    capture::forbid_allocation()?;
    let make = || memory::on_host(device::current()?, size);
    allocate(address, size, kind, make)
}

#[unsafe(no_mangle)]
extern "C" fn hipMalloc(address: Out<u64>, size: usize) -> Status {
    call(|| {
        capture::forbid_allocation()?;
        let make = || device::current()?.allocate(size);
        allocate(address, size, Kind::Device, make)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostMalloc(address: Out<u64>, size: usize, flags: u32) -> Status {
    const COHERENT_AND_NOT: u32 = 0xc000_0000;
    call(|| {
        require(
            flags & COHERENT_AND_NOT != COHERENT_AND_NOT,
            Status::INVALID_VALUE,
        )?;
        allocate_on_host(address, size, Kind::Pinned { flags })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMallocManaged(address: Out<u64>, size: usize, flags: u32) -> Status {
    call(|| {
        require(size > 0 && [1, 2].contains(&flags), Status::INVALID_VALUE)?;
        allocate_on_host(address, size, Kind::Managed)
    })
}

/// Waits for the devices that can reach the memory, since programs count on HIP's doing so.
fn free(address: u64) -> Result {
    capture::forbid_allocation()?;
    if address == 0 {
        return Ok(());
    }
    let memory = memory::withdraw(address, Kind::is_allocated)?;
    if memory.is_on_host() {
        device::synchronize_all()
    } else {
        device::get(memory.device().index() as c_int)?.synchronize()
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipFree(address: u64) -> Status {
    call(|| free(address))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostFree(address: u64) -> Status {
    hipFree(address)
}

#[unsafe(no_mangle)]
extern "C" fn hipFreeHost(address: u64) -> Status {
    hipFree(address)
}

#[unsafe(no_mangle)]
extern "C" fn hipMallocAsync(address: Out<u64>, size: usize, stream: Handle) -> Status {
    call(|| {
        allocate(address, size, Kind::Device, || {
            let stream = stream.get()?;
            if !stream.capture.is_active() {
                return Ok(stream.submit(|stream| stream.alloc(size))?.share());
            }
            let allocate = || device::get(stream.device())?.allocate(size);
            let memory = stream
                .capture
                .take_freed(size, stream.device() as usize)
                .map_or_else(allocate, Ok)?;
            let reservation = Reservation::new(memory.clone());
            stream.capture.add(Work::Allocate(reservation))?;
            Ok(memory)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipFreeAsync(address: u64, stream: Handle) -> Status {
    call(|| {
        let stream = stream.get()?;
        if stream.capture.is_active() {
            let can_free = |(memory, kind): &(Memory, Kind)| {
                memory.address() == address && kind.is_allocated()
            };
            let (memory, _) = memory::describe(address)
                .filter(can_free)
                .ok_or(Status::INVALID_VALUE)?;
            return stream.capture.add(Work::Free(memory));
        }
        let memory = memory::withdraw(address, Kind::is_allocated)?;
        // SAFETY: HIP has the program order every use of the memory before this call.
        stream.submit(|stream| unsafe { stream.revoke_ptr(&memory) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetInfo(free: Out<usize>, total: Out<usize>) -> Status {
    call(|| {
        let device = &device::current()?.device;
        // What is cached is handed back as soon as an allocation needs it.
        let available = device.free_memory()? + device.memory_stats()?.cached;
        let _ = put(free, || Ok(available));
        let _ = put(total, || Ok(device.total_memory()));
        Ok(())
    })
}

/// A device's one pool is the cache of `hsa-runtime`.
#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetDefaultMemPool(pool: Out<&'static Gpu>, number: c_int) -> Status {
    call(|| put(pool, || device::get(number)))
}

/// The attributes that can be set are hints on reuse, where the cache follows its own policy.
#[unsafe(no_mangle)]
extern "C" fn hipMemPoolSetAttribute(
    pool: Option<&Gpu>,
    attribute: u32,
    value: *const c_void,
) -> Status {
    let is_valid = pool.is_some() && !value.is_null() && (1..=4).contains(&attribute);
    call(|| require(is_valid, Status::INVALID_VALUE))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemPoolTrimTo(pool: Option<&Gpu>, keep: usize) -> Status {
    call(|| {
        let gpu = pool.ok_or(Status::INVALID_VALUE)?;
        if gpu.device.memory_stats()?.cached > keep {
            gpu.device.trim()?;
        }
        Ok(())
    })
}

/// `hipPointerAttribute_t`.
#[derive(Default)]
#[repr(C)]
struct PointerAttributes {
    kind: u32,
    device: c_int,
    on_device: u64,
    on_host: u64,
    is_managed: c_int,
    flags: u32,
}

impl PointerAttributes {
    fn of(address: u64, memory: &Memory, kind: Kind) -> Self {
        const MANAGED: u32 = 3;
        let (kind, flags) = match kind {
            Kind::Pinned { flags } => (1, flags),
            Kind::Device | Kind::Variable => (2, 0),
            Kind::Managed | Kind::ManagedVariable => (MANAGED, 0),
        };
        Self {
            kind,
            device: memory.device().index() as c_int,
            on_device: address,
            on_host: if memory.is_on_host() { address } else { 0 },
            is_managed: (kind == MANAGED).into(),
            flags,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipPointerGetAttributes(attributes: Out<PointerAttributes>, address: u64) -> Status {
    const NO_DEVICE: c_int = -2;
    call(|| {
        put(attributes, || {
            require(address != 0, Status::INVALID_VALUE)?;
            Ok(match memory::describe(address) {
                Some((memory, kind)) => PointerAttributes::of(address, &memory, kind),
                None => PointerAttributes {
                    device: NO_DEVICE,
                    ..Default::default()
                },
            })
        })
    })
}

/// By the numbers of `hipPointer_attribute`.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipPointerGetAttribute(
    value: *mut u8,
    attribute: u32,
    address: u64,
) -> Status {
    call(|| {
        let memory = memory::describe(address).filter(|_| !value.is_null());
        let (memory, kind) = memory.ok_or(Status::INVALID_VALUE)?;
        let all = PointerAttributes::of(address, &memory, kind);
        let bytes: &[u8] = match attribute {
            // Here managed memory counts as the host's. The sizes too are those that HIP writes.
            2 if memory.is_on_host() => &1_u32.to_ne_bytes(),
            2 => &all.kind.to_ne_bytes(),
            3 => &all.on_device.to_ne_bytes(),
            4 if all.on_host == 0 => return Err(Status::INVALID_VALUE),
            4 => &all.on_host.to_ne_bytes(),
            8 => &[all.is_managed as u8],
            9 => &all.device.to_ne_bytes(),
            11 => &memory.address().to_ne_bytes(),
            12 => &(memory.len() as u32).to_ne_bytes(),
            _ => {
                return Err(super::refused::refuse(format_args!(
                    "hipPointerGetAttribute({attribute})"
                )));
            }
        };
        // SAFETY: the program gave room for the attribute's type.
        unsafe { value.copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostGetDevicePointer(on_device: Out<u64>, host: u64, flags: u32) -> Status {
    call(|| {
        put(on_device, || {
            let is_pinned = memory::find(host).is_some_and(|(memory, _)| memory.is_on_host());
            require(is_pinned && flags == 0, Status::INVALID_VALUE).map(|()| host)
        })
    })
}
