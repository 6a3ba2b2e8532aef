//! The checks inside a kernel: each mistake is reported with its line, and correct kernels pass.

mod buffers;
mod in_kernels;
mod rig;
mod sound;
