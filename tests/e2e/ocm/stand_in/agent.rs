//! Stands in for the registration agent and the work agent. They reach the hub with the bootstrap
//! kubeconfig and the certificate that it earns, and with nothing else.

use anyhow::{Context, Result, ensure};
use fleet_tests::objects::text;
use fleet_tests::pki::{self, Pair};
use fleet_tests::{Kubeconfig, eventually, kinds, unbase64};
use serde_json::{Value, json};

use super::{Bootstrap, connect, pause, set_finalizers, set_status};
use crate::support::{
    AVAILABLE, BOOTSTRAP_SECRET, CSR, HUB_SECRET, WORK_FINALIZER, condition, holds, is_going,
    managed_cluster, object, request,
};

/// Ends when the bootstrap Secret changes or goes.
pub async fn register(member: &Kubeconfig, cluster: &str, id: Option<&str>) -> Result<()> {
    let mounted = member.get(kinds::SECRET, BOOTSTRAP_SECRET).await?;
    let changed = async {
        while member.get(kinds::SECRET, BOOTSTRAP_SECRET).await?["data"] == mounted["data"] {
            pause(Ok(())).await;
        }
        Ok(())
    };
    let live = async {
        let bootstrap = Bootstrap::read(&mounted)?;
        let stored = match member.find(kinds::SECRET, HUB_SECRET).await? {
            Some(stored) if is_valid(&stored, &bootstrap, cluster, id)? => stored,
            _ => {
                member
                    .apply(&earn_certificate(&bootstrap, cluster, id).await?)
                    .await?
            }
        };
        let hub = signed_in(&stored)?;
        loop {
            pause(report(member, &hub, cluster).await).await;
        }
    };
    tokio::select! {
        ended = changed => ended,
        ended = live => ended,
    }
}

/// Holds each ManifestWork with a finalizer, and lifts that for as long as it lives.
pub async fn work(member: &Kubeconfig, cluster: &str) -> Result<()> {
    let stored = eventually("a certificate", || member.get(kinds::SECRET, HUB_SECRET)).await?;
    let hub = &signed_in(&stored)?;
    let pass = || async {
        for work in hub.list(kinds::MANIFEST_WORK, cluster).await? {
            set_finalizers(
                hub,
                kinds::MANIFEST_WORK,
                &work,
                &[WORK_FINALIZER],
                !is_going(&work),
            )
            .await?;
        }
        Ok(())
    };
    loop {
        pause(pass().await).await;
    }
}

fn is_valid(
    stored: &Value,
    bootstrap: &Bootstrap,
    cluster: &str,
    id: Option<&str>,
) -> Result<bool> {
    let agent = unbase64(&stored["data"]["agent-name"])?;
    Ok(entry_of(stored)? == bootstrap.entry
        && unbase64(&stored["data"]["cluster-name"])? == cluster
        && id.is_none_or(|id| id == agent))
}

/// Asks with a new key, and gives the Secret to store once the certificate is issued.
async fn earn_certificate(bootstrap: &Bootstrap, cluster: &str, id: Option<&str>) -> Result<Value> {
    let (hub, key) = (&bootstrap.hub, pki::key()?);
    let random = pki::hex(&key.public_key_raw()[1..4]);
    let id = id.unwrap_or(&random[..5]);
    // The real agent says nothing when this is forbidden or already done.
    let _ = hub.create(&managed_cluster(cluster, false)).await;
    let request = request::of_agent(cluster, id, &key)?;
    let sent = eventually("the hub to take the CSR", || hub.create(&request)).await?;
    let certificate = eventually("the certificate", || async {
        unbase64(&hub.get(CSR, text(&sent["metadata"]["name"])?).await?["status"]["certificate"])
    });
    let data = json!({
        "kubeconfig": json!({"clusters": [bootstrap.entry]}).to_string(),
        "tls.crt": certificate.await?,
        "tls.key": key.serialize_pem(),
        "cluster-name": cluster,
        "agent-name": id,
    });
    Ok(object(
        kinds::SECRET,
        HUB_SECRET,
        json!({"stringData": data}),
    ))
}

fn entry_of(stored: &Value) -> Result<Value> {
    let file: Value = serde_saphyr::from_str(&unbase64(&stored["data"]["kubeconfig"])?)?;
    Ok(file["clusters"][0].clone())
}

fn signed_in(stored: &Value) -> Result<Kubeconfig> {
    connect(&entry_of(stored)?, "")?.with_certificate(&Pair {
        certificate: unbase64(&stored["data"]["tls.crt"])?,
        key: unbase64(&stored["data"]["tls.key"])?,
    })
}

async fn report(member: &Kubeconfig, hub: &Kubeconfig, name: &str) -> Result<()> {
    let cluster = hub.get(kinds::MANAGED_CLUSTER, name).await?;
    ensure!(holds(&cluster, "HubAcceptedManagedCluster"), "not accepted");
    if !holds(&cluster, AVAILABLE) {
        let version = member
            .request(http::Method::GET, "/version", &Value::Null)
            .await?
            .json()?;
        let status = json!({
            "version": {"kubernetes": version.get("gitVersion").context("no version")?},
            "conditions": [
                condition("ManagedClusterJoined", "True", "ManagedClusterJoined"),
                condition(AVAILABLE, "True", "ManagedClusterAvailable"),
            ],
        });
        set_status(hub, kinds::MANAGED_CLUSTER, &cluster, status).await?;
    }
    // In whole seconds, so that most renewals write nothing.
    let now = jiff::Timestamp::now()
        .strftime("%Y-%m-%dT%H:%M:%S.000000Z")
        .to_string();
    let lease = format!("{name}/managed-cluster-lease");
    hub.patch(kinds::LEASE, &lease, &json!({"spec": {"renewTime": now}}))
        .await
        .map(drop)
}
