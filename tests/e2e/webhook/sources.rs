//! Each kind of object that can use a cluster.

use std::io::Write;

use anyhow::{Result, ensure};
use fleet_core::Policy;
use fleet_registry::usage::scan_sources;
use fleet_tests::fixtures::application;
use fleet_tests::proxy::Action;
use fleet_tests::{Kind, Kubeconfig, Proxy, base64, crds, eventually, kinds};
use fleet_tools::usage::{Lookup, Source, Usage, UsageUnknown};
use serde_json::{Value, json};

use crate::hubs::{Fleet, Hub, UNKNOWN, denied, documented, fleet, metric_becomes, own_hub};

/// Reads the built-in sources, as the plugin does on a hub without the webhook.
pub async fn scan(client: &kube::Client) -> Result<Usage, UsageUnknown> {
    scan_sources(client, Source::all(&Policy::default())).await
}

fn object(Kind(version, kind): Kind<'_>, name: &str, mut fields: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    fields["apiVersion"] = json!(version);
    fields["kind"] = json!(kind);
    fields["metadata"] = json!({"name": name, "namespace": namespace});
    fields
}

pub fn packed_tracker(name: &str, format: &str, data: &[u8]) -> Value {
    let spec =
        json!({"applicationGeneration": 1, "compression": {"type": format, "data": base64(data)}});
    object(kinds::RESOURCE_TRACKER, name, json!({"spec": spec}))
}

#[tokio::test]
async fn every_kubevela_object_blocks_a_detach_and_the_plugins_scan_agrees() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_cluster().await?;
    let namespaced = format!("default/{name}");
    let resources =
        json!([{"cluster": name, "apiVersion": "v1", "kind": "ConfigMap", "name": "x"}]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(resources.to_string().as_bytes())?;
    let step = json!({"name": "s", "type": "apply-object", "properties": {"cluster": name}});
    let plain = json!({"spec": {"applicationGeneration": 1, "managedResources": resources}});

    for (kind, key, user) in [
        (
            kinds::POLICY,
            &namespaced,
            object(
                kinds::POLICY,
                &namespaced,
                json!({"type": "topology", "properties": {"clusters": [name]}}),
            ),
        ),
        (
            kinds::WORKFLOW,
            &namespaced,
            object(kinds::WORKFLOW, &namespaced, json!({"steps": [step]})),
        ),
        (
            kinds::RESOURCE_TRACKER,
            &name,
            object(kinds::RESOURCE_TRACKER, &name, plain),
        ),
        (
            kinds::RESOURCE_TRACKER,
            &name,
            packed_tracker(&name, "gzip", &gzip.finish()?),
        ),
        (
            kinds::RESOURCE_TRACKER,
            &name,
            packed_tracker(
                &name,
                "zstd",
                &zstd::encode_all(resources.to_string().as_bytes(), 1)?,
            ),
        ),
    ] {
        hub.create(&user).await?;
        let shown = format!("{} {key}", kind.1);
        denied(hub.try_detach(&name).await?, 403, &shown)?;
        let scanned = scan(&hub.client()?).await?.uses_of(&name)?;
        assert_eq!(
            Vec::from_iter(scanned.iter().map(ToString::to_string)),
            [shown]
        );
        hub.delete(kind, key).await?;
        hub.becomes_detachable(&name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_selector_counts_once_status_shows_a_placement() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_cluster().await?;
    let mut selecting = application("default", &name, &[]);
    selecting["spec"]["policies"][0]["properties"] = json!({"clusterLabelSelector": {}});
    hub.create(&selecting).await?;
    hub.try_detach(&name).await?.success()?;

    let placed = json!({"services": [{"name": "web", "cluster": name, "healthy": true}]});
    hub.patch_status(kinds::APPLICATION, &format!("default/{name}"), &placed)
        .await?;
    denied(hub.try_detach(&name).await?, 403, "is in use").map(drop)
}

#[tokio::test]
async fn a_crd_may_arrive_go_and_return() -> Result<()> {
    let hub = own_hub().await?;
    hub.remove_crds(&[crds::APPLICATIONS]).await?;
    let webhook = hub.webhook().start().await?;
    let name = hub.add_cluster().await?;
    for _ in 0..2 {
        hub.becomes_detachable(&name).await?;
        hub.install_crds(&[crds::APPLICATIONS]).await?;
        hub.create(&application("default", &name, &[&name])).await?;
        denied(hub.try_detach(&name).await?, 403, "is in use")?;
        metric_becomes(
            &webhook,
            "fleet_usage_objects",
            &["applications.core.oam.dev"],
            1.0,
        )
        .await?;
        hub.remove_crds(&[crds::APPLICATIONS]).await?;
    }
    hub.becomes_detachable(&name).await
}

#[tokio::test]
async fn a_scan_tells_a_missing_crd_from_one_it_may_not_read() -> Result<()> {
    let hub = own_hub().await?;
    let client = hub.user("nobody", &json!([])).await?.client()?;
    hub.remove_crds(&[crds::APPLICATIONS]).await?;
    eventually("discovery to catch up", || async {
        Ok(scan(&client).await?)
    })
    .await?;

    hub.install_crds(&[crds::APPLICATIONS]).await?;
    eventually("discovery to catch up", || async {
        let unknown = scan(&client)
            .await
            .err()
            .map(|unknown| unknown.to_string())
            .unwrap_or_default();
        ensure!(
            unknown.starts_with("cannot read applications.core.oam.dev")
                && unknown.contains("forbidden"),
            unknown
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_source_served_only_at_an_unknown_version_is_not_taken_for_missing() -> Result<()> {
    let hub = own_hub().await?;
    let _webhook = hub.webhook().start().await?;
    let name = hub.add_cluster().await?;
    let crd = install_crd(&hub, Kind("core.oam.dev/v9", "Workflow")).await?;
    let unknown = || async {
        denied(
            hub.try_detach(&name).await?,
            503,
            "serves it at /apis/core.oam.dev/v9",
        )
    };
    let outcome = eventually("discovery to catch up", unknown).await;
    hub.remove_crds(&[&crd]).await?;
    hub.becomes_detachable(&name).await?;
    outcome.map(drop)
}

#[tokio::test]
async fn discovery_that_lags_or_fails_hides_no_user() -> Result<()> {
    let hub = own_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let discovery_answers = |group: &'static str, code| {
        proxy.intercept(move |request| {
            if request.path.strip_prefix("/apis/") == Some(group) {
                Action::Fail(code, "no discovery".into())
            } else {
                Action::Forward
            }
        })
    };
    discovery_answers("batch.example.com", 404);
    hub.set_policy(
        "usageRules: [{group: batch.example.com, resource: runs, jsonPath: $.spec.cluster}]",
    )
    .await?;
    let _webhook = hub.webhook().through(&proxy).start().await?;
    let (used, unused) = (hub.add_cluster().await?, hub.add_cluster().await?);
    hub.try_detach(&used).await?.success()?;

    // The webhook has no right to Runs, so all it can know is that there may be some.
    install_crd(&hub, Kind("batch.example.com/v1", "Run")).await?;
    denied(hub.try_detach(&used).await?, 503, "runs.batch.example.com")?;

    let rights = json!([{"apiGroups": ["batch.example.com"], "resources": ["runs"], "verbs": ["get", "list", "watch"]}]);
    let rbac = |kind| Kind("rbac.authorization.k8s.io/v1", kind);
    let binding = json!({
        "roleRef": {"kind": "ClusterRole", "name": "runs"},
        "subjects": [{"kind": "ServiceAccount", "name": "fleet-webhook", "namespace": "kubectl-fleet-system"}],
    });
    let run = json!({"spec": {"cluster": used}});
    for object in [
        object(rbac("ClusterRole"), "runs", json!({"rules": rights})),
        object(rbac("ClusterRoleBinding"), "runs", binding),
        object(Kind("batch.example.com/v1", "Run"), "default/nightly", run),
    ] {
        hub.create(&object).await?;
    }
    hub.becomes_detachable(&unused).await?;
    denied(
        hub.try_detach(&used).await?,
        403,
        "Run.batch.example.com default/nightly",
    )?;

    // This hub has no Workflows at the version we know, but might at another.
    discovery_answers("core.oam.dev", 500);
    denied(hub.try_detach(&unused).await?, 503, "no discovery").map(drop)
}

async fn install_crd(hub: &Kubeconfig, Kind(api, kind): Kind<'_>) -> Result<String> {
    let (group, version) = api.split_once('/').unwrap_or_default();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    let name = format!("{plural}.{group}");
    hub.apply(&object(kinds::CRD, &name, json!({"spec": spec})))
        .await?;
    hub.crd_served(&name).await?;
    Ok(name)
}

#[tokio::test]
async fn the_manuals_rules_for_flux_and_argo_cd_work_with_its_rbac() -> Result<()> {
    let hub = own_hub().await?;
    let _webhook = hub.webhook().start().await?;
    let name = hub.add_cluster().await?;
    let flux = json!({"spec": {"kubeConfig": {"secretRef": {"name": name}}}});
    let users = [
        (
            Kind("kustomize.toolkit.fluxcd.io/v1", "Kustomization"),
            &flux,
        ),
        (Kind("helm.toolkit.fluxcd.io/v2", "HelmRelease"), &flux),
        (
            Kind("argoproj.io/v1alpha1", "Application"),
            &json!({"spec": {"destination": {"name": name}}}),
        ),
    ];
    for (kind, _) in users {
        install_crd(&hub, kind).await?;
    }

    hub.set_policy(&documented("kustomize.toolkit.fluxcd.io\n")?)
        .await?;
    denied(hub.try_detach(&name).await?, 503, UNKNOWN)?;
    hub.kubectl("apply -f -")
        .stdin(documented("name: fleet-webhook-usage")?)
        .ok()
        .await?;
    hub.becomes_detachable(&name).await?;

    // Flux looks for the Secret beside the Kustomization, so this one means another.
    hub.create(&object(users[0].0, "default/elsewhere", flux.clone()))
        .await?;
    hub.try_detach(&name).await?.success()?;
    for (kind, fields) in users {
        hub.create(&object(kind, "vela-system/shop", fields.clone()))
            .await?;
        let (group, _) = kind.0.split_once('/').unwrap_or_default();
        denied(
            hub.try_detach(&name).await?,
            403,
            &format!("1 object ({}.{group} vela-system/shop)", kind.1),
        )?;
        hub.delete(kind, "vela-system/shop").await?;
        hub.becomes_detachable(&name).await?;
    }
    Ok(())
}
