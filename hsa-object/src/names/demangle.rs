//! Turns a mangled C++ name into text.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// The C++ spelling of `symbol`, or nothing if it is a plain name or is not understood.
pub(crate) fn demangle(symbol: &str, options: &DemangleOptions) -> Option<String> {
    // A bare name such as `f` would otherwise be read as the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    // With -fgpu-rdc, clang appends `.intern.HASH` or `.static.HASH` to a static name.
    let symbol = symbol.split('.').next()?;
    let print = |symbol: &str| {
        let mut text = BoundedText::default();
        let parsed = Symbol::new(symbol).ok()?;
        parsed.structured_demangle(&mut text, options).ok()?;
        Some(text.0)
    };
    print(symbol).or_else(|| print(&without_constraints(symbol)))
}

/// The namespaces and name that `symbol` starts with, for one whose rest is not understood.
pub(super) fn leading_name(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("_Z")?.trim_start_matches(['N', 'L']);
    let mut path = Vec::new();
    while rest.starts_with(|first: char| first.is_ascii_digit()) {
        let (part, after) = token(rest)?;
        path.push(part.trim_start_matches(|char: char| char.is_ascii_digit()));
        rest = after.strip_prefix('L').unwrap_or(after);
    }
    rest.starts_with('I').then(|| path.join("::"))
}

/// Since version 18, clang mangles the declaration of a template parameter that is constrained by
/// a concept (`Tk`) or is itself a template (`Tt`). `cpp_demangle` knows only the declaration of a
/// value (`Tn` and its type). No declaration is printed, so this replaces the first two by the last.
///
/// The rest of the name refers to earlier parts by their number, so a replacement has to count as
/// the same parts as the original. Where that is not simple, the name stays as it is.
fn without_constraints(symbol: &str) -> String {
    let (mut rewritten, mut rest) = (String::new(), symbol);
    loop {
        let replaced = match rest.split_at_checked(2) {
            Some(("Tk", concept)) => concept_as_values(concept),
            Some(("Tt", params)) => skip_template_params(params).map(|rest| ("Tni".into(), rest)),
            _ => None,
        };
        let Some((text, after)) = replaced.or_else(|| {
            let (token, after) = token(rest)?;
            Some((token.to_owned(), after))
        }) else {
            return rewritten + rest;
        };
        rewritten += &text;
        rest = after;
    }
}

/// Rewrites the concept that `text` starts with. Its namespaces are numbered parts. So is its own
/// name if it has arguments, but the concept as a whole is not.
fn concept_as_values(text: &str) -> Option<(String, &str)> {
    let (nested, mut rest) = match text.strip_prefix('N') {
        Some(rest) => (true, rest),
        None => (false, text),
    };
    let mut path = Vec::new();
    loop {
        let (part, after) = token(rest)?;
        if matches!(part, "I" | "E") {
            break;
        }
        path.push(part);
        rest = after;
        if !nested && part != "St" {
            break;
        }
    }
    let mut arguments = String::new();
    if let Some(mut list) = rest.strip_prefix('I') {
        rest = loop {
            match token(list)? {
                ("E", after) => break after,
                // Pointers, templates and expressions are more than one token long.
                (part, _) if part.len() == 1 && part.starts_with(char::is_uppercase) => {
                    return None;
                }
                (part, after) => {
                    arguments += "Tn";
                    arguments += part;
                    list = after;
                }
            }
        };
    } else {
        path.pop();
    }
    if nested {
        rest = rest.strip_prefix('E')?;
    }
    let name = match path[..] {
        [] | ["St"] => "i".to_owned(),
        [_] | ["St", _] => path.concat(),
        _ => format!("N{}E", path.concat()),
    };
    Some((format!("Tn{name}{arguments}"), rest))
}

/// Skips the parameters of a template template parameter, if they are all types or plain values.
fn skip_template_params(mut text: &str) -> Option<&str> {
    loop {
        text = match text.as_bytes() {
            [b'E', ..] => return Some(&text[1..]),
            [b'T', b'y' | b'p', ..] => &text[2..],
            [b'T', b'n', b'a'..=b'z', ..] => &text[3..],
            _ => return None,
        };
    }
}

/// Splits off an identifier with its length, anything else that holds digits, or one letter.
fn token(text: &str) -> Option<(&str, &str)> {
    let digits = |from: usize| {
        text.bytes()
            .skip(from)
            .take_while(u8::is_ascii_digit)
            .count()
    };
    let len = match text.as_bytes() {
        [b'0'..=b'9', ..] => digits(0).checked_add(text[..digits(0)].parse().ok()?)?,
        [b'S', b'a'..=b'z', ..] => 2,
        [b'S' | b'T' | b'A', b'_' | b'0'..=b'9', ..] | [b'D', b'F' | b'v', ..] => {
            text.find(['_', 'b'])? + 1
        }
        [b'L', b'a'..=b'z', ..] => text.find('E')? + 1,
        _ => 1,
    };
    text.split_at_checked(len)
}

/// Substitutions let a short mangled name expand exponentially.
#[derive(Default)]
struct BoundedText(String);

impl fmt::Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > 1 << 16 {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_with_a_requires_expression_still_has_a_name() {
        let symbol = "_ZN3ops3addIiQrQT__XplfL0p_fL0p_EEEvPS1_";
        assert_eq!(leading_name(symbol).as_deref(), Some("ops::add"));
    }

    /// The symbols are clang 19's, and the text is `llvm-cxxfilt`'s.
    #[test]
    fn declarations_of_template_parameters_are_left_out() {
        for (symbol, text) in [
            ("_Z1cITk3NumiEvPT_", "void c<int>(int*)"),
            ("_Z1eITtTyE1VEvPT_IiE", "void e<V>(V<int>*)"),
            (
                "_Z1kIiTnN2enIXgtstT_Li1EEiE4typeELi0EEvPS1_",
                "void k<int, 0>(int*)",
            ),
            (
                "_Z1oITk4SameIfEiTkN1s4ConvIT_EE1PEvPS3_PT0_S7_",
                "void o<int, P>(int*, P*, P*)",
            ),
            ("_ZL4fillPi.intern.c0ffee", "fill(int*)"),
        ] {
            let found = demangle(symbol, &DemangleOptions::new());
            assert_eq!(found.as_deref(), Some(text), "{symbol}");
        }
    }
}
