//! Admission of the deletions that can remove workloads, and of new Argo CD Applications.
//!
//! These kinds are read as JSON text, by the same functions that a drain uses.

use std::time::Duration;

use anyhow::Result;
use fleet_client::query::{self, Form};
use fleet_core::json::Node;
use fleet_core::keys::SYSTEM_NAMESPACE;
use fleet_core::name::is_dns_label;
use fleet_core::rules::{Refusal, Rule};
use fleet_core::text::printable;
use fleet_registry::usage::Collection;
use fleet_tools::argocd::{APPLICATIONS, ApplicationSet};
use fleet_tools::rules::{Allowance, DeletedObject, Removal, UNINSTALL_WARNING};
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

/// The object of a DELETE.
struct Deleted<'a> {
    kind: &'a GroupKind,
    object: Node<'a>,
    name: &'a str,
    /// For a Namespace, its own name.
    namespace: &'a str,
    options: Node<'a>,
    is_of_collection: bool,
}

impl GroupKind {
    fn deployer(&self) -> Option<&'static Kind> {
        kinds().find(|it| it.group == self.group && it.bare_name() == self.kind)
    }

    fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }
}

impl Guard {
    pub(super) async fn judge_workloads<'a>(
        &self,
        kind: &GroupKind,
        request: &mut Request<'a, Node<'a>>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let object = match (request.change()?, kind.deployer()) {
            (Change::Delete(object), _) => object,
            (Change::Write { old: None, new }, Some(kind)) => {
                let (user, workloads) = kind.workloads_of(new, self.policy.current().namespace());
                let mut targets = workloads.targets.iter();
                return Ok(
                    targets.try_for_each(|it| self.protections.require_undrained(&user, it))?
                );
            }
            (Change::Write { .. }, _) => return Ok(()),
        };
        let [name, namespace] = (object.get("metadata").fields(["name", "namespace"]))
            .map(|it| it.text().unwrap_or_default());
        let deleted = Deleted {
            kind,
            object,
            name: &name,
            namespace: if kind.is_namespace() {
                &name
            } else {
                &namespace
            },
            options: request.options,
            is_of_collection: request.name.is_empty(),
        };
        // The name goes into a URL, and anything in the hub's network can send a review.
        if !deleted.namespace.is_empty() && !is_dns_label(deleted.namespace) {
            return Err(Denial::bad_review(
                "the review's object has no legal namespace",
            ));
        }
        if kind.is_namespace() && name == SYSTEM_NAMESPACE {
            response.warnings.push(UNINSTALL_WARNING.to_owned());
        }

        let cause = match timeout(TIMEOUT, self.refusal_of(&deleted)).await {
            Ok(Ok(refusal)) => return refusal.map_or(Ok(()), |it| Err(it.into())),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "the API server did not answer".to_owned(),
        };
        let doubt = format!(
            "cannot tell whether deleting {:.64} \"{name:.253}\" would remove workloads from a protected cluster: {cause}",
            kind.kind
        );
        let doubt = printable(&doubt);
        // A namespace's hook fails open, since each object in it is judged again as it is deleted.
        if kind.is_namespace() {
            response.warnings.push(doubt.into_owned());
            return Ok(());
        }
        let message = format!("{doubt}; try again, and see `kubectl fleet doctor`");
        Err(Denial::uncertain(Rule::UsageUnknown, message))
    }

    async fn refusal_of(&self, deleted: &Deleted<'_>) -> Result<Option<Refusal>> {
        let Deleted {
            kind,
            object,
            name,
            namespace,
            ..
        } = *deleted;
        let (metadata, now) = (object.get("metadata"), Timestamp::now());
        let allowance = Allowance::of(metadata);
        if metadata.get("deletionTimestamp").exists() || allowance.holds(now) {
            return Ok(None);
        }
        let (removals, via) = if let Some(kind) = kind.deployer() {
            let removal = Removal::of(kind, object, self.policy.current().namespace(), now);
            (Vec::from_iter(removal), DeletedObject::Itself)
        } else if kind.is_namespace() {
            let lists = kinds().map(|kind| self.list_removals(kind, Some(namespace), |_| true));
            let lists = try_join_all(Vec::from_iter(lists)).await?;
            (
                lists.into_iter().flatten().collect(),
                DeletedObject::Namespace,
            )
        } else if ApplicationSet::is_kind(&kind.group, &kind.kind) {
            (
                self.generated_by(metadata, namespace, deleted.options)
                    .await?,
                DeletedObject::Set,
            )
        } else {
            (self.defined_by(name).await?, DeletedObject::Crd(name))
        };
        let Some(held) = self.protections.first_held(&removals).await? else {
            return Ok(None);
        };
        // The namespace controller deletes whole collections.
        let is_allowed = deleted.is_of_collection && self.is_allowed_to_go(namespace).await?;
        Ok((!is_allowed).then(|| held.refusal(via, allowance, now)))
    }

    async fn list_removals(
        &self,
        kind: &'static Kind,
        namespace: Option<&str>,
        is_doomed: impl Fn(&Removal) -> bool,
    ) -> Result<Vec<Removal>> {
        let (policy, now, mut all) = (self.policy.current(), Timestamp::now(), Vec::new());
        let source = Source::within(kind, namespace);
        if let Some(collection) = Collection::locate(&source, &self.client).await? {
            let collect = |object: Node<'_>| {
                all.extend(Removal::of(kind, object, policy.namespace(), now).filter(&is_doomed));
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
    ) -> Result<Vec<Removal>> {
        let [policy, legacy] = options.fields(["propagationPolicy", "orphanDependents"]);
        if policy.text().as_deref() == Some("Orphan") || legacy.decode() == Some(true) {
            return Ok(Vec::new());
        }
        let uid = set.get("uid").text().unwrap_or_default();
        let is_owned = |it: &Removal| it.owner.as_ref().is_some_and(|owner| owner.uid == uid);
        self.list_removals(&APPLICATIONS, Some(namespace), is_owned)
            .await
    }

    /// What goes with a CRD. The API server deletes its objects without any review.
    async fn defined_by(&self, crd: &str) -> Result<Vec<Removal>> {
        if crd == ApplicationSet::CRD {
            return self
                .list_removals(&APPLICATIONS, None, |it| it.owner.is_some())
                .await;
        }
        match kinds().find(|it| it.qualified_resource() == crd) {
            Some(kind) => self.list_removals(kind, None, |_| true).await,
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
