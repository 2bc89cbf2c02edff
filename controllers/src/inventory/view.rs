//! The hub as the watches last saw it, and what follows from that for one cluster.
//!
//! It may lag, which is harmless for a row that the next event rewrites. It never decides a
//! deletion: it gives a [`StaleReason`], which the reaper verifies with the hub.

use std::collections::HashSet;

use fleet_client::watch::{Event, Store};
use fleet_core::keys::DEFAULT_NAMESPACE;
use fleet_core::secret::SecretView;
use fleet_tools::Member;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;

use super::row::{self, Cluster, Info, Row};

pub enum Update<T> {
    All(Store<T>),
    One(String, Option<T>),
}

/// What is kept of a cluster Secret.
#[derive(PartialEq)]
pub struct ClusterSecret {
    member: Member,
    belongs_to_gateway_addon: bool,
}

impl ClusterSecret {
    pub fn read(secret: Secret) -> Self {
        Self {
            member: Member::from_secret(&secret),
            belongs_to_gateway_addon: SecretView::from(&secret).belongs_to_gateway_addon(),
        }
    }
}

#[derive(Default)]
pub struct HubView {
    clusters: Store<Cluster>,
    /// `None` is one that cannot be decoded.
    infos: Store<Option<Info>>,
    addons: Store<()>,
    secrets: Store<ClusterSecret>,
    /// Clusters whose search add-on was seen to go, which their label may not show yet.
    lost_addon: HashSet<String>,
    pub addon_resource: Option<ApiResource>,
    pub registry: String,
}

/// Why a cluster's rows look stale.
#[derive(Clone, Debug, PartialEq)]
pub enum StaleReason {
    /// It has no Secret in `registry` and no ManagedCluster, if the hub serves those.
    Gone { registry: String, hub_has_ocm: bool },
    /// Its ManagedCluster has no search add-on.
    NoSearchAddon {
        addons: ApiResource,
        deletion_observed: bool,
    },
}

impl<T: PartialEq> Update<T> {
    /// Returns whether anything may have changed.
    fn apply_to(self, store: &mut Store<T>) -> bool {
        match self {
            Self::All(new) => {
                *store = new;
                store.is_known()
            }
            Self::One(name, None) => store.remove(&name).is_some(),
            Self::One(name, Some(object)) => {
                let differs = store.get(&name) != Some(&object);
                store.apply(Event::Apply((name, object)));
                differs
            }
        }
    }
}

fn lacks<T>(store: &Store<T>, name: &str) -> bool {
    store.is_known() && store.get(name).is_none()
}

impl HubView {
    pub fn update_clusters(&mut self, update: Update<Cluster>) -> bool {
        match &update {
            Update::One(_, Some(_)) => {}
            Update::One(name, None) => drop(self.lost_addon.remove(name)),
            Update::All(clusters) => self.lost_addon.retain(|name| clusters.get(name).is_some()),
        }
        update.apply_to(&mut self.clusters)
    }

    pub fn update_infos(&mut self, update: Update<Option<Info>>) -> bool {
        update.apply_to(&mut self.infos)
    }

    pub fn update_secrets(&mut self, update: Update<ClusterSecret>) -> bool {
        update.apply_to(&mut self.secrets)
    }

    pub fn update_addons(&mut self, update: Update<()>) -> bool {
        let touched: Vec<String> = match &update {
            Update::One(name, _) => vec![name.clone()],
            Update::All(_) => self
                .addons
                .keys()
                .cloned()
                .chain(self.lost_addon.drain())
                .collect(),
        };
        let changed = update.apply_to(&mut self.addons);
        for name in touched {
            if self.addons.is_listed()
                && lacks(&self.addons, &name)
                && self.clusters.get(&name).is_some()
            {
                self.lost_addon.insert(name);
            } else {
                self.lost_addon.remove(&name);
            }
        }
        changed
    }

    pub fn is_synced(&self) -> bool {
        self.clusters.is_known()
            && self.infos.is_known()
            && self.addons.is_known()
            && self.secrets.is_known()
    }

    pub fn names(&self) -> Vec<String> {
        self.clusters
            .keys()
            .chain(self.secrets.keys())
            .cloned()
            .collect()
    }

    /// The row that `name` should have. `None` if it should have none, or if that cannot be told.
    pub fn row(&self, name: &str, stored: Option<&Row>) -> Option<Row> {
        let cluster = self.clusters.get(name);
        // While a kind cannot be listed, the stored row says whether it has this name.
        let is_managed = cluster.is_some()
            || (!self.clusters.is_known() && stored.is_some_and(row::has_managed_cluster));
        match self.secrets.get(name) {
            Some(secret) if !is_managed => return Some(self.secret_row(secret)),
            Some(secret) if !secret.belongs_to_gateway_addon => {
                let mut row = self.secret_row(secret);
                row.insert(row::HIDES_MANAGED_CLUSTER.into(), true.into());
                return Some(row);
            }
            None if !self.secrets.is_known() && stored.is_some_and(row::is_joined_by_secret) => {
                return None;
            }
            _ => {}
        }
        let info = match self.infos.get(name) {
            Some(Some(info)) => info.keys(),
            None if self.infos.is_known() => Row::new(),
            Some(None) | None => Info::keys_in(stored),
        };
        cluster?.row(name, info)
    }

    fn secret_row(&self, secret: &ClusterSecret) -> Row {
        let mut row = row::of_member(&secret.member);
        if self.registry != DEFAULT_NAMESPACE {
            row.insert(row::REGISTRY.into(), self.registry.as_str().into());
        }
        row
    }

    /// A ManagedCluster counts here even if a Secret hides it.
    pub fn stale_reason(&self, name: &str) -> Option<StaleReason> {
        let Some(cluster) = self.clusters.get(name) else {
            return (self.clusters.is_known() && lacks(&self.secrets, name)).then(|| {
                StaleReason::Gone {
                    registry: self.registry.clone(),
                    hub_has_ocm: self.clusters.is_listed(),
                }
            });
        };
        let deletion_observed = self.lost_addon.contains(name);
        let lacks_search_addon = self.addons.is_listed()
            && lacks(&self.addons, name)
            && (deletion_observed || !row::claims_search(cluster.labels()))
            && !row::is_hub(cluster.labels());
        let addons = self
            .addon_resource
            .as_ref()
            .filter(|_| lacks_search_addon)?
            .clone();
        Some(StaleReason::NoSearchAddon {
            addons,
            deletion_observed,
        })
    }
}

#[cfg(test)]
mod tests {
    use fleet_core::keys::label;
    use serde_json::json;

    use super::*;

    fn listed<T>(object: Option<T>) -> Update<T> {
        Update::All(Store::listed(
            object.map(|object| ("east".to_owned(), object)),
        ))
    }

    fn labelled_fleet() -> HubView {
        let labels =
            json!({"feature.open-cluster-management.io/addon-search-collector": "unhealthy"});
        let object = serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap();
        let mut fleet = HubView {
            addon_resource: Some(fleet_core::foreign::named("g", "v", "K", "ks")),
            ..HubView::default()
        };
        fleet.update_clusters(listed(Some(Cluster::read(object))));
        fleet
    }

    fn secret(data: serde_json::Value) -> Update<ClusterSecret> {
        let labels = json!({label::CREDENTIAL_TYPE: "X", label::ENDPOINT_TYPE: "Const"});
        let secret = json!({"metadata": {"labels": labels}, "data": data});
        listed(Some(ClusterSecret::read(
            serde_json::from_value(secret).unwrap(),
        )))
    }

    #[test]
    fn a_secret_hides_a_managed_cluster_even_while_either_cannot_be_listed() {
        let mut fleet = labelled_fleet();
        fleet.update_secrets(secret(json!({"endpoint": "eA=="})));
        let stored = fleet.row("east", None).unwrap();
        assert!(row::is_joined_by_secret(&stored) && row::has_managed_cluster(&stored));

        fleet.update_clusters(Update::All(Store::default()));
        assert_eq!(fleet.row("east", Some(&stored)).as_ref(), Some(&stored));
        assert_eq!(labelled_fleet().row("east", Some(&stored)), None);
    }

    #[test]
    fn the_gateway_add_ons_secret_leaves_the_row_to_its_managed_cluster() {
        let mut fleet = labelled_fleet();
        fleet.update_secrets(secret(json!({})));
        let stored = fleet.row("east", None).unwrap();
        assert!(!row::is_joined_by_secret(&stored));

        fleet.update_clusters(Update::All(Store::default()));
        assert_eq!(fleet.row("east", Some(&stored)), None);
    }

    #[test]
    fn no_cluster_is_thought_gone_until_both_kinds_are_known() {
        let mut fleet = HubView::default();
        fleet.update_secrets(listed(None));
        assert_eq!(fleet.stale_reason("east"), None);
        fleet.update_clusters(listed(None));
        assert!(fleet.stale_reason("east").is_some());
        fleet.update_secrets(Update::All(Store::default()));
        assert_eq!(fleet.stale_reason("east"), None);
    }

    #[test]
    fn the_label_protects_a_cluster_until_its_add_on_is_seen_to_go() {
        let mut fleet = labelled_fleet();
        fleet.update_addons(listed(None));
        assert_eq!(fleet.stale_reason("east"), None);
        fleet.update_addons(listed(Some(())));
        for _relist in 0..2 {
            fleet.update_addons(listed(None));
            assert!(fleet.stale_reason("east").is_some());
        }
    }

    #[test]
    fn add_ons_that_went_with_their_crd_were_not_seen_to_go() {
        let mut fleet = labelled_fleet();
        fleet.update_addons(listed(Some(())));
        fleet.update_addons(Update::One("east".into(), None));
        fleet.update_addons(Update::All(Store::empty(false)));
        fleet.update_addons(listed(None));
        assert_eq!(fleet.stale_reason("east"), None);
    }

    #[test]
    fn nothing_is_remembered_of_a_cluster_that_is_gone() {
        let mut fleet = labelled_fleet();
        fleet.update_addons(listed(Some(())));
        fleet.update_addons(Update::One("east".into(), None));
        fleet.update_addons(Update::One("other".into(), None));
        fleet.update_clusters(Update::One("east".into(), None));
        assert!(fleet.lost_addon.is_empty());
    }
}
