//! HIP's `__managed__` variables.
//!
//! For a variable `x`, clang emits a null pointer named `x`, through which kernels reach it, and
//! its initial value as `x.managed`. The runtime has to find it a home, and set the pointer
//! (`transformManagedVars` in clang's CGCUDANV.cpp).

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use hsa::Result;
use hsa_object::{CodeObject, Variable};

use super::loaded::{change_variables, device_memory};
use crate::device::Device;
use crate::kernel::Image;
use crate::memory::{Buffer, HostBuffer};

const INITIAL_VALUE: &str = ".managed";

/// Gives each managed variable of a newly loaded image its memory and its value.
pub(super) fn bind(image: &Arc<Image>, object: &CodeObject) -> Result<()> {
    let names = managed_names(object.variables());
    if names.is_empty() {
        return Ok(());
    }
    let device = image.device();
    let mut variables = BTreeMap::new();
    change_variables(image, |stream| {
        for name in names {
            let initial = bytes_of(image, &format!("{name}{INITIAL_VALUE}"))?;
            let mut memory = allocate(device, initial.len())?;
            stream.copy(&initial, &mut memory)?;
            memory.allow(device)?;
            let address = memory.tracked_ptr().address();
            stream.upload_into(&address.to_le_bytes(), &mut bytes_of(image, name)?)?;
            variables.insert(name.to_owned(), memory);
        }
        Ok(())
    })
    .map_err(|error| error.context("set up a module's managed variables"))?;
    image.managed.get_or_init(|| variables);
    Ok(())
}

/// Sets the pointer through which kernels reach a managed variable.
pub(super) fn redirect(image: &Arc<Image>, name: &str, address: u64) -> Result<()> {
    change_variables(image, |stream| {
        stream.upload_into(&address.to_le_bytes(), &mut bytes_of(image, name)?)
    })
}

fn bytes_of(image: &Image, name: &str) -> Result<Buffer<u8>> {
    let symbol = image.executable.variable(name)?;
    let lease = device_memory(image.device(), symbol.address(), symbol.len(), true);
    Ok(Buffer::new(lease, symbol.len()))
}

fn managed_names(variables: &[Variable]) -> Vec<&str> {
    let initial_values = variables.iter().map(Variable::name);
    let names =
        HashSet::<_>::from_iter(initial_values.filter_map(|it| it.strip_suffix(INITIAL_VALUE)));
    let pointers =
        (variables.iter()).filter(|it| it.size() == size_of::<u64>() && it.is_writable());
    pointers
        .map(Variable::name)
        .filter(|name| names.contains(name))
        .collect()
}

/// Where pages cannot move, memory that stays on the host gives the same results.
fn allocate(device: &Device, size: usize) -> Result<HostBuffer<u8>> {
    if device.context().runtime.has_managed_memory()? {
        device.managed(size)
    } else {
        device.fine_grained(size)
    }
}
