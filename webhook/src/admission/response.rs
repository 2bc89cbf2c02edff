//! Writing the answer to an AdmissionReview.

use std::collections::BTreeMap;

use http::StatusCode;
use k8s_openapi::ByteString;
use serde::Serialize;

use super::denial::Denial;
use super::record::Record;

/// Allows the request unless it has a denial.
#[derive(Default)]
pub(super) struct Response {
    pub denial: Option<Denial>,
    pub warnings: Vec<String>,
    /// A JSON patch.
    pub patch: Option<Vec<u8>>,
    /// For the audit log: how the request set or used `force-detach-until`.
    pub forced: Option<String>,
    /// For the audit log: the rule that warn mode let the request break.
    pub would_refuse: Option<&'static str>,
    pub record: Option<Box<Record>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Wire<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Wire<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<ByteString>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: BTreeMap<&'static str, &'a str>,
}

#[derive(Serialize)]
struct Status<'a> {
    code: u16,
    reason: &'static str,
    message: &'a str,
}

impl Response {
    pub fn encode(self, uid: &str) -> Vec<u8> {
        let audit = [
            ("action", self.record.as_ref().map(|it| it.action.as_str())),
            ("force-detach", self.forced.as_deref()),
            ("would-refuse", self.would_refuse),
        ];
        let response = Wire {
            uid,
            allowed: self.denial.is_none(),
            status: self.denial.as_ref().map(|denial| Status {
                code: denial.code.as_u16(),
                reason: match denial.code {
                    StatusCode::SERVICE_UNAVAILABLE => "ServiceUnavailable",
                    StatusCode::BAD_REQUEST => "BadRequest",
                    _ => "Forbidden",
                },
                message: &denial.message,
            }),
            patch_type: self.patch.is_some().then_some("JSONPatch"),
            patch: self.patch.map(ByteString),
            warnings: self.warnings,
            audit_annotations: audit
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?)))
                .collect(),
        };
        let review = Review {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response,
        };
        // These types always serialise; were that to change, an empty body fails closed.
        serde_json::to_vec(&review).unwrap_or_default()
    }
}
