//! Filling in the record of a member that has let us in and has its name.

use fleet_client::probe::{self, Reason};
use fleet_core::{
    Connection, Credential,
    keys::annotation,
    minted::{DEFAULT_NAMESPACE, Minted},
    secret::{Contents, SecretView},
};
use jiff::{SignedDuration, Timestamp};
use kube::Client;

use super::{
    proof::is_silence,
    reach::{Reached, WayIn},
    record::Record,
    request::{Change, JoinOptions, Joined, Verify},
    role::DEFAULT_ROLE,
    route::Route,
};
use crate::{
    brought::TokenSource,
    deadline::Deadline,
    dry_run::DryRun,
    error::{Error, Result},
    namespace,
    progress::Notice,
    registry::Registry,
    session::Session,
    token::{self, Account, AccountNames, Claim, Grant, Order, Replacement},
};

/// A credential with less than this left is stored only on request.
const SHORTEST_LIFE: SignedDuration = SignedDuration::from_hours(24);

pub struct Registration<'a> {
    pub registry: &'a Registry,
    pub options: &'a JoinOptions,
    pub cluster: &'a str,
    pub route: &'a Route,
    pub deadline: Deadline,
}

impl Registration<'_> {
    pub async fn run(
        &self,
        mut record: Record,
        reached: Reached,
        id: Option<String>,
    ) -> Result<Joined> {
        self.report_address();
        if self.options.allow_duplicate && record.stored().is_none() {
            record.allow_duplicate();
        }
        let offered = match &reached.way_in {
            WayIn::Credential(credential, _)
                if self.options.overwrite || record.stored().is_none() =>
            {
                self.require_lasting(credential)?;
                Some(
                    self.proved(credential.clone(), id.as_deref(), &record)
                        .await?,
                )
            }
            WayIn::Credential(credential, _) => Some(self.for_hub(credential.clone())),
            WayIn::Login(_) => None,
        };
        let keeps_credential = match record.stored() {
            Some(stored) => {
                self.deadline
                    .run(self.keeps_credential(stored, offered.as_ref()))
                    .await?
            }
            None => false,
        };
        if !keeps_credential {
            record.identify(
                id.clone(),
                reached
                    .proof
                    .as_ref()
                    .and_then(|proof| proof.version.as_ref()),
            );
        }
        let imported = record
            .stored()
            .filter(|_| !keeps_credential)
            .and_then(imported_connection);
        match (&reached.way_in, offered) {
            (WayIn::Login(session), _) if keeps_credential => {
                self.deadline
                    .run(self.check_kept_account(&session.client, &record))
                    .await?;
            }
            (WayIn::Login(session), _) => {
                let joined = self.store_minted(session, record, id.as_deref()).await?;
                self.report_imported(imported, &joined).await;
                return Ok(joined);
            }
            (_, Some(offered)) if !keeps_credential => record.connect(&offered, self.registry)?,
            _ => {}
        }
        let joined = self.store_given(reached.client(), record).await?;
        self.report_imported(imported, &joined).await;
        Ok(joined)
    }

    fn require_lasting(&self, credential: &Credential) -> Result<()> {
        match credential
            .expires()
            .filter(|_| !self.options.allow_expiring)
        {
            Some(end) if end.duration_since(Timestamp::now()) < SHORTEST_LIFE => {
                Err(Error::Expiring(end))
            }
            _ => Ok(()),
        }
    }

    /// Argo CD's credential is not the fleet's to revoke, but its owner must hear that it is left over.
    async fn report_imported(&self, earlier: Option<Connection>, joined: &Joined) {
        let Some(Connection { server, credential }) = earlier else {
            return;
        };
        let now = joined
            .secret
            .as_ref()
            .and_then(|it| SecretView::from(it).contents().ok());
        if now.as_ref().and_then(Contents::credential) == Some(&credential) {
            return;
        }
        let is_dead = self.options.verify == Verify::Directly
            && (self.sign_in(&server, &credential, self.patience()).await)
                .is_err_and(|failure| failure.reason == Reason::Unauthorized);
        if !is_dead {
            self.report(Notice::ImportedCredentialStays(
                TokenSource::of(&credential).as_ref(),
            ));
        }
    }

    fn report(&self, notice: Notice<'_>) {
        self.registry.report(self.cluster, notice);
    }

    fn for_hub(&self, credential: Credential) -> Connection {
        Connection {
            server: self.route.for_hub.clone(),
            credential,
        }
    }

    /// Whether a member that has already joined keeps its credential. It does unless it is to be
    /// overwritten, but success must not hide a dead one.
    async fn keeps_credential(
        &self,
        stored: SecretView<'_>,
        offered: Option<&Connection>,
    ) -> Result<bool> {
        let current = match stored.contents() {
            Ok(Contents::Direct(current)) if Some(&current) == offered => return Ok(true),
            _ if self.options.overwrite => return Ok(false),
            Ok(Contents::Direct(current)) => current,
            _ => return Err(Error::StoredUnusable),
        };
        let client = match self.options.verify {
            Verify::Skip => None,
            Verify::ViaGateway => Some(
                self.registry
                    .gateway()?
                    .client(stored.name, Some(&current.credential)),
            ),
            Verify::Directly => {
                if current.server != self.route.for_us
                    && let Err(failure) = self
                        .sign_in(&current.server, &current.credential, self.patience())
                        .await
                    && !is_silence(&failure)
                {
                    return Err(Error::StoredFails(failure.detail));
                }
                let connection = Connection {
                    server: self.route.for_us.clone(),
                    credential: current.credential,
                };
                Some(Session::new(&connection, &self.registry.options.member_client)?.client)
            }
        };
        if let Some(client) = client {
            probe::authenticate(&client)
                .await
                .map_err(|failure| Error::StoredFails(failure.detail))?;
        }
        if offered.is_some() || Minted::of(stored).is_none() || current.server != self.route.for_hub
        {
            self.report(Notice::CredentialKept);
        }
        Ok(true)
    }

    /// Success must not suggest that a kept credential has the role or namespace that was asked for.
    async fn check_kept_account(&self, member: &Client, record: &Record) -> Result<()> {
        let minted = record.stored().and_then(Minted::of);
        if let Some(wanted) = &self.options.account_namespace
            && minted
                .as_ref()
                .is_none_or(|minted| minted.namespace != *wanted)
        {
            return Err(minted.map_or_else(
                || Error::StoredInOtherNamespace(wanted.clone()),
                |minted| Error::AccountCannotMove(minted.namespace),
            ));
        }
        let Some(role) = &self.options.cluster_role else {
            return Ok(());
        };
        let account = minted.ok_or(Error::StoredLacksRole)?.account_ref();
        Account::on(member, &account).require_role(role).await
    }

    async fn store_minted(
        &self,
        session: &Session,
        mut record: Record,
        id: Option<&str>,
    ) -> Result<Joined> {
        let Self {
            registry,
            options,
            cluster,
            deadline,
            ..
        } = *self;
        let names = deadline.run(AccountNames::of(registry)).await?;
        let earlier_namespace = record
            .previous()
            .and_then(Minted::of)
            .map(|it| it.namespace);
        let namespace = options
            .account_namespace
            .as_ref()
            .or(earlier_namespace.as_ref());
        let account = names.account_for(record.stored(), namespace.map(String::as_str));
        // A rebuilt member has lost the namespace that its predecessor had.
        let creates_namespace = options.create_account_namespace
            || (record.stored().is_none()
                && account.namespace != DEFAULT_NAMESPACE
                && earlier_namespace.as_ref() == Some(&account.namespace));
        let current = record.stored().and_then(Minted::of);
        let borrower = record.stored().and_then(|stored| names.borrower_of(stored));
        if let Some(own) = current.as_ref().filter(|_| borrower.is_none())
            && own.namespace != account.namespace
        {
            return Err(Error::AccountCannotMove(own.namespace.clone()));
        }
        if let Some(owner) = record.other_writer().filter(|_| !options.force) {
            return Err(Error::WrittenByAnother(owner));
        }
        let role = self.required_role(&session.client, &record).await?;
        let grant = Grant {
            cluster_role: role.as_deref().unwrap_or(DEFAULT_ROLE),
            is_explicit: role.is_some(),
            is_asked_for: options.cluster_role.is_some(),
        };
        if options.dry_run.is_on() {
            self.rehearse_route(&record).await?;
            let member = Account::on(&session.client, &account);
            deadline
                .run(member.require_role_exists(grant.cluster_role))
                .await?;
            match deadline.run(member.rehearse(grant)).await {
                Err(error)
                    if creates_namespace
                        && matches!(error.root(), Error::NoAccountNamespace(_)) =>
                {
                    let (member, name) = (&session.client, &account.namespace);
                    let made = namespace::ensure_on_member(member, name, DryRun::Server);
                    deadline.run(made).await?;
                }
                rehearsed => rehearsed?,
            }
            self.report(Notice::WouldMint {
                account: &account.name,
                role: grant.cluster_role,
            });
            let change = record.stored().map_or(record.change(), |_| Change::Renewed);
            return Ok(Joined {
                secret: None,
                change,
                ..record.into_joined()
            });
        }
        if creates_namespace {
            let made =
                namespace::ensure_on_member(&session.client, &account.namespace, DryRun::Off);
            deadline.run(made).await?;
        }
        let order = Order {
            cluster,
            account: &account,
            grant: Some(grant),
            current: current.as_ref(),
            borrower,
            revision: record.revision(),
        };
        let (replacement, credential) =
            Replacement::mint(registry, session.clone(), order, deadline).await?;
        let store = async {
            let connection = self.proved(credential, id, &record).await?;
            record.connect(&connection, registry)?;
            record.stamp(&account.name, replacement.role());
            self.create_namespace(Some(&session.client), &record)
                .await?;
            record.write(registry, DryRun::Off, deadline).await
        };
        let stored = store.await;
        replacement.finish(stored).await?;
        Ok(record.into_joined())
    }

    /// Stores a credential that the user brought, which may be a token that an earlier join minted.
    async fn store_given(&self, member: Option<&Client>, record: Record) -> Result<Joined> {
        let Self {
            registry,
            options,
            deadline,
            ..
        } = *self;
        self.create_namespace(member, &record).await?;
        let minted = Minted::of(record.wanted());
        if let Some(minted) = minted.as_ref().filter(|_| !options.dry_run.is_on()) {
            self.claim(member, minted, &record).await?;
        }
        let replaced = record.stored().and_then(Minted::of);
        // Claiming a minted token may have used up the time, so the write gets its own.
        let deadline = if minted.is_some() {
            deadline.renewed()
        } else {
            deadline
        };
        record.write(registry, options.dry_run, deadline).await?;
        if let Some(replaced) = replaced.filter(|old| Some(old) != minted.as_ref()) {
            self.report(Notice::EarlierTokenStays(&replaced, None));
        }
        Ok(record.into_joined())
    }

    /// Keeps a minted token from being revoked while it is stored again, here or from another hub.
    async fn claim(&self, member: Option<&Client>, minted: &Minted, record: &Record) -> Result<()> {
        let Self {
            registry, deadline, ..
        } = *self;
        let borrower = deadline
            .run(AccountNames::of(registry))
            .await?
            .borrower_of(record.wanted());
        let is_held = record.stored().and_then(Minted::of).as_ref() == Some(minted);
        let claim = match member.filter(|_| self.options.verify != Verify::Skip) {
            Some(_) if is_held && borrower.is_none() => None,
            Some(member) => {
                // A mark stays even if the join fails, so first hear whether the hub would refuse.
                record.write(registry, DryRun::Server, deadline).await?;
                let revision = record.revision();
                Some(
                    token::claim(
                        member,
                        minted,
                        borrower.as_deref(),
                        revision.as_ref(),
                        deadline,
                    )
                    .await?,
                )
            }
            None => None,
        };
        if borrower.is_some() {
            self.report(match &claim {
                Some(Claim::Written) => Notice::Borrowed,
                Some(Claim::Forbidden(why)) => Notice::BorrowedUnmarked(Some(why)),
                None => Notice::BorrowedUnmarked(None),
            });
        }
        Ok(())
    }

    async fn create_namespace(&self, member: Option<&Client>, record: &Record) -> Result<()> {
        let (Some(name), Some(member)) = (&self.options.create_namespace, member) else {
            return Ok(());
        };
        let dry_run = self.options.dry_run;
        if !dry_run.is_on() {
            // Leave the member alone if the hub is going to refuse.
            record
                .write(self.registry, DryRun::Server, self.deadline)
                .await?;
        }
        self.deadline
            .run(namespace::ensure_on_member(member, name, dry_run))
            .await
    }

    fn report_address(&self) {
        let server = &self.route.for_hub;
        if self.route.keeps_stored {
            self.report(Notice::RouteKept(server));
        }
        self.registry.report_loopback(self.cluster, server);
        if server.tls_server_name.is_some() {
            self.report(Notice::ServerNameIgnored);
        }
    }
}

/// What an imported cluster holds, until it gets a minted token.
fn imported_connection(stored: SecretView<'_>) -> Option<Connection> {
    stored.annotation(annotation::IMPORTED_FROM)?;
    match stored.contents() {
        Ok(Contents::Direct(connection)) if Minted::of(stored).is_none() => Some(connection),
        _ => None,
    }
}
