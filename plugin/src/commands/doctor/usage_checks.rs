//! Checks of what the in-use rule depends on: its sources, the permissions to them, and what they say.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use anyhow::Result;
use fleet_core::{
    keys::{SYSTEM_NAMESPACE, WEBHOOK},
    rules,
    text::first_few,
};
use fleet_registry::{Registry, api::may};
use fleet_tools::usage::{Lookup, Source};

use super::{discovery::plurals_of, report::Report};
use crate::{
    install::permissions::{Permission, split_group},
    ui,
};

pub const APPLICATIONS: &str = "applications.core.oam.dev";
/// Only their metadata is read, and that comes with the list.
const MANIFEST_WORKS: &str = "manifestworks.work.open-cluster-management.io";

/// The sources of usage that the hub serves, as `PLURAL.GROUP`. A rule for any other is a finding.
pub async fn served_sources(hub: &Registry, report: &mut Report) -> BTreeSet<String> {
    let policy = &hub.settings.policy;
    let sources: BTreeSet<_> = Source::all(policy).iter().map(Source::to_string).collect();
    let (mut groups, mut served) = (BTreeMap::new(), BTreeSet::new());
    for source in &sources {
        let (plural, group) = split_group(source);
        let plurals = match groups.entry(group) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(plurals_of(&hub.client, group).await),
        };
        let mut rules = policy.usage_rules.iter();
        let is_rule = rules.any(|rule| rule.group == group && rule.resource == plural);
        match plurals {
            Ok(plurals) if plurals.contains(plural) => drop(served.insert(source.clone())),
            Ok(plurals) if is_rule => {
                let similar = plurals.iter().find(|known| known.starts_with(plural));
                let cure = similar.map_or_else(
                    || "correct the rule's group and resource, or install the CRD".to_owned(),
                    |similar| format!("did you mean {similar}?"),
                );
                report.find(
                    "usage",
                    source,
                    format_args!(
                        "the hub has no such resource, so its usage rule guards nothing; {cure}"
                    ),
                );
            }
            Ok(_) => {}
            Err(error) => report.find(
                "usage",
                source,
                format_args!("{}, which stops every detach", ui::describe(error)),
            ),
        }
    }
    served
}

/// Asks the hub what the webhook's ServiceAccount may read.
pub async fn webhook_permissions(
    hub: &Registry,
    sources: &BTreeSet<String>,
    report: &mut Report,
) -> Result<()> {
    for source in sources {
        let verbs = ["get", "list", "watch"].into_iter();
        let verbs = verbs.filter(|&verb| verb != "get" || source != MANIFEST_WORKS);
        let needed: Vec<_> = verbs.map(|verb| Permission::to(verb, source)).collect();
        let denied = report
            .denied(&hub.client, "usage", WEBHOOK, &needed)
            .await?;
        let missing: Vec<_> = denied.iter().map(|permission| permission.verb).collect();
        if !missing.is_empty() {
            report.find("usage", source, format_args!(
                "the webhook may not {} it, and refuses detaches while it cannot read a source; grant that to ServiceAccount {SYSTEM_NAMESPACE}/{WEBHOOK}",
                missing.join(", ")
            ));
        }
    }
    Ok(())
}

/// Finds objects that cannot be read, and those that name none of `clusters`.
pub async fn users(
    hub: &Registry,
    sources: &BTreeSet<String>,
    clusters: &BTreeSet<&str>,
    report: &mut Report,
) -> Result<()> {
    let added = hub.integration_sources();
    let mut may_scan = hub.settings.broken_policy.is_none() && added.is_ok();
    let added = added.unwrap_or_default();
    let added = Vec::from_iter(
        added
            .iter()
            .map(|it| (it.qualified_resource(), it.namespace.as_deref())),
    );
    let everywhere = sources.iter().map(|source| (source, None));
    for (source, namespace) in everywhere.chain(added.iter().map(|(it, within)| (it, *within))) {
        let permission = Permission::to("list", source);
        let permission = namespace.map_or(permission, |namespace| permission.within(namespace));
        if !may(&hub.client, permission.attributes()).await? {
            report.skip("missing", permission);
            may_scan = false;
        }
    }
    if !may_scan || sources.is_empty() && added.is_empty() {
        return Ok(());
    }
    match hub.usage().await {
        Err(unknown) => report.find(
            "usage",
            &unknown.what,
            format_args!(
                "it cannot be read, which stops every detach: {}",
                unknown.reason
            ),
        ),
        Ok(usage) => {
            let is_missing = |name: &&str| {
                !clusters.contains(name)
                    && rules::reserved_name(name, &hub.settings.policy).is_ok()
                    && usage.is_named(name)
            };
            for name in usage.clusters().filter(is_missing).collect::<BTreeSet<_>>() {
                report.find(
                    "missing",
                    name,
                    format_args!(
                        "there is no such cluster, but it is named by {}; join it, or correct that",
                        first_few(&usage.uses_of(name).unwrap_or_default(), 3)
                    ),
                );
            }
        }
    }
    Ok(())
}
