//! Signals that several processes, and their GPUs, can wait for.

use std::time::Duration;

use hsa_sys::*;

use super::handle::{IpcHandle, Kind};
use super::lease::{self, Lease};
use super::{opening, orphans};
use crate::ffi::call_optional;
use crate::runtime::health;
use crate::{Result, Runtime, Signal};

/// A signal that other processes can [open](ImportedSignal::open) for as long as this lives.
///
/// It raises no interrupt, so a wait on the host polls and [`Signal::when_below`] fails. If it is
/// dropped while it is open elsewhere, it is destroyed at a later drop or shutdown.
#[derive(Debug)]
pub struct ExportedSignal {
    handle: IpcHandle,
    lease: Lease,
    /// Taken by `Drop`.
    signal: Option<Signal>,
}

impl ExportedSignal {
    /// Makes one with this value.
    #[doc(alias = "hsa_amd_ipc_signal_create", alias = "HSA_AMD_SIGNAL_IPC")]
    pub fn new(runtime: &Runtime, value: i64) -> Result<Self> {
        const OPERATION: &str = "export a signal to other processes";
        let signal = Signal::create(runtime, value, HSA_AMD_SIGNAL_IPC.into())?;
        let lease = Lease::export(OPERATION)?;
        let (api, mut raw) = (runtime.api(), hsa_amd_ipc_signal_t::default());
        // SAFETY: the signal is live and made for this, and the answer goes to a local.
        unsafe {
            call_optional!(
                api.hsa_amd_ipc_signal_create(signal.raw(), &mut raw),
                OPERATION
            )
        }
        .map_err(|error| error.remedy(super::REMEDY))?;
        super::note_server(runtime, &raw);
        Ok(Self {
            handle: IpcHandle::new(Kind::Signal, raw, 0, lease.number()),
            lease,
            signal: Some(signal),
        })
    }

    /// What other processes open it by.
    pub fn handle(&self) -> IpcHandle {
        self.handle
    }

    /// The signal.
    pub fn signal(&self) -> &Signal {
        self.signal.as_ref().expect("only Drop takes it")
    }

    /// Tells importers that it will not be set, as dropping it does, while packets still name it.
    pub fn withdraw(&self) {
        self.lease.release();
    }

    /// Whether any process has it open.
    pub fn is_imported(&self) -> bool {
        lease::is_imported(self.handle.lease())
    }
}

impl Drop for ExportedSignal {
    fn drop(&mut self) {
        self.withdraw();
        // Destroying it wipes the mark by which ROCr knows a signal, in the page that importers
        // read too (`~Check` in checked.h), and their next use of it would abort.
        orphans::drop_when_closed(self.handle.lease(), self.signal.take());
    }
}

/// The signal of an [`ExportedSignal`], in this process.
#[derive(Debug)]
pub struct ImportedSignal {
    // Before the lease, which keeps the exporter from destroying it.
    signal: Signal,
    export: u64,
    reaches_all_gpus: bool,
    _lease: Lease,
}

impl ImportedSignal {
    /// Opens it. If the exporter has dropped it or ended, the error is
    /// [`ErrorKind::Disconnected`](crate::ErrorKind::Disconnected).
    ///
    /// # Safety
    ///
    /// The handle's bytes came from [`ExportedSignal::handle`]. Damage is noticed, but forgery is
    /// not.
    #[doc(alias = "hsa_amd_ipc_signal_attach")]
    pub unsafe fn open(runtime: &Runtime, handle: &IpcHandle) -> Result<Self> {
        const OPERATION: &str = "open the signal of another process";
        health::check()?;
        let (raw, export) = (handle.raw(Kind::Signal, OPERATION)?, handle.lease());
        let lease = Lease::import(export, OPERATION)?;
        // A handle for a dma-buf of host memory starts with a page's address, a process id and a 1.
        let [low, high, _, is_host, ..] = raw.handle;
        let is_dma_buf = low.is_multiple_of(4096) && high < 1 << 24 && is_host == 1;
        let runtime = runtime.clone();
        opening::open(export, OPERATION, move || {
            let (api, mut signal) = (runtime.api(), hsa_signal_t::default());
            // SAFETY: the caller vouches for the handle, and on success the signal is ours to destroy.
            let signal = unsafe {
                call_optional!(api.hsa_amd_ipc_signal_attach(&raw, &mut signal), OPERATION)
                    .map_err(|error| error.remedy(super::REMEDY))?;
                Signal::from_raw(&runtime, signal)
            };
            Ok(Self {
                signal,
                export,
                reaches_all_gpus: !is_dma_buf,
                _lease: lease,
            })
        })
    }

    /// The signal, for packets and copies. Those wait for ever if the exporter ends: watch with
    /// [`check`](Self::check), and then release them with [`Signal::store`].
    pub fn signal(&self) -> &Signal {
        &self.signal
    }

    /// Whether packets on any GPU may name it. If not, only the host and the machine's first GPU may
    /// use it: when ROCr shares by dma-bufs (`HSA_ENABLE_IPC_MODE_LEGACY=0`), it maps the signal for
    /// that one GPU alone (`Runtime::IPCAttach` in runtime.cpp), and any other faults.
    pub fn reaches_all_gpus(&self) -> bool {
        self.reaches_all_gpus
    }

    /// Fails with [`ErrorKind::Disconnected`](crate::ErrorKind::Disconnected) once the exporter has
    /// dropped it or ended. It costs a system call.
    pub fn check(&self) -> Result<()> {
        health::check_not_forked()?;
        lease::check_exported(self.export, "wait for the signal of another process")
    }

    /// As [`Signal::wait_below`], but it also fails as [`check`](Self::check) does.
    pub fn wait_below(&self, limit: i64, timeout: Option<Duration>) -> Result<i64> {
        let check = || health::check().and_then(|()| self.check());
        let waited = self.signal.wait_below_unless(limit, timeout, check);
        // The exporter may have set it just before it left.
        waited.or_else(|error| {
            Some(self.signal.load())
                .filter(|&value| value < limit)
                .ok_or(error)
        })
    }
}
