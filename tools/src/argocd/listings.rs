//! The names and servers that one Argo CD has.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Secret;

use super::secret;
use crate::copies::marks::cluster_of;

/// What Argo CD knows one Secret's cluster by.
#[derive(Clone)]
pub struct Listing {
    /// The server comes first. Argo CD takes two spellings of it for two clusters, which would
    /// deploy to one member twice, so here they are one.
    keys: Vec<Key>,
    pub copy_of: Option<String>,
}

/// A data key, and its value.
type Key = (&'static str, String);

impl Listing {
    pub fn of(secret: &Secret) -> Option<Self> {
        if !secret::is_cluster(secret) {
            return None;
        }
        let server = secret::endpoint(secret).ok();
        let server = server.map(|it| (secret::SERVER, it.to_string().to_ascii_lowercase()));
        let name = secret::text(secret, secret::NAME).map(|it| (secret::NAME, it.to_owned()));
        Some(Self {
            keys: server.into_iter().chain(name).collect(),
            copy_of: cluster_of(secret).map(str::to_owned),
        })
    }
}

/// Another Secret with the same server or name.
pub struct Clash<'a> {
    pub field: &'static str,
    pub secret: &'a str,
    pub copy_of: Option<&'a str>,
}

/// Each [`Listing`] by the name of its Secret.
#[derive(Default)]
pub struct Listings {
    by_secret: HashMap<String, Listing>,
    by_key: HashMap<Key, BTreeSet<String>>,
}

impl Listings {
    pub fn set(&mut self, secret: &str, listing: Option<Listing>) {
        let before = self.by_secret.remove(secret);
        for key in before.into_iter().flat_map(|before| before.keys) {
            if let Some(secrets) = self.by_key.get_mut(&key) {
                secrets.remove(secret);
                if secrets.is_empty() {
                    self.by_key.remove(&key);
                }
            }
        }
        if let Some(listing) = listing {
            for key in &listing.keys {
                let secrets = self.by_key.entry(key.clone()).or_default();
                secrets.insert(secret.to_owned());
            }
            self.by_secret.insert(secret.to_owned(), listing);
        }
    }

    /// What stands against a Secret going from `before` to `wanted`. A server or name that it has
    /// already counts for nothing: somebody else's duplicate must not hold up a renewal.
    pub fn clash(
        &self,
        except: Option<&str>,
        before: Option<&Listing>,
        wanted: &Listing,
    ) -> Option<Clash<'_>> {
        let is_new = |key: &&Key| before.is_none_or(|before| !before.keys.contains(key));
        wanted.keys.iter().filter(is_new).find_map(|key| {
            let mut secrets = self.by_key.get(key)?.iter();
            let other = secrets.find(|it| Some(it.as_str()) != except)?;
            Some(Clash {
                field: key.0,
                secret: other,
                copy_of: self.by_secret.get(other)?.copy_of.as_deref(),
            })
        })
    }
}
