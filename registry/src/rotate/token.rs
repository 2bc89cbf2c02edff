//! What a cluster Secret says of its minted token, without the token.

use std::time::Duration;

use fleet_core::keys::{self, annotation, data};
use fleet_core::minted::Minted;
use fleet_core::secret::SecretView;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

/// Each is set by a tool that would put its own token back.
const OWNERS_MARKS: [(&str, &str); 3] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("meta.helm.sh/release-name", "Helm"),
    (annotation::LAST_APPLIED, "kubectl apply"),
];

#[derive(Clone, PartialEq)]
pub struct TokenInfo {
    /// A token goes by the name of its Secret on the member.
    pub name: String,
    pub created: Timestamp,
    /// The tool, such as Helm or Terraform, that writes the cluster's Secret, if there is one.
    pub other_writer: Option<String>,
    /// Only compared: a new health verdict makes this a changed `TokenInfo`, so a member that recovers
    /// is tried again at once.
    health: Option<String>,
}

impl TokenInfo {
    pub fn of(secret: &Secret) -> Option<Self> {
        let view = SecretView::from(secret);
        let is_trial = view.annotation(annotation::TRIAL_FOR).is_some();
        if is_trial || secret.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let recorded = view.annotation(annotation::TOKEN_CREATED);
        let recorded = recorded.and_then(|created| created.parse().ok());
        Some(Self {
            name: Minted::of(view)?.secret,
            created: recorded.or(secret.creation_timestamp().map(|time| time.0))?,
            other_writer: other_writer(secret, &[data::TOKEN]),
            health: view.annotation(annotation::HEALTH).map(str::to_owned),
        })
    }

    /// How long it has until it is `limit` old.
    pub fn time_left(&self, limit: Duration) -> Duration {
        let age = Timestamp::now().duration_since(self.created);
        limit.saturating_sub(age.try_into().unwrap_or_default())
    }
}

/// The tool that holds the value of one of these data keys elsewhere, and would write it back.
pub(crate) fn other_writer(secret: &Secret, of: &[&str]) -> Option<String> {
    other_writers(secret, of).next()
}

/// Each such tool, by the best name that the Secret has for it first.
pub(crate) fn other_writers(secret: &Secret, of: &[&str]) -> impl Iterator<Item = String> {
    let controller = secret.owner_references().iter();
    let controller = controller.filter(|owner| owner.controller == Some(true));
    let controller = controller.map(|owner| format!("{} {}", owner.kind, owner.name));

    let marks = OWNERS_MARKS.into_iter();
    let marks = marks.filter(|(key, _)| secret.annotations().contains_key(*key));

    // A rotation by hand takes the token from its manager, who still applies the other keys.
    let managers = secret.managed_fields().iter().filter_map(|entry| {
        let fields = &entry.fields_v1.as_ref()?.0;
        let keys = fields.get("f:data").or(fields.get("f:stringData"))?;
        let has = |key| keys.get(format!("f:{key}")).is_some();
        let writes_it = entry.operation.as_deref() == Some("Apply")
            || of.iter().copied().any(has)
            || data::KUBECONFIGS.into_iter().any(has);
        entry
            .manager
            .clone()
            .filter(|manager| writes_it && manager != keys::MANAGER)
    });
    controller
        .chain(marks.map(|(_, tool)| tool.to_owned()))
        .chain(managers)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_secret_is_anothers_if_that_one_would_write_the_token_again() {
        let owner_of = |metadata: Value| {
            other_writer(
                &from_value(json!({"metadata": metadata})).unwrap(),
                &[data::TOKEN],
            )
        };
        let wrote = |manager, operation, fields: &Value| {
            owner_of(
                json!({"managedFields": [{"manager": manager, "operation": operation, "fieldsV1": fields}]}),
            )
        };
        let (token, endpoint) = (
            json!({"f:data": {"f:token": {}}}),
            json!({"f:data": {"f:endpoint": {}}}),
        );
        assert_eq!(wrote(keys::MANAGER, "Update", &token), None);
        assert_eq!(wrote("kubectl-edit", "Update", &endpoint), None);
        assert_eq!(wrote("labeller", "Apply", &json!({"f:metadata": {}})), None);
        assert_eq!(wrote("terraform", "Update", &token).unwrap(), "terraform");
        assert_eq!(
            wrote("kustomize-controller", "Apply", &endpoint).unwrap(),
            "kustomize-controller"
        );

        assert_eq!(
            owner_of(json!({"annotations": {"meta.helm.sh/release-name": "a"}})).unwrap(),
            "Helm"
        );
        let sealed = json!({"apiVersion": "v1", "kind": "SealedSecret", "name": "a", "uid": "1", "controller": true});
        assert_eq!(
            owner_of(json!({"ownerReferences": [sealed]})).unwrap(),
            "SealedSecret a"
        );
    }
}
