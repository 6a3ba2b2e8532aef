//! The simulator itself: each strict check catches its mistake, and lets the right way pass.

mod bounds;
mod calls;
mod copy_queues;
mod in_flight;
mod launches;
mod machine;
mod mappings;
mod ordering;
pub(crate) mod rig;
mod ring;
mod visibility;
