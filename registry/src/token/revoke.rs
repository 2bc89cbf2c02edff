//! Revoking the tokens that nobody needs, and removing an account that has no other.
//!
//! The order of the reads is what makes it safe: the account, its tokens, the hub, and then the
//! copies. Each write is conditional on what was read, and a rival's claim starts the work over.

use std::collections::BTreeSet;

use fleet_client::found;
use fleet_core::minted::{AccountRef, Minted};

use super::{
    account::{Account, accounts_on},
    copies,
    names::AccountNames,
    record::{self, ACCOUNT_UID, MINTED_FOR, TokenRecord},
};
use crate::{
    detach::DetachOptions,
    error::{Error, Result},
    progress::Dependent,
    registry::Registry,
    session::Session,
};

const MOST_ATTEMPTS: usize = 10;

/// What a detach did on the member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Revoked {
    /// The account is removed, with all its tokens.
    Account,
    /// The token is revoked, and the account stays for this dependent.
    Token(Dependent),
    /// The token stays valid for this dependent.
    Nothing(Dependent),
}

/// What a detach does with the tokens that were made for other names, which no cluster holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherNames {
    /// They go with the account, once that has no cluster left.
    Revoke,
    Keep,
}

/// What a member still has for a name that has left the hub.
#[derive(Default)]
pub struct Forgotten {
    /// One token of each account that has anything to revoke.
    pub tokens: Vec<Minted>,
    /// What became of each of those. Empty after a dry run.
    pub outcomes: Vec<Revoked>,
    /// The other names whose tokens no cluster holds. A rename leaves its token the former name.
    pub other_names: BTreeSet<String>,
}

/// After `cluster` has been given the token `new`, revokes its earlier ones. If `replaced` is not
/// among those, says who needs it.
pub async fn revoke_earlier(
    registry: &Registry,
    session: &Session,
    cluster: &str,
    new: &TokenRecord,
    account: &AccountRef,
    replaced: Option<&str>,
) -> Result<Option<Dependent>> {
    let account = Account::on(&session.client, account);
    let attempt = || async {
        let mut tokens = account.list_tokens().await?;
        // A younger token that names no revision may be about to be stored, as by an older plugin.
        tokens.retain(|token| {
            token.annotation(MINTED_FOR).is_some()
                || Some(token.name()) == replaced
                || token.0.creation_timestamp <= new.0.creation_timestamp
        });
        let mut earlier = record::lineage(&tokens, cluster, replaced);
        earlier.remove(new.name());
        if earlier.is_empty() {
            return Ok(None);
        }
        let is_wanted = record::bears_on(tokens.iter().chain([new]));
        let hub = registry.snapshot_of(is_wanted).await?;
        let (mut spare, mut dependent_of_replaced) = (Vec::new(), None);
        for token in record::oldest_first(&tokens)
            .into_iter()
            .filter(|token| earlier.contains(token.name()))
        {
            match token.dependent(hub.as_ref()) {
                None => spare.push(token),
                dependent if Some(token.name()) == replaced => dependent_of_replaced = dependent,
                Some(_) => {}
            }
        }
        if let Some(hub) = hub.filter(|_| !spare.is_empty()) {
            // The cluster may have been renamed by now.
            let users = hub.users_of(new.annotation(ACCOUNT_UID).unwrap_or_default());
            let clusters = users.chain([cluster]).collect();
            copies::wait_for_successors(registry, &clusters, &spare).await?;
        }
        for token in spare {
            account.revoke(token).await?;
        }
        Ok(dependent_of_replaced)
    };
    until_uncontested(attempt).await
}

/// After these clusters of one account have left the hub, revokes their tokens, and removes the
/// account if nothing else needs it. Gives an outcome for each.
pub async fn revoke_departed(
    registry: &Registry,
    session: &Session,
    departed: &[(&str, &Minted)],
    others: OtherNames,
) -> Result<Vec<Revoked>> {
    let Some((_, first)) = departed.first() else {
        return Ok(Vec::new());
    };
    // The session's own token is among those that go, and the work may have to start over.
    let mut account = Account::on(&session.client, &first.account_ref());
    let mut own_token = session.token.as_ref().map(|own| own.secret.as_str());
    if own_token.is_some()
        && let Some(brief) = account.brief_token().await?
    {
        account = Account::on(
            &session.with_credential(brief)?.client,
            &first.account_ref(),
        );
        own_token = None;
    }
    let attempt = || async {
        let seen = found(account.metadata().await)?;
        let Some(seen) = seen.filter(|seen| seen.uid.as_ref() == Some(&first.account_uid)) else {
            return Ok(vec![Revoked::Account; departed.len()]);
        };
        let tokens = account.list_tokens().await?;
        let hub = registry.snapshot().await?;
        let hub = hub.as_deref();

        let users = hub.iter().flat_map(|hub| hub.users_of(&first.account_uid));
        let users: BTreeSet<_> = users.collect();
        let snapshot = if users.is_empty() {
            Default::default()
        } else {
            registry.copies().await?
        };
        // A cluster that shared a token may have a copy that has yet to give it up.
        let keeper = |token: &TokenRecord| {
            let mut holders = copies::holders(&snapshot, token).iter();
            let lagging = holders.find(|holder| users.contains(holder.cluster.as_str()));
            let lagging = lagging.map(|holder| Dependent::Cluster(holder.cluster.clone()));
            token.dependent(hub).or(lagging)
        };
        let user = users
            .first()
            .map(|&name| Dependent::Cluster(name.to_owned()));
        let theirs: BTreeSet<_> = departed
            .iter()
            .flat_map(|(cluster, minted)| record::lineage(&tokens, cluster, Some(&minted.secret)))
            .collect();
        let kept = tokens
            .iter()
            .find(|it| others == OtherNames::Keep && !theirs.contains(it.name()));
        let dependent = user
            .or_else(|| tokens.iter().find_map(keeper))
            .or_else(|| kept.map(|it| Dependent::Former(it.cluster_name().to_owned())));
        let mut in_order = record::oldest_first(&tokens);
        in_order.sort_by_key(|token| Some(token.name()) == own_token);
        for token in in_order {
            if keeper(token).is_none() && (dependent.is_none() || theirs.contains(token.name())) {
                account.revoke(token).await?;
            }
        }
        let Some(dependent) = dependent else {
            account.remove(&seen).await?;
            return Ok(vec![Revoked::Account; departed.len()]);
        };
        let outcome = |(_, minted): &(&str, &Minted)| {
            let token = tokens.iter().find(|token| token.name() == minted.secret);
            let keeper = token.and_then(keeper);
            keeper.map_or_else(|| Revoked::Token(dependent.clone()), Revoked::Nothing)
        };
        Ok(departed.iter().map(outcome).collect())
    };
    until_uncontested(attempt).await
}

/// For a `cluster` that has left the hub without a visit to its member: revokes the tokens that
/// this registry made there for that name, and removes an account that has no other.
pub async fn revoke_forgotten(
    registry: &Registry,
    session: &Session,
    cluster: &str,
    options: DetachOptions,
) -> Result<Forgotten> {
    let (names, mut found) = (AccountNames::of(registry).await?, Forgotten::default());
    for (account, metadata) in accounts_on(&session.client).await? {
        if !names.is_own(&account) {
            continue;
        }
        let tokens = Account::on(&session.client, &account).list_tokens().await?;
        let Some(hub) = registry.snapshot().await? else {
            continue;
        };
        let lineage = record::lineage(&tokens, cluster, None);
        let spare = tokens
            .iter()
            .filter(|it| it.dependent(Some(&hub)).is_none());
        let (own, others): (Vec<_>, Vec<_>) = spare.partition(|it| lineage.contains(it.name()));
        (found.other_names).extend(others.iter().map(|it| it.cluster_name().to_owned()));
        let account_uid = metadata.uid.unwrap_or_default();
        let is_empty = tokens.is_empty() && hub.users_of(&account_uid).next().is_none();
        if own.is_empty() && !is_empty {
            continue;
        }
        let copies = registry.copies().await?;
        let mut holders = own.iter().flat_map(|token| copies::holders(&copies, token));
        if let Some(stray) = holders.find(|it| it.is_stray && !options.force) {
            return Err(Error::CopyAbandoned(stray.copy.clone()));
        }
        found.tokens.push(Minted {
            namespace: account.namespace,
            account: account.name,
            account_uid,
            secret: own.first().map_or("", |it| it.name()).to_owned(),
        });
    }
    for minted in found.tokens.iter().filter(|_| !options.dry_run.is_on()) {
        let departed = [(cluster, minted)];
        let revoked = revoke_departed(registry, session, &departed, OtherNames::Keep).await?;
        found.outcomes.extend(revoked);
    }
    Ok(found)
}

/// Each repeat follows a rival's write.
pub async fn until_uncontested<T, F: Future<Output = Result<T>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
    for _ in 1..MOST_ATTEMPTS {
        match attempt().await {
            Err(Error::Conflict) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}
