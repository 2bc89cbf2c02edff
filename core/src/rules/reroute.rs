//! Writes that keep a cluster's name but send its traffic elsewhere.

use crate::{keys::label, secret::SecretView};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reroute {
    /// The gateway would go through OCM or a tunnel instead.
    AwayFromEndpoint,
    /// The Secret would take the name from a ManagedCluster, if there is one.
    OverManagedCluster,
}

impl Reroute {
    /// What a create (no `old`) or an update of a Secret amounts to.
    pub fn of(old: Option<SecretView<'_>>, new: SecretView<'_>) -> Option<Self> {
        let claims_name =
            |secret: &SecretView<'_>| secret.is_cluster() && !secret.is_gateway_addons();
        let is_tunnelled =
            |secret: SecretView<'_>| secret.label(label::ENDPOINT_TYPE) == Some("ClusterProxy");
        let Some(old) = old.filter(claims_name) else {
            return claims_name(&new).then_some(Self::OverManagedCluster);
        };
        let leaves = new.is_gateway_addons() || is_tunnelled(new) && !is_tunnelled(old);
        (new.is_cluster() && leaves).then_some(Self::AwayFromEndpoint)
    }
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
        let (away, over) = (Reroute::AwayFromEndpoint, Reroute::OverManagedCluster);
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
            assert_eq!(Reroute::of(old.map(Into::into), new.into()), expected);
        }
    }
}
