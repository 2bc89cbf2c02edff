//! The steps of a join that concern tokens made by `--service-account`.

use anyhow::{Result, ensure};
use fleet_core::Connection;
use kube::Client;

use super::{Attempt, record::Record};
use crate::{
    account::{Account, Minted, Minting, OwnNames},
    deadline::Deadline,
    flags::DryRun,
    join::{Change, Joined},
    ui,
};

impl Attempt<'_> {
    pub(super) async fn store_minted(
        &self,
        member: &Client,
        mut record: Record,
        deadline: Deadline,
    ) -> Result<Joined> {
        let (hub, cluster, grant) = (self.hub, self.candidate.name.as_str(), self.flags.grant());
        let account = deadline
            .run(OwnNames::of(hub))
            .await?
            .account_for(record.stored());
        if self.settings.dry_run.is_on() {
            ui::note(format_args!(
                "{cluster}: would make serviceaccount/{account} with the role {} and store its token",
                grant.cluster_role
            ));
            let change = if record.stored().is_some() {
                Change::Renewed
            } else {
                Change::Joined
            };
            return Ok(Joined {
                secret: None,
                change,
                ..record.into_joined()
            });
        }
        let holders = deadline.run(self.roster.holders()).await?;
        let current = record.stored().and_then(Minted::of);
        let mut minting = Minting::new(Account::on(member, &account), cluster);
        let prepare = async {
            deadline.run(minting.grant(grant)).await?;
            let credential = minting
                .token(
                    &self.route.for_us,
                    current.as_ref(),
                    &hub.member_options(),
                    deadline,
                )
                .await?;
            record.connect(
                &Connection {
                    server: self.route.for_hub.clone(),
                    credential,
                },
                &hub.policy,
            )?;
            record.stamp(&account);
            deadline
                .run(self.create_namespace(Some(member), &record))
                .await
        };
        if let Err(cause) = prepare.await {
            return Err(minting.undo(cause, deadline).await);
        }
        minting
            .settle(
                deadline.run(record.write(hub, DryRun::None)).await,
                holders,
                deadline,
            )
            .await?;
        Ok(record.into_joined())
    }

    /// Success must not suggest that a kept credential has the role that was asked for.
    pub(super) async fn check_kept_role(&self, member: &Client, record: &Record) -> Result<()> {
        let grant = self.flags.grant();
        match record.stored().and_then(Minted::of) {
            Some(minted) => {
                Account::on(member, &minted.account)
                    .require_role(grant)
                    .await
            }
            None => {
                ensure!(
                    !grant.is_explicit,
                    "its stored credential does not have that role; pass --overwrite to replace it"
                );
                Ok(())
            }
        }
    }

    /// After a join that minted nothing, but stored or replaced a token that an earlier one did.
    pub(super) async fn mind_minted_tokens(
        &self,
        member: Option<&Client>,
        record: &Record,
        deadline: Deadline,
    ) {
        let stored = Minted::of(record.wanted());
        if let Some(replaced) = record
            .stored()
            .and_then(Minted::of)
            .filter(|replaced| Some(replaced) != stored.as_ref())
        {
            self.warn(format_args!(
                "its earlier token stays valid; if nothing else holds it, revoke it with: {}",
                replaced.token_removal_command()
            ));
        }
        let Some(minted) = stored.filter(|_| !self.settings.dry_run.is_on()) else {
            return;
        };
        let borrow = async {
            let names = OwnNames::of(self.hub).await?;
            if names.owns(record.wanted(), &minted) {
                return Ok(false);
            }
            let member = member
                .filter(|_| !self.flags.no_verify)
                .ok_or_else(|| anyhow::anyhow!("--no-verify was given"))?;
            Account::on(member, &minted.account)
                .mark_borrowed(&minted.secret, &names.account_for(None), true)
                .await?;
            anyhow::Ok(true)
        };
        let (cluster, own) = (&self.candidate.name, "gives this hub its own");
        match deadline.run(borrow).await {
            Ok(false) => {}
            Ok(true) => ui::note(format_args!("{cluster}: its token is another hub's, which now leaves it valid; `kubectl fleet rotate {cluster}` {own}")),
            Err(error) => self.warn(format_args!(
                "its token is another hub's, and a rotate or detach there will revoke it ({}); `kubectl fleet rotate {cluster}` {own}",
                ui::describe(&error)
            )),
        }
    }
}
