//! The life of a module's code: loading, constructors, destructors and unloading.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use hsa::{Error, Result};
use hsa_object::{KernelKind, Library};
use once_cell::sync::OnceCell;

use crate::device::Device;
use crate::heap::{Backing, Block, Home};
use crate::kernel::{Grid, Image, Plan, Signature};
use crate::memory::{Buffer, Lease};
use crate::order::Dependency;
use crate::queue::{Deadline, Owner, SyncPoint, Work};
use crate::stream::Stream;
use crate::submit::Submission;
use crate::sync::Mutex;

pub(super) struct Loaded {
    pub(super) device: Device,
    pub(super) library: Library,
    /// A library has hundreds of code objects, so each is loaded when it is first needed.
    images: Vec<OnceCell<Arc<Image>>>,
    /// Those of the code objects whose constructors have run.
    destructors: Mutex<Vec<Plan>>,
    /// The variables that have been asked for, by address. All buffers of one share its lease.
    globals: Mutex<BTreeMap<u64, Lease>>,
}

impl Loaded {
    pub(super) fn new(device: &Device, library: Library) -> Result<Arc<Self>> {
        let loaded = Self {
            device: device.clone(),
            images: vec![OnceCell::new(); library.code_object_count()],
            library,
            destructors: Mutex::default(),
            globals: Mutex::default(),
        };
        loaded.image(0)?;
        Ok(Arc::new(loaded))
    }

    /// Runs the constructors, and notes the destructors for later.
    ///
    /// # Safety
    ///
    /// Both must be sound to run.
    pub(super) unsafe fn construct(&self) -> Result<()> {
        for part in 0..self.images.len() {
            let (constructors, destructors) = (
                self.plans(part, KernelKind::Init)?,
                self.plans(part, KernelKind::Fini)?,
            );
            // SAFETY: the caller answers for them.
            unsafe { run(&self.device, &constructors) }
                .map_err(|error| error.context("run a module's constructors"))?;
            self.destructors.lock().extend(destructors);
        }
        Ok(())
    }

    pub(super) fn image(&self, part: usize) -> Result<&Arc<Image>> {
        self.images[part].get_or_try_init(|| {
            let object = self.library.code_object(part)?;
            let image = Image::load(&self.device, &object)?;
            super::managed::bind(&image, &object).map(|()| image)
        })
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

    /// The variable with this address and size.
    pub(super) fn global(&self, address: u64, size: usize, is_writable: bool) -> Lease {
        if size == 0 {
            return Lease::new(&self.device, None);
        }
        let mut globals = self.globals.lock();
        let create = || device_memory(&self.device, address, size, is_writable);
        globals.entry(address).or_insert_with(create).clone()
    }

    /// The work that may still use its variables.
    fn work_on_globals(&mut self) -> Vec<SyncPoint> {
        let blocks = self.globals.get_mut().values().filter_map(Lease::block);
        let mut work = Vec::new();
        for block in blocks {
            work.extend(block.unfinished());
            if block.is_exposed() {
                work.extend(self.device.context().tails());
            }
        }
        work
    }

    fn take_destructors(&mut self) -> Vec<Plan> {
        self.destructors.get_mut().drain(..).rev().collect()
    }

    fn take_images(&mut self) -> Vec<Arc<Image>> {
        self.images
            .drain(..)
            .filter_map(OnceCell::into_inner)
            .collect()
    }

    /// Runs the destructors and destroys every executable, whichever of those steps fail.
    pub(super) fn close(&mut self) -> Result<()> {
        let work = self.work_on_globals();
        self.device.context().wait_for_all(&work, Deadline::NEVER)?;
        let destructors = self.take_destructors();
        // SAFETY: whoever called `construct` has answered for them.
        let destructed = unsafe { run(&self.device, &destructors) }
            .map_err(|error| error.context("run a module's destructors"));
        drop(destructors);
        let images = self.take_images().into_iter();
        let closed = images.filter_map(Arc::into_inner).map(Image::close);
        Error::all(std::iter::once(destructed).chain(closed))
    }

    /// Does what [`close`](Self::close) does without waiting. Whatever has to wait goes on a stream
    /// of its own, which keeps the code loaded until then.
    fn unload_in_order(&mut self) -> Result<()> {
        let work = Vec::from_iter(self.work_on_globals().into_iter().map(Dependency::order));
        let destructors = self.take_destructors();
        let images = Vec::from_iter(self.take_images().into_iter().map(|it| it as Owner));
        if work.is_empty() && destructors.is_empty() {
            return Ok(());
        }
        let (device, context) = (&self.device, self.device.context());
        let barrier = |stream: &Stream, after| {
            stream.submitter().submit_marker(Submission {
                after,
                owners: &images,
                ..Submission::new(Work::Barrier)
            })
        };
        let outcome = (device.stream()).and_then(|stream| {
            stream.submitter().never_wait();
            barrier(&stream, &work)?;
            // SAFETY: whoever called `construct` has answered for them.
            unsafe { launch(&stream, &destructors) }?;
            barrier(&stream, &[])
        });
        match &outcome {
            Ok(_) => context.start_ticking(),
            Err(_) if work.is_empty() => {}
            Err(_) => (context.runtime).keep(images, "work may still use a module's variables"),
        }
        outcome.map(drop)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if self.device.context().check_process().is_ok()
            && let Err(error) = self.unload_in_order()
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
    if !plan.entry.services.is_empty() {
        let device = image.device();
        let write = |address, bytes: &[u8]| {
            let lease = device_memory(device, address, bytes.len(), true);
            let mut variable = Buffer::new(lease, bytes.len());
            change_variables(image, |stream| stream.upload_into(bytes, &mut variable))
        };
        (device.queues().services).prepare(&image.attachment, kernel, &write)?;
    }
    Ok(plan)
}

/// Lets `change` put copies to and from an image's variables on a stream, and waits for them.
pub(super) fn change_variables(
    image: &Arc<Image>,
    change: impl FnOnce(&Stream) -> Result<()>,
) -> Result<()> {
    let device = image.device();
    let stream = device.stream()?;
    let (changed, waited) = (change(&stream), stream.synchronize());
    if waited.is_err() && stream.submitter().tail().is_some() {
        let reason = "a copy to one of its variables may still run";
        device.context().runtime.keep(image.clone(), reason);
    }
    changed.and(waited)
}

/// Bytes of device memory that the caller keeps alive until the work on them has stopped.
pub(super) fn device_memory(
    device: &Device,
    address: u64,
    size: usize,
    is_writable: bool,
) -> Lease {
    let backing = Backing::Other {
        reachable_from: vec![device.agent().clone()],
        owner: Box::new(()),
    };
    let mut block = Block::new(address, size, Home::Device, backing);
    if !is_writable {
        block.tracker.get_mut().make_read_only();
    }
    Lease::new(device, Some(block))
}

/// Runs kernels without arguments on one work-item each, and waits for them.
///
/// # Safety
///
/// They must be sound to run.
unsafe fn run(device: &Device, kernels: &[Plan]) -> Result<()> {
    if kernels.is_empty() {
        return Ok(());
    }
    let stream = device.stream()?;
    // SAFETY: the caller answers for them.
    unsafe { launch(&stream, kernels) }?;
    stream.synchronize()
}

/// # Safety
///
/// As for [`run`].
unsafe fn launch(stream: &Stream, kernels: &[Plan]) -> Result<()> {
    kernels.iter().try_for_each(|kernel| {
        // SAFETY: the caller answers for it.
        unsafe { stream.launch_plan::<()>(kernel, &Grid::exact(1, 1), (), Location::caller()) }
    })
}
