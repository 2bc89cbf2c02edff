//! Beside KubeVela's own cluster gateway and `vela`: each reads what the other joined.

use std::{env, process::Command};

use anyhow::{Context, Result};
use fleet_tests::{Cmd, ControlPlane, Process, crds, kinds, net, pki::Authority, scratch};
use serde_json::json;

use crate::world::{World, id_of, world};

/// A hub whose API server forwards to the gateway as an aggregated API.
async fn hub_with_gateway() -> Result<(ControlPlane, Process)> {
    let front = Authority::new("front-proxy")?;
    let (pair, address) = (front.client("front-proxy", "none")?, net::reserve()?);
    let hub = ControlPlane::builder("hub")
        .flag(format!(
            "--requestheader-client-ca-file={}",
            scratch::file("ca", front.pem())?.display()
        ))
        .flag(format!(
            "--proxy-client-cert-file={}",
            scratch::file("crt", pair.certificate)?.display()
        ))
        .flag(format!(
            "--proxy-client-key-file={}",
            scratch::file("key", pair.key)?.display()
        ))
        .flag("--requestheader-username-headers=X-Remote-User")
        .flag("--requestheader-group-headers=X-Remote-Group")
        .flag("--requestheader-extra-headers-prefix=X-Remote-Extra-")
        .start()
        .await?;
    hub.install_crds(crds::KUBEVELA).await?;
    hub.ensure_namespace("vela-system").await?;

    let mut command =
        Command::new(env::var_os("FLEET_TEST_GATEWAY").context("FLEET_TEST_GATEWAY is not set")?);
    command
        .env_clear()
        .env("KUBECONFIG", hub.path())
        .current_dir(scratch::folder("gateway")?);
    command.args([
        "--bind-address=127.0.0.1",
        &format!("--secure-port={}", address.port()),
        "--secret-namespace=vela-system",
        "--enable-priority-and-fairness=false",
    ]);
    command.args(
        [
            "kubeconfig",
            "authentication-kubeconfig",
            "authorization-kubeconfig",
        ]
        .map(|flag| format!("--{flag}={hub}")),
    );
    let gateway = Process::spawn(command)?;

    hub.create(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "vela-system", "name": "gateway"},
        "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
    })).await?;
    hub.create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1alpha1.cluster.core.oam.dev"},
        "spec": {
            "group": "cluster.core.oam.dev", "version": "v1alpha1", "groupPriorityMinimum": 2000, "versionPriority": 10, "insecureSkipTLSVerify": true,
            "service": {"namespace": "vela-system", "name": "gateway", "port": address.port()},
        },
    })).await?;
    gateway
        .until("the gateway", || hub.kubectl("get virtualclusters").ok())
        .await?;
    Ok((hub, gateway))
}

#[tokio::test]
#[ignore = "needs KubeVela's cluster gateway in FLEET_TEST_GATEWAY and vela in FLEET_TEST_VELA"]
async fn each_reads_what_the_other_joined() -> Result<()> {
    let program = env::var_os("FLEET_TEST_VELA").context("FLEET_TEST_VELA is not set")?;
    let ((hub, gateway), World { member, other, .. }) =
        tokio::try_join!(hub_with_gateway(), world())?;
    let vela = |words: String| {
        Cmd::new(&program)
            .words(words)
            .env("KUBECONFIG", hub.path())
    };
    // The gateway reads Secrets through a cache.
    let vela_reaches = async |name: &str| {
        gateway
            .until("vela's probe", || async {
                vela(format!("cluster probe {name}"))
                    .ok()
                    .await?
                    .stdout_has("successfully")
            })
            .await
    };

    let by_certificate = member.certificate_user("operator", "system:masters")?;
    hub.fleet(format!("join {member} --name ours --alias Ours --labels env=prod --service-account --create-namespace=")).ok().await?;
    hub.fleet(format!("join {by_certificate} --name through --via-gateway --allow-duplicate --create-namespace by-gateway")).ok().await?;
    member.get(kinds::NAMESPACE, "by-gateway").await?;
    hub.fleet(format!(
        "join {} --name wrong --via-gateway",
        other.with_token("wrong")?
    ))
    .fails("401")
    .await?;
    hub.fleet(format!(
        "join {} --name dead --via-gateway",
        other.with_server(&net::dead_url()?)?
    ))
    .fails("refused")
    .await?;
    hub.fleet("rotate ours").ok().await?;
    vela_reaches("ours").await?;
    vela_reaches("through").await?;
    vela("cluster list".into())
        .ok()
        .await?
        .stdout_has("Ours")?
        .stdout_has("env=prod")?
        .stdout_has("X509Certificate")?
        .lacks("trial")?;

    vela(format!(
        "cluster join {other} --name theirs --labels by=vela"
    ))
    .ok()
    .await?;
    assert_eq!(
        hub.fleet("list -l by=vela -o name").ok().await?.stdout,
        "theirs\n"
    );
    hub.fleet(format!("join {other} --name theirs"))
        .ok()
        .await?
        .stdout_has("unchanged")?;
    hub.fleet("probe").ok().await?;
    hub.fleet("probe --via-gateway").ok().await?;
    let exported = scratch::file("fleet.yaml", hub.fleet("export-config").ok().await?.stdout)?;
    let through = Cmd::kubectl("--context theirs get namespace kube-system -o json")
        .env("KUBECONFIG", env::join_paths([hub.path(), &exported])?);
    assert_eq!(
        through.ok().await?.json()?["metadata"]["uid"],
        id_of(other).await?
    );

    hub.fleet("detach theirs ours").ok().await?;
    vela("cluster detach through".into()).ok().await?;
    assert_eq!(hub.fleet("list -o name").ok().await?.stdout, "local\n");
    Ok(())
}
