//! Memory instructions. Each encoding finds its lanes' addresses and their address space;
//! a [`transfer`] then moves the data, in the same way for all.

mod atomic;
mod buffer;
mod cache_control;
mod ds;
mod ds_table;
mod flat;
mod format;
mod gws;
mod image;
mod resource;
mod smem;
mod transfer;

pub(crate) use buffer::{mtbuf, mubuf};
pub(crate) use ds::ds;
pub(crate) use flat::flat;
pub use gws::GridBarriers;
pub(crate) use image::mimg;
pub(crate) use smem::smem;
