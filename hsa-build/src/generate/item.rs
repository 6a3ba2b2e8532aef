//! The text of one kernel's function and type.
//!
//! Names from the file reach the text only as identifiers made by `names`, or as string literals.

use hsa_object::{Access, Kernel};

use super::Export;
use super::names::KernelNames;
use super::params::{self, Form, Param};
use crate::declarations::Declarations;

const ALLOW: &str =
    "#[allow(dead_code, nonstandard_style, unsafe_code, clippy::all, clippy::pedantic)]";

pub(super) fn for_kernel(
    export: &Export,
    names: &KernelNames,
    declarations: &Declarations,
) -> String {
    match params::of(&export.kernel, declarations.of(&export.kernel)) {
        Some(params) => typed(export, names, &params),
        None => untyped(export, names),
    }
}

fn untyped(export: &Export, KernelNames { function, .. }: &KernelNames) -> String {
    let (title, name) = (title(&export.kernel), export.lookup_name());
    format!(
        "
{title}
///
/// No tuple fits its arguments, so it takes `Arguments`, which are checked at the launch.
{ALLOW}
pub fn {function}(module: &::hsa_runtime::Module) -> ::hsa_runtime::Result<::hsa_runtime::Kernel<::hsa_runtime::Untyped>> {{
    module.kernel({name:?})
}}
"
    )
}

fn typed(
    export: &Export,
    KernelNames { function, wrapper }: &KernelNames,
    params: &[Param],
) -> String {
    let (title, name) = (title(&export.kernel), export.lookup_name());
    let [
        mut generics,
        mut bounds,
        mut signature,
        mut declared,
        mut passed,
        mut checks,
        mut docs,
    ] = [const { String::new() }; 7];
    for (index, param) in params.iter().enumerate() {
        let generic = format!("T{index}");
        let spelling = Spelling::of(&param.form, &generic);
        let argument = &param.name;
        if let Some(bound) = spelling.bound {
            generics += &format!("{generic}, ");
            bounds += &format!("{generic}: {bound}, ");
        }
        if let Form::Value { rust: None, size } = param.form {
            checks += &format!(
                "    const {{ ::core::assert!(::core::mem::size_of::<{generic}>() == {size}, \"argument `{argument}` of `{function}` must have {size} bytes\") }};\n"
            );
        }
        signature += &format!("{}, ", spelling.param);
        declared += &format!("        {argument}: {},\n", spelling.argument);
        passed += &format!("{argument}, ");
        let source_type = param
            .source_type
            .as_ref()
            .map(|text| format!(" ({})", code_span(text)));
        docs += &doc(&format!(
            "- `{argument}`{}: {}",
            source_type.unwrap_or_default(),
            what_is_checked(&param.form)
        ));
        docs += "\n";
    }
    format!(
        "
{title}
///
{docs}{ALLOW}
pub fn {function}<{bounds}>(module: &::hsa_runtime::Module) -> ::hsa_runtime::Result<{wrapper}<{generics}>> {{
{checks}    module.kernel({name:?}).map({wrapper})
}}

/// The kernel that `{function}` looks up.
#[derive(Clone, Debug)]
{ALLOW}
pub struct {wrapper}<{generics}>(pub ::hsa_runtime::Kernel<({signature})>);

{ALLOW}
impl<{bounds}> {wrapper}<{generics}> {{
    /// Enqueues the kernel.
    ///
    /// # Safety
    ///
    /// As for `Stream::launch`.
    #[inline]
    #[track_caller]
    pub unsafe fn launch(
        &self,
        stream: &::hsa_runtime::Stream,
        grid: ::hsa_runtime::Grid,
{declared}    ) -> ::hsa_runtime::Result<()> {{
        // SAFETY: the caller makes the same promise.
        unsafe {{ stream.launch(&self.0, grid, ({passed})) }}
    }}
}}

impl<{generics}> ::core::ops::Deref for {wrapper}<{generics}> {{
    type Target = ::hsa_runtime::Kernel<({signature})>;

    fn deref(&self) -> &Self::Target {{
        &self.0
    }}
}}
"
    )
}

/// How a parameter is written in Rust.
struct Spelling {
    /// In the kernel's signature.
    param: String,
    /// In `launch`.
    argument: String,
    /// The trait of its type parameter, if it has one.
    bound: Option<String>,
}

impl Spelling {
    fn of(form: &Form, generic: &str) -> Self {
        let known_or_generic = |rust: &Option<String>| match rust {
            Some(rust) => (rust.clone(), None),
            None => (generic.to_owned(), Some("::hsa_runtime::Pod".to_owned())),
        };
        let itself = |(param, bound): (String, _)| Self {
            argument: param.clone(),
            param,
            bound,
        };
        match form {
            Form::Value { rust, .. } => itself(known_or_generic(rust)),
            Form::Bool => Self {
                param: "::hsa_runtime::Bool".into(),
                argument: "bool".into(),
                bound: None,
            },
            Form::Local => itself(("::hsa_runtime::Local".into(), None)),
            Form::Integer { like } => {
                let bound = format!("::hsa_runtime::Pod + support::Like<{like}>");
                itself((generic.to_owned(), Some(bound)))
            }
            Form::Buffer { element, access } => {
                let (element, bound) = known_or_generic(element);
                let kind = match access {
                    Access::ReadOnly => "In",
                    Access::WriteOnly => "Out",
                    _ => "InOut",
                };
                let param = format!("::hsa_runtime::{kind}<{element}>");
                Self {
                    argument: format!("impl ::hsa_runtime::Arg<{param}>"),
                    param,
                    bound,
                }
            }
            Form::Pointer { like, access } => {
                let kind = match access {
                    Access::ReadWrite => "Updated",
                    Access::WriteOnly => "Overwritten",
                    _ => "Pointer",
                };
                let holds = like.map(|like| format!(" + support::Holds<{like}>"));
                Self {
                    param: generic.to_owned(),
                    argument: format!(
                        "impl support::{kind}<Param = {generic}> + ::hsa_runtime::Arg<{generic}>{}",
                        holds.unwrap_or_default()
                    ),
                    bound: Some("::hsa_runtime::Param".into()),
                }
            }
        }
    }
}

fn what_is_checked(form: &Form) -> String {
    match form {
        Form::Value { rust: Some(rust), .. } => format!("a value of type `{rust}`."),
        Form::Value { rust: None, size } => format!("a value of {size} bytes. Its type is not checked."),
        Form::Integer { like } => format!("an integer of the size of `{like}`."),
        Form::Buffer { element, access } => describe_buffer(*access, element.as_deref()),
        Form::Pointer { like: None, access: Access::Unknown } => "a buffer. Neither its elements nor its constness are checked: pass `&mut` if the kernel writes it.".into(),
        Form::Pointer { like, access } => describe_buffer(*access, like.map(|like| like.name())),
        Form::Bool => "a `bool`.".into(),
        Form::Local => "the size of a block of LDS.".into(),
    }
}

fn describe_buffer(access: Access, element: Option<&str>) -> String {
    let buffer = match access {
        Access::WriteOnly => "a mutable buffer, which is only written,",
        Access::ReadWrite => "a mutable buffer",
        _ => "a buffer",
    };
    match element {
        Some(element) => format!("{buffer} of `{element}`."),
        None => format!("{buffer} whose elements are not checked."),
    }
}

fn title(kernel: &Kernel) -> String {
    doc(&format!(
        "Looks up {} in a module loaded from `CODE`.",
        code_span(kernel.demangled_name())
    ))
}

fn doc(line: &str) -> String {
    format!("#[doc = {:?}]", format!(" {line}"))
}

/// Markdown that shows `text`, and cannot end early or start a doc test.
fn code_span(text: &str) -> String {
    format!(
        "`{}`",
        text.replace(|char: char| char == '`' || char.is_control(), "?")
    )
}
