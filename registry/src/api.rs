//! Small questions to an API server, and what its answers mean.

use fleet_client::query::{ApiError, Form, Query};
use fleet_client::{found, has_code, status};
use fleet_core::json::Node;
use k8s_openapi::{
    api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Api, Client, api::PostParams, core::Status};
use serde::de::DeserializeOwned;

/// Whether the client's user has this right.
pub async fn may(client: &Client, right: ResourceAttributes) -> kube::Result<bool> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(right);
    let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
    let answer = optional(reviews.create(&PostParams::default(), &review).await)?;
    Ok(answer
        .and_then(|answer| answer.status)
        .is_some_and(|status| status.allowed))
}

/// Turns "not found" and "forbidden" into `None`, for what a cluster may lack and a user need not
/// be allowed to touch.
pub fn optional<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if has_code(&error, 403) => Ok(None),
        other => found(other),
    }
}

pub fn secrets_in(namespace: &str, form: Form) -> Query {
    Query::new(format!("/api/v1/namespaces/{namespace}/secrets"), form)
}

/// The error has only the object's name, as serde's own could quote a credential.
pub(crate) fn decode<K: DeserializeOwned>(object: Node<'_>) -> Result<K, ApiError> {
    object.decode().ok_or_else(|| {
        let name = object
            .get("metadata")
            .get("name")
            .text()
            .unwrap_or_default();
        ApiError::Failed(format!("cannot decode the object {name:?}"))
    })
}

/// The failure of a [`Query`], as that of any other request.
pub fn query_failure(error: ApiError) -> kube::Error {
    match error {
        ApiError::Refused { code, message } => kube::Error::Api(
            Status::failure(&message, "")
                .with_code(code.as_u16())
                .boxed(),
        ),
        failure => kube::Error::Service(failure.into()),
    }
}

/// For a conditional write: `None` if the object has changed or gone since it was read.
pub(crate) fn if_unchanged<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if has_code(&error, 409) => Ok(None),
        other => found(other),
    }
}

/// Whether a failed write certainly did not happen. After a timeout or a broken connection it
/// may have.
pub(crate) fn is_refusal(error: &kube::Error) -> bool {
    status(error).is_some_and(|status| {
        // A failure to call a webhook is a 500, told from others only by its words.
        ((400..500).contains(&status.code) && status.code != 408)
            || ["failed calling webhook", "admission webhook"]
                .iter()
                .any(|words| status.message.contains(words))
    })
}

/// One version of one object, as `UID/RESOURCE-VERSION`. Once it has changed, it never comes back.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Revision(pub String);

impl Revision {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let (uid, version) = (metadata.uid.as_ref()?, metadata.resource_version.as_ref()?);
        Some(Self(format!("{uid}/{version}")))
    }
}

/// `NAME/UID`: how the two Secrets of a rename name each other.
pub fn reference(metadata: &ObjectMeta) -> String {
    let (name, uid) = (metadata.name.as_deref(), metadata.uid.as_deref());
    format!("{}/{}", name.unwrap_or_default(), uid.unwrap_or_default())
}

/// The name in a [`reference`].
pub fn referenced_name(reference: &str) -> &str {
    reference
        .split_once('/')
        .map_or(reference, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_rules_the_write_out_is_a_refusal() {
        let answer =
            |code, message| kube::Error::Api(Status::failure(message, "").with_code(code).boxed());
        assert!(is_refusal(&answer(409, "")));
        assert!(is_refusal(&answer(500, "failed calling webhook \"x\"")));
        assert!(!is_refusal(&answer(408, "")));
        assert!(!is_refusal(&answer(504, "Timeout")));
        assert!(!is_refusal(&kube::Error::Service("reset".into())));
    }
}
