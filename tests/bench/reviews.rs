//! AdmissionReviews sent straight to the webhook, to OPA and to nginx.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::objects::text;
use fleet_tests::web::Http;
use fleet_tests::{ControlPlane, kinds, net, scratch};
use http::Request;
use serde_json::{Value, json};

use crate::bench::{Bench, application, cluster, peak_memory};
use crate::peers;
use crate::report::{Bound, Report, Samples, Unit};

const SERVERS: [&str; 3] = ["fleet-webhook", "OPA", "nginx, a fixed reply"];

#[derive(Default)]
struct Loads {
    rate: Samples,
    p99: Samples,
}

pub async fn run(bench: &Bench) -> Result<Report> {
    let hub = bench.busy_hub().await?;
    let cases = cases(hub, bench.member().await?).await?;
    let timed = &cases[..2];
    let mut usage = json!({});
    for number in 0..bench.clusters() {
        let users = (number..bench.applications()).step_by(bench.clusters());
        usage[cluster(number)] = users
            .map(|n| format!("default/{}", application(n)))
            .collect();
    }

    // One certificate for all three, so that TLS costs each the same.
    let tls = hub.ca().server(&["127.0.0.1"])?;
    let client = Http::new(&hub.ca().pem(), None)?;
    let [ours_at, opa_at, nginx_at] = [net::reserve()?, net::reserve()?, net::reserve()?];
    let urls = [
        format!("https://{ours_at}/validate"),
        format!("https://{opa_at}/"),
        format!("https://{nginx_at}/"),
    ];
    let webhook = (hub.webhook().listen(ours_at))
        .arg(format!(
            "--tls-cert-file={}",
            scratch::file("tls.crt", &tls.certificate)?.display()
        ))
        .arg(format!(
            "--tls-key-file={}",
            scratch::file("tls.key", &tls.key)?.display()
        ));
    let nginx = peers::nginx(nginx_at, &tls).await?;

    let mut loads: [[Loads; 3]; 2] = Default::default();
    let mut memory: [Samples; 2] = Default::default();
    for _ in 0..bench.repeats() {
        // New processes, so that each peak is a sample of its own.
        let ours = webhook.clone().start().await?;
        let opa = peers::opa(opa_at, &tls, &usage).await?;
        for case in &cases {
            for url in &urls[..2] {
                case.check(&client, url).await?;
            }
        }
        for (case, loads) in timed.iter().zip(&mut loads) {
            for (url, loads) in urls.iter().zip(loads) {
                let load = peers::wrk(url, &case.review, bench.seconds.get()).await?;
                loads.rate.push(load.rate);
                loads.p99.push(load.p99);
            }
        }
        memory[0].push(peak_memory(&ours)?);
        memory[1].push(peak_memory(&opa)?);
    }
    nginx.stop().await?;

    let (clusters, applications) = (bench.clusters(), bench.applications());
    let opa = peers::opa_version().await?;
    let mut report = Report::new(format!(
        "Reviews, with {clusters} clusters and {applications} Applications, beside OPA {opa}"
    ));
    for (Case { name, .. }, loads) in timed.iter().zip(&loads) {
        for (server, load) in SERVERS.iter().zip(loads) {
            report.figure(format!("{name}: {server}"), &load.rate, Unit::PerSecond);
            report.figure(format!("{name}: {server}, p99"), &load.p99, Unit::Seconds);
        }
        let [ours, opa, _] = loads;
        report.target(
            format!("{name}: rate to OPA's"),
            ours.rate.over(&opa.rate),
            Bound::AtLeast(5.0),
        );
        report.target(
            format!("{name}: p99 to OPA's"),
            ours.p99.over(&opa.p99),
            Bound::AtMost(0.1),
        );
    }
    for (server, memory) in SERVERS.iter().zip(&memory) {
        report.figure(format!("Peak memory: {server}"), memory, Unit::Mebibytes);
    }
    report.target(
        "Peak memory to OPA's",
        memory[0].over(&memory[1]),
        Bound::AtMost(0.6),
    );
    Ok(report)
}

struct Case {
    name: &'static str,
    review: Value,
    /// What a refusal must mention; `None` if the request is to be allowed.
    refusal: Option<&'static str>,
}

/// The two reviews that are timed, then others on which both servers must also agree.
async fn cases(hub: &ControlPlane, member: &ControlPlane) -> Result<Vec<Case>> {
    let mut new = fixtures::cluster_secret("new", member)?;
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

fn review(operation: &str, field: &str, secret: Value) -> Value {
    let kind = json!({"group": "", "version": "v1", "kind": "Secret"});
    let resource = json!({"group": "", "version": "v1", "resource": "secrets"});
    json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "0b1c6a52-5d0e-4c58-9d5b-0c2f6f1f7a11",
            "kind": kind,
            "requestKind": kind,
            "resource": resource,
            "requestResource": resource,
            "name": secret["metadata"]["name"],
            "namespace": REGISTRY,
            "operation": operation,
            "userInfo": {"username": "admin", "groups": ["system:masters", "system:authenticated"]},
            field: secret,
            "dryRun": false,
        },
    })
}

impl Case {
    async fn check(&self, client: &Http, url: &str) -> Result<()> {
        let request = Request::post(url).header("content-type", "application/json");
        let answer = client
            .send(request.body(self.review.to_string().into_bytes())?)
            .await?
            .success()?
            .json()?;
        let response = &answer["response"];
        let agrees = match self.refusal {
            None => response["allowed"] == true,
            Some(reason) => {
                response["allowed"] == false
                    && text(&response["status"]["message"])?.contains(reason)
            }
        };
        ensure!(agrees, "{}: {url} answered {response}", self.name);
        Ok(())
    }
}
