//! What a fleet shows to the outside. The recorder and the tests look with the same code.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use fleet_tests::objects::items;
use fleet_tests::postgres::Database;
use fleet_tests::{Cmd, Kind, Kubeconfig, Pod, kinds, scratch, unbase64};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const GITOPS_CLUSTER: Kind = Kind("gitops.weave.works/v1alpha1", "GitopsCluster");
pub const TLS_SECRET: &str = "kubectl-fleet-system/fleet-webhook-tls";
pub const POLICY: &str = "kubectl-fleet-system/fleet-policy";
pub const CONTROLLERS: &str = "--controllers gitops,inventory";

#[derive(Serialize, Deserialize)]
pub struct Printed {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: Vec<String>,
}

/// Runs `kubectl fleet COMMAND`.
pub async fn printed(hub: &Kubeconfig, command: &str) -> Result<Printed> {
    let output = hub.fleet(command).run().await?;
    Ok(Printed {
        command: command.to_owned(),
        code: output.code,
        stdout: output.stdout.lines().map(str::to_owned).collect(),
    })
}

/// Starts the controllers, and waits until they have been over everything.
pub async fn start_controllers(hub: &Kubeconfig, database: &Database) -> Result<Pod> {
    let pod = hub.controllers().env("DATABASE_URL", database.url());
    let pod = pod.env("RESYNC_PERIOD_MS", "500").start().await?;
    pod.until("the controllers to be idle", || async {
        let gitops = [r#"controller="gitops""#, r#"result="success""#];
        ensure!(
            pod.metric("fleet_controller_reconciles_total", &gitops)
                .await?
                > 0.0
        );
        ensure!(pod.metric("fleet_inventory_sweeps_total", &[]).await? > 1.0);
        ensure!(pod.metric("fleet_inventory_pending_writes", &[]).await? == 0.0);
        ensure!(pod.metric("fleet_publish_pending", &[]).await? == 0.0);
        let cluster = hub.get(GITOPS_CLUSTER, "default/east").await?;
        let conditions = items(&cluster["status"]["conditions"]);
        ensure!(
            conditions.filter(|c| c["status"] == "True").count() >= 2,
            cluster
        );
        Ok(())
    })
    .await?;
    Ok(pod)
}

/// The answers of every route, and the metrics of both servers.
pub async fn servers(hub: &Kubeconfig, webhook: &Pod, controllers: &Pod) -> Result<Value> {
    let ca = unbase64(&hub.get(kinds::SECRET, TLS_SECRET).await?["data"]["ca.crt"])?;
    let mut secret = json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": "local", "namespace": "vela-system", "labels": {"kubectl-fleet.dev/cluster": "true"}},
    });
    secret["data"] = hub.get(kinds::SECRET, "vela-system/used").await?["data"].take();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CREATE", "name": "local", "namespace": "vela-system", "dryRun": true,
        "kind": {"group": "", "version": "v1", "kind": "Secret"},
        "resource": {"group": "", "version": "v1", "resource": "secrets"},
        "userInfo": {"username": "admin"}, "object": secret,
    }});
    let mut routes = BTreeMap::new();
    for path in ["/validate", "/mutate"] {
        let (status, body) = post(webhook, &ca, path, &review).await?;
        let response = serde_json::from_str::<Value>(&body)?["response"].take();
        let answer = json!({
            "status": status, "allowed": response["allowed"], "code": response["status"]["code"],
            "patchType": response["patchType"],
            "without a review": post(webhook, &ca, path, &json!({})).await?.0,
        });
        routes.insert(format!("serve {path}"), answer);
    }
    for (name, pod) in [("serve", webhook), ("reconcile", controllers)] {
        for path in ["/healthz", "/readyz", "/metrics"] {
            routes.insert(
                format!("{name} {path}"),
                json!(pod.admin(path).await?.status),
            );
        }
    }
    let (serve, reconcile) = (webhook.metrics().await?, controllers.metrics().await?);
    Ok(json!({"routes": routes, "serve": metrics(&serve), "reconcile": metrics(&reconcile)}))
}

/// Calls the webhook by its Service's name, trusting only `ca`. Returns the status and the body.
async fn post(webhook: &Pod, ca: &str, path: &str, body: &Value) -> Result<(u16, String)> {
    let host = "fleet-webhook.kubectl-fleet-system.svc";
    let output = Cmd::new("curl")
        .words(r"-sS -H Content-Type:application/json --data-binary @- -w \n%{http_code} --cacert")
        .arg(scratch::file("ca.crt", ca)?)
        .words(format!(
            "--connect-to ::{} https://{host}{path}",
            webhook.address()?
        ))
        .stdin(body.to_string())
        .ok()
        .await?;
    let (body, status) = output.stdout.rsplit_once('\n').unwrap_or_default();
    Ok((status.parse()?, body.to_owned()))
}

/// Each metric's type and the names of its labels.
fn metrics(text: &str) -> BTreeMap<&str, BTreeSet<String>> {
    let mut metrics = BTreeMap::<_, BTreeSet<_>>::new();
    let mut name = "";
    for line in text.lines() {
        if let Some((next, kind)) = line.strip_prefix("# TYPE ").and_then(|l| l.split_once(' ')) {
            name = next;
            metrics
                .entry(name)
                .or_default()
                .insert(format!("type {kind}"));
        } else if let Some((_, labels)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            let keys = labels.split("\",").filter_map(|pair| pair.split_once('='));
            metrics
                .entry(name)
                .or_default()
                .extend(keys.map(|(key, _)| format!("label {key}")));
        }
    }
    metrics
}

/// The statements that make the schema `search`, and its rows by `uid`.
pub async fn inventory(database: &Database) -> Result<Value> {
    const QUERY: &str = "SELECT jsonb_build_object(
        'tables', (SELECT jsonb_object_agg(relname, (
            SELECT jsonb_agg(attname || ' ' || format_type(atttypid, atttypmod) ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) || (
            SELECT jsonb_agg(pg_get_constraintdef(oid))
            FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'))
            FROM pg_class c WHERE relnamespace = 'search'::regnamespace AND relkind = 'r'),
        'indexes', (SELECT jsonb_agg(indexdef ORDER BY indexname)
            FROM pg_indexes WHERE schemaname = 'search' AND indexname NOT LIKE '%pkey'),
        'rows', (SELECT jsonb_object_agg(uid, to_jsonb(r)) FROM search.resources r))";
    Ok(sqlx::query_scalar(QUERY)
        .fetch_one(&database.pool())
        .await?)
}
