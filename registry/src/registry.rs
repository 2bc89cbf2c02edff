//! Reading and writing the hub's clusters.

use std::{sync::Arc, time::Duration};

use fleet_client::{found, has_code, probe};
use fleet_core::{ClusterName, Server, keys, secret::SecretView};
use fleet_tools::{
    Cluster, Member, Tool,
    argocd::ApplicationSet,
    copies::Clusters,
    ocm::ManagedCluster,
    rules::all_uses,
    usage::{Source, Usage, UsageUnknown, Use},
};
use k8s_openapi::api::{authorization::v1::ResourceAttributes, core::v1::Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, Preconditions},
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    api::{self, if_unchanged, optional},
    copies::{CopySnapshot, strays},
    deadline::Deadline,
    dry_run::DryRun,
    error::{Context, Error, Result},
    gateway::Gateway,
    hooks::Hooks,
    listing::{self, Kept},
    namespace,
    progress::{Notice, Progress},
    reservation::Reservation,
    settings::Settings,
    single_flight::SingleFlight,
    snapshot::Snapshot,
    token_index::{IndexedSecret, Place, TokenIndex},
    usage::{scan_sources, scan_sources_about},
};

pub struct Options {
    /// The registry namespace.
    pub namespace: String,
    /// Whether the first write may create that namespace.
    pub may_create_namespace: bool,
    /// How long the work on each cluster may take.
    pub timeout: Duration,
    /// For the clients of members.
    pub member_client: fleet_client::Options,
    pub progress: Arc<dyn Progress>,
}

/// The clusters in one namespace of one hub. It remembers the webhook's configuration and who
/// uses each cluster, so make one for each command or reconcile.
pub struct Registry {
    pub client: Client,
    /// Where `client` leads.
    pub server: Server,
    pub settings: Settings,
    pub options: Options,
    /// A controller puts the ones that it follows here.
    pub token_index: Arc<TokenIndex>,
    id: OnceCell<Option<String>>,
    hooks: OnceCell<Hooks>,
    may_update: OnceCell<bool>,
    usage: OnceCell<Result<Usage, UsageUnknown>>,
    application_sets: OnceCell<Result<Vec<ApplicationSet>, UsageUnknown>>,
    snapshots: SingleFlight<Option<Arc<Snapshot>>>,
    reservations: SingleFlight<Option<Vec<Reservation>>>,
    copies: SingleFlight<Arc<CopySnapshot>>,
    strays: OnceCell<Vec<Secret>>,
}

/// What became of a conditional delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Gone,
    /// A finalizer holds it.
    Terminating,
    /// Nothing was deleted: the object had changed or gone since it was read.
    Stale,
}

impl Registry {
    pub fn new(client: Client, server: Server, settings: Settings, options: Options) -> Self {
        Self {
            client,
            server,
            settings,
            options,
            token_index: Arc::default(),
            id: OnceCell::new(),
            hooks: OnceCell::new(),
            may_update: OnceCell::new(),
            usage: OnceCell::new(),
            application_sets: OnceCell::new(),
            snapshots: SingleFlight::default(),
            reservations: SingleFlight::default(),
            copies: SingleFlight::default(),
            strays: OnceCell::new(),
        }
    }

    pub fn namespace(&self) -> &str {
        &self.options.namespace
    }

    /// A deadline that starts now.
    pub fn deadline(&self) -> Deadline {
        Deadline::after(self.options.timeout)
    }

    pub(crate) fn report(&self, cluster: &str, notice: Notice<'_>) {
        self.options.progress.report(cluster, notice);
    }

    /// Says so if the hub, which is elsewhere, is to reach a member at a loopback address.
    pub(crate) fn report_loopback(&self, cluster: &str, server: &Server) {
        let stays_here = server.endpoint.is_loopback() && server.proxy.is_none();
        if stays_here && !self.server.endpoint.is_loopback() {
            self.report(cluster, Notice::LoopbackAddress);
        }
    }

    pub fn gateway(&self) -> Result<&Gateway> {
        self.settings.gateway.as_ref().ok_or(Error::NoGateway)
    }

    /// The hub's own cluster id, if the user may read it.
    pub async fn id(&self) -> Result<Option<&str>> {
        let id = self.id.get_or_try_init(|| probe::cluster_id(&self.client));
        Ok(id.await.context("cannot read the hub's id")?.as_deref())
    }

    pub(crate) async fn hooks(&self) -> Result<&Hooks> {
        self.hooks
            .get_or_try_init(|| Hooks::read(&self.client))
            .await
    }

    /// Who uses each cluster.
    pub async fn usage(&self) -> Result<&Usage, UsageUnknown> {
        let scan = || async { scan_sources(&self.client, self.usage_sources()?).await };
        self.usage
            .get_or_init(scan)
            .await
            .as_ref()
            .map_err(Clone::clone)
    }

    fn usage_sources(&self) -> Result<Vec<Source>, UsageUnknown> {
        if let Some(broken) = &self.settings.broken_policy {
            return Err(UsageUnknown::new("the usage rules", broken));
        }
        let mut sources = Source::all(&self.settings.policy);
        sources.extend(self.integration_sources()?);
        Ok(sources)
    }

    /// [`Self::uses_of`], for a command that only shows them, and for one cluster. It reads no other
    /// cluster's copies.
    pub async fn uses_of_one(&self, cluster: &str) -> Result<Vec<Use>, UsageUnknown> {
        let usage = scan_sources_about(&self.client, self.usage_sources()?, Some(cluster)).await?;
        all_uses(cluster, &usage, self.application_sets().await?)
    }

    /// Makes the next question about usage read the hub again.
    pub fn forget_usage(&mut self) {
        self.usage.take();
        self.application_sets.take();
    }

    /// All that a detach of the cluster would harm: its users, and the Applications that
    /// ApplicationSets make for it and deploy elsewhere.
    pub async fn uses_of(&self, cluster: &str) -> Result<Vec<Use>, UsageUnknown> {
        all_uses(cluster, self.usage().await?, self.application_sets().await?)
    }

    /// Every ApplicationSet, or none unless the fleet is published to Argo CD.
    pub async fn application_sets(&self) -> Result<&[ApplicationSet], UsageUnknown> {
        let mut entries = self.settings.integrations.published(Tool::ArgoCd);
        if entries.next().is_none() {
            return Ok(&[]);
        }
        let list = || crate::usage::application_sets(&self.client);
        let sets = self.application_sets.get_or_init(list).await;
        sets.as_deref().map_err(Clone::clone)
    }

    /// The sources of usage that the hub's integrations add.
    pub fn integration_sources(&self) -> Result<Vec<Source>, UsageUnknown> {
        match &self.settings.broken_integrations {
            Some(broken) => Err(broken.clone().into()),
            None => Ok(Source::of_integrations(
                &self.settings.integrations,
                self.namespace(),
            )),
        }
    }

    pub fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.namespace())
    }

    pub fn managed_clusters(&self) -> Api<ManagedCluster> {
        Api::all(self.client.clone())
    }

    /// The API of the object that has the cluster's metadata.
    fn api_of(&self, cluster: &Cluster) -> Api<DynamicObject> {
        match cluster.secret() {
            Some(_) => Api::namespaced_with(
                self.client.clone(),
                self.namespace(),
                &ApiResource::erase::<Secret>(&()),
            ),
            None => Api::all_with(self.client.clone(), &fleet_tools::ocm::managed_cluster()),
        }
    }

    /// The Secret of that name, whether or not it is a cluster.
    pub(crate) async fn secret(&self, name: &ClusterName) -> Result<Option<Secret>> {
        found(self.secrets().get(name.as_str()).await).context("cannot read the registry")
    }

    pub(crate) async fn managed_cluster(
        &self,
        name: &ClusterName,
    ) -> Result<Option<ManagedCluster>> {
        optional(self.managed_clusters().get(name.as_str()).await)
            .context("cannot read ManagedClusters")
    }

    /// The member of that name.
    pub async fn cluster(&self, name: &str) -> Result<Cluster> {
        if name == keys::LOCAL {
            return Err(Error::NamesTheHub);
        } else if crate::guarded::Guarded::is_named_by(name) {
            return Err(Error::OnlyGuarded);
        }
        let name = name.parse()?;
        let secret = self.secret(&name).await?;
        let managed = match secret.as_ref().map(SecretView::from) {
            Some(secret) if secret.is_cluster() && !secret.belongs_to_gateway_addon() => None,
            _ => self.managed_cluster(&name).await?,
        };
        Cluster::from_objects(secret, managed).ok_or_else(|| Error::NoSuchCluster {
            namespace: self.namespace().to_owned(),
        })
    }

    /// The same cluster as it is now. Another that has taken its name does not count.
    pub async fn reread(&self, cluster: &Cluster) -> Result<Cluster> {
        let now = self.cluster(cluster.name()).await?;
        let is_same = now.metadata().uid == cluster.metadata().uid;
        is_same.then_some(now).ok_or(Error::Conflict)
    }

    /// Every member, or those that match a label selector, by name.
    pub async fn clusters(&self, selector: Option<&str>) -> Result<Vec<Cluster>> {
        self.list(selector).await
    }

    /// What `list` shows of those. It is quicker than [`Self::clusters`].
    pub async fn members(&self, selector: Option<&str>) -> Result<Vec<Member>> {
        self.list(selector).await
    }

    async fn list<T: Kept>(&self, selector: Option<&str>) -> Result<Vec<T>> {
        let (secrets, managed) = (self.secrets(), self.managed_clusters());
        let listed = self
            .deadline()
            .run(listing::clusters(&secrets, &managed, selector));
        listed.await.context("cannot list the clusters")
    }

    /// Whether this is a hub already: it has the webhook, or a cluster that the user may see.
    pub async fn is_started(&self) -> Result<bool> {
        let one = ListParams::default()
            .labels(keys::label::CREDENTIAL_TYPE)
            .limit(1);
        let first = optional(self.secrets().list_metadata(&one).await)?;
        Ok(first.is_some_and(|list| !list.items.is_empty()) || self.hooks().await?.are_installed())
    }

    /// Whether this cluster is a member of some fleet, with a token that its hub minted.
    pub async fn is_a_member(&self) -> Result<bool> {
        Ok(crate::token::has_accounts(&self.client).await?)
    }

    /// The registry from a list that begins after this call. `None` if the user may not list it.
    pub(crate) async fn snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        self.snapshots.fresh(self.take_snapshot()).await
    }

    /// As [`Self::snapshot`], but it has only the reservations and the wanted clusters.
    pub(crate) async fn snapshot_of(
        &self,
        is_wanted: impl Fn(&IndexedSecret) -> bool,
    ) -> Result<Option<Snapshot>> {
        let read = async {
            // In this order, a reservation that is filled meanwhile is seen at least once.
            let secrets = self.secrets();
            let Some(reserved) = self
                .reservations
                .fresh(listing::reservations(&secrets))
                .await?
            else {
                return Ok(None);
            };
            let place = Place::Clusters(self.namespace().to_owned());
            let clusters = self.token_index.select(self, place, is_wanted).await?;
            Ok::<_, Error>(Some(Snapshot::of_indexed(reserved, &clusters)))
        };
        read.await.context("cannot list the clusters")
    }

    /// The registry at any time during this command. Never a ground for revoking anything.
    pub(crate) async fn earlier_snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        self.snapshots.any(self.take_snapshot()).await
    }

    async fn take_snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        let snapshot = listing::snapshot(&self.secrets(), &self.managed_clusters()).await;
        Ok(snapshot.context("cannot list the clusters")?.map(Arc::new))
    }

    /// The clusters' copies, from a read that begins after this call.
    pub async fn copies(&self) -> Result<Arc<CopySnapshot>> {
        let read = async { self.read_copies(None).await.map(Arc::new) };
        self.copies.fresh(read).await
    }

    /// As [`Self::copies`], but only good for how the copies of these clusters stand.
    pub async fn copies_of(&self, clusters: &Clusters) -> Result<CopySnapshot> {
        self.read_copies(Some(clusters)).await
    }

    async fn read_copies(&self, only: Option<&Clusters>) -> Result<CopySnapshot> {
        let read = CopySnapshot::read(&self.client, &self.settings, self.namespace(), only);
        read.await.context("cannot list the copies")
    }

    /// The copies outside the namespaces that are published to, if the user may list them.
    pub(crate) async fn strays(&self) -> Result<&[Secret]> {
        Ok(self.strays.get_or_try_init(|| strays::list(self)).await?)
    }

    /// Whether the user may change and delete Secrets, as reserving a name requires.
    pub(crate) async fn may_update(&self) -> Result<bool> {
        let may = |verb: &str| {
            let right = ResourceAttributes {
                namespace: Some(self.namespace().to_owned()),
                resource: Some("secrets".to_owned()),
                verb: Some(verb.to_owned()),
                ..ResourceAttributes::default()
            };
            api::may(&self.client, right)
        };
        let ask = || async {
            let answers = futures::future::try_join_all(["update", "patch", "delete"].map(may));
            Ok(!answers.await?.contains(&false))
        };
        self.may_update.get_or_try_init(ask).await.copied()
    }

    /// Creates `secret`, and the registry namespace with it if that is allowed.
    pub(crate) async fn create(&self, secret: &Secret, dry_run: DryRun) -> Result<Option<Secret>> {
        let (secrets, params) = (self.secrets(), dry_run.post());
        let mut created = dry_run.send(secrets.create(&params, secret)).await;
        if created.as_ref().is_err_and(|error| has_code(error, 404)) {
            if !self.options.may_create_namespace {
                return Err(Error::NoNamespace(self.namespace().to_owned()));
            }
            namespace::ensure_on_hub(&self.client, self.namespace(), dry_run).await?;
            // A namespace that a dry run made cannot hold anything.
            if dry_run.is_on() {
                return Ok(None);
            }
            created = secrets.create(&params, secret).await.map(Some);
        }
        if_unchanged(created)?.ok_or(Error::Conflict)
    }

    /// Replaces `secret`, unless it has changed since it was read. Gives what is stored then.
    pub(crate) async fn replace(&self, secret: &Secret, dry_run: DryRun) -> Result<Secret> {
        let (secrets, params, name) = (self.secrets(), dry_run.post(), secret.name_any());
        let replaced = dry_run.send(secrets.replace(&name, &params, secret)).await;
        let replaced = if_unchanged(replaced)?.ok_or(Error::Conflict)?;
        Ok(replaced.unwrap_or_else(|| secret.clone()))
    }

    /// Merges `changes` into the cluster's metadata, unless it has changed since it was read.
    /// `cluster` then has the metadata that is stored.
    pub(crate) async fn patch(
        &self,
        cluster: &mut Cluster,
        mut changes: Value,
        dry_run: DryRun,
    ) -> Result<()> {
        match &cluster.metadata().resource_version {
            Some(version) => changes["resourceVersion"] = json!(version),
            None => changes["uid"] = json!(cluster.metadata().uid),
        }
        let (params, patch) = (dry_run.patch(), Patch::Merge(json!({"metadata": changes})));
        let api = self.api_of(cluster);
        let send = api.patch_metadata(cluster.name(), &params, &patch);
        let stored = if_unchanged(dry_run.send(send).await)?.ok_or(Error::Conflict)?;
        if let Some(stored) = stored.filter(|_| !dry_run.is_on()) {
            *cluster.metadata_mut() = stored.metadata;
        }
        Ok(())
    }

    /// Deletes that very object, whatever has changed in it.
    pub async fn delete(&self, cluster: &Cluster, dry_run: DryRun) -> Result<Deletion> {
        self.delete_at(cluster, None, dry_run).await
    }

    /// Deletes the object, unless it has changed since it was read.
    pub(crate) async fn delete_unchanged(
        &self,
        cluster: &Cluster,
        dry_run: DryRun,
    ) -> Result<Deletion> {
        let version = cluster.metadata().resource_version.clone();
        self.delete_at(cluster, version, dry_run).await
    }

    async fn delete_at(
        &self,
        cluster: &Cluster,
        resource_version: Option<String>,
        dry_run: DryRun,
    ) -> Result<Deletion> {
        let (name, uid) = (cluster.name(), cluster.metadata().uid.clone());
        let params = dry_run.delete().preconditions(Preconditions {
            uid,
            resource_version,
        });
        let api = self.api_of(cluster);
        Ok(
            match if_unchanged(dry_run.send(api.delete(name, &params)).await)? {
                None => Deletion::Stale,
                // The answer is the object while it stays, and a Status once it is gone.
                Some(Some(answer)) if answer.is_left() => Deletion::Terminating,
                Some(_) => Deletion::Gone,
            },
        )
    }

    /// Stores `wanted`, in place of any `earlier` reservation of that name.
    pub(crate) async fn reserve(
        &self,
        wanted: &Reservation,
        earlier: Option<&Reservation>,
    ) -> Result<Reservation> {
        if let Some(earlier) = earlier
            && self.cancel(earlier).await? == Deletion::Terminating
        {
            return Err(Error::NameBeingDetached);
        }
        let stored = self.create(wanted.secret(), DryRun::Off).await?;
        stored
            .and_then(|stored| stored.try_into().ok())
            .ok_or(Error::Conflict)
    }

    /// Deletes a reservation, so that it can never be filled. One that has been filled stays.
    pub(crate) async fn cancel(&self, reservation: &Reservation) -> Result<Deletion> {
        self.delete_unchanged(&reservation.secret().clone().into(), DryRun::Off)
            .await
    }
}
