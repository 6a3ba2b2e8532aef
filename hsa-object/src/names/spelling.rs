//! Takes C++ names apart, and evens out the ways in which people write one.

/// The parts of `blas::scale<float>(float*)`. Those that are left out are empty.
pub(super) struct Parts<'a> {
    /// The innermost first.
    pub scopes: Vec<&'a str>,
    pub name: &'a str,
    pub template_args: &'a str,
    pub params: &'a str,
}

impl<'a> Parts<'a> {
    pub fn of(text: &'a str) -> Self {
        let (text, params) = split_off_brackets(text, b'(', b')');
        let (text, template_args) = split_off_brackets(text, b'<', b'>');
        let mut scopes = split_outside_brackets(text, "::");
        let name = scopes.pop().unwrap_or_default();
        scopes.retain(|scope| !scope.is_empty());
        scopes.reverse();
        Self {
            scopes,
            name,
            template_args,
            params,
        }
    }
}

/// Splits `text` before the bracket that its last character closes.
fn split_off_brackets(text: &str, open: u8, close: u8) -> (&str, &str) {
    let mut depth = 0usize;
    for (index, byte) in text.bytes().enumerate().rev() {
        match depth {
            _ if byte == close => depth += 1,
            0 => break,
            1 if byte == open => return text.split_at(index),
            _ if byte == open => depth -= 1,
            _ => {}
        }
    }
    (text, "")
}

pub(crate) fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (index, char) in text.char_indices() {
        match char {
            '(' | '<' | '{' => depth += 1,
            ')' | '>' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && index >= start && text[index..].starts_with(separator) => {
                parts.push(&text[start..index]);
                start = index + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

pub(super) fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

/// One spelling for names that differ only as source code and a demangler do: in where `const`
/// stands, in `unsigned` for `unsigned int`, and in `3u` or `(unsigned int)3` for `3`.
pub(super) fn loosened(text: &str) -> String {
    let mut words: Vec<&str> = Vec::new();
    let mut depth = 0usize;
    // The depth of each type whose leading `const` waits for the end of the type's name.
    let mut waiting = Vec::new();
    for word in split_words(text) {
        let ends_name = matches!(word, "*" | "&" | "," | ")" | ">");
        if ends_name && waiting.pop_if(|at| *at == depth).is_some() {
            words.push("const");
        }
        let previous = words.last().copied().unwrap_or_default();
        if previous == ")" && word.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        {
            let cast = words.iter().rposition(|&word| word == "(");
            words.truncate(cast.unwrap_or(0));
        }
        match word {
            "(" | "<" => depth += 1,
            ")" | ">" => depth = depth.saturating_sub(1),
            _ => {}
        }
        match (previous, word) {
            ("(" | "<" | ",", "const") => waiting.push(depth),
            ("unsigned" | "short" | "long", "int") => {}
            _ if word.starts_with(|first: char| first.is_ascii_digit()) => {
                words.push(word.trim_end_matches(['u', 'U', 'l', 'L']));
            }
            _ => words.push(word),
        }
    }
    words.concat()
}

/// Identifiers, numbers and single signs.
fn split_words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let word = text.find(|char: char| !char.is_alphanumeric() && char != '_');
        let len = word
            .unwrap_or(text.len())
            .max(text.chars().next()?.len_utf8());
        let (word, rest) = text.split_at(len);
        text = rest;
        Some(word)
    })
}
