//! Classifying errors.

use std::error::Error;

use fleet_client::{causes, has_code};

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
        assert_eq!(
            fleet_client::explain(error.as_ref()),
            "cannot read it: 100% forbidden"
        );
        assert!(is_forbidden(error.as_ref()));
        assert!(!is_not_found(error.as_ref()));
    }
}
