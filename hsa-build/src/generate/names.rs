//! Turns any name into a Rust identifier that is free.

use std::collections::{HashMap, HashSet};

use heck::{ToSnakeCase, ToUpperCamelCase};

use super::Export;

/// The longest tuple that `hsa-runtime` takes as a signature. Each parameter may need a type name.
pub(super) const MOST_PARAMS: usize = 32;

const KEYWORDS: &str = "Self abstract as async await become box break const continue crate do dyn else enum extern false final fn for \
    gen if impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true try type \
    typeof unsafe unsized use virtual where while yield";

/// The identifiers taken in one namespace.
pub(super) struct Scope(HashSet<String>);

impl Scope {
    pub fn reserving(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let keywords = KEYWORDS.split_whitespace().map(String::from);
        Self(keywords.chain(names.into_iter().map(Into::into)).collect())
    }

    /// `name`, or else `name_`, `name_2` and so on.
    pub fn claim(&mut self, name: &str) -> String {
        let mut candidate = name.to_owned();
        for attempt in 1.. {
            if self.0.insert(candidate.clone()) {
                break;
            }
            candidate = if attempt == 1 {
                format!("{name}_")
            } else {
                format!("{name}_{attempt}")
            };
        }
        candidate
    }
}

/// `text` in ASCII snake case, behind `prefix` unless it starts with a letter.
pub(super) fn snake_case(text: &str, prefix: &str) -> String {
    let name = text
        .replace(|char: char| !char.is_ascii_alphanumeric(), " ")
        .to_snake_case();
    match name.starts_with(char::is_alphabetic) {
        true => name,
        false => format!("{prefix}{name}"),
    }
}

pub(super) struct KernelNames {
    pub function: String,
    pub wrapper: String,
}

pub(super) fn for_kernels(kernels: &[Export]) -> Vec<KernelNames> {
    let identifier = |export: &Export, name: &str| match export.bundle {
        Some(bundle) => snake_case(&format!("{name} {bundle}"), "kernel"),
        None => snake_case(name, "kernel"),
    };
    let short = |export: &Export| identifier(export, &export.kernel.qualified_name());
    let mut uses = HashMap::<_, usize>::new();
    for kernel in kernels {
        *uses.entry(short(kernel)).or_default() += 1;
    }
    let mut functions = Scope::reserving([""]);
    let mut wrappers = Scope::reserving(
        (0..MOST_PARAMS)
            .map(|index| format!("T{index}"))
            .chain(["CODE".into()]),
    );
    let names = kernels.iter().map(|kernel| {
        // Overloads take their parameters' types, which do not change with their order.
        let name = match short(kernel) {
            name if uses[&name] == 1 => name,
            _ => identifier(
                kernel,
                kernel.kernel.demangled_name().trim_start_matches("void "),
            ),
        };
        KernelNames {
            function: functions.claim(&name),
            wrapper: wrappers.claim(&name.to_upper_camel_case()),
        }
    });
    names.collect()
}
