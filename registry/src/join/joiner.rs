//! The order of a join, and whether a member may have its name.

use fleet_core::{
    Connection, Credential, Server, Trust, keys::annotation, labels::Labels, login::Unstorable,
    minted::Minted, rules, secret::SecretView,
};
use k8s_openapi::api::core::v1::Secret;

use super::{
    duplicates::Duplicates,
    reach::{self, Reached, WayIn},
    record::Record,
    register::Registration,
    replace::replace,
    request::{Candidate, JoinOptions, Joined, Mint, Verify},
    route::Route,
    trial::Trial,
};
use crate::{
    deadline::Deadline,
    endpoint::require_encrypted,
    error::{Error, Result},
    health,
    identity::Identity,
    pending_rename,
    progress::Notice,
    registry::Registry,
    reservation::Reservation,
};

/// Joins the clusters of one batch, any number at once.
pub struct Joiner<'a> {
    registry: &'a Registry,
    options: &'a JoinOptions,
    duplicates: Duplicates<'a>,
    origin: Labels,
}

/// What the hub has under a candidate's name.
enum Slot {
    /// Nothing, or only a reservation.
    Free(Option<Reservation>),
    Taken(Box<Secret>),
}

impl<'a> Joiner<'a> {
    pub fn new(registry: &'a Registry, options: &'a JoinOptions) -> Result<Self> {
        if options.verify == Verify::ViaGateway {
            registry.gateway()?;
        }
        Ok(Self {
            registry,
            options,
            duplicates: Duplicates::new(registry, options),
            origin: Labels::new(),
        })
    }

    /// For a controller: the annotations, `joined-from` among them, that say what the cluster is
    /// joined for. A cluster that was joined for anything else, or by hand, is then left alone.
    pub fn on_behalf_of(self, origin: Labels) -> Self {
        Self { origin, ..self }
    }

    pub async fn join(&self, candidate: Candidate) -> Result<Joined> {
        loop {
            let mut read = None;
            let outcome = self.attempt(&candidate, &mut read).await;
            if health::overtook(self.registry, read.as_ref(), &outcome)
                .await
                .is_none()
            {
                return outcome;
            }
        }
    }

    /// Keeps in `read` the Secret that had the name.
    async fn attempt(&self, candidate: &Candidate, read: &mut Option<Secret>) -> Result<Joined> {
        let (registry, name) = (self.registry, candidate.name.as_str());
        rules::reserved_name(name, &registry.settings.policy)?;
        let deadline = registry.deadline();
        let taken = deadline.run(registry.secret(&candidate.name)).await?;
        read.clone_from(&taken);
        let slot = taken
            .map(Reservation::try_from)
            .transpose()
            .map_or_else(Slot::Taken, Slot::Free);
        let previous = match &slot {
            Slot::Taken(secret) => Some(SecretView::from(secret.as_ref())),
            Slot::Free(_) => None,
        };
        let credentials = self.credentials_to_store(candidate, previous.and_then(Minted::of))?;
        // The way to the former member says nothing about the way to its successor.
        let stored = previous.filter(|_| !self.options.replace);
        let route = Route::new(&self.options.route, &candidate.access.server, stored);
        let verifies = |server: &Server| server.trust != Trust::Insecure;
        let former = previous.and_then(|secret| secret.contents().ok());
        let was_verified = former.is_some_and(|it| it.server().is_some_and(verifies));
        if self.options.replace && !self.options.force && was_verified && !verifies(&route.for_hub)
        {
            return Err(Error::StopsVerifying);
        }
        if !self.options.allow_http {
            let address = previous.and_then(|secret| secret.endpoint().ok());
            require_encrypted(&route.for_hub, address.as_ref())?;
            require_encrypted(&route.for_us, address.filter(|it| !it.is_https()).as_ref())?;
        }
        let registration = |deadline| Registration {
            registry,
            options: self.options,
            cluster: name,
            route: &route,
            deadline,
        };

        let Some(credentials) = credentials else {
            let (reached, deadline) = reach::with_login(registry, candidate, &route.for_us).await?;
            return self
                .register(candidate, slot, reached, registration(deadline))
                .await;
        };
        if credentials.1.is_some() {
            registry.report(name, Notice::TwoCredentials);
        }
        let is_stored_elsewhere = previous
            .is_some_and(|it| it.endpoint().ok().as_ref() != Some(&route.claimed))
            && candidate.saved_id.is_none();
        let verify = match self.options.verify {
            // Only its id shows whether a member is the one that has the name.
            Verify::Skip if self.options.replace => Verify::Directly,
            Verify::Skip if self.options.overwrite && is_stored_elsewhere => Verify::Directly,
            verify => verify,
        };
        if verify == Verify::ViaGateway {
            return self
                .via_gateway(candidate, slot, credentials.0, registration(deadline))
                .await;
        }
        let reached = reach::with_credential(
            registry,
            candidate,
            &route.for_us,
            credentials,
            verify,
            deadline,
        )
        .await?;
        self.register(candidate, slot, reached, registration(deadline))
            .await
    }

    /// The login's credential and its spare, or `None` if a token is to be minted. `held` is the
    /// minted token that the name has so far.
    fn credentials_to_store(
        &self,
        candidate: &Candidate,
        held: Option<Minted>,
    ) -> Result<Option<(Credential, Option<Credential>)>> {
        let (options, storable) = (self.options, candidate.access.login.storable());
        // Another token of the same account, as from a backup, has the same role.
        let offered = storable.as_ref().ok();
        let offered = offered.and_then(|(credential, _)| Minted::of_credential(credential));
        let stays_minted = options.overwrite
            && options.mint != Mint::Never
            && held.is_some_and(|held| offered.is_none_or(|it| it.account_uid != held.account_uid));
        match (storable, options.mint) {
            (_, Mint::Always) => Ok(None),
            (Err(why @ Unstorable::Anonymous), _) => Err(Error::Anonymous(why)),
            _ if stays_minted && options.verify == Verify::ViaGateway => {
                Err(Error::CannotMintViaGateway)
            }
            _ if stays_minted => Ok(None),
            (Ok(_), _) if self.options.cluster_role.is_some() => Err(Error::RoleWithoutAccount),
            (Ok(_), _) if self.options.account_namespace.is_some() => {
                Err(Error::NamespaceWithoutAccount)
            }
            (Ok(credentials), _) => Ok(Some(credentials)),
            (Err(_), Mint::IfUnstorable) => Ok(None),
            (Err(why), Mint::Never | Mint::IfMinted) => Err(Error::Unstorable(why)),
        }
    }

    async fn via_gateway(
        &self,
        candidate: &Candidate,
        slot: Slot,
        credential: Credential,
        registration: Registration<'_>,
    ) -> Result<Joined> {
        let (registry, deadline) = (self.registry, registration.deadline);
        if self.options.dry_run.is_on() {
            registry.report(candidate.name.as_str(), Notice::Unproved);
            let reached = Reached {
                way_in: WayIn::Credential(credential, None),
                proof: None,
            };
            return self.register(candidate, slot, reached, registration).await;
        }
        let connection = Connection {
            server: registration.route.for_hub.clone(),
            credential,
        };
        let trial = Trial::store(registry, &candidate.name, &connection, deadline).await?;
        let join = async {
            let reached = Reached {
                proof: Some(trial.prove(deadline).await?),
                way_in: WayIn::Credential(connection.credential, Some(trial.client.clone())),
            };
            self.register(candidate, slot, reached, registration).await
        };
        let outcome = join.await;
        trial.end(registry, outcome, deadline).await
    }

    async fn register(
        &self,
        candidate: &Candidate,
        slot: Slot,
        reached: Reached,
        mut registration: Registration<'_>,
    ) -> Result<Joined> {
        match slot {
            Slot::Free(_) => {
                registration.deadline = candidate.wait_for_turn(registration.deadline).await
            }
            Slot::Taken(_) => candidate.end_turn(),
        }
        let (registry, deadline) = (self.registry, registration.deadline);
        let id = reached
            .proof
            .as_ref()
            .map_or(&candidate.saved_id, |proof| &proof.id);
        let identity = Identity {
            id: id.clone(),
            endpoint: Some(registration.route.claimed.clone()),
        };
        let earlier = match slot {
            Slot::Taken(stored) => {
                match deadline
                    .run(self.require_same_member(&stored, &identity))
                    .await
                {
                    Err(Error::NameOfAnotherCluster) if self.options.replace => {
                        if SecretView::from(&*stored).belongs_to_gateway_addon() {
                            return Err(Error::NameOfOcmCluster);
                        }
                        deadline
                            .run(self.duplicates.admit(candidate, &identity))
                            .await?;
                        deadline
                            .run(self.duplicates.exclude_rivals(candidate, &identity))
                            .await?;
                        return replace(&registration, *stored, candidate, reached, identity.id)
                            .await;
                    }
                    same => same?,
                }
                return registration
                    .run(Record::over(*stored, candidate), reached, identity.id)
                    .await;
            }
            Slot::Free(earlier) => earlier,
        };
        let reserved = self
            .reserve(candidate, &identity, &reached, earlier.as_ref(), deadline)
            .await?;
        let fill = async {
            if reserved.is_some() {
                deadline
                    .run(self.duplicates.exclude_rivals(candidate, &identity))
                    .await?;
            }
            // A dry run leaves an earlier reservation where it is.
            let over = reserved.as_ref().or(earlier.as_ref());
            let record = Record::new(registry.namespace(), candidate, over).annotated(&self.origin);
            registration.run(record, reached, identity.id.clone()).await
        };
        match (fill.await, &reserved) {
            // After a conflict the reservation is gone already.
            (Err(cause), Some(reserved))
                if !matches!(cause, Error::Unconfirmed { .. } | Error::Conflict) =>
            {
                let cancelled = deadline.renewed().run(registry.cancel(reserved)).await;
                Err(cause.after_undoing(cancelled.map(drop)))
            }
            (outcome, _) => outcome,
        }
    }

    async fn require_same_member(&self, stored: &Secret, identity: &Identity) -> Result<()> {
        let view = SecretView::from(stored);
        if !view.is_cluster() {
            let namespace = self.registry.namespace().to_owned();
            Err(Error::NameOfOtherSecret { namespace })
        } else if stored.metadata.deletion_timestamp.is_some() {
            Err(Error::NameBeingDetached)
        } else if !Identity::of_secret(view).is_same(identity) {
            Err(Error::NameOfAnotherCluster)
        } else if let Some(source) = self.origin.get(annotation::JOINED_FROM)
            && view.annotation(annotation::JOINED_FROM) != Some(source)
        {
            Err(Error::Duplicate(view.name.to_owned()))
        } else {
            pending_rename::stop_or_refuse(self.registry, stored, self.options.dry_run).await
        }
    }

    /// Checks that the member may take a new name, and reserves it if a rival could spoil the join:
    /// by joining the same member, or by revoking its token.
    async fn reserve(
        &self,
        candidate: &Candidate,
        identity: &Identity,
        reached: &Reached,
        earlier: Option<&Reservation>,
        deadline: Deadline,
    ) -> Result<Option<Reservation>> {
        let (registry, options) = (self.registry, self.options);
        let is_revocable = match &reached.way_in {
            WayIn::Credential(credential, _) => Minted::of_credential(credential).is_some(),
            WayIn::Login(_) => true,
        };
        let check = async {
            if registry.managed_cluster(&candidate.name).await?.is_some() {
                return Err(Error::NameOfOcmCluster);
            }
            self.duplicates.admit(candidate, identity).await?;
            candidate.end_turn();
            let is_needed = is_revocable || !options.allow_duplicate;
            Ok(!options.dry_run.is_on()
                && (earlier.is_some() || (is_needed && registry.may_update().await?)))
        };
        if !deadline.run(check).await? {
            return Ok(None);
        }
        let wanted = Reservation::for_join(
            &candidate.name,
            Some(identity).filter(|_| !options.allow_duplicate),
        );
        let reserved = deadline.run(registry.reserve(&wanted, earlier)).await;
        reserved
            .map(Some)
            .map_err(|error| error.of_storing("a reservation of the name"))
    }
}
