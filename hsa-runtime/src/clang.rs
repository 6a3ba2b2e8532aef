//! The installed clang, which links at load time and compiles at run time.

use hsa_clang::{Clang, Language};
use once_cell::sync::OnceCell;

/// The clang for `language`, or for linking. The search is repeated only until it succeeds.
pub(crate) fn installed_clang(
    language: Option<Language>,
) -> Result<&'static Clang, hsa_clang::Error> {
    static FOR_HIP: OnceCell<Clang> = OnceCell::new();
    static FOR_THE_REST: OnceCell<Clang> = OnceCell::new();
    let found = match language {
        Some(Language::Hip) => &FOR_HIP,
        _ => &FOR_THE_REST,
    };
    found.get_or_try_init(|| Clang::find(language))
}
