//! The checks that several kinds share: the in-use rule, and what the requester may do.

use std::sync::Arc;
use std::time::Duration;

use fleet_core::{
    keys::{self, annotation::FORCE_DETACH_UNTIL},
    rules::{self, Disruption, Rule, TokenGrant},
};
use fleet_registry::{policy::Follower, single_flight::SingleFlight};
use fleet_tools::usage::Lookup;
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::timeout;

use super::{
    denial::Denial,
    response::Response,
    review::{Metadata, UserInfo},
};
use crate::{protections::Protections, usage::Index, util::describe};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// What a validator can ask about the hub.
pub(super) struct Guard {
    pub client: Client,
    pub policy: Arc<Follower>,
    pub index: Arc<Index>,
    pub protections: Arc<Protections>,
    pub has_managed_clusters: SingleFlight<bool>,
}

impl Guard {
    pub async fn delete(&self, cluster: &Metadata, response: &mut Response) -> Result<(), Denial> {
        (self.detach(Some(cluster), cluster, Disruption::Delete, response)).await
    }

    /// `cluster` is as the write would leave it. An override may come with the write, but a
    /// protection must have been lifted by an earlier one, so `old` says whether there is one.
    pub async fn detach(
        &self,
        old: Option<&Metadata>,
        cluster: &Metadata,
        how: Disruption,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let Metadata {
            name, annotations, ..
        } = cluster;
        if let Some(old) = old {
            rules::require_unprotected(name, &old.annotations)?;
        }
        if rules::is_forced(annotations, Timestamp::now()) {
            response.forced = Some(format!("detached {name} without the in-use rule"));
            return Ok(());
        }
        self.require_unused(std::slice::from_ref(name), how).await
    }

    /// The cache is enough to refuse, but allowing takes fresh evidence.
    pub async fn require_unused(&self, clusters: &[String], how: Disruption) -> Result<(), Denial> {
        let Some(first) = clusters.first() else {
            return Ok(());
        };
        for cluster in clusters {
            let cached = self.index.cache().uses_of(cluster).unwrap_or_default();
            fleet_tools::rules::require_cluster_unused(cluster, how, &cached)?;
        }
        let (evidence, sets) = Box::pin(self.index.current_usage_and_sets())
            .await
            .map_err(|unknown| Denial::usage_unknown(first, &unknown))?;
        for cluster in clusters {
            let unknown = |unknown| Denial::usage_unknown(cluster, &unknown);
            fleet_tools::rules::require_cluster_unused(
                cluster,
                how,
                &evidence.uses_of(cluster).map_err(unknown)?,
            )?;
            let generated =
                fleet_tools::argocd::generated_for(cluster, &*evidence, &sets).map_err(unknown)?;
            fleet_tools::rules::require_cluster_unused(cluster, how, &generated)?;
        }
        Ok(())
    }

    pub async fn authorize_override(
        &self,
        old: Option<&Metadata>,
        new: &Metadata,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let Metadata {
            name, annotations, ..
        } = new;
        if !rules::sets_force(
            old.map(|old| &old.annotations),
            annotations,
            Timestamp::now(),
        )? {
            return Ok(());
        }
        let user = &requester.username;
        let allowed = within_time(Box::pin(self.may_force(requester, new))).await.map_err(|reason| {
            let message = format!("cannot tell whether {user} may force the detach of cluster \"{name}\": {reason}; try again");
            Denial::uncertain(Rule::Override, message)
        })?;
        if !allowed {
            return Err(rules::force_forbidden(user, name).into());
        }
        let until = annotations
            .get(FORCE_DETACH_UNTIL)
            .map_or("", String::as_str);
        response.forced = Some(format!("lifted the in-use rule for {name} until {until}"));
        Ok(())
    }

    /// The token-secret rule. The controllers never need a token, whatever roles they are given.
    pub async fn authorize_token(
        &self,
        grant: &TokenGrant<'_>,
        secret: &Metadata,
        requester: &UserInfo<'_>,
    ) -> Result<(), Denial> {
        let user = &requester.username;
        let request_token = ResourceAttributes {
            verb: Some("create".into()),
            resource: Some("serviceaccounts".into()),
            subresource: Some("token".into()),
            namespace: secret.namespace.clone(),
            name: Some(grant.account.to_owned()),
            ..ResourceAttributes::default()
        };
        let unknown = |reason| {
            let message =
                format!("cannot tell whether {user} may request that token: {reason}; try again");
            Denial::uncertain(Rule::TokenSecret, message)
        };
        let asked = within_time(self.may(requester, request_token));
        if requester.is_controllers() || !asked.await.map_err(unknown)? {
            return Err(grant.refusal(user).into());
        }
        Ok(())
    }

    /// Asks in the Secret's namespace, so that a RoleBinding there is enough.
    async fn may_force(
        &self,
        requester: &UserInfo<'_>,
        cluster: &Metadata,
    ) -> anyhow::Result<bool> {
        let force = ResourceAttributes {
            verb: Some(rules::FORCE_DETACH_VERB.into()),
            group: Some(keys::DOMAIN.into()),
            resource: Some(rules::FORCE_DETACH_RESOURCE.into()),
            namespace: cluster.namespace.clone(),
            name: Some(cluster.name.clone()),
            ..ResourceAttributes::default()
        };
        self.may(requester, force).await
    }

    async fn may(
        &self,
        requester: &UserInfo<'_>,
        action: ResourceAttributes,
    ) -> anyhow::Result<bool> {
        let spec = SubjectAccessReviewSpec {
            user: Some(requester.username.to_string()),
            uid: requester.uid.decode(),
            groups: requester.groups.decode(),
            extra: requester.extra.decode(),
            resource_attributes: Some(action),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview {
            spec,
            ..SubjectAccessReview::default()
        };
        let answer = Api::all(self.client.clone())
            .create(&PostParams::default(), &review)
            .await
            .map_err(describe)?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

pub async fn within_time<T, E: ToString>(
    lookup: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let finished = timeout(LOOKUP_TIMEOUT, lookup)
        .await
        .map_err(|_| "the API server did not answer")?;
    finished.map_err(|error| error.to_string())
}
