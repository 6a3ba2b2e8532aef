//! Timelines: where operations wait, run and end.
//!
//! A [`Timeline`] numbers operations and finishes them in that order, and a [`SyncPoint`] names one
//! of them. There are two sorts of timeline:
//!
//! - One with a **ring** is a hardware queue, whose values count its packets. A kernel carries no
//!   signal. A *checkpoint* is a packet that does, and proves everything before it on the queue,
//!   whichever stream that came from.
//! - One with a **backlog** holds operations back on the host, in order, until each can start
//!   without blocking anything that is shared. Host callbacks and transfers on copy engines live
//!   there, and so does whatever comes after them.
//!
//! The rule that keeps streams apart is that *hardware waits only for work that hardware already
//! has*: a barrier packet never waits for the host, and a copy engine never waits for a kernel.
//! [`external`] has the one exception.
//!
//! A failure turns the first sort of timeline into the second: see [`recovery`]. The invariants,
//! and which thread does what, are listed in docs/architecture.md.

mod backlog;
mod class;
mod completion;
mod context;
mod engine;
mod exit;
mod external;
mod fence;
mod in_flight;
mod kernargs;
mod operation;
mod pool;
mod predictor;
mod recovery;
mod ring;
mod short_way;
mod start;
mod timeline;
mod wait;
mod watch;

pub(crate) use backlog::{MAX_HELD_BACK, hold_back};
pub(crate) use class::{QueueClass, Share};
pub(crate) use context::{Context, Reclaim};
pub(crate) use engine::{EngineCopy, Shape};
pub use external::ExternalSignal;
pub(crate) use external::Handover;
pub(crate) use in_flight::Owner;
pub(crate) use kernargs::{KERNARG_ALIGN, MAX_KERNARG_SIZE};
pub(crate) use operation::{
    Batch, Binder, Cooperation, GRID_STATE_SIZE, Kernel, Launch, Observer, Operation, Stamp, Work,
};
pub(crate) use pool::QueuePool;
pub(crate) use ring::with_fences;
pub(crate) use short_way::Follower;
pub(crate) use start::{Blocker, Start};
pub(crate) use timeline::{SyncPoint, failure_count};
pub(crate) use wait::{Backoff, Deadline};
pub(crate) use watch::Watch;
