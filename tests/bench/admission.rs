//! Creating a cluster Secret through the API server, in four namespaces that are guarded differently.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, CREDENTIAL_TYPE, REGISTRY};
use fleet_tests::objects::text;
use fleet_tests::{ControlPlane, Process, base64, eventually, unique};
use serde_json::{Value, json};

use crate::bench::{Bench, time};
use crate::peers;
use crate::report::{Bound, Report, Samples, Unit};

const GUARDS: [(&str, &str); 4] = [
    (REGISTRY, "fleet-webhook, both hooks"),
    ("opa", "OPA as both hooks"),
    ("policy", "ValidatingAdmissionPolicy"),
    ("default", "No admission"),
];

pub async fn run(bench: &Bench) -> Result<Report> {
    let (hub, member) = tokio::try_join!(bench.hub(), bench.member())?;
    hub.install("").await?;
    let _webhook = hub.webhook().start().await?;
    let _opa = guard_with_opa(&hub).await?;
    guard_with_policy(&hub).await?;

    let secret = |namespace: &str, name: &str| {
        let mut secret = fixtures::cluster_secret(name, member)?;
        secret["metadata"]["namespace"] = json!(namespace);
        anyhow::Ok(secret)
    };
    for (namespace, guard) in &GUARDS[..3] {
        eventually(&format!("{guard} to refuse"), || async {
            let path = format!("/api/v1/namespaces/{namespace}/secrets?dryRun=All");
            let reply = hub
                .request(http::Method::POST, &path, &secret(namespace, "local")?)
                .await?;
            ensure!(reply.message().contains("reserved"), reply);
            Ok(())
        })
        .await?;
    }

    let creates = bench.size(200);
    let mut medians: [Samples; 4] = Default::default();
    for _ in 0..bench.repeats() {
        let mut round: [Samples; 4] = Default::default();
        for _ in 0..creates {
            for ((namespace, _), samples) in GUARDS.iter().zip(&mut round) {
                let secret = secret(namespace, &unique("cluster"))?;
                samples.push(time(hub.create(&secret)).await?);
            }
        }
        medians
            .iter_mut()
            .zip(round)
            .for_each(|(medians, round)| medians.push(round.median()));
    }

    let mut report = Report::new(format!(
        "Creating a cluster Secret; a sample is the median of {creates}"
    ));
    for ((_, guard), samples) in GUARDS.iter().zip(&medians) {
        report.figure(guard, samples, Unit::Seconds);
    }
    report.target(
        "Ours to OPA's",
        medians[0].over(&medians[1]),
        Bound::AtMost(1.0),
    );
    Ok(report)
}

fn rules() -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}])
}

fn only_in(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

/// OPA is behind a Service, as we are, since the API server speaks another HTTP to a URL.
async fn guard_with_opa(hub: &ControlPlane) -> Result<Process> {
    hub.ensure_namespace("opa").await?;
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "opa", "namespace": "opa"},
        "spec": {"ports": [{"port": 8443}]},
    });
    let address = format!(
        "{}:8443",
        text(&hub.create(&service).await?["spec"]["clusterIP"])?
    )
    .parse()?;
    let opa = peers::opa(address, &hub.ca().server(&["opa.opa.svc"])?, &json!({})).await?;
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        let service = json!({"name": "opa", "namespace": "opa", "port": 8443, "path": "/"});
        hub.create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": "opa"},
            "webhooks": [{
                "name": "opa.kubectl-fleet.dev",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"service": service, "caBundle": base64(hub.ca_pem())},
                "rules": rules(),
                "namespaceSelector": only_in("opa"),
            }],
        }))
        .await?;
    }
    Ok(opa)
}

/// The rules that CEL can state: it has no view of what uses a cluster.
async fn guard_with_policy(hub: &ControlPlane) -> Result<()> {
    hub.ensure_namespace("policy").await?;
    let keys = "{'X509Certificate': ['endpoint', 'tls.crt', 'tls.key'], 'ServiceAccountToken': ['endpoint', 'token']}";
    let fits =
        format!("{keys}[object.metadata.labels['{CREDENTIAL_TYPE}']].all(key, key in object.data)");
    hub.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "clusters"},
        "spec": {
            "matchConstraints": {"resourceRules": rules(), "namespaceSelector": only_in("policy")},
            "validations": [
                {"expression": "object.metadata.name != 'local'", "message": "the name local is reserved"},
                {"expression": fits, "message": "the keys do not fit the credential type"},
            ],
        },
    }))
    .await?;
    let binding = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "clusters"},
        "spec": {"policyName": "clusters", "validationActions": ["Deny"]},
    });
    hub.create(&binding).await.map(drop)
}
