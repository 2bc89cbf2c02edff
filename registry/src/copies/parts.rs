//! Reading a namespace that is published to, without reading other tools' Secrets whole.
//!
//! A copy shares its namespace with whatever else is there, such as Helm's releases, which can take
//! hundreds of megabytes. Only their names matter, since one may be the name of a copy.

use fleet_client::query::{Form, Query};
use fleet_client::watch::{Event, Watcher};
use fleet_core::keys::label::COPY_OF;
use fleet_tools::{Tool, argocd::secret::TYPE_LABEL, copies::Found};
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, core::PartialObjectMeta};

use crate::api::{self, query_failure, secrets_in};

/// The Secrets of one namespace that a label selector finds.
pub struct Part {
    query: Query,
    form: Form,
}

impl Part {
    pub(super) fn new(namespace: &str, selector: &str, form: Form) -> Self {
        let query = secrets_in(namespace, form).labelled(selector);
        Self { query, form }
    }

    /// Between them, these have each Secret of the namespace once.
    pub fn all(tool: Tool, namespace: &str) -> Vec<Self> {
        let part = |selector: &str, form| Self::new(namespace, selector, form);
        let (key, value) = TYPE_LABEL;
        match tool {
            // An import turns one of Argo CD's clusters into a copy. Both are in one part, so that no
            // reader finds that Secret in none, and makes a second.
            Tool::ArgoCd => vec![
                part(&format!("{key}={value}"), Form::Whole),
                part(&format!("{key}!={value},{COPY_OF}"), Form::Whole),
                part(&format!("{key}!={value},!{COPY_OF}"), Form::Metadata),
            ],
            _ => vec![
                part(COPY_OF, Form::Whole),
                part(&format!("!{COPY_OF}"), Form::Metadata),
            ],
        }
    }

    pub fn watch(self, watcher: &Watcher, tool: Tool) -> BoxStream<'static, Event<Found>> {
        match self.form {
            Form::Whole => watcher.objects(self.query, move |it| Found::read(tool, it)),
            Form::Metadata => watcher.objects(self.query, move |it| Found::read(tool, bare(it))),
        }
    }

    /// A consistent list, of which only one Secret is in memory at a time.
    pub(super) async fn list(
        &self,
        hub: &Client,
        mut visit: impl FnMut(Secret),
    ) -> kube::Result<()> {
        let mut decoded = Ok(());
        let listed = self.query.list(hub, |object| {
            let secret = match self.form {
                Form::Whole => api::decode(object),
                Form::Metadata => api::decode(object).map(bare),
            };
            match secret {
                Ok(secret) => visit(secret),
                Err(error) => decoded = Err(error),
            }
        });
        listed.await.and(decoded).map_err(query_failure)
    }
}

fn bare(secret: PartialObjectMeta<Secret>) -> Secret {
    Secret {
        metadata: secret.metadata,
        ..Secret::default()
    }
}
