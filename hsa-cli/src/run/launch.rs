//! The part of `hsa run` that uses the GPU.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hsa_object::Access;
use hsa_runtime::{
    Arguments, Buffer, Device, ErrorKind, Grid, Groups, Local, Module, Source, Untyped,
};

use super::Run;
use super::fit::{self, Filling};
use super::npy::Array;
use super::operand::Operand;
use crate::code_file::CodeFile;
use crate::source_file::{self, Input};
use crate::terminal::printable;

/// Returns the arrays to save, in the order of their arguments.
pub fn launch(run: &Run, code: Input, operands: Vec<Operand>) -> Result<Vec<Array>> {
    let gpu = Device::open(run.device)?;
    let module = match code {
        Input::Code(code) => {
            load(&gpu, code, run.timeout).with_context(|| run.file.display().to_string())?
        }
        Input::Source(source) => compile(&gpu, source, run)?,
    };
    let mut kernel = module.kernel::<Untyped>(run.kernel.trim())?;
    if let Some(bytes) = run.lds {
        kernel = kernel.with_lds(bytes as usize)?;
    }
    if let Some(bytes) = run.stack {
        kernel = kernel.with_stack(bytes as usize)?;
    }

    let fillings = fit::fit(kernel.metadata(), &operands, run.reinterpret)
        .with_context(|| format!("cannot launch kernel `{}`", printable(kernel.name())))?;

    let stream = gpu.stream()?;
    let buffers = operands.iter().map(|operand| operand.upload(&stream));
    let mut buffers = buffers.collect::<hsa::Result<Vec<_>>>()?;
    // The time limit is for the kernel, not for its uploads.
    stream.synchronize()?;
    // SAFETY: running this kernel with these arguments is what the user asked for.
    unsafe {
        stream.launch(
            &kernel,
            grid(run),
            &arguments(&fillings, &operands, &mut buffers, run.reinterpret),
        )?
    };
    match run.timeout {
        Some(limit) => stream.synchronize_timeout(limit)?,
        None => stream.synchronize()?,
    }

    // Many kernels leave `const` off a pointer that they only read, so only the run can tell.
    let declared = kernel.metadata().arg_types();
    for (index, (filling, declared)) in fillings.iter().zip(declared).enumerate() {
        if let Filling::Buffer(at) = *filling
            && let (Operand::Input(array), Some(buffer)) = (&operands[at], &buffers[at])
            && declared.access() == Access::ReadWrite
            && !run.reinterpret
        {
            let is_unchanged = stream.download(buffer)? == array.bytes;
            ensure!(is_unchanged, fit::written_input(index, declared));
        }
    }

    let mut results = Vec::new();
    for (operand, buffer) in operands.into_iter().zip(buffers) {
        if let Some(buffer) = buffer {
            results.extend(operand.saved(|| stream.download(&buffer))?);
        }
    }
    drop(kernel);
    within(run.timeout, "the module's destructors", move || {
        module.close()
    })?;
    Ok(results)
}

/// A name with template arguments may be an instance that the source does not have yet.
fn compile(gpu: &Device, source: Source, run: &Run) -> Result<Module> {
    let name = run.kernel.trim();
    let instance = name
        .ends_with('>')
        .then(|| gpu.compile(&source.clone().instantiate(name)));
    if let Some(Ok(module)) = instance {
        source_file::show_warnings(module.warnings());
        return Ok(module);
    }
    // Or it is no C++ expression, but short for an instance that is there.
    let compiled = source.compile_for(&gpu.target()?)?;
    source_file::show_warnings(compiled.warnings());
    let module = load(gpu, CodeFile::Read(compiled.code().to_vec()), run.timeout)?;
    match instance {
        Some(Err(error)) if module.kernel::<Untyped>(name).is_err() => Err(error.into()),
        _ => Ok(module),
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

/// `buffers` has an entry for each of the `operands`.
fn arguments<'a>(
    fillings: &[Filling],
    operands: &[Operand],
    buffers: &'a mut [Option<Buffer<u8>>],
    may_write_inputs: bool,
) -> Arguments<'a> {
    let is_read_only = |at: usize| matches!(operands[at], Operand::Input(_)) && !may_write_inputs;
    let mut buffers: Vec<_> = buffers.iter_mut().map(Option::as_mut).collect();
    let mut arguments = Arguments::new();
    for filling in fillings {
        match *filling {
            Filling::Buffer(at) => {
                let buffer = buffers[at].take().expect("only arrays fill buffers");
                if is_read_only(at) {
                    // Its pointer may lack `const`, and `fit` has checked the rest of its type.
                    arguments.buffer(&*buffer).reinterpret()
                } else {
                    arguments.buffer_mut(buffer)
                }
            }
            Filling::Null => arguments.raw(&[0; 8]),
            Filling::Lds(bytes) => arguments.local(Local::bytes(bytes as usize)),
            Filling::Value { size, ref fields } => {
                let mut value = vec![0; size];
                for &(offset, at) in fields {
                    let place = &mut value[offset..];
                    if let Operand::Scalar(_, bytes) = &operands[at] {
                        place[..bytes.len()].copy_from_slice(bytes);
                    } else if let Some(buffer) = buffers[at].take() {
                        place[..8].copy_from_slice(&buffer.tracked_ptr().address().to_le_bytes());
                        if is_read_only(at) {
                            arguments.reads(&*buffer);
                        } else {
                            arguments.writes(buffer);
                        }
                    }
                }
                arguments.raw(&value)
            }
        };
    }
    arguments
}
