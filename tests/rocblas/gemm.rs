//! Runs one kernel as rocBLAS would, and compares `D = alpha A B + beta C` with the CPU's.
//!
//! The arguments are those of Tensile's `ContractionSolution::generateSingleCall`.

use hsa_runtime::{Arguments, Grid, Groups, Module, Stream, Untyped};

use crate::element::{Element, Number, product, sum};
use crate::solution::{SizeMapping, Sizes, Solution};

/// The matrices repeat after this many rows and columns, which spares the CPU most of the product.
/// No tile's side is a multiple of either.
const ROWS: usize = 37;
const COLUMNS: usize = 31;

pub enum Verdict {
    Right,
    Wrong(String),
    LeftOut(&'static str),
}

/// Small whole numbers, whose sums are exact in any order and any precision.
fn entry(element: Element, matrix: u64, row: usize, column: usize) -> Number {
    let mut rng = fastrand::Rng::with_seed(matrix << 48 | (row as u64) << 24 | column as u64);
    element.fit([rng.i32(-1..=1), rng.i32(-1..=1)])
}

/// A or B, by its free index and then the index that is summed over.
struct Operand {
    element: Element,
    /// One period of the free index.
    lines: Vec<Vec<Number>>,
    sum_is_fastest: bool,
    is_conjugated: bool,
}

impl Operand {
    /// `indices` is a part of the operation's name, such as `Alik`.
    fn new(element: Element, indices: &str, period: usize, k: usize) -> Self {
        let line = |free| Vec::from_iter((0..k).map(|l| entry(element, period as u64, free, l)));
        Self {
            element,
            lines: (0..period).map(line).collect(),
            sum_is_fastest: indices[1..].starts_with('l'),
            is_conjugated: indices.ends_with('C'),
        }
    }

    /// The bytes, and the distance between columns.
    fn stored(&self, size: usize) -> (Vec<u8>, usize) {
        let k = self.lines[0].len();
        let encode = |&[real, imaginary]: &Number| {
            let sign = if self.is_conjugated { -1 } else { 1 };
            self.element.encode([real, sign * imaginary])
        };
        let encode_line = |line: &Vec<Number>| Vec::from_iter(line.iter().map(encode));
        let lines = Vec::from_iter(self.lines.iter().map(encode_line));
        let mut bytes = Vec::new();
        for at in 0..size * k {
            let (free, l) = if self.sum_is_fastest {
                (at / k, at % k)
            } else {
                (at % size, at / size)
            };
            bytes.extend_from_slice(&lines[free % lines.len()][l]);
        }
        (bytes, if self.sum_is_fastest { k } else { size })
    }
}

/// The bytes of an `m` by `n` matrix that repeats as the operands do.
fn periodic(element: Element, m: usize, n: usize, at: impl Fn(usize, usize) -> Number) -> Vec<u8> {
    let encode = |index| element.encode(at(index % ROWS, index / ROWS));
    let period = Vec::from_iter((0..ROWS * COLUMNS).map(encode));
    let mut bytes = Vec::new();
    for index in 0..m * n {
        bytes.extend_from_slice(&period[index % m % ROWS + index / m % COLUMNS * ROWS]);
    }
    bytes
}

pub fn check(stream: &Stream, module: &Module, solution: &Solution) -> Verdict {
    let types = &solution.problem_type;
    let elements = [&types.a_type, &types.b_type, &types.d_type].map(|name| Element::named(name));
    match (solution.obstacle(), elements, solution.ragged_sizes()) {
        (Some(why), ..) => Verdict::LeftOut(why),
        (None, [Some(a), Some(b), Some(d)], Some(sizes)) => {
            let verdict = run(stream, module, solution, [a, b, d], sizes);
            verdict.unwrap_or_else(|error| Verdict::Wrong(format!("{sizes:?}: {error}")))
        }
        (None, _, None) => Verdict::LeftOut("only for large sizes"),
        (None, ..) => Verdict::LeftOut("packed elements"),
    }
}

fn run(
    stream: &Stream,
    module: &Module,
    solution: &Solution,
    [a_type, b_type, d_type]: [Element; 3],
    sizes: Sizes,
) -> hsa::Result<Verdict> {
    let (types, mapping) = (&solution.problem_type, &solution.size_mapping);
    let [m, n, _, k] = sizes;
    let indices = Vec::from_iter(types.operation_identifier.split('_'));
    let a = Operand::new(a_type, indices[2], ROWS, k);
    let b = Operand::new(b_type, indices[3], COLUMNS, k);
    let factor = |which, usual| match solution.fixed_factor(which) {
        Some(only) => [only as i32, 0],
        None => d_type.fit(usual),
    };
    let (alpha, beta) = (factor("AlphaValue", [2, 1]), factor("BetaValue", [3, -1]));
    let c = |i, j| entry(d_type, 0, i, j);
    let expected = periodic(d_type, m, n, |i, j| {
        let products = a.lines[i].iter().zip(&b.lines[j]);
        let dot = products.fold([0, 0], |dot, (&a, &b)| sum(dot, product(a, b)));
        sum(product(alpha, dot), product(beta, c(i, j)))
    });

    // Groups that share a sum add it to a D that already holds `beta C`.
    let is_split = mapping.global_split_u > 1;
    let d_before = |i, j| product(if is_split { beta } else { [1, 0] }, c(i, j));
    // No buffer has a byte to spare, so that an access past a matrix is not let through.
    let ((a_bytes, a_stride), (b_bytes, b_stride)) = (a.stored(m), b.stored(n));
    let (a, b) = (stream.upload(&a_bytes)?, stream.upload(&b_bytes)?);
    let c = stream.upload(&periodic(d_type, m, n, c))?;
    let mut d = stream.upload(&periodic(d_type, m, n, d_before))?;
    let c_or_d = if solution.works_in_place() { &d } else { &c };
    let mut addresses = [&d, c_or_d, &a, &b].map(|buffer| buffer.as_ptr().address());
    let table = stream.upload(&addresses)?;
    if !types.strided_batched {
        addresses = [0, 8, 16, 24].map(|offset| table.as_ptr().address() + offset);
    }

    let is_widened = types.high_precision_accumulate && types.d_type != "Int32";
    let factor_type = Element::named(if is_widened { "Float" } else { &types.d_type }).unwrap();
    let tiles = [m, n].map(|size| size as u32);
    let tiles = [0, 1].map(|axis| tiles[axis].div_ceil(mapping.macro_tile[axis] as u32));
    let words = |values: &[usize]| {
        Vec::from_iter(
            values
                .iter()
                .flat_map(|&value| (value as u32).to_le_bytes()),
        )
    };
    let long = |value: u64| value.to_le_bytes().to_vec();
    let [full_blocks, remainder, reciprocal] = group_mapping(mapping, tiles[1] as usize);

    let kernel = module.kernel::<Untyped>(&solution.name)?;
    let mut block = vec![0; kernel.metadata().kernarg_size() as usize];
    for argument in kernel.metadata().args() {
        let bytes = match argument.name().unwrap_or_default() {
            "Tensor2dSizeA" => long((m * k) as u64),
            "Tensor2dSizeB" => long((n * k) as u64),
            "AddressD" => long(addresses[0]),
            "AddressC" => long(addresses[1]),
            "AddressA" => long(addresses[2]),
            "AddressB" => long(addresses[3]),
            "OffsetD" | "OffsetC" | "OffsetA" | "OffsetB" => long(0),
            // A half-precision factor is given twice.
            "Alpha" => factor_type.encode(alpha).repeat(2),
            "Beta" => factor_type.encode(beta).repeat(2),
            "StridesD" | "StridesC" if argument.size() == 8 => words(&[m, m * n]),
            "StridesA" if argument.size() == 8 => words(&[a_stride, m * k]),
            "StridesB" if argument.size() == 8 => words(&[b_stride, n * k]),
            "SizesFree" => words(&sizes[..3]),
            "SizesSum" => words(&[k]),
            "OrigStaggerUIter" => words(&[stagger_mask(mapping, k)]),
            "NumWorkGroups0" => words(&[tiles[0] as usize]),
            "NumWorkGroups1" => words(&[tiles[1] as usize]),
            "NumFullBlocks" => words(&[full_blocks]),
            "WgmRemainder1" => words(&[remainder]),
            "MagicNumberWgmRemainder1" => words(&[reciprocal]),
            _ => return Ok(Verdict::LeftOut("other arguments")),
        };
        let size = argument.size() as usize;
        block[argument.offset() as usize..][..size].copy_from_slice(&bytes[..size]);
    }
    let mut arguments = Arguments::packed(&block);
    arguments.reads(&table).reads(&a).reads(&b).reads(&c);
    arguments.writes(&mut d);
    let groups = [tiles[0], tiles[1] * mapping.global_split_u as u32, 1];
    let grid = Grid::new(
        Groups::new(groups),
        [mapping.work_group.iter().product(), 1, 1],
    );
    // SAFETY: the arguments describe the buffers, and the sizes are ones that the kernel accepts.
    unsafe { stream.launch(&kernel, grid, &arguments)? };
    drop(arguments);

    let got = stream.download(&d)?;
    let size = got.len() / (m * n);
    // A sum that is zero may have either sign.
    let unsigned_zero =
        |bytes: &[u8]| bytes.iter().filter(|&&byte| byte != 0).eq([&0x80]) && bytes.len() > 1;
    let part = size >> u8::from(d_type.is_complex);
    let differs = |(got, expected): (&[u8], &[u8])| {
        got != expected && !(unsigned_zero(got) && expected.iter().all(|&byte| byte == 0))
    };
    let first = got
        .chunks(part)
        .zip(expected.chunks(part))
        .position(differs);
    Ok(first.map_or(Verdict::Right, |at| {
        let at = at * part / size;
        let [got, expected] = [&got, &expected].map(|bytes| &bytes[at * size..][..size]);
        let (row, column) = (at % m, at / m);
        Verdict::Wrong(format!(
            "{sizes:?}: D[{row}, {column}] is {got:02x?}, not {expected:02x?}"
        ))
    }))
}

/// How the kernel walks the columns of tiles in blocks: the whole blocks, the tiles of the last,
/// and the reciprocal by which it divides by those.
fn group_mapping(mapping: &SizeMapping, tiles: usize) -> [usize; 3] {
    match mapping.work_group_mapping as usize {
        0 => [tiles, 0, 0],
        block => {
            let remainder = (tiles - 1) % block + 1;
            [tiles / block, remainder, (1 << 31) / remainder + 1]
        }
    }
}

/// Groups start their sums at different steps, which this mask of their ids chooses.
fn stagger_mask(mapping: &SizeMapping, k: usize) -> usize {
    let steps = k / mapping.depth_u / mapping.global_split_u;
    let mut starts = mapping.stagger_u;
    while starts > 1 && steps < starts << mapping.stagger_stride_shift {
        starts /= 2;
    }
    starts.saturating_sub(1)
}
