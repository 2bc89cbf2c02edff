//! Text that is safe to show.

use std::{borrow::Cow, error::Error, fmt::Display, path::Path};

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

/// A path to quote in an error. A script that passes a file's contents in place of its name must
/// not get them echoed.
pub fn shown_path(path: &Path) -> Cow<'_, str> {
    let text = path.to_string_lossy();
    if text.len() > 200 || text.contains(['\n', '{']) {
        return "(not a path, so not shown)".into();
    }
    text
}

/// An error and its causes on one line. Use this for any error that may hold a `kube::Error`,
/// whose own text is a debug dump and can quote the object that failed to decode.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in causes(error) {
        let (part, is_last) = match cause.downcast_ref::<kube::Error>() {
            Some(kube::Error::Api(status)) if status.message.is_empty() => {
                (format!("HTTP {}", status.code), true)
            }
            Some(kube::Error::Api(status)) => (status.message.clone(), true),
            Some(kube::Error::SerdeError(_) | kube::Error::FromUtf8(_)) => (
                "the answer is not what a Kubernetes API server sends".to_owned(),
                true,
            ),
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => continue,
            _ if cause.is::<hyper_util::client::legacy::Error>() && cause.source().is_some() => {
                continue;
            }
            _ => (cause.to_string(), false),
        };
        if parts
            .last()
            .is_none_or(|previous| !previous.contains(&part))
        {
            parts.push(part);
        }
        if is_last {
            break;
        }
    }
    parts.join(": ")
}

/// `error` and all that lies beneath it.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| {
        match error.downcast_ref::<std::io::Error>() {
            // An io::Error's `source` skips the error that it wraps.
            Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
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
    fn a_failed_decode_does_not_quote_the_answer() {
        let error = kube::Error::SerdeError(serde_json::from_str::<u8>("\"marker\"").unwrap_err());
        assert!(!explain(&error).contains("marker"));
    }

    #[test]
    fn a_long_list_is_cut_short() {
        assert_eq!(first_few(&["a", "b"], 2), "a, b");
        assert_eq!(first_few(&["a", "b", "c"], 2), "a, b and 1 more");
    }
}
