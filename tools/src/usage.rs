//! What uses a cluster.
//!
//! A [`Source`] is a kind of object that can name clusters. Reading one such object gives an
//! [`Entry`], which is all that is ever kept of it, and [`Usage`] indexes the entries to answer "who
//! uses this cluster?". The plugin lists each source, and the webhook keeps entries from a watch.
//!
//! An Argo CD Application names one of Argo CD's Secrets, which may be a copy of a cluster. Those
//! Secrets are therefore a source too, and [`Lookup`] follows the chain.

mod digests;
mod entry;
mod excerpt;
mod index;
mod kind;
mod lookup;
mod object_id;
mod rule;
mod source;

pub use self::{
    entry::{Entry, Key},
    excerpt::Excerpt,
    index::Usage,
    kind::{Kind, Object, References, Scope},
    lookup::{Found, Lookup, UsageUnknown, Use},
    object_id::ObjectId,
    source::Source,
};
pub(crate) use self::{
    entry::{Generated, Role},
    kind::MAX_NAME_BYTES,
};
