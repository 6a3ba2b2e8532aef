//! Arguments in the forms in which C runtimes get them, used where they lie.

use std::ffi::c_void;

use hsa::Result;
use hsa_object::Arg;

use super::params::Shape;
use super::visit::{Resolve, Sink, Visit};
use super::{Arguments, Kernel, Untyped, signature};

/// Borrowed bytes for all the arguments of an [`Untyped`] kernel, from [`Arguments::packed_ref`],
/// [`Arguments::pointers`] or [`Arguments::gathered`]. Only their sizes are checked.
///
/// They may hold any address, so the launch has fences at system scope, unless it is told
/// [otherwise](Self::tracked).
#[derive(Clone, Copy, Debug)]
pub struct RawArguments<'a> {
    form: Form<'a>,
    is_tracked: bool,
}

#[derive(Clone, Copy, Debug)]
enum Form<'a> {
    Packed(&'a [u8]),
    Words(&'a [u64]),
    /// Where each of these parameters has its value.
    Gathered(&'a [Arg], &'a [*const c_void]),
}

impl<'a> Arguments<'a> {
    /// Like [`packed`](Self::packed), without a copy.
    #[inline]
    pub fn packed_ref(block: &'a [u8]) -> RawArguments<'a> {
        RawArguments::new(Form::Packed(block))
    }

    /// One word for each argument, all of which have the size of a pointer, as OpenMP's do.
    #[inline]
    pub fn pointers(words: &'a [u64]) -> RawArguments<'a> {
        RawArguments::new(Form::Words(words))
    }

    /// The address of each argument's value, as in the `kernelParams` of `hipModuleLaunchKernel`.
    ///
    /// # Safety
    ///
    /// For as long as the result lives, each address must be that of as many readable bytes as
    /// the [metadata](Kernel::metadata) gives for its parameter.
    #[inline]
    pub unsafe fn gathered(
        kernel: &'a Kernel<Untyped>,
        values: &'a [*const c_void],
    ) -> RawArguments<'a> {
        RawArguments::new(Form::Gathered(kernel.metadata().args(), values))
    }
}

impl<'a> RawArguments<'a> {
    #[inline]
    fn new(form: Form<'a>) -> Self {
        Self {
            form,
            is_tracked: false,
        }
    }

    /// Says that the kernel touches no memory but what [`Tracked`](crate::Tracked) names for the
    /// launch, which then has only the fences that this memory needs.
    #[must_use]
    pub fn tracked(self) -> Self {
        Self {
            is_tracked: true,
            ..self
        }
    }
}

/// Says how a block of `size` bytes differs from the kernel's explicit arguments.
#[inline]
pub(super) fn check_packed(kernel: &hsa_object::Kernel, size: usize) -> Result<(), String> {
    let ends = kernel.args().iter().map(|arg| arg.offset() + arg.size());
    let least = ends.max().unwrap_or(0) as usize;
    let most = (kernel.kernarg_size() as usize).next_multiple_of(8);
    if (least..=most).contains(&size) {
        return Ok(());
    }
    Err(format!(
        "its arguments take {least} bytes, and {size} were given"
    ))
}

/// Says how values of these sizes differ from the kernel's arguments.
#[inline]
fn check_sizes(
    kernel: &hsa_object::Kernel,
    sizes: impl Iterator<Item = u32> + Clone,
) -> Result<(), String> {
    if kernel.args().iter().map(Arg::size).eq(sizes.clone()) {
        return Ok(());
    }
    signature::fit(kernel, sizes.map(|size| Shape::Raw(size as usize)), drop)
}

impl Resolve<Untyped> for RawArguments<'_> {
    #[inline(always)]
    fn resolve(&self) -> impl Visit<Untyped> {
        self
    }
}

impl Visit<Untyped> for &RawArguments<'_> {
    #[inline]
    fn check(&self, kernel: &hsa_object::Kernel) -> Result<(), String> {
        match self.form {
            Form::Packed(block) => check_packed(kernel, block.len()),
            Form::Words(words) => check_sizes(kernel, words.iter().map(|_| 8)),
            Form::Gathered(params, values) if params.len() != values.len() => Err(format!(
                "it takes {} arguments, not {}",
                params.len(),
                values.len()
            )),
            Form::Gathered(params, _) if std::ptr::eq(params, kernel.args()) => Ok(()),
            Form::Gathered(params, _) => check_sizes(kernel, params.iter().map(Arg::size)),
        }
    }

    #[inline(always)]
    fn visit<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        if !self.is_tracked {
            sink.untracked();
        }
        match self.form {
            Form::Packed(block) => sink.packed(block),
            Form::Words(words) => {
                for word in words {
                    sink.value(&word.to_le_bytes())?;
                }
            }
            Form::Gathered(params, values) => {
                for (param, value) in params.iter().zip(values) {
                    let size = param.size() as usize;
                    // SAFETY: the caller of `gathered` has promised so many readable bytes.
                    sink.value(unsafe { std::slice::from_raw_parts(value.cast(), size) })?;
                }
            }
        }
        Ok(())
    }
}
