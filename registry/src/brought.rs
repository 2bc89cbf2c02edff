//! Where a credential that the fleet did not mint comes from, as far as it says so itself.

use fleet_core::{ClusterName, Credential, name::is_dns_label};
use serde_json::Value;

/// The object on a member whose deletion ends a ServiceAccount's token.
#[derive(Debug, PartialEq, Eq)]
pub struct TokenSource {
    pub namespace: String,
    /// `secret/NAME`, or `serviceaccount/NAME` for a token that has no Secret.
    pub object: String,
}

impl TokenSource {
    pub(crate) fn of(credential: &Credential) -> Option<Self> {
        let Credential::Token(token) = credential else {
            return None;
        };
        Self::in_claims(&token.claims()?)
    }

    fn in_claims(claims: &Value) -> Option<Self> {
        let subject = claims["sub"].as_str()?;
        let (namespace, account) = subject
            .strip_prefix("system:serviceaccount:")?
            .split_once(':')?;
        let (kind, name) = match claims["kubernetes.io/serviceaccount/secret.name"].as_str() {
            Some(secret) => ("secret", secret),
            None => ("serviceaccount", account),
        };
        // The claims are unverified, and these names go into a command that is printed.
        (is_dns_label(namespace) && name.parse::<ClusterName>().is_ok()).then(|| Self {
            namespace: namespace.to_owned(),
            object: format!("{kind}/{name}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_ended_by_its_secret_or_else_its_account() {
        let object = |subject: &str, secret: Option<&str>| {
            let claims =
                json!({"sub": subject, "kubernetes.io/serviceaccount/secret.name": secret});
            TokenSource::in_claims(&claims).map(|source| source.object)
        };
        let account = "system:serviceaccount:kube-system:argo";
        assert_eq!(object(account, Some("t")).unwrap(), "secret/t");
        assert_eq!(object(account, None).unwrap(), "serviceaccount/argo");
        assert_eq!(object(account, Some("t; reboot")), None);
        assert_eq!(object("alice", None), None);
    }
}
