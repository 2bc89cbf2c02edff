//! Reading and wording failures.

use std::error::Error;

use kube::core::Status;

/// An error and its causes on one line, fit for a log, an event or a condition.
///
/// kube's own text for a refusal is a debug dump, so the server's message stands in for it.
/// For an `anyhow::Error`, pass `error.as_ref()`.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for cause in causes(error) {
        let status = status(cause);
        let part = match status {
            Some(status) if status.message.is_empty() => format!("status {}", status.code),
            Some(status) => status.message.clone(),
            // These repeat their source, which comes next.
            None if is_wrapper(cause) && cause.source().is_some() => continue,
            None => cause.to_string(),
        };
        if !text.ends_with(&part) {
            text.push_str(if text.is_empty() { "" } else { ": " });
            text.push_str(&part);
        }
        if status.is_some() {
            break;
        }
    }
    text
}

pub fn is_conflict(error: &(dyn Error + 'static)) -> bool {
    has_code(error, 409)
}

pub fn is_forbidden(error: &(dyn Error + 'static)) -> bool {
    has_code(error, 403)
}

pub fn is_not_found(error: &(dyn Error + 'static)) -> bool {
    has_code(error, 404)
}

fn has_code(error: &(dyn Error + 'static), code: u16) -> bool {
    causes(error)
        .filter_map(status)
        .any(|status| status.code == code)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn is_wrapper(error: &(dyn Error + 'static)) -> bool {
    error.is::<kube::Error>() || error.is::<kube::runtime::watcher::Error>()
}

fn status<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Status> {
    match error.downcast_ref::<kube::Error>() {
        Some(kube::Error::Api(status)) => Some(status),
        _ => error.downcast_ref::<Box<Status>>().map(Box::as_ref),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_described_by_the_servers_message_alone() {
        let status = Status::failure("100% forbidden", "Forbidden").with_code(403);
        let error = anyhow::Error::new(kube::Error::Api(status.boxed())).context("cannot read it");
        assert_eq!(describe(error.as_ref()), "cannot read it: 100% forbidden");
        assert!(is_forbidden(error.as_ref()));
        assert!(!is_not_found(error.as_ref()));
    }
}
