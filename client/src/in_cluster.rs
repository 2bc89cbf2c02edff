//! The access that a Pod has through its ServiceAccount.

use std::{env, fs, io, path::Path};

use fleet_core::{
    Endpoint, Server, Trust,
    credential::Token,
    kubeconfig::Overrides,
    login::{Access, Authorization, Login},
};

use super::error::Error;

const MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn in_cluster() -> Result<Access, Error> {
    mounted_access(Path::new(MOUNT)).map_err(Error::NotInCluster)
}

/// Fills in what kubectl's `flags` leave open with the Pod's server, CA and token.
pub fn in_cluster_flags(mut flags: Overrides) -> Result<Overrides, Error> {
    let (mount, cluster, user) = (Path::new(MOUNT), &mut flags.cluster, &mut flags.user);
    let token_file = mount.join("token");
    let endpoint = fs::metadata(&token_file).and_then(|_| endpoint());
    cluster
        .server
        .get_or_insert(endpoint.map_err(Error::NotInCluster)?.to_string());
    if cluster.certificate_authority.is_none() && !cluster.insecure_skip_tls_verify {
        cluster.certificate_authority = Some(mount.join("ca.crt")).filter(|file| file.exists());
    }
    let names_a_user =
        user.token.is_some() || user.client_certificate.is_some() || user.username.is_some();
    if !names_a_user && flags.user_name.is_none() {
        user.token_file = Some(token_file);
    }
    Ok(flags)
}

fn endpoint() -> io::Result<Endpoint> {
    let variable =
        |name| env::var(name).map_err(|_| io::Error::other(format!("{name} is not set")));
    let (host, port) = (
        variable("KUBERNETES_SERVICE_HOST")?,
        variable("KUBERNETES_SERVICE_PORT")?,
    );
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host
    };
    format!("https://{host}:{port}")
        .parse()
        .map_err(io::Error::other)
}

fn mounted_access(mount: &Path) -> io::Result<Access> {
    let endpoint = endpoint()?;
    let trust = match fs::read(mount.join("ca.crt")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Trust::SystemRoots,
        pem => Trust::from_pem(&pem?).map_err(io::Error::other)?,
    };
    let path = mount.join("token");
    let token = Token::new(fs::read(&path)?).map_err(io::Error::other)?;
    let login = Login {
        authorization: Some(Authorization::TokenFile { path, token }),
        ..Login::default()
    };
    Ok(Access {
        server: Server::new(endpoint, trust),
        login,
    })
}
