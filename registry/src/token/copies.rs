//! Making sure that no copy needs a token that is about to be revoked.
//!
//! Wait after the list of the hub which showed that the token can never be stored again. The
//! controller reads a cluster after its copy, and writes on condition that the copy is unchanged.
//! So a copy that has caught up with a later read of its cluster can never go back to that token.

use std::{collections::BTreeSet, time::Duration};

use fleet_client::found;
use fleet_core::minted::Minted;
use fleet_tools::{Cluster, copies::Clusters};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use super::record::{ACCOUNT_UID, TokenRecord};
use crate::{
    copies::{CopySnapshot, Holder, Lag, State, strays},
    deadline::{Deadline, OutOfTime, Wait},
    error::{Context, Error, Result},
    registry::Registry,
    token_index::{IndexedSecret, Place},
};

/// For whoever read a copy just before it changed, and has yet to sign in.
const GRACE: Duration = Duration::from_secs(1);

/// Waits until no copy holds one of the `spare` tokens, and the copies of `clusters` have caught up.
pub async fn wait_for_successors(
    registry: &Registry,
    clusters: &BTreeSet<&str>,
    spare: &[&TokenRecord],
) -> Result<()> {
    if let Some(broken) = &registry.settings.broken_integrations {
        return Err(Error::CopiesUnknown(format!("{broken}; correct it")));
    }
    // Wait for half of the timeout, and leave the rest for revoking.
    let deadline = Deadline::after(registry.options.timeout / 2);
    match deadline
        .wait_for(|| have_caught_up(registry, clusters, spare))
        .await
    {
        Ok(true) => tokio::time::sleep(GRACE).await,
        Ok(false) => {}
        Err(Error::OutOfTime(OutOfTime::Waiting { limit, reason })) => {
            return Err(Error::CopyBehind { limit, reason });
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Done with whether those clusters have any copy.
async fn have_caught_up(
    registry: &Registry,
    names: &BTreeSet<&str>,
    spare: &[&TokenRecord],
) -> Result<Wait<bool>> {
    let snapshot = registry
        .copies_of(&read_clusters(registry, names).await?)
        .await?;
    if let Some(entry) = snapshot.unreadable.first() {
        return Err(Error::CopiesUnknown(format!(
            "you may not list the Secrets in {}; ask for that right",
            entry.namespace
        )));
    }
    let clusters = read_clusters(registry, names).await?;
    // The snapshot has every stray only for a user who may list Secrets in all namespaces.
    for cluster in clusters.names().filter_map(|name| clusters.get(name)) {
        for stray in strays::review(registry, &cluster).await? {
            let held = Holder::of(&stray, true);
            if let Some((_, holder)) = held.filter(|(it, _)| spare.iter().any(|one| is(one, it))) {
                return Err(Error::CopyAbandoned(holder.copy));
            }
        }
    }
    // A write that the controller has yet to make may have been planned from an earlier token.
    let statuses: Vec<_> = (clusters.names())
        .flat_map(|name| snapshot.of(&clusters, name))
        .collect();
    let published = published_holders(registry, spare).await?;
    let strays = spare.iter().flat_map(|token| holders(&snapshot, token));
    let holders = strays.filter(|it| it.is_stray).chain(&published);
    if let Some(Holder { copy, is_stray, .. }) = holders.max_by_key(|holder| holder.is_stray) {
        // An obstacle in the cluster itself, unlike another Secret that is in the way, does not pass.
        let lasting = statuses.iter().find_map(|status| match &status.state {
            State::Blocked(it) if it.secret().is_none() && status.place().ends_with(copy) => {
                Some(it)
            }
            _ => None,
        });
        return match lasting {
            _ if *is_stray => Err(Error::CopyAbandoned(copy.clone())),
            Some(obstacle) => Err(Error::CopiesUnknown(format!(
                "{copy} cannot follow: {obstacle}"
            ))),
            None => Ok(Wait::Because(format!("the copy {copy} still holds it"))),
        };
    }
    for status in &statuses {
        if let State::Behind(lag @ (Lag::Missing | Lag::Data), _) = status.state
            && !is_gone(registry, &status.namespace).await
        {
            let place = status.place();
            return Ok(Wait::Because(format!(
                "the copy for {place} is behind: {lag}"
            )));
        }
    }
    let is_kept =
        !snapshot.destinations.is_empty() && statuses.iter().any(|it| it.secret.is_some());
    Ok(Wait::Done(is_kept))
}

/// A namespace that was deleted holds no copy, and none can be made there. In doubt, it is not gone.
async fn is_gone(registry: &Registry, namespace: &str) -> bool {
    let namespaces = Api::<Namespace>::all(registry.client.clone());
    matches!(found(namespaces.get_metadata(namespace).await), Ok(None))
}

async fn read_clusters(registry: &Registry, names: &BTreeSet<&str>) -> Result<Clusters> {
    let mut clusters = Vec::new();
    for name in names {
        let secret = found(registry.secrets().get(name).await);
        let secret = secret.context("cannot read the registry")?;
        clusters.extend(Cluster::from_objects(secret, None));
    }
    Ok(Clusters::new(registry.namespace(), clusters))
}

/// The copies in the entries' namespaces that hold one of `tokens`, whichever cluster's they are.
async fn published_holders(registry: &Registry, tokens: &[&TokenRecord]) -> Result<Vec<Holder>> {
    let entries = &strays::entries(&registry.settings, registry.namespace());
    let holds_one = |copy: &IndexedSecret| {
        let held = copy.token.as_ref();
        held.is_some_and(|(account, secret)| {
            let mut named = tokens.iter().filter(|it| it.name() == secret);
            named.any(|it| it.annotation(ACCOUNT_UID).unwrap_or_default() == account)
        })
    };
    let namespaces = BTreeSet::from_iter(entries.iter().map(|(_, it)| it.namespace.as_str()));
    let mut reads = Vec::new();
    for namespace in namespaces {
        reads.push(async move {
            let place = Place::Copies(namespace.to_owned());
            let copies = registry
                .token_index
                .select(registry, place, holds_one)
                .await?;
            let holders = copies.iter().filter_map(|it| {
                let (tool, cluster) = it.copy.clone()?;
                Some(Holder {
                    copy: format!("{namespace}/{}", it.name),
                    cluster,
                    is_stray: !strays::is_covered(entries, tool, namespace),
                })
            });
            Ok::<_, kube::Error>(Vec::from_iter(holders))
        });
    }
    let holders = try_join_all(reads)
        .await
        .context("cannot list the copies")?;
    Ok(holders.into_iter().flatten().collect())
}

fn is(token: &TokenRecord, held: &Minted) -> bool {
    token.name() == held.secret && token.annotation(ACCOUNT_UID) == Some(&held.account_uid)
}

/// The copies that hold `token`.
pub fn holders<'a>(snapshot: &'a CopySnapshot, token: &TokenRecord) -> &'a [Holder] {
    let account = token.annotation(ACCOUNT_UID).unwrap_or_default();
    snapshot.holders_of(account, token.name())
}
