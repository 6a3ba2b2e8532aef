//! Picks out what newer headers add to older ones.
//!
//! AMD's changes keep C programs working, but not Rust ones: a field moves into an anonymous
//! union, a struct grows, a type goes. So each name keeps the definition that it was first
//! published with, which every later ROCr still accepts, and only new names are taken.

use std::collections::HashSet;

use anyhow::Result;
use quote::ToTokens;
use syn::Item;

/// The items of the bindings `new` that `old` has no name for, unformatted.
pub fn between(old: &str, new: &str) -> Result<String> {
    let known: HashSet<_> = syn::parse_file(old)?
        .items
        .iter()
        .filter_map(name)
        .collect();
    let (mut text, mut is_new) = (String::new(), false);
    for item in syn::parse_file(new)?.items {
        // An item without a name is an `impl` or a layout check of the type before it.
        if let Some(name) = name(&item) {
            // An anonymous member goes with the type that it is in.
            let outermost = name.split("__bindgen_ty_").next().unwrap_or(&name);
            is_new = !known.contains(outermost);
        }
        if is_new {
            text += &format!("{}\n", item.to_token_stream());
        }
    }
    Ok(text)
}

fn name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) if item.ident != "_" => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        Item::Use(item) => return Some(item.to_token_stream().to_string()),
        _ => return None,
    };
    Some(name.to_string())
}
