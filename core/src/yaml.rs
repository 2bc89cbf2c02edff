//! Reading YAML and JSON, with limits on what a document may expand to.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};
use serde_saphyr::DuplicateKeyPolicy;

/// Gives a position and never the text there, which may be a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadYaml {
    #[error("it is neither UTF-8 nor UTF-16 text")]
    Encoding,
    #[error("bad syntax at line {line}, column {column}")]
    At { line: u64, column: u64 },
    #[error("bad syntax")]
    Somewhere,
    #[error("a tab indents the text at line {line}; YAML takes only spaces")]
    Tab { line: u64 },
    #[error("there is a Markdown fence at line {line}; keep only what is between the fences")]
    Fence { line: u64 },
    #[error("there is a no-break space at line {line}; type an ordinary space in its place")]
    NoBreakSpace { line: u64 },
    #[error("there is a // comment at line {line}; remove it")]
    SlashComment { line: u64 },
    #[error("a value is missing or of the wrong type at line {line}, column {column}")]
    Shape { line: u64, column: u64 },
    #[error("it has too many values, too much nesting, or aliases that expand too far")]
    Excessive,
}

/// Every document that is not empty. As in kubectl, the last of two equal keys wins.
pub fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, BadYaml> {
    let text = decode(bytes)?;
    // A document without aliases has fewer nodes than bytes, so this bounds expansion alone.
    let max_nodes = text.len() + 100_000;
    match json(&text, max_nodes) {
        Some(document) => Ok(vec![document]),
        None => yaml(&text, max_nodes),
    }
}

/// The first document that is not empty, if it has at most `max_nodes` keys and values once its
/// aliases are expanded. As in kubectl, what follows it does not matter.
pub fn first_document<T: DeserializeOwned>(
    bytes: &[u8],
    max_nodes: usize,
) -> Result<Option<T>, BadYaml> {
    let text = decode(bytes)?;
    if let Some(document) = json(&text, max_nodes) {
        return Ok(Some(document));
    }
    // YAML allows these markers at the start of a line only between documents.
    let is_marker = |line: &str| {
        let rest = line.strip_prefix("---").or(line.strip_prefix("..."));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
    };
    let is_content = |line: &str| {
        let rest = if is_marker(line) { &line[3..] } else { line }.trim_start();
        !rest.is_empty() && !rest.starts_with(['#', '%'])
    };
    let mut has_begun = false;
    let first = text.split_inclusive('\n').take_while(|line| {
        let has_ended = has_begun && is_marker(line);
        has_begun |= is_content(line);
        !has_ended
    });
    let end = first.map(str::len).sum();
    Ok(yaml(&text[..end], max_nodes)?.into_iter().next())
}

/// JSON's parser is several times faster, but has no budget. So it gets only text that cannot pass
/// `max_nodes`: each node but the first follows one of four characters.
fn json<T: DeserializeOwned>(text: &str, max_nodes: usize) -> Option<T> {
    let most_nodes = || text.bytes().filter(|byte| b"{[,:".contains(byte)).count();
    (text.trim_start().starts_with('{') && most_nodes() < max_nodes)
        .then(|| serde_json::from_str(text).ok())?
}

fn yaml<T: DeserializeOwned>(text: &str, max_nodes: usize) -> Result<Vec<T>, BadYaml> {
    let max_text = 16 * text.len() + (1 << 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: max_nodes,
            max_events: 2 * max_nodes,
            max_recorded_anchor_events: 2 * max_nodes,
            max_total_scalar_bytes: max_text,
            max_recorded_anchor_bytes: max_text,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| diagnose(text, &error))
}

/// A file of settings, or the defaults if it is empty. It holds no credential, so unlike [`BadYaml`]
/// the error may quote it.
pub fn settings<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    if text.contains('\0') {
        return Err("it has NUL characters, as UTF-16 does; save it as UTF-8".into());
    }
    let options = serde_saphyr::options! { with_snippet: false };
    let parsed = serde_saphyr::from_str_with_options(text, options);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        pasting_fault(text, &error).map_or_else(
            || error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            |fault| fault.to_string(),
        )
    })
}

/// What came with text that was copied from a page or a chat, and makes the parser's own error mislead.
fn pasting_fault(text: &str, error: &serde_saphyr::Error) -> Option<BadYaml> {
    let first_line = |has_fault: fn(&str) -> bool| {
        (1..)
            .zip(text.lines())
            .find_map(|(number, line)| has_fault(line).then_some(number))
    };
    if let Some(line) = first_line(|line| line.starts_with("```") || line.starts_with("~~~")) {
        return Some(BadYaml::Fence { line });
    }
    let has_no_break_space = |line: &str| {
        line.split('#')
            .next()
            .is_some_and(|it| it.contains('\u{a0}'))
    };
    if let Some(line) = first_line(has_no_break_space) {
        return Some(BadYaml::NoBreakSpace { line });
    }
    if let Some(line) = first_line(|line| line.trim_start().starts_with("// ")) {
        return Some(BadYaml::SlashComment { line });
    }
    let is_tabbed =
        |line: &str| line.trim_start_matches(' ').starts_with('\t') && !line.trim().is_empty();
    // The parser may notice a tab one line early. JSON may have tabs anywhere.
    let (line, noticed) = (first_line(is_tabbed)?, error.location()?.line());
    (line.abs_diff(noticed) <= 1 && !text.trim_start().starts_with('{'))
        .then_some(BadYaml::Tab { line })
}

fn diagnose(text: &str, error: &serde_saphyr::Error) -> BadYaml {
    use serde_saphyr::Error::*;

    if let Some(fault) = pasting_fault(text, error) {
        return fault;
    }
    let at = error.location().map(|at| (at.line(), at.column()));
    match (error, at) {
        (
            Budget { .. } | AliasReplayLimitExceeded { .. } | AliasReplayStackDepthExceeded { .. },
            _,
        ) => BadYaml::Excessive,
        (AliasError { error, .. }, _) => diagnose(text, error),
        (
            Unexpected { .. }
            | InvalidScalar { .. }
            | NullIntoString { .. }
            | SerdeInvalidType { .. }
            | SerdeInvalidValue { .. }
            | SerdeMissingField { .. },
            Some((line, column)),
        ) => BadYaml::Shape { line, column },
        (_, Some((line, column))) => BadYaml::At { line, column },
        (_, None) => BadYaml::Somewhere,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the value cannot be written as YAML")]
pub struct Unwritable;

pub fn to_string(value: &impl Serialize) -> Result<String, Unwritable> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).map_err(|_| Unwritable)
}

/// The text, in UTF-8 unless a byte order mark says UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, BadYaml> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text).ok_or(BadYaml::Encoding)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_error_gives_the_position_alone() {
        let error = documents::<Value>(b"a: 1\ntoken: \"marker\nb: [")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("line") && !error.contains("marker"),
            "{error}"
        );
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x, x]\n".to_owned();
        for level in 1..40 {
            bomb += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        }
        assert!(documents::<Value>(bomb.as_bytes()).is_err());
        assert!(documents::<Value>("[".repeat(100_000).as_bytes()).is_err());
        assert!(documents::<Value>("{\"a\":".repeat(100_000).as_bytes()).is_err());
    }

    #[test]
    fn what_is_written_reads_back_and_holds_no_control_character() {
        let value = json!({"a": "yes", "b": "1e3", "c": "x\n\u{1b}[2J\u{9b}", "d": "0755", "e": "w ".repeat(99), "f": ""});
        let text = to_string(&value).unwrap();
        assert!(!text.contains(['\u{1b}', '\u{9b}']), "{text}");
        assert_eq!(documents::<Value>(text.as_bytes()).unwrap(), [value]);
    }
}
