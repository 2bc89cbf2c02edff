//! Following the hub's policy, with an Event for each broken edit.

use std::sync::Arc;

use fleet_client::watch::Watcher;
use fleet_core::keys::{POLICY, SYSTEM_NAMESPACE, WEBHOOK};
use fleet_registry::policy::Follower;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::PostParams;
use kube::{Api, Client, Resource};

use crate::util::describe;

/// Follows the policy in the background until the process ends.
pub fn start(client: Client) -> Arc<Follower> {
    let follower =
        Follower::new(Watcher::new(client.clone())).on_broken(move |config_map, broken| {
            tokio::spawn(report(
                client.clone(),
                config_map.clone(),
                broken.to_string(),
            ));
        });
    let follower = Arc::new(follower);
    let running = Arc::clone(&follower);
    tokio::spawn(async move { running.run().await });
    follower
}

/// Puts the fault where its author will look: `kubectl describe` of the ConfigMap.
async fn report(client: Client, config_map: ConfigMap, message: String) {
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{POLICY}-")),
            ..ObjectMeta::default()
        },
        involved_object: config_map.object_ref(&()),
        type_: Some("Warning".into()),
        reason: Some("BrokenPolicy".into()),
        message: Some(message),
        source: Some(EventSource {
            component: Some(WEBHOOK.into()),
            host: None,
        }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    if let Err(error) = Api::namespaced(client, SYSTEM_NAMESPACE)
        .create(&PostParams::default(), &event)
        .await
    {
        tracing::warn!(error = %describe(error), "cannot record an event for the broken policy");
    }
}
