use anyhow::{Result, bail};
use fleet_core::{
    Connection, client,
    kubeconfig::Resolved,
    probe,
    secret::{self, Contents, SecretView},
};

use crate::{
    account::{Account, Grant, Holders, Minted, Minting, OwnNames},
    batch::Batch,
    flags::{DryRunFlag, Global, Selection, Target},
    hub::{Entry, Hub},
    member_kubeconfig::{self, MemberFlags},
    output,
};

/// Replace the tokens that `join --service-account` made: make, prove, swap, then revoke
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet rotate prod
  kubectl fleet rotate -l env=prod -y
  kubectl fleet rotate viewer -p viewer-admin.kubeconfig")]
pub struct Rotate {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    member: MemberFlags,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

impl Rotate {
    pub async fn run(self, global: &Global) -> Result<()> {
        let given = self.member.load()?;
        let hub = Hub::connect(global).await?;
        let targets = self
            .selection
            .confirm(&hub, "rotate", self.dry_run.mode)
            .await?;
        let holders = Holders::among(&hub.entries(None).await?);
        self.batch
            .run("rotate", targets, |target| {
                self.rotate(&hub, target, given.as_ref(), &holders)
            })
            .await
            .finish()
    }

    async fn rotate(
        &self,
        hub: &Hub<'_>,
        target: Target,
        given: Option<&Resolved>,
        holders: &Holders,
    ) -> Result<()> {
        let (deadline, dry_run, options) = (
            hub.global.deadline(),
            self.dry_run.mode,
            hub.member_options(),
        );
        let entry = deadline.run(target.entry(hub)).await?;
        let Entry::Secret(stored) = &entry else {
            bail!("it joined through OCM, which renews its own certificates")
        };
        let view = SecretView::from(&**stored);
        let (Some(current), Contents::Direct(connection)) = (Minted::of(view), view.contents()?)
        else {
            bail!(
                "its credential is not a token that join made; renew it with `kubectl fleet join --overwrite`"
            );
        };
        let member = match given {
            Some(given) => {
                deadline
                    .run(member_kubeconfig::connect_checked(hub, given, &entry))
                    .await?
            }
            None => client::for_connection(&connection, &options)?,
        };
        if dry_run.is_on() {
            deadline.run(probe::authenticate(&member)).await?;
            deadline.run(hub.replace(stored, dry_run)).await?;
            return output::line(dry_run.result(view.name, "rotated"));
        }

        let account = deadline
            .run(OwnNames::of(hub))
            .await?
            .account_for(Some(view));
        let mut minting = Minting::new(Account::on(&member, &account), view.name);
        let mint = async {
            if account != current.account {
                // Restored from another hub's backup: this hub gets an account of its own, with the same role.
                let cluster_role = &deadline
                    .run(Account::on(&member, &current.account).role())
                    .await?;
                deadline
                    .run(minting.grant(Grant {
                        cluster_role,
                        is_explicit: true,
                    }))
                    .await?;
            }
            // The stored address may be one that only the hub can reach.
            let server = given.map_or(&connection.server, |given| &given.access.server);
            minting
                .token(server, Some(&current), &options, deadline)
                .await
        };
        let credential = match mint.await {
            Ok(credential) => credential,
            Err(cause) if given.is_none() => {
                return Err(minting.undo(cause, deadline).await.context(
                    "the stored credential did not suffice (-p takes a kubeconfig that does)",
                ));
            }
            Err(cause) => return Err(minting.undo(cause, deadline).await),
        };
        let renewed = Connection {
            server: connection.server.clone(),
            credential,
        };
        let mut swapped = (**stored).clone();
        secret::store(&mut swapped, &renewed);
        OwnNames::stamp(&mut swapped, &account);
        let outcome = deadline.run(hub.replace(&swapped, dry_run)).await;
        if outcome.is_ok() && given.is_none() {
            // The old token is among those about to be revoked.
            minting.continue_on(Account::on(
                &client::for_connection(&renewed, &options)?,
                &account,
            ));
        }
        minting.settle(outcome, Some(holders), deadline).await?;
        output::line(dry_run.result(view.name, "rotated"))
    }
}
