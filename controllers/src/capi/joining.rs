//! A Cluster that is chosen and in service: joining it, and keeping its member's labels in step.

use anyhow::{Context as _, Result};
use fleet_client::probe::{self, Proof};
use fleet_core::labels::Labels;
use fleet_core::login::Access;
use fleet_core::secret::Contents;
use fleet_core::{ClusterName, Server, Trust};
use fleet_registry::identity::Identity;
use fleet_registry::join::{Candidate, JoinOptions, Joiner, Mint};
use fleet_registry::{DryRun, Error, edit};
use fleet_tools::capi;
use fleet_tools::integrations::{AutoJoin, carried_labels};

use super::advice;
use super::origin::Origin;
use super::outcome::{CapiContext, Outcome};
use super::source::{Facts, Source};
use crate::hub::TIMEOUT;
use crate::runtime::Next;

pub struct Joining<'a> {
    shared: &'a CapiContext,
    entry: &'a AutoJoin,
    source: &'a Source,
    cluster: &'a Facts,
    carried: Labels,
    wanted: Origin,
}

impl<'a> Joining<'a> {
    pub fn new(
        shared: &'a CapiContext,
        entry: &'a AutoJoin,
        source: &'a Source,
        cluster: &'a Facts,
    ) -> Self {
        let carried = carried_labels(&cluster.labels, entry.labels.as_ref());
        let wanted = Origin::new(source, &cluster.uid, &carried);
        Self {
            shared,
            entry,
            source,
            cluster,
            carried,
            wanted,
        }
    }

    /// A join that `has_failed` before is rehearsed first, so that retries write nothing.
    pub async fn join(&self, has_failed: bool) -> Outcome {
        let name = self.entry.member_name(&self.source.name);
        let outcome = self.try_join(&name, has_failed).await;
        outcome.unwrap_or_else(|error| advice::not_joined(&name, &error))
    }

    async fn try_join(&self, name: &str, has_failed: bool) -> Result<Outcome> {
        let name: ClusterName = name.parse().map_err(Error::Name)?;
        let (access, _) = self.sign_in().await?;
        let _permit = self.shared.operations.acquire().await?;
        if self.shared.read(self.source).await?.as_ref() != Some(self.cluster) {
            return Ok(Outcome::silent(Next::Retry));
        }
        let registry = self.shared.hub.registry();
        let hub_id = registry.deadline().run(registry.id()).await?;
        hub_id.context("the controllers may not read the namespace kube-system, and so cannot tell the hub from a member; run `kubectl fleet install`")?;
        let join = async |dry_run| {
            let options = JoinOptions {
                mint: Mint::Always,
                cluster_role: self.entry.cluster_role.clone(),
                account_namespace: self.entry.service_account_namespace.clone(),
                // Nobody else has had a chance to make it on a cluster that has just come up.
                create_account_namespace: self.entry.service_account_namespace.is_some(),
                dry_run,
                ..JoinOptions::default()
            };
            let candidate = Candidate {
                labels: self.carried.clone(),
                ..Candidate::new(name.clone(), access.clone())
            };
            let joiner = Joiner::new(&registry, &options)?.on_behalf_of(self.wanted.annotations());
            Box::pin(joiner.join(candidate)).await
        };
        if has_failed {
            join(DryRun::Server).await?;
        }
        let joined = join(DryRun::Off).await?;
        let note = format!(
            "joined the fleet as \"{}\", with a token of its own",
            joined.name
        );
        // The watch brings the member long before then, unless that was detached in the meantime.
        let next = Next::After(self.shared.settings.capi_longest_retry);
        Ok(Outcome::normal("Joined", note, next))
    }

    /// Brings the member `name` in step, unless what the watch has `seen` of it already is.
    pub async fn follow(&self, name: &str, seen: &Origin) -> Outcome {
        if seen.changes(&self.wanted, &self.cluster.labels).is_none() {
            return Outcome::silent(Next::OnChange);
        }
        let outcome = self.try_follow(name).await;
        outcome.unwrap_or_else(|error| {
            Outcome::failed(
                "NotInStep",
                &error.context(format!("cannot update \"{name}\"")),
            )
        })
    }

    async fn try_follow(&self, name: &str) -> Result<Outcome> {
        let registry = self.shared.hub.registry();
        let member = match registry.deadline().run(registry.cluster(name)).await {
            Err(Error::NoSuchCluster { .. }) => return Ok(Outcome::silent(Next::OnChange)),
            other => other?,
        };
        let origin = Origin::of(member.metadata()).filter(|origin| origin.source == *self.source);
        let Some(origin) = origin else {
            return Ok(Outcome::silent(Next::OnChange));
        };
        // A Cluster that was moved back or restored has a new UID too, so the member decides.
        if origin.uid != self.cluster.uid {
            let (access, proof) = self.sign_in().await?;
            let stored = member.secret().and_then(|secret| secret.contents().ok());
            let stored = stored.as_ref().and_then(Contents::server);
            let is_vouched_for = stored.is_some_and(|it| is_same_server(it, &access.server));
            let found = Identity {
                id: proof.id,
                endpoint: Some(access.server.endpoint),
            };
            if !is_vouched_for || !found.is_same(&Identity::of(&member)) {
                let note = format!(
                    "this is not the cluster that joined as \"{name}\" for an earlier Cluster of this name; run `kubectl fleet detach {name}`, and this one joins"
                );
                return Ok(Outcome::warning("Rebuilt", note, Next::Retry));
            }
        }
        let Some((labels, annotations)) = origin.changes(&self.wanted, &self.cluster.labels) else {
            return Ok(Outcome::silent(Next::OnChange));
        };
        edit::edit(&registry, member, &labels, &annotations, DryRun::Off).await?;
        let note = format!("\"{name}\" is in step with this Cluster");
        Ok(Outcome::normal("InStep", note, Next::OnChange))
    }

    /// With Cluster API's own kubeconfig, which is read anew each time and never stored.
    async fn sign_in(&self) -> Result<(Access, Proof)> {
        let access = self.source.kubeconfig(&self.shared.hub).await?;
        let access = access.with_context(|| {
            format!(
                "there is no Secret {} yet",
                capi::kubeconfig_secret(&self.source.name)
            )
        })?;
        let member =
            fleet_client::connect_member(&access, &fleet_client::Options::default()).await?;
        let proof = probe::within(TIMEOUT, probe::prove(&member)).await;
        let proof = proof.map_err(|failure| failure.with_expiry(access.login.expires()));
        let proof =
            proof.with_context(|| format!("cannot sign in to {}", access.server.endpoint))?;
        Ok((access, proof))
    }
}

/// Any server can report a member's id, which is no secret. Only the member has a certificate from
/// its own CA; without such a CA, it has to be reached in the same way.
fn is_same_server(stored: &Server, found: &Server) -> bool {
    let has_own_ca = matches!(stored.trust, Trust::Ca(_)) && found.endpoint.is_https();
    let is_verified_alike =
        found.trust == stored.trust && found.tls_server_name == stored.tls_server_name;
    found == stored || has_own_ca && is_verified_alike
}
