//! The writes that take a cluster, or a copy of it, away from what uses it.

use crate::{
    keys::{annotation, label},
    labels::Labels,
    secret::SecretView,
};

/// The in-use rule applies to each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// Of a cluster, as a rename does too, or of a Secret that a tool reads.
    Delete,
    DeleteNamespace,
    DeleteCrd,

    // Edits of a cluster.
    RemoveLabels,
    ChangeId,
    StopAccepting,
    /// The gateway would go through OCM or a tunnel instead.
    AwayFromEndpoint,
    /// The Secret would take the name from a ManagedCluster, if there is one.
    OverManagedCluster,
    Unpublish,
    Move,

    // Edits of a Secret that a tool reads.
    Unlabel,
    Unreadable,
    Readdress,
    Duplicate,
    SharedAccount,
}

impl Disruption {
    /// The clause of a refusal that says what the write would do.
    pub fn consequence(self) -> &'static str {
        match self {
            Self::Delete => "",
            Self::DeleteNamespace => ", and deleting the registry namespace would detach it",
            Self::DeleteCrd => ", and deleting the ManagedCluster CRD would detach it",
            Self::RemoveLabels => ", and removing its credential-type label would detach it",
            Self::ChangeId => {
                ", and changing its cluster-id would put another cluster in its place"
            }
            Self::StopAccepting => ", and turning hubAcceptsClient off would cut it off",
            Self::AwayFromEndpoint => {
                ", and with this endpoint-type label the gateway would no longer go to its endpoint"
            }
            Self::OverManagedCluster => ", and this Secret would hide its ManagedCluster",
            Self::Unpublish => {
                ", and with these labels it would leave a publish selector and lose the copy that they use"
            }
            Self::Move => ", which name it by the address that this would change",
            Self::Unlabel => ", and removing this label would end its protection or its use",
            Self::Unreadable => ", which could no longer read its address and credential",
            Self::Readdress => {
                ", whose destination would no longer resolve with this name and server"
            }
            Self::Duplicate => {
                ", which name another Secret's cluster, and would find two clusters of that name"
            }
            Self::SharedAccount => {
                ", which reach its cluster with Argo CD's token, whose account `argocd cluster rm` goes on to delete"
            }
        }
    }
}

/// The detach that an update of a Secret amounts to, if any.
pub fn secret_detach(old: SecretView<'_>, new: SecretView<'_>) -> Option<Disruption> {
    if !old.is_cluster() {
        None
    } else if !new.is_cluster() {
        Some(Disruption::RemoveLabels)
    } else {
        changes_id(old.annotations, new.annotations).then_some(Disruption::ChangeId)
    }
}

/// Removing the id counts too: a second update could then set any other.
pub fn changes_id(old_annotations: &Labels, new_annotations: &Labels) -> bool {
    let old = old_annotations
        .get(annotation::CLUSTER_ID)
        .filter(|id| !id.is_empty());
    old.is_some() && old != new_annotations.get(annotation::CLUSTER_ID)
}

/// How a create (no `old`) or an update of a Secret would send a cluster's traffic elsewhere.
pub fn reroute(old: Option<SecretView<'_>>, new: SecretView<'_>) -> Option<Disruption> {
    let claims_name =
        |secret: &SecretView<'_>| secret.is_cluster() && !secret.belongs_to_gateway_addon();
    let is_tunnelled =
        |secret: SecretView<'_>| secret.label(label::ENDPOINT_TYPE) == Some("ClusterProxy");
    let Some(old) = old.filter(claims_name) else {
        return claims_name(&new).then_some(Disruption::OverManagedCluster);
    };
    let leaves = new.belongs_to_gateway_addon() || is_tunnelled(new) && !is_tunnelled(old);
    (new.is_cluster() && leaves).then_some(Disruption::AwayFromEndpoint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::tests::{TOKEN_TYPE, secret};

    #[test]
    fn only_a_change_of_where_the_name_leads_counts() {
        let typed = |kind, data| secret("c", &[TOKEN_TYPE, (label::ENDPOINT_TYPE, kind)], data);
        let endpoint = &[("endpoint", "h")][..];
        let (plain, direct) = (
            secret("c", &[], endpoint),
            secret("c", &[TOKEN_TYPE], endpoint),
        );
        let (addons, tunnelled_addons) = (typed("Const", &[]), typed("ClusterProxy", &[]));
        let (away, over) = (Disruption::AwayFromEndpoint, Disruption::OverManagedCluster);
        for (old, new, expected) in [
            (None, &direct, Some(over)),
            (Some(&plain), &direct, Some(over)),
            (Some(&addons), &direct, Some(over)),
            (Some(&direct), &addons, Some(away)),
            (Some(&direct), &typed("ClusterProxy", endpoint), Some(away)),
            (Some(&direct), &typed("Const", endpoint), None),
            (None, &addons, None),
            (Some(&addons), &tunnelled_addons, None),
            (Some(&direct), &plain, None),
        ] {
            assert_eq!(reroute(old.map(Into::into), new.into()), expected);
        }
    }
}
