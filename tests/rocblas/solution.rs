//! What rocBLAS's `.dat` files say about each kernel: its types, its tiles and the sizes it accepts.
//!
//! The names are those of Tensile, which generates the kernels and these files.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Library {
    pub solutions: Vec<Solution>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Solution {
    pub name: String,
    pub problem_type: ProblemType,
    pub size_mapping: SizeMapping,
    problem_predicate: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProblemType {
    /// Such as `Contraction_l_Alik_BjlkC_Cijk_Dijk`: each matrix's indices, fastest first, and a
    /// `C` after them for the conjugate.
    pub operation_identifier: String,
    pub a_type: String,
    pub b_type: String,
    pub d_type: String,
    pub high_precision_accumulate: bool,
    /// If not, each address is that of a table of addresses.
    pub strided_batched: bool,
    stochastic_rounding: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SizeMapping {
    pub work_group: [u32; 3],
    pub macro_tile: [usize; 3],
    pub depth_u: usize,
    pub stagger_u: usize,
    pub stagger_stride_shift: u32,
    /// How many groups share each tile's sum.
    pub global_split_u: usize,
    pub work_group_mapping: i32,
    global_accumulation: u32,
    persistent_kernel: i32,
    source_kernel: bool,
}

/// `m`, `n`, the number of batches, and `k`.
pub type Sizes = [usize; 4];

/// Sizes larger than this would take too long.
const LARGEST: usize = 2100;

impl Solution {
    /// Why this kernel cannot compute a product alone, or with one right answer.
    pub fn obstacle(&self) -> Option<&'static str> {
        let mapping = &self.size_mapping;
        let obstacles = [
            (mapping.source_kernel, "compiled from C++"),
            (mapping.global_accumulation != 0, "needs a second kernel"),
            (mapping.persistent_kernel != 0, "persistent"),
            (mapping.work_group_mapping < 0, "negative group mapping"),
            (self.problem_type.stochastic_rounding, "rounds by chance"),
        ];
        let mut found = obstacles.into_iter().filter(|(applies, _)| *applies);
        found.next().map(|(_, why)| why)
    }

    /// Sizes that the kernel accepts and that, where it allows, end in the middle of a tile.
    pub fn ragged_sizes(&self) -> Option<Sizes> {
        let mapping = &self.size_mapping;
        let [rows, columns, _] = mapping.macro_tile;
        let depth = mapping.depth_u * mapping.global_split_u;
        let wished = [rows + 5, columns + 3, 1, 3 * depth + 7];
        let mut sizes = wished;
        for (index, size) in sizes.iter_mut().enumerate() {
            let most = if index == 2 { 1 } else { LARGEST };
            let mut candidates = (*size..=most).chain((1..*size).rev());
            *size = candidates.find(|&size| allows(&self.problem_predicate, index, size))?;
        }
        Some(sizes)
    }

    /// The one value that the kernel takes for `AlphaValue` or `BetaValue`, if it has such a limit.
    pub fn fixed_factor(&self, which: &str) -> Option<f64> {
        self.term(which)?["value"].as_str()?.parse().ok()
    }

    /// Whether C must be D itself.
    pub fn works_in_place(&self) -> bool {
        self.term("CEqualsD").is_some()
    }

    fn term(&self, kind: &str) -> Option<&Value> {
        let terms = self.problem_predicate["value"].as_array()?;
        terms.iter().find(|term| term["type"] == kind)
    }
}

/// Whether a predicate lets the size at `index` be `size`. Those on other things are met by dense
/// matrices of the kernel's own types.
fn allows(predicate: &Value, index: usize, size: usize) -> bool {
    let value = predicate["value"].as_u64().unwrap_or_default() as usize;
    let is_its_index = predicate["index"] == index;
    match (predicate["type"].as_str().unwrap(), index) {
        ("And", _) => {
            let terms = predicate["value"].as_array().unwrap();
            terms.iter().all(|term| allows(term, index, size))
        }
        ("Free0SizeMultiple", 0) | ("Free1SizeMultiple", 1) | ("BoundSizeMultiple", 3) => {
            size.is_multiple_of(value)
        }
        ("LeadingFree0SizesGreaterOrEqual", 0)
        | ("LeadingFree1SizesGreaterOrEqual", 1)
        | ("GlobalSplitUCheckMinK", 3) => size >= value,
        ("SizeMultiple", _) if is_its_index => size.is_multiple_of(value),
        ("SizeEqual", _) if is_its_index => size == value,
        ("SizeGreaterThan", _) if is_its_index => size > value,
        ("SizeLessThan", _) if is_its_index => size < value,
        _ => true,
    }
}
