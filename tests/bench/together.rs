//! Every controller of the fleet at once, beside Helm's Secrets, on a small fleet and a large one.

mod members;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::objects::items;
use fleet_tests::{ControlPlane, Pod, Proxy, crds, kinds};
use serde_json::json;
use tokio::time::sleep;

use self::members::Members;
use crate::bench::{Bench, create_all, memory_request, peak_memory};
use crate::machine::{BusyCores, childrens_cpu_seconds, cpu_seconds};
use crate::report::{Bound, Report, Samples, Unit};

const FLUX: &str = "flux-system";
const ENTRIES: usize = 3;
/// The one cluster that has really joined. It is the one that is described and rotated.
const REAL: &str = "real";
const MOST_MEBIBYTES: f64 = 128.0;
/// A command's CPU time is known in steps of 10 ms, so one sample is the mean of these.
const RUNS: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(1_200);

#[derive(Default)]
struct Figures {
    /// Of the leaders that fill the hub, that rest, and that rotate.
    memory: [Samples; 3],
    writes_at_rest: usize,
    rotation: Samples,
    describe: Samples,
    doctor: Samples,
    request: f64,
}

pub async fn run(bench: &Bench) -> Result<Report> {
    let (sizes, releases) = ([500, 5_000].map(|it| bench.size(it)), bench.size(1_000));
    let mut report = Report::new(format!(
        "Three `publish` entries, `health` and `rotate`, beside {releases} Helm Secrets"
    ));
    let small = measure(bench, sizes[0], releases).await?;
    let large = measure(bench, sizes[1], releases).await?;
    for (size, figures) in sizes.into_iter().zip([&small, &large]) {
        let [filling, resting, rotating] = &figures.memory;
        for (what, samples, unit) in [
            (
                "peak memory, making every copy and verdict",
                filling,
                Unit::Mebibytes,
            ),
            (
                "peak memory of the next leader, on busy cores",
                resting,
                Unit::Mebibytes,
            ),
            ("peak memory of one that rotates", rotating, Unit::Mebibytes),
            (
                "CPU for one rotation by the controller",
                &figures.rotation,
                Unit::Seconds,
            ),
            ("CPU for `describe`", &figures.describe, Unit::Seconds),
            ("CPU for `doctor`", &figures.doctor, Unit::Seconds),
        ] {
            report.figure(format!("{size} clusters: {what}"), samples, unit);
        }
    }
    let peak = large.memory.iter().map(Samples::most).fold(0.0, f64::max);
    let to_request = format!("The same, to the request of {} MiB", large.request);
    let writes = (small.writes_at_rest + large.writes_at_rest) as f64;
    let growth = sizes[1] as f64 / sizes[0] as f64;
    for (what, ratio, most) in [
        ("The highest peak to 128 MiB", peak / MOST_MEBIBYTES, 1.0),
        (&to_request, peak / large.request, 1.0),
        (
            "Writes at rest on busy cores, but for the Lease",
            writes,
            0.0,
        ),
        (
            "A rotation, large fleet to small",
            large.rotation.over(&small.rotation),
            2.0,
        ),
        (
            "`describe`, large fleet to small",
            large.describe.over(&small.describe),
            2.0,
        ),
        (
            "`doctor`, large fleet to small",
            large.doctor.over(&small.doctor),
            growth,
        ),
    ] {
        report.target(what, ratio, Bound::AtMost(most));
    }
    report.note("One member is an API server. One TLS server answers for all the others, which each have an address, a CA and a token of their own.");
    Ok(report)
}

async fn measure(bench: &Bench, clusters: usize, releases: usize) -> Result<Figures> {
    let real = ControlPlane::builder("member").controller_manager().start();
    let (hub, real) = tokio::try_join!(bench.hub(), real)?;
    let members = fill(&hub, &real, clusters, releases).await?;
    let _webhook = hub.webhook().start().await?;
    let mut figures = Figures {
        request: memory_request(&hub, "fleet-controllers").await?,
        ..Figures::default()
    };
    let mut end = async |leader: usize, pod: Pod| {
        figures.memory[leader].push(peak_memory(&pod)?);
        eprintln!(
            "Leader {leader} of {clusters} clusters took {:.0} MiB",
            peak_memory(&pod)?
        );
        pod.stop().await
    };

    let pod = hub.controllers().start().await?;
    at_rest(&pod, &members, clusters, 1).await?;
    end(0, pod).await?;

    // It takes two failed probes to change a verdict.
    let (proxy, busy) = (Proxy::start(&hub)?, BusyCores::start()?);
    let pod = hub.controllers().through(&proxy).start().await?;
    at_rest(&pod, &members, clusters, 2).await?;
    end(1, pod).await?;
    drop(busy);
    let writes = proxy.writes().into_iter();
    figures.writes_at_rest = writes.filter(|it| !it.path.contains("/leases")).count();

    // The probes of the other members would count as the rotation's CPU time.
    let pod =
        (hub.controllers().env("FLEET_HEALTH_INTERVAL", "24h")).env("FLEET_ROTATE_SPACING", "1ms");
    let pod = pod.start().await?;
    at_rest(&pod, &members, clusters, 1).await?;
    for _ in 0..bench.repeats() {
        figures.rotation.push(rotate(&hub, &pod).await?);
        figures.describe.push(describe(&hub).await?);
    }
    for _ in 0..bench.few_repeats() {
        figures.doctor.push(doctor(&hub, clusters).await?);
    }
    end(2, pod).await?;
    Ok(figures)
}

async fn fill(
    hub: &ControlPlane,
    real: &ControlPlane,
    clusters: usize,
    releases: usize,
) -> Result<Members> {
    let profiles = ["clusterprofiles.multicluster.x-k8s.io"];
    hub.install_crds(&[crds::ARGOCD, crds::FLUX, &profiles].concat())
        .await?;
    for namespace in ["argocd", FLUX] {
        hub.ensure_namespace(namespace).await?;
    }
    let join = format!("join {real} --name {REAL} --service-account");
    hub.fleet(join).ok().await?;
    let model = hub
        .get(kinds::SECRET, &format!("{REGISTRY}/{REAL}"))
        .await?;
    let members = Members::start(real, model).await?;
    create_all(hub, 1..clusters, |number| members.secret(number)).await?;
    let entries = format!("--publish argocd --publish flux --publish clusterprofile={FLUX}");
    hub.install(&format!("--controllers health,rotate {entries}"))
        .await?;
    create_all(hub, 0..releases, |number| {
        Ok(fixtures::helm_release(FLUX, number))
    })
    .await?;
    Ok(members)
}

/// Waits until every copy is in step, every token has been checked, and every member has been
/// found healthy after so many `rounds` of probes.
async fn at_rest(pod: &Pod, members: &Members, clusters: usize, rounds: usize) -> Result<()> {
    let started = Instant::now();
    let look = async || {
        let metrics = pod.metrics().await?;
        let values = |series: &'static str| {
            let lines = metrics.lines().filter(move |it| it.starts_with(series));
            lines.filter_map(|it| it.rsplit(' ').next()?.parse::<usize>().ok())
        };
        let probes = values(r#"fleet_controller_reconciles_total{controller="health""#);
        let found = [
            values("fleet_publish_copies{").sum(),
            values("fleet_publish_pending{").sum(),
            values("fleet_member_token_rotation_failures{").count(),
            values("fleet_member_up{").sum(),
            probes.sum::<usize>().min(rounds * clusters),
        ];
        let wanted = [ENTRIES * clusters, 0, clusters, clusters, rounds * clusters];
        ensure!(
            found == wanted,
            "the copies, pending work, checks, healthy members and probes are {found:?}"
        );
        Ok(())
    };
    while let Err(error) = look().await {
        ensure!(
            started.elapsed() < PATIENCE && pod.status().is_none(),
            error
        );
        members.server.forget();
        sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

/// The CPU time from a token's being old to the revocation of it. It reads the log, since the
/// metrics take longer to write the more clusters there are.
async fn rotate(hub: &ControlPlane, pod: &Pod) -> Result<f64> {
    let rotations = || pod.logs().matches("replaced its token").count();
    let (done, before) = (rotations(), cpu_seconds(pod)?);
    let old = json!({"metadata": {"annotations": {"kubectl-fleet.dev/token-created": "2001-01-01T00:00:00Z"}}});
    hub.patch(kinds::SECRET, &format!("{REGISTRY}/{REAL}"), &old)
        .await?;
    let has_rotated = || async {
        ensure!(rotations() > done);
        Ok(())
    };
    pod.until("the rotation", has_rotated).await?;
    Ok(cpu_seconds(pod)? - before)
}

async fn describe(hub: &ControlPlane) -> Result<f64> {
    let before = childrens_cpu_seconds()?;
    for _ in 0..RUNS {
        let output = hub.fleet(format!("describe {REAL}")).ok().await?;
        ensure!(output.stdout.matches("in step").count() == 2, "{output}");
    }
    Ok((childrens_cpu_seconds()? - before) / f64::from(RUNS))
}

/// It has findings, since no Pod runs in the sandbox.
async fn doctor(hub: &ControlPlane, clusters: usize) -> Result<f64> {
    let before = childrens_cpu_seconds()?;
    let command = hub.fleet("doctor -o json --timeout 20m").limit(PATIENCE);
    let output = command.run().await?;
    let seconds = childrens_cpu_seconds()? - before;
    let report = output.lacks("did not answer")?.json()?;
    let in_step = items(&report["copies"])
        .filter(|it| it["inStep"] == true)
        .count();
    ensure!(in_step == 2 * clusters, "{in_step} copies are in step");
    Ok(seconds)
}
