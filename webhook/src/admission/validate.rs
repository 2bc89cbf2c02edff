//! Which rules apply to which change, and fetching what they need to know.

use std::time::Duration;

use fleet_core::complete::blame_kubeconfig;
use fleet_core::keys::{self, annotation::FORCE_DETACH_UNTIL};
use fleet_core::name::is_dns_label;
use fleet_core::rules::{self, Detach, Rule};
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;
use tokio::time::timeout;

use super::response::Response;
use super::review::{Change, Metadata, Object, Request, Subject, UserInfo};
use super::{Admission, Denial};
use crate::{describe, members};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

impl Admission {
    pub(super) async fn validate(
        &self,
        subject: Subject,
        change: &Change,
        request: &Request<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let requester = &request.user_info;
        match (subject, change) {
            (_, Change::Delete(old)) if old.is_terminating() => Ok(()),
            (Subject::Secret, Change::Delete(old)) if !old.as_secret().is_cluster() => Ok(()),
            (Subject::Secret | Subject::ManagedCluster, Change::Delete(old)) => {
                self.detach(old, Detach::Delete, response).await
            }
            (Subject::Secret, Change::Write { old, new }) => {
                self.write_secret(old.as_ref(), new, requester, response)
                    .await
            }
            (Subject::ManagedCluster, Change::Write { old, new }) => {
                self.write_managed_cluster(old.as_ref(), new, requester, response)
                    .await
            }
            (Subject::Namespace, Change::Delete(old)) => {
                self.delete_registry(&old.metadata.name).await
            }
            (Subject::Namespace, Change::Write { .. }) => Ok(()),
        }
    }

    async fn write_secret(
        &self,
        old: Option<&Object>,
        new: &Object,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        // An override planted while the Secret was no cluster has not been authorised yet.
        let old = old.filter(|old| old.as_secret().is_guarded());
        let (before, after) = (old.map(Object::as_secret), new.as_secret());
        let warnings = rules::secret_write(before, after, &self.policy.current(), Timestamp::now());
        let warnings = warnings.map_err(|refusal| blame_kubeconfig(after, refusal))?;
        response.warnings.extend(
            warnings
                .iter()
                .map(|warning| format!("cluster \"{}\": {warning}", after.name)),
        );

        self.authorize_override(old, new, requester, response)
            .await?;
        match before.and_then(|before| rules::secret_detach(before, after)) {
            Some(how) if !old.is_some_and(Object::is_terminating) => {
                self.detach(new, how, response).await
            }
            _ => Ok(()),
        }
    }

    async fn write_managed_cluster(
        &self,
        old: Option<&Object>,
        new: &Object,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        if old.is_none() {
            rules::reserved_name(&new.metadata.name, &self.policy.current())?;
        }
        self.authorize_override(old, new, requester, response)
            .await?;
        let Some(old) = old.filter(|old| !old.is_terminating()) else {
            return Ok(());
        };
        if old.is_accepted() && !new.is_accepted() {
            self.detach(new, Detach::StopAccepting, response).await
        } else if rules::changes_id(&old.metadata.annotations, &new.metadata.annotations) {
            self.detach(new, Detach::ChangeId, response).await
        } else {
            Ok(())
        }
    }

    async fn detach(
        &self,
        cluster: &Object,
        how: Detach,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let Metadata {
            name, annotations, ..
        } = &cluster.metadata;
        if rules::is_forced(annotations, Timestamp::now()) {
            response.forced = Some(format!("detached {name} without the in-use rule"));
            return Ok(());
        }
        self.require_unused(std::slice::from_ref(name), how).await
    }

    async fn delete_registry(&self, namespace: &str) -> Result<(), Denial> {
        // The name goes into a URL, and anything in the hub's network can send a review.
        if !is_dns_label(namespace) {
            return Err(Denial::bad_review(
                "the review's Namespace has an illegal name",
            ));
        }
        let listed = within_time(members::protected_in(&self.client, namespace)).await;
        let clusters = listed.map_err(|reason| {
            // Our Role lives in this namespace, so one that was deleted and made again lacks it.
            let message = format!(
                "cannot tell whether clusters in namespace \"{namespace}\" are in use: {reason}; \
                 try again, or run `kubectl fleet install` if the webhook has lost its rights there"
            );
            Denial::uncertain(Rule::UsageUnknown, message)
        })?;
        self.require_unused(&clusters, Detach::DeleteNamespace)
            .await
    }

    /// A refusal may come from memory; a permission only from a fresh list.
    async fn require_unused(&self, clusters: &[String], how: Detach) -> Result<(), Denial> {
        let Some(first) = clusters.first() else {
            return Ok(());
        };
        for cluster in clusters {
            rules::in_use(cluster, how, &self.index.remembered_users(cluster))?;
        }
        let usage = self
            .index
            .current_usage()
            .await
            .map_err(|unknown| rules::usage_unknown(first, &unknown))?;
        for cluster in clusters {
            rules::in_use(
                cluster,
                how,
                &Vec::from_iter(usage.shared_users_of(cluster)),
            )?;
        }
        Ok(())
    }

    async fn authorize_override(
        &self,
        old: Option<&Object>,
        new: &Object,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let Metadata {
            name, annotations, ..
        } = &new.metadata;
        if !rules::sets_force(
            old.map(|old| &old.metadata.annotations),
            annotations,
            Timestamp::now(),
        )? {
            return Ok(());
        }
        let user = &requester.username;
        let allowed = within_time(self.may_force(requester, &new.metadata)).await.map_err(|reason| {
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

    /// Asks in the Secret's namespace, so that a RoleBinding there is enough.
    async fn may_force(
        &self,
        requester: &UserInfo<'_>,
        cluster: &Metadata,
    ) -> anyhow::Result<bool> {
        let spec = SubjectAccessReviewSpec {
            user: Some(requester.username.to_string()),
            uid: requester.uid.decode(),
            groups: requester.groups.decode(),
            extra: requester.extra.decode(),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(rules::FORCE_DETACH_VERB.into()),
                group: Some(keys::DOMAIN.into()),
                resource: Some(rules::FORCE_DETACH_RESOURCE.into()),
                namespace: cluster.namespace.clone(),
                name: Some(cluster.name.clone()),
                ..ResourceAttributes::default()
            }),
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

async fn within_time<T, E: ToString>(
    lookup: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let finished = timeout(LOOKUP_TIMEOUT, lookup)
        .await
        .map_err(|_| "the API server did not answer")?;
    finished.map_err(|error| error.to_string())
}
