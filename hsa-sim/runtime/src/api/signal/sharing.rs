//! Signals that other processes can open. Each has a page to itself, and no event.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hsa_sim_gpu::{BlockSpec, Description, Extent, GpuSet, PAGE, Place};
use hsa_sys::*;

use crate::api::memory::sharing::{ipc_handle, open_ipc_handle};
use crate::ledger::{Entry, Resource};
use crate::runtime::{Runtime, call};
use crate::signal::{SharedPage, Signal};
use crate::status::{Result, put, require};

const IN_HOST_MEMORY: Description = Description {
    place: Place::Host,
    fine: true,
};

impl Runtime {
    pub(super) fn new_shared_signal(&self, value: i64) -> Result<Arc<Signal>> {
        let signal = self.signal_on_page(self.memory.shareable(PAGE)?, false)?;
        signal.shared().kind.store(1, SeqCst);
        signal.shared().value.store(value, SeqCst);
        Ok(signal)
    }

    fn signal_on_page(&self, extent: Arc<Extent>, is_imported: bool) -> Result<Arc<Signal>> {
        let backing = extent.backing(0, PAGE).ok_or(HSA_STATUS_ERROR)?;
        let spec = BlockSpec {
            address: extent.as_ptr().expose_provenance() as u64,
            len: PAGE,
            place: Place::Host,
            fine: true,
            read_only: false,
            name: "shared signal",
            backing,
        };
        let page = Arc::new(self.memory.insert(spec, GpuSet::ALL)?);
        // The list of free slots is its own, so that the page goes with it.
        let mut signal = Signal::new(
            &self.machine,
            (page.address(), page),
            Arc::default(),
            None,
            true,
        );
        signal.shared_page = Some(SharedPage {
            extent,
            is_imported,
        });
        let signal = Arc::new(signal);
        self.signals
            .live
            .write()
            .insert(signal.handle, signal.clone());
        Ok(signal)
    }
}

pub unsafe extern "C" fn hsa_amd_ipc_signal_create(
    signal: hsa_signal_t,
    out: *mut hsa_amd_ipc_signal_t,
) -> hsa_status_t {
    call(|runtime| {
        let signal = runtime.signal(signal)?;
        let page = (signal.shared_page.as_ref()).ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        // SAFETY: the caller passes a place for a handle.
        unsafe { put(out, ipc_handle(&page.extent, IN_HOST_MEMORY)?) }
    })
}

pub unsafe extern "C" fn hsa_amd_ipc_signal_attach(
    handle: *const hsa_amd_ipc_signal_t,
    out: *mut hsa_signal_t,
) -> hsa_status_t {
    call(|runtime| {
        // SAFETY: the caller passes a handle.
        let (extent, description) = unsafe { open_ipc_handle(handle) }?;
        let valid = description.place == Place::Host && !out.is_null();
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let entry = Entry::new(Resource::Signal, 1)?;
        let signal = runtime.signal_on_page(extent, true)?;
        *signal.entry.lock() = Some(entry);
        let handle = signal.handle;
        // SAFETY: the caller passes a place for a signal.
        unsafe { put(out, hsa_signal_t { handle }) }
    })
}
