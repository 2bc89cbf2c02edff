//! Why a client cannot be built.

use std::io;

use fleet_core::kubeconfig;

use super::exec::ExecError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up TLS: {}", crate::explain(.0))]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Exec(#[from] ExecError),
    #[error(
        "the auth-provider \"{0}\" has no current token in the kubeconfig; run any kubectl command with it to refresh the token, or if kubectl fails too, sign in with your provider again"
    )]
    Provider(String),
    #[error("the user to impersonate has a character that HTTP cannot carry")]
    Header,
    #[error(
        "the proxy cannot be used; write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT"
    )]
    Proxy,
    #[error("the kubeconfig {path} cannot be used: {cause}")]
    Kubeconfig {
        path: String,
        cause: kubeconfig::Error,
    },
    #[error("not running in a Pod ({0}); pass --kubeconfig")]
    NotInCluster(io::Error),
}
