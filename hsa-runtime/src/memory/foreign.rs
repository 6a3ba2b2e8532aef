//! Memory that another library in the process owns.

use bytemuck::Pod;
use hsa::{Error, ErrorKind, LockedMemory, PointerInfo, Result};

use super::{Buffer, DevicePtr, HostBuffer, Lease, byte_size};
use crate::device::Device;
use crate::heap::{Backing, Block, Home, OwnedBlock};

impl<T: Pod> Buffer<T> {
    /// Wraps `len` elements of `device`'s memory that HIP, MPI or another library allocated.
    /// Dropping the buffer does not free them.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// use hsa_runtime::{Buffer, Device, DevicePtr};
    ///
    /// let gpu = Device::open(0)?;
    /// let theirs = gpu.agent().pool(hsa::PoolKind::Coarse)?.allocate(12)?;
    /// // SAFETY: `theirs` outlives the download, which waits for all work on the buffer.
    /// let mut ours = unsafe { Buffer::from_raw(&gpu, DevicePtr::new(theirs.address()), 3)? };
    /// let stream = gpu.stream()?;
    /// stream.fill(&mut ours, 0.5_f32)?;
    /// assert_eq!(stream.download(&ours)?, [0.5; 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails unless ROCr knows the whole range as one allocation of that GPU.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until all work on the buffer has finished, which
    /// [`synchronize`](Self::synchronize) waits for.
    pub unsafe fn from_raw(device: &Device, pointer: DevicePtr, len: usize) -> Result<Self> {
        let (address, size) = (pointer.address(), byte_size::<T>(len)?);
        let block = (size > 0).then(|| {
            let info = look_up::<T>(device, address, size)?;
            let info = info.filter(|info| info.owner() == Some(device.agent()));
            let info =
                info.ok_or_else(|| refusal(device, address, "it is not this GPU's memory"))?;
            let mut reachable_from = info.accessible().to_vec();
            reachable_from.push(device.agent().clone());
            Ok::<_, Error>(block(address, size, Home::Device, reachable_from))
        });
        Ok(Self::new(lease(device, block.transpose()?), len))
    }
}

impl<T: Pod> HostBuffer<T> {
    /// Wraps `len` elements of host memory that HIP, MPI or another library allocated as pinned or
    /// has pinned. Dropping the buffer leaves the memory and the pin alone.
    ///
    /// # Errors
    ///
    /// Fails unless ROCr knows the whole range as pinned. With the driver's SVM interface it does
    /// not know ranges that were pinned in place: copy those as plain slices.
    ///
    /// # Safety
    ///
    /// The elements must be initialised. They must stay allocated and pinned, and be used in no
    /// other way, while the buffer lives and until all work on it has finished.
    pub unsafe fn from_raw(device: &Device, pointer: *mut T, len: usize) -> Result<Self> {
        let (host, size) = (pointer as u64, byte_size::<T>(len)?);
        if size == 0 {
            return device.pinned(len);
        }
        let info = look_up::<T>(device, host, size)?;
        let on_host = info.filter(|info| !info.owner().is_some_and(|owner| owner.is_gpu()));
        let (base, info) = (on_host.and_then(|info| Some((info.host_base()?, info))))
            .filter(|(base, info)| (*base..*base + info.len() as u64).contains(&host))
            .ok_or_else(|| refusal(device, host, "ROCr does not know it as pinned host memory"))?;
        let address = info.agent_base() + (host - base);
        let block = block(address, size, Home::Pinned, info.accessible().to_vec());
        // SAFETY: the caller lends these elements, whose alignment `look_up` has checked.
        Ok(unsafe { Self::new(lease(device, Some(block)), host as usize, len) })
    }
}

impl Device {
    /// Pins `len` elements that the caller owns, for all GPUs, until [`HostBuffer::unpin`]. The
    /// caller has their address, so what [`Buffer::as_ptr`] says holds for them.
    ///
    /// # Errors
    ///
    /// `InUse` if they share a page with memory that is pinned already.
    ///
    /// # Safety
    ///
    /// The elements must be initialised and writable, and stay allocated until `unpin` has
    /// succeeded. They must be used in no other way while work or a guard uses them.
    #[doc(alias = "hipHostRegister")]
    pub unsafe fn pin_raw<T: Pod>(&self, pointer: *mut T, len: usize) -> Result<HostBuffer<T>> {
        self.context().check()?;
        let size = byte_size::<T>(len)?;
        if size == 0 {
            return self.pinned(len);
        }
        check_alignment::<T>(self, pointer as u64)?;
        let gpus = Device::agents()?;
        // SAFETY: the caller keeps the range allocated until it has been unlocked.
        let locked = unsafe { LockedMemory::new(pointer.cast(), size, &Vec::from_iter(&gpus)) };
        let locked = locked.map_err(|error| error.on(self.agent()))?;
        let address = locked.address();
        let backing = Backing::Other {
            reachable_from: gpus,
            owner: Box::new(locked),
        };
        let block = Block::new(address, size, Home::Pinned, backing);
        // SAFETY: the caller lends these elements, whose alignment has been checked.
        Ok(unsafe { HostBuffer::new(lease(self, Some(block)), pointer as usize, len) })
    }
}

fn check_alignment<T>(device: &Device, address: u64) -> Result<()> {
    if address.is_multiple_of(align_of::<T>() as u64) {
        return Ok(());
    }
    let reason = "it is not aligned for the element type";
    Err(refusal(device, address, reason))
}

/// What ROCr knows of `address`, provided that the range is aligned and does not overrun.
fn look_up<T>(device: &Device, address: u64, size: usize) -> Result<Option<PointerInfo>> {
    check_alignment::<T>(device, address)?;
    let Some(info) = device.context().runtime.pointer_info(address)? else {
        return Ok(None);
    };
    let holds = |base: u64| {
        let offset = address.checked_sub(base);
        offset.is_some_and(|offset| offset.saturating_add(size as u64) <= info.len() as u64)
    };
    if holds(info.agent_base()) || info.host_base().is_some_and(holds) {
        return Ok(Some(info));
    }
    let reason = format!(
        "{size} bytes overrun the allocation of {} bytes",
        info.len()
    );
    Err(refusal(device, address, &reason))
}

fn block(address: u64, size: usize, home: Home, reachable_from: Vec<hsa::Agent>) -> OwnedBlock {
    let owner = Box::new(());
    Block::new(
        address,
        size,
        home,
        Backing::Other {
            reachable_from,
            owner,
        },
    )
}

fn lease(device: &Device, block: Option<OwnedBlock>) -> Lease {
    let lease = Lease::new(device, block);
    lease.expose();
    lease
}

fn refusal(device: &Device, address: u64, reason: &str) -> Error {
    let operation = format!("wrap the memory at {address:#x}");
    let error = Error::new(ErrorKind::InvalidArgument, operation, reason).on(device.agent());
    error.remedy("check the pointer, its length and its device")
}
