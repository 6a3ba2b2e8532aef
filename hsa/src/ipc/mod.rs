//! Memory and signals that other processes of the same user on the same machine can open.
//!
//! ROCr trusts the handles that it is given. A damaged one can crash it, and a stale one can name
//! whatever now has the same address, or make it wait and then abort. So a `handle` carries a
//! checksum, and a `lease` tells whether its exporter still shares it.

mod fragments;
mod handle;
mod lease;
mod memory;
mod opening;
mod orphans;
mod signal;

use hsa_sys::hsa_amd_ipc_memory_t;

use crate::Runtime;

pub(crate) use fragments::free_exported;
pub use handle::IpcHandle;
pub use memory::{DmaBuf, ExportedMemory, ImportedMemory};
pub(crate) use orphans::drop_closed_exports;
pub use signal::{ExportedSignal, ImportedSignal};

/// ROCr's default way needs AMD's own build of the driver, and the other way works on any.
const REMEDY: &str = "with the driver that comes with Linux, set HSA_ENABLE_IPC_MODE_LEGACY=0 in \
                      both processes, and in any case give it the same value in both";

/// Keeps ROCr running for good if it has started a server thread to share `raw`. `Runtime::Unload`
/// in runtime.cpp tells that thread to end but does not wait for it, and the thread then clears a map
/// inside the runtime, which may have been freed. A handle that is served has the process id in its
/// third word (`Runtime::IPCCreate`).
fn note_server(runtime: &Runtime, raw: &hsa_amd_ipc_memory_t) {
    if raw.handle[2] == std::process::id() {
        runtime.forbid_shutdown();
    }
}
