//! Why a kubeconfig cannot be used.

use std::io;

use super::entries;
use crate::{
    connection::{BadCa, BadServerName},
    credential::BadCredential,
    endpoint::{BadEndpoint, BadProxyUrl},
    login::Unstorable,
    text::{first_few, printable},
    yaml::BadYaml,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read it: {0}; check the path")]
    Read(io::Error),
    #[error("it is larger than 64 MiB, which no kubeconfig is; check the path")]
    TooLarge,
    #[error(
        "it passes the limit for a stored kubeconfig, 512 KiB and 20,000 keys and values; keep one context, with `kubectl config view --minify --flatten`"
    )]
    TooLargeToStore,
    #[error("it is not a kubeconfig: {0}")]
    Syntax(#[from] BadYaml),
    #[error("it has two {kind} entries named \"{}\"; remove one", printable(.name))]
    Duplicate { kind: &'static str, name: String },
    #[error("it has no context; check that it is a kubeconfig")]
    NoContext,
    #[error("it has no current-context, and several contexts: {}", printable(&first_few(.0, 10)))]
    SeveralContexts(Vec<String>),
    #[error("it has no {kind} named \"{}\"; it has: {}", printable(.name), if .known.is_empty() { "none".into() } else { printable(&first_few(.known, 10)).into_owned() })]
    Missing {
        kind: &'static str,
        name: String,
        known: Vec<String>,
    },
    #[error("{kind} \"{}\": {problem}", printable(.name))]
    Entry {
        kind: &'static str,
        name: String,
        problem: BadEntry,
    },
    #[error("its user cannot be stored: {0}; use a token or a client certificate")]
    Unstorable(Unstorable),
}

#[derive(Debug, thiserror::Error)]
pub enum BadEntry {
    #[error("it names no cluster; set one with `kubectl config set-context`")]
    NoCluster,
    #[error(
        "cannot read {field} {path}: {cause}; copy that file too, or export with `kubectl config view --raw --flatten`"
    )]
    File {
        field: &'static str,
        path: String,
        cause: io::Error,
    },
    #[error("{0} is not allowed in a stored kubeconfig, which must hold inline data only")]
    NotInline(&'static str),
    #[error("{0}-data is not base64")]
    Base64(&'static str),
    #[error("{0} is a placeholder that `kubectl config view` prints; export with --raw")]
    Redacted(&'static str),
    #[error("it has both a certificate authority and insecure-skip-tls-verify; remove one")]
    CaAndInsecure,
    #[error("it has {0} but no {1}; add it")]
    HalfAPair(&'static str, &'static str),
    #[error("exec has no {0}; add it")]
    Exec(&'static str),
    #[error("kubectl has dropped the auth-provider \"{}\" or never had it; {}", printable(.0), provider_cure(.0))]
    Provider(String),
    #[error("the extension {} is damaged; remove it", entries::MEMBER_EXTENSION)]
    Extension,
    #[error("{} in the extension {} is not text; put it in quotes", printable(.0), entries::MEMBER_EXTENSION)]
    NotText(String),
    #[error("server: {0}")]
    Endpoint(#[from] BadEndpoint),
    #[error(transparent)]
    Credential(#[from] BadCredential),
    #[error(transparent)]
    Ca(#[from] BadCa),
    #[error(transparent)]
    Proxy(#[from] BadProxyUrl),
    #[error(transparent)]
    ServerName(#[from] BadServerName),
}

fn provider_cure(name: &str) -> &'static str {
    match name {
        "gcp" => {
            "install gke-gcloud-auth-plugin, then run `gcloud container clusters get-credentials` again"
        }
        "azure" => "install Azure's kubelogin, then run `kubelogin convert-kubeconfig`",
        _ => "get a kubeconfig with an exec plugin from your provider",
    }
}
