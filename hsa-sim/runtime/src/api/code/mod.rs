//! Loading code, and what can be asked about it.

pub mod executable;
pub mod query;
pub mod reader;
