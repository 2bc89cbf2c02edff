//! Classifying and describing errors.

use std::error::Error;

use fleet_client::{causes, explain, has_code};
use kube::runtime::watcher;

/// An error and its causes on one line, fit for a log, an event or a condition.
///
/// It is [`explain`], but also sees through a watch's error. For an `anyhow::Error`, pass
/// `error.as_ref()`.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    match error.downcast_ref::<watcher::Error>() {
        Some(watcher::Error::WatchError(status)) => status.message.clone(),
        Some(failed) => explain(failed.source().unwrap_or(error)),
        None => explain(error),
    }
}

pub fn is_conflict(error: &(dyn Error + 'static)) -> bool {
    is_caused_by(error, 409)
}

pub fn is_forbidden(error: &(dyn Error + 'static)) -> bool {
    is_caused_by(error, 403)
}

pub fn is_not_found(error: &(dyn Error + 'static)) -> bool {
    is_caused_by(error, 404)
}

fn is_caused_by(error: &(dyn Error + 'static), code: u16) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref())
        .any(|cause| has_code(cause, code))
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn refusal() -> kube::Error {
        kube::Error::Api(
            Status::failure("100% forbidden", "Forbidden")
                .with_code(403)
                .boxed(),
        )
    }

    #[test]
    fn a_refusal_is_described_by_the_servers_message_alone() {
        let error = anyhow::Error::new(refusal()).context("cannot read it");
        assert_eq!(describe(error.as_ref()), "cannot read it: 100% forbidden");
        assert!(is_forbidden(error.as_ref()));
        assert!(!is_not_found(error.as_ref()));
        assert_eq!(
            describe(&watcher::Error::InitialListFailed(refusal())),
            "100% forbidden"
        );
    }
}
