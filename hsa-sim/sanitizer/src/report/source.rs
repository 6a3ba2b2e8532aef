//! From the address of an instruction to lines of source, through DWARF.

use std::borrow::Cow;
use std::fmt;

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

/// An instruction that a compiler made of several has no line. One of so many before it may.
const NEARBY: u64 = 16;

type Lines<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// A loaded code object. A loader leaves the debug information out, so this is the whole file.
pub struct CodeObject {
    /// What was added to its addresses when it was loaded.
    pub base: u64,
    /// The ELF file.
    pub bytes: Vec<u8>,
}

pub(super) struct Source {
    pub file: String,
    line: u32,
    column: Option<u32>,
    /// False if it is that of an earlier instruction.
    is_exact: bool,
}

/// A place in one function, which may have been inlined into the next frame's.
pub(super) struct Frame {
    function: Option<String>,
    pub source: Option<Source>,
    /// The instruction, as `llvm-objdump` would show it.
    place: String,
}

impl Frame {
    /// For the one-line summary.
    pub fn short(&self) -> String {
        match &self.source {
            Some(Source {
                file,
                line,
                is_exact,
                ..
            }) => {
                let name = file.rsplit('/').next().unwrap_or(file);
                format!("{}{name}:{line}", if *is_exact { "" } else { "after " })
            }
            None => self.place.clone(),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(source) = &self.source else {
            return write!(f, "at {}", self.place);
        };
        let word = if source.is_exact { "at" } else { "after" };
        write!(f, "{word} {}:{}", source.file, source.line)?;
        if let Some(column) = source.column.filter(|&column| column != 0) {
            write!(f, ":{column}")?;
        }
        self.function
            .iter()
            .try_for_each(|name| write!(f, ", in {name}"))
    }
}

/// A function's name as its source has it.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    addr2line::demangle_auto(symbol.into(), None)
}

/// The frames of these instructions, innermost first. There is at least one for each.
pub(super) fn frames(code: Option<&CodeObject>, pcs: impl Iterator<Item = u64>) -> Vec<Frame> {
    let file = code.and_then(|code| ElfFile64::<object::LittleEndian>::parse(&*code.bytes).ok());
    let lines = file.as_ref().and_then(|file| {
        let section = |id: addr2line::gimli::SectionId| {
            let data = file
                .section_by_name(id.name())
                .and_then(|it| it.data().ok());
            Ok::<_, ()>(EndianSlice::new(data.unwrap_or_default(), LittleEndian))
        };
        Lines::from_dwarf(Dwarf::load(section).ok()?).ok()
    });
    let mut frames = Vec::new();
    for pc in pcs {
        let address = pc.wrapping_sub(code.map_or(0, |code| code.base));
        let symbol = file
            .iter()
            .flat_map(|it| it.symbols().chain(it.dynamic_symbols()))
            .find(|it| {
                it.kind() == SymbolKind::Text && address.wrapping_sub(it.address()) < it.size()
            });
        let name = symbol.as_ref().and_then(|it| it.name().ok());
        let name = name.map(|name| demangle(name).into_owned());
        let start = symbol.map_or(address, |it| it.address());
        let place = match &name {
            Some(name) => format!("{name}+{:#x}", address - start),
            None => format!("{address:#x}"),
        };
        let nearby = (0..=NEARBY.min((address - start) / 4))
            .find_map(|back| inlined(lines.as_ref()?, address - 4 * back, back == 0));
        let found = nearby.unwrap_or_else(|| vec![(None, None)]);
        frames.extend(found.into_iter().map(|(function, source)| Frame {
            function: function.or_else(|| name.clone()),
            source,
            place: place.clone(),
        }));
    }
    frames
}

/// The function and the source of each inlined call at an address, unless it has no line.
fn inlined(
    lines: &Lines,
    address: u64,
    is_exact: bool,
) -> Option<Vec<(Option<String>, Option<Source>)>> {
    let mut frames = lines.find_frames(address).skip_all_loads().ok()?;
    let mut found = Vec::new();
    while let Some(frame) = frames.next().ok()? {
        let function = frame
            .function
            .and_then(|it| Some(it.demangle().ok()?.into_owned()));
        let source = frame.location.and_then(|location| {
            Some(Source {
                file: location.file?.into(),
                line: location.line.filter(|&line| line != 0)?,
                column: location.column,
                is_exact,
            })
        });
        if source.is_some() {
            found.push((function, source));
        }
    }
    (!found.is_empty()).then_some(found)
}
