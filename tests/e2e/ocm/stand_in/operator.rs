//! Stands in for the klusterlet operator, with only the rights that `join` gives that.

use anyhow::Result;
use fleet_tests::objects::text;
use fleet_tests::{Kubeconfig, kinds};
use serde_json::{Value, json};

use super::{Bootstrap, binding, pause, set_finalizers, set_status};
use crate::support::{
    AGENT_NAMESPACE, BOOTSTRAP_SECRET, CSR, HUB_SECRET, KLUSTERLET, condition, is_going, object,
};

const FINALIZER: &[&str] = &["operator.open-cluster-management.io/klusterlet-cleanup"];
const NAMESPACES: [&str; 2] = [AGENT_NAMESPACE, "open-cluster-management-agent-addon"];
const ACCOUNT: &str = "klusterlet-work-sa";

pub async fn run(member: &Kubeconfig) -> Result<()> {
    let mut acted_on = Value::Null;
    loop {
        pause(pass(member, &mut acted_on).await).await;
    }
}

async fn pass(member: &Kubeconfig, acted_on: &mut Value) -> Result<()> {
    let klusterlet = member.get(KLUSTERLET, "klusterlet").await?;
    if is_going(&klusterlet) {
        return clean_up(member, &klusterlet).await;
    }
    let bootstrap = member.get(kinds::SECRET, BOOTSTRAP_SECRET).await?;
    let has_certificate = member.find(kinds::SECRET, HUB_SECRET).await?.is_some();
    let deployments = member.list(kinds::DEPLOYMENT, AGENT_NAMESPACE).await?;
    let inputs = json!([
        klusterlet["metadata"]["uid"],
        klusterlet["spec"],
        bootstrap["data"],
        has_certificate,
        deployments.len()
    ]);
    if inputs == *acted_on {
        return Ok(());
    }

    let klusterlet = set_finalizers(member, KLUSTERLET, &klusterlet, FINALIZER, true).await?;
    let agents = agents(&klusterlet, has_certificate)?;
    for made in groundwork().iter().chain(&agents) {
        member.apply(made).await?;
    }
    for name in deployments.iter().map(|old| &old["metadata"]["name"]) {
        if agents
            .iter()
            .all(|agent| agent["metadata"]["name"] != *name)
        {
            member
                .delete(
                    kinds::DEPLOYMENT,
                    &format!("{AGENT_NAMESPACE}/{}", text(name)?),
                )
                .await?;
        }
    }
    let reaches_hub = Bootstrap::read(&bootstrap)?.hub.list(CSR, "").await.is_ok();
    let (status, reason) = match (has_certificate, reaches_hub) {
        (true, _) => ("False", "HubConnectionFunctional"),
        (false, true) => (
            "True",
            "BootstrapSecretFunctional,HubKubeConfigSecretMissing",
        ),
        (false, false) => ("True", "BootstrapSecretError,HubKubeConfigSecretMissing"),
    };
    let conditions = [
        condition("Applied", "True", "KlusterletApplied"),
        condition("HubConnectionDegraded", status, reason),
    ];
    set_status(
        member,
        KLUSTERLET,
        &klusterlet,
        json!({"conditions": conditions}),
    )
    .await?;
    // Not yet if it has just made a Deployment, or that one's deletion would look like no change.
    *acted_on = if deployments.len() == agents.len() {
        inputs
    } else {
        Value::Null
    };
    Ok(())
}

fn groundwork() -> Vec<Value> {
    let account = json!({"kind": "ServiceAccount", "namespace": AGENT_NAMESPACE, "name": ACCOUNT});
    let mut objects = Vec::from(NAMESPACES.map(|name| object(kinds::NAMESPACE, name, json!({}))));
    objects.extend([
        object(
            kinds::SERVICE_ACCOUNT,
            &format!("{AGENT_NAMESPACE}/{ACCOUNT}"),
            json!({}),
        ),
        object(
            kinds::CLUSTER_ROLE_BINDING,
            ACCOUNT,
            binding("cluster-admin", account),
        ),
        crd("work", "AppliedManifestWork"),
        crd("cluster", "ClusterClaim"),
    ]);
    objects
}

fn crd(area: &str, kind: &str) -> Value {
    let group = format!("{area}.open-cluster-management.io");
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object(
        kinds::CRD,
        &format!("{plural}.{group}"),
        json!({"spec": spec}),
    )
}

fn agents(klusterlet: &Value, has_certificate: bool) -> Result<Vec<Value>> {
    let spec = &klusterlet["spec"];
    let cluster = format!("--spoke-cluster-name={}", text(&spec["clusterName"])?);
    let agent = |name: &str, app: &str, image: &str, args: &[&str], runs: bool| {
        let container = json!({"name": "agent", "image": spec[image], "args": args});
        let pod = json!({"serviceAccountName": ACCOUNT, "containers": [container]});
        let spec = json!({
            "replicas": u8::from(runs),
            "selector": {"matchLabels": {"app": app}},
            "template": {"metadata": {"labels": {"app": app}}, "spec": pod},
        });
        object(
            kinds::DEPLOYMENT,
            &format!("{AGENT_NAMESPACE}/{name}"),
            json!({"spec": spec}),
        )
    };
    if spec["deployOption"]["mode"] == "Singleton" {
        let id = format!("--agent-id={}", text(&klusterlet["metadata"]["uid"])?);
        let (name, args) = (
            "klusterlet-agent",
            ["/registration-operator", "agent", &cluster, &id],
        );
        return Ok(vec![agent(name, name, "imagePullSpec", &args, true)]);
    }
    let name = "klusterlet-registration-agent";
    Ok(vec![
        agent(
            name,
            name,
            "registrationImagePullSpec",
            &["/registration", "agent", &cluster],
            true,
        ),
        agent(
            "klusterlet-work-agent",
            "klusterlet-manifestwork-agent",
            "workImagePullSpec",
            &["/work", "agent", &cluster],
            has_certificate,
        ),
    ])
}

/// Everything goes but the CRDs.
async fn clean_up(member: &Kubeconfig, klusterlet: &Value) -> Result<()> {
    let namespaces = NAMESPACES.map(|name| (kinds::NAMESPACE, name));
    for (kind, name) in namespaces
        .into_iter()
        .chain([(kinds::CLUSTER_ROLE_BINDING, ACCOUNT)])
    {
        if member
            .find(kind, name)
            .await?
            .is_some_and(|found| !is_going(&found))
        {
            member.delete(kind, name).await?;
        }
    }
    set_finalizers(member, KLUSTERLET, klusterlet, FINALIZER, false)
        .await
        .map(drop)
}
