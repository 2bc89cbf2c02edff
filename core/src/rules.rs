//! The rules that need only a cluster's Secret and the policy.
//! Rules that also need the objects of external tools are in `fleet_tools::rules`.
//!
//! They are functions without I/O. The plugin calls them before it writes and the webhook on
//! admission, so both give the same message.

mod disruption;
mod force;
mod protected;
mod refusal;
mod token_secret;
mod warning;

use std::fmt::Display;

use jiff::Timestamp;

pub use self::{
    disruption::{Disruption, changes_id, reroute, secret_detach},
    force::{
        FORCE_DETACH_LIMIT, FORCE_DETACH_RESOURCE, FORCE_DETACH_VERB, force_forbidden, is_forced,
        sets_force,
    },
    protected::require_unprotected,
    refusal::{Refusal, Rule, WayOut},
    token_secret::TokenGrant,
    warning::{EXPIRY_WARNING, Warning, ca_warning, unused_credentials, warnings},
};
use crate::{
    credential::CredentialType,
    keys::{self, label},
    policy::Policy,
    secret::{Contents, SecretView},
};

pub fn reserved_name(name: &str, policy: &Policy) -> Result<(), Refusal> {
    let reason = if name == keys::LOCAL {
        "for the hub"
    } else if policy.reserved_names.contains(name) {
        "by the hub's policy"
    } else {
        return Ok(());
    };
    let message = format!("the cluster name \"{name}\" is reserved {reason}; choose another name");
    Err(Rule::ReservedName.refuse(message))
}

/// Whether the Secret's keys fit its credential-type label.
pub fn credential_label(secret: SecretView<'_>, policy: &Policy) -> Result<Contents, Refusal> {
    let refuse = |reason: &dyn Display| Refusal {
        rule: Rule::CredentialLabel,
        message: format!(
            "Secret \"{}\" is not a valid cluster: {reason}",
            secret.name
        ),
    };
    if secret.credential_type() == Ok(CredentialType::Dynamic) && !policy.allow_dynamic_credentials
    {
        return Err(refuse(
            &"a Dynamic credential runs a command inside the cluster gateway; store a token or a certificate, \
              or set allowDynamicCredentials in the hub's policy",
        ));
    }
    secret.contents().map_err(|defect| refuse(&defect))
}

/// Applies the reserved-name and credential-label rules to a write. `old` is `None` for a create.
/// An update that keeps the data and the type labels always passes.
pub fn secret_write(
    old: Option<SecretView<'_>>,
    new: SecretView<'_>,
    policy: &Policy,
    now: Timestamp,
) -> Result<Vec<Warning>, Refusal> {
    // The rules apply to clusters, and to Secrets with the label `kubectl-fleet.dev/cluster: "true"`.
    if !new.is_guarded() {
        return Ok(Vec::new());
    }
    let same_credential = |old: SecretView<'_>| {
        old.is_guarded()
            && old.data == new.data
            && [label::CREDENTIAL_TYPE, label::ENDPOINT_TYPE]
                .iter()
                .all(|key| old.label(key) == new.label(key))
    };
    if old.is_some_and(same_credential) {
        return Ok(Vec::new());
    }
    if !old.is_some_and(|old| old.is_cluster()) {
        reserved_name(new.name, policy)?;
    }
    Ok(warnings(&credential_label(new, policy)?, now))
}

pub fn usage_unknown(cluster: &str, reason: &dyn Display) -> Refusal {
    let message = format!(
        "cannot tell whether cluster \"{cluster}\" is in use: {reason}; try again, or run `kubectl fleet detach {cluster} --force`"
    );
    Rule::UsageUnknown.refuse(message)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;
    use crate::secret::tests::{TOKEN_TYPE, secret};

    const GOOD: &[(&str, &str)] = &[("endpoint", "https://h"), ("ca.crt", ""), ("token", "t")];

    fn judge(old: Option<&Secret>, new: &Secret) -> Result<Vec<Warning>, Rule> {
        let policy = Policy {
            reserved_names: ["hub".to_owned()].into(),
            ..Policy::default()
        };
        secret_write(
            old.map(Into::into),
            new.into(),
            &policy,
            Timestamp::UNIX_EPOCH,
        )
        .map_err(|refusal| refusal.rule)
    }

    #[test]
    fn a_reserved_name_is_refused_on_creating_and_on_labelling() {
        for name in ["local", "hub"] {
            let (plain, cluster) = (secret(name, &[], GOOD), secret(name, &[TOKEN_TYPE], GOOD));
            assert_eq!(judge(None, &plain), Ok(vec![]));
            assert_eq!(judge(None, &cluster), Err(Rule::ReservedName));
            assert_eq!(judge(Some(&plain), &cluster), Err(Rule::ReservedName));
        }
    }

    #[test]
    fn an_update_is_judged_on_what_it_changes() {
        let invalid = secret("c", &[TOKEN_TYPE], &[]);
        assert_eq!(
            judge(
                Some(&invalid),
                &secret("c", &[TOKEN_TYPE, ("env", "prod")], &[])
            ),
            Ok(vec![])
        );
        assert_eq!(
            judge(Some(&secret("c", &[TOKEN_TYPE], GOOD)), &invalid),
            Err(Rule::CredentialLabel)
        );
    }

    #[test]
    fn keys_must_fit_the_type() {
        let exec = [("endpoint", "h"), ("exec", r#"{"command":"x"}"#)];
        for (kind, data) in [
            ("Password", GOOD),
            ("X509Certificate", GOOD),
            ("Dynamic", &exec),
        ] {
            assert_eq!(
                judge(None, &secret("c", &[(label::CREDENTIAL_TYPE, kind)], data)),
                Err(Rule::CredentialLabel)
            );
        }
        let lenient = Policy {
            allow_dynamic_credentials: true,
            ..Policy::default()
        };
        assert!(
            credential_label(
                (&secret("c", &[(label::CREDENTIAL_TYPE, "Dynamic")], &exec)).into(),
                &lenient
            )
            .is_ok()
        );
    }

    #[test]
    fn weak_transport_is_warned_about() {
        let at = |endpoint| {
            secret(
                "c",
                &[TOKEN_TYPE],
                &[("endpoint", endpoint), ("token", "t")],
            )
        };
        assert_eq!(
            judge(None, &at("https://h")),
            Ok(vec![Warning::NoTlsVerification])
        );
        assert_eq!(judge(None, &at("http://h")), Ok(vec![Warning::PlainHttp]));
    }
}
