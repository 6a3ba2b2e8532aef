//! Reads real compiler output, and files made from it. Expected values are those that
//! `llvm-readelf` prints, or follow from the kernels' sources.

mod containers;
mod damage;
mod kernels;
mod libraries;
mod mistakes;
mod properties;
mod targets;
mod types;

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use hsa_object::{CodeObject, ErrorKind, Result, TargetId};

const MI250X: &str = "gfx90a:sramecc+:xnack-";

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/kernels")
}

fn file(name: &str) -> Vec<u8> {
    std::fs::read(folder().join(name)).expect(name)
}

fn code(name: &str) -> CodeObject {
    select(&file(name)).expect(name).remove(0)
}

fn isas(names: &[&str]) -> Vec<TargetId> {
    names.iter().map(|name| name.parse().unwrap()).collect()
}

fn select(file: &[u8]) -> Result<Vec<CodeObject>> {
    hsa_object::select(file, &isas(&[MI250X]), 6)
}

#[track_caller]
fn assert_refused(result: Result<impl Debug>, kind: ErrorKind, phrases: &[&str]) {
    let error = result.expect_err(&phrases.join(", "));
    let message = error.to_string();
    assert!(
        phrases.iter().all(|phrase| message.contains(phrase)),
        "{message:?} lacks one of {phrases:?}"
    );
    assert_eq!(error.kind(), kind, "{message}");
}

/// `bytes` with the little-endian field of `size` bytes at `offset` replaced.
fn patched(mut bytes: Vec<u8>, offset: usize, size: usize, value: u64) -> Vec<u8> {
    bytes[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    bytes
}
