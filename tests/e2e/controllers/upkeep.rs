//! The controllers that keep the fleet by themselves: `health`, `rotate` and `capi`.
//!
//! Tests take turns on one hub with the webhook, and each starts controllers of its own.

mod capi;
mod capi_moves;
mod capi_platforms;
mod health;
mod profiles;
mod rights;
mod rotate;

use std::ops::Deref;

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY, argocd};
use fleet_tests::objects::{items, text};
use fleet_tests::pod::{PodBuilder, SYSTEM_NAMESPACE};
use fleet_tests::{ControlPlane, Pod, Proxy, Shared, crds, eventually, kinds, scratch, unbase64};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::hub::{asked, count};
use crate::lab::LEASE;
use crate::objects::{CLUSTER, CLUSTER_CRD, annotate, clear, once};

const HEALTH: &str = "kubectl-fleet.dev/health";
/// A cluster Secret without a token, which was stored before there was a webhook.
const MALFORMED: &str = "malformed";

const TOKEN_CREATED: &str = "kubectl-fleet.dev/token-created";
const ARGOCD: &str = "argocd";
/// It has the kubeconfigs, and the ClusterProfiles that refer to them.
const FLUX: &str = "flux-system";
const INTEGRATIONS: &str = "
publish:
  - {kind: argocd, namespace: argocd, selector: publish=yes}
  - {kind: flux, namespace: flux-system, selector: publish=yes}
  - {kind: clusterprofile, namespace: flux-system, selector: publish}
autoJoin:
  - {kind: capi, namespace: clusters, selector: fleet!=no}
  - {kind: capi, namespace: rivals}
  - {kind: capi, namespace: managed, labels: [], name: '{name}.managed', serviceAccountNamespace: fleet}
  - {kind: capi, namespace: narrow, labels: [env], name: '{namespace}-{name}', clusterRole: view}
";

struct Servers {
    hub: ControlPlane,
    /// It has a controller manager, so it can mint tokens.
    member: ControlPlane,
    _webhook: Pod,
}

/// The hub with an empty registry. It dereferences to that hub.
struct Stage {
    servers: MutexGuard<'static, Servers>,
    /// The controllers' way to the hub.
    to_hub: Proxy,
    /// The member's address.
    member: Proxy,
}

async fn stage() -> Result<Stage> {
    static SERVERS: Shared<Mutex<Servers>> = Shared::new();
    let servers = SERVERS.get(async || {
        let member = ControlPlane::builder("member").controller_manager().start();
        let (hub, member) = tokio::try_join!(ControlPlane::start("hub"), member)?;
        hub.install_crds(&[crds::MANAGED_CLUSTERS]).await?;
        hub.install_crds(crds::KUBEVELA).await?;
        hub.install_crds(crds::ARGOCD).await?;
        hub.install_crds(&[CLUSTER_CRD, profiles::CRD]).await?;
        for namespace in [
            REGISTRY, ARGOCD, FLUX, "clusters", "rivals", "narrow", "managed",
        ] {
            hub.ensure_namespace(namespace).await?;
        }
        let mut malformed =
            fixtures::cluster_secret(MALFORMED, &hub.with_server("https://127.0.0.1:1")?)?;
        malformed["data"]["token"] = json!("");
        hub.create(&malformed).await?;
        // The entries can take each other's names, which `install` refuses but a stored file may do.
        let separate = "labels: [], name: '{name}.{namespace}'}";
        let separate = INTEGRATIONS
            .replace("fleet!=no}", &format!("fleet!=no, {separate}"))
            .replace("rivals}", &format!("rivals, {separate}"))
            .replace("{namespace}-{name}", "{name}.{namespace}");
        let file = scratch::file("integrations.yaml", separate)?;
        hub.install(&format!(
            "--controllers health,rotate --integrations {}",
            file.display()
        ))
        .await?;
        let stored = json!({"data": {"integrations.yaml": INTEGRATIONS}});
        hub.patch(
            kinds::CONFIG_MAP,
            &format!("{SYSTEM_NAMESPACE}/fleet-policy"),
            &stored,
        )
        .await?;
        let _webhook = hub.webhook().start().await?;
        Ok(Mutex::new(Servers {
            hub,
            member,
            _webhook,
        }))
    });
    let servers = servers.await?.lock().await;
    let hub = &servers.hub;
    for kind in [
        kinds::APPLICATION,
        argocd::APPLICATION,
        argocd::APPLICATION_SET,
        CLUSTER,
    ] {
        clear(hub, kind, "").await?;
    }
    clear(hub, kinds::LEASE, SYSTEM_NAMESPACE).await?;
    for secret in hub.list(kinds::SECRET, REGISTRY).await? {
        let name = text(&secret["metadata"]["name"])?;
        if name != MALFORMED {
            hub.delete(kinds::SECRET, &stored(name)).await?;
        }
    }
    for namespace in [ARGOCD, FLUX] {
        clear(hub, kinds::SECRET, namespace).await?;
    }
    clear(hub, profiles::PROFILE, FLUX).await?;
    Ok(Stage {
        to_hub: Proxy::start(hub)?,
        member: Proxy::start(&servers.member)?,
        servers,
    })
}

/// The path of a cluster's Secret.
fn stored(name: &str) -> String {
    format!("{REGISTRY}/{name}")
}

impl Stage {
    /// With quick timers, but none that a loaded machine could make run out.
    fn replica(&self) -> PodBuilder {
        let settings = [
            ("FLEET_LEASE_DURATION", "10m"),
            ("FLEET_LEASE_RENEW_DEADLINE", "5m"),
            ("FLEET_LEASE_RETRY_PERIOD", "200ms"),
            ("FLEET_HEALTH_INTERVAL", "200ms"),
            ("FLEET_HEALTH_TIMEOUT", "1m"),
            ("FLEET_ROTATE_SPACING", "100ms"),
            ("FLEET_CAPI_DETACH_AFTER", "1s"),
            ("FLEET_CAPI_LONGEST_RETRY", "300ms"),
        ];
        let pod = self.controllers().through(&self.to_hub);
        settings
            .into_iter()
            .fold(pod, |pod, (name, value)| pod.env(name, value))
    }

    /// Joins the member with a token that is minted for it.
    async fn join(&self, name: &str) -> Result<()> {
        let join = format!(
            "join {} --service-account --allow-duplicate --name {name}",
            self.member.admin()
        );
        self.fleet(join).ok().await.map(drop)
    }

    /// Makes the cluster's token old.
    async fn backdate(&self, name: &str) -> Result<()> {
        let long_ago = json!("2001-01-01T00:00:00Z");
        annotate(self, kinds::SECRET, &stored(name), TOKEN_CREATED, long_ago).await
    }

    async fn token(&self, name: &str) -> Result<String> {
        unbase64(&self.get(kinds::SECRET, &stored(name)).await?["data"]["token"])
    }

    /// The tokens that were minted for the cluster and are not revoked. The API server goes on
    /// accepting a revoked one for a while, so signing in would not tell.
    async fn valid_tokens(&self, name: &str) -> Result<Vec<String>> {
        let secrets = self
            .servers
            .member
            .list(kinds::SECRET, "kube-system")
            .await?;
        let own = secrets.iter().filter(|secret| {
            secret["metadata"]["annotations"]["kubectl-fleet.dev/cluster-name"] == name
        });
        Ok(own
            .map(|secret| unbase64(&secret["data"]["token"]).unwrap_or_default())
            .collect())
    }

    /// Waits until the cluster has another token than `old`, and that alone is valid.
    async fn rotated(&self, name: &str, old: &str) -> Result<()> {
        eventually(&format!("{name} to be rotated"), || async {
            let (token, valid) = (self.token(name).await?, self.valid_tokens(name).await?);
            ensure!(token != old, "it has the old token");
            ensure!(valid == [token], "{} tokens are valid", valid.len());
            Ok(())
        })
        .await
    }

    /// Waits until the leader has renewed its Lease a few times more, for what must not happen.
    async fn idle(&self, pod: &Pod) -> Result<()> {
        let lease = self.locate(kinds::LEASE, LEASE).await?;
        let renewals = count(&self.to_hub, Method::PUT, &lease);
        asked(pod, &self.to_hub, Method::PUT, &lease, renewals + 5).await
    }

    /// Waits until the cluster's Secret has this verdict.
    async fn judged(&self, name: &str, verdict: &str) -> Result<Value> {
        let has_it = |secret: &Value| secret["metadata"]["annotations"][HEALTH] == verdict;
        once(self, kinds::SECRET, &stored(name), has_it).await
    }

    /// Waits until `list` shows this health, and gives the cluster's item.
    async fn shown(&self, name: &str, health: &str) -> Result<Value> {
        eventually(&format!("{name} to be listed as {health}"), || async {
            let listed = self.fleet("list -o json").ok().await?.json()?;
            let item = items(&listed["items"]).find(|item| item["name"] == name);
            ensure!(
                item.is_some_and(|item| item["health"] == health),
                "{listed}"
            );
            Ok(item.cloned().unwrap_or_default())
        })
        .await
    }
}

/// Waits until the series of the cluster's metric has a value that passes `test`.
async fn measured(pod: &Pod, metric: &str, cluster: &str, test: fn(f64) -> bool) -> Result<()> {
    let series = format!("{metric}{{cluster=\"{cluster}\"}} ");
    pod.until(&series, || async {
        let metrics = pod.metrics().await?;
        let value = metrics
            .lines()
            .find_map(|line| line.strip_prefix(&series)?.parse().ok());
        ensure!(value.is_some_and(test), "it is {value:?}");
        Ok(())
    })
    .await
}

impl Deref for Stage {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.servers.hub
    }
}
