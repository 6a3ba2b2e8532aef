//! A HIP runtime that stands in for `libamdhip64.so`, versions 6 and 7, on nothing but the public API
//! of `hsa-runtime`. `docs/hip-programs.md` says how to use it.
//!
//! Where HIP's manual is silent, the rules are those of `hipamd/src` in AMD's clr.

mod capture;
mod code;
mod device;
mod exports;
mod graph;
mod image;
mod live;
mod memory;
mod properties;
mod release;
mod status;
mod stream;
mod transfer;
mod work;
