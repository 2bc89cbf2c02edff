//! Reading an AdmissionReview: only the fields that a rule needs, borrowed where possible.
//!
//! A review with a bad object is read again without it, so that it is refused under its uid.
//! serde's messages can quote the input, which here is a credential, so none is passed on.

use std::borrow::Cow;

use fleet_core::json::Node;
use fleet_core::labels::Labels;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::error::Category;

use super::denial::Denial;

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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request<'a, O> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    /// Empty in the delete of a whole collection, so a rule takes the name from the object.
    #[serde(borrow, default)]
    pub name: Cow<'a, str>,
    #[serde(borrow, default)]
    pub options: Node<'a>,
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

impl UserInfo<'_> {
    pub fn is_controllers(&self) -> bool {
        self.username == "system:serviceaccount:kubectl-fleet-system:fleet-controllers"
    }
}

pub(super) enum Change<T> {
    Write { old: Option<T>, new: T },
    Delete(T),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
    deletion_timestamp: Option<IgnoredAny>,
}

impl Metadata {
    /// Whether its DELETE was admitted earlier, and only finalizers keep it.
    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

pub(super) fn text(body: &[u8]) -> Result<&str, NotAReview> {
    str::from_utf8(body).map_err(|error| match error.error_len() {
        None => NotAReview::Truncated,
        Some(_) => NotAReview::NotJson,
    })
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

    pub fn parse(body: &'a str) -> Result<Self, NotAReview> {
        Self::read(body).or_else(|_| {
            let Request {
                uid,
                name,
                options,
                operation,
                user_info,
                dry_run,
                ..
            } = Request::<IgnoredAny>::read(body)?;
            Ok(Self {
                uid,
                name,
                options,
                operation,
                user_info,
                dry_run,
                object: None,
                old_object: None,
            })
        })
    }

    /// Takes the objects out of the request.
    pub fn change(&mut self) -> Result<Change<O>, Denial> {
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
                Request::<IgnoredAny>::parse(&review[..length]).err(),
                Some(NotAReview::Truncated),
                "at {length}"
            );
        }
    }

    #[test]
    fn a_malformed_object_is_refused_without_being_quoted() {
        let review = create(r#"{"labels":"hunter2"}"#);
        let denial = Request::<Metadata>::parse(&review)
            .unwrap()
            .change()
            .err()
            .unwrap();
        assert_eq!(
            denial.message,
            "the review's object is missing or malformed"
        );
    }
}
