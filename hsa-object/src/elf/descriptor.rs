//! Kernel descriptors: what the GPU reads at a launch, joined with what the metadata says.

use std::collections::BTreeMap;
use std::ops::Range;

use super::layout::Layout;
use super::symbols::Exports;
use crate::error::require;
use crate::{Access, Arg, ArgKind, Error, ErrorKind, Kernel, Result, limits};

pub(super) const SIZE: u64 = 64;
const CODE_ALIGNMENT: u64 = 256;
const ENABLE_WAVEFRONT_SIZE32: u64 = 1 << 10;
const USES_DYNAMIC_STACK: u64 = 1 << 11;

/// Returns a kernel for each exported descriptor: first those with metadata, in its order.
pub(super) fn exported_kernels(
    layout: &Layout,
    described: Vec<Kernel>,
    exports: &Exports,
) -> Vec<Kernel> {
    let descriptors = exports.descriptors.iter();
    let mut descriptors: BTreeMap<_, _> = descriptors
        .map(|(symbol, &(address, bytes))| (symbol.as_str(), Descriptor { address, bytes }))
        .collect();
    // The rest describes kernels that the linker hid or dropped, or repeats a weak one.
    let mut pairs: Vec<_> = described
        .into_iter()
        .filter_map(|kernel| Some((descriptors.remove(kernel.symbol())?, kernel)))
        .collect();
    for (symbol, descriptor) in descriptors {
        pairs.push((descriptor, descriptor.undescribed_kernel(symbol)));
    }
    let mut code_budget = layout.file.len();
    let kernels = pairs.into_iter().map(|(descriptor, mut kernel)| {
        if let Err(defect) = descriptor.apply(layout, &mut kernel) {
            kernel.set_defect(defect);
        }
        let code = code_at(layout, exports, kernel.entry);
        // Kernels that share code could make a small file take any time to compare.
        kernel.code = code
            .filter(|code| code.len() <= code_budget)
            .unwrap_or_default();
        code_budget -= kernel.code.len();
        kernel
    });
    kernels.collect()
}

/// Where in the file the function at `entry` lies. Assembly seldom states a size, and then it is
/// taken to reach the next function.
fn code_at(layout: &Layout, exports: &Exports, entry: u64) -> Option<Range<usize>> {
    let size = match exports.functions.get(&entry) {
        Some(&size @ 1..) => size,
        _ => {
            let segment = layout.segment_at(entry, 1)?;
            let next = exports.functions.range(entry + 1..).next();
            next.map_or(segment.address + segment.size, |(&next, _)| next) - entry
        }
    };
    layout.range_in_file(entry, size)
}

#[derive(Clone, Copy)]
struct Descriptor<'a> {
    address: u64,
    bytes: &'a [u8],
}

impl Descriptor<'_> {
    fn field(self, offset: usize, size: usize) -> u64 {
        let bytes = self.bytes[offset..][..size].iter();
        bytes.rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    /// Zero when assembly leaves it out.
    fn kernarg_size(self) -> u32 {
        self.field(8, 4) as u32
    }

    /// Gives `kernel` whichever needs are greater, its own or the descriptor's.
    fn apply(self, layout: &Layout, kernel: &mut Kernel) -> Result<()> {
        let properties = self.field(56, 2);
        let is_wave32 = properties & ENABLE_WAVEFRONT_SIZE32 != 0;
        kernel.wave_size = if is_wave32 { 32 } else { 64 };
        kernel.uses_dynamic_stack |= properties & USES_DYNAMIC_STACK != 0;
        kernel.group_segment_size = kernel.group_segment_size.max(self.field(0, 4) as u32);
        kernel.private_segment_size = kernel.private_segment_size.max(self.field(4, 4) as u32);
        kernel.entry = self.address.wrapping_add(self.field(16, 8));

        let name = &kernel.name;
        limits::enforce_kernarg_size(name, self.kernarg_size().into())?;
        // Compilers round the descriptor's size up.
        if self.kernarg_size() > kernel.kernarg_size.next_multiple_of(8) {
            kernel.kernarg_size = self.kernarg_size();
        }
        let segment = layout.segment_at(kernel.entry, 4);
        require!(
            segment.is_some_and(|segment| segment.executable),
            "the descriptor of kernel {name} does not point at code"
        );
        if !self.address.is_multiple_of(SIZE) || !kernel.entry.is_multiple_of(CODE_ALIGNMENT) {
            return Err(Error::new(
                ErrorKind::Malformed,
                format!(
                    "kernel {name} is misaligned; its code needs `.p2align 8` and its descriptor `.p2align 6`"
                ),
            ));
        }
        Ok(())
    }

    /// A kernel without metadata, whose one argument is its whole kernarg segment.
    fn undescribed_kernel(self, symbol: &str) -> Kernel {
        let name = symbol.strip_suffix(".kd").unwrap_or(symbol);
        let whole_segment = Arg {
            offset: 0,
            size: self.kernarg_size(),
            kind: ArgKind::Value,
            name: None,
            type_name: None,
            access: Access::Unknown,
            pointee_align: None,
        };
        Kernel {
            args: Vec::from_iter((self.kernarg_size() > 0).then_some(whole_segment)),
            ..Kernel::new(name.to_owned(), symbol.to_owned())
        }
    }
}
