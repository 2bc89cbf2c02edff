//! Strays: the copies that no `publish` entry keeps in step, because theirs has been removed.
//!
//! A stray may still be in use, and no hook guards it. The permissions in its namespace went with the
//! entry, so the controllers know of it only from the cluster's [record](fleet_tools::copies).

use std::collections::BTreeSet;

use fleet_core::{
    keys::label,
    name::is_dns_label,
    rules::{self, Disruption},
};
use fleet_tools::{
    Cluster, Tool,
    argocd::{
        ApplicationSet,
        origin::{belongs_to, is_imported, is_made_from, was_imported_as},
    },
    copies::{
        CopyRecords, Format,
        marks::{cluster_of, other_registry},
    },
    integrations::{Integrations, Publish},
    usage::{Lookup, Source, Usage, UsageUnknown, Use},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    api::optional,
    error::{Context, Error, Result},
    registry::Registry,
    settings::Settings,
    usage::{application_sets, scan_sources},
};

/// The entries for Secrets. They count only for the registry that the policy names.
pub(crate) fn entries<'a>(
    settings: &'a Settings,
    registry: &str,
) -> Vec<(&'static dyn Format, &'a Publish)> {
    let entries = settings.integrations.publish.iter();
    let entries = entries.filter(|_| settings.policy.namespace() == registry);
    let entries = entries.filter_map(|entry| Some((entry.kind.format()?, entry)));
    entries.collect()
}

/// Whether one of `entries` keeps the copies for `tool` in `namespace`.
pub(crate) fn is_covered(entries: &[(&dyn Format, &Publish)], tool: Tool, namespace: &str) -> bool {
    let mut entries = entries.iter().map(|(_, entry)| entry);
    entries.any(|it| it.kind == tool && it.namespace == namespace)
}

/// The copies outside the namespaces of `entries`. `None` unless the user may list every Secret.
pub(super) async fn outside(
    hub: &Client,
    entries: &[(&'static dyn Format, &Publish)],
) -> kube::Result<Option<Vec<Secret>>> {
    let not_in = |(_, entry): &(_, &Publish)| format!("metadata.namespace!={}", entry.namespace);
    let mut which = ListParams::default().labels(label::COPY_OF);
    which.field_selector =
        (!entries.is_empty()).then(|| Vec::from_iter(entries.iter().map(not_in)).join(","));
    let listed = optional(Api::<Secret>::all(hub.clone()).list(&which).await)?;
    Ok(listed.map(|list| list.items))
}

/// [`outside`] the entries of `registry`.
pub(crate) async fn list(registry: &Registry) -> Result<Vec<Secret>> {
    let entries = entries(&registry.settings, registry.namespace());
    let listed = outside(&registry.client, &entries)
        .await
        .context("cannot list the copies")?;
    Ok(listed.unwrap_or_default())
}

/// The kind and namespace of each stray that `cluster` has on record.
pub fn recorded(registry: &Registry, cluster: &Cluster) -> Result<Vec<(Tool, String)>> {
    let entries = entries(&registry.settings, registry.namespace());
    let is_stray = |&(kind, namespace): &(Tool, &str)| {
        // The namespace goes into a URL.
        is_dns_label(namespace) && !is_covered(&entries, kind, namespace)
    };
    let records = records_of(cluster)?;
    let places = records.published().filter(is_stray);
    Ok(places.map(|(kind, it)| (kind, it.to_owned())).collect())
}

fn records_of(cluster: &Cluster) -> Result<CopyRecords> {
    CopyRecords::of(cluster).map_err(|damage| Error::CopiesUnknown(damage.to_string()))
}

/// The strays of `cluster` in one of its [`recorded`] places.
pub async fn find(
    registry: &Registry,
    cluster: &Cluster,
    kind: Tool,
    namespace: &str,
) -> Result<Vec<Secret>> {
    let secrets = Api::<Secret>::namespaced(registry.client.clone(), namespace);
    let listed = secrets
        .list(&ListParams::default().labels(label::COPY_OF))
        .await;
    let listed = optional(listed).context("cannot list the copies")?;
    let mut copies = listed.map(|it| it.items).ok_or_else(|| Error::CopyUnseen {
        kind,
        namespace: namespace.to_owned(),
    })?;
    copies.retain(|copy| Tool::of_copy(copy) == Some(kind) && is_of(copy, cluster));
    Ok(copies)
}

/// A stray does not follow a rename, so its label may have a former name of its cluster.
fn is_of(copy: &Secret, cluster: &Cluster) -> bool {
    let registry = cluster.metadata().namespace.as_deref().unwrap_or_default();
    let is_named = cluster_of(copy) == Some(cluster.name());
    if other_registry(copy, registry).is_some() {
        false
    } else if is_imported(copy) {
        is_named && belongs_to(copy, cluster) || was_imported_as(copy, cluster)
    } else {
        is_named || is_made_from(copy, cluster)
    }
}

/// The strays in the [`recorded`] places of `cluster`. A place without one is taken off the record,
/// so that the controllers, which may not look there, revoke the cluster's tokens again.
pub async fn review(registry: &Registry, cluster: &Cluster) -> Result<Vec<Secret>> {
    let (mut records, mut strays, mut has_changed) = (records_of(cluster)?, Vec::new(), false);
    for (kind, namespace) in recorded(registry, cluster)? {
        let found = find(registry, cluster, kind, &namespace).await?;
        records.entry(kind, &namespace).published = !found.is_empty();
        has_changed |= found.is_empty();
        strays.extend(found);
    }
    if has_changed {
        // A record that stays only keeps the controllers careful, and the next review tries again.
        let _ = super::record(registry, cluster.clone(), &records).await;
    }
    Ok(strays)
}

/// Puts each stray on its cluster's record, which format version 2 did not have. The controllers
/// may not look for strays, and would otherwise revoke their tokens.
pub async fn record_all(registry: &Registry) -> Result<()> {
    let strays = registry.strays().await?;
    if strays.is_empty() {
        return Ok(());
    }
    for cluster in registry.clusters(None).await? {
        let Ok(mut records) = CopyRecords::of(&cluster) else {
            continue;
        };
        let mut has_changed = false;
        for copy in strays.iter().filter(|copy| is_of(copy, &cluster)) {
            if let Some((tool, namespace)) = Tool::of_copy(copy).zip(copy.namespace()) {
                let record = records.entry(tool, &namespace);
                has_changed |= !std::mem::replace(&mut record.published, true);
            }
        }
        if has_changed {
            let doing = format!("cannot record the copies of \"{}\"", cluster.name());
            (super::record(registry, cluster, &records).await).context(doing)?;
        }
    }
    Ok(())
}

/// The kind and namespace of every stray that the user may see.
pub async fn places(registry: &Registry) -> Result<BTreeSet<(Tool, String)>> {
    let strays = registry.strays().await?.iter();
    Ok(strays
        .filter_map(|copy| Tool::of_copy(copy).zip(copy.namespace()))
        .collect())
}

/// The in-use rule for the strays of `cluster`. A user who may not look is stopped only if the
/// detach `revokes` a token, as that alone would cut their users off.
pub(crate) async fn require_unused(
    registry: &Registry,
    cluster: &Cluster,
    revokes: bool,
) -> Result<()> {
    let uses = uses(registry, cluster, revokes).await?;
    Ok(fleet_tools::rules::require_cluster_unused(
        cluster.name(),
        Disruption::Delete,
        &uses,
    )?)
}

/// What uses the strays of `cluster`. Unless the answer `must_be_whole`, it leaves out what the user
/// may not see.
pub async fn uses(registry: &Registry, cluster: &Cluster, must_be_whole: bool) -> Result<Vec<Use>> {
    let outside = registry.strays().await?.iter();
    let mut strays = Vec::from_iter(outside.filter(|copy| is_of(copy, cluster)).cloned());
    for (kind, namespace) in recorded(registry, cluster)? {
        match find(registry, cluster, kind, &namespace).await {
            Err(Error::CopyUnseen { .. }) if !must_be_whole => {}
            found => strays.extend(found?),
        }
    }
    strays.sort_by_key(|copy| (copy.namespace(), copy.name_any()));
    strays.dedup_by_key(|copy| copy.uid());
    let mut all = Vec::new();
    for copy in strays {
        let (Some(tool), Some(name)) = (Tool::of_copy(&copy), cluster_of(&copy)) else {
            continue;
        };
        let users = Users::of(registry, tool, &copy.namespace().unwrap_or_default()).await;
        match users.and_then(|users| users.on(name)) {
            Ok(uses) => all.extend(uses),
            Err(unknown) if must_be_whole => Err(rules::usage_unknown(cluster.name(), &unknown))?,
            Err(_) => {}
        }
    }
    Ok(all)
}

/// What uses the copies of one kind in one namespace, whether or not an entry names them.
pub(super) struct Users {
    usage: Usage,
    sets: Vec<ApplicationSet>,
}

impl Users {
    pub async fn of(
        registry: &Registry,
        kind: Tool,
        namespace: &str,
    ) -> Result<Self, UsageUnknown> {
        let mut former = Integrations::default();
        former
            .publish
            .push(Publish::new(kind, namespace.to_owned()));
        let sources = Source::of_integrations(&former, registry.namespace());
        let usage = scan_sources(&registry.client, sources).await?;
        let sets = match kind {
            Tool::ArgoCd => application_sets(&registry.client).await?,
            _ => Vec::new(),
        };
        Ok(Self { usage, sets })
    }

    /// The users of the copy that is labelled as that of `cluster`.
    pub fn on(&self, cluster: &str) -> Result<Vec<Use>, UsageUnknown> {
        fleet_tools::rules::all_uses(cluster, &self.usage, &self.sets)
    }

    /// As [`Self::on`], without the objects that name the cluster's own Secret.
    pub fn on_copy_alone(&self, cluster: &str) -> Result<Vec<Use>, UsageUnknown> {
        let mut uses = self.on(cluster)?;
        self.usage.keep_users_of_copies(cluster, &mut uses)?;
        Ok(uses)
    }
}
