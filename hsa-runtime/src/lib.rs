//! Streams, buffers and kernel launches for AMD GPUs, directly on ROCr.
//!
//! Open a [`Device`], [load](Device::load) compiled code, look up a [`Kernel`] with its parameter
//! types, and put work on a [`Stream`]:
//!
//! ```
//! use hsa_runtime::{Device, Grid, In, InOut, Result};
//!
//! fn saxpy(code: &[u8], a: f32, x: &[f32], y: &[f32]) -> Result<Vec<f32>> {
//!     let gpu = Device::open(0)?;
//!     let saxpy = gpu.load(code)?.kernel::<(u32, f32, In<f32>, InOut<f32>)>("saxpy")?;
//!     let stream = gpu.stream()?;
//!     let n = x.len().min(y.len()) as u32;
//!     let (x, mut y) = (stream.upload(x)?, stream.upload(y)?);
//!     // SAFETY: saxpy touches the first n elements of x and y, and both hold that many.
//!     unsafe { stream.launch(&saxpy, Grid::covering(n, 256), (n, a, &x, &mut y))? };
//!     stream.download(&y)
//! }
//! ```
//!
//! Running a kernel is the only `unsafe` step. Everything else may be dropped, forgotten or shared
//! at any time: work keeps alive what it uses, and conflicting uses of a buffer are ordered across
//! streams and devices. Every failure, a GPU's memory fault included, comes back as an [`Error`].
//!
//! With the feature `sim`, [`Backend::Sim`] and [`Backend::Auto`] run all of it on a simulated
//! MI250X node. Nothing has yet run on a physical GPU.

// In layers: each module uses only those listed above it.
mod clang;
mod settings;
mod stdio;
mod sync;

pub mod services;
pub mod tool;

mod order;

mod queue;

mod submit;

mod heap;

mod device;

mod hip;
mod memory;

mod kernel;

mod stream;

mod compile;
mod graph;
mod ipc;
mod link;
mod module;

pub use bytemuck::Pod;
pub use compile::{Compiled, Source};
pub use device::{Device, shutdown};
pub use graph::{Graph, Node};
pub use heap::MemoryStats;
pub use hip::HipStream;
pub use hsa::{self, Advice, Backend, Error, ErrorKind, ManagedInfo, Priority, Result};
pub use hsa_object;
pub use ipc::{DmaBuf, ExportedEvent, ImportedEvent};
pub use kernel::{
    Arg, Args, Arguments, Bool, Extent, Grid, Groups, In, InOut, InOutSlice, InSlice, Items,
    Kernel, Local, Out, OutSlice, Param, RawArguments, Reinterpret, SafeKernel, Signature, Tracked,
    Untyped,
};
pub use memory::{
    AddressMap, AsSlice, AsSliceMut, Buffer, DevicePtr, GrowingBuffer, HasElements, HostBuffer,
    Ptr, ReadGuard, SharedSlice, Slice, SliceMut, WriteGuard,
};
pub use module::Module;
pub use queue::ExternalSignal;
pub use settings::Settings;
pub use stream::{Accesses, Completion, Download, Downloading, Event, Stream, StreamBuilder};
