//! `hsa-runtime`: streams, memory, launches, modules, graphs and faults.

mod addresses;
mod allocator;
mod blits;
mod capture;
mod containment;
mod cooperative;
mod copies;
mod devices;
mod external;
mod faults;
mod graphs;
mod growing;
mod independence;
mod ipc;
mod launches;
mod managed;
mod memory;
mod model;
mod modules;
mod recovery;
mod rectangles;
mod repeats;
pub mod rig;
mod shares;
mod sharing;
mod streams;
