//! Whether a CSR belongs to this join.
//!
//! Its label and subject are the requester's choice, and approving it signs a client certificate
//! for whatever user and groups the subject names. Only the requester is the API server's word.

use anyhow::Context;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestSpec,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use x509_parser::{
    oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME,
    prelude::{FromDer, ParsedCriAttribute, X509CertificationRequest, X509Name, parse_x509_pem},
    x509::AttributeTypeAndValue,
};

use super::names::CLUSTER_NAME_LABEL;

pub const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
const SUBJECT_PREFIX: &str = "system:open-cluster-management:";
/// After [`SUBJECT_PREFIX`], the group of all agents.
pub const ALL_CLUSTERS: &str = "managed-clusters";
const CLIENT_AUTH: &str = "client auth";
const USAGES: [&str; 3] = [CLIENT_AUTH, "digital signature", "key encipherment"];

/// The bootstrap identity, as the API server records it in a CSR.
pub struct Requester {
    pub username: String,
    pub uid: String,
    /// Older API servers put no id in a token.
    pub token_id: Option<String>,
}

pub struct Expected<'a> {
    pub cluster: &'a str,
    pub requester: &'a Requester,
    /// Known in Singleton mode, where it is the Klusterlet's UID.
    pub agent_id: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("it is labelled for another cluster or for an add-on")]
    Labels,
    #[error("another identity than this join's asked for it")]
    Requester,
    #[error("it names another signer")]
    Signer,
    #[error("it is not for client authentication alone")]
    Usages,
    #[error("its request cannot be read or is not signed by its own key")]
    Signature,
    #[error("its subject is not this agent's")]
    Subject,
    #[error("it asks for alternative names")]
    AltNames,
}

/// The CSRs with a cluster's label, oldest first.
pub async fn requests_for(
    hub: &Client,
    cluster: &str,
) -> anyhow::Result<Vec<CertificateSigningRequest>> {
    let labelled = ListParams::default().labels(&format!("{CLUSTER_NAME_LABEL}={cluster}"));
    let listed = Api::<CertificateSigningRequest>::all(hub.clone())
        .list(&labelled)
        .await;
    let mut requests = listed.context("cannot list CSRs")?.items;
    requests.sort_by_key(ResourceExt::creation_timestamp);
    Ok(requests)
}

impl Expected<'_> {
    /// Judges a request whatever its status.
    pub fn check(&self, csr: &CertificateSigningRequest) -> Result<(), Mismatch> {
        let (labels, spec) = (csr.labels(), &csr.spec);
        let cluster = labels.get(CLUSTER_NAME_LABEL).map(String::as_str);
        require(
            cluster == Some(self.cluster) && !labels.contains_key(fleet_tools::ocm::ADDON_LABEL),
            Mismatch::Labels,
        )?;
        require(self.requester.made(spec), Mismatch::Requester)?;
        require(spec.signer_name == SIGNER, Mismatch::Signer)?;
        let usages = spec.usages.as_deref().unwrap_or_default();
        require(
            usages.iter().any(|usage| usage == CLIENT_AUTH)
                && usages.iter().all(|usage| USAGES.contains(&usage.as_str())),
            Mismatch::Usages,
        )?;

        let pem = decode(&spec.request.0).ok_or(Mismatch::Signature)?;
        let (_, request) =
            X509CertificationRequest::from_der(&pem).map_err(|_| Mismatch::Signature)?;
        require(request.verify_signature().is_ok(), Mismatch::Signature)?;
        require(
            self.is_subject(&request.certification_request_info.subject),
            Mismatch::Subject,
        )?;
        require(!has_alt_names(&request), Mismatch::AltNames)
    }

    fn is_subject(&self, subject: &X509Name<'_>) -> bool {
        fn text<'a>(attribute: &'a AttributeTypeAndValue<'_>) -> Option<&'a str> {
            attribute.as_str().ok()?.strip_prefix(SUBJECT_PREFIX)
        }
        let users: Vec<_> = subject.iter_common_name().map(text).collect();
        let mut groups: Vec<_> = subject.iter_organization().map(text).collect();
        let has_nothing_else = subject.iter_attributes().count() == users.len() + groups.len();
        groups.retain(|group| *group != Some(ALL_CLUSTERS));
        let [Some(user)] = users[..] else {
            return false;
        };
        has_nothing_else
            && groups == [Some(self.cluster)]
            && user.split_once(':').is_some_and(|(cluster, id)| {
                cluster == self.cluster
                    && !id.is_empty()
                    && !id.contains(':')
                    && self.agent_id.is_none_or(|expected| id == expected)
            })
    }
}

impl Requester {
    fn made(&self, spec: &CertificateSigningRequestSpec) -> bool {
        let recorded = spec
            .extra
            .as_ref()
            .and_then(|extra| extra.get("authentication.kubernetes.io/credential-id"));
        let is_our_token = recorded.is_none_or(|recorded| {
            (self.token_id.as_ref()).is_some_and(|id| *recorded == [format!("JTI={id}")])
        });
        spec.username.as_ref() == Some(&self.username)
            && spec.uid.as_ref() == Some(&self.uid)
            && is_our_token
    }
}

/// The DER of a request that is one PEM block. With more than one, the signer might read another
/// than we do.
fn decode(request: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(request).ok()?;
    let (_, pem) = parse_x509_pem(text.as_bytes()).ok()?;
    (text.matches("-----BEGIN").count() == 1).then_some(pem.contents)
}

fn has_alt_names(request: &X509CertificationRequest<'_>) -> bool {
    let mut attributes = request.certification_request_info.iter_attributes();
    attributes.any(|attribute| match attribute.parsed_attribute() {
        ParsedCriAttribute::ExtensionRequest(asked) => (asked.extensions.iter())
            .any(|extension| extension.oid == OID_X509_EXT_SUBJECT_ALT_NAME),
        _ => false,
    })
}

fn require(holds: bool, otherwise: Mismatch) -> Result<(), Mismatch> {
    holds.then_some(()).ok_or(otherwise)
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
    use serde_json::{Value, json};

    use super::*;

    const GROUP: &str = "system:open-cluster-management:east";
    const SHARED: &str = "system:open-cluster-management:managed-clusters";
    const USER: &str = "system:open-cluster-management:east:agent";

    fn params(user: &str, groups: &[&str]) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, user);
        // rcgen keeps one value for each spelling of a type.
        let spellings = [
            DnType::OrganizationName,
            DnType::CustomDnType(vec![2, 5, 4, 10]),
        ];
        for (kind, group) in spellings.into_iter().zip(groups) {
            params.distinguished_name.push(kind, *group);
        }
        params
    }

    fn pem(params: &CertificateParams) -> String {
        let request = params.serialize_request(&KeyPair::generate().unwrap());
        request.unwrap().pem().unwrap()
    }

    fn csr(pem: &str) -> Value {
        json!({
            "metadata": {"labels": {CLUSTER_NAME_LABEL: "east"}},
            "spec": {
                "request": BASE64_STANDARD.encode(pem),
                "signerName": SIGNER,
                "usages": USAGES,
                "username": "bootstrap",
                "uid": "1",
                "extra": {"authentication.kubernetes.io/credential-id": ["JTI=7"]},
            },
        })
    }

    fn check(csr: &Value, agent_id: Option<&str>) -> Result<(), Mismatch> {
        let requester = &Requester {
            username: "bootstrap".into(),
            uid: "1".into(),
            token_id: Some("7".into()),
        };
        Expected {
            cluster: "east",
            requester,
            agent_id,
        }
        .check(&serde_json::from_value(csr.clone()).unwrap())
    }

    #[test]
    fn the_agents_request_passes_with_or_without_its_optional_parts() {
        for groups in [&[GROUP, SHARED][..], &[GROUP]] {
            let mut csr = csr(&pem(&params(USER, groups)));
            assert_eq!(check(&csr, Some("agent")), Ok(()));
            csr["spec"]["extra"] = Value::Null;
            assert_eq!(check(&csr, None), Ok(()));
        }
    }

    #[test]
    fn each_field_of_the_object_is_checked() {
        let other_token = json!({"authentication.kubernetes.io/credential-id": ["JTI=8"]});
        let addon = json!({CLUSTER_NAME_LABEL: "east", fleet_tools::ocm::ADDON_LABEL: ""});
        for (field, value, mismatch) in [
            (
                "/metadata/labels",
                json!({CLUSTER_NAME_LABEL: "west"}),
                Mismatch::Labels,
            ),
            ("/metadata/labels", addon, Mismatch::Labels),
            ("/spec/username", json!("other"), Mismatch::Requester),
            ("/spec/uid", json!("2"), Mismatch::Requester),
            ("/spec/extra", other_token, Mismatch::Requester),
            ("/spec/signerName", json!("example.com/x"), Mismatch::Signer),
            (
                "/spec/usages",
                json!(["digital signature"]),
                Mismatch::Usages,
            ),
            (
                "/spec/usages",
                json!([CLIENT_AUTH, "server auth"]),
                Mismatch::Usages,
            ),
            ("/spec/request", json!("AAAA"), Mismatch::Signature),
        ] {
            let mut csr = csr(&pem(&params(USER, &[GROUP])));
            *csr.pointer_mut(field).unwrap() = value;
            assert_eq!(check(&csr, None), Err(mismatch), "{field}");
        }
    }

    #[test]
    fn any_other_subject_is_refused() {
        let mut with_unit = params(USER, &[GROUP]);
        (with_unit.distinguished_name).push(DnType::OrganizationalUnitName, "x");
        for params in [
            params(USER, &[]),
            params(USER, &[SHARED]),
            params(USER, &[GROUP, "system:masters"]),
            params(USER, &[GROUP, "system:open-cluster-management:west"]),
            params("admin", &[GROUP]),
            params(GROUP, &[GROUP]),
            params("system:open-cluster-management:east:", &[GROUP]),
            params("system:open-cluster-management:east:addon:x", &[GROUP]),
            params("system:open-cluster-management:eastern:agent", &[GROUP]),
            with_unit,
        ] {
            let verdict = check(&csr(&pem(&params)), None);
            assert_eq!(
                verdict,
                Err(Mismatch::Subject),
                "{:?}",
                params.distinguished_name
            );
        }
        let ours = csr(&pem(&params(USER, &[GROUP])));
        assert_eq!(check(&ours, Some("other")), Err(Mismatch::Subject));
    }

    #[test]
    fn alternative_names_a_bad_signature_and_a_second_request_are_refused() {
        let mut named = params(USER, &[GROUP]);
        named.subject_alt_names = vec![rcgen::SanType::DnsName("hub".try_into().unwrap())];
        assert_eq!(check(&csr(&pem(&named)), None), Err(Mismatch::AltNames));

        let good = pem(&params(USER, &[GROUP]));
        assert_eq!(check(&csr(&good.repeat(2)), None), Err(Mismatch::Signature));

        let mut der = parse_x509_pem(good.as_bytes()).unwrap().1.contents;
        *der.last_mut().unwrap() ^= 1;
        let damaged = format!(
            "-----BEGIN CERTIFICATE REQUEST-----\n{}\n-----END CERTIFICATE REQUEST-----\n",
            BASE64_STANDARD.encode(der)
        );
        assert_eq!(check(&csr(&damaged), None), Err(Mismatch::Signature));
    }
}
