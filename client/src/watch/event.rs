//! What a watch reports.

use crate::query::ApiError;

#[derive(Debug)]
pub enum Event<T> {
    /// A whole list, which replaces all that came before.
    Reset(Vec<T>),
    /// An object was created or changed.
    Apply(T),
    Delete(T),
    /// Nothing changed, but the API server answered.
    Heartbeat,
    /// What came before may be stale. The watch goes on by itself.
    Failed(ApiError),
}

impl<T> Event<T> {
    pub(super) fn try_map<U, E>(self, read: impl Fn(T) -> Result<U, E>) -> Result<Event<U>, E> {
        Ok(match self {
            Self::Reset(items) => {
                Event::Reset(items.into_iter().map(read).collect::<Result<_, _>>()?)
            }
            Self::Apply(item) => Event::Apply(read(item)?),
            Self::Delete(item) => Event::Delete(read(item)?),
            Self::Heartbeat => Event::Heartbeat,
            Self::Failed(error) => Event::Failed(error),
        })
    }
}
