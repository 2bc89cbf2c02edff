//! What a copy for Argo CD holds.

use fleet_core::{Connection, Endpoint, secret::SecretView};
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;

use super::{
    ArgoCluster, limits,
    origin::Origin,
    secret::{self, CONFIG, NAME, SERVER, TYPE_LABEL},
};
use crate::copies::{ClusterToCopy, Format, Obstacle, marks};

pub struct ArgoCopy;

impl Format for ArgoCopy {
    fn prefix(&self) -> &'static str {
        "fleet-cluster-"
    }

    /// `argocd cluster rm` takes Argo CD's label off, so the server counts too.
    fn was_adopted(&self, copy: &Secret) -> bool {
        secret::is_cluster(copy) || SecretView::from(copy).value(SERVER).is_some()
    }

    fn has_expected_keys(&self, copy: &Secret) -> bool {
        SecretView::from(copy).value(SERVER).is_some() && secret::has_readable_config(copy)
    }

    fn connection(&self, copy: &Secret) -> Option<Connection> {
        secret::connection(copy)
    }

    fn endpoint(&self, copy: &Secret) -> Option<Endpoint> {
        secret::endpoint(copy).ok()
    }

    fn obstacle_to_copying(&self, cluster: &str, connection: &Connection) -> Option<Obstacle> {
        let is_hub =
            cluster == ArgoCluster::HUB_NAME || secret::is_hub(&connection.server.endpoint);
        is_hub.then_some(Obstacle::ArgoCdsHub)
    }

    fn init_new_copy(&self, copy: &mut Secret, source: &ClusterToCopy<'_>) {
        if let Some(origin) = Origin::of(source.cluster, &source.entry.namespace) {
            origin.restore(copy);
        }
    }

    fn fill(&self, copy: &mut Secret, source: &ClusterToCopy<'_>) {
        let ClusterToCopy {
            cluster,
            connection,
            entry,
            ..
        } = *source;
        let (key, value) = TYPE_LABEL;
        copy.labels_mut().insert(key.into(), value.into());
        // Applications are named after `name`, so a change of it would have them deleted.
        let name = cluster.name();
        if secret::text(copy, NAME).is_none() && copy.name_any() == self.name_for(name) {
            secret::put(copy, NAME, name);
        }
        marks::carry_annotations(copy, cluster);
        limits::follow_entry(copy, entry);
        // Applications match `server` by its text, so any spelling of the endpoint stays.
        let endpoint = &connection.server.endpoint;
        let means_endpoint = |text: &&str| text.parse().as_ref() == Ok(endpoint);
        if !secret::text(copy, SERVER).is_some_and(|text| means_endpoint(&text)) {
            let origin = Origin::of(cluster, &entry.namespace);
            let imported = origin.as_ref().and_then(Origin::server);
            let server = imported.filter(means_endpoint);
            let server = server.map_or_else(|| endpoint.as_written(), str::to_owned);
            secret::put(copy, SERVER, &server);
        }
        let adopted_at = SecretView::from(&*copy).annotation(marks::ADOPTED_AT);
        let is_argocds = adopted_at.is_some_and(|at| at == marks::digest(connection));
        if !(is_argocds
            && secret::text(copy, CONFIG).is_some()
            && secret::has_readable_config(copy))
        {
            copy.annotations_mut().remove(marks::ADOPTED_AT);
            secret::store_config(copy, connection);
        }
    }
}
