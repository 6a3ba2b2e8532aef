//! `hsa inspect`: what a file holds, written one image at a time so that memory stays small.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hsa_object::{
    Access, Arg, ArgKind, Image, ImageKind, Kernel, KernelKind, Occupancy, TargetId, Variable,
};
use serde_json::{Value, json};

use crate::source_file::{self, CompileOptions, Input};
use crate::terminal::{self, Stdout, printable};

/// List the targets, kernels and arguments in a file, with no GPU or runtime
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hsa inspect kernels.hsaco
  hsa inspect kernels.hip --target gfx942 -D TILE=16
  hsa inspect /opt/rocm/lib/librocsparse.so --json | jq -r '.images[].target' | sort -u")]
pub struct Inspect {
    /// A code object, an offload bundle or binary, a host file with device code, or a source file
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The GPU to compile a source file for
    #[arg(
        long,
        value_name = "GPU",
        default_value = "gfx90a",
        help_heading = "For a source file"
    )]
    target: TargetId,
    #[command(flatten)]
    compile: CompileOptions,
}

/// What could be read of one image.
#[derive(Default)]
struct Contents {
    kernels: Vec<Kernel>,
    variables: Vec<Variable>,
    error: Option<hsa_object::Error>,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let listed = match Input::open(&self.file, &self.compile)? {
            Input::Code(file) => self.list(&file),
            Input::Source(source) => {
                let progress = terminal::progress("compiling");
                let compiled = source.compile_for(&self.target)?;
                drop(progress);
                source_file::show_warnings(compiled.warnings());
                self.list(compiled.code())
            }
        };
        listed.with_context(|| format!("cannot inspect {}", self.file.display()))
    }

    /// An image that cannot be read does not hide the others, but it makes the command fail.
    fn list(&self, file: &[u8]) -> Result<()> {
        // On a terminal the listing is its own sign of progress.
        let progress = (!std::io::stdout().is_terminal()).then(|| terminal::progress("reading"));
        let mut out = BufWriter::new(Stdout);
        let mut images = hsa_object::images(file).peekable();
        let (mut listed, mut first_error) = (0, None);
        while let Some(image) = images.next() {
            let image = match image {
                Ok(image) => image,
                Err(error) => {
                    first_error.get_or_insert(error);
                    break;
                }
            };
            let contents = Contents::of(&image);
            first_error = first_error.or(contents.error.clone());
            if first_error.is_some() && listed == 0 && images.peek().is_none() {
                break;
            }
            first_error = first_error.or(contents
                .kernels
                .iter()
                .find_map(|kernel| kernel.check().err()));
            if self.json {
                out.write_all(if listed == 0 {
                    b"{\"images\": [\n"
                } else {
                    b",\n"
                })?;
                serde_json::to_writer(&mut out, &image_json(&image, &contents))?;
            } else {
                write_image(&mut out, listed, &image, &contents)?;
            }
            listed += 1;
            if let Some(progress) = &progress {
                progress.set_message(format!("read {listed} images"));
            }
        }
        match (self.json, listed, &first_error) {
            (true, 0, None) => writeln!(out, "{{\"images\": []}}")?,
            (true, 1.., _) => writeln!(out, "\n]}}")?,
            _ => {}
        }
        out.flush()?;
        first_error.map_or(Ok(()), |error| Err(error.into()))
    }
}

impl Contents {
    fn of(image: &Image<'_>) -> Self {
        let read = match image.kind() {
            ImageKind::Linked => image
                .to_code_object()
                .map(|code| (code.kernels().to_vec(), code.variables().to_vec())),
            ImageKind::Relocatable => image.kernels().map(|kernels| (kernels, Vec::new())),
            _ => return Self::default(),
        };
        match read {
            Ok((kernels, variables)) => Self {
                kernels,
                variables,
                error: None,
            },
            Err(error) => Self {
                error: Some(error),
                ..Self::default()
            },
        }
    }
}

fn image_kind(image: &Image<'_>) -> &'static str {
    match image.kind() {
        ImageKind::Linked => "code object",
        ImageKind::Relocatable => "relocatable object",
        ImageKind::Bitcode => "LLVM bitcode",
        _ => "foreign code",
    }
}

fn kernel_kind(kernel: &Kernel) -> &'static str {
    match kernel.kind() {
        KernelKind::Init => "init",
        KernelKind::Fini => "fini",
        _ => "normal",
    }
}

fn argument_kind(argument: &Arg) -> &'static str {
    match argument.kind() {
        ArgKind::Value => "value",
        ArgKind::Buffer => "buffer",
        ArgKind::DynamicLds => "lds",
        _ => "other",
    }
}

fn image_json(image: &Image<'_>, contents: &Contents) -> Value {
    let variable = |v: &Variable| json!({ "name": v.name(), "demangled_name": v.demangled_name(), "size": v.size(), "writable": v.is_writable() });
    json!({
        "target": image.target().map(ToString::to_string),
        "version": image.version(),
        "kind": image_kind(image),
        "label": image.label(),
        "bundle": image.bundle(),
        "size": image.bytes().len(),
        "error": contents.error.as_ref().map(ToString::to_string),
        "kernels": contents.kernels.iter().map(|kernel| kernel_json(image, kernel)).collect::<Value>(),
        "variables": contents.variables.iter().map(variable).collect::<Value>(),
    })
}

fn occupancy(image: &Image<'_>, kernel: &Kernel) -> Option<Occupancy> {
    Occupancy::of(kernel, image.target()?)
}

fn kernel_json(image: &Image<'_>, kernel: &Kernel) -> Value {
    let registers = kernel.registers().map(|registers| {
        json!({
            "vector": registers.vector,
            "accumulation": registers.accumulation,
            "scalar": registers.scalar,
            "spilled_vector": registers.spilled_vector,
            "spilled_scalar": registers.spilled_scalar,
        })
    });
    let occupancy = occupancy(image, kernel).map(|occupancy| {
        let size = occupancy.best_group_size();
        json!({
            "waves_per_simd": occupancy.waves_per_simd(),
            "max_waves_per_simd": occupancy.max_waves_per_simd(),
            "best_group_size": size,
            "groups_per_compute_unit": occupancy.groups_per_compute_unit(size, 0),
        })
    });
    let args = kernel
        .args()
        .iter()
        .zip(kernel.arg_types())
        .map(|(arg, declared)| {
            json!({
                "kind": argument_kind(arg),
                "offset": arg.offset(),
                "size": arg.size(),
                "name": arg.name(),
                "type": declared.name(),
                "const": declared.access() == Access::ReadOnly,
            })
        });
    let hidden_args = kernel.hidden_args().iter().map(|arg| {
        json!({ "kind": format!("{:?}", arg.kind()), "offset": arg.offset(), "size": arg.size() })
    });
    json!({
        "name": kernel.name(),
        "demangled_name": kernel.demangled_name(),
        "kind": kernel_kind(kernel),
        "error": kernel.check().err().map(|error| error.to_string()),
        "args": args.collect::<Value>(),
        "hidden_args": hidden_args.collect::<Value>(),
        "kernarg_size": kernel.kernarg_size(),
        "group_segment_size": kernel.group_segment_size(),
        "private_segment_size": kernel.private_segment_size(),
        "uses_dynamic_stack": kernel.uses_dynamic_stack(),
        "max_group_size": kernel.max_group_size(),
        "required_group_size": kernel.required_group_size(),
        "uniform_groups": kernel.uniform_groups(),
        "wave_size": kernel.wave_size(),
        "registers": registers,
        "occupancy": occupancy,
    })
}

fn write_image(
    out: &mut impl Write,
    index: usize,
    image: &Image<'_>,
    contents: &Contents,
) -> Result<()> {
    let target = image.target().map(ToString::to_string);
    let target = target.as_deref().or(image.label()).unwrap_or("any target");
    let version = image
        .version()
        .map_or(String::new(), |version| format!(" v{version}"));
    let (kind, size) = (image_kind(image), image.bytes().len());
    writeln!(
        out,
        "image {index}: {}, {kind}{version}, {size} bytes, bundle {}",
        printable(target),
        image.bundle()
    )?;
    if let Some(error) = &contents.error {
        writeln!(out, "  cannot be read: {error}")?;
    }
    for kernel in &contents.kernels {
        write_kernel(out, image, kernel)?;
    }
    for variable in &contents.variables {
        let kind = if variable.is_writable() {
            "variable"
        } else {
            "constant"
        };
        writeln!(
            out,
            "  {kind} {}, {} bytes",
            printable(variable.demangled_name()),
            variable.size()
        )?;
    }
    Ok(())
}

fn write_resources(out: &mut impl Write, image: &Image<'_>, kernel: &Kernel) -> Result<()> {
    if let Some(used) = kernel.registers() {
        write!(out, "    {} VGPRs", used.vector)?;
        if used.accumulation != 0 {
            write!(out, " with {} AGPRs", used.accumulation)?;
        }
        let (vector, scalar) = (used.spilled_vector, used.spilled_scalar);
        match (vector, scalar) {
            (0, 0) => writeln!(out, ", {} SGPRs, no spills", used.scalar)?,
            _ => writeln!(
                out,
                ", {} SGPRs, spills {vector} VGPRs and {scalar} SGPRs",
                used.scalar
            )?,
        }
    }
    if let Some(occupancy) = occupancy(image, kernel) {
        let size = occupancy.best_group_size();
        writeln!(
            out,
            "    occupancy {} of {} waves a SIMD by registers, {} x {size} work-items a CU",
            occupancy.waves_per_simd(),
            occupancy.max_waves_per_simd(),
            occupancy.groups_per_compute_unit(size, 0),
        )?;
    }
    Ok(())
}

fn write_kernel(out: &mut impl Write, image: &Image<'_>, kernel: &Kernel) -> Result<()> {
    writeln!(out, "  kernel {}", printable(kernel.demangled_name()))?;
    if kernel.demangled_name() != kernel.name() {
        writeln!(out, "    symbol {}", printable(kernel.name()))?;
    }
    if kernel.kind() != KernelKind::Normal {
        writeln!(out, "    runs at {}", kernel_kind(kernel))?;
    }
    if let Err(error) = kernel.check() {
        return Ok(writeln!(out, "    cannot be used: {error}")?);
    }
    let block = match kernel.required_group_size() {
        Some([x, y, z]) => format!("exactly {x},{y},{z}"),
        None => format!("up to {}", kernel.max_group_size()),
    };
    writeln!(
        out,
        "    block {block}, wave {}, LDS {} bytes, scratch {} bytes{}",
        kernel.wave_size(),
        kernel.group_segment_size(),
        kernel.private_segment_size(),
        if kernel.uses_dynamic_stack() {
            " and a dynamic stack"
        } else {
            ""
        },
    )?;
    write_resources(out, image, kernel)?;
    for (index, arg) in kernel.args().iter().enumerate() {
        let name = kernel.arg_types()[index].name();
        let source = [
            (arg.is_const() && !name.is_some_and(|name| name.contains(" const")))
                .then_some("const"),
            name,
            arg.name(),
        ];
        let source = printable(&source.into_iter().flatten().collect::<Vec<_>>().join(" "));
        let line = format!(
            "    argument {index}: {:6} {:2} bytes  {source}",
            argument_kind(arg),
            arg.size()
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
