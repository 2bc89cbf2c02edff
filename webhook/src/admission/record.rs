//! The record of who changed or detached a cluster: a log line, an audit annotation and an Event.

use fleet_core::audit::Action;
use fleet_core::keys::annotation::TRIAL_FOR;
use k8s_openapi::api::core::v1::ObjectReference;

use super::review::Metadata;
use crate::events::Events;

/// What a write does to a cluster, should it be admitted.
pub(super) struct Record {
    cluster: ObjectReference,
    /// One action, or several with commas between them.
    pub action: String,
}

impl Record {
    /// A cluster on its way out has had its last record, and a trial is no cluster yet.
    pub fn new(
        (api_version, kind): (&str, &str),
        before: &Metadata,
        actions: &[Action],
    ) -> Option<Box<Self>> {
        if actions.is_empty()
            || before.is_terminating()
            || before.annotations.contains_key(TRIAL_FOR)
        {
            return None;
        }
        let cluster = ObjectReference {
            api_version: Some(api_version.to_owned()),
            kind: Some(kind.to_owned()),
            namespace: before.namespace.clone(),
            name: Some(before.name.clone()),
            uid: before.uid.clone(),
            ..ObjectReference::default()
        };
        let action = Vec::from_iter(actions.iter().map(|it| it.as_str())).join(",");
        Some(Box::new(Self { cluster, action }))
    }

    /// Unlike a refusal's, this line is never left out of the log.
    pub fn keep(&self, user: &str, events: &Events) {
        let Self { cluster, action } = self;
        tracing::info!(
            cluster = cluster.name,
            user,
            action,
            "a cluster was changed"
        );
        events.publish(
            cluster.clone(),
            "Normal",
            "ClusterChanged",
            format!("{action} by {user}"),
        );
    }
}
