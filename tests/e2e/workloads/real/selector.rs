//! The selector rule beside Argo CD's own ApplicationSet controller, on generated sets and edits.
//!
//! Each round stores some clusters and many sets, has the rule judge one edit for each set alone, then
//! makes that edit on a hub without the webhook, and sees which Applications the controller deletes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use fleet_core::{json::Node, rules::Rule};
use fleet_tests::fixtures::argocd::{self, APPLICATION, APPLICATION_SET};
use fleet_tests::objects::items;
use fleet_tests::programs::setting;
use fleet_tests::{ControlPlane, Kubeconfig, base64, crds, eventually, kinds};
use fleet_tools::argocd::ApplicationSet;
use fleet_tools::integrations::Integrations;
use fleet_tools::rules::{Evidence, SecretWrite, Verdict};
use fleet_tools::usage::{Source, Usage};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::world::{ARGOCD, Stored, server_of};

const HUB: &str = "https://kubernetes.default.svc";
const REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
/// Its names change with any edit, which shows that the controller has seen that.
const CANARY: &str = "canary";
const SETS: usize = 24;
const KEYS: [&str; 3] = ["env", "tier", "prod_a"];

fn pick<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())].clone()
}

fn selector(rng: &mut Rng, prefix: &str) -> Value {
    let (key, value) = (
        format!("{prefix}{}", pick(rng, &KEYS)),
        pick(rng, &["x", "y"]),
    );
    match pick(
        rng,
        &[
            "In",
            "In",
            "NotIn",
            "Exists",
            "DoesNotExist",
            "labels",
            "labels",
        ],
    ) {
        "labels" => json!({"matchLabels": {key: value}}),
        operator @ ("In" | "NotIn") => {
            json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]})
        }
        operator => json!({"matchExpressions": [{"key": key, "operator": operator}]}),
    }
}

fn clusters(rng: &mut Rng) -> Value {
    let stage = pick(
        rng,
        &["s", "t", "{{.metadata.labels.tier | default \"none\"}}"],
    );
    let values = pick(
        rng,
        &[
            json!({"stage": stage, "to": HUB}),
            json!({"to": "{{.server}}"}),
            json!({"stage": stage}),
        ],
    );
    let mut generator = json!({"clusters": {"values": values}});
    if rng.u8(..4) > 0 {
        generator["clusters"]["selector"] = selector(rng, "");
    }
    if rng.u8(..6) == 0 {
        generator["selector"] = selector(rng, "metadata.labels.");
    }
    generator
}

fn generators(rng: &mut Rng) -> Value {
    let list = json!({"list": {"elements": [{"app": "a"}]}});
    let matrix = |first, second| json!({"matrix": {"generators": [first, second]}});
    let merge =
        |key, first, second| json!({"merge": {"mergeKeys": [key], "generators": [first, second]}});
    let (mut first, second) = (clusters(rng), clusters(rng));
    let elsewhere = json!({"list": {"elements": [{"name": "a", "server": HUB, "app": "b"}]}});
    json!(match rng.u8(..12) {
        0 => vec![first, second],
        1 => vec![matrix(list, first)],
        2 => vec![matrix(
            first,
            json!({"list": {"elements": [{"app": "{{.metadata.labels.env | default \"none\"}}"}]}})
        )],
        3 => vec![merge("server", first, second)],
        4 => vec![merge("server", first, matrix(second, list))],
        5 => vec![merge("name", first, elsewhere)],
        6 => vec![merge("name", elsewhere, first)],
        7 => vec![matrix(
            list,
            json!({"clusters": {"selector": {"matchLabels": {"prod_{{.app}}": "x"}}}})
        )],
        8 => {
            first["clusters"]["flatList"] = json!(true);
            vec![first]
        }
        _ => vec![first],
    })
}

fn set(rng: &mut Rng, name: &str) -> Value {
    let mut set = argocd::application_set(ARGOCD, name, json!({}));
    let parts = [
        "",
        "",
        "",
        ".app",
        ".values.stage",
        ".metadata.labels.env",
        "index .metadata.labels \"tier\"",
        ".project",
    ];
    let by_cluster = pick(
        rng,
        &[
            ".name",
            ".name",
            ".nameNormalized",
            ".server | sha1sum | trunc 6",
        ],
    );
    let part = |action: &str| match action {
        "" => String::new(),
        action => format!("-{{{{{action} | default \"none\"}}}}"),
    };
    let spec = &mut set["spec"];
    (spec["goTemplate"], spec["generators"]) = (json!(true), generators(rng));
    spec["template"]["metadata"]["name"] = json!(format!(
        "{name}{}{}",
        part(by_cluster),
        part(pick(rng, &parts))
    ));
    let own = json!({"server": "{{.server}}"});
    let destinations = [
        own.clone(),
        own,
        json!({"name": "{{.name}}"}),
        json!({"server": HUB}),
        json!({"server": "{{.values.to}}"}),
    ];
    spec["template"]["spec"]["destination"] = pick(rng, &destinations);
    if spec["generators"][0]["clusters"]["flatList"] == true {
        let listed = pick(rng, &["", "len .clusters"]);
        spec["template"]["metadata"]["name"] = json!(format!("{name}{}", part(listed)));
        spec["template"]["spec"]["destination"] = json!({"server": HUB});
    }
    match rng.u8(..12) {
        0 => spec["syncPolicy"] = json!({"preserveResourcesOnDeletion": true}),
        1 => spec["syncPolicy"] = json!({"applicationsSync": "create-update"}),
        2 => {
            spec["templatePatch"] = json!(format!(
                "spec:\n  destination:\n    name: ''\n    server: {HUB}"
            ))
        }
        _ => {}
    }
    set
}

fn cluster(rng: &mut Rng, hub: &Kubeconfig, name: &str) -> Result<Value> {
    let mut secret = argocd::cluster_secret(ARGOCD, name, hub)?;
    secret["data"]["server"] = json!(base64(server_of(name)));
    for key in KEYS {
        if rng.u8(..4) > 0 {
            secret["metadata"]["labels"][key] = json!(pick(rng, &["x", "x", "y"]));
        }
    }
    Ok(secret)
}

/// `None` deletes the Secret.
fn edit(rng: &mut Rng, mut secret: Value) -> Option<Value> {
    let key = pick(rng, &KEYS);
    match rng.u8(..12) {
        0 => return None,
        1 => secret["data"]["name"] = json!(base64("renamed")),
        2 => secret["data"]["server"] = json!(base64(server_of("moved"))),
        3 => secret["data"]["project"] = json!(base64("default")),
        4 => secret["metadata"]["labels"]["team"] = json!("a"),
        5..=7 if secret["metadata"]["labels"][key].is_string() => {
            secret["metadata"]["labels"].as_object_mut()?.remove(key);
        }
        _ => {
            let label = &mut secret["metadata"]["labels"][key];
            *label = json!(if label == "x" { "y" } else { "x" });
        }
    }
    Some(secret)
}

fn is_of(application: &Value, set: &str) -> bool {
    application["metadata"]["ownerReferences"][0]["name"] == set
}

/// The rule that refuses the edit on a hub with this one set.
fn judge(
    set: &Stored,
    secrets: &[Value],
    applications: &[Value],
    new: Option<&Value>,
) -> Result<Option<Rule>> {
    let integrations = Integrations::parse("guard: [{kind: argocd, namespace: argocd}]")?;
    let mut usage = Usage::default();
    for source in Source::of_integrations(&integrations, "registry") {
        let kind = source.kind().context("no kind")?.name;
        let objects = Vec::from_iter(match kind {
            "Secret" => secrets.iter(),
            _ => applications.iter(),
        });
        for object in objects
            .into_iter()
            .filter(|it| kind == "Secret" || is_of(it, set.name()))
        {
            usage.add(&source.entry(&kind.into(), Node::parse(object.to_string().as_bytes())?))?;
        }
    }
    let old = serde_json::from_value(secrets[0].clone())?;
    let write = SecretWrite {
        old: Some(&old),
        secret: &serde_json::from_value(new.unwrap_or(&secrets[0]).clone())?,
        is_delete: new.is_none(),
        namespace: ARGOCD,
        is_guarded: true,
        is_by_controller: false,
        now: jiff::Timestamp::now(),
    };
    let evidence = Evidence {
        cached: &usage,
        application_sets: Some(&[ApplicationSet::read(Node::parse(
            set.0.to_string().as_bytes(),
        )?)]),
        fresh_usage: Some(&usage),
    };
    Ok(match write.judge(&evidence)? {
        Verdict::Refuse(refusal) => Some(refusal.rule),
        _ => None,
    })
}

/// Has the controller go over each set, and gives the names of those that it cannot generate from.
async fn settle(hub: &Kubeconfig, sets: &[Stored]) -> Result<BTreeSet<String>> {
    let refresh = json!({"metadata": {"annotations": {REFRESH: "true"}}});
    try_join_all(sets.iter().map(|it| it.patch(hub, &refresh))).await?;
    let look = || async {
        let mut broken = BTreeSet::new();
        for set in hub.list(APPLICATION_SET, ARGOCD).await? {
            let is_error = |it: &Value| it["type"] == "ErrorOccurred" && it["status"] == "True";
            // After any other error it stops before its deletions.
            let cannot_generate = |it: &Value| it["reason"] != "ApplicationValidationError";
            if items(&set["status"]["conditions"]).any(|it| is_error(it) && cannot_generate(it)) {
                broken.extend(set["metadata"]["name"].as_str().map(str::to_owned));
            } else {
                ensure!(
                    set["metadata"]["annotations"][REFRESH].is_null(),
                    "{}",
                    set["status"]
                );
            }
        }
        Ok(broken)
    };
    eventually("the controller", look).await
}

/// Waits until the canary has an Application whose name is not among `earlier`.
async fn canary_changes(hub: &Kubeconfig, earlier: &[Value]) -> Result<()> {
    let look = || async {
        let is_new = |it: &Value| {
            earlier
                .iter()
                .all(|old| old["metadata"]["name"] != it["metadata"]["name"])
        };
        ensure!(
            hub.list(APPLICATION, ARGOCD)
                .await?
                .iter()
                .any(|it| is_of(it, CANARY) && is_new(it))
        );
        Ok(())
    };
    eventually("the canary", look).await
}

#[derive(Debug, Default)]
struct Tally {
    admitted: usize,
    refused_rightly: usize,
    /// By the selector rule, though nothing was deleted with its workloads.
    refused_needlessly: usize,
    /// By the in-use rule, which is about more than deletions.
    in_use: usize,
    without_applications: usize,
}

async fn round(hub: &Kubeconfig, seed: u64, tally: &mut Tally) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    let mut secrets = Vec::new();
    for name in ["a", "b"] {
        secrets.push(hub.create(&cluster(rng, hub, name)?).await?);
    }
    let mut canary = argocd::application_set(ARGOCD, CANARY, json!({}));
    canary["spec"] = json!({"goTemplate": true, "generators": [{"clusters": {"flatList": true}}], "template": canary["spec"]["template"]});
    let sorted = "{{$all := list}}{{range .clusters}}{{$all = append $all (toJson .)}}{{end}}{{sortAlpha $all | toJson | sha1sum}}";
    canary["spec"]["template"]["metadata"]["name"] = json!(format!("c{sorted}"));
    canary["spec"]["template"]["spec"]["destination"] = json!({"server": HUB});
    let mut sets = Vec::new();
    for object in (0..SETS)
        .map(|n| set(rng, &format!("s{n}")))
        .chain([canary])
    {
        sets.push(Stored::create(hub, &object).await?);
    }
    let broken = settle(hub, &sets).await?;
    let before = hub.list(APPLICATION, ARGOCD).await?;

    let new = edit(rng, secrets[0].clone());
    match &new {
        Some(new) => hub.replace(new).await.map(drop)?,
        None => {
            hub.delete(kinds::SECRET, &format!("{ARGOCD}/cluster-a"))
                .await?
        }
    }
    canary_changes(hub, &before).await?;
    settle(hub, &sets).await?;
    let after = hub.list(APPLICATION, ARGOCD).await?;

    for set in sets.iter().filter(|it| it.name() != CANARY) {
        // No application controller runs, so one with the finalizer stays, marked.
        let deletes = after
            .iter()
            .any(|it| is_of(it, set.name()) && it["metadata"]["deletionTimestamp"].is_string());
        let is_idle = broken.contains(set.name()) || !before.iter().any(|it| is_of(it, set.name()));
        *match judge(set, &secrets, &before, new.as_ref())? {
            None if deletes => anyhow::bail!(
                "seed {seed}: admitted, but {} deletes workloads when {} becomes {new:?}",
                set.0["spec"],
                secrets[0]["metadata"]["labels"]
            ),
            _ if is_idle => &mut tally.without_applications,
            None => &mut tally.admitted,
            Some(_) if deletes => &mut tally.refused_rightly,
            Some(Rule::Selector) => &mut tally.refused_needlessly,
            Some(_) => &mut tally.in_use,
        } += 1;
    }

    try_join_all(sets.iter().map(|it| it.delete(hub))).await?;
    hub.kubectl(format!(
        "delete secret -n {ARGOCD} -l {}",
        argocd::SECRET_TYPE
    ))
    .ok()
    .await?;
    let is_empty = || async {
        let left = Vec::from_iter(hub.list(APPLICATION, ARGOCD).await?.into_iter().map(Stored));
        for application in &left {
            application
                .patch(hub, &json!({"metadata": {"finalizers": null}}))
                .await?;
            // One that was being deleted has gone with its finalizer.
            let _ = application.delete(hub).await;
        }
        ensure!(left.is_empty());
        Ok(())
    };
    eventually("the Applications to go", is_empty).await
}

#[tokio::test]
#[ignore = "needs FLEET_TEST_ARGOCD"]
async fn no_admitted_edit_makes_the_controller_delete_workloads() -> Result<()> {
    let number = |name, usual| setting(name).map_or(Ok(usual), |it| it.parse::<u64>());
    let (first, rounds) = (
        number("FLEET_TEST_SEED", 1)?,
        number("FLEET_TEST_ROUNDS", 10)?,
    );
    let hub = ControlPlane::start("hub").await?;
    hub.install_crds(crds::ARGOCD).await?;
    hub.ensure_namespace(ARGOCD).await?;
    let _controller = argocd::start_set_controller(&hub).await?;
    let mut tally = Tally::default();
    for seed in first..first + rounds {
        round(&hub, seed, &mut tally).await?;
    }
    println!("{tally:?}");
    ensure!(tally.admitted > 0 && tally.refused_rightly > 0);
    Ok(())
}
