//! The users of each cluster, indexed by its name.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::digests::Digests;
use super::entry::{Entry, Key, Role};
use super::excerpt::Excerpt;
use super::lookup::{Found, Lookup, UsageUnknown};
use super::object_id::ObjectId;

/// The users of every cluster.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    by_key: HashMap<Key, BTreeSet<Arc<ObjectId>>>,
    /// The objects whose clusters are too many for `by_key`.
    wide: HashMap<Arc<ObjectId>, Digests>,
    /// The Applications of KubeVela's add-ons.
    addons: HashSet<Arc<ObjectId>>,
    /// Of the other objects that have one.
    roles: HashMap<Arc<ObjectId>, Role>,
}

impl Usage {
    /// Every name that has a user, in no order.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.by_key.keys().filter_map(|key| match key {
            Key::Cluster(name) => Some(name.as_ref()),
            _ => None,
        })
    }

    /// Whether an object that counts names `cluster` itself, and not only a copy of it.
    pub fn is_named(&self, cluster: &str) -> bool {
        !Found::from(self.excerpt(&[Key::Cluster(cluster.into())], |_| true)).is_empty()
    }

    /// All that bears on `keys`, from the objects that `keep` accepts.
    pub fn excerpt(&self, keys: &[Key], keep: impl Fn(&ObjectId) -> bool) -> Excerpt {
        let users = keys.iter().filter_map(|key| self.by_key.get(key)).flatten();
        let is_among = |digests: &Digests| {
            (keys.iter()).any(|key| matches!(key, Key::Cluster(name) if digests.contains(name)))
        };
        let wide = self.wide.iter().filter(|(_, digests)| is_among(digests));
        let users = users.chain(wide.map(|(user, _)| user));
        let users = users.filter(|user| keep(user));
        let with_role = |user| (Arc::clone(user), self.roles.get(user).cloned());
        Excerpt {
            users: users.map(with_role).collect(),
            addons: self.addons.iter().filter(|it| keep(it)).cloned().collect(),
        }
    }

    /// Fails if the entry's object could not be read, since it might name any cluster.
    pub fn add(&mut self, entry: &Entry) -> Result<(), UsageUnknown> {
        let user = &entry.user;
        match &entry.role {
            Role::Independent => {}
            Role::Addon => _ = self.addons.insert(Arc::clone(user)),
            role => _ = self.roles.insert(Arc::clone(user), role.clone()),
        }
        if let Some(digests) = &entry.digests {
            self.wide.insert(Arc::clone(user), digests.clone());
        }
        for key in entry.all_keys() {
            self.by_key.entry(key).or_default().insert(Arc::clone(user));
        }
        match &entry.clusters {
            Ok(_) => Ok(()),
            Err(why) => Err(UsageUnknown::new(user, why)),
        }
    }

    pub fn remove(&mut self, entry: &Entry) {
        let user = &entry.user;
        self.addons.remove(user);
        self.roles.remove(user);
        self.wide.remove(user);
        for key in entry.all_keys() {
            if let Some(users) = self.by_key.get_mut(&key) {
                users.remove(user);
                if users.is_empty() {
                    self.by_key.remove(&key);
                }
            }
        }
    }
}

impl Lookup for Usage {
    fn find(&self, keys: &[Key]) -> Result<Found, UsageUnknown> {
        Ok(self.excerpt(keys, |_| true).into())
    }
}

impl FromIterator<Usage> for Usage {
    fn from_iter<I: IntoIterator<Item = Usage>>(parts: I) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.addons.extend(part.addons);
            whole.roles.extend(part.roles);
            whole.wide.extend(part.wide);
            for (key, mut users) in part.by_key {
                whole.by_key.entry(key).or_default().append(&mut users);
            }
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, clusters: &[&str]) -> Entry {
        Entry {
            user: Arc::new(ObjectId {
                kind: "Application".into(),
                namespace: Some("shop".into()),
                name: name.into(),
            }),
            version: "1".into(),
            size: 0,
            digests: None,
            keys: [].into(),
            role: Role::Independent,
            clusters: Ok(clusters.iter().map(|&cluster| cluster.into()).collect()),
        }
    }

    fn usage(entries: &[Entry]) -> Usage {
        let mut usage = Usage::default();
        entries.iter().for_each(|entry| usage.add(entry).unwrap());
        usage
    }

    fn users(usage: &Usage, cluster: &str) -> Vec<String> {
        let uses = usage.uses_of(cluster).unwrap();
        uses.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn merged_users_are_sorted_and_listed_once() {
        let parts = [
            usage(&[entry("web", &["a"])]),
            usage(&[entry("web", &["a"]), entry("db", &["a", "b"])]),
        ];
        let whole: Usage = parts.into_iter().collect();
        assert_eq!(
            users(&whole, "a"),
            ["Application shop/db", "Application shop/web"]
        );
        assert!(users(&whole, "c").is_empty());
    }

    #[test]
    fn removing_an_entry_frees_only_its_clusters() {
        let mut usage = usage(&[entry("web", &["a", "b"]), entry("db", &["a"])]);
        usage.remove(&entry("web", &["a", "b"]));
        assert_eq!(users(&usage, "a"), ["Application shop/db"]);
        assert_eq!(Vec::from_iter(usage.clusters()), ["a"]);
    }

    #[test]
    fn an_unreadable_object_makes_usage_unknown() {
        let broken = Entry {
            clusters: Err("it is cut short".into()),
            ..entry("web", &[])
        };
        let unknown = Usage::default().add(&broken).unwrap_err();
        assert_eq!(
            unknown.to_string(),
            "cannot read Application shop/web: it is cut short"
        );
    }
}
