//! The suite's hub and member, and a registry namespace for each schedule.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use fleet_core::keys::annotation::{COPY_LIMITS, LEAKED_AT};
use fleet_tests::{
    Cmd, ControlPlane, Kubeconfig, Shared, eventually, kinds, objects::text, scratch,
};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::argocd;
use crate::operations::{Effect, FIRST_JOIN, OPERATIONS, PROTECTED};
use crate::schedule::Side;
use crate::snapshot::{Member, Secrets, Snapshot};

pub struct World {
    pub hub: ControlPlane,
    pub member: &'static ControlPlane,
    /// The [marks](Snapshot::marks) that operations leave when each runs alone. Any other is a sign
    /// of half-done work.
    pub lasting_marks: BTreeSet<String>,
}

pub async fn world() -> Result<&'static World> {
    static WORLD: Shared<World> = Shared::new();
    static MEMBER: Shared<ControlPlane> = Shared::new();
    WORLD
        .get(async || {
            let (hub, member) =
                tokio::try_join!(ControlPlane::start("hub"), MEMBER.get(start_member))?;
            argocd::install(&hub).await?;
            let mut lasting_marks = BTreeSet::from(
                [PROTECTED, COPY_LIMITS, LEAKED_AT, argocd::IMPORTED_FROM].map(str::to_owned),
            );
            for operation in OPERATIONS {
                let registry = Registry::new(&hub, member).await?;
                let command = |effect| registry.command(effect, Side::First, &hub, member);
                command(FIRST_JOIN).ok().await?;
                // A second name for the member is refused, unless the flag allows it.
                let is_refused = operation.effect == Effect::Join("b");
                (command(operation.effect).run().await?).exited(is_refused.into())?;
                lasting_marks.extend(registry.snapshot().await?.marks());
            }
            Ok(World {
                hub,
                member,
                lasting_marks,
            })
        })
        .await
}

/// The same member, with a hub of its own for the [publisher](crate::publisher). On the first hub its
/// entry for Argo CD would make the Application there count, and block every rename and detach.
pub async fn world_with_copies() -> Result<&'static World> {
    static WORLD: Shared<World> = Shared::new();
    let start = async || {
        let (first, hub) = tokio::try_join!(world(), ControlPlane::start("publishing"))?;
        crate::publisher::install(&hub).await?;
        Ok(World {
            hub,
            member: first.member,
            lasting_marks: first.lasting_marks.clone(),
        })
    };
    WORLD.get(start).await
}

/// Installs `controllers`, and gives them these RBAC `rules` too, since each schedule has new namespaces.
pub async fn install_without_webhook(
    hub: &ControlPlane,
    controllers: &str,
    rules: &Value,
) -> Result<()> {
    hub.install(&format!("--controllers {controllers}")).await?;
    for kind in [kinds::VALIDATING, kinds::MUTATING] {
        hub.delete(kind, "fleet-webhook").await?;
    }
    let account = "system:serviceaccount:kubectl-fleet-system:fleet-controllers";
    hub.grant(account, rules).await
}

pub async fn start_member() -> Result<ControlPlane> {
    let builder = ControlPlane::builder("member");
    builder.controller_manager().start().await
}

/// A registry namespace, and the account that it has on the member.
pub struct Registry {
    pub namespace: String,
    account: String,
    secrets: Api<Secret>,
    of_argocd: Api<Secret>,
    member: Client,
    administrators: Option<String>,
    backup: PathBuf,
    /// Whether a command may have made backup tokens or an interim account, which take more reads.
    has_more_tokens: AtomicBool,
}

impl Registry {
    pub async fn new(hub: &Kubeconfig, member: &Kubeconfig) -> Result<Self> {
        let namespace = hub.new_namespace("fleet").await?;
        let system = hub.get(kinds::NAMESPACE, "kube-system").await?;
        let identity = format!("{}/{namespace}", text(&system["metadata"]["uid"])?);
        let hash = digest(&SHA256, identity.as_bytes());
        let hex = hash.as_ref()[..6].iter().map(|byte| format!("{byte:02x}"));
        Ok(Self {
            account: format!("kubectl-fleet-{}", hex.collect::<String>()),
            secrets: Api::namespaced(hub.client()?, &namespace),
            of_argocd: Api::namespaced(hub.client()?, &argocd::namespace(&namespace)),
            member: member.client()?,
            administrators: member.token().ok().map(str::to_owned),
            has_more_tokens: AtomicBool::new(false),
            backup: scratch::folder("backup")?.join("fleet.json"),
            namespace,
        })
    }

    /// The plugin is run without kubectl, whose start would cost more than most commands.
    pub fn command(
        &self,
        effect: Effect,
        side: Side,
        hub: &Kubeconfig,
        member: &Kubeconfig,
    ) -> Cmd {
        self.has_more_tokens.fetch_or(
            matches!(effect, Effect::Backup | Effect::EndLeak(_)),
            Relaxed,
        );
        let mut words = effect.words(member, member.server(), side);
        if effect == Effect::Import {
            words += &format!(" --from-namespace {}", argocd::namespace(&self.namespace));
        } else if matches!(effect, Effect::Backup | Effect::Restore(_)) {
            words += &format!(" {}", self.backup.display());
        }
        // With its name, only the cluster is restored: the hub's policy is not this registry's.
        if let Effect::Restore(name) = effect {
            words += &format!(" {name}");
        }
        Cmd::new("kubectl-fleet")
            .words(words)
            .env("KUBECONFIG", hub.path())
            .env("FLEET_NAMESPACE", &self.namespace)
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        let (hub, member) = tokio::try_join!(self.on_hub(), self.on_member_at_rest())?;
        let argocd = self.in_argocd().await?;
        Ok(Snapshot {
            hub,
            member,
            argocd,
        })
    }

    pub async fn in_argocd(&self) -> Result<Option<Secret>> {
        Ok(self.of_argocd.get_opt(argocd::SECRET).await?)
    }

    pub async fn on_hub(&self) -> Result<Secrets> {
        by_name(&self.secrets, &ListParams::default()).await
    }

    pub async fn on_member(&self) -> Result<Member> {
        let mut member = self.account_on_member(&self.account).await?;
        if self.has_more_tokens.load(Relaxed) {
            let interim = self
                .account_on_member(&format!("{}-interim", self.account))
                .await?;
            member.interim = Some(interim.into());
        }
        Ok(member)
    }

    async fn account_on_member(&self, account: &str) -> Result<Member> {
        let labelled =
            |key| ListParams::default().labels(&format!("kubectl-fleet.dev/{key}={account}"));
        // In the order in which they are collected, so that a collection under way is seen as one.
        let mut tokens = by_name(&self.tokens(), &labelled("account")).await?;
        if self.has_more_tokens.load(Relaxed) {
            tokens.extend(by_name(&self.tokens(), &labelled("backup-of")).await?);
        }
        Ok(Member {
            tokens,
            account: self.accounts().get_opt(account).await?,
            binding: self.bindings().get_opt(account).await?,
            administrators: self.administrators.clone(),
            interim: None,
        })
    }

    pub async fn on_member_at_rest(&self) -> Result<Member> {
        eventually("the member's controllers to come to rest", || async {
            let member = self.on_member().await?;
            ensure!(member.is_at_rest(), "{} is still changing", self.account);
            Ok(member)
        })
        .await
    }

    /// Removes what `member` shows, or thousands of schedules would slow every list in `kube-system`.
    pub async fn clean_up(&self, member: &Member) -> Result<()> {
        let now = DeleteParams::default();
        if member.account.is_some() {
            self.accounts().delete(&self.account, &now).await?;
        }
        if member.binding.is_some() {
            // The garbage collector is first if the account owned it.
            let _ = self.bindings().delete(&self.account, &now).await;
        }
        Ok(())
    }

    fn tokens(&self) -> Api<Secret> {
        Api::namespaced(self.member.clone(), "kube-system")
    }

    fn accounts(&self) -> Api<ServiceAccount> {
        Api::namespaced(self.member.clone(), "kube-system")
    }

    fn bindings(&self) -> Api<ClusterRoleBinding> {
        Api::all(self.member.clone())
    }
}

async fn by_name(secrets: &Api<Secret>, which: &ListParams) -> Result<Secrets> {
    let listed = secrets.list(which).await?.into_iter();
    Ok(listed.map(|secret| (secret.name_any(), secret)).collect())
}
