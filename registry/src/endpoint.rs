//! Moving a member's address, and keeping its credential.

use fleet_client::probe;
use fleet_core::{
    Credential, Endpoint, Server,
    minted::Minted,
    rules,
    secret::{self, Contents, SecretView},
};
use fleet_tools::Cluster;
use jiff::Timestamp;

use crate::{
    dry_run::DryRun,
    edit::Edited,
    error::{Context, Error, Result},
    pending_rename,
    progress::Notice,
    registry::Registry,
    session::Session,
};

#[derive(Clone, Copy)]
pub struct MoveOptions {
    /// Whether the member must first show, at the new address, that it is the same.
    pub verify: bool,
    pub dry_run: DryRun,
}

pub async fn move_to(
    registry: &Registry,
    mut cluster: Cluster,
    endpoint: &Endpoint,
    options: MoveOptions,
) -> Result<Edited> {
    let attempts = async {
        loop {
            match attempt(registry, &cluster, endpoint, options).await {
                // The credential may be another by now, and must be proved in its turn.
                Err(Error::Conflict) => cluster = registry.reread(&cluster).await?,
                outcome => return outcome,
            }
        }
    };
    registry.deadline().run(attempts).await
}

async fn attempt(
    registry: &Registry,
    cluster: &Cluster,
    endpoint: &Endpoint,
    MoveOptions { verify, dry_run }: MoveOptions,
) -> Result<Edited> {
    let Cluster::Secret(stored) = cluster else {
        return Err(Error::NoRoute);
    };
    let before = SecretView::from(&**stored);
    let Contents::Direct(mut connection) = before.contents()? else {
        return Err(Error::NoRoute);
    };
    if cluster.is_terminating() {
        return Err(Error::NameBeingDetached);
    }
    let old = std::mem::replace(&mut connection.server.endpoint, endpoint.clone());
    require_encrypted(&connection.server, Some(&old))?;
    if verify {
        let member = Session::new(&connection, &registry.options.member_client)?.client;
        let proof = probe::prove(&member).await;
        let found = proof.context(format!("cannot sign in to {endpoint}"))?.id;
        require_same_member(cluster.id(), found.as_deref(), &connection.credential)?;
    }
    if old == *endpoint {
        return Ok(Edited::Unchanged);
    }
    if stored.immutable == Some(true) {
        return Err(Error::Immutable);
    }

    let mut moved = (**stored).clone();
    secret::store(&mut moved, &connection);
    pending_rename::unmark(&mut moved);
    let policy = &registry.settings.policy;
    for warning in rules::secret_write(Some(before), (&moved).into(), policy, Timestamp::now())? {
        registry.report(before.name, Notice::Rule(warning));
    }
    registry.report_loopback(before.name, &connection.server);
    pending_rename::stop_or_refuse(registry, stored, dry_run).await?;
    let written = registry.replace(&moved, dry_run).await;
    written.map_err(|error| error.of_storing("the address"))?;
    Ok(Edited::Changed)
}

/// Call before sending a credential to `server`, for a member whose `stored` address may be another.
/// Plain http will do for the address that is stored, and on loopback unless it replaces https.
pub(crate) fn require_encrypted(server: &Server, stored: Option<&Endpoint>) -> Result<()> {
    let endpoint = &server.endpoint;
    let stays_here = endpoint.is_loopback() && server.proxy.is_none();
    if endpoint.is_https()
        || stored == Some(endpoint)
        || (stays_here && !stored.is_some_and(Endpoint::is_https))
    {
        Ok(())
    } else {
        Err(Error::PlainHttp(endpoint.to_string()))
    }
}

/// Whether the server that accepted `credential`, and gave the id `found`, is the `known` member.
/// A minted token needs no id, since only the member that has its Secret accepts it.
pub(crate) fn require_same_member(
    known: Option<&str>,
    found: Option<&str>,
    credential: &Credential,
) -> Result<()> {
    match (known, found) {
        (Some(known), Some(found)) if known != found => Err(Error::OtherMemberThere),
        (Some(_), None) if Minted::of_credential(credential).is_none() => {
            Err(Error::UnprovedAddress)
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use fleet_core::Trust;

    use super::*;

    #[test]
    fn plain_http_is_for_loopback_and_for_the_stored_address() {
        let passes = |url: &str, stored: &str| {
            let server = Server::new(url.parse().unwrap(), Trust::SystemRoots);
            require_encrypted(&server, stored.parse().ok().as_ref()).is_ok()
        };
        assert!(passes("https://a", "") && passes("http://a", "http://a"));
        assert!(passes("http://127.0.0.1:1", "") && !passes("http://127.0.0.1:1", "https://a"));
        assert!(!passes("http://a", "") && !passes("http://a", "http://127.0.0.1:1"));
    }
}
