//! How this GPU lets the groups of a grid wait for one another.

use hsa::{Error, ErrorKind, Executable, Result};

use super::Device;
use crate::queue::Cooperation;

/// `cargo xtask kernels gws` builds it from gws.cl.
static FILE: &[u8] = include_bytes!("gws.hipfb");

/// The kernel that sets up the hardware's barrier, as HIP has one (`RunGwsInit` in clr's rocblit.cpp).
pub(super) struct BarrierInit {
    object: u64,
    _executable: Executable,
}

impl Device {
    pub(crate) fn cooperation(&self) -> Result<Cooperation> {
        if !self.agent().chip().syncs_grids_with_gws() {
            return Ok(Cooperation::Atomics);
        }
        let init = (self.0.barrier_init).get_or_try_init(|| BarrierInit::load(self))?;
        Ok(Cooperation::GlobalWaveSync(init.object))
    }
}

impl BarrierInit {
    fn load(device: &Device) -> Result<Self> {
        const OPERATION: &str = "prepare a cooperative launch";
        let executable = device.load_builtin(&[FILE]);
        let executable = executable.map_err(|error| error.context(OPERATION))?;
        let executable = executable.ok_or_else(|| {
            let reason = "the kernel that sets up its barrier is not built for this chip";
            let error = Error::new(ErrorKind::Unsupported, OPERATION, reason).on(device.agent());
            error.remedy("use gfx900 to gfx90a, gfx1030 to gfx1032, or gfx940 and later")
        })?;
        Ok(Self {
            object: executable.kernel("init_barrier.kd")?.object(),
            _executable: executable,
        })
    }
}
