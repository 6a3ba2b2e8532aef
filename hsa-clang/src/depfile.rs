//! Reads the Makefile rule in which clang lists the files that it opened.

use std::mem;
use std::path::PathBuf;

/// The prerequisites of a rule whose target has no colon.
pub fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let list = rule.split_once(':').map_or("", |(_, list)| list);
    let mut paths = Vec::new();
    let mut path = String::new();
    let mut chars = list.chars().chain(['\n']).peekable();
    while let Some(char) = chars.next() {
        match (char, chars.peek()) {
            ('\\', Some(' ' | '#')) | ('$', Some('$')) => path.extend(chars.next()),
            ('\\', Some('\n')) => {}
            (' ' | '\n', _) if path.is_empty() => {}
            (' ' | '\n', _) => paths.push(mem::take(&mut path).into()),
            _ => path.push(char),
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_are_undone() {
        let paths = super::prerequisites("out: my\\ kernel.hip \\\n  a\\#b$$c.h /d:e.h\n");
        assert_eq!(
            paths,
            ["my kernel.hip", "a#b$c.h", "/d:e.h"].map(std::path::PathBuf::from)
        );
    }
}
