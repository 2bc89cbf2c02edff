//! AdmissionReviews sent straight to the webhook, to OPA and to nginx.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::objects::text;
use fleet_tests::{ControlPlane, kinds, net};
use serde_json::{Value, json};

use crate::bench::{Bench, cluster, in_turn, peak_memory};
use crate::direct::{Direct, review};
use crate::fleet::Fleet;
use crate::peers;
use crate::report::{Bound, Report, Samples, Unit};
use crate::workload::{application, tracker_of};

const SERVERS: [&str; 3] = ["fleet-webhook", "OPA", "nginx, a fixed reply"];

#[derive(Default)]
struct Loads {
    rate: Samples,
    p99: Samples,
}

pub async fn run(bench: &Bench) -> Result<Report> {
    let fleet = Fleet::shared(bench).await?;
    fleet.grow_to(bench.applications()).await?;
    let hub = &fleet.hub;
    let cases = cases(hub).await?;
    let timed = &cases[..2];

    let direct = Direct::new(hub).await?;
    let (opa_at, nginx_at) = (net::reserve()?, net::reserve()?);
    let ours = direct.webhook(hub).start().await?;
    let opa = peers::opa(opa_at, &direct.tls, &usage(bench)).await?;
    let nginx = peers::nginx(nginx_at, &direct.tls).await?;
    let servers = [(ours.address()?, "validate"), (opa_at, ""), (nginx_at, "")];
    for case in &cases {
        for &(server, path) in &servers[..2] {
            case.check(&direct, server, path).await?;
        }
    }

    let urls = servers.map(|(server, path)| format!("https://{server}/{path}"));
    let mut loads: [[Loads; 3]; 2] = Default::default();
    for (case, loads) in timed.iter().zip(&mut loads) {
        for url in &urls {
            peers::wrk(url, &case.review, 1).await?;
        }
        for repeat in 0..bench.repeats() {
            for index in in_turn(repeat, urls.len()) {
                let load = peers::wrk(&urls[index], &case.review, bench.seconds.get()).await?;
                loads[index].rate.push(load.rate);
                loads[index].p99.push(load.p99);
            }
        }
    }
    nginx.stop().await?;

    let (clusters, applications) = (bench.clusters(), bench.applications());
    let mut report = Report::new(format!(
        "Reviews, with {clusters} clusters and {applications} Applications, beside OPA {}",
        peers::opa_version().await?
    ));
    for (Case { name, .. }, loads) in timed.iter().zip(&loads) {
        for (server, load) in SERVERS.iter().zip(loads) {
            report.figure(format!("{name}: {server}"), &load.rate, Unit::PerSecond);
            report.figure(format!("{name}: {server}, p99"), &load.p99, Unit::Seconds);
        }
        let [ours, _, nginx] = loads;
        report.target(
            format!("{name}: rate to nginx's"),
            ours.rate.over(&nginx.rate),
            Bound::AtLeast(0.8),
        );
    }
    for (server, process) in SERVERS.iter().zip([&*ours, &opa]) {
        let memory = Samples::from_iter([peak_memory(process)?]);
        report.figure(format!("Peak memory: {server}"), &memory, Unit::Mebibytes);
    }
    Ok(report)
}

/// The users of each cluster, for OPA.
fn usage(bench: &Bench) -> Value {
    let mut usage = json!({});
    for number in 0..bench.clusters() {
        let applications = (number..bench.applications()).step_by(bench.clusters());
        usage[cluster(number)] = (applications.map(application))
            .flat_map(|name| [format!("default/{name}"), tracker_of(&name)])
            .collect();
    }
    usage
}

struct Case {
    name: &'static str,
    review: Value,
    /// What a refusal must mention; `None` if the request is to be allowed.
    refusal: Option<&'static str>,
}

/// The two reviews that are timed, then others on which both servers must also agree.
async fn cases(hub: &ControlPlane) -> Result<Vec<Case>> {
    let mut new = fixtures::cluster_secret("new", hub)?;
    // Validation sees a Secret after the mutation.
    new["metadata"]["annotations"] = json!({"kubectl-fleet.dev/created-by": "admin"});
    let (mut local, mut tokenless) = (new.clone(), new.clone());
    local["metadata"]["name"] = json!("local");
    tokenless["data"] = json!({"endpoint": new["data"]["endpoint"]});
    let used = hub
        .get(kinds::SECRET, &format!("{REGISTRY}/{}", cluster(0)))
        .await?;
    Ok(vec![
        Case {
            name: "Allow a create",
            review: review("CREATE", "object", new),
            refusal: None,
        },
        Case {
            name: "Refuse a delete",
            review: review("DELETE", "oldObject", used),
            refusal: Some("app-0"),
        },
        Case {
            name: "The hub's name",
            review: review("CREATE", "object", local),
            refusal: Some("reserved"),
        },
        Case {
            name: "No token",
            review: review("CREATE", "object", tokenless),
            refusal: Some("token"),
        },
    ])
}

impl Case {
    async fn check(&self, direct: &Direct, server: SocketAddr, path: &str) -> Result<()> {
        let reply = direct.post(server, path, &self.review.to_string()).await?;
        let answer = reply.success()?.json()?;
        let response = &answer["response"];
        let agrees = match self.refusal {
            None => response["allowed"] == true,
            Some(reason) => {
                response["allowed"] == false
                    && text(&response["status"]["message"])?.contains(reason)
            }
        };
        ensure!(agrees, "{}: {server} answered {response}", self.name);
        Ok(())
    }
}
