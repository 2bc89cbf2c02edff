//! The mark of a drain, with which the webhook keeps ApplicationSets from filling the cluster again.
//! It is a time, so it lapses if the command dies.

use std::time::Duration;

use fleet_client::{explain, query::Form};
use fleet_core::{Endpoint, json::Node, keys::annotation::DRAINING_UNTIL, labels::Labels};
use fleet_tools::{
    Cluster,
    argocd::{APPLICATIONS, ArgoCluster},
    rules::refuse_while_draining,
    usage::Source,
    workloads::{ClusterRef, Marks},
};
use jiff::{SignedDuration, Timestamp};
use kube::{ResourceExt, core::Request};

use super::{DrainError, Facts, Result};
use crate::{
    api::{query_failure, secrets_in},
    deadline::{Deadline, OutOfTime, Wait},
    dry_run::DryRun,
    edit::{self, Changes},
    error::Error,
    guard,
    guarded::Guarded,
    hooks::Hooks,
    registry::Registry,
    usage::Collection,
};

const LIFE: SignedDuration = SignedDuration::from_secs(170);
/// It is renewed with this much left, which also covers the detach and the removal of the copies.
const RENEW_AT: SignedDuration = SignedDuration::from_secs(120);
/// Far more than a webhook and a controller that run take to hear of it.
const PATIENCE: Duration = Duration::from_secs(30);

/// The cluster that is drained.
#[derive(Clone)]
pub enum Retiree {
    Member(Cluster),
    Guarded(Box<Guarded>),
}

impl Retiree {
    pub fn name(&self) -> ClusterRef {
        match self {
            Self::Member(cluster) => ClusterRef::Member(cluster.name().to_owned()),
            Self::Guarded(guarded) => guarded.name.clone(),
        }
    }

    /// A member's address.
    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        match self {
            Self::Member(cluster) => cluster.secret()?.endpoint().ok(),
            Self::Guarded(_) => None,
        }
    }

    pub(super) fn refuse_if_protected(&self) -> std::result::Result<(), Error> {
        match self {
            Self::Member(cluster) => {
                let managed = cluster.managed().cloned().map(Cluster::from);
                (managed.iter().chain([cluster])).try_for_each(guard::refuse_if_protected)
            }
            Self::Guarded(guarded) => guarded.refuse_if_protected(),
        }
    }

    /// Reads the cluster again, stops if it has been protected since, and renews the mark if that is due.
    pub(super) async fn mark(&mut self, registry: &Registry, dry_run: DryRun) -> Result<()> {
        match self {
            Self::Member(cluster) => *cluster = registry.reread(cluster).await?,
            Self::Guarded(guarded) => **guarded = guarded.reread(registry).await?,
        }
        self.refuse_if_protected()?;
        let until = match &*self {
            Self::Member(cluster) => cluster.annotation(DRAINING_UNTIL),
            Self::Guarded(it) => it
                .secret
                .annotations()
                .get(DRAINING_UNTIL)
                .map(String::as_str),
        };
        let now = Timestamp::now();
        let until = until.and_then(|it| it.parse::<Timestamp>().ok());
        if until.is_some_and(|it| it.duration_since(now) > RENEW_AT) {
            return Ok(());
        }
        let until = format!("{:.0}", now.saturating_add(LIFE).unwrap_or(now));
        self.set_mark(registry, Some(until), dry_run).await
    }

    pub(super) async fn set_mark(
        &mut self,
        registry: &Registry,
        until: Option<String>,
        dry_run: DryRun,
    ) -> Result<()> {
        let (labels, mark) = (Changes::new(), [(DRAINING_UNTIL.to_owned(), until)].into());
        match self {
            Self::Member(it) => edit::edit(registry, it.clone(), &labels, &mark, dry_run).await?,
            Self::Guarded(it) => it.edit(registry, &labels, &mark, dry_run).await?,
        };
        Ok(())
    }
}

pub(super) async fn require_hook(facts: &Facts<'_>) -> Result<()> {
    let is_needed = facts.retirement().selected_secrets().next().is_some();
    match is_needed && facts.registry.hooks().await?.get(Hooks::DRAINING).is_none() {
        true => Err(DrainError::Unguarded(format!(
            "the hub lacks the hook {}",
            Hooks::DRAINING
        ))),
        false => Ok(()),
    }
}

/// Waits until no ApplicationSet can make an Application for the cluster.
pub(super) async fn await_effect(facts: &Facts<'_>, deadline: Deadline) -> Result<()> {
    let deadline = Deadline::after(PATIENCE.min(deadline.left()));
    for secret in facts.retirement().selected_secrets() {
        match deadline.wait_for(|| has_effect(facts, secret)).await {
            Err(DrainError::Unfinished(OutOfTime::Waiting { reason, .. })) => {
                return Err(DrainError::Unguarded(reason));
            }
            other => other?,
        }
    }
    Ok(())
}

async fn has_effect(facts: &Facts<'_>, secret: &ArgoCluster) -> Result<Wait<()>> {
    let (client, (namespace, name)) = (&facts.registry.client, secret.location());
    // A copy outlasts its cluster for a moment, so it must have the mark too.
    let mut annotations = Labels::new();
    let read = |it: Node<'_>| {
        annotations = it
            .get("metadata")
            .get("annotations")
            .decode()
            .unwrap_or_default()
    };
    let listed = secrets_in(namespace, Form::Metadata)
        .named(name)
        .list(client, read)
        .await;
    listed.map_err(|error| Error::from(query_failure(error)))?;
    if refuse_while_draining(&facts.name, &Marks::of(&annotations), Timestamp::now()).is_ok() {
        return Ok(Wait::Because(format!(
            "the publish controller has not marked Secret {namespace}/{name}"
        )));
    }

    let source = Source::within(&APPLICATIONS, Some(namespace));
    let Some(collection) = Collection::locate(&source, client).await? else {
        return Ok(Wait::Done(()));
    };
    let body = secret.bare_application().to_string().into_bytes();
    let request = Request::new(collection.path_in(None)).create(&DryRun::Server.post(), body);
    let request = request.map_err(|error| Error::from(kube::Error::BuildRequest(error)))?;
    Ok(match client.request_text(request).await {
        Ok(_) => Wait::Because("the webhook does not refuse them".to_owned()),
        // Whoever may not create Applications cannot try, and another policy may answer before ours.
        Err(error) if crate::api::is_refusal(&error) => Wait::Done(()),
        Err(error) => Wait::Because(explain(&error)),
    })
}
