//! Kubernetes events, written only when they differ from the last one.
//!
//! An event is about one object and one `action`, a word for the part of the work that it concerns.
//! Repeating the last event for that pair writes nothing, so a reconciler may report its state
//! each time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_client::{explain, status};
use fleet_core::{rules::Refusal, text::printable};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};

use super::key::Key;
use super::lock;
use crate::name::Name;

/// The API's limit.
const NOTE_BYTES: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(5);

/// The last reason and note, by the object's UID and the action.
type LastEvents = HashMap<(Option<String>, String), (String, String)>;

/// Publishes a controller's events. A failure to do so is logged and stops nothing; unless the
/// server refused the event, the next call tries again.
#[derive(Clone)]
pub struct Events {
    client: Client,
    reporter: Reporter,
    published: Arc<Mutex<HashMap<Key, LastEvents>>>,
}

impl Events {
    pub(super) fn new(client: Client, controller: Name, identity: &str) -> Self {
        let reporter = Reporter {
            controller: format!("kubectl-fleet.dev/{controller}"),
            instance: Some(identity.to_owned()),
        };
        Self {
            client,
            reporter,
            published: Arc::default(),
        }
    }

    /// A publisher for objects on another server, with its own record of the last events.
    pub fn on(&self, client: Client) -> Self {
        Self {
            client,
            reporter: self.reporter.clone(),
            published: Arc::default(),
        }
    }

    pub async fn normal(&self, about: &ObjectReference, action: &str, reason: &str, note: &str) {
        self.publish(EventType::Normal, about, action, reason, note)
            .await;
    }

    pub async fn warning(&self, about: &ObjectReference, action: &str, reason: &str, note: &str) {
        self.publish(EventType::Warning, about, action, reason, note)
            .await;
    }

    pub(crate) fn forget(&self, key: &Key) {
        lock(&self.published).remove(key);
    }

    pub async fn publish(
        &self,
        type_: EventType,
        about: &ObjectReference,
        action: &str,
        reason: &str,
        note: &str,
    ) {
        let key = Key::from(about);
        let note = Refusal::on_one_line(note);
        let note = printable(&note);
        let note = &note[..note.floor_char_boundary(NOTE_BYTES)];
        let topic = (about.uid.clone(), action.to_owned());
        let content = (reason.to_owned(), note.to_owned());
        let before = lock(&self.published)
            .entry(key.clone())
            .or_default()
            .insert(topic.clone(), content.clone());
        if before.as_ref() == Some(&content) {
            return;
        }
        tracing::info!(object = %key, reason, note, "event");
        let event = Event {
            type_,
            reason: content.0,
            note: Some(content.1),
            action: action.to_owned(),
            secondary: None,
        };
        // A recorder that is kept would fold a new note into an earlier event of the same reason.
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        let (error, code) =
            match tokio::time::timeout(TIMEOUT, recorder.publish(&event, about)).await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => (explain(&error), status(&error).map(|status| status.code)),
                Err(elapsed) => (elapsed.to_string(), None),
            };
        if matches!(code, None | Some(429 | 500..))
            && let Some(published) = lock(&self.published).get_mut(&key)
        {
            published.remove(&topic);
        }
        tracing::warn!(object = %key, reason, error, "cannot publish the event");
    }
}
