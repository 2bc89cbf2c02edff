//! What work costs as the hub grows, counted in the bytes that the hub sends.
//!
//! The tests take turns on a hub of their own, whose etcd reports its progress as a current one does.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::{self, HELM_RELEASE_BYTES, REGISTRY};
use fleet_tests::pod::{PodBuilder, SYSTEM_NAMESPACE};
use fleet_tests::proxy::Action;
use fleet_tests::{ControlPlane, Pod, Proxy, Shared, base64, kinds, unbase64, unique};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::gitops::PROBE;
use crate::hub::{asked, count};
use crate::objects::{annotate, clear, once, told};
use crate::publish::{install_with, is_valid, member};

const HEALTH: &str = "kubectl-fleet.dev/health";
const ARGOCD: &str = "argocd";
const FLUX: &str = "flux-system";
/// A fleet of up to 100 is simply listed.
const SMALL: usize = 110;
const LARGE: usize = 440;

struct Hub {
    servers: MutexGuard<'static, ControlPlane>,
    /// The controllers' way to the hub.
    proxy: Proxy,
    /// The one cluster that has really joined.
    name: String,
}

async fn hub() -> Result<Hub> {
    static HUB: Shared<Mutex<ControlPlane>> = Shared::new();
    let servers = HUB.get(async || {
        let hub = ControlPlane::builder("growing")
            .etcd_progress()
            .start()
            .await?;
        for namespace in [ARGOCD, FLUX] {
            hub.ensure_namespace(namespace).await?;
        }
        install_with(&hub, "--controllers health,rotate").await?;
        Ok(Mutex::new(hub))
    });
    let servers = servers.await?.lock().await;
    for namespace in [REGISTRY, ARGOCD, FLUX] {
        let all = servers.collection(kinds::SECRET, namespace).await?;
        (servers.request(Method::DELETE, &all, &Value::Null).await?).success()?;
    }
    let (proxy, name) = (Proxy::start(&servers)?, unique("east"));
    let join = format!("join {} --name {name} --service-account", member().await?);
    servers.fleet(join).ok().await?;
    Ok(Hub {
        servers,
        proxy,
        name,
    })
}

impl Hub {
    fn controllers(&self) -> PodBuilder {
        (self.servers.controllers().through(&self.proxy))
            .env("FLEET_LEASE_DURATION", "10m")
            .env("FLEET_LEASE_RENEW_DEADLINE", "5m")
            .env("FLEET_ROTATE_SPACING", "100ms")
            .env("FLEET_HEALTH_INTERVAL", "1h")
    }

    /// Starts the controllers, and waits until each of so many clusters has its two copies.
    async fn at_rest(&self, controllers: PodBuilder, clusters: usize) -> Result<Pod> {
        clear(&self.servers, kinds::LEASE, SYSTEM_NAMESPACE).await?;
        let pod = controllers.start().await?;
        let is_done = || async {
            for (gauge, wanted) in [("copies", 2 * clusters), ("pending", 0)] {
                let value = pod.metric(&format!("fleet_publish_{gauge}"), &[]).await?;
                ensure!(value == wanted as f64, "{gauge} is {value}");
            }
            Ok(())
        };
        pod.until("the copies", is_done).await?;
        let is_judged = |it: &Value| it["metadata"]["annotations"][HEALTH] == "Healthy";
        once(&self.servers, kinds::SECRET, &self.stored(), is_judged).await?;
        Ok(pod)
    }

    /// Adds clusters at addresses where nothing listens. One probe leaves them without a verdict.
    async fn add(&self, numbers: Range<usize>) -> Result<()> {
        let dead = fleet_tests::net::dead_url()?;
        let create = async |number| {
            let mut secret = fixtures::cluster_secret(&format!("other-{number}"), &self.servers)?;
            secret["data"]["endpoint"] = json!(base64(format!("{dead}/{number}")));
            secret["data"]["token"] = json!(base64(format!("{number:01000}")));
            self.servers.create(&secret).await.map(drop)
        };
        let creates = stream::iter(numbers).map(create);
        creates.buffer_unordered(16).try_collect().await
    }

    fn stored(&self) -> String {
        format!("{REGISTRY}/{}", self.name)
    }

    async fn token(&self) -> Result<String> {
        unbase64(&self.servers.get(kinds::SECRET, &self.stored()).await?["data"]["token"])
    }

    async fn make_token_old(&self) -> Result<()> {
        let (key, long_ago) = (
            "kubectl-fleet.dev/token-created",
            json!("2001-01-01T00:00:00Z"),
        );
        annotate(&self.servers, kinds::SECRET, &self.stored(), key, long_ago).await
    }

    /// What the controllers read for one rotation.
    async fn bytes_to_rotate(&self, pod: &Pod) -> Result<usize> {
        let (old, member) = (self.token().await?, member().await?);
        self.proxy.forget();
        self.make_token_old().await?;
        let is_revoked = || async {
            ensure!(!is_valid(member, &old).await?);
            Ok(())
        };
        pod.until("the rotation", is_revoked).await?;
        Ok(self.proxy.answered_bytes())
    }

    /// What a command reads, and what it prints.
    async fn bytes_to_run(&self, words: &str) -> Result<(usize, String)> {
        let proxy = Proxy::start(&self.servers)?;
        let output = proxy.admin().fleet(words).run().await?;
        Ok((proxy.answered_bytes(), output.stdout))
    }
}

#[tokio::test]
async fn other_tools_secrets_are_never_read_whole() -> Result<()> {
    let hub = hub().await?;
    for namespace in [REGISTRY, ARGOCD, FLUX] {
        for (number, kind) in ["helm.sh/release.v1", "Opaque"].into_iter().enumerate() {
            let mut secret = fixtures::helm_release(namespace, number);
            secret["type"] = json!(kind);
            // Far more than any command needs to read.
            secret["stringData"]["more"] = json!("x".repeat(4 * HELM_RELEASE_BYTES));
            hub.servers.create(&secret).await?;
        }
    }
    let pod = hub.at_rest(hub.controllers(), 1).await?;
    let mut read = vec![("the controllers' start", hub.proxy.answered_bytes())];
    read.push(("their rotation", hub.bytes_to_rotate(&pod).await?));
    for (command, name, printed) in [
        ("describe", hub.name.as_str(), "in step"),
        ("doctor -o json", "", "in step"),
        ("rotate", &hub.name, "rotated"),
    ] {
        let (bytes, output) = hub.bytes_to_run(&format!("{command} {name}")).await?;
        assert!(output.contains(printed), "{output}");
        read.push((command, bytes));
    }
    let is_less_than_one = |&(_, bytes): &(_, usize)| bytes < 5 * HELM_RELEASE_BYTES;
    assert!(read.iter().all(is_less_than_one), "{read:?}");
    Ok(())
}

#[tokio::test]
async fn work_on_one_cluster_reads_as_much_at_any_size_and_each_other_takes_little_memory()
-> Result<()> {
    let (hub, mut costs) = (hub().await?, Vec::new());
    for numbers in [1..SMALL, SMALL..LARGE] {
        let clusters = numbers.end;
        hub.add(numbers).await?;
        // The first leader's memory is that of its writes.
        hub.at_rest(hub.controllers(), clusters)
            .await?
            .stop()
            .await?;
        let pod = hub.at_rest(hub.controllers(), clusters).await?;
        // On a busy machine a replay can be late, and the list then decides.
        let mut rotation = usize::MAX;
        for _ in 0..2 {
            rotation = rotation.min(hub.bytes_to_rotate(&pod).await?);
        }
        let (describe, output) = hub.bytes_to_run(&format!("describe {}", hub.name)).await?;
        assert_eq!(output.matches("in step").count(), 2, "{output}");
        costs.push((rotation, describe, heap_bytes(&pod)?));
    }
    let (small, large) = (costs[0], costs[1]);
    let is_flat = large.0 < 2 * small.0 && large.1 < 2 * small.1;
    let for_each_cluster = large.2.saturating_sub(small.2) / (LARGE - SMALL);
    assert!(is_flat && for_each_cluster < 30_000, "{costs:?}");
    Ok(())
}

fn heap_bytes(pod: &Pod) -> Result<usize> {
    let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", pod.id())) else {
        ensure!(!cfg!(target_os = "linux"), "the controllers have ended");
        return Ok(0);
    };
    let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
    let kibibytes = line.context("no RssAnon")?.trim_end_matches("kB").trim();
    Ok(kibibytes.parse::<usize>()? << 10)
}

#[tokio::test]
async fn a_holder_that_the_controllers_watch_has_missed_keeps_its_token() -> Result<()> {
    let (hub, member) = (hub().await?, member().await?);
    hub.add(1..SMALL).await?;
    hub.at_rest(hub.controllers(), SMALL).await?.stop().await?;
    // The long watch of Argo CD's copies hears nothing. A replay's is short.
    hub.proxy.intercept(|seen| {
        let is_it = seen.path.contains(ARGOCD)
            && (seen.query).starts_with("labelSelector=kubectl-fleet.dev%2Fcopy-of&watch")
            && seen.query.ends_with("timeoutSeconds=60");
        if is_it { Action::Hang } else { Action::Forward }
    });
    let pod = hub.at_rest(hub.controllers(), SMALL).await?;
    hub.bytes_to_rotate(&pod).await?;

    let (held, source) = (
        hub.token().await?,
        format!("{FLUX}/fleet-kubeconfig-{}", hub.name),
    );
    let mut stray = hub.servers.get(kinds::SECRET, &source).await?;
    let labels = json!({"kubectl-fleet.dev/copy-of": "former"});
    stray["metadata"] =
        json!({"name": "fleet-kubeconfig-former", "namespace": ARGOCD, "labels": labels});
    hub.servers.create(&stray).await?;
    hub.make_token_old().await?;
    told(
        &hub.servers,
        &hub.stored(),
        "RotationFailed",
        "fleet-kubeconfig-former",
    )
    .await?;
    assert!(is_valid(member, &held).await?);

    // Once that has gone, another cluster that holds the token keeps it.
    let mut twin = fixtures::cluster_secret("twin", &member.with_token(&held)?)?;
    twin["data"]["endpoint"] = json!(base64(fleet_tests::net::dead_url()?));
    hub.servers.create(&twin).await?;
    let stray = format!("{ARGOCD}/fleet-kubeconfig-former");
    hub.servers.delete(kinds::SECRET, &stray).await?;
    told(&hub.servers, &hub.stored(), "Rotated", "finished").await?;
    assert!(is_valid(member, &held).await?);
    Ok(())
}

#[tokio::test]
async fn controllers_that_are_held_up_mark_no_member_down() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let (hub, slow) = (hub().await?, Proxy::start(member().await?)?);
    let address = json!({"data": {"endpoint": base64(slow.url())}});
    hub.servers
        .patch(kinds::SECRET, &hub.stored(), &address)
        .await?;
    let controllers = (hub.controllers().env("FLEET_HEALTH_INTERVAL", "200ms"))
        .env("FLEET_HEALTH_TIMEOUT", format!("{}s", TIMEOUT.as_secs()));
    let pod = hub.at_rest(controllers, 1).await?;

    // Each of these probes is still waiting when the process stops, and has run out when it goes on.
    let (begun, mut probes) = tokio::sync::mpsc::unbounded_channel();
    slow.intercept(
        move |seen| match seen.path == PROBE && begun.send(()).is_ok() {
            true => Action::Hang,
            false => Action::Forward,
        },
    );
    hub.proxy.forget();
    for last in [false, false, true] {
        probes.recv().await.context("the proxy has stopped")?;
        pod.signal("STOP")?;
        tokio::time::sleep(TIMEOUT).await;
        if last {
            slow.restore();
        }
        pod.signal("CONT")?;
    }
    let times = count(&slow, Method::POST, PROBE) + 2;
    asked(&pod, &slow, Method::POST, PROBE, times).await?;
    let mut writes = hub.proxy.writes();
    writes.retain(|write| !write.path.contains("/leases"));
    assert!(writes.is_empty(), "{writes:#?}");
    pod.logged("too short of CPU time").await
}
