//! Team accounts: what the copies of a `publish` entry with a `clusterRole` sign in as.
//!
//! Each cluster of such an entry has a ServiceAccount of its own on its member, and its copy holds a
//! requested token of that account. The token ends by itself, so nothing ever has to revoke it.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};
use fleet_core::{
    Credential, credential::Token, keys::annotation::LEAKED_AT, secret::SecretView, text::hex,
};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Secret, rbac::v1::PolicyRule};
use kube_core::ResourceExt;

use super::Format;
use crate::{Cluster, integrations::Publish};

/// On a copy: when its token has had half of its life.
pub const RENEW_AT: &str = "kubectl-fleet.dev/renew-at";
/// On a copy: a digest of its token and of all that the token was requested for.
pub const ISSUED_FOR: &str = "kubectl-fleet.dev/issued-for";

#[derive(Clone)]
pub struct TeamToken {
    pub token: Token,
    pub renew_at: Timestamp,
    issued_for: String,
}

impl TeamToken {
    pub fn new(token: Token, renew_at: Timestamp, cluster: &Cluster, entry: &Publish) -> Self {
        let issued_for = purpose(&token, cluster, entry);
        Self {
            token,
            renew_at,
            issued_for,
        }
    }

    /// One that opens nothing, and is due at once. It takes the place of a credential that the entry no
    /// longer gives, while no real token can be had.
    pub fn placeholder(cluster: &Cluster, entry: &Publish) -> Option<Self> {
        let token = Token::new("no-account-could-be-made").ok()?;
        Some(Self::new(token, Timestamp::UNIX_EPOCH, cluster, entry))
    }

    /// The one that `copy` holds, if any.
    pub fn of(copy: &Secret, format: &dyn Format) -> Option<Self> {
        let view = SecretView::from(copy);
        let (renew_at, issued_for) = (renew_at(copy)?, view.annotation(ISSUED_FOR)?.to_owned());
        match format.connection(copy)?.credential {
            Credential::Token(token) => Some(Self {
                token,
                renew_at,
                issued_for,
            }),
            Credential::Certificate(_) => None,
        }
    }

    /// Whether it was requested from this member, with the access that `entry` gives now.
    pub fn fits(&self, cluster: &Cluster, entry: &Publish) -> bool {
        self.issued_for == purpose(&self.token, cluster, entry)
    }
}

pub fn renew_at(copy: &Secret) -> Option<Timestamp> {
    copy.annotations().get(RENEW_AT)?.parse().ok()
}

/// Says on `copy` which team token it holds, or that it holds none.
pub fn mark(copy: &mut Secret, token: Option<&TeamToken>) {
    let annotations = copy.annotations_mut();
    annotations.retain(|key, _| key != RENEW_AT && key != ISSUED_FOR);
    if let Some(token) = token {
        annotations.insert(RENEW_AT.into(), format!("{:.0}", token.renew_at));
        annotations.insert(ISSUED_FOR.into(), token.issued_for.clone());
    }
}

fn purpose(token: &Token, cluster: &Cluster, entry: &Publish) -> String {
    let endpoint = cluster.secret().and_then(|it| it.endpoint().ok());
    let contents = cluster.secret().and_then(|it| it.contents().ok());
    let parts = serde_json::json!([
        token.expose(),
        cluster.first_uid(),
        cluster.id(),
        endpoint.map(|it| it.to_string()),
        cluster.annotation(LEAKED_AT),
        // Whether a role is too wide depends on where the hub's own account is.
        contents
            .and_then(|it| it.credential()?.account())
            .map(|it| it.namespace),
        entry.cluster_role,
        entry.member_namespaces,
    ]);
    hex(&digest(&SHA256, parts.to_string().as_bytes()).as_ref()[..12])
}

const ANY_VERB: &[&str] = &[
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "deletecollection",
];
const WRITES: &[&str] = &["create", "update", "patch"];

/// The API group, resources and verbs by which one can get a token of any account in a namespace:
/// by reading it, requesting it, running a Pod that mounts it, or granting oneself any of that.
const WITHIN_A_NAMESPACE: &[(&str, &[&str], &[&str])] = &[
    ("", &["secrets", "pods/exec", "pods/attach"], ANY_VERB),
    (
        "",
        &[
            "serviceaccounts/token",
            "pods",
            "pods/ephemeralcontainers",
            "replicationcontrollers",
        ],
        WRITES,
    ),
    ("", &["serviceaccounts"], &["impersonate"]),
    (
        "apps",
        &["deployments", "daemonsets", "replicasets", "statefulsets"],
        WRITES,
    ),
    ("batch", &["jobs", "cronjobs"], WRITES),
    (
        "rbac.authorization.k8s.io",
        &["roles", "clusterroles"],
        &["bind", "escalate"],
    ),
];

/// The further ways that a binding throughout the cluster opens.
const CLUSTER_WIDE: &[(&str, &[&str], &[&str])] = &[
    ("", &["users", "groups"], &["impersonate"]),
    ("", &["nodes/proxy"], ANY_VERB),
    (
        "admissionregistration.k8s.io",
        &[
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
        ],
        WRITES,
    ),
    ("certificates.k8s.io", &["signers"], &["approve"]),
];

/// A permission in `rules` that leads to the hub's own credential, whose account is in `home`. The
/// rules are bound in `bound_in`, or without those throughout the cluster.
pub fn way_to_the_hubs_token(
    rules: &[PolicyRule],
    bound_in: Option<&BTreeSet<String>>,
    home: &str,
) -> Option<String> {
    // The accounts of Kubernetes' own controllers may read every Secret.
    if bound_in.is_some_and(|all| !all.contains(home) && !all.contains("kube-system")) {
        return None;
    }
    let cluster_wide = CLUSTER_WIDE.iter().filter(|_| bound_in.is_none());
    for &(group, resources, verbs) in WITHIN_A_NAMESPACE.iter().chain(cluster_wide) {
        for (resource, verb) in resources
            .iter()
            .flat_map(|it| verbs.iter().map(move |verb| (it, verb)))
        {
            if rules.iter().any(|rule| allows(rule, group, resource, verb)) {
                return Some(format!("{verb} {resource}"));
            }
        }
    }
    None
}

fn allows(rule: &PolicyRule, group: &str, resource: &str, verb: &str) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|it| it == "*" || it == wanted);
    let resources = rule.resources.as_deref().unwrap_or_default();
    let of_any_resource = resource.split_once('/').map(|(_, sub)| format!("*/{sub}"));
    has(&rule.verbs, verb)
        && has(rule.api_groups.as_deref().unwrap_or_default(), group)
        && (has(resources, resource) || of_any_resource.is_some_and(|it| resources.contains(&it)))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_role_is_too_wide_only_where_it_reaches_a_powerful_account() {
        let way = |group: &str, resource: &str, verb: &str, bound_in: &[&str]| {
            let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
            let bound_in = BTreeSet::from_iter(bound_in.iter().map(|it| it.to_string()));
            let bound_in = Some(&bound_in).filter(|it| !it.is_empty());
            way_to_the_hubs_token(&[from_value(rule).unwrap()], bound_in, "fleet")
        };
        for (group, resource, verb) in [
            ("*", "*", "*"),
            ("", "secrets", "list"),
            ("", "*/exec", "create"),
            ("apps", "*", "patch"),
        ] {
            for (bound_in, is_too_wide) in [
                (&[][..], true),
                (&["shop", "fleet"], true),
                (&["kube-system"], true),
                (&["shop"], false),
            ] {
                assert_eq!(
                    way(group, resource, verb, bound_in).is_some(),
                    is_too_wide,
                    "{resource} in {bound_in:?}"
                );
            }
        }
        assert_eq!(
            way("", "users", "impersonate", &[]).unwrap(),
            "impersonate users"
        );
        assert_eq!(way("", "pods", "list", &[]), None);
        assert_eq!(way("example.com", "secrets", "*", &[]), None);
    }
}
