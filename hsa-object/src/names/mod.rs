//! Finds a kernel or variable by the names that people use for it.

mod demangle;
mod spelling;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::OnceLock;

use cpp_demangle::DemangleOptions;

pub(crate) use self::demangle::demangle;
use self::demangle::leading_name;
pub(crate) use self::spelling::split_outside_brackets;
use self::spelling::{Parts, loosened, without_spaces};
use crate::error::list;
use crate::{Error, ErrorKind, Kernel, KernelKind, Result, Variable};

/// Finds a kernel by its name, its symbol (`name.kd`), or a C++ name that fits only one kernel.
///
/// For `void blas::scale<float>(float*, int)`, the return type, the parameters, the template
/// arguments and the namespace may be left out, and spaces do not matter. The error lists the
/// kernels, or those that fit.
///
/// This reads every name, and takes kernels of one symbol for copies of each other.
/// [`Library::find_kernel`](crate::Library::find_kernel) keeps an index, and compares their code.
pub fn find_kernel<'a>(
    kernels: impl IntoIterator<Item = &'a Kernel>,
    name: &str,
) -> Result<&'a Kernel> {
    let kernels: Vec<_> = kernels.into_iter().collect();
    let kernel = Index::default().find_one(kernels.len(), |at| kernels[at], name)?;
    kernel.check().map(|()| kernel)
}

/// A kernel or a variable.
pub(crate) trait Named {
    const NOUN: &str;
    /// What to do about code that exports none.
    const HOW_TO_EXPORT: &str;

    fn name(&self) -> &str;
    fn symbol(&self) -> &str;
    fn demangled_name(&self) -> &str;
    /// Whether people look for it, as opposed to the runtime.
    fn is_listed(&self) -> bool;
}

impl Named for Kernel {
    const NOUN: &str = "kernel";
    const HOW_TO_EXPORT: &str = "declare it `__global__`, `kernel` or `.globl`";

    fn name(&self) -> &str {
        self.name()
    }

    fn symbol(&self) -> &str {
        self.symbol()
    }

    fn demangled_name(&self) -> &str {
        self.demangled_name()
    }

    fn is_listed(&self) -> bool {
        self.kind == KernelKind::Normal
    }
}

impl Named for Variable {
    const NOUN: &str = "variable";
    const HOW_TO_EXPORT: &str = "give it external linkage and protected or default visibility";

    fn name(&self) -> &str {
        self.name()
    }

    fn symbol(&self) -> &str {
        self.name()
    }

    fn demangled_name(&self) -> &str {
        self.demangled_name()
    }

    fn is_listed(&self) -> bool {
        // The second is the initial value of a `__managed__` variable, and has the same C++ name.
        !self.name.starts_with("__hip_cuid_") && !self.name.ends_with(".managed")
    }
}

/// The positions of a list's items, by name. Every call must pass the same list.
///
/// Each table is filled when it is first needed, so asking only for symbols demangles nothing.
#[derive(Default)]
pub(crate) struct Index {
    symbols: OnceLock<HashMap<String, Vec<usize>>>,
    /// By the hash of each way to write a C++ name. The texts would take many times the memory.
    spellings: OnceLock<HashMap<u64, Vec<usize>>>,
    hasher: RandomState,
}

/// The ways to even out a name. The first keeps apart what the second takes for the same.
const STYLES: [fn(&str) -> String; 2] = [without_spaces, loosened];

impl Index {
    /// The first of the items that `name` means, if they are all of one symbol.
    pub fn find_one<'a, T: Named>(
        &self,
        len: usize,
        item: impl Fn(usize) -> &'a T,
        name: &str,
    ) -> Result<&'a T> {
        let found = self.find(len, &item, name)?;
        let mut seen = HashSet::new();
        let found = found.iter().map(|&position| item(position));
        match Vec::from_iter(found.filter(|item| seen.insert(item.name())))[..] {
            [only] => Ok(only),
            ref several => Err(ambiguous::<T>(
                name,
                several.iter().map(|item| describe(*item, "")),
            )),
        }
    }

    /// The positions of the items that fit `name` best: at least one.
    pub fn find<'a, T: Named + 'a>(
        &self,
        len: usize,
        item: impl Fn(usize) -> &'a T,
        name: &str,
    ) -> Result<&[usize]> {
        let items = || (0..len).map(&item);
        let symbols = self.symbols.get_or_init(|| by_symbol(items()));
        let found = symbols.get(name).or_else(|| symbols.get(name.trim()));
        let found = found.or_else(|| {
            let spellings = self.spellings.get_or_init(|| self.by_spelling(items()));
            self.keys_to_try(name).find_map(|key| spellings.get(&key))
        });
        found
            .map(Vec::as_slice)
            .ok_or_else(|| missing(name, items()))
    }

    fn by_spelling<'a, T: Named + 'a>(
        &self,
        items: impl Iterator<Item = &'a T>,
    ) -> HashMap<u64, Vec<usize>> {
        let mut table = HashMap::<_, Vec<_>>::new();
        let options = DemangleOptions::new().no_return_type();
        for (position, item) in items.enumerate().filter(|(_, item)| item.is_listed()) {
            let text = demangle(item.name(), &options).or_else(|| leading_name(item.name()));
            let Some(text) = text else {
                continue;
            };
            let mut keys = self.keys_of(&text);
            // As it is listed, a function among the template arguments has its return type too.
            if let Some(listed) = item.demangled_name().strip_prefix("void ")
                && listed != text
            {
                keys.extend(self.keys_of(listed));
            }
            for key in keys {
                let positions = table.entry(key).or_default();
                if positions.last() != Some(&position) {
                    positions.push(position);
                }
            }
        }
        table
    }

    /// A key for each way to write `text`: with or without its template arguments and its
    /// parameters, and with any number of its scopes.
    fn keys_of(&self, text: &str) -> Vec<u64> {
        let mut keys = Vec::new();
        for (style, even_out) in STYLES.iter().enumerate() {
            let text = even_out(text);
            let parts = Parts::of(&text);
            for template_args in ["", parts.template_args] {
                for params in ["", parts.params] {
                    let mut key = self.hash((style, parts.name, template_args, params));
                    for scope in &parts.scopes {
                        keys.push(key);
                        key = self.hash((key, scope));
                    }
                    keys.extend([key, self.hash((key, FULLY_QUALIFIED))]);
                }
            }
        }
        keys
    }

    /// The keys of what the user wrote, the closest fit first: `copy` is `::copy` if there is one,
    /// and otherwise `blas::copy`.
    fn keys_to_try(&self, name: &str) -> impl Iterator<Item = u64> {
        // Kernels return nothing, and the demangled names of templates say so.
        let name = name.trim();
        let name = name.strip_prefix("void ").unwrap_or(name);
        let [strict, loose] = [0, 1].map(|style| {
            let text = STYLES[style](name);
            let parts = Parts::of(&text);
            let key = self.hash((style, parts.name, parts.template_args, parts.params));
            let scopes = parts.scopes.iter();
            scopes.fold(key, |key, scope| self.hash((key, scope)))
        });
        let qualified = [strict, loose].map(|key| self.hash((key, FULLY_QUALIFIED)));
        qualified.into_iter().chain([strict, loose])
    }

    fn hash(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }
}

/// Stands for the global namespace, where no scope can.
const FULLY_QUALIFIED: &str = "::";

fn by_symbol<'a, T: Named + 'a>(items: impl Iterator<Item = &'a T>) -> HashMap<String, Vec<usize>> {
    let mut table = HashMap::<_, Vec<_>>::new();
    for (position, item) in items.enumerate() {
        table.entry(item.name().into()).or_default().push(position);
        if item.symbol() != item.name() {
            table
                .entry(item.symbol().into())
                .or_default()
                .push(position);
        }
    }
    table
}

fn missing<'a, T: Named + 'a>(name: &str, items: impl Iterator<Item = &'a T>) -> Error {
    let mut seen = HashSet::new();
    let listed = Vec::from_iter(items.filter(|item| item.is_listed() && seen.insert(item.name())));
    let (noun, name) = (T::NOUN, shortened(name));
    let message = match listed[..] {
        [] => format!(
            "there is no {noun} {name:?}: the code exports no {noun}s; {}",
            T::HOW_TO_EXPORT
        ),
        _ => format!(
            "there is no {noun} {name:?}; the {noun}s are {}",
            list(listed.iter().map(|item| describe(*item, "")))
        ),
    };
    Error::new(ErrorKind::NotFound, message)
}

pub(crate) fn ambiguous<T: Named>(
    name: &str,
    choices: impl ExactSizeIterator<Item = String>,
) -> Error {
    let (noun, choices) = (T::NOUN, list(choices));
    let message = format!("the {noun} name {name:?} is ambiguous; choose one of {choices}");
    Error::new(ErrorKind::NotFound, message)
}

/// Both names of `item`, each followed by `suffix`.
pub(crate) fn describe(item: &impl Named, suffix: &str) -> String {
    match (item.demangled_name(), item.name()) {
        (demangled, name) if demangled == name => format!("{name}{suffix}"),
        (demangled, name) => format!("{demangled}{suffix} [{name}{suffix}]"),
    }
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(1000) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.to_owned(),
    }
}
