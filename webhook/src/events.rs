//! Writing Events in the background, so that no review waits for one.

use fleet_core::keys::WEBHOOK;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::mpsc::{Sender, channel};

use crate::util::describe;

/// Room for a batch command over the largest fleet.
const MOST_WAITING: usize = 8192;
const WRITES_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Events(Sender<Box<Event>>);

impl Events {
    pub fn start(client: Client) -> Self {
        let (sender, mut receiver) = channel(MOST_WAITING);
        let waiting = stream::poll_fn(move |context| receiver.poll_recv(context));
        tokio::spawn(
            waiting.for_each_concurrent(WRITES_AT_ONCE, move |event| write(client.clone(), event)),
        );
        Self(sender)
    }

    /// `type_` is `Normal` or `Warning`.
    pub fn publish(&self, about: ObjectReference, type_: &str, reason: &str, message: String) {
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{WEBHOOK}-")),
                ..ObjectMeta::default()
            },
            involved_object: about,
            type_: Some(type_.into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource {
                component: Some(WEBHOOK.into()),
                host: None,
            }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        if self.0.try_send(event.into()).is_err() {
            tracing::warn!(
                reason,
                "too many events wait to be written, so one is left out"
            );
        }
    }
}

async fn write(client: Client, event: Box<Event>) {
    // Kubernetes keeps the Events of cluster-scoped objects there.
    let namespace = event
        .involved_object
        .namespace
        .as_deref()
        .unwrap_or("default");
    if let Err(error) = Api::namespaced(client, namespace)
        .create(&PostParams::default(), &*event)
        .await
    {
        tracing::warn!(reason = event.reason, error = %describe(error), "cannot write an event");
    }
}
