//! Admission of cluster Secrets, and of the Secrets that Kubernetes fills with a token.

use std::collections::BTreeMap;

use fleet_client::found;
use fleet_core::audit::{self, Action};
use fleet_core::complete::blame_kubeconfig;
use fleet_core::keys::{annotation::RENAMING_TO, label::CREDENTIAL_TYPE};
use fleet_core::rules::{self, Disruption, Rule, TokenGrant};
use fleet_core::secret::{Data, SecretView};
use fleet_registry::api::{reference, referenced_name};
use fleet_tools::ocm::ManagedCluster;
use fleet_tools::rules::ClusterEdit;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, Client};
use serde::{Deserialize, Deserializer};

use super::affected::{AffectedClusters, managed_clusters};
use super::denial::Denial;
use super::guard::{Guard, within_time};
use super::mutate;
use super::record::Record;
use super::response::Response;
use super::review::{Change, Metadata, UserInfo};
use super::validate::Validate;
use crate::util::describe;

const KIND: (&str, &str) = ("v1", "Secret");

#[derive(Deserialize)]
pub(super) struct Secret {
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "data")]
    data: Data,
    #[serde(default, rename = "type")]
    type_: String,
}

/// Go writes an empty value as `null` if that is how it was sent.
fn data<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Data, D::Error> {
    let data = BTreeMap::<String, Option<ByteString>>::deserialize(deserializer)?;
    Ok(data
        .into_iter()
        .map(|(key, value)| (key, value.unwrap_or_default()))
        .collect())
}

impl Secret {
    /// As `k8s_openapi`'s type, which the rules about copies take.
    pub fn typed(&self) -> core::Secret {
        let (view, mut secret) = (self.view(), core::Secret::default());
        secret.metadata.name = Some(view.name.to_owned());
        (secret.metadata.namespace).clone_from(&self.metadata.namespace);
        secret.metadata.labels = Some(view.labels.clone());
        secret.metadata.annotations = Some(view.annotations.clone());
        secret.data = Some(view.data.clone());
        secret
    }

    pub fn view(&self) -> SecretView<'_> {
        SecretView {
            name: &self.metadata.name,
            labels: &self.metadata.labels,
            annotations: &self.metadata.annotations,
            data: &self.data,
        }
    }
}

impl Validate<Secret> for Guard {
    async fn validate(
        &self,
        change: &Change<Secret>,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let (old, new) = match change {
            Change::Delete(old) if old.metadata.is_terminating() || !old.view().is_cluster() => {
                return Ok(());
            }
            Change::Delete(old) => {
                let action = Box::pin(rename_or_detach(self, old)).await;
                response.record = Record::new(KIND, &old.metadata, &[action]);
                return self.delete(&old.metadata, response).await;
            }
            Change::Write { old, new } => (old.as_ref(), new),
        };
        if let Some(old) = old.filter(|old| old.view().is_cluster()) {
            let actions = match new.view().is_cluster() {
                true => audit::actions(old.view(), new.view()),
                false => vec![Action::Detach],
            };
            response.record = Record::new(KIND, &old.metadata, &actions);
        }
        if let Some(grant) = TokenGrant::of(&new.type_, old.map(Secret::view), new.view()) {
            Box::pin(self.authorize_token(&grant, &new.metadata, requester)).await?;
        }
        // An override set before admission saw the Secret was never authorised, so it counts as new.
        let old = old.filter(|old| old.view().is_guarded());
        let (before, after) = (old.map(Secret::view), new.view());
        let warnings = rules::secret_write(before, after, &self.policy.current(), Timestamp::now());
        let warnings = warnings.map_err(|refusal| blame_kubeconfig(after, refusal))?;
        let warnings = warnings.iter().map(ToString::to_string);
        let two_credentials = rules::unused_credentials(after).map(|it| it.to_string());
        for warning in warnings.chain(two_credentials) {
            response
                .warnings
                .push(format!("cluster \"{}\": {warning}", after.name));
        }

        let (old, new) = (old.map(|old| &old.metadata), &new.metadata);
        self.authorize_override(old, new, requester, response)
            .await?;
        if old.is_some_and(Metadata::is_terminating) {
            return Ok(());
        }
        if let Some(how) = before.and_then(|before| rules::secret_detach(before, after)) {
            return self.detach(old, new, how, response).await;
        }
        match rules::reroute(before, after) {
            Some(Disruption::OverManagedCluster)
                if !hides_managed_cluster(self, &new.name).await? => {}
            Some(how) => self.detach(old, new, how, response).await?,
            None => {}
        }
        match before.filter(SecretView::is_cluster) {
            Some(before) => self.edit(ClusterEdit { before, after }, response).await,
            None => Ok(()),
        }
    }

    fn patch(&self, change: &Change<Secret>, requester: &UserInfo<'_>) -> Option<Vec<u8>> {
        let Change::Write { old, new } = change else {
            return None;
        };
        let old = old.as_ref().map(Secret::view);
        mutate::patch(old, new.view(), &requester.username, &self.policy.current())
    }
}

/// A rename ends by deleting the old name. One that was cut off may have left its mark without a new name.
async fn rename_or_detach(guard: &Guard, deleted: &Secret) -> Action {
    let Some(mark) = deleted.view().annotation(RENAMING_TO) else {
        return Action::Detach;
    };
    let namespace = deleted.metadata.namespace.as_deref().unwrap_or_default();
    let secrets = Api::<core::Secret>::namespaced(guard.client.clone(), namespace);
    let named = format!("metadata.name={}", referenced_name(mark));
    let which = ListParams::default().labels(CREDENTIAL_TYPE).fields(&named);
    match within_time(async { secrets.list_metadata(&which).await.map_err(describe) }).await {
        Ok(found) if found.iter().any(|it| reference(&it.metadata) == mark) => Action::Rename,
        _ => Action::Detach,
    }
}

/// A watch may lag, so this asks the hub. Every join comes here, and most hubs have no
/// ManagedCluster at all, which one read shows to all the reviews that wait for it.
async fn hides_managed_cluster(guard: &Guard, name: &str) -> Result<bool, Denial> {
    let look = async {
        let any = guard.has_managed_clusters.fresh(any_exist(&guard.client));
        let named = AffectedClusters::of(&guard.client, managed_clusters().named(name));
        anyhow::Ok(any.await? && !named.await?.is_empty())
    };
    within_time(Box::pin(look)).await.map_err(|reason| {
        let message = format!(
            "cannot tell whether Secret \"{name}\" would hide a ManagedCluster: {reason}; \
             try again, or run `kubectl fleet install` if the webhook lacks the right"
        );
        Denial::uncertain(Rule::UsageUnknown, message)
    })
}

async fn any_exist(hub: &Client) -> anyhow::Result<bool> {
    let (api, one) = (
        Api::<ManagedCluster>::all(hub.clone()),
        ListParams::default().limit(1),
    );
    let listed = found(api.list_metadata(&one).await).map_err(describe)?;
    Ok(listed.is_some_and(|list| !list.items.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_value_is_an_empty_one() {
        let secret: Secret =
            serde_json::from_str(r#"{"metadata":{},"data":{"ca.crt":null}}"#).unwrap();
        assert!(secret.data["ca.crt"].0.is_empty());
    }
}
