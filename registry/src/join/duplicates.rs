//! Keeping one member from joining under two names.

use std::sync::{Mutex, Once};

use super::request::{Candidate, JoinOptions};
use crate::{
    error::{Error, Result},
    identity::{Identity, IdentityIndex},
    progress::Notice,
    registry::{Deletion, Registry},
};

/// The check for one batch of joins.
pub struct Duplicates<'a> {
    registry: &'a Registry,
    options: &'a JoinOptions,
    admitted: Mutex<IdentityIndex>,
    has_warned: Once,
}

impl<'a> Duplicates<'a> {
    pub fn new(registry: &'a Registry, options: &'a JoinOptions) -> Self {
        Self {
            registry,
            options,
            admitted: Mutex::default(),
            has_warned: Once::new(),
        }
    }

    /// Refuses the hub, and a member that was in the fleet when this batch began or is earlier in
    /// it. Writes nothing.
    pub async fn admit(&self, candidate: &Candidate, identity: &Identity) -> Result<()> {
        if self.options.allow_duplicate {
            return Ok(());
        }
        let (registry, name) = (self.registry, candidate.name.as_str());
        let (hub_id, fleet) = futures::try_join!(registry.id(), registry.earlier_snapshot())?;
        let hub = Identity {
            id: hub_id.map(str::to_owned),
            endpoint: Some(registry.server.endpoint.clone()),
        };
        if identity.is_same(&hub) {
            return Err(Error::IsTheHub);
        }
        match fleet {
            Some(fleet) => self.refuse_twin(candidate, identity, &fleet.members)?,
            None => self
                .has_warned
                .call_once(|| registry.report(name, Notice::DuplicatesUnchecked)),
        }
        let mut admitted = fleet_core::lock(&self.admitted);
        self.refuse_twin(candidate, identity, &admitted)?;
        admitted.insert(name, identity);
        Ok(())
    }

    /// Call once the name is reserved. Of two joins of one member, the later to reserve sees the
    /// other, and either cancels its reservation or finds it joined.
    pub(super) async fn exclude_rivals(
        &self,
        candidate: &Candidate,
        identity: &Identity,
    ) -> Result<()> {
        if self.options.allow_duplicate {
            return Ok(());
        }
        'listing: while let Some(fleet) = self.registry.snapshot().await? {
            self.refuse_twin(candidate, identity, &fleet.members)?;
            for rival in &fleet.reservations {
                if self.is_other_name(candidate, rival.name())
                    && Identity::of_secret(rival.view()).is_same(identity)
                    && self.registry.cancel(rival).await? == Deletion::Stale
                {
                    continue 'listing;
                }
            }
            break;
        }
        Ok(())
    }

    fn refuse_twin(
        &self,
        candidate: &Candidate,
        identity: &Identity,
        known: &IdentityIndex,
    ) -> Result<()> {
        let twin = known
            .names_of(identity)
            .find(|other| self.is_other_name(candidate, other));
        twin.map_or(Ok(()), |twin| Err(Error::Duplicate(twin.to_owned())))
    }

    /// A backup restores what there was, its own duplicates included.
    fn is_other_name(&self, candidate: &Candidate, name: &str) -> bool {
        name != candidate.name.as_str()
            && !(candidate.is_backup && self.options.restored.contains(name))
    }
}
