//! What a join needs to know of the clusters that are already there.

use std::cell::RefCell;

use anyhow::{Result, bail};
use fleet_core::{client::has_code, keys::annotation};
use tokio::sync::OnceCell;

use super::{Candidate, Settings};
use crate::{
    account::Holders,
    hub::{Entry, Hub},
    identity::{Identity, IdentityIndex},
    ui,
};

/// The hub's members, read once, and those that this command has let join since.
pub struct Roster<'a> {
    hub: &'a Hub<'a>,
    known: OnceCell<Known>,
}

struct Known {
    index: RefCell<IdentityIndex>,
    holders: Option<Holders>,
    trials: Vec<Entry>,
}

impl<'a> Roster<'a> {
    pub fn new(hub: &'a Hub<'a>) -> Self {
        Self {
            hub,
            known: OnceCell::new(),
        }
    }

    /// Whether `candidate` may take a new name on the hub. `false` means that it is the hub and is to be skipped.
    pub async fn admit(
        &self,
        candidate: &Candidate,
        identity: &Identity,
        settings: &Settings,
    ) -> Result<bool> {
        if settings.allow_duplicate {
            return Ok(true);
        }
        let (hub_id, known) = futures::try_join!(self.hub.id(), self.known())?;
        let hub = Identity {
            id: hub_id.map(str::to_owned),
            endpoint: Some(self.hub.login.access.server.endpoint.clone()),
        };
        match identity.is_same(&hub) {
            true if settings.is_batch => return Ok(false),
            true => bail!(
                "it is the hub, which is always in the fleet as \"local\"; pass --allow-duplicate to add it again"
            ),
            false => {}
        }
        let name = candidate.name.as_str();
        // A backup restores what there was, its own duplicates included.
        let is_twin = |&other: &&str| {
            other != name && !(candidate.is_backup && settings.restored.contains(other))
        };
        if let Some(twin) = known.index.borrow().names_of(identity).find(is_twin) {
            bail!(
                "it is already in the fleet as \"{twin}\"; use `kubectl fleet rename`, or pass --allow-duplicate to have it under both names"
            );
        }
        known.index.borrow_mut().insert(name, identity);
        Ok(true)
    }

    /// Who held minted tokens when this command began, if the user may list that.
    pub async fn holders(&self) -> Result<Option<&Holders>> {
        Ok(self.known().await?.holders.as_ref())
    }

    /// The Secrets that cut-off runs of `join --via-gateway` left.
    pub async fn trials(&self) -> Result<&[Entry]> {
        Ok(&self.known().await?.trials)
    }

    async fn known(&self) -> Result<&Known> {
        let read = || async {
            let entries = match self.hub.entries(None).await {
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|error| has_code(error, 403)) =>
                {
                    ui::warn(
                        "you may not list the hub's clusters, so a second name for the same cluster goes unnoticed",
                    );
                    None
                }
                other => Some(other?),
            };
            let holders = entries.as_deref().map(Holders::among);
            let (trials, members): (Vec<_>, Vec<_>) = entries
                .into_iter()
                .flatten()
                .partition(|entry| entry.annotation(annotation::TRIAL_FOR).is_some());
            let known = Known {
                index: RefCell::default(),
                holders,
                trials,
            };
            for entry in &members {
                known
                    .index
                    .borrow_mut()
                    .insert(entry.name(), &Identity::of(entry));
            }
            Ok(known)
        };
        self.known.get_or_try_init(read).await
    }
}
