//! Events.

use std::ffi::c_int;
use std::sync::Arc;

use hsa_runtime::Event;
use parking_lot::Mutex;

use super::{Out, put};
use crate::capture::{self, Position};
use crate::device;
use crate::live::Owned;
use crate::status::{Result, Status, call, check_kernels, require};
use crate::stream::{Handle, HipStream};

const DISABLE_TIMING: u32 = 2;
const BETWEEN_PROCESSES: u32 = 4;
/// Hints on how to wait and how far to flush, of which `hsa-runtime` needs none.
const HINTS: u32 = 0xe000_0001;

/// What a `hipEvent_t` points at.
pub struct HipEvent {
    device: c_int,
    is_timed: bool,
    state: Mutex<State>,
}

#[derive(Clone)]
enum State {
    New,
    Recorded(Arc<Event>),
    Captured(Position),
}

impl HipEvent {
    pub fn record(&self, stream: &HipStream) -> Result {
        require(self.device == stream.device(), Status::INVALID_HANDLE)?;
        let state = match stream.capture.position() {
            Some(position) => State::Captured(position),
            None => State::Recorded(Arc::new(stream.submit(|stream| {
                if self.is_timed {
                    stream.record_timed()
                } else {
                    stream.record()
                }
            })?)),
        };
        *self.state.lock() = state;
        Ok(())
    }

    /// What the host can wait for. An event that was never recorded counts as done.
    fn recorded(event: Option<&Self>) -> Result<Option<Arc<Event>>> {
        check_kernels()?;
        match event.ok_or(Status::INVALID_HANDLE)?.state.lock().clone() {
            State::Recorded(event) => Ok(Some(event)),
            State::Captured(position) if position.is_in_progress() => {
                position.spoil();
                Err(Status::CAPTURED_EVENT)
            }
            _ => Ok(None),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreate(event: Out<Owned<HipEvent>>) -> Status {
    hipEventCreateWithFlags(event, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreateWithFlags(event: Out<Owned<HipEvent>>, flags: u32) -> Status {
    call(|| {
        put(event, || {
            require(
                flags & !(HINTS | DISABLE_TIMING | BETWEEN_PROCESSES) == 0,
                Status::INVALID_VALUE,
            )?;
            Ok(Owned::new(HipEvent {
                device: device::current()?.number(),
                is_timed: flags & DISABLE_TIMING == 0,
                state: Mutex::new(State::New),
            }))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventDestroy(event: Owned<HipEvent>) -> Status {
    call(|| event.destroy([Status::INVALID_HANDLE, Status::DESTROYED]))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventRecord(event: Option<&HipEvent>, stream: Handle) -> Status {
    call(|| event.ok_or(Status::INVALID_HANDLE)?.record(stream.get()?))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventSynchronize(event: Option<&HipEvent>) -> Status {
    call(|| HipEvent::recorded(event)?.map_or(Ok(()), |event| Ok(event.synchronize()?)))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventQuery(event: Option<&HipEvent>) -> Status {
    call(|| {
        HipEvent::recorded(event)?
            .map_or(Ok(()), |event| require(event.is_done()?, Status::NOT_READY))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventElapsedTime(
    milliseconds: Out<f32>,
    start: Option<&HipEvent>,
    end: Option<&HipEvent>,
) -> Status {
    call(|| {
        put(milliseconds, || {
            let fits = |(start, end): (&HipEvent, &HipEvent)| {
                start.is_timed && end.is_timed && start.device == end.device
            };
            require(start.zip(end).is_some_and(fits), Status::INVALID_HANDLE)?;
            let both = HipEvent::recorded(start)?.zip(HipEvent::recorded(end)?);
            let (start, end) = both.ok_or(Status::INVALID_HANDLE)?;
            require(start.is_done()? && end.is_done()?, Status::NOT_READY)?;
            // One of the two is zero.
            let (forward, backward) = (end.elapsed_since(&start)?, start.elapsed_since(&end)?);
            Ok((forward.as_secs_f32() - backward.as_secs_f32()) * 1000.0)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamWaitEvent(stream: Handle, event: Option<&HipEvent>, flags: u32) -> Status {
    call(|| {
        let state = event.ok_or(Status::INVALID_HANDLE)?.state.lock().clone();
        require(flags == 0, Status::INVALID_VALUE)?;
        let stream = stream.get()?;
        match state {
            State::Captured(position) if position.is_in_progress() => {
                capture::join(stream, &position)
            }
            State::Recorded(event) => stream.submit(|stream| stream.wait(&event)),
            _ => Ok(()),
        }
    })
}
