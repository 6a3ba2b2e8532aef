//! Device code: the calls that clang makes for fat binaries, modules, and what a function needs.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::{Out, put, text};
use crate::code::{self, FatBinary, Function, HipModule};
use crate::live::Owned;
use crate::memory::{self, Kind};
use crate::status::{Result, Status, call, report, require};
use crate::{device, image, release};

/// What clang puts in `.hipFatBinSegment`.
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    bundle: usize,
}

/// What clang's handle points at. The binary's symbols share it.
struct Registration(Arc<FatBinary>);

type Registered<'a> = Option<&'a Registration>;

/// This does not start the runtime: a program may never use its GPU code.
#[unsafe(no_mangle)]
unsafe extern "C" fn __hipRegisterFatBinary(wrapper: &Wrapper) -> Option<Box<Registration>> {
    if (&wrapper.magic.to_be_bytes(), wrapper.version) != (b"HIPF", 1) {
        report("a fat binary has an unknown format, so its kernels cannot be launched");
        return None;
    }
    // SAFETY: clang unregisters the bundle before its library is unloaded.
    let binary = unsafe { FatBinary::new(wrapper.bundle) };
    Some(Box::new(Registration(binary)))
}

#[unsafe(no_mangle)]
extern "C" fn __hipUnregisterFatBinary(binary: Option<Box<Registration>>) {
    binary.inspect(|binary| binary.0.unregister());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __hipRegisterFunction(
    binary: Registered,
    stub: usize,
    _also_name: *const c_char,
    name: *const c_char,
) {
    // SAFETY: clang gave a C string.
    if let (Some(binary), Ok(name)) = (binary, unsafe { text(name) }) {
        binary.0.register(stub, name.into_owned());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __hipRegisterVar(
    binary: Registered,
    shadow: usize,
    also_name: *const c_char,
    name: *const c_char,
) {
    // SAFETY: clang gave C strings.
    unsafe { __hipRegisterFunction(binary, shadow, also_name, name) }
}

/// The host, too, reaches a `__managed__` variable through a pointer, which is set here.
#[unsafe(no_mangle)]
unsafe extern "C" fn __hipRegisterManagedVar(
    binary: Registered,
    pointer: *mut u64,
    initial: *const u8,
    name: *const c_char,
    size: usize,
) {
    call(|| {
        let Registration(binary) = binary.ok_or(Status::INVALID_VALUE)?;
        let variable = memory::on_host(device::current()?, size.max(1))?;
        let address = memory::publish(&variable, Kind::ManagedVariable)?;
        // SAFETY: clang gave the pointer, `size` bytes of initial value, and a C string.
        unsafe {
            (address as *mut u8).copy_from(initial, size);
            pointer.write(address);
            binary
                .managed
                .lock()
                .push((text(name)?.into_owned(), address));
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoad(module: Out<Owned<HipModule>>, path: *const c_char) -> Status {
    call(|| {
        put(module, || {
            require(!path.is_null(), Status::INVALID_VALUE)?;
            // SAFETY: the program gave a C string.
            let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
            let file = std::fs::read(path).map_err(|_| Status::FILE_NOT_FOUND)?;
            // SAFETY: the program answers for its code.
            unsafe { HipModule::load(device::current()?, &file) }.map(Owned::new)
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoadData(module: Out<Owned<HipModule>>, start: *const u8) -> Status {
    call(|| {
        put(module, || {
            require(!start.is_null(), Status::INVALID_VALUE)?;
            // SAFETY: the program gave an image, and answers for its code.
            unsafe { HipModule::load(device::current()?, image::bytes_at(start)?) }.map(Owned::new)
        })
    })
}

/// The options are for a just-in-time compiler, and AMD's library ignores them too.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoadDataEx(
    module: Out<Owned<HipModule>>,
    start: *const u8,
    _count: u32,
    _options: *const c_void,
    _values: *const c_void,
) -> Status {
    // SAFETY: the same promise.
    unsafe { hipModuleLoadData(module, start) }
}

/// Launches that are in flight keep the code loaded.
#[unsafe(no_mangle)]
extern "C" fn hipModuleUnload(module: Owned<HipModule>) -> Status {
    call(|| module.destroy([Status::INVALID_HANDLE, Status::NOT_FOUND]))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleGetFunction(
    function: Out<*const Function>,
    module: Option<&HipModule>,
    name: *const c_char,
) -> Status {
    call(|| {
        put(function, || {
            // SAFETY: the program gave a C string.
            let name = unsafe { text(name)? };
            Ok(Arc::as_ptr(
                &module.ok_or(Status::INVALID_HANDLE)?.function(&name)?,
            ))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleGetGlobal(
    address: Out<u64>,
    size: Out<usize>,
    module: Option<&HipModule>,
    name: *const c_char,
) -> Status {
    call(|| {
        // SAFETY: the program gave a C string.
        let name = unsafe { text(name)? };
        let variable = module.ok_or(Status::INVALID_HANDLE)?.variable(&name)?;
        // Either may be left out.
        put(address, || Ok(variable.address())).or(put(size, || Ok(variable.len())))
    })
}

/// By the numbers of `hipFunction_attribute`.
fn attribute(function: &Function, which: u32) -> Result<c_int> {
    let metadata = function.kernel.metadata();
    let properties = &device::get(function.kernel.device().index() as c_int)?.properties;
    Ok(match which {
        0 => metadata.max_group_size() as c_int,
        1 => metadata.group_segment_size() as c_int,
        3 => metadata.private_segment_size() as c_int,
        4 => metadata.registers().map_or(0, |used| used.vector as c_int),
        5 | 6 => properties.major * 10 + properties.minor,
        MAX_DYNAMIC_LDS => {
            properties.lds_per_group as c_int - metadata.group_segment_size() as c_int
        }
        2 | 7 | LDS_CARVE_OUT => 0,
        _ => return Err(Status::INVALID_VALUE),
    })
}

const MAX_DYNAMIC_LDS: u32 = 8;
const LDS_CARVE_OUT: u32 = 9;

#[unsafe(no_mangle)]
extern "C" fn hipFuncGetAttribute(
    value: Out<c_int>,
    which: u32,
    function: Option<&Function>,
) -> Status {
    call(|| {
        put(value, || {
            attribute(function.ok_or(Status::INVALID_HANDLE)?, which)
        })
    })
}

/// An AMD GPU needs no leave to use all of its LDS, so this only checks the value.
#[unsafe(no_mangle)]
extern "C" fn hipFuncSetAttribute(kernel: usize, which: u32, value: c_int) -> Status {
    call(|| {
        let function = code::stub_or_function(kernel, device::current()?)?;
        let allowed = match which {
            MAX_DYNAMIC_LDS if release::is_6() => 0..=c_int::MAX,
            MAX_DYNAMIC_LDS => 0..=attribute(&function, which)?,
            LDS_CARVE_OUT => -1..=100,
            _ => return Err(Status::INVALID_VALUE),
        };
        require(allowed.contains(&value), Status::INVALID_VALUE)
    })
}
