//! The command lines of kube-apiserver and kube-controller-manager, and the files they read.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::pki::{self, Authority};
use crate::{Kubeconfig, net, programs, scratch};

/// Writes the files that the flags below name, and returns their folder.
pub(super) fn write_files(ca: &Authority, admin_token: &str) -> Result<PathBuf> {
    let folder = scratch::folder("control-plane")?;
    write_serving_pair(&folder, ca)?;
    let accounts = pki::key()?;
    for (name, contents) in [
        ("ca.crt", ca.pem()),
        ("ca.key", ca.key_pem()),
        ("published-ca.crt", ca.pem()),
        ("accounts.key", accounts.serialize_pem()),
        ("accounts.pub", accounts.public_key_pem()),
        (
            "tokens.csv",
            format!("{admin_token},admin,admin,system:masters\n"),
        ),
    ] {
        fs::write(folder.join(name), contents)?;
    }
    Ok(folder)
}

pub(super) fn write_serving_pair(folder: &Path, ca: &Authority) -> Result<()> {
    let serving = ca.server(&["127.0.0.1", "localhost", "kubernetes.default.svc"])?;
    fs::write(folder.join("tls.crt"), serving.certificate)?;
    Ok(fs::write(folder.join("tls.key"), serving.key)?)
}

pub(super) fn api_server(
    files: &Path,
    address: SocketAddr,
    etcd_url: &str,
    etcd_prefix: &str,
) -> Result<Command> {
    let mut command = go_program("kube-apiserver", files)?;
    command.args([
        &format!("--etcd-servers={etcd_url}"),
        &format!("--etcd-prefix=/{etcd_prefix}"),
        "--etcd-compaction-interval=0",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        &format!("--secure-port={}", address.port()),
        // The API server dials a webhook at its Service's address, which must stay on loopback.
        &format!("--service-cluster-ip-range={}", net::service_range(address)),
        // So that a reserved port can be a node port.
        &format!("--service-node-port-range={}-32767", net::PORTS.start),
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        "--enable-priority-and-fairness=false",
        "--profiling=false",
        // Streamed lists need a newer etcd; left on, every watch from version 0 would fail.
        "--feature-gates=WatchList=false",
    ]);
    Ok(command)
}

pub(super) fn controller_manager(files: &Path, admin: &Kubeconfig) -> Result<Command> {
    let mut command = go_program("kube-controller-manager", files)?;
    command.args([
        &format!("--kubeconfig={admin}"),
        "--secure-port=0",
        "--leader-elect=false",
        "--root-ca-file=published-ca.crt",
        "--service-account-private-key-file=accounts.key",
        "--cluster-signing-cert-file=ca.crt",
        "--cluster-signing-key-file=ca.key",
        "--controllers=namespace,garbagecollector,serviceaccount,serviceaccount-token,csrsigning,root-ca-cert-publisher,clusterrole-aggregation",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]);
    Ok(command)
}

fn go_program(name: &str, files: &Path) -> Result<Command> {
    let mut command = Command::new(programs::kubernetes(name)?);
    // Collecting garbage less often makes the start much cheaper.
    command.current_dir(files).env_clear().env("GOGC", "400");
    Ok(command)
}
