//! RBAC permissions, and whether our ServiceAccounts have them.

use std::fmt;

use fleet_core::keys::SYSTEM_NAMESPACE;
use futures::future::try_join_all;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    rbac::v1::PolicyRule,
};
use kube::{Api, Client, api::PostParams};

/// One verb on one resource.
#[derive(Clone, Copy)]
pub struct Permission<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    /// The plural, with any subresource after a slash.
    pub resource: &'a str,
    name: Option<&'a str>,
    namespace: Option<&'a str>,
}

impl<'a> Permission<'a> {
    /// `resource` comes with its group, as in `deployments.apps`.
    pub fn to(verb: &'a str, resource: &'a str) -> Self {
        let (resource, group) = split_group(resource);
        Self {
            verb,
            group,
            resource,
            name: None,
            namespace: None,
        }
    }

    pub fn within(self, namespace: &'a str) -> Self {
        Self {
            namespace: Some(namespace),
            ..self
        }
    }

    /// All that a role in `namespace`, or a cluster role, grants by these rules.
    pub fn granted_by(rules: &'a [PolicyRule], namespace: Option<&'a str>) -> Vec<Self> {
        let each = |list: &'a Option<Vec<String>>| list.iter().flatten().map(String::as_str);
        let mut rights = Vec::new();
        for rule in rules {
            let mut names: Vec<_> = each(&rule.resource_names).map(Some).collect();
            names.resize(names.len().max(1), None);
            for group in each(&rule.api_groups) {
                for resource in each(&rule.resources) {
                    for &name in &names {
                        rights.extend(rule.verbs.iter().map(|verb| Self {
                            verb,
                            group,
                            resource,
                            name,
                            namespace,
                        }));
                    }
                }
            }
        }
        rights
    }

    pub fn attributes(self) -> ResourceAttributes {
        let mut parts = self.resource.split('/').map(str::to_owned);
        ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: parts.next(),
            subresource: parts.next(),
            name: self.name.map(Into::into),
            namespace: self.namespace.map(Into::into),
            ..ResourceAttributes::default()
        }
    }
}

impl fmt::Display for Permission<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        (self.name).map_or(Ok(()), |name| write!(f, " {name}"))?;
        (self.namespace).map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}

/// The plural and the group in `deployments.apps`.
pub fn split_group(resource: &str) -> (&str, &str) {
    resource.split_once('.').unwrap_or((resource, ""))
}

/// The user name of one of our ServiceAccounts.
fn user_of(account: &str) -> String {
    format!("system:serviceaccount:{SYSTEM_NAMESPACE}:{account}")
}

/// Those of `permissions` that the hub denies to one of our ServiceAccounts.
pub async fn denied<'a>(
    client: &Client,
    account: &str,
    rights: &[Permission<'a>],
) -> kube::Result<Vec<Permission<'a>>> {
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let if_denied = async |&right: &Permission<'a>| {
        let review = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: Some(user_of(account)),
                groups: Some(vec![
                    "system:authenticated".to_owned(),
                    "system:serviceaccounts".to_owned(),
                    format!("system:serviceaccounts:{SYSTEM_NAMESPACE}"),
                ]),
                resource_attributes: Some(right.attributes()),
                ..SubjectAccessReviewSpec::default()
            },
            ..SubjectAccessReview::default()
        };
        let answer = reviews.create(&PostParams::default(), &review).await?;
        Ok::<_, kube::Error>(
            answer
                .status
                .filter(|status| !status.allowed)
                .map(|_| right),
        )
    };
    let answers = try_join_all(rights.iter().map(if_denied)).await?;
    Ok(answers.into_iter().flatten().collect())
}
