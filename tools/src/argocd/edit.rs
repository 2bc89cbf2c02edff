//! What a write to one of Argo CD's cluster Secrets does to its Applications.
//!
//! It can do two kinds of harm. An Application whose destination no longer resolves loses its
//! cluster, which the in-use rule refuses. One that its ApplicationSet no longer generates is
//! deleted with its workloads, which the selector rule refuses.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Address, ApplicationSet, ArgoCluster};
use crate::usage::{Key, Lookup, ObjectId, UsageUnknown, Use};

/// Argo CD keeps it up to date itself, and must not be stopped.
const VERSION_LABEL: &str = "argocd.argoproj.io/kubernetes-version";

/// A cluster before and after a write. Each is `None` where Argo CD sees no cluster in the Secret.
#[derive(Clone, Debug)]
pub struct ArgoEdit {
    pub(crate) before: Option<ArgoCluster>,
    pub(crate) after: Option<ArgoCluster>,
}

/// The Applications that an edit harms. One may be in both lists, and then takes both overrides.
#[derive(Debug, Default)]
pub struct Harm {
    /// Their destination would no longer resolve.
    pub lost: Vec<Use>,
    /// Their ApplicationSet would delete them, and their workloads.
    pub deleted: Vec<Use>,
}

impl ArgoEdit {
    /// `None` if nothing changes that Applications go by.
    pub fn new(mut before: Option<ArgoCluster>, after: Option<ArgoCluster>) -> Option<Self> {
        if let (Some(before), Some(after)) = (&mut before, &after)
            && let Some(version) = after.labels.get(VERSION_LABEL)
        {
            before.labels.insert(VERSION_LABEL.into(), version.clone());
        }
        (before != after).then_some(Self { before, after })
    }

    pub fn removal(cluster: ArgoCluster) -> Self {
        Self {
            before: Some(cluster),
            after: None,
        }
    }

    /// Whether it only adds a cluster, and none that `usage` has goes by the same name or server.
    pub fn only_adds(&self, usage: &impl Lookup) -> bool {
        let (None, Some(after)) = (&self.before, &self.after) else {
            return false;
        };
        after.built_in().is_none()
            && after.name != ArgoCluster::HUB_NAME
            && after.addresses().all(|it| is_alone(usage, after, Some(it)))
    }

    /// Whether it keeps a server and a name of its own, and none of `sets` minds the rest.
    pub fn harms_none(&self, usage: &impl Lookup, sets: &[ApplicationSet]) -> bool {
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return false;
        };
        before.addresses().eq(after.addresses())
            && is_alone(usage, after, Address::name(&after.name))
            && !sets.iter().any(|set| set.deletes_on(before, after))
    }

    /// The sets that stop selecting the cluster, and those that start to.
    pub fn moves(&self, sets: &[ApplicationSet]) -> [BTreeSet<Arc<ObjectId>>; 2] {
        let selects = |set: &ApplicationSet, cluster: &Option<ArgoCluster>| {
            cluster.as_ref().is_some_and(|it| set.selects(it))
        };
        [(&self.before, &self.after), (&self.after, &self.before)].map(|(with, without)| {
            let moved = sets.iter();
            let moved = moved.filter(|set| selects(set, with) && !selects(set, without));
            moved.map(|set| Arc::clone(&set.id)).collect()
        })
    }

    pub fn harm(&self, usage: &impl Lookup, sets: &[ApplicationSet]) -> Result<Harm, UsageUnknown> {
        let mut harm = Harm::default();
        let after = self.after.as_ref();
        let mut hidden = None;
        if let Some(after) = after {
            harm.lost = self.lost_to_name(after, usage, sets)?;
            // The first Secret for the hub takes the place of the built-in cluster.
            if others_at(usage, after, Address::server(&after.server))?.is_empty() {
                hidden = after.built_in();
            }
        }
        let Some(before) = self.before.as_ref().or(hidden.as_ref()) else {
            return Ok(harm);
        };

        let (name, server) = (Address::name(&before.name), Address::server(&before.server));
        let at_server = match after.filter(|after| after.server == before.server) {
            Some(after) => Some(after.clone()),
            None => (others_at(usage, before, server.clone())?.first())
                .map(|twin| ArgoCluster::clone(twin))
                .or_else(|| before.built_in()),
        };
        let successor = after.or(at_server.as_ref());
        let name_resolves = successor.is_some_and(|it| it.name == before.name)
            || !others_at(usage, before, name.clone())?.is_empty();

        for (address, resolves) in [(name, name_resolves), (server, at_server.is_some())] {
            let is_by_server = matches!(address, Some(Address::Server(_)));
            for application in usage.applications_at(&before.namespace, address)? {
                let generated = application.generated.as_ref();
                let set = generated.and_then(|it| sets.iter().find(|set| set.id == it.set));
                let set = set.zip(successor);
                let is_dropped = set.is_some_and(|(set, it)| set.deletes_on(before, it));
                let follows = is_by_server
                    && !is_dropped
                    && set.is_some_and(|(set, it)| set.follows_server_of(it));
                if !resolves && !follows {
                    harm.lost.push(application.clone());
                }
                if let Some((set, _)) = set.filter(|_| is_dropped) {
                    harm.deleted.extend(with_workloads(application, set));
                }
            }
        }
        for set in sets.iter().filter(|set| !set.deploys_to_each_own()) {
            let is_fatal = match successor {
                Some(successor) => set.deletes_on(before, successor),
                None => set.deletes_without(before),
            };
            if is_fatal {
                let mut made = perhaps_made_for(usage, set, before)?;
                made.retain(|it| !harm.lost.contains(it) && !harm.deleted.contains(it));
                harm.deleted.append(&mut made);
            }
        }
        Ok(harm)
    }

    /// The Applications of other clusters that `after` harms by having their cluster's name.
    fn lost_to_name(
        &self,
        after: &ArgoCluster,
        usage: &impl Lookup,
        sets: &[ApplicationSet],
    ) -> Result<Vec<Use>, UsageUnknown> {
        let name = Address::name(&after.name);
        let namesakes = others_at(usage, after, name.clone())?;
        let earlier = self.before.as_ref().filter(|it| it.name == after.name);
        // Argo CD refuses a name that two Secrets have, and prefers a Secret to its built-in cluster.
        let hides_the_hub = after.name == ArgoCluster::HUB_NAME && after.built_in().is_none();
        let mut lost = Vec::new();
        if earlier.is_none() && (namesakes.len() == 1 || hides_the_hub) {
            lost = usage.applications_at(&after.namespace, name)?;
        }
        for other in namesakes.iter().filter(|it| it.server != after.server) {
            let newly_hides = |set: &&ApplicationSet| {
                set.hides(other, after) && !earlier.is_some_and(|it| set.hides(other, it))
            };
            for set in sets.iter().filter(newly_hides) {
                let mut made = match set.deploys_to_each_own() {
                    true => usage.applications_on(other)?,
                    false => usage.find(&[Key::GeneratedBy(Arc::clone(&set.id))])?.uses,
                };
                made.retain(|it| it.is_generated_by(&set.id) && !lost.contains(it));
                lost.append(&mut made);
            }
        }
        Ok(lost)
    }
}

/// The Applications that ApplicationSets would delete, wherever they deploy to, if the copies of
/// `cluster` went.
pub fn generated_for(
    cluster: &str,
    usage: &impl Lookup,
    sets: &[ApplicationSet],
) -> Result<Vec<Use>, UsageUnknown> {
    let mut all = Vec::new();
    for copy in usage.argo_copies_of(cluster)? {
        let removal = ArgoEdit::removal(ArgoCluster::clone(&copy));
        all.extend(removal.harm(usage, sets)?.deleted);
    }
    Ok(all)
}

/// `application`, unless its workloads would outlast its deletion by `set`.
fn with_workloads(mut application: Use, set: &ApplicationSet) -> Option<Use> {
    let generated = application.generated.as_mut()?;
    generated.is_set_preserving = set.preserves_resources;
    (generated.cascades || !set.preserves_resources).then_some(application)
}

/// The Applications that `set` may have made for `cluster`, wherever they deploy to. Only their
/// names can tell which cluster's they are; if none does, all count.
fn perhaps_made_for(
    usage: &impl Lookup,
    set: &ApplicationSet,
    cluster: &ArgoCluster,
) -> Result<Vec<Use>, UsageUnknown> {
    let owned = usage.find(&[Key::GeneratedBy(Arc::clone(&set.id))])?.uses;
    let mut found = Vec::from_iter(owned.into_iter().filter_map(|it| with_workloads(it, set)));
    let is_named = |it: &Use| it.object.name.contains(&cluster.name);
    if found.iter().any(is_named) {
        found.retain(is_named);
    }
    Ok(found)
}

fn is_alone(usage: &impl Lookup, cluster: &ArgoCluster, address: Option<Address>) -> bool {
    others_at(usage, cluster, address).is_ok_and(|it| it.is_empty())
}

/// The other Secrets of the same Argo CD that have this address.
fn others_at(
    usage: &impl Lookup,
    cluster: &ArgoCluster,
    address: Option<Address>,
) -> Result<Vec<Arc<ArgoCluster>>, UsageUnknown> {
    let key = address.map(|it| Key::ArgoSecret(cluster.namespace.as_str().into(), it));
    let mut found = usage.find(key.as_slice())?.argo_clusters;
    found.retain(|other| other.secret != cluster.secret);
    Ok(found)
}
