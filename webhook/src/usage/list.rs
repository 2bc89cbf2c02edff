//! One source's current usage by a consistent list, whatever state its watch is in.

use fleet_client::query::Form;
use fleet_registry::usage::Collection;
use fleet_tools::usage::{Usage, UsageUnknown};
use futures::{StreamExt, stream};
use kube::Client;

use super::reflector::Reflector;

/// With more changes than this, a whole list is cheaper than fetching each.
const MOST_FETCHES: usize = 200;
const CONCURRENT_FETCHES: usize = 8;

/// Lists only metadata, and fetches the objects whose versions the reflector lacks.
pub async fn current_usage(
    client: &Client,
    collection: &Collection,
    reflector: &Reflector,
) -> Result<Usage, UsageUnknown> {
    if collection.form() == Form::Metadata {
        return collection.scan(client).await;
    }

    let (mut usage, mut changed, mut readable) = (Usage::default(), Vec::new(), Ok(()));
    let listed = collection.list(client, Form::Metadata, |object| {
        let (user, version) = collection.identify(object);
        reflector.read(
            |table| match table.get(&user).filter(|entry| entry.version == version) {
                Some(entry) if readable.is_ok() => readable = usage.add(entry),
                None if changed.len() <= MOST_FETCHES => changed.push(user),
                _ => {}
            },
        );
    });
    listed.await?;
    readable?;

    if !changed.is_empty() {
        reflector.crd_was_seen();
    }
    if changed.len() > MOST_FETCHES {
        return collection.scan(client).await;
    }
    let mut fetches = stream::iter(changed)
        .map(|user| async move { collection.fetch_entry(client, &user).await })
        .buffer_unordered(CONCURRENT_FETCHES);
    while let Some(fetched) = fetches.next().await {
        if let Some(entry) = fetched? {
            usage.add(&entry)?;
        }
    }
    Ok(usage)
}
