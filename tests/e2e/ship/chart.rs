//! What the chart renders.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::objects::{items, text};
use fleet_tests::pod::{IMAGE, SYSTEM_NAMESPACE};
use fleet_tests::{Cmd, scratch};
use fleet_tools::integrations::Integrations;
use serde_json::{Value, json};

use crate::helm::{chart, find, helm, options, rendered, with_chart};
use crate::manifests::{controllers, kustomized, overlay};

/// The objects by kind and name, without the annotations that only Helm needs.
fn by_name(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let named = objects.into_iter().map(|mut object| {
        let metadata = &mut object["metadata"];
        let mut annotations = metadata["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        annotations.remove("helm.sh/resource-policy");
        annotations.remove("kubectl-fleet.dev/policy-checksum");
        metadata["annotations"] = annotations.into();
        let name = format!("{}/{}", metadata["namespace"], metadata["name"]);
        (format!("{} {name}", object["kind"]), object)
    });
    named.collect()
}

#[tokio::test]
async fn the_generated_base_and_components_have_not_drifted_from_it() -> Result<()> {
    let all = controllers()?;
    for chosen in [&[][..], &all].into_iter().chain(all.chunks(1)) {
        let by_helm = by_name(rendered(&json!({"controllers": chosen})).await?);
        let by_kustomize = by_name(kustomized(&overlay(chosen)?).await?);
        assert_eq!(
            Vec::from_iter(by_helm.keys()),
            Vec::from_iter(by_kustomize.keys())
        );
        for (name, object) in by_helm {
            assert_eq!(
                object, by_kustomize[&name],
                "{name} with {chosen:?}; run manifests/generate.sh"
            );
        }
    }
    Ok(())
}

fn two_auto_joins(labels: Value, name: &str) -> Value {
    let entries = ["a", "a-b"].map(|it| json!({"kind": "capi", "namespace": it, "name": name}));
    let mut entries = json!(entries);
    entries[0]["labels"] = json!(["env"]);
    if !labels.is_null() {
        entries[1]["labels"] = labels;
    }
    json!({"autoJoin": entries})
}

#[tokio::test]
async fn it_derives_from_the_integrations_what_the_plugin_does() -> Result<()> {
    let entry = |kind, namespace| json!({"kind": kind, "namespace": namespace});
    let flux = json!({"kind": "flux", "namespace": "no", "selector": "!a", "labels": [], "clusterRole": "edit", "memberNamespaces": ["shop"]});
    let with_parsed_file = |mut objects: Vec<Value>| {
        let policy = objects.iter_mut().find(|one| one["kind"] == "ConfigMap");
        let file = &mut policy.context("there is no policy")?["data"]["integrations.yaml"];
        *file = json!(Integrations::parse(text(file)?)?);
        anyhow::Ok(by_name(objects))
    };
    for integrations in [
        json!({"guard": [entry("argocd", "argocd")]}),
        json!({"publish": [entry("clusterprofile", "view")]}),
        two_auto_joins(json!([]), "{name}.{namespace}"),
        json!({
            "guard": [entry("argocd", "b"), entry("argocd", "123")],
            "publish": [entry("argocd", "b"), entry("argocd", "c"), entry("flux", "flux-system"), flux],
        }),
    ] {
        let by_helm = with_parsed_file(rendered(&json!({"integrations": integrations})).await?)?;
        let file = scratch::file("integrations.yaml", integrations.to_string())?;
        let install = Cmd::kubectl(format!(
            "fleet install -o yaml --image {IMAGE} --integrations"
        ));
        let by_plugin = with_parsed_file(install.arg(file).ok().await?.yaml()?)?;
        assert_eq!(
            Vec::from_iter(by_helm.keys()),
            Vec::from_iter(by_plugin.keys())
        );
        for (name, object) in by_helm {
            assert_eq!(object, by_plugin[&name], "{name} with {integrations}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn it_passes_lint_renders_the_same_each_time_and_holds_no_ca_and_no_registry() -> Result<()> {
    helm("lint --strict")?.arg(chart()).ok().await?;
    with_chart("lint --strict", &options())?.ok().await?;
    let template = with_chart("template fleet", &options())?;
    let output = template.clone().ok().await?;
    assert_eq!(output.stdout, template.ok().await?.stdout);
    let objects = output.lacks("caBundle:")?.lacks(REGISTRY)?.yaml()?;
    for object in objects {
        assert_ne!(object["kind"], "Secret");
        assert!(object["kind"] != "Namespace" || object["metadata"]["name"] == SYSTEM_NAMESPACE);
    }
    Ok(())
}

#[tokio::test]
async fn the_values_reach_the_pods() -> Result<()> {
    let values = options();
    let objects = rendered(&values).await?;
    let [webhook, controllers] = ["fleet-webhook", "fleet-controllers"]
        .map(|name| find(&objects, "Deployment", name).map(|found| &found["spec"]));
    let (webhook, controllers) = (webhook?, controllers?);
    for deployment in [webhook, controllers] {
        let (metadata, pod) = (
            &deployment["template"]["metadata"],
            &deployment["template"]["spec"],
        );
        for field in [
            "affinity",
            "imagePullSecrets",
            "nodeSelector",
            "priorityClassName",
            "tolerations",
        ] {
            assert_eq!(pod[field], values[field], "{field}");
        }
        assert_eq!(pod["securityContext"]["runAsUser"], 1_000_650_000);
        assert_eq!(
            pod["topologySpreadConstraints"][0]["topologyKey"],
            values["topologyKeys"][0]
        );
        assert_eq!(metadata["labels"]["team"], "a");
        assert_eq!(
            metadata["labels"]["app.kubernetes.io/name"],
            pod["serviceAccountName"]
        );
        assert_eq!(metadata["annotations"], values["podAnnotations"]);
    }
    assert_eq!([&webhook["replicas"], &controllers["replicas"]], [3, 1]);

    let pod = &controllers["template"]["spec"];
    assert_eq!(pod.get("hostNetwork"), None);
    assert_eq!(pod["containers"][0]["env"][0]["value"], "[::]:8080");

    let pod = &webhook["template"]["spec"];
    assert_eq!(pod["hostNetwork"], true);
    assert_eq!(
        webhook["strategy"]["rollingUpdate"],
        json!({"maxSurge": 0, "maxUnavailable": 1})
    );
    let namespace = find(&objects, "Namespace", SYSTEM_NAMESPACE)?;
    assert_eq!(
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
        "privileged"
    );
    let container = &pod["containers"][0];
    assert_eq!(container["resources"]["limits"]["memory"], "1Gi");
    assert_eq!(
        Vec::from_iter(items(&container["ports"]).map(|port| &port["containerPort"])),
        [9443, 9080]
    );
    assert_eq!(
        container["env"],
        json!([
            {"name": "FLEET_LISTEN", "value": "[::]:9443"},
            {"name": "FLEET_ADMIN_LISTEN", "value": "[::]:9080"},
            values["env"][0],
        ])
    );
    Ok(())
}

#[tokio::test]
async fn cert_managers_certificate_is_the_one_that_is_served_and_trusted() -> Result<()> {
    let values = json!({"certManager": {"enabled": true, "issuerRef": {"name": "ours"}}});
    let objects = rendered(&values).await?;
    let certificate = &find(&objects, "Certificate", "fleet-webhook")?["spec"];
    assert_eq!(certificate["issuerRef"]["name"], "ours");
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        let hooks = find(&objects, kind, "fleet-webhook")?;
        assert_eq!(
            hooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"],
            format!("{SYSTEM_NAMESPACE}/fleet-webhook")
        );
        let service = &hooks["webhooks"][0]["clientConfig"]["service"];
        let host = format!(
            "{}.{}.svc",
            text(&service["name"])?,
            text(&service["namespace"])?
        );
        assert_eq!(certificate["dnsNames"], json!([host]));
    }
    let pod = &find(&objects, "Deployment", "fleet-webhook")?["spec"]["template"]["spec"];
    assert_eq!(
        pod["volumes"][0]["secret"]["secretName"],
        certificate["secretName"]
    );
    let folder = text(&pod["containers"][0]["volumeMounts"][0]["mountPath"])?;
    assert_eq!(
        pod["containers"][0]["env"],
        json!([
            {"name": "FLEET_TLS_CERT_FILE", "value": format!("{folder}/tls.crt")},
            {"name": "FLEET_TLS_KEY_FILE", "value": format!("{folder}/tls.key")},
        ])
    );
    Ok(())
}

#[tokio::test]
async fn bad_values_are_refused_by_name() -> Result<()> {
    for (values, named) in [
        (json!({"replica": 3}), "replica"),
        (json!({"replicas": 0}), "replicas"),
        (json!({"port": 443}), "port"),
        (json!({"adminPort": 8443}), "port and adminPort must differ"),
        (json!({"controllers": ["gitop"]}), "controllers"),
        (
            json!({"registryNamespace": SYSTEM_NAMESPACE}),
            "registryNamespace",
        ),
        (json!({"policy": {"mode": "audit"}}), "mode"),
        (
            json!({"integrations": {"publish": [{"kind": "flux", "namespace": "a"}]}}),
            "give the entry a clusterRole",
        ),
        (
            json!({"integrations": {"guard": [{"kind": "flux", "namespace": "a"}]}}),
            "kind",
        ),
        (
            json!({"integrations": {"publish": vec![json!({"kind": "flux", "namespace": "a"}); 2]}}),
            "keep one",
        ),
        (
            json!({"policy": {"usageRules": [{"resource": "*", "jsonPath": "$.a"}]}}),
            "resource",
        ),
        (
            json!({"integrations": two_auto_joins(Value::Null, "{name}.{namespace}")}),
            "any label",
        ),
        (
            json!({"integrations": two_auto_joins(json!([]), "{namespace}-{name}")}),
            "is meant for",
        ),
        (json!({"image": {"repository": ""}}), "set image.repository"),
        (
            json!({"image": {"repository": "localhost/fleet:v1"}}),
            "repository",
        ),
        (
            json!({"certManager": {"enabled": true}}),
            "set certManager.issuerRef.name",
        ),
    ] {
        with_chart("template fleet", &values)?.fails(named).await?;
    }
    Ok(())
}
