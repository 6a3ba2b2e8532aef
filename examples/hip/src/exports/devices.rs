//! Versions, errors and devices.

use std::ffi::{CString, c_char, c_int, c_void};

use super::{Out, put, text};
use crate::properties::Properties;
use crate::status::{self, Status, call, require};
use crate::{capture, device, memory, release};

#[unsafe(no_mangle)]
extern "C" fn hipInit(flags: u32) -> Status {
    call(|| require(flags == 0, Status::INVALID_VALUE).and(device::count().map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(version: Out<c_int>) -> Status {
    call(|| put(version, || Ok(release::version())))
}

#[unsafe(no_mangle)]
extern "C" fn hipDriverGetVersion(version: Out<c_int>) -> Status {
    hipRuntimeGetVersion(version)
}

/// `found` is zero if the function exists, and otherwise one.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetProcAddress(
    name: *const c_char,
    function: Out<*mut c_void>,
    version: c_int,
    _flags: u64,
    found: Out<c_int>,
) -> Status {
    call(|| {
        put(function, || {
            // SAFETY: the program gave a C string.
            let mut name = unsafe { text(name)? }.into_owned();
            // Since HIP 6 its header renames this function, for a new layout of the structure.
            if name == "hipGetDeviceProperties" && version >= 600 {
                name += "R0600";
            }
            let name = CString::new(name).map_err(|_| Status::INVALID_VALUE)?;
            let path = release::own_path().ok_or(Status::UNKNOWN)?;
            // SAFETY: both are C strings. This library is loaded, and now stays so.
            let address = unsafe {
                libc::dlsym(
                    libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD),
                    name.as_ptr(),
                )
            };
            let _ = put(found, || Ok(address.is_null().into()));
            require(!address.is_null(), Status::INVALID_VALUE).map(|()| address)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: Status) -> *const c_char {
    status.words().0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: Status) -> *const c_char {
    status.words().1.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Status {
    status::last(|last| last.error.replace(Status::SUCCESS))
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> Status {
    status::last(|last| last.error.get())
}

#[unsafe(no_mangle)]
extern "C" fn hipExtGetLastError() -> Status {
    status::last(|last| {
        // HIP 6 has only one last error.
        if release::is_6() {
            last.error.set(Status::SUCCESS);
        }
        last.call.replace(Status::SUCCESS)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(count: Out<c_int>) -> Status {
    call(|| {
        let found = device::count();
        put(count, || Ok(found.unwrap_or(0) as c_int)).and(found.map(drop))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevice(number: Out<c_int>) -> Status {
    call(|| put(number, || Ok(device::current()?.number())))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(number: c_int) -> Status {
    call(|| device::make_current(number))
}

/// The flags are hints on how to wait, of which `hsa-runtime` needs none.
#[unsafe(no_mangle)]
extern "C" fn hipSetDeviceFlags(flags: u32) -> Status {
    let is_valid = flags < 0x20 && (flags & 7).count_ones() <= 1;
    call(|| require(is_valid, Status::INVALID_VALUE).and(device::current().map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevicePropertiesR0600(properties: Out<Properties>, number: c_int) -> Status {
    call(|| put(properties, || Ok(device::get(number)?.properties)))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetAttribute(value: Out<c_int>, attribute: u32, number: c_int) -> Status {
    call(|| {
        put(value, || {
            let gpu = device::get(number)?;
            gpu.properties.attribute(gpu.device.agent(), attribute)
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetPCIBusId(buffer: *mut u8, room: c_int, number: c_int) -> Status {
    call(|| {
        let id = format!("{}\0", device::get(number)?.device.agent().pci_address()?);
        require(
            !buffer.is_null() && room >= id.len() as c_int,
            Status::INVALID_VALUE,
        )?;
        // SAFETY: the program gave `room` bytes.
        unsafe { buffer.copy_from(id.as_ptr(), id.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSynchronize() -> Status {
    call(|| {
        capture::forbid_any(Status::CAPTURE_UNSUPPORTED)?;
        device::current()?.synchronize()
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceReset() -> Status {
    call(|| {
        let gpu = device::current()?;
        device::synchronize_all()?;
        memory::reset(&gpu.device);
        Ok(gpu.device.trim().map(drop)?)
    })
}
