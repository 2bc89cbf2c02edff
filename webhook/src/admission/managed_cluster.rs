//! Admission of Open Cluster Management's ManagedClusters.

use fleet_core::audit::{self, Action};
use fleet_core::rules::{self, Disruption};
use fleet_core::secret::{Data, SecretView};
use serde::Deserialize;

use super::denial::Denial;
use super::guard::Guard;
use super::record::Record;
use super::response::Response;
use super::review::{Change, Metadata, UserInfo};
use super::validate::Validate;

const KIND: (&str, &str) = ("cluster.open-cluster-management.io/v1", "ManagedCluster");

/// Unlike `fleet_tools`' type, it skips the status, and a malformed spec fails the review.
#[derive(Deserialize)]
pub(super) struct ManagedCluster {
    metadata: Metadata,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    hub_accepts_client: Option<bool>,
}

impl ManagedCluster {
    fn view(&self) -> SecretView<'_> {
        const NO_DATA: &Data = &Data::new();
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
            data: NO_DATA,
        }
    }

    fn is_accepted(&self) -> bool {
        self.spec
            .as_ref()
            .is_some_and(|spec| spec.hub_accepts_client == Some(true))
    }
}

impl Validate<ManagedCluster> for Guard {
    async fn validate(
        &self,
        change: &Change<ManagedCluster>,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let (old, new) = match change {
            Change::Delete(old) if old.metadata.is_terminating() => return Ok(()),
            Change::Delete(old) => {
                response.record = Record::new(KIND, &old.metadata, &[Action::Detach]);
                return self.delete(&old.metadata, response).await;
            }
            Change::Write { old, new } => (old.as_ref(), new),
        };
        match old {
            None => rules::reserved_name(&new.metadata.name, &self.policy.current())?,
            Some(old) => {
                let mut actions = audit::actions(old.view(), new.view());
                actions.extend((old.is_accepted() && !new.is_accepted()).then_some(Action::Detach));
                response.record = Record::new(KIND, &old.metadata, &actions);
            }
        }
        let before = old.map(|old| &old.metadata);
        self.authorize_override(before, &new.metadata, requester, response)
            .await?;
        let Some(old) = old.filter(|old| !old.metadata.is_terminating()) else {
            return Ok(());
        };
        if old.is_accepted() && !new.is_accepted() {
            self.detach(before, &new.metadata, Disruption::StopAccepting, response)
                .await
        } else if rules::changes_id(&old.metadata.annotations, &new.metadata.annotations) {
            self.detach(before, &new.metadata, Disruption::ChangeId, response)
                .await
        } else {
            Ok(())
        }
    }
}
