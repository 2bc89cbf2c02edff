//! Admission of the deletions that can remove workloads, and of new Argo CD Applications.
//!
//! These kinds are read as JSON text, by the same functions that a drain uses.

use std::time::Duration;

use anyhow::{Context, Result};
use fleet_client::query::{self, Form};
use fleet_core::json::Node;
use fleet_core::keys::SYSTEM_NAMESPACE;
use fleet_core::name::is_dns_label;
use fleet_core::rules::Rule;
use fleet_core::text::printable;
use fleet_registry::usage::Collection;
use fleet_tools::Tool;
use fleet_tools::argocd::{APPLICATIONS, ApplicationSet};
use fleet_tools::rules::{Allowance, Deletion, ENDS_THE_GUARD, Via, refuse_while_draining};
use fleet_tools::usage::{Kind, Source};
use fleet_tools::workloads::kinds;
use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::timeout;

use super::denial::Denial;
use super::guard::{Guard, within_time};
use super::kind::GroupKind;
use super::response::Response;
use super::review::{Change, Request};

/// Under the hooks' 30 s.
const TIMEOUT: Duration = Duration::from_secs(25);

impl Guard {
    pub(super) async fn judge_workloads<'a>(
        &self,
        GroupKind { group, kind }: &GroupKind,
        request: &mut Request<'a, Node<'a>>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let deployer = kinds().find(|it| it.group == group && it.bare_name() == kind);
        let object = match (request.change()?, deployer) {
            (Change::Delete(object), _) => object,
            (Change::Write { old: None, new }, Some(kind)) => {
                return self.require_undrained(kind, new);
            }
            (Change::Write { .. }, _) => return Ok(()),
        };
        let metadata = object.get("metadata");
        let [name, namespace] = metadata
            .fields(["name", "namespace"])
            .map(|it| it.text().unwrap_or_default());
        let is_namespace = group.is_empty() && kind == "Namespace";
        let namespace = if is_namespace { &name } else { &namespace };
        // The name goes into a URL, and anything in the hub's network can send a review.
        if !namespace.is_empty() && !is_dns_label(namespace) {
            return Err(Denial::bad_review(
                "the review's object has no legal namespace",
            ));
        }
        if is_namespace && namespace == SYSTEM_NAMESPACE {
            response.warnings.push(ENDS_THE_GUARD.to_owned());
        }
        if metadata.get("deletionTimestamp").exists()
            || Allowance::of(metadata).holds(Timestamp::now())
        {
            return Ok(());
        }

        let verdict = async {
            let (deletions, via) = if let Some(kind) = deployer {
                let deletion = Deletion::of(
                    kind,
                    object,
                    self.policy.current().namespace(),
                    Timestamp::now(),
                );
                (Vec::from_iter(deletion), None)
            } else if is_namespace {
                let lists =
                    kinds().map(|kind| self.list_deletions(kind, Some(namespace), |_| true));
                let lists = try_join_all(Vec::from_iter(lists)).await?;
                (lists.into_iter().flatten().collect(), Some(Via::Namespace))
            } else if ApplicationSet::is_kind(group, kind) {
                let deletions = self
                    .generated_by(metadata, namespace, request.options)
                    .await?;
                (deletions, Some(Via::DeletedOwner))
            } else {
                (self.defined_by(&name).await?, Some(Via::Crd(&name)))
            };
            let Some(held) = self.protections.first_held(&deletions).await? else {
                return Ok(Ok(()));
            };
            // The namespace controller deletes whole collections, whose reviews have no name.
            if request.name.is_empty() && self.is_allowed_to_go(namespace).await? {
                return Ok(Ok(()));
            }
            let via = via.unwrap_or(if held.has_owner {
                Via::Owner
            } else {
                Via::Itself
            });
            let (cluster, reason) = (&held.protected.cluster, &held.protected.reason);
            anyhow::Ok(Err(held.deletion.refusal(
                via,
                cluster,
                reason,
                Timestamp::now(),
            )))
        };
        let verdict = timeout(TIMEOUT, verdict)
            .await
            .context("the API server did not answer");
        let cause = match verdict.and_then(|it| it) {
            Ok(verdict) => return Ok(verdict?),
            Err(cause) => cause,
        };
        let doubt = format!(
            "cannot tell whether deleting {kind:.64} \"{:.253}\" would remove workloads from a protected cluster: {cause}",
            printable(&name)
        );
        // A namespace's hook fails open, since each object in it is judged again as it is deleted.
        if is_namespace {
            response.warnings.push(printable(&doubt).into_owned());
            return Ok(());
        }
        let message = format!("{doubt}; try again, and see `kubectl fleet doctor`");
        Err(Denial::uncertain(Rule::UsageUnknown, message))
    }

    /// This hook fails open, and a drain waits for its first refusal, so the watches are enough.
    fn require_undrained(&self, kind: &'static Kind, object: Node<'_>) -> Result<(), Denial> {
        let (user, workloads) = kind.read_workloads(object, self.policy.current().namespace());
        // No Argo CD has claimed it yet, but one in its own namespace is the one that will.
        let integrations = self.policy.integrations().unwrap_or_default();
        let own = user
            .namespace
            .as_deref()
            .filter(|it| integrations.namespaces_of(Tool::ArgoCd).contains(it));
        for target in &workloads.targets {
            for (cluster, marks) in self
                .protections
                .known(target, |it| own.is_none_or(|own| own == it))
            {
                refuse_while_draining(&cluster, &marks, Timestamp::now())?;
            }
        }
        Ok(())
    }

    async fn list_deletions(
        &self,
        kind: &'static Kind,
        namespace: Option<&str>,
        is_doomed: impl Fn(&Deletion) -> bool,
    ) -> Result<Vec<Deletion>> {
        let (policy, now, mut all) = (self.policy.current(), Timestamp::now(), Vec::new());
        let source = Source::within(kind, namespace);
        if let Some(collection) = Collection::locate(&source, &self.client).await? {
            let collect = |object: Node<'_>| {
                all.extend(Deletion::of(kind, object, policy.namespace(), now).filter(&is_doomed));
            };
            collection.list(&self.client, Form::Whole, collect).await?;
        }
        Ok(all)
    }

    /// The Applications that the garbage collector deletes with an ApplicationSet.
    async fn generated_by(
        &self,
        set: Node<'_>,
        namespace: &str,
        options: Node<'_>,
    ) -> Result<Vec<Deletion>> {
        let [policy, legacy] = options.fields(["propagationPolicy", "orphanDependents"]);
        if policy.text().as_deref() == Some("Orphan") || legacy.decode() == Some(true) {
            return Ok(Vec::new());
        }
        let uid = set.get("uid").text().unwrap_or_default();
        let is_owned = |it: &Deletion| it.owner.as_ref().is_some_and(|owner| owner.uid == uid);
        self.list_deletions(&APPLICATIONS, Some(namespace), is_owned)
            .await
    }

    /// What goes with a CRD. The API server deletes its objects without any review.
    async fn defined_by(&self, crd: &str) -> Result<Vec<Deletion>> {
        if crd == ApplicationSet::CRD {
            return self
                .list_deletions(&APPLICATIONS, None, |it| it.owner.is_some())
                .await;
        }
        match kinds().find(|it| it.qualified_resource() == crd) {
            Some(kind) => self.list_deletions(kind, None, |_| true).await,
            None => Ok(Vec::new()),
        }
    }

    /// Whether the namespace is being deleted with an allowance, which is then for all that is in it.
    async fn is_allowed_to_go(&self, namespace: &str) -> Result<bool> {
        let is_allowed = |it: Node<'_>| {
            let metadata = it.get("metadata");
            metadata.get("deletionTimestamp").exists()
                && Allowance::of(metadata).holds(Timestamp::now())
        };
        let path = format!("/api/v1/namespaces/{namespace}");
        let read = within_time(query::get(&self.client, &path, is_allowed)).await;
        Ok(read.map_err(anyhow::Error::msg)? == Some(true))
    }
}
