//! An OpenMP offload runtime that stands in for the `libomptarget.so` of LLVM 19 to 22, on nothing
//! but the public API of `hsa-runtime`. `docs/building-a-runtime.md` walks through it.
//!
//! Every construct finishes before it returns: libomp runs deferred ones on threads of its own. A
//! construct holds its device's lock while it maps and copies, and not while its kernel runs.

mod abi;
mod clause;
mod device;
mod exports;
mod image;
mod kernel;
mod libraries;
mod maps;
mod memory;
mod ompt;
mod settings;
mod strided;
mod target;
