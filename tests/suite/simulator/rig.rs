//! Drives a GPU with none of the care that `hsa-runtime` takes.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;

use hsa::{Agent, Allocation, Backend, Dispatch, ErrorKind, Executable, Packet, PoolKind};
use hsa::{Queue, RawCopy, Runtime, Signal};
use hsa_object::{CodeObject, HiddenKind};
use hsa_sim_runtime::testing;
use hsa_sys::Api;
use hsa_tests::driver::Driver;
use hsa_tests::{PATIENCE, assert_error, code_object, isolated, wait_until};

/// Work-items in a group, and words in a buffer.
pub const ITEMS: u32 = 64;
pub const BYTES: usize = 4 * ITEMS as usize;
const KERNARG_SLOT: u64 = 512;
const KERNARG_SLOTS: u64 = 256;

/// Whatever the suite was started with, these tests need every check.
const STRICT: [(&str, &str); 2] = [("HSA_RS_SIM_STRICT", "1"), ("HSA_RS_SIM_ALLOW", "")];
/// Picks the embedded runtime even under `cargo xtask with-rocr`.
pub const EMBEDDED: [(&str, &str); 2] = [("HSA_RS_BACKEND", "sim"), ("HSA_RS_TEST_ROCR", "")];

/// Runs a test in a process of its own, on the suite's back end.
#[track_caller]
pub fn anywhere(env: &[(&str, &str)], body: impl FnOnce(&Rig)) {
    isolated(&[&STRICT, env].concat(), || body(&Rig::new()));
}

/// The same for a check that needs to see the host's calls, which a driver cannot.
#[track_caller]
pub fn embedded(env: &[(&str, &str)], body: impl FnOnce(&Rig)) {
    anywhere(&[&EMBEDDED, env].concat(), body);
}

pub struct Rig {
    pub runtime: Runtime,
    pub api: &'static Api,
    pub cpu: Agent,
    pub gpu: Agent,
    pub queue: Queue,
    pub program: Program,
    pub kernargs: Allocation,
    launches: Cell<u64>,
}

pub struct Program {
    pub code: CodeObject,
    pub executable: Executable,
}

impl Program {
    pub fn load(gpu: &Agent, file: &str) -> Self {
        let code = code_object(gpu, file);
        let executable = Executable::load(gpu, &code).unwrap();
        Self { code, executable }
    }
}

impl Rig {
    pub fn new() -> Self {
        let (runtime, gpu) = (hsa_tests::runtime(), hsa_tests::gpu(0));
        let cpu = gpu.nearest_cpu().unwrap();
        let pool = cpu.pool(PoolKind::Kernarg).unwrap();
        let len = (KERNARG_SLOT * KERNARG_SLOTS) as usize;
        Self {
            api: runtime.api(),
            queue: Queue::builder(&gpu).size(64).build().unwrap(),
            program: Program::load(&gpu, "mistakes.hsaco"),
            kernargs: pool.allocate_for(len, &[&gpu]).unwrap(),
            launches: Cell::new(0),
            runtime,
            cpu,
            gpu,
        }
    }

    pub fn signal(&self) -> Signal {
        Signal::new(&self.runtime, 1).unwrap()
    }

    pub fn another_queue(&self) -> Queue {
        Queue::builder(&self.gpu).size(64).build().unwrap()
    }

    pub fn vram(&self) -> Allocation {
        let pool = self.gpu.pool(PoolKind::Coarse).unwrap();
        pool.allocate(BYTES).unwrap()
    }

    /// Host memory that the GPU may use, full of one word.
    pub fn host(&self, kind: PoolKind, word: u32) -> Allocation {
        let pool = self.cpu.pool(kind).unwrap();
        let mut memory = pool.allocate_for(BYTES, &[&self.gpu]).unwrap();
        memory.write(0, &[word; ITEMS as usize]).unwrap();
        memory
    }

    /// A correct dispatch of one group of a kernel in `mistakes.cl`.
    pub fn dispatch(&self, name: &str, args: &[u64]) -> Dispatch {
        self.dispatch_of(&self.program, name, 1, args)
    }

    pub fn dispatch_of(&self, from: &Program, name: &str, groups: u32, args: &[u64]) -> Dispatch {
        let kernel = from.code.find_kernel(name).unwrap();
        let mut bytes = [0; KERNARG_SLOT as usize];
        bytes[..8 * args.len()].copy_from_slice(bytemuck::cast_slice(args));
        for arg in kernel.hidden_args() {
            use HiddenKind::*;
            let value = match arg.kind() {
                BlockCountX => groups,
                GroupSizeX => ITEMS,
                BlockCountY | BlockCountZ | GroupSizeY | GroupSizeZ | GridDims => 1,
                _ => continue,
            };
            let (offset, size) = (arg.offset() as usize, arg.size() as usize);
            bytes[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        self.launches.set(self.launches.get() + 1);
        poke(self.last_kernarg(), bytes);
        Dispatch::new(from.executable.kernel(kernel.symbol()).unwrap().object())
            .grid_items([groups * ITEMS, 1, 1])
            .group_size([ITEMS as u16, 1, 1])
            .dimensions(1)
            .kernarg(self.last_kernarg())
            .lds(kernel.group_segment_size())
            .scratch(kernel.private_segment_size())
    }

    pub fn add_one(&self, from: &Allocation, to: &Allocation) -> Dispatch {
        self.dispatch("add_one", &[from.address(), to.address()])
    }

    pub fn last_kernarg(&self) -> u64 {
        self.kernargs.address() + self.launches.get() % KERNARG_SLOTS * KERNARG_SLOT
    }

    pub fn submit(&self, packet: impl Into<Packet>) {
        submit(&self.queue, packet);
    }

    /// Submits a dispatch and waits for it.
    pub fn run(&self, dispatch: Dispatch) {
        let done = self.signal();
        self.submit(dispatch.completion(&done));
        self.wait(&done);
    }

    pub fn wait(&self, signal: &Signal) {
        self.queue.wait(signal, Some(PATIENCE)).unwrap();
    }

    /// Starts a copy. Each side's agent is the owner of its memory.
    pub fn start_copy(&self, from: &Allocation, to: &Allocation, after: &[&Signal], done: &Signal) {
        let (to_agent, from_agent) = (to.pool().owner(), from.pool().owner());
        let copy = RawCopy::new(to.address(), to_agent, from.address(), from_agent, BYTES);
        // SAFETY: the GPU is simulated, and stops at a mistake.
        if let Err(error) = unsafe { copy.after(after).submit(done) } {
            assert!(!self.violations().is_empty(), "{error}");
        }
    }

    pub fn copy(&self, from: &Allocation, to: &Allocation) {
        let done = self.signal();
        self.start_copy(from, to, &[], &done);
        self.wait(&done);
    }

    #[track_caller]
    pub fn assert_holds(&self, vram: &Allocation, word: u32) {
        let (host, mut words) = (self.host(PoolKind::Fine, !word), [0u32; ITEMS as usize]);
        self.copy(vram, &host);
        host.read(0, &mut words).unwrap();
        assert_eq!(words, [word; ITEMS as usize]);
        assert_eq!(self.violations(), [""; 0]);
    }

    /// The [`ITEMS`] words at an address of the GPU, each plus one, as a kernel reads them.
    pub fn read_plus_one(&self, address: u64) -> [u32; ITEMS as usize] {
        let (host, mut words) = (self.host(PoolKind::Fine, 0), [0; ITEMS as usize]);
        self.run(self.dispatch("add_one", &[address, host.address()]));
        host.read(0, &mut words).unwrap();
        words
    }

    /// Has a kernel fill the [`ITEMS`] words at an address of the GPU.
    pub fn fill(&self, address: u64, word: u32) {
        let host = self.host(PoolKind::Fine, word - 1);
        self.run(self.dispatch("add_one", &[host.address(), address]));
    }

    /// Keeps work from executing until the result is dropped.
    pub fn hold(&self) -> impl Sized + use<> {
        (testing::hold(), self.driver().map(Driver::hold))
    }

    fn driver(&self) -> Option<Driver> {
        let on_rocr = self.runtime.backend() == Backend::Rocr;
        on_rocr.then(|| Driver::get().expect("these tests need a simulated GPU"))
    }

    pub fn violations(&self) -> Vec<String> {
        match self.driver() {
            Some(driver) => driver.violations(),
            None => (testing::violations().iter().map(ToString::to_string)).collect(),
        }
    }

    /// Asserts that the first violation has all these words.
    #[track_caller]
    pub fn assert_recorded(&self, words: &[&str]) {
        wait_until(|| !self.violations().is_empty());
        let violation = self.violations().remove(0);
        for word in words {
            assert!(violation.contains(word), "{word:?} is not in: {violation}");
        }
    }

    /// Asserts that too, and that it has reached the program as an error. A driver has no way to
    /// pass the words up.
    #[track_caller]
    pub fn assert_caught(&self, words: &[&str]) {
        self.assert_recorded(words);
        wait_until(|| self.runtime.check().is_err());
        let passed_up = if self.driver().is_some() { &[] } else { words };
        assert_error(self.runtime.check(), ErrorKind::MemoryFault, passed_up);
    }
}

pub fn submit(queue: &Queue, packet: impl Into<Packet>) {
    // SAFETY: the GPU is simulated, and stops at a mistake.
    if let Err(error) = unsafe { queue.submit(&[packet.into()]) } {
        assert_eq!(error.kind(), ErrorKind::MemoryFault, "{error}");
    }
}

/// Writes to host memory that a GPU may be using.
pub fn poke<T>(address: u64, value: T) {
    // SAFETY: every caller passes an aligned address in a live host allocation.
    unsafe { (address as *mut T).write_volatile(value) };
}

/// The first word of host memory.
pub fn flag(memory: &Allocation) -> &AtomicU32 {
    // SAFETY: every caller passes host memory, which is aligned.
    unsafe { AtomicU32::from_ptr(memory.address() as *mut u32) }
}

pub fn hex(address: u64) -> String {
    format!("{address:#x}")
}
