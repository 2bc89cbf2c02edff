//! Reading and changing the ClusterProfiles that the hub has.

use std::collections::BTreeMap;

use fleet_client::found;
use fleet_tools::{
    Member, Tool,
    clusterprofile::{PROFILES, Profile, is_ours, member_of, without_verdict},
    copies::marks,
    integrations::Publish,
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;

use crate::{
    api::optional,
    dry_run::DryRun,
    error::{Context, Result},
    registry::Registry,
};

/// The published clusters by name, from every namespace in which the user may list profiles.
/// `None` if there is no such namespace.
pub async fn members(registry: &Registry, selector: Option<&str>) -> Result<Option<Vec<Member>>> {
    let params = ListParams {
        label_selector: selector.map(str::to_owned),
        ..ListParams::default()
    };
    let mut found = None::<BTreeMap<_, _>>;
    for entry in registry
        .settings
        .integrations
        .published(Tool::ClusterProfile)
    {
        if let Some((_, profiles)) = list(registry, entry, &params).await? {
            let ours = profiles.iter();
            let ours = ours.filter_map(|it| Some((it.name_any(), member_of(it)?)));
            found.get_or_insert_default().extend(ours);
        }
    }
    Ok(found.map(|found| found.into_values().collect()))
}

/// For when the controllers have gone: no profile may go on saying that its cluster is healthy.
pub async fn withdraw_verdicts(registry: &Registry) -> Result<()> {
    for entry in (registry.settings.integrations).published(Tool::ClusterProfile) {
        let Some((api, profiles)) = list(registry, entry, &ListParams::default()).await? else {
            continue;
        };
        for profile in profiles {
            let name = profile.name_any();
            let conditions = without_verdict(profile);
            let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
            let patched = api.patch_status(&name, &DryRun::Off.patch(), &patch).await;
            found(patched).context(format!("cannot mark the ClusterProfile {name} as unknown"))?;
        }
    }
    Ok(())
}

/// This registry's profiles in the entry's namespace, and the API that serves them. `None` if there
/// is no such API, or the user may not list them.
pub(super) async fn list(
    registry: &Registry,
    entry: &Publish,
    params: &ListParams,
) -> Result<Option<(Api<Profile>, Vec<Profile>)>> {
    for version in PROFILES.versions {
        let resource = PROFILES.at(version);
        let api = Api::namespaced_with(registry.client.clone(), &entry.namespace, &resource);
        let listed = optional(api.list(params).await).context("cannot list the ClusterProfiles")?;
        if let Some(listed) = listed {
            let ours = listed.into_iter().filter(|profile| {
                is_ours(profile) && marks::other_registry(profile, registry.namespace()).is_none()
            });
            return Ok(Some((api, ours.collect())));
        }
    }
    Ok(None)
}
