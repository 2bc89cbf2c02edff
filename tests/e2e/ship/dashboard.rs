//! The chart's Grafana dashboard, against a Prometheus that scrapes both programs.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::{REGISTRY, argocd};
use fleet_tests::objects::{items, text};
use fleet_tests::{Cmd, ControlPlane, Pod, Process, crds, eventually, kinds, net, scratch, web};
use serde_json::{Value, json};

use crate::helm::{find, rendered};
use crate::required;

const DAY: f64 = 86_400.0;

/// For each panel, the series that [`troubled_fleet`] must give: the legend, and the least and most value.
const EXPECTED: &[(&str, &str, f64, f64)] = &[
    ("Webhook replicas", "", 1.0, 1.0),
    ("Healthy members", "", 2.0, 2.0),
    ("Unhealthy members", "", 1.0, 1.0),
    ("Held deletions, last hour", "", 1.0, 1.0),
    ("Members that are down", "dead", 1.0, 1.0),
    ("Oldest tokens", "minted", 0.0, DAY),
    ("CAs that end first", "brought", DAY, f64::MAX),
    ("CAs that end first", "dead", DAY, f64::MAX),
    ("CAs that end first", "minted", DAY, f64::MAX),
    ("Copies", "argocd argocd", 2.0, 2.0),
    ("Copies out of step", "argocd argocd: pending", 0.0, 0.0),
    ("Copies out of step", "argocd argocd: Duplicate", 1.0, 1.0),
    ("Credentials that end first", "brought", DAY, f64::MAX),
    ("Refusals in 5 minutes", "protected", 1.0, 1.0),
    ("Refusals in 5 minutes", "workloads", 1.0, 1.0),
    // The cluster and its copy are each annotated, and then deleted.
    (
        "Forced writes and warnings in 5 minutes",
        "forced",
        1.0,
        4.0,
    ),
];

async fn dashboard() -> Result<Value> {
    let objects = rendered(&json!({"monitoring": {"dashboard": true}})).await?;
    let config_map = find(&objects, "ConfigMap", "fleet-dashboard")?;
    ensure!(config_map["metadata"]["labels"]["grafana_dashboard"] == "1");
    Ok(text(&config_map["data"]["kubectl-fleet.json"])?.parse()?)
}

#[tokio::test]
async fn the_chart_ships_the_dashboard_and_each_panel_has_an_expected_result() -> Result<()> {
    let dashboard = dashboard().await?;
    let mut expected = Vec::from_iter(EXPECTED.iter().map(|it| it.0));
    expected.dedup();
    let titles = items(&dashboard["panels"]).map(|panel| text(&panel["title"]));
    assert_eq!(titles.collect::<Result<Vec<_>>>()?, expected);
    Ok(())
}

#[tokio::test]
#[ignore = "needs prometheus in FLEET_TEST_PROMETHEUS"]
async fn every_query_shows_what_happened_to_the_fleet() -> Result<()> {
    let (program, dashboard) = (required("FLEET_TEST_PROMETHEUS")?, dashboard().await?);
    let (hub, member) = tokio::try_join!(
        ControlPlane::start("hub"),
        ControlPlane::builder("member").controller_manager().start(),
    )?;
    let pods = troubled_fleet(&hub, &member).await?;
    // The Prometheus Operator gives each target a namespace, and Google's service a cluster too.
    for labels in [json!({}), json!({"cluster": "hub", "namespace": "system"})] {
        let address = net::reserve()?;
        let prometheus = start_prometheus(&program, address, &pods, &labels)?;
        let is_as_expected = || async {
            let mut shown = shown(&dashboard, address).await?;
            for &(title, legend, least, most) in EXPECTED {
                let value = shown.remove(&(title, legend.to_owned()));
                ensure!(
                    value.is_some_and(|it| (least..=most).contains(&it)),
                    "{title:?} has {value:?} for {legend:?}; the rest is {shown:#?}"
                );
            }
            ensure!(shown.is_empty(), "it also shows {shown:#?}");
            Ok(())
        };
        prometheus.until("every panel", is_as_expected).await?;
    }
    Ok(())
}

/// Gives each panel something to show.
async fn troubled_fleet(hub: &ControlPlane, member: &ControlPlane) -> Result<[Pod; 2]> {
    hub.install_crds(crds::ARGOCD).await?;
    hub.ensure_namespace("argocd").await?;
    hub.install("--publish argocd --guard workloads --controllers health,rotate")
        .await?;
    let (webhook, controllers) = (hub.webhook(), hub.controllers());
    let controllers = controllers.env("FLEET_HEALTH_INTERVAL", "300ms");
    let pods = tokio::try_join!(webhook.start(), controllers.start())?;

    let join = format!("join {member} --name minted --service-account");
    hub.fleet(join).ok().await?;
    let copy = || hub.get(kinds::SECRET, "argocd/fleet-cluster-minted");
    eventually("the copy", copy).await?;
    let by_certificate = member.certificate_user("operator", "system:masters")?;
    let dead = member.with_server(&net::dead_url()?)?;
    let also_dead = member.with_server(&net::dead_url()?)?;
    for words in [
        format!("join {by_certificate} --name brought --allow-duplicate"),
        format!("join {dead} --name dead --no-verify"),
        format!("join {also_dead} --name used --no-verify"),
        "protect minted".to_owned(),
    ] {
        hub.fleet(words).ok().await?;
    }
    let copy = || hub.get(kinds::SECRET, "argocd/fleet-cluster-used");
    eventually("the copy", copy).await?;
    for cluster in ["minted", "used"] {
        let mut application = argocd::application("argocd", cluster, json!({"name": cluster}));
        application["metadata"]["finalizers"] = json!([argocd::RESOURCES_FINALIZER]);
        hub.create(&application).await?;
    }
    hub.fleet("detach used --force").ok().await?;
    for object in [
        format!("secret minted -n {REGISTRY}"),
        "application.argoproj.io minted -n argocd".to_owned(),
    ] {
        // The dry run must not count.
        for flag in ["--dry-run=server", "--wait=false"] {
            let delete = hub.kubectl(format!("delete {object} {flag}"));
            delete.fails("denied the request").await?;
        }
    }
    Ok(pods.into())
}

fn start_prometheus(
    program: &str,
    address: SocketAddr,
    pods: &[Pod],
    labels: &Value,
) -> Result<Process> {
    let targets = Vec::from_iter(pods.iter().map(Pod::admin_address));
    let targets = json!([{"targets": targets, "labels": labels}]);
    let job = json!({"job_name": "any", "scrape_interval": "1s", "static_configs": targets});
    let config = json!({"scrape_configs": [job]}).to_string();
    Cmd::new(program)
        .arg("--config.file")
        .arg(scratch::file("prometheus.yaml", config)?)
        .arg("--storage.tsdb.path")
        .arg(scratch::folder("tsdb")?)
        .arg(format!("--web.listen-address={address}"))
        .spawn()
}

/// The value of every series, by its panel's title and its legend.
async fn shown(dashboard: &Value, prometheus: SocketAddr) -> Result<BTreeMap<(&str, String), f64>> {
    let mut shown = BTreeMap::new();
    for panel in items(&dashboard["panels"]) {
        for target in items(&panel["targets"]) {
            let query = text(&target["expr"])?.bytes();
            let query = String::from_iter(query.map(|byte| format!("%{byte:02x}")));
            let url = format!("http://{prometheus}/api/v1/query?query={query}");
            let answer = web::get(&url).await?.success()?.json()?;
            let result = &answer["data"]["result"];
            ensure!(result[0].is_object(), "{target} gives nothing");
            for series in items(result) {
                let mut legend = target["legendFormat"].as_str().unwrap_or("").to_owned();
                for (label, value) in series["metric"].as_object().context("no labels")? {
                    legend = legend.replace(&format!("{{{{{label}}}}}"), text(value)?);
                }
                let value = text(&series["value"][1])?.parse()?;
                let twin = shown.insert((text(&panel["title"])?, legend), value);
                ensure!(twin.is_none(), "{target} gives two series one legend");
            }
        }
    }
    Ok(shown)
}
