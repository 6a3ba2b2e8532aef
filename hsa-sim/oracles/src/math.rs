//! AMD's device library on the interpreter, against the host's C library in extended precision.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hsa_sim_isa::LANES;

use crate::tools::Tools;
use crate::{device, inputs};

/// OpenCL's expression, the host's, and the error that OpenCL allows in units in the last place.
#[rustfmt::skip]
const FUNCTIONS: &[(&str, &str, u64)] = &[
    // In extended precision these would be rounded twice.
    ("x / y", "(double)x / (double)y", 0), ("sqrt(x)", "sqrt(x)", 0), ("fdim(x, y)", "fdim(x, y)", 0),
    ("fmod(x, y)", "fmodl(x, y)", 0), ("remainder(x, y)", "remainderl(x, y)", 0),
    ("round(x)", "roundl(x)", 0), ("logb(x)", "logbl(x)", 0),
    ("rsqrt(x)", "1 / sqrtl(x)", 2), ("cbrt(x)", "cbrtl(x)", 2), ("hypot(x, y)", "hypotl(x, y)", 4),
    ("exp(x)", "expl(x)", 3), ("exp2(x)", "exp2l(x)", 3), ("exp10(x)", "powl(10, x)", 3),
    ("expm1(x)", "expm1l(x)", 3), ("log(x)", "logl(x)", 3), ("log2(x)", "log2l(x)", 3),
    ("log10(x)", "log10l(x)", 3), ("log1p(x)", "log1pl(x)", 2), ("pow(x, y)", "powl(x, y)", 16),
    ("sin(x)", "sinl(x)", 4), ("cos(x)", "cosl(x)", 4), ("tan(x)", "tanl(x)", 5),
    ("asin(x)", "asinl(x)", 4), ("acos(x)", "acosl(x)", 4), ("atan(x)", "atanl(x)", 5),
    ("atan2(x, y)", "atan2l(x, y)", 6), ("sinh(x)", "sinhl(x)", 4), ("cosh(x)", "coshl(x)", 4),
    ("tanh(x)", "tanhl(x)", 5), ("asinh(x)", "asinhl(x)", 4), ("acosh(x)", "acoshl(x)", 4),
    ("atanh(x)", "atanhl(x)", 5), ("erf(x)", "erfl(x)", 16), ("erfc(x)", "erfcl(x)", 16),
    ("tgamma(fabs(x))", "tgammal(fabsl(x))", 16),
];

/// OpenCL's type, the unsigned type of its width, the host's type, the width, and infinity.
const TYPES: [(&str, &str, &str, u32, u64); 3] = [
    ("half", "ushort", "_Float16", 16, 0x7c00),
    ("float", "uint", "float", 32, 0x7f80_0000),
    ("double", "ulong", "double", 64, 0x7ff << 52),
];

pub fn run(tools: &Tools, device_libs: &Path, rounds: u64) -> Result<String> {
    let (mut values, mut exact, mut failures) = (0, 0, Vec::new());
    for (name, unsigned, host_type, width, infinity) in TYPES {
        let object = compile(tools, device_libs, name, unsigned, host_type)?;
        let mut rng = fastrand::Rng::with_seed(width.into());
        let input: Vec<u64> = (0..rounds as usize * 2 * LANES)
            .map(|_| inputs::float(&mut rng, width))
            .collect();
        let host = tools.sh.cmd(tools.sh.current_dir().join("math"));
        let expected = host
            .stdin(bytemuck::cast_slice::<_, u8>(&input))
            .output()?
            .stdout;
        let mut expected = expected
            .chunks_exact(8)
            .map(bytemuck::pod_read_unaligned::<u64>);

        // Floats in order, with one value for both zeros and none for NaNs.
        let rank = |bits: u64| {
            let magnitude = bits & u64::MAX >> (65 - width);
            (magnitude <= infinity)
                .then_some(i128::from(magnitude) * if magnitude == bits { 1 } else { -1 })
        };
        for input in input.chunks(2 * LANES) {
            let output = device::run(tools.chip, &object, "math", input, FUNCTIONS.len() * LANES)?;
            for (index, actual) in output.into_iter().enumerate() {
                let expected = expected.next().context("the host's answers end early")?;
                let (function, _, allowed) = FUNCTIONS[index / LANES];
                // Half precision divides by a reciprocal.
                let allowed = allowed.max((width == 16).into());
                let error = match (rank(actual), rank(expected)) {
                    (Some(actual), Some(expected)) => actual.abs_diff(expected),
                    (None, None) => 0,
                    _ => u128::MAX,
                };
                if error > allowed.into() {
                    let [x, y] = [0, LANES].map(|start| input[start + index % LANES]);
                    failures.push(format!("{name} {function} of {x:#x}, {y:#x} is {actual:#x}, but {expected:#x} on the host"));
                }
                values += 1;
                exact += u64::from(error == 0);
            }
        }
    }
    ensure!(
        failures.is_empty(),
        "{} values are wrong:\n{}",
        failures.len(),
        failures[..failures.len().min(30)].join("\n")
    );
    Ok(format!(
        "{} functions in 3 precisions: {values} values are within bounds, and {exact} equal the host's",
        FUNCTIONS.len()
    ))
}

/// Builds the host's program, and returns the device's.
fn compile(
    tools: &Tools,
    device_libs: &Path,
    name: &str,
    unsigned: &str,
    host_type: &str,
) -> Result<Vec<u8>> {
    let mut device = format!(
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable
kernel void math(global const ulong *in, global ulong *out, global char *spare) {{
  uint id = get_local_id(0);
  {name} x = as_{name}(({unsigned})in[id]), y = as_{name}(({unsigned})in[64 + id]);\n"
    );
    let mut host = format!(
        "#include <math.h>
#include <stdio.h>
union word {{ unsigned long bits; {host_type} value; }} in[128], out;
#define EACH(result) for (int id = 0; id < 64; id++) {{ \\
  long double x = in[id].value, y = in[64 + id].value; \\
  out.value = result; fwrite(&out, 8, 1, stdout); }}
int main(void) {{ while (fread(in, sizeof in, 1, stdin)) {{\n"
    );
    for (index, (on_device, on_host, _)) in FUNCTIONS.iter().enumerate() {
        writeln!(
            device,
            "  out[{index} * 64 + id] = as_{unsigned}(({name})({on_device}));"
        )?;
        writeln!(host, "  EACH({on_host})")?;
    }
    tools.sh.write_file("math.cl", device + "}\n")?;
    tools.sh.write_file("math.c", host + "} }\n")?;
    tools
        .command("clang")
        .args(["math.c", "-lm", "-o", "math"])
        .run()?;
    let flags = [
        "-O2",
        "-cl-std=CL2.0",
        "-cl-fp32-correctly-rounded-divide-sqrt",
        "math.cl",
        "-o",
        "math.hsaco",
    ];
    tools
        .device_clang()
        .arg(format!("--rocm-device-lib-path={}", device_libs.display()))
        .args(flags)
        .run()?;
    Ok(tools.sh.read_binary_file("math.hsaco")?)
}
