//! The life of a module's code: loading, constructors, destructors and unloading.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use hsa::{Error, Result};
use hsa_object::{KernelKind, Library};
use once_cell::sync::OnceCell;

use crate::heap::{Backing, Block, Home};
use crate::kernel::{Image, Plan};
use crate::memory::Lease;
use crate::schedule::{Deadline, Owner};
use crate::{Buffer, Device, Grid, Signature};

/// How long a drop waits for destructors. They stay loaded until they do finish.
const DROP_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Loaded {
    pub(super) device: Device,
    pub(super) library: Library,
    /// A library has hundreds of code objects, so each is loaded when it is first needed.
    images: Vec<OnceCell<Arc<Image>>>,
    destructors: Vec<Plan>,
}

impl Loaded {
    /// # Safety
    ///
    /// The objects' constructors and destructors must be sound to run.
    pub(super) unsafe fn new(device: &Device, library: Library) -> Result<Arc<Self>> {
        let mut loaded = Self {
            device: device.clone(),
            images: vec![OnceCell::new(); library.code_object_count()],
            library,
            destructors: Vec::new(),
        };
        loaded.image(0)?;
        for part in 0..loaded.images.len() {
            let (constructors, destructors) = (
                loaded.plans(part, KernelKind::Init)?,
                loaded.plans(part, KernelKind::Fini)?,
            );
            // SAFETY: the caller answers for them.
            unsafe { run(device, &constructors, Deadline::NEVER) }
                .map_err(|error| error.context("run a module's constructors"))?;
            loaded.destructors.extend(destructors);
        }
        Ok(Arc::new(loaded))
    }

    pub(super) fn image(&self, part: usize) -> Result<&Arc<Image>> {
        self.images[part]
            .get_or_try_init(|| Image::load(&self.device, &self.library.code_object(part)?))
    }

    fn plans(&self, part: usize, kind: KernelKind) -> Result<Vec<Plan>> {
        let kernels = self.library.kernels_of(part).iter();
        (kernels.filter(|kernel| kernel.kind() == kind))
            .map(|kernel| {
                let image = self.image(part)?;
                plan::<()>(image, image.clone(), kernel)
            })
            .collect()
    }

    /// Runs the destructors and destroys every executable, whichever of those steps fail.
    pub(super) fn unload(&mut self, deadline: Deadline) -> Result<()> {
        let mut destructors = std::mem::take(&mut self.destructors);
        destructors.reverse();
        // SAFETY: whoever called `new` has answered for them.
        let destructed = unsafe { run(&self.device, &destructors, deadline) }
            .map_err(|error| error.context("run a module's destructors"));
        drop(destructors);
        let images = self.images.drain(..).filter_map(OnceCell::into_inner);
        let closed = images.filter_map(Arc::into_inner).map(Image::close);
        Error::all(std::iter::once(destructed).chain(closed))
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if self.device.check_process().is_ok()
            && let Err(error) = self.unload(Deadline::after(DROP_PATIENCE))
        {
            tracing::warn!(%error, "a dropped module was not unloaded cleanly");
        }
    }
}

/// Binds a kernel to a signature, and sets up the device services it asks for.
pub(super) fn plan<P: Signature>(
    image: &Arc<Image>,
    owner: Owner,
    kernel: &hsa_object::Kernel,
) -> Result<Plan> {
    let plan = Plan::new(image.clone(), owner, kernel, P::SHAPES)?;
    if plan.entry.needs_services {
        let device = image.device();
        let write = |address, bytes: &[u8]| {
            let stream = device.stream()?;
            let mut target = device_memory(device, address, bytes.len(), image.clone());
            stream.upload_into(bytes, &mut target)?;
            stream.synchronize()
        };
        (device.channels().services).prepare(&image.attachment, kernel, &write)?;
    }
    Ok(plan)
}

/// Bytes of device memory that `owner` keeps alive.
pub(super) fn device_memory<T: bytemuck::Pod>(
    device: &Device,
    address: u64,
    len: usize,
    owner: Owner,
) -> Buffer<T> {
    let backing = Backing::Other {
        reachable_from: vec![device.agent().clone()],
        owner: Box::new(owner),
    };
    let block = Block::new(address, len * size_of::<T>(), Home::Device, backing);
    Buffer::new(Lease::new(device, Some(block)), len)
}

/// Runs kernels without arguments on one work-item each, and waits for them.
///
/// # Safety
///
/// They must be sound to run.
unsafe fn run(device: &Device, kernels: &[Plan], deadline: Deadline) -> Result<()> {
    if kernels.is_empty() {
        return Ok(());
    }
    let stream = device.stream()?;
    for kernel in kernels {
        // SAFETY: the caller answers for it.
        unsafe { stream.launch_plan::<()>(kernel, Grid::exact(1, 1), &(), Location::caller()) }?;
    }
    stream.synchronize_until(deadline)
}
