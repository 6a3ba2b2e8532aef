//! The part of `hsa run` that uses the GPU.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hsa_object::ArgKind;
use hsa_runtime::{
    Arguments, Buffer, Device, ErrorKind, Grid, Groups, Kernel, Local, Module, Stream, Untyped,
};

use super::Run;
use super::argument::Argument;
use super::element::Element;
use super::npy::Array;
use crate::code_file::CodeFile;
use crate::terminal;

/// An argument whose file has been read.
pub enum Operand {
    Array { array: Array, saved: bool },
    Zeros { element: Element, count: usize },
    Scalar(Element, Vec<u8>),
    Lds(u32),
}

/// An argument whose buffer is on the device.
enum Placed {
    Buffer {
        buffer: Buffer<u8>,
        saved_as: Option<(Element, Vec<u64>)>,
    },
    Scalar(Vec<u8>),
    Lds(u32),
}

impl Operand {
    pub fn read(argument: &Argument) -> Result<Self> {
        Ok(match argument {
            Argument::In(source) => Self::Array {
                array: Array::load(source)?,
                saved: false,
            },
            Argument::InOut { source, .. } => Self::Array {
                array: Array::load(source)?,
                saved: true,
            },
            &Argument::Out { element, count, .. } => Self::Zeros { element, count },
            Argument::Scalar(element, bytes) => Self::Scalar(*element, bytes.clone()),
            &Argument::Lds(bytes) => Self::Lds(bytes),
        })
    }

    fn element(&self) -> Option<Element> {
        match self {
            Self::Array { array, .. } => Some(array.element),
            Self::Zeros { element, .. } | Self::Scalar(element, _) => Some(*element),
            Self::Lds(_) => None,
        }
    }

    fn place(self, stream: &Stream) -> Result<Placed> {
        Ok(match self {
            Self::Array { array, saved } => Placed::Buffer {
                buffer: stream.upload(&array.bytes)?,
                saved_as: saved.then_some((array.element, array.shape)),
            },
            Self::Zeros { element, count } => Placed::Buffer {
                buffer: stream.zeros(count * element.size)?,
                saved_as: Some((element, vec![count as u64])),
            },
            Self::Scalar(_, bytes) => Placed::Scalar(bytes),
            Self::Lds(bytes) => Placed::Lds(bytes),
        })
    }
}

/// Returns the arrays to save, in the order of their arguments.
pub fn launch(run: &Run, code: CodeFile, operands: Vec<Operand>) -> Result<Vec<Array>> {
    let gpu = Device::open(run.device)?;
    let module = load(&gpu, code, run.timeout).with_context(|| run.file.display().to_string())?;
    let mut kernel = module.kernel::<Untyped>(run.kernel.trim())?;
    if let Some(bytes) = run.lds {
        kernel = kernel.with_lds(bytes as usize)?;
    }
    if let Some(bytes) = run.stack {
        kernel = kernel.with_stack(bytes as usize)?;
    }

    warn_of_other_types(&kernel, &operands);

    let stream = gpu.stream()?;
    let mut placed = operands
        .into_iter()
        .map(|operand| operand.place(&stream))
        .collect::<Result<Vec<_>>>()?;
    // The time limit is for the kernel, not for its uploads.
    stream.synchronize()?;
    // SAFETY: running this kernel with these arguments is what the user asked for.
    unsafe { stream.launch(&kernel, grid(run), &arguments(&kernel, &mut placed))? };
    match run.timeout {
        Some(limit) => stream.synchronize_timeout(limit)?,
        None => stream.synchronize()?,
    }

    let mut results = Vec::new();
    for argument in placed {
        if let Placed::Buffer {
            buffer,
            saved_as: Some((element, shape)),
        } = argument
        {
            results.push(Array {
                element,
                shape,
                bytes: stream.download(&buffer)?,
            });
        }
    }
    drop(kernel);
    within(run.timeout, "the module's destructors", move || {
        module.close()
    })?;
    Ok(results)
}

/// numpy makes 64-bit arrays unless told otherwise. It is no error, since bits may be meant as they are.
fn warn_of_other_types(kernel: &Kernel<Untyped>, operands: &[Operand]) {
    for (index, (argument, operand)) in kernel.metadata().args().iter().zip(operands).enumerate() {
        if let (Some(name), Some(given)) = (argument.type_name(), operand.element())
            && let Some(declared) = Element::of_opencl_type(name)
            && !given.can_stand_for(declared)
        {
            terminal::note(format_args!(
                "warning: argument {index} is `{name}`, so its {given} values will be read as {declared}"
            ));
        }
    }
}

/// Only a module that the safe load refuses runs code, and so needs the time limit.
fn load(gpu: &Device, code: CodeFile, limit: Option<Duration>) -> Result<Module> {
    match gpu.load(&code) {
        Err(error) if error.kind() == ErrorKind::InvalidArgument => {
            let gpu = gpu.clone();
            // SAFETY: running this file's code is what the user asked for.
            within(limit, "the module's constructors", move || unsafe {
                gpu.load_with_constructors(&code)
            })
        }
        outcome => Ok(outcome?),
    }
}

fn within<T: Send + 'static>(
    limit: Option<Duration>,
    what: &str,
    work: impl FnOnce() -> hsa::Result<T> + Send + 'static,
) -> Result<T> {
    let Some(limit) = limit else {
        return Ok(work()?);
    };
    let (finished, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || finished.send(work()).is_ok())?;
    // Loading and unloading take time of their own, which a short limit must not count.
    let outcome = outcome.recv_timeout(limit.saturating_add(Duration::from_secs(5)));
    Ok(outcome.map_err(|_| anyhow!("{what} did not finish within the timeout of {limit:?}"))??)
}

fn grid(run: &Run) -> Grid {
    let ([x, y, z], [width, height, depth]) = (run.grid.sizes, run.block.sizes);
    match run.grid.dimensions.max(run.block.dimensions) {
        1 => Grid::new(Groups::new(x), width),
        2 => Grid::new(Groups::new([x, y]), [width, height]),
        _ => Grid::new(Groups::new([x, y, z]), [width, height, depth]),
    }
}

fn arguments<'a>(kernel: &Kernel<Untyped>, placed: &'a mut [Placed]) -> Arguments<'a> {
    if let [only] = kernel.metadata().args()
        && only.kind() == ArgKind::Value
        && let Some(block) = as_structure(placed, only.size() as usize)
    {
        let mut arguments = Arguments::packed(&block);
        for argument in placed {
            if let Placed::Buffer { buffer, .. } = argument {
                arguments.writes(buffer);
            }
        }
        return arguments;
    }
    let mut arguments = Arguments::new();
    for argument in placed {
        match argument {
            Placed::Buffer { buffer, .. } => arguments.buffer_mut(buffer),
            Placed::Lds(bytes) => arguments.local(Local::bytes(*bytes as usize)),
            Placed::Scalar(bytes) => match bytes[..] {
                [a] => arguments.value(a),
                [a, b] => arguments.value([a, b]),
                [a, b, c, d] => arguments.value([a, b, c, d]),
                _ => arguments.value(bytemuck::pod_read_unaligned::<[u8; 8]>(bytes)),
            },
        };
    }
    arguments
}

/// Lays the arguments out as the fields of a C structure of `size` bytes, if they make one. That
/// is all that a kernel without metadata shows of its arguments.
fn as_structure(placed: &[Placed], size: usize) -> Option<Vec<u8>> {
    let (mut block, mut alignment) = (Vec::new(), 1);
    for argument in placed {
        let field = match argument {
            Placed::Buffer { buffer, .. } => buffer.as_ptr().address().to_le_bytes().to_vec(),
            Placed::Scalar(bytes) => bytes.clone(),
            Placed::Lds(_) => return None,
        };
        alignment = alignment.max(field.len());
        block.resize(block.len().next_multiple_of(field.len()), 0);
        block.extend(field);
    }
    // One that a single scalar could fill is far more likely to be that scalar.
    let fits = size > 8 && [block.len(), block.len().next_multiple_of(alignment)].contains(&size);
    fits.then(|| {
        block.resize(size, 0);
        block
    })
}
