//! AMD's library also exports the run-time compiler. A program that links both finds these first, so
//! they hand each call on to `libhiprtc`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use crate::release;
use crate::status::report;

/// `HIPRTC_ERROR_INTERNAL_ERROR`.
const INTERNAL_ERROR: c_int = 11;

type Pointer = *mut c_void;

/// The address of a function of the `libhiprtc` that goes with this release.
fn find(name: &CStr) -> Option<Pointer> {
    static LIBRARY: LazyLock<Option<usize>> = LazyLock::new(|| {
        let own = if release::is_6() {
            c"libhiprtc.so.6"
        } else {
            c"libhiprtc.so.7"
        };
        // SAFETY: the names are C strings, and the library is the one that the program asks for.
        let open = |name: &CStr| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) } as usize;
        let mut handles = [own, c"libhiprtc.so"].into_iter().map(open);
        handles.find(|&handle| handle != 0)
    });
    // SAFETY: the library is never closed, and the name is a C string.
    let address = LIBRARY.map(|it| unsafe { libc::dlsym(it as Pointer, name.as_ptr()) });
    let address = address.filter(|address| !address.is_null());
    if address.is_none() {
        let name = name.to_string_lossy();
        report(format_args!(
            "{name} needs AMD's libhiprtc: put its folder on LD_LIBRARY_PATH"
        ));
    }
    address
}

macro_rules! forward {
    ($result:ty = $missing:expr; $($name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            let name = CStr::from_bytes_until_nul(concat!(stringify!($name), "\0").as_bytes());
            name.ok().and_then(find).map_or($missing, |address| {
                // SAFETY: `hiprtc.h` gives the function this type, and the program called it so.
                unsafe { std::mem::transmute::<Pointer, Function>(address)($($parameter),*) }
            })
        }
    )*};
}

forward! {
    *const c_char = c"libhiprtc was not found".as_ptr();
    hiprtcGetErrorString(result: c_int);
}

forward! {
    c_int = INTERNAL_ERROR;
    hiprtcVersion(major: Pointer, minor: Pointer);
    hiprtcCreateProgram(
        program: Pointer, source: Pointer, name: Pointer,
        count: c_int, headers: Pointer, names: Pointer
    );
    hiprtcDestroyProgram(program: Pointer);
    hiprtcAddNameExpression(program: Pointer, expression: Pointer);
    hiprtcGetLoweredName(program: Pointer, expression: Pointer, name: Pointer);
    hiprtcCompileProgram(program: Pointer, count: c_int, options: Pointer);
    hiprtcGetProgramLog(program: Pointer, log: Pointer);
    hiprtcGetProgramLogSize(program: Pointer, size: Pointer);
    hiprtcGetCode(program: Pointer, code: Pointer);
    hiprtcGetCodeSize(program: Pointer, size: Pointer);
    hiprtcGetBitcode(program: Pointer, code: Pointer);
    hiprtcGetBitcodeSize(program: Pointer, size: Pointer);
    hiprtcLinkCreate(count: u32, options: Pointer, values: Pointer, state: Pointer);
    hiprtcLinkDestroy(state: Pointer);
    hiprtcLinkAddFile(
        state: Pointer, kind: c_int, path: Pointer, count: u32, options: Pointer, values: Pointer
    );
    hiprtcLinkAddData(
        state: Pointer, kind: c_int, image: Pointer, size: usize, name: Pointer,
        count: u32, options: Pointer, values: Pointer
    );
    hiprtcLinkComplete(state: Pointer, code: Pointer, size: Pointer);
}
