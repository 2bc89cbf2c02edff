//! The names and servers that one Argo CD has.

use std::collections::HashMap;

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
    /// Whether it has a server or a name that `before` lacks.
    pub fn adds_to(&self, before: Option<&Self>) -> bool {
        self.new_keys(before).next().is_some()
    }

    fn new_keys(&self, before: Option<&Self>) -> impl Iterator<Item = &Key> {
        let is_new = move |key: &&Key| before.is_none_or(|before| !before.keys.contains(key));
        self.keys.iter().filter(is_new)
    }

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
    /// Nearly always one Secret.
    by_key: HashMap<Key, Vec<String>>,
}

impl Listings {
    pub fn set(&mut self, secret: &str, listing: Option<Listing>) {
        let before = self.by_secret.remove(secret);
        for key in before.into_iter().flat_map(|before| before.keys) {
            if let Some(secrets) = self.by_key.get_mut(&key) {
                secrets.retain(|it| it != secret);
                if secrets.is_empty() {
                    self.by_key.remove(&key);
                }
            }
        }
        if let Some(listing) = listing {
            for key in &listing.keys {
                let secrets = self.by_key.entry(key.clone()).or_default();
                // There is nearly always one, and a plain push would make room for four.
                secrets.reserve_exact(1);
                secrets.push(secret.to_owned());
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
        wanted.new_keys(before).find_map(|key| {
            let secrets = self.by_key.get(key)?.iter();
            let other = secrets.filter(|it| Some(it.as_str()) != except).min()?;
            Some(Clash {
                field: key.0,
                secret: other,
                copy_of: self.by_secret.get(other)?.copy_of.as_deref(),
            })
        })
    }
}
