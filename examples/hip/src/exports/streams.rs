//! Streams, and host functions on them.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Acquire;

use super::{Out, put};
use crate::device;
use crate::status::{Status, call, require};
use crate::stream::{Handle, NON_BLOCKING};
use crate::work::Work;

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreate(stream: Out<Handle>) -> Status {
    hipStreamCreateWithFlags(stream, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreateWithFlags(stream: Out<Handle>, flags: u32) -> Status {
    call(|| {
        put(stream, || {
            require(flags <= NON_BLOCKING, Status::INVALID_VALUE)?;
            Ok(device::current()?.streams.create(flags)?.handle())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamDestroy(stream: Handle) -> Status {
    call(|| {
        require(stream.is_created(), Status::INVALID_HANDLE)?;
        stream.get()?.destroy()
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamGetFlags(stream: Handle, flags: Out<u32>) -> Status {
    call(|| put(flags, || Ok(stream.get()?.flags.load(Acquire))))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetStreamDeviceId(stream: Handle) -> c_int {
    stream.get().map_or(-1, |stream| stream.device())
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamSynchronize(stream: Handle) -> Status {
    call(|| {
        let stream = stream.get()?;
        stream.capture.forbid()?;
        stream.synchronize()
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamQuery(stream: Handle) -> Status {
    call(|| {
        let stream = stream.get()?;
        stream.capture.forbid()?;
        require(stream.is_done()?, Status::NOT_READY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipLaunchHostFunc(
    stream: Handle,
    function: Option<extern "C" fn(usize)>,
    argument: usize,
) -> Status {
    call(|| {
        let work = Work::Host(function.ok_or(Status::INVALID_VALUE)?, argument);
        // SAFETY: it names no memory.
        unsafe { work.submit(stream.get()?) }
    })
}
