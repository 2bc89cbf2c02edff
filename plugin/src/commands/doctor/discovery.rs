//! Which resources the hub serves. Any user may ask, whereas a list of a resource that is not
//! installed looks forbidden to whoever has no permission to it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kube::{Client, discovery, error::DiscoveryError};

use crate::install::permissions::split_group;

pub async fn is_served(client: &Client, resource: &str) -> Result<bool> {
    let (plural, group) = split_group(resource);
    let plurals = plurals_of(client, group).await;
    Ok(plurals
        .with_context(|| format!("cannot find {resource}"))?
        .contains(plural))
}

pub async fn plurals_of(client: &Client, group: &str) -> Result<BTreeSet<String>> {
    let found = match discovery::group(client, group).await {
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => {
            return Ok(BTreeSet::new());
        }
        found => found.context("its API does not answer")?,
    };
    let resources = found.resources_by_stability().into_iter();
    Ok(resources.map(|(resource, _)| resource.plural).collect())
}
