//! One member, a bare hub on which each test has a registry, and an installed hub that tests take turns on.

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fleet_core::credential::Token;
use fleet_tests::fixtures::{REGISTRY, argocd, flux, token_in_copy};
use fleet_tests::objects::text;
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{
    Cmd, ControlPlane, Kubeconfig, Output, Pod, Shared, crds, eventually, kinds, scratch, unbase64,
};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

pub const POLICY: &str = "kubectl-fleet-system/fleet-policy";
pub const TEAM: &str = "team-a";
pub const PUBLISH: &str =
    "publish flux team-a -l team=a --cluster-role edit --member-namespace shop -y";
pub const TEAMS_COPY: &str = "team-a/fleet-kubeconfig-a";
/// It keeps the `publish` controller installed, and chooses no cluster by itself.
pub const STANDING_ENTRY: &str =
    "publish:\n- {kind: argocd, namespace: argocd, selector: argocd}\n";

/// It grants requested tokens for an hour at most, and has the namespaces `shop` and `bank`.
pub async fn member() -> Result<&'static ControlPlane> {
    static MEMBER: Shared<ControlPlane> = Shared::new();
    let start = async || {
        let member = ControlPlane::builder("member").controller_manager();
        let member = member
            .flag("--service-account-max-token-expiration=1h")
            .start()
            .await?;
        for namespace in ["shop", "bank"] {
            member.ensure_namespace(namespace).await?;
        }
        eventually("the built-in roles to be filled in", || async {
            ensure!(
                member
                    .get(kinds::CLUSTER_ROLE, "edit")
                    .await?
                    .to_string()
                    .contains("secrets")
            );
            Ok(())
        })
        .await?;
        Ok(member)
    };
    MEMBER.get(start).await
}

/// A hub with the CRDs and namespaces of Argo CD, Flux and a team, and nothing of ours.
pub async fn hub_with_tools(name: &str) -> Result<ControlPlane> {
    let hub = ControlPlane::start(name).await?;
    for crds in [crds::ARGOCD, crds::FLUX, &[crds::MANAGED_CLUSTERS]] {
        hub.install_crds(crds).await?;
    }
    for namespace in ["argocd", TEAM] {
        hub.ensure_namespace(namespace).await?;
    }
    Ok(hub)
}

/// With a Lease that a loaded machine does not lose.
pub async fn start_controllers(hub: &Kubeconfig) -> Result<Pod> {
    let pod = hub
        .controllers()
        .env("FLEET_LEASE_DURATION", "10m")
        .env("FLEET_LEASE_RENEW_DEADLINE", "5m");
    pod.env("FLEET_HEALTH_INTERVAL", "300ms").start().await
}

pub struct Servers {
    hub: ControlPlane,
    pub webhook: Pod,
}

/// The installed hub, with an empty fleet. It dereferences to that hub.
pub struct Stage {
    pub controllers: Pod,
    pub member: &'static ControlPlane,
    pub servers: MutexGuard<'static, Servers>,
}

pub async fn stage() -> Result<Stage> {
    static SERVERS: Shared<Mutex<Servers>> = Shared::new();
    let servers = SERVERS.get(async || {
        let hub = hub_with_tools("hub").await?;
        let file = scratch::file("integrations.yaml", STANDING_ENTRY)?;
        hub.install(&format!(
            "--controllers health --integrations {}",
            file.display()
        ))
        .await?;
        let webhook = hub.webhook().start().await?;
        Ok(Mutex::new(Servers { hub, webhook }))
    });
    let (servers, member) = tokio::try_join!(servers, member())?;
    let servers = servers.lock().await;
    let hub = &servers.hub;
    let entries = json!({"data": {"integrations.yaml": STANDING_ENTRY}});
    hub.patch(kinds::CONFIG_MAP, POLICY, &entries).await?;
    for (kind, namespace) in [
        (flux::KUSTOMIZATION, TEAM),
        (argocd::APPLICATION, "argocd"),
        (kinds::SECRET, REGISTRY),
        (kinds::SECRET, TEAM),
        (kinds::SECRET, "argocd"),
        (kinds::LEASE, SYSTEM_NAMESPACE),
    ] {
        let all = hub.collection(kind, namespace).await?;
        eventually("the hub to be emptied", || async {
            hub.request(Method::DELETE, &all, &Value::Null)
                .await?
                .success()
        })
        .await?;
    }
    Ok(Stage {
        controllers: start_controllers(hub).await?,
        member,
        servers,
    })
}

impl Stage {
    /// Joins the member as `a`, with a minted token and the label `team=a`.
    pub async fn join(&self) -> Result<()> {
        let join = format!(
            "join {} --name a --service-account --labels team=a",
            self.member
        );
        self.fleet(join).ok().await.map(drop)
    }

    pub async fn token_in(&self, copy: &str) -> Result<String> {
        token_in_copy(&self.get(kinds::SECRET, copy).await?)
    }

    /// Waits until the copy holds another token than `old`, and gives that.
    pub async fn renewed(&self, copy: &str, old: &str) -> Result<String> {
        let attempt = || async {
            let token = self.token_in(copy).await?;
            ensure!(token != old, "it has the old one");
            Ok(token)
        };
        self.controllers
            .until("a new token in the copy", attempt)
            .await
    }

    pub async fn restart_controllers(&self) -> Result<()> {
        self.controllers.restart().await
    }
}

impl Deref for Stage {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.servers.hub
    }
}

/// A registry of one test's own on a hub without the webhook. To a member, each is another hub.
pub struct Registry {
    pub hub: &'static ControlPlane,
    pub namespace: String,
}

impl Registry {
    pub async fn new() -> Result<Self> {
        static HUB: Shared<ControlPlane> = Shared::new();
        let hub = HUB.get(async || ControlPlane::start("bare").await).await?;
        Ok(Self {
            namespace: hub.new_namespace("fleet").await?,
            hub,
        })
    }

    /// One that has the member as `a`, with a minted token.
    pub async fn joined() -> Result<Self> {
        let (registry, member) = tokio::try_join!(Self::new(), member())?;
        registry
            .fleet(format!("join {member} --name a --service-account"))
            .ok()
            .await?;
        Ok(registry)
    }

    pub fn fleet(&self, words: impl AsRef<str>) -> Cmd {
        self.hub
            .fleet(words)
            .env("FLEET_NAMESPACE", &self.namespace)
    }

    pub async fn secrets(&self) -> Result<Vec<Value>> {
        self.hub.list(kinds::SECRET, &self.namespace).await
    }

    pub async fn token(&self, name: &str) -> Result<String> {
        stored_token(self.hub, &self.namespace, name).await
    }

    /// Takes a backup in plain text.
    pub async fn backup(&self) -> Result<PathBuf> {
        let file = scratch::folder("backup")?.join("fleet.json");
        self.fleet("backup --plaintext")
            .arg(&file)
            .ok()
            .await?
            .lacks("warning")?;
        Ok(file)
    }

    pub async fn restore(&self, file: &std::path::Path, words: &str) -> Result<Output> {
        self.fleet("restore -y").arg(file).words(words).run().await
    }
}

pub async fn stored_token(hub: &Kubeconfig, namespace: &str, name: &str) -> Result<String> {
    unbase64(
        &hub.get(kinds::SECRET, &format!("{namespace}/{name}"))
            .await?["data"]["token"],
    )
}

/// The token of the first cluster in a backup in plain text.
pub fn saved_token(file: &std::path::Path) -> Result<String> {
    let document: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    unbase64(&document["backup"]["clusters"][0]["data"]["token"])
}

pub fn claims(token: &str) -> Result<Value> {
    Token::new(token)?.claims().context("it is no JWT")
}

/// `NAMESPACE/NAME` of the account that a token belongs to.
pub fn account_of(token: &str) -> Result<String> {
    let subject = text(&claims(token)?["sub"])?.replace("system:serviceaccount:", "");
    Ok(subject.replace(':', "/"))
}

/// The status with which the member answers a list of ConfigMaps in `shop`.
pub async fn answer(member: &Kubeconfig, token: &str) -> Result<u16> {
    let (user, path) = (
        member.with_token(token)?,
        "/api/v1/namespaces/shop/configmaps",
    );
    Ok(user.request(Method::GET, path, &Value::Null).await?.status)
}

/// Whether the account and any Secret of the token exist. The API server remembers a good token for
/// 10 s, so a request would not tell.
pub async fn is_alive(member: &Kubeconfig, token: &str) -> Result<bool> {
    let (claims, account) = (claims(token)?, account_of(token)?);
    let found = member
        .find(kinds::SERVICE_ACCOUNT, &account)
        .await?
        .unwrap_or_default();
    let uid = &found["metadata"]["uid"];
    Ok(
        match claims["kubernetes.io/serviceaccount/secret.name"].as_str() {
            None => *uid == claims["kubernetes.io"]["serviceaccount"]["uid"],
            Some(secret) => {
                let namespace = text(&claims["kubernetes.io/serviceaccount/namespace"])?;
                *uid == claims["kubernetes.io/serviceaccount/service-account.uid"]
                    && member
                        .find(kinds::SECRET, &format!("{namespace}/{secret}"))
                        .await?
                        .is_some()
            }
        },
    )
}
