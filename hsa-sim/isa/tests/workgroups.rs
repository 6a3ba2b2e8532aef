//! How workgroups start, take turns and end. What instructions compute is checked by
//! `cargo xtask oracles`. The words here are as llvm-mc assembles the text beside them.

use std::ptr::NonNull;

use hsa_sim_isa::{
    Access, AccessKind, CacheOp, Chip, Descriptor, Dispatch, Executor, FaultKind, Launch,
    LaunchError, Memory, Outcome, Workgroup, decode,
};

const CODE: u64 = 0x1_0000;
/// The kernel's arguments, which are also its data: `s[0:1]` points here.
const DATA: u64 = 0x2_0000;
const END: u32 = 0xbf81_0000; // s_endpgm
const TIMES_4: u32 = 0x2402_0082; // v_lshlrev_b32 v1, 2, v0
const STORE_ID: [u32; 2] = [0xdc70_8000, 0x0000_0001]; // global_store_dword v1, v0, s[0:1]

#[derive(Default)]
struct Machine {
    code: Vec<u32>,
    data: Vec<u64>,
    /// No access may cross this address, as if two allocations met there.
    seam: u64,
    accesses: Vec<Access>,
    caches: Vec<CacheOp>,
    interrupts: Vec<u32>,
}

// SAFETY: the pointer is into a vector of ours that holds the range. Data is aligned to 8, and
// code is only fetched, a word at a time.
unsafe impl Memory for Machine {
    fn resolve(&mut self, access: Access) -> Option<NonNull<u8>> {
        let (start, bytes): (_, &mut [u8]) = match access.kind {
            AccessKind::Fetch => (CODE, bytemuck::cast_slice_mut(&mut self.code)),
            _ => (DATA, bytemuck::cast_slice_mut(&mut self.data)),
        };
        if (access.address + 1..access.address + u64::from(access.len)).contains(&self.seam) {
            return None;
        }
        let bytes = bytes.get_mut(access.address.checked_sub(start)? as usize..)?;
        let bytes = bytes.get_mut(..access.len as usize)?;
        if access.kind != AccessKind::Fetch {
            self.accesses.push(access);
        }
        Some(NonNull::from(bytes).cast())
    }

    fn cache(&mut self, op: CacheOp) {
        self.caches.push(op);
    }

    fn interrupt(&mut self, m0: u32) {
        self.interrupts.push(m0);
    }
}

impl Machine {
    fn new(code: &[&[u32]]) -> Self {
        Self {
            code: code.concat(),
            data: vec![0; 512],
            ..Self::default()
        }
    }

    fn words(&self) -> &[u32] {
        bytemuck::cast_slice(&self.data)
    }

    fn run(&mut self, launch: &Launch, index: u64) -> Outcome {
        let mut group = Workgroup::default();
        group.start(launch, index);
        Executor::default().run(&mut group, self, 1_000_000)
    }

    fn fault(&mut self) -> (FaultKind, u64) {
        match self.run(&line(64), 0) {
            Outcome::Fault(fault) => (fault.kind, fault.pc - CODE),
            other => panic!("{other:?}"),
        }
    }
}

/// The argument pointer, this many more user registers, the three group ids and three item ids.
fn descriptor(preloaded: u32) -> Descriptor {
    let mut words = [0u32; 16];
    words[13] = (2 + preloaded) << 1 | 7 << 7 | 2 << 11;
    words[14] = 1 << 3 | preloaded << 16;
    Descriptor::parse(&bytemuck::cast(words))
}

fn dispatch(grid: [u32; 3], group: [u16; 3]) -> Dispatch {
    Dispatch {
        grid,
        group,
        group_segment_size: 1024,
        private_segment_size: 32,
        kernel_object: CODE,
        kernarg_address: DATA,
        ..Dispatch::default()
    }
}

fn line(items: u16) -> Launch {
    Launch::new(descriptor(0), dispatch([items.into(), 1, 1], [items, 1, 1])).unwrap()
}

#[test]
fn a_wave_makes_one_access_for_adjacent_lanes() {
    let mut machine = Machine::new(&[&[TIMES_4], &STORE_ID, &[END]]);
    assert_eq!(machine.run(&line(70), 0), Outcome::Done);
    assert!(machine.words()[..70].iter().copied().eq(0..70));
    let ranges: Vec<_> = machine
        .accesses
        .iter()
        .map(|access| (access.address - DATA, access.len))
        .collect();
    assert_eq!(ranges, [(0, 256), (256, 24)]);
}

#[test]
fn lanes_may_lie_in_neighbouring_allocations() {
    let mut machine = Machine::new(&[&[TIMES_4], &STORE_ID, &[END]]);
    machine.seam = DATA + 40;
    assert_eq!(machine.run(&line(64), 0), Outcome::Done);
    assert!(machine.words()[..64].iter().copied().eq(0..64));
}

#[test]
fn a_fault_names_the_first_lane_out_of_bounds() {
    let mut machine = Machine::new(&[&[TIMES_4], &STORE_ID, &[END]]);
    machine.data.truncate(5);
    let (FaultKind::Memory(access), 4) = machine.fault() else {
        panic!("no memory fault at the store")
    };
    assert_eq!(
        (access.address, access.len, access.kind),
        (DATA + 40, 4, AccessKind::Write)
    );
}

#[test]
#[rustfmt::skip]
fn a_partial_group_numbers_its_items_by_its_own_size() {
    let mut machine = Machine::new(&[&[
        0xd28c_0001, 0x0001_00c1, // v_mbcnt_lo_u32_b32 v1, -1, 0
        0x2402_0282, // v_lshlrev_b32 v1, 2, v1
    ], &STORE_ID, &[END]]);
    let launch = Launch::new(descriptor(0), dispatch([7, 6, 2], [4, 4, 2])).unwrap();
    assert_eq!((launch.groups(), machine.run(&launch, 3)), ([2, 2, 1], Outcome::Done));
    let ids: Vec<u32> = (0..12).map(|n| (n % 3) | (n / 3 % 2) << 10 | (n / 6) << 20).collect();
    assert_eq!((&machine.words()[..12], machine.words()[12]), (&ids[..], 0));
}

#[test]
#[rustfmt::skip]
fn preloading_arguments_skips_the_prologue() {
    let mut machine = Machine::new(&[&[END; 64], &[
        0xc042_00c0, 0x0000_0010, // s_store_dword s3, s[0:1], 16
        END,
    ]]);
    machine.data[0] = 77 << 32;
    let launch = Launch::new(descriptor(2), dispatch([1; 3], [1; 3])).unwrap();
    assert_eq!((machine.run(&launch, 0), machine.words()[4]), (Outcome::Done, 77));
}

#[test]
#[rustfmt::skip]
fn a_barrier_waits_for_every_wave_that_has_not_ended() {
    let mut machine = Machine::new(&[&[
        0x7d98_00ff, 0x0000_0080, // v_cmp_gt_u32 vcc, 128, v0
        0xbf87_0001, // s_cbranch_vccnz 1
        END,
        TIMES_4,
        0xd81a_0000, 0x0000_0001, // ds_write_b32 v1, v0
        0xbf8a_0000, // s_barrier
        0x2a04_02ff, 0x0000_0100, // v_xor_b32 v2, 256, v1
        0xd86c_0000, 0x0000_0002, // ds_read_b32 v0, v2
    ], &STORE_ID, &[END]]);
    assert_eq!(machine.run(&line(192), 0), Outcome::Done);
    assert!(machine.words()[..128].iter().copied().eq((0..128).map(|id| id ^ 64)));
}

#[test]
#[rustfmt::skip]
fn a_spinning_wave_lets_the_others_run() {
    let mut machine = Machine::new(&[&[
        0x7e10_0500, // v_readfirstlane_b32 s8, v0
        0xc227_0200, 0x0000_0000, // s_atomic_or s8, s[0:1], 0 glc
        0xbf06_8008, // s_cmp_eq_u32 s8, 0
        0xbf85_fffb, // s_cbranch_scc1 -5
        END,
    ]]);
    assert_eq!(machine.run(&line(128), 0), Outcome::Done);
}

#[test]
#[rustfmt::skip]
fn a_sleeping_group_yields_and_resumes_on_another_executor() {
    let mut machine = Machine::new(&[&[
        0xbf8e_0001, // s_sleep 1
        0xc003_0200, 0x0000_0000, // s_load_dword s8, s[0:1], 0 glc
        0xbf06_8008, // s_cmp_eq_u32 s8, 0
        0xbf85_fffb, // s_cbranch_scc1 -5
        END,
    ]]);
    let mut group = Workgroup::default();
    group.start(&line(256), 0);
    let mut run = |machine: &mut Machine, budget| Executor::default().run(&mut group, machine, budget);
    assert_eq!(run(&mut machine, u64::MAX), Outcome::Yielded { sleeping: true });
    assert_eq!(run(&mut machine, 0), Outcome::Yielded { sleeping: false });
    machine.data[0] = 1;
    assert_eq!(run(&mut machine, u64::MAX), Outcome::Done);
}

#[test]
fn each_launch_sees_the_code_that_is_there_now() {
    let (mut executor, mut group) = (Executor::default(), Workgroup::default());
    for id in [2, 9] {
        group.start(&line(1), 0);
        let outcome = executor.run(
            &mut group,
            &mut Machine::new(&[&[0xbf92_0000 | u32::from(id)]]),
            9,
        );
        assert!(matches!(outcome, Outcome::Fault(fault) if fault.kind == FaultKind::Trap(id)));
    }
}

#[test]
#[rustfmt::skip]
fn fences_and_interrupts_reach_the_machine() {
    let mut machine = Machine::new(&[&[
        0xe0a0_0000, 0x0000_0000, // buffer_wbl2
        0xe0a4_0000, 0x0000_0000, // buffer_invl2
        0xbefc_00aa, // s_mov_b32 m0, 42
        0xbf90_0001, // s_sendmsg sendmsg(MSG_INTERRUPT)
        0xbf92_0003, // s_trap 3
        END,
    ]]);
    assert_eq!(machine.run(&line(1), 0), Outcome::Done);
    assert_eq!(machine.caches, [CacheOp::WriteBackL2, CacheOp::InvalidateL2]);
    assert_eq!(machine.interrupts, [42]);
}

#[test]
#[rustfmt::skip]
fn what_cannot_run_is_named() {
    let fault = |code: &[u32]| Machine::new(&[code, &[END]]).fault().0;
    assert_eq!(fault(&[u32::MAX]), FaultKind::Illegal(u32::MAX));
    let gws = [
        0xd933_0000, 0x0000_0000, // ds_gws_init v0 gds
    ];
    assert_eq!(fault(&gws), FaultKind::Unsupported("ds_gws_init"));
    let past_scratch = [
        0xbe88_00a0, // s_mov_b32 s8, 32
        0xdc70_4000, 0x0008_0000, // scratch_store_dword off, v0, s8
    ];
    assert_eq!(fault(&past_scratch), FaultKind::ScratchOverflow { offset: 32, size: 32 });
    let misaligned = [
        0xdd08_8002, 0x0000_0000, // global_atomic_add v0, v0, s[0:1] offset:2
    ];
    assert_eq!(fault(&misaligned), FaultKind::MisalignedAtomic(DATA + 2));
    let past_lds = [
        0xbe88_01eb, // s_mov_b64 s[8:9], src_shared_base
        0x7e02_0209, // v_mov_b32 v1, s9
        0xdc50_03e8, 0x0200_0000, // flat_load_dword v2, v[0:1] offset:1000
    ];
    assert_eq!(fault(&past_lds), FaultKind::LdsOverflow { offset: 1021, size: 1024 });
}

#[test]
fn a_group_must_fit_in_a_compute_unit() {
    let refusal = |dispatch| Launch::new(descriptor(0), dispatch).unwrap_err();
    let fits = dispatch([1; 3], [1; 3]);
    for group in [[0, 1, 1], [32, 32, 2], [u16::MAX; 3]] {
        assert_eq!(
            refusal(Dispatch { group, ..fits }),
            LaunchError::GroupSize(group)
        );
    }
    assert_eq!(
        refusal(Dispatch {
            group_segment_size: 65537,
            ..fits
        }),
        LaunchError::Lds(65537)
    );
    assert_eq!(
        refusal(Dispatch {
            private_segment_size: u32::MAX,
            ..fits
        }),
        LaunchError::Scratch(u32::MAX)
    );
}

/// Runs random instructions one after another on the same registers, under random descriptors.
#[test]
fn no_code_panics_the_interpreter() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut executor, mut group) = (Executor::default(), Workgroup::default());
    let mut machine = Machine::new(&[]);
    let mut finished = 0;
    for round in 0..30_000 {
        let chip = Chip::ALL[round % Chip::ALL.len()];
        machine.code.clear();
        machine.accesses.clear();
        while machine.code.len() < 12 {
            // Runs of ones reach the last registers, and runs of zeros the valid addresses.
            let mut word = || match rng.u32(..3) {
                0 => rng.u32(..) | rng.u32(..) | rng.u32(..),
                1 => rng.u32(..) & rng.u32(..),
                _ => rng.u32(..),
            };
            let words = [word(), word()];
            if let Some(decoded) = decode(chip, &words) {
                machine.code.extend(&words[..decoded.size / 4]);
            }
        }
        machine.code.push(END);
        let mut fields = [0; 64];
        rng.fill(&mut fields[44..58]);
        let launch = Launch::new(
            Descriptor::parse(&fields),
            Dispatch {
                chip,
                ..dispatch([100, 3, 1], [rng.u16(1..70), 2, 1])
            },
        )
        .unwrap();
        group.start(&launch, rng.u64(..launch.group_count()));
        finished += u32::from(executor.run(&mut group, &mut machine, 100) == Outcome::Done);
    }
    assert!(finished > 1000, "only {finished} programs ran to their end");
}
