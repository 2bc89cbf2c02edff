//! One `publish` entry, what its namespace holds, and what each copy there needs next.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fleet_core::{Credential, keys::annotation};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;

use super::{
    CopyRecord, CopyRecords, Format, Obstacle, Rendering,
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
};

/// The clusters of one registry namespace.
#[derive(Default)]
pub struct Clusters {
    pub namespace: String,
    pub by_name: BTreeMap<String, Cluster>,
}

impl Clusters {
    pub fn new(namespace: &str, clusters: impl IntoIterator<Item = Cluster>) -> Self {
        let named = |cluster: Cluster| (cluster.name().to_owned(), cluster);
        Self {
            namespace: namespace.to_owned(),
            by_name: clusters.into_iter().map(named).collect(),
        }
    }

    /// The cluster of that name, if `entry` is to publish it.
    pub fn chosen(&self, name: &str, entry: &Publish) -> Option<&Cluster> {
        self.by_name.get(name).filter(|cluster| {
            entry.selects(cluster.labels()) && cluster.annotation(annotation::TRIAL_FOR).is_none()
        })
    }
}

/// What a destination keeps of any Secret in its namespace. Of those that are not its copies, no data.
pub struct Found {
    pub name: String,
    copy: Option<Box<Secret>>,
    listing: Option<Listing>,
}

impl Found {
    pub fn read(tool: Tool, mut secret: Secret) -> Self {
        Self {
            name: secret.name_any(),
            listing: Listing::of(&secret).filter(|_| tool == Tool::ArgoCd),
            copy: (Tool::of_copy(&secret) == Some(tool)).then(|| {
                secret.metadata.managed_fields = None;
                secret.into()
            }),
        }
    }
}

/// What one cluster's copy needs next. Not `Debug`: it holds the credential.
pub enum Step<'a> {
    /// It has none, and is to have none.
    Nothing,
    InStep(&'a Secret),
    Create(Box<Secret>),
    /// After a rename, `wanted` may be the copy of the cluster's new name.
    Update {
        copy: &'a Secret,
        wanted: Box<Secret>,
    },
    /// The copy, which may be yet to be made, needs a new token of its team account.
    NeedsToken {
        /// After a rename, this may be the cluster under its new name.
        cluster: String,
        copy: Option<&'a Secret>,
    },
    /// The cluster has left the registry or the selector. Another may have its name by now.
    Delete(&'a Secret),
    /// The copy comes from another registry namespace, of which nothing is known here.
    Leave {
        copy: &'a Secret,
        registry: &'a str,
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
fn give_back(copy: &Secret) -> Step<'_> {
    let mut wanted = Box::new(copy.clone());
    marks::disown(&mut wanted);
    Step::Update { copy, wanted }
}

pub struct Destination {
    pub entry: Publish,
    format: &'static dyn Format,
    /// Every Secret in the namespace by name, whole if it is a copy.
    secrets: HashMap<String, Option<Box<Secret>>>,
    /// The names of each cluster's copies. Only a clone by hand makes a second.
    copies: HashMap<String, BTreeSet<String>>,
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
        if let Some(copy) = found
            .copy
            .as_ref()
            .filter(|_| self.entry.kind == Tool::ArgoCd)
        {
            self.last_seen.note(copy);
        }
        if let Some(cluster) = found.copy.as_deref().and_then(cluster_of) {
            let held = found
                .copy
                .as_deref()
                .and_then(|it| TeamToken::of(it, self.format));
            if held.map(|it| it.token).as_ref() == self.requested.get(cluster).map(|it| &it.token) {
                self.requested.remove(cluster);
            }
            let names = self.copies.entry(cluster.to_owned()).or_default();
            names.insert(found.name.clone());
        }
        self.listed.set(&found.name, found.listing);
        self.secrets.insert(found.name, found.copy);
    }

    pub fn remove(&mut self, secret: &str) {
        self.listed.set(secret, None);
        self.release(secret);
        let copy = self.secrets.remove(secret).flatten();
        if let Some(cluster) = copy.as_deref().and_then(cluster_of)
            && let Some(names) = self.copies.get_mut(cluster)
        {
            names.remove(secret);
            if names.is_empty() {
                self.copies.remove(cluster);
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
        let holds_its_token =
            |copy: &Secret| team::renew_at(copy).is_some() && is_made_from(copy, cluster);
        let is_spare =
            std::mem::take(&mut record.account) && !is_due && !self.copies().any(holds_its_token);
        is_spare.then_some(records)
    }

    /// Frees what is remembered of the copies of clusters that have left.
    pub fn prune(&mut self, clusters: &Clusters) {
        (self.requested).retain(|name, _| clusters.chosen(name, &self.entry).is_some());
        (self.last_seen).prune(clusters.by_name.values(), &self.entry.namespace);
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
        cluster_of(self.secrets.get(secret)?.as_deref()?)
    }

    /// The clusters that have a copy here, in no order.
    pub fn published(&self) -> impl ExactSizeIterator<Item = &str> {
        self.copies.keys().map(String::as_str)
    }

    /// Whether the Secret with the usual name of that cluster's copy is its copy, from `registry`.
    pub fn has_copy(&self, registry: &str, cluster: &str) -> bool {
        let secret = self.secrets.get(&self.format.name_for(cluster));
        secret.and_then(Option::as_deref).is_some_and(|copy| {
            cluster_of(copy) == Some(cluster) && other_registry(copy, registry).is_none()
        })
    }

    pub fn copies(&self) -> impl Iterator<Item = &Secret> {
        self.secrets.values().filter_map(Option::as_deref)
    }

    pub fn copy_of(&self, cluster: &str) -> Option<&Secret> {
        let names = self.copies.get(cluster)?;
        let name = names.get(&self.format.name_for(cluster));
        self.secrets.get(name.or(names.first())?)?.as_deref()
    }

    fn copies_of(&self, cluster: &str) -> impl Iterator<Item = &Secret> {
        let names = self.copies.get(cluster).into_iter().flatten();
        names.filter_map(|name| self.secrets.get(name)?.as_deref())
    }

    pub fn plan<'a>(&'a self, clusters: &Clusters, name: &str) -> Step<'a> {
        let publish = |cluster, copy| {
            self.publish(&clusters.namespace, cluster, copy)
                .unwrap_or_else(Step::Blocked)
        };
        let holder = clusters.by_name.get(name);
        // An imported Secret whose cluster no longer has this name.
        let is_orphan = |copy: &&Secret| {
            is_imported(copy)
                && other_registry(*copy, &clusters.namespace).is_none()
                && !holder.is_some_and(|cluster| belongs_to(copy, cluster))
        };
        for orphan in self.copies_of(name).filter(is_orphan) {
            if let Some(heir) = self.heir(clusters, orphan) {
                return publish(heir, Some(orphan));
            }
            if marks::is_importing(orphan) {
                return give_back(orphan);
            }
        }
        let copy = self.copy_of(name);
        match (clusters.chosen(name, &self.entry), copy) {
            (_, Some(copy)) if holder.is_some() && is_orphan(&copy) => {
                let secret = copy.name_any();
                Step::Blocked(Obstacle::OtherMember { secret })
            }
            (Some(cluster), _) => publish(cluster, copy),
            (None, None) => Step::Nothing,
            (None, Some(copy)) => match other_registry(copy, &clusters.namespace) {
                Some(registry) => Step::Leave { copy, registry },
                None if marks::is_importing(copy) => give_back(copy),
                None => Step::Delete(copy),
            },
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
    pub fn record_before_delete<'c>(
        &self,
        clusters: &'c Clusters,
        copy: &Secret,
    ) -> Option<(&'c Cluster, CopyRecords)> {
        if Limits::of(copy).is_empty() {
            return None;
        }
        let made_from = clusters.by_name.values();
        let mut made_from = made_from.filter(|cluster| is_made_from(copy, cluster));
        made_from.find_map(|cluster| Some((cluster, self.record(clusters, cluster)?)))
    }

    /// The copy that has the name of `cluster` in its label, unless it is an earlier cluster's.
    fn own_copy(&self, cluster: &Cluster) -> Option<&Secret> {
        let copy = self.copy_of(cluster.name());
        copy.filter(|copy| belongs_to(copy, cluster) && !has_other_source(copy, cluster))
    }

    /// The limits that the copy of `cluster` has, or last had.
    fn limits(&self, cluster: &Cluster, record: &CopyRecord) -> Limits {
        match self.own_copy(cluster) {
            Some(copy) if self.entry.kind == Tool::ArgoCd => Limits::of(copy),
            _ => (self.last_seen.of(cluster, &self.entry.namespace))
                .unwrap_or(&record.limits)
                .clone(),
        }
    }

    /// The cluster that an imported Secret belongs to under its new name.
    fn heir<'c>(&self, clusters: &'c Clusters, copy: &Secret) -> Option<&'c Cluster> {
        let names = clusters.by_name.keys();
        let chosen = names.filter_map(|name| clusters.chosen(name, &self.entry));
        let lacks_copy = |cluster: &&Cluster| {
            !(self.copies_of(cluster.name())).any(|own| belongs_to(own, cluster))
        };
        likeliest(copy, chosen.filter(lacks_copy))
    }

    fn publish<'a>(
        &'a self,
        registry: &str,
        cluster: &Cluster,
        copy: Option<&'a Secret>,
    ) -> Result<Step<'a>, Obstacle> {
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
                    copy,
                },
            },
        )
    }

    /// The step towards a copy that holds `token`, or without one the hub's credential.
    fn write<'a>(
        &'a self,
        registry: &str,
        cluster: &Cluster,
        copy: Option<&'a Secret>,
        token: Option<&TeamToken>,
    ) -> Result<Step<'a>, Obstacle> {
        let mut connection = self.format.express(cluster)?;
        if let Some(team) = token {
            connection.credential = Credential::Token(team.token.clone());
        }
        let rendering = Rendering {
            format: self.format,
            entry: &self.entry,
            registry,
            cluster,
            connection: &connection,
        };
        let Some(copy) = copy else {
            let mut wanted = rendering.new_copy();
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
            return Ok(Step::Delete(copy));
        }
        let mut wanted = Box::new(rendering.over(copy.clone()));
        team::mark(&mut wanted, token);
        if *wanted == *copy {
            return Ok(Step::InStep(copy));
        }
        self.require_no_clash(cluster, Some(copy), &wanted)?;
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
