//! What operations of `hsa-runtime` cost, in things that can be counted.

use std::sync::OnceLock;
use std::thread;

use hsa_runtime::{Buffer, Stream};
use hsa_tests::{isolated, wait_until};

use super::driver;
use crate::runtime::rig::{Rig, one};

/// They fit in a queue and in its ring of arguments, so no launch waits for room.
const LAUNCHES: u64 = 2000;
const ROUNDS: u64 = 10;

/// Two streams on different hardware queues, each with a buffer that it has used.
struct Bench {
    rig: Rig,
    streams: [Stream; 2],
    buffers: [Buffer<u32>; 2],
}

impl Bench {
    fn run(env: &[(&str, &str)], body: impl FnOnce(Self)) {
        isolated(&[&[("HSA_RS_SIM_EXECUTE", "off")], env].concat(), || {
            let rig = Rig::new(0);
            let streams = [rig.stream(), rig.stream()];
            let buffers = streams.each_ref().map(|stream| stream.alloc(64).unwrap());
            let mut bench = Self {
                rig,
                streams,
                buffers,
            };
            bench.launch(0);
            bench.launch(1);
            bench.rig.gpu.synchronize().unwrap();
            body(bench);
        });
    }

    fn launch(&mut self, lane: usize) {
        (self
            .rig
            .step(&self.streams[lane], &mut self.buffers[lane], 1))
        .unwrap();
    }

    /// How far each counter rises through `work` and the wait for it.
    fn count<const N: usize>(
        &mut self,
        names: [&str; N],
        work: impl FnOnce(&mut Self),
    ) -> [u64; N] {
        self.rig.gpu.synchronize().unwrap();
        let before = names.map(|name| driver().counter(name));
        work(self);
        self.rig.gpu.synchronize().unwrap();
        std::array::from_fn(|i| driver().counter(names[i]) - before[i])
    }
}

/// From now on, a system call by this thread ends the process with `SIGSYS`.
fn forbid_system_calls() {
    let mut rule = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_KILL_PROCESS,
    };
    let filter = libc::sock_fprog {
        len: 1,
        filter: &mut rule,
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the calls only restrict this thread, and the filter outlives them.
    unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64),
            0
        );
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &filter), 0);
    }
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_launch_makes_no_allocation_and_no_system_call() {
    static ALLOCATIONS: OnceLock<u64> = OnceLock::new();
    Bench::run(&[], |mut bench| {
        let before = driver().counter("dispatches");
        thread::spawn(move || {
            forbid_system_calls();
            let heap = allocation_counter::measure(|| (0..LAUNCHES).for_each(|_| bench.launch(0)));
            ALLOCATIONS.get_or_init(|| heap.count_total);
            // Ending would be a system call.
            loop {
                std::hint::spin_loop();
            }
        });
        wait_until(|| ALLOCATIONS.get().is_some());
        assert_eq!(ALLOCATIONS.get(), Some(&0));
        wait_until(|| driver().counter("dispatches") - before == LAUNCHES);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn launches_share_one_signal_and_one_release_to_the_system() {
    Bench::run(&[], |mut bench| {
        let names = ["completion_signals", "system_acquires", "system_releases"];
        let counts = bench.count(names, |bench| (0..500).for_each(|_| bench.launch(0)));
        assert_eq!(counts, [1, 0, 1]);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn tracked_pointers_take_no_fences_at_system_scope() {
    use hsa_runtime::{Arguments, Tracked, Untyped};

    Bench::run(&[], |mut bench| {
        let kernel = bench.rig.module.kernel::<Untyped>("increment").unwrap();
        let x = bench.buffers[0].share();
        let words = [x.tracked_ptr().address()];
        let mut count = |raw: hsa_runtime::RawArguments| {
            bench.count(["system_acquires", "system_releases"], |bench| {
                for _ in 0..10 {
                    let arguments = Tracked::new(raw).writes(&x);
                    // SAFETY: the kernel touches one element.
                    unsafe { bench.streams[0].launch(&kernel, one(), arguments) }.unwrap();
                }
            })
        };
        // Loading the kernel may have called for one acquire, and the wait adds a release.
        count(Arguments::pointers(&words).tracked());
        assert_eq!(count(Arguments::pointers(&words).tracked()), [0, 1]);
        assert_eq!(count(Arguments::pointers(&words))[0], 10);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_setting_gives_every_kernel_fences_at_system_scope() {
    Bench::run(&[("HSA_RS_SYSTEM_FENCES", "1")], |mut bench| {
        let (mut graph, x) = (bench.rig.gpu.graph(), &mut bench.buffers[0]);
        for _ in 0..3 {
            // SAFETY: the kernel touches one element.
            unsafe { graph.launch(&bench.rig.step, one(), (&mut *x, 1, 0)) }.unwrap();
        }
        let counts = bench.count(["system_acquires", "system_releases"], |bench| {
            (0..5).for_each(|_| bench.launch(0));
            bench.streams[0].replay(&graph).unwrap();
        });
        // The wait adds a release.
        assert_eq!(counts, [8, 9]);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn kernels_carry_the_signal_only_while_each_is_waited_for() {
    Bench::run(&[], |mut bench| {
        let rounds = |bench: &mut Bench, kernels| {
            bench.count(["barriers", "completion_signals"], |bench| {
                for _ in 0..ROUNDS {
                    (0..kernels).for_each(|_| bench.launch(0));
                    bench.streams[0].synchronize().unwrap();
                }
            })
        };
        rounds(&mut bench, 1);
        assert_eq!(rounds(&mut bench, 1), [0, ROUNDS]);
        // One wrong guess.
        assert_eq!(rounds(&mut bench, 3), [ROUNDS, ROUNDS + 1]);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_wait_within_one_gpu_acquires_at_system_scope_only_after_a_copy() {
    Bench::run(&[], |mut bench| {
        let hand_over = |bench: &mut Bench| {
            let event = bench.streams[0].record().unwrap();
            bench.streams[1].wait(&event).unwrap();
            bench.launch(1);
        };
        let after_kernel = bench.count(["system_acquires"], |bench| {
            bench.launch(0);
            hand_over(bench);
        });
        // Large enough for a copy engine.
        let host = bench.rig.gpu.pinned::<u8>(1 << 20).unwrap();
        let mut device = bench.streams[0].alloc(host.len()).unwrap();
        bench.streams[0].copy(&host, &mut device).unwrap();
        let after_copy = bench.count(["system_acquires"], |bench| {
            bench.streams[0].copy(&host, &mut device).unwrap();
            hand_over(bench);
        });
        assert_eq!((after_kernel, after_copy), ([0], [1]));
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_cached_buffer_costs_no_allocation_and_no_call_of_the_driver() {
    Bench::run(&[], |mut bench| {
        let cycle = |bench: &Bench| drop(bench.streams[0].alloc::<u8>(256 << 20).unwrap());
        cycle(&bench);
        let counts = bench.count(["ioctl.any", "barriers"], |bench| {
            let heap = allocation_counter::measure(|| (0..ROUNDS).for_each(|_| cycle(bench)));
            assert_eq!(heap.count_total, 0);
        });
        assert_eq!(counts, [0, 0]);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_fill_a_copy_and_a_small_upload_are_one_packet_each() {
    Bench::run(&[], |mut bench| {
        let mut large = [(); 2].map(|()| bench.streams[0].alloc::<u8>(64 << 20).unwrap());
        let mut transfer = |bench: &mut Bench| {
            let (stream, [a, b]) = (&bench.streams[0], &mut large);
            stream.fill(&mut *a, 1).unwrap();
            stream.copy(&*a, &mut *b).unwrap();
            stream
                .upload_into(&[2; 32], a.slice_mut(..32).unwrap())
                .unwrap();
            stream.copy_2d(&*a, 5, &mut *b, 3, [3, 20_000]).unwrap();
        };
        transfer(&mut bench);
        let names = [
            "dispatches",
            "sdma_submissions",
            "completion_signals",
            "system_acquires",
        ];
        // The one signal is the wait's.
        assert_eq!(bench.count(names, transfer), [4, 0, 1, 0]);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn synchronizing_a_device_costs_a_barrier_for_each_queue() {
    Bench::run(&[], |mut bench| {
        let streams = Vec::from_iter((0..1000).map(|_| bench.rig.stream()));
        let mut memory = bench.streams[0].alloc::<u32>(streams.len()).unwrap();
        let hold = driver().hold();
        for (index, stream) in streams.iter().enumerate() {
            bench
                .rig
                .step(stream, memory.slice_mut(index..=index).unwrap(), 1)
                .unwrap();
        }
        drop(hold);
        let dispatches = driver().counter("dispatches");
        wait_until(|| driver().counter("dispatches") >= dispatches.max(1002));
        let before = driver().counter("barriers");
        bench.rig.gpu.synchronize().unwrap();
        assert!(driver().counter("barriers") - before <= 8);
        bench.launch(0);
    });
}
