//! Errors as text that is safe to show.

mod libraries;

use std::error::Error;

use fleet_core::text::shortened;

pub(crate) use self::libraries::is_broken_connection;
use self::libraries::{Wording, wording};

/// Text may come from a member, and must fit in a condition or on a screen.
const MAX_CAUSE_CHARACTERS: usize = 8000;

/// An error and its causes on one line. Use this for any error that may hold one of kube's or
/// rustls's, whose own text is a debug dump and can quote the object that failed to decode.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in causes(error) {
        let (part, is_last) = match wording(cause) {
            Some(Wording::Skipped) => continue,
            Some(Wording::Final(words)) => (words, true),
            None => (own_text(cause), false),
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
    let parts = parts
        .iter()
        .map(|part| shortened(part, MAX_CAUSE_CHARACTERS));
    parts.collect::<Vec<_>>().join(": ")
}

/// The text of `error`, with our words for any library's error that it quotes.
fn own_text(error: &(dyn Error + 'static)) -> String {
    let text = error.to_string();
    match causes(error).find(|&cause| wording(cause).is_some()) {
        Some(quoted) => text.replacen(&quoted.to_string(), &explain(quoted), 1),
        None => text,
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_decode_does_not_quote_the_answer() {
        let error = kube::Error::SerdeError(serde_json::from_str::<u8>("\"marker\"").unwrap_err());
        assert!(!explain(&error).contains("marker"));
    }
}
