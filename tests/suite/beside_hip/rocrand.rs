//! rocRAND and a kernel of ours take turns on one buffer, and the host takes no part.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use hsa_runtime::Accesses;
use hsa_tests::driver::Driver;
use hsa_tests::{assert_no_violations, isolated};

use super::Hip;
use crate::runtime::rig::{Rig, mixed};

type Handle = *mut c_void;

const PHILOX: c_int = 404;
const LEN: usize = 1000;
const ROUNDS: u32 = 6;

/// A generator with the default seed.
struct Generator {
    handle: Handle,
    set_stream: extern "C" fn(Handle, Handle) -> c_int,
    generate: unsafe extern "C" fn(Handle, *mut u32, usize) -> c_int,
}

impl Generator {
    fn new() -> Self {
        let (rocrand, mut handle) = (Hip::first_of(&[c"librocrand.so.1"]), null_mut());
        // SAFETY: the types are those of rocrand.h.
        unsafe {
            let create: extern "C" fn(*mut Handle, c_int) -> c_int =
                rocrand.function(c"rocrand_create_generator");
            assert_eq!(create(&mut handle, PHILOX), 0);
            Self {
                handle,
                set_stream: rocrand.function(c"rocrand_set_stream"),
                generate: rocrand.function(c"rocrand_generate"),
            }
        }
    }
}

/// The numbers of each round, as rocRAND gives them with HIP alone.
fn reference() -> Vec<Vec<u32>> {
    const TO_HOST: c_int = 2;
    let (generator, hip, mut memory) = (Generator::new(), Hip::open(), null_mut());
    // SAFETY: the types are those of hip_runtime_api.h, and each buffer has LEN numbers.
    unsafe {
        let allocate: extern "C" fn(*mut *mut u32, usize) -> c_int = hip.function(c"hipMalloc");
        let copy: extern "C" fn(*mut u32, *mut u32, usize, c_int) -> c_int =
            hip.function(c"hipMemcpy");
        assert_eq!(allocate(&mut memory, 4 * LEN), 0);
        Vec::from_iter((0..ROUNDS).map(|_| {
            let mut numbers = vec![0; LEN];
            assert_eq!((generator.generate)(generator.handle, memory, LEN), 0);
            assert_eq!(copy(numbers.as_mut_ptr(), memory, 4 * LEN, TO_HOST), 0);
            numbers
        }))
    }
}

#[test]
#[ignore = "needs HIP"]
fn a_loop_with_our_kernel_runs_without_the_host() {
    isolated(&[("HSA_RS_SIM_GPUS", "1")], || {
        let (rig, driver) = (Rig::new(0), Driver::get().unwrap());
        let mut expected = vec![0; LEN];
        for (round, numbers) in (0..).zip(reference()) {
            assert_ne!(numbers[0], numbers[1]);
            for (sum, number) in expected.iter_mut().zip(numbers) {
                *sum = mixed(number, *sum, round);
            }
        }

        let (stream, generator) = (rig.stream(), Generator::new());
        let status = stream.with_hip(&Accesses::new(), |hip| {
            (generator.set_stream)(generator.handle, hip.raw())
        });
        assert_eq!(status.unwrap(), 0);
        let [mut numbers, mut sums] = [(); 2].map(|()| stream.zeros::<u32>(LEN).unwrap());

        // Nothing can run until the gate is dropped, so a wait in the loop would never end.
        let gate = rig.gate(&stream).reached();
        for round in 0..ROUNDS {
            let mut accesses = Accesses::new();
            let address = accesses.write(&mut numbers).as_raw();
            // SAFETY: the buffer has LEN numbers.
            let generate = || unsafe { (generator.generate)(generator.handle, address, LEN) };
            assert_eq!(stream.with_hip(&accesses, |_| generate()).unwrap(), 0);
            drop(accesses);
            rig.mix(&stream, &numbers, &mut sums, round).unwrap();
        }
        let end = stream.record().unwrap();
        assert!(!end.is_done().unwrap());

        // From here on the host submits nothing: the two queues release each other.
        std::thread::sleep(Duration::from_millis(300));
        let counters = || ["doorbells", "dispatches"].map(|name| driver.counter(name));
        let [doorbells, dispatches] = counters();
        drop(gate);
        end.synchronize().unwrap();
        let [doorbells_after, dispatches_after] = counters();
        assert_eq!(doorbells_after, doorbells);
        assert!(dispatches_after >= dispatches + 2 * u64::from(ROUNDS));

        assert_eq!(stream.download(&sums).unwrap(), expected);
        assert_no_violations();
    });
}
