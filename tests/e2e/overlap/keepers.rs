//! One command beside the `capi`, `rotate` and `health` controllers, all at work on one cluster.
//!
//! Every write of either is held, and they land one at a time in a random order. A controller
//! answers its watches whenever it likes, so a seed does not fix the order, and a failure prints
//! its steps instead. In the history the controllers are the second command, which promises
//! nothing. They must still get their work done.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_tests::proxy::Held;
use fleet_tests::{ControlPlane, Kind, PATIENCE, Pod, Process, Proxy, kinds};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use crate::explore::hash;
use crate::history::{Exit, History};
use crate::invariants;
use crate::operations::{Effect, FIRST_JOIN, FORMER_ID, Pair};
use crate::schedule::Side;
use crate::snapshot::{Snapshot, is_cluster};
use crate::world::{Registry, World, install_without_webhook, world};

/// Each command, and what the controllers do beside it: join the member, rotate its token and
/// relabel it, or detach it.
const PAIRS: [(&str, &str); 12] = [
    ("join", "join"),
    ("join-b", "join"),
    ("overwrite", "rotate"),
    ("duplicate-b", "rotate"),
    ("rotate", "rotate"),
    ("rename-b", "rotate"),
    ("detach", "rotate"),
    ("label", "rotate"),
    ("replace", "detach"),
    ("rename-b", "detach"),
    ("detach", "detach"),
    ("label", "detach"),
];
const CLUSTER: Kind = Kind("cluster.x-k8s.io/v1beta2", "Cluster");
const LONG_AGO: &str = "2001-01-01T00:00:00Z";
/// How long a write waits for a rival. It decides only how well the two mix.
const LULL: Duration = Duration::from_millis(50);

#[tokio::test]
async fn no_order_of_a_command_and_the_controllers_breaks_an_invariant() -> Result<()> {
    // A hub of its own, since a hub has one policy and one Lease.
    let (world, hub) = tokio::try_join!(world(), ControlPlane::start("kept"))?;
    hub.install_crds(&["clusters.cluster.x-k8s.io"]).await?;
    let rights = json!([{"apiGroups": ["", "cluster.x-k8s.io"], "resources": ["secrets", "clusters"], "verbs": ["*"]}]);
    install_without_webhook(&hub, "capi,health,rotate", &rights).await?;
    let recorded = ["health", "joined-from", "joined-from-uid", "joined-labels"];
    let mut marks = BTreeSet::from(recorded.map(|key| format!("kubectl-fleet.dev/{key}")));
    marks.extend(world.lasting_marks.iter().cloned());

    for (command, controllers) in PAIRS {
        let pair = Pair::of(command, controllers)?;
        let mut round = Round::new(world, &hub, pair).await?;
        let outcome = round.run(hash((crate::seed()?, command))).await;
        let Round {
            history,
            registry,
            pod,
            ..
        } = &round;
        let story = || format!("{pair}\n{history}--- the controllers\n{}", pod.logs());
        outcome.with_context(story)?;
        let violations = invariants::judge(history, &marks);
        ensure!(violations.is_empty(), "{violations:#?} in {}", story());
        ensure!(!removes_a_mended_cluster(history), story());
        pod.kill();
        hub.delete(kinds::LEASE, "kubectl-fleet-system/fleet-controllers")
            .await?;
        registry.clean_up(&history.last().snapshot.member).await?;
    }
    Ok(())
}

/// Whether another cluster answers at its address, which the `capi` controller takes for silence.
fn is_lost(secret: &Secret) -> bool {
    secret.annotations().values().any(|it| it == FORMER_ID)
}

/// The invariants let a detach remove any cluster. The controllers may remove only a lost one.
fn removes_a_mended_cluster(history: &History) -> bool {
    let mut steps = history.steps();
    steps.any(|(before, after)| {
        let mut clusters = before.snapshot.clusters();
        after.side == Some(Side::Second)
            && clusters.any(|(name, it)| !is_lost(it) && after.snapshot.cluster(name).is_none())
    })
}

struct Round {
    registry: Registry,
    history: History,
    command: Process,
    pod: Pod,
    /// The writes of the command to the hub, of the controllers to the hub, and of both to the member.
    writes: [(Option<Side>, UnboundedReceiver<Held>); 3],
    _proxies: [Proxy; 3],
}

impl Round {
    /// Starts the command, and gives the controllers their work.
    async fn new(world: &World, hub: &ControlPlane, pair: Pair) -> Result<Self> {
        let registry = Registry::new(hub, world.member).await?;
        let proxies = [
            Proxy::start(hub)?,
            Proxy::start(hub)?,
            Proxy::start(world.member)?,
        ];
        let [of_command, of_controllers, member] = &proxies;
        let clusters = hub.new_namespace("clusters").await?;
        let data = json!({
            "policy.yaml": format!("registryNamespace: {}", registry.namespace),
            "integrations.yaml": format!("autoJoin: [{{kind: capi, namespace: {clusters}}}]"),
        });
        hub.patch(
            kinds::CONFIG_MAP,
            "kubectl-fleet-system/fleet-policy",
            &json!({"data": data}),
        )
        .await?;
        let metadata = |name| json!({"name": name, "namespace": clusters});
        let kubeconfig = json!({"value": member.admin().text()?});
        hub.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("a-kubeconfig"), "stringData": kubeconfig})).await?;
        hub.create(&json!({"apiVersion": CLUSTER.0, "kind": CLUSTER.1, "metadata": metadata("a"), "spec": {"paused": false}})).await?;
        let (cluster, secret) = (format!("{clusters}/a"), format!("{}/a", registry.namespace));
        let up = json!({"initialization": {"controlPlaneInitialized": true}});

        // A renewal of the Lease would be held too.
        let pod = (hub.controllers().through(of_controllers))
            .env("FLEET_LEASE_DURATION", "1h")
            .env("FLEET_LEASE_RENEW_DEADLINE", "45m")
            .env("FLEET_LEASE_RETRY_PERIOD", "10m")
            .env("FLEET_HEALTH_INTERVAL", "300ms")
            .env("FLEET_ROTATE_SPACING", "50ms")
            .env("FLEET_CAPI_DETACH_AFTER", "50ms")
            .env("FLEET_CAPI_LONGEST_RETRY", "1s");
        let pod = pod.start().await?;
        pod.logged("the CRD is served").await?;
        let work = pair.effect(Side::Second);
        if work != FIRST_JOIN {
            hub.patch_status(CLUSTER, &cluster, &up).await?;
            pod.logged("Joined").await?;
        }
        let writes = [
            (Some(Side::First), of_command.hold_writes()),
            (Some(Side::Second), of_controllers.hold_writes()),
            (None, member.hold_writes()),
        ];
        let annotate = async |annotations| {
            let patch = json!({"metadata": {"annotations": annotations}});
            hub.patch(kinds::SECRET, &secret, &patch).await
        };
        match work {
            FIRST_JOIN => drop(hub.patch_status(CLUSTER, &cluster, &up).await?),
            Effect::Detach(_) => {
                annotate(json!({"kubectl-fleet.dev/cluster-id": FORMER_ID})).await?;
                hub.delete(CLUSTER, &cluster).await?;
            }
            _ => {
                annotate(json!({"kubectl-fleet.dev/token-created": LONG_AGO, "kubectl-fleet.dev/health": "Timeout"})).await?;
                let labels = json!({"metadata": {"labels": {"env": "prod"}}});
                hub.patch(CLUSTER, &cluster, &labels).await?;
            }
        }
        let mut history = History::new(pair, registry.snapshot().await?);
        for run in &mut history.runs {
            run.started = Some(0);
        }
        let command = registry.command(
            pair.effect(Side::First),
            Side::First,
            of_command.admin(),
            member.admin(),
        );
        Ok(Self {
            command: command.spawn()?,
            registry,
            history,
            pod,
            writes,
            _proxies: proxies,
        })
    }

    /// Until the command has ended, and the controllers have nothing left to do.
    async fn run(&mut self, mut seed: u64) -> Result<()> {
        let (started, mut held) = (Instant::now(), Vec::new());
        // A command takes a while to start, and the controllers must not finish before then.
        let mut has_begun = false;
        loop {
            ensure!(
                started.elapsed() < PATIENCE,
                "the controllers never came to rest"
            );
            let [(first, a), (second, b), (both, c)] = &mut self.writes;
            let mut arrival = async || {
                tokio::select! {
                    Some(write) = a.recv() => (*first, write),
                    Some(write) = b.recv() => (*second, write),
                    Some(write) = c.recv() => (*both, write),
                }
            };
            while let Ok(write) = timeout(LULL, arrival()).await {
                has_begun |= write.0 != Some(Side::Second);
                held.push(write);
            }
            let frame = self.history.frames.len() - 1;
            let run = &mut self.history.runs[0];
            if let (None, Some(status)) = (run.exit, self.command.status()) {
                run.exit = Some(Exit {
                    frame,
                    code: status.code(),
                });
                run.output = format!("{}({status} in step {frame})\n", self.command.logs());
            }
            if !held.is_empty() && (has_begun || run.exit.is_some()) {
                seed = hash(seed);
                let (side, write) = held.swap_remove((seed % held.len() as u64) as usize);
                self.land(side, write).await?;
            } else if run.exit.is_some() && self.is_at_rest(&self.history.last().snapshot) {
                self.history.runs[1].exit = Some(Exit {
                    frame,
                    code: Some(1),
                });
                return Ok(());
            }
        }
    }

    /// The writer gets its answer only after the snapshot.
    async fn land(&mut self, side: Option<Side>, write: Held) -> Result<()> {
        let request = write.request.clone();
        let answer = write.release().await;
        if !request.path.ends_with("/events") {
            let status = answer.as_ref().map(|answer| answer.status.as_u16());
            let target = request.path.rsplit('/').next().unwrap_or_default();
            let action = format!("{} {target}: {status:?}", request.method);
            self.history
                .record(side, action, self.registry.snapshot().await?);
        }
        Ok(())
    }

    /// Whether the member is joined, and each of its names is healthy, in step with its Cluster, and
    /// has a young token and no other. Or, if its Cluster has gone, whether no lost one is left.
    fn is_at_rest(&self, snapshot: &Snapshot) -> bool {
        let is_relabelled = match self.history.pair.effect(Side::Second) {
            Effect::Detach(_) => return !snapshot.hub.values().any(is_lost),
            work => work != FIRST_JOIN,
        };
        let is_kept = |secret: &Secret| {
            let recorded = |key| {
                secret
                    .annotations()
                    .get(&format!("kubectl-fleet.dev/{key}"))
            };
            let is_behind = is_relabelled
                && recorded("joined-from").is_some()
                && !secret.labels().contains_key("env");
            is_cluster(secret)
                && !is_behind
                && recorded("health").is_some_and(|verdict| verdict == "Healthy")
                && recorded("token-created").is_some_and(|created| created != LONG_AGO)
        };
        let clusters = snapshot.hub.len();
        clusters > 0
            && clusters == snapshot.member.tokens.len()
            && snapshot.hub.values().all(is_kept)
    }
}
