//! Reading an AdmissionReview: only the fields that a rule needs, borrowed where possible.
//!
//! A review with a bad object is read again without it, so that it is refused under its uid.
//! serde's messages can quote the input, which here is a credential, so none is passed on.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fleet_core::labels::Labels;
use fleet_core::secret::{Data, SecretView};
use fleet_core::text::printable;
use fleet_core::usage::json::Node;
use k8s_openapi::ByteString;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::error::Category;

use super::Denial;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotAReview {
    #[error("the body is JSON that is cut short")]
    Truncated,
    #[error("the body is not JSON")]
    NotJson,
    #[error("the body is not an admission.k8s.io/v1 AdmissionReview with a request")]
    Shape,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a, O> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    request: Request<'a, O>,
}

/// It has no name, because the API server sends none for a collection delete.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request<'a, O = Object> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow, default)]
    kind: GroupKind<'a>,
    #[serde(borrow, default)]
    pub operation: Cow<'a, str>,
    #[serde(borrow, default)]
    pub user_info: UserInfo<'a>,
    #[serde(default)]
    pub dry_run: Option<bool>,
    object: Option<O>,
    old_object: Option<O>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupKind<'a> {
    #[serde(borrow)]
    group: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct UserInfo<'a> {
    #[serde(borrow)]
    pub username: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Node<'a>,
    #[serde(borrow)]
    pub groups: Node<'a>,
    #[serde(borrow)]
    pub extra: Node<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Secret,
    ManagedCluster,
    Namespace,
}

pub(super) enum Change {
    Write { old: Option<Object>, new: Object },
    Delete(Object),
}

/// What the rules read of any [`Subject`].
#[derive(Deserialize)]
pub(super) struct Object {
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "data")]
    data: Data,
    #[serde(default)]
    spec: Option<Spec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    labels: Labels,
    pub annotations: Labels,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    hub_accepts_client: Option<bool>,
}

/// Go writes an empty value as `null` if that is how it was sent.
fn data<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Data, D::Error> {
    let data = BTreeMap::<String, Option<ByteString>>::deserialize(deserializer)?;
    Ok(data
        .into_iter()
        .map(|(key, value)| (key, value.unwrap_or_default()))
        .collect())
}

impl<'a, O: Deserialize<'a>> Request<'a, O> {
    fn read(body: &'a str) -> Result<Self, NotAReview> {
        let review: Review<'a, O> =
            serde_json::from_str(body).map_err(|error| match error.classify() {
                Category::Eof => NotAReview::Truncated,
                Category::Syntax | Category::Io => NotAReview::NotJson,
                Category::Data => NotAReview::Shape,
            })?;
        let is_review =
            review.api_version == "admission.k8s.io/v1" && review.kind == "AdmissionReview";
        is_review.then_some(review.request).ok_or(NotAReview::Shape)
    }
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, NotAReview> {
        let body = str::from_utf8(body).map_err(|error| match error.error_len() {
            None => NotAReview::Truncated,
            Some(_) => NotAReview::NotJson,
        })?;
        Self::read(body).or_else(|_| {
            let Request {
                uid,
                kind,
                operation,
                user_info,
                dry_run,
                ..
            } = Request::<IgnoredAny>::read(body)?;
            Ok(Self {
                uid,
                kind,
                operation,
                user_info,
                dry_run,
                object: None,
                old_object: None,
            })
        })
    }

    pub fn subject(&self) -> Result<Subject, Denial> {
        match (&*self.kind.group, &*self.kind.kind) {
            ("", "Secret") => Ok(Subject::Secret),
            ("", "Namespace") => Ok(Subject::Namespace),
            ("cluster.open-cluster-management.io", "ManagedCluster") => Ok(Subject::ManagedCluster),
            (_, kind) => Err(Denial::bad_review(format!(
                "fleet-webhook does not judge the kind \"{:.64}\"; take it out of the webhook configuration's rules",
                printable(kind),
            ))),
        }
    }

    /// Takes the objects out of the request.
    pub fn change(&mut self) -> Result<Change, Denial> {
        let missing =
            |field| Denial::bad_review(format!("the review's {field} is missing or malformed"));
        match (&*self.operation, self.old_object.take(), self.object.take()) {
            ("CREATE", _, Some(new)) => Ok(Change::Write { old: None, new }),
            ("UPDATE", old @ Some(_), Some(new)) => Ok(Change::Write { old, new }),
            ("DELETE", Some(old), _) => Ok(Change::Delete(old)),
            ("CREATE", ..) => Err(missing("object")),
            ("UPDATE", ..) => Err(missing("object or oldObject")),
            ("DELETE", ..) => Err(missing("oldObject")),
            _ => Err(Denial::bad_review(
                "the review's operation is not CREATE, UPDATE or DELETE",
            )),
        }
    }
}

impl Object {
    pub fn as_secret(&self) -> SecretView<'_> {
        let Metadata {
            name,
            labels,
            annotations,
            ..
        } = &self.metadata;
        SecretView {
            name,
            labels,
            annotations,
            data: &self.data,
        }
    }

    pub fn is_accepted(&self) -> bool {
        self.spec
            .as_ref()
            .is_some_and(|spec| spec.hub_accepts_client == Some(true))
    }

    /// Its DELETE has been judged already, and only finalizers keep it.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create(object: &str) -> String {
        let request =
            format!(r#"{{"uid":"u","operation":"CREATE","object":{object},"oldObject":null}}"#);
        format!(
            r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{request}}}"#
        )
    }

    #[test]
    fn a_review_cut_anywhere_is_called_truncated() {
        let review = create(r#"{"metadata":{"name":"a"}}"#);
        for length in 0..review.len() {
            assert_eq!(
                Request::parse(&review.as_bytes()[..length]).err(),
                Some(NotAReview::Truncated),
                "at {length}"
            );
        }
    }

    #[test]
    fn a_malformed_object_is_refused_without_being_quoted() {
        let review = create(r#"{"metadata":{},"data":"hunter2"}"#);
        let denial = Request::parse(review.as_bytes())
            .unwrap()
            .change()
            .err()
            .unwrap();
        assert_eq!(
            denial.message,
            "the review's object is missing or malformed"
        );
    }

    #[test]
    fn a_null_value_is_an_empty_one() {
        let object: Object =
            serde_json::from_str(r#"{"metadata":{},"data":{"ca.crt":null}}"#).unwrap();
        assert!(object.data["ca.crt"].0.is_empty());
    }
}
