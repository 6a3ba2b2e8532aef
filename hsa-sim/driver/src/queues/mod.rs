//! The process's hardware queues, of both kinds.

mod aql;
mod doorbell;
mod poller;
mod sdma;
mod sdma_packet;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hsa_sim_gpu::{Block, Extent, HIGHEST_PRIORITY, Machine};
use parking_lot::Mutex;

pub use poller::Poller;

use crate::abi::{
    AllocQueueGws, CreateQueue, EINVAL, ENOMEM, Errno, Result, UpdateQueue, queue_type,
};
use crate::chip::{HOST_ENGINES, QUEUES_PER_ENGINE};
use crate::device_file::DeviceFile;
use crate::events::Events;
use crate::topology::Topology;
use aql::AqlQueue;
use doorbell::Doorbell;
use poller::Activity;
use sdma::{SdmaCounts, SdmaQueue};

/// How long the poller stays awake after activity when nothing executes. A benchmark then sees
/// no sleep in a round trip. When kernels execute, they need the processor more.
const BENCHMARK_SPIN: Duration = Duration::from_millis(5);

pub struct Queues {
    machine: Arc<Machine>,
    events: Arc<Events>,
    poller: Arc<Poller>,
    doorbell_pages: Vec<Arc<Extent>>,
    /// By id. Copied on change, so that a long copy does not hold the table up.
    table: Mutex<Arc<BTreeMap<u32, Arc<Entry>>>>,
    pub sdma_counts: SdmaCounts,
}

struct Entry {
    gpu: usize,
    /// The copy engine. `None` for an AQL queue.
    engine: Option<u32>,
    ring: u64,
    ring_bytes: u64,
    read_pointer: u64,
    /// `None` once it has been stopped.
    hardware: Mutex<Option<Hardware>>,
}

enum Hardware {
    Aql(AqlQueue),
    Sdma(SdmaQueue),
}

impl Queues {
    pub fn new(
        machine: Arc<Machine>,
        events: Arc<Events>,
        poller: Arc<Poller>,
        file: &DeviceFile,
    ) -> io::Result<Self> {
        let pages = (0..machine.settings().gpus).map(|gpu| file.doorbell_page(gpu).map(Arc::new));
        Ok(Self {
            doorbell_pages: pages.collect::<io::Result<_>>()?,
            machine,
            events,
            poller,
            table: Mutex::default(),
            sdma_counts: SdmaCounts::default(),
        })
    }

    pub fn count(&self) -> u64 {
        self.table.lock().len() as u64
    }

    /// `engine` is the one that a queue of the type `SDMA_BY_ENGINE` asks for.
    pub fn create(
        &'static self,
        topology: &Topology,
        args: &mut CreateQueue,
        engine: Option<u32>,
    ) -> Result {
        let (gpu, chip) = (topology.gpu(args.gpu_id)?, topology.chip());
        let all_engines = HOST_ENGINES + chip.xgmi_engines;
        let engines = match (args.queue_type, engine) {
            _ if args.priority > HIGHEST_PRIORITY => return Err(EINVAL),
            (queue_type::AQL, _) => None,
            (queue_type::SDMA, _) => Some(0..HOST_ENGINES),
            (queue_type::SDMA_XGMI, _) => Some(HOST_ENGINES..all_engines),
            (_, Some(engine)) if engine < all_engines => Some(engine..engine + 1),
            _ => return Err(EINVAL),
        };
        let spin = BENCHMARK_SPIN * u32::from(!self.machine.settings().execute);
        self.poller
            .start(spin, || self.poll())
            .map_err(|_| ENOMEM)?;

        let mut table = self.table.lock();
        let on_this_gpu = || table.values().filter(|entry| entry.gpu == gpu);
        if on_this_gpu().count() >= chip.most_queues {
            return Err(Errno(libc::ENOSPC));
        }
        let load = |engine: &u32| {
            on_this_gpu()
                .filter(|it| it.engine == Some(*engine))
                .count()
        };
        let least_loaded = |engines: std::ops::Range<u32>| {
            let has_room = |engine: &u32| load(engine) < QUEUES_PER_ENGINE as usize;
            engines.filter(has_room).min_by_key(load).ok_or(ENOMEM)
        };
        let engine = engines.map(least_loaded).transpose()?;
        let id = (0..doorbell::SLOTS)
            .find(|id| !table.contains_key(id))
            .ok_or(ENOMEM)?;
        let doorbell = Doorbell::new(self.doorbell_pages[gpu].clone(), id);
        (args.queue_id, args.doorbell_offset) = (id, doorbell.file_offset());
        let hardware = match engine {
            None => Hardware::Aql(AqlQueue::new(
                &self.machine,
                &self.events,
                gpu,
                args,
                doorbell,
            )?),
            Some(engine) => {
                Hardware::Sdma(SdmaQueue::new(&self.machine, gpu, engine, args, doorbell)?)
            }
        };
        let entry = Entry {
            gpu,
            engine,
            ring: args.ring,
            ring_bytes: args.ring_bytes.into(),
            read_pointer: args.read_pointer,
            hardware: Mutex::new(Some(hardware)),
        };
        Arc::make_mut(&mut table).insert(id, Arc::new(entry));
        self.poller.rouse();
        Ok(())
    }

    /// Abandons the queue's packets and ends its kernels, even those that would spin for ever.
    pub fn destroy(&self, id: u32) -> Result {
        // Stopped first, or it could take a doorbell that is meant for the next queue with its id.
        self.entry(id)?.stop();
        Arc::make_mut(&mut self.table.lock()).remove(&id);
        Ok(())
    }

    pub fn update(&self, args: &UpdateQueue) -> Result {
        if args.priority > HIGHEST_PRIORITY {
            return Err(EINVAL);
        }
        let update = |aql: &AqlQueue| {
            aql.queue.set_priority(args.priority);
            aql.queue.suspend(args.percentage & 0xff == 0);
        };
        self.entry(args.queue_id)?.with_aql(update).ok_or(EINVAL)
    }

    pub fn set_compute_units(&self, id: u32, mask: &[u32]) -> Result {
        let set = |aql: &AqlQueue| aql.queue.set_compute_units(mask);
        self.entry(id)?.with_aql(set).ok_or(EINVAL)
    }

    /// One queue of a process on each GPU may have the barriers between groups (`pqm_set_gws`).
    pub fn allocate_gws(&self, args: &mut AllocQueueGws) -> Result {
        let (entry, wanted) = (self.entry(args.queue_id)?, args.count != 0);
        let has_them = |other: &Arc<Entry>| {
            other.gpu == entry.gpu && other.with_aql(|aql| aql.queue.is_cooperative()) == Some(true)
        };
        if wanted && self.entries().values().any(has_them) {
            return Err(Errno(libc::EBUSY));
        }
        args.first = 0;
        let set = |aql: &AqlQueue| aql.queue.set_cooperative(wanted);
        entry.with_aql(set).ok_or(EINVAL)
    }

    /// Readies the queues for a buffer's end. Those that lie in it stop. The others look at their
    /// doorbells now, so that the checks know of all work that may name the buffer.
    pub fn before_free(&self, buffer: &Block) {
        let holds = |address| (buffer.address()..buffer.end()).contains(&address);
        for entry in self.entries().values() {
            if holds(entry.ring) || holds(entry.read_pointer) {
                entry.stop();
            }
            entry.with_aql(AqlQueue::poll);
        }
    }

    /// The last dispatch that the newest queue with one has consumed, less its first word.
    pub fn last_dispatch(&self) -> Option<[u32; 16]> {
        let entries = self.entries();
        let mut queues = entries.values().rev().filter(|it| it.engine.is_none());
        queues.find_map(|entry| entry.last_dispatch(&self.machine))
    }

    fn poll(&self) -> Activity {
        let entries = self.entries();
        let mut active = false;
        for entry in entries.values() {
            active |= match &mut *entry.hardware.lock() {
                Some(Hardware::Aql(aql)) => aql.poll(),
                Some(Hardware::Sdma(sdma)) => sdma.poll(&self.events, &self.sdma_counts),
                None => false,
            };
        }
        match active {
            true => Activity::Some,
            false if entries.is_empty() => Activity::NoQueues,
            false => Activity::None,
        }
    }

    fn entries(&self) -> Arc<BTreeMap<u32, Arc<Entry>>> {
        self.table.lock().clone()
    }

    fn entry(&self, id: u32) -> Result<Arc<Entry>> {
        self.table.lock().get(&id).cloned().ok_or(EINVAL)
    }
}

impl Entry {
    fn stop(&self) {
        let hardware = self.hardware.lock().take();
        drop(hardware);
    }

    /// Does not wait for the lock of an SDMA queue, which is held for as long as a copy takes.
    fn with_aql<R>(&self, action: impl FnOnce(&AqlQueue) -> R) -> Option<R> {
        match &*self.engine.is_none().then(|| self.hardware.lock())? {
            Some(Hardware::Aql(aql)) => Some(action(aql)),
            _ => None,
        }
    }

    fn last_dispatch(&self, machine: &Machine) -> Option<[u32; 16]> {
        let read = |address, into: &mut [u8]| machine.memory().read(self.gpu, address, into);
        let mut consumed = 0u64;
        read(self.read_pointer, bytemuck::bytes_of_mut(&mut consumed))?;
        let mut indices = (0..consumed).rev().take(self.ring_bytes as usize / 64);
        indices.find_map(|index| {
            let mut packet = [0u32; 16];
            read(
                self.ring + index * 64 % self.ring_bytes,
                bytemuck::bytes_of_mut(&mut packet),
            )?;
            // A dispatch has its workgroup's size where a barrier has zeros.
            (packet[1] != 0).then_some(packet)
        })
    }
}
