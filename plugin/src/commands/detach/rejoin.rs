//! A detach that the `capi` controller is going to undo.

use fleet_core::keys::annotation;
use fleet_registry::Registry;
use fleet_tools::Cluster;

/// The warning for a member that was joined from a namespace which `autoJoin` still names.
pub fn warning(hub: &Registry, cluster: &Cluster) -> Option<String> {
    let source = cluster.annotation(annotation::JOINED_FROM)?;
    let (namespace, name) = source.strip_prefix("capi/")?.split_once('/')?;
    let mut entries = hub.settings.integrations.auto_join.iter();
    let remedy = match entries.find(|it| it.namespace == namespace)?.selector {
        Some(_) => "label that Cluster so that the autoJoin entry's selector leaves it out",
        None => "give the autoJoin entry a selector that leaves that Cluster out",
    };
    Some(format!(
        "{}: the capi controller joins it again while Cluster {namespace}/{name} exists and is chosen; to keep it out, {remedy}, and then detach it",
        cluster.name()
    ))
}
