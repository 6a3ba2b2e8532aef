//! The driver's state for one process, and what each ioctl does with it.

use std::ffi::c_void;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use hsa_sim_gpu::{FrontEnd, GpuSet, Machine, PAGE, TICK_NANOS, Violation, ticks};
use parking_lot::Mutex;

use crate::abi::{self, EINVAL, Errno, Ioctl, Result};
use crate::device_file::DeviceFile;
use crate::events::Events;
use crate::failures::Failures;
use crate::memory::{Memory, svm};
use crate::queues::{Poller, Queues};
use crate::settings::Settings;
use crate::topology::{Topology, gpu_id};

pub struct Driver {
    pub topology: Topology,
    pub device_file: Arc<DeviceFile>,
    pub machine: Arc<Machine>,
    pub memory: Mutex<Memory>,
    pub events: Arc<Events>,
    pub queues: Queues,
    pub failures: Failures,
    poller: Arc<Poller>,
}

/// Turns what the GPUs raise into events.
struct Interrupts {
    events: Arc<Events>,
    poller: Arc<Poller>,
}

impl FrontEnd for Interrupts {
    fn interrupt(&self, event_id: u32) {
        // The signal may have been destroyed since its value changed.
        let _ = self.events.set(event_id);
        self.poller.rouse();
    }

    fn code_object(&self, address: u64) -> Option<hsa_sim_gpu::CodeObject> {
        crate::code_objects::holding(address)
    }

    fn memory_fault(&self, violation: &Violation) {
        crate::log(violation);
        self.events.report_memory_fault(abi::MemoryException {
            not_present: (!violation.read_only).into(),
            read_only: violation.read_only.into(),
            // The hardware reports only the page.
            address: violation.address & !(PAGE - 1),
            gpu_id: gpu_id(violation.gpu),
            ..Default::default()
        });
    }
}

impl Driver {
    pub fn new(settings: Settings) -> std::io::Result<Self> {
        // Both take the dynamic linker's lock, the second only for the library's first thread. If a
        // constructor holds that during `dlopen`, this is the one thread that can have it.
        crate::code_objects::find_list();
        drop(std::thread::Builder::new().spawn(|| ())?.join());
        let (events, poller) = (Arc::new(Events::new()), Arc::<Poller>::default());
        let interrupts = Interrupts {
            events: events.clone(),
            poller: poller.clone(),
        };
        let machine = Machine::new(settings.machine.clone(), interrupts);
        let file = Arc::new(DeviceFile::new()?);
        Ok(Self {
            memory: Mutex::new(Memory::new(machine.clone(), file.clone(), &settings)),
            queues: Queues::new(machine.clone(), events.clone(), poller.clone(), &file)?,
            failures: Failures::new(settings.failure),
            topology: Topology { settings },
            device_file: file,
            machine,
            events,
            poller,
        })
    }

    /// # Safety
    /// `args`, and the addresses in it, are what amdkfd documents for this ioctl.
    pub unsafe fn ioctl(&'static self, ioctl: Ioctl, args: *mut c_void) -> Result {
        self.failures.admit(ioctl)?;
        // SAFETY: the caller's promise. Each arm reads `args` as the type of its own ioctl.
        unsafe {
            match ioctl {
                Ioctl::GetVersion => *cast(args)? = abi::VERSION,
                Ioctl::GetClockCounters => *cast(args)? = clock_counters(),
                Ioctl::GetApertures => self.get_apertures(cast(args)?),
                Ioctl::SetXnackMode => self.set_xnack_mode(cast(args)?)?,

                Ioctl::AllocMemory => self.allocate(cast(args)?)?,
                Ioctl::FreeMemory => self.free(*cast(args)?)?,
                Ioctl::MapMemory => self.change_mappings(cast(args)?, GpuSet::with)?,
                Ioctl::UnmapMemory => self.change_mappings(cast(args)?, GpuSet::without)?,
                Ioctl::AvailableMemory => self.available_memory(cast(args)?)?,
                Ioctl::Svm => self.svm(args.cast())?,
                Ioctl::ExportDmaBuf => self.memory.lock().export_dma_buf(cast(args)?)?,
                Ioctl::GetDmaBufInfo => self.memory.lock().dma_buf_info(cast(args)?)?,
                Ioctl::ImportDmaBuf => self.memory.lock().import_dma_buf(cast(args)?)?,
                Ioctl::IpcExport => self.memory.lock().ipc_export(cast(args)?)?,
                Ioctl::IpcImport => self.memory.lock().ipc_import(cast(args)?)?,

                Ioctl::CreateQueue => self.create_queue(args)?,
                Ioctl::DestroyQueue => self.queues.destroy(*cast(args)?)?,
                Ioctl::UpdateQueue => self.queues.update(cast(args)?)?,
                Ioctl::SetCuMask => self.set_cu_mask(cast(args)?)?,
                Ioctl::AllocQueueGws => self.queues.allocate_gws(cast(args)?)?,

                Ioctl::CreateEvent => self.events.create(cast(args)?)?,
                Ioctl::DestroyEvent => self.events.destroy(*cast(args)?)?,
                Ioctl::SetEvent => self.set_event(*cast(args)?)?,
                Ioctl::ResetEvent => self.events.reset(*cast(args)?)?,
                Ioctl::WaitEvents => self.wait_events(cast(args)?)?,

                // These set up hardware that the simulated GPU does without.
                Ioctl::AcquireVm
                | Ioctl::GetTileConfig
                | Ioctl::RuntimeEnable
                | Ioctl::SetMemoryPolicy
                | Ioctl::SetScratchBackingVa
                | Ioctl::SetTrapHandler => {}
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::ioctl`].
    unsafe fn get_apertures(&self, args: &mut abi::GetApertures) {
        let gpus = self.topology.gpus();
        let four_gib_at = |base: u64| [base, base + u64::from(u32::MAX)];
        for gpu in 0..gpus.min(args.count as usize) {
            let apertures = abi::Apertures {
                lds: four_gib_at(1 << 48),
                scratch: four_gib_at(2 << 48),
                gpuvm: [0x1_0000, (1 << 47) - 1],
                gpu_id: gpu_id(gpu),
            };
            // SAFETY: the caller has room for `count` of them.
            unsafe { args.apertures.add(gpu).write(apertures) };
        }
        args.count = gpus as u32;
    }

    /// # Safety
    /// As for [`Self::ioctl`].
    unsafe fn allocate(&self, args: &mut abi::AllocMemory) -> Result {
        let gpu = self.topology.gpu(args.gpu_id)?;
        // SAFETY: a process that registers its pages keeps them until it has freed the buffer.
        unsafe { self.memory.lock().allocate(gpu, args) }
    }

    fn free(&self, handle: u64) -> Result {
        let block = self.memory.lock().block(handle)?;
        if let Some(block) = block {
            self.queues.before_free(&block);
        }
        self.memory.lock().free(handle)
    }

    /// # Safety
    /// As for [`Self::ioctl`].
    unsafe fn change_mappings(
        &self,
        args: &mut abi::MapMemory,
        change: fn(GpuSet, usize) -> GpuSet,
    ) -> Result {
        let memory = self.memory.lock();
        let buffer = memory.block(args.handle)?.ok_or(EINVAL)?;
        let mut gpus = buffer.gpus();
        // SAFETY: the caller's promise.
        for &id in unsafe { array(args.gpu_ids.cast_mut(), args.count) }?.iter() {
            gpus = change(gpus, self.topology.gpu(id)?);
        }
        memory.set_gpus(&buffer, gpus)?;
        args.done = args.count;
        Ok(())
    }

    fn available_memory(&self, args: &mut abi::AvailableMemory) -> Result {
        args.bytes = self
            .memory
            .lock()
            .vram_free(self.topology.gpu(args.gpu_id)?);
        Ok(())
    }

    /// # Safety
    /// As for [`Self::ioctl`].
    unsafe fn svm(&self, args: *mut abi::Svm) -> Result {
        // SAFETY: the caller's promise. The attributes follow the structure.
        unsafe {
            let header: abi::Svm = *cast(args.cast())?;
            if !self.topology.settings.svm {
                return Err(Errno(libc::EPERM));
            }
            let pages = header.address..header.address.wrapping_add(header.size);
            let list = slice::from_raw_parts_mut(args.add(1).cast(), header.count as usize);
            let (memory, topology) = (self.machine.memory(), &self.topology);
            match header.operation {
                abi::svm::SET_ATTRIBUTES => svm::set(memory, topology, pages, list),
                abi::svm::GET_ATTRIBUTES => svm::get(memory, topology, pages, list),
                _ => Err(EINVAL),
            }
        }
    }

    /// A negative mode asks for the current one.
    fn set_xnack_mode(&self, mode: &mut i32) -> Result {
        let (memory, settings) = (self.machine.memory(), &self.topology.settings);
        if *mode < 0 {
            *mode = memory.has_xnack().into();
        } else if self.queues.count() != 0 {
            return Err(Errno(libc::EBUSY));
        } else if *mode > 0 && !(settings.svm && settings.chip.has_xnack) {
            return Err(Errno(libc::EPERM));
        } else {
            memory.set_xnack(*mode > 0);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::ioctl`].
    unsafe fn create_queue(&'static self, args: *mut c_void) -> Result {
        // SAFETY: the caller's promise. The longer structure comes with this type of queue.
        unsafe {
            if cast::<abi::CreateQueue>(args)?.queue_type == abi::queue_type::SDMA_BY_ENGINE {
                let abi::CreateQueueOnEngine { queue, engine, .. } = cast(args)?;
                self.queues.create(&self.topology, queue, Some(*engine))
            } else {
                self.queues.create(&self.topology, cast(args)?, None)
            }
        }
    }

    /// # Safety
    /// As for [`Self::ioctl`].
    unsafe fn set_cu_mask(&self, args: &abi::SetCuMask) -> Result {
        if !args.bits.is_multiple_of(32) {
            return Err(EINVAL);
        }
        // SAFETY: the caller's promise.
        let mask = unsafe { array(args.mask.cast_mut(), args.bits / 32) }?;
        self.queues.set_compute_units(args.queue_id, mask)
    }

    /// ROCr sets a signal's event when it stores to the signal, which a queue may be waiting for.
    fn set_event(&self, id: u32) -> Result {
        self.machine.wake();
        self.poller.rouse();
        self.events.set(id)
    }

    /// # Safety
    /// As for [`Self::ioctl`].
    unsafe fn wait_events(&self, args: &mut abi::WaitEvents) -> Result {
        // SAFETY: the caller's promise.
        let events = unsafe { array(args.events, args.count) }?;
        let timeout = Duration::from_millis(args.timeout_ms.into());
        // A thread that goes to sleep has often just rung a doorbell.
        let rouse = || self.poller.rouse();
        let fired = (self.events).wait(events, args.wait_for_all != 0, timeout, rouse)?;
        args.timed_out = (!fired).into();
        Ok(())
    }
}

fn clock_counters() -> abi::ClockCounters {
    let gpu = ticks();
    abi::ClockCounters {
        gpu,
        cpu: gpu * TICK_NANOS,
        system: gpu * TICK_NANOS,
        system_frequency: 1_000_000_000,
    }
}

/// # Safety
/// `args` is null, or points to a `T` that nothing else uses during the ioctl.
unsafe fn cast<'a, T>(args: *mut c_void) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { args.cast::<T>().as_mut() }.ok_or(Errno(libc::EFAULT))
}

/// # Safety
/// `first` is null, or points to `count` of `T` that nothing else uses during the ioctl.
unsafe fn array<'a, T>(first: *mut T, count: u32) -> Result<&'a mut [T]> {
    if first.is_null() || count == 0 {
        return Err(EINVAL);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts_mut(first, count as usize) })
}
