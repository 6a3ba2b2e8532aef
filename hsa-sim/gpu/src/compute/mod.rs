//! Runs the workgroups of a dispatch, a slice at a time, on its queue's thread and on helpers.

mod checker;
mod grid;
mod helpers;
mod view;

pub(crate) use checker::Stopped;
pub(crate) use grid::{Failure, Grid, Slice, Worker};
pub(crate) use helpers::Helpers;
