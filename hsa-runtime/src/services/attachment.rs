//! What a loaded code object brings to the services.

use std::collections::HashMap;
use std::sync::Arc;

use hsa::{Executable, Result};
use hsa_object::{CodeObject, HiddenKind, Kernel};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::printf_records::Formats;
use super::rpc;

/// Lives as long as its executable.
pub(crate) struct Attachment {
    object: CodeObject,
    /// By the address of a kernel's own table, which the kernels of one object file share.
    formats: Mutex<HashMap<usize, Arc<Formats>>>,
    /// An error here waits for a launch, so that the module's globals can still be read.
    pub(super) rpc_client: Option<Result<rpc::Client>>,
    pub(super) rpc_server: OnceCell<Arc<rpc::Server>>,
}

impl Attachment {
    /// Notes what a newly loaded object may need. Nothing is made or written yet.
    pub(crate) fn new(executable: &Executable, object: &CodeObject) -> Self {
        Self {
            object: object.clone(),
            formats: Mutex::default(),
            rpc_client: rpc::Client::find(executable, object).transpose(),
            rpc_server: OnceCell::new(),
        }
    }

    /// The formats that the records of `kernel` refer to.
    ///
    /// Each OpenCL object file numbers its formats from 1, so those of the kernel's own file win.
    /// The others of its language are for functions that it calls there.
    pub(super) fn formats(&self, kernel: &Kernel) -> Arc<Formats> {
        let own = kernel.printf_formats();
        let is_hip = |entry: &String| entry.starts_with("0:0:");
        let read = || {
            let all = self.object.printf_formats().iter();
            let others =
                all.filter(|entry| own.first().is_none_or(|own| is_hip(own) == is_hip(entry)));
            let entries: Vec<_> = others.chain(own.iter()).cloned().collect();
            Arc::new(Formats::new(&entries))
        };
        let mut formats = self.formats.lock();
        formats
            .entry(own.as_ptr().addr())
            .or_insert_with(read)
            .clone()
    }

    /// Every kernel of an object that holds libc's client needs its server.
    pub(crate) fn needs(&self, kernel: &Kernel) -> Needs {
        let declared = kernel.hidden_args().iter().map(|arg| match arg.kind() {
            HiddenKind::PrintfBuffer => Needs::PRINTF_BUFFER,
            HiddenKind::HostcallBuffer => Needs::HOSTCALL,
            HiddenKind::Heap => Needs::HEAP,
            _ => Needs::empty(),
        });
        declared
            .chain(self.rpc_client.as_ref().map(|_| Needs::RPC))
            .collect()
    }
}

bitflags::bitflags! {
    /// The services that a kernel asks for.
    #[derive(Clone, Copy)]
    pub(crate) struct Needs: u8 {
        const RPC = 1;
        const PRINTF_BUFFER = 2;
        const HOSTCALL = 4;
        const HEAP = 8;
    }
}

impl Needs {
    /// Whether a launch leaves something to be delivered after it has finished.
    pub(crate) fn has_output(self) -> bool {
        self.intersects(Self::RPC | Self::PRINTF_BUFFER)
    }

    /// Names the first.
    pub(super) fn describe(self) -> &'static str {
        if self.contains(Self::RPC) {
            "the RPC server of LLVM's libc"
        } else if self.contains(Self::PRINTF_BUFFER) {
            "a printf buffer"
        } else if self.contains(Self::HOSTCALL) {
            "a hostcall buffer (printf, assert, malloc or a call that the compiler cannot see into)"
        } else {
            "a device heap"
        }
    }
}
