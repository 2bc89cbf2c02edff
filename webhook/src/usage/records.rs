//! A source of usage as something to watch, whether or not its CRD is installed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_client::query::ApiError;
use fleet_client::watch::{self, Listing, Position};
use fleet_core::json::Node;
use fleet_registry::usage::Collection;
use fleet_tools::usage::{Entry, Source};
use kube::Client;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::util::lock;

/// How often to look for a missing CRD. No verdict waits for this.
const CRD_POLL: Duration = Duration::from_secs(15);

pub struct Records {
    source: Source,
    /// Where the last list found the source.
    collection: Arc<Mutex<Option<Collection>>>,
    is_crd_missing: bool,
    crd_seen: Arc<Notify>,
}

impl Records {
    /// `crd_seen` ends the wait for a missing CRD.
    pub fn new(
        source: Source,
        collection: Arc<Mutex<Option<Collection>>>,
        crd_seen: Arc<Notify>,
    ) -> Self {
        Self {
            source,
            collection,
            is_crd_missing: false,
            crd_seen,
        }
    }
}

impl watch::Source for Records {
    type Item = Entry;

    fn name(&self) -> String {
        self.source.to_string()
    }

    async fn list(&mut self, client: &Client) -> Result<Listing<Entry>, ApiError> {
        if std::mem::take(&mut self.is_crd_missing) {
            let _ = timeout(CRD_POLL, self.crd_seen.notified()).await;
        }
        let failed = |unknown| ApiError::failed(&unknown);
        let located = Collection::locate(&self.source, client)
            .await
            .map_err(failed)?;
        let located = located.map(Collection::compact);
        let (mut items, mut position) = (Vec::new(), None);
        if let Some(collection) = &located {
            let form = collection.form();
            let listed =
                collection.list(client, form, |object| items.push(collection.entry(object)));
            position = listed.await.map_err(failed)?.map(|version| Position {
                query: collection.query(form),
                version,
            });
        }
        self.is_crd_missing = position.is_none();
        *lock(&self.collection) = located;
        Ok(Listing { items, position })
    }

    fn read(&self, object: Node<'_>) -> Result<Entry, ApiError> {
        let record = lock(&self.collection)
            .as_ref()
            .map(|found| found.entry(object));
        record.ok_or_else(|| ApiError::Failed("a change came before any list".into()))
    }
}
