//! kubectl's connection flags lead us where they lead kubectl.

use anyhow::Result;
use fleet_tests::{Cmd, net, scratch};

use crate::world::{World, merged, save, world};

#[tokio::test]
async fn each_flag_means_what_it_does_to_kubectl() -> Result<()> {
    let World { member, other, .. } = world().await?;
    let (both, pair) = (
        save(&merged(&[member, other]))?,
        member.ca().client("operator", "system:masters")?,
    );
    let file = |contents: &str| {
        Ok::<_, anyhow::Error>(scratch::file("pem", contents)?.display().to_string())
    };
    let (both, ca, server, token) = (
        both.display(),
        file(member.ca_pem())?,
        member.server(),
        member.token()?,
    );
    for flags in [
        format!("--kubeconfig {both} --context other"),
        format!("--kubeconfig {both} --context other --cluster member --user member"),
        format!(
            "-s {server} --token {token} --certificate-authority {ca} --tls-server-name localhost"
        ),
        format!(
            "--server {server} --insecure-skip-tls-verify --client-certificate {} --client-key {}",
            file(&pair.certificate)?,
            file(&pair.key)?
        ),
        format!(
            "--kubeconfig {other} --server {server} --token {token} --insecure-skip-tls-verify=true"
        ),
        format!(
            "--kubeconfig {member} --context= --request-timeout 0 --disable-compression --cache-dir cache -v 2"
        ),
        format!(
            "--kubeconfig {member} --as someone --as-uid 7 --as-group a --as-group system:masters"
        ),
    ] {
        let kubectls = Cmd::kubectl(format!("get namespace kube-system -o json {flags}"))
            .ok()
            .await?
            .json()?;
        let ours = Cmd::kubectl(format!("fleet list -o json {flags}"))
            .ok()
            .await?
            .json()?;
        assert_eq!(
            ours["items"][0]["id"], kubectls["metadata"]["uid"],
            "{flags}"
        );
    }
    member
        .fleet("--as nobody list")
        .fails("\"nobody\" cannot list")
        .await?;
    member
        .fleet("list --user nobody")
        .fails("no user named")
        .await?;
    member.fleet("list -v 6").ok().await?.stderr_has(&format!(
        "GET {server}/api/v1/namespaces/vela-system/secrets"
    ))?;
    let hung = net::Hung::start()?;
    member
        .with_server(&hung.url())?
        .fleet("list --request-timeout 1")
        .fails("no answer within 1s")
        .await?;
    Ok(())
}
