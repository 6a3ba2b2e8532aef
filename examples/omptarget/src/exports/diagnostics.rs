//! LLVM's functions for debugging. What they print has our own form.

use std::ffi::c_int;

use super::checked;
use crate::device::{self, note};

#[unsafe(no_mangle)]
extern "C" fn __tgt_set_info_flag(_flags: u32) {
    note("__tgt_set_info_flag is ignored: set HSA_RS_TRACE or HSA_RS_SUMMARY instead");
}

/// Returns whether there is such a device.
#[unsafe(no_mangle)]
extern "C" fn __tgt_print_device_info(number: i64) -> c_int {
    let print = || {
        let Some(gpu) = device::lock(number)? else {
            return Ok(false);
        };
        let (device, agent) = (&gpu.device, gpu.device.agent());
        let (units, mebibytes) = (agent.compute_units()?, device.total_memory() >> 20);
        note(format_args!(
            "{device} has {units} compute units and {mebibytes} MiB"
        ));
        Ok(true)
    };
    checked("describe a device", print())
        .unwrap_or(false)
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn ompx_dump_mapping_tables() {
    for gpu in device::opened().map(|gpu| gpu.lock()) {
        for mapping in gpu.maps.describe() {
            note(format_args!("{}: {mapping}", gpu.device));
        }
    }
}
