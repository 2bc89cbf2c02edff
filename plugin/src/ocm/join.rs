//! The steps of a join.

use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use fleet_client::{
    found,
    probe::{self, Proof},
};
use fleet_core::Server;
use fleet_registry::{
    DryRun,
    deadline::Wait,
    identity::Identity,
    join::{Candidate, Change, Duplicates, JoinOptions, Joined},
    namespace,
};
use kube::{Client, api::ListParams};

use super::{
    address::Addresses,
    agent::Agent,
    bootstrap::{self, Bootstrap},
    csr::Expected,
    eks,
    flags::{OcmFlags, Release},
    handshake::{self, Handshake},
    installed::Installed,
    registration::{self, Registration},
    steps::Steps,
};
use crate::{
    hub::Hub,
    ui::{self, output},
};

pub struct OcmEngine<'a> {
    hub: &'a Hub<'a>,
    options: &'a JoinOptions,
    flags: &'a OcmFlags,
    addresses: Addresses,
    duplicates: Duplicates<'a>,
}

/// A join that has passed every check.
struct Plan<'a> {
    member: Client,
    registration: Registration<'a>,
    agent: Agent,
    /// Where the agent is to call the hub.
    server: Server,
    /// It has joined, and runs as the flags ask.
    is_up_to_date: bool,
}

impl<'a> OcmEngine<'a> {
    /// Checks the hub, once for all the clusters.
    pub async fn new(
        hub: &'a Hub<'a>,
        options: &'a JoinOptions,
        flags: &'a OcmFlags,
    ) -> Result<Self> {
        let check = async {
            let one = ListParams::default().limit(1);
            found(hub.managed_clusters().list_metadata(&one).await)
                .context("cannot list ManagedClusters")?
                .context("the hub does not run Open Cluster Management: it has no ManagedCluster API; install that with `clusteradm init`, or leave out --engine ocm")?;
            handshake::require_permission_to_approve(&hub.client).await?;
            Addresses::find(hub, flags).await
        };
        Ok(Self {
            addresses: hub.deadline().run(check).await?,
            duplicates: Duplicates::new(hub, options),
            hub,
            options,
            flags,
        })
    }

    pub async fn join(&self, candidate: &Candidate) -> Result<Joined> {
        let (name, dry_run) = (candidate.name.as_str(), self.options.dry_run);
        registration::check_name(name, self.hub)?;
        let steps = Steps {
            cluster: name,
            deadline: self.hub.global.long_deadline(),
        };
        // Nothing waits for a Pod yet, so a hung member is given up on sooner.
        let (checking, deadline) = (
            "checking the hub, the member and the name",
            self.hub.deadline(),
        );
        let checks = async {
            let (member, proof) = deadline.run(self.sign_in(candidate)).await?;
            let deadline = candidate.wait_for_turn(deadline).await;
            deadline.run(self.plan(candidate, member, proof)).await
        };
        let mut plan = steps.show(checking, checks).await?;
        candidate.end_turn();

        let had_joined = plan.registration.has_joined();
        let prepare = async {
            let is_changed = plan.registration.write(dry_run).await?;
            self.addresses.publish(self.hub, dry_run).await?;
            if !dry_run.is_on() {
                bootstrap::sweep(&self.hub.client, name).await?;
            }
            Ok(is_changed)
        };
        let is_changed = steps
            .run(&output::marked(dry_run, "recording it on the hub"), prepare)
            .await?;
        if let Some(wanted) = &self.options.create_namespace {
            steps
                .deadline
                .run(namespace::ensure_on_member(&plan.member, wanted, dry_run))
                .await?;
        }
        if !plan.is_up_to_date {
            self.enrol(&plan, steps).await?;
        }
        Ok(Joined {
            name: name.to_owned(),
            change: match (plan.is_up_to_date, is_changed, had_joined) {
                (true, true, _) => Change::Relabelled,
                (true, false, _) => Change::Unchanged,
                (false, _, true) => Change::Renewed,
                (false, _, false) => Change::Joined,
            },
            labels: plan.registration.labels(),
            secret: None,
        })
    }

    async fn sign_in(&self, candidate: &Candidate) -> Result<(Client, Proof)> {
        let attempt = async {
            let member =
                fleet_client::connect_member(&candidate.access, &self.hub.options.member_client)
                    .await?;
            let proof = probe::prove(&member).await?;
            anyhow::Ok((member, proof))
        };
        let endpoint = &candidate.access.server.endpoint;
        (attempt.await).with_context(|| format!("cannot sign in to {endpoint}"))
    }

    /// Writes nothing.
    async fn plan<'c>(
        &'c self,
        candidate: &'c Candidate,
        member: Client,
        proof: Proof,
    ) -> Result<Plan<'c>> {
        let (hub, name) = (self.hub, candidate.name.as_str());
        let endpoint = &candidate.access.server.endpoint;
        let installed = Installed::on(&member).await?;
        let calls_chosen = (installed.server.as_ref())
            .is_some_and(|server| server.endpoint == self.addresses.chosen.endpoint);
        let is_for_hub = installed
            .is_for(hub, Some(&self.addresses.chosen.endpoint))
            .await?;
        let is_installed =
            installed.klusterlet.is_some() && installed.is_named(name) && is_for_hub == Some(true);
        let registration = Registration::open(
            hub,
            candidate,
            &proof,
            is_installed,
            self.options.allow_duplicate,
        )
        .await?;
        let identity = Identity {
            id: proof.id,
            endpoint: Some(endpoint.clone()),
        };
        if !registration.has_joined() {
            self.duplicates.admit(candidate, &identity).await?;
        }
        self.refuse_takeover(&installed, name, is_for_hub).await?;
        registration
            .check_namespace(&installed, self.options.force)
            .await?;

        // A member that has joined keeps whatever the flags do not name.
        let running = (installed.klusterlet.as_ref())
            .filter(|_| is_installed && registration.has_joined())
            .map(Release::of);
        let release = self.flags.release(running.clone().unwrap_or_default());
        let kept = (installed.server.clone())
            .filter(|_| running.is_some() && !calls_chosen && !self.flags.names_an_address());
        let agent = Agent::new(&member, &installed, name, hub.id().await?, &release);
        let is_up_to_date = registration.is_available()
            && running == Some(release)
            && (kept.is_some() || calls_chosen)
            && agent.certificate().await?.is_some();

        let server = kept.unwrap_or_else(|| self.addresses.chosen.clone());
        if server.endpoint.is_loopback() && !endpoint.is_loopback() {
            ui::warn(format_args!(
                "{name}: the agent is to call {}, which to it means its own Pod; give the hub's address with --hub-endpoint",
                server.endpoint
            ));
        }
        ensure!(
            is_up_to_date || !(eks::hosts(&hub.server.endpoint) || eks::hosts(&server.endpoint)),
            eks::SIGNS_NOTHING
        );
        if !is_up_to_date && self.options.dry_run != DryRun::Client {
            registration.rehearse().await?;
        }
        Ok(Plan {
            member,
            registration,
            agent,
            server,
            is_up_to_date,
        })
    }

    /// A member has one Klusterlet, and pointing it elsewhere would take its workloads away.
    async fn refuse_takeover(
        &self,
        installed: &Installed,
        name: &str,
        is_for_hub: Option<bool>,
    ) -> Result<()> {
        if let Some(rival) = &installed.rival {
            bail!(
                "klusterlet/{rival} already runs an agent in its namespace {}; detach that from its hub, or if that hub is gone, run `kubectl delete klusterlet {rival}` on the member",
                installed.agent_namespace()
            );
        }
        if installed.klusterlet.is_none() {
            return Ok(());
        }
        let is_free = match (is_for_hub, &installed.cluster) {
            (Some(false), _) | (_, None) => false,
            (None, Some(former)) => former == name && !installed.is_live(),
            (Some(true), Some(former)) if former == name => true,
            (Some(true), Some(former)) => {
                let holder = found(self.hub.managed_clusters().get_metadata(former).await)?;
                ensure!(
                    holder.is_none(),
                    "its agent is already registered here as \"{former}\", and a member has only one; detach that first"
                );
                true
            }
        };
        if !is_free {
            bail!(
                "its agent is already registered as {}; detach it there, or if that hub is gone, run `kubectl delete klusterlet klusterlet` on the member",
                installed.describe()
            );
        }
        Ok(())
    }

    /// From the operator to an available cluster. The bootstrap identity goes however that ends.
    async fn enrol(&self, plan: &Plan<'_>, steps: Steps<'_>) -> Result<()> {
        let dry_run = self.options.dry_run;
        let install = plan.agent.install_operator(steps, dry_run);
        steps
            .show(
                &output::marked(dry_run, "applying the klusterlet operator"),
                install,
            )
            .await?;
        if dry_run.is_on() {
            steps.note(format_args!(
                "would start an agent that calls {}, approve its CSR and accept the cluster",
                plan.server.endpoint
            ));
            return Ok(());
        }
        let bootstrap = Bootstrap::new(&self.hub.client, steps.cluster)?;
        let outcome = self.run_handshake(plan, &bootstrap, steps).await;
        let revoke = steps
            .for_undoing()
            .run("revoking the bootstrap identity", bootstrap.revoke());
        match (outcome, revoke.await) {
            (Ok(()), revoked) => revoked.context("it has joined, but run this again to finish"),
            (Err(cause), revoked) => {
                if let Err(error) = revoked {
                    steps.warn(format_args!(
                        "{}; its token expires by itself",
                        ui::describe(&error)
                    ));
                }
                if plan.registration.has_joined() {
                    steps.warn("its agent may be cut off from the hub until a join succeeds");
                } else {
                    steps.note(format_args!(
                        "run this again to go on, or undo it with `kubectl fleet detach {} -p KUBECONFIG`",
                        steps.cluster
                    ));
                }
                Err(cause)
            }
        }
    }

    async fn run_handshake(
        &self,
        plan: &Plan<'_>,
        bootstrap: &Bootstrap,
        steps: Steps<'_>,
    ) -> Result<()> {
        let Plan {
            registration,
            agent,
            server,
            ..
        } = plan;
        let (hub, cluster) = (&self.hub.client, steps.cluster);
        let issue = async {
            bootstrap::sweep_requests(hub, cluster).await?;
            bootstrap.issue(steps.deadline.left()).await
        };
        let token = steps.run("making a bootstrap identity", issue).await?;
        let kubeconfig = token.kubeconfig(server)?;
        let start = agent.start(steps, &kubeconfig);
        let agent_id = steps.show("applying the Klusterlet", start).await?;
        steps
            .wait("waiting for the operator", || agent.applied())
            .await?;

        let expected = Expected {
            cluster,
            requester: &token.requester,
            agent_id: agent_id.as_deref(),
        };
        let handshake = Handshake {
            hub,
            agent,
            expected,
            unsigned_since: OnceLock::new(),
        };
        let calling = format!("waiting for the agent to call {}", server.endpoint);
        steps.wait(&calling, || handshake.asked()).await?;
        steps
            .wait("approving its CSR", || handshake.certified())
            .await?;
        steps
            .run("accepting the cluster", registration.accept())
            .await?;
        let available = || async {
            let Wait::Because(why) = registration.available().await? else {
                return Ok(Wait::Done(()));
            };
            let reasons = [vec![why], agent.diagnose().await?].concat();
            Ok(Wait::Because(reasons.join("; ")))
        };
        steps
            .wait("waiting for it to be available", available)
            .await
    }
}
