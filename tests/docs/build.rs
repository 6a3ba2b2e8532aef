//! Makes a doc test of each Rust block in the README and `docs/`, so that pages need no hidden lines.
//!
//! A block without `main` runs on the simulator and may use `?`. One marked `rust,continued` goes on
//! where the block before it ended. `include_bytes!` finds the examples' and the tests' kernels.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

struct Block {
    line: usize,
    attributes: String,
    code: String,
}

fn main() -> Result<()> {
    // What the page on kernels includes.
    hsa_build::Build::new("../kernels/saxpy.hsaco").compile()?;

    println!("cargo::rerun-if-changed=../../README.md");
    println!("cargo::rerun-if-changed=../../docs");
    let root = fs::canonicalize("../..")?;
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.extension() == Some("md".as_ref()));

    let mut tests = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        for block in blocks(&fs::read_to_string(&page)?) {
            let test = doc_test(&block, &root);
            writeln!(tests, "#[doc = {test:?}] mod {name}_{} {{}}", block.line)?;
        }
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(out.join("pages.rs"), tests)?)
}

fn blocks(page: &str) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut in_rust = false;
    for (event, range) in Parser::new(page).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(attributes))) => {
                in_rust = attributes.starts_with("rust");
                if in_rust && !attributes.contains("continued") {
                    blocks.push(Block {
                        line: page[..range.start].lines().count() + 1,
                        attributes: attributes.to_string(),
                        code: String::new(),
                    });
                }
            }
            Event::Text(text) if in_rust => {
                let block = blocks.last_mut().expect("a block to continue");
                block.code += &text;
            }
            Event::End(TagEnd::CodeBlock) => in_rust = false,
            _ => {}
        }
    }
    blocks
}

fn doc_test(block: &Block, root: &Path) -> String {
    let mut code = block.code.clone();
    for rest in block.code.split("include_bytes!(\"").skip(1) {
        let name = rest.split('"').next().unwrap_or_default();
        let places = ["examples/kernels", "tests/kernels", "tests/kernels/streams"];
        let mut paths = places.iter().map(|place| root.join(place).join(name));
        if let Some(path) = paths.find(|path| path.exists()) {
            code = code.replace(&format!("!({name:?})"), &format!("!({path:?})"));
        }
    }
    if !code.contains("fn main(") {
        code.insert_str(0, "hsa_tests::init();\n");
        if !code.trim_end().ends_with("(())") {
            code += "Ok::<(), Box<dyn std::error::Error>>(())\n";
        }
    }
    format!("```{}\n{code}```", block.attributes)
}
