//! What uses a cluster.
//!
//! A [`Source`] is a kind of object that can name clusters. Reading one such object gives an
//! [`Entry`], which is all that is ever kept of it, and [`Usage`] indexes records by cluster to answer
//! "who uses this cluster?". The plugin calls [`scan_sources`]; the webhook keeps records from a watch.
//!
//! An Argo CD Application names one of Argo CD's Secrets, which may be a copy of a cluster. Those
//! Secrets are therefore a source too, and [`Lookup`] follows the chain.

pub mod api;
pub mod argocd;
mod collection;
mod digests;
mod entry;
mod excerpt;
mod gitops;
mod index;
pub mod json;
mod kubevela;
mod lookup;
mod record;
pub(crate) mod room;
mod shape;
mod source;
pub(crate) mod split;
mod tracker;

use futures::future::try_join_all;
use kube::Client;

pub use collection::Collection;
pub use entry::{Entry, Key};
pub use excerpt::Excerpt;
pub use index::Usage;
pub use kubevela::{Selector, topology_selectors};
pub use lookup::{Found, Lookup, UsageUnknown, Use};
pub use record::{Record, User};
pub use source::Source;

/// Reads each source afresh. Whatever the hub acknowledged before the call is in the result.
pub async fn scan_sources(client: &Client, sources: Vec<Source>) -> Result<Usage, UsageUnknown> {
    let scans = sources.into_iter().map(|source| async move {
        match source.locate(client).await? {
            Some(collection) => collection.scan(client).await,
            None => Ok(Usage::default()),
        }
    });
    Ok(try_join_all(scans).await?.into_iter().collect())
}
