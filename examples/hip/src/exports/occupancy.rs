//! How many groups of a kernel run at once.

use std::ffi::c_int;

use super::{Out, put};
use crate::code::{self, Function};
use crate::device;
use crate::status::{Result, Status, call, require};

const MOST_ITEMS: u32 = 1024;

fn groups_per_unit(function: &Function, group_size: c_int, lds: usize) -> Result<c_int> {
    require(group_size > 0, Status::INVALID_VALUE)?;
    // With more LDS than there is, no group fits.
    let kernel = function.kernel.with_lds(lds);
    let count = kernel.map_or(Ok(0), |it| it.groups_per_compute_unit(group_size as u32));
    Ok(count? as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
    groups: Out<c_int>,
    function: Option<&Function>,
    group_size: c_int,
    lds: usize,
) -> Status {
    let count = || groups_per_unit(function.ok_or(Status::INVALID_VALUE)?, group_size, lds);
    call(|| put(groups, count))
}

#[unsafe(no_mangle)]
extern "C" fn hipOccupancyMaxActiveBlocksPerMultiprocessor(
    groups: Out<c_int>,
    stub: usize,
    group_size: c_int,
    lds: usize,
) -> Status {
    let count = || groups_per_unit(&*code::function(stub, device::current()?)?, group_size, lds);
    call(|| put(groups, count))
}

/// The largest group within `limit`, if that is not 0, and how many of those fill the device.
#[unsafe(no_mangle)]
extern "C" fn hipOccupancyMaxPotentialBlockSize(
    groups: Out<c_int>,
    group_size: Out<c_int>,
    stub: usize,
    lds: usize,
    limit: c_int,
) -> Status {
    call(|| {
        let (groups, group_size) = groups.zip(group_size).ok_or(Status::INVALID_VALUE)?;
        let function = code::function(stub, device::current()?)?;
        let limit = u32::try_from(limit).ok().filter(|&limit| limit > 0);
        let limit =
            (limit.unwrap_or(MOST_ITEMS)).next_multiple_of(function.kernel.metadata().wave_size());
        let size = *group_size.write(function.kernel.best_group_size()?.min(limit) as c_int);
        let kernel = function.kernel.with_lds(lds);
        groups.write(kernel.map_or(Ok(0), |it| it.resident_groups(size as u32))? as c_int);
        Ok(())
    })
}
