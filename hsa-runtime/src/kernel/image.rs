//! One code object, loaded on one device.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use hsa::{Executable, Result};
use hsa_object::CodeObject;

use crate::device::Device;
use crate::memory::HostBuffer;
use crate::services::Attachment;
use crate::tool::{self, ModuleGuard};

/// The fields are in the order of their release.
pub(crate) struct Image {
    registration: Registration,
    pub(crate) attachment: Attachment,
    pub(crate) executable: Executable,
    /// The kernels that are known to wait for their whole grid, by symbol.
    grid_syncs: HashSet<String>,
    /// The memory of its `__managed__` variables, by their symbols, if it has any.
    pub(crate) managed: OnceLock<BTreeMap<String, HostBuffer<u8>>>,
}

/// What tools and error messages know of the code.
struct Registration {
    tools: Option<ModuleGuard>,
    code: Range<u64>,
    device: Device,
}

impl Image {
    pub(crate) fn load(device: &Device, object: &CodeObject) -> Result<Arc<Self>> {
        let executable = device.with_memory(|| Executable::load(device.agent(), object))?;
        // A load waits inside ROCr, and this call may. The first fill or copy then need not. If it
        // fails here, that one tries again.
        _ = device.blit();
        let code = executable.load_range()?;
        let attachment = Attachment::new(&executable, object);
        let grid_syncs = object.kernels().iter().filter(|it| object.syncs_grid(it));
        Ok(Arc::new(Self {
            registration: Registration {
                tools: Some(tool::module_loaded(device.index(), object, code.clone())),
                code,
                device: device.clone(),
            },
            attachment,
            executable,
            grid_syncs: grid_syncs.map(|it| it.symbol().to_owned()).collect(),
            managed: OnceLock::new(),
        }))
    }

    pub(crate) fn device(&self) -> &Device {
        &self.registration.device
    }

    pub(super) fn syncs_grid(&self, kernel: &hsa_object::Kernel) -> bool {
        self.grid_syncs.contains(kernel.symbol())
    }

    pub(crate) fn close(self) -> Result<()> {
        drop((self.registration, self.attachment));
        self.executable.close()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        match self.device.context().check_process() {
            Ok(()) => self.device.queues().forget_kernels(&self.code),
            Err(_) => std::mem::forget(self.tools.take()),
        }
    }
}
