//! The steps of a detach. Each side's finalizers are lifted by what the next step removes, so the
//! order is hub, Klusterlet, operator.

mod hub_side;

use anyhow::{Context, Result, bail, ensure};
use fleet_client::probe;
use fleet_core::login::Access;
use fleet_registry::{DryRun, guard};
use fleet_tools::{Cluster, ocm::ManagedCluster};
use kube::Client;

use super::{agent::Agent, bootstrap, flags::Release, installed::Installed, steps::Steps};
use crate::{hub::Hub, ui::Results};

const HUB_ONLY: &str = "--hub-only detaches it on the hub alone";

#[derive(Clone, Copy)]
pub struct OcmDetach<'a> {
    pub hub: &'a Hub<'a>,
    pub results: &'a Results,
    /// From `--kubeconfig-path`.
    pub admin: Option<&'a Access>,
    pub hub_only: bool,
    pub force: bool,
    pub dry_run: DryRun,
}

/// What a member still had for a name that the hub no longer has.
#[derive(PartialEq, Eq)]
pub enum Leftover {
    None,
    Removed,
}

/// The cluster that `--kubeconfig-path` leads to.
struct Reached {
    client: Client,
    id: Option<String>,
    installed: Installed,
    is_for_hub: Option<bool>,
}

impl OcmDetach<'_> {
    /// `addon` is the Secret that the cluster gateway's add-on keeps for it.
    pub async fn detach(self, managed: ManagedCluster, addon: Option<Cluster>) -> Result<()> {
        let is_heard = managed
            .conditions()
            .require(ManagedCluster::AVAILABLE)
            .is_ok();
        let cluster = Cluster::from(managed);
        let (name, checks) = (cluster.name(), self.hub.deadline());
        addon
            .iter()
            .chain([&cluster])
            .try_for_each(guard::refuse_if_protected)?;
        if !self.force {
            checks.run(self.refuse_if_in_use(&cluster)).await?;
        }
        let member = match self.admin {
            Some(admin) => {
                let reached = checks.run(self.reach(admin)).await;
                let reached =
                    reached.with_context(|| format!("cannot reach the member ({HUB_ONLY})"))?;
                reached.checked(&cluster)?
            }
            None if self.hub_only => None,
            None => bail!(
                "it joined through OCM, so the hub has no credential with which to remove its agent; give the member's kubeconfig with --kubeconfig-path, or {HUB_ONLY}"
            ),
        };

        let steps = self.steps(name);
        checks.run(self.delete(&cluster)).await?;
        if !self.dry_run.is_on() {
            checks
                .run(hub_side::record_member(self.hub, &cluster))
                .await?;
            let has_agent = is_heard
                && member
                    .iter()
                    .any(|found| found.installed.klusterlet.is_some());
            let released = || hub_side::released(self.hub, &cluster, has_agent);
            steps.wait("removing it from the hub", released).await?;
            steps
                .deadline
                .run(bootstrap::sweep(&self.hub.client, name))
                .await?;
        }
        if let Some(addon) = &addon {
            // Left there, the add-on's Secret would still count as the cluster.
            let delete = steps.deadline.run(self.delete(addon));
            delete.await.context("cannot delete the gateway's Secret")?;
        }
        match &member {
            Some(member) => self.clear_member(member, steps).await?,
            None if self.admin.is_some() => steps.note("the member has no agent for it, and was left as it is"),
            None => steps.note(format_args!(
                "the agent and the operator stay on the member; `kubectl fleet detach {name} -p KUBECONFIG` removes them at any time"
            )),
        }
        steps.note(format_args!(
            "its namespace and CSRs stay on the hub; the agent's certificate stays valid until it expires, so another member needs --force to join as \"{name}\""
        ));
        self.results
            .report(self.dry_run, name, "detached", "detached")
    }

    /// For a name that the hub no longer has: removes what the member still has for it, after
    /// `--hub-only` or a detach that was cut off.
    pub async fn finish(self, name: &str) -> Result<Leftover> {
        let Some(admin) = self.admin else {
            return Ok(Leftover::None);
        };
        let (steps, checks) = (self.steps(name), self.hub.deadline());
        // A ManagedCluster that this user may not see is not one that has gone.
        let on_hub = checks.run(async {
            anyhow::Ok(fleet_client::found(
                self.hub.managed_clusters().get(name).await,
            )?)
        });
        if !matches!(on_hub.await, Ok(None)) {
            return Ok(Leftover::None);
        }
        let member = match checks.run(self.reach(admin)).await {
            Ok(member) if member.serves(name) => member,
            Ok(_) => return Ok(Leftover::None),
            Err(error) => {
                let why = crate::ui::describe(&error);
                steps.warn(format_args!(
                    "cannot look for an agent left on the member: {why}"
                ));
                return Ok(Leftover::None);
            }
        };
        if !self.dry_run.is_on() {
            checks.run(bootstrap::sweep(&self.hub.client, name)).await?;
        }
        self.clear_member(&member, steps).await?;
        self.results
            .report(self.dry_run, name, "detached", "detached")?;
        Ok(Leftover::Removed)
    }

    fn steps(self, cluster: &str) -> Steps<'_> {
        Steps {
            cluster,
            deadline: self.hub.global.long_deadline(),
        }
    }

    /// OCM itself refuses nothing, and has the agent delete the workloads of every ManifestWork.
    async fn refuse_if_in_use(self, cluster: &Cluster) -> Result<()> {
        if cluster.is_terminating() {
            return Ok(());
        }
        guard::refuse_if_in_use(self.hub, cluster.name(), self.dry_run).await?;
        if self.dry_run != DryRun::Client {
            self.hub.delete(cluster, DryRun::Server).await?;
        }
        Ok(())
    }

    async fn delete(self, cluster: &Cluster) -> Result<()> {
        if cluster.is_terminating() {
            return Ok(());
        }
        if self.force {
            // The agent keeps changing its status, and no token depends on the version.
            let mut any_version = cluster.clone();
            any_version.forget_version();
            guard::lift_in_use_rule(self.hub, &mut any_version, self.dry_run).await?;
        }
        if !self.dry_run.is_on() {
            self.hub.delete(cluster, DryRun::Off).await?;
        }
        Ok(())
    }

    async fn reach(self, admin: &Access) -> Result<Reached> {
        let client = fleet_client::connect_member(admin, &self.hub.options.member_client).await?;
        let id = probe::prove(&client).await?.id;
        let installed = Installed::on(&client).await?;
        Ok(Reached {
            is_for_hub: installed.is_for(self.hub, None).await?,
            client,
            id,
            installed,
        })
    }

    async fn clear_member(self, member: &Reached, steps: Steps<'_>) -> Result<()> {
        if self.dry_run.is_on() {
            steps.note("would remove the Klusterlet and the operator from the member");
            return Ok(());
        }
        let (client, installed) = (&member.client, &member.installed);
        let agent = Agent::new(client, installed, steps.cluster, None, &Release::default());
        let remove = async {
            steps
                .show("removing the Klusterlet", agent.remove(steps))
                .await?;
            steps
                .run("removing the operator", agent.remove_operator())
                .await
        };
        let other = (remove.await)
            .context("it has left the hub, but run this again to finish on the member")?;
        match other {
            Some(other) => steps.note(format_args!("the operator stays after all, since klusterlet/{other} needs it")),
            None => steps.note(
                "the CRDs that the operator made stay on the member; deleting the one of AppliedManifestWorks deletes any workloads that are left",
            ),
        }
        Ok(())
    }
}

impl Reached {
    fn serves(&self, name: &str) -> bool {
        self.installed.is_named(name) && self.is_for_hub == Some(true)
    }

    /// Refuses a kubeconfig that leads to another member. `None` means that it is the right one,
    /// but that what it has of OCM is not for this cluster.
    fn checked(self, cluster: &Cluster) -> Result<Option<Self>> {
        let name = cluster.name();
        let (Some(recorded), Some(found)) = (cluster.id(), &self.id) else {
            ensure!(
                self.serves(name),
                "nothing shows that --kubeconfig-path leads to this member: it has no Klusterlet for \"{name}\" that calls this hub; give this member's, or {HUB_ONLY}"
            );
            return Ok(Some(self));
        };
        ensure!(
            recorded == found,
            "--kubeconfig-path leads to another cluster; give this member's"
        );
        // A running agent that names no hub may be another's.
        let is_for_hub = self.is_for_hub.unwrap_or(!self.installed.is_live());
        Ok((self.installed.is_named(name) && is_for_hub).then_some(self))
    }
}
