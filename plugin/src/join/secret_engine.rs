//! The default engine: prove the credential, prepare the member, and write the Secret last.

mod flags;
mod minted;
mod reach;
mod record;
mod register;
mod route;

use anyhow::{Result, bail};
use fleet_core::{login::Unstorable, rules};
use k8s_openapi::api::core::v1::Secret;

pub use self::flags::SecretFlags;
use self::route::{Route, RouteFlags};
use super::{Candidate, Joined, Roster, Settings, Source};
use crate::{hub::Hub, ui};

pub struct SecretEngine<'a> {
    hub: &'a Hub<'a>,
    settings: &'a Settings,
    flags: &'a SecretFlags,
    route_flags: RouteFlags,
    roster: Roster<'a>,
    /// The user agreed, when asked, to mint tokens for the logins that cannot be stored.
    may_mint: bool,
}

/// One cluster's join. Its steps are in `reach`, `register` and `minted`.
struct Attempt<'a> {
    hub: &'a Hub<'a>,
    settings: &'a Settings,
    flags: &'a SecretFlags,
    roster: &'a Roster<'a>,
    candidate: Candidate,
    route: Route,
    /// The Secret that has the name, whoever's it is.
    taken: Option<Secret>,
}

impl<'a> SecretEngine<'a> {
    pub fn new(
        hub: &'a Hub<'a>,
        settings: &'a Settings,
        flags: &'a SecretFlags,
        sources: &[Source],
    ) -> Result<Self> {
        let route_flags = flags.route(settings.is_batch)?;
        if flags.via_gateway {
            hub.require_gateway()?;
        }
        Ok(Self {
            hub,
            settings,
            flags,
            route_flags,
            roster: Roster::new(hub),
            may_mint: flags.ask_to_mint(sources),
        })
    }

    pub async fn join(&self, candidate: Candidate) -> Result<Joined> {
        let Self {
            hub,
            settings,
            flags,
            ..
        } = *self;
        rules::reserved_name(candidate.name.as_str(), &hub.policy)?;
        let credentials = match candidate.access.login.storable() {
            _ if flags.service_account => None,
            Ok(_) if flags.ignores_role() => bail!(
                "--cluster-role limits only an account that join makes; add --service-account"
            ),
            Ok(credentials) => Some(credentials),
            Err(why @ Unstorable::Anonymous) => bail!("{why}; use a kubeconfig that signs in"),
            Err(_) if self.may_mint => None,
            Err(why) => bail!(
                "its credential cannot be stored: {why}; pass --service-account to use it once to make a token that can"
            ),
        };
        let deadline = hub.global.deadline();
        let taken = deadline.run(hub.any_secret(&candidate.name)).await?;
        let route = Route::new(
            &self.route_flags,
            &candidate.access.server,
            taken.as_ref().map(Into::into),
        );
        let attempt = Attempt {
            hub,
            settings,
            flags,
            roster: &self.roster,
            candidate,
            route,
            taken,
        };
        if matches!(credentials, Some((_, Some(_)))) {
            attempt.warn("its user has a token and a client certificate; only one is stored, the token if that works");
        }
        match credentials {
            None => attempt.with_login().await,
            Some((credential, _)) if flags.via_gateway => {
                attempt.via_gateway(credential, deadline).await
            }
            Some((credential, spare)) => attempt.with_credential(credential, spare, deadline).await,
        }
    }
}

impl Attempt<'_> {
    fn warn(&self, message: impl std::fmt::Display) {
        ui::warn(format_args!("{}: {message}", self.candidate.name));
    }
}
