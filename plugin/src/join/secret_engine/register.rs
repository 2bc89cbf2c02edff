//! Giving a member that has let us in its place on the hub.

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::{
    Connection, probe,
    secret::{Contents, SecretView},
};
use kube::Client;

use super::{Attempt, reach::Reached, record::Record};
use crate::{
    account::Minted, deadline::Deadline, flags::DryRun, hub::Entry, identity::Identity,
    join::Joined, namespace,
};

impl Attempt<'_> {
    pub(super) async fn register(&self, reached: Reached, deadline: Deadline) -> Result<Joined> {
        let Reached {
            client: member,
            credential,
            proof,
        } = reached;
        let id = proof
            .as_ref()
            .map_or(&self.candidate.saved_id, |proof| &proof.id)
            .clone();
        let identity = Identity {
            id,
            endpoint: Some(self.route.claimed.clone()),
        };
        if !deadline.run(self.may_take_name(&identity)).await? {
            return Ok(Joined::skipped_hub(&self.candidate));
        }
        self.warn_about_address();

        let mut record = Record::new(&self.hub.namespace, &self.candidate, self.taken.clone());
        let offered = credential.map(|credential| Connection {
            server: self.route.for_hub.clone(),
            credential,
        });
        let keeps_credential = match record.stored() {
            Some(stored) => {
                deadline
                    .run(self.keeps_credential(stored, offered.as_ref()))
                    .await?
            }
            None => false,
        };
        if !keeps_credential {
            record.identify(identity.id, proof.and_then(|proof| proof.version));
        }
        match (offered, &member) {
            (None, Some(member)) if keeps_credential => {
                deadline.run(self.check_kept_role(member, &record)).await?
            }
            (None, Some(member)) => return self.store_minted(member, record, deadline).await,
            (Some(connection), _) if !keeps_credential => {
                record.connect(&connection, &self.hub.policy)?
            }
            _ => {}
        }
        deadline
            .run(self.create_namespace(member.as_ref(), &record))
            .await?;
        deadline
            .run(record.write(self.hub, self.settings.dry_run))
            .await?;
        self.mind_minted_tokens(member.as_ref(), &record, deadline)
            .await;
        Ok(record.into_joined())
    }

    /// Succeeds if the name is free or this very member's. `false` means that it is the hub, to be skipped.
    async fn may_take_name(&self, identity: &Identity) -> Result<bool> {
        const TAKEN: &str = "detach that one first, or choose another --name";
        let Some(secret) = &self.taken else {
            let managed = self.hub.managed_cluster(&self.candidate.name).await?;
            ensure!(
                managed.is_none(),
                "the name is taken by a cluster that joined through OCM; {TAKEN}"
            );
            return self
                .roster
                .admit(&self.candidate, identity, self.settings)
                .await;
        };
        ensure!(
            SecretView::from(secret).is_cluster(),
            "the name is taken by a Secret in {} that is not a cluster; choose another --name",
            self.hub.namespace
        );
        ensure!(
            secret.metadata.deletion_timestamp.is_none(),
            "a cluster of that name is being detached; wait until its finalizers are done"
        );
        ensure!(
            Identity::of(&Entry::Secret(secret.clone().into())).is_same(identity),
            "the name is taken by another cluster; {TAKEN}"
        );
        Ok(true)
    }

    /// Whether a member that has already joined keeps its credential. It does without `--overwrite`,
    /// but success must not hide a dead one.
    async fn keeps_credential(
        &self,
        stored: SecretView<'_>,
        offered: Option<&Connection>,
    ) -> Result<bool> {
        const RENEW: &str = "pass --overwrite to replace it";
        let current = match stored.contents() {
            Ok(Contents::Direct(current)) if Some(&current) == offered => return Ok(true),
            _ if self.flags.overwrite => return Ok(false),
            Ok(Contents::Direct(current)) => current,
            _ => bail!(
                "it has already joined, with a Secret that is malformed or for the gateway alone; {RENEW}"
            ),
        };
        if !self.flags.no_verify {
            let client = match &self.hub.gateway {
                Some(gateway) if self.flags.via_gateway => gateway.client(stored.name),
                _ => self.client_with(current.credential)?,
            };
            probe::authenticate(&client).await.map_err(|failure| {
                anyhow!(
                    "it has already joined, with a credential that fails: {}; {RENEW}",
                    failure.detail
                )
            })?;
        }
        if offered.is_some() || Minted::of(stored).is_none() || current.server != self.route.for_hub
        {
            self.warn(format_args!("it has already joined with another credential, CA or address, which is kept; {RENEW}"));
        }
        Ok(true)
    }

    pub(super) async fn create_namespace(
        &self,
        member: Option<&Client>,
        record: &Record,
    ) -> Result<()> {
        let (Some(name), Some(member)) = (&self.settings.create_namespace, member) else {
            return Ok(());
        };
        if !self.settings.dry_run.is_on() {
            // Leave the member alone if the hub is going to refuse.
            record.write(self.hub, DryRun::Server).await?;
        }
        namespace::ensure(member, name, self.settings.dry_run)
            .await
            .context("on the member (--create-namespace= skips this)")
    }

    fn warn_about_address(&self) {
        let server = &self.route.for_hub;
        if self.route.keeps_stored {
            let through = server
                .proxy
                .as_ref()
                .map(|proxy| format!(" through {proxy}"))
                .unwrap_or_default();
            self.warn(format_args!("the hub goes on reaching it at {}{through}; only --endpoint and --proxy-url change that", server.endpoint));
        }
        if server.endpoint.is_loopback()
            && server.proxy.is_none()
            && !self.hub.login.access.server.endpoint.is_loopback()
        {
            self.warn("its address is loopback, which to the hub means the hub itself; give the address that the hub can reach with --endpoint");
        }
        if server.tls_server_name.is_some() {
            self.warn("tls-server-name is stored and honoured here, but KubeVela's cluster gateway ignores it");
        }
    }
}
