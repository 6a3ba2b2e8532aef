//! An all-reduce by RCCL between two GPUs, in the order of a stream on each.
//!
//! `cargo run --example rccl --features rccl`, with RCCL's folder on `LIBRARY_PATH`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use hsa_runtime::{Accesses, Device};

type Communicator = *mut c_void;
const FLOAT: c_int = 7;
const SUM: c_int = 0;

// From rccl.h.
#[link(name = "rccl")]
unsafe extern "C" {
    fn ncclCommInitAll(all: *mut Communicator, count: c_int, devices: *const c_int) -> c_int;
    fn ncclCommDestroy(communicator: Communicator) -> c_int;
    fn ncclGroupStart() -> c_int;
    fn ncclGroupEnd() -> c_int;
    fn ncclAllReduce(
        from: *const c_void,
        to: *mut c_void,
        count: usize,
        element: c_int,
        operation: c_int,
        communicator: Communicator,
        stream: *mut c_void,
    ) -> c_int;
}

const LEN: usize = 1024;

fn check(status: c_int) -> Result<(), String> {
    match status {
        0 => Ok(()),
        _ => Err(format!("RCCL returned {status}: NCCL_DEBUG=WARN says why")),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    hsa_examples::start()?;
    let (first, second) = (Device::open(0)?.stream()?, Device::open(1)?.stream()?);
    let devices = [
        first.with_hip(&Accesses::new(), |hip| hip.device())?,
        second.with_hip(&Accesses::new(), |hip| hip.device())?,
    ];
    let mut ranks = [null_mut(); 2];
    // SAFETY: both arrays have two elements.
    check(unsafe { ncclCommInitAll(ranks.as_mut_ptr(), 2, devices.as_ptr()) })?;

    let multiples = |factor| Vec::from_iter((0..LEN).map(|i| (factor * i) as f32));
    let (mut x, mut y) = (first.upload(&multiples(1))?, second.upload(&multiples(2))?);
    let (mut on_first, mut on_second) = (Accesses::new(), Accesses::new());
    let data = [on_first.write(&mut x), on_second.write(&mut y)].map(|it| it.as_raw());
    // A group enqueues its kernels when it ends, so both streams must be lent at that moment.
    first.with_hip(&on_first, |a| {
        // SAFETY: each buffer has LEN floats on its rank's GPU, and was declared as written.
        second.with_hip(&on_second, |b| unsafe {
            check(ncclGroupStart())?;
            for ((data, rank), hip) in data.into_iter().zip(ranks).zip([a, b]) {
                check(ncclAllReduce(data, data, LEN, FLOAT, SUM, rank, hip.raw()))?;
            }
            check(ncclGroupEnd())
        })
    })???;
    drop((on_first, on_second));

    assert_eq!(first.download(&x)?, multiples(3));
    assert_eq!(second.download(&y)?, multiples(3));
    for rank in ranks {
        // SAFETY: its work has finished, and it is not used again.
        check(unsafe { ncclCommDestroy(rank) })?;
    }
    println!("both GPUs hold the sum");
    Ok(())
}
