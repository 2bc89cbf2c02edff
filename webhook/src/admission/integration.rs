//! Admission of the Secrets that other tools read: Argo CD's own clusters, and our copies.

use fleet_core::keys::annotation::FORCE_DETACH_UNTIL;
use fleet_core::keys::label::COPY_OF;
use fleet_core::keys::{FLUX_COPY_PREFIX, FLUX_KEY};
use fleet_core::labels::Labels;
use fleet_core::name::is_dns_label;
use fleet_core::rules::{self, ArgoEdit, Disruption, SelectorRefusal};
use fleet_core::text::printable;
use fleet_core::usage::api;
use fleet_core::usage::argocd::ArgoCluster;
use fleet_core::usage::json::Node;
use fleet_core::usage::{Lookup, UsageUnknown, Use};
use fleet_registry::copies::{holds_argocds_token, is_importing};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::denial::Denial;
use super::guard::{Guard, within_time};
use super::response::Response;
use super::review::{Change, UserInfo};
use super::secret::Secret;
use super::validate::Validate;

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct ToolSecret(Secret);

/// How a write would take a Secret from its users.
#[derive(Clone, Copy)]
enum Loss {
    Delete,
    Unlabel,
    Unreadable,
    Readdress,
    Duplicate,
    SharedAccount,
}

impl Disruption for Loss {
    fn consequence(self) -> &'static str {
        match self {
            Self::Delete => "",
            Self::Unlabel => ", and removing this label would end its protection or its use",
            Self::Unreadable => ", which could no longer read its address and credential",
            Self::Readdress => {
                ", whose destination would no longer resolve with this name and server"
            }
            Self::SharedAccount => {
                ", which reach its cluster with Argo CD's token, whose account `argocd cluster rm` goes on to delete"
            }
            Self::Duplicate => {
                ", whose destination would be ambiguous with a second cluster of that name"
            }
        }
    }
}

/// One write to a Secret that exists, or is to.
struct Write<'a> {
    old: Option<&'a Secret>,
    new: Option<&'a Secret>,
    /// `new`, or else `old`.
    secret: &'a Secret,
    namespace: &'a str,
    subject: String,
    /// It is a write by the `publish` controller, which repeats an edit of the cluster. That edit
    /// has passed the in-use rule in its own review, so only the selector rule applies here.
    follows_source: bool,
    is_by_controller: bool,
}

impl Validate<ToolSecret> for Guard {
    async fn validate(
        &self,
        change: &Change<ToolSecret>,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let (old, new, ToolSecret(secret)) = match change {
            Change::Delete(old) => (Some(&old.0), None, old),
            Change::Write { old, new } => (old.as_ref().map(|old| &old.0), Some(&new.0), new),
        };
        // The name goes into a URL, and anything in the hub's network can send a review.
        let namespace = secret
            .metadata
            .namespace
            .as_deref()
            .filter(|it| is_dns_label(it));
        let namespace = namespace
            .ok_or_else(|| Denial::bad_review("the review's Secret has no legal namespace"))?;
        if let Some(new) = new {
            // An override set before admission saw the Secret was never authorised.
            let seen = old.filter(|old| old.copy_of().is_some() || old.argo(namespace).is_some());
            let seen = seen.map(|old| &old.metadata);
            self.authorize_override(seen, &new.metadata, requester, response)
                .await?;
        }
        if old.is_some_and(|old| old.metadata.is_terminating()) {
            return Ok(());
        }
        let write = Write {
            old,
            new,
            secret,
            namespace,
            follows_source: new.is_some() && requester.is_controllers(),
            is_by_controller: requester.is_controllers(),
            subject: format!(
                "Secret {namespace}/{:.253}",
                printable(&secret.metadata.name)
            ),
        };
        let Err(denial) = write.judge(self, response).await else {
            return Ok(());
        };
        // Argo CD's and Flux's controllers go with their namespace, so its users may never do so.
        if write.namespace_is_terminating(self).await {
            return Ok(());
        }
        Err(denial)
    }
}

impl Secret {
    fn copy_of(&self) -> Option<&str> {
        self.view().label(COPY_OF)
    }

    /// As the questions about a copy take it.
    fn typed(&self) -> core::Secret {
        let (view, mut secret) = (self.view(), core::Secret::default());
        secret.metadata.name = Some(view.name.to_owned());
        (secret.metadata.namespace).clone_from(&self.metadata.namespace);
        secret.metadata.labels = Some(view.labels.clone());
        secret.metadata.annotations = Some(view.annotations.clone());
        secret.data = Some(view.data.clone());
        secret
    }

    fn argo(&self, namespace: &str) -> Option<ArgoCluster> {
        ArgoCluster::of(namespace, self.view())
    }
}

impl Write<'_> {
    async fn judge(&self, guard: &Guard, response: &mut Response) -> Result<(), Denial> {
        let is_forced = rules::is_forced(&self.secret.metadata.annotations, Timestamp::now());
        let (before, mut after) = (
            self.old.and_then(|old| old.argo(self.namespace)),
            self.new.and_then(|new| new.argo(self.namespace)),
        );
        let integrations = guard.policy.integrations().unwrap_or_default();
        let stays_guarded = after.is_some()
            && integrations
                .guard
                .iter()
                .any(|it| it.namespace == self.namespace);
        let total_loss = self.total_loss(before.is_some(), after.is_some(), stays_guarded);
        if total_loss.is_some() {
            if is_forced {
                response.forced = Some(format!("took {} from its users", self.subject));
                return Ok(());
            }
            if before.is_some() && after.is_none() {
                self.judge_removal(guard).await?;
            }
            after = None;
        }
        let unknown = |reason: UsageUnknown| Denial::effect_unknown(&self.subject, &reason);
        if before.is_none()
            && let Some(loss) = total_loss
        {
            let uses = self.flux_uses(guard).await.map_err(unknown)?;
            return self.require_unused(loss, &uses);
        }

        let loss = total_loss.unwrap_or(if before.is_some() {
            Loss::Readdress
        } else {
            Loss::Duplicate
        });
        let Some(edit) = ArgoEdit::new(before, after) else {
            return Ok(());
        };
        // Admission cannot order two creates, so a fresh look for a twin would prove little.
        if edit.only_adds(&guard.index.cache()) {
            return Ok(());
        }
        let sets = guard.index.current_sets().await.map_err(unknown)?;
        if edit.harms_none(&sets) {
            return Ok(());
        }
        let usage = guard.index.current_usage().await.map_err(unknown)?;
        let harm = edit.harm(&*usage, &sets).map_err(unknown)?;
        if is_forced && !harm.lost.is_empty() {
            response.forced = Some(format!("changed {} without the in-use rule", self.subject));
        } else if !self.follows_source {
            self.require_unused(loss, &harm.lost)?;
        }
        match self.new {
            Some(new) if total_loss.is_none() => self.require_leave(new, &harm.deleted),
            // What the sets made for it still resolves: on the hub, or through another Secret.
            _ => self.require_unused(loss, &harm.deleted),
        }
    }

    /// What else is lost when somebody takes one of our copies out of Argo CD.
    async fn judge_removal(&self, guard: &Guard) -> Result<(), Denial> {
        let Some(old) = self.old.filter(|_| !self.is_by_controller) else {
            return Ok(());
        };
        let (Some(cluster), copy) = (old.copy_of(), old.typed()) else {
            return Ok(());
        };
        if holds_argocds_token(&copy) {
            let unknown = |reason: UsageUnknown| Denial::effect_unknown(&self.subject, &reason);
            let usage = guard.index.current_usage().await.map_err(unknown)?;
            self.require_unused(
                Loss::SharedAccount,
                &usage.uses_of(cluster).map_err(unknown)?,
            )?;
        }
        match self.new {
            None => guard.require_recorded(&copy, &self.subject).await,
            Some(_) => Ok(()),
        }
    }

    /// The selector rule: `new` must newly name the ApplicationSet of each `deleted` Application.
    fn require_leave(&self, new: &Secret, deleted: &[Use]) -> Result<(), Denial> {
        let (subject, none) = (&self.subject, Labels::new());
        let before = self.old.map_or(&none, |old| &old.metadata.annotations);
        let after = &new.metadata.annotations;
        Ok(match new.copy_of().filter(|_| self.follows_source) {
            Some(cluster) => {
                SelectorRefusal::check_carried(subject, cluster, deleted, before, after)
            }
            None => SelectorRefusal::check(subject, deleted, before, after),
        }?)
    }

    /// How the write ends the Secret's use altogether, if it does. The controller's never counts.
    fn total_loss(&self, was_argos: bool, is_argos: bool, stays_guarded: bool) -> Option<Loss> {
        let old = self.old.filter(|_| !self.follows_source)?;
        let Some(new) = self.new else {
            return Some(Loss::Delete);
        };
        let is_readable = |secret: &Secret| {
            if was_argos {
                secret.view().value("server").is_some()
                    && ArgoCluster::has_readable_config(secret.view())
            } else {
                secret.view().value(FLUX_KEY).is_some()
            }
        };
        // An import that has not ended may be taken back, so one that has ended must stay so.
        let [was_importing, is_importing] = [old, new].map(|it| is_importing(&it.typed()));
        let is_reopened = old.copy_of().is_some() && is_importing && !was_importing;
        let is_released = (stays_guarded || was_importing) && new.copy_of().is_none();
        let loses_its_cluster = old.copy_of().is_some() && old.copy_of() != new.copy_of();
        if was_argos && !is_argos || loses_its_cluster && !is_released || is_reopened {
            Some(Loss::Unlabel)
        } else {
            (is_readable(old) && !is_readable(new)).then_some(Loss::Unreadable)
        }
    }

    /// The Kustomizations and HelmReleases that refer to it, if it is a copy for Flux.
    async fn flux_uses(&self, guard: &Guard) -> Result<Vec<Use>, UsageUnknown> {
        let Some(cluster) = self.secret.metadata.name.strip_prefix(FLUX_COPY_PREFIX) else {
            return Ok(Vec::new());
        };
        let mut uses = guard.index.current_usage().await?.uses_of(cluster)?;
        uses.retain(|it| it.is_flux_in(self.namespace));
        Ok(uses)
    }

    fn require_unused(&self, loss: Loss, uses: &[Use]) -> Result<(), Denial> {
        let until = Timestamp::now().saturating_add(SignedDuration::from_mins(4));
        let until = until.unwrap_or(Timestamp::MAX);
        let force = format!("annotate it {FORCE_DETACH_UNTIL}={until:.0}");
        Ok(rules::require_secret_unused(
            &self.subject,
            loss,
            uses,
            &force,
        )?)
    }

    async fn namespace_is_terminating(&self, guard: &Guard) -> bool {
        let path = format!("/api/v1/namespaces/{}", self.namespace);
        let is_deleted = |it: Node<'_>| it.get("metadata").get("deletionTimestamp").exists();
        within_time(api::get(&guard.client, &path, is_deleted)).await == Ok(Some(true))
    }
}
