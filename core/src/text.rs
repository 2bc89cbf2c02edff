//! Text that is safe to show.

use std::{borrow::Cow, fmt::Display, path::Path};

/// `text` on one line, with every character that a terminal would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_control(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
    }
    Cow::Owned(safe)
}

/// Control characters, and the marks that reorder or break a line.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text`, cut after `most` characters, with a mark if it was.
pub fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// A path to quote in an error. A script that passes a file's contents in place of its name must
/// not get them echoed.
pub fn shown_path(path: &Path) -> Cow<'_, str> {
    let text = path.to_string_lossy();
    if text.len() > 200 || text.contains(['\n', '{']) {
        return "(not a path, so not shown)".into();
    }
    text
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `a, b, c and 4 more`.
pub fn first_few(items: &[impl Display], shown: usize) -> String {
    let names: Vec<_> = items.iter().take(shown).map(ToString::to_string).collect();
    match items.len().saturating_sub(shown) {
        0 => names.join(", "),
        rest => format!("{} and {rest} more", names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(
            printable("é\x1b[2J\r\n\u{9b}\u{202e}"),
            r"é\u{1b}[2J\r\n\u{9b}\u{202e}"
        );
    }

    #[test]
    fn long_text_is_cut_between_characters_and_only_once() {
        assert_eq!(shortened("äöü", 3), "äöü");
        assert_eq!(shortened(&shortened("äöüß", 2), 2), "äö…");
    }

    #[test]
    fn a_long_list_is_cut_short() {
        assert_eq!(first_few(&["a", "b"], 2), "a, b");
        assert_eq!(first_few(&["a", "b", "c"], 2), "a, b and 1 more");
    }
}
