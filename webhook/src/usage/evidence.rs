//! What one pass over the sources found.

use fleet_registry::usage::Collection;
use fleet_tools::usage::{Excerpt, Found, Key, Lookup, Usage, UsageUnknown};
use kube::Client;

use super::list;
use super::proof::{Proof, Prover};

/// What one source held at some moment after the pass began.
pub enum Finding {
    Listed(Usage),
    Proved(Box<Proof>),
}

impl Finding {
    pub async fn of(client: &Client, prover: &Prover) -> Result<Self, UsageUnknown> {
        let reflector = prover.reflector();
        let Some(collection) = Collection::locate(reflector.source(), client).await? else {
            return Ok(Self::Listed(Usage::default()));
        };
        let collection = collection.compact();
        if reflector.has_read_other_than(&collection) {
            reflector.start_over();
        }
        if let Some(proof) = prover.prove(client, &collection).await {
            return Ok(Self::Proved(proof.into()));
        }
        let listed = list::current_usage(client, &collection, reflector).await;
        listed.map(Self::Listed)
    }
}

/// A finding for each source.
pub struct Evidence(pub Vec<Finding>);

impl Lookup for Evidence {
    fn find(&self, keys: &[Key]) -> Result<Found, UsageUnknown> {
        let excerpts = self.0.iter().map(|finding| match finding {
            Finding::Listed(usage) => Ok(usage.excerpt(keys, |_| true)),
            Finding::Proved(proof) => proof.excerpt(keys),
        });
        Ok(excerpts.collect::<Result<Excerpt, _>>()?.into())
    }
}
