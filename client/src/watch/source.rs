//! What a watch lists, and how it reads an object.

use fleet_core::json::Node;
use kube::Client;

use crate::query::{ApiError, Query};

/// A set of objects to watch.
pub trait Source: Send + 'static {
    /// What is kept of one object.
    type Item: Send + 'static;

    /// For the log.
    fn name(&self) -> String;

    fn list(
        &mut self,
        client: &Client,
    ) -> impl Future<Output = Result<Listing<Self::Item>, ApiError>> + Send;

    /// Reads an object that changed after the last list.
    fn read(&self, object: Node<'_>) -> Result<Self::Item, ApiError>;
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// `None` if there is nothing to watch. [`Source::list`] is then called again at once, and must
    /// itself wait until that is worth doing.
    pub position: Option<Position>,
}

/// Where to watch from.
pub struct Position {
    pub query: Query,
    /// The last resource version seen.
    pub version: String,
}

/// The objects of one query.
pub(super) struct Objects<F> {
    query: Query,
    read: F,
}

impl<T, F: Fn(Node<'_>) -> Option<T>> Objects<F> {
    /// `read` returns `None` for an object that it cannot decode.
    pub fn new(query: Query, read: F) -> Self {
        Self { query, read }
    }
}

impl<T, F> Source for Objects<F>
where
    T: Send + 'static,
    F: Fn(Node<'_>) -> Option<T> + Send + Sync + 'static,
{
    type Item = T;

    fn name(&self) -> String {
        self.query.path().to_owned()
    }

    async fn list(&mut self, client: &Client) -> Result<Listing<T>, ApiError> {
        let (query, mut items) = (self.query.clone(), Vec::new());
        let listed = query.list(client, |object| items.push(self.read(object)));
        let version = listed.await?;
        Ok(Listing {
            items: items.into_iter().collect::<Result<_, _>>()?,
            position: Some(Position { query, version }),
        })
    }

    /// The error has only the object's name, as serde's own could quote a credential.
    fn read(&self, object: Node<'_>) -> Result<T, ApiError> {
        (self.read)(object).ok_or_else(|| {
            let name = object.get("metadata").get("name").text();
            let name = name.unwrap_or_default();
            ApiError::Failed(format!("cannot decode the object {name:?}"))
        })
    }
}
