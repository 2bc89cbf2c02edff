//! The default engine: prove the credential, prepare the member, and write the Secret last.

mod flags;
mod record;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::{
    Connection, Credential, client,
    login::{Access, Unstorable},
    probe::{self, Proof, Reason},
    rules,
    secret::{Contents, SecretView},
};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;

pub use self::flags::SecretFlags;
use self::{flags::Route, record::Record};
use super::{Candidate, Change, Joined, Roster, Settings, Source, trial::Trial};
use crate::{
    account::{self, Account, Minted, Minting},
    deadline::Deadline,
    flags::DryRun,
    hub::{Entry, Hub, was_refused},
    identity::Identity,
    namespace, ui,
};

pub struct SecretEngine<'a> {
    hub: &'a Hub<'a>,
    settings: &'a Settings,
    flags: &'a SecretFlags,
    route: Route,
    roster: Roster<'a>,
    /// The user agreed, when asked, to mint tokens for the logins that cannot be stored.
    may_mint: bool,
}

/// A member as far as it has been tried.
struct Reached {
    /// Absent where only the hub can reach the member and this is a dry run.
    client: Option<Client>,
    /// Absent if a token is to be minted.
    credential: Option<Credential>,
    proof: Option<Proof>,
}

impl<'a> SecretEngine<'a> {
    pub fn new(
        hub: &'a Hub<'a>,
        settings: &'a Settings,
        flags: &'a SecretFlags,
        sources: &[Source],
    ) -> Result<Self> {
        let route = flags.route(settings.is_batch)?;
        if flags.via_gateway {
            hub.require_gateway()?;
        }
        Ok(Self {
            hub,
            settings,
            flags,
            route,
            roster: Roster::new(hub),
            may_mint: flags.ask_to_mint(sources),
        })
    }

    pub async fn join(&self, candidate: Candidate) -> Result<Joined> {
        let deadline = self.hub.global.deadline();
        rules::reserved_name(candidate.name.as_str(), &self.hub.policy)?;
        let credentials = match candidate.access.login.storable() {
            _ if self.flags.service_account => None,
            Ok(_) if self.flags.ignores_role() => bail!(
                "--cluster-role limits only an account that join makes; add --service-account"
            ),
            Ok(credentials) => Some(credentials),
            Err(Unstorable::Anonymous) => {
                bail!("{}; use a kubeconfig that signs in", Unstorable::Anonymous)
            }
            Err(_) if self.may_mint => None,
            Err(why) => bail!(
                "its credential cannot be stored: {why}; pass --service-account to use it once to make a token that can"
            ),
        };
        self.warn_about_address(
            &candidate,
            credentials
                .as_ref()
                .and_then(|(_, spare)| spare.as_ref())
                .is_some(),
        );

        match credentials {
            Some((credential, _)) if self.flags.via_gateway => {
                self.join_via_gateway(&candidate, credential, deadline)
                    .await
            }
            credentials => {
                let reach = deadline.run(self.reach(&candidate, credentials));
                let reached = reach.await.with_context(|| {
                    format!("cannot sign in to {}", candidate.access.server.endpoint)
                })?;
                self.register(&candidate, reached, deadline).await
            }
        }
    }

    async fn reach(
        &self,
        candidate: &Candidate,
        credentials: Option<(Credential, Option<Credential>)>,
    ) -> Result<Reached> {
        let (server, options) = (
            self.route.for_us(&candidate.access.server),
            self.hub.member_options(),
        );
        let Some((mut credential, mut spare)) = credentials else {
            let client = client::connect(
                &Access {
                    server,
                    login: candidate.access.login.clone(),
                },
                &options,
            )
            .await?;
            return Ok(Reached {
                proof: Some(probe::prove(&client).await?),
                client: Some(client),
                credential: None,
            });
        };
        loop {
            let client = client::for_connection(
                &Connection {
                    server: server.clone(),
                    credential: credential.clone(),
                },
                &options,
            )?;
            let proof = if self.flags.no_verify {
                Ok(None)
            } else {
                probe::prove(&client).await.map(Some)
            };
            match (proof, spare.take()) {
                (Err(failure), Some(certificate))
                    if matches!(
                        failure.reason,
                        Reason::Unauthorized | Reason::Anonymous | Reason::Tls
                    ) =>
                {
                    ui::warn(format_args!(
                        "{}: the token does not work; trying the client certificate instead",
                        candidate.name
                    ));
                    credential = certificate;
                }
                (proof, _) => {
                    return Ok(Reached {
                        client: Some(client),
                        credential: Some(credential),
                        proof: proof?,
                    });
                }
            }
        }
    }

    async fn join_via_gateway(
        &self,
        candidate: &Candidate,
        credential: Credential,
        deadline: Deadline,
    ) -> Result<Joined> {
        if self.settings.dry_run.is_on() {
            ui::warn(format_args!(
                "{}: a dry run stores nothing for the gateway to try, so the credential is unproved",
                candidate.name
            ));
            return self
                .register(
                    candidate,
                    Reached {
                        client: None,
                        credential: Some(credential),
                        proof: None,
                    },
                    deadline,
                )
                .await;
        }
        let connection = Connection {
            server: self.route.for_hub(&candidate.access.server),
            credential,
        };
        deadline
            .run(async {
                Trial::sweep(self.hub, &candidate.name, self.roster.trials().await?).await
            })
            .await?;
        let trial = deadline
            .run(Trial::store(self.hub, &candidate.name, &connection))
            .await?;
        let join = async {
            let proof = Some(trial.prove(deadline).await?);
            self.register(
                candidate,
                Reached {
                    client: Some(trial.client.clone()),
                    credential: Some(connection.credential),
                    proof,
                },
                deadline,
            )
            .await
        };
        let outcome = join.await;
        trial.end(self.hub, outcome, deadline).await
    }

    async fn register(
        &self,
        candidate: &Candidate,
        reached: Reached,
        deadline: Deadline,
    ) -> Result<Joined> {
        let server = self.route.for_hub(&candidate.access.server);
        let id = reached.proof.as_ref().map_or_else(
            || candidate.backup.clone().flatten(),
            |proof| proof.id.clone(),
        );
        let identity = Identity {
            id,
            endpoint: Some(server.endpoint.clone()),
        };
        let existing = deadline.run(self.existing(candidate, &identity)).await?;
        if existing.is_none()
            && !deadline
                .run(self.roster.admit(candidate, &identity, self.settings))
                .await?
        {
            return Ok(Joined::skipped_hub(candidate));
        }

        let mut record = Record::new(&self.hub.namespace, candidate, existing);
        let offered = reached.credential.clone().map(|credential| Connection {
            server: server.clone(),
            credential,
        });
        let keeps_credential = match record.stored() {
            Some(stored) => {
                deadline
                    .run(self.keeps_credential(candidate, stored, offered.as_ref()))
                    .await?
            }
            None => false,
        };
        if !keeps_credential {
            record.identify(identity.id, reached.proof.and_then(|proof| proof.version));
        }
        match (offered, reached.client) {
            (None, Some(member)) if !keeps_credential => {
                self.store_minted(candidate, &member, record, deadline)
                    .await
            }
            (offered, member) => {
                if let Some(connection) = offered.filter(|_| !keeps_credential) {
                    record.connect(&connection, &self.hub.policy)?;
                }
                deadline
                    .run(self.create_namespace(member.as_ref(), &record))
                    .await?;
                deadline
                    .run(record.write(self.hub, self.settings.dry_run))
                    .await?;
                Ok(record.into_joined())
            }
        }
    }

    /// The Secret of that name, if it is this very member's.
    async fn existing(&self, candidate: &Candidate, identity: &Identity) -> Result<Option<Secret>> {
        const TAKEN: &str = "detach that one first, or choose another --name";
        let Some(secret) = self.hub.any_secret(&candidate.name).await? else {
            ensure!(
                self.hub.managed_cluster(&candidate.name).await?.is_none(),
                "the name is taken by a cluster that joined through OCM; {TAKEN}"
            );
            return Ok(None);
        };
        ensure!(
            SecretView::from(&secret).is_cluster(),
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
        Ok(Some(secret))
    }

    /// Whether a member that has already joined keeps its credential. It does without `--overwrite`,
    /// but success must not hide a dead one.
    async fn keeps_credential(
        &self,
        candidate: &Candidate,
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
                _ => {
                    let server = if self.route.differs() {
                        self.route.for_us(&candidate.access.server)
                    } else {
                        current.server
                    };
                    client::for_connection(
                        &Connection {
                            server,
                            credential: current.credential,
                        },
                        &self.hub.member_options(),
                    )?
                }
            };
            probe::authenticate(&client).await.map_err(|failure| {
                anyhow!(
                    "it has already joined, with a credential that fails: {}; {RENEW}",
                    failure.detail
                )
            })?;
        }
        if offered.is_some() || Minted::of(stored).is_none() {
            ui::warn(format_args!(
                "{}: it has already joined with another credential or address, which is kept; {RENEW}",
                candidate.name
            ));
        }
        Ok(true)
    }

    async fn create_namespace(&self, member: Option<&Client>, record: &Record) -> Result<()> {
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

    async fn store_minted(
        &self,
        candidate: &Candidate,
        member: &Client,
        mut record: Record,
        deadline: Deadline,
    ) -> Result<Joined> {
        let (hub, grant) = (self.hub, self.flags.grant());
        let name = deadline.run(account::name_for(hub)).await?;
        if self.settings.dry_run.is_on() {
            ui::note(format_args!(
                "{}: would make serviceaccount/{name} with the role {} and store its token",
                candidate.name, grant.cluster_role
            ));
            return Ok(Joined {
                secret: None,
                change: if record.stored().is_some() {
                    Change::Renewed
                } else {
                    Change::Joined
                },
                ..record.into_joined()
            });
        }
        let holders = deadline.run(self.roster.holders()).await?;
        let current = record.stored().and_then(Minted::of);
        let mut minting = Minting::new(Account::on(member, &name), candidate.name.as_str());
        let prepare = async {
            deadline.run(minting.grant(grant)).await?;
            let here = self.route.for_us(&candidate.access.server);
            let credential = minting
                .token(&here, current.as_ref(), &hub.member_options(), deadline)
                .await?;
            record.connect(
                &Connection {
                    server: self.route.for_hub(&candidate.access.server),
                    credential,
                },
                &hub.policy,
            )?;
            deadline
                .run(self.create_namespace(Some(member), &record))
                .await
        };
        if let Err(cause) = prepare.await {
            return Err(minting.undo(cause, deadline).await);
        }
        match (deadline.run(record.write(hub, DryRun::None)).await, holders) {
            (Ok(()), Some(holders)) => minting.finish(holders, deadline.renewed()).await?,
            (Ok(()), None) => {}
            (Err(cause), _) if was_refused(&cause) => {
                return Err(minting.undo(cause, deadline).await);
            }
            (Err(cause), _) => {
                return Err(cause
                    .context("the hub may or may not have stored the new token; run this again"));
            }
        }
        Ok(record.into_joined())
    }

    fn warn_about_address(&self, candidate: &Candidate, has_two_credentials: bool) {
        let server = self.route.for_hub(&candidate.access.server);
        let is_stranded = server.endpoint.is_loopback()
            && server.proxy.is_none()
            && !self.hub.login.access.server.endpoint.is_loopback();
        let cautions = [
            (
                is_stranded,
                "its address is loopback, which to the hub means the hub itself; give the address that the hub can reach with --endpoint",
            ),
            (
                server.tls_server_name.is_some(),
                "tls-server-name is stored and honoured here, but KubeVela's cluster gateway ignores it",
            ),
            (
                has_two_credentials,
                "its user has a token and a client certificate; only one is stored, the token if that works",
            ),
        ];
        for (_, caution) in cautions.into_iter().filter(|&(applies, _)| applies) {
            ui::warn(format_args!("{}: {caution}", candidate.name));
        }
    }
}
