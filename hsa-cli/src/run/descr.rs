//! The description of a type in a `.npy` header, as the Python value that it is.
//!
//! numpy writes two things there that `npyz` refuses: titles of fields, and dates in any but a plain
//! unit. Neither bears on the bytes, so `npyz` gets the description without them, and an array that
//! is saved again gets it whole.

use py_literal::Value;

/// The same layout, in the part of numpy's language that `npyz` knows.
pub fn simplified(descr: &Value) -> Value {
    let untitled = |name: &Value| match name {
        Value::Tuple(title_and_name) => title_and_name.last().unwrap_or(name).clone(),
        _ => name.clone(),
    };
    let dates_as_numbers = |code: &str| match code.split_at_checked(1) {
        Some((order, rest)) if rest.starts_with("M8") || rest.starts_with("m8") => {
            format!("{order}i8")
        }
        _ => code.to_owned(),
    };
    rewritten(descr, &untitled, &dates_as_numbers)
}

/// The same type with every number little-endian.
pub fn little_endian(descr: &Value) -> Value {
    rewritten(descr, &Value::clone, &|code| code.replace('>', "<"))
}

/// A description is a type's code, or a list of fields: each a name, a description and maybe a shape.
fn rewritten(
    descr: &Value,
    name: &impl Fn(&Value) -> Value,
    code: &impl Fn(&str) -> String,
) -> Value {
    let field = |field: &Value| match field.as_tuple().map(Vec::as_slice) {
        Some([called, descr, shape @ ..]) => {
            let start = [name(called), rewritten(descr, name, code)];
            Value::Tuple([&start, shape].concat())
        }
        _ => field.clone(),
    };
    match descr {
        Value::String(text) => Value::String(code(text)),
        Value::List(fields) => Value::List(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}
