//! The suite's hubs: one that tests share, and two that they take in turns to break.

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use fleet_tests::control_plane::Builder;
use fleet_tests::fixtures::{REGISTRY, application, cluster_secret};
use fleet_tests::programs::checkout;
use fleet_tests::web::Reply;
use fleet_tests::{
    Cmd, ControlPlane, Kubeconfig, Pod, Shared, crds, eventually, kinds, scratch, unique,
};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

pub const POLICY: &str = "kubectl-fleet-system/fleet-policy";
pub const TLS_SECRET: &str = "kubectl-fleet-system/fleet-webhook-tls";
pub const OUR_LABEL: &str = "kubectl-fleet.dev/cluster";
pub const UNKNOWN: &str = "cannot tell whether";

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: Metadata, verbs: [patch, delete], resources: [{group: '', resources: [secrets]}]}
";

pub struct Fleet {
    pub hub: ControlPlane,
    pub member: ControlPlane,
    pub webhook: Pod,
    pub audit_log: PathBuf,
}

/// Installed by the plugin. Each test uses names of its own and changes nothing else.
pub async fn fleet() -> Result<&'static Fleet> {
    static FLEET: Shared<Fleet> = Shared::new();
    FLEET
        .get(async || {
            let audit_log = scratch::folder("audit")?.join("audit.log");
            let hub = ControlPlane::builder("hub")
                .flag(format!(
                    "--audit-policy-file={}",
                    scratch::file("audit.yaml", AUDIT_POLICY)?.display()
                ))
                .flag(format!("--audit-log-path={}", audit_log.display()));
            let (hub, member) = tokio::try_join!(hub.start(), ControlPlane::start("member"))?;
            hub.install_crds(&[crds::KUBEVELA, crds::OCM].concat())
                .await?;
            hub.install("").await?;
            let webhook = hub.webhook().start().await?;
            Ok(Fleet {
                hub,
                member,
                webhook,
                audit_log,
            })
        })
        .await
}

/// A hub for this test alone: no clusters, no Applications, and no webhook running yet.
pub struct OwnHub(MutexGuard<'static, ControlPlane>);

/// Installed by kustomize. It has no watch cache, so that a compaction reaches watchers.
pub async fn own_hub() -> Result<OwnHub> {
    static HUB: Shared<Mutex<ControlPlane>> = Shared::new();
    take(
        &HUB,
        ControlPlane::builder("own").flag("--watch-cache=false"),
    )
    .await
}

/// As [`own_hub`], but with a watch cache whose bookmarks reach the latest revision.
pub async fn bookmarking_hub() -> Result<OwnHub> {
    static HUB: Shared<Mutex<ControlPlane>> = Shared::new();
    take(&HUB, ControlPlane::builder("bookmarking").etcd_progress()).await
}

async fn take(shared: &'static Shared<Mutex<ControlPlane>>, builder: Builder) -> Result<OwnHub> {
    let hub = shared.get(async || {
        let hub = builder.start().await?;
        hub.ensure_namespace(REGISTRY).await?;
        Ok(Mutex::new(hub))
    });
    let hub = OwnHub(hub.await?.lock().await);
    hub.reset().await?;
    Ok(hub)
}

impl OwnHub {
    async fn reset(&self) -> Result<()> {
        self.install_crds(&[crds::APPLICATIONS]).await?;
        let leftovers = [
            self.locate(kinds::VALIDATING, "fleet-webhook").await?,
            self.locate(kinds::MUTATING, "fleet-webhook").await?,
            self.locate(kinds::SECRET, TLS_SECRET).await?,
            self.collection(kinds::APPLICATION, "default").await?,
            self.collection(kinds::SECRET, REGISTRY).await?,
        ];
        for path in &leftovers {
            eventually("the last test's objects to go", || async {
                let reply = self.request(Method::DELETE, path, &Value::Null).await?;
                ensure!(matches!(reply.status, 200 | 404), reply);
                Ok(())
            })
            .await?;
        }
        self.apply_manifests().await
    }

    pub async fn apply_manifests(&self) -> Result<()> {
        self.kubectl("apply --validate=false -k")
            .arg(checkout().join("manifests"))
            .ok()
            .await
            .map(drop)
    }

    pub async fn set_policy(&self, yaml: &str) -> Result<()> {
        self.patch(
            kinds::CONFIG_MAP,
            POLICY,
            &json!({"data": {"policy.yaml": yaml}}),
        )
        .await
        .map(drop)
    }
}

impl Deref for OwnHub {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.0
    }
}

/// What the tests do to either hub.
pub trait Hub {
    /// Stores a valid cluster under a new name.
    async fn add_cluster(&self) -> Result<String>;
    /// The same, with an Application of that name in `default` that uses it.
    async fn add_used_cluster(&self) -> Result<String>;
    /// Asks to delete the cluster, as a dry run.
    async fn try_detach(&self, name: &str) -> Result<Reply>;
    /// A refusal may come from memory, so it can outlast its cause by a moment.
    async fn becomes_detachable(&self, name: &str) -> Result<()>;
    /// `kubectl WORDS… -f -`, reading `object`.
    fn kubectl_on(&self, words: &str, object: &Value) -> Cmd;
}

impl Hub for Kubeconfig {
    async fn add_cluster(&self) -> Result<String> {
        let name = unique("cluster");
        self.create(&cluster_secret(&name, self)?).await?;
        Ok(name)
    }

    async fn add_used_cluster(&self) -> Result<String> {
        let name = self.add_cluster().await?;
        self.create(&application("default", &name, &[&name]))
            .await?;
        Ok(name)
    }

    async fn try_detach(&self, name: &str) -> Result<Reply> {
        let path = self.locate(kinds::SECRET, &secret(name)).await?;
        self.request(Method::DELETE, &format!("{path}?dryRun=All"), &Value::Null)
            .await
    }

    async fn becomes_detachable(&self, name: &str) -> Result<()> {
        eventually("the cluster to be free", || async {
            self.try_detach(name).await?.success().map(drop)
        })
        .await
    }

    fn kubectl_on(&self, words: &str, object: &Value) -> Cmd {
        self.kubectl(format!("{words} -f -"))
            .stdin(object.to_string())
    }
}

/// How the sandbox addresses a cluster's Secret.
pub fn secret(name: &str) -> String {
    format!("{REGISTRY}/{name}")
}

/// A Secret as a person would write it, with only our label.
pub fn handwritten(name: &str, string_data: Value) -> Value {
    let metadata = json!({"name": name, "namespace": REGISTRY, "labels": {OUR_LABEL: "true"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": string_data})
}

/// Requires a denial by the webhook that has this code and says `words`.
pub fn denied(reply: Reply, code: u16, words: &str) -> Result<Reply> {
    let message = reply.message();
    let fits =
        reply.status == code && message.contains("denied the request") && message.contains(words);
    ensure!(fits, "expected a {code} denial with {words:?}, got {reply}");
    Ok(reply)
}

/// [`denied`] with 403, for the result of one of the sandbox's writes.
pub fn refused<T>(result: Result<T>, words: &str) -> Result<Reply> {
    match result {
        Ok(_) => bail!("expected a refusal with {words:?}, but it was allowed"),
        Err(error) => denied(error.downcast()?, 403, words),
    }
}

/// The fenced block of the manual that contains `words`, so that the tests run what the manual says.
pub fn documented(words: &str) -> Result<String> {
    let read = |page| std::fs::read_to_string(checkout().join(page));
    let page = read("docs/reference/policy.md")? + &read("docs/troubleshooting.md")?;
    let block = page
        .split("```")
        .skip(1)
        .step_by(2)
        .find(|block| block.contains(words));
    let (_language, text) = block
        .and_then(|block| block.split_once('\n'))
        .with_context(|| format!("no example has {words:?}"))?;
    Ok(text.to_owned())
}

pub async fn metric_becomes(webhook: &Pod, name: &str, labels: &[&str], wanted: f64) -> Result<()> {
    webhook
        .until(&format!("{name} {labels:?} to be {wanted}"), || async {
            let value = webhook.metric(name, labels).await?;
            ensure!(value == wanted, "it is {value}");
            Ok(())
        })
        .await
}
