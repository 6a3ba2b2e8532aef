//! Readers, which as in ROCr only point at the program's bytes.

use std::ffi::c_void;

use hsa_sim_gpu::Check;
use hsa_sys::*;

use crate::code::{Reader, new_handle};
use crate::ledger::{Entry, Resource};
use crate::runtime::{Runtime, call};
use crate::status::{Result, put, require};

impl Reader {
    /// The bytes, if the program has kept them.
    pub(super) fn bytes(&self, runtime: &Runtime) -> Result<&[u8]> {
        let (address, len) = (self.address, self.original.len());
        // SAFETY: the program promised to keep them for as long as the reader.
        if unsafe { std::slice::from_raw_parts(address as *const u8, len) } != self.original {
            let what = format!(
                "the {len}-byte code object at {address:#x} changed under its reader, which does \
                 not copy it"
            );
            return Err(runtime.crash(HSA_STATUS_ERROR_INVALID_CODE_OBJECT, what));
        }
        Ok(&self.original)
    }
}

pub unsafe extern "C" fn hsa_code_object_reader_create_from_memory(
    bytes: *const c_void,
    len: usize,
    out: *mut hsa_code_object_reader_t,
) -> hsa_status_t {
    call(|runtime| {
        let valid = !bytes.is_null() && len != 0 && !out.is_null();
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let reader = Reader {
            _entry: Entry::new(Resource::Reader, 1)?,
            address: bytes.expose_provenance(),
            // SAFETY: the caller passes that many bytes.
            original: unsafe { std::slice::from_raw_parts(bytes.cast(), len) }.to_vec(),
            users: 0,
        };
        let handle = new_handle();
        runtime.code.0.lock().readers.insert(handle, reader);
        // SAFETY: the caller passes a place for a reader.
        unsafe { put(out, hsa_code_object_reader_t { handle }) }
    })
}

pub extern "C" fn hsa_code_object_reader_destroy(reader: hsa_code_object_reader_t) -> hsa_status_t {
    call(|runtime| {
        let status = HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER;
        let readers = &mut runtime.code.0.lock().readers;
        let stale = || runtime.crash(status, format_args!("{:#x} is no reader", reader.handle));
        if readers.get(&reader.handle).ok_or_else(stale)?.users != 0 {
            let what = "a code object reader was destroyed before its executable";
            runtime.object(Check::Usage, status, what)?;
        }
        readers.remove(&reader.handle);
        Ok(())
    })
}
