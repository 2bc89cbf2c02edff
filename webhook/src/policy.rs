//! Following the hub's policy, with an Event for each broken edit.

use std::sync::Arc;

use fleet_client::watch::Watcher;
use fleet_registry::policy::Follower;
use kube::{Client, Resource};

use crate::events::Events;

/// Follows the policy in the background until the process ends.
pub fn start(client: Client) -> Arc<Follower> {
    let events = Events::start(client.clone());
    // The fault goes where its author will look: `kubectl describe` of the ConfigMap.
    let follower = Follower::new(Watcher::new(client)).on_broken(move |config_map, broken| {
        events.publish(
            config_map.object_ref(&()),
            "Warning",
            "BrokenPolicy",
            broken.to_string(),
        );
    });
    let follower = Arc::new(follower);
    let running = Arc::clone(&follower);
    tokio::spawn(async move { running.run().await });
    follower
}
