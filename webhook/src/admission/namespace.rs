//! Admission of the registry's Namespace, whose deletion detaches every cluster in it.

use fleet_client::query::{Form, Query};
use fleet_core::keys::label;
use fleet_core::name::is_dns_label;
use fleet_core::rules::{Disruption, Rule};
use serde::Deserialize;

use super::affected::AffectedClusters;
use super::denial::Denial;
use super::guard::{Guard, within_time};
use super::response::Response;
use super::review::{Change, Metadata, UserInfo};
use super::validate::Validate;

#[derive(Deserialize)]
pub(super) struct Namespace {
    metadata: Metadata,
}

impl Validate<Namespace> for Guard {
    async fn validate(
        &self,
        change: &Change<Namespace>,
        _: &UserInfo<'_>,
        _: &mut Response,
    ) -> Result<(), Denial> {
        let namespace = match change {
            Change::Delete(old) if !old.metadata.is_terminating() => &old.metadata.name,
            _ => return Ok(()),
        };
        // The name goes into a URL, and anything in the hub's network can send a review.
        if !is_dns_label(namespace) {
            return Err(Denial::bad_review(
                "the review's Namespace has an illegal name",
            ));
        }
        let path = format!("/api/v1/namespaces/{namespace}/secrets");
        let secrets = Query::new(path, Form::Metadata).labelled(label::CREDENTIAL_TYPE);
        let listed = within_time(AffectedClusters::of(&self.client, secrets)).await;
        let clusters = listed.map_err(|reason| {
            // Our Role lives in this namespace, so one that was deleted and made again lacks it.
            let message = format!(
                "cannot tell whether clusters in namespace \"{namespace}\" are in use: {reason}; \
                 try again, or run `kubectl fleet install` if the webhook has lost its rights there"
            );
            Denial::uncertain(Rule::UsageUnknown, message)
        })?;
        clusters
            .require_free(self, Disruption::DeleteNamespace)
            .await
    }
}
