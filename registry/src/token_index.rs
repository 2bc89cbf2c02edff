//! Which of the hub's Secrets hold which minted token, at a cost that does not grow with the fleet.
//!
//! Any cluster or copy may hold a token, so before one is revoked the answer must cover them all, as
//! they are after the question was asked. A list gives that. So does an index that has every change
//! up to some version, together with a replay from there to the version of a consistent read. If the
//! replay fails for any reason, the list decides. A stale index can therefore only cost time.

use std::collections::{BTreeSet, HashMap};
use std::future::ready;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fleet_client::query::{ApiError, Form, Query};
use fleet_client::watch::{Change, Event, Listing, Position, Source, Watcher, catch_up};
use fleet_core::json::Node;
use fleet_core::keys::{LOCAL, label};
use fleet_core::minted::Minted;
use fleet_tools::{Tool, copies::cluster_of};
use futures::future::Either;
use futures::stream::{self, Stream, StreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};
use tokio::time::timeout;

use crate::api::{Revision, decode, query_failure, secrets_in};
use crate::copies::token_in;
use crate::policy::Follower;
use crate::registry::Registry;
use crate::single_flight::SingleFlight;

/// A replay waits about a second for the API server's bookmark. So few Secrets are listed sooner.
const ALWAYS_LISTED: usize = 100;
const REPLAY_PATIENCE: Duration = Duration::from_secs(5);

/// Some Secrets of one namespace.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place {
    Clusters(String),
    Copies(String),
}

/// What one Secret holds.
pub(crate) struct IndexedSecret {
    pub name: String,
    pub revision: Option<Revision>,
    /// The UID of a minted token's account, and the name of its Secret on the member.
    pub token: Option<(String, String)>,
    /// For a copy: its tool and its cluster.
    pub copy: Option<(Tool, String)>,
}

type ByName = HashMap<String, Arc<IndexedSecret>>;

/// Has every change up to `version`.
#[derive(Clone)]
struct Table {
    version: String,
    by_name: ByName,
}

struct Index {
    place: Place,
    table: Mutex<Option<Arc<Table>>>,
    /// Whether a watch keeps `table`. If not, each answer leaves what it has learned there.
    is_watched: bool,
    lists: SingleFlight<Arc<Table>>,
    /// On an etcd that reports no progress every replay times out. A command has little time, so it
    /// only lists after that. A controller tries each time, since its machine may just have been busy.
    has_given_up_replays: AtomicBool,
}

/// An index for each place. A command fills them as it asks, and a controller [follows](Self::follow).
#[derive(Default)]
pub struct TokenIndex(Mutex<HashMap<Place, Arc<Index>>>);

impl TokenIndex {
    /// Keeps the indexes of the registry and of the namespaces that are published to, without end.
    pub async fn follow(&self, policy: &Follower) {
        // It does not resume, since versions stand for other changes once etcd has been restored.
        let watcher = Watcher::new(policy.watcher().client().clone());
        let updates = stream::select(
            policy.updates().map(Either::Left),
            policy.integration_updates().map(Either::Right),
        );
        let (mut clusters, mut copies, mut last) = (None, Vec::new(), BTreeSet::new());
        let places = updates.filter_map(move |update| {
            match update {
                Either::Left(policy) => clusters = Some(Place::Clusters(policy.namespace().into())),
                Either::Right(integrations) => {
                    let entries = integrations.publish.iter();
                    let entries = entries.filter(|entry| entry.kind.format().is_some());
                    copies = Vec::from_iter(entries.map(|it| Place::Copies(it.namespace.clone())));
                }
            }
            let places = BTreeSet::from_iter(clusters.iter().chain(&copies).cloned());
            ready((std::mem::replace(&mut last, places.clone()) != places).then_some(places))
        });
        let watches = crate::watch::switch(places.boxed(), |places| {
            let mut indexes = lock(&self.0);
            *indexes = (places.into_iter())
                .map(|place| (place.clone(), Index::new(place, true)))
                .collect();
            let watches = indexes
                .values()
                .map(|it| Arc::clone(it).watch(&watcher).boxed());
            stream::select_all(watches).boxed()
        });
        watches.collect().await
    }

    /// The wanted Secrets of `place`, as they all were at one moment after this call began.
    pub(crate) async fn select(
        &self,
        registry: &Registry,
        place: Place,
        is_wanted: impl Fn(&IndexedSecret) -> bool,
    ) -> kube::Result<Vec<Arc<IndexedSecret>>> {
        let index = Arc::clone(
            (lock(&self.0).entry(place)).or_insert_with_key(|it| Index::new(it.clone(), false)),
        );
        // Most of a short `--timeout` is left for the list.
        let (hub, patience) = (
            &registry.client,
            REPLAY_PATIENCE.min(registry.options.timeout / 6),
        );
        let mut replayed = None;
        if !index.has_given_up_replays.load(Relaxed) {
            match timeout(patience, index.replay(hub, &is_wanted)).await {
                Ok(found) => replayed = found,
                Err(_) => index.has_given_up_replays.store(!index.is_watched, Relaxed),
            }
        }
        let found = match replayed {
            Some(found) => found,
            _ => index
                .list(hub)
                .await
                .map_err(query_failure)?
                .select(&is_wanted),
        };
        let mut found = Vec::from_iter(found.into_values());
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }
}

impl Index {
    fn new(place: Place, is_watched: bool) -> Arc<Self> {
        Arc::new(Self {
            place,
            table: Mutex::default(),
            is_watched,
            lists: SingleFlight::default(),
            has_given_up_replays: AtomicBool::new(false),
        })
    }

    fn watch(self: Arc<Self>, watcher: &Watcher) -> impl Stream<Item = ()> + use<> {
        let events = watcher.watch_versions(self.place.clone());
        events.map(move |(event, version)| {
            let mut slot = lock(&self.table);
            let Some(version) = version else {
                return *slot = None;
            };
            match (event, slot.as_mut().map(Arc::make_mut)) {
                (Event::Reset(all), _) => *slot = Some(Table::new(version, all).into()),
                (Event::Apply(one), Some(table)) => {
                    table.advance(version, [(one.name.clone(), Some(one))]);
                }
                (Event::Delete(one), Some(table)) => {
                    table.advance(version, [(one.name.clone(), None)]);
                }
                (_, Some(table)) => table.version = version,
                (_, None) => {}
            }
        })
    }

    async fn list(&self, hub: &Client) -> Result<Arc<Table>, ApiError> {
        let list = async {
            let (version, all) = self.place.read_all(hub).await?;
            let table = Arc::new(Table::new(version, all));
            if !self.is_watched {
                *lock(&self.table) = Some(Arc::clone(&table));
            }
            Ok(table)
        };
        self.lists.fresh(list).await
    }

    /// `None` if the place must be listed instead.
    async fn replay(
        &self,
        hub: &Client,
        is_wanted: &impl Fn(&IndexedSecret) -> bool,
    ) -> Option<ByName> {
        // The table is read first, so that it has nothing later than the replay will bring.
        let (version, mut found) = {
            let slot = lock(&self.table);
            let table = slot
                .as_ref()
                .filter(|it| it.by_name.len() > ALWAYS_LISTED)?;
            (table.version.clone(), table.select(is_wanted))
        };
        let one_name = secrets_in(self.place.namespace(), Form::Metadata).named(LOCAL);
        let from = Position {
            query: self.place.query(),
            version: version.clone(),
        };
        let mut changes = Vec::new();
        let replay = catch_up(hub, from, &one_name, |change| {
            let (Change::Apply(object) | Change::Delete(object)) = change;
            let exists = matches!(change, Change::Apply(_));
            let read = self.place.read(object).ok();
            changes.push(read.map(|it| (it.name.clone(), exists.then_some(it))));
        });
        let latest = replay.await.ok()?;
        let changes: Vec<_> = changes.into_iter().collect::<Option<_>>()?;
        for (name, now) in changes.iter().cloned() {
            set(&mut found, name, now.filter(|it| is_wanted(it)));
        }
        let mut slot = lock(&self.table);
        if let Some(table) = slot
            .as_mut()
            .filter(|it| !self.is_watched && it.version == version)
        {
            Arc::make_mut(table).advance(latest, changes);
        }
        Some(found)
    }
}

impl Table {
    fn new(version: String, all: Vec<Arc<IndexedSecret>>) -> Self {
        let by_name = all.into_iter().map(|it| (it.name.clone(), it)).collect();
        Self { version, by_name }
    }

    fn advance(
        &mut self,
        version: String,
        changes: impl IntoIterator<Item = (String, Option<Arc<IndexedSecret>>)>,
    ) {
        self.version = version;
        for (name, now) in changes {
            set(&mut self.by_name, name, now);
        }
    }

    fn select(&self, is_wanted: &impl Fn(&IndexedSecret) -> bool) -> ByName {
        let wanted = self.by_name.values().filter(|it| is_wanted(it));
        wanted.map(|it| (it.name.clone(), Arc::clone(it))).collect()
    }
}

fn set(by_name: &mut ByName, name: String, now: Option<Arc<IndexedSecret>>) {
    match now {
        Some(now) => by_name.insert(name, now),
        None => by_name.remove(&name),
    };
}

impl Place {
    fn namespace(&self) -> &str {
        let (Self::Clusters(namespace) | Self::Copies(namespace)) = self;
        namespace
    }

    fn query(&self) -> Query {
        secrets_in(self.namespace(), Form::Whole).labelled(match self {
            Self::Clusters(_) => label::CREDENTIAL_TYPE,
            Self::Copies(_) => label::COPY_OF,
        })
    }

    async fn read_all(&self, hub: &Client) -> Result<(String, Vec<Arc<IndexedSecret>>), ApiError> {
        let (query, mut all) = (self.query(), Vec::new());
        let version = query.list(hub, |it| all.push(self.read(it))).await?;
        Ok((version, all.into_iter().collect::<Result<_, _>>()?))
    }
}

impl Source for Place {
    type Item = Arc<IndexedSecret>;

    fn name(&self) -> String {
        format!("the tokens in {}", self.namespace())
    }

    async fn list(&mut self, client: &Client) -> Result<Listing<Self::Item>, ApiError> {
        let ((version, items), query) = (self.read_all(client).await?, self.query());
        let position = Some(Position { query, version });
        Ok(Listing { items, position })
    }

    fn read(&self, object: Node<'_>) -> Result<Self::Item, ApiError> {
        let secret: Secret = decode(object)?;
        let (token, copy) = match self {
            Self::Clusters(_) => (Minted::of((&secret).into()), None),
            Self::Copies(_) => {
                let cluster = cluster_of(&secret).map(str::to_owned);
                (token_in(&secret), Tool::of_copy(&secret).zip(cluster))
            }
        };
        Ok(Arc::new(IndexedSecret {
            name: secret.name_any(),
            revision: Revision::of(&secret.metadata).filter(|_| copy.is_none()),
            token: token.map(|it| (it.account_uid, it.secret)),
            copy,
        }))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
