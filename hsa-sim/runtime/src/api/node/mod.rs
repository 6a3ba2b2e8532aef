//! Agents and their memory pools.

pub mod agent;
pub mod pool;

use hsa_sys::*;

use crate::status::Result;

/// Calls a program's callback for each item, until it returns something else than success.
///
/// # Safety
///
/// The callback may be called with `data`.
unsafe fn iterate<T>(
    items: impl IntoIterator<Item = T>,
    callback: Option<unsafe extern "C" fn(T, *mut std::ffi::c_void) -> hsa_status_t>,
    data: *mut std::ffi::c_void,
) -> Result {
    let callback = callback.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
    // SAFETY: the caller vouches for the callback.
    let mut statuses = items.into_iter().map(|it| unsafe { callback(it, data) });
    let stop = statuses.find(|&status| status != HSA_STATUS_SUCCESS);
    stop.map_or(Ok(()), |status| Err(status.into()))
}
