//! The `publish` controller at its slowest: each of its writes lands only when a command waits for
//! the copies, or after both have ended.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_tests::objects::text;
use fleet_tests::proxy::{Held, Seen};
use fleet_tests::{ControlPlane, PATIENCE, Pod, Proxy, fixtures::token_in_copy, kinds};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use crate::snapshot::{Snapshot, token_in};
use crate::world::install_without_webhook;

/// What one copy held at one moment.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Copy {
    pub secret: String,
    pub cluster: String,
    pub token: String,
}

/// It follows one registry at a time, since a hub has one policy.
pub struct Publisher {
    hub: &'static ControlPlane,
    proxy: Proxy,
    _pod: Pod,
}

/// The copies of one registry.
pub struct Copies {
    hub: &'static ControlPlane,
    namespace: String,
    writes: UnboundedReceiver<Held>,
}

/// The hub gets the controller, with its rights in every namespace.
pub async fn install(hub: &ControlPlane) -> Result<()> {
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}]);
    install_without_webhook(hub, "publish", &rules).await
}

impl Publisher {
    pub async fn start(hub: &'static ControlPlane) -> Result<Self> {
        let proxy = Proxy::start(hub)?;
        // Its renewals would be held too.
        let pod = (hub.controllers().through(&proxy))
            .env("FLEET_LEASE_DURATION", "1h")
            .env("FLEET_LEASE_RENEW_DEADLINE", "45m")
            .env("FLEET_LEASE_RETRY_PERIOD", "10m");
        let _pod = pod.start().await?;
        Ok(Self { hub, proxy, _pod })
    }

    /// Moves the controller to `registry`, and has it publish to a new namespace.
    pub async fn follow(&self, registry: &str) -> Result<Copies> {
        let (hub, writes) = (self.hub, self.proxy.hold_writes());
        self.proxy.forget();
        let namespace = hub.new_namespace("copies").await?;
        let entries = ["argocd", "flux"].map(|kind| json!({"kind": kind, "namespace": namespace}));
        let data = json!({
            "policy.yaml": format!("registryNamespace: {registry}"),
            "integrations.yaml": json!({"publish": entries}).to_string(),
        });
        let policy = "kubectl-fleet-system/fleet-policy";
        (hub.patch(kinds::CONFIG_MAP, policy, &json!({"data": data}))).await?;
        Ok(Copies {
            hub,
            namespace,
            writes,
        })
    }
}

impl Copies {
    /// Whether the command that made these requests has looked at the copies, and had to look again.
    pub fn are_awaited(&self, requests: &[Seen]) -> bool {
        let list = format!("/api/v1/namespaces/{}/secrets", self.namespace);
        // Each look begins with the copies of its own clusters.
        let is_look = |it: &&Seen| it.path == list && it.query.contains("copy-of+in+");
        requests.iter().filter(is_look).count() > 1
    }

    /// Lands the controller's next write if one comes at once, and gives the copies after it.
    pub async fn land_one(&mut self) -> Result<Vec<Copy>> {
        let Ok(Some(held)) = timeout(Duration::from_millis(10), self.writes.recv()).await else {
            return Ok(Vec::new());
        };
        let _answer = held.release().await;
        self.read().await
    }

    /// Lands writes until the copies are those of the clusters in `snapshot`. Gives all that they
    /// held on the way.
    pub async fn catch_up(&mut self, snapshot: &Snapshot) -> Result<Vec<Copy>> {
        let clusters = snapshot.clusters();
        let wanted: BTreeSet<_> = clusters
            .map(|(name, secret)| (name.as_str(), token_in(secret)))
            .collect();
        // Argo CD gets the member once, under whichever name.
        let count = wanted.len() + wanted.len().min(1);
        let (started, mut seen) = (Instant::now(), Vec::new());
        while started.elapsed() < PATIENCE {
            let now = self.read().await?;
            let held = now.iter().map(|it| (&*it.cluster, Some(&*it.token)));
            if now.len() == count && held.collect::<BTreeSet<_>>() == wanted {
                return Ok(seen);
            }
            seen.extend(self.land_one().await?);
        }
        bail!("the copies never caught up with their clusters")
    }

    pub async fn read(&self) -> Result<Vec<Copy>> {
        let secrets = self.hub.list(kinds::SECRET, &self.namespace).await?;
        secrets.iter().map(copy).collect()
    }
}

fn copy(secret: &Value) -> Result<Copy> {
    let metadata = &secret["metadata"];
    Ok(Copy {
        secret: text(&metadata["name"])?.into(),
        cluster: text(&metadata["labels"]["kubectl-fleet.dev/copy-of"])?.into(),
        token: token_in_copy(secret)?,
    })
}
