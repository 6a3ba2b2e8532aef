//! The table of HSA functions.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::fmt;

use crate::generated::{newer_types::*, types::*};
use crate::sanitizer::hsa_rs_sanitizer_t;

/// A function that the loaded runtime may lack.
#[derive(Clone, Copy)]
pub struct Optional<F>(Result<F, MissingFunction>);

impl<F: Copy> Optional<F> {
    /// The function, or an error that names the ROCm release it needs.
    #[inline]
    pub fn get(&self) -> Result<F, MissingFunction> {
        self.0
    }

    /// Whether the runtime has the function.
    #[inline]
    pub fn is_present(&self) -> bool {
        self.0.is_ok()
    }

    /// Puts `function` in its place, for a layer that wraps the table.
    pub fn set(&mut self, function: F) {
        self.0 = Ok(function);
    }
}

impl<F> fmt::Debug for Optional<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_ok() { "present" } else { "absent" })
    }
}

/// The loaded runtime does not have a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingFunction {
    name: &'static str,
    since: &'static str,
}

impl MissingFunction {
    /// The function's C name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The first supported ROCm release that has it, such as `"5.6"`.
    pub fn since(&self) -> &'static str {
        self.since
    }
}

impl fmt::Display for MissingFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, since } = self;
        write!(
            f,
            "this HSA runtime has no {name}, which needs ROCm {since} or later"
        )
    }
}

impl std::error::Error for MissingFunction {}

/// Looks up the function `name`, which ends in a NUL.
///
/// # Safety
///
/// `F` is a function pointer type, and `resolver` answers with null or a function of that type.
unsafe fn resolve<F>(
    resolver: &mut dyn FnMut(&CStr) -> *const c_void,
    name: &'static str,
    since: &'static str,
) -> Result<F, MissingFunction> {
    let address = CStr::from_bytes_with_nul(name.as_bytes()).map_or(core::ptr::null(), resolver);
    if address.is_null() {
        let name = name.trim_end_matches('\0');
        return Err(MissingFunction { name, since });
    }
    // SAFETY: the caller vouches for the type, and the address is not null.
    Ok(unsafe { core::mem::transmute_copy(&address) })
}

macro_rules! function_table {
    (
        required { $($required:ident: $required_type:ty,)* }
        optional { $($optional:ident since $since:literal: $optional_type:ty,)* }
    ) => {
        /// Every function of `hsa.h` and `hsa_ext_amd.h`, under its C name.
        ///
        /// Those that the `hsa` crate depends on are plain pointers, and the rest are
        /// [`Optional`]. The functions of `hsa_ven_amd_loader.h` come through
        /// `hsa_system_get_major_extension_table`.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[allow(clippy::type_complexity)]
        pub struct Api {
            $(
                /// In every supported runtime.
                pub $required: $required_type,
            )*
            $(
                #[doc = concat!("In ROCm ", $since, " and later.")]
                pub $optional: Optional<$optional_type>,
            )*
            /// Only in a simulator. Once that has started, it returns a table that lasts as long
            /// as the process, or null if the checks that would use it are off.
            pub hsa_rs_sanitizer: Option<unsafe extern "C" fn() -> *const hsa_rs_sanitizer_t>,
        }

        impl Api {
            /// Fills the table by asking `resolver` for each name. Null means absent.
            ///
            /// # Safety
            ///
            /// Each address must be that of a function with the signature and behaviour that
            /// ROCr's headers or this table give the name, and must stay valid for the life of the process.
            pub unsafe fn from_resolver(
                mut resolver: impl FnMut(&CStr) -> *const c_void,
            ) -> Result<Self, MissingFunction> {
                let resolver = &mut resolver;
                // SAFETY: every field's type is its function's, and the caller vouches for the rest.
                unsafe {
                    Ok(Self {
                        $($required: resolve(resolver, concat!(stringify!($required), "\0"), "5.2")?,)*
                        $($optional: Optional(resolve(resolver, concat!(stringify!($optional), "\0"), $since)),)*
                        hsa_rs_sanitizer: resolve(resolver, "hsa_rs_sanitizer\0", "").ok(),
                    })
                }
            }
        }
    };
}

include!("generated/functions.rs");

#[cfg(test)]
mod tests {
    use super::*;

    fn table_without(absent: &CStr) -> Result<Api, MissingFunction> {
        extern "C" fn never_called() {}
        // SAFETY: these tests call nothing in the table.
        unsafe {
            Api::from_resolver(|name| match name == absent {
                true => core::ptr::null(),
                false => never_called as *const c_void,
            })
        }
    }

    #[test]
    fn a_missing_required_function_is_an_error() {
        let missing = table_without(c"hsa_queue_create").unwrap_err();
        assert_eq!(missing.name(), "hsa_queue_create");
    }

    #[test]
    fn a_missing_newer_function_names_its_release() {
        let api = table_without(c"hsa_amd_vmem_map").unwrap();
        assert!(api.hsa_amd_vmem_unmap.is_present());
        assert_eq!(
            api.hsa_amd_vmem_map.get().unwrap_err().to_string(),
            "this HSA runtime has no hsa_amd_vmem_map, which needs ROCm 6.0 or later"
        );
    }
}
