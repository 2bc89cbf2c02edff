//! One `publish` entry, what its namespace holds, and what each copy there needs next.

use std::collections::HashMap;

use fleet_core::Credential;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;

use super::{
    ClusterToCopy, Clusters, CopyRecord, CopyRecords, Format, Obstacle,
    clusters::is_chosen,
    marks::{self, cluster_of, has_other_source, other_registry},
    team::{self, TeamToken},
};
use crate::{
    Cluster, Tool,
    argocd::{
        limits::{LastSeen, Limits},
        listings::{Clash, Listing, Listings},
        origin::{belongs_to, is_imported, is_made_from, likeliest},
    },
    integrations::Publish,
    packed::PackedSecret,
};

/// What a destination keeps of any Secret in its namespace. Of those that are not its copies, no data.
#[derive(Clone)]
pub struct Found {
    pub name: String,
    copy: Option<PackedSecret>,
    listing: Option<Listing>,
}

impl Found {
    pub fn read(tool: Tool, mut secret: Secret) -> Self {
        Self {
            name: secret.name_any(),
            listing: Listing::of(&secret).filter(|_| tool == Tool::ArgoCd),
            copy: (Tool::of_copy(&secret) == Some(tool)).then(|| {
                secret.metadata.managed_fields = None;
                PackedSecret::new(secret)
            }),
        }
    }
}

/// A copy, and what is asked of it too often to unpack it each time.
struct Kept {
    secret: PackedSecret,
    cluster: String,
    has_team_token: bool,
}

/// What one cluster's copy needs next. Not `Debug`: it holds the credential.
pub enum Step {
    /// It has none, and is to have none.
    Nothing,
    InStep(Box<Secret>),
    Create(Box<Secret>),
    /// After a rename, `wanted` may be the copy of the cluster's new name.
    Update {
        copy: Box<Secret>,
        wanted: Box<Secret>,
    },
    /// The copy, which may be yet to be made, needs a new token of its team account.
    NeedsToken {
        /// After a rename, this may be the cluster under its new name.
        cluster: String,
        copy: Option<Box<Secret>>,
    },
    /// The cluster has left the registry or the selector. Another may have its name by now.
    Delete(Box<Secret>),
    /// The copy comes from another registry namespace, of which nothing is known here.
    Leave {
        copy: Box<Secret>,
        registry: String,
    },
    Blocked(Obstacle),
}

/// What is left of an update without its labels and annotations, if that is anything: the copy's
/// address and credential. A rule that refuses the labels must not hold up a renewal.
pub fn data_alone(copy: &Secret, wanted: &Secret) -> Option<Box<Secret>> {
    let mut alone = Box::new(copy.clone());
    alone.data.clone_from(&wanted.data);
    for key in [
        marks::ADOPTED_AT,
        marks::DERIVED_NAMESPACES,
        team::RENEW_AT,
        team::ISSUED_FOR,
    ] {
        match wanted.annotations().get(key) {
            Some(value) => alone.annotations_mut().insert(key.into(), value.clone()),
            None => alone.annotations_mut().remove(key),
        };
    }
    (wanted.data != copy.data && *alone != *wanted).then_some(alone)
}

/// For a Secret whose import has been overtaken: it is still Argo CD's own.
fn give_back(copy: &Secret) -> Step {
    let mut wanted = Box::new(copy.clone());
    marks::disown(&mut wanted);
    let copy = copy.clone().into();
    Step::Update { copy, wanted }
}

pub struct Destination {
    pub entry: Publish,
    format: &'static dyn Format,
    /// Every Secret in the namespace by name, whole if it is a copy.
    secrets: HashMap<String, Option<Kept>>,
    /// The names of each cluster's copies, in order. Only a clone by hand makes a second.
    copies: HashMap<String, Vec<String>>,
    listed: Listings,
    /// What is being written, and is not yet in `listed`.
    claimed: Listings,
    last_seen: LastSeen,
    /// By cluster: the team tokens that have been requested, and are not yet in a copy.
    requested: HashMap<String, TeamToken>,
}

impl Destination {
    pub fn new(
        format: &'static dyn Format,
        entry: Publish,
        found: impl IntoIterator<Item = Found>,
    ) -> Self {
        let mut destination = Self {
            entry,
            format,
            secrets: HashMap::new(),
            copies: HashMap::new(),
            listed: Listings::default(),
            claimed: Listings::default(),
            last_seen: LastSeen::default(),
            requested: HashMap::new(),
        };
        found
            .into_iter()
            .for_each(|found| destination.insert(found));
        destination
    }

    /// Starts again from a new list of the namespace.
    pub fn reset(&mut self, found: impl IntoIterator<Item = Found>) {
        *self = Self {
            last_seen: std::mem::take(&mut self.last_seen),
            ..Self::new(self.format, self.entry.clone(), [])
        };
        found.into_iter().for_each(|found| self.insert(found));
    }

    pub fn insert(&mut self, found: Found) {
        self.remove(&found.name);
        let kept = found.copy.and_then(|secret| {
            let copy = secret.unpack();
            let cluster = cluster_of(&copy)?.to_owned();
            if self.entry.kind == Tool::ArgoCd {
                self.last_seen.note(&copy);
            }
            if let Some(requested) = self.requested.get(&cluster)
                && TeamToken::of(&copy, self.format).is_some_and(|it| it.token == requested.token)
            {
                self.requested.remove(&cluster);
            }
            let names = self.copies.entry(cluster.clone()).or_default();
            // There is nearly always one, and a plain push would make room for four.
            names.reserve_exact(1);
            names.push(found.name.clone());
            names.sort();
            Some(Kept {
                secret,
                cluster,
                has_team_token: team::renew_at(&copy).is_some(),
            })
        });
        self.listed.set(&found.name, found.listing);
        self.secrets.insert(found.name, kept);
    }

    pub fn remove(&mut self, secret: &str) {
        self.listed.set(secret, None);
        self.release(secret);
        if let Some(Kept { cluster, .. }) = self.secrets.remove(secret).flatten()
            && let Some(names) = self.copies.get_mut(&cluster)
        {
            names.retain(|name| name != secret);
            if names.is_empty() {
                self.copies.remove(&cluster);
            }
        }
    }

    /// Answers [`Step::NeedsToken`].
    pub fn supply(&mut self, cluster: String, token: TeamToken) {
        self.requested.insert(cluster, token);
    }

    /// The record of `cluster` without this entry's team account, if that is on record and no copy
    /// needs it. Store it once the account has been removed.
    pub fn without_spare_account(
        &self,
        clusters: &Clusters,
        cluster: &Cluster,
    ) -> Option<CopyRecords> {
        let (name, entry) = (cluster.name(), &self.entry);
        let mut records = CopyRecords::of(cluster).ok()?;
        let record = records.entry(entry.kind, &entry.namespace);
        let is_due = entry.cluster_role.is_some() && clusters.chosen(name, entry).is_some();
        let with_token = self
            .secrets
            .values()
            .flatten()
            .filter(|it| it.has_team_token);
        let mut with_token = with_token.map(|it| it.secret.unpack());
        let is_spare = std::mem::take(&mut record.account)
            && !is_due
            && !with_token.any(|copy| is_made_from(&copy, cluster));
        is_spare.then_some(records)
    }

    /// Frees what is remembered of the copies of clusters that have left.
    pub fn prune(&mut self, clusters: &Clusters) {
        (self.requested).retain(|name, _| clusters.chosen(name, &self.entry).is_some());
        self.last_seen.prune(clusters, &self.entry.namespace);
    }

    /// Keeps other clusters off the server and name of a copy that is being written, until that
    /// Secret is next seen or the claim is released.
    pub fn claim(&mut self, wanted: &Secret) {
        self.claimed.set(&wanted.name_any(), Listing::of(wanted));
    }

    pub fn release(&mut self, secret: &str) {
        self.claimed.set(secret, None);
    }

    /// The cluster that the Secret of that name is a copy of.
    pub fn cluster_of(&self, secret: &str) -> Option<&str> {
        Some(&self.secrets.get(secret)?.as_ref()?.cluster)
    }

    /// The clusters that have a copy here, in no order.
    pub fn published(&self) -> impl ExactSizeIterator<Item = &str> {
        self.copies.keys().map(String::as_str)
    }

    /// Whether the Secret with the usual name of that cluster's copy is its copy, from `registry`.
    pub fn has_copy(&self, registry: &str, cluster: &str) -> bool {
        self.copy(&self.format.name_for(cluster))
            .is_some_and(|copy| {
                cluster_of(&copy) == Some(cluster) && other_registry(&copy, registry).is_none()
            })
    }

    fn copy(&self, secret: &str) -> Option<Secret> {
        Some(self.secrets.get(secret)?.as_ref()?.secret.unpack())
    }

    pub fn copies(&self) -> impl Iterator<Item = Secret> {
        self.secrets.values().flatten().map(|it| it.secret.unpack())
    }

    pub fn copy_of(&self, cluster: &str) -> Option<Secret> {
        let (names, usual) = (self.copies.get(cluster)?, self.format.name_for(cluster));
        self.copy(names.iter().find(|&it| *it == usual).or(names.first())?)
    }

    fn copies_of(&self, cluster: &str) -> impl Iterator<Item = Secret> {
        let names = self.copies.get(cluster).into_iter().flatten();
        names.filter_map(|name| self.copy(name))
    }

    pub fn plan(&self, clusters: &Clusters, name: &str) -> Step {
        let publish = |cluster: &Cluster, copy: Option<&Secret>| {
            self.publish(&clusters.namespace, cluster, copy)
                .unwrap_or_else(Step::Blocked)
        };
        let holder = clusters.get(name);
        // An imported Secret whose cluster no longer has this name.
        let is_orphan = |copy: &Secret| {
            is_imported(copy)
                && other_registry(copy, &clusters.namespace).is_none()
                && !holder
                    .as_ref()
                    .is_some_and(|cluster| belongs_to(copy, cluster))
        };
        for orphan in self.copies_of(name).filter(is_orphan) {
            if let Some(heir) = self.heir(clusters, &orphan) {
                return publish(&heir, Some(&orphan));
            }
            if marks::is_importing(&orphan) {
                return give_back(&orphan);
            }
        }
        let chosen = holder.as_ref().filter(|it| is_chosen(it, &self.entry));
        match (chosen, self.copy_of(name)) {
            (_, Some(copy)) if holder.is_some() && is_orphan(&copy) => {
                let secret = copy.name_any();
                Step::Blocked(Obstacle::OtherMember { secret })
            }
            (Some(cluster), copy) => publish(cluster, copy.as_ref()),
            (None, None) => Step::Nothing,
            (None, Some(copy)) => match other_registry(&copy, &clusters.namespace) {
                Some(registry) => Step::Leave {
                    registry: registry.to_owned(),
                    copy: copy.into(),
                },
                None if marks::is_importing(&copy) => give_back(&copy),
                None => Step::Delete(copy.into()),
            },
        }
    }

    /// Whether a Secret that is no copy of the cluster could stand in the way of its next step.
    /// If not, the plan is the same whether or not such Secrets have been read.
    pub fn depends_on_neighbours(&self, clusters: &Clusters, name: &str) -> bool {
        match self.plan(clusters, name) {
            Step::Create(_) | Step::NeedsToken { .. } => true,
            Step::Update { copy, wanted } => {
                Listing::of(&wanted).is_some_and(|it| it.adds_to(Listing::of(&copy).as_ref()))
            }
            _ => false,
        }
    }

    /// The record of `cluster` with this entry's part put right, unless that is right already.
    pub fn record(&self, clusters: &Clusters, cluster: &Cluster) -> Option<CopyRecords> {
        let mut records = CopyRecords::of(cluster).ok()?;
        let (name, entry) = (cluster.name(), &self.entry);
        let record = records.entry(entry.kind, &entry.namespace);
        // A copy that is being made again stays on record.
        let is_due = clusters.chosen(name, entry).is_some();
        let wanted = CopyRecord {
            published: self.own_copy(cluster).is_some() || record.published && is_due,
            limits: self.limits(cluster, record),
            account: record.account
                || is_due && entry.cluster_role.is_some() && cluster.secret().is_some(),
        };
        (std::mem::replace(record, wanted.clone()) != wanted).then_some(records)
    }

    /// The cluster, under any name, whose record must change before `copy` may go with its limits.
    pub fn record_before_delete(
        &self,
        clusters: &Clusters,
        copy: &Secret,
    ) -> Option<(Cluster, CopyRecords)> {
        if Limits::of(copy).is_empty() {
            return None;
        }
        let made_from = clusters.candidates_for(copy);
        let mut made_from = made_from.filter(|cluster| is_made_from(copy, cluster));
        made_from.find_map(|cluster| self.record(clusters, &cluster).map(|it| (cluster, it)))
    }

    /// The copy that has the name of `cluster` in its label, unless it is an earlier cluster's.
    fn own_copy(&self, cluster: &Cluster) -> Option<Secret> {
        let copy = self.copy_of(cluster.name());
        copy.filter(|copy| belongs_to(copy, cluster) && !has_other_source(copy, cluster))
    }

    /// The limits that the copy of `cluster` has, or last had.
    fn limits(&self, cluster: &Cluster, record: &CopyRecord) -> Limits {
        match self.own_copy(cluster) {
            Some(copy) if self.entry.kind == Tool::ArgoCd => Limits::of(&copy),
            _ => (self.last_seen.of(cluster, &self.entry.namespace))
                .unwrap_or(&record.limits)
                .clone(),
        }
    }

    /// The cluster that an imported Secret belongs to under its new name.
    fn heir(&self, clusters: &Clusters, copy: &Secret) -> Option<Cluster> {
        let lacks_copy = |cluster: &Cluster| {
            is_chosen(cluster, &self.entry)
                && !(self.copies_of(cluster.name())).any(|own| belongs_to(&own, cluster))
        };
        let candidates = Vec::from_iter(clusters.candidates_for(copy).filter(lacks_copy));
        likeliest(copy, &candidates).cloned()
    }

    fn publish(
        &self,
        registry: &str,
        cluster: &Cluster,
        copy: Option<&Secret>,
    ) -> Result<Step, Obstacle> {
        // An import that may yet be taken back must leave Argo CD with a credential that lasts.
        if self.entry.cluster_role.is_none() || copy.is_some_and(marks::is_importing) {
            return self.write(registry, cluster, copy, None);
        }
        let held = copy.and_then(|copy| TeamToken::of(copy, self.format));
        let requested = self.requested.get(cluster.name()).cloned();
        let is_due = |token: &TeamToken| token.renew_at <= Timestamp::now();
        // Only a copy that holds no fitting token takes one that is due already, as the placeholder is.
        let fresh = requested.clone().filter(|it| !is_due(it));
        let tokens = [fresh, held, requested.filter(|_| copy.is_some())]
            .into_iter()
            .flatten();
        let token = tokens.into_iter().find(|it| it.fits(cluster, &self.entry));
        Ok(
            match (self.write(registry, cluster, copy, token.as_ref())?, token) {
                (step @ Step::Delete(_), _) => step,
                (step, Some(token)) if !is_due(&token) || !matches!(step, Step::InStep(_)) => step,
                // Without a token, the step was planned only for its obstacles. It has the hub's credential.
                _ => Step::NeedsToken {
                    cluster: cluster.name().to_owned(),
                    copy: copy.cloned().map(Box::new),
                },
            },
        )
    }

    /// The step towards a copy that holds `token`, or without one the hub's credential.
    fn write(
        &self,
        registry: &str,
        cluster: &Cluster,
        copy: Option<&Secret>,
        token: Option<&TeamToken>,
    ) -> Result<Step, Obstacle> {
        let mut connection = self.format.express(cluster)?;
        if let Some(team) = token {
            connection.credential = Credential::Token(team.token.clone());
        }
        let source = ClusterToCopy {
            format: self.format,
            entry: &self.entry,
            registry,
            cluster,
            connection: &connection,
        };
        let Some(copy) = copy else {
            let mut wanted = source.new_copy();
            team::mark(&mut wanted, token);
            let record = CopyRecords::of(cluster)?.get(self.entry.kind, &self.entry.namespace);
            self.limits(cluster, &record).restore(&mut wanted);
            self.require_no_clash(cluster, None, &wanted)?;
            let secret = wanted.name_any();
            if self.secrets.contains_key(&secret) {
                return Err(Obstacle::NameTaken { secret });
            }
            return Ok(Step::Create(wanted.into()));
        };
        // The name may now mean another member, and the copy's users would follow it there.
        let has_moved = || self.format.endpoint(copy).as_ref() != Some(&connection.server.endpoint);
        if let Some(other) = other_registry(copy, registry).filter(|_| has_moved()) {
            return Err(Obstacle::OtherRegistry {
                secret: copy.name_any(),
                registry: other.to_owned(),
            });
        }
        if has_other_source(copy, cluster) && has_moved() {
            return Ok(Step::Delete(copy.clone().into()));
        }
        let mut wanted = Box::new(source.over(copy.clone()));
        team::mark(&mut wanted, token);
        if *wanted == *copy {
            return Ok(Step::InStep(wanted));
        }
        self.require_no_clash(cluster, Some(copy), &wanted)?;
        let copy = copy.clone().into();
        Ok(Step::Update { copy, wanted })
    }

    fn require_no_clash(
        &self,
        cluster: &Cluster,
        copy: Option<&Secret>,
        wanted: &Secret,
    ) -> Result<(), Obstacle> {
        let (secret, before) = (wanted.name_any(), copy.and_then(Listing::of));
        let clash = Listing::of(wanted).and_then(|wanted| {
            let listed = self.listed.clash(None, before.as_ref(), &wanted);
            listed.or_else(|| self.claimed.clash(Some(&secret), before.as_ref(), &wanted))
        });
        clash.map_or(Ok(()), |clash| Err(self.obstacle(cluster, &clash)))
    }

    fn obstacle(&self, cluster: &Cluster, clash: &Clash<'_>) -> Obstacle {
        let former = cluster.former_name();
        let (field, secret) = (clash.field, clash.secret.to_owned());
        match clash.copy_of.map(str::to_owned) {
            Some(cluster) if former == Some(&cluster) => Obstacle::Renaming { secret, cluster },
            Some(cluster) => Obstacle::Duplicate {
                field,
                secret,
                cluster,
            },
            None => Obstacle::KnownToArgoCd {
                field,
                namespace: self.entry.namespace.clone(),
                secret,
            },
        }
    }
}
