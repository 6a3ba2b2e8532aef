//! Typed memory: buffers on a device or the host, and views of them.

mod address_map;
mod annotate;
mod as_slice;
mod buffer;
mod foreign;
mod growing;
mod host;
mod lease;
mod managed;
mod pointer;
mod shared;
mod slice;

pub use address_map::AddressMap;
pub use as_slice::{AsSlice, AsSliceMut, HasElements};
pub use buffer::Buffer;
pub use growing::GrowingBuffer;
pub use host::{HostBuffer, ReadGuard, WriteGuard};
pub(crate) use lease::{Lease, OwnedView, View, byte_size};
pub use pointer::{DevicePtr, Ptr};
pub use shared::SharedSlice;
pub use slice::{Slice, SliceMut};
